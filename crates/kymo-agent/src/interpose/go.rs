//! Prepares the environment for the children of Go code, which starts them without libc.
//!
//! No hook examines such a child, and a 32-bit one would print an error about the agent. So, as for a
//! static program, the agent's path in `LD_PRELOAD` gets [`ANY_PLATFORM_SUFFIX`].

use kymo_abi::program_file::ANY_PLATFORM_SUFFIX;

use crate::core::config;
use crate::core::text::{Text, bytes, entries, value_of};
use crate::loader::elf::{self, Module};
use crate::loader::libraries;
use crate::loader::next::environ;

/// A longer variable is left as it is.
type Entry = Text<4096>;

/// Adds the suffix if the program has Go code, which copies the environment only later, as it starts.
///
/// # Safety
/// No other thread uses the environment.
pub unsafe fn prepare() {
    let has_go = || elf::search(|_, module| is_go(module).then_some(())).is_some();
    if !config::get().is_launched() || !has_go() {
        return;
    }
    // SAFETY: `environ` is a writable list of C strings that a null ends. The new string is never freed.
    unsafe {
        let list = environ;
        for (index, entry) in entries(list.cast_const().cast()).enumerate() {
            let names_agent = value_of(entry, "LD_PRELOAD")
                .is_some_and(|preloads| preloads.ends_with(config::get().agent_path()));
            if names_agent
                && let Some(changed) = Entry::joined(&[entry, ANY_PLATFORM_SUFFIX.as_bytes()])
                && let Some(kept) = libraries::keep(changed)
            {
                list.add(index).write((*kept).as_ptr().cast_mut());
            }
        }
    }
}

/// Go code that calls C exports one function for that. Other Go programs are dynamically linked only
/// to be position-independent, and import nothing.
fn is_go(module: &Module) -> bool {
    // SAFETY: the loader keeps the name of a loaded module.
    let is_executable = unsafe { bytes(module.info.dlpi_name) }.is_empty();
    module.defines(b"_cgo_topofstack", None).is_some()
        || is_executable && module.imports().next().is_none()
}

//! Reaches Kokkos before 3.7, which loads a tool only through `KOKKOS_PROFILE_LIBRARY`.
//!
//! That variable cannot be set for every program, as later versions print a warning about it. So
//! the agent watches `getenv`, and looks at the version of the Kokkos that asks for the variable.

use core::ffi::{CStr, c_char};
use core::ptr::null;

use kymo_abi::runtime::RuntimeNotice;

use crate::core::text::{bytes, list, value_of};
use crate::core::{config, thread};
use crate::loader::elf::{self, Module};
use crate::loader::modules;
use crate::loader::next::Next;

const OLD_VARIABLE: &[u8] = b"KOKKOS_PROFILE_LIBRARY";
const NEW_VARIABLE: &CStr = c"KOKKOS_TOOLS_LIBS";
const TOOL_OPTION: &[u8] = b"--kokkos-tools-library";

type Getenv = extern "C" fn(*const c_char) -> *const c_char;

/// The function that the watched imports stood for.
static REAL_GETENV: Next = Next::new(c"getenv");

/// The ranges of Kokkos's versions that differ in how they load a tool.
enum Version {
    /// The old variable is the only way to name a tool, so the agent can give itself as its value.
    Before3_4,
    /// The program can name a tool in its own code, and Kokkos aborts if the variable names
    /// another.
    Before3_7,
    /// Kokkos reads the new variable, which the recorder has set.
    Later,
}

/// The wrapper for a module's import of `getenv`, if it needs one. `find_real` gives the function
/// that the import stands for.
pub fn getenv_wrapper(module: &Module, find_real: impl FnOnce() -> Option<usize>) -> Option<usize> {
    // A Kokkos that cannot load libraries has no use for a tool.
    if !module.imports().any(|import| import.name == b"dlopen") {
        return None;
    }
    let real = find_real()?;
    // SAFETY: the address is only compared.
    match unsafe { REAL_GETENV.get_if_known::<usize>() } {
        None => REAL_GETENV.set(real),
        Some(known) if known != real => return None,
        Some(_) => {}
    }
    Some(watched_getenv as Getenv as usize)
}

extern "C" fn watched_getenv(name: *const c_char) -> *const c_char {
    // SAFETY: that is the type of `getenv`.
    let Some(getenv) = (unsafe { REAL_GETENV.get_if_known::<Getenv>() }) else {
        return null();
    };
    // SAFETY: the caller of `getenv` passes a C string.
    if unsafe { bytes(name) } != OLD_VARIABLE {
        return getenv(name);
    }
    let (value, tool) = (getenv(name), getenv(NEW_VARIABLE.as_ptr()));
    // SAFETY: `getenv` returns null or a C string.
    if !value.is_null() || !is_agent(unsafe { bytes(tool) }) {
        return value;
    }
    match version_of_caller(name as usize) {
        Some(Version::Before3_4) => return tool,
        Some(Version::Before3_7) => thread::notify(RuntimeNotice::OldKokkos, 0),
        Some(Version::Later) | None => {}
    }
    null()
}

/// Whether the value of the new variable is still the one that the recorder gave it.
fn is_agent(tool: &[u8]) -> bool {
    let [_, _, kokkos_entry] = config::get().injection_entries();
    let agent = NEW_VARIABLE
        .to_str()
        .ok()
        .and_then(|name| value_of(kokkos_entry, name));
    agent == Some(tool)
}

/// Tells the version by the constants around the variable's name, which is at `name_address`. They
/// are there even where Kokkos is linked statically into a stripped program.
fn version_of_caller(name_address: usize) -> Option<Version> {
    elf::search(|_, module| {
        let (segment, _) = modules::loaded(module.info).find(|(addresses, flags)| {
            addresses.contains(&name_address) && flags & libc::PF_W == 0
        })?;
        // SAFETY: the segment is mapped, does not change, and is readable as it holds the name.
        let constants = unsafe { list(segment.start as *const u8, segment.len()) };
        let has = |text: &[u8]| constants.windows(text.len()).any(|window| window == text);
        if has(NEW_VARIABLE.to_bytes()) {
            Some(Version::Later)
        } else if has(TOOL_OPTION) {
            Some(Version::Before3_7)
        } else {
            // Another program's own use of the name is left alone.
            has(b"kokkosp_init_library").then_some(Version::Before3_4)
        }
    })
}

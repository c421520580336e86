//! Finds glibc's functions in another process, and the code in which it is safe to make one of its
//! threads call them.

use std::ops::Range;

use kymo_store::file_name;
use kymo_symbols::{Binary, CodeFile};

use crate::proc::Mapped;
use crate::{arch, mapping};

/// How the file name of glibc starts, from version 2.34 on and before it.
const LIBC_NAMES: [&str; 2] = ["libc.so.6", "libc-2."];
/// How the names of libraries start in which a thread may hold a lock that `dlopen` needs.
const LOCKING_LIBRARIES: [&str; 6] = [
    "libc.",
    "libc-",
    "ld-",
    "libdl",
    "libpthread",
    "libkymo-agent",
];

/// The addresses, in another process, of the code that loading a library needs.
pub struct RemoteLibc {
    /// The address of [`arch::SIGRETURN`].
    pub sigreturn: u64,
    pub mmap: u64,
    pub munmap: u64,
    pub errno_location: u64,
    pub dlopen: u64,
    /// Zero where libc has no `dlerror`.
    pub dlerror: u64,
}

impl RemoteLibc {
    /// Finds glibc among a process's mappings. Returns `None` if the process does not use it.
    pub fn find(pid: u32, maps: &[Mapped]) -> Option<Self> {
        let mapped = maps
            .iter()
            .find(|mapped| mapped.offset == 0 && name_starts_with(mapped, &LIBC_NAMES))?;
        let file = map_file(pid, mapped)?;
        let binary = Binary::parse(file.bytes()).ok()?;
        let load_bias = mapped.addresses.start;
        let function = |name| Some(load_bias + binary.export(name)?);
        let text = binary.section(".text")?;
        let sigreturn_offset = text
            .bytes
            .windows(arch::SIGRETURN.len())
            .position(|code| code == arch::SIGRETURN)?;
        Some(Self {
            sigreturn: load_bias + text.address + sigreturn_offset as u64,
            mmap: function("mmap")?,
            munmap: function("munmap")?,
            errno_location: function("__errno_location")?,
            // Before glibc 2.34, `dlopen` is in a library that need not be loaded.
            dlopen: function("dlopen").or_else(|| function("__libc_dlopen_mode"))?,
            dlerror: function("dlerror").unwrap_or(0),
        })
    }
}

/// The addresses of the code in which a running thread holds no lock that `dlopen` needs: any
/// binary but the C library, the loader and one that has a `malloc`.
pub fn safe_code(pid: u32, maps: &[Mapped]) -> Vec<Range<u64>> {
    let mut safe = Vec::new();
    for mapped in maps {
        let is_binary = mapped.is_code && !mapped.path.as_os_str().is_empty();
        if is_binary && !name_starts_with(mapped, &LOCKING_LIBRARIES) && !is_allocator(pid, mapped)
        {
            safe.push(mapped.addresses.clone());
        }
    }
    safe
}

fn is_allocator(pid: u32, mapped: &Mapped) -> bool {
    let Some(file) = map_file(pid, mapped) else {
        return false;
    };
    Binary::parse(file.bytes()).is_ok_and(|binary| binary.export("malloc").is_some())
}

fn name_starts_with(mapped: &Mapped, prefixes: &[&str]) -> bool {
    let path = mapped.path.to_string_lossy();
    prefixes
        .iter()
        .any(|prefix| file_name(&path).starts_with(prefix))
}

fn map_file(pid: u32, mapped: &Mapped) -> Option<CodeFile> {
    mapping::code_file(mapped.path, mapped.open(pid).ok()?).ok()
}

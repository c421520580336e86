//! Maps executables and libraries into the recorder's memory, to read their symbols and code.
//!
//! A build may overwrite a library while it is mapped here. Reading past its new end raises SIGBUS,
//! which would end the recording, so a handler puts a page of zeros in that place.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, Once};

use kymo_patch::PatchTarget;
use kymo_symbols::CodeFile;

const PAGE_BYTES: usize = 4096;

/// Maps a binary. `path` is the name by which the profiled process knows `file`.
pub fn code_file(path: &Path, file: File) -> io::Result<CodeFile> {
    static HANDLER: Once = Once::new();
    HANDLER.call_once(install_sigbus_handler);
    // SAFETY: the handler keeps the mapping readable even if the file shrinks.
    unsafe { CodeFile::map(path, file) }
}

/// Maps a binary whose functions are to be patched.
pub fn subject(path: &Path, file: File) -> io::Result<PatchTarget> {
    let file = Arc::new(code_file(path, file)?);
    // SAFETY: `code_file` has installed the handler that keeps mapped files readable.
    Ok(unsafe { PatchTarget::new(file) })
}

fn install_sigbus_handler() {
    // SAFETY: a zeroed action is valid, and the handler makes only system calls.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = map_zeros as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
    }
}

/// Replaces a page beyond a file's end with zeros. Any other SIGBUS ends the process as usual.
extern "C" fn map_zeros(signal: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the kernel passes a valid `info`. A page that gives this fault has no contents, so
    // nothing is lost by replacing it.
    unsafe {
        let page = (*info)
            .si_addr()
            .map_addr(|address| address & !(PAGE_BYTES - 1));
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        let is_replaced = (*info).si_code == libc::BUS_ADRERR
            && libc::mmap(page, PAGE_BYTES, libc::PROT_READ, flags, -1, 0) == page;
        if !is_replaced {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}

//! Maps binaries, which may shrink while they are mapped.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, Once};

use kymo_patch::Subject;
use kymo_symbols::CodeFile;

/// `path` is the name by which the process knows `file`.
pub fn code_file(path: &Path, file: File) -> io::Result<CodeFile> {
    static GUARD: Once = Once::new();
    GUARD.call_once(survive_shrinking_files);
    // SAFETY: that has just been seen to.
    unsafe { CodeFile::map(path, file) }
}

pub fn subject(path: &Path, file: File) -> io::Result<Subject> {
    let file = Arc::new(code_file(path, file)?);
    // SAFETY: `code_file` has seen to it.
    Ok(unsafe { Subject::new(file) })
}

/// Makes a mapped file read as zeros past its end, as when a library is overwritten in place.
fn survive_shrinking_files() {
    extern "C" fn fill(signal: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
        // SAFETY: the kernel passes a valid `info`. A page that gives this fault has no contents,
        // so nothing is lost by replacing it.
        unsafe {
            let page = (*info).si_addr().map_addr(|address| address & !4095);
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
            if (*info).si_code != libc::BUS_ADRERR
                || libc::mmap(page, 4096, libc::PROT_READ, flags, -1, 0) != page
            {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
    }
    // SAFETY: a zeroed action is valid, and the handler makes only system calls.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (fill as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
    }
}

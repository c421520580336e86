//! Finds the system's id of a thread from CUPTI's default one, the low half of its `pthread_t`.
//!
//! glibc gives the kernel the address of each thread's list of robust mutexes, and that list lies
//! at a fixed distance from the thread's `pthread_t`. So the kernel can tell whose a `pthread_t`
//! is.

use crate::core::sys::{self, Descriptor, syscall};
use crate::core::text;

/// Where the length and the name lie in a `linux_dirent64`.
const ENTRY_LENGTH: usize = 16;
const ENTRY_NAME: usize = 19;

/// The answers for the threads that have been looked up, by CUPTI's id modulo the length.
pub struct ThreadIds([Option<(u32, Option<u32>)>; 31]);

impl ThreadIds {
    pub fn new() -> Self {
        Self([None; _])
    }

    /// The system's id of the thread, unless the thread has ended.
    pub fn system_id(&mut self, cupti_id: u32) -> Option<u32> {
        let index = cupti_id as usize % self.0.len();
        let slot = self.0.get_mut(index)?;
        if slot.is_none_or(|(known, _)| known != cupti_id) {
            *slot = Some((cupti_id, search(cupti_id)));
        }
        slot.and_then(|(_, tid)| tid)
    }
}

/// The address of the list of thread `tid`, or of the caller if that is zero.
fn robust_list(tid: u32) -> Option<usize> {
    let (mut head, mut size) = (0usize, 0usize);
    // SAFETY: the kernel fills the two locals.
    unsafe { syscall!(SYS_get_robust_list, tid, &raw mut head, &raw mut size) }.ok()?;
    Some(head)
}

fn search(cupti_id: u32) -> Option<u32> {
    // SAFETY: it takes nothing.
    let distance = robust_list(0)?.wrapping_sub(unsafe { libc::pthread_self() } as usize);
    let is_wanted =
        |tid| robust_list(tid).is_some_and(|head| head.wrapping_sub(distance) as u32 == cupti_id);
    if is_wanted(0) {
        return Some(sys::tid());
    }
    let (path, flags) = (
        c"/proc/self/task",
        libc::O_RDONLY | libc::O_DIRECTORY | libc::O_CLOEXEC,
    );
    // SAFETY: the path is terminated.
    let folder = unsafe { syscall!(SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags) };
    let (folder, mut buffer) = (Descriptor(folder.ok()?), [0u8; 1024]);
    loop {
        // SAFETY: the kernel writes within `buffer`.
        let bytes =
            unsafe { syscall!(SYS_getdents64, folder.0, buffer.as_mut_ptr(), buffer.len()) };
        let mut entries = buffer.get(..bytes.ok().filter(|bytes| *bytes > 0)?)?;
        while let Some(length) = entries.get(ENTRY_LENGTH..).and_then(<[u8]>::first_chunk) {
            let entry = entries.split_off(..u16::from_ne_bytes(*length).into())?;
            let name = entry.get(ENTRY_NAME..)?.split(|byte| *byte == 0).next()?;
            let tid = text::parse_number(name).map(|tid| tid as u32);
            if tid.is_some_and(is_wanted) {
                return tid;
            }
        }
    }
}

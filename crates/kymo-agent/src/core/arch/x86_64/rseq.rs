//! Registers the thread for *restartable sequences* (`rseq`): short pieces of code that the kernel
//! starts again if it interrupts them. Records are appended to a ring in such a sequence.

use core::cell::UnsafeCell;

use super::cpu::weak_symbol;
use super::thread_local::{thread_pointer, zeroed_thread_local};
use crate::core::sys::syscall;

/// The word before an abort handler. glibc registers the same one.
pub const RSEQ_SIGNATURE: u32 = 0x5305_3053;

/// The kernel's `struct rseq`.
#[repr(C, align(32))]
struct RseqArea(UnsafeCell<[u64; 4]>);

zeroed_thread_local! {
    /// The area that the agent registers where libc has not registered its own.
    unsafe fn own_area() -> RseqArea = "kymo_rseq_area";
}

/// The thread's `rseq_cs` field, in glibc's registration or else in one of our own.
pub fn critical_section_field() -> Option<*mut u64> {
    let offset = weak_symbol!("__rseq_offset") as *const isize;
    // SAFETY: glibc's area lies at that offset, with `cpu_id`, negative unless registered, as its
    // second word. Our own area lives as long as the thread. `rseq_cs` is at byte 8 of either.
    unsafe {
        if let Some(offset) = offset.as_ref() {
            let area = thread_pointer().wrapping_add_signed(*offset) as *mut i32;
            if area.add(1).read_volatile() >= 0 {
                return Some(area.cast::<u64>().add(1));
            }
        }
        let area = own_area().0.get();
        match syscall!(SYS_rseq, area, size_of::<RseqArea>(), 0, RSEQ_SIGNATURE) {
            // EBUSY: this very area was registered before a fork.
            Ok(_) | Err(libc::EBUSY) => Some(area.cast::<u64>().add(1)),
            Err(_) => None,
        }
    }
}

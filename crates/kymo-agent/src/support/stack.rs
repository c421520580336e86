//! The calling thread's stack: where it lies, and a copy of it.

use core::cell::Cell;
use core::mem::MaybeUninit;

use crate::core::arch::zeroed_thread_local;
use crate::core::sys::{self, syscall};

zeroed_thread_local! {
    /// The address and the size of the calling thread's stack, once they have been needed.
    unsafe fn known_bounds() -> Cell<[usize; 2]> = "kymo_stack_bounds";
}

/// The address of the calling thread's stack, and its size, which is zero if libc does not know it.
/// The first call allocates.
#[inline(always)]
pub fn own() -> [usize; 2] {
    let known = known_bounds();
    if known.get() == [0; 2] {
        known.set(ask_libc().unwrap_or([1, 0]));
    }
    known.get()
}

#[cold]
#[inline(never)]
fn ask_libc() -> Option<[usize; 2]> {
    // SAFETY: the attributes are filled before they are read, and destroyed after.
    unsafe {
        let (mut attributes, mut start, mut size) = (core::mem::zeroed(), core::ptr::null_mut(), 0);
        (libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0).then_some(())?;
        libc::pthread_attr_getstack(&attributes, &mut start, &mut size);
        libc::pthread_attr_destroy(&mut attributes);
        Some([start as usize, size])
    }
}

/// The kernel does the copying, as only it can tell safely where the stack ends.
pub fn copy(pointer: usize, into: &mut [MaybeUninit<u8>]) -> &[u8] {
    let (to, from) = (
        [into.as_mut_ptr() as usize, into.len()],
        [pointer, into.len()],
    );
    // SAFETY: the arrays are laid out as `iovec`s, and the kernel fills as much as it says.
    unsafe {
        let copied = syscall!(
            SYS_process_vm_readv,
            sys::tid(),
            &raw const to,
            1,
            &raw const from,
            1
        );
        core::slice::from_raw_parts(into.as_ptr().cast(), copied.unwrap_or(0))
    }
}

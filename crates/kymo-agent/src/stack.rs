//! Copies the calling thread's stack, for the recorder to unwind.

use core::mem::MaybeUninit;

use kymo_abi::record::{MAX_LAUNCH_BYTES, MAX_PAYLOAD, Message};

use crate::arch::{self, Registers};
use crate::sys::{self, syscall};
use crate::thread;

/// The kernel does the copying, as only it can tell safely where the stack ends.
pub fn copy(pointer: usize, into: &mut [MaybeUninit<u8>]) -> &[u8] {
    let (to, from) = ([into.as_mut_ptr() as usize, into.len()], [pointer, into.len()]);
    // SAFETY: the arrays are laid out as `iovec`s, and the kernel fills as much as it says.
    unsafe {
        let copied =
            syscall!(SYS_process_vm_readv, sys::tid(), &raw const to, 1, &raw const from, 1);
        core::slice::from_raw_parts(into.as_ptr().cast(), copied.unwrap_or(0))
    }
}

/// Sends `Message::LaunchStack`.
#[inline(never)]
pub fn send(key: u64) {
    crate::python::send_frames();
    send_from(key, &arch::registers());
}

/// Its buffer lies below what it copies.
#[inline(never)]
fn send_from(key: u64, registers: &Registers) {
    let (mut buffer, start) =
        ([MaybeUninit::uninit(); MAX_PAYLOAD], arch::stack_pointer(registers));
    // libc puts a thread's own data just above its stack.
    let own_data = core::ptr::from_ref(arch::thread()) as usize;
    let end = start + own_data.checked_sub(start).unwrap_or(MAX_LAUNCH_BYTES).min(MAX_LAUNCH_BYTES);
    for from in (start..end).step_by(MAX_PAYLOAD) {
        let piece = copy(from, buffer.get_mut(..MAX_PAYLOAD.min(end - from)).unwrap_or_default());
        thread::send(Message::StackPiece, &[piece]);
        if piece.len() < MAX_PAYLOAD {
            break;
        }
    }
    thread::send(
        Message::LaunchStack,
        &[&key.to_le_bytes(), registers.map(u64::to_le_bytes).as_flattened()],
    );
}

//! Sends the calling thread's stack, for the recorder to unwind.

use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use kymo_abi::record::{MAX_LAUNCH_BYTES, MAX_PAYLOAD, Message, SHARED_STACK};

use crate::arch::{self, Registers};
use crate::sys::{self, syscall};
use crate::text::mix;
use crate::thread;

const HASH_BITS: u32 = 40;

/// The ids of the stacks that have been sent, in sets by their hashes.
static SENT: [[AtomicU64; 4]; 2048] = [const { [const { AtomicU64::new(0) }; 4] }; _];

/// Its address and its size, which is zero if libc does not know it. The first call allocates.
#[inline(always)]
pub fn own() -> [usize; 2] {
    let known = &arch::thread().stack;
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
    let (to, from) = ([into.as_mut_ptr() as usize, into.len()], [pointer, into.len()]);
    // SAFETY: the arrays are laid out as `iovec`s, and the kernel fills as much as it says.
    unsafe {
        let copied =
            syscall!(SYS_process_vm_readv, sys::tid(), &raw const to, 1, &raw const from, 1);
        core::slice::from_raw_parts(into.as_ptr().cast(), copied.unwrap_or(0))
    }
}

/// Sends the stack of the launch or the graph's node with this key.
#[inline(never)]
pub fn send(key: u64) {
    let registers = arch::registers();
    let conclude = |id: u64| {
        crate::python::send_frames();
        thread::send(
            Message::LaunchStack,
            &[&id.to_le_bytes(), registers.map(u64::to_le_bytes).as_flattened()],
        );
    };
    match send_links(&registers) {
        Some((id, is_new)) => {
            is_new.then(|| conclude(id));
            thread::send(Message::SameStack, &[&key.to_le_bytes(), &id.to_le_bytes()]);
        }
        None => {
            send_all(&registers);
            conclude(key);
        }
    }
}

/// Sends the words that link the frames, unless it has done so of late. Unwinding each launch's stack
/// would take the recorder longer than the launch takes. Returns the stack's id, and whether that is new.
#[inline(never)]
fn send_links(registers: &Registers) -> Option<(u64, bool)> {
    let ([bottom, size], start) = (own(), arch::stack_pointer(registers));
    let top = (start.wrapping_sub(bottom) < size)
        .then(|| (bottom + size).min(start + MAX_LAUNCH_BYTES))?;
    let mut hash = mix(thread::id().into(), crate::python::hash_frames());
    // SAFETY: the caller's frame lies in the thread's own stack.
    unsafe {
        arch::walk(registers, top as u64, |_, value, is_return| {
            hash = if is_return { mix(hash, value) } else { hash };
            Some(())
        })?;
    }
    // Code comes and goes at an address, so an id lasts only a second or two.
    let id = SHARED_STACK | kymo_abi::ticks() >> 32 << HASH_BITS | hash >> (64 - HASH_BITS);
    let set = SENT.get(hash as usize % SENT.len())?;
    let is_new = set.iter().all(|it| it.load(Relaxed) != id);
    if is_new {
        // SAFETY: as above.
        unsafe { send_words(registers, top as u64) }?;
        set.iter().min_by_key(|it| it.load(Relaxed)).inspect(|it| it.store(id, Relaxed));
    }
    Some((id, is_new))
}

/// It is apart, so that only a new stack touches the pages of its buffer.
///
/// # Safety
/// As for [`arch::walk`].
#[inline(never)]
unsafe fn send_words(registers: &Registers, top: u64) -> Option<()> {
    let (mut words, mut count) = ([MaybeUninit::<[u64; 2]>::uninit(); MAX_PAYLOAD / 16], 0);
    let start = arch::stack_pointer(registers) as u64;
    // SAFETY: the caller's promise, and `count` words have been written when they are sent.
    unsafe {
        arch::walk(registers, top, |address, value, _| {
            words.get_mut(count)?.write([address - start, value]);
            count += 1;
            Some(())
        })?;
        let words = core::slice::from_raw_parts(words.as_ptr().cast(), 16 * count);
        thread::send(Message::StackWords, &[words]);
    }
    Some(())
}

/// Its buffer lies below what it copies.
#[inline(never)]
fn send_all(registers: &Registers) {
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
}

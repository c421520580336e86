//! Sends the stack of the thread that launches GPU work, for the recorder to unwind. A stack that
//! has been sent before is recognised by a fingerprint, and not sent again.

mod shape;
mod x86_64;

use core::mem::MaybeUninit;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use kymo_abi::gpu::launch_stack::{LaunchStack, SameStack, StackPiece, StackWords};
use kymo_abi::gpu::{MAX_LAUNCH_BYTES, SHARED_STACK};
use kymo_abi::record::MAX_PAYLOAD;
use shape::Shape;
use x86_64::WalkError;
pub use x86_64::forget_rules;

use crate::core::arch::{self, Registers};
use crate::core::text::mix;
use crate::core::thread;
use crate::core::thread_state::this_thread;
use crate::python;
use crate::support::stack;

const HASH_BITS: u32 = 40;

/// The ids of the stacks that have been sent, in sets by their hashes.
static SENT: [[AtomicU64; 4]; 2048] = [const { [const { AtomicU64::new(0) }; 4] }; _];

/// A word that links two frames, after its offset from the stack pointer.
type Link = [u64; 2];

/// A hash of a thread, its Python frames, its stack pointer and its *links*, which are the return
/// addresses and saved frame pointers. Each link leads to the next, so a stack that has the links
/// of another one has its frames too.
#[derive(Clone, Copy)]
struct Fingerprint(u64);

/// Sends the stack of the launch or the graph's node with this key. `work` is any number that tells
/// kernels apart, or zero.
#[inline(never)]
pub fn send(key: u64, work: u64) {
    let registers = arch::registers();
    // SAFETY: they are this frame's own.
    match unsafe { share(&registers, work) } {
        Some(id) => _ = thread::send(&SameStack { key, shared_id: id }, &[]),
        None => {
            send_all(&registers);
            send_frames_and_registers(key, &registers);
        }
    }
}

fn send_frames_and_registers(id: u64, registers: &Registers) {
    python::send_frames();
    thread::send(&LaunchStack { key: id }, &[bytemuck::bytes_of(registers)]);
}

/// The id under which the stack has been sent, of late or now. Unwinding each launch's stack would
/// take the recorder longer than the launch takes.
///
/// # Safety
/// The registers are those of a caller's frame, and lie in it.
#[inline(never)]
unsafe fn share(registers: &Registers, work: u64) -> Option<u64> {
    let [bottom, size] = stack::own();
    let start = arch::stack_pointer(registers);
    let is_on_own_stack = start.wrapping_sub(bottom) < size;
    if !is_on_own_stack {
        return None;
    }
    let top = (bottom + size).min(start + MAX_LAUNCH_BYTES) as u64;
    let start = start as u64;
    let shape = Shape::guess(mix(mix(0, start), work))?;
    let seed = Fingerprint(mix(mix(thread::id().into(), python::hash_frames()), start));
    let add_word = |print: Fingerprint, offset: u64| {
        let address = Some(start + offset).filter(|address| address + 8 <= top)?;
        // SAFETY: it lies in the thread's own stack, above the caller's stack pointer.
        Some(print.add([offset, unsafe { (address as *const u64).read_volatile() }]))
    };
    let known = shape
        .offsets()
        .and_then(|mut offsets| offsets.try_fold(seed, add_word)?.sent_id());
    // SAFETY: the caller's frame lies in the thread's own stack.
    known.or_else(|| unsafe { walk_and_share(registers, top, seed, shape) })
}

/// Walks the stack, and remembers its shape. This is a function of its own, so that only a walk
/// touches the pages of its buffer.
///
/// # Safety
/// As for [`x86_64::walk`].
#[inline(never)]
unsafe fn walk_and_share(
    registers: &Registers,
    top: u64,
    seed: Fingerprint,
    shape: &Shape,
) -> Option<u64> {
    let mut buffer = [MaybeUninit::<Link>::uninit(); MAX_PAYLOAD / 16];
    let mut count = 0;
    // SAFETY: the caller's promise. Then `count` links have been written, which have no padding.
    let (links, bytes): (&[Link], &[u8]) = unsafe {
        x86_64::walk(registers, top, |offset, value| {
            buffer
                .get_mut(count)
                .ok_or(WalkError::TooDeep)?
                .write([offset, value]);
            count += 1;
            Ok(())
        })
        .ok()?;
        (
            core::slice::from_raw_parts(buffer.as_ptr().cast(), count),
            core::slice::from_raw_parts(buffer.as_ptr().cast(), count * size_of::<Link>()),
        )
    };
    shape.remember(links.iter().map(|[offset, _]| *offset));
    let print = links.iter().copied().fold(seed, Fingerprint::add);
    if let Some(id) = print.sent_id() {
        return Some(id);
    }
    let id = print.id();
    thread::send(&StackWords, &[bytes]);
    send_frames_and_registers(id, registers);
    // An id begins with its time, so the lowest is the oldest.
    let oldest = print.set()?.iter().min_by_key(|slot| slot.load(Relaxed))?;
    oldest.store(id, Relaxed);
    Some(id)
}

impl Fingerprint {
    fn add(self, [offset, value]: Link) -> Self {
        Self(mix(self.0, value ^ offset << 44))
    }

    /// Code comes and goes at an address, so an id lasts only a second or two.
    fn id(self) -> u64 {
        SHARED_STACK | kymo_abi::ticks() >> 32 << HASH_BITS | self.0 >> (64 - HASH_BITS)
    }

    fn set(self) -> Option<&'static [AtomicU64; 4]> {
        SENT.get(self.0 as usize % SENT.len())
    }

    fn sent_id(self) -> Option<u64> {
        let id = self.id();
        self.set()?
            .iter()
            .any(|slot| slot.load(Relaxed) == id)
            .then_some(id)
    }
}

/// Sends a copy of the stack. This function's buffer lies below what it copies.
#[inline(never)]
fn send_all(registers: &Registers) {
    let mut buffer = [MaybeUninit::uninit(); MAX_PAYLOAD];
    let start = arch::stack_pointer(registers);
    // libc puts a thread's own data just above its stack.
    let own_data = core::ptr::from_ref(this_thread()) as usize;
    let end = start
        + own_data
            .checked_sub(start)
            .unwrap_or(MAX_LAUNCH_BYTES)
            .min(MAX_LAUNCH_BYTES);
    for from in (start..end).step_by(MAX_PAYLOAD) {
        let piece = stack::copy(
            from,
            buffer
                .get_mut(..MAX_PAYLOAD.min(end - from))
                .unwrap_or_default(),
        );
        thread::send(&StackPiece, &[piece]);
        if piece.len() < MAX_PAYLOAD {
            break;
        }
    }
}

//! Records waits for pthread's locks, conditions and barriers, with the thread that was in the way.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicI32, AtomicU64};

use kymo_abi::runtime::{CallInfo, Operation};

use super::call::Call;
use crate::core::arch::weak_symbol;
use crate::core::text::mix;
use crate::core::thread;

/// What a wrapped function waits for, or does.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Mutex,
    Read,
    Write,
    Spin,
    /// The call waits for another thread's `Wake`.
    Condition,
    Wake,
    /// The call waits for the last thread to come.
    Barrier,
}

// The indexes of 32-bit words in glibc's mutex and rwlock, and the count of one reader in the first
// word of an rwlock.
const MUTEX_OWNER: usize = 2;
const RWLOCK_WRITER: usize = 6;
const ONE_READER: i32 = 8;

/// For each object that does not say who has it: 32 bits of a hash of its address, above the id of
/// the last thread to use it.
static LAST_THREADS: [AtomicU64; 4096] = [const { AtomicU64::new(0) }; 4096];

/// The lock, condition or barrier that the program has passed. Only `run` makes one.
struct Object(usize);

impl Object {
    fn word(&self, index: usize) -> i32 {
        if self.0 == 0 {
            return 0;
        }
        // SAFETY: the program has passed an object that has this word.
        unsafe { (*(self.0 as *const AtomicI32).add(index)).load(Relaxed) }
    }

    /// The object's entry in `LAST_THREADS`, and the bits that tell it from others with that entry.
    fn entry(&self) -> Option<(&'static AtomicU64, u64)> {
        let hash = mix(0, self.0 as u64);
        Some((
            LAST_THREADS.get(hash as usize % LAST_THREADS.len())?,
            hash >> 32,
        ))
    }

    /// Notes that the calling thread has used the object last.
    fn note_use(&self) {
        if let Some((entry, check)) = self.entry() {
            entry.store(check << 32 | u64::from(thread::id()), Relaxed);
        }
    }

    /// The id of the thread that used the object last, or zero if that is not known.
    fn last_thread(&self) -> i32 {
        let Some((entry, check)) = self.entry() else {
            return 0;
        };
        let stored = entry.load(Relaxed);
        if stored >> 32 == check {
            stored as i32
        } else {
            0
        }
    }

    /// The thread that would make this call wait.
    fn holder(&self, shape: Shape) -> Option<i32> {
        let named = |index| Some(self.word(index)).filter(|word| *word != 0);
        match shape {
            _ if weak_symbol!("gnu_get_libc_version") == 0 => None,
            Shape::Mutex => named(MUTEX_OWNER),
            Shape::Read => named(RWLOCK_WRITER),
            Shape::Write => named(RWLOCK_WRITER)
                .or_else(|| (self.word(0) >= ONE_READER).then(|| self.last_thread())),
            Shape::Spin => (self.word(0) <= 0).then(|| self.last_thread()),
            _ => None,
        }
    }
}

/// # Safety
/// `call` is the program's call of a function with this shape.
pub unsafe fn run(call: &mut Call, shape: Shape) -> usize {
    let object = Object(call.word(0));
    if matches!(shape, Shape::Wake | Shape::Barrier) {
        object.note_use();
    }
    if shape == Shape::Wake {
        return call.forward();
    }
    let holder = object.holder(shape);
    call.run(|call, result| {
        let waker = || (result as i32 <= 0).then(|| object.last_thread());
        let cause = if matches!(shape, Shape::Condition | Shape::Barrier) {
            waker()
        } else {
            holder
        };
        if let Some(tag) = cause.filter(|tag| *tag as u32 != thread::id()) {
            call.tell(CallInfo {
                tag,
                request: object.0 as u64,
                ..CallInfo::of(Operation::Wait)
            });
        }
        if matches!(shape, Shape::Read | Shape::Spin) && result as i32 == 0 {
            object.note_use();
        }
    })
}

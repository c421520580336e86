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

// Words of glibc's structs.
const MUTEX_OWNER: usize = 2;
const RWLOCK_WRITER: usize = 6;
const ONE_READER: i32 = 8;

/// The last thread to use each object that does not say who has it, beside part of a hash of the
/// object's address.
static LAST_THREADS: [AtomicU64; 4096] = [const { AtomicU64::new(0) }; 4096];

/// The lock, condition or barrier that the program has passed. Only `run` makes one.
struct Object(usize);

impl Object {
    fn word(&self, index: usize) -> i32 {
        // SAFETY: the program has passed an object that has this word.
        unsafe {
            (self.0 as *const AtomicI32)
                .wrapping_add(index)
                .as_ref()
                .filter(|_| self.0 != 0)
        }
        .map_or(0, |word| word.load(Relaxed))
    }

    fn entry(&self) -> Option<(&'static AtomicU64, u64)> {
        let hash = mix(0, self.0 as u64);
        Some((
            LAST_THREADS.get(hash as usize % LAST_THREADS.len())?,
            hash >> 32,
        ))
    }

    fn sign(&self) {
        self.entry()
            .inspect(|(entry, check)| entry.store(check << 32 | u64::from(thread::id()), Relaxed));
    }

    /// The id of the thread that used the object last, or zero if that is not known.
    fn last_thread(&self) -> i32 {
        self.entry()
            .map(|(entry, check)| (entry.load(Relaxed), check))
            .filter(|(entry, check)| entry >> 32 == *check)
            .map_or(0, |(entry, _)| entry as i32)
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
        object.sign();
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
            object.sign();
        }
    })
}

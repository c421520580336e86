//! How Kymo holds CUPTI at the moment, and the settings that go with that.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

/// The value of `cuptiSetThreadIdType` for the ids of `gettid`.
pub const SYSTEM_THREAD_IDS: u32 = 1;

/// The flag of `cuptiActivityFlushAll` that also returns unfinished records.
pub const FORCED_FLUSH: u32 = 1;

/// How Kymo holds CUPTI.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Through the unversioned functions, as the only tool that has records.
    Alone = 1,
    /// Through the `_v2` functions, as one of several subscribers.
    Shared = 2,
}

impl Mode {
    pub fn load(place: &AtomicU32) -> Option<Self> {
        let number = place.load(SeqCst);
        [Self::Alone, Self::Shared]
            .into_iter()
            .find(|mode| *mode as u32 == number)
    }
}

/// A [`Mode`], or zero. It is set before CUPTI is taken, and cleared after it is given back.
pub static MODE: AtomicU32 = AtomicU32::new(0);

/// How Kymo holds CUPTI now, if it does.
pub fn mode() -> Option<Mode> {
    Mode::load(&MODE)
}

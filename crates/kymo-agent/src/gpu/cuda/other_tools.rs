//! What the program's own profilers, such as torch.profiler, JAX's or Proton, hold of CUPTI.
//!
//! That tells when they are done. Their subscription does not: PyTorch's, for one, lasts for good.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use kymo_abi::gpu::cupti::kind;
use kymo_abi::gpu::cupti_messages::RecordingState;

use super::copies::MAX_COPIES;
use super::functions::{Arguments, Function};
use super::library;
use super::library::SubscriberParameters;
use super::mode::{FORCED_FLUSH, Mode};

/// What the program's tools hold of one copy of libcupti.
pub struct Holdings {
    /// Whether the copy has been used since it was last finalised.
    is_live: AtomicBool,
    pub subscribers: AtomicU32,
    /// Whether a subscriber has allowed others beside it.
    allows_others: AtomicBool,
    /// Whether a subscriber uses the `_v2` activity functions, which exclude the unversioned ones.
    uses_v2: AtomicBool,
    /// A bit for each kind of record that is enabled, modulo 64.
    kinds: AtomicU64,
    /// How many of its buffers the tool has yet to collect.
    pub buffers_out: AtomicUsize,
    /// The handle of the last subscriber.
    handle: AtomicUsize,
    /// The tool's callbacks and its type of thread ids, or zero.
    pub on_event: AtomicUsize,
    pub lend: AtomicUsize,
    pub take_back: AtomicUsize,
    pub clock: AtomicUsize,
    pub thread_id_type: AtomicU32,
    /// Whether Kymo's settings have replaced those since the tool's last call.
    pub is_displaced: AtomicBool,
}

pub static HOLDINGS: [Holdings; MAX_COPIES] = [const {
    Holdings {
        is_live: AtomicBool::new(false),
        subscribers: AtomicU32::new(0),
        allows_others: AtomicBool::new(false),
        uses_v2: AtomicBool::new(false),
        kinds: AtomicU64::new(0),
        buffers_out: AtomicUsize::new(0),
        handle: AtomicUsize::new(0),
        on_event: AtomicUsize::new(0),
        lend: AtomicUsize::new(0),
        take_back: AtomicUsize::new(0),
        clock: AtomicUsize::new(0),
        thread_id_type: AtomicU32::new(0),
        is_displaced: AtomicBool::new(false),
    }
}; _];
static CALLS_BEGUN: AtomicU64 = AtomicU64::new(0);
static CALLS_ENDED: AtomicU64 = AtomicU64::new(0);

/// The holdings of the copy that Kymo uses.
fn of_own_copy() -> Option<&'static Holdings> {
    HOLDINGS.get(library::loaded()?.copy?)
}

/// The number of a copy that a tool has used and not finalised.
pub fn copy_in_use() -> Option<usize> {
    HOLDINGS.iter().position(|held| held.is_live.load(Relaxed))
}

/// Notes that Kymo has finalised its copy, which the tools had left.
pub fn note_reset() {
    if let Some(held) = of_own_copy() {
        held.reset();
    }
}

/// Notes that a tool enters one of the hooked functions.
pub fn begin_call() {
    CALLS_BEGUN.fetch_add(1, SeqCst);
}

/// Notes that a tool leaves one of them.
pub fn end_call() {
    CALLS_ENDED.fetch_add(1, SeqCst);
}

/// How many calls the tools have made, or `None` while one is under way.
pub fn finished_calls() -> Option<u64> {
    let ended = CALLS_ENDED.load(SeqCst);
    (CALLS_BEGUN.load(SeqCst) == ended).then_some(ended)
}

/// The way in which Kymo can record now without disturbing a tool, if there is one.
pub fn room_for_kymo() -> Option<Mode> {
    let own = library::loaded()?.copy;
    let is_other_copy_live = (0..)
        .zip(&HOLDINGS)
        .any(|(copy, held)| Some(copy) != own && held.is_live.load(Relaxed));
    if is_other_copy_live {
        return None;
    }
    let Some(held) = of_own_copy() else {
        return Some(Mode::Alone);
    };
    if held.allows_others.load(Relaxed) {
        return Some(Mode::Shared);
    }
    let is_busy = held.uses_v2.load(Relaxed)
        || held.kinds.load(Relaxed) != 0
        || held.buffers_out.load(Relaxed) != 0;
    (!is_busy).then_some(Mode::Alone)
}

/// Whether a tool is subscribed to the copy that Kymo uses.
pub fn has_subscriber() -> bool {
    of_own_copy().is_some_and(|held| held.subscribers.load(Relaxed) > 0)
}

/// The handle of a tool's subscription to the copy that Kymo uses, if that is the only one.
pub fn kept_subscription() -> Option<usize> {
    let held =
        of_own_copy().filter(|held| has_subscriber() && !held.allows_others.load(Relaxed))?;
    Some(held.handle.load(Relaxed))
}

/// What Kymo records while a tool has CUPTI.
pub fn state_while_away() -> RecordingState {
    let needed = 1 << kind::CONCURRENT_KERNEL | 1 << kind::RUNTIME;
    let is_reading = of_own_copy().is_some_and(|held| {
        held.kinds.load(Relaxed) & needed == needed && held.has_readable_records()
    });
    if is_reading {
        RecordingState::ReadingAlong
    } else {
        RecordingState::Paused
    }
}

/// Notes that Kymo is replacing the tool's settings with its own.
pub fn displace() {
    if let Some(held) = of_own_copy() {
        held.is_displaced.store(true, Relaxed);
    }
}

/// The time as CUPTI would give it to the tool, had Kymo never set a clock.
pub extern "C" fn time() -> u64 {
    of_own_copy()
        .and_then(Holdings::read_clock)
        .unwrap_or_else(crate::core::sys::wall_time)
}

impl Holdings {
    fn read_clock(&self) -> Option<u64> {
        type Clock = Option<extern "C" fn() -> u64>;
        // SAFETY: the address is zero, or the tool has registered it as a function of this type.
        let clock = unsafe { core::mem::transmute::<usize, Clock>(self.clock.load(Relaxed)) };
        clock.map(|clock| clock())
    }

    /// Whether the tool's records have times of the time-stamp counter, as torch.profiler's do.
    pub fn has_readable_records(&self) -> bool {
        /// The counter may be read a little out of order. Any other clock is off by far more.
        const SLACK: u64 = 1 << 20;
        let (before, time, after) = (kymo_abi::ticks(), self.read_clock(), kymo_abi::ticks());
        time.is_some_and(|time| (before.saturating_sub(SLACK)..after + SLACK).contains(&time))
    }

    /// Forgets what `cuptiFinalize` ends.
    fn reset(&self) {
        self.is_live.store(false, Relaxed);
        self.subscribers.store(0, Relaxed);
        self.allows_others.store(false, Relaxed);
        self.uses_v2.store(false, Relaxed);
        self.kinds.store(0, Relaxed);
        self.buffers_out.store(0, Relaxed);
    }

    /// Notes a call that has succeeded.
    ///
    /// # Safety
    /// The arguments are those of `function`.
    pub unsafe fn note(&self, function: Function, [first, second, _, fourth]: Arguments) {
        let bit = |kind: usize| 1u64 << (kind % 64);
        let enable = |kind: usize| _ = self.kinds.fetch_or(bit(kind), Relaxed);
        let disable = |kind: usize| _ = self.kinds.fetch_and(!bit(kind), Relaxed);
        self.is_live.store(true, Relaxed);
        match function {
            Function::Subscribe | Function::SubscribeV2 => {
                self.subscribers.fetch_add(1, Relaxed);
                // SAFETY: the caller's promise. CUPTI has just stored the handle at `first`.
                unsafe {
                    self.allows_others
                        .fetch_or(allows_others(function, fourth), Relaxed);
                    self.handle.store((first as *const usize).read(), Relaxed);
                }
            }
            Function::Unsubscribe => {
                let rest = self.subscribers.load(Relaxed).saturating_sub(1);
                self.subscribers.store(rest, Relaxed);
                self.uses_v2.fetch_and(rest > 0, Relaxed);
            }
            // CUPTI ignores it while it has several subscribers.
            Function::Finalize if self.subscribers.load(Relaxed) > 1 => {}
            Function::Finalize => self.reset(),
            // A buffer that CUPTI keeps even now may never come back, so Kymo does not wait for it.
            Function::Flush if first as u32 == FORCED_FLUSH && self.kinds.load(Relaxed) == 0 => {
                self.buffers_out.store(0, Relaxed)
            }
            Function::RegisterBuffersV2 => self.uses_v2.store(true, Relaxed),
            Function::RegisterClock => self.clock.store(first, Relaxed),
            Function::SetThreadIdType => self.thread_id_type.store(first as u32, Relaxed),
            Function::Enable | Function::EnableAndDump => enable(first),
            Function::EnableContext => enable(second),
            Function::EnableRuntimeCall if second as u8 != 0 => enable(kind::RUNTIME as usize),
            Function::EnableDriverCall if second as u8 != 0 => enable(kind::DRIVER as usize),
            Function::Disable => disable(first),
            Function::DisableContext => disable(second),
            _ => {}
        }
    }
}

/// Whether a call subscribes, and allows other subscribers.
///
/// # Safety
/// `fourth` is the fourth argument of that call of `function`.
pub unsafe fn allows_others(function: Function, fourth: usize) -> bool {
    // SAFETY: the caller's promise.
    function == Function::SubscribeV2 && unsafe { SubscriberParameters::allow_others(fourth) }
}

//! Counts in single kernels: which launches are counted, and what waits for them.

use core::ffi::c_void;
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};

use kymo_abi::cupti_profiler::Profiler;
use kymo_abi::record::Notice;
use kymo_abi::serialiser::{Queues, Serialiser, Turn};

use super::driver::Fence;
use super::ranges::Session;
use super::{CONTEXTS, MAX_DEVICES, report};
use crate::gpu_calls::Role;
use crate::guarded::Guarded;
use crate::kernel_filter::{self, Kernel};
use crate::{process, sys, thread};

/// How long a launch waits for the work before it.
const PATIENCE_MILLIS: u64 = 30_000;
/// The same at the end, within the time that the last flush has.
const LAST_MILLIS: u64 = 5000;
/// An idle device takes less to say so.
const GLANCE_MILLIS: u64 = 2;
const PAUSE_MICROS: i64 = 20;
/// An enabled profiler slows every launch, so it is disabled after this many that are not counted.
/// Enabling it is slow too, so each time that happens, it takes four times as many.
const FIRST_LULL: u64 = 10_000;

struct Device {
    serialiser: Serialiser<AtomicU32>,
    fence: Guarded<Option<Fence>>,
    session: Guarded<Option<Session>>,
    /// About how many launches there have been since the last counted one.
    lull: AtomicU64,
    longest_lull: AtomicU64,
}

static DEVICES: [Device; MAX_DEVICES] = [const {
    let serialiser = Serialiser(AtomicU32::new(0));
    Device {
        serialiser,
        fence: Guarded::new(None),
        session: Guarded::new(None),
        lull: AtomicU64::new(0),
        longest_lull: AtomicU64::new(FIRST_LULL),
    }
}; MAX_DEVICES];
/// How many streams are being captured. Nothing is counted meanwhile.
static CAPTURES: AtomicUsize = AtomicUsize::new(0);

/// Whether [`on_call`] needs this call of the driver.
pub fn is_gated(role: Role) -> bool {
    role.is_launch() || role.captures().is_some()
}

/// `turn` is kept from a call's entry to its exit, where `result` is known.
pub fn on_call(
    (role, kernel): (Role, Option<&[u8]>),
    (context, correlation): (*mut c_void, u32),
    result: Option<u32>,
    turn: &mut u64,
) -> Option<()> {
    let profiler = super::profiler()?;
    // CUPTI launches a kernel of its own to end a range.
    if crate::arch::thread().is_collecting.get() {
        return None;
    }
    let ordinal = super::ordinal_of(context);
    match (role.captures(), result) {
        (Some(true), None) => begin_capture(profiler),
        (Some(begins), Some(result)) if !begins || result != 0 => {
            _ = CAPTURES.fetch_update(SeqCst, SeqCst, |it| it.checked_sub(1))
        }
        (Some(_), _) => {}
        (None, None) => {
            let is_counted = is_counted(role, kernel, ordinal.is_some());
            *turn = Turn::Free as u64;
            *turn = Waiter::new(profiler, ordinal?, PATIENCE_MILLIS)?.enter(is_counted, correlation)
                as u64;
        }
        (None, Some(result)) => {
            let turn = [Turn::Alone, Turn::Shared].into_iter().find(|it| *it as u64 == *turn)?;
            Waiter::new(profiler, ordinal?, 0)?.leave(turn, result == 0);
        }
    }
    Some(())
}

fn is_counted(role: Role, kernel: Option<&[u8]>, is_measured: bool) -> bool {
    let skip = |notice: Notice| {
        static TOLD: AtomicUsize = AtomicUsize::new(0);
        if TOLD.fetch_or(1 << notice as u32, Relaxed) >> notice as u32 & 1 == 0 {
            thread::notify(notice, 0);
        }
        false
    };
    let is_chosen =
        |name| !kernel_filter::is_on() || Kernel::named(name).is_some_and(|it| it.launch(name));
    match kernel {
        _ if !process::is_awake() => false,
        None => role == Role::RunsGraph && skip(Notice::UncountedGraphs),
        Some(name) if !is_chosen(name) => false,
        Some(_) if CAPTURES.load(SeqCst) > 0 => skip(Notice::UncountedGraphs),
        Some(_) if !is_measured => skip(Notice::UncountedContext),
        // They wait for their peers, so neither holding them back nor replaying them is safe.
        Some(name) if name.windows(4).take(32).any(|it| it == b"nccl") => {
            skip(Notice::UncountedCollectives)
        }
        Some(_) => true,
    }
}

/// The driver forbids all that a count needs while any stream is captured.
fn begin_capture(profiler: &Profiler) {
    let mut turns = [Turn::Free; MAX_DEVICES];
    let waiters = || super::measured().filter_map(|it| Waiter::new(profiler, it, PATIENCE_MILLIS));
    for mut waiter in waiters() {
        turns.get_mut(waiter.ordinal).into_iter().for_each(|it| *it = waiter.enter(false, 0));
    }
    // No count is pending now, and whoever starts the next one sees this.
    CAPTURES.fetch_add(1, SeqCst);
    for (device, turn) in DEVICES.iter().zip(turns) {
        device.serialiser.leave(turn, false);
    }
}

pub fn flush(profiler: &Profiler, ordinal: usize) -> Option<()> {
    let mut waiter = Waiter::new(profiler, ordinal, GLANCE_MILLIS)?;
    let Device { serialiser, lull, longest_lull, session, .. } = waiter.device;
    serialiser.tidy(&mut waiter);
    let longest = longest_lull.load(Relaxed);
    let is_enabled = |it: &mut Option<Session>| it.as_ref().is_some_and(Session::is_enabled);
    if lull.load(Relaxed) >= longest && session.with(is_enabled)? {
        // Also if the device stays busy, as launches are then not what the program waits for.
        longest_lull.store(longest.saturating_mul(4), Relaxed);
        serialiser.when_idle(&mut waiter, |it| _ = it.disable());
    }
    Some(())
}

pub fn stop(profiler: &Profiler, ordinal: usize) -> Option<()> {
    let mut waiter = Waiter::new(profiler, ordinal, LAST_MILLIS)?;
    let turn = waiter.enter(false, 0);
    if turn == Turn::Shared {
        waiter.device.session.with(|it| it.take().map(|mut it| it.disable(profiler)));
        waiter.device.fence.with(|it| *it = None);
    }
    waiter.leave(turn, false);
    Some(())
}

/// One thread's dealings with a device.
struct Waiter<'a> {
    profiler: &'a Profiler,
    device: &'static Device,
    ordinal: usize,
    patience: u64,
    /// Set by the first pause, so that a launch that need not wait reads no clock.
    deadline: Option<u64>,
}

impl<'a> Waiter<'a> {
    fn new(profiler: &'a Profiler, ordinal: usize, millis: u64) -> Option<Self> {
        let (device, patience) = (DEVICES.get(ordinal)?, millis * 1_000_000);
        Some(Self { profiler, device, ordinal, patience, deadline: None })
    }

    fn context(&self) -> usize {
        CONTEXTS.get(self.ordinal).map_or(0, |it| it.load(Relaxed))
    }

    fn fence(&self) -> Option<Fence> {
        let make = || Fence::new(self.context()).map_err(|it| self.fail(it)).ok();
        self.device.fence.with(|it| {
            *it = it.or_else(make);
            *it
        })?
    }

    fn fail(&self, status: u32) {
        if self.device.serialiser.switch_off() {
            report(Err(status));
        }
    }

    fn enter(&mut self, is_counted: bool, correlation: u32) -> Turn {
        let (turn, lull) = (self.device.serialiser.enter(is_counted, self), &self.device.lull);
        lull.store(if is_counted { 0 } else { lull.load(Relaxed) + 1 }, Relaxed);
        if turn == Turn::TimedOut {
            thread::notify(Notice::CountingStalled, self.patience / 1_000_000_000);
        }
        if turn == Turn::Alone && CAPTURES.load(SeqCst) > 0 {
            self.device.serialiser.leave(turn, false);
            return Turn::Free;
        }
        let begin = |slot: &mut Option<Session>| {
            let new = || Session::new(self.profiler, self.ordinal as u32, self.context());
            let session = slot.take().map_or_else(new, Ok)?;
            slot.insert(session).begin(self.profiler, correlation)
        };
        if turn == Turn::Alone
            && let Some(Err(status)) = self.device.session.with(begin)
        {
            self.fail(status);
            return Turn::Free;
        }
        turn
    }

    fn leave(&mut self, turn: Turn, is_launched: bool) {
        let is_early = |it: &mut Option<Session>| it.as_ref().is_some_and(Session::returns_early);
        let is_pending =
            turn == Turn::Alone && is_launched && self.device.session.with(is_early) == Some(true);
        if turn == Turn::Alone && !is_pending {
            self.end(is_launched);
        }
        self.device.serialiser.leave(turn, is_pending);
    }

    fn end(&self, is_launched: bool) -> Option<()> {
        let ended = self.with_session(|it| it.end(self.profiler, is_launched))?;
        ended.map_err(|status| self.fail(status)).ok()
    }

    fn disable(&self) -> Option<()> {
        (CAPTURES.load(SeqCst) == 0).then(|| self.with_session(|it| it.disable(self.profiler)))?
    }

    /// With its context as the current one, and with CUPTI's own launches let through.
    fn with_session<R>(&self, work: impl FnOnce(&mut Session) -> R) -> Option<R> {
        let (fence, is_collecting) = (self.fence()?, &crate::arch::thread().is_collecting);
        is_collecting.set(true);
        let result = fence.within(|| self.device.session.with(|it| it.as_mut().map(work)));
        is_collecting.set(false);
        result?
    }
}

impl Queues for Waiter<'_> {
    fn pause(&mut self) -> bool {
        let now = sys::now();
        let has_time = now < *self.deadline.get_or_insert(now + self.patience);
        has_time.then(|| sys::sleep_micros(PAUSE_MICROS)).is_some()
    }

    fn drain(&mut self) -> bool {
        if CAPTURES.load(SeqCst) > 0 {
            return true;
        }
        let Some(fence) = self.fence() else { return false };
        fence.set();
        while !fence.is_passed() {
            if !self.pause() {
                return false;
            }
        }
        true
    }

    fn collect(&mut self) {
        self.end(true);
    }
}

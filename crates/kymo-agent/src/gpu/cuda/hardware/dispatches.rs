//! Reads the hardware counters of single kernels on NVIDIA's GPUs, through CUPTI's range profiler.

use core::cell::Cell;
use core::ffi::c_void;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use kymo_abi::gpu::GpuNotice;
use kymo_abi::gpu::cupti_profiler::{Function, Profiler, Result, Scope};
use kymo_abi::gpu::hardware::{CuptiCounting, CuptiCounts};
use kymo_abi::gpu::serialiser::{DeviceQueues, Serialiser, Turn};

use super::driver::Fence;
use super::memory::Memory;
use super::metrics::{self, Metrics};
use super::shared;
use super::shared::{CONTEXTS, MAX_DEVICES, report};
use crate::core::arch::zeroed_thread_local;
use crate::core::{link, sys, thread};
use crate::gpu::gpu_calls::Role;
use crate::gpu::kernel_filter::{self, Kernel};
use crate::support::guarded::Guarded;

/// How long a launch waits for the work before it.
const LAUNCH_TIMEOUT_MILLIS: u64 = 30_000;
/// How long a wait may take at the end of the process, within the time that the last flush has.
const EXIT_TIMEOUT_MILLIS: u64 = 5000;
/// An idle device takes less to say so.
const IDLE_TIMEOUT_MILLIS: u64 = 2;
const PAUSE_MICROS: i64 = 20;
/// Counters with these in their names depend on where a range ends, and not only on its work.
const TIMED: [&str; 5] = ["elapsed", "per_second", "__time_", "in_region", "in_frame"];

/// Who marks a kernel's start and end. The values are CUPTI's kinds of range and of replay.
#[derive(Clone, Copy, PartialEq)]
#[repr(u64)]
enum Mode {
    /// We do, and the launch returns at once.
    Around = 2 | 3 << 32,
    /// CUPTI does, exactly, and the launch returns when its kernel has ended.
    Exact = 1 | 3 << 32,
    /// The kernel is counted, and is run again for each pass that its counters need.
    Replayed = 1 | 2 << 32,
}

/// The range profiler, while it is enabled on one GPU.
struct Session {
    metrics: Metrics,
    mode: Mode,
    handle: usize,
    image: Memory,
    correlation: u32,
}

/// The state of one GPU, which the threads that launch work on it share.
struct Device {
    serialiser: Serialiser<AtomicU32>,
    fence: Guarded<Option<Fence>>,
    session: Guarded<Option<Session>>,
}

static DEVICES: [Device; MAX_DEVICES] = [const {
    let serialiser = Serialiser(AtomicU32::new(0));
    Device {
        serialiser,
        fence: Guarded::new(None),
        session: Guarded::new(None),
    }
}; MAX_DEVICES];
/// How many streams are being captured. Nothing is counted meanwhile.
static CAPTURES: AtomicUsize = AtomicUsize::new(0);

zeroed_thread_local! {
    /// Whether the calling thread is reading a kernel's counts from CUPTI.
    unsafe fn is_collecting() -> Cell<bool> = "kymo_is_collecting";
}

/// Whether [`on_call_entry`] and [`on_call_exit`] need this call of the driver.
pub fn is_gated(role: Role) -> bool {
    role.is_launch() || matches!(role, Role::BeginsCapture | Role::EndsCapture)
}

/// The profiler, unless the call that has come is CUPTI's own: it launches a kernel to end a range.
fn profiler_for_call() -> Option<&'static Profiler> {
    shared::profiler().filter(|_| !is_collecting().get())
}

/// Makes a launch wait for its turn on the GPU. That `turn` is kept until [`on_call_exit`].
pub fn on_call_entry(
    role: Role,
    kernel: Option<&[u8]>,
    context: *mut c_void,
    correlation: u32,
    turn: &mut u64,
) {
    let Some(profiler) = profiler_for_call() else {
        return;
    };
    match role {
        Role::BeginsCapture => begin_capture(profiler),
        Role::EndsCapture => {}
        _ => {
            let ordinal = shared::ordinal_of(context);
            let is_counted = is_counted(role, kernel, ordinal.is_some());
            let waiter =
                ordinal.and_then(|ordinal| Waiter::new(profiler, ordinal, LAUNCH_TIMEOUT_MILLIS));
            *turn = match waiter {
                Some(mut waiter) => waiter.enter(is_counted, correlation),
                None => Turn::Free,
            } as u64;
        }
    }
}

/// Ends the `turn` of a launch, or the capture of a stream.
pub fn on_call_exit(role: Role, context: *mut c_void, has_succeeded: bool, turn: u64) {
    let Some(profiler) = profiler_for_call() else {
        return;
    };
    match role {
        Role::BeginsCapture if has_succeeded => {}
        Role::BeginsCapture | Role::EndsCapture => {
            let _ = CAPTURES.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
        }
        _ => {
            if let Some(turn) = [Turn::Alone, Turn::Shared]
                .into_iter()
                .find(|known| *known as u64 == turn)
                && let Some(ordinal) = shared::ordinal_of(context)
                && let Some(mut waiter) = Waiter::new(profiler, ordinal, 0)
            {
                waiter.leave(turn, has_succeeded);
            }
        }
    }
}

/// Whether the counters of this launch are read. If it is chosen and cannot be counted, the user is
/// told once.
fn is_counted(role: Role, kernel: Option<&[u8]>, is_measured: bool) -> bool {
    let skip = |notice: GpuNotice| {
        static TOLD: AtomicUsize = AtomicUsize::new(0);
        if TOLD.fetch_or(1 << notice as u32, Relaxed) >> notice as u32 & 1 == 0 {
            thread::notify(notice, 0);
        }
        false
    };
    let is_chosen = |name| {
        !kernel_filter::is_on() || Kernel::named(name).is_some_and(|kernel| kernel.launch(name))
    };
    match kernel {
        _ if !link::is_awake() => false,
        None => role == Role::RunsGraph && skip(GpuNotice::UncountedGraphs),
        Some(name) if !is_chosen(name) => false,
        Some(_) if CAPTURES.load(SeqCst) > 0 => skip(GpuNotice::UncountedGraphs),
        Some(_) if !is_measured => skip(GpuNotice::UncountedContext),
        // They wait for their peers, so neither holding them back nor replaying them is safe.
        Some(name) if name.windows(4).take(32).any(|window| window == b"nccl") => {
            skip(GpuNotice::UncountedCollectives)
        }
        Some(_) => true,
    }
}

/// Waits for the counts that are pending, and stops counting. The driver forbids all that a count
/// needs while any stream is captured.
fn begin_capture(profiler: &Profiler) {
    let mut turns = [Turn::Free; MAX_DEVICES];
    for ordinal in shared::measured() {
        if let Some(mut waiter) = Waiter::new(profiler, ordinal, LAUNCH_TIMEOUT_MILLIS)
            && let Some(turn) = turns.get_mut(ordinal)
        {
            *turn = waiter.enter(false, 0);
        }
    }
    // No count is pending now, and whoever starts the next one sees this.
    CAPTURES.fetch_add(1, SeqCst);
    for (device, turn) in DEVICES.iter().zip(turns) {
        device.serialiser.leave(turn, false);
    }
}

pub fn flush(profiler: &Profiler, ordinal: usize) {
    if let Some(mut waiter) = Waiter::new(profiler, ordinal, IDLE_TIMEOUT_MILLIS) {
        waiter.device.serialiser.collect_pending(&mut waiter);
    }
}

/// Collects a GPU's last count, and disables its range profiler.
pub fn stop(profiler: &Profiler, ordinal: usize) {
    let Some(mut waiter) = Waiter::new(profiler, ordinal, EXIT_TIMEOUT_MILLIS) else {
        return;
    };
    let turn = waiter.enter(false, 0);
    if turn == Turn::Shared {
        // SAFETY: the handle is CUPTI's own, and no range is open.
        let disable = |session: Session| unsafe {
            profiler.call(Function::RangeProfilerDisable, [session.handle])
        };
        waiter
            .device
            .session
            .with(|session| session.take().map(disable));
        waiter.device.fence.with(|fence| *fence = None);
    }
    waiter.leave(turn, false);
}

/// One thread's use of a GPU's range profiler, with a bound on how long it waits for its turn.
struct Waiter<'a> {
    profiler: &'a Profiler,
    device: &'static Device,
    ordinal: usize,
    timeout_ns: u64,
    /// Set by the first pause, so that a launch that need not wait reads no clock.
    deadline: Option<u64>,
}

impl<'a> Waiter<'a> {
    fn new(profiler: &'a Profiler, ordinal: usize, millis: u64) -> Option<Self> {
        Some(Self {
            profiler,
            device: DEVICES.get(ordinal)?,
            ordinal,
            timeout_ns: millis * 1_000_000,
            deadline: None,
        })
    }

    fn context(&self) -> usize {
        CONTEXTS
            .get(self.ordinal)
            .map_or(0, |context| context.load(Relaxed))
    }

    fn fence(&self) -> Option<Fence> {
        let make = || {
            // SAFETY: a launch runs in this context, whose end drops the fence.
            unsafe { Fence::new(self.context()) }
                .map_err(|status| self.fail(status))
                .ok()
        };
        self.device.fence.with(|fence| {
            *fence = fence.or_else(make);
            *fence
        })?
    }

    fn fail(&self, status: u32) {
        if self.device.serialiser.switch_off() {
            report(Err(status));
        }
    }

    fn enter(&mut self, is_counted: bool, correlation: u32) -> Turn {
        let turn = self.device.serialiser.enter(is_counted, self);
        if turn == Turn::TimedOut {
            thread::notify(GpuNotice::CountingStalled, self.timeout_ns / 1_000_000_000);
        }
        if turn == Turn::Alone && CAPTURES.load(SeqCst) > 0 {
            self.device.serialiser.leave(turn, false);
            return Turn::Free;
        }
        let begin = |slot: &mut Option<Session>| {
            // SAFETY: a launch runs in this context, whose end drops the session.
            let new =
                || unsafe { Session::new(self.profiler, self.ordinal as u32, self.context()) };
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
        let mode = || {
            self.device
                .session
                .with(|session| session.as_ref().map(|open| open.mode))
                .flatten()
        };
        let is_pending = turn == Turn::Alone && is_launched && mode() == Some(Mode::Around);
        if turn == Turn::Alone && !is_pending {
            self.end(is_launched);
        }
        self.device.serialiser.leave(turn, is_pending);
    }

    /// Ends the open range, and sends its counts if its kernel was launched.
    fn end(&self, is_launched: bool) {
        let Some(fence) = self.fence() else { return };
        let end = |session: &mut Option<Session>| match session {
            Some(session) => session.end(self.profiler, is_launched),
            None => Ok(()),
        };
        is_collecting().set(true);
        let ended = fence.within(|| self.device.session.with(end));
        is_collecting().set(false);
        if let Some(Err(status)) = ended {
            self.fail(status);
        }
    }
}

impl DeviceQueues for Waiter<'_> {
    fn pause(&mut self) -> bool {
        let now = sys::now();
        let has_time = now < *self.deadline.get_or_insert(now + self.timeout_ns);
        if has_time {
            sys::sleep_micros(PAUSE_MICROS);
        }
        has_time
    }

    fn drain(&mut self) -> bool {
        if CAPTURES.load(SeqCst) > 0 {
            return true;
        }
        let Some(fence) = self.fence() else {
            return false;
        };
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

impl Session {
    /// # Safety
    /// `context` is the current CUDA context, and outlives the session.
    unsafe fn new(profiler: &Profiler, ordinal: u32, context: usize) -> Result<Self> {
        let metrics = Metrics::new(profiler, Scope::Dispatches, ordinal)?;
        let is_timed = |name| {
            TIMED
                .iter()
                .any(|word| crate::core::text::split_at_last(name, word.as_bytes()).is_some())
        };
        let mode = match metrics.passes {
            2.. => Mode::Replayed,
            _ if metrics::chosen().any(is_timed) => Mode::Exact,
            _ => Mode::Around,
        };
        let [names, count] = metrics.list();
        // SAFETY: the context is the current one, and the names outlive the call.
        let (handle, [.., bytes]) = unsafe {
            let [_, handle] = profiler.call(Function::RangeProfilerEnable, [context, 0])?;
            let fields = [handle, names, count, 1, 1, 0];
            (
                handle,
                profiler.call(Function::RangeProfilerGetCounterDataSize, fields)?,
            )
        };
        Ok(Self {
            metrics,
            mode,
            handle,
            image: Memory::new(bytes)?,
            correlation: 0,
        })
    }

    fn begin(&mut self, profiler: &Profiler, correlation: u32) -> Result<()> {
        const ONE_LEVEL: usize = 1 | 1 << 16;
        let (handle, image, setup) = (self.handle, &self.image, &self.metrics.configuration);
        // SAFETY: each memory is passed with its size, and stays until the profiler is disabled.
        unsafe {
            let fields = [handle, image.bytes, image.address];
            profiler.call(Function::RangeProfilerCounterDataImageInitialize, fields)?;
            #[rustfmt::skip]
            let fields = [
                handle, setup.bytes, setup.address, image.bytes, image.address,
                self.mode as usize, 1, ONE_LEVEL, 0, 1,
            ];
            profiler.call(Function::RangeProfilerSetConfig, fields)?;
            profiler.call(Function::RangeProfilerStart, [handle])?;
            if self.mode == Mode::Around {
                let fields = [handle, c"kernel".as_ptr() as usize];
                profiler.call(Function::RangeProfilerPushRange, fields)?;
            }
        }
        if core::mem::replace(&mut self.correlation, correlation) == 0 {
            crate::gpu::cuda::flushing::await_exit();
        }
        thread::send(
            &CuptiCounting {
                correlation: correlation.into(),
            },
            &[],
        );
        Ok(())
    }

    fn end(&self, profiler: &Profiler, is_launched: bool) -> Result<()> {
        let ticks = kymo_abi::ticks();
        // SAFETY: the handle is CUPTI's own, and `begin` has started it.
        unsafe {
            if self.mode == Mode::Around {
                profiler.call(Function::RangeProfilerPopRange, [self.handle])?;
            }
            profiler.call(Function::RangeProfilerStop, [self.handle, 0, 0, 0])?;
            if !is_launched {
                return Ok(());
            }
            profiler.call(Function::RangeProfilerDecodeData, [self.handle, 0])?;
        }
        let values = self.metrics.evaluate(profiler, &self.image, 0)?;
        shared::after_use();
        let [values @ .., duration_ns] = values;
        let counts = CuptiCounts {
            correlation: self.correlation.into(),
            ticks,
            values,
            duration_ns,
        };
        thread::send(&counts, &[]);
        Ok(())
    }
}

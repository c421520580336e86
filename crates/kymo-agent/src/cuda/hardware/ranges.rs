//! CUPTI's range profiler on one context. Each range is one kernel.

use kymo_abi::cupti_profiler::{Function, Profiler, Result, Scope};
use kymo_abi::record::Message;

use super::Memory;
use super::metrics::{self, Metrics};
use crate::thread;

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
    /// The same, once for each pass.
    Replayed = 1 | 2 << 32,
}

pub struct Session {
    metrics: Metrics,
    mode: Mode,
    context: usize,
    /// Zero while it is disabled.
    handle: usize,
    image: Memory,
    correlation: u32,
}

impl Session {
    pub fn new(profiler: &Profiler, ordinal: u32, context: usize) -> Result<Self> {
        let metrics = Metrics::new(profiler, Scope::Dispatches, ordinal)?;
        let is_timed =
            |name| TIMED.iter().any(|it| str::from_utf8(name).unwrap_or_default().contains(it));
        let mode = match metrics.passes {
            2.. => Mode::Replayed,
            _ if metrics::chosen().any(is_timed) => Mode::Exact,
            _ => Mode::Around,
        };
        let ([names, count], handle) = (metrics.list(), enable(profiler, context)?);
        let fields = [handle, names, count, 1, 1, 0];
        // SAFETY: the handle is CUPTI's own, and the names outlive the call.
        let [.., bytes] =
            unsafe { profiler.call(Function::RangeProfilerGetCounterDataSize, fields) }?;
        Ok(Self { metrics, mode, context, handle, image: Memory::new(bytes)?, correlation: 0 })
    }

    /// Whether a launch returns before its kernel has ended.
    pub fn returns_early(&self) -> bool {
        self.mode == Mode::Around
    }

    pub fn is_enabled(&self) -> bool {
        self.handle != 0
    }

    /// Until the next [`Self::begin`]. No range is open.
    pub fn disable(&mut self, profiler: &Profiler) {
        if let handle @ 1.. = core::mem::take(&mut self.handle) {
            // SAFETY: the handle is CUPTI's own.
            let _ = unsafe { profiler.call(Function::RangeProfilerDisable, [handle]) };
        }
    }

    pub fn begin(&mut self, profiler: &Profiler, correlation: u32) -> Result<()> {
        const ONE_LEVEL: usize = 1 | 1 << 16;
        if self.handle == 0 {
            self.handle = enable(profiler, self.context)?;
        }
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
            crate::cuda::await_exit();
        }
        thread::send(Message::CuptiCounting, &[&u64::from(correlation).to_le_bytes()]);
        Ok(())
    }

    pub fn end(&self, profiler: &Profiler, is_launched: bool) -> Result<()> {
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
        let values = self.metrics.evaluate(profiler, &self.image, 0)?.map(f64::to_le_bytes);
        super::after_use();
        let head = [self.correlation.into(), ticks].map(u64::to_le_bytes);
        thread::send(Message::CuptiCounts, &[head.as_flattened(), values.as_flattened()]);
        Ok(())
    }
}

/// The context is the current one.
fn enable(profiler: &Profiler, context: usize) -> Result<usize> {
    // SAFETY: the context is the driver's own.
    unsafe { profiler.call(Function::RangeProfilerEnable, [context, 0]) }.map(|[_, handle]| handle)
}

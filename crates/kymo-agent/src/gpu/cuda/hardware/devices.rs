//! Reads the hardware counters of whole NVIDIA GPUs at intervals, through CUPTI's PM sampling.

use core::ops::Range;

use kymo_abi::gpu::GpuNotice;
use kymo_abi::gpu::cupti_profiler::{Function, Profiler, Result, Scope};
use kymo_abi::gpu::hardware::CuptiReadings;

use super::memory::Memory;
use super::metrics::{self, Metrics};
use super::shared::MAX_DEVICES;
use crate::core::text::Text;
use crate::core::{config, link, thread};
use crate::support::guarded::Guarded;

const USUAL_MICROS: usize = 100;
const HARDWARE_BYTES: usize = 128 << 20;
/// CUPTI decodes samples into a buffer that it calls an *image*. What does not fit is lost, so it
/// has room for three seconds, as far as memory allows.
const MAX_IMAGE_SAMPLES: usize = 1 << 15;
const MAX_IMAGE_BYTES: usize = 256 << 20;
const TRIAL_SAMPLES: usize = 1024;
/// Clearing the image takes long, and is put off until one part in this many is used.
const USED_PART: usize = 8;
const IMAGE_IS_FULL: u32 = 1;
const BY_CYCLES: usize = 0;
const BY_TIME: usize = 1;
const BATCH_BYTES: usize = 16 << 10;

/// The sampling of one GPU.
struct Sampler {
    metrics: Metrics,
    handle: usize,
    image: Memory,
    /// How many samples the image has room for, and how many of those in it have been sent.
    room: usize,
    sent: usize,
    /// When the last of them ended.
    end: u64,
}

static SAMPLERS: [Guarded<Option<Sampler>>; MAX_DEVICES] =
    [const { Guarded::new(None) }; MAX_DEVICES];

pub fn start(profiler: &Profiler, ordinal: u32) -> Result<()> {
    let metrics = Metrics::new(profiler, Scope::Devices, ordinal)?;
    // SAFETY: it takes numbers.
    let [_, handle] = unsafe { profiler.call(Function::PmSamplingEnable, [ordinal as usize, 0]) }?;
    // SAFETY: CUPTI has just made the handle, which is dropped if the start fails.
    let sampler = unsafe {
        Sampler::start(profiler, metrics, handle).inspect_err(|_| disable(profiler, handle))?
    };
    if let Some(slot) = SAMPLERS.get(ordinal as usize) {
        slot.with(|held| *held = Some(sampler));
    }
    Ok(())
}

/// # Safety
/// `handle` is a sampler of CUPTI's, and is not used again.
unsafe fn disable(profiler: &Profiler, handle: usize) {
    // SAFETY: the caller's promise.
    let _ = unsafe { profiler.call(Function::PmSamplingDisable, [handle]) };
}

pub fn flush(profiler: &Profiler, ordinal: usize, is_last: bool) -> Result<()> {
    let flush = |slot: &mut Option<Sampler>| {
        let Some(sampler) = slot else { return Ok(()) };
        if is_last {
            // SAFETY: the handle is CUPTI's own.
            let _ = unsafe { profiler.call(Function::PmSamplingStop, [sampler.handle]) };
        }
        let result = sampler.forward(profiler, ordinal);
        if is_last || result.is_err() {
            // SAFETY: the sampler is dropped next.
            unsafe { disable(profiler, sampler.handle) };
            *slot = None;
        }
        result
    };
    SAMPLERS
        .get(ordinal)
        .and_then(|slot| slot.with(flush))
        .unwrap_or(Ok(()))
}

impl Sampler {
    /// # Safety
    /// `handle` is a sampler of CUPTI's that is enabled.
    unsafe fn start(profiler: &Profiler, metrics: Metrics, handle: usize) -> Result<Self> {
        let micros = config::settings().device_interval_micros;
        let nanoseconds = 1000 * micros.map_or(USUAL_MICROS, |micros| micros as usize);
        let setup = &metrics.configuration;
        let [names, count] = metrics.list();
        // SAFETY: each memory is passed with its size, and stays until sampling is disabled.
        unsafe {
            let configure = |trigger| {
                let fields = [
                    handle,
                    setup.bytes,
                    setup.address,
                    HARDWARE_BYTES,
                    nanoseconds,
                    trigger,
                ];
                profiler.call(Function::PmSamplingSetConfig, fields)
            };
            // Turing and the A100 have no timer for it. A cycle of theirs is a little under a
            // nanosecond.
            configure(BY_TIME).or_else(|_| configure(BY_CYCLES))?;
            let size = |samples| {
                let fields = [handle, names, count, samples, 0];
                profiler
                    .call(Function::PmSamplingGetCounterDataSize, fields)
                    .map(|[.., size]| size)
            };
            let room = (MAX_IMAGE_BYTES * TRIAL_SAMPLES / size(TRIAL_SAMPLES)?.max(1))
                .min(MAX_IMAGE_SAMPLES);
            // CUPTI lays an image out for the number that it was last asked about.
            let image = Memory::new(size(room)?)?;
            let mut sampler = Self {
                metrics,
                handle,
                image,
                room,
                sent: 0,
                end: 0,
            };
            sampler.clear(profiler)?;
            // The first sample reaches back to before this.
            sampler.end = kymo_abi::ticks();
            profiler.call(Function::PmSamplingStart, [handle])?;
            Ok(sampler)
        }
    }

    fn clear(&mut self, profiler: &Profiler) -> Result<()> {
        let fields = [self.handle, self.image.bytes, self.image.address];
        self.sent = 0;
        // SAFETY: the image is passed with its size.
        unsafe { profiler.call(Function::PmSamplingCounterDataImageInitialize, fields) }.map(drop)
    }

    fn forward(&mut self, profiler: &Profiler, ordinal: usize) -> Result<()> {
        let Memory { address, bytes } = self.image;
        // SAFETY: the image is passed with its size.
        let [.., ending] = unsafe {
            profiler.call(
                Function::PmSamplingDecodeData,
                [self.handle, address, bytes, 0],
            )
        }?;
        // SAFETY: the image is passed with its size.
        let [.., samples] = unsafe {
            profiler.call(
                Function::PmSamplingGetCounterDataInfo,
                [address, bytes, 0, 0, 0],
            )
        }?;
        // The last word holds why decoding has stopped, and above that whether the hardware's buffer overflowed.
        let has_overflowed = (ending >> 32) as u8 != 0;
        if has_overflowed || ending as u32 == IMAGE_IS_FULL || samples >= self.room {
            thread::notify(GpuNotice::ReadingsDropped, 0);
        }
        let new = core::mem::replace(&mut self.sent, samples)..samples;
        if link::is_awake() {
            self.send(profiler, ordinal, new)?;
        }
        if samples > self.room / USED_PART {
            self.clear(profiler)
        } else {
            Ok(())
        }
    }

    fn send(&mut self, profiler: &Profiler, ordinal: usize, new: Range<usize>) -> Result<()> {
        let head = CuptiReadings {
            ordinal: ordinal as u64,
        };
        let count = metrics::chosen().count();
        let room = (BATCH_BYTES - 1).checked_div(8 * (2 + count)).unwrap_or(0);
        for batch_number in 0..new.len().div_ceil(room.max(1)) {
            let first = new.start + batch_number * room;
            let mut batch = Text::<BATCH_BYTES>::EMPTY;
            for index in (first..new.end).take(room) {
                let fields = [
                    self.handle,
                    self.image.address,
                    self.image.bytes,
                    index,
                    0,
                    0,
                ];
                // SAFETY: the image has that sample.
                let [.., start, end] =
                    unsafe { profiler.call(Function::PmSamplingCounterDataGetSampleInfo, fields) }?;
                let (start, end) = (self.end.max(start as u64), end as u64);
                // Some samples that follow a loss or the stop cover no time.
                if start >= end {
                    continue;
                }
                self.end = end;
                let values = self
                    .metrics
                    .evaluate(profiler, &self.image, index)?
                    .map(f64::to_bits);
                for word in [start, end].iter().chain(values.iter().take(count)) {
                    batch.push(&word.to_le_bytes());
                }
            }
            thread::send(&head, &[batch.as_bytes()]);
        }
        Ok(())
    }
}

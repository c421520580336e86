//! Counts on whole devices over time, through CUPTI's PM sampling.

use kymo_abi::cupti_profiler::{Function, Profiler, Result, Scope};
use kymo_abi::handshake::field;
use kymo_abi::record::{Message, Notice};

use super::metrics::{self, Metrics};
use super::{MAX_DEVICES, Memory};
use crate::config::{self, Text};
use crate::guarded::Guarded;
use crate::{process, thread};

const USUAL_MICROS: usize = 100;
const HARDWARE_BYTES: usize = 128 << 20;
/// Clearing an image takes time for each of them.
const IMAGE_SAMPLES: usize = 1024;
/// So many images hold all that the hardware's buffer can.
const MAX_IMAGES: usize = 256;
const IMAGE_IS_FULL: u32 = 1;
const BY_CYCLES: usize = 0;
const BY_TIME: usize = 1;
const BATCH_BYTES: usize = 16 << 10;

struct Sampler {
    metrics: Metrics,
    handle: usize,
    image: Memory,
    /// The first sample reaches back to before this.
    start: u64,
}

static SAMPLERS: [Guarded<Option<Sampler>>; MAX_DEVICES] =
    [const { Guarded::new(None) }; MAX_DEVICES];

pub fn start(profiler: &Profiler, ordinal: u32) -> Result<()> {
    let metrics = Metrics::new(profiler, Scope::Devices, ordinal)?;
    // SAFETY: it takes numbers.
    let [_, handle] = unsafe { profiler.call(Function::PmSamplingEnable, [ordinal as usize, 0]) }?;
    let sampler =
        Sampler::start(profiler, metrics, handle).inspect_err(|_| disable(profiler, handle))?;
    SAMPLERS.get(ordinal as usize).and_then(|slot| slot.with(|it| *it = Some(sampler)));
    Ok(())
}

fn disable(profiler: &Profiler, handle: usize) {
    // SAFETY: the handle is CUPTI's own, and is not used again.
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
            disable(profiler, sampler.handle);
            *slot = None;
        }
        result
    };
    SAMPLERS.get(ordinal).and_then(|it| it.with(flush)).unwrap_or(Ok(()))
}

impl Sampler {
    fn start(profiler: &Profiler, metrics: Metrics, handle: usize) -> Result<Self> {
        let nanoseconds = 1000 * config::get().number(field::DEVICE_MICROS).unwrap_or(USUAL_MICROS);
        let (setup, [names, count]) = (&metrics.configuration, metrics.list());
        // SAFETY: each memory is passed with its size, and stays until sampling is disabled.
        unsafe {
            let configure = |trigger| {
                let fields =
                    [handle, setup.bytes, setup.address, HARDWARE_BYTES, nanoseconds, trigger];
                profiler.call(Function::PmSamplingSetConfig, fields)
            };
            // Turing and the A100 have no timer for it. A cycle of theirs is a little under a nanosecond.
            configure(BY_TIME).or_else(|_| configure(BY_CYCLES))?;
            let fields = [handle, names, count, IMAGE_SAMPLES, 0];
            let [.., bytes] = profiler.call(Function::PmSamplingGetCounterDataSize, fields)?;
            let mut sampler = Self { metrics, handle, image: Memory::new(bytes)?, start: 0 };
            sampler.clear(profiler)?;
            sampler.start = kymo_abi::ticks();
            profiler.call(Function::PmSamplingStart, [handle])?;
            Ok(sampler)
        }
    }

    fn clear(&self, profiler: &Profiler) -> Result<()> {
        let fields = [self.handle, self.image.bytes, self.image.address];
        // SAFETY: the image is passed with its size.
        unsafe { profiler.call(Function::PmSamplingCounterDataImageInitialize, fields) }.map(drop)
    }

    fn forward(&self, profiler: &Profiler, ordinal: usize) -> Result<()> {
        let Memory { address, bytes } = self.image;
        for _ in 0..MAX_IMAGES {
            // SAFETY: the image is passed with its size.
            let ([.., ending], [.., samples]) = unsafe {
                (
                    profiler
                        .call(Function::PmSamplingDecodeData, [self.handle, address, bytes, 0])?,
                    profiler
                        .call(Function::PmSamplingGetCounterDataInfo, [address, bytes, 0, 0, 0])?,
                )
            };
            if (ending >> 32) as u8 != 0 {
                thread::notify(Notice::ReadingsDropped, 0);
            }
            if process::joined().is_some_and(|it| !it.is_resting()) {
                self.send(profiler, ordinal, samples)?;
            }
            if samples > 0 {
                self.clear(profiler)?;
            }
            // CUPTI does not always say that the image is full.
            if ending as u32 != IMAGE_IS_FULL && samples < IMAGE_SAMPLES / 2 {
                break;
            }
        }
        Ok(())
    }

    fn send(&self, profiler: &Profiler, ordinal: usize, samples: usize) -> Result<()> {
        let (head, count) = (ordinal.to_le_bytes(), metrics::chosen().count());
        let room = (BATCH_BYTES - 1) / (8 * (2 + count));
        for first in (0..samples).step_by(room.max(1)) {
            let mut batch = Text::<BATCH_BYTES>::EMPTY;
            for index in (first..samples).take(room) {
                let fields = [self.handle, self.image.address, self.image.bytes, index, 0, 0];
                // SAFETY: the image has that sample.
                let [.., start, end] =
                    unsafe { profiler.call(Function::PmSamplingCounterDataGetSampleInfo, fields) }?;
                let values = self.metrics.evaluate(profiler, &self.image, index)?.map(f64::to_bits);
                let times = [self.start.max(start as u64), end as u64];
                for word in times.iter().chain(values.iter().take(count)) {
                    batch.push(&word.to_le_bytes());
                }
            }
            thread::send(Message::CuptiReadings, &[&head, batch.as_bytes()]);
        }
        Ok(())
    }
}

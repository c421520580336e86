//! Samples the instructions that kernels run, through CUPTI's PC sampling.

use core::ffi::{c_char, c_void};
use core::ptr::null;

use kymo_abi::gpu::cupti_profiler::{Function, Profiler, Result};
use kymo_abi::gpu::hardware::{CodeBytes, CuptiCode, CuptiPcSamples, CuptiStallReason, SampledPc};
use kymo_abi::record::MAX_PAYLOAD;

use super::memory::Memory;
use super::shared;
use super::shared::MAX_DEVICES;
use crate::core::text::{Text, bytes};
use crate::core::{link, text, thread};
use crate::gpu::cuda::{buffers, library};
use crate::support::guarded::Guarded;

const USUAL_CYCLES: u64 = 1 << 16;
const HOST_TRAP: u64 = 2;
const NOT_SUPPORTED: u32 = 27;
const HARDWARE_BYTES: usize = 128 << 20;
const MAX_REASONS: usize = 128;
const MAX_PLACES: usize = 1024;
/// Far more batches of places than any program has instructions for.
const MAX_BATCHES: usize = 1 << 14;
const BATCH_BYTES: usize = 16 << 10;

/// `CUpti_PCSamplingPCData`
#[repr(C)]
struct Place {
    size: usize,
    code: u64,
    offset: u64,
    _function_index: u64,
    function: *const c_char,
    reason_count: usize,
    /// The reasons for stalls at this instruction, each as its number and its count of samples.
    reasons: *mut [u32; 2],
    _correlation: u64,
}

/// `CUpti_PCSamplingData`, with what it points to.
#[repr(C)]
struct SampleBuffer {
    size: usize,
    room: usize,
    _total: u64,
    dropped: u64,
    count: usize,
    remaining: usize,
    _range: u64,
    first: *mut Place,
    in_drivers_code: u64,
    _has_overflowed: u64,
    places: [Place; MAX_PLACES],
    reasons: [[[u32; 2]; MAX_REASONS]; MAX_PLACES],
}

/// The PC sampling of one CUDA context.
struct Sampler {
    context: usize,
    /// CUPTI fills the first when it is asked, and the second when it is disabled.
    sample_buffers: [Memory; 2],
}

static SAMPLERS: [Guarded<Option<Sampler>>; MAX_DEVICES] =
    [const { Guarded::new(None) }; MAX_DEVICES];

fn new_sample_buffer() -> Result<Memory> {
    let memory = Memory::new(size_of::<SampleBuffer>())?;
    // SAFETY: the memory is that large, and zeros are valid for all of it.
    let buffer = unsafe { &mut *(memory.address as *mut SampleBuffer) };
    buffer.size = core::mem::offset_of!(SampleBuffer, places);
    buffer.room = MAX_PLACES;
    buffer.first = buffer.places.as_mut_ptr();
    for (place, reasons) in buffer.places.iter_mut().zip(&mut buffer.reasons) {
        place.size = size_of::<Place>();
        place.reasons = reasons.as_mut_ptr();
    }
    Ok(memory)
}

/// # Safety
/// `context` is a CUDA context, for which `flush` is called with `is_last` before it ends.
pub unsafe fn start(profiler: &Profiler, ordinal: u32, context: usize) -> Result<()> {
    // The setting is the method and the interval in cycles. Zero stands for the default of each.
    let mut setting = shared::wanted_setting().split(|byte| *byte == b',');
    let mut next_number = || setting.next().and_then(text::parse_number).unwrap_or(0) as u64;
    if next_number() == HOST_TRAP {
        return Err(NOT_SUPPORTED);
    }
    let cycles = match next_number() {
        0 => USUAL_CYCLES,
        cycles => cycles,
    };
    // CUPTI takes the interval as a power of two.
    let power = cycles.max(1).ilog2().clamp(5, 31);
    let sampler = Sampler {
        context,
        sample_buffers: [new_sample_buffer()?, new_sample_buffer()?],
    };
    // The period, the hardware's buffer, no serialising, our own start and stop, and the buffer for
    // the last samples.
    let settings = [
        (1, power as usize),
        (4, HARDWARE_BYTES),
        (5, 1),
        (6, 1),
        (8, sampler.sample_buffers[1].address),
    ];
    let mut settings = settings.map(|(kind, value)| [kind, value, 0, 0]);
    // SAFETY: the list has that many settings, and the buffer stays until sampling is disabled.
    unsafe {
        profiler.call(Function::PCSamplingEnable, [context])?;
        let fields = [context, settings.len(), settings.as_mut_ptr() as usize];
        send_reasons(profiler, context)
            .and_then(|()| profiler.call(Function::PCSamplingSetConfigurationAttribute, fields))
            .and_then(|_| profiler.call(Function::PCSamplingStart, [context]))
            .inspect_err(|_| _ = profiler.call(Function::PCSamplingDisable, [context]))?;
    }
    if let Some(slot) = SAMPLERS.get(ordinal as usize) {
        slot.with(|held| *held = Some(sampler));
    }
    Ok(())
}

/// # Safety
/// `context` is a live CUDA context.
unsafe fn send_reasons(profiler: &Profiler, context: usize) -> Result<()> {
    let (mut count, mut numbers) = (0usize, [0u32; MAX_REASONS]);
    let mut names = [[0 as c_char; 128]; MAX_REASONS];
    let mut names = names.each_mut().map(|name| name.as_mut_ptr());
    // SAFETY: both lists have room for `count`, and each name has the size in CUPTI's header.
    unsafe {
        profiler.call(
            Function::PCSamplingGetNumStallReasons,
            [context, &raw mut count as usize],
        )?;
        if count > MAX_REASONS {
            return Err(NOT_SUPPORTED);
        }
        let fields = [
            context,
            count,
            numbers.as_mut_ptr() as usize,
            names.as_mut_ptr() as usize,
        ];
        profiler.call(Function::PCSamplingGetStallReasons, fields)?;
        for (number, name) in numbers.into_iter().zip(names).take(count) {
            thread::send(
                &CuptiStallReason {
                    number: number.into(),
                },
                &[bytes(name)],
            );
        }
    }
    Ok(())
}

/// The recorder keeps a copy of each binary, to find lines and instructions in when the process is
/// gone.
pub fn on_load(binary: &[u8]) {
    let Some(get_code_id) = library::loaded().and_then(|cupti| cupti.get_code_id) else {
        return;
    };
    let mut fields = [32, binary.len() as u64, binary.as_ptr() as u64, 0];
    // SAFETY: the array is a `CUpti_GetCubinCrcParams`.
    if unsafe { get_code_id(&mut fields) } != 0 {
        return;
    }
    let [.., id] = fields;
    thread::send(
        &CuptiCode {
            id,
            bytes: binary.len() as u64,
        },
        &[],
    );
    for piece in binary.chunks(MAX_PAYLOAD - 8) {
        thread::send(&CodeBytes { id }, &[piece]);
    }
}

/// Forwards the samples so far, as another binary may take the addresses of the one that is
/// unloaded.
pub fn on_unload(context: *mut c_void) {
    if let Some((profiler, ordinal)) = shared::profiler().zip(shared::ordinal_of(context)) {
        shared::report(flush(profiler, ordinal, false));
    }
}

pub fn flush(profiler: &Profiler, ordinal: usize, is_last: bool) -> Result<()> {
    let flush = |slot: &mut Option<Sampler>| {
        let Some(Sampler {
            context,
            sample_buffers: [asked, last],
        }) = slot
        else {
            return Ok(());
        };
        // SAFETY: the context is alive, and both memories are buffers that CUPTI has filled.
        unsafe {
            // This waits for the kernels that still run, and has all their samples decoded.
            if is_last {
                let _ = profiler.call(Function::PCSamplingStop, [*context]);
            }
            let mut result = Ok(());
            for _ in 0..MAX_BATCHES {
                result = profiler
                    .call(Function::PCSamplingGetData, [*context, asked.address])
                    .map(drop);
                if result.is_err() || send(ordinal, asked) == 0 {
                    break;
                }
            }
            if is_last || result.is_err() {
                let _ = profiler.call(Function::PCSamplingDisable, [*context]);
                send(ordinal, last);
                *slot = None;
            }
            result
        }
    };
    SAMPLERS
        .get(ordinal)
        .and_then(|slot| slot.with(flush))
        .unwrap_or(Ok(()))
}

/// Sends the samples in a buffer, and returns how many places CUPTI still has.
///
/// # Safety
/// The memory is from `new_sample_buffer`.
unsafe fn send(ordinal: usize, memory: &Memory) -> usize {
    // SAFETY: the caller's promise.
    let buffer = unsafe { &*(memory.address as *const SampleBuffer) };
    if buffer.count == 0 && buffer.dropped == 0 || !link::is_awake() {
        return buffer.remaining;
    }
    let mut batch = Text::<BATCH_BYTES>::EMPTY;
    let mut named = null();
    let mut losses = [buffer.dropped, buffer.in_drivers_code];
    let mut send_batch = |batch: &mut Text<BATCH_BYTES>| {
        let [dropped, in_driver] = core::mem::take(&mut losses);
        let head = CuptiPcSamples {
            ordinal: ordinal as u64,
            ticks: kymo_abi::ticks(),
            dropped,
            in_driver,
        };
        thread::send(&head, &[batch.as_bytes()]);
        *batch = Text::EMPTY;
    };
    for (place, reasons) in buffer.places.iter().zip(&buffer.reasons).take(buffer.count) {
        if core::mem::replace(&mut named, place.function) != place.function {
            // SAFETY: CUPTI gives null or a C string.
            unsafe { buffers::send_string(place.function) };
        }
        for [reason, samples] in reasons.iter().take(place.reason_count) {
            let sampled = SampledPc {
                code: place.code,
                function: place.function as u64,
                offset: place.offset,
                samples: *samples,
                reason: *reason,
            };
            if batch.try_push(bytemuck::bytes_of(&sampled)).is_err() {
                send_batch(&mut batch);
                batch.push(bytemuck::bytes_of(&sampled));
            }
        }
    }
    send_batch(&mut batch);
    buffer.remaining
}

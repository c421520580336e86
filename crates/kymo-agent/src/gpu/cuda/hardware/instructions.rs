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
struct Harvest {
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
    harvests: [Memory; 2],
}

static SAMPLERS: [Guarded<Option<Sampler>>; MAX_DEVICES] =
    [const { Guarded::new(None) }; MAX_DEVICES];

fn new_harvest() -> Result<Memory> {
    let memory = Memory::new(size_of::<Harvest>())?;
    // SAFETY: the memory is that large, and zeros are valid for all of it.
    let buffer = unsafe { &mut *(memory.address as *mut Harvest) };
    (buffer.size, buffer.room) = (core::mem::offset_of!(Harvest, places), MAX_PLACES);
    buffer.first = buffer.places.as_mut_ptr();
    for (place, reasons) in buffer.places.iter_mut().zip(&mut buffer.reasons) {
        (place.size, place.reasons) = (size_of::<Place>(), reasons.as_mut_ptr());
    }
    Ok(memory)
}

/// # Safety
/// `context` is a CUDA context, for which `flush` is called with `is_last` before it ends.
pub unsafe fn start(profiler: &Profiler, ordinal: u32, context: usize) -> Result<()> {
    let wishes = shared::wanted()
        .map_or(&[][..], |(_, field)| field)
        .split(|byte| *byte == b',');
    let mut wishes =
        wishes.map(|digits| Some(text::parse_number(digits)? as u64).filter(|number| *number != 0));
    if wishes.next().flatten() == Some(HOST_TRAP) {
        return Err(NOT_SUPPORTED);
    }
    let power = wishes
        .next()
        .flatten()
        .unwrap_or(USUAL_CYCLES)
        .max(1)
        .ilog2()
        .clamp(5, 31);
    let sampler = Sampler {
        context,
        harvests: [new_harvest()?, new_harvest()?],
    };
    // The period, the hardware's buffer, no serialising, our own start and stop, and the last
    // harvest.
    let settings = [
        (1, power as usize),
        (4, HARDWARE_BYTES),
        (5, 1),
        (6, 1),
        (8, sampler.harvests[1].address),
    ];
    let mut settings = settings.map(|(kind, value)| [kind, value, 0, 0]);
    // SAFETY: the list has that many settings, and the harvest stays until sampling is disabled.
    unsafe {
        profiler.call(Function::PCSamplingEnable, [context])?;
        let fields = [context, settings.len(), settings.as_mut_ptr() as usize];
        send_reasons(profiler, context)
            .and_then(|()| profiler.call(Function::PCSamplingSetConfigurationAttribute, fields))
            .and_then(|_| profiler.call(Function::PCSamplingStart, [context]))
            .inspect_err(|_| _ = profiler.call(Function::PCSamplingDisable, [context]))?;
    }
    SAMPLERS
        .get(ordinal as usize)
        .and_then(|slot| slot.with(|held| *held = Some(sampler)));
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
pub fn on_load(binary: &[u8]) -> Option<()> {
    let mut fields = [32, binary.len() as u64, binary.as_ptr() as u64, 0];
    // SAFETY: the array is a `CUpti_GetCubinCrcParams`.
    (unsafe { library::loaded()?.get_code_id?(&mut fields) } == 0).then_some(())?;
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
    Some(())
}

/// Another binary may take its addresses.
pub fn on_unload(context: *mut c_void) {
    if let Some((profiler, ordinal)) = shared::profiler().zip(shared::ordinal_of(context)) {
        shared::report(flush(profiler, ordinal, false));
    }
}

pub fn flush(profiler: &Profiler, ordinal: usize, is_last: bool) -> Result<()> {
    let flush = |slot: &mut Option<Sampler>| {
        let Some(Sampler {
            context,
            harvests: [asked, last],
        }) = slot
        else {
            return Ok(());
        };
        // SAFETY: the context is alive, and both memories are harvests that CUPTI has filled.
        unsafe {
            // This waits for the kernels that still run, and has all their samples decoded.
            is_last.then(|| profiler.call(Function::PCSamplingStop, [*context]));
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

/// Returns how many places CUPTI still has.
///
/// # Safety
/// The memory is from `new_harvest`.
unsafe fn send(ordinal: usize, harvest: &Memory) -> usize {
    // SAFETY: the caller's promise.
    let harvested = unsafe { &*(harvest.address as *const Harvest) };
    if harvested.count == 0 && harvested.dropped == 0 || !link::is_awake() {
        return harvested.remaining;
    }
    let (mut batch, mut named) = (Text::<BATCH_BYTES>::EMPTY, null());
    let mut losses = [harvested.dropped, harvested.in_drivers_code];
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
    for (place, reasons) in harvested
        .places
        .iter()
        .zip(&harvested.reasons)
        .take(harvested.count)
    {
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
            if batch.push(bytemuck::bytes_of(&sampled)).is_none() {
                send_batch(&mut batch);
                batch.push(bytemuck::bytes_of(&sampled));
            }
        }
    }
    send_batch(&mut batch);
    harvested.remaining
}

//! What NVIDIA's GPUs measure themselves: counters, by dispatch or over time, and PC samples.

mod devices;
mod dispatches;
mod driver;
mod instructions;
mod memory;
mod metrics;
mod shared;

use core::ffi::c_void;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub use dispatches::{is_gated, on_call_entry, on_call_exit};
pub use instructions::{on_load, on_unload};
use kymo_abi::gpu::cupti_profiler::{COMPANIONS, Profiler};
use kymo_abi::gpu::hardware::{CuptiService, Service};
use shared::{
    CONTEXTS, HAS_FINISHED, PROFILER, after_use, measured, ordinal_of, profiler, report, wanted,
};

use crate::core::thread;
use crate::loader::libraries;

pub fn is_wanted(service: Service) -> bool {
    wanted().is_some_and(|(wanted, _)| wanted == service)
}

/// Looks up CUPTI's profiling functions, if any measurement is wanted.
pub fn load() {
    let Some((service, chosen)) = wanted() else {
        return;
    };
    let Some(library) = super::search::find() else {
        return;
    };
    // SAFETY: a vendor's library stays loaded while it is in use.
    if let Some((_, folder)) = unsafe { libraries::loaded_module(b"libcupti") } {
        for companion in COMPANIONS {
            libraries::open(&[folder, b"/", companion], libc::RTLD_NOW);
        }
    }
    // SAFETY: the library is libcupti, and it is never closed.
    let profiler = unsafe { Profiler::load(|name| libraries::function(library, name)) };
    let Some(profiler) = libraries::keep(profiler) else {
        return;
    };
    PROFILER.store(profiler, Release);
    thread::send(
        &CuptiService {
            service: service as u64,
        },
        &[chosen],
    );
}

/// Starts to measure a device through `context`, if that is its first.
///
/// # Safety
/// `context` is a new CUDA context, and [`on_context_end`] hears of its end.
pub unsafe fn on_context(context: *mut c_void, ordinal: u32) {
    let context = context as usize;
    let (Some(profiler), Some((service, _)), Some(slot)) =
        (profiler(), wanted(), CONTEXTS.get(ordinal as usize))
    else {
        return;
    };
    if slot.compare_exchange(0, context, Release, Acquire).is_err() {
        return;
    }
    report(match service {
        Service::DeviceCounting => devices::start(profiler, ordinal),
        // SAFETY: the caller's promise.
        Service::PcSampling => unsafe { instructions::start(profiler, ordinal, context) },
        _ => Ok(()),
    });
    super::flushing::await_exit();
}

pub fn on_context_end(context: *mut c_void) {
    if let Some(ordinal) = ordinal_of(context) {
        stop(ordinal);
    }
}

/// Forwards what has been measured so far.
pub fn flush() {
    let Some(profiler) = profiler() else { return };
    for ordinal in measured() {
        dispatches::flush(profiler, ordinal);
        report(devices::flush(profiler, ordinal, false));
        report(instructions::flush(profiler, ordinal, false));
        after_use();
    }
}

/// Forwards the rest, and frees the hardware for other tools.
pub fn finish() {
    measured().for_each(stop);
    HAS_FINISHED.store(true, Relaxed);
}

fn stop(ordinal: usize) {
    let Some((profiler, context)) = profiler().zip(CONTEXTS.get(ordinal)) else {
        return;
    };
    dispatches::stop(profiler, ordinal);
    report(devices::flush(profiler, ordinal, true));
    report(instructions::flush(profiler, ordinal, true));
    context.store(0, Release);
}

//! What the three ways of measuring a GPU share: which one is wanted, CUPTI's profiling functions,
//! and the context through which each device is measured.

use core::ffi::c_void;
use core::ptr::{null, null_mut};
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use kymo_abi::gpu::cupti_profiler::{Profiler, Result};
use kymo_abi::gpu::hardware::{CuptiRefusal, Service};

use crate::core::text::bytes;
use crate::core::{config, thread};
use crate::gpu::cuda::{flushing, library};

const EARLY_USES: usize = 64;

pub const MAX_DEVICES: usize = 64;

pub static PROFILER: AtomicPtr<Profiler> = AtomicPtr::new(null_mut());

/// The CUDA context through which each device is measured, by its ordinal: the first one made on
/// it.
pub static CONTEXTS: [AtomicUsize; MAX_DEVICES] = [const { AtomicUsize::new(0) }; MAX_DEVICES];

/// Whether measuring is over. It cannot start again, as contexts are seen only as they are made.
pub static HAS_FINISHED: AtomicBool = AtomicBool::new(false);

/// The measurement that is asked for, with its setting, such as the names of counters.
pub fn wanted() -> Option<(Service, &'static [u8])> {
    if HAS_FINISHED.load(Relaxed) {
        return None;
    }
    let places = [
        (
            Service::DispatchCounting,
            config::settings().dispatch_counters,
        ),
        (Service::DeviceCounting, config::settings().device_counters),
        (Service::PcSampling, config::settings().pc_sampling),
    ];
    places
        .into_iter()
        .find_map(|(service, place)| Some((service, place?)))
}

/// The setting of the measurement that is asked for. It is empty if there is none.
pub fn wanted_setting() -> &'static [u8] {
    wanted().map_or(&[], |(_, setting)| setting)
}

pub fn profiler() -> Option<&'static Profiler> {
    // SAFETY: `load` publishes a filled table that is never freed.
    unsafe { PROFILER.load(Acquire).as_ref() }
}

/// The ordinal of the device that is measured through `context`.
pub fn ordinal_of(context: *mut c_void) -> Option<usize> {
    CONTEXTS
        .iter()
        .position(|slot| slot.load(Acquire) == context as usize && !context.is_null())
}

/// The ordinals of the devices that are being measured.
pub fn measured() -> impl Iterator<Item = usize> {
    CONTEXTS
        .iter()
        .enumerate()
        .filter(|(_, slot)| slot.load(Acquire) != 0)
        .map(|(ordinal, _)| ordinal)
}

/// Keeps the last flush ahead of CUPTI's own exit handlers. CUPTI makes some of what it needs only
/// at the first use, and each of those is destroyed at the exit before any older handler runs.
pub fn after_use() {
    static LEFT: AtomicUsize = AtomicUsize::new(EARLY_USES);
    if LEFT
        .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1))
        .is_ok()
    {
        flushing::await_exit();
    }
}

/// Tells the user of a failure, in CUPTI's words.
pub fn report(result: Result<()>) {
    if let (Err(status), Some(cupti)) = (result, library::loaded()) {
        let mut words = null();
        // SAFETY: it leaves null or a static string.
        let words = unsafe {
            if let Some(describe) = cupti.get_result_string {
                describe(status, &mut words);
            }
            bytes(words)
        };
        thread::send(
            &CuptiRefusal {
                status: status.into(),
            },
            &[words],
        );
    }
}

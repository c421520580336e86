//! What NVIDIA's GPUs measure themselves: counters, by dispatch or over time, and PC samples.

mod devices;
mod dispatches;
mod driver;
mod instructions;
mod metrics;

use core::ffi::c_void;
use core::ptr::{null, null_mut};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

pub use dispatches::{is_gated, on_call};
pub use instructions::{on_load, on_unload};
use kymo_abi::cupti_profiler::{COMPANIONS, Profiler, Result};
use kymo_abi::record::Message;
use kymo_abi::rocprofiler::Service;

use super::library;
use crate::core::sys::{self, syscall};
use crate::core::text::bytes;
use crate::core::{config, thread};
use crate::loader::libraries;

const MAX_DEVICES: usize = 64;
const EARLY_USES: usize = 64;
const OUT_OF_MEMORY: u32 = 8;

static PROFILER: AtomicPtr<Profiler> = AtomicPtr::new(null_mut());
/// By ordinal: the context through which a device is measured, which is the first one on it.
static CONTEXTS: [AtomicUsize; MAX_DEVICES] = [const { AtomicUsize::new(0) }; MAX_DEVICES];

/// Whether measuring is over. It cannot start again, as contexts are seen only as they are made.
static HAS_FINISHED: AtomicBool = AtomicBool::new(false);

/// The one that is asked for, with its field.
fn wanted() -> Option<(Service, &'static [u8])> {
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

pub fn is_wanted(service: Service) -> bool {
    wanted().is_some_and(|it| it.0 == service)
}

pub fn load() -> Option<()> {
    let ((service, chosen), library) = (wanted()?, super::search::find()?);
    // SAFETY: a vendor's library stays loaded while it is in use.
    if let Some((_, folder)) = unsafe { libraries::loaded_module(b"libcupti") } {
        COMPANIONS
            .into_iter()
            .for_each(|it| _ = libraries::open(&[folder, b"/", it], libc::RTLD_NOW));
    }
    // SAFETY: the library is libcupti, and it is never closed.
    let profiler = unsafe { Profiler::load(|name| libraries::function(library, name)) };
    PROFILER.store(libraries::keep(profiler)?, Release);
    thread::send_untyped(
        Message::CuptiService,
        &[&(service as u64).to_le_bytes(), chosen],
    );
    Some(())
}

fn profiler() -> Option<&'static Profiler> {
    // SAFETY: `load` publishes a filled table that is never freed.
    unsafe { PROFILER.load(Acquire).as_ref() }
}

/// # Safety
/// `context` is a new CUDA context, and [`on_context_end`] hears of its end.
pub unsafe fn on_context(context: *mut c_void, ordinal: u32) -> Option<()> {
    let (profiler, (service, _), context) = (profiler()?, wanted()?, context as usize);
    CONTEXTS
        .get(ordinal as usize)?
        .compare_exchange(0, context, Release, Acquire)
        .ok()?;
    report(match service {
        Service::DeviceCounting => devices::start(profiler, ordinal),
        // SAFETY: the caller's promise.
        Service::PcSampling => unsafe { instructions::start(profiler, ordinal, context) },
        _ => Ok(()),
    });
    super::await_exit();
    Some(())
}

/// The ordinal of the device that is measured through it.
fn ordinal_of(context: *mut c_void) -> Option<usize> {
    CONTEXTS
        .iter()
        .position(|it| it.load(Acquire) == context as usize && !context.is_null())
}

pub fn on_context_end(context: *mut c_void) {
    ordinal_of(context).into_iter().for_each(stop);
}

fn measured() -> impl Iterator<Item = usize> {
    CONTEXTS
        .iter()
        .enumerate()
        .filter(|(_, it)| it.load(Acquire) != 0)
        .map(|it| it.0)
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

/// CUPTI makes some of what it needs only at the first use, and each of those is destroyed at the exit
/// before any older handler runs.
fn after_use() {
    static LEFT: AtomicUsize = AtomicUsize::new(EARLY_USES);
    if LEFT
        .fetch_update(Relaxed, Relaxed, |it| it.checked_sub(1))
        .is_ok()
    {
        super::await_exit();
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

fn report(result: Result<()>) {
    if let (Err(status), Some(cupti)) = (result, library::loaded()) {
        let mut words = null();
        // SAFETY: it leaves null or a static string.
        let words = unsafe {
            cupti
                .get_result_string
                .map(|describe| describe(status, &mut words));
            bytes(words)
        };
        thread::send_untyped(
            Message::CuptiRefusal,
            &[&u64::from(status).to_le_bytes(), words],
        );
    }
}

/// Zeroed memory that CUPTI works in.
struct Memory {
    address: usize,
    bytes: usize,
}

impl Memory {
    fn new(bytes: usize) -> Result<Self> {
        Ok(Self {
            address: sys::map_private(0, bytes).map_err(|_| OUT_OF_MEMORY)?,
            bytes,
        })
    }
}

impl AsMut<[u8]> for Memory {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is this value's alone.
        unsafe { core::slice::from_raw_parts_mut(self.address as *mut u8, self.bytes) }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: its owners disable what uses it first.
        let _ = unsafe { syscall!(SYS_munmap, self.address, self.bytes) };
    }
}

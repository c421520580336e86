//! What the agent asks of CUDA's driver itself: its version, and whether it started unnoticed.

use core::ffi::CStr;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use kymo_abi::gpu::GpuNotice;

use crate::core::thread;
use crate::loader::elf::{self, Module};

/// The driver's status once it has been started and shut down again, as at the exit.
const DEINITIALIZED: u32 = 4;
/// Before the driver has been started, this function fails with another status.
const COUNT_DEVICES: &CStr = c"cuDeviceGetCount";

static IS_LOADED: AtomicBool = AtomicBool::new(false);
static HAS_CALLED_IN: AtomicBool = AtomicBool::new(false);

/// Calls a function of the driver that fills one number or handle. Returns its status if it fails.
fn ask(function: &CStr) -> Option<Result<u64, u32>> {
    type Query = unsafe extern "C" fn(*mut u64) -> u32;
    let (address, mut answer) = (elf::find(function.to_bytes())?, 0);
    // SAFETY: the callers name functions that fill at most eight bytes, and may be called at any
    // time.
    let status = unsafe { core::mem::transmute::<usize, Query>(address)(&mut answer) };
    Some(if status == 0 { Ok(answer) } else { Err(status) })
}

/// The newest CUDA that the driver supports, as 12080 for 12.8.
pub fn version() -> Option<u32> {
    ask(c"cuDriverGetVersion")?
        .ok()
        .map(|version| version as u32)
}

/// The id of the callback that [`make_harmless_call`] causes.
pub const HARMLESS_CALL: u32 = 304;

/// Calls the driver only for the sake of CUPTI's callback.
pub fn make_harmless_call() {
    ask(c"cuCtxGetCurrent");
}

/// Notes that the driver has loaded the agent as its tool.
pub fn note_injection() {
    HAS_CALLED_IN.store(true, Relaxed);
}

/// Notes if `module` is the driver. Other processes are spared the search for it at their exit.
pub fn watch(module: &Module) {
    if module.defines(COUNT_DEVICES.to_bytes(), None).is_some() {
        IS_LOADED.store(true, Relaxed);
    }
}

/// The agent is loaded first, so its destructor runs before the driver's. After that one, a driver
/// that was never started could not be told from one that was.
#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = check_for_unseen_start;

/// The driver starts without the agent if the program has changed its environment.
extern "C" fn check_for_unseen_start() {
    if IS_LOADED.load(Relaxed)
        && !HAS_CALLED_IN.load(Relaxed)
        && matches!(ask(COUNT_DEVICES), Some(Ok(_) | Err(DEINITIALIZED)))
    {
        thread::notify(GpuNotice::CudaUnobserved, 0);
    }
}

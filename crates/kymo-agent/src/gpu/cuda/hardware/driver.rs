//! Asks CUDA's driver whether a context's work is done. Synchronising would wait without a bound.

use kymo_abi::gpu::cupti_profiler::{NOT_IMPLEMENTED, Result};

use crate::loader::libraries::{self, function};

const NOT_READY: u32 = 600;
const WITHOUT_TIMING: u32 = 2;
/// CUPTI's status for a failure of the driver.
const DRIVER_FAILED: u32 = 999;

/// An event of one context, which goes with that context.
#[derive(Clone, Copy)]
pub struct Fence {
    context: usize,
    event: usize,
    record: unsafe extern "C" fn(usize, usize) -> u32,
    query: unsafe extern "C" fn(usize) -> u32,
    push: unsafe extern "C" fn(usize) -> u32,
    pop: unsafe extern "C" fn(*mut usize) -> u32,
}

impl Fence {
    /// # Safety
    /// `context` is the current CUDA context, and outlives the fence.
    pub unsafe fn new(context: usize) -> Result<Self> {
        // SAFETY: each function has the type that CUDA's header gives it.
        let load = || unsafe {
            let path = libraries::loaded_module(b"libcuda.so")?.0;
            let library = libraries::open(&[path], libc::RTLD_NOW | libc::RTLD_NOLOAD)?;
            let create: unsafe extern "C" fn(*mut usize, u32) -> u32 =
                function(library, c"cuEventCreate")?;
            let mut fence = Self {
                context,
                event: 0,
                record: function(library, c"cuCtxRecordEvent")?,
                query: function(library, c"cuEventQuery")?,
                push: function(library, c"cuCtxPushCurrent_v2")?,
                pop: function(library, c"cuCtxPopCurrent_v2")?,
            };
            Some((create(&mut fence.event, WITHOUT_TIMING) == 0).then_some(fence))
        };
        load().ok_or(NOT_IMPLEMENTED)?.ok_or(DRIVER_FAILED)
    }

    /// Puts the fence behind all the work that has been launched. That would break a graph's
    /// capture.
    pub fn set(self) {
        // SAFETY: the handles are the driver's own.
        unsafe { (self.record)(self.context, self.event) };
    }

    /// Whether the work before the fence is over, even if it has failed.
    pub fn is_passed(self) -> bool {
        // SAFETY: the handle is the driver's own.
        unsafe { (self.query)(self.event) != NOT_READY }
    }

    /// Runs `work` with the fence's context as the current one.
    pub fn within<R>(self, work: impl FnOnce() -> R) -> R {
        // SAFETY: the handle is the driver's own, and the popped one goes to a local.
        unsafe {
            let is_pushed = (self.push)(self.context) == 0;
            let result = work();
            if is_pushed {
                (self.pop)(&mut 0);
            }
            result
        }
    }
}

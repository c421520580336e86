//! Calls the functions of CUPTI, NVIDIA's profiling library, for hardware counters and PC samples.
//! They came with CUDA 12.6. The agent (Kymo's library in the profiled process) measures with them,
//! and `kymo list counters` asks them what a GPU offers.
//!
//! Each function takes one struct: its own size, a null pointer, and then its inputs and outputs.
//! Those fields are passed here as an array of words, in the order of CUPTI's header. Two fields of
//! four bytes share one word.

use core::ffi::{CStr, c_char, c_void};

use super::hardware::MAX_COUNTERS;

/// The result of a call, whose error is CUPTI's status.
pub type Result<T> = core::result::Result<T, u32>;

/// The status of a function that this CUPTI lacks.
pub const NOT_IMPLEMENTED: u32 = 11;
/// The libraries that CUPTI needs for counters. It opens them by name, and so misses those that lie
/// beside it off the library path.
pub const COMPANIONS: [&[u8]; 2] = [b"libnvperf_host.so", b"libnvperf_target.so"];
/// How many counters an evaluator can have: all that can be chosen, and a duration.
pub const MAX_NAMES: usize = MAX_COUNTERS + 1;

/// Declares [`Function`]. `- N` after a name says that its struct ends N bytes before a word's end.
macro_rules! functions {
    ($($name:ident $(- $unused:literal)?,)*) => {
        /// One of CUPTI's functions, by its name after `cupti`.
        #[allow(missing_docs)]
        #[derive(Clone, Copy)]
        pub enum Function { $($name,)* }

        /// The symbol of each [`Function`], in their order.
        const FUNCTIONS: &[Symbol] = &[$(Symbol {
            name: concat!("cupti", stringify!($name), "\0"),
            padding: 0 $(+ $unused)?,
        },)*];
    };
}

functions! {
    ProfilerInitialize,
    DeviceGetChipName,
    ProfilerHostInitialize,
    ProfilerHostDeinitialize,
    ProfilerHostGetBaseMetrics,
    ProfilerHostGetSubMetrics,
    ProfilerHostGetMetricProperties - 4,
    ProfilerHostConfigAddMetrics,
    ProfilerHostGetConfigImageSize,
    ProfilerHostGetConfigImage,
    ProfilerHostGetNumOfPasses,
    ProfilerHostEvaluateToGpuValues,
    RangeProfilerEnable,
    RangeProfilerDisable,
    RangeProfilerGetCounterDataSize,
    RangeProfilerCounterDataImageInitialize,
    RangeProfilerSetConfig - 6,
    RangeProfilerStart,
    RangeProfilerStop - 7,
    RangeProfilerPushRange,
    RangeProfilerPopRange,
    RangeProfilerDecodeData,
    PmSamplingEnable,
    PmSamplingDisable,
    PmSamplingSetConfig,
    PmSamplingGetCounterDataSize,
    PmSamplingCounterDataImageInitialize,
    PmSamplingStart,
    PmSamplingStop,
    PmSamplingDecodeData - 3,
    PmSamplingGetCounterDataInfo,
    PmSamplingCounterDataGetSampleInfo,
    PCSamplingEnable,
    PCSamplingDisable,
    PCSamplingGetNumStallReasons,
    PCSamplingGetStallReasons,
    PCSamplingSetConfigurationAttribute,
    PCSamplingStart,
    PCSamplingStop,
    PCSamplingGetData,
}

struct Symbol {
    /// The function's name, with a zero byte after it.
    name: &'static str,
    /// How many bytes of the last word lie beyond the last field. CUPTI's sizes leave those out.
    padding: usize,
}

/// What counters are read for: a `CUpti_ProfilerType`. Each scope has its own list of counters.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// Single kernels.
    Dispatches = 0,
    /// Whole devices over time.
    Devices = 1,
}

/// The struct that a [`Function`] takes.
#[repr(C)]
struct Parameters<const N: usize> {
    size: usize,
    reserved: usize,
    fields: [usize; N],
}

type FunctionPointer = unsafe extern "C" fn(*mut c_void) -> u32;

/// The [`Function`]s of one loaded libcupti.
pub struct Profiler([Option<FunctionPointer>; FUNCTIONS.len()]);

/// The handle of CUPTI's "host object", which turns the names of counters into a configuration for the
/// hardware, and what the hardware has counted into values.
pub struct Evaluator(pub usize);

impl Profiler {
    /// Looks the functions up. Calls of those that are missing fail with [`NOT_IMPLEMENTED`].
    ///
    /// # Safety
    /// `find` returns libcupti's function of that name, and the library stays loaded.
    pub unsafe fn load(find: impl Fn(&CStr) -> Option<FunctionPointer>) -> Self {
        Self(core::array::from_fn(|index| {
            find(CStr::from_bytes_with_nul(FUNCTIONS.get(index)?.name.as_bytes()).ok()?)
        }))
    }

    /// Calls `function`, and returns the fields as it leaves them.
    ///
    /// # Safety
    /// `fields` are all those that CUPTI's header gives the function, and valid as that says.
    pub unsafe fn call<const N: usize>(
        &self,
        function: Function,
        fields: [usize; N],
    ) -> Result<[usize; N]> {
        let index = function as usize;
        let (Some(Some(pointer)), Some(symbol)) = (self.0.get(index), FUNCTIONS.get(index)) else {
            return Err(NOT_IMPLEMENTED);
        };
        let mut parameters = Parameters {
            size: size_of::<Parameters<N>>() - symbol.padding,
            reserved: 0,
            fields,
        };
        // SAFETY: the caller's promise.
        match unsafe { pointer((&raw mut parameters).cast()) } {
            0 => Ok(parameters.fields),
            failure => Err(failure),
        }
    }

    /// Initialises CUPTI's profiler, and with it the driver. Counters can be looked up even if it fails.
    pub fn initialize(&self) -> Result<()> {
        // SAFETY: it has no fields.
        unsafe { self.call(Function::ProfilerInitialize, []) }.map(drop)
    }

    /// The name of the chip in the device with this ordinal, such as `GH100`.
    pub fn chip(&self, ordinal: u32) -> Result<&'static CStr> {
        // SAFETY: on success CUPTI gives a static string.
        unsafe {
            let [_, name] = self.call(Function::DeviceGetChipName, [ordinal as usize, 0])?;
            Ok(CStr::from_ptr(name as *const c_char))
        }
    }

    /// Makes an evaluator for the counters with these `names`, or fails if the chip lacks any. They
    /// must be added together, or CUPTI spreads them over more passes.
    pub fn evaluator(&self, scope: Scope, chip: &CStr, names: &[&CStr]) -> Result<Evaluator> {
        let mut pointers = [core::ptr::null(); MAX_NAMES];
        for (pointer, name) in pointers.iter_mut().zip(names) {
            *pointer = name.as_ptr();
        }
        // SAFETY: the names outlive the calls, and the image of available counters may be null.
        unsafe {
            let fields = [scope as usize, chip.as_ptr() as usize, 0, 0];
            let [.., handle] = self.call(Function::ProfilerHostInitialize, fields)?;
            if !names.is_empty() {
                let fields = [
                    handle,
                    pointers.as_ptr() as usize,
                    names.len().min(MAX_NAMES),
                ];
                self.call(Function::ProfilerHostConfigAddMetrics, fields)
                    .inspect_err(|_| self.discard(Evaluator(handle)))?;
            }
            Ok(Evaluator(handle))
        }
    }

    /// Frees an evaluator.
    pub fn discard(&self, Evaluator(handle): Evaluator) {
        // SAFETY: the handle is CUPTI's own, and this was its only copy.
        let _ = unsafe { self.call(Function::ProfilerHostDeinitialize, [handle]) };
    }

    /// Returns the hardware's configuration for an evaluator's counters, and how often a kernel must
    /// run to count them all. `allocate` gives the memory for it, given a size.
    pub fn configuration<B: AsMut<[u8]>>(
        &self,
        &Evaluator(handle): &Evaluator,
        allocate: impl FnOnce(usize) -> Result<B>,
    ) -> Result<(B, usize)> {
        // SAFETY: the buffer is passed with its own size.
        unsafe {
            let [_, size] = self.call(Function::ProfilerHostGetConfigImageSize, [handle, 0])?;
            let mut buffer = allocate(size)?;
            let (size, address) = (buffer.as_mut().len(), buffer.as_mut().as_mut_ptr() as usize);
            self.call(
                Function::ProfilerHostGetConfigImage,
                [handle, size, address],
            )?;
            let [.., passes] =
                self.call(Function::ProfilerHostGetNumOfPasses, [size, address, 0])?;
            Ok((buffer, passes))
        }
    }
}

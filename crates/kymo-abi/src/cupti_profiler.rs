//! CUPTI's functions for counters and PC samples, which came with CUDA 12.6.
//!
//! Each takes one struct: its own size, a null pointer, and then fields, which are passed here as
//! words. Two fields of four bytes share one.

use core::ffi::{CStr, c_char, c_void};

/// CUPTI's status, if it is not zero.
pub type Result<T> = core::result::Result<T, u32>;

/// The status of a function that this CUPTI lacks.
pub const NOT_IMPLEMENTED: u32 = 11;
/// CUPTI opens these by name, and so misses those that lie beside it off the library path.
pub const COMPANIONS: [&[u8]; 2] = [b"libnvperf_host.so", b"libnvperf_target.so"];
/// How many counters an evaluator can have: all that can be chosen, and a duration.
pub const MAX_NAMES: usize = crate::rocprofiler::MAX_COUNTERS + 1;

macro_rules! functions {
    ($($name:ident $(- $unused:literal)?,)*) => {
        /// By its name after `cupti`.
        #[allow(missing_docs)]
        #[derive(Clone, Copy)]
        pub enum Function { $($name,)* }

        /// With how many bytes of the last word lie beyond the struct's last field.
        const FUNCTIONS: &[(&str, usize)] =
            &[$((concat!("cupti", stringify!($name), "\0"), 0 $(+ $unused)?),)*];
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

/// `CUpti_ProfilerType`. Each has its own list of counters.
#[allow(missing_docs)]
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Dispatches = 0,
    Devices = 1,
}

#[repr(C)]
struct Parameters<const N: usize>(usize, usize, [usize; N]);

/// The functions of one libcupti.
pub struct Profiler([Option<unsafe extern "C" fn(*mut c_void) -> u32>; FUNCTIONS.len()]);

/// What turns counters' names into a configuration, and what was counted into values.
pub struct Evaluator(pub usize);

impl Profiler {
    /// # Safety
    /// `find` returns libcupti's function of that name, and the library stays loaded.
    pub unsafe fn load(
        find: impl Fn(&CStr) -> Option<unsafe extern "C" fn(*mut c_void) -> u32>,
    ) -> Self {
        Self(core::array::from_fn(|index| {
            find(CStr::from_bytes_with_nul(FUNCTIONS.get(index)?.0.as_bytes()).ok()?)
        }))
    }

    /// Returns the fields as the function leaves them.
    ///
    /// # Safety
    /// They are all those that CUPTI's header gives it, and valid as that says.
    pub unsafe fn call<const N: usize>(
        &self,
        function: Function,
        fields: [usize; N],
    ) -> Result<[usize; N]> {
        let (found, (_, unused)) = self
            .0
            .iter()
            .zip(FUNCTIONS)
            .nth(function as usize)
            .ok_or(NOT_IMPLEMENTED)?;
        let mut parameters = Parameters(size_of::<Parameters<N>>() - unused, 0, fields);
        // SAFETY: the caller's promise.
        match unsafe { found.ok_or(NOT_IMPLEMENTED)?((&raw mut parameters).cast()) } {
            0 => Ok(parameters.2),
            failure => Err(failure),
        }
    }

    /// Starts the driver too. Counters can be looked up even if it fails.
    pub fn initialize(&self) -> Result<()> {
        // SAFETY: it has no fields.
        unsafe { self.call(Function::ProfilerInitialize, []) }.map(drop)
    }

    /// Such as `GH100`, for the device with this ordinal.
    pub fn chip(&self, ordinal: u32) -> Result<&'static CStr> {
        // SAFETY: on success CUPTI gives a static string.
        unsafe {
            let [_, name] = self.call(Function::DeviceGetChipName, [ordinal as usize, 0])?;
            Ok(CStr::from_ptr(name as *const c_char))
        }
    }

    /// One that counts these. It fails if the chip lacks any. They must be added together, or
    /// they are spread over more passes.
    pub fn evaluator(&self, scope: Scope, chip: &CStr, names: &[&CStr]) -> Result<Evaluator> {
        let mut pointers = [core::ptr::null(); MAX_NAMES];
        pointers
            .iter_mut()
            .zip(names)
            .for_each(|(pointer, name)| *pointer = name.as_ptr());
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

    /// Frees it.
    pub fn discard(&self, Evaluator(handle): Evaluator) {
        // SAFETY: the handle is CUPTI's own, and this was its only copy.
        let _ = unsafe { self.call(Function::ProfilerHostDeinitialize, [handle]) };
    }

    /// Its configuration, in the memory that `allocate` gives for a size, and the passes that it takes.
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

//! Loads NVIDIA's driver library, libcuda, and turns the statuses of its calls into messages.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};

use crate::cuda::library::{self, Handle, functions};
use crate::error::Error;

// Values from cuda.h.
const ERROR_NO_DEVICE: u32 = 100;
/// The status of the toolkit's own libcuda, which is only for linking.
const ERROR_STUB_LIBRARY: u32 = 34;

/// An address in the memory of any GPU, as all share one address space.
pub type DeviceAddress = u64;
/// The result of a driver call. An error names the call and its cause.
pub type DriverResult<T = ()> = Result<T, String>;

functions!(Functions {
    cuInit(u32);
    cuDriverGetVersion(&mut i32);
    cuGetErrorString(u32, &mut *const c_char);
    cuDeviceGetCount(&mut i32);
    cuDeviceGet(&mut i32, i32);
    cuDeviceGetName(&mut [u8; 256], i32, i32);
    cuDeviceGetAttribute(&mut i32, u32, i32);
    cuDevicePrimaryCtxRetain(&mut Handle, i32);
    cuCtxSetCurrent(Handle);
    cuCtxEnablePeerAccess(Handle, u32);
    cuModuleLoadData(&mut Handle, *const u8);
    cuModuleGetFunction(&mut Handle, Handle, *const c_char);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut i32, Handle, i32, usize);
    cuMemGetInfo_v2(&mut u64, &mut u64);
    cuMemAlloc_v2(&mut DeviceAddress, u64);
    cuMemFree_v2(DeviceAddress);
    cuMemHostAlloc(&mut *mut c_void, usize, u32);
    cuMemcpyDtoH_v2(*mut c_void, DeviceAddress, usize);
    cuMemcpyHtoDAsync_v2(DeviceAddress, *const c_void, usize, Handle);
    cuMemcpyDtoDAsync_v2(DeviceAddress, DeviceAddress, u64, Handle);
    cuMemsetD8Async(DeviceAddress, u8, u64, Handle);
    cuLaunchKernel(Handle, u32, u32, u32, u32, u32, u32, u32, Handle, &*const c_void, usize);
    cuLaunchCooperativeKernel(Handle, u32, u32, u32, u32, u32, u32, u32, Handle, &*const c_void);
    cuStreamCreate(&mut Handle, u32);
    cuStreamBeginCapture_v2(Handle, u32);
    cuStreamEndCapture(Handle, &mut Handle);
    cuGraphInstantiateWithFlags(&mut Handle, Handle, u64);
    cuGraphLaunch(Handle, Handle);
    cuGraphDestroy(Handle);
    cuGraphExecDestroy(Handle);
    cuEventCreate(&mut Handle, u32);
    cuEventRecord(Handle, Handle);
    cuEventQuery(Handle);
});

/// Calls a function of a [`Driver`], and gives a [`DriverResult`]. Use it inside `unsafe`.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),*)) => {{
        let driver = $driver;
        driver.check(stringify!($name), (driver.functions.$name)($($argument),*))
    }};
}
pub(crate) use call;

/// The initialised driver, on a machine with at least one GPU.
pub struct Driver {
    pub functions: Functions,
    /// The context that was last set for this thread. Remembering it saves most calls that set it.
    pub current_context: Cell<Handle>,
    pub gpu_count: u32,
    /// The major version of the newest CUDA that the driver runs.
    pub cuda_version: i32,
}

impl Driver {
    pub fn load() -> Result<Self, Error> {
        library::load("libcuda.so.1").map_err(Error::NoGpu)?;
        let functions =
            Functions::find().map_err(|cause| Error::Unusable(format!("libcuda: {cause}")))?;
        let mut driver = Self {
            functions,
            current_context: Cell::default(),
            gpu_count: 0,
            cuda_version: 0,
        };

        // SAFETY: `cuInit` takes no pointer.
        let status = unsafe { (driver.functions.cuInit)(0) };
        driver
            .check("cuInit", status)
            .map_err(|cause| match status {
                ERROR_NO_DEVICE | ERROR_STUB_LIBRARY => Error::NoGpu(cause),
                _ => Error::Unusable(cause),
            })?;

        let mut gpu_count = 0;
        let mut version = 0;
        // SAFETY: the calls only fill the two numbers.
        unsafe {
            call!(&driver, cuDeviceGetCount(&mut gpu_count)).map_err(Error::Unusable)?;
            call!(&driver, cuDriverGetVersion(&mut version)).map_err(Error::Unusable)?;
        }
        if gpu_count <= 0 {
            return Err(Error::NoGpu("the driver counts none".into()));
        }
        driver.gpu_count = gpu_count as u32;
        // The driver gives 1000 × major + 10 × minor.
        driver.cuda_version = version / 1000;
        Ok(driver)
    }

    /// Turns the status that `function` returned into a result.
    pub fn check(&self, function: &str, status: u32) -> DriverResult {
        if status == 0 {
            return Ok(());
        }
        let mut text = std::ptr::null();
        // SAFETY: the call only fills the pointer.
        unsafe { (self.functions.cuGetErrorString)(status, &mut text) };
        if text.is_null() {
            return Err(format!("{function}: error {status}"));
        }
        // SAFETY: for a status that it knows, the driver gives a static, terminated string.
        let cause = unsafe { CStr::from_ptr(text) };
        Err(format!("{function}: {}", cause.to_string_lossy()))
    }
}

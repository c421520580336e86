//! The functions of libcuda.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};

use super::library::{self, Handle, functions};
use crate::Error;

const NO_DEVICE: u32 = 100;
/// The toolkit's libcuda, which is only for linking.
const STUB: u32 = 34;

/// A place in the memory of any GPU, as all share one address space.
pub type Address = u64;
/// A failure names the call and its cause.
pub type Outcome<T = ()> = Result<T, String>;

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
    cuMemAlloc_v2(&mut Address, u64);
    cuMemFree_v2(Address);
    cuMemHostAlloc(&mut *mut c_void, usize, u32);
    cuMemcpyDtoH_v2(*mut c_void, Address, usize);
    cuMemcpyHtoDAsync_v2(Address, *const c_void, usize, Handle);
    cuMemcpyDtoDAsync_v2(Address, Address, u64, Handle);
    cuMemsetD8Async(Address, u8, u64, Handle);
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

/// Calls one of them.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),*)) => {{
        let driver = $driver;
        driver.outcome(stringify!($name), (driver.functions.$name)($($argument),*))
    }};
}
pub(super) use call;

pub struct Driver {
    pub functions: Functions,
    /// The thread's context.
    pub current: Cell<Handle>,
    pub gpus: u32,
    /// The major one of the newest CUDA that it runs.
    pub version: i32,
}

impl Driver {
    pub fn load() -> Result<Self, Error> {
        library::open("libcuda.so.1").map_err(Error::NoGpu)?;
        let functions =
            Functions::find().map_err(|it| Error::Unusable(format!("libcuda: {it}")))?;
        let it = Self {
            functions,
            current: Cell::default(),
            gpus: 0,
            version: 0,
        };
        let (mut gpus, mut version) = (0, 0);
        // SAFETY: they only fill the two numbers.
        unsafe {
            let status = (it.functions.cuInit)(0);
            let error = if [NO_DEVICE, STUB].contains(&status) {
                Error::NoGpu
            } else {
                Error::Unusable
            };
            it.outcome("cuInit", status).map_err(error)?;
            call!(&it, cuDeviceGetCount(&mut gpus)).map_err(Error::Unusable)?;
            call!(&it, cuDriverGetVersion(&mut version)).map_err(Error::Unusable)?;
        }
        if gpus <= 0 {
            return Err(Error::NoGpu("the driver counts none".into()));
        }
        Ok(Self {
            gpus: gpus as u32,
            version: version / 1000,
            ..it
        })
    }

    pub fn outcome(&self, call: &str, status: u32) -> Outcome {
        if status == 0 {
            return Ok(());
        }
        let mut text = std::ptr::null();
        // SAFETY: it gives a static string, or null for a status that it does not know.
        let cause = unsafe {
            (self.functions.cuGetErrorString)(status, &mut text);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy())
        };
        Err(format!(
            "{call}: {}",
            cause.unwrap_or_else(|| format!("error {status}").into())
        ))
    }
}

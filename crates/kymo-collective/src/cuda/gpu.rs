//! One GPU that is ready for collectives: its context, the kernels compiled for it, and the
//! allocation of its memory.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::rc::Rc;

use crate::cuda::compiler::Compiler;
use crate::cuda::driver::{DeviceAddress, Driver, DriverResult, call};
use crate::cuda::layout::{Alarm, Launch, Span, THREADS};
use crate::cuda::library::Handle;

// Values from cuda.h.
const ATTRIBUTE_MULTIPROCESSOR_COUNT: u32 = 16;
const ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: u32 = 75;
const ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: u32 = 76;
const HOST_ALLOC_PORTABLE_AND_MAPPED: u32 = 3;
const ERROR_PEER_ACCESS_ALREADY_ENABLED: u32 = 704;

/// A loaded kernel, whose one parameter has the type `T`.
#[derive(Clone, Copy)]
pub struct Kernel<T> {
    pub handle: Handle,
    parameter: PhantomData<T>,
}

impl<T> Kernel<T> {
    /// # Safety
    /// `module` must be loaded, and the kernel's parameter must have the layout of `T`.
    unsafe fn find(driver: &Driver, module: Handle, name: &CStr) -> DriverResult<Self> {
        let mut handle = Handle::default();
        // SAFETY: the name is terminated, and the module is the caller's promise.
        unsafe {
            call!(
                driver,
                cuModuleGetFunction(&mut handle, module, name.as_ptr())
            )?
        };
        Ok(Self {
            handle,
            parameter: PhantomData,
        })
    }
}

/// A GPU with the kernels loaded. Its context lasts as long as the process does, as ending a
/// context waits for the GPU without a timeout.
pub struct Gpu {
    driver: Rc<Driver>,
    context: Handle,
    /// The GPU's number and model, as the benchmark prints them.
    pub name: String,
    /// Takes the steps of a collective.
    pub steps: Kernel<Launch>,
    /// Writes the GPU's time to an address.
    pub clock: Kernel<DeviceAddress>,
    /// Writes test data.
    pub fill: Kernel<Span>,
    /// Compares memory with test data.
    pub count_wrong: Kernel<Span>,
    /// How many blocks of `steps` the GPU runs at once.
    pub resident_blocks: u32,
}

impl Gpu {
    /// Opens the `ordinal`th of the `count` GPUs that are used.
    pub fn open(
        driver: Rc<Driver>,
        compiler: &Compiler,
        ordinal: u32,
        count: u32,
    ) -> DriverResult<Self> {
        // SAFETY: the calls fill what they are lent, with handles that earlier ones gave. The code
        // is NVRTC's, and each kernel gets the parameter type that it has in the source.
        unsafe {
            let mut device = 0;
            call!(&driver, cuDeviceGet(&mut device, ordinal as i32))?;
            let mut model = [0; 256];
            call!(&driver, cuDeviceGetName(&mut model, 256, device))?;
            let model = CStr::from_bytes_until_nul(&model)
                .unwrap_or_default()
                .to_string_lossy();
            let attribute = |which| {
                let mut value = 0;
                call!(&driver, cuDeviceGetAttribute(&mut value, which, device)).map(|()| value)
            };

            let major = attribute(ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
            let minor = attribute(ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
            let code = compiler.compile(10 * major + minor, count)?;

            let mut context = Handle::default();
            call!(&driver, cuDevicePrimaryCtxRetain(&mut context, device))?;
            call!(&driver, cuCtxSetCurrent(context))?;
            driver.current_context.set(context);
            let mut module = Handle::default();
            call!(&driver, cuModuleLoadData(&mut module, code.as_ptr()))?;

            let steps = Kernel::find(&driver, module, c"kymo_steps")?;
            let mut blocks_each = 0;
            call!(
                &driver,
                cuOccupancyMaxActiveBlocksPerMultiprocessor(
                    &mut blocks_each,
                    steps.handle,
                    THREADS as i32,
                    0
                )
            )?;
            Ok(Self {
                context,
                name: format!("device {ordinal:2} {model}"),
                steps,
                clock: Kernel::find(&driver, module, c"kymo_clock")?,
                fill: Kernel::find(&driver, module, c"kymo_fill")?,
                count_wrong: Kernel::find(&driver, module, c"kymo_count_wrong")?,
                resident_blocks: (blocks_each * attribute(ATTRIBUTE_MULTIPROCESSOR_COUNT)?) as u32,
                driver,
            })
        }
    }

    /// Makes this GPU's context the thread's, and returns the driver for calls in that context.
    pub fn make_current(&self) -> DriverResult<&Driver> {
        if self.driver.current_context.get() != self.context {
            // SAFETY: the context is retained.
            unsafe { call!(&self.driver, cuCtxSetCurrent(self.context))? };
            self.driver.current_context.set(self.context);
        }
        Ok(&self.driver)
    }

    /// Lets this GPU's kernels use the memory of `peer`.
    pub fn enable_access_to(&self, peer: &Self) -> DriverResult {
        let driver = self.make_current()?;
        // SAFETY: both contexts are retained.
        match unsafe { (driver.functions.cuCtxEnablePeerAccess)(peer.context, 0) } {
            ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(()),
            status => driver.check("cuCtxEnablePeerAccess", status),
        }
    }

    pub fn free_bytes(&self) -> DriverResult<u64> {
        let mut free = 0;
        let mut total = 0;
        // SAFETY: the call only fills the two numbers.
        unsafe { call!(self.make_current()?, cuMemGetInfo_v2(&mut free, &mut total))? };
        Ok(free)
    }

    pub fn allocate(&self, bytes: u64) -> DriverResult<DeviceAddress> {
        let mut address = 0;
        // SAFETY: the call only fills the address.
        unsafe { call!(self.make_current()?, cuMemAlloc_v2(&mut address, bytes))? };
        Ok(address)
    }

    /// Frees an allocation. The driver waits without a timeout, so the GPU must be idle.
    pub fn free(&self, address: DeviceAddress) -> DriverResult {
        // SAFETY: the driver checks the address, and the host has no reference to such memory.
        unsafe { call!(self.make_current()?, cuMemFree_v2(address)) }
    }

    /// Reads words of the GPU's memory. The driver waits without a timeout, so the GPU must be
    /// idle.
    pub fn read<const N: usize>(&self, from: DeviceAddress) -> DriverResult<[u64; N]> {
        let mut words = [0u64; N];
        let to = words.as_mut_ptr().cast();
        // SAFETY: the call writes as many bytes as the words have.
        unsafe { call!(self.make_current()?, cuMemcpyDtoH_v2(to, from, 8 * N))? };
        Ok(words)
    }

    /// Allocates an alarm in host memory that every GPU sees at the same address.
    pub fn new_alarm(&self) -> DriverResult<&'static Alarm> {
        let driver = self.make_current()?;
        let mut start = std::ptr::null_mut();
        // SAFETY: the memory is aligned to a page and never freed, and zeros are a valid alarm.
        unsafe {
            call!(
                driver,
                cuMemHostAlloc(
                    &mut start,
                    size_of::<Alarm>(),
                    HOST_ALLOC_PORTABLE_AND_MAPPED
                )
            )?;
            start.cast::<Alarm>().write_bytes(0, 1);
            Ok(&*start.cast())
        }
    }
}

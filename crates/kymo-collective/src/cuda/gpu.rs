//! One GPU: its context, kernels and memory.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::rc::Rc;

use super::compiler::Compiler;
use super::driver::{Address, Driver, Outcome, call};
use super::layout::{Alarm, Launch, Span, THREADS};
use super::library::Handle;

const MULTIPROCESSORS: u32 = 16;
const MAJOR: u32 = 75;
const MINOR: u32 = 76;
const PORTABLE_AND_MAPPED: u32 = 3;
const PEER_ACCESS_ALREADY_ENABLED: u32 = 704;

/// `T` is its one parameter.
#[derive(Clone, Copy)]
pub struct Kernel<T>(pub Handle, PhantomData<T>);

/// Its context lasts as long as the process does, as ending one waits for the GPU without a timeout.
pub struct Gpu {
    driver: Rc<Driver>,
    context: Handle,
    pub name: String,
    pub steps: Kernel<Launch>,
    pub clock: Kernel<Address>,
    pub fill: Kernel<Span>,
    pub count_wrong: Kernel<Span>,
    /// How many blocks of `steps` it holds at once.
    pub capacity: u32,
}

impl Gpu {
    /// The `ordinal`th of the `count` that are used.
    pub fn open(
        driver: Rc<Driver>,
        compiler: &Compiler,
        ordinal: u32,
        count: u32,
    ) -> Outcome<Self> {
        let (mut device, mut name, mut blocks) = (0, [0; 256], 0);
        let [mut context, mut module] = [Handle::default(); 2];
        // SAFETY: the calls fill what they are lent, with handles that earlier ones gave. The code
        // is NVRTC's, and each kernel gets the type that it has in the source.
        unsafe {
            call!(&driver, cuDeviceGet(&mut device, ordinal as i32))?;
            call!(&driver, cuDeviceGetName(&mut name, 256, device))?;
            let attribute = |which| {
                let mut value = 0;
                call!(&driver, cuDeviceGetAttribute(&mut value, which, device)).map(|()| value)
            };
            let code = compiler.compile(10 * attribute(MAJOR)? + attribute(MINOR)?, count)?;
            call!(&driver, cuDevicePrimaryCtxRetain(&mut context, device))?;
            call!(&driver, cuCtxSetCurrent(context))?;
            driver.current.set(context);
            call!(&driver, cuModuleLoadData(&mut module, code.as_ptr()))?;
            let kernel = |name: &CStr| {
                let mut it = Handle::default();
                call!(&driver, cuModuleGetFunction(&mut it, module, name.as_ptr())).map(|()| it)
            };
            let (steps, threads) = (kernel(c"kymo_steps")?, THREADS as i32);
            call!(
                &driver,
                cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut blocks, steps, threads, 0)
            )?;
            let name = CStr::from_bytes_until_nul(&name)
                .unwrap_or_default()
                .to_string_lossy();
            Ok(Self {
                context,
                name: format!("device {ordinal:2} {name}"),
                steps: Kernel(steps, PhantomData),
                clock: Kernel(kernel(c"kymo_clock")?, PhantomData),
                fill: Kernel(kernel(c"kymo_fill")?, PhantomData),
                count_wrong: Kernel(kernel(c"kymo_count_wrong")?, PhantomData),
                capacity: (blocks * attribute(MULTIPROCESSORS)?) as u32,
                driver,
            })
        }
    }

    /// The driver, with this GPU's context current.
    pub fn enter(&self) -> Outcome<&Driver> {
        if self.driver.current.get() != self.context {
            // SAFETY: the context is retained.
            unsafe { call!(&self.driver, cuCtxSetCurrent(self.context))? };
            self.driver.current.set(self.context);
        }
        Ok(&self.driver)
    }

    /// Lets its kernels use the other's memory.
    pub fn reach(&self, other: &Self) -> Outcome {
        // SAFETY: both contexts are retained.
        match unsafe { (self.enter()?.functions.cuCtxEnablePeerAccess)(other.context, 0) } {
            PEER_ACCESS_ALREADY_ENABLED => Ok(()),
            status => self.driver.outcome("cuCtxEnablePeerAccess", status),
        }
    }

    pub fn free_bytes(&self) -> Outcome<u64> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: it only fills the two.
        unsafe { call!(self.enter()?, cuMemGetInfo_v2(&mut free, &mut total)).map(|()| free) }
    }

    pub fn allocate(&self, bytes: u64) -> Outcome<Address> {
        let mut address = 0;
        // SAFETY: it only fills the address.
        unsafe { call!(self.enter()?, cuMemAlloc_v2(&mut address, bytes)).map(|()| address) }
    }

    /// It waits for the GPU, which must therefore be idle.
    pub fn free(&self, address: Address) -> Outcome {
        // SAFETY: the driver checks the address, and the host has no reference to such memory.
        unsafe { call!(self.enter()?, cuMemFree_v2(address)) }
    }

    /// Likewise.
    pub fn read<const N: usize>(&self, from: Address) -> Outcome<[u64; N]> {
        let mut words = [0u64; N];
        // SAFETY: it writes as many bytes as the words have.
        unsafe {
            call!(
                self.enter()?,
                cuMemcpyDtoH_v2(words.as_mut_ptr().cast(), from, 8 * N)
            )?
        };
        Ok(words)
    }

    /// In memory of the host's that every GPU sees at the same address.
    pub fn new_alarm(&self) -> Outcome<&'static Alarm> {
        let mut start = std::ptr::null_mut();
        // SAFETY: the memory is aligned to a page and never freed, and zeros are a valid alarm.
        unsafe {
            call!(
                self.enter()?,
                cuMemHostAlloc(&mut start, size_of::<Alarm>(), PORTABLE_AND_MAPPED)
            )?;
            start.cast::<Alarm>().write_bytes(0, 1);
            Ok(&*start.cast())
        }
    }
}

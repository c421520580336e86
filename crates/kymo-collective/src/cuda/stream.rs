//! A CUDA stream: a queue of copies and kernels that a GPU does in order, while the host goes on.
//! Each *rank*, which is one participant in a collective operation, has one. Progress is followed
//! by *marks*, which are CUDA events, as the driver's own ways to wait have no timeout.

use std::cell::Cell;
use std::rc::Rc;

use crate::cuda::driver::{DeviceAddress, Driver, DriverResult, call};
use crate::cuda::gpu::{Gpu, Kernel};
use crate::cuda::layout::{Launch, THREADS};
use crate::cuda::library::Handle;
use crate::error::Error;

// Values from cuda.h.
const STREAM_NON_BLOCKING: u32 = 1;
const EVENT_DISABLE_TIMING: u32 = 2;
const CAPTURE_MODE_RELAXED: u32 = 2;
const ERROR_NOT_READY: u32 = 600;

/// The stream of one rank.
pub struct Stream {
    /// The rank that errors of this stream name.
    pub rank: u32,
    pub gpu: Rc<Gpu>,
    handle: Handle,
    mark: Handle,
    pub calls_since_mark: Cell<u32>,
}

impl Stream {
    pub fn new(rank: u32, gpu: Rc<Gpu>) -> DriverResult<Self> {
        let mut handle = Handle::default();
        let mut mark = Handle::default();
        let driver = gpu.make_current()?;
        // SAFETY: the calls only fill the handles.
        unsafe {
            call!(driver, cuStreamCreate(&mut handle, STREAM_NON_BLOCKING))?;
            call!(driver, cuEventCreate(&mut mark, EVENT_DISABLE_TIMING))?;
        }
        Ok(Self {
            rank,
            gpu,
            handle,
            mark,
            calls_since_mark: Cell::new(0),
        })
    }

    /// Makes a failed driver call a failure of this stream's rank.
    pub fn blame<T>(&self, result: DriverResult<T>) -> Result<T, Error> {
        result.map_err(|cause| Error::Failed {
            rank: self.rank,
            cause,
        })
    }

    fn enqueue(&self, work: impl FnOnce(&Driver) -> DriverResult) -> Result<(), Error> {
        self.calls_since_mark
            .update(|calls| calls.saturating_add(1));
        self.blame(self.gpu.make_current().and_then(work))
    }

    /// Enqueues a copy within or between GPUs, by a copy engine.
    pub fn copy(&self, to: DeviceAddress, from: DeviceAddress, bytes: u64) -> Result<(), Error> {
        // SAFETY: the stream is alive, and the host has no reference to a GPU's memory.
        self.enqueue(|driver| unsafe {
            call!(driver, cuMemcpyDtoDAsync_v2(to, from, bytes, self.handle))
        })
    }

    /// Enqueues the zeroing of some bytes.
    pub fn clear(&self, start: DeviceAddress, bytes: u64) -> Result<(), Error> {
        // SAFETY: the stream is alive, and the host has no reference to a GPU's memory.
        self.enqueue(|driver| unsafe {
            call!(driver, cuMemsetD8Async(start, 0, bytes, self.handle))
        })
    }

    /// Enqueues a copy from the host.
    pub fn upload<T: Copy>(&self, to: DeviceAddress, values: &[T]) -> Result<(), Error> {
        let from = values.as_ptr().cast();
        let bytes = size_of_val(values);
        // SAFETY: host memory that is not pinned has been read when the call returns.
        self.enqueue(|driver| unsafe {
            call!(driver, cuMemcpyHtoDAsync_v2(to, from, bytes, self.handle))
        })
    }

    /// Enqueues a kernel with a one-dimensional grid.
    pub fn launch<T>(
        &self,
        kernel: Kernel<T>,
        blocks: u32,
        threads: u32,
        argument: T,
    ) -> Result<(), Error> {
        let arguments = (&raw const argument).cast();
        // SAFETY: the argument has the kernel's type, and is copied during the call.
        self.enqueue(|driver| unsafe {
            call!(
                driver,
                cuLaunchKernel(
                    kernel.handle,
                    blocks,
                    1,
                    1,
                    threads,
                    1,
                    1,
                    0,
                    self.handle,
                    &arguments,
                    0
                )
            )
        })
    }

    /// Enqueues the kernel `steps` with a block for each lane of each rank. The driver promises
    /// that all these blocks run at once, so they may wait for each other.
    pub fn launch_cooperative(
        &self,
        lanes: u32,
        ranks: u32,
        argument: Launch,
    ) -> Result<(), Error> {
        let kernel = self.gpu.steps.handle;
        let arguments = (&raw const argument).cast();
        // SAFETY: the argument has the kernel's type, and is copied during the call.
        self.enqueue(|driver| unsafe {
            call!(
                driver,
                cuLaunchCooperativeKernel(
                    kernel,
                    lanes,
                    ranks,
                    1,
                    THREADS,
                    1,
                    1,
                    0,
                    self.handle,
                    &arguments
                )
            )
        })
    }

    /// Marks the end of the work so far, in the place of the last mark.
    pub fn mark(&self) -> Result<(), Error> {
        // SAFETY: the event and the stream are alive.
        self.enqueue(|driver| unsafe { call!(driver, cuEventRecord(self.mark, self.handle)) })?;
        self.calls_since_mark.set(0);
        Ok(())
    }

    /// Whether all work before the last mark is done.
    pub fn has_reached_mark(&self) -> Result<bool, Error> {
        let driver = self.blame(self.gpu.make_current())?;
        // SAFETY: the event is alive.
        let status = unsafe { (driver.functions.cuEventQuery)(self.mark) };
        if status == ERROR_NOT_READY {
            return Ok(false);
        }
        self.blame(driver.check("cuEventQuery", status))?;
        Ok(true)
    }

    /// From here to [`Self::end_capture`], enqueued work is recorded in a graph and not done.
    pub fn begin_capture(&self) -> Result<(), Error> {
        // SAFETY: the stream is alive.
        self.enqueue(|driver| unsafe {
            call!(
                driver,
                cuStreamBeginCapture_v2(self.handle, CAPTURE_MODE_RELAXED)
            )
        })
    }

    /// Returns the work since [`Self::begin_capture`], ready to be launched.
    pub fn end_capture(&self) -> Result<Graph<'_>, Error> {
        let mut captured = Handle::default();
        let mut executable = Handle::default();
        // SAFETY: each handle comes from the call before, and the second does not need the first.
        self.enqueue(|driver| unsafe {
            call!(driver, cuStreamEndCapture(self.handle, &mut captured))?;
            call!(
                driver,
                cuGraphInstantiateWithFlags(&mut executable, captured, 0)
            )?;
            call!(driver, cuGraphDestroy(captured))
        })?;
        Ok(Graph {
            stream: self,
            executable,
        })
    }
}

/// A CUDA graph: recorded work that one call enqueues on the stream that it was recorded on.
pub struct Graph<'a> {
    stream: &'a Stream,
    executable: Handle,
}

impl Graph<'_> {
    pub fn launch(&self) -> Result<(), Error> {
        // SAFETY: the graph and the stream are alive.
        self.stream.enqueue(|driver| unsafe {
            call!(driver, cuGraphLaunch(self.executable, self.stream.handle))
        })
    }
}

impl Drop for Graph<'_> {
    fn drop(&mut self) {
        if let Ok(driver) = self.stream.gpu.make_current() {
            // SAFETY: nothing uses the handle again, and the driver lets launches under way finish.
            let _ = unsafe { call!(driver, cuGraphExecDestroy(self.executable)) };
        }
    }
}

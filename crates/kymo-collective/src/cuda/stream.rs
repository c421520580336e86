//! Work that a GPU does in order, while the host goes on.

use std::cell::Cell;
use std::rc::Rc;

use super::driver::{Address, Driver, Outcome, call};
use super::gpu::{Gpu, Kernel};
use super::layout::{Launch, THREADS};
use super::library::Handle;
use crate::Error;

const NON_BLOCKING: u32 = 1;
const WITHOUT_TIMING: u32 = 2;
const RELAXED_CAPTURE: u32 = 2;
const NOT_READY: u32 = 600;

/// One rank's, which its errors name.
pub struct Stream {
    pub rank: u32,
    pub gpu: Rc<Gpu>,
    handle: Handle,
    event: Handle,
    /// Those that enqueued work since the last mark.
    pub calls: Cell<u32>,
}

/// Work that was recorded and not done.
pub struct Graph<'a>(&'a Stream, Handle);

impl Stream {
    pub fn new(rank: u32, gpu: Rc<Gpu>) -> Outcome<Self> {
        let [mut handle, mut event] = [Handle::default(); 2];
        // SAFETY: they only fill the handles.
        unsafe {
            call!(gpu.enter()?, cuStreamCreate(&mut handle, NON_BLOCKING))?;
            call!(gpu.enter()?, cuEventCreate(&mut event, WITHOUT_TIMING))?;
        }
        Ok(Self {
            rank,
            gpu,
            handle,
            event,
            calls: Cell::new(0),
        })
    }

    pub fn blame<T>(&self, outcome: Outcome<T>) -> Result<T, Error> {
        outcome.map_err(|it| Error::Failed(self.rank, it))
    }

    fn enqueue(&self, work: impl FnOnce(&Driver) -> Outcome) -> Result<(), Error> {
        self.calls.update(|it| it.saturating_add(1));
        self.blame(self.gpu.enter().and_then(work))
    }

    pub fn copy(&self, to: Address, from: Address, bytes: u64) -> Result<(), Error> {
        // SAFETY: the stream is alive, and the host has no reference to a GPU's memory.
        self.enqueue(|it| unsafe { call!(it, cuMemcpyDtoDAsync_v2(to, from, bytes, self.handle)) })
    }

    pub fn clear(&self, start: Address, bytes: u64) -> Result<(), Error> {
        // SAFETY: the same.
        self.enqueue(|it| unsafe { call!(it, cuMemsetD8Async(start, 0, bytes, self.handle)) })
    }

    pub fn upload<T: Copy>(&self, to: Address, values: &[T]) -> Result<(), Error> {
        let (from, bytes) = (values.as_ptr().cast(), size_of_val(values));
        // SAFETY: memory that is not pinned has been read when the call returns.
        self.enqueue(|it| unsafe { call!(it, cuMemcpyHtoDAsync_v2(to, from, bytes, self.handle)) })
    }

    pub fn launch<T>(
        &self,
        kernel: Kernel<T>,
        [blocks, threads]: [u32; 2],
        argument: T,
    ) -> Result<(), Error> {
        let list = (&raw const argument).cast();
        // SAFETY: the argument has the kernel's type, and is copied during the call.
        self.enqueue(|it| unsafe {
            call!(
                it,
                cuLaunchKernel(
                    kernel.0,
                    blocks,
                    1,
                    1,
                    threads,
                    1,
                    1,
                    0,
                    self.handle,
                    &list,
                    0
                )
            )
        })
    }

    /// The driver promises that all these blocks run at once, so they may wait for each other.
    pub fn launch_together(&self, [lanes, ranks]: [u32; 2], argument: Launch) -> Result<(), Error> {
        let (kernel, list) = (self.gpu.steps.0, (&raw const argument).cast());
        // SAFETY: the same.
        self.enqueue(|it| unsafe {
            call!(
                it,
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
                    &list
                )
            )
        })
    }

    /// Marks the end of the work so far, in the place of the last mark.
    pub fn mark(&self) -> Result<(), Error> {
        // SAFETY: both are alive.
        self.enqueue(|it| unsafe { call!(it, cuEventRecord(self.event, self.handle)) })?;
        self.calls.set(0);
        Ok(())
    }

    pub fn has_reached_mark(&self) -> Result<bool, Error> {
        // SAFETY: the event is alive.
        let ask = |it: &Driver| match unsafe { (it.functions.cuEventQuery)(self.event) } {
            NOT_READY => Ok(false),
            status => it.outcome("cuEventQuery", status).map(|()| true),
        };
        self.blame(self.gpu.enter().and_then(ask))
    }

    pub fn begin_graph(&self) -> Result<(), Error> {
        // SAFETY: the stream is alive.
        self.enqueue(|it| unsafe {
            call!(it, cuStreamBeginCapture_v2(self.handle, RELAXED_CAPTURE))
        })
    }

    pub fn end_graph(&self) -> Result<Graph<'_>, Error> {
        let [mut recorded, mut runnable] = [Handle::default(); 2];
        // SAFETY: each handle comes from the call before, and the second does not need the first.
        self.enqueue(|it| unsafe {
            call!(it, cuStreamEndCapture(self.handle, &mut recorded))?;
            call!(it, cuGraphInstantiateWithFlags(&mut runnable, recorded, 0))?;
            call!(it, cuGraphDestroy(recorded))
        })?;
        Ok(Graph(self, runnable))
    }
}

impl Graph<'_> {
    pub fn launch(&self) -> Result<(), Error> {
        // SAFETY: both are alive.
        self.0
            .enqueue(|it| unsafe { call!(it, cuGraphLaunch(self.1, self.0.handle)) })
    }
}

impl Drop for Graph<'_> {
    fn drop(&mut self) {
        // SAFETY: nothing uses the handle again, and the driver lets launches under way finish.
        let _ = self
            .0
            .gpu
            .enter()
            .and_then(|it| unsafe { call!(it, cuGraphExecDestroy(self.1)) });
    }
}

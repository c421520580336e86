//! The traits through which a *replay*, which is one pass over a stored run, shows its events to a
//! reader.

use std::io;

use crate::{
    Arguments, CollectiveEvent, GpuEvent, NameId, Nanos, Note, PcSample, ProcessId, Reading,
    Region, Sample, StateSpan, ThreadId,
};

/// Receives what was seen of a program from outside.
pub trait Observer {
    /// A sample. Those of one thread come in order.
    fn sample(&mut self, _: &Sample) {}
    /// A thread's state. Those of one thread come in order, and do not overlap.
    fn span(&mut self, _: &StateSpan) {}
    /// A counter's reading. Those of one counter and owner come in order.
    fn reading(&mut self, _: &Reading) {}
    /// Follows each chunk. An error ends the replay.
    fn checkpoint(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Receives events. Each thread's regions come in order and balanced; threads come interleaved.
pub trait Visitor: Observer {
    /// Whether the visitor wants regions and GPU work. If not, they are not even read.
    const READS_REGIONS: bool = true;

    /// What the visitor keeps for a thread. It is dropped, and later made anew, between regions.
    type Thread;

    /// What it keeps for an open region. The default stands for the parent of the outermost.
    type Frame: Copy + Default;

    /// Makes the state for a thread that has no open region.
    fn thread(&mut self, id: ThreadId) -> Self::Thread;
    /// A region begins.
    fn enter(
        &mut self,
        thread: &mut Self::Thread,
        parent: Self::Frame,
        name: NameId,
        time: Nanos,
        is_call: bool,
    ) -> Self::Frame;
    /// The innermost region ends.
    fn exit(
        &mut self,
        thread: &mut Self::Thread,
        parent: Self::Frame,
        frame: Self::Frame,
        region: Region,
    );
    /// Tells by how much one of [`crate::Run::region_metrics`] rose in the region that is about to
    /// end.
    fn measure(&mut self, _: &mut Self::Thread, _metric: usize, _increase: u64) {}
    /// A note on the innermost region.
    fn note(&mut self, _: &mut Self::Thread, _: Self::Frame, _: Note) {}
    /// Whether the visitor wants this GPU event, which comes next if so.
    fn admits(&mut self, _: ProcessId, _: &GpuEvent) -> bool {
        true
    }
    /// The arguments of the call that comes next, or the counters of the dispatch.
    fn arguments(&mut self, _: Arguments) {}
    /// GPU work, a call that starts some, or a marked range.
    fn gpu(&mut self, process: ProcessId, event: &GpuEvent);
    /// An instruction that a device was running.
    fn pc_sample(&mut self, _: ProcessId, _: &PcSample) {}
    /// A call of NCCL or RCCL, or a kernel that carried one. A process's calls come in order.
    fn collective(&mut self, _: ProcessId, _: &CollectiveEvent) {}
}

/// An observer, as a visitor that wants nothing else.
pub struct Only<'a, O>(pub &'a mut O);

impl<O: Observer> Observer for Only<'_, O> {
    fn sample(&mut self, sample: &Sample) {
        self.0.sample(sample);
    }

    fn span(&mut self, span: &StateSpan) {
        self.0.span(span);
    }

    fn reading(&mut self, reading: &Reading) {
        self.0.reading(reading);
    }

    fn checkpoint(&mut self) -> io::Result<()> {
        self.0.checkpoint()
    }
}

impl<O: Observer> Visitor for Only<'_, O> {
    const READS_REGIONS: bool = false;
    type Thread = ();
    type Frame = ();

    fn thread(&mut self, _: ThreadId) {}
    fn enter(&mut self, (): &mut (), (): (), _: NameId, _: Nanos, _: bool) {}
    fn exit(&mut self, (): &mut (), (): (), (): (), _: Region) {}
    fn gpu(&mut self, _: ProcessId, _: &GpuEvent) {}
}

//! Where every vendor's events go, to be linked with each other and with marked ranges.

use kymo_store::{GpuEvent, GpuStream, PartWriter, PcStream, ProcessId};

use crate::Context;
use crate::collectives::Collectives;
use crate::counts::Counts;
use crate::launches::{Launches, Values};
use crate::markers::Markers;
use crate::memory::MemoryInUse;

/// Those of one process.
pub struct Events {
    pub process: ProcessId,
    pub stream: GpuStream,
    pub launches: Launches,
    pub markers: Markers,
    pub collectives: Collectives,
    pub memory: MemoryInUse,
    pub counts: Counts,
    pub samples: PcStream,
    /// Work that came without times.
    pub unfinished: u64,
}

impl Events {
    pub fn new(process: ProcessId) -> Self {
        let (launches, markers, memory, counts, unfinished) = Default::default();
        let (stream, samples) = (GpuStream::new(process), PcStream::new(process));
        let collectives = Collectives::new(process);
        Self {
            process,
            stream,
            launches,
            markers,
            collectives,
            memory,
            counts,
            samples,
            unfinished,
        }
    }

    pub fn call(
        &mut self,
        mut event: GpuEvent,
        tid: u32,
        arguments: Values,
        context: &mut impl Context,
    ) {
        let (thread, part) = (context.thread(tid, event.start.0), context.part());
        event.origin.thread = Some(thread);
        self.launches
            .add_call(&event, self.markers.open_at(thread, event.start.0));
        if part.gate().admits(event.start) {
            self.stream.push_with(
                &event,
                arguments.as_ref().map(|(id, values)| (*id, &values[..])),
                part,
            );
        }
    }

    pub fn work(&mut self, event: GpuEvent, part: &mut PartWriter) {
        self.counts.add(None, event, true, part);
    }

    /// Links the work that has its counts, or needs none.
    pub fn advance(&mut self, part: &mut PartWriter) {
        for (event, counts) in self.counts.ready.drain(..) {
            self.launches
                .add(event, counts, &mut self.stream, &mut self.collectives, part);
        }
    }

    pub fn flush(&mut self, part: &mut PartWriter) {
        self.counts.flush(false, part);
        self.advance(part);
        self.samples.flush(part);
        self.launches
            .flush(false, &mut self.stream, &mut self.collectives, part);
        self.markers.forget_idle();
        self.stream.flush(part);
        self.collectives.flush(part);
        self.memory.flush(part);
    }

    /// Writes the rest, and the gaps.
    pub fn finish(mut self, time: u64, part: &mut PartWriter) {
        self.counts.flush(true, part);
        self.advance(part);
        self.launches
            .flush(true, &mut self.stream, &mut self.collectives, part);
        self.collectives.finish(part);
        self.markers.finish(time, &mut self.stream, part);
        self.flush(part);
        let Launches {
            unlinked,
            shifted,
            largest_shift,
            ..
        } = self.launches;
        let shift = format!(
            "GPU operations seemed to start before their launch, and were moved later by at most \
             {largest_shift} ns. Their durations are unchanged"
        );
        let gaps = [
            (
                self.unfinished,
                "GPU operations had not finished when their recording ended, so they have no times. Synchronise before exiting",
            ),
            (
                unlinked,
                "GPU operations have no recorded call that launched them",
            ),
            (shifted, &shift),
            (
                self.collectives.untied_kernels,
                "kernels of NCCL or RCCL are tied to no collective, and do not align clocks. That takes the library's own markers, and one communicator at a time in a group or in the background",
            ),
            (
                self.markers.unbalanced,
                "pop(s) of marked ranges had no push, and are ignored. Check that they balance",
            ),
            (
                self.markers.overflowed,
                "marked ranges are unnamed or left out: there are too many names, over 256 inside each other, or too many that never end",
            ),
        ];
        for (count, text) in gaps.into_iter().filter(|(count, _)| *count > 0) {
            part.gap(format!("{count} {text}"));
        }
    }
}

//! Shows a visitor the events of a host whose clock is not the run's.

use std::io;

use crate::{
    Alignment, Arguments, CollectiveEvent, GpuEvent, NameId, Nanos, Note, Observer, PcSample,
    ProcessId, Reading, Region, Sample, StateSpan, ThreadId, Visitor,
};

/// A visitor that moves all times onto the run's clock, and passes the events on.
pub struct Shifted<'a, V> {
    pub visitor: &'a mut V,
    pub clock: &'a Alignment,
}

impl<V> Shifted<'_, V> {
    fn moved(&self, event: &GpuEvent) -> GpuEvent {
        GpuEvent {
            start: self.clock.run_time(event.start),
            end: self.clock.run_time(event.end),
            ..*event
        }
    }
}

impl<V: Visitor> Observer for Shifted<'_, V> {
    fn sample(&mut self, sample: &Sample) {
        self.visitor.sample(&Sample {
            time: self.clock.run_time(sample.time),
            ..*sample
        });
    }

    fn span(&mut self, span: &StateSpan) {
        self.visitor.span(&StateSpan {
            start: self.clock.run_time(span.start),
            end: self.clock.run_time(span.end),
            ..*span
        });
    }

    fn reading(&mut self, reading: &Reading) {
        self.visitor.reading(&Reading {
            time: self.clock.run_time(reading.time),
            ..*reading
        });
    }

    fn checkpoint(&mut self) -> io::Result<()> {
        self.visitor.checkpoint()
    }
}

impl<V: Visitor> Visitor for Shifted<'_, V> {
    const READS_REGIONS: bool = V::READS_REGIONS;
    type Thread = V::Thread;
    type Frame = V::Frame;

    fn thread(&mut self, id: ThreadId) -> V::Thread {
        self.visitor.thread(id)
    }

    fn enter(
        &mut self,
        thread: &mut V::Thread,
        parent: V::Frame,
        name: NameId,
        time: Nanos,
        is_call: bool,
    ) -> V::Frame {
        let time = self.clock.run_time(time);
        self.visitor.enter(thread, parent, name, time, is_call)
    }

    fn exit(&mut self, thread: &mut V::Thread, parent: V::Frame, frame: V::Frame, region: Region) {
        let moved = Region {
            start: self.clock.run_time(region.start),
            end: self.clock.run_time(region.end),
            ..region
        };
        self.visitor.exit(thread, parent, frame, moved);
    }

    fn measure(&mut self, thread: &mut V::Thread, metric: usize, increase: u64) {
        self.visitor.measure(thread, metric, increase);
    }

    fn note(&mut self, thread: &mut V::Thread, frame: V::Frame, note: Note) {
        self.visitor.note(thread, frame, note);
    }

    fn admits(&mut self, process: ProcessId, event: &GpuEvent) -> bool {
        self.visitor.admits(process, &self.moved(event))
    }

    fn arguments(&mut self, arguments: Arguments) {
        self.visitor.arguments(arguments);
    }

    fn pc_sample(&mut self, process: ProcessId, sample: &PcSample) {
        self.visitor.pc_sample(
            process,
            &PcSample {
                time: self.clock.run_time(sample.time),
                ..*sample
            },
        );
    }

    fn collective(&mut self, process: ProcessId, event: &CollectiveEvent) {
        let moved = CollectiveEvent {
            start: self.clock.run_time(event.start),
            end: self.clock.run_time(event.end),
            ..*event
        };
        self.visitor.collective(process, &moved);
    }

    fn gpu(&mut self, process: ProcessId, event: &GpuEvent) {
        self.visitor.gpu(process, &self.moved(event));
    }
}

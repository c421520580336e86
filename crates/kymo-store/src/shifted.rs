//! Shows a visitor the events of a host whose clock is not the run's.

use std::io;

use crate::*;

pub struct Shifted<'a, V> {
    pub visitor: &'a mut V,
    pub clock: &'a Alignment,
}

impl<V> Shifted<'_, V> {
    fn moved(&self, it: &GpuEvent) -> GpuEvent {
        GpuEvent {
            start: self.clock.run_time(it.start),
            end: self.clock.run_time(it.end),
            ..*it
        }
    }
}

impl<V: Visitor> Observer for Shifted<'_, V> {
    fn sample(&mut self, it: &Sample) {
        self.visitor.sample(&Sample {
            time: self.clock.run_time(it.time),
            ..*it
        });
    }

    fn span(&mut self, it: &StateSpan) {
        self.visitor.span(&StateSpan {
            start: self.clock.run_time(it.start),
            end: self.clock.run_time(it.end),
            ..*it
        });
    }

    fn reading(&mut self, it: &Reading) {
        self.visitor.reading(&Reading {
            time: self.clock.run_time(it.time),
            ..*it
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
        Nanos(time): Nanos,
        is_call: bool,
    ) -> V::Frame {
        self.visitor.enter(
            thread,
            parent,
            name,
            Nanos(self.clock.run_time(Nanos(time)).0),
            is_call,
        )
    }

    fn exit(&mut self, thread: &mut V::Thread, parent: V::Frame, frame: V::Frame, it: Region) {
        let [start, end] = [it.start.0, it.end.0].map(|time| self.clock.run_time(Nanos(time)).0);
        self.visitor.exit(
            thread,
            parent,
            frame,
            Region {
                start: Nanos(start),
                end: Nanos(end),
                ..it
            },
        );
    }

    fn measure(&mut self, thread: &mut V::Thread, metric: usize, increase: u64) {
        self.visitor.measure(thread, metric, increase);
    }

    fn note(&mut self, thread: &mut V::Thread, frame: V::Frame, note: Note) {
        self.visitor.note(thread, frame, note);
    }

    fn admits(&mut self, process: ProcessId, it: &GpuEvent) -> bool {
        self.visitor.admits(process, &self.moved(it))
    }

    fn arguments(&mut self, arguments: Arguments) {
        self.visitor.arguments(arguments);
    }

    fn pc_sample(&mut self, process: ProcessId, it: &PcSample) {
        self.visitor.pc_sample(
            process,
            &PcSample {
                time: self.clock.run_time(it.time),
                ..*it
            },
        );
    }

    fn collective(&mut self, process: ProcessId, event: &CollectiveEvent) {
        let (start, end) = (
            self.clock.run_time(event.start).0,
            self.clock.run_time(event.end).0,
        );
        self.visitor.collective(
            process,
            &CollectiveEvent {
                start: Nanos(start),
                end: Nanos(end),
                ..*event
            },
        );
    }

    fn gpu(&mut self, process: ProcessId, it: &GpuEvent) {
        self.visitor.gpu(process, &self.moved(it));
    }
}

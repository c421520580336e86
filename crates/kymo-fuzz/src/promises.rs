//! What reports and exports rely on, once a run has been opened.

use std::path::Path;

use kymo_export::Format;
use kymo_store::{
    GpuEvent, NameId, Nanos, Observer, ProcessId, Reading, Region, Result, Run, Sample, StateSpan,
    ThreadId, TimeRange, Visitor,
};

struct Checker<'a> {
    run: &'a Run,
    events: u64,
}

impl Checker<'_> {
    fn count(&mut self, is_right: bool) {
        assert!(is_right);
        self.events += 1;
    }

    fn has_thread(&self, id: ThreadId) -> bool {
        id.index() < self.run.threads.len()
    }
}

impl Observer for Checker<'_> {
    fn sample(&mut self, sample: &Sample) {
        self.count(self.has_thread(sample.thread));
    }

    fn span(&mut self, span: &StateSpan) {
        self.count(self.has_thread(span.thread) && span.start.0 <= span.end.0);
    }

    fn reading(&mut self, reading: &Reading) {
        self.count(reading.counter.index() < self.run.counters.len());
    }
}

impl Visitor for Checker<'_> {
    type Thread = ();
    /// A region's start.
    type Frame = u64;

    fn thread(&mut self, id: ThreadId) {
        assert!(self.has_thread(id));
    }

    fn enter(
        &mut self,
        (): &mut (),
        parent: u64,
        name: NameId,
        Nanos(time): Nanos,
        _: bool,
    ) -> u64 {
        assert!(parent <= time && name.index() < self.run.names.len());
        time
    }

    fn exit(&mut self, (): &mut (), _: u64, start: u64, region: Region) {
        self.count(start == region.start.0 && start <= region.end.0);
    }

    fn gpu(&mut self, process: ProcessId, event: &GpuEvent) {
        self.count(process.index() < self.run.processes.len() && event.start.0 <= event.end.0);
    }
}

/// Returns the number of events. An export then follows every id.
pub fn check(path: &Path) -> Result<u64> {
    let run = Run::open(&[path])?;
    let mut checker = Checker {
        run: &run,
        events: 0,
    };
    run.replay(TimeRange::ALL, &mut checker, &mut |_| ())?;
    kymo_export::export(
        &run,
        TimeRange::ALL,
        Format::Perfetto,
        &path.join("export"),
        &mut |_| (),
    )?;
    Ok(checker.events)
}

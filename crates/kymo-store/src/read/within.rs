//! Narrows a *replay*, which is one pass over a stored run, to many ranges of time, such as the
//! instances of one region.

use std::io;

use rustc_hash::FxHashMap;

use crate::{
    Arguments, CollectiveEvent, Ending, GpuEvent, NameId, Nanos, Note, Observer, Owner, PcSample,
    ProcessId, Reading, Region, Run, Sample, StateSpan, ThreadId, TimeRange, TimeRangeSet, Visitor,
    Work,
};

/// At least this many GPU launches are remembered, for the work that follows them.
const LAUNCHES: usize = 1 << 17;

/// The times that are read of each process. One that has no range of its own gets those of all
/// others.
pub struct TimeFilter {
    own: FxHashMap<ProcessId, TimeRangeSet>,
    all: TimeRangeSet,
}

impl TimeFilter {
    /// The filter with these ranges for each process that has any.
    pub fn new(own: FxHashMap<ProcessId, Vec<TimeRange>>) -> Self {
        let all = TimeRangeSet::new(own.values().flatten().copied().collect());
        Self {
            own: own
                .into_iter()
                .map(|(id, ranges)| (id, TimeRangeSet::new(ranges)))
                .collect(),
            all,
        }
    }

    /// The ranges of a process, or of all.
    pub fn of(&self, process: Option<ProcessId>) -> &TimeRangeSet {
        process
            .and_then(|id| self.own.get(&id))
            .unwrap_or(&self.all)
    }
}

/// A visitor that cuts events to the filter's ranges, and passes them on.
pub(crate) struct Clipped<'a, V> {
    visitor: &'a mut V,
    run: &'a Run,
    within: &'a TimeFilter,
    /// Whether each GPU launch was inside, by process and correlation id. When the newer ones grow too
    /// many, they replace the older.
    newer_launches: FxHashMap<(ProcessId, u64), bool>,
    older_launches: FxHashMap<(ProcessId, u64), bool>,
}

/// A region that is open, with the start that it is shown with now.
#[derive(Clone, Copy)]
struct ShownRegion<F> {
    /// What the inner visitor keeps for the region.
    frame: F,
    region: Region,
}

/// What the inner visitor keeps for the innermost of these regions.
fn innermost<F: Copy + Default>(open: &[ShownRegion<F>]) -> F {
    open.last().map(|shown| shown.frame).unwrap_or_default()
}

/// The state of one thread in such a visitor.
pub(crate) struct ClippedThread<'a, V: Visitor> {
    inner: V::Thread,
    /// The current range, and those after it.
    coming: &'a [TimeRange],
    is_inside: bool,
    open: Vec<ShownRegion<V::Frame>>,
}

impl<'a, V: Visitor> Clipped<'a, V> {
    pub fn new(visitor: &'a mut V, run: &'a Run, within: &'a TimeFilter) -> Self {
        Self {
            visitor,
            run,
            within,
            newer_launches: FxHashMap::default(),
            older_launches: FxHashMap::default(),
        }
    }

    fn of_thread(&self, id: ThreadId) -> &'a TimeRangeSet {
        self.within.of(Some(self.run.threads[id.index()].process))
    }

    /// Passes the starts and ends of ranges up to `time`. A range that ends just then stays open for an exit.
    fn advance(&mut self, thread: &mut ClippedThread<V>, time: Nanos, is_exit: bool) {
        if thread.open.is_empty() {
            let passed = thread.coming.partition_point(|range| range.to <= time);
            thread.coming = &thread.coming[passed..];
            thread.is_inside = false;
        }
        let is_ahead = |edge: Nanos| edge > time || (is_exit && edge == time);
        while let Some(&range) = thread.coming.first() {
            if !thread.is_inside {
                if is_ahead(range.from) {
                    return;
                }
                self.enter_range(thread, range.from);
            }
            if is_ahead(range.to) {
                return;
            }
            self.leave_range(thread, range.to);
        }
    }

    /// Enters a thread's open regions, where a range begins.
    fn enter_range(&mut self, thread: &mut ClippedThread<V>, from: Nanos) {
        let mut parent = V::Frame::default();
        for ShownRegion { frame, region } in &mut thread.open {
            region.is_call &= region.start >= from;
            region.start = from;
            *frame =
                self.visitor
                    .enter(&mut thread.inner, parent, region.name, from, region.is_call);
            parent = *frame;
        }
        thread.is_inside = true;
    }

    /// Suspends a thread's open regions, where a range ends.
    fn leave_range(&mut self, thread: &mut ClippedThread<V>, to: Nanos) {
        for (depth, shown) in thread.open.iter().enumerate().rev() {
            let slice = Region {
                end: to,
                ending: Ending::Suspended,
                ..shown.region
            };
            let parent = innermost(&thread.open[..depth]);
            self.visitor
                .exit(&mut thread.inner, parent, shown.frame, slice);
        }
        thread.coming = &thread.coming[1..];
        thread.is_inside = false;
    }
}

impl<V: Visitor> Observer for Clipped<'_, V> {
    fn sample(&mut self, sample: &Sample) {
        if self.of_thread(sample.thread).contains(sample.time) {
            self.visitor.sample(sample);
        }
    }

    fn span(&mut self, span: &StateSpan) {
        let ranges = self.of_thread(span.thread).after(span.start);
        for own in ranges.iter().take_while(|own| own.from < span.end) {
            self.visitor.span(&StateSpan {
                start: span.start.max(own.from),
                end: span.end.min(own.to),
                ..*span
            });
        }
    }

    fn reading(&mut self, reading: &Reading) {
        let stretches = match reading.owner {
            Owner::Thread(id) => self.of_thread(id),
            Owner::Process(id) => self.within.of(Some(id)),
            Owner::Host(_) | Owner::Device(_) => self.within.of(None),
        };
        if stretches.contains(reading.time) {
            self.visitor.reading(reading);
        }
    }

    fn checkpoint(&mut self) -> io::Result<()> {
        self.visitor.checkpoint()
    }
}

impl<'a, V: Visitor> Visitor for Clipped<'a, V> {
    const READS_REGIONS: bool = V::READS_REGIONS;
    type Thread = ClippedThread<'a, V>;
    type Frame = ();

    fn thread(&mut self, id: ThreadId) -> Self::Thread {
        ClippedThread {
            inner: self.visitor.thread(id),
            coming: self.of_thread(id).after(Nanos::ZERO),
            is_inside: false,
            open: Vec::new(),
        }
    }

    fn enter(
        &mut self,
        thread: &mut Self::Thread,
        (): (),
        name: NameId,
        start: Nanos,
        is_call: bool,
    ) {
        self.advance(thread, start, false);
        let mut frame = innermost(&thread.open);
        if thread.is_inside {
            frame = self
                .visitor
                .enter(&mut thread.inner, frame, name, start, is_call);
        }
        let region = Region {
            name,
            start,
            end: start,
            is_call,
            ending: Ending::Returned,
        };
        thread.open.push(ShownRegion { frame, region });
    }

    fn exit(&mut self, thread: &mut Self::Thread, (): (), (): (), region: Region) {
        self.advance(thread, region.end, true);
        if let Some(shown) = thread.open.pop()
            && thread.is_inside
        {
            let slice = Region {
                end: region.end,
                ending: region.ending,
                ..shown.region
            };
            let parent = innermost(&thread.open);
            self.visitor
                .exit(&mut thread.inner, parent, shown.frame, slice);
        }
    }

    fn measure(&mut self, thread: &mut Self::Thread, metric: usize, increase: u64) {
        if thread.is_inside && thread.open.last().is_some_and(|open| open.region.is_call) {
            self.visitor.measure(&mut thread.inner, metric, increase);
        }
    }

    fn note(&mut self, thread: &mut Self::Thread, (): (), note: Note) {
        if let Some(shown) = thread.open.last()
            && thread.is_inside
            && shown.region.is_call
        {
            self.visitor.note(&mut thread.inner, shown.frame, note);
        }
    }

    /// Work belongs to the time of its launch, however late it runs.
    fn admits(&mut self, process: ProcessId, event: &GpuEvent) -> bool {
        let key = (process, event.correlation);
        let mut is_inside = self.within.of(Some(process)).contains(event.start);
        if event.work == Work::Call && event.correlation != 0 {
            if self.newer_launches.len() >= LAUNCHES {
                self.older_launches = std::mem::take(&mut self.newer_launches);
            }
            self.newer_launches.insert(key, is_inside);
        } else if event.stream().is_some()
            && let Some(launch) = self
                .newer_launches
                .get(&key)
                .or(self.older_launches.get(&key))
        {
            is_inside = *launch;
        }
        self.visitor.admits(process, event) && is_inside
    }

    fn arguments(&mut self, arguments: Arguments) {
        self.visitor.arguments(arguments);
    }

    fn gpu(&mut self, process: ProcessId, event: &GpuEvent) {
        self.visitor.gpu(process, event);
    }

    fn collective(&mut self, process: ProcessId, event: &CollectiveEvent) {
        if self.within.of(Some(process)).contains(event.start) {
            self.visitor.collective(process, event);
        }
    }

    fn pc_sample(&mut self, process: ProcessId, sample: &PcSample) {
        if self.within.of(Some(process)).contains(sample.time) {
            self.visitor.pc_sample(process, sample);
        }
    }
}

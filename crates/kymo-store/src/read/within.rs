//! Narrows a replay to many stretches of time, such as the instances of one region.

use std::io;

use rustc_hash::FxHashMap;

use crate::{
    Arguments, CollectiveEvent, Ending, GpuEvent, NameId, Nanos, Note, Observer, Owner, PcSample,
    ProcessId, Reading, Region, Run, Sample, StateSpan, ThreadId, TimeRange, Visitor, Work,
};

/// The launches that are remembered, at least, for the work that follows them.
const LAUNCHES: usize = 1 << 17;

/// Stretches of time, in order and apart.
#[derive(Clone, Default)]
pub struct TimeRangeSet {
    all: Vec<TimeRange>,
    /// The length of those before each.
    before: Vec<u64>,
}

impl TimeRangeSet {
    /// The set of these ranges. Ranges that touch are joined.
    pub fn new(mut all: Vec<TimeRange>) -> Self {
        all.sort_unstable_by_key(|range| range.from.0);
        all.dedup_by(|later, earlier| {
            let touches = later.from.0 <= earlier.to.0;
            earlier.to.0 = if touches {
                earlier.to.0.max(later.to.0)
            } else {
                earlier.to.0
            };
            touches
        });
        let lengths = all.iter().map(|range| range.to.0 - range.from.0);
        let before = lengths.scan(0, |sum, length| {
            Some(std::mem::replace(sum, length.saturating_add(*sum)))
        });
        Self {
            before: before.collect(),
            all,
        }
    }

    /// How much of the time from `from` to `to` lies inside.
    pub fn overlap(&self, Nanos(from): Nanos, Nanos(to): Nanos) -> Nanos {
        let until = |time: u64| {
            let last = self
                .all
                .partition_point(|range| range.from.0 < time)
                .checked_sub(1);
            last.map_or(0, |index| {
                self.before[index] + self.all[index].to.0.min(time) - self.all[index].from.0
            })
        };
        Nanos(until(to).saturating_sub(until(from)))
    }

    /// The ranges that end after `time`.
    fn after(&self, time: u64) -> &[TimeRange] {
        &self.all[self.all.partition_point(|range| range.to.0 <= time)..]
    }

    fn contains(&self, time: u64) -> bool {
        self.after(time)
            .first()
            .is_some_and(|range| range.from.0 <= time)
    }
}

/// What is read of each process. One that has no stretch of its own follows all the others.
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
    /// Whether each call was inside: the newer ones, and the older.
    launches: [FxHashMap<(ProcessId, u64), bool>; 2],
}

/// The state of one thread in such a visitor.
pub(crate) struct ClippedThread<'a, V: Visitor> {
    inner: V::Thread,
    /// The current stretch, and those after it.
    coming: &'a [TimeRange],
    is_inside: bool,
    /// The open regions, with the starts that they are shown with now.
    open: Vec<(V::Frame, Region)>,
}

impl<'a, V: Visitor> Clipped<'a, V> {
    pub fn new(visitor: &'a mut V, run: &'a Run, within: &'a TimeFilter) -> Self {
        Self {
            visitor,
            run,
            within,
            launches: Default::default(),
        }
    }

    fn of_thread(&self, id: ThreadId) -> &'a TimeRangeSet {
        self.within.of(Some(self.run.threads[id.index()].process))
    }

    /// Passes the edges up to `time`. A stretch that ends just then stays open for an exit.
    fn advance(&mut self, thread: &mut ClippedThread<V>, time: u64, is_exit: bool) {
        if thread.open.is_empty() {
            thread.coming =
                &thread.coming[thread.coming.partition_point(|range| range.to.0 <= time)..];
            thread.is_inside = false;
        }
        while let Some(TimeRange {
            from: Nanos(from),
            to: Nanos(to),
        }) = thread.coming.first().copied()
        {
            if !thread.is_inside {
                if from > time || is_exit && from == time {
                    return;
                }
                let mut parent = Default::default();
                for (frame, region) in &mut thread.open {
                    (region.is_call, region.start.0) =
                        (region.is_call && region.start.0 >= from, from);
                    *frame = self.visitor.enter(
                        &mut thread.inner,
                        parent,
                        region.name,
                        Nanos(from),
                        region.is_call,
                    );
                    parent = *frame;
                }
                thread.is_inside = true;
            }
            if to > time || is_exit && to == time {
                return;
            }
            for depth in (0..thread.open.len()).rev() {
                let (frame, region) = thread.open[depth];
                let parent = thread.open[..depth]
                    .last()
                    .map(|open| open.0)
                    .unwrap_or_default();
                let slice = Region {
                    end: Nanos(to),
                    ending: Ending::Suspended,
                    ..region
                };
                self.visitor.exit(&mut thread.inner, parent, frame, slice);
            }
            (thread.coming, thread.is_inside) = (&thread.coming[1..], false);
        }
    }
}

impl<V: Visitor> Observer for Clipped<'_, V> {
    fn sample(&mut self, sample: &Sample) {
        if self.of_thread(sample.thread).contains(sample.time.0) {
            self.visitor.sample(sample);
        }
    }

    fn span(&mut self, span: &StateSpan) {
        for own in self
            .of_thread(span.thread)
            .after(span.start.0)
            .iter()
            .take_while(|own| own.from.0 < span.end.0)
        {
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
        if stretches.contains(reading.time.0) {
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
        let (inner, coming) = (self.visitor.thread(id), self.of_thread(id).after(0));
        ClippedThread {
            inner,
            coming,
            is_inside: false,
            open: Vec::new(),
        }
    }

    fn enter(
        &mut self,
        thread: &mut Self::Thread,
        (): (),
        name: NameId,
        Nanos(start): Nanos,
        is_call: bool,
    ) {
        self.advance(thread, start, false);
        let mut frame = thread.open.last().map(|open| open.0).unwrap_or_default();
        if thread.is_inside {
            frame = self
                .visitor
                .enter(&mut thread.inner, frame, name, Nanos(start), is_call);
        }
        thread.open.push((
            frame,
            Region {
                name,
                start: Nanos(start),
                end: Nanos(start),
                is_call,
                ending: Ending::Returned,
            },
        ));
    }

    fn exit(&mut self, thread: &mut Self::Thread, (): (), (): (), region: Region) {
        self.advance(thread, region.end.0, true);
        if let Some((frame, shown)) = thread.open.pop().filter(|_| thread.is_inside) {
            let parent = thread.open.last().map(|open| open.0).unwrap_or_default();
            self.visitor.exit(
                &mut thread.inner,
                parent,
                frame,
                Region {
                    end: region.end,
                    ending: region.ending,
                    ..shown
                },
            );
        }
    }

    fn measure(&mut self, thread: &mut Self::Thread, metric: usize, increase: u64) {
        if thread.is_inside && thread.open.last().is_some_and(|open| open.1.is_call) {
            self.visitor.measure(&mut thread.inner, metric, increase);
        }
    }

    fn note(&mut self, thread: &mut Self::Thread, (): (), note: Note) {
        if let Some((frame, _)) = thread
            .open
            .last()
            .filter(|open| thread.is_inside && open.1.is_call)
        {
            self.visitor.note(&mut thread.inner, *frame, note);
        }
    }

    /// Work belongs to the time of its launch, however late it runs.
    fn admits(&mut self, process: ProcessId, event: &GpuEvent) -> bool {
        let (key, is_inside) = (
            (process, event.correlation),
            self.within.of(Some(process)).contains(event.start.0),
        );
        if event.work == Work::Call && event.correlation != 0 {
            if self.launches[0].len() >= LAUNCHES {
                self.launches = [Default::default(), std::mem::take(&mut self.launches[0])];
            }
            self.launches[0].insert(key, is_inside);
        }
        self.visitor.admits(process, event)
            && *self
                .launches
                .iter()
                .find_map(|all| all.get(&key).filter(|_| event.stream().is_some()))
                .unwrap_or(&is_inside)
    }

    fn arguments(&mut self, arguments: Arguments) {
        self.visitor.arguments(arguments);
    }

    fn gpu(&mut self, process: ProcessId, event: &GpuEvent) {
        self.visitor.gpu(process, event);
    }

    fn collective(&mut self, process: ProcessId, event: &CollectiveEvent) {
        if self.within.of(Some(process)).contains(event.start.0) {
            self.visitor.collective(process, event);
        }
    }

    fn pc_sample(&mut self, process: ProcessId, sample: &PcSample) {
        if self.within.of(Some(process)).contains(sample.time.0) {
            self.visitor.pc_sample(process, sample);
        }
    }
}

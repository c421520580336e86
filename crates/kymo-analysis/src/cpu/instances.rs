//! Finds the instances of a region, so that `--within` can read only the time inside them.
//!
//! A region is a timed interval on a thread: a traced call, or a range that the program has marked.
//! Each thread numbers its instances from one, and an instance inside another does not count.

use std::ops::RangeInclusive;

use kymo_store::{
    GpuEvent, NameId, Nanos, Observer, ProcessId, Region, Result, Run, ThreadId, TimeFilter,
    TimeRange, Visitor, Work,
};
use rustc_hash::FxHashMap;

/// How many instances can be chosen. Each takes memory, which must not grow with a run's length.
pub const MAX_INSTANCES: usize = 2_000_000;

/// The instances of some names that have the wanted numbers.
pub struct Instances<'a> {
    run: &'a Run,
    /// A flag for each name.
    is_wanted: Vec<bool>,
    numbers: RangeInclusive<u64>,
    /// How many instances each thread has had. Ranges that have no thread are counted by process.
    counts: FxHashMap<(ProcessId, Option<ThreadId>), u64>,
    found: FxHashMap<ProcessId, Vec<TimeRange>>,
    /// How many instances have the wanted numbers, even beyond [`MAX_INSTANCES`].
    pub chosen: usize,
}

impl<'a> Instances<'a> {
    /// Reads `run` for the instances of any of `names`. `progress` is given the size of each chunk.
    pub fn find(
        run: &'a Run,
        names: &[NameId],
        numbers: RangeInclusive<u64>,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self> {
        let mut is_wanted = vec![false; run.names.len()];
        for name in names {
            is_wanted[name.index()] = true;
        }
        let mut instances = Self {
            run,
            is_wanted,
            numbers,
            counts: FxHashMap::default(),
            found: FxHashMap::default(),
            chosen: 0,
        };
        run.replay(TimeRange::ALL, &mut instances, progress)?;
        Ok(instances)
    }

    /// The highest number of instances that any thread has, chosen or not.
    pub fn max_on_a_thread(&self) -> u64 {
        self.counts.values().copied().max().unwrap_or(0)
    }

    /// The times of the chosen instances, for [`Run::within`].
    pub fn into_within(self) -> TimeFilter {
        TimeFilter::new(self.found)
    }

    /// Notes an instance, or with `new_instances` at zero a further piece of the last one.
    #[cold]
    fn add(
        &mut self,
        process: ProcessId,
        thread: Option<ThreadId>,
        new_instances: u64,
        start: Nanos,
        end: Nanos,
    ) {
        let number = self.counts.entry((process, thread)).or_default();
        // The first piece may continue a call that began before the recording.
        *number = (*number + new_instances).max(1);
        if !self.numbers.contains(number) {
            return;
        }
        self.chosen += 1;
        if self.chosen <= MAX_INSTANCES {
            self.found.entry(process).or_default().push(TimeRange {
                from: start,
                to: end.max(start + Nanos(1)),
            });
        }
    }
}

impl Observer for Instances<'_> {}

impl Visitor for Instances<'_> {
    type Thread = ThreadId;
    /// Whether the region is an instance, or inside one.
    type Frame = bool;

    fn thread(&mut self, id: ThreadId) -> ThreadId {
        id
    }

    fn enter(
        &mut self,
        _: &mut ThreadId,
        is_inside: bool,
        name: NameId,
        _: Nanos,
        _: bool,
    ) -> bool {
        is_inside || self.is_wanted[name.index()]
    }

    fn exit(
        &mut self,
        thread: &mut ThreadId,
        parent_is_inside: bool,
        is_inside: bool,
        region: Region,
    ) {
        if is_inside && !parent_is_inside {
            let process = self.run.threads[thread.index()].process;
            self.add(
                process,
                Some(*thread),
                region.is_call.into(),
                region.start,
                region.end,
            );
        }
    }

    fn gpu(&mut self, process: ProcessId, event: &GpuEvent) {
        let is_wanted = |name: NameId| self.is_wanted[name.index()];
        if is_wanted(event.name)
            && matches!(event.work, Work::Range(_) | Work::Call)
            && !self.run.range_names(event.origin.range).any(is_wanted)
        {
            self.add(process, event.origin.thread, 1, event.start, event.end);
        }
    }
}

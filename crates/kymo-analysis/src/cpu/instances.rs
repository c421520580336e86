//! Finds the instances of a region, to read only the time inside them.

use std::ops::RangeInclusive;

use kymo_store::*;
use rustc_hash::FxHashMap;

/// More would not leave memory flat.
pub const MAX_INSTANCES: usize = 2_000_000;

/// Those that are chosen. Each thread counts its own from one, and one inside another does not count.
pub struct Instances<'a> {
    run: &'a Run,
    is_wanted: Vec<bool>,
    numbers: RangeInclusive<u64>,
    /// By thread, or for ranges that have none by process.
    counts: FxHashMap<(ProcessId, Option<ThreadId>), u64>,
    found: FxHashMap<ProcessId, Vec<Window>>,
    /// How many are chosen, even beyond [`MAX_INSTANCES`].
    pub chosen: usize,
}

impl<'a> Instances<'a> {
    /// Those of any of `names`.
    pub fn find(
        run: &'a Run,
        names: &[NameId],
        numbers: RangeInclusive<u64>,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self> {
        let mut is_wanted = vec![false; run.names.len()];
        names.iter().for_each(|it| is_wanted[it.index()] = true);
        let (counts, found, chosen) = Default::default();
        let mut all = Self {
            run,
            is_wanted,
            numbers,
            counts,
            found,
            chosen,
        };
        run.replay(Window::ALL, &mut all, progress)?;
        Ok(all)
    }

    /// The most that any thread has, chosen or not.
    pub fn most(&self) -> u64 {
        self.counts.values().copied().max().unwrap_or(0)
    }

    /// For [`Run::within`].
    pub fn into_within(self) -> Within {
        Within::new(self.found)
    }

    #[cold]
    fn add(&mut self, owner: (ProcessId, Option<ThreadId>), is_new: bool, [from, to]: [u64; 2]) {
        let count = self.counts.entry(owner).or_default();
        *count = (*count + u64::from(is_new)).max(1);
        if self.numbers.contains(count) {
            self.chosen += 1;
            if self.chosen <= MAX_INSTANCES {
                self.found.entry(owner.0).or_default().push(Window {
                    from: Nanos(from),
                    to: Nanos(to.max(from + 1)),
                });
            }
        }
    }
}

impl Observer for Instances<'_> {}

impl Visitor for Instances<'_> {
    type Thread = ThreadId;
    /// Whether it is an instance, or inside one.
    type Frame = bool;

    fn thread(&mut self, id: ThreadId) -> ThreadId {
        id
    }

    fn enter(&mut self, _: &mut ThreadId, parent: bool, name: NameId, _: Nanos, _: bool) -> bool {
        parent || self.is_wanted[name.index()]
    }

    fn exit(&mut self, id: &mut ThreadId, parent: bool, frame: bool, it: Region) {
        if frame && !parent {
            self.add(
                (self.run.threads[id.index()].process, Some(*id)),
                it.is_call,
                [it.start.0, it.end.0],
            );
        }
    }

    fn gpu(&mut self, process: ProcessId, it: &GpuEvent) {
        let is_wanted = |name: NameId| self.is_wanted[name.index()];
        if is_wanted(it.name)
            && matches!(it.work, Work::Range(_) | Work::Call)
            && !self.run.range_names(it.origin.range).any(is_wanted)
        {
            self.add((process, it.origin.thread), true, [it.start.0, it.end.0]);
        }
    }
}

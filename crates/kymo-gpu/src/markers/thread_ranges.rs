//! The ranges that a program has pushed on one thread, as with NVTX, and which were open a moment ago.
//!
//! A GPU launch is reported later than the ranges around it, so a short history is kept.
//!
//! Ranges of different domains need not nest, so one may end while ranges that were pushed after it
//! go on. A backward operator of PyTorch's is placed below the ranges of its forward one, as
//! `…/[backward]/Linear/aten::mm/MmBackward`, so that both are charged to the same module.

use std::collections::VecDeque;
use std::sync::Arc;

use kymo_abi::runtime::domain_key;
use kymo_store::{
    Category, GpuEvent, GpuStream, NameId, Nanos, PartWriter, RangeId, RangePath, Work,
};

/// How many ranges can be open on a thread. A program may push and never pop.
const MAX_DEPTH: usize = 256;
/// How far back the history reaches. The record of a launch comes well within this time.
const HISTORY: Nanos = Nanos::from_secs(5);

/// One occurrence of a pushed range. Two steps of a loop have the same path, and are two instances.
pub struct RangeInstance {
    /// The instance that this one lies in.
    pub parent: Option<Arc<RangeInstance>>,
    /// The names of this range and of those around it.
    pub path: RangeId,
    pub name: NameId,
}

/// A range that has been pushed and not popped.
struct OpenRange {
    /// The key that its pop will have.
    key: u64,
    event: GpuEvent,
    instance: Arc<RangeInstance>,
    /// The forward operator, if this is a backward one.
    forward: Option<Arc<RangeInstance>>,
}

/// From `since` until the next entry, launches belong to `innermost`.
struct HistoryEntry {
    since: Nanos,
    innermost: Option<Arc<RangeInstance>>,
}

/// The error of a push when [`MAX_DEPTH`] ranges are open.
pub struct TooDeep;

/// The ranges of one thread.
#[derive(Default)]
pub struct ThreadRanges {
    /// The outermost comes first.
    open: Vec<OpenRange>,
    /// How many more ranges are open, which were too deep to be kept.
    excess: usize,
    history: VecDeque<HistoryEntry>,
}

/// Writes a range that ends at `end`, if it began while the recording was on.
pub fn write_range(mut range: GpuEvent, end: Nanos, stream: &mut GpuStream, part: &mut PartWriter) {
    if part.gate().admits(range.start) {
        range.end = end.max(range.start);
        stream.push(&range, part);
    }
}

impl ThreadRanges {
    /// The innermost open range.
    pub fn innermost(&self) -> Option<Arc<RangeInstance>> {
        Some(self.open.last()?.instance.clone())
    }

    /// The key of the innermost open range.
    pub fn innermost_key(&self) -> Option<u64> {
        Some(self.open.last()?.key)
    }

    /// The range that a launch at `time` belongs to.
    pub fn innermost_at(&self, time: Nanos) -> Option<Arc<RangeInstance>> {
        let begun = self.history.partition_point(|entry| entry.since <= time);
        self.history.get(begun.checked_sub(1)?)?.innermost.clone()
    }

    /// Whether a range with this key is open.
    pub fn has_open(&self, key: u64) -> bool {
        self.open.iter().any(|range| range.key == key)
    }

    /// When a range last began or ended.
    pub fn last_change(&self) -> Option<Nanos> {
        Some(self.history.back()?.since)
    }

    /// Whether a launch that is still to come could belong to one of the thread's ranges.
    pub fn is_needed(&self, now: Nanos) -> bool {
        !self.open.is_empty()
            || self
                .last_change()
                .is_some_and(|time| time.saturating_add(HISTORY) > now)
    }

    /// Opens a range, whose `event` has its name and its start.
    pub fn push(
        &mut self,
        key: u64,
        mut event: GpuEvent,
        part: &mut PartWriter,
    ) -> Result<(), TooDeep> {
        if self.open.len() == MAX_DEPTH {
            self.excess += 1;
            return Err(TooDeep);
        }
        event.origin.range = self.open.last().map(|parent| parent.instance.path);
        let instance = self.new_instance(self.open.len(), event.name, None, part);
        self.open.push(OpenRange {
            key,
            event,
            instance,
            forward: None,
        });
        self.note_change(event.start);
        Ok(())
    }

    /// Makes the innermost range the backward operator of `forward`.
    pub fn tie_to_forward(
        &mut self,
        forward: Arc<RangeInstance>,
        time: Nanos,
        part: &mut PartWriter,
    ) {
        let Some(mut range) = self.open.pop() else {
            return;
        };
        range.instance = self.new_instance(self.open.len(), range.event.name, Some(&forward), part);
        range.event.origin.range = Some(forward.path);
        range.forward = Some(forward);
        self.open.push(range);
        self.note_change(time);
    }

    /// Makes an instance that lies inside the first `depth` of the open ranges.
    fn new_instance(
        &self,
        depth: usize,
        name: NameId,
        forward: Option<&RangeInstance>,
        part: &mut PartWriter,
    ) -> Arc<RangeInstance> {
        let parent = self.open[..depth]
            .last()
            .map(|range| range.instance.clone());
        let mut outer_path = parent.as_ref().map(|parent| parent.path);
        if forward.is_some() {
            let forwards = std::iter::successors(forward, |range| range.parent.as_deref());
            let mut names = Vec::from_iter(forwards.map(|range| range.name));
            names.push(part.name(Category::Symbol, RangePath::BACKWARD));
            for name in names.into_iter().rev() {
                outer_path = Some(part.range(RangePath {
                    parent: outer_path,
                    name,
                }));
            }
        }
        let path = part.range(RangePath {
            parent: outer_path,
            name,
        });
        Arc::new(RangeInstance { parent, path, name })
    }

    /// Ends and writes the innermost range with this key. Returns whether there was one.
    pub fn pop(
        &mut self,
        key: u64,
        time: Nanos,
        stream: &mut GpuStream,
        part: &mut PartWriter,
    ) -> bool {
        if self.excess > 0 {
            self.excess -= 1;
            return true;
        }
        let Some(index) = self.open.iter().rposition(|range| range.key == key) else {
            return false;
        };
        let mut event = self.open.remove(index).event;
        let (outer, inner) = self.open.split_at_mut(index);
        let is_of_same_domain = |other: &OpenRange| domain_key(other.key) == domain_key(key);
        if let Work::Range(range) = &mut event.work
            && inner.iter().any(is_of_same_domain)
        {
            // The range ends before some that began inside it, so it stands outside their nesting.
            range.domain = None;
        } else if let Some(parent) = outer.iter_mut().rfind(|other| is_of_same_domain(other))
            && let Work::Range(parent) = &mut parent.event.work
        {
            parent.inner_ns += time.saturating_sub(event.start);
        }
        write_range(event, time, stream, part);

        // The ranges that were pushed after it go on, with paths that no longer include it.
        for depth in index..self.open.len() {
            let range = &self.open[depth];
            self.open[depth].instance =
                self.new_instance(depth, range.event.name, range.forward.as_deref(), part);
        }
        self.note_change(time);
        true
    }

    /// Says what launches belong to since the last pop, unless some range is still open.
    pub fn set_lingering(&mut self, range: Option<Arc<RangeInstance>>) {
        if let Some(current) = self.history.back_mut()
            && current.innermost.is_none()
        {
            current.innermost = range;
        }
    }

    fn note_change(&mut self, time: Nanos) {
        self.history.push_back(HistoryEntry {
            since: time,
            innermost: self.innermost(),
        });
        // The first entry holds until the second begins.
        while let Some(second) = self.history.get(1)
            && second.since.saturating_add(HISTORY) < time
        {
            self.history.pop_front();
        }
    }
}

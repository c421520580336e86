//! Counts regions (timed intervals on a thread, such as traced calls) into a call tree, and keeps
//! the totals of every name: of regions, of kernels and of kinds of copy.
//!
//! This is the one accumulator that sees every region, through [`CallCounter::enter`] and
//! [`CallCounter::exit`]. To keep those cheap, a region is counted in the tree alone, and the totals
//! by name are taken from the tree at the end. The exception is a *folded* region, which has no node
//! of its own because the tree is full. That is also counted by name at once, so totals stay exact.

use kymo_store::{Ending, NameId, Note, Region, Run, ThreadId, Work};
use serde::{Deserialize, Serialize};

use crate::aggregate::accumulator::{Accumulator, EndedRegion, ProcessGpuEvent};
use crate::aggregate::call_tree::{CallTree, MAX_PATHS, NodeId};
use crate::aggregate::folding::OpenNames;
use crate::aggregate::long_callees::LongCallees;
use crate::aggregate::moments::Moments;
use crate::id_map::IdMap;

/// The sums for one region, kernel or kind of copy.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct NameTotals {
    /// How often it was called or launched.
    pub calls: u64,
    /// Its time with that of the regions inside it. Recursion counts once.
    pub total_ns: u64,
    /// Its time without that of the regions inside it.
    pub self_ns: u64,
    /// How many of its regions were still open when their process or the recording ended.
    pub unfinished: u64,
    /// How many bytes it has moved or allocated.
    pub bytes: u64,
    /// The times of its instances without their long callees. Short regions are left out.
    pub(crate) instances: Moments,
}

impl NameTotals {
    fn merge(&mut self, other: Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        self.self_ns = self.self_ns.saturating_add(other.self_ns);
        self.unfinished = self.unfinished.saturating_add(other.unfinished);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.instances.merge(other.instances);
    }
}

/// The calls of a run, by path and by name.
#[derive(Serialize, Deserialize)]
pub struct Calls {
    /// The regions of all threads.
    pub tree: CallTree,
    /// The totals for each [`NameId`].
    pub by_name: Vec<NameTotals>,
}

/// An open region.
#[derive(Clone, Copy)]
pub struct Frame {
    pub name: NameId,
    node: NodeId,
    folding: Folding,
}

/// Whether a region has a node of its own. It fills a whole word, as a frame is copied in words
/// just after it is written, and the processor stalls on a wide read of a narrow write.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
enum Folding {
    OwnPath,
    /// Folded, and inside another region of its name.
    Folded,
    /// Folded, and inside no other region of its name.
    FoldedOutermost,
}

impl Frame {
    fn is_folded(self) -> bool {
        self.folding != Folding::OwnPath
    }
}

/// The parent of a thread's outermost regions.
impl Default for Frame {
    fn default() -> Self {
        Self {
            name: NameId::MAX,
            node: CallTree::ROOT,
            folding: Folding::OwnPath,
        }
    }
}

/// What a [`CallCounter`] needs for each thread that has open regions.
#[derive(Default)]
pub struct ThreadCalls {
    open_names: OpenNames,
    long_callees: LongCallees,
}

/// The accumulator of [`Calls`].
pub struct CallCounter {
    tree: CallTree,
    by_name: Vec<NameTotals>,
}

impl CallCounter {
    /// Finds the node of a region that begins inside `parent`.
    #[inline(always)]
    pub fn enter(&mut self, thread: &mut ThreadCalls, parent: Frame, name: NameId) -> Frame {
        if !parent.is_folded() {
            if parent.name == name {
                return parent;
            }
            if let Some(node) = self.tree.child(parent.node, name) {
                return Frame {
                    name,
                    node,
                    folding: Folding::OwnPath,
                };
            }
        }
        // A pair comes back in registers, and a whole frame would come through memory.
        let (node, folding) = self.enter_folded(thread, parent, name);
        Frame {
            name,
            node,
            folding,
        }
    }

    #[cold]
    fn enter_folded(
        &mut self,
        thread: &mut ThreadCalls,
        parent: Frame,
        name: NameId,
    ) -> (NodeId, Folding) {
        let mut node = parent.node;
        if !parent.is_folded() {
            thread.open_names.move_to(&self.tree, node);
            node = self.tree.other(node);
        }
        if thread.open_names.enter(name) {
            (node, Folding::FoldedOutermost)
        } else {
            (node, Folding::Folded)
        }
    }

    /// Counts a region that has ended.
    #[inline(always)]
    pub fn exit(&mut self, thread: &mut ThreadCalls, parent: Frame, frame: Frame, region: Region) {
        let duration_ns = (region.end - region.start).0;
        let node = &mut self.tree.nodes[frame.node as usize];
        node.calls += u64::from(region.is_call);
        if frame.node != parent.node {
            node.total += duration_ns;
        } else {
            // The caller shares the node, and its time will hold this one's.
            node.nested_calls += u64::from(region.is_call);
        }
        if frame.is_folded() {
            self.exit_folded(thread, parent, frame, region.is_call.into(), duration_ns);
        }
    }

    #[cold]
    fn exit_folded(
        &mut self,
        thread: &mut ThreadCalls,
        parent: Frame,
        frame: Frame,
        calls: u64,
        duration_ns: u64,
    ) {
        let totals = &mut self.by_name[frame.name.index()];
        totals.calls += calls;
        if frame.folding == Folding::FoldedOutermost {
            thread.open_names.exit_outermost(frame.name);
            totals.total_ns += duration_ns;
        }
        // A callee is taken from its caller's own time before the caller's duration is added, so
        // that sum is below zero in between.
        totals.self_ns = totals.self_ns.wrapping_add(duration_ns);
        if parent.is_folded() {
            let caller = &mut self.by_name[parent.name.index()];
            caller.self_ns = caller.self_ns.wrapping_sub(duration_ns);
        }
    }

    /// Whether the region of `frame` lies inside no other region of its name.
    pub fn is_outermost(&self, parent: Frame, frame: Frame) -> bool {
        match frame.folding {
            Folding::OwnPath => {
                frame.node != parent.node && !self.tree.node(frame.node).is_recursive
            }
            Folding::Folded => false,
            Folding::FoldedOutermost => true,
        }
    }

    /// Adds a long region that has ended to the spread of its name's own times.
    pub fn add_long_instance(&mut self, thread: &mut ThreadCalls, parent: Frame, region: Region) {
        let own = thread
            .long_callees
            .exit(parent.node, region.start, region.end - region.start);
        self.by_name[region.name.index()]
            .instances
            .add(own.as_f64());
    }
}

impl Accumulator<'_> for CallCounter {
    type Output = Calls;

    fn new(run: &Run) -> Self {
        Self {
            tree: CallTree::new(MAX_PATHS),
            by_name: vec![NameTotals::default(); run.names.len()],
        }
    }

    fn note(&mut self, _: ThreadId, region: NameId, note: Note) {
        let totals = &mut self.by_name[region.index()];
        totals.bytes = totals.bytes.saturating_add(note.bytes());
        if let Note::Polls { count, total_ns } = note {
            // One region that takes no time stands for all these polls, and counts as one of them.
            totals.calls += count.saturating_sub(1);
            totals.total_ns += total_ns.0;
            totals.self_ns = totals.self_ns.wrapping_add(total_ns.0);
        }
    }

    fn region(&mut self, ended: &EndedRegion) {
        if ended.region.ending == Ending::Unfinished {
            self.by_name[ended.region.name.index()].unfinished += 1;
        }
    }

    fn gpu(&mut self, gpu: &ProcessGpuEvent) {
        let event = gpu.event;
        let own = match event.work {
            Work::Range(range) => event.duration().saturating_sub(range.inner_ns),
            _ => event.duration(),
        };
        let totals = &mut self.by_name[event.name.index()];
        totals.calls += 1;
        totals.total_ns += gpu.total_ns();
        totals.self_ns += own.0;
        totals.bytes = totals.bytes.saturating_add(event.bytes().unwrap_or(0));
        totals.instances.add(own.as_f64());
    }

    fn finish(mut self) -> Calls {
        self.tree.derive_own_times();
        for node in &self.tree.nodes {
            let Some(name) = node.name else { continue };
            let totals = &mut self.by_name[name.index()];
            totals.calls += node.calls;
            totals.self_ns += node.own;
            if !node.is_recursive {
                totals.total_ns += node.total;
            }
        }
        Calls {
            tree: self.tree,
            by_name: self.by_name,
        }
    }

    fn merge(into: &mut Calls, other: Calls, ids: &IdMap) {
        into.tree.merge(other.tree, ids);
        for (name, totals) in NameId::enumerate(other.by_name) {
            let index = ids.name(name).index();
            // A part can bring names that the run did not have when `into` was made.
            if index >= into.by_name.len() {
                into.by_name.resize(index + 1, NameTotals::default());
            }
            into.by_name[index].merge(totals);
        }
    }
}

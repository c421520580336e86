//! Totals for each name, and the call tree, from one pass over a run.

use kymo_store::*;
use rustc_hash::FxHashMap;

use crate::{CallTree, NodeId};

/// The sums for one region, kernel or kind of copy.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    /// Calls or dispatches.
    pub calls: u64,
    /// Recursion counts once.
    pub total_ns: u64,
    /// Without the regions inside it.
    pub self_ns: u64,
    /// Regions that were still open when their process or the recording ended.
    pub unfinished: u64,
    /// For copies.
    pub bytes: u64,
}

/// A visitor that sums up what it is shown.
pub struct Summary {
    /// By [`NameId`].
    pub totals: Vec<Totals>,
    /// The regions of all threads.
    pub tree: CallTree,
    /// The time of the last event.
    pub end: u64,
}

struct Frame {
    name: NameId,
    node: NodeId,
    inner_ns: u64,
}

/// One thread's open regions.
#[derive(Default)]
pub struct Stack {
    frames: Vec<Frame>,
    /// How often each name is open, not counting direct recursion.
    open: FxHashMap<NameId, u32>,
}

impl Summary {
    /// An empty summary, for [`Run::replay`] to fill.
    pub fn new(run: &Run) -> Self {
        Self { totals: vec![Totals::default(); run.names.len()], tree: CallTree::new(), end: 0 }
    }

    /// The names of these categories that occurred, the longest first.
    pub fn ranked<'a>(&self, run: &'a Run, categories: &[Category]) -> Vec<(&'a Name, Totals)> {
        let all = run.names.iter().zip(self.totals.iter().copied());
        let mut ranked: Vec<_> = all
            .filter(|(name, it)| {
                categories.contains(&name.category) && (it.calls > 0 || it.total_ns > 0)
            })
            .collect();
        ranked.sort_by_key(|(name, totals)| (std::cmp::Reverse(totals.total_ns), &name.text));
        ranked
    }
}

impl Visitor for Summary {
    type Thread = Stack;

    fn thread(&mut self, _: ThreadId) -> Stack {
        Stack::default()
    }

    #[inline]
    fn enter(&mut self, stack: &mut Stack, name: NameId, _: u64, _: bool) {
        let node = match stack.frames.last() {
            Some(caller) if caller.name == name => caller.node,
            caller => {
                *stack.open.entry(name).or_default() += 1;
                self.tree.child(caller.map_or(CallTree::ROOT, |it| it.node), name)
            }
        };
        stack.frames.push(Frame { name, node, inner_ns: 0 });
    }

    #[inline]
    fn exit(&mut self, stack: &mut Stack, region: Region) {
        let Some(frame) = stack.frames.pop() else { return };
        let duration = region.end - region.start;
        let self_ns = duration.saturating_sub(frame.inner_ns);
        let (totals, node) =
            (&mut self.totals[frame.name as usize], &mut self.tree.nodes[frame.node as usize]);
        totals.calls += u64::from(region.is_call);
        totals.self_ns += self_ns;
        totals.unfinished += u64::from(region.ending == Ending::Unfinished);
        node.calls += u64::from(region.is_call);
        node.self_ns += self_ns;

        let caller = stack.frames.last_mut().map(|caller| {
            caller.inner_ns += duration;
            (caller.name, caller.node)
        });
        if caller.is_none_or(|(_, node)| node != frame.node) {
            node.total_ns += duration;
        }
        if caller.is_none_or(|(name, _)| name != frame.name)
            && let Some(open) = stack.open.get_mut(&frame.name)
        {
            *open -= 1;
            totals.total_ns += if *open == 0 { duration } else { 0 };
            self.end = self.end.max(region.end);
        }
    }

    fn gpu(&mut self, _: ProcessId, event: &GpuEvent) {
        let totals = &mut self.totals[event.name as usize];
        totals.calls += 1;
        totals.total_ns += event.end - event.start;
        totals.self_ns += event.end - event.start;
        if let Work::Copy(copy) = event.work {
            totals.bytes += copy.bytes;
        }
        self.end = self.end.max(event.end);
    }
}

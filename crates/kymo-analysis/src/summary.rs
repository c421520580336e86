//! Totals for each name, and the call tree, from one pass over a run.

use kymo_store::*;
use rustc_hash::FxHashMap;

use crate::gpu_trees::GpuTrees;
use crate::profile::Profiler;
use crate::{CallTree, MAX_PATHS, NodeId, Profile};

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
    /// For copies, allocations and collectives.
    pub bytes: u64,
}

/// The sums of a run.
pub struct Summary {
    /// By [`NameId`].
    pub totals: Vec<Totals>,
    /// The regions of all threads.
    pub tree: CallTree,
    /// Samples, waits and counters.
    pub profile: Profile,
    /// The kernels and copies that were launched inside marked ranges.
    pub gpu_by_range: CallTree,
    /// Those whose launches have stacks.
    pub gpu_by_stack: CallTree,
}

impl Summary {
    /// Sums up `window` of `run`. `progress` hears of each chunk's size.
    pub fn of(run: &Run, window: Window, progress: &mut dyn FnMut(u64)) -> Result<Self> {
        let mut tally = Tally {
            run,
            totals: vec![Totals::default(); run.names.len()],
            tree: CallTree::new(MAX_PATHS),
            profiler: Profiler::new(run),
            gpu: GpuTrees::new(run),
        };
        run.replay(window, &mut tally, progress)?;
        let Tally { mut totals, mut tree, profiler, gpu, .. } = tally;
        let [gpu_by_range, gpu_by_stack] = gpu.finish();
        tree.finish();
        for (node, name) in tree.nodes.iter().filter_map(|node| Some((node, node.name?))) {
            let totals = &mut totals[name as usize];
            totals.calls += node.calls;
            totals.self_ns += node.own;
            totals.total_ns += if node.is_recursive { 0 } else { node.total };
        }
        Ok(Self { totals, tree, profile: profiler.finish(), gpu_by_range, gpu_by_stack })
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

/// Counts regions in the tree only. Those that fold into `[other]` are also counted by name.
struct Tally<'a> {
    run: &'a Run,
    totals: Vec<Totals>,
    tree: CallTree,
    profiler: Profiler<'a>,
    gpu: GpuTrees<'a>,
}

#[derive(Clone, Copy)]
struct Frame {
    name: NameId,
    node: NodeId,
    is_folded: bool,
}

impl Default for Frame {
    fn default() -> Self {
        Self { name: NameId::MAX, node: CallTree::ROOT, is_folded: false }
    }
}

/// How often each name is open among a thread's folded regions.
type Folded = FxHashMap<NameId, u32>;

impl Tally<'_> {
    #[cold]
    fn enter_folded(&mut self, folded: &mut Folded, parent: Frame, name: NameId) -> NodeId {
        *folded.entry(name).or_default() += 1;
        if parent.is_folded { parent.node } else { self.tree.other(parent.node) }
    }

    #[cold]
    fn exit_folded(
        &mut self,
        folded: &mut Folded,
        parent: Frame,
        frame: Frame,
        is_call: bool,
        duration: u64,
    ) {
        let open = folded.entry(frame.name).or_default();
        *open = open.saturating_sub(1);
        let is_outermost = *open == 0 && !self.tree.is_on_path(frame.node, frame.name);
        let totals = &mut self.totals[frame.name as usize];
        totals.calls += u64::from(is_call);
        totals.total_ns += if is_outermost { duration } else { 0 };
        // The caller's sum is below zero until the caller ends.
        totals.self_ns = totals.self_ns.wrapping_add(duration);
        if parent.is_folded {
            let caller = &mut self.totals[parent.name as usize];
            caller.self_ns = caller.self_ns.wrapping_sub(duration);
        }
    }
}

impl Observer for Tally<'_> {
    fn sample(&mut self, it: &Sample) {
        self.profiler.sample(it);
    }

    fn span(&mut self, it: &Span) {
        self.profiler.span(it);
    }

    fn reading(&mut self, it: &Reading) {
        self.profiler.reading(it);
    }
}

impl Visitor for Tally<'_> {
    type Thread = Folded;
    type Frame = Frame;

    fn thread(&mut self, _: ThreadId) -> Folded {
        Folded::default()
    }

    #[inline(always)]
    fn enter(
        &mut self,
        folded: &mut Folded,
        parent: Frame,
        name: NameId,
        _: u64,
        _: bool,
    ) -> Frame {
        if !parent.is_folded {
            if parent.name == name {
                return parent;
            }
            if let Some(node) = self.tree.child(parent.node, name) {
                return Frame { name, node, is_folded: false };
            }
        }
        Frame { name, node: self.enter_folded(folded, parent, name), is_folded: true }
    }

    #[inline(always)]
    fn exit(&mut self, folded: &mut Folded, parent: Frame, frame: Frame, region: Region) {
        let (node, duration) =
            (&mut self.tree.nodes[frame.node as usize], region.end - region.start);
        node.calls += u64::from(region.is_call);
        if frame.node != parent.node {
            node.total += duration;
        }
        if region.ending == Ending::Unfinished {
            self.totals[frame.name as usize].unfinished += 1;
        }
        if frame.is_folded {
            self.exit_folded(folded, parent, frame, region.is_call, duration);
        }
    }

    fn gpu(&mut self, _: ProcessId, event: &GpuEvent) {
        let inner_ns = match event.work {
            Work::Projection { .. } => return,
            Work::Range(it) => it.inner_ns,
            _ => 0,
        };
        let is_recursive = self.run.range_names(event.origin.range).any(|name| name == event.name);
        let totals = &mut self.totals[event.name as usize];
        totals.calls += 1;
        totals.total_ns += if is_recursive { 0 } else { event.duration() };
        totals.self_ns += event.duration().saturating_sub(inner_ns);
        totals.bytes = totals.bytes.saturating_add(event.bytes().unwrap_or(0));
        self.gpu.add(event);
    }
}

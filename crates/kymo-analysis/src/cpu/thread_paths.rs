//! A call tree for each thread, with statistics of the calls on every path.
//!
//! It is built from a run's regions (timed intervals, such as traced calls) for the exports that
//! show threads apart. The reports use the smaller [`crate::CallTree`], which merges all threads and
//! collapses direct recursion. Here every level of a recursion has a node, and a thread's tree hangs
//! under the call of the main thread during which it began.

use kymo_store::{
    Category, GpuEvent, NameId, Nanos, Observer, ProcessId, Region, Result, Run, ThreadId,
    TimeRange, Visitor,
};
use rustc_hash::FxHashMap;

use crate::aggregate::call_tree::MAX_PATHS;
use crate::aggregate::statistics::Statistics;

/// The statistics of one metric over the calls on one path.
#[derive(Clone, Copy, Default)]
pub struct PathStatistics {
    /// The values with those of the callees.
    pub inclusive: Statistics,
    /// The values without those of the callees.
    pub exclusive: Statistics,
}

impl PathStatistics {
    /// The statistics of calls that have no callees.
    pub fn leaf(statistics: Statistics) -> Self {
        Self {
            inclusive: statistics,
            exclusive: statistics,
        }
    }

    /// Takes in the calls of `other`.
    pub fn merge(&mut self, other: Self) {
        self.inclusive.merge(other.inclusive);
        self.exclusive.merge(other.exclusive);
    }
}

/// One call path of one thread.
pub struct PathNode {
    /// The innermost name on the path. `None` is the node `[other]`, under which the paths that
    /// are too deep or too many stand by name.
    pub name: Option<NameId>,
    /// The thread that made the calls.
    pub thread: ThreadId,
    /// The callees in order of their first calls, and then the outermost nodes of the threads that
    /// began during this path.
    pub children: Vec<usize>,
    /// How often the path was entered.
    pub calls: u64,
    /// The statistics of time, and then of each of [`Run::region_metrics`].
    pub stats: Vec<PathStatistics>,
}

/// The call paths of all threads of a run.
pub struct ThreadPaths {
    /// Every node. Nodes and roots refer to others by their index here.
    pub nodes: Vec<PathNode>,
    /// The outermost nodes of each process.
    pub roots: Vec<Vec<usize>>,
}

impl ThreadPaths {
    /// The greatest depth of a path. Readers of nested formats run out of stack not far beyond it.
    pub const MAX_DEPTH: usize = 200;

    /// Reads the paths in the time `range` of `run`. `progress` is given the size of each chunk read.
    pub fn of(run: &Run, range: TimeRange, progress: &mut dyn FnMut(u64)) -> Result<Self> {
        Self::without(&[], run, range, progress)
    }

    /// Reads the paths as if some names had not been traced. `hidden` has a flag for each name.
    pub fn without(
        hidden: &[bool],
        run: &Run,
        range: TimeRange,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self> {
        let mut builder = Builder::new(run, hidden);
        run.replay(range, &mut builder, progress)?;
        Ok(builder.finish())
    }

    /// Each node of the process with this index, with its depth. A parent comes before its children.
    pub fn depth_first(&self, process: usize) -> impl Iterator<Item = (&PathNode, usize)> {
        let mut pending: Vec<_> = self.roots[process]
            .iter()
            .rev()
            .map(|id| (*id, 0))
            .collect();
        std::iter::from_fn(move || {
            let (id, depth) = pending.pop()?;
            let node = &self.nodes[id];
            pending.extend(node.children.iter().rev().map(|child| (*child, depth + 1)));
            Some((node, depth))
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct NodeKey {
    thread: ThreadId,
    parent: Option<usize>,
    name: Option<NameId>,
}

struct Builder<'a> {
    run: &'a Run,
    hidden: &'a [bool],
    nodes: Vec<PathNode>,
    ids: FxHashMap<NodeKey, usize>,
    /// The nodes that have no caller on their own thread.
    outermost: Vec<usize>,
    /// For each process, the threads that are not yet under a node of its main thread, in order of
    /// their starts.
    unplaced_threads: Vec<Vec<(Nanos, ThreadId)>>,
    /// For each placed thread, the main thread's node during which it began.
    spawn_nodes: FxHashMap<ThreadId, usize>,
}

/// An open region.
#[derive(Clone, Copy, Default)]
struct Frame {
    node: Option<usize>,
    depth: usize,
    /// If the region is hidden, `node` and `depth` are those of its caller.
    is_hidden: bool,
}

/// What is kept for a thread while it has open regions.
struct ThreadState {
    id: ThreadId,
    /// The value of each metric for the region that is about to end. Time is the first.
    values: Vec<Option<u64>>,
    /// The sums over the callees: a row for each open region, with a cell for each metric.
    callee_sums: Vec<u64>,
}

impl<'a> Builder<'a> {
    fn new(run: &'a Run, hidden: &'a [bool]) -> Self {
        let mut unplaced_threads = vec![Vec::new(); run.processes.len()];
        for (id, thread) in ThreadId::enumerate(&run.threads) {
            if !run.is_main(thread) {
                unplaced_threads[thread.process.index()].push((thread.start, id));
            }
        }
        for threads in &mut unplaced_threads {
            threads.sort_unstable();
        }
        Self {
            run,
            hidden,
            nodes: Vec::new(),
            ids: FxHashMap::default(),
            outermost: Vec::new(),
            unplaced_threads,
            spawn_nodes: FxHashMap::default(),
        }
    }

    fn metric_count(&self) -> usize {
        1 + self.run.region_metrics.len()
    }

    /// The index of the node for `key`, which is added if it is new.
    fn node(&mut self, key: NodeKey) -> usize {
        if let Some(id) = self.ids.get(&key) {
            return *id;
        }
        let id = self.nodes.len();
        self.nodes.push(PathNode {
            name: key.name,
            thread: key.thread,
            children: Vec::new(),
            calls: 0,
            stats: vec![PathStatistics::default(); self.metric_count()],
        });
        match key.parent {
            Some(parent) => self.nodes[parent].children.push(id),
            None => self.outermost.push(id),
        }
        self.ids.insert(key, id);
        id
    }

    /// Puts the threads that began during a `region` of a main thread under its `node`. Inner
    /// regions end first, so each thread goes to the innermost one.
    fn place_spawned_threads(&mut self, thread: ThreadId, node: usize, region: Region) {
        let thread = &self.run.threads[thread.index()];
        let unplaced = &mut self.unplaced_threads[thread.process.index()];
        // It is chance whether a thread begins in `pthread_create`, in `pthread_join` or between them.
        if unplaced.is_empty()
            || !self.run.is_main(thread)
            || self.run.names[region.name.index()].category == Category::Pthread
        {
            return;
        }
        let first = unplaced.partition_point(|(start, _)| *start < region.start);
        let end = unplaced.partition_point(|(start, _)| *start < region.end);
        for (_, spawned) in unplaced.drain(first..end) {
            self.spawn_nodes.insert(spawned, node);
        }
    }

    fn finish(mut self) -> ThreadPaths {
        let mut roots = vec![Vec::new(); self.run.processes.len()];
        self.outermost.sort_by_key(|id| self.nodes[*id].thread);
        for id in self.outermost {
            let thread = self.nodes[id].thread;
            match self.spawn_nodes.get(&thread) {
                Some(parent) => self.nodes[*parent].children.push(id),
                None => roots[self.run.threads[thread.index()].process.index()].push(id),
            }
        }
        ThreadPaths {
            nodes: self.nodes,
            roots,
        }
    }
}

impl Observer for Builder<'_> {}

impl Visitor for Builder<'_> {
    type Thread = ThreadState;
    type Frame = Frame;

    fn thread(&mut self, id: ThreadId) -> ThreadState {
        ThreadState {
            id,
            values: vec![None; self.metric_count()],
            callee_sums: Vec::new(),
        }
    }

    fn enter(
        &mut self,
        thread: &mut ThreadState,
        parent: Frame,
        name: NameId,
        _: Nanos,
        _: bool,
    ) -> Frame {
        if self.hidden.get(name.index()) == Some(&true) {
            return Frame {
                is_hidden: true,
                ..parent
            };
        }
        thread
            .callee_sums
            .resize(thread.callee_sums.len() + thread.values.len(), 0);
        let mut key = NodeKey {
            thread: thread.id,
            parent: parent.node,
            name: Some(name),
        };
        let mut depth = parent.depth + 1;
        let has_room = self.nodes.len() < MAX_PATHS || self.ids.contains_key(&key);
        if depth > ThreadPaths::MAX_DEPTH || !has_room {
            let other = self.node(NodeKey {
                thread: thread.id,
                parent: None,
                name: None,
            });
            key.parent = Some(other);
            // This sends the region's callees to `[other]` too.
            depth = ThreadPaths::MAX_DEPTH;
        }
        Frame {
            node: Some(self.node(key)),
            depth,
            is_hidden: false,
        }
    }

    fn measure(&mut self, thread: &mut ThreadState, metric: usize, increase: u64) {
        thread.values[1 + metric] = Some(increase);
    }

    fn exit(&mut self, thread: &mut ThreadState, _: Frame, frame: Frame, region: Region) {
        if frame.is_hidden {
            thread.values.fill(None);
            return;
        }
        let Some(id) = frame.node else { return };
        let node = &mut self.nodes[id];
        node.calls += u64::from(region.is_call);
        thread.values[0] = Some((region.end - region.start).0);

        let own_row = thread.callee_sums.len() - thread.values.len();
        let caller_row = own_row.checked_sub(thread.values.len());
        for (metric, value) in thread.values.iter_mut().enumerate() {
            let Some(value) = value.take() else { continue };
            let in_callees = thread.callee_sums[own_row + metric];
            node.stats[metric].inclusive.add(value);
            node.stats[metric]
                .exclusive
                .add(value.saturating_sub(in_callees));
            if let Some(row) = caller_row {
                thread.callee_sums[row + metric] += value;
            }
        }
        thread.callee_sums.truncate(own_row);
        self.place_spawned_threads(thread.id, id, region);
    }

    fn gpu(&mut self, _: ProcessId, _: &GpuEvent) {}
}

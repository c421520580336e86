//! Each thread's call paths, recursion included, with the statistics of their calls.

use kymo_store::*;
use rustc_hash::FxHashMap;

use crate::{MAX_PATHS, Statistics};

/// One call path of one thread.
pub struct PathNode {
    /// `None` for `[other]`, under which the paths that are too deep or too many stand by name.
    pub name: Option<NameId>,
    /// Whose it is.
    pub thread: ThreadId,
    /// In order of their first calls, and then the outermost of the threads that began meanwhile.
    pub children: Vec<usize>,
    /// How often it was entered.
    pub calls: u64,
    /// With and without its callees: for time, and then for each of [`Run::region_metrics`].
    pub stats: Vec<[Statistics; 2]>,
}

/// The paths of a run.
pub struct ThreadPaths {
    /// All that others refer to.
    pub nodes: Vec<PathNode>,
    /// The outermost of each process.
    pub roots: Vec<Vec<usize>>,
}

impl ThreadPaths {
    /// Readers of nested formats run out of stack not far beyond this.
    pub const MAX_DEPTH: usize = 200;

    /// Those in `window` of `run`. `progress` hears of each chunk's size.
    pub fn of(run: &Run, window: Window, progress: &mut dyn FnMut(u64)) -> Result<Self> {
        Self::without(&[], run, window, progress)
    }

    /// The same as if the names that are set in `hidden` had not been traced.
    pub fn without(
        hidden: &[bool],
        run: &Run,
        window: Window,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self> {
        let mut unborn = vec![Vec::new(); run.processes.len()];
        for (id, thread) in ThreadId::enumerate(&run.threads).filter(|(_, it)| !run.is_main(it)) {
            unborn[thread.process.index()].push((thread.start.0, id));
        }
        unborn
            .iter_mut()
            .for_each(|threads| threads.sort_unstable());
        let (nodes, ids, outermost, birthplaces) = Default::default();
        let mut builder = Builder {
            run,
            hidden,
            nodes,
            ids,
            outermost,
            unborn,
            birthplaces,
        };
        run.replay(window, &mut builder, progress)?;

        let Builder {
            mut nodes,
            mut outermost,
            birthplaces,
            ..
        } = builder;
        let mut roots = vec![Vec::new(); run.processes.len()];
        outermost.sort_by_key(|id| nodes[*id].thread);
        for id in outermost {
            match birthplaces.get(&nodes[id].thread) {
                Some(parent) => nodes[*parent].children.push(id),
                None => roots[run.threads[nodes[id].thread.index()].process.index()].push(id),
            }
        }
        Ok(Self { nodes, roots })
    }

    /// Each node of a process with its depth, a parent before its children.
    pub fn depth_first(&self, process: usize) -> impl Iterator<Item = (&PathNode, usize)> {
        let mut pending: Vec<_> = self.roots[process]
            .iter()
            .rev()
            .map(|id| (*id, 0))
            .collect();
        std::iter::from_fn(move || {
            let (id, depth) = pending.pop()?;
            pending.extend(
                self.nodes[id]
                    .children
                    .iter()
                    .rev()
                    .map(|child| (*child, depth + 1)),
            );
            Some((&self.nodes[id], depth))
        })
    }
}

struct Builder<'a> {
    run: &'a Run,
    hidden: &'a [bool],
    nodes: Vec<PathNode>,
    ids: FxHashMap<(ThreadId, Option<usize>, Option<NameId>), usize>,
    outermost: Vec<usize>,
    /// By process: the starts of the threads that no region of the main thread has taken in yet.
    unborn: Vec<Vec<(u64, ThreadId)>>,
    birthplaces: FxHashMap<ThreadId, usize>,
}

#[derive(Clone, Copy, Default)]
struct Frame {
    node: Option<usize>,
    depth: usize,
    /// If so, the rest is its caller's.
    is_hidden: bool,
}

struct Open {
    thread: ThreadId,
    /// Those of the region that is about to end.
    measures: Vec<Option<u64>>,
    /// For each open region and metric, the sum of its callees.
    callees: Vec<u64>,
}

impl Builder<'_> {
    fn node(&mut self, thread: ThreadId, parent: Option<usize>, name: Option<NameId>) -> usize {
        *self.ids.entry((thread, parent, name)).or_insert_with(|| {
            let (id, stats) = (
                self.nodes.len(),
                vec![Default::default(); 1 + self.run.region_metrics.len()],
            );
            self.nodes.push(PathNode {
                name,
                thread,
                children: Vec::new(),
                calls: 0,
                stats,
            });
            parent
                .map_or(&mut self.outermost, |it| &mut self.nodes[it].children)
                .push(id);
            id
        })
    }
}

impl Observer for Builder<'_> {}

impl Visitor for Builder<'_> {
    type Thread = Open;
    type Frame = Frame;

    fn thread(&mut self, thread: ThreadId) -> Open {
        Open {
            thread,
            measures: vec![None; 1 + self.run.region_metrics.len()],
            callees: Vec::new(),
        }
    }

    fn enter(&mut self, open: &mut Open, parent: Frame, name: NameId, _: Nanos, _: bool) -> Frame {
        if self.hidden.get(name.index()) == Some(&true) {
            return Frame {
                is_hidden: true,
                ..parent
            };
        }
        open.callees
            .resize(open.callees.len() + open.measures.len(), 0);
        let (thread, name) = (open.thread, Some(name));
        let has_room =
            self.nodes.len() < MAX_PATHS || self.ids.contains_key(&(thread, parent.node, name));
        if parent.depth < ThreadPaths::MAX_DEPTH && has_room {
            return Frame {
                node: Some(self.node(thread, parent.node, name)),
                depth: parent.depth + 1,
                is_hidden: false,
            };
        }
        let other = self.node(thread, None, None);
        Frame {
            node: Some(self.node(thread, Some(other), name)),
            depth: ThreadPaths::MAX_DEPTH,
            is_hidden: false,
        }
    }

    fn measure(&mut self, open: &mut Open, metric: usize, increase: u64) {
        open.measures[1 + metric] = Some(increase);
    }

    fn exit(&mut self, open: &mut Open, _: Frame, frame: Frame, region: Region) {
        if frame.is_hidden {
            return open.measures.fill(None);
        }
        let (Some(id), width) = (frame.node, open.measures.len()) else {
            return;
        };
        let (node, own) = (&mut self.nodes[id], open.callees.len() - width);
        node.calls += u64::from(region.is_call);
        open.measures[0] = Some(region.end.0 - region.start.0);
        for (metric, value) in open
            .measures
            .iter_mut()
            .enumerate()
            .filter_map(|(it, value)| Some((it, value.take()?)))
        {
            let [inclusive, exclusive] = &mut node.stats[metric];
            inclusive.add(value);
            exclusive.add(value.saturating_sub(open.callees[own + metric]));
            if let Some(caller) = own.checked_sub(width) {
                open.callees[caller + metric] += value;
            }
        }
        open.callees.truncate(own);

        let thread = &self.run.threads[open.thread.index()];
        let unborn = &mut self.unborn[thread.process.index()];
        // It is chance whether a thread begins in `pthread_create`, in `pthread_join` or between them.
        if !unborn.is_empty()
            && self.run.is_main(thread)
            && self.run.names[region.name.index()].category != Category::Pthread
        {
            let [first, last] =
                [region.start.0, region.end.0].map(|time| unborn.partition_point(|it| it.0 < time));
            self.birthplaces
                .extend(unborn.drain(first..last).map(|(_, thread)| (thread, id)));
        }
    }

    fn gpu(&mut self, _: ProcessId, _: &GpuEvent) {}
}

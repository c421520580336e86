//! The types of the graph of waits. Each thread and GPU stream has a *track*, on which it either
//! works or waits. An *edge* leads from a wait to the moment on another track that has ended it.

use kymo_store::{NameId, Nanos, Operation, ProcessId, Run, ThreadId, TimeRange, TimeRangeSet};
use rustc_hash::FxHashMap;

use crate::aggregate::interval::GpuStreamId;
use crate::stacks::wait_class::WaitClass;

/// Something that does work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Actor {
    /// A thread on a CPU.
    Thread(ThreadId),
    /// A stream on a GPU.
    Stream(GpuStreamId),
}

impl Actor {
    /// The process that it belongs to.
    pub fn process(self, run: &Run) -> ProcessId {
        match self {
            Self::Thread(id) => run.threads[id.index()].process,
            Self::Stream(stream) => stream.process,
        }
    }

    /// The rank of that process.
    pub fn rank(self, run: &Run) -> Option<u32> {
        run.processes[self.process(run).index()].rank
    }

    /// The thread, if it is one.
    pub fn thread(self) -> Option<ThreadId> {
        match self {
            Self::Thread(id) => Some(id),
            Self::Stream(_) => None,
        }
    }
}

/// An index into [`WaitGraph::tracks`].
pub type TrackId = u32;

/// A moment on a track.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Point {
    pub time: Nanos,
    pub track: TrackId,
}

/// How an edge is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EdgeKind {
    /// A message's two ends were matched.
    Message,
    /// A collective's calls were matched.
    Collective,
    /// A launch, a stream's work, or the start or the end of a thread.
    Recorded,
    /// An inferred edge: the other side stopped working as the wait ended, as after handing over.
    Handover,
    /// An inferred edge: the other side was working when the wait ended.
    Overlap,
}

impl EdgeKind {
    pub fn is_inferred(self) -> bool {
        matches!(self, Self::Handover | Self::Overlap)
    }
}

/// What a wait depended on. If that came before the wait began, nobody was late.
#[derive(Clone, Copy, Debug)]
pub struct Edge {
    /// The last of the moments that it depended on.
    pub cause: Point,
    pub kind: EdgeKind,
    /// An index into [`WaitGraph::rendezvous`], if it depended on several.
    pub rendezvous: Option<u32>,
}

impl Edge {
    pub fn new(kind: EdgeKind, track: TrackId, time: Nanos) -> Self {
        Self {
            cause: Point { time, track },
            kind,
            rendezvous: None,
        }
    }
}

/// A time in which a thread or a stream waited.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub time: TimeRange,
    pub class: WaitClass,
    /// The call that it was in, if that was recorded.
    pub call: Option<NameId>,
    /// The size of that call's message.
    pub bytes: u32,
    /// Whether it is known only from samples, whose ends are up to half a period off.
    pub is_spin: bool,
    pub edge: Option<Edge>,
}

impl Wait {
    pub fn new(class: WaitClass, time: TimeRange) -> Self {
        Self {
            time,
            class,
            call: None,
            bytes: 0,
            is_spin: false,
            edge: None,
        }
    }

    /// The first part of the wait, in which the other side was not ready yet. The rest is the
    /// *transfer*: the time of a message or of waking up.
    pub fn lateness(&self) -> TimeRange {
        let ready = self.edge.map_or(self.time.from, |edge| edge.cause.time);
        TimeRange {
            from: self.time.from,
            to: ready.clamp(self.time.from, self.time.to),
        }
    }
}

/// The life of one thread or stream.
pub struct Track {
    pub actor: Actor,
    /// The end of its life, or of the graph's window. Before its start, it waits for that.
    pub end: Nanos,
    /// Its waits, in order. None overlaps another.
    pub waits: Vec<Wait>,
    /// The times in which it could have run and had no CPU.
    pub preempted: TimeRangeSet,
}

impl Track {
    /// The last wait that began `before` a time.
    pub fn last_wait(&self, before: Nanos) -> Option<&Wait> {
        let earlier = self.waits.partition_point(|wait| wait.time.from < before);
        self.waits[..earlier].last()
    }

    /// The times of its waits that pass `test`.
    pub fn waiting(&self, test: impl Fn(&Wait) -> bool) -> TimeRangeSet {
        let chosen = self.waits.iter().filter(|wait| test(wait));
        TimeRangeSet::new(chosen.map(|wait| wait.time).collect())
    }

    /// The times between its waits, from `start` on.
    pub fn work(&self, start: Nanos) -> Vec<TimeRange> {
        self.waiting(|_| true).gaps(TimeRange {
            from: start,
            to: self.end,
        })
    }
}

/// The name of a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CollectiveName {
    /// A call of MPI or OpenSHMEM.
    Call(NameId),
    /// An operation of NCCL or RCCL.
    Gpu(Operation),
}

/// One collective over all its ranks.
#[derive(Clone, Copy)]
pub struct Collective {
    pub name: CollectiveName,
    /// The greatest size that a rank has brought.
    pub bytes: u32,
    /// When the last rank left it.
    pub end: Nanos,
}

/// Several moments that one or more waits depended on.
pub struct Rendezvous {
    /// The moments, in order of time.
    pub arrivals: Vec<Point>,
    pub collective: Option<Collective>,
}

/// Names one wait of a graph.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WaitId {
    pub track: TrackId,
    pub index: u32,
}

/// The waits of a run, or of one stretch of it. All times are cut to that window.
pub struct WaitGraph {
    pub window: TimeRange,
    pub tracks: Vec<Track>,
    pub track_ids: FxHashMap<Actor, TrackId>,
    pub rendezvous: Vec<Rendezvous>,
    /// All waits, in order of their ends. The causes of a wait lie before its end.
    pub order: Vec<WaitId>,
}

impl WaitGraph {
    pub fn track(&self, id: TrackId) -> &Track {
        &self.tracks[id as usize]
    }

    pub fn track_of(&self, actor: Actor) -> Option<&Track> {
        self.track_ids.get(&actor).map(|id| self.track(*id))
    }

    pub fn wait(&self, id: WaitId) -> &Wait {
        &self.track(id.track).waits[id.index as usize]
    }

    pub fn set_edge(&mut self, id: WaitId, edge: Edge) {
        self.tracks[id.track as usize].waits[id.index as usize].edge = Some(edge);
    }

    /// Adds a rendezvous of `arrivals`, and returns its index.
    pub fn add_rendezvous(&mut self, mut arrivals: Vec<Point>) -> u32 {
        arrivals.sort_unstable();
        self.rendezvous.push(Rendezvous {
            arrivals,
            collective: None,
        });
        self.rendezvous.len() as u32 - 1
    }

    /// Makes a wait depend on all of `causes`.
    pub fn set_causes(&mut self, id: WaitId, kind: EdgeKind, causes: Vec<Point>) {
        if let Some(&cause) = causes.iter().max() {
            let rendezvous = (causes.len() > 1).then(|| self.add_rendezvous(causes));
            let edge = Edge {
                cause,
                kind,
                rendezvous,
            };
            self.set_edge(id, edge);
        }
    }
}

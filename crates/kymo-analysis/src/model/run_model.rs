//! The model of a run that all of its diagnosis works on: the graph of waits, the critical path
//! through it, what ran on that path, and which threads matter.

use kymo_store::{Nanos, Run, ThreadId, TimeRange, TimeRangeSet};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::aggregate::accumulators::Summary;
use crate::aggregate::accumulators::stack_timeline::StayKind;
use crate::aggregate::summary::seen_stretches;
use crate::stacks::sites::{Site, SiteId};
use crate::stacks::wait_class::WaitClass;
use crate::waits::build;
use crate::waits::graph::{Actor, WaitGraph};
use crate::waits::teams::{self, Team, Workload};
use crate::waits::walk::{self, Segment};

/// A thread with less than one part in this many of the critical path is not what the program
/// waits for.
const MIN_PATH_PART: u64 = 200;
/// A thread that is joined is waited for if it works for one part in this many of the path's time.
const MIN_JOINED_PART: u64 = 10;

/// Some of a thread's time at one site, on the critical path.
#[derive(Clone, Copy)]
pub struct PathStay {
    pub thread: ThreadId,
    pub site: SiteId,
    /// When that was. For a sample it is an instant.
    pub time: TimeRange,
    /// The nanoseconds that it stands for.
    pub weight: f64,
    pub is_running: bool,
    /// The segment of the path that it lies in.
    pub segment: TimeRange,
}

pub struct Model<'a> {
    pub run: &'a Run,
    pub summary: &'a Summary,
    /// The time that was both recorded and read.
    pub seen: TimeRangeSet,
    /// One graph for the run, or one for each stretch of an excerpt of it.
    pub graphs: Vec<WaitGraph>,
    /// The critical path through all graphs, in order of time.
    pub path: Vec<Segment>,
    pub path_stays: Vec<PathStay>,
    pub workloads: Vec<Workload>,
    pub teams: Vec<Team>,
    /// The threads and streams that the program waits for, and their peers. All others are helpers.
    pub awaited: FxHashSet<Actor>,
}

impl<'a> Model<'a> {
    pub fn of(run: &'a Run, summary: &'a Summary) -> Self {
        let graphs = build::graphs(run, summary);
        let mut path = Vec::new();
        for (number, graph) in (1..).zip(&graphs) {
            path.extend(walk::critical_path(graph, run, number == graphs.len()));
        }
        let workloads = teams::workloads(&summary.stacks);
        let mut model = Self {
            run,
            summary,
            seen: seen_stretches(run),
            teams: teams::teams(run, &workloads, &graphs),
            workloads,
            path_stays: stays_on(&path, summary),
            graphs,
            path,
            awaited: FxHashSet::default(),
        };
        model.awaited = model.awaited_actors();
        // A pool that only spins before it falls asleep looks like a team, and nobody waits for it.
        let is_awaited = |team: &Team| model.awaited.contains(&Actor::Thread(team.members[0]));
        model.teams.retain(is_awaited);
        model
    }

    pub fn site(&self, id: SiteId) -> &Site {
        &self.summary.stacks.sites[id]
    }

    pub fn has_samples(&self) -> bool {
        self.run.sampling.is_clock && self.summary.profile.on_cpu.root().calls > 0
    }

    fn awaited_actors(&self) -> FxHashSet<Actor> {
        let mut on_path = FxHashMap::<Actor, Nanos>::default();
        for segment in &self.path {
            *on_path.entry(segment.actor).or_default() += segment.time.length();
        }
        let whole: Nanos = on_path.values().sum();
        let work = |thread: ThreadId| self.workloads[thread.index()].total;
        let mut awaited = FxHashSet::default();
        for (&actor, &time) in &on_path {
            // A short thread or process has little of the path, but spends most of its life on it.
            let is_mostly_on_it = |thread| time > work(thread) / 2 && !work(thread).is_zero();
            if time >= whole / MIN_PATH_PART || actor.thread().is_some_and(is_mostly_on_it) {
                awaited.insert(actor);
            }
        }
        // Of the threads that are joined, the path has only the last to end.
        for graph in &self.graphs {
            for arrival in graph.rendezvous.iter().flat_map(|one| &one.arrivals) {
                let actor = graph.track(arrival.track).actor;
                if actor
                    .thread()
                    .is_some_and(|id| work(id) >= whole / MIN_JOINED_PART)
                {
                    awaited.insert(actor);
                }
            }
        }
        for track in self.graphs.iter().flat_map(|graph| &graph.tracks) {
            let is_stream = track.actor.thread().is_none();
            if is_stream || track.waits.iter().any(|wait| wait.class == WaitClass::Peer) {
                awaited.insert(track.actor);
            }
        }
        for team in &self.teams {
            let members = || team.members.iter().map(|id| Actor::Thread(*id));
            if members().any(|member| awaited.contains(&member)) {
                awaited.extend(members());
            }
        }
        awaited
    }
}

fn stays_on(path: &[Segment], summary: &Summary) -> Vec<PathStay> {
    let mut all = Vec::new();
    for segment in path {
        let Actor::Thread(thread) = segment.actor else {
            continue;
        };
        for stay in summary.stacks.stays(thread, segment.time) {
            let time = stay.range().within(segment.time);
            let weight = match stay.kind {
                StayKind::Asleep => time.length(),
                _ => stay.weight,
            };
            all.push(PathStay {
                thread,
                site: stay.site,
                time,
                weight: weight.as_f64(),
                is_running: stay.kind == StayKind::Running,
                segment: segment.time,
            });
        }
    }
    all
}

impl Model<'_> {
    /// Where the threads on the critical path were during `range`.
    pub fn path_stays_in(&self, range: TimeRange) -> impl Iterator<Item = PathStay> {
        let all = &self.path_stays;
        let mut first = all.partition_point(|stay| stay.time.from < range.from);
        if first > 0 && all[first - 1].time.to > range.from {
            first -= 1;
        }
        let inside = all[first..]
            .iter()
            .take_while(move |stay| stay.time.from < range.to);
        inside.map(move |stay| {
            let time = stay.time.within(range);
            let cut_off = stay.time.length().saturating_sub(time.length());
            PathStay {
                time,
                weight: stay.weight - cut_off.as_f64(),
                segment: stay.segment.within(range),
                ..*stay
            }
        })
    }
}

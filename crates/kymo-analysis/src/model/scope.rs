//! A *scope* is one phase of a run, such as its steady steps, with the questions that findings ask of
//! it: what was on the critical path, and what a repair would gain.

use kymo_store::{Nanos, ThreadId, TimeRange, TimeRangeSet};
use rustc_hash::FxHashMap;

use super::blame::Blame;
use super::run_model::{Model, PathStay};
use crate::aggregate::accumulators::stack_timeline::{Stay, StayKind};
use crate::stacks::activity::Activity;
use crate::stacks::sites::Site;
use crate::waits::graph::{Actor, Track, Wait, WaitGraph};
use crate::waits::replay::{self, Repair, Treatment};
use crate::waits::walk::Segment;

/// The sampler may skip this many samples in a row, as it does where Python is slow to read.
const MAX_SKIPPED_SAMPLES: u64 = 32;

/// The times of each thread that a repair cuts out.
pub type Removed = FxHashMap<Actor, TimeRangeSet>;

/// Leaves every wait as it is.
fn keep_waits(_: &WaitGraph, _: &Track, _: &Wait) -> Treatment {
    Treatment::Keep
}

fn is_recording(site: &Site) -> bool {
    site.activity == Some(Activity::Recording)
}

pub struct Scope<'a> {
    pub model: &'a Model<'a>,
    pub range: TimeRange,
    /// What times in the graphs are multiplied by, where those hold only an excerpt of the range.
    pub scale: f64,
    /// How much longer the recording has made the range, going by the samples in its own code.
    pub recording_ns: f64,
    /// The times that those samples stand for.
    pub recording: Removed,
}

impl<'a> Scope<'a> {
    pub fn new(model: &'a Model<'a>, range: TimeRange) -> Self {
        let mut scope = Self {
            model,
            range,
            scale: 1.0,
            recording_ns: 0.0,
            recording: Removed::default(),
        };
        let covered_ns: u64 = scope.graphs().map(|(_, part)| scope.seen_ns(part)).sum();
        scope.scale = scope.seen_ns(range) as f64 / covered_ns.max(1) as f64;
        scope.recording = scope.time_at_or_recording(is_recording);
        if !scope.recording.is_empty() {
            scope.recording_ns = scope.gain(&scope.recording, &keep_waits);
        }
        scope
    }

    /// How much of `time` was recorded and read.
    pub fn seen_ns(&self, time: TimeRange) -> u64 {
        self.model.seen.overlap(time.from, time.to).0
    }

    /// How long the range would take without the recording.
    pub fn length_ns(&self) -> f64 {
        self.seen_ns(self.range) as f64 - self.recording_ns
    }

    /// The graphs that reach into the range, each with its part of it.
    pub fn graphs(&self) -> impl Iterator<Item = (&'a WaitGraph, TimeRange)> + use<'a> {
        let range = self.range;
        let parts = self
            .model
            .graphs
            .iter()
            .map(move |graph| (graph, graph.window.within(range)));
        parts.filter(|(_, part)| part.from < part.to)
    }

    /// The critical path, cut to the range.
    pub fn path(&self) -> impl Iterator<Item = Segment> + use<'a> {
        let (path, range) = (&self.model.path, self.range);
        let first = path.partition_point(|segment| segment.time.to <= range.from);
        let inside = path[first..]
            .iter()
            .take_while(move |one| one.time.from < range.to);
        inside.map(move |segment| Segment {
            time: segment.time.within(range),
            ..*segment
        })
    }

    /// Where the threads on the critical path were, with weights that stand for the whole range.
    pub fn path_stays(&self) -> impl Iterator<Item = PathStay> + use<'a> {
        let scale = self.scale;
        let stays = self.model.path_stays_in(self.range);
        stays.map(move |stay| PathStay {
            weight: stay.weight * scale,
            ..stay
        })
    }

    /// The critical path's time at the sites that pass `test`.
    pub fn path_blame(&self, test: impl Fn(&Site) -> bool) -> Blame {
        let mut blame = Blame::default();
        for stay in self.path_stays() {
            let site = self.model.site(stay.site);
            if test(site) && !is_recording(site) {
                blame.add(stay.site, stay.weight, stay.segment);
            }
        }
        blame
    }

    /// The stays of every thread in the range, whether it is on the critical path or not.
    pub fn all_stays(&self) -> impl Iterator<Item = (ThreadId, &'a Stay)> + use<'a> {
        let (stacks, range) = (&self.model.summary.stacks, self.range);
        ThreadId::all(stacks.threads.len()).flat_map(move |thread| {
            let stays = stacks.stays(thread, range).iter();
            stays.map(move |stay| (thread, stay))
        })
    }

    /// The time in which any thread ran at the sites that pass `test`.
    pub fn running_blame(&self, test: impl Fn(ThreadId, &Site) -> bool) -> Blame {
        let mut blame = Blame::default();
        for (thread, stay) in self.all_stays() {
            if stay.kind == StayKind::Running && test(thread, self.model.site(stay.site)) {
                blame.add(stay.site, stay.weight.as_f64(), stay.range());
            }
        }
        blame
    }

    /// The times that threads spent at the sites that pass `test`, or in the recording's own code.
    pub fn time_at_or_recording(&self, test: impl Fn(&Site) -> bool) -> Removed {
        let stacks = &self.model.summary.stacks;
        let is_chosen = |stay: &Stay| {
            let site = self.model.site(stay.site);
            test(site) || is_recording(site)
        };
        let mut removed = Removed::default();
        for thread in ThreadId::all(stacks.threads.len()) {
            let stays = stacks.stays(thread, self.range);
            let visits = stays.chunk_by(|a, b| is_chosen(a) == is_chosen(b) && are_in_a_row(a, b));
            let ranges = times_of(visits.filter(|visit| is_chosen(&visit[0])));
            if !ranges.is_empty() {
                removed.insert(Actor::Thread(thread), TimeRangeSet::new(ranges));
            }
        }
        removed
    }

    /// How much sooner the range would end with other waits.
    pub fn gain_of_waits(&self, treat: &dyn Fn(&WaitGraph, &Track, &Wait) -> Treatment) -> f64 {
        self.gain(&self.recording, treat)
    }

    /// How much sooner the range would end without the `removed` times and with other waits. The
    /// recording's own cost is left out, so `removed` must include that.
    pub fn gain(
        &self,
        removed: &Removed,
        treat: &dyn Fn(&WaitGraph, &Track, &Wait) -> Treatment,
    ) -> f64 {
        let repair = Repair { removed, treat };
        let path = &self.model.path;
        let mut gain = Nanos::ZERO;
        for (graph, mut part) in self.graphs() {
            let begun = path.partition_point(|segment| segment.time.from < part.to);
            let Some(last) = path[..begun].last().filter(|last| last.time.to > part.from) else {
                continue;
            };
            part.to = part.to.min(last.time.to);
            let awaited = &self.model.awaited;
            let finish = replay::finish_time(graph, part, &repair, awaited, Some(last.actor));
            gain += part.to.saturating_sub(finish);
        }
        (gain.as_f64() * self.scale - self.recording_ns).clamp(0.0, self.length_ns().max(0.0))
    }

    /// The CPU time that Kymo's recorders have used in the range, if they used it evenly.
    pub fn recorder_ns(&self) -> f64 {
        let (run, summary) = (self.model.run, self.model.summary);
        let lifetime = run
            .processes
            .iter()
            .filter_map(|one| Some(one.end?.saturating_sub(one.start)));
        let whole = lifetime
            .max()
            .unwrap_or_default()
            .max(summary.extent(run).length());
        run.totals.recorder_cpu_ns.as_f64() * self.range.length().as_f64() / whole.as_f64().max(1.0)
    }

    /// The most that any repair can gain which keeps all the work: that must still fit on the CPUs.
    /// `cpus` is how many each host has for the program.
    pub fn max_gain(&self, cpus: Option<u32>) -> f64 {
        let Some(cpus) = cpus else {
            return self.length_ns();
        };
        let all_cpus = f64::from(cpus) * self.model.run.hosts.len().max(1) as f64;
        let work_ns = self.running_blame(|_, site| site.is_work()).total();
        let spare_ns = (self.length_ns() - work_ns / all_cpus).max(0.0);
        // If the recorder has used most of the spare time, the program has waited for that alone.
        if self.recorder_ns() / all_cpus > spare_ns * 2.0 / 3.0 {
            0.0
        } else {
            spare_ns
        }
    }

    /// How many CPUs a host has, or else the most that a process was allowed.
    pub fn host_cpus(&self) -> Option<u32> {
        let run = self.model.run;
        let of_hosts = run.hosts.iter().filter_map(|host| host.cpus).max();
        of_hosts.or_else(|| self.allowed_cpus())
    }

    /// How many CPUs the program was allowed on a host.
    pub fn allowed_cpus(&self) -> Option<u32> {
        let run = self.model.run;
        let most = run
            .processes
            .iter()
            .filter_map(|process| process.cpus)
            .max()?;
        // Ranks are bound to CPUs of their own, or else share all.
        let all = most * (run.parts.len() / run.hosts.len().max(1)).max(1) as u32;
        let of_hosts = run.hosts.iter().filter_map(|host| host.cpus).max();
        Some(all.min(of_hosts.unwrap_or(all)))
    }

    /// Whether much of the critical path rests on inferred edges, or on an excerpt.
    pub fn is_estimated(&self) -> bool {
        let inferred = self.path().filter(|segment| segment.is_inferred);
        let inferred: Nanos = inferred.map(|segment| segment.time.length()).sum();
        !self.model.summary.intervals.is_whole() || inferred > self.range.length() / 10
    }
}

/// Whether two samples are so near that the thread has not slept in between.
fn are_in_a_row(earlier: &Stay, later: &Stay) -> bool {
    let are_samples = earlier.kind == StayKind::Running && later.kind == StayKind::Running;
    are_samples && later.time - earlier.time <= earlier.weight * MAX_SKIPPED_SAMPLES
}

/// The time that each of `visits` stands for: as much as its weight, around its middle.
fn times_of<'s>(visits: impl Iterator<Item = &'s [Stay]>) -> Vec<TimeRange> {
    let mut ranges: Vec<TimeRange> = Vec::new();
    for visit in visits {
        let weight: Nanos = visit.iter().map(|stay| stay.weight).sum();
        let (start, end) = (visit[0].time, visit[visit.len() - 1].range().to);
        let middle = start + (end - start) / 2;
        let earliest = ranges.last().map_or(Nanos::ZERO, |last| last.to);
        let from = middle.saturating_sub(weight / 2).max(earliest);
        let to = from.saturating_add(weight);
        ranges.push(TimeRange { from, to });
    }
    ranges
}

//! Finds the steps of a program that has no ranges, kernels or messages, from its sampled stacks.
//!
//! The function that holds the loop goes through its lines in turn, and stays on some for many
//! samples. So the search goes down from the root of the stacks until one line recurs regularly.

use std::collections::BTreeMap;

use kymo_store::{Nanos, Run, ThreadId, TimeRange};

use crate::aggregate::accumulators::stack_timeline::{StackTimeline, Stay, StayKind};
use crate::stacks::activity::Activity;
use crate::stacks::sites::FrameId;
use crate::step_search::marks::{MIN_STEPS, StepMarks, StepSource};

/// Samples cannot tell a shorter step from the beat between their own period and a fast loop.
const MIN_SAMPLES_IN_STEP: usize = 10;
/// A line that is hit at random seldom has this many samples in a row.
const MIN_SAMPLES_IN_VISIT: usize = 2;
/// A line is rare if it is visited in under one step in this many.
const RARE_PART: usize = 3;
/// A loop is not looked for further down than this.
const MAX_DEPTH: usize = 32;

/// A stay, with the frames of its stack from the root on.
struct Point<'a> {
    stay: &'a Stay,
    frames: &'a [FrameId],
}

/// The visits to one line of a function.
#[derive(Default)]
struct Visits {
    /// When each ended.
    ends: Vec<Nanos>,
    samples: usize,
    weight: Nanos,
}

impl Visits {
    /// The usual time from one visit to the next, if the line is one of a loop's. The function has
    /// `all_samples`.
    fn period(&self, all_samples: usize) -> Option<Nanos> {
        let count = self.ends.len();
        let has_long_visits = self.samples >= MIN_SAMPLES_IN_VISIT * count
            && all_samples - self.samples >= MIN_SAMPLES_IN_VISIT * count;
        if count < MIN_STEPS || !has_long_visits || all_samples < MIN_SAMPLES_IN_STEP * count {
            return None;
        }
        let mut periods = Vec::from_iter(self.ends.windows(2).map(|pair| pair[1] - pair[0]));
        periods.sort_unstable();
        let median = periods[periods.len() / 2];
        // Of the periods between random hits, fewer than half are this near to the median.
        let is_near = |period: &&Nanos| period.abs_diff(median) < median / 2;
        let near = periods.iter().filter(is_near).count();
        (4 * near >= 3 * periods.len()).then_some(median)
    }
}

/// How many samples a stay counts as. A sleep counts as one for each millisecond.
fn samples_in(stay: &Stay) -> usize {
    match stay.kind {
        StayKind::Running => 1,
        _ => (stay.weight.0 / Nanos::from_millis(1).0) as usize,
    }
}

/// The steps of `thread`, if its stacks repeat.
pub fn find(run: &Run, timeline: &StackTimeline, thread: ThreadId) -> Option<StepMarks> {
    // A pause of the recording cannot be told from steps whose samples are missing.
    if run
        .windows
        .as_ref()
        .is_some_and(|windows| windows.len() > 1)
    {
        return None;
    }
    let sites = &timeline.sites;
    let mut stays = Vec::from_iter(timeline.stays(thread, TimeRange::ALL));
    stays.retain(|stay| {
        let site = &sites[stay.site];
        let is_start_up = site.activity.is_some_and(Activity::is_fixed_cost);
        !site.is_uncertain && !is_start_up && samples_in(stay) > 0
    });
    let mut paths = BTreeMap::new();
    for stay in &stays {
        paths.entry(stay.site).or_insert_with(|| {
            let outwards = Vec::from_iter(sites.outwards(sites[stay.site].frame));
            Vec::from_iter(outwards.into_iter().rev().take(MAX_DEPTH))
        });
    }
    let mut points = Vec::from_iter(stays.iter().map(|stay| Point {
        stay,
        frames: &paths[&stay.site],
    }));

    for depth in 0..MAX_DEPTH {
        points.retain(|point| point.frames.len() > depth);
        let lines = visits_by_line(&points, depth);
        if let Some((visits, period)) = best_line(&lines) {
            let process = run.threads[thread.index()].process;
            let start = visits.ends[0].saturating_sub(period);
            let mut marks = StepMarks::new(StepSource::Samples, process, start);
            let is_rare = |point: &&Point| {
                let own = &lines[&point.frames[depth]];
                own.ends.len() * RARE_PART < visits.ends.len()
                    && own.samples >= MIN_SAMPLES_IN_STEP * own.ends.len()
            };
            let rare_stays = Vec::from_iter(points.iter().filter(is_rare).map(|point| point.stay));
            for end in with_missed_ends(&visits.ends, period, &rare_stays) {
                marks.push(end);
            }
            return Some(marks);
        }
        let (&heaviest, _) = lines.iter().max_by_key(|(_, visits)| visits.weight)?;
        points.retain(|point| point.frames[depth] == heaviest);
    }
    None
}

/// The `ends` of the visits to a line, with those that samples have missed. Samples can be sparse, as
/// where Python's frames are seldom read. A step is known to be long only by the time of lines that
/// most steps lack, so the rest of it is cut into steps of the usual `period`.
fn with_missed_ends(ends: &[Nanos], period: Nanos, rare_stays: &[&Stay]) -> Vec<Nanos> {
    let mut all = vec![ends[0]];
    for pair in ends.windows(2) {
        let before = |time: Nanos| rare_stays.partition_point(|stay| stay.time < time);
        let rare = &rare_stays[before(pair[0])..before(pair[1])];
        let usual = (pair[1] - pair[0]).saturating_sub(rare.iter().map(|stay| stay.weight).sum());
        let missed = ((usual + period / 2).0 / period.0).saturating_sub(1);
        // The rare lines keep their place: the missed steps lie before them as far as they fit.
        let room = rare.first().map_or(pair[1], |stay| stay.time) - pair[0];
        let earlier = missed.min(room.0 / period.0);
        all.extend((1..=earlier).map(|step| pair[0] + period * step));
        all.extend(
            (1..=missed - earlier)
                .rev()
                .map(|step| pair[1] - period * step),
        );
        all.push(pair[1]);
    }
    all
}

fn visits_by_line(points: &[Point], depth: usize) -> BTreeMap<FrameId, Visits> {
    let mut lines = BTreeMap::<FrameId, Visits>::new();
    for visit in points.chunk_by(|a, b| a.frames[depth] == b.frames[depth]) {
        let visits = lines.entry(visit[0].frames[depth]).or_default();
        visits.ends.push(visit[visit.len() - 1].stay.range().to);
        for point in visit {
            visits.samples += samples_in(point.stay);
            visits.weight += point.stay.weight;
        }
    }
    lines
}

/// The heaviest of the lines that are visited in nearly every step, with its period.
fn best_line(lines: &BTreeMap<FrameId, Visits>) -> Option<(&Visits, Nanos)> {
    let all_samples = lines.values().map(|visits| visits.samples).sum();
    let regular = lines
        .values()
        .filter_map(|visits| Some((visits, visits.period(all_samples)?)));
    let most = regular.clone().map(|(visits, _)| visits.ends.len()).max()?;
    regular
        .filter(|(visits, _)| 4 * visits.ends.len() >= 3 * most)
        .max_by_key(|(visits, _)| visits.weight)
}

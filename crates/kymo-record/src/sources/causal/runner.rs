//! Runs experiments, one after the other. Each begins and ends at a visit to a progress point, so that
//! it holds whole periods.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use kymo_abi::causal::{ExperimentState, MAX_POINTS, MAX_SAMPLES, PERIOD_NS};
use kymo_store::{Experiment, Nanos, Progress, TrialStep};

use crate::news::Mailbox;
use crate::news::News;
use crate::sources::causal::Experiments;
use crate::sources::causal::address_map::Atlas;
use crate::sources::causal::planner;
use crate::sources::causal::points::Points;
use crate::sources::functions::Modules;
use kymo_linux::clock;

const MILLISECOND: u64 = 1_000_000;
/// After a change of speed, queues take a moment to settle.
const WARM_UP: u64 = 5 * MILLISECOND;
const LEAST_LENGTH: u64 = 50 * MILLISECOND;
const LEAST_VISITS: u64 = 3;
/// Experiments last at least this share of the run so far, so that a long run has few.
const LENGTHS_IN_RUN: u64 = 1000;
/// How often it looks: just before a visit is due, while latency is measured, and otherwise.
const CLOSE_WATCH: u64 = MILLISECOND / 5;
const LATENCY_WATCH: u64 = MILLISECOND;
const LOOSE_WATCH: u64 = 10 * MILLISECOND;
/// The agents stop pausing this long after the recorder was last heard of.
const PATIENCE: u64 = 1000 * MILLISECOND;
const END_TO_END: &str = "end-to-end";
/// After `--duration`, the last experiment has this long to see its progress.
const OVERTIME: u64 = 1_000_000_000;

/// The state of things at one time.
#[derive(Clone, Default)]
struct Moment {
    time: u64,
    delay: u64,
    paused: u64,
    selected: u64,
    points: Points,
}

pub struct Bench<'a> {
    lab: &'a ExperimentState,
    wishes: Experiments,
    start: u64,
    modules: &'a Modules,
    mailbox: Mailbox,
    ended: Receiver<u64>,
    now: Moment,
    atlas: Atlas,
    /// Its name, and the atlas's version when its code was last told to the agents.
    selection: Option<(String, Option<u64>)>,
    samples_taken: u64,
    /// By candidate, since they were last stored, and the time of that.
    samples: Vec<u64>,
    samples_since: u64,
    stored_candidates: usize,
    samples_in_scope: u64,
    experiments: u64,
}

impl<'a> Bench<'a> {
    pub fn new(
        lab: &'a ExperimentState,
        wishes: Experiments,
        start: u64,
        modules: &'a Modules,
        mailbox: Mailbox,
        ended: Receiver<u64>,
    ) -> Self {
        let (selection, samples_taken, samples, stored_candidates, samples_in_scope, experiments) =
            Default::default();
        let (now, atlas) = (
            Moment {
                time: start,
                ..Moment::default()
            },
            Atlas::new(wishes.scope.clone()),
        );
        Self {
            lab,
            wishes,
            start,
            modules,
            mailbox,
            ended,
            now,
            atlas,
            selection,
            samples_taken,
            samples,
            samples_since: start,
            stored_candidates,
            samples_in_scope,
            experiments,
        }
    }

    pub fn run(mut self) {
        if self.wishes.is_end_to_end {
            self.try_whole_run();
        } else {
            self.try_rounds();
        }
        self.set_speed(None);
        self.store_samples();
        self.lacks().into_iter().for_each(|it| self.mailbox.gap(it));
    }

    /// Sleeps, and then takes stock. `None` once the program has ended.
    fn look_after(&mut self, pause: u64) -> Option<()> {
        self.lab.deadline.store(clock::now() + PATIENCE, Relaxed);
        let end = self.ended.recv_timeout(Duration::from_nanos(pause));
        let (time, delay) = (
            end.unwrap_or_else(|_| clock::now()),
            self.lab.delay.load(Relaxed),
        );
        let elapsed = time
            .wrapping_sub(self.now.time)
            .wrapping_sub(delay.wrapping_sub(self.now.delay));
        self.now.points.read(self.lab, self.modules, elapsed as i64);
        (self.now.time, self.now.delay) = (time, delay);
        (self.now.paused, self.now.selected) = (
            self.lab.paused.load(Relaxed),
            self.lab.selected.load(Relaxed),
        );
        self.take_samples();
        (end == Err(RecvTimeoutError::Timeout)).then_some(())
    }

    fn look_until(&mut self, time: u64) -> Option<()> {
        while self.now.time < time {
            self.look_after((time - self.now.time).min(self.watch()))?;
        }
        Some(())
    }

    /// No experiment begins after this time.
    fn last(&self) -> u64 {
        let first = self.start.saturating_add(self.wishes.delay);
        self.wishes
            .duration
            .map_or(u64::MAX, |it| first.saturating_add(it))
    }

    fn watch(&self) -> u64 {
        if self.now.points.has_latency() {
            LATENCY_WATCH
        } else {
            LOOSE_WATCH
        }
    }

    /// Returns soon after the next visit, once there have been `least` in all.
    fn await_visit(&mut self, least: u64) -> Option<()> {
        let since = self.now.time;
        let wanted = least.max(self.now.points.visits().saturating_add(1));
        while self.now.points.visits() < wanted {
            if self.now.time > self.last().saturating_add(OVERTIME) {
                self.set_speed(None);
                return self.look_until(u64::MAX);
            }
            // Being late by a fiftieth of the wait does no harm, and each look disturbs the program.
            let close = ((self.now.time - since) / 50).clamp(CLOSE_WATCH, self.watch());
            self.look_after(if self.now.points.visits() + 1 == wanted {
                close
            } else {
                LATENCY_WATCH
            })?;
        }
        Some(())
    }

    fn take_samples(&mut self) {
        let count = self.lab.sample_count.load(Relaxed);
        for number in self
            .samples_taken
            .max(count.saturating_sub(MAX_SAMPLES as u64))..count
        {
            if let Some(id) = self
                .lab
                .take_sample(number)
                .and_then(|sample| self.atlas.candidate_at(sample.pid, sample.address))
            {
                self.samples.resize(self.atlas.candidates.len(), 0);
                self.samples[id as usize] += 1;
                self.samples_in_scope += 1;
            }
        }
        self.samples_taken = count;
        self.tell_selection();
    }

    fn tell_selection(&mut self) {
        if let Some((name, told)) = &mut self.selection
            && told.replace(self.atlas.version) != Some(self.atlas.version)
        {
            self.lab.select(
                self.atlas
                    .find(name)
                    .into_iter()
                    .flat_map(|it| self.atlas.ranges(it))
                    .map(|[pid, start, end]| kymo_abi::causal::CodeRange {
                        pid: pid as u32,
                        start,
                        end,
                    }),
            );
        }
    }

    fn set_speed(&mut self, wish: Option<(&str, u8)>) {
        self.lab.percent.store(0, Relaxed);
        self.lab.waived.store(self.lab.delay.load(Relaxed), Relaxed);
        self.selection = wish.map(|it| (it.0.into(), None));
        self.tell_selection();
        self.lab
            .percent
            .store(wish.map_or(0, |it| it.1.into()), Relaxed);
    }

    fn post(&mut self, step: TrialStep) {
        let new = self.atlas.candidates[self.stored_candidates..]
            .iter()
            .cloned()
            .map(TrialStep::Candidate);
        self.mailbox
            .post(&mut new.chain([step]).map(News::Trial).collect());
        self.stored_candidates = self.atlas.candidates.len();
    }

    /// Returns the candidates that have run since the last time, each with the CPUs that it kept busy.
    fn store_samples(&mut self) -> Vec<(String, f64)> {
        let counts = Vec::from_iter(
            (0..)
                .zip(std::mem::take(&mut self.samples))
                .filter(|it| it.1 > 0),
        );
        let time = self
            .now
            .time
            .saturating_sub(std::mem::replace(&mut self.samples_since, self.now.time))
            .max(1);
        let running = counts
            .iter()
            .map(|(id, count)| {
                (
                    self.atlas.candidates[*id as usize].name(),
                    (count * PERIOD_NS) as f64 / time as f64,
                )
            })
            .collect();
        if !counts.is_empty() {
            self.post(TrialStep::Samples(counts));
        }
        running
    }

    /// Stores the experiment that has run since `began`.
    fn conclude(
        &mut self,
        began: &Moment,
        (selection, speedup): (&str, u8),
        progress: Vec<Progress>,
    ) {
        let Moment {
            time: end,
            delay,
            paused,
            selected,
            ..
        } = self.now;
        let experiment = Experiment {
            candidate: self.atlas.find(selection),
            speedup,
            start: Nanos(began.time),
            end: Nanos(end),
            delay_ns: Nanos(delay.saturating_sub(began.delay)),
            paused_ns: Nanos(paused.saturating_sub(began.paused)),
            selected: selected.saturating_sub(began.selected),
            progress,
        };
        self.wishes.history.add(selection, &experiment);
        self.experiments += 1;
        self.post(TrialStep::Experiment(experiment));
    }

    fn try_whole_run(&mut self) {
        let (began, (selection, speedup)) = (
            self.now.clone(),
            planner::next_run(&self.wishes.history, &self.wishes.speedups).unwrap_or_default(),
        );
        self.set_speed(Some((&selection, speedup)));
        // The code is selected only once a sample has shown where it is loaded.
        while self
            .look_after(if self.now.time < self.start + LEAST_LENGTH {
                LATENCY_WATCH
            } else {
                self.watch()
            })
            .is_some()
        {}
        let is_found = self.atlas.find(&selection).is_some();
        let whole = Progress {
            name: END_TO_END.into(),
            visits: 1,
            latency: None,
        };
        self.conclude(
            &began,
            if is_found {
                (&selection, speedup)
            } else {
                ("", 0)
            },
            vec![whole],
        );
    }

    /// Returns when the program ends.
    fn try_rounds(&mut self) -> Option<()> {
        let (first, last) = (self.start.saturating_add(self.wishes.delay), self.last());
        self.look_until(first)?;
        while self.now.points.visits() == 0 {
            self.look_after(LOOSE_WATCH)?;
        }
        self.store_samples();
        self.look_until(self.now.time + LEAST_LENGTH)?;
        let mut round = 0;
        while self.now.time < last {
            self.atlas.refresh();
            let running = self.store_samples();
            match planner::next_candidate(&self.wishes.history, running) {
                Some(selection) => {
                    round += 1;
                    let seed = self
                        .wishes
                        .seed
                        .map(|it| kymo_store::fingerprint(&[it, round]));
                    for speedup in
                        planner::round_of(&self.wishes.speedups, seed.unwrap_or(self.now.time))
                    {
                        if self.now.time < last {
                            self.try_one(&selection, speedup)?;
                        }
                    }
                    self.set_speed(None);
                }
                None => self.look_until(self.now.time + LEAST_LENGTH)?,
            }
        }
        self.look_until(u64::MAX)
    }

    fn try_one(&mut self, selection: &str, speedup: u8) -> Option<()> {
        self.set_speed(Some((selection, speedup)));
        self.look_until(self.now.time + WARM_UP)?;
        self.await_visit(0)?;
        let began = self.now.clone();
        self.look_until(began.time + LEAST_LENGTH.max((began.time - self.start) / LENGTHS_IN_RUN))?;
        self.await_visit(began.points.visits().saturating_add(LEAST_VISITS))?;
        self.conclude(
            &began,
            (selection, speedup),
            self.now.points.since(&began.points),
        );
        Some(())
    }

    /// Why there is less than was asked for.
    fn lacks(&self) -> Vec<String> {
        let has_progress = self.wishes.is_end_to_end || self.now.points.visits() > 0;
        let share = 100 * self.samples_in_scope / self.samples_taken.max(1);
        let scope = match self.samples_in_scope {
            _ if self.samples_taken == 0 => Some("No thread was sampled: the program used next to no CPU time, or is linked statically. Give it more work, or link it dynamically".into()),
            0 if self.wishes.scope.by_line && self.atlas.has_met_binary && !self.atlas.has_met_line => {
                Some("The code that ran has no debug information, which --mode line needs. Build with -g, or pass --mode function".into())
            }
            some if some == 0 || share == 0 && self.experiments == 0 => Some("The scope is empty: next to no sample fell into it. Widen --binary-scope, --source-scope and --function-scope; `kymo run` shows what runs".into()),
            _ => (share < 50).then(|| format!("Only {share}% of the samples fell into the scope, and no other code was tried. For libraries, pass --binary-scope")),
        };
        let others = [
            (!has_progress, "No progress point was reached. Pass --progress FUNCTION or --end-to-end, or call kymo_progress()".into()),
            (has_progress && self.samples_in_scope > 0 && self.experiments == 0, "The program ended before any experiment did. Give it more work, or pass --end-to-end".into()),
            (self.lab.has_lost_points.load(Relaxed) != 0, format!("Progress points after the first {MAX_POINTS} are not counted. Use fewer names")),
        ];
        others
            .into_iter()
            .filter_map(|(applies, it)| applies.then_some(it))
            .chain(scope)
            .collect()
    }
}

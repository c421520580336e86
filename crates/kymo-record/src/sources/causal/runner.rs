//! [`Runner`] runs the experiments of a causal run, one after the other.
//!
//! An *experiment* speeds one *candidate* (a function or a line) up virtually, and measures how often the
//! program visits its *progress points* meanwhile. Each begins and ends at such a visit, so that it holds
//! whole periods. All times here are nanoseconds.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use kymo_abi::causal::{ExperimentState, MAX_SAMPLES, PERIOD_NS};
use kymo_config::Experiments;
use kymo_linux::clock;
use kymo_linux::event_queue::EventQueue;
use kymo_store::{CausalEntry, Experiment, Gap, Nanos, Progress, fingerprint};

use super::address_map::AddressMap;
use super::gaps::{self, RunFacts};
use super::planner::{self, Activity, Choice};
use super::points::Points;
use crate::sources::functions::Planner;

const MILLISECOND: u64 = 1_000_000;
/// After a change of speed, the program's queues get this long to settle.
const WARM_UP: u64 = 5 * MILLISECOND;
/// The shortest experiment, in time and in visits.
const MIN_LENGTH: u64 = 50 * MILLISECOND;
const MIN_VISITS: u64 = 3;
/// An experiment lasts at least one part in this many of the run so far, so that a long run has few.
const LENGTHS_IN_RUN: u64 = 1000;
/// The time between two readings just before a visit is due.
const CLOSE_POLL: u64 = MILLISECOND / 5;
/// The time between two readings while latency is measured, or the program is starting.
const FAST_POLL: u64 = MILLISECOND;
/// The time between two readings otherwise.
const SLOW_POLL: u64 = 10 * MILLISECOND;
/// The program stops pausing its threads this long after it last heard of the recorder.
const HEARTBEAT_TIMEOUT: u64 = 1000 * MILLISECOND;
/// After `--duration`, the last experiment has this long to see its progress.
const OVERTIME: u64 = 1000 * MILLISECOND;
/// The name of the one progress point of a run that is timed as a whole.
const END_TO_END: &str = "end-to-end";

/// Says that the program has ended, which ends any wait.
struct ProgramEnded;

/// The counts that the program shares, at one time.
#[derive(Clone, Default)]
struct Reading {
    time: u64,
    /// The virtual time that speed-ups have saved, which every other thread must pause for.
    delay: u64,
    /// How long threads have really paused.
    paused: u64,
    /// How many samples have fallen into the code that is sped up.
    selected: u64,
    points: Points,
}

/// The candidate that is sped up at present.
struct Selection {
    name: String,
    /// The address map's version when the program was last told where the candidate's code is.
    published_version: Option<u64>,
}

/// The state of the thread that runs experiments.
pub struct Runner<'a> {
    state: &'a ExperimentState,
    settings: Experiments,
    /// When the program was started.
    start: u64,
    planner: &'a Planner,
    results: EventQueue<CausalEntry>,
    /// Gets the time of the program's end.
    ended: Receiver<u64>,
    now: Reading,
    map: AddressMap,
    selection: Option<Selection>,
    /// The samples of each candidate since `samples_since`, which are yet to be stored.
    samples: Vec<u64>,
    samples_since: u64,
    stored_candidates: usize,
    facts: RunFacts,
}

impl<'a> Runner<'a> {
    /// A runner for the program that was started at `start`, and that shares `state`.
    pub fn new(
        state: &'a ExperimentState,
        settings: Experiments,
        start: u64,
        planner: &'a Planner,
        results: EventQueue<CausalEntry>,
        ended: Receiver<u64>,
    ) -> Self {
        Self {
            state,
            map: AddressMap::new(settings.scope.clone()),
            settings,
            start,
            planner,
            results,
            ended,
            now: Reading {
                time: start,
                ..Reading::default()
            },
            selection: None,
            samples: Vec::new(),
            samples_since: start,
            stored_candidates: 0,
            facts: RunFacts::default(),
        }
    }

    /// Runs experiments until the program ends. Returns the reasons why there are fewer than asked for.
    pub fn run(mut self) -> Vec<Gap> {
        if self.settings.is_end_to_end {
            self.try_whole_run();
        } else {
            let Err(ProgramEnded) = self.try_rounds();
        }
        self.set_speed(None);
        self.store_samples();
        gaps::of_run(&RunFacts {
            has_progress: self.settings.is_end_to_end || self.now.points.visits() > 0,
            has_lost_points: self.state.has_lost_points.load(Relaxed) != 0,
            lacks_lines: self.map.lacks_lines(),
            ..self.facts
        })
    }

    /// Makes the whole run one experiment.
    fn try_whole_run(&mut self) {
        let baseline = || Choice {
            candidate: String::new(),
            speedup: 0,
        };
        let began = self.now.clone();
        let choice = planner::next_run(&self.settings.history, &self.settings.speedups)
            .unwrap_or_else(baseline);
        self.set_speed(Some(&choice));
        loop {
            // The code is sped up only once a sample has shown where it is loaded, so the start is watched closely.
            let is_starting = self.now.time < self.start + MIN_LENGTH;
            if self
                .read_after(if is_starting {
                    FAST_POLL
                } else {
                    self.poll_period()
                })
                .is_err()
            {
                break;
            }
        }
        let has_run = self.map.find(&choice.candidate).is_some();
        let whole = Progress {
            name: END_TO_END.into(),
            visits: 1,
            latency: None,
        };
        self.store_experiment(
            &began,
            &if has_run { choice } else { baseline() },
            vec![whole],
        );
    }

    /// Tries one candidate after another, each with a round of speed-ups.
    fn try_rounds(&mut self) -> Result<Infallible, ProgramEnded> {
        self.read_until(self.first_time())?;
        while self.now.points.visits() == 0 {
            self.read_after(SLOW_POLL)?;
        }
        // What ran before the first progress says nothing of the candidates.
        self.store_samples();
        self.read_until(self.now.time + MIN_LENGTH)?;

        let mut round = 0;
        while self.now.time < self.last_time() {
            self.map.refresh();
            let running = self.store_samples();
            let Some(candidate) = planner::next_candidate(&self.settings.history, running) else {
                self.read_until(self.now.time + MIN_LENGTH)?;
                continue;
            };
            round += 1;
            let seed = self
                .settings
                .seed
                .map_or(self.now.time, |seed| fingerprint(&[seed, round]));
            for speedup in planner::round_of(&self.settings.speedups, seed) {
                if self.now.time < self.last_time() {
                    self.try_one(&Choice {
                        candidate: candidate.clone(),
                        speedup,
                    })?;
                }
            }
            self.set_speed(None);
        }
        Err(self.read_until_end())
    }

    fn try_one(&mut self, choice: &Choice) -> Result<(), ProgramEnded> {
        self.set_speed(Some(choice));
        self.read_until(self.now.time + WARM_UP)?;
        self.await_visit(0)?;
        let began = self.now.clone();
        let length = MIN_LENGTH.max((began.time - self.start) / LENGTHS_IN_RUN);
        self.read_until(began.time + length)?;
        self.await_visit(began.points.visits().saturating_add(MIN_VISITS))?;
        self.store_experiment(&began, choice, self.now.points.since(&began.points));
        Ok(())
    }

    /// No experiment begins before this time.
    fn first_time(&self) -> u64 {
        self.start.saturating_add(self.settings.delay)
    }

    /// No experiment begins after this time.
    fn last_time(&self) -> u64 {
        self.first_time()
            .saturating_add(self.settings.duration.unwrap_or(u64::MAX))
    }

    fn poll_period(&self) -> u64 {
        if self.now.points.has_latency() {
            FAST_POLL
        } else {
            SLOW_POLL
        }
    }

    /// Sleeps for `pause` or until the program ends, and then reads the counts and the samples.
    fn read_after(&mut self, pause: u64) -> Result<(), ProgramEnded> {
        self.state
            .deadline
            .store(clock::now() + HEARTBEAT_TIMEOUT, Relaxed);
        let end = self.ended.recv_timeout(Duration::from_nanos(pause));
        let time = end.unwrap_or_else(|_| clock::now());
        let delay = self.state.delay.load(Relaxed);
        let virtual_elapsed = time
            .wrapping_sub(self.now.time)
            .wrapping_sub(delay.wrapping_sub(self.now.delay));
        self.now
            .points
            .read(self.state, self.planner, virtual_elapsed as i64);
        self.now.time = time;
        self.now.delay = delay;
        self.now.paused = self.state.paused.load(Relaxed);
        self.now.selected = self.state.selected.load(Relaxed);
        self.take_samples();
        if end == Err(RecvTimeoutError::Timeout) {
            Ok(())
        } else {
            Err(ProgramEnded)
        }
    }

    fn read_until(&mut self, time: u64) -> Result<(), ProgramEnded> {
        while self.now.time < time {
            self.read_after((time - self.now.time).min(self.poll_period()))?;
        }
        Ok(())
    }

    fn read_until_end(&mut self) -> ProgramEnded {
        while self.read_after(self.poll_period()).is_ok() {}
        ProgramEnded
    }

    /// Returns soon after the next visit, once there have been at least `min_visits` in all.
    fn await_visit(&mut self, min_visits: u64) -> Result<(), ProgramEnded> {
        let since = self.now.time;
        let wanted = min_visits.max(self.now.points.visits().saturating_add(1));
        while self.now.points.visits() < wanted {
            if self.now.time > self.last_time().saturating_add(OVERTIME) {
                self.set_speed(None);
                return Err(self.read_until_end());
            }
            // Being late by a fiftieth of the wait does no harm, and each reading disturbs the program.
            let close_poll = ((self.now.time - since) / 50).clamp(CLOSE_POLL, self.poll_period());
            let is_next_the_last = self.now.points.visits() + 1 == wanted;
            self.read_after(if is_next_the_last {
                close_poll
            } else {
                FAST_POLL
            })?;
        }
        Ok(())
    }

    fn take_samples(&mut self) {
        let count = self.state.sample_count.load(Relaxed);
        let oldest_kept = count.saturating_sub(MAX_SAMPLES as u64);
        for number in self.facts.samples.max(oldest_kept)..count {
            if let Some(sample) = self.state.take_sample(number)
                && let Some(candidate) = self.map.candidate_at(sample.pid, sample.address)
            {
                self.samples.resize(self.map.candidates.len(), 0);
                self.samples[candidate as usize] += 1;
                self.facts.samples_in_scope += 1;
            }
        }
        self.facts.samples = count;
        self.publish_selection();
    }

    /// Tells the program where the selected code is, unless it knows.
    fn publish_selection(&mut self) {
        if let Some(selection) = &mut self.selection
            && selection.published_version.replace(self.map.version) != Some(self.map.version)
        {
            let ranges = self
                .map
                .find(&selection.name)
                .map(|candidate| self.map.ranges(candidate));
            self.state.select(ranges.into_iter().flatten());
        }
    }

    /// Begins to speed a candidate up, or ends that. Pauses that threads still owe are waived.
    fn set_speed(&mut self, choice: Option<&Choice>) {
        self.state.percent.store(0, Relaxed);
        self.state
            .waived
            .store(self.state.delay.load(Relaxed), Relaxed);
        self.selection = choice.map(|choice| Selection {
            name: choice.candidate.clone(),
            published_version: None,
        });
        self.publish_selection();
        self.state
            .percent
            .store(choice.map_or(0, |choice| choice.speedup.into()), Relaxed);
    }

    /// Queues a result for storing, after the new candidates that it may refer to.
    fn store(&mut self, step: CausalEntry) {
        for candidate in &self.map.candidates[self.stored_candidates..] {
            self.results.push(CausalEntry::Candidate(candidate.clone()));
        }
        self.stored_candidates = self.map.candidates.len();
        self.results.push(step);
    }

    /// Stores the samples since the last call. Returns their candidates, each with the CPUs that it kept busy.
    fn store_samples(&mut self) -> Vec<Activity> {
        let elapsed = self.now.time.saturating_sub(self.samples_since).max(1);
        self.samples_since = self.now.time;
        let (mut counts, mut running) = (Vec::new(), Vec::new());
        for (id, count) in std::mem::take(&mut self.samples).into_iter().enumerate() {
            if count > 0 {
                counts.push((id as u32, count));
                running.push(Activity {
                    name: self.map.candidates[id].name(),
                    amount: (count * PERIOD_NS) as f64 / elapsed as f64,
                });
            }
        }
        if !counts.is_empty() {
            self.store(CausalEntry::Samples(counts));
        }
        running
    }

    /// Stores the experiment that has run since `began`.
    fn store_experiment(&mut self, began: &Reading, choice: &Choice, progress: Vec<Progress>) {
        let experiment = Experiment {
            candidate: self.map.find(&choice.candidate),
            speedup: choice.speedup,
            start: Nanos(began.time),
            end: Nanos(self.now.time),
            delay_ns: Nanos(self.now.delay.saturating_sub(began.delay)),
            paused_ns: Nanos(self.now.paused.saturating_sub(began.paused)),
            selected: self.now.selected.saturating_sub(began.selected),
            progress,
        };
        tracing::debug!(choice.candidate, choice.speedup, "an experiment has ended");
        self.settings.history.add(&choice.candidate, &experiment);
        self.facts.experiments += 1;
        self.store(CausalEntry::Experiment(experiment));
    }
}

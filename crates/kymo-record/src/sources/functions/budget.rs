//! Keeps the cost of tracing within a share of the time, by giving up short functions that run often.
//!
//! The cost is an estimate: the calls that were recorded, times a price that is on the high side.

use std::hint::black_box;

use kymo_store::{Lap, NameId, Nanos, PartWriter, Unpatched};
use rustc_hash::FxHashMap;

use crate::Options;
use crate::sources::functions::Functions;
use kymo_config::SAMPLE_NS;
use kymo_linux::clock;

/// A function whose calls take longer on average is never given up.
const LONGEST_MEAN_NS: u64 = 100_000;
/// The kernel brings CPU times up to date only at its ticks.
const CHECK_NS: u64 = 10_000_000;
/// What a process may spend at once, so that a short program keeps exact counts.
const FIRST_CREDIT_NS: f64 = 5e6;
/// How long unspent allowance is kept.
const SAVING_NS: f64 = 1e9;
const MEASURED_CALL_NS: f64 = 3000.0;
/// What the interpreter adds, to tell of a call.
const PYTHON_HOOK_NS: f64 = 100.0;
/// Tracing gets at least this much of the budget, whatever sampling costs.
const LEAST_SHARE: f64 = 0.3;
/// And this much is kept for what is not counted: the start, the stops to unpatch, and the recorder.
const RESERVE: f64 = 0.5;

#[derive(Clone, Copy, Default)]
struct Sum {
    calls: u64,
    total_ns: u64,
}

impl Sum {
    fn add(&mut self, lap: Lap) {
        self.calls += u64::from(lap.is_call);
        self.total_ns += lap.duration.0;
    }

    fn mean_ns(self) -> u64 {
        self.total_ns.div_ceil(self.calls.max(1))
    }
}

/// What one process has spent.
#[derive(Default)]
pub struct Account {
    /// The time and its CPU time at the last check.
    checked: Option<(u64, u64)>,
    /// Since then: by name, and by ring.
    calls: FxHashMap<NameId, u64>,
    thread_calls: Vec<u64>,
    /// Beyond its allowance, in nanoseconds.
    excess: f64,
}

pub struct Budget {
    /// The share of the time that tracing may take.
    allowance: f64,
    call_ns: f64,
    /// By name, over all processes.
    sums: Vec<Sum>,
}

impl Budget {
    pub fn new(budget: f64, options: &Options) -> Self {
        let samples_a_second = options
            .trigger
            .as_ref()
            .and_then(|it| it.frequency())
            .unwrap_or(0) as f64;
        let allowance = (budget * (1.0 - RESERVE) - samples_a_second * SAMPLE_NS / 1e9)
            .max(budget * LEAST_SHARE);
        let call_ns = if options.region_metrics.is_empty() {
            call_ns()
        } else {
            MEASURED_CALL_NS
        };
        let call_ns = call_ns
            + if options.python.is_some() {
                PYTHON_HOOK_NS
            } else {
                0.0
            };
        Self {
            allowance,
            call_ns,
            sums: Vec::new(),
        }
    }

    /// Takes the regions that have ended in one ring.
    pub fn charge(&mut self, account: &mut Account, ring: usize, laps: &mut Vec<Lap>) {
        account
            .thread_calls
            .resize(account.thread_calls.len().max(ring + 1), 0);
        account.thread_calls[ring] += laps.len() as u64;
        for lap in laps.drain(..) {
            self.sums
                .resize(self.sums.len().max(lap.name.index() + 1), Sum::default());
            self.sums[lap.name.index()].add(lap);
            *account.calls.entry(lap.name).or_default() += 1;
        }
    }

    /// If the process has overspent: how many of its recent calls are too many, and all of them by
    /// name, the most first.
    pub fn check(
        &self,
        account: &mut Account,
        pid: u32,
        now: u64,
    ) -> Option<(u64, Vec<(NameId, u64)>)> {
        if account
            .checked
            .is_some_and(|(then, _)| now < then + CHECK_NS)
        {
            return None;
        }
        let cpu = clock::cpu_time(pid)?;
        let (then, cpu_then) = account.checked.replace((now, cpu))?;
        let (wall, cpu) = (
            (now - then) as f64,
            cpu.saturating_sub(cpu_then).max(1) as f64,
        );
        let (mut recent, by_thread) = (
            Vec::from_iter(account.calls.drain()),
            std::mem::take(&mut account.thread_calls),
        );
        let [all, most] = [
            by_thread.iter().sum(),
            by_thread.into_iter().max().unwrap_or(0),
        ]
        .map(|it| it as f64);
        // One busy thread can hold up many that make no calls.
        let share = (self.call_ns * (all / cpu).max(most / wall)).min(1.0);
        let saved = -self.allowance * SAVING_NS;
        account.excess = (account.excess + (share - self.allowance) * wall.min(cpu)).max(saved);
        if account.excess <= FIRST_CREDIT_NS {
            return None;
        }
        account.excess = FIRST_CREDIT_NS * 0.8;
        recent.sort_unstable_by_key(|(name, calls)| (std::cmp::Reverse(*calls), *name));
        // The program's own work gets denser as the cost goes.
        let affordable = all * self.allowance * (1.0 - share).max(0.1) / share;
        Some(((all - affordable) as u64, recent))
    }

    /// Gives up short functions until `surplus` calls are gone, and returns their names. `open` has
    /// the regions of all processes that have not ended.
    pub fn retire(
        &self,
        (mut surplus, recent): (u64, Vec<(NameId, u64)>),
        open: impl Iterator<Item = Lap>,
        now: u64,
        functions: &mut Functions,
        part: &mut PartWriter,
    ) -> Vec<NameId> {
        let mut sums = self.sums.clone();
        for lap in open {
            sums.resize(sums.len().max(lap.name.index() + 1), Sum::default());
            sums[lap.name.index()].add(lap);
        }
        let mean_ns = |name: NameId| sums.get(name.index()).map_or(0, |it| it.mean_ns());
        let mut retired = Vec::new();
        for (name, calls) in recent {
            if surplus > 0 && mean_ns(name) <= LONGEST_MEAN_NS && functions.may_retire(name) {
                surplus = surplus.saturating_sub(calls);
                retired.extend(functions.retire(name, part));
            }
        }
        retired.iter().for_each(|&name| {
            part.unpatched(Unpatched {
                name,
                time: Nanos(now),
                mean_ns: Nanos(mean_ns(name)),
            })
        });
        retired
    }
}

/// Three times the two readings of the clock. Amid real code, cache misses cost about as much as they
/// do, and so does reading the call back for the summary.
fn call_ns() -> f64 {
    const READINGS: u32 = 1000;
    let once = || {
        let began = clock::now();
        (0..READINGS).for_each(|_| _ = black_box(kymo_abi::ticks()));
        clock::now() - began
    };
    6.0 * once().min(once()).min(once()) as f64 / f64::from(READINGS)
}

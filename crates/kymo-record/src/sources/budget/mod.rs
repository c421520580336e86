//! Keeps the cost of tracing within the share of the time that `--budget` allows, by *retiring* short
//! functions that run often: they are unpatched, and their calls are no longer recorded.
//!
//! The cost is an estimate: the calls that were recorded, times a price that is on the high side.

mod account;

use std::hint::black_box;

use account::{Account, Overspending, Prices};
use kymo_config::{Options, SAMPLE_NS};
use kymo_linux::{clock, ptrace};
use kymo_store::{Gap, NameId, Nanos, PartWriter, RegionDuration, Unpatched};
use rustc_hash::FxHashMap;

use super::functions::FunctionSource;
use super::python::PythonSource;
use crate::process::table::Processes;
use crate::rings::handler::ImageId;

/// A function whose calls take longer than this on average is never given up.
const MAX_MEAN_NS: u64 = 100_000;
/// The price of a call in which `--region-metrics` are read.
const MEASURED_CALL_NS: f64 = 3000.0;
/// What Python's interpreter adds to the price of a call, to tell of it.
const PYTHON_HOOK_NS: f64 = 100.0;
/// Tracing gets at least this share of the budget, whatever sampling costs.
const MIN_TRACING_SHARE: f64 = 0.3;
/// This share of the budget is kept for what is not counted: the start, the stops to unpatch, and the
/// recorder's own work.
const RESERVE: f64 = 0.5;

/// The budget of a recording, and what each running program has spent of it.
pub struct Budget {
    prices: Prices,
    accounts: FxHashMap<ImageId, Account>,
    durations: Durations,
}

impl Budget {
    /// A budget under which all of Kymo may take this `share` of a program's time.
    pub fn new(share: f64, options: &Options) -> Self {
        let frequency = options
            .trigger
            .as_ref()
            .and_then(|trigger| trigger.frequency());
        let sampling_share = frequency.unwrap_or(0) as f64 * SAMPLE_NS / 1e9;
        let allowance = (share * (1.0 - RESERVE) - sampling_share).max(share * MIN_TRACING_SHARE);
        let mut call_ns = if options.region_metrics.is_empty() {
            plain_call_ns()
        } else {
            MEASURED_CALL_NS
        };
        if options.python.is_some() {
            call_ns += PYTHON_HOOK_NS;
        }
        Self {
            prices: Prices { allowance, call_ns },
            accounts: FxHashMap::default(),
            durations: Durations::default(),
        }
    }

    /// Charges a program for the calls that have ended in one of its threads' ring buffers.
    pub fn charge(&mut self, image: ImageId, ring: usize, ended: &[RegionDuration]) {
        self.accounts.entry(image).or_default().charge(ring, ended);
        for region in ended {
            self.durations.add(*region);
        }
    }

    /// Forgets a program that has ended.
    pub fn close_account(&mut self, image: ImageId) {
        self.accounts.remove(&image);
    }

    /// Retires functions for each program that has overspent. Fails if no function can be unpatched.
    pub fn keep(
        &mut self,
        now: u64,
        functions: &mut FunctionSource,
        python: &mut PythonSource,
        processes: &mut Processes,
        part: &mut PartWriter,
    ) -> Result<(), Gap> {
        for (pid, overspending) in self.check_accounts(now, processes) {
            if functions.names.has_any()
                && !functions.names.has_retired()
                && let Err(error) = ptrace::can_stop(pid)
            {
                let text = format!(
                    "--budget is not kept, as no function can be unpatched: {}",
                    ptrace::explain(&error)
                );
                return Err(Gap::new("budget_not_kept", text));
            }
            // Calls that are still running count too, or a function that has not returned would seem short.
            let mut durations = self.durations.clone();
            for region in processes.images().flat_map(|image| image.open_regions(now)) {
                durations.add(region);
            }
            let retired = retire(overspending, &durations, functions, python, part);
            tracing::debug!(
                pid,
                retired = retired.len(),
                "a process has overspent its budget"
            );
            for &name in &retired {
                part.unpatched(Unpatched {
                    name,
                    time: Nanos(now),
                    mean_ns: Nanos(durations.mean_ns(name)),
                });
            }
            for image in processes.images_mut() {
                image.give_up(&retired, now);
                python.switch_off(&retired, image);
            }
        }
        Ok(())
    }

    /// The system id of each process that has overspent, and by how much.
    fn check_accounts(&mut self, now: u64, processes: &Processes) -> Vec<(u32, Overspending)> {
        let mut overspent = Vec::new();
        for process in processes.running() {
            let Some(image) = &process.image else {
                continue;
            };
            let (pid, account) = (
                process.record.pid,
                self.accounts.entry(image.id()).or_default(),
            );
            if account.is_due(now)
                && let Some(cpu_time) = clock::cpu_time(pid)
                && let Some(overspending) = account.check(now, cpu_time, self.prices)
            {
                overspent.push((pid, overspending));
            }
        }
        overspent
    }
}

/// Gives up short functions, the most called first, until the surplus of calls is gone. Returns their names.
fn retire(
    overspending: Overspending,
    durations: &Durations,
    functions: &mut FunctionSource,
    python: &mut PythonSource,
    part: &mut PartWriter,
) -> Vec<NameId> {
    let mut surplus = overspending.surplus_calls;
    let mut retired = Vec::new();
    for (name, calls) in overspending.recent_calls {
        if surplus == 0 || durations.mean_ns(name) > MAX_MEAN_NS {
            continue;
        }
        if python.may_retire(name) {
            python.retire(name);
            retired.push(name);
        } else if functions.names.may_retire(name) {
            retired.extend(functions.names.retire(name, part));
        } else {
            continue;
        }
        surplus = surplus.saturating_sub(calls);
    }
    retired
}

/// The calls and the total time of each name, over all processes.
#[derive(Clone, Default)]
struct Durations(Vec<CallTotals>);

#[derive(Clone, Copy, Default)]
struct CallTotals {
    calls: u64,
    total_ns: u64,
}

impl Durations {
    fn add(&mut self, region: RegionDuration) {
        let index = region.name.index();
        if self.0.len() <= index {
            self.0.resize(index + 1, CallTotals::default());
        }
        self.0[index].calls += u64::from(region.is_call);
        self.0[index].total_ns += region.duration.0;
    }

    fn mean_ns(&self, name: NameId) -> u64 {
        self.0
            .get(name.index())
            .map_or(0, |totals| totals.total_ns.div_ceil(totals.calls.max(1)))
    }
}

/// The price of a traced call on this machine: three times its two readings of the clock. Amid real code,
/// cache misses cost about as much as those do, and so does reading the call back for the summary.
fn plain_call_ns() -> f64 {
    const READINGS: u32 = 1000;
    let time_readings = || {
        let began = clock::now();
        for _ in 0..READINGS {
            black_box(kymo_abi::ticks());
        }
        clock::now() - began
    };
    let fastest = time_readings().min(time_readings()).min(time_readings());
    3.0 * 2.0 * fastest as f64 / f64::from(READINGS)
}

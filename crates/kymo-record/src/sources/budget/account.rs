//! [`Account`] estimates what tracing has cost one program, and says when that is more than `--budget` allows.
//!
//! The program earns an allowance as it runs, and pays a fixed price for each traced call.

use std::cmp::Reverse;

use kymo_store::{NameId, RegionDuration};
use rustc_hash::FxHashMap;

/// The shortest time between two checks. The kernel brings CPU times up to date only at its ticks.
const CHECK_PERIOD_NS: u64 = 10_000_000;
/// What a program may spend beyond its allowance, so that a short one keeps exact counts.
const CREDIT_NS: f64 = 5e6;
/// After functions have been given up, this share of the credit stays used. The rest lets that take effect.
const CREDIT_USED_AFTER_RETIRING: f64 = 0.8;
/// For how long unspent allowance is saved up.
const SAVING_NS: f64 = 1e9;
/// The least share of a program's time that is taken to be its own work, however costly tracing seems.
const MIN_OWN_SHARE: f64 = 0.1;

/// What tracing may cost, and what it does.
#[derive(Clone, Copy)]
pub struct Prices {
    /// The share of the time that tracing may take.
    pub allowance: f64,
    pub call_ns: f64,
}

/// By how much a program has overspent since the last check.
pub struct Overspending {
    /// How many of its calls were too many.
    pub surplus_calls: u64,
    /// Each name with the number of its calls, the most called first.
    pub recent_calls: Vec<(NameId, u64)>,
}

#[derive(Clone, Copy)]
struct Check {
    time: u64,
    cpu_time: u64,
}

/// What one program has spent.
#[derive(Default)]
pub struct Account {
    last_check: Option<Check>,
    /// The calls since the last check, by name.
    calls_by_name: FxHashMap<NameId, u64>,
    /// The calls since the last check, by the index of their thread's ring buffer.
    calls_by_thread: Vec<u64>,
    /// What has been spent beyond the allowance. It is negative if some has been saved.
    debt_ns: f64,
}

impl Account {
    /// Counts the calls that have ended in one thread.
    pub fn charge(&mut self, ring: usize, ended: &[RegionDuration]) {
        if self.calls_by_thread.len() <= ring {
            self.calls_by_thread.resize(ring + 1, 0);
        }
        self.calls_by_thread[ring] += ended.len() as u64;
        for region in ended {
            *self.calls_by_name.entry(region.name).or_default() += 1;
        }
    }

    /// Whether it is time for the next check.
    pub fn is_due(&self, now: u64) -> bool {
        self.last_check
            .is_none_or(|last| now >= last.time + CHECK_PERIOD_NS)
    }

    /// Settles the calls since the last check, given the CPU time of the whole process.
    pub fn check(&mut self, now: u64, cpu_time: u64, prices: Prices) -> Option<Overspending> {
        let last = self.last_check.replace(Check {
            time: now,
            cpu_time,
        })?;
        let wall_ns = (now - last.time) as f64;
        let cpu_ns = cpu_time.saturating_sub(last.cpu_time).max(1) as f64;
        let mut recent_calls = Vec::from_iter(self.calls_by_name.drain());
        let by_thread = std::mem::take(&mut self.calls_by_thread);
        let all_calls = by_thread.iter().sum::<u64>() as f64;
        let busiest_threads_calls = by_thread.into_iter().max().unwrap_or(0) as f64;

        // One busy thread can hold up many that make no calls, so the higher of the two rates counts.
        let calls_per_ns = (all_calls / cpu_ns).max(busiest_threads_calls / wall_ns);
        let share = (prices.call_ns * calls_per_ns).min(1.0);
        self.debt_ns += (share - prices.allowance) * wall_ns.min(cpu_ns);
        self.debt_ns = self.debt_ns.max(-prices.allowance * SAVING_NS);
        if self.debt_ns <= CREDIT_NS {
            return None;
        }
        self.debt_ns = CREDIT_NS * CREDIT_USED_AFTER_RETIRING;

        // The calls have cost `share` of the time, and the program's own work has had the rest. Tracing may
        // add `allowance` to that work, which pays for `allowance * own_share / share` of the calls.
        let own_share = (1.0 - share).max(MIN_OWN_SHARE);
        let affordable_calls = all_calls * prices.allowance * own_share / share;
        recent_calls.sort_unstable_by_key(|(name, calls)| (Reverse(*calls), *name));
        Some(Overspending {
            surplus_calls: (all_calls - affordable_calls) as u64,
            recent_calls,
        })
    }
}

#[cfg(test)]
mod tests {
    use kymo_store::Nanos;

    use super::*;

    const PRICES: Prices = Prices {
        allowance: 0.02,
        call_ns: 100.0,
    };
    const STEP_NS: u64 = 100_000_000;

    fn calls(name: u32, count: usize) -> Vec<RegionDuration> {
        vec![
            RegionDuration {
                name: NameId(name),
                duration: Nanos(50),
                is_call: true
            };
            count
        ]
    }

    fn opened_account() -> Account {
        let mut account = Account::default();
        assert!(account.check(0, 0, PRICES).is_none());
        account
    }

    #[test]
    fn a_program_within_its_allowance_keeps_all_functions() {
        let mut account = opened_account();
        for step in 1..100 {
            account.charge(0, &calls(1, 19_000));
            assert!(
                account
                    .check(step * STEP_NS, step * STEP_NS, PRICES)
                    .is_none()
            );
        }
    }

    #[test]
    fn the_surplus_leaves_as_many_calls_as_the_allowance_pays_for() {
        let mut account = opened_account();
        account.charge(0, &calls(1, 100_000));
        account.charge(0, &calls(2, 400_000));
        let overspending = account.check(STEP_NS, STEP_NS, PRICES).unwrap();
        // The program's own work took 50 ms. 2% of that pays for 10,000 calls.
        assert_eq!(overspending.surplus_calls, 490_000);
        assert_eq!(
            overspending.recent_calls,
            [(NameId(2), 400_000), (NameId(1), 100_000)]
        );
    }

    #[test]
    fn threads_without_calls_do_not_pay_for_a_busy_one() {
        let mut account = opened_account();
        account.charge(3, &calls(1, 100_000));
        assert!(account.check(STEP_NS, 64 * STEP_NS, PRICES).is_some());
    }

    #[test]
    fn only_a_second_of_allowance_is_saved_up() {
        let mut account = opened_account();
        assert!(
            account
                .check(1000 * STEP_NS, 1000 * STEP_NS, PRICES)
                .is_none()
        );
        account.charge(0, &calls(1, 300_000));
        assert!(
            account
                .check(1001 * STEP_NS, 1001 * STEP_NS, PRICES)
                .is_some()
        );
    }
}

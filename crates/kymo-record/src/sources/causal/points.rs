//! Reads the progress points: those that the program visits, and the functions that stand for some.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use kymo_abi::causal::{ExperimentState, Visit};
use kymo_store::{Latency, Nanos, Progress};

use crate::sources::functions::Modules;

/// Counts since the start, by whether it is a latency point, and by name.
#[derive(Clone, Default)]
pub struct Points(BTreeMap<(bool, String), Counts>);

#[derive(Clone, Copy, Default)]
struct Counts {
    visits: u64,
    arrivals: u64,
    /// By Little's law, this over the departures is the mean latency.
    waiting_ns: i64,
}

impl Counts {
    fn under_way(self) -> i64 {
        self.arrivals.saturating_sub(self.visits).min(1 << 24) as i64
    }
}

impl Points {
    /// `elapsed` is the virtual time since they were last read.
    pub fn read(&mut self, lab: &ExperimentState, modules: &Modules, elapsed: i64) {
        let mut now = BTreeMap::<_, Counts>::new();
        for (point, (kind, name)) in lab
            .points
            .iter()
            .filter_map(|it| Some((it, it.describe()?)))
        {
            let name = String::from_utf8_lossy(&Vec::from_iter(name)).into();
            let counts = now.entry((kind != Visit::Throughput, name)).or_default();
            *if kind == Visit::Arrival {
                &mut counts.arrivals
            } else {
                &mut counts.visits
            } = point.visits.load(Relaxed);
        }
        for (name, calls) in modules.counted_calls() {
            now.entry((false, name)).or_default().visits += calls;
        }
        for (key, it) in &mut now {
            let before = self.0.get(key).copied().unwrap_or_default();
            it.waiting_ns = before
                .waiting_ns
                .saturating_add(elapsed.saturating_mul(before.under_way() + it.under_way()) / 2);
        }
        self.0 = now;
    }

    pub fn has_latency(&self) -> bool {
        self.0.keys().any(|it| it.0)
    }

    /// Those of all points together.
    pub fn visits(&self) -> u64 {
        self.0
            .values()
            .fold(0, |sum, it| sum.wrapping_add(it.visits))
    }

    /// What has happened at each since `before`.
    pub fn since(&self, before: &Self) -> Vec<Progress> {
        let change = |(key @ (is_latency, name), now): (&(bool, String), &Counts)| {
            let before = before.0.get(key).copied().unwrap_or_default();
            let waiting_ns = now.waiting_ns.saturating_sub(before.waiting_ns).max(0) as u64;
            let latency = is_latency.then_some(Latency {
                arrivals: now.arrivals.saturating_sub(before.arrivals),
                waiting_ns: Nanos(waiting_ns),
            });
            Progress {
                name: name.clone(),
                visits: now.visits.saturating_sub(before.visits),
                latency,
            }
        };
        self.0
            .iter()
            .filter(|it| it.1.visits > 0)
            .map(change)
            .collect()
    }
}

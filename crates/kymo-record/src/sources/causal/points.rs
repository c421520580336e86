//! Reads the *progress points* by which a causal experiment is judged.
//!
//! A *throughput* point counts the visits to one place in the program, or the calls of one function. A
//! *latency* point counts where requests arrive and where they depart.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use kymo_abi::causal::{ExperimentState, Visit};
use kymo_store::{Latency, Nanos, Progress};

use crate::sources::functions::Planner;

/// The most requests that are taken to be under way. The program can overwrite its counts.
const MAX_UNDER_WAY: u64 = 1 << 24;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct PointKey {
    is_latency: bool,
    name: String,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    /// The visits of a throughput point, or the departures of a latency point.
    visits: u64,
    arrivals: u64,
    /// The time that all requests together have been under way. By Little's law, this over the departures
    /// is the mean latency.
    waiting_ns: i64,
}

impl Counts {
    fn under_way(self) -> i64 {
        self.arrivals.saturating_sub(self.visits).min(MAX_UNDER_WAY) as i64
    }
}

/// The counts of all progress points since the program's start.
#[derive(Clone, Default)]
pub struct Points(BTreeMap<PointKey, Counts>);

impl Points {
    /// Reads the counts anew. `elapsed` is the time since the last reading, less the experiment's pauses.
    pub fn read(&mut self, state: &ExperimentState, planner: &Planner, elapsed: i64) {
        let mut now = BTreeMap::<PointKey, Counts>::new();
        for point in &state.points {
            let Some((kind, name)) = point.describe() else {
                continue;
            };
            let name = String::from_utf8_lossy(&Vec::from_iter(name)).into();
            let counts = now
                .entry(PointKey {
                    is_latency: kind != Visit::Throughput,
                    name,
                })
                .or_default();
            if kind == Visit::Arrival {
                counts.arrivals = point.visits.load(Relaxed);
            } else {
                counts.visits = point.visits.load(Relaxed);
            }
        }
        for counted in planner.counted_calls() {
            now.entry(PointKey {
                is_latency: false,
                name: counted.function,
            })
            .or_default()
            .visits += counted.calls;
        }
        for (key, counts) in &mut now {
            // The number under way is taken to have changed evenly between the two readings.
            let before = self.0.get(key).copied().unwrap_or_default();
            let waited = elapsed.saturating_mul(before.under_way() + counts.under_way()) / 2;
            counts.waiting_ns = before.waiting_ns.saturating_add(waited);
        }
        self.0 = now;
    }

    /// Whether the program has a latency point.
    pub fn has_latency(&self) -> bool {
        self.0.keys().any(|key| key.is_latency)
    }

    /// The visits of all points together.
    pub fn visits(&self) -> u64 {
        self.0
            .values()
            .fold(0, |sum, counts| sum.wrapping_add(counts.visits))
    }

    /// What has happened at each point since the reading `earlier`.
    pub fn since(&self, earlier: &Self) -> Vec<Progress> {
        let mut all = Vec::new();
        for (key, now) in self.0.iter().filter(|(_, counts)| counts.visits > 0) {
            let before = earlier.0.get(key).copied().unwrap_or_default();
            let latency = Latency {
                arrivals: now.arrivals.saturating_sub(before.arrivals),
                waiting_ns: Nanos(now.waiting_ns.saturating_sub(before.waiting_ns).max(0) as u64),
            };
            all.push(Progress {
                name: key.name.clone(),
                visits: now.visits.saturating_sub(before.visits),
                latency: key.is_latency.then_some(latency),
            });
        }
        all
    }
}

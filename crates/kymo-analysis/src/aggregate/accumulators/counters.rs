//! Adds up the readings of counters, such as memory in use, page faults or a GPU's power.
//!
//! A counter is either a *total*, whose readings are increases, or a *level*, whose reading holds
//! until the next one. Each has an owner: a host, a process, a thread or a device.

use std::collections::BTreeMap;

use kymo_store::{Counter, CounterId, Nanos, Owner, Reading, Run};
use serde::{Deserialize, Serialize};

use crate::aggregate::accumulator::Accumulator;
use crate::id_map::IdMap;

/// The sums over the readings of one counter of one owner.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct CounterTotals {
    /// The sum of the readings, which for a total is its whole increase.
    pub sum: f64,
    /// The lowest reading.
    pub min: f64,
    /// The highest reading.
    pub max: f64,
    /// The sum of each reading times the nanoseconds for which it held.
    area: f64,
    /// The time from the first reading to the last.
    elapsed: Nanos,
    last_time: Nanos,
    last_value: f64,
}

impl CounterTotals {
    /// The mean of a level over time: the area under it, divided by the time.
    pub fn mean(&self) -> f64 {
        if self.elapsed.is_zero() {
            self.last_value
        } else {
            self.area / self.elapsed.as_f64()
        }
    }

    fn starting_at(reading: &Reading) -> Self {
        Self {
            sum: 0.0,
            min: reading.value,
            max: reading.value,
            area: 0.0,
            elapsed: Nanos::ZERO,
            last_time: reading.time,
            last_value: reading.value,
        }
    }

    fn add(&mut self, reading: &Reading) {
        let held = reading.time.saturating_sub(self.last_time);
        self.sum += reading.value;
        self.min = self.min.min(reading.value);
        self.max = self.max.max(reading.value);
        self.area += self.last_value * held.as_f64();
        self.elapsed += held;
        self.last_time = reading.time;
        self.last_value = reading.value;
    }

    fn merge(&mut self, other: Self) {
        self.sum += other.sum;
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
        self.area += other.area;
        self.elapsed += other.elapsed;
    }
}

/// The sums of all counters. It is its own accumulator.
#[derive(Default, Serialize, Deserialize)]
pub struct Counters {
    /// The sums for each counter and owner that has readings.
    pub totals: BTreeMap<(CounterId, Owner), CounterTotals>,
}

impl Counters {
    /// The sums of the counter called `name`, for each of its owners.
    pub fn named(&self, name: &str, run: &Run) -> impl Iterator<Item = (Owner, &CounterTotals)> {
        self.totals
            .iter()
            .filter_map(move |(&(counter, owner), totals)| {
                (run.counters[counter.index()].name == name).then_some((owner, totals))
            })
    }

    /// For how long a CPU quota stopped the program's control groups, added up over the CPUs.
    /// Threads count that time as pre-empted.
    pub fn quota_throttled_ns(&self, run: &Run) -> u64 {
        let of_hosts = self.named(Counter::CPU_QUOTA_THROTTLED, run);
        of_hosts.map(|(_, totals)| totals.sum).sum::<f64>() as u64
    }
}

impl Accumulator<'_> for Counters {
    type Output = Self;

    fn new(_: &Run) -> Self {
        Self::default()
    }

    fn reading(&mut self, reading: &Reading) {
        let entry = self.totals.entry((reading.counter, reading.owner));
        entry
            .or_insert(CounterTotals::starting_at(reading))
            .add(reading);
    }

    fn finish(self) -> Self {
        self
    }

    fn merge(into: &mut Self, other: Self, ids: &IdMap) {
        for ((counter, owner), totals) in other.totals {
            let entry = into.totals.entry((ids.counter(counter), ids.owner(owner)));
            entry
                .and_modify(|known| known.merge(totals))
                .or_insert(totals);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn totals(readings: &[(u64, f64)]) -> CounterTotals {
        let mut counters = Counters::default();
        for &(time, value) in readings {
            counters.reading(&Reading {
                counter: CounterId(0),
                owner: Owner::Host(0),
                time: Nanos(time),
                value,
            });
        }
        counters.totals.into_values().next().unwrap()
    }

    #[test]
    fn the_mean_weighs_each_reading_by_how_long_it_held() {
        let totals = totals(&[(100, 10.0), (190, 110.0), (200, 5.0)]);
        assert_eq!(
            (totals.min, totals.mean(), totals.max, totals.sum),
            (5.0, 20.0, 110.0, 125.0)
        );
    }

    #[test]
    fn a_single_reading_is_its_own_mean() {
        assert_eq!(totals(&[(100, 7.0)]).mean(), 7.0);
    }
}

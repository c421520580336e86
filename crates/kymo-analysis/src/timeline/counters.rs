//! How timelines draw counters, such as memory in use or a GPU's clock: with which value, under
//! which process, and by which name.

use kymo_store::{CounterId, Owner, ProcessId, Reading, Run};
use rustc_hash::FxHashMap;

/// The value that each counter of each owner is drawn with at present.
#[derive(Default)]
pub struct CounterLevels(FxHashMap<(CounterId, Owner), f64>);

impl CounterLevels {
    /// Returns the value to draw from `reading` on. The readings of a total are increases, so a
    /// total is drawn as their sum so far.
    pub fn after(&mut self, reading: &Reading, run: &Run) -> f64 {
        let level = self.0.entry((reading.counter, reading.owner)).or_default();
        let is_total = run.counters[reading.counter.index()].is_total;
        let base = if is_total { *level } else { 0.0 };
        *level = base + reading.value;
        *level
    }
}

/// The process that shows the tracks of `owner`, in formats where every track needs one.
/// A host and its devices are shown under the host's first process.
pub fn process_of(owner: Owner, run: &Run) -> ProcessId {
    let first_on = |host: usize| {
        let first = run
            .processes
            .iter()
            .position(|process| process.host == host);
        ProcessId::from_index(first.unwrap_or(0))
    };
    match owner {
        Owner::Host(host) => first_on(host),
        Owner::Device(device) => first_on(run.devices[device.index()].host),
        Owner::Process(process) => process,
        Owner::Thread(thread) => run.threads[thread.index()].process,
    }
}

/// The name of a counter's track under a process, which says whose thread or device it is.
pub fn counter_name(reading: &Reading, run: &Run) -> String {
    let name = &run.counters[reading.counter.index()].name;
    match reading.owner {
        Owner::Thread(thread) => format!("{name} [{}]", run.threads[thread.index()].tid),
        Owner::Device(device) => format!("{name} [{device}]"),
        Owner::Host(_) | Owner::Process(_) => name.clone(),
    }
}

#[cfg(test)]
mod tests {
    use kymo_store::{Counter, Nanos};

    use super::*;

    fn drawn(is_total: bool, values: [f64; 3]) -> [f64; 3] {
        let mut run = Run::default();
        run.counters.push(Counter {
            name: "faults".into(),
            unit: String::new(),
            category: String::new(),
            is_total,
        });
        let mut levels = CounterLevels::default();
        values.map(|value| {
            let reading = Reading {
                counter: CounterId(0),
                owner: Owner::Host(0),
                time: Nanos::ZERO,
                value,
            };
            levels.after(&reading, &run)
        })
    }

    #[test]
    fn a_total_is_drawn_as_a_running_sum_and_a_level_as_it_is() {
        assert_eq!(drawn(true, [3.0, 1.0, 2.0]), [3.0, 4.0, 6.0]);
        assert_eq!(drawn(false, [3.0, 1.0, 2.0]), [3.0, 1.0, 2.0]);
    }
}

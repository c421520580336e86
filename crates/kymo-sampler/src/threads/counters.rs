//! Counts hardware events, such as cycles and cache misses, for one thread (`--cpu-counters`). Each
//! reading gives the increase since the last one.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use kymo_store::Counter;
use perf_event_open_sys::bindings::{
    PERF_FORMAT_TOTAL_TIME_ENABLED, PERF_FORMAT_TOTAL_TIME_RUNNING,
};

use crate::events::SamplerEvent;
use kymo_linux::perf::{self, EventParts};
use kymo_linux::proc::Task;

/// What the kernel tells of an event, since it was opened.
#[derive(Clone, Copy, Default)]
struct Totals {
    count: u64,
    /// The thread's running time.
    enabled_ns: u64,
    /// The part of that in which the event had one of the CPU's counters.
    counting_ns: u64,
}

/// One counted event of one thread.
struct OpenCounter {
    counter: Arc<Counter>,
    /// One event for each kind of core.
    parts: Vec<File>,
    /// Whether time without a counter means that other events had it. Otherwise the thread may have
    /// run on a kind of core that cannot count the event.
    is_scaled: bool,
    last: Totals,
}

/// The open perf counters of one thread.
pub struct ThreadCounters {
    task: Task,
    counters: Vec<OpenCounter>,
}

impl ThreadCounters {
    /// Starts to count `events`. Returns `None` if there are none.
    pub fn open(events: &[EventParts], task: Task) -> io::Result<Option<Self>> {
        let mut counters = Vec::new();
        for event in events {
            counters.push(OpenCounter::open(event, task)?);
        }
        Ok((!counters.is_empty()).then_some(Self { task, counters }))
    }

    /// Adds an event for each counter that has counted since the last call.
    pub fn read(&mut self, time: u64, events: &mut Vec<SamplerEvent>) {
        for open in &mut self.counters {
            let Ok(now) = open.read() else { continue };
            if let Some(value) = increase(&mut open.last, now, open.is_scaled) {
                events.push(SamplerEvent::Reading {
                    counter: open.counter.clone(),
                    task: self.task,
                    time,
                    value,
                });
            }
        }
    }
}

impl OpenCounter {
    fn open(event: &EventParts, task: Task) -> io::Result<Self> {
        let mut parts = Vec::new();
        for part in &event.events {
            let mut attributes = part.attributes();
            attributes.read_format =
                (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING).into();
            parts.push(perf::open(attributes, task.tid, None)?.into());
        }
        let counter = Counter {
            name: event.whole().name.clone(),
            unit: event.whole().unit().into(),
            category: "thread_hardware_counter".into(),
            is_total: true,
        };
        let is_scaled = event.covers_all_cores;
        Ok(Self {
            counter: counter.into(),
            parts,
            is_scaled,
            last: Totals::default(),
        })
    }

    fn read(&mut self) -> io::Result<Totals> {
        let mut sum = Totals::default();
        for part in &mut self.parts {
            let mut words = [[0; 8]; 3];
            part.read_exact(words.as_flattened_mut())?;
            let [count, enabled_ns, counting_ns] = words.map(u64::from_ne_bytes);
            sum.add_part(Totals {
                count,
                enabled_ns,
                counting_ns,
            });
        }
        Ok(sum)
    }
}

impl Totals {
    /// Adds the totals of one kind of core. Each part is enabled wherever the thread runs, and counts
    /// only on its own kind.
    fn add_part(&mut self, part: Self) {
        self.count += part.count;
        self.enabled_ns = self.enabled_ns.max(part.enabled_ns);
        self.counting_ns += part.counting_ns;
    }
}

/// The count since `last`, scaled up for the time that other events had the counter. Time without
/// any share is carried over to the next reading that has one.
fn increase(last: &mut Totals, now: Totals, is_scaled: bool) -> Option<f64> {
    let count = now.count.saturating_sub(last.count) as f64;
    let enabled = now.enabled_ns.saturating_sub(last.enabled_ns) as f64;
    let counting = now.counting_ns.saturating_sub(last.counting_ns) as f64;
    if counting == 0.0 {
        return None;
    }
    *last = now;
    Some(if is_scaled {
        (count * enabled / counting).round()
    } else {
        count
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn totals(count: u64, enabled_ns: u64, counting_ns: u64) -> Totals {
        Totals {
            count,
            enabled_ns,
            counting_ns,
        }
    }

    #[test]
    fn counts_are_scaled_for_the_time_that_they_missed() {
        // Made-up readings of an event that happens ten times in each unit of time.
        let mut last = Totals::default();
        let readings = [
            totals(100, 10, 10),
            totals(150, 30, 15),
            totals(150, 40, 15),
            totals(200, 50, 20),
            totals(200, 50, 20),
        ];
        assert_eq!(
            readings.map(|now| increase(&mut last, now, true)),
            [Some(100.0), Some(200.0), None, Some(200.0), None]
        );
    }

    #[test]
    fn time_on_another_kind_of_core_is_not_taken_for_sharing() {
        let (big_cores, small_cores) = (totals(900, 100, 30), totals(700, 100, 70));
        let mut sum = Totals::default();
        sum.add_part(big_cores);
        assert_eq!(increase(&mut Totals::default(), sum, false), Some(900.0));
        sum.add_part(small_cores);
        assert_eq!(increase(&mut Totals::default(), sum, true), Some(1600.0));
    }
}

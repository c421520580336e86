//! The CPU's own counters, for one thread.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use kymo_store::Counter;
use perf_event_open_sys::bindings::{
    PERF_FORMAT_TOTAL_TIME_ENABLED, PERF_FORMAT_TOTAL_TIME_RUNNING,
};

use crate::news::{News, Subject};
use crate::perf::{self, Event};
use crate::proc::Task;

/// The count, the time for which it was wanted, and the time for which it had a counter.
type Counts = [u64; 3];

pub struct ThreadCounters {
    task: Task,
    events: Vec<(Arc<Counter>, File, Counts)>,
}

impl ThreadCounters {
    /// `None` if there is nothing to count.
    pub fn open(events: &[Event], task: Task) -> io::Result<Option<Self>> {
        let open = |event: &Event| {
            let mut attributes = event.attributes();
            attributes.read_format =
                (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING).into();
            let counter = Counter {
                name: event.name.clone(),
                unit: event.unit().into(),
                category: "thread_hardware_counter".into(),
                is_total: true,
            };
            Ok((counter.into(), perf::open(attributes, task.tid, None)?.into(), Counts::default()))
        };
        let events = events.iter().map(open).collect::<io::Result<Vec<_>>>()?;
        Ok((!events.is_empty()).then_some(Self { task, events }))
    }

    pub fn read(&mut self, time: u64, news: &mut Vec<News>) {
        for (counter, file, last) in &mut self.events {
            let mut words = [[0; 8]; 3];
            let now =
                file.read_exact(words.as_flattened_mut()).map(|()| words.map(u64::from_ne_bytes));
            if let Some(value) = now.ok().and_then(|now| increase(last, now)) {
                let subject = Subject::Thread(self.task);
                news.push(News::Reading { counter: counter.clone(), subject, time, value });
            }
        }
    }
}

/// Scaled up for the time that other events had the counter. Time without any share is carried
/// over to the next reading that has one.
fn increase(last: &mut Counts, now: Counts) -> Option<f64> {
    let [count, wanted, counted] =
        [0, 1, 2].map(|index| now[index].saturating_sub(last[index]) as f64);
    (counted > 0.0).then(|| {
        *last = now;
        (count * wanted / counted).round()
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn counts_are_scaled_for_the_time_that_they_missed() {
        // Made-up readings of an event that happens ten times in each unit of time.
        let mut last = [0; 3];
        let readings = [[100, 10, 10], [150, 30, 15], [150, 40, 15], [200, 50, 20], [200, 50, 20]];
        assert_eq!(
            readings.map(|now| super::increase(&mut last, now)),
            [Some(100.0), Some(200.0), None, Some(200.0), None]
        );
    }
}

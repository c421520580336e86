//! Turns the numbers that the kernel shows into *readings* of counters, and leaves out those that say
//! nothing new.
//!
//! A counter is either a *level*, such as memory in use, or a *total*, such as page faults so far. A
//! total's reading holds its increase since the last one.

use std::sync::Arc;

use kymo_linux::clock;
use kymo_store::Counter;
use rustc_hash::FxHashMap;

/// A steady level is repeated this often, so that any time range of the run has it.
const REPEAT_NS: u64 = 1_000_000_000;

/// What a counter is about.
#[derive(Clone, Copy)]
pub enum Subject {
    Host,
    /// The process with this system id.
    Process(u32),
}

/// One value of a counter, for the recorder to store.
pub struct CounterReading {
    pub counter: Arc<Counter>,
    pub subject: Subject,
    pub time: u64,
    pub value: f64,
}

/// From where totals count.
#[derive(Clone, Copy, PartialEq)]
pub enum Baseline {
    /// All that the subject has ever done belongs to the recording.
    Zero,
    /// The subject is older than the recording, and what it did before is left out.
    FirstReading,
}

/// How a counter is shown.
#[derive(Clone, Copy, PartialEq)]
pub struct Label<'a> {
    pub name: &'a str,
    pub unit: &'a str,
    pub category: &'a str,
}

impl<'a> Label<'a> {
    /// The label of a counter in the general category.
    pub const fn new(name: &'a str, unit: &'a str) -> Self {
        Self {
            name,
            unit,
            category: "process_sampling",
        }
    }

    /// Moves the counter into a category of its own, by which it can be switched on and off in exports.
    pub const fn in_category(self, category: &'a str) -> Self {
        Self { category, ..self }
    }
}

struct LastValue {
    counter: Arc<Counter>,
    value: f64,
    /// When the counter last had a reading.
    reported_at: Option<u64>,
}

/// The last values of one subject's counters.
pub struct ChangeFilter {
    subject: Subject,
    baseline: Baseline,
    last: FxHashMap<String, LastValue>,
}

impl ChangeFilter {
    /// A filter that has seen no value.
    pub fn new(subject: Subject, baseline: Baseline) -> Self {
        Self {
            subject,
            baseline,
            last: FxHashMap::default(),
        }
    }

    fn last_value(&mut self, label: Label, is_total: bool, first_value: f64) -> &mut LastValue {
        self.last
            .entry(label.name.into())
            .or_insert_with(|| LastValue {
                counter: Arc::new(Counter {
                    name: label.name.into(),
                    unit: label.unit.into(),
                    category: label.category.into(),
                    is_total,
                }),
                value: if self.baseline == Baseline::Zero {
                    0.0
                } else {
                    first_value
                },
                reported_at: None,
            })
    }

    /// Takes the present value of a level.
    pub fn level(&mut self, label: Label, value: f64, readings: &mut Vec<CounterReading>) {
        let (subject, time) = (self.subject, clock::now());
        let last = self.last_value(label, false, value);
        if last.value != value
            || last
                .reported_at
                .is_none_or(|reported| time >= reported + REPEAT_NS)
        {
            last.value = value;
            last.reported_at = Some(time);
            readings.push(CounterReading {
                counter: last.counter.clone(),
                subject,
                time,
                value,
            });
        }
    }

    /// Takes the present value of a total that appears in the recording only once it grows.
    pub fn total_if_used(&mut self, label: Label, sum: u64, readings: &mut Vec<CounterReading>) {
        if self.last_value(label, true, sum as f64).value != sum as f64 {
            self.total(label, sum, readings);
        }
    }

    /// Takes the present value of a total that appears in the recording even if it stays still.
    pub fn total(&mut self, label: Label, sum: u64, readings: &mut Vec<CounterReading>) {
        let (subject, time, sum) = (self.subject, clock::now(), sum as f64);
        let last = self.last_value(label, true, sum);
        // A total that has gone down has been reset.
        let increase = if sum < last.value {
            sum
        } else {
            sum - last.value
        };
        last.value = sum;
        let is_first = last.reported_at.replace(time).is_none();
        if is_first || increase > 0.0 {
            readings.push(CounterReading {
                counter: last.counter.clone(),
                subject,
                time,
                value: increase,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values of the readings that come of `numbers`, when each is given to `take`.
    fn values(
        baseline: Baseline,
        numbers: &[u64],
        take: impl Fn(&mut ChangeFilter, Label, u64, &mut Vec<CounterReading>),
    ) -> Vec<f64> {
        let mut filter = ChangeFilter::new(Subject::Host, baseline);
        let mut readings = Vec::new();
        for number in numbers {
            take(
                &mut filter,
                Label::new("faults", ""),
                *number,
                &mut readings,
            );
        }
        readings.iter().map(|reading| reading.value).collect()
    }

    #[test]
    fn a_total_gives_its_increases() {
        assert_eq!(
            values(Baseline::Zero, &[5, 5, 12], ChangeFilter::total),
            [5.0, 7.0]
        );
    }

    #[test]
    fn what_came_before_the_recording_is_left_out() {
        assert_eq!(
            values(Baseline::FirstReading, &[500, 503], ChangeFilter::total),
            [0.0, 3.0]
        );
    }

    #[test]
    fn a_total_that_was_reset_counts_from_zero() {
        assert_eq!(
            values(Baseline::Zero, &[90, 4], ChangeFilter::total),
            [90.0, 4.0]
        );
    }

    #[test]
    fn an_unused_total_appears_only_when_it_grows() {
        assert_eq!(
            values(
                Baseline::FirstReading,
                &[8, 8, 9],
                ChangeFilter::total_if_used
            ),
            [1.0]
        );
    }
}

//! Turns readings of an AMD GPU's counters, which are totals since their start, into what each interval
//! has counted.
//!
//! A maximum or a ratio of totals says nothing about one interval. So the agent (Kymo's library in the
//! profiled process) sends the hardware's counters and the expressions of AMD's SDK, and derived
//! counters are computed here from the differences.

use kymo_store::{Device, Nanos};

use crate::counts::inputs::{CountedValues, LevelSet};
use crate::derived::definitions::Definitions;
use crate::derived::evaluation::{Additivity, FormulaInputs, Measurement, evaluate};
use crate::derived::formulas::Formulas;
use crate::derived::value::CounterValue;
use crate::time_span::TimeSpan;

/// The SDK sends only the definitions that hold for this GPU, so all get the same architecture.
const ARCHITECTURE: &str = "amd";

/// One of the counters that the agent reads.
struct Input {
    name: String,
    /// Whether it is a property of the GPU, which does not accumulate.
    is_constant: bool,
}

struct Reading {
    time: Nanos,
    totals: CountedValues,
}

/// What the chosen counters have counted between two readings.
pub struct Interval {
    pub span: TimeSpan,
    pub values: CountedValues,
    pub levels: LevelSet,
}

/// The state of one GPU's counters.
#[derive(Default)]
pub struct DeviceCounters {
    definitions: Definitions,
    inputs: Vec<Input>,
    formulas: Formulas,
    last: Option<Reading>,
}

impl DeviceCounters {
    /// Takes the SDK's definition of a derived counter.
    pub fn define(&mut self, name: &str, expression: &str) -> Result<(), String> {
        let architectures = vec![ARCHITECTURE.into()];
        self.definitions
            .add_expression("rocprofiler-sdk", name, "", expression, architectures)
    }

    /// Takes the `inputs` from which the `chosen` counters are computed, each with a zero byte after it.
    /// `constants` has a bit for each input that is a property of the GPU.
    pub fn select(
        &mut self,
        chosen: &[String],
        inputs: &str,
        constants: u64,
    ) -> Result<(), String> {
        self.inputs.clear();
        for (name, bit) in inputs.split_terminator('\0').zip(0..u64::BITS) {
            self.inputs.push(Input {
                name: name.into(),
                is_constant: constants >> bit & 1 == 1,
            });
        }
        self.formulas = Formulas::new(chosen, &self.definitions, &[ARCHITECTURE])?;
        Ok(())
    }

    /// Takes the next reading. The first has no duration, and holds all that was counted before it.
    pub fn read(
        &mut self,
        chosen: &[String],
        gpu: &Device,
        time: Nanos,
        totals: CountedValues,
    ) -> Interval {
        let last = self.last.replace(Reading {
            time,
            totals: totals.clone(),
        });
        let last = last.unwrap_or(Reading {
            time,
            totals: Vec::new(),
        });
        let span = TimeSpan {
            start: last.time,
            end: time,
        };

        let mut gpu = gpu.clone();
        let mut counters = Vec::new();
        for (index, (input, total)) in self.inputs.iter().zip(totals).enumerate() {
            if input.is_constant {
                gpu.properties
                    .insert(input.name.clone(), total.sum() as u64);
            } else if !total.is_missing() {
                let value = total
                    .increase_since(last.totals.get(index).unwrap_or(&CounterValue::default()));
                counters.push((
                    input.name.as_str(),
                    Measurement {
                        value,
                        additivity: Additivity::Total,
                    },
                ));
            }
        }
        let inputs = FormulaInputs {
            counters,
            device: Some(&gpu),
            duration_ns: span.duration().0,
            has_instances: true,
        };
        let results = Vec::from_iter(evaluate(&self.formulas, inputs));

        let mut interval = Interval {
            span,
            values: Vec::new(),
            levels: LevelSet::default(),
        };
        for (index, name) in chosen.iter().enumerate() {
            let Some((_, Some(result))) = results.iter().find(|(other, _)| other == name) else {
                interval.values.push(CounterValue::default());
                continue;
            };
            interval.values.push(result.value.clone());
            if !result.is_total() {
                interval.levels.insert(index);
            }
        }
        interval
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_is_that_of_the_interval_and_not_of_the_totals() {
        let chosen = ["BUSY".to_string(), "RATIO".to_string()];
        let mut counters = DeviceCounters::default();
        counters.define("RATIO", "BUSY / ALL").unwrap();
        counters.select(&chosen, "BUSY\0ALL\0", 0).unwrap();
        let mut read = |time, totals: [f64; 2]| {
            counters.read(
                &chosen,
                &Device::default(),
                Nanos(time),
                totals.map(CounterValue::single).into(),
            )
        };
        read(10, [100.0, 100.0]);
        let interval = read(30, [125.0, 200.0]);
        assert_eq!(interval.span.duration(), Nanos(20));
        assert_eq!(
            Vec::from_iter(interval.values.iter().map(CounterValue::sum)),
            [25.0, 0.25]
        );
        assert_eq!(
            [0, 1].map(|index| interval.levels.contains(index)),
            [false, true]
        );
    }
}

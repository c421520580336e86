//! Turns readings of a GPU's counters, which are totals since their start, into what each interval counted.
//!
//! A maximum or a ratio of totals says nothing about one interval. So the agent sends the hardware's
//! counters and the SDK's expressions, and derived counters are computed here from the differences.

use kymo_store::Device;

use crate::counts::Counted;
use crate::derived::{Circumstances, Definitions, Formulas, Inputs, Value};

/// The SDK sends only the definitions that hold for this GPU, so all get the same architecture.
const ARCHITECTURE: &str = "amd";

/// One of the counters that the agent reads.
struct Input {
    name: String,
    /// Whether it is a property of the GPU, which does not accumulate.
    is_constant: bool,
}

struct Reading {
    time: u64,
    totals: Counted,
}

/// What the chosen counters counted between two readings.
pub struct Interval {
    pub start: u64,
    pub values: Counted,
    /// A bit for each counter whose values do not add up over time.
    pub levels: u64,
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
    pub fn select(
        &mut self,
        chosen: &[String],
        inputs: &str,
        constants: u64,
    ) -> Result<(), String> {
        let inputs = inputs.split_terminator('\0').zip(0..u64::BITS);
        self.inputs = inputs
            .map(|(name, bit)| Input {
                name: name.into(),
                is_constant: constants >> bit & 1 == 1,
            })
            .collect();
        self.formulas = Formulas::new(chosen, &self.definitions, &[ARCHITECTURE])?;
        Ok(())
    }

    /// Takes the next reading. The first has no duration, and holds all that was counted before it.
    pub fn read(
        &mut self,
        chosen: &[String],
        gpu: &Device,
        time: u64,
        totals: Counted,
    ) -> Interval {
        let last = self.last.replace(Reading {
            time,
            totals: totals.clone(),
        });
        let last = last.unwrap_or(Reading {
            time,
            totals: Vec::new(),
        });
        let mut gpu = gpu.clone();
        let mut differences = Inputs::new();
        for (index, (input, total)) in self.inputs.iter().zip(totals).enumerate() {
            if input.is_constant {
                gpu.properties
                    .insert(input.name.clone(), total.sum() as u64);
            } else if !total.0.is_empty() {
                differences.push((&input.name, increase(total, last.totals.get(index)), true));
            }
        }

        let duration = time.saturating_sub(last.time);
        let around = Circumstances {
            device: Some(&gpu),
            duration,
            has_instances: true,
        };
        let results = self.formulas.evaluate_instances(differences, &around);
        let mut interval = Interval {
            start: last.time,
            values: Vec::new(),
            levels: 0,
        };
        for (index, name) in chosen.iter().enumerate() {
            let result = results.iter().find(|(other, _)| other == name);
            let (value, is_total) = result
                .and_then(|(_, result)| result.clone())
                .unwrap_or((Value::default(), true));
            interval.values.push(value);
            interval.levels |= u64::from(!is_total) << index;
        }
        interval
    }
}

fn increase(mut total: Value, earlier: Option<&Value>) -> Value {
    for (place, number) in &mut total.0 {
        let earlier = earlier.and_then(|earlier| earlier.0.get(place));
        *number = (*number - earlier.unwrap_or(&0.0)).max(0.0);
    }
    total
}

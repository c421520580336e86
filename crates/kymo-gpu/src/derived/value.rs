//! The value of a GPU counter, and the arithmetic of derived counters on it.
//!
//! A GPU has many copies of the hardware that counts an event, such as one in each cache channel.
//! Each is an *instance* of the counter, and has a number of its own.

use std::collections::BTreeMap;

use kymo_abi::gpu::rocprofiler::DIMENSIONS;

use super::expression::{DimensionFilter, DimensionSet, Operator, Reduction};

/// Where an instance lies in the GPU: its index in each of the [`DIMENSIONS`].
pub type InstancePosition = [u8; DIMENSIONS.len()];

/// One counter's number for each of its instances. The default has none, and means "not counted".
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CounterValue {
    pub instances: BTreeMap<InstancePosition, f64>,
}

impl CounterValue {
    /// A value that is one number: a constant, or a sum over instances.
    pub fn single(number: f64) -> Self {
        Self {
            instances: [(InstancePosition::default(), number)].into(),
        }
    }

    /// The value for a sum that the agent has sent, where NaN means that the GPU lacks the counter.
    pub fn from_sum(sum: f64) -> Self {
        if sum.is_nan() {
            return Self::default();
        }
        Self::single(sum)
    }

    /// Whether nothing was counted.
    pub fn is_missing(&self) -> bool {
        self.instances.is_empty()
    }

    /// The total over all instances.
    pub fn sum(&self) -> f64 {
        self.instances.values().sum()
    }

    /// Applies `operator` to the instances of both values in order, or to one value's only instance
    /// and each of the other's. Returns `None` if their numbers of instances allow neither.
    pub fn combine(&self, operator: Operator, right: &Self) -> Option<Self> {
        let longer = if self.instances.len() >= right.instances.len() {
            &self.instances
        } else {
            &right.instances
        };
        let fits = |value: &Self| [1, longer.len()].contains(&value.instances.len());
        if !fits(self) || !fits(right) {
            return None;
        }
        let left_numbers = self.instances.values().cycle();
        let pairs = left_numbers.zip(right.instances.values().cycle());
        let results = pairs.map(|(left, right)| match operator {
            Operator::Add => left + right,
            Operator::Subtract => left - right,
            Operator::Multiply => left * right,
            // A ratio of what idle hardware has counted is thus zero, and not NaN.
            Operator::Divide if *right == 0.0 => 0.0,
            Operator::Divide => left / right,
        });
        let instances = longer.keys().copied().zip(results).collect();
        Some(Self { instances })
    }

    /// Merges the instances that differ only in `dimensions`.
    pub fn reduce(&self, reduction: Reduction, dimensions: DimensionSet) -> Self {
        let mut groups = BTreeMap::<InstancePosition, Vec<f64>>::new();
        for (position, number) in &self.instances {
            let group =
                std::array::from_fn(|axis| if dimensions[axis] { 0 } else { position[axis] });
            groups.entry(group).or_default().push(*number);
        }
        let mut instances = BTreeMap::new();
        for (position, numbers) in groups {
            let merged = match reduction {
                Reduction::Sum => numbers.iter().sum(),
                Reduction::Mean => numbers.iter().sum::<f64>() / numbers.len() as f64,
                Reduction::Min => numbers.into_iter().fold(f64::INFINITY, f64::min),
                Reduction::Max => numbers.into_iter().fold(f64::NEG_INFINITY, f64::max),
            };
            instances.insert(position, merged);
        }
        Self { instances }
    }

    /// Keeps the instances that pass all `filters`. Returns `None` if there is no such instance.
    pub fn select(mut self, filters: &[DimensionFilter]) -> Option<Self> {
        for filter in filters {
            self.instances
                .retain(|position, _| filter.indexes.contains(&position[filter.dimension]));
        }
        (!self.is_missing()).then_some(self)
    }

    /// How much each instance of a running total has grown since `earlier`, and zero if it fell.
    pub fn increase_since(mut self, earlier: &Self) -> Self {
        for (position, number) in &mut self.instances {
            let before = earlier.instances.get(position).unwrap_or(&0.0);
            *number = (*number - before).max(0.0);
        }
        self
    }
}

//! Collects the metrics of one reading of a GPU.
//!
//! A metric is a *level*, such as a temperature, or a *total*, such as energy. Drivers keep totals
//! as running sums, and a run stores the increase since the last reading.

use rustc_hash::FxHashMap;

/// One value of a metric.
pub struct Metric {
    pub name: String,
    pub unit: &'static str,
    pub is_total: bool,
    /// The level, or the increase of a total.
    pub value: f64,
}

/// The last value of each running sum of a driver, by the metric's name.
pub type RunningSums = FxHashMap<String, f64>;

/// The metrics that one reading has found so far.
#[derive(Default)]
pub struct MetricList {
    pub metrics: Vec<Metric>,
}

impl MetricList {
    /// The value of the metric with this name, if it has been added.
    pub fn value_of(&self, name: &str) -> Option<f64> {
        let metric = self.metrics.iter().find(|metric| metric.name == name)?;
        Some(metric.value)
    }

    /// Adds a level, unless the GPU has given no value for it, or it has been added before.
    pub fn add_level(&mut self, name: &str, unit: &'static str, value: Option<impl Into<f64>>) {
        if let Some(value) = value
            && self.value_of(name).is_none()
        {
            self.metrics.push(Metric {
                name: name.into(),
                unit,
                is_total: false,
                value: value.into(),
            });
        }
    }

    /// Adds the increase of a total.
    pub fn add_increase(&mut self, name: &str, unit: &'static str, value: f64) {
        self.metrics.push(Metric {
            name: name.into(),
            unit,
            is_total: true,
            value,
        });
    }

    /// Adds how much a running sum has grown. That is zero at its first reading, and after a reset.
    pub fn add_running_sum(
        &mut self,
        name: &str,
        unit: &'static str,
        sum: f64,
        earlier: &mut RunningSums,
    ) {
        let last = earlier.insert(name.into(), sum).unwrap_or(sum);
        self.add_increase(name, unit, (sum - last).max(0.0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_running_sum_gives_its_increase_and_never_a_negative_one() {
        let mut earlier = RunningSums::default();
        let increases = [900.0, 930.0, 5.0, 12.0].map(|sum| {
            let mut list = MetricList::default();
            list.add_running_sum("energy", "J", sum, &mut earlier);
            list.value_of("energy").unwrap()
        });
        assert_eq!(increases, [0.0, 30.0, 0.0, 7.0]);
    }
}

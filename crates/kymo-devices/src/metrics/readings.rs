//! The values of one look at a device.

use rustc_hash::FxHashMap;

/// One value, for a total its increase.
pub struct Metric {
    pub name: String,
    pub unit: &'static str,
    pub is_total: bool,
    pub value: f64,
}

#[derive(Default)]
pub struct Metrics(pub Vec<Metric>);

/// The last value of each sum that a driver keeps.
pub type Sums = FxHashMap<String, f64>;

impl Metrics {
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|it| it.name == name)
    }

    pub fn level(&mut self, name: &str, unit: &'static str, value: Option<impl Into<f64>>) {
        self.0.extend(value.map(|it| Metric {
            name: name.into(),
            unit,
            is_total: false,
            value: it.into(),
        }));
    }

    pub fn increase(&mut self, name: String, unit: &'static str, value: f64) {
        self.0.push(Metric {
            name,
            unit,
            is_total: true,
            value,
        });
    }

    /// Adds the increase of one of `sums`.
    pub fn sum(&mut self, name: String, unit: &'static str, value: f64, sums: &mut Sums) {
        let last = sums.insert(name.clone(), value).unwrap_or(value);
        self.increase(name, unit, (value - last).max(0.0));
    }
}

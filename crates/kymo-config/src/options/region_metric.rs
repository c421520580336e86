//! The values of `--region-metrics`: what is measured in each traced call, beside its time.

use std::str::FromStr;

use kymo_abi::region_metrics::MetricKind;
use kymo_linux::perf::Event;

/// Something that is read at each entry and exit of a region.
#[derive(Clone, PartialEq)]
pub enum RegionMetric {
    /// One of Kymo's own metrics, such as `cpu-time`.
    BuiltIn(&'static BuiltInMetric),
    /// A perf event, such as `instructions`.
    Event(Event),
}

/// A metric that the agent reads without perf.
pub struct BuiltInMetric {
    /// The name that users write.
    pub flag_value: &'static str,
    /// Where the agent reads the metric.
    pub source: MetricKind,
    /// The name of the metric's counter in a run.
    pub counter: &'static str,
    /// The unit of that counter.
    pub unit: &'static str,
}

impl BuiltInMetric {
    const fn new(
        flag_value: &'static str,
        source: MetricKind,
        counter: &'static str,
        unit: &'static str,
    ) -> Self {
        Self {
            flag_value,
            source,
            counter,
            unit,
        }
    }
}

impl PartialEq for BuiltInMetric {
    fn eq(&self, other: &Self) -> bool {
        self.flag_value == other.flag_value
    }
}

#[rustfmt::skip]
static BUILT_IN: [BuiltInMetric; 7] = [
    BuiltInMetric::new("cpu-time", MetricKind::CpuTime, "thread_cpu_clock", "ns"),
    BuiltInMetric::new("user-time", MetricKind::UserTime, "user_clock", "ns"),
    BuiltInMetric::new("system-time", MetricKind::SystemTime, "system_clock", "ns"),
    BuiltInMetric::new("resident-memory", MetricKind::ResidentMemory, "page_rss", "B"),
    BuiltInMetric::new("virtual-memory", MetricKind::VirtualMemory, "virtual_memory", "B"),
    BuiltInMetric::new("peak-memory", MetricKind::PeakMemory, "peak_rss", "B"),
    BuiltInMetric::new("page-faults", MetricKind::PageFaults, "page_faults", ""),
];

impl FromStr for RegionMetric {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        if let Some(metric) = BUILT_IN.iter().find(|metric| metric.flag_value == name) {
            return Ok(Self::BuiltIn(metric));
        }
        name.parse().map(Self::Event).map_err(|error| {
            let names = BUILT_IN.each_ref().map(|metric| metric.flag_value);
            format!("{error}. So do {}", names.join(", "))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_built_in_name_wins_over_the_event_of_that_name() {
        let Ok(RegionMetric::BuiltIn(metric)) = "page-faults".parse() else {
            panic!("page-faults was not taken as built in");
        };
        assert_eq!(metric.counter, "page_faults");
    }
}

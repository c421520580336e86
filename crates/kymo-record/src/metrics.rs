//! What can be measured in regions, beside their time.

use std::str::FromStr;

pub use kymo_abi::meter::MAX_METRICS;
use kymo_abi::meter::{Metric, Source};
use kymo_store::{Counter, PartWriter};

use crate::Event;

/// What users write, and the name and the unit in a run.
const BUILT_IN: [(&str, Source, [&str; 2]); 7] = [
    ("cpu-time", Source::CpuTime, ["thread_cpu_clock", "ns"]),
    ("user-time", Source::UserTime, ["user_clock", "ns"]),
    ("system-time", Source::SystemTime, ["system_clock", "ns"]),
    ("resident-memory", Source::ResidentMemory, ["page_rss", "B"]),
    ("virtual-memory", Source::VirtualMemory, ["virtual_memory", "B"]),
    ("peak-memory", Source::PeakMemory, ["peak_rss", "B"]),
    ("page-faults", Source::PageFaults, ["page_faults", ""]),
];

/// One of Kymo's own, such as `cpu-time`, or an event.
#[derive(Clone, PartialEq)]
pub struct RegionMetric(Kind);

#[derive(Clone, PartialEq)]
enum Kind {
    /// An index into [`BUILT_IN`].
    BuiltIn(usize),
    Event(Event),
}

impl FromStr for RegionMetric {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match BUILT_IN.iter().position(|it| it.0 == name) {
            Some(index) => Ok(Self(Kind::BuiltIn(index))),
            None => name
                .parse()
                .map(|event| Self(Kind::Event(event)))
                .map_err(|error| format!("{error}. So do {}", BUILT_IN.map(|it| it.0).join(", "))),
        }
    }
}

/// Defines those that this machine allows, and returns them as the agent takes them.
pub fn define(wanted: &[RegionMetric], part: &mut PartWriter) -> Vec<u8> {
    let (mut counters, mut encoded) = (Vec::new(), Vec::new());
    for RegionMetric(wanted) in wanted {
        let mut metric = Metric::default();
        let [name, unit] = match wanted {
            Kind::BuiltIn(index) => {
                metric[0] = BUILT_IN[*index].1 as u64;
                BUILT_IN[*index].2
            }
            Kind::Event(event) => {
                let refuse =
                    |cause| part.gap(format!("{} is not measured in regions: {cause}", event.name));
                let Ok(allowed) = event.allowed().map_err(refuse) else { continue };
                metric[0] = Source::Event as u64;
                metric[1..].copy_from_slice(&allowed.first_attributes());
                [&event.name, event.unit()]
            }
        };
        counters.push(Counter {
            name: name.into(),
            unit: unit.into(),
            category: "host".into(),
            is_total: true,
        });
        encoded.extend(metric.map(u64::to_le_bytes).as_flattened());
    }
    if !counters.is_empty() {
        part.region_metrics(counters);
    }
    encoded
}

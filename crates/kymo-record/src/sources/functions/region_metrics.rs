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
    (
        "virtual-memory",
        Source::VirtualMemory,
        ["virtual_memory", "B"],
    ),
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
    let mut counters = Vec::new();
    let mut metrics: Vec<Metric> = Vec::new();
    for RegionMetric(wanted) in wanted {
        let (name, unit, sources) = match wanted {
            Kind::BuiltIn(index) => {
                let (_, source, [name, unit]) = BUILT_IN[*index];
                let mut metric = Metric::default();
                metric[0] = source as u64;
                (name, unit, Ok(vec![metric]))
            }
            Kind::Event(event) => (&*event.name, event.unit(), event_metrics(event, part)),
        };
        match sources {
            Ok(sources) if metrics.len() + sources.len() <= MAX_METRICS => metrics.extend(sources),
            refused => {
                let cause = refused.err().unwrap_or(format!(
                    "at most {MAX_METRICS} metrics can be, and an event counts once for each kind of core"
                ));
                part.gap(format!("{name} is not measured in regions: {cause}"));
                continue;
            }
        }
        counters.push(Counter {
            name: name.into(),
            unit: unit.into(),
            category: "host".into(),
            is_total: true,
        });
    }
    if !counters.is_empty() {
        part.region_metrics(counters);
    }
    metrics
        .as_flattened()
        .iter()
        .flat_map(|word| word.to_le_bytes())
        .collect()
}

/// What the agent has to open to count an event, or why that is not allowed.
fn event_metrics(event: &Event, part: &mut PartWriter) -> Result<Vec<Metric>, String> {
    let parts = event.allowed()?.parts();
    if let Some(gap) = parts.gap() {
        part.gap(gap);
    }
    let mut metrics = Vec::new();
    for (index, event) in parts.events.iter().enumerate() {
        let mut metric = Metric::default();
        metric[0] = if index == 0 {
            Source::Event
        } else {
            Source::EventOnOtherCores
        } as u64;
        metric[1..].copy_from_slice(&event.first_attributes());
        metrics.push(metric);
    }
    Ok(metrics)
}

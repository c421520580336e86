//! What can be measured in regions, beside their time.

pub use kymo_abi::region_metrics::MAX_METRICS;
use kymo_abi::region_metrics::{Metric, MetricKind};
use kymo_store::{Counter, PartWriter};

use kymo_config::RegionMetric;
use kymo_linux::perf::Event;

/// Defines those that this machine allows, and returns them as the agent takes them.
pub fn define(wanted: &[RegionMetric], part: &mut PartWriter) -> Vec<u8> {
    let mut counters = Vec::new();
    let mut metrics: Vec<Metric> = Vec::new();
    for wanted in wanted {
        let (name, unit, sources) = match wanted {
            RegionMetric::BuiltIn(built_in) => {
                let metric = Metric::built_in(built_in.source);
                (built_in.counter, built_in.unit, Ok(vec![metric]))
            }
            RegionMetric::Event(event) => (&*event.name, event.unit(), event_metrics(event, part)),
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
    metrics.iter().flat_map(Metric::encode).copied().collect()
}

/// What the agent has to open to count an event, or why that is not allowed.
fn event_metrics(event: &Event, part: &mut PartWriter) -> Result<Vec<Metric>, String> {
    let parts = event.allowed()?.parts();
    if let Some(gap) = parts.gap() {
        part.gap(gap);
    }
    let mut metrics = Vec::new();
    for (index, event) in parts.events.iter().enumerate() {
        let kind = if index == 0 {
            MetricKind::Event
        } else {
            MetricKind::EventOnOtherCores
        };
        metrics.push(Metric::event(kind, event.first_attributes()));
    }
    Ok(metrics)
}

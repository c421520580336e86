//! What can be measured in regions, beside their time.

pub use kymo_abi::meter::MAX_METRICS;
use kymo_abi::meter::{Metric, Source};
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
                let mut metric = Metric::default();
                metric[0] = built_in.source as u64;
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

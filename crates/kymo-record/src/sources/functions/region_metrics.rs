//! Chooses the *region metrics*: what a profiled process measures in each traced call beside its time, such
//! as CPU time or cache misses.

use kymo_abi::region_metrics::{MAX_METRICS, Metric, MetricKind};
use kymo_config::RegionMetric;
use kymo_linux::perf::Event;
use kymo_store::{Counter, Gap, PartWriter};

/// Stores the definitions of the wanted metrics that this machine allows, and a gap for each other one.
/// Returns the allowed ones, encoded for Kymo's library in the process.
pub(super) fn define(wanted: &[RegionMetric], part: &mut PartWriter) -> Vec<u8> {
    let mut counters = Vec::new();
    let mut metrics: Vec<Metric> = Vec::new();
    for metric in wanted {
        let (name, unit, mut needed) = match metric {
            RegionMetric::BuiltIn(built_in) => (
                built_in.counter,
                built_in.unit,
                Ok(vec![Metric::built_in(built_in.source)]),
            ),
            RegionMetric::Event(event) => (&*event.name, event.unit(), event_metrics(event, part)),
        };
        if needed
            .as_ref()
            .is_ok_and(|needed| metrics.len() + needed.len() > MAX_METRICS)
        {
            needed = Err(format!(
                "at most {MAX_METRICS} metrics can be, and an event counts once for each kind of core"
            ));
        }
        match needed {
            Ok(needed) => {
                metrics.extend(needed);
                counters.push(Counter {
                    name: name.into(),
                    unit: unit.into(),
                    category: "host".into(),
                    is_total: true,
                });
            }
            Err(cause) => part.add_gap(Gap::new(
                "region_metric_refused",
                format!("{name} is not measured in regions: {cause}"),
            )),
        }
    }
    if !counters.is_empty() {
        part.region_metrics(counters);
    }
    metrics.iter().flat_map(Metric::encode).copied().collect()
}

/// What a process has to open to count an event on each kind of core, or why that is not allowed.
fn event_metrics(event: &Event, part: &mut PartWriter) -> Result<Vec<Metric>, String> {
    let parts = event.allowed()?.parts();
    if let Some(text) = parts.gap() {
        part.add_gap(Gap::new("event_on_some_cores", text));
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

//! Hardware counters: those of a dispatch, which can come before or after it, and those of a device.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kymo_store::*;
use rustc_hash::FxHashMap;

use crate::derived::{Circumstances, Formulas, Inputs, Value};
use crate::estimates::Estimator;
use crate::launches::Values;

/// Far more than a device's queues hold.
const MAX_AWAITED: usize = 1 << 17;

/// One for each chosen counter. That of one which the device lacks has no instances.
pub type Counted = Vec<Value>;

/// What has come of a dispatch that is counted.
#[derive(Default)]
struct Awaited {
    /// With whether it has its times.
    event: Option<(GpuEvent, bool)>,
    /// With the times for a dispatch that lacks them.
    values: Option<(Counted, Option<[u64; 2]>)>,
}

#[derive(Default)]
pub struct Counts {
    /// In the order of their values.
    pub names: Vec<String>,
    /// A bit for each whose values over time do not add up, such as a share.
    pub levels: u64,
    pub formulas: Arc<Formulas>,
    /// Whether values come with their instances.
    pub has_instances: bool,
    devices: FxHashMap<DeviceId, Device>,
    awaited: BTreeMap<u64, Awaited>,
    /// Present while devices are counted.
    pub estimator: Option<Estimator>,
    /// Work that waits for nothing more here.
    pub ready: Vec<(GpuEvent, Values)>,
    signatures: Signatures,
    tracks: FxHashMap<String, CounterId>,
    readings: ObservationStream,
    uncounted: u64,
    valueless: BTreeSet<String>,
}

/// Values that are each the sum over their instances, or NaN.
pub fn summed(values: impl IntoIterator<Item = f64>) -> Counted {
    values
        .into_iter()
        .map(|it| {
            if it.is_nan() {
                Value::default()
            } else {
                Value::single(it)
            }
        })
        .collect()
}

impl Counts {
    /// Formulas may use its properties.
    pub fn describe(&mut self, id: DeviceId, device: Option<&Device>) {
        if let Some(device) = device.filter(|_| !self.names.is_empty()) {
            self.devices.entry(id).or_insert_with(|| device.clone());
        }
    }

    pub fn expect(&mut self, id: u64, part: &mut PartWriter) {
        self.awaited.entry(id).or_default();
        if self.awaited.len() > MAX_AWAITED {
            self.awaited
                .pop_first()
                .into_iter()
                .for_each(|(_, it)| self.release(it, part));
        }
    }

    pub fn expects(&self, id: u64) -> bool {
        self.awaited.contains_key(&id)
    }

    /// A dispatch has the id under which its counts would come.
    pub fn add(
        &mut self,
        id: Option<u64>,
        event: GpuEvent,
        has_times: bool,
        part: &mut PartWriter,
    ) {
        match (
            id.and_then(|id| self.awaited.remove_entry(&id)),
            &mut self.estimator,
        ) {
            (Some((id, it)), _) => self.join(
                id,
                Awaited {
                    event: Some((event, has_times)),
                    ..it
                },
                part,
            ),
            (None, Some(estimator)) if event.stream().is_some() => estimator.add_work(event),
            (None, _) => self.ready.push((event, None)),
        }
    }

    pub fn take(
        &mut self,
        id: u64,
        values: Counted,
        times: Option<[u64; 2]>,
        part: &mut PartWriter,
    ) {
        if let Some(it) = self.awaited.remove(&id) {
            self.join(
                id,
                Awaited {
                    values: Some((values, times)),
                    ..it
                },
                part,
            );
        }
    }

    fn join(&mut self, id: u64, it: Awaited, part: &mut PartWriter) {
        if it.event.is_some() && it.values.is_some() {
            self.release(it, part);
        } else {
            self.awaited.insert(id, it);
        }
    }

    fn release(&mut self, Awaited { event, values }: Awaited, part: &mut PartWriter) {
        let Some((mut event, has_times)) = event else {
            return;
        };
        self.uncounted += u64::from(values.is_none());
        let (values, times) = values.unwrap_or_default();
        match times {
            _ if has_times => {}
            Some([start, end]) => (event.start.0, event.end.0) = (start, end),
            None => return,
        }
        self.release_with(event, values, "", part);
    }

    fn release_with(
        &mut self,
        event: GpuEvent,
        values: Counted,
        mark: &str,
        part: &mut PartWriter,
    ) {
        let has_instances = self.has_instances && mark.is_empty();
        let place = event.stream().filter(|_| !values.is_empty());
        let results =
            place.map(|it| self.evaluate(it.0, event.duration().0, values, has_instances));
        let named = Vec::from_iter(results.into_iter().flatten().map(|it| (it.0 + mark, it.1)));
        let counts = self
            .signatures
            .of_counts(named.iter().map(|it| (&*it.0, it.1)), part);
        self.ready.push((event, counts));
    }

    /// Each counter that has a value, and whether that adds up.
    fn evaluate(
        &mut self,
        device: DeviceId,
        duration: u64,
        values: Counted,
        has_instances: bool,
    ) -> Vec<(String, f64, bool)> {
        let known = self
            .names
            .iter()
            .zip(values)
            .enumerate()
            .filter(|(_, it)| !it.1.0.is_empty());
        let inputs: Inputs = known
            .map(|(index, (name, it))| (&**name, it, self.levels >> index & 1 == 0))
            .collect();
        // A counter that a device lacks has a gap of its own.
        let is_whole = inputs.len() == self.names.len() && has_instances == self.has_instances;
        let around = Circumstances {
            device: self.devices.get(&device),
            duration,
            has_instances,
        };
        let named = |(name, result): (&str, Option<(f64, bool)>)| {
            let result = result.filter(|it| it.0.is_finite());
            self.valueless
                .extend((is_whole && result.is_none()).then(|| name.into()));
            result.map(|(value, is_total)| (name.into(), value, is_total))
        };
        self.formulas
            .evaluate(inputs, &around)
            .into_iter()
            .filter_map(named)
            .collect()
    }

    /// Takes what a device has counted between two times.
    pub fn add_span(
        &mut self,
        device: DeviceId,
        [start, end]: [u64; 2],
        values: Counted,
        category: &str,
        part: &mut PartWriter,
    ) {
        let sums = values
            .iter()
            .map(|it| if it.0.is_empty() { f64::NAN } else { it.sum() });
        self.estimator
            .get_or_insert_default()
            .add_span(device, [start, end], sums.collect());
        if !part.gate().admits(Nanos(end)) {
            return;
        }
        for (name, value, is_total) in self.evaluate(
            device,
            end.saturating_sub(start),
            values,
            self.has_instances,
        ) {
            let counter = *self.tracks.entry(name).or_insert_with_key(|name| {
                part.counter(&Counter {
                    name: name.clone(),
                    unit: String::new(),
                    category: category.into(),
                    is_total,
                })
            });
            let reading = Reading {
                counter,
                owner: Owner::Device(device),
                time: Nanos(end),
                value,
            };
            self.readings.push(Observation::Reading(reading), part);
        }
    }

    /// With `is_last`, nothing waits any longer.
    pub fn flush(&mut self, is_last: bool, part: &mut PartWriter) {
        let estimated = self
            .estimator
            .as_mut()
            .map(|it| it.harvest(self.levels, is_last));
        for (event, values) in estimated.into_iter().flatten() {
            self.release_with(event, summed(values), Dispatch::ESTIMATE, part);
        }
        self.readings.flush(part);
        if is_last {
            self.finish(part);
        }
    }

    fn finish(&mut self, part: &mut PartWriter) {
        std::mem::take(&mut self.awaited)
            .into_values()
            .for_each(|it| self.release(it, part));
        if self.uncounted > 0 {
            part.gap(format!("{} dispatch(es) lack their counters, which had not come when the recording ended. Synchronise before exiting", self.uncounted));
        }
        if let Some(name) = self.valueless.first() {
            part.gap(format!(
                "{} GPU counter(s) have no value at times, such as {name}. Check that its operands have equally many instances or one, that what it selects exists, and that the GPU has the properties that it uses",
                self.valueless.len()
            ));
        }
    }
}

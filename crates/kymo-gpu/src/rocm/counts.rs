//! Hardware counters: those of a dispatch, which can come before or after it, and those of a device.

use std::collections::BTreeMap;

use kymo_store::*;
use rustc_hash::FxHashMap;

use crate::events::Events;

/// Far more than a device's queues hold.
const MAX_AWAITED: usize = 1 << 17;

/// What has come of a dispatch that is counted.
#[derive(Default)]
struct Awaited {
    event: Option<GpuEvent>,
    values: Option<Vec<f64>>,
}

#[derive(Default)]
pub struct Counts {
    /// In the order of their values.
    pub names: Vec<String>,
    awaited: BTreeMap<u64, Awaited>,
    signatures: Signatures,
    uncounted: u64,
    /// A device's counters run on from their start.
    so_far: FxHashMap<(DeviceId, usize), f64>,
    readings: ObservationStream,
}

impl Counts {
    pub fn expect(&mut self, id: u64, events: &mut Events, part: &mut PartWriter) {
        self.awaited.entry(id).or_default();
        if self.awaited.len() > MAX_AWAITED {
            self.awaited.pop_first().into_iter().for_each(|(_, it)| self.release(it, events, part));
        }
    }

    pub fn add_dispatch(
        &mut self,
        id: u64,
        event: GpuEvent,
        events: &mut Events,
        part: &mut PartWriter,
    ) {
        match self.awaited.remove(&id) {
            Some(it) => self.join(id, Awaited { event: Some(event), ..it }, events, part),
            None => events.work(event, None, part),
        }
    }

    pub fn take(&mut self, id: u64, values: Vec<f64>, events: &mut Events, part: &mut PartWriter) {
        if let Some(it) = self.awaited.remove(&id) {
            self.join(id, Awaited { values: Some(values), ..it }, events, part);
        }
    }

    fn join(&mut self, id: u64, it: Awaited, events: &mut Events, part: &mut PartWriter) {
        if it.event.is_some() && it.values.is_some() {
            self.release(it, events, part);
        } else {
            self.awaited.insert(id, it);
        }
    }

    fn release(
        &mut self,
        Awaited { event, values }: Awaited,
        events: &mut Events,
        part: &mut PartWriter,
    ) {
        let Some(event) = event else { return };
        self.uncounted += u64::from(values.is_none());
        let all = self.names.iter().map(|it| &**it).zip(values.unwrap_or_default());
        events.work(event, self.signatures.of_counts(all.filter(|it| !it.1.is_nan()), part), part);
    }

    /// `derived` has a bit for each counter that is a formula, such as a share, and does not add up.
    pub fn take_reading(
        &mut self,
        (device, time): (DeviceId, u64),
        derived: u64,
        values: impl Iterator<Item = f64>,
        part: &mut PartWriter,
    ) {
        for (index, (name, now)) in
            self.names.iter().zip(values).enumerate().filter(|(_, it)| !it.1.is_nan())
        {
            let (is_total, before) =
                (derived >> index & 1 == 0, self.so_far.insert((device, index), now));
            if part.gate().admits(time) {
                let category = "rocm_counter_collection".into();
                let counter = part.counter(&Counter {
                    name: name.clone(),
                    unit: String::new(),
                    category,
                    is_total,
                });
                let value = if is_total { (now - before.unwrap_or(0.0)).max(0.0) } else { now };
                self.readings.push(
                    Observation::Reading(Reading {
                        counter,
                        owner: Owner::Device(device),
                        time,
                        value,
                    }),
                    part,
                );
            }
        }
    }

    pub fn flush(&mut self, part: &mut PartWriter) {
        self.readings.flush(part);
    }

    pub fn finish(&mut self, events: &mut Events, part: &mut PartWriter) {
        std::mem::take(&mut self.awaited)
            .into_values()
            .for_each(|it| self.release(it, events, part));
        if self.uncounted > 0 {
            part.gap(format!("{} dispatch(es) lack their counters, which had not come when the recording ended. Synchronise before exiting", self.uncounted));
        }
    }
}

//! The memory that a process has allocated on each device, as a counter.

use kymo_store::*;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct MemoryInUse {
    /// The bytes, and the time of their last change.
    devices: FxHashMap<DeviceId, (u64, u64)>,
    stream: ObservationStream,
}

impl MemoryInUse {
    pub fn change(
        &mut self,
        process: ProcessId,
        (time, category): (u64, Category),
        allocation: Allocation,
        part: &mut PartWriter,
    ) {
        let Some(device) = allocation.device else {
            return;
        };
        let (bytes, last) = self.devices.entry(device).or_default();
        *bytes = if allocation.is_release {
            bytes.saturating_sub(allocation.bytes)
        } else {
            bytes.saturating_add(allocation.bytes)
        };
        *last = time.max(*last);
        let (name, category) = (
            format!("gpu_memory_in_use [{device}]"),
            category.as_str().into(),
        );
        let counter = part.counter(&Counter {
            name,
            unit: "B".into(),
            category,
            is_total: false,
        });
        let reading = Reading {
            counter,
            owner: Owner::Process(process),
            time: Nanos(*last),
            value: *bytes as f64,
        };
        self.stream.push(Observation::Reading(reading), part);
    }

    pub fn flush(&mut self, part: &mut PartWriter) {
        self.stream.flush(part);
    }
}

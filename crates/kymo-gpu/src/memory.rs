//! Follows a process's allocations, and stores the memory that it holds on each GPU as a counter.

use kymo_store::{
    Allocation, Category, Counter, DeviceId, Nanos, Observation, ObservationStream, Owner,
    PartWriter, ProcessId, Reading,
};
use rustc_hash::FxHashMap;

/// The GPU memory that one process has allocated.
pub struct MemoryInUse {
    process: ProcessId,
    devices: FxHashMap<DeviceId, DeviceMemory>,
    readings: ObservationStream,
}

#[derive(Default)]
struct DeviceMemory {
    bytes: u64,
    /// Records can come out of order, and a counter's readings must not.
    last_change: Nanos,
}

impl MemoryInUse {
    pub fn new(process: ProcessId) -> Self {
        Self {
            process,
            devices: FxHashMap::default(),
            readings: ObservationStream::default(),
        }
    }

    /// Accounts for an allocation or a release, unless it is of the host's memory.
    pub fn add(
        &mut self,
        allocation: Allocation,
        time: Nanos,
        category: Category,
        part: &mut PartWriter,
    ) {
        let Some(device) = allocation.device else {
            return;
        };
        let memory = self.devices.entry(device).or_default();
        memory.bytes = if allocation.is_release {
            memory.bytes.saturating_sub(allocation.bytes)
        } else {
            memory.bytes.saturating_add(allocation.bytes)
        };
        memory.last_change = memory.last_change.max(time);
        let counter = part.counter(&Counter {
            name: format!("gpu_memory_in_use [{device}]"),
            unit: "B".into(),
            category: category.as_str().into(),
            is_total: false,
        });
        let reading = Reading {
            counter,
            owner: Owner::Process(self.process),
            time: memory.last_change,
            value: memory.bytes as f64,
        };
        self.readings.push(Observation::Reading(reading), part);
    }

    pub fn flush(&mut self, part: &mut PartWriter) {
        self.readings.flush(part);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestRecorder;

    #[test]
    fn the_counter_never_goes_below_zero_or_back_in_time() {
        let mut recorder = TestRecorder::new();
        let mut memory = MemoryInUse::new(recorder.process);
        let gpu = Some(recorder.device());
        for (device, bytes, is_release, time) in [
            (gpu, 100, false, 10),
            (None, 7, false, 20),
            (gpu, 50, false, 40),
            (gpu, 999, true, 30),
        ] {
            let allocation = Allocation {
                device,
                address: 0,
                bytes,
                is_release,
            };
            memory.add(
                allocation,
                Nanos(time),
                Category::CudaMemoryAllocation,
                &mut recorder.part,
            );
        }
        memory.flush(&mut recorder.part);
        let readings = recorder.finish().stored.readings;
        let readings = Vec::from_iter(
            readings
                .iter()
                .map(|reading| (reading.time.0, reading.value)),
        );
        assert_eq!(readings, [(10, 100.0), (40, 150.0), (40, 0.0)]);
    }
}

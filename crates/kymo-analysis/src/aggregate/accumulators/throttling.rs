//! Measures what each GPU loses while its clock is held down, as by a power limit or by heat.
//!
//! It goes by the device's counters, which are read from time to time: its clock, how busy it is,
//! and a flag for each reason to throttle. Each reading is taken to hold until the next.

use std::collections::BTreeMap;

use kymo_store::{DeviceId, Nanos, Owner, Reading, Run};
use serde::{Deserialize, Serialize};

use crate::aggregate::accumulator::Accumulator;
use crate::id_map::IdMap;

/// The reasons to throttle, as they follow `device_throttle_` in the name of a counter.
const REASONS: [&str; 3] = ["power", "thermal", "other"];

/// The throttling of one GPU.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Throttling {
    /// How long the clock was held down for each of [`REASONS`].
    held_ns: [f64; REASONS.len()],
    /// The highest clock that was read.
    pub highest_hz: f64,
    /// The time in which the GPU was both busy and held down.
    busy_ns: f64,
    /// The integral of the clock over that time, in Hz·ns.
    cycles: f64,
}

impl Throttling {
    /// The mean clock while the GPU was busy and held down.
    pub fn mean_hz(&self) -> f64 {
        self.cycles / self.busy_ns
    }

    /// The time that was lost, for work whose speed follows the clock: at the highest clock, the
    /// same cycles would have taken cycles / highest.
    pub fn lost_ns(&self) -> u64 {
        (self.busy_ns - self.cycles / self.highest_hz) as u64
    }

    /// The longest time for which one reason held the clock down, and that reason.
    pub fn longest_hold(&self) -> (u64, &'static str) {
        let held_ns = self.held_ns.map(|time| time as u64);
        held_ns.into_iter().zip(REASONS).max().unwrap_or_default()
    }
}

/// The throttling of each GPU that has readings.
pub type ThrottlingByDevice = BTreeMap<DeviceId, Throttling>;

/// The last readings of one GPU, and its sums up to them.
#[derive(Default)]
struct DeviceState {
    time: Nanos,
    is_held: [bool; REASONS.len()],
    hz: f64,
    busy_percent: Option<f64>,
    sums: Throttling,
}

impl DeviceState {
    /// Counts `elapsed_ns` in which the last readings held.
    fn pass(&mut self, elapsed_ns: f64) {
        if self.is_held.contains(&true) && self.hz > 0.0 {
            let busy_ns = elapsed_ns * self.busy_percent.unwrap_or(100.0) / 100.0;
            self.sums.busy_ns += busy_ns;
            self.sums.cycles += busy_ns * self.hz;
            for (held_ns, is_held) in self.sums.held_ns.iter_mut().zip(self.is_held) {
                if is_held {
                    *held_ns += elapsed_ns;
                }
            }
        }
    }

    fn set(&mut self, counter: &str, value: f64) {
        if counter == "device_clock_gfx" {
            self.hz = value;
            self.sums.highest_hz = self.sums.highest_hz.max(value);
        } else if counter == "device_busy_gfx" {
            self.busy_percent = Some(value);
        } else if let Some(reason) = counter.strip_prefix("device_throttle_")
            && let Some(index) = REASONS.iter().position(|known| *known == reason)
        {
            self.is_held[index] = value > 0.0;
        }
    }
}

/// The accumulator of [`ThrottlingByDevice`].
pub struct ThrottleWatcher<'a> {
    run: &'a Run,
    devices: BTreeMap<DeviceId, DeviceState>,
}

impl<'a> Accumulator<'a> for ThrottleWatcher<'a> {
    type Output = ThrottlingByDevice;

    fn new(run: &'a Run) -> Self {
        Self {
            run,
            devices: BTreeMap::new(),
        }
    }

    fn reading(&mut self, reading: &Reading) {
        let Owner::Device(device) = reading.owner else {
            return;
        };
        let state = self.devices.entry(device).or_default();
        state.pass(
            self.run
                .seen_between(None, state.time, reading.time)
                .as_f64(),
        );
        state.time = reading.time;
        state.set(
            &self.run.counters[reading.counter.index()].name,
            reading.value,
        );
    }

    fn finish(self) -> ThrottlingByDevice {
        self.devices
            .into_iter()
            .map(|(device, state)| (device, state.sums))
            .collect()
    }

    /// Two recorders that watched one GPU saw the same throttling, so theirs is not added up.
    fn merge(into: &mut ThrottlingByDevice, other: ThrottlingByDevice, ids: &IdMap) {
        for (device, throttling) in other {
            into.insert(ids.device(device), throttling);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_busy_time_under_a_lowered_clock_is_lost() {
        let mut gpu = DeviceState::default();
        gpu.set("device_clock_gfx", 2e9);
        gpu.pass(5000.0);
        gpu.set("device_clock_gfx", 1.5e9);
        gpu.set("device_throttle_thermal", 1.0);
        gpu.set("device_busy_gfx", 50.0);
        gpu.pass(800.0);
        assert_eq!(gpu.sums.lost_ns(), 100);
        assert_eq!(gpu.sums.mean_hz(), 1.5e9);
        assert_eq!(gpu.sums.longest_hold(), (800, "thermal"));
    }
}

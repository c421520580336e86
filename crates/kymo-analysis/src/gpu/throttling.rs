//! What a GPU loses while its clock is held down.

use std::collections::BTreeMap;

use kymo_store::{DeviceId, Nanos, Owner, Reading, Run};
use serde::{Deserialize, Serialize};

/// As they follow `device_throttle_` in a counter's name.
pub const REASONS: [&str; 3] = ["power", "thermal", "other"];

/// The sums of one device.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Throttling {
    /// By [`REASONS`].
    pub held_ns: [f64; 3],
    /// The highest clock that was read.
    pub highest_hz: f64,
    /// The busy time in which it was held down, and the cycles of that.
    busy_ns: f64,
    cycles: f64,
    /// The last readings.
    time: u64,
    is_held: [bool; 3],
    hz: f64,
    busy_percent: Option<f64>,
}

impl Throttling {
    /// While it was held down and busy.
    pub fn mean_hz(&self) -> f64 {
        self.cycles / self.busy_ns
    }

    /// For work that follows the clock.
    pub fn lost_ns(&self) -> u64 {
        (self.busy_ns - self.cycles / self.highest_hz) as u64
    }
}

pub fn add(all: &mut BTreeMap<DeviceId, Throttling>, it: &Reading, run: &Run) {
    let Owner::Device(device) = it.owner else {
        return;
    };
    let own = all.entry(device).or_default();
    let since = std::mem::replace(&mut own.time, it.time.0);
    let elapsed = run.seen_between(None, Nanos(since), it.time).0 as f64;
    if own.is_held.contains(&true) && own.hz > 0.0 {
        let busy = elapsed * own.busy_percent.unwrap_or(100.0) / 100.0;
        (own.busy_ns, own.cycles) = (own.busy_ns + busy, own.cycles + busy * own.hz);
        own.held_ns
            .iter_mut()
            .zip(own.is_held)
            .filter(|it| it.1)
            .for_each(|it| *it.0 += elapsed);
    }
    match &*run.counters[it.counter.index()].name {
        "device_clock_gfx" => (own.hz, own.highest_hz) = (it.value, own.highest_hz.max(it.value)),
        "device_busy_gfx" => own.busy_percent = Some(it.value),
        name => {
            let reason = REASONS
                .iter()
                .position(|it| Some(*it) == name.strip_prefix("device_throttle_"));
            reason
                .into_iter()
                .for_each(|reason| own.is_held[reason] = it.value > 0.0);
        }
    }
}

//! The finding that a GPU's clock is held down while it works, as by a power limit or by heat.

use kymo_store::{DeviceId, TimeRange};

use crate::model::scope::Scope;

/// A GPU that runs below its highest clock.
#[derive(Debug)]
pub struct GpuThrottled {
    /// How much sooner its work would end at the highest clock.
    pub cost_ns: u64,
    /// The GPU.
    pub device: DeviceId,
    /// What held it down for the longest: `power`, `thermal` or `other`.
    pub reason: &'static str,
    /// For how long that reason held it down.
    pub held_ns: u64,
    /// Its mean clock while it was busy and held down.
    pub mean_hz: f64,
    /// The highest clock that was read.
    pub highest_hz: f64,
}

impl GpuThrottled {
    /// Describes the GPU that loses the most.
    pub(super) fn find(scope: &Scope) -> Option<Self> {
        let summary = scope.model.summary;
        // The loss is known for the whole run, and is taken to follow the GPUs' work.
        let computing_ns = |range| {
            summary
                .gpu_usage
                .during(range)
                .map(|(_, usage)| usage.computing_ns)
                .sum::<u64>() as f64
        };
        let share = computing_ns(scope.range) / computing_ns(TimeRange::ALL).max(1.0);
        let devices = summary.throttling.iter();
        let (&device, throttling) = devices.max_by_key(|(_, throttling)| throttling.lost_ns())?;
        let (held_ns, reason) = throttling.longest_hold();
        Some(Self {
            cost_ns: (throttling.lost_ns() as f64 * share) as u64,
            device,
            reason,
            held_ns,
            mean_hz: throttling.mean_hz(),
            highest_hz: throttling.highest_hz,
        })
    }
}

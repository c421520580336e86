//! The finding that copies between host and GPU are slow because the host's memory is not pinned.
//!
//! The driver must stage pageable memory through a buffer of its own, while pinned memory is copied
//! at the full rate of the link.

use kymo_store::{Owner, Run};

use crate::aggregate::accumulators::Summary;
use crate::aggregate::accumulators::gpu_idle::{CopyTotals, ProcessGpuUsage};
use crate::model::scope::Scope;

/// What PCIe 4.0 with 16 lanes gives, in bytes a nanosecond. It stands in for an unknown link.
const USUAL_LINK_RATE: f64 = 25.0;
/// What one lane gives for each GT/s, in bytes a nanosecond: an eighth, less a fifth for the protocol.
const RATE_PER_LANE_AND_GT: f64 = 0.1;

/// The copies of one process from or to pageable memory.
#[derive(Debug)]
pub struct PageableCopy {
    /// The time that pinned memory would save, as far as no kernel ran in it.
    pub cost_ns: u64,
    /// The bytes and the time of the copies.
    pub copies: CopyTotals,
    /// The rate that pinned memory would give.
    pub pinned_bytes_per_ns: f64,
}

impl PageableCopy {
    /// Describes the process that loses the most to pageable memory.
    pub(super) fn find(scope: &Scope) -> Option<Self> {
        let summary = scope.model.summary;
        let link_rate = link_bytes_per_ns(scope.model.run, summary);
        let processes = summary.gpu_usage.during(scope.range);
        processes
            .map(|(_, usage)| Self::of(&usage, link_rate))
            .max_by_key(|found| found.cost_ns)
    }

    pub(super) fn of(usage: &ProcessGpuUsage, link_bytes_per_ns: f64) -> Self {
        // The process's own pinned copies are a better guide than the link's rating.
        let pinned_bytes_per_ns = if usage.pinned.duration_ns > 0 {
            usage.pinned.bytes_per_ns()
        } else {
            link_bytes_per_ns
        };
        // Pinned, the copies would take bytes / rate, and every moment of them shrinks alike.
        let copies = usage.pageable;
        let pinned_ns = copies.bytes as f64 / pinned_bytes_per_ns;
        let saved_share = 1.0 - pinned_ns / copies.duration_ns.max(1) as f64;
        Self {
            cost_ns: (usage.pageable_exposed_ns as f64 * saved_share) as u64,
            copies,
            pinned_bytes_per_ns,
        }
    }
}

/// The rate of the link between host and GPU, from the highest width and speed that were read.
pub(super) fn link_bytes_per_ns(run: &Run, summary: &Summary) -> f64 {
    let highest = |counter: &str| {
        let owners = summary.counters.named(counter, run);
        let devices = owners.filter(|(owner, _)| matches!(owner, Owner::Device(_)));
        devices.map(|(_, totals)| totals.max).fold(0.0, f64::max)
    };
    let rate = highest("device_pcie_link_width")
        * highest("device_pcie_link_speed")
        * RATE_PER_LANE_AND_GT;
    if rate > 0.0 { rate } else { USUAL_LINK_RATE }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_saving_follows_the_measured_pinned_rate_or_else_the_link() {
        let mut usage = ProcessGpuUsage {
            pageable: CopyTotals {
                bytes: 5000,
                duration_ns: 1000,
            },
            pageable_exposed_ns: 400,
            ..ProcessGpuUsage::default()
        };
        assert_eq!(PageableCopy::of(&usage, 20.0).cost_ns, 300);
        usage.pinned = CopyTotals {
            bytes: 100,
            duration_ns: 10,
        };
        assert_eq!(PageableCopy::of(&usage, 20.0).cost_ns, 200);
    }
}

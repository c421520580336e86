//! Lists the regions (traced calls and marked ranges) that a program repeats, such as its steps,
//! with the median, the 99th percentile and the slowest of their durations.

use std::cmp::Reverse;

use kymo_store::{NameId, Run};

use crate::aggregate::accumulators::Summary;
use crate::aggregate::accumulators::durations::Instance;

/// Fewer calls than this have no distribution worth showing.
const MIN_CALLS: u64 = 5;

/// A region that was called several times, mostly for long enough to be timed one by one.
pub struct RepeatedRegion {
    /// The name of the region.
    pub name: NameId,
    /// How often it was called.
    pub calls: u64,
    /// The median of the calls' durations.
    pub median_ns: u64,
    /// The duration that 99% of the calls do not exceed.
    pub p99_ns: u64,
    /// The longest call.
    pub slowest: Instance,
    /// Whether the number of the slowest call is the one that `--within` takes. It is not if some
    /// calls were too short to be numbered, or if the start of the run was not read.
    pub is_numbered: bool,
}

/// The repeated regions of `summary`, the one with the most time first.
pub fn repeated_regions(run: &Run, summary: &Summary) -> Vec<RepeatedRegion> {
    let mut regions = Vec::new();
    for (&name, durations) in &summary.durations {
        let calls = summary.totals(name).calls;
        if calls >= MIN_CALLS
            && let Some(median_ns) = durations.percentile(50, calls)
            && let Some(p99_ns) = durations.percentile(99, calls)
        {
            regions.push(RepeatedRegion {
                name,
                calls,
                median_ns,
                p99_ns,
                slowest: durations.slowest,
                is_numbered: durations.count() == calls && summary.is_from_the_start(run),
            });
        }
    }
    regions.sort_by_key(|region| (Reverse(summary.totals(region.name).total_ns), region.name));
    regions
}

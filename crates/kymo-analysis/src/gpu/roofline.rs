//! Where kernels stand against the limits of their GPU, from the counters of the set `roofline`.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::Summary;

/// One kernel that computes and moves memory. Rates are means over its counted dispatches.
#[derive(Serialize)]
#[allow(missing_docs)]
pub struct RooflinePoint<'a> {
    pub kernel: &'a str,
    pub total_ns: u64,
    pub flops_per_byte: f64,
    pub gigaflops_per_second: f64,
    pub percent_of_roof: f64,
    /// What the roof is at its intensity: `memory` or `compute`.
    pub bound: &'static str,
    pub peak_gigabytes_per_second: f64,
    pub peak_gigaflops_per_second: f64,
    pub peak_tensor_gigaflops_per_second: Option<f64>,
}

/// The longest first.
pub fn roofline<'a>(run: &'a kymo_store::Run, summary: &Summary) -> Vec<RooflinePoint<'a>> {
    let counts = &summary.hardware.counts;
    let point = |kernel| {
        let mean = |name: &str| {
            counts
                .get(&(kernel, name.into()))
                .map(|it| it.mean())
                .filter(|it| *it > 0.0)
        };
        let (flops, rate) = (mean("flops")?, mean("gigaflops_per_second")?);
        let (intensity, bandwidth) = (
            flops / mean("dram_bytes")?,
            mean("peak_gigabytes_per_second")?,
        );
        let (plain, tensor) = (
            mean("peak_gigaflops_per_second")?,
            mean("peak_tensor_gigaflops_per_second"),
        );
        let uses_tensor_cores = mean("tensor_flops").is_some_and(|it| 2.0 * it > flops);
        let peak = tensor.filter(|_| uses_tensor_cores).unwrap_or(plain);
        Some(RooflinePoint {
            kernel: run.text(kernel),
            total_ns: summary.totals[kernel.index()].total_ns,
            flops_per_byte: intensity,
            gigaflops_per_second: rate,
            percent_of_roof: 100.0 * rate / peak.min(intensity * bandwidth),
            bound: if intensity * bandwidth < peak {
                "memory"
            } else {
                "compute"
            },
            peak_gigabytes_per_second: bandwidth,
            peak_gigaflops_per_second: plain,
            peak_tensor_gigaflops_per_second: tensor,
        })
    };
    let kernels = BTreeSet::from_iter(counts.keys().map(|it| it.0));
    let mut all = Vec::from_iter(kernels.into_iter().filter_map(point));
    all.sort_by_key(|it| std::cmp::Reverse(it.total_ns));
    all
}

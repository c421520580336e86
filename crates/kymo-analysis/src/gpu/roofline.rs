//! Places each kernel in the roofline model, from the hardware counters of the set `roofline`.
//!
//! A kernel that does I operations for each byte of memory traffic can run no faster than I times
//! the memory's bandwidth, nor than the GPU's peak rate. The lower of the two is its *roof*.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use kymo_store::NameId;

use crate::aggregate::accumulators::Summary;

/// Which limit of the GPU is the lower one for a kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bound {
    /// The bandwidth of its memory.
    Memory,
    /// Its peak rate of operations.
    Compute,
}

/// One kernel that both computes and moves memory. Rates are means over its counted dispatches.
pub struct RooflinePoint {
    /// The name of the kernel.
    pub kernel: NameId,
    /// The time of all its dispatches.
    pub total_ns: u64,
    /// Its floating-point operations for each byte to or from the GPU's memory.
    pub flops_per_byte: f64,
    /// The rate that it reached.
    pub gigaflops_per_second: f64,
    /// That rate, as a share of its roof.
    pub percent_of_roof: f64,
    /// Which limit its roof is.
    pub bound: Bound,
    /// The bandwidth of the GPU's memory.
    pub peak_gigabytes_per_second: f64,
    /// The GPU's peak rate without tensor cores.
    pub peak_gigaflops_per_second: f64,
    /// The peak rate of its tensor cores, if that is known.
    pub peak_tensor_gigaflops_per_second: Option<f64>,
}

/// A point for each kernel that has the counters, the longest kernel first.
pub fn roofline(summary: &Summary) -> Vec<RooflinePoint> {
    let kernels: BTreeSet<_> = summary
        .kernel_counters
        .keys()
        .map(|(kernel, _)| *kernel)
        .collect();
    let mut points = Vec::new();
    for kernel in kernels {
        let mean = |counter: &str| {
            let values = summary.kernel_counters.get(&(kernel, counter.into()))?;
            Some(values.mean()).filter(|mean| *mean > 0.0)
        };
        points.extend(point(kernel, summary.totals(kernel).total_ns, mean));
    }
    points.sort_by_key(|point| Reverse(point.total_ns));
    points
}

/// Places one kernel, given the `mean` of each of its counters by name.
fn point(
    kernel: NameId,
    total_ns: u64,
    mean: impl Fn(&str) -> Option<f64>,
) -> Option<RooflinePoint> {
    let flops = mean("flops")?;
    let rate = mean("gigaflops_per_second")?;
    let flops_per_byte = flops / mean("dram_bytes")?;
    let bandwidth = mean("peak_gigabytes_per_second")?;
    let plain_peak = mean("peak_gigaflops_per_second")?;
    let tensor_peak = mean("peak_tensor_gigaflops_per_second");

    let is_mostly_tensor = mean("tensor_flops").is_some_and(|tensor| 2.0 * tensor > flops);
    let compute_roof = tensor_peak
        .filter(|_| is_mostly_tensor)
        .unwrap_or(plain_peak);
    let memory_roof = flops_per_byte * bandwidth;
    Some(RooflinePoint {
        kernel,
        total_ns,
        flops_per_byte,
        gigaflops_per_second: rate,
        percent_of_roof: 100.0 * rate / compute_roof.min(memory_roof),
        bound: if memory_roof < compute_roof {
            Bound::Memory
        } else {
            Bound::Compute
        },
        peak_gigabytes_per_second: bandwidth,
        peak_gigaflops_per_second: plain_peak,
        peak_tensor_gigaflops_per_second: tensor_peak,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A kernel of 1,000 operations at 100 GFLOP/s, on a GPU of 200 GB/s and 1,000 or 10,000 GFLOP/s.
    fn placed(dram_bytes: f64, tensor_flops: f64) -> (Bound, f64) {
        let mean = |counter: &str| match counter {
            "flops" | "peak_gigaflops_per_second" => Some(1000.0),
            "gigaflops_per_second" => Some(100.0),
            "peak_gigabytes_per_second" => Some(200.0),
            "peak_tensor_gigaflops_per_second" => Some(10_000.0),
            "dram_bytes" => Some(dram_bytes),
            "tensor_flops" => Some(tensor_flops),
            _ => None,
        };
        let point = point(NameId(0), 0, mean).unwrap();
        (point.bound, point.percent_of_roof)
    }

    #[test]
    fn the_lower_roof_bounds_a_kernel() {
        assert_eq!(placed(1000.0, 0.0), (Bound::Memory, 50.0));
        assert_eq!(placed(100.0, 0.0), (Bound::Compute, 10.0));
    }

    #[test]
    fn a_kernel_that_mostly_uses_tensor_cores_is_held_to_their_peak() {
        assert_eq!(placed(100.0, 600.0), (Bound::Memory, 5.0));
    }
}

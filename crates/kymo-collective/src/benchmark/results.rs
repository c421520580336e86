//! The benchmark's results: times and bandwidths, computed as NVIDIA's benchmark nccl-tests does.
//! The names of the serialised fields are the keys of the JSON that `-J` writes.

use serde::Serialize;

use crate::operation::Collective;
use crate::trial::{DeviceRounds, Measurement};

/// The time of one operation, and the bandwidths that follow from it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Speed {
    pub time_us: f64,
    /// The algorithm bandwidth: the result's size over the time, in GB/s.
    pub algbw: f64,
    /// The bus bandwidth: what a rank must receive over the time, in GB/s.
    pub busbw: f64,
}

impl Speed {
    pub fn new(collective: Collective, result_bytes: u64, ranks: usize, seconds: f64) -> Self {
        let algbw = result_bytes as f64 / seconds.max(1e-12) / 1e9;
        let received_share = match collective {
            Collective::Broadcast => 1.0,
            // A rank has one of the n parts already.
            Collective::AllGather => (ranks as f64 - 1.0) / ranks as f64,
        };
        Self {
            time_us: seconds * 1e6,
            algbw,
            busbw: algbw * received_share,
        }
    }
}

/// The time that stands for all ranks. `average` is the flag `-a` of nccl-tests: 0 takes rank 0's,
/// 1 the mean, 2 the minimum and 3 the maximum.
pub fn representative_seconds(ranks: &[Measurement], average: u8) -> f64 {
    let times = ranks.iter().map(|rank| rank.seconds);
    match average {
        0 => ranks[0].seconds,
        1 => times.sum::<f64>() / ranks.len() as f64,
        2 => times.fold(f64::INFINITY, f64::min),
        _ => times.fold(0.0, f64::max),
    }
}

/// The result of one size, either in place or out of place.
#[derive(Clone, Copy, Serialize)]
pub struct PlacementResult {
    #[serde(flatten)]
    pub speed: Speed,
    /// The wrong elements in all ranks, or `None` if they were not checked.
    pub wrong: Option<u64>,
}

/// The result of one size by the GPU's own clock, on the slowest rank.
#[derive(Clone, Copy, Serialize)]
pub struct DeviceResult {
    #[serde(flatten)]
    pub speed: Speed,
    pub blocks: u32,
    #[serde(rename = "loop")]
    pub timed_rounds: u32,
    #[serde(rename = "skip")]
    pub skipped_rounds: u32,
}

impl DeviceResult {
    /// Returns `None` if no rank was timed by its GPU.
    pub fn new(
        collective: Collective,
        result_bytes: u64,
        ranks: &[Measurement],
        rounds: DeviceRounds,
    ) -> Option<Self> {
        let times = ranks.iter().filter_map(|rank| rank.on_device);
        let slowest = times.max_by(|first, second| first.seconds.total_cmp(&second.seconds))?;
        Some(Self {
            speed: Speed::new(collective, result_bytes, ranks.len(), slowest.seconds),
            blocks: slowest.blocks,
            timed_rounds: rounds.timed,
            skipped_rounds: rounds.skipped,
        })
    }
}

/// The results of one size, element type and root.
#[derive(Serialize)]
pub struct Row {
    /// The bytes of the result.
    pub size: u64,
    /// The elements of one input.
    pub count: u64,
    #[serde(rename = "type")]
    pub element_type: &'static str,
    /// −1 for a collective that has no root.
    pub root: i64,
    pub tier: &'static str,
    pub blocks: u32,
    pub out_of_place: Option<PlacementResult>,
    pub in_place: Option<PlacementResult>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<DeviceResult>,
}

/// Sums over all rows so far.
#[derive(Default)]
pub struct Totals {
    /// How many results had any wrong element.
    pub failed_checks: u64,
    busbw_sum: f64,
    results: u64,
}

impl Totals {
    pub fn add(&mut self, row: &Row) {
        for result in [row.out_of_place, row.in_place].into_iter().flatten() {
            if result.wrong.is_some_and(|wrong| wrong > 0) {
                self.failed_checks += 1;
            }
            self.busbw_sum += result.speed.busbw;
            self.results += 1;
        }
    }

    pub fn mean_busbw(&self) -> f64 {
        self.busbw_sum / self.results.max(1) as f64
    }

    /// Whether the mean bus bandwidth reaches `wanted`, with the 10% of slack that nccl-tests give.
    pub fn reaches(&self, wanted: f64) -> bool {
        self.mean_busbw() >= 0.9 * wanted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allgathers_bus_bandwidth_leaves_out_the_ranks_own_part() {
        let speed = Speed::new(Collective::AllGather, 8_000_000_000, 4, 2.0);
        assert_eq!(
            speed,
            Speed {
                time_us: 2e6,
                algbw: 4.0,
                busbw: 3.0
            }
        );
        assert_eq!(
            Speed::new(Collective::Broadcast, 8_000_000_000, 4, 2.0).busbw,
            4.0
        );
    }

    #[test]
    fn each_kind_of_average_picks_its_time() {
        let ranks = [2.0, 1.0, 6.0].map(|seconds| Measurement {
            seconds,
            ..Measurement::default()
        });
        assert_eq!(
            [0, 1, 2, 3].map(|average| representative_seconds(&ranks, average)),
            [2.0, 3.0, 1.0, 6.0]
        );
    }
}

//! The flags of the benchmarks nccl-tests and rccl-tests that measure in ways that only a GPU has:
//! as a graph, or by the GPU's own clock. The comment on each field is its help text.

use crate::trial::{CudaTrial, DeviceRounds};

/// The size from which the flags that end in `_mid` apply.
const MID_BYTES: u64 = 8 << 20;
/// The size from which the flags that end in `_large` apply.
const LARGE_BYTES: u64 = 64 << 20;

/// Parses a switch, which nccl-tests write as 0 or 1.
pub fn zero_or_one() -> clap::builder::RangedI64ValueParser<u8> {
    clap::value_parser!(u8).range(0..=1)
}

fn positive() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..)
}

/// The flags under the heading "On GPUs".
#[derive(clap::Args)]
#[command(rename_all = "snake_case", next_help_heading = "On GPUs")]
pub struct GpuFlags {
    /// Make a graph of the timed operations, and launch it this often
    #[arg(short = 'G', long, value_name = "N", default_value = "0")]
    cudagraph: u32,
    /// With 1, the time is that of enqueueing the work
    #[arg(short = 'C', long, value_name = "0|1", default_value = "0", value_parser = zero_or_one())]
    report_cputime: u8,
    /// Also time by the GPU's clock: 1 adds a line, and 2 replaces the row's first time
    #[arg(short = 'B', long, value_name = "N", default_value = "0", value_parser = clap::value_parser!(u8).range(0..=2))]
    device_timing: u8,
    /// The operations that it times
    #[arg(short = 'L', long, value_name = "N", default_value = "10", value_parser = positive())]
    devtime_loop: u32,
    /// The same from 8M
    #[arg(long, value_name = "N", value_parser = positive())]
    devtime_loop_mid: Option<u32>,
    /// And from 64M
    #[arg(long, value_name = "N", value_parser = positive())]
    devtime_loop_large: Option<u32>,
    /// Untimed ones before those
    #[arg(short = 'P', long, value_name = "N", default_value = "10")]
    devtime_skip: u32,
    /// The same from 8M
    #[arg(long, value_name = "N")]
    devtime_skip_mid: Option<u32>,
    /// And from 64M
    #[arg(long, value_name = "N")]
    devtime_skip_large: Option<u32>,
    /// With 1, their result is checked too
    #[arg(short = 'H', long, value_name = "0|1", default_value = "0", value_parser = zero_or_one())]
    devtime_check: u8,
}

/// Chooses among the three values that a setting has for small, middling and large results.
fn for_size(size: u64, usual: u32, mid: Option<u32>, large: Option<u32>) -> u32 {
    match (mid, large) {
        (_, Some(large)) if size >= LARGE_BYTES => large,
        (Some(mid), _) if size >= MID_BYTES => mid,
        _ => usual,
    }
}

impl GpuFlags {
    /// Whether a flag is set that the host transport cannot obey. `-C` is none of those, as a
    /// host's time is always its CPU's.
    pub fn need_cuda(&self) -> bool {
        self.cudagraph != 0 || self.device_timing != 0
    }

    /// Whether the time by the GPU's clock gets a line of its own under each row.
    pub fn add_device_line(&self) -> bool {
        self.device_timing == 1
    }

    /// Whether the time by the GPU's clock stands in the row, in place of the host's.
    pub fn replace_host_time(&self) -> bool {
        self.device_timing == 2
    }

    /// The GPU's part of the trial for a result of this `size`. Only the first measurement of a row
    /// is timed by the GPU's clock.
    pub fn trial(&self, size: u64, is_first_in_row: bool) -> CudaTrial {
        let rounds = DeviceRounds {
            skipped: for_size(
                size,
                self.devtime_skip,
                self.devtime_skip_mid,
                self.devtime_skip_large,
            ),
            timed: for_size(
                size,
                self.devtime_loop,
                self.devtime_loop_mid,
                self.devtime_loop_large,
            ),
            is_checked: self.devtime_check != 0,
        };
        CudaTrial {
            graph_launches: self.cudagraph,
            is_cpu_time: self.report_cputime != 0,
            device_rounds: (self.device_timing != 0 && is_first_in_row).then_some(rounds),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_size_falls_back_on_the_setting_for_middling_ones() {
        assert_eq!(for_size((8 << 20) - 1, 10, Some(5), Some(2)), 10);
        assert_eq!(for_size(8 << 20, 10, Some(5), Some(2)), 5);
        assert_eq!(for_size(64 << 20, 10, Some(5), Some(2)), 2);
        assert_eq!(for_size(64 << 20, 10, Some(5), None), 5);
    }
}

//! The flags of nccl-tests and rccl-tests that measure in ways of a GPU's.

use kymo_collective::{CudaTrial, Rounds};

use super::flags::switch;

const MID_BYTES: u64 = 8 << 20;
const LARGE_BYTES: u64 = 64 << 20;

fn positive() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..)
}

#[derive(clap::Args)]
#[command(rename_all = "snake_case", next_help_heading = "On GPUs")]
pub struct GpuFlags {
    /// Make a graph of the timed operations, and launch it this often
    #[arg(short = 'G', long, value_name = "N", default_value = "0")]
    cudagraph: u32,
    /// With 1, the time is that of enqueueing the work
    #[arg(short = 'C', long, value_name = "0|1", default_value = "0", value_parser = switch())]
    report_cputime: u8,
    /// Also time by the GPU's clock: 1 adds a line, and 2 replaces the row's first time
    #[arg(short = 'B', long, value_name = "N", default_value = "0", value_parser = clap::value_parser!(u8).range(0..=2))]
    pub device_timing: u8,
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
    #[arg(short = 'H', long, value_name = "0|1", default_value = "0", value_parser = switch())]
    devtime_check: u8,
}

impl GpuFlags {
    /// A host's time is its CPU's, so `-C` does not.
    pub fn need_cuda(&self) -> bool {
        self.cudagraph != 0 || self.device_timing != 0
    }

    /// For a result of this size. Only a row's first cell is timed on the device.
    pub fn trial(&self, size: u64, is_first: bool) -> CudaTrial {
        let pick = |usual, mid: Option<u32>, large: Option<u32>| {
            large
                .filter(|_| size >= LARGE_BYTES)
                .or(mid.filter(|_| size >= MID_BYTES))
                .unwrap_or(usual)
        };
        let rounds = (self.device_timing != 0 && is_first).then(|| Rounds {
            skipped: pick(
                self.devtime_skip,
                self.devtime_skip_mid,
                self.devtime_skip_large,
            ),
            timed: pick(
                self.devtime_loop,
                self.devtime_loop_mid,
                self.devtime_loop_large,
            ),
            is_checked: self.devtime_check != 0,
        });
        CudaTrial {
            graph_launches: self.cudagraph,
            is_cpu_time: self.report_cputime != 0,
            rounds,
        }
    }
}

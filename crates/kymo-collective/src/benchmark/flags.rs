//! The command-line flags of `kymo collective`, as clap parses them: its own, those of NVIDIA's
//! benchmark nccl-tests, and those that choose tiers (algorithms). The comment on each field is its
//! help text. `sweep` checks the flags against each other.

use std::path::PathBuf;

use kymo_config::values::{parse_seconds, parse_size};

use crate::benchmark::gpu_flags::{GpuFlags, zero_or_one};
use crate::host::group::MAX_RANKS;

/// A collective, as it is spelled on the command line.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum CollectiveName {
    Broadcast,
    Allgather,
}

/// What moves the data between ranks.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Transport {
    /// Ranks are processes that share memory
    Host,
    /// Ranks are spread over the GPUs, and share them where there are fewer
    Cuda,
}

fn size_or_zero(text: &str) -> Result<u64, String> {
    if text == "0" { Ok(0) } else { parse_size(text) }
}

/// All flags of `kymo collective`.
#[derive(clap::Args)]
#[command(rename_all = "snake_case")]
pub struct Flags {
    pub(crate) collective: CollectiveName,
    /// What carries the data [default: cuda where there is a GPU]
    #[arg(long)]
    pub(crate) transport: Option<Transport>,
    /// How many ranks take part [default: 2, or -t times -g]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(u32).range(1..=MAX_RANKS as i64))]
    pub(crate) ranks: Option<u32>,
    /// Measure every tier from -b to -e, and keep the best thresholds for later runs
    #[arg(long, conflicts_with = "tier")]
    pub(crate) tune: bool,
    /// Exactly these sizes, in the place of a range
    #[arg(long, value_name = "SIZE,...", value_delimiter = ',', value_parser = size_or_zero, conflicts_with_all = ["minbytes", "maxbytes"])]
    pub(crate) sizes: Vec<u64>,

    /// The first size [default: 32M, or -e if that is less; 8 with --tune]
    #[arg(short = 'b', long, value_name = "SIZE", value_parser = size_or_zero, allow_negative_numbers = true, help_heading = "As in nccl-tests")]
    pub(crate) minbytes: Option<u64>,
    /// The last [default: 32M, or -b if that is more]
    #[arg(short = 'e', long, value_name = "SIZE", value_parser = size_or_zero, allow_negative_numbers = true, help_heading = "As in nccl-tests")]
    pub(crate) maxbytes: Option<u64>,
    #[command(flatten)]
    pub(crate) nccl_tests: NcclTestsFlags,
    #[command(flatten)]
    pub(crate) gpu: GpuFlags,
    #[command(flatten)]
    pub(crate) policy: PolicyFlags,
}

/// The flags that have the names and meanings of those of nccl-tests.
#[derive(clap::Args)]
#[command(rename_all = "snake_case", next_help_heading = "As in nccl-tests")]
pub(crate) struct NcclTestsFlags {
    /// What is added to each size
    #[arg(short = 'i', long, value_name = "SIZE", default_value = "1M", value_parser = parse_size)]
    pub(crate) stepbytes: u64,
    /// What each is multiplied by instead, if it is above 1
    #[arg(short = 'f', long, value_name = "N", default_value = "1")]
    pub(crate) stepfactor: u64,
    /// With -g, another way to give the ranks
    #[arg(short = 't', long, value_name = "N", conflicts_with = "ranks")]
    pub(crate) nthreads: Option<u32>,
    /// The ranks for each of -t
    #[arg(short = 'g', long, value_name = "N", conflicts_with = "ranks")]
    pub(crate) ngpus: Option<u32>,
    /// Timed operations at each size
    #[arg(short = 'n', long, value_name = "N", default_value = "20", value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) iters: u32,
    /// Untimed ones before those
    #[arg(short = 'w', long, value_name = "N", default_value = "1")]
    pub(crate) warmup_iters: u32,
    /// Multiplies both
    #[arg(short = 'm', long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) agg_iters: u32,
    /// Passes over all sizes, or 0 for no end
    #[arg(short = 'N', long, value_name = "N", default_value = "1")]
    pub(crate) run_cycles: u64,
    /// The elements' type, or all
    #[arg(short = 'd', long, value_name = "TYPE", default_value = "float")]
    pub(crate) datatype: String,
    /// Neither collective reduces, so it changes nothing
    #[arg(short = 'o', long, value_parser = ["sum", "prod", "min", "max", "avg", "all"])]
    op: Option<String>,
    /// The rank that broadcasts, or all
    #[arg(
        short = 'r',
        long,
        value_name = "RANK",
        default_value = "0",
        allow_negative_numbers = true
    )]
    pub(crate) root: String,
    /// Operations at each size whose every byte is checked
    #[arg(short = 'c', long, value_name = "N", default_value = "1")]
    pub(crate) check: u32,
    /// Whose time is shown: 0 rank 0's, 1 the mean, 2 the least, 3 the most
    #[arg(short = 'a', long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u8).range(0..=3))]
    pub(crate) average: u8,
    /// With 1, ranks wait for each other after each operation
    #[arg(short = 'z', long, value_name = "0|1", default_value = "0", value_parser = zero_or_one())]
    pub(crate) blocking: u8,
    /// 0 for only in place, 1 for only out of place
    #[arg(short = 'O', long, value_name = "0|1", value_parser = zero_or_one())]
    pub(crate) out_of_place: Option<u8>,
    /// The longest wait for a rank
    #[arg(short = 'T', long, value_name = "S", default_value = "60", value_parser = parse_seconds)]
    pub(crate) timeout: u64,
    /// Also write the results as JSON
    #[arg(short = 'J', long, value_name = "FILE")]
    pub(crate) output_file: Option<PathBuf>,
    /// How many blocks have signals
    #[arg(short = 'V', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=127))]
    pub(crate) device_cta_count: Option<u64>,
    // The last two are accepted and ignored: buffers are always registered, and the algorithms are
    // always Kymo's own.
    #[arg(short = 'R', long, hide = true)]
    local_register: Option<u8>,
    #[arg(short = 'D', long, hide = true)]
    device_implementation: Option<u8>,
}

/// The flags that override the policy by which tiers are chosen.
#[derive(clap::Args)]
#[command(
    next_help_heading = "Tiers (these go before NCCL_GIN_ANVIL_*, and those before --tune's)"
)]
pub(crate) struct PolicyFlags {
    /// Use this one at every size: ll, direct, flat, scatter or ring
    #[arg(long)]
    pub(crate) tier: Option<String>,
    /// The largest size that is stored directly [default: 256K, or 32K a rank for allgather]
    #[arg(long, value_name = "SIZE", value_parser = size_or_zero)]
    pub(crate) threshold: Option<u64>,
    /// The largest size of ll, up to 64K, or 0 for none [default: 2K]
    #[arg(long, value_name = "SIZE", value_parser = size_or_zero)]
    pub(crate) ll_max: Option<u64>,
    /// The least size of scatter, or 0 for none [default: 2M]
    #[arg(long, value_name = "SIZE", value_parser = size_or_zero)]
    pub(crate) scatter_min: Option<u64>,
    /// The least size of ring, or 0 for none [default: 32M]
    #[arg(long, value_name = "SIZE", value_parser = size_or_zero)]
    pub(crate) ring_min: Option<u64>,
    /// The stripes of ring: a power of 2 up to 128
    #[arg(long, value_name = "N")]
    pub(crate) ring_blocks: Option<u64>,
    /// The chunks of each stripe, up to 256
    #[arg(long, value_name = "N")]
    pub(crate) ring_chunks: Option<u64>,
    /// The blocks of the other tiers, up to -V. Copy engines and the host have no use for them
    #[arg(long, value_name = "N")]
    pub(crate) blocks: Option<u64>,
    /// The longest single copy, from 4K to 128M [default: 128M]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub(crate) segment: Option<u64>,
}

//! The flags of nccl-tests, and those of the policy.

use std::path::PathBuf;

use kymo_collective::{Collective, MAX_RANKS, MAX_SEGMENT, Settings};

use super::gpu_flags::GpuFlags;
use crate::output::Usage;

const MAX_SIZES: usize = 100_000;
const TYPES: [(&str, u64); 12] = [
    ("int8", 1),
    ("uint8", 1),
    ("int32", 4),
    ("uint32", 4),
    ("int64", 8),
    ("uint64", 8),
    ("half", 2),
    ("float", 4),
    ("double", 8),
    ("bfloat16", 2),
    ("f8e4m3", 1),
    ("f8e5m2", 1),
];

#[derive(Clone, Copy, clap::ValueEnum)]
enum Which {
    Broadcast,
    Allgather,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Transport {
    /// Ranks are processes that share memory
    Host,
    /// Ranks are spread over the GPUs, and share them where there are fewer
    Cuda,
}

pub fn switch() -> clap::builder::RangedI64ValueParser<u8> {
    clap::value_parser!(u8).range(0..=1)
}

fn size_or_zero(text: &str) -> Result<u64, String> {
    if text == "0" {
        Ok(0)
    } else {
        kymo_config::values::parse_size(text)
    }
}

#[derive(clap::Args)]
#[command(rename_all = "snake_case")]
pub struct Flags {
    collective: Which,
    /// What carries the data [default: cuda where there is a GPU]
    #[arg(long)]
    transport: Option<Transport>,
    /// How many ranks take part [default: 2, or -t times -g]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(u32).range(1..=MAX_RANKS as i64))]
    ranks: Option<u32>,
    /// Measure every tier from -b to -e, and keep the best thresholds for later runs
    #[arg(long, conflicts_with = "tier")]
    pub tune: bool,
    /// Exactly these sizes, in the place of a range
    #[arg(long, value_name = "SIZE,...", value_delimiter = ',', value_parser = size_or_zero, conflicts_with_all = ["minbytes", "maxbytes"])]
    sizes: Vec<u64>,

    /// The first size [default: 32M, or -e if that is less; 8 with --tune]
    #[arg(short = 'b', long, value_name = "SIZE", value_parser = size_or_zero, allow_negative_numbers = true, help_heading = "As in nccl-tests")]
    minbytes: Option<u64>,
    /// The last [default: 32M, or -b if that is more]
    #[arg(short = 'e', long, value_name = "SIZE", value_parser = size_or_zero, allow_negative_numbers = true, help_heading = "As in nccl-tests")]
    maxbytes: Option<u64>,
    #[command(flatten)]
    pub loops: Loops,
    #[command(flatten)]
    pub gpu: GpuFlags,
    #[command(flatten)]
    policy: Policy,
}

#[derive(clap::Args)]
#[command(rename_all = "snake_case", next_help_heading = "As in nccl-tests")]
pub struct Loops {
    /// What is added to each size
    #[arg(short = 'i', long, value_name = "SIZE", default_value = "1M", value_parser = kymo_config::values::parse_size)]
    stepbytes: u64,
    /// What each is multiplied by instead, if it is above 1
    #[arg(short = 'f', long, value_name = "N", default_value = "1")]
    stepfactor: u64,
    /// With -g, another way to give the ranks
    #[arg(short = 't', long, value_name = "N", conflicts_with = "ranks")]
    nthreads: Option<u32>,
    /// The ranks for each of -t
    #[arg(short = 'g', long, value_name = "N", conflicts_with = "ranks")]
    ngpus: Option<u32>,
    /// Timed operations at each size
    #[arg(short = 'n', long, value_name = "N", default_value = "20", value_parser = clap::value_parser!(u32).range(1..))]
    pub iters: u32,
    /// Untimed ones before those
    #[arg(short = 'w', long, value_name = "N", default_value = "1")]
    pub warmup_iters: u32,
    /// Multiplies both
    #[arg(short = 'm', long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..))]
    pub agg_iters: u32,
    /// Passes over all sizes, or 0 for no end
    #[arg(short = 'N', long, value_name = "N", default_value = "1")]
    pub run_cycles: u64,
    /// The elements' type, or all
    #[arg(short = 'd', long, value_name = "TYPE", default_value = "float")]
    datatype: String,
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
    root: String,
    /// Operations at each size whose every byte is checked
    #[arg(short = 'c', long, value_name = "N", default_value = "1")]
    pub check: u32,
    /// Whose time is shown: 0 rank 0's, 1 the mean, 2 the least, 3 the most
    #[arg(short = 'a', long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u8).range(0..=3))]
    pub average: u8,
    /// With 1, ranks wait for each other after each operation
    #[arg(short = 'z', long, value_name = "0|1", default_value = "0", value_parser = switch())]
    pub blocking: u8,
    /// 0 for only in place, 1 for only out of place
    #[arg(short = 'O', long, value_name = "0|1", value_parser = switch())]
    out_of_place: Option<u8>,
    /// The longest wait for a rank
    #[arg(short = 'T', long, value_name = "S", default_value = "60", value_parser = kymo_config::values::parse_seconds)]
    timeout: u64,
    /// Also write the results as JSON
    #[arg(short = 'J', long, value_name = "FILE")]
    pub output_file: Option<PathBuf>,
    /// How many blocks have signals
    #[arg(short = 'V', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=127))]
    device_cta_count: Option<u64>,
    // Buffers are always registered, and the algorithms are always these.
    #[arg(short = 'R', long, hide = true)]
    local_register: Option<u8>,
    #[arg(short = 'D', long, hide = true)]
    device_implementation: Option<u8>,
}

#[derive(clap::Args)]
#[command(
    next_help_heading = "Tiers (these go before NCCL_GIN_ANVIL_*, and those before --tune's)"
)]
struct Policy {
    /// Use this one at every size: ll, direct, flat, scatter or ring
    #[arg(long)]
    tier: Option<String>,
    /// The largest size that is stored directly [default: 256K, or 32K a rank for allgather]
    #[arg(long, value_name = "SIZE", value_parser = size_or_zero)]
    threshold: Option<u64>,
    /// The largest size of ll, up to 64K, or 0 for none [default: 2K]
    #[arg(long, value_name = "SIZE", value_parser = size_or_zero)]
    ll_max: Option<u64>,
    /// The least size of scatter, or 0 for none [default: 2M]
    #[arg(long, value_name = "SIZE", value_parser = size_or_zero)]
    scatter_min: Option<u64>,
    /// The least size of ring, or 0 for none [default: 32M]
    #[arg(long, value_name = "SIZE", value_parser = size_or_zero)]
    ring_min: Option<u64>,
    /// The stripes of ring: a power of 2 up to 128
    #[arg(long, value_name = "N")]
    ring_blocks: Option<u64>,
    /// The chunks of each stripe, up to 256
    #[arg(long, value_name = "N")]
    ring_chunks: Option<u64>,
    /// The blocks of the other tiers, up to -V. Copy engines and the host have no use for them
    #[arg(long, value_name = "N")]
    blocks: Option<u64>,
    /// The longest single copy, from 4K to 128M [default: 128M]
    #[arg(long, value_name = "SIZE", value_parser = kymo_config::values::parse_size)]
    segment: Option<u64>,
}

/// What the flags ask for, checked against each other.
pub struct Sweep {
    pub collective: Collective,
    /// `None` leaves it to the machine.
    pub transport: Option<Transport>,
    pub ranks: u32,
    /// Of the result.
    pub sizes: Vec<u64>,
    /// What a rank's part is rounded down to a multiple of, beside the element's size.
    pub granule: u64,
    pub types: Vec<(&'static str, u64)>,
    pub roots: Vec<u32>,
    /// Out of place, and in place: whether each is measured.
    pub placements: [bool; 2],
    pub timeout: std::time::Duration,
    pub settings: Settings,
}

impl Sweep {
    /// In the root, or in each rank.
    pub fn elements(&self, size: u64, element_bytes: u64) -> u64 {
        size / self.collective.parts(self.ranks) / self.granule * self.granule / element_bytes
    }
}

fn refuse<T>(message: impl Into<String>) -> Result<T, Usage> {
    Err(Usage(message.into()))
}

impl Flags {
    fn sizes(&self) -> Result<Vec<u64>, Usage> {
        const USUAL: u64 = 32 << 20;
        if !self.sizes.is_empty() {
            return Ok(self.sizes.clone());
        }
        let last = self
            .maxbytes
            .unwrap_or(USUAL.max(self.minbytes.unwrap_or(0)));
        let first = self
            .minbytes
            .unwrap_or(last.min(if self.tune { 8 } else { USUAL }));
        let Loops {
            stepbytes,
            stepfactor,
            ..
        } = self.loops;
        let factor = if self.tune {
            stepfactor.max(2)
        } else {
            stepfactor
        };
        let next = |it: &u64| {
            if factor > 1 {
                Some(it.checked_mul(factor)?.max(1))
            } else {
                it.checked_add(stepbytes)
            }
        };
        let sizes = Vec::from_iter(
            std::iter::successors(Some(first), next)
                .take_while(|it| *it <= last)
                .take(MAX_SIZES + 1),
        );
        match sizes.len() {
            0 => refuse(format!(
                "-b is {first} bytes, which is more than the {last} of -e. Swap them"
            )),
            1..=MAX_SIZES => Ok(sizes),
            _ => refuse(format!(
                "that makes over {MAX_SIZES} sizes. Raise -i, or use -f 2"
            )),
        }
    }

    fn settings(&self, collective: Collective) -> Result<Settings, Usage> {
        let Policy {
            ref tier,
            threshold,
            ll_max,
            scatter_min,
            ring_min,
            ring_blocks,
            ring_chunks,
            blocks,
            segment,
        } = self.policy;
        let names = Vec::from_iter(collective.tiers().iter().map(|it| it.name())).join(", ");
        let find = |name: &String| {
            let found = collective
                .tiers()
                .iter()
                .copied()
                .find(|it| it.name() == name);
            found.ok_or(Usage(format!(
                "{} has no tier {name:?}. Choose from: {names}",
                collective.name()
            )))
        };
        if segment.is_some_and(|it| !(4096..=MAX_SEGMENT).contains(&it)) {
            return refuse("write a --segment from 4K to 128M");
        }
        let (tier, pool) = (
            tier.as_ref().map(find).transpose()?,
            self.loops.device_cta_count,
        );
        Ok(Settings {
            tier,
            threshold,
            global_threshold: None,
            ll_max,
            scatter_min,
            ring_min,
            ring_chunks,
            ring_blocks,
            blocks,
            pool,
            resident: None,
            segment,
        })
    }

    pub fn sweep(&self) -> Result<Sweep, Usage> {
        let it = &self.loops;
        let needed = self.gpu.need_cuda().then_some(Transport::Cuda);
        if needed.is_some() && self.transport == Some(Transport::Host) {
            return refuse("-G and -B need a GPU. Leave them out, or use --transport cuda");
        }
        let collective = match self.collective {
            Which::Broadcast => Collective::Broadcast,
            Which::Allgather => Collective::AllGather,
        };
        let product = it.nthreads.or(it.ngpus).map(|_| {
            it.nthreads
                .unwrap_or(1)
                .saturating_mul(it.ngpus.unwrap_or(1))
        });
        let ranks = self.ranks.or(product).unwrap_or(2);
        if !(1..=MAX_RANKS).contains(&ranks) {
            return refuse(format!(
                "-t times -g makes {ranks} ranks. Use 1 to {MAX_RANKS}"
            ));
        }
        let roots = match it.root.parse() {
            _ if it.root == "all" => {
                0..if collective == Collective::Broadcast {
                    ranks
                } else {
                    1
                }
            }
            Ok(root) if root < ranks => root..root + 1,
            _ => {
                return refuse(format!(
                    "there is no rank {:?} to be the root. Write 0 to {}, or all",
                    it.root,
                    ranks - 1
                ));
            }
        };
        let types = Vec::from_iter(
            TYPES
                .into_iter()
                .filter(|(name, _)| [*name, "all"].contains(&&*it.datatype)),
        );
        if types.is_empty() {
            return refuse(format!(
                "there is no type {:?}. Choose from: {}, all",
                it.datatype,
                TYPES.map(|it| it.0).join(", ")
            ));
        }
        if it.timeout < 100_000_000 {
            return refuse("write a --timeout of at least 0.1 seconds");
        }
        Ok(Sweep {
            collective,
            transport: self.transport.or(needed),
            ranks,
            sizes: self.sizes()?,
            granule: if collective == Collective::AllGather && self.sizes.is_empty() {
                16
            } else {
                1
            },
            types,
            roots: roots.collect(),
            placements: [1, 0].map(|own| it.out_of_place.is_none_or(|it| it == own)),
            timeout: std::time::Duration::from_nanos(it.timeout),
            settings: self.settings(collective)?,
        })
    }
}

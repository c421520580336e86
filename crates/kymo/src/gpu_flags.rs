//! The flags that say what is recorded of GPUs.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::ValueEnum;

use kymo_record::{CounterDefinitions, GpuCounters, GpuCounting, KernelChoice, Pattern, PcMethod};

use crate::output::Usage;

/// rocprofiler-sdk's whole list of counters is under a megabyte.
const MAX_YAML_BYTES: u64 = 4 << 20;

type Launches = Vec<RangeInclusive<u64>>;

#[derive(clap::Args)]
#[group(id = "gpu")]
#[command(next_help_heading = "GPUs")]
pub struct Flags {
    /// Which calls of CUDA, HIP and HSA to record
    #[arg(long, value_name = "CALLS", default_value = "work")]
    gpu_api: GpuApi,
    /// Record the stack from which each kernel and copy is launched
    #[arg(long)]
    pub launch_stacks: bool,
    /// Count these in each kernel, which then has its GPU to itself. See `kymo list counters`
    #[arg(long, value_name = "COUNTER,...", conflicts_with_all = ["device_counters", "pc_sampling"])]
    gpu_counters: Vec<String>,
    /// Count only in kernels that match
    #[arg(long, value_name = "REGEX", requires = "gpu_counters")]
    kernels: Vec<Pattern>,
    /// Do not count in kernels that match
    #[arg(long, value_name = "REGEX", requires = "gpu_counters")]
    exclude_kernels: Vec<Pattern>,
    /// Count only these launches of each kernel, such as 1-3,7,10-
    #[arg(long, value_name = "RANGES", requires = "gpu_counters", value_parser = KernelChoice::parse_launches)]
    kernel_launches: Option<Launches>,
    /// Count these on each device over time, and estimate them for each kernel
    #[arg(long, value_name = "COUNTER,...", conflicts_with = "pc_sampling")]
    device_counters: Vec<String>,
    /// Microseconds between two readings of those [default: 100, and 10000 on AMD's GPUs]
    #[arg(long, value_name = "N", requires = "device_counters", value_parser = clap::value_parser!(u32).range(10..=1_000_000))]
    device_interval: Option<u32>,
    /// Derived counters, in rocprofiler-sdk's YAML
    #[arg(long, value_name = "FILE")]
    extra_counters: Vec<PathBuf>,
    /// Sample the instructions that kernels run
    #[arg(long, value_name = "METHOD", num_args = 0..=1, require_equals = true, default_missing_value = "best")]
    pc_sampling: Option<Method>,
    /// Cycles between stochastic samples, or microseconds between host traps [default: 65536, and 1048576 or 512 on AMD's GPUs]
    #[arg(long, value_name = "N", requires = "pc_sampling", value_parser = clap::value_parser!(u64).range(1..))]
    pc_sampling_interval: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum GpuApi {
    /// Those that start or wait for work, and those that allocate
    Work,
    /// All runtime and driver calls, with their arguments
    All,
}

#[derive(Clone, Copy, ValueEnum)]
enum Method {
    /// Stochastic where the GPU has that, and else host traps
    Best,
    /// By the hardware, with the reasons for stalls
    Stochastic,
    /// By the interrupts of AMD's driver
    #[value(alias = "host_trap")]
    HostTrap,
}

impl Flags {
    pub fn wants_all_calls(&self) -> bool {
        self.gpu_api == GpuApi::All
    }

    pub fn counting(&self) -> Result<Option<GpuCounting>, Usage> {
        let counters = |lists: &[String], is_of_devices| {
            GpuCounters::choose(lists, &definitions(&self.extra_counters)?, is_of_devices)
                .map_err(Usage)
        };
        if !self.gpu_counters.is_empty() {
            let kernels = KernelChoice {
                wanted: self.kernels.clone(),
                excluded: self.exclude_kernels.clone(),
                launches: self.kernel_launches.clone().unwrap_or_default(),
            };
            return Ok(Some(GpuCounting::Dispatches(
                counters(&self.gpu_counters, false)?,
                kernels,
            )));
        } else if !self.device_counters.is_empty() {
            return Ok(Some(GpuCounting::Devices(
                counters(&self.device_counters, true)?,
                self.device_interval,
            )));
        }
        let interval = self.pc_sampling_interval;
        let method = match self.pc_sampling {
            None => return Ok(None),
            Some(Method::Best) if interval.is_some() => {
                return Err(Usage("an interval's unit depends on the method. Write --pc-sampling=stochastic for cycles, or --pc-sampling=host-trap for microseconds".into()));
            }
            Some(Method::Best) => None,
            Some(Method::Stochastic) => Some(PcMethod::Stochastic),
            Some(Method::HostTrap) => Some(PcMethod::HostTrap),
        };
        Ok(Some(GpuCounting::Instructions { method, interval }))
    }
}

/// Kymo's own, and then those in the files.
pub fn definitions(files: &[PathBuf]) -> Result<CounterDefinitions, Usage> {
    let mut all = CounterDefinitions::shipped().map_err(Usage)?;
    for file in files {
        let text = kymo_store::text::read_text(file, MAX_YAML_BYTES).map_err(|error| {
            Usage(format!(
                "cannot read {}: {error}. Name a YAML file of counters",
                file.display()
            ))
        })?;
        all.add(&file.display().to_string(), &text).map_err(Usage)?;
    }
    Ok(all)
}

//! The flags that say what is recorded of GPUs, beyond the kernels and copies that always are.
//!
//! The hardware measures one thing at a time: counters in each kernel, counters over time, or
//! samples of instructions. The comments on the fields are the help text.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::ValueEnum;
use kymo_devices::counting::{GpuCounters, GpuCounting, KernelChoice, PcMethod};
use kymo_patch::Pattern;
use kymo_report::terminal::Usage;

use crate::gpu_counters::counter_definitions;

/// A list of ranges. Under a name of its own, clap takes it for one value and not for a repeated
/// flag.
type Launches = Vec<RangeInclusive<u64>>;

/// The flags about GPUs.
#[derive(clap::Args)]
#[group(id = "gpu")]
#[command(next_help_heading = "GPUs")]
pub(crate) struct GpuFlags {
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
    pc_sampling: Option<PcSampling>,
    /// Cycles between stochastic samples, or microseconds between host traps [default: 65536, and
    /// 1048576 or 512 on AMD's GPUs]
    #[arg(long, value_name = "N", requires = "pc_sampling", value_parser = clap::value_parser!(u64).range(1..))]
    pc_sampling_interval: Option<u64>,
}

/// A value of `--gpu-api`.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum GpuApi {
    /// Those that start or wait for work, and those that allocate
    Work,
    /// All runtime and driver calls, with their arguments
    All,
}

/// A value of `--pc-sampling`, which samples the program counters of running kernels.
#[derive(Clone, Copy, ValueEnum)]
enum PcSampling {
    /// Stochastic where the GPU has that, and else host traps
    Best,
    /// By the hardware, with the reasons for stalls
    Stochastic,
    /// By the interrupts of AMD's driver
    #[value(alias = "host_trap")]
    HostTrap,
}

impl GpuFlags {
    pub fn wants_all_calls(&self) -> bool {
        self.gpu_api == GpuApi::All
    }

    /// What the hardware is to measure, if anything. Counters are checked against this machine's
    /// GPU.
    pub fn counting(&self) -> Result<Option<GpuCounting>, Usage> {
        if !self.gpu_counters.is_empty() {
            let counters = self.look_up(&self.gpu_counters, false)?;
            let kernels = KernelChoice {
                wanted: self.kernels.clone(),
                excluded: self.exclude_kernels.clone(),
                launches: self.kernel_launches.clone().unwrap_or_default(),
            };
            return Ok(Some(GpuCounting::Dispatches(counters, kernels)));
        }
        if !self.device_counters.is_empty() {
            let counters = self.look_up(&self.device_counters, true)?;
            return Ok(Some(GpuCounting::Devices(counters, self.device_interval)));
        }
        let interval = self.pc_sampling_interval;
        let method = match self.pc_sampling {
            None => return Ok(None),
            Some(PcSampling::Best) if interval.is_some() => {
                let advice = "an interval's unit depends on the method. Write \
                    --pc-sampling=stochastic for cycles, or --pc-sampling=host-trap for microseconds";
                return Err(Usage(advice.into()));
            }
            Some(PcSampling::Best) => None,
            Some(PcSampling::Stochastic) => Some(PcMethod::Stochastic),
            Some(PcSampling::HostTrap) => Some(PcMethod::HostTrap),
        };
        Ok(Some(GpuCounting::Instructions { method, interval }))
    }

    fn look_up(&self, names: &[String], is_of_devices: bool) -> Result<GpuCounters, Usage> {
        let definitions = counter_definitions(&self.extra_counters)?;
        GpuCounters::choose(names, &definitions, is_of_devices).map_err(Usage)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flags::translated::parse_flags;

    fn counting(line: &str) -> Result<Option<GpuCounting>, Usage> {
        let flags: GpuFlags = parse_flags(line.split_whitespace()).unwrap();
        flags.counting()
    }

    #[test]
    fn an_interval_needs_a_method_to_give_it_a_unit() {
        assert!(counting("--pc-sampling --pc-sampling-interval 9").is_err());
        assert!(matches!(
            counting("--pc-sampling=host_trap --pc-sampling-interval 9"),
            Ok(Some(GpuCounting::Instructions {
                method: Some(PcMethod::HostTrap),
                interval: Some(9)
            }))
        ));
    }
}

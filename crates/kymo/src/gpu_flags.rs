//! The flags that say what is recorded of GPUs.

use clap::ValueEnum;
use kymo_record::{GpuCounters, GpuCounting, PcMethod};

use crate::output::Usage;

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
    /// Count these in each kernel, on AMD GPUs. Each GPU then runs one kernel at a time
    #[arg(long, value_name = "COUNTER,...", conflicts_with_all = ["device_counters", "pc_sampling"])]
    gpu_counters: Vec<String>,
    /// Count these on each device over time, on AMD GPUs
    #[arg(long, value_name = "COUNTER,...", conflicts_with = "pc_sampling")]
    device_counters: Vec<String>,
    /// Sample the instructions that kernels run, on AMD GPUs
    #[arg(long, value_name = "METHOD", num_args = 0..=1, require_equals = true, default_missing_value = "best")]
    pc_sampling: Option<Method>,
    /// Cycles between stochastic samples, or microseconds between host traps [default: 1048576 or 512]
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
    /// By the driver's interrupts
    #[value(alias = "host_trap")]
    HostTrap,
}

impl Flags {
    pub fn wants_all_calls(&self) -> bool {
        self.gpu_api == GpuApi::All
    }

    pub fn counting(&self) -> Result<Option<GpuCounting>, Usage> {
        let counters = |lists: &[String]| {
            (!lists.is_empty()).then(|| GpuCounters::parse(lists).map_err(Usage)).transpose()
        };
        let interval = self.pc_sampling_interval;
        let method = match self.pc_sampling {
            None => {
                let by_dispatch = counters(&self.gpu_counters)?.map(GpuCounting::Dispatches);
                return Ok(
                    by_dispatch.or(counters(&self.device_counters)?.map(GpuCounting::Devices))
                );
            }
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

//! What a recording asks the GPU's hardware to measure, and how that request reaches the agent.

use std::sync::Arc;

use kymo_abi::config::AgentConfig;
use kymo_gpu::Formulas;
use kymo_store::Gap;

use super::choice::GpuCounters;
use super::kernel_choice::KernelChoice;

/// The ways in which a GPU can measure itself. They use the same hardware, so a run has only one.
#[derive(Clone)]
pub enum GpuCounting {
    /// Counters for each chosen kernel launch: `--gpu-counters`.
    Dispatches(GpuCounters, KernelChoice),
    /// Counters for each whole device over time: `--device-counters`. The number is the
    /// microseconds between two readings, if the user has set them.
    Devices(GpuCounters, Option<u32>),
    /// Samples of the instructions that kernels run: `--pc-sampling`.
    Instructions {
        /// How to sample. `None` takes the best method that the GPU has.
        method: Option<PcMethod>,
        /// The time between samples, in the method's unit. `None` leaves it to the agent.
        interval: Option<u64>,
    },
}

/// How a GPU samples its program counter (PC). The numbers are rocprofiler-sdk's.
#[derive(Clone, Copy)]
pub enum PcMethod {
    /// The hardware samples after a number of cycles, and tells why a wave waits.
    Stochastic = 1,
    /// The driver interrupts the GPU after a number of microseconds.
    HostTrap = 2,
}

impl GpuCounting {
    fn counters(&self) -> Option<&GpuCounters> {
        match self {
            Self::Dispatches(counters, _) | Self::Devices(counters, _) => Some(counters),
            Self::Instructions { .. } => None,
        }
    }

    /// How the chosen counters are computed from the hardware's, if counters are asked for.
    pub fn formulas(&self) -> Option<Arc<Formulas>> {
        self.counters().map(|counters| counters.formulas.clone())
    }

    /// The filter on launches, if single kernels are counted.
    pub fn kernels(&self) -> Option<&KernelChoice> {
        match self {
            Self::Dispatches(_, kernels) => Some(kernels),
            Self::Devices(..) | Self::Instructions { .. } => None,
        }
    }

    /// Adds this request to the settings of the agent, Kymo's library in the profiled process.
    pub fn configure(&self, config: &mut AgentConfig<String>) {
        match self {
            Self::Dispatches(counters, kernels) => {
                let ranges = kernels
                    .launches
                    .iter()
                    .map(|range| format!("{}-{}", range.start(), range.end()));
                config.dispatch_counters = Some(counters.formulas.inputs.join(","));
                config.counted_launches = Some(Vec::from_iter(ranges).join(","));
                config.kernel_names = !kernels.wanted.is_empty() || !kernels.excluded.is_empty();
                config.kernel_launches = !kernels.launches.is_empty();
            }
            Self::Devices(counters, micros) => {
                config.device_counters = Some(counters.formulas.inputs.join(","));
                config.device_interval_micros = micros.map(u64::from);
            }
            Self::Instructions { method, interval } => {
                let method = method.map_or(0, |method| method as u32);
                config.pc_sampling = Some(format!("{method},{}", interval.unwrap_or(0)));
            }
        }
        if let Some(counters) = self.counters() {
            let is_foreign = |letter: char| !letter.is_ascii_alphanumeric();
            config.amd_architecture = Some(counters.chip.replace(is_foreign, ""));
            config.counter_instances = counters.formulas.first_with_instances().is_some();
        }
    }

    /// The gap to store if the request has come to nothing. `is_served` says whether any process
    /// has started a vendor's profiling library for it.
    pub fn gap(&self, is_served: bool) -> Option<Gap> {
        if !is_served {
            let flag = match self {
                Self::Dispatches(..) => "--gpu-counters",
                Self::Devices(..) => "--device-counters",
                Self::Instructions { .. } => "--pc-sampling",
            };
            return Some(Gap::new(
                "gpu_counting_unused",
                format!(
                    "{flag} recorded nothing: the program used no GPU through CUPTI or \
                 rocprofiler-sdk. See `kymo doctor`"
                ),
            ));
        }
        let wanted = &self.kernels()?.wanted;
        let unmatched = wanted.iter().find(|pattern| !pattern.has_matched())?;
        Some(Gap::new(
            "kernel_filter_unmatched",
            format!(
                "No kernel that was launched by itself matches --kernels {unmatched}. Take a name \
             from the report's kernels"
            ),
        ))
    }
}

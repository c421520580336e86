//! What a recording asks the GPU's hardware to measure, and how that request reaches the agent.

use std::sync::Arc;

use kymo_abi::handshake::{field, wish};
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

    pub fn wishes(choice: Option<&Self>) -> [(u8, bool); 3] {
        let (kernels, counters) = (
            choice.and_then(Self::kernels),
            choice.and_then(Self::counters),
        );
        [
            (
                wish::KERNEL_NAMES,
                kernels.is_some_and(|it| it.wanted.len() + it.excluded.len() > 0),
            ),
            (
                wish::KERNEL_LAUNCHES,
                kernels.is_some_and(|it| !it.launches.is_empty()),
            ),
            (
                wish::INSTANCES,
                counters.is_some_and(|it| it.formulas.first_with_instances().is_some()),
            ),
        ]
    }

    /// What follows the socket in the agent's variable.
    pub fn fields(&self) -> String {
        let mut fields = [const { String::new() }; field::ARCHITECTURE + 1];
        match self {
            Self::Dispatches(counters, kernels) => {
                let ranges = kernels
                    .launches
                    .iter()
                    .map(|it| format!("{}-{}", it.start(), it.end()));
                fields[field::DISPATCH_COUNTERS] = counters.formulas.inputs.join(",");
                fields[field::COUNTED_LAUNCHES] = Vec::from_iter(ranges).join(",");
            }
            Self::Devices(counters, micros) => {
                fields[field::DEVICE_COUNTERS] = counters.formulas.inputs.join(",");
                fields[field::DEVICE_MICROS] = micros.map(|it| it.to_string()).unwrap_or_default();
            }
            Self::Instructions { method, interval } => {
                fields[field::PC_SAMPLING] = format!(
                    "{},{}",
                    method.map_or(0, |it| it as u32),
                    interval.unwrap_or(0)
                );
            }
        }
        let chip = self.counters().map_or("", |it| &it.chip);
        fields[field::ARCHITECTURE] = chip.replace(|it: char| !it.is_ascii_alphanumeric(), "");
        fields[field::SOCKET..].join(":")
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

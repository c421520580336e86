//! What a GPU's own hardware is asked to measure.

mod catalog;
mod choice;

use std::sync::Arc;

pub use catalog::{Catalog, CounterKind};
pub use choice::{GpuCounters, KernelChoice};
use kymo_abi::handshake::{field, wish};
use kymo_gpu::Formulas;

/// Only one of these can be had at a time.
#[derive(Clone)]
pub enum GpuCounting {
    /// Counters for each kernel.
    Dispatches(GpuCounters, KernelChoice),
    /// Counters for each device over time, with the microseconds between two readings.
    Devices(GpuCounters, Option<u32>),
    /// Samples of instructions.
    Instructions {
        /// `None` is the best that a GPU has.
        method: Option<PcMethod>,
        /// In the method's unit. `None` leaves it to the agent.
        interval: Option<u64>,
    },
}

/// How instructions are sampled. The numbers are rocprofiler-sdk's.
#[derive(Clone, Copy)]
pub enum PcMethod {
    /// By the hardware, which counts cycles, and tells why a wave waits.
    Stochastic = 1,
    /// By interrupts from the driver, which counts microseconds.
    HostTrap = 2,
}

impl GpuCounting {
    fn counters(&self) -> Option<&GpuCounters> {
        match self {
            Self::Dispatches(it, _) | Self::Devices(it, _) => Some(it),
            Self::Instructions { .. } => None,
        }
    }

    pub fn formulas(&self) -> Option<Arc<Formulas>> {
        self.counters().map(|it| it.formulas.clone())
    }

    pub fn kernels(&self) -> Option<&KernelChoice> {
        if let Self::Dispatches(_, it) = self {
            Some(it)
        } else {
            None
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

    /// `is_served` says whether any process has started a vendor's library for it.
    pub fn gap(&self, is_served: bool) -> Option<String> {
        let flag = match self {
            Self::Dispatches(..) => "--gpu-counters",
            Self::Devices(..) => "--device-counters",
            Self::Instructions { .. } => "--pc-sampling",
        };
        if !is_served {
            return Some(format!(
                "{flag} recorded nothing: the program used no GPU through CUPTI or rocprofiler-sdk. See `kymo doctor`"
            ));
        }
        let unmatched = self.kernels()?.wanted.iter().find(|it| !it.has_matched())?;
        Some(format!(
            "No kernel that was launched by itself matches --kernels {unmatched}. Take a name from the report's kernels"
        ))
    }
}

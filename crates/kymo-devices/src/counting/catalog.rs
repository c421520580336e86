//! The hardware counters of this machine's GPU, as far as they are known before a program runs.
//!
//! NVIDIA's can be listed through its library CUPTI. AMD's library lists its own only inside a
//! program that uses the GPU, so for AMD just the chip's name is known here.

use kymo_abi::gpu::cupti_profiler::Scope;

use super::cupti_query::{self, CounterKind};
use crate::metrics::offered::amd_gpus;

/// The variable that names the chip, where the driver is not to be asked for it.
const CHIP_VARIABLE: &str = "KYMO_GPU_CHIP";

/// One chip, and the counters that it has.
#[derive(Default)]
pub struct CounterCatalog {
    /// The chip's name, such as `GH100` or `gfx942`. Empty if it is not known.
    pub chip: String,
    /// The chip's counters. Empty if they cannot be listed.
    pub kinds: Vec<CounterKind>,
}

impl CounterCatalog {
    /// Describes `chip`, or else the first GPU. The counters are those for whole devices if
    /// `is_of_devices`, and else those for single kernels. This forks, so call it before starting
    /// any thread.
    pub fn load(chip: Option<String>, is_of_devices: bool) -> Self {
        let chip = chip.or_else(|| std::env::var(CHIP_VARIABLE).ok());
        let scope = if is_of_devices {
            Scope::Devices
        } else {
            Scope::Dispatches
        };
        if let Some((chip, kinds)) = cupti_query::list_counters(chip.as_deref(), scope) {
            return Self { chip, kinds };
        }
        let first_amd_chip = || Some(amd_gpus().into_iter().next()?.architecture);
        Self {
            chip: chip.or_else(first_amd_chip).unwrap_or_default(),
            kinds: Vec::new(),
        }
    }

    /// Whether the chip is AMD's.
    pub fn is_amd(&self) -> bool {
        self.chip.starts_with("gfx")
    }

    /// The chip, if it is known, and its vendor, as definitions of derived counters name them.
    pub fn architectures(&self) -> Vec<&str> {
        let vendor = if self.is_amd() { "amd" } else { "nvidia" };
        if self.chip.is_empty() {
            return vec![vendor];
        }
        vec![&self.chip, vendor]
    }

    /// The names of the counters, without their suffixes.
    pub(super) fn stems(&self) -> impl Iterator<Item = &str> {
        let counters = self.kinds.iter().flat_map(|kind| &kind.counters);
        counters.map(|counter| counter.name.as_str())
    }

    /// Every whole name, with its suffix, of the counters whose stem `is_wanted`.
    pub(super) fn whole_names(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
        let mut names = Vec::new();
        for kind in &self.kinds {
            for counter in kind
                .counters
                .iter()
                .filter(|counter| is_wanted(&counter.name))
            {
                for suffix in &kind.suffixes {
                    names.push(format!("{}{suffix}", counter.name));
                }
            }
        }
        names
    }
}

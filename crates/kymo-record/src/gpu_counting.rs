//! What a GPU's own hardware is asked to measure.

use kymo_abi::rocprofiler::{MAX_COUNTER_NAME, MAX_COUNTERS};

/// Only one of these can be had at a time.
#[derive(Clone)]
pub enum GpuCounting {
    /// Counters for each kernel.
    Dispatches(GpuCounters),
    /// Counters for each device over time.
    Devices(GpuCounters),
    /// Samples of instructions.
    Instructions {
        /// `None` is the best that a GPU has.
        method: Option<PcMethod>,
        /// In the method's unit. `None` gives about two thousand samples a second.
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

/// Names of hardware counters, each once.
#[derive(Clone)]
pub struct GpuCounters(Vec<String>);

impl GpuCounters {
    /// From lists with commas or spaces between the names.
    pub fn parse(lists: &[String]) -> Result<Self, String> {
        let mut names = Vec::new();
        for name in lists.iter().flat_map(|it| it.split([',', ' '])).filter(|it| !it.is_empty()) {
            let is_word = name.chars().all(|it| it.is_ascii_alphanumeric() || "_.".contains(it));
            if !is_word || name.len() > MAX_COUNTER_NAME {
                return Err(format!(
                    "{name:?} is not a GPU counter's name. Write names such as SQ_WAVES,GRBM_COUNT"
                ));
            }
            names.extend((!names.iter().any(|it| it == name)).then(|| name.to_owned()));
        }
        match names.len() {
            0 => Err("no GPU counter is named. Write names such as SQ_WAVES,GRBM_COUNT".into()),
            1..=MAX_COUNTERS => Ok(Self(names)),
            _ => Err(format!(
                "at most {MAX_COUNTERS} GPU counters can be counted at once. Count the rest in another run"
            )),
        }
    }
}

impl GpuCounting {
    /// What follows the socket in the agent's variable.
    pub(crate) fn fields(&self) -> String {
        match self {
            Self::Dispatches(names) => format!(":{}", names.0.join(",")),
            Self::Devices(names) => format!("::{}", names.0.join(",")),
            Self::Instructions { method, interval } => {
                format!(":::{},{}", method.map_or(0, |it| it as u32), interval.unwrap_or(0))
            }
        }
    }

    /// For a program that never started ROCm.
    pub(crate) fn unserved(&self) -> String {
        let flag = match self {
            Self::Dispatches(_) => "--gpu-counters",
            Self::Devices(_) => "--device-counters",
            Self::Instructions { .. } => "--pc-sampling",
        };
        format!(
            "{flag} recorded nothing: it needs an AMD GPU, and the program used none through rocprofiler-sdk. On NVIDIA's, use Nsight Compute"
        )
    }
}

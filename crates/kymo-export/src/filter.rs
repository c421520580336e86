//! Chooses which of a run's events an export shows.

use kymo_store::*;

use crate::AgentIndex;

/// What is written. In each list, an id that is past its end is shown.
#[derive(Clone)]
pub struct ExportFilter {
    /// By [`NameId`]. What happens inside a hidden region moves up to its caller.
    pub hidden_names: Vec<bool>,
    /// By [`CounterId`].
    pub hidden_counters: Vec<bool>,
    /// By [`DeviceId`], for their counters.
    pub hidden_devices: Vec<bool>,
    /// When anything is shown.
    pub events: Window,
    /// When samples are.
    pub samples: Window,
    /// When counters are.
    pub readings: Window,
    /// Whether threads' states and waits come with the samples.
    pub has_states: bool,
    /// Whether calls keep their arguments and notes.
    pub has_annotations: bool,
    /// By [`RangeId`], what a kernel that is launched there is called instead.
    pub kernel_names: Vec<NameId>,
    /// How `csv` names CPUs and GPUs.
    pub agents: AgentIndex,
}

impl Default for ExportFilter {
    /// Lets everything through.
    fn default() -> Self {
        Self {
            hidden_names: Vec::new(),
            hidden_counters: Vec::new(),
            hidden_devices: Vec::new(),
            events: Window::ALL,
            samples: Window::ALL,
            readings: Window::ALL,
            has_states: true,
            has_annotations: true,
            kernel_names: Vec::new(),
            agents: AgentIndex::Relative,
        }
    }
}

impl ExportFilter {}

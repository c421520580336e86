//! Chooses which of a run's events an export shows.

use kymo_store::{NameId, TimeRange};

use crate::AgentIndex;

/// The parts of a run that an export shows. Each list is indexed by an id, and an id past its end
/// is shown.
#[derive(Clone)]
pub struct ExportFilter {
    /// Whether the events of each [`NameId`] are hidden. What happens inside a hidden region moves
    /// up to its caller.
    pub hidden_names: Vec<bool>,
    /// Whether each [`CounterId`] is hidden.
    pub hidden_counters: Vec<bool>,
    /// Whether the counters of each [`DeviceId`] are hidden.
    pub hidden_devices: Vec<bool>,
    /// The time in which events of any kind are shown.
    pub events: TimeRange,
    /// The time in which samples and thread states are shown.
    pub samples: TimeRange,
    /// The time in which counters are shown.
    pub readings: TimeRange,
    /// Whether threads' states and waits come with the samples.
    pub has_states: bool,
    /// Whether calls keep their arguments and notes.
    pub has_annotations: bool,
    /// The name that replaces a kernel's own, by the [`RangeId`] of the range in which it is
    /// launched.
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
            events: TimeRange::ALL,
            samples: TimeRange::ALL,
            readings: TimeRange::ALL,
            has_states: true,
            has_annotations: true,
            kernel_names: Vec::new(),
            agents: AgentIndex::Relative,
        }
    }
}

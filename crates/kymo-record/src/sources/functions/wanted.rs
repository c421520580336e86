//! [`Wanted`]: which of the planned functions should be patched at present.
//!
//! Patches come out between recording windows, so that the program runs at full speed there, and for good
//! when `--budget` gives a function up or the recorder leaves a process.

use rustc_hash::FxHashSet;

use super::module_plan::ModulePlan;

/// The state that the code of all processes is to follow.
#[derive(Clone, Default)]
pub struct Wanted {
    /// Rises with each change, so that a process can tell whether it is up to date.
    pub version: u64,
    /// Whether no recording window is open or near.
    pub is_paused: bool,
    /// Whether the recorder is about to leave a process that runs on.
    pub is_leaving: bool,
    /// The probe ids of the functions that `--budget` has given up.
    pub retired: FxHashSet<u32>,
}

impl Wanted {
    /// Says of each function of a plan whether it should be patched. `open` has the probe ids of the calls
    /// whose exits are still to be recorded.
    pub fn patches_of(&self, module: &ModulePlan, open: &FxHashSet<u32>) -> Vec<bool> {
        let is_wanted = |probe_id| {
            let is_traced =
                !self.retired.contains(&probe_id) && (!self.is_paused || open.contains(&probe_id));
            // Coverage counts the whole run, and not only its windows.
            !self.is_leaving && (is_traced || module.counters.is_some())
        };
        let probe_ids = (module.first_id..).take(module.plan.functions.len());
        module
            .plan
            .with_dependencies(probe_ids.map(is_wanted).collect())
    }
}

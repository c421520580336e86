//! [`Planner`] decides how each binary (*module*) is patched, once for all the processes that load it.
//!
//! Each process is served by a thread of its own. The planner is what those threads share with each other
//! and with the thread that stores the recording, so it also keeps their reports until they are stored.

use std::collections::{BTreeSet, VecDeque};
use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::Context;
use kymo_abi::handshake::CallCost;
use kymo_abi::runtime::FIRST_SLOT;
use kymo_config::Options;
use kymo_linux::{clock, proc};
use kymo_patch::{PLANNER_VERSION, PatchTarget, Pattern, Plan, Selection};
use kymo_store::{Gap, ModuleTracing};
use kymo_symbols::CodeFile;
use rustc_hash::{FxHashMap, FxHashSet};

use super::coverage::{CoveredModule, lines_of_points};
use super::hit_counters::HitCounters;
use super::installed::InstalledModule;
use super::module_plan::{ModulePlan, PlannedFunction};
use super::wanted::Wanted;

/// How many binaries are kept open, to suggest names from when a pattern matches nothing.
const MAX_KEPT_OPEN: usize = 16;

/// A binary's plan, or the fact that it has none. Processes that start together wait for it, instead of
/// making one each.
type PlanCell = Arc<OnceLock<Option<Arc<ModulePlan>>>>;

/// The plans of a recording.
pub struct Planner {
    selection: Option<Selection>,
    /// Whether an instrumented file's own selection counts for more than the user's.
    prefers_carried: bool,
    /// Whether counted calls are the progress points of a causal run, and not coverage.
    counts_progress: bool,
    /// The functions that open recording windows.
    trigger: Option<Pattern>,
    state: Mutex<State>,
}

/// What a binary is to the process that has loaded it.
#[derive(Clone, Copy)]
pub struct ModuleRole {
    pub is_executable: bool,
    /// Whether `kymo instrument` has written the file, which then carries a selection.
    pub is_instrumented: bool,
}

/// A binary's patches in one process.
pub struct Installation {
    pub pid: u32,
    pub module: InstalledModule,
}

/// What has been learned since the recording was last told.
#[derive(Default)]
pub struct Reports {
    /// How well each binary is traced.
    pub modules: Vec<ModuleTracing>,
    pub gaps: Vec<Gap>,
    pub probe_costs: Vec<CallCost>,
    pub covered: Vec<CoveredModule>,
}

/// How often a function that has a counter has been called.
pub struct CountedCalls {
    pub function: String,
    pub calls: u64,
}

#[derive(Default)]
struct State {
    /// The plans by file, and not by build id, as a stripped copy has the same one.
    by_file: FxHashMap<proc::FileIdentity, PlanCell>,
    /// The plans, in the order of their probe ids.
    plans: Vec<Arc<ModulePlan>>,
    next_id: u32,
    trigger_ids: Vec<u32>,
    wanted: Wanted,
    installed: Vec<Installation>,
    /// The paths of all binaries that processes have loaded.
    loaded_paths: BTreeSet<String>,
    /// The last binaries that were planned for.
    kept_open: VecDeque<Arc<CodeFile>>,
    reported_gaps: FxHashSet<String>,
    reports: Reports,
}

impl Planner {
    pub(super) fn new(options: &Options) -> Self {
        let trigger = options.schedule.trigger.as_ref();
        Self {
            selection: options.selection.clone(),
            prefers_carried: options.prefers_carried,
            counts_progress: options.experiments.is_some(),
            trigger: trigger.and_then(|trigger| trigger.region().cloned()),
            state: Mutex::default(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reports a gap, unless it has been reported before.
    pub(super) fn add_gap(&self, gap: Gap) {
        let mut state = self.state();
        if state.reported_gaps.insert(gap.text.clone()) {
            state.reports.gaps.push(gap);
        }
    }

    /// Reports that the binary at `path` is not traced.
    pub(super) fn refuse(&self, path: &str, reason: &dyn Display) {
        self.add_gap(Gap::new(
            "module_not_traced",
            format!("The functions of {path} are not traced: {reason}"),
        ));
    }

    /// Reports what a process has measured of its probes.
    pub(super) fn report_probe_cost(&self, cost: CallCost) {
        self.state().reports.probe_costs.push(cost);
    }

    pub(super) fn take_reports(&self) -> Reports {
        std::mem::take(&mut self.state().reports)
    }

    pub(super) fn wanted(&self) -> Wanted {
        self.state().wanted.clone()
    }

    pub(super) fn wanted_version(&self) -> u64 {
        self.state().wanted.version
    }

    pub(super) fn change_wanted(&self, change: impl FnOnce(&mut Wanted)) {
        let wanted = &mut self.state().wanted;
        change(wanted);
        wanted.version += 1;
    }

    pub(super) fn add_installation(&self, installation: Installation) {
        self.state().installed.push(installation);
    }

    pub(super) fn take_installed(&self) -> Vec<Installation> {
        std::mem::take(&mut self.state().installed)
    }

    /// The probe ids of the functions that open recording windows, in ascending order.
    pub(super) fn trigger_ids(&self) -> Vec<u32> {
        self.state().trigger_ids.clone()
    }

    /// The plan for the binary at `path`, if that is selected or instrumented, and can be patched.
    pub(super) fn plan(
        &self,
        path: &Path,
        role: ModuleRole,
        open: impl FnOnce() -> io::Result<PatchTarget>,
    ) -> Option<Arc<ModulePlan>> {
        let path = path.to_string_lossy();
        self.state().loaded_paths.insert(path.to_string());
        let selection = self.selection.as_ref().filter(|selection| {
            let is_selected = role.is_executable || selection.covers_library(&path);
            is_selected && !(role.is_instrumented && self.prefers_carried)
        });
        if selection.is_none() && !role.is_instrumented {
            return None;
        }
        let binary = open().inspect_err(|error| self.refuse(&path, error)).ok()?;
        let file = identity_of(&binary)
            .inspect_err(|error| self.refuse(&path, error))
            .ok()?;
        let cell = self.state().by_file.entry(file).or_default().clone();
        let make = || {
            self.make_plan(selection, &path, &binary, file)
                .inspect_err(|error| self.refuse(&path, error))
        };
        cell.get_or_init(|| make().ok()).clone()
    }

    /// Without a selection, the plan is the one that the instrumented file carries.
    fn make_plan(
        &self,
        selection: Option<&Selection>,
        path: &str,
        binary: &PatchTarget,
        file: proc::FileIdentity,
    ) -> anyhow::Result<Arc<ModulePlan>> {
        let plan = match selection {
            Some(selection) => binary.plan(selection)?,
            None => binary.carried_plan()?,
        };
        let checksum = || format!("crc32-{:08x}", crc32fast::hash(binary.file.bytes()));
        let build_id = binary.binary()?.build_id().unwrap_or_else(checksum);
        let triggers = self.triggers_in(&plan, path);
        let has_counters = !plan.points.is_empty();
        let counters = has_counters
            .then(|| HitCounters::create(plan.counter_bytes()))
            .transpose()?;
        let lines = (has_counters && !self.counts_progress).then(|| lines_of_points(&plan, binary));
        binary.file.release_pages();
        tracing::debug!(
            path,
            functions = plan.functions.len(),
            "a binary is planned"
        );

        let mut state = self.state();
        let first_id = state.next_id;
        let next_id = first_id
            .checked_add(plan.functions.len() as u32)
            .filter(|id| *id <= FIRST_SLOT);
        state.next_id = next_id.context("too many functions are selected. Select fewer")?;
        state
            .trigger_ids
            .extend(triggers.iter().map(|index| first_id + *index as u32));

        // Counters belong to one recording, so a plan that has them gets a key that no other has.
        let mut key = DefaultHasher::new();
        (
            PLANNER_VERSION,
            file,
            selection.map(Selection::to_json),
            first_id,
            has_counters.then(clock::now),
        )
            .hash(&mut key);
        let module = Arc::new(ModulePlan {
            plan,
            first_id,
            path: path.into(),
            build_id,
            mapped: Arc::downgrade(&binary.file),
            file,
            key: key.finish(),
            triggers,
            counters,
            is_reported: false.into(),
        });
        state.plans.push(module.clone());
        if let Some(lines) = lines {
            state.reports.covered.push(CoveredModule {
                module: module.clone(),
                lines,
            });
        }
        if state.kept_open.len() == MAX_KEPT_OPEN {
            state.kept_open.pop_front();
        }
        state.kept_open.push_back(binary.file.clone());
        drop(state);

        // No process will be given a plan without patches, so its skipped functions are reported now.
        if module.plan.is_empty() {
            self.report_result(&module, Ok(()));
        }
        Ok(module)
    }

    /// The indexes of the functions of `plan` that open recording windows.
    fn triggers_in(&self, plan: &Plan, path: &str) -> Vec<usize> {
        let Some(pattern) = &self.trigger else {
            return Vec::new();
        };
        let mut indexes = Vec::new();
        for (index, function) in plan.functions.iter().enumerate() {
            if !function.is_loop && pattern.matches_function(&function.plain_name(path)) {
                indexes.push(index);
            }
        }
        indexes
    }

    /// Reports whether a process has taken a plan, or why not. The first result describes the binary.
    pub(super) fn report_result(&self, module: &ModulePlan, result: Result<(), String>) {
        if let Err(reason) = &result {
            self.refuse(&module.path, reason);
        }
        if module.is_reported.swap(true, Relaxed) || module.plan.functions.is_empty() {
            return;
        }
        let description = module.describe(result.is_ok());
        let reports = &mut self.state().reports;
        reports.modules.push(description);
        if result.is_ok() {
            reports.gaps.extend(module.loop_gaps());
        }
        reports.gaps.extend(module.block_gap());
    }

    /// The function that has this probe id.
    pub(super) fn function(&self, probe_id: u32) -> Option<PlannedFunction> {
        let plans = &self.state().plans;
        let module = plans[..plans.partition_point(|module| module.first_id <= probe_id)].last()?;
        let index = (probe_id - module.first_id) as usize;
        (index < module.plan.functions.len()).then(|| PlannedFunction {
            module: module.clone(),
            index,
        })
    }

    /// How often each function that has a counter has been called.
    pub fn counted_calls(&self) -> Vec<CountedCalls> {
        let mut all = Vec::new();
        for module in &self.state().plans {
            let counters = module.counters.iter().flat_map(HitCounters::all);
            for (point, counter) in module.plan.points.iter().zip(counters) {
                let function =
                    module.plan.functions[point.function as usize].plain_name(&module.path);
                all.push(CountedCalls {
                    function,
                    calls: counter.load(Relaxed),
                });
            }
        }
        all
    }

    /// Reports the user's patterns that have matched nothing in any binary.
    pub(super) fn report_unmatched_patterns(&self) {
        let state = &mut *self.state();
        let Some(selection) = self.selection.as_ref().filter(|_| !state.plans.is_empty()) else {
            return;
        };
        let names = || {
            state
                .kept_open
                .iter()
                .flat_map(|file| kymo_patch::function_names(file))
        };
        let mut complaints = selection
            .unmatched_patterns(names, &Vec::from_iter(state.loaded_paths.iter().cloned()));
        // A trigger may be a marked range, which needs no function.
        if complaints.is_empty() && state.next_id == 0 && self.trigger.is_none() {
            complaints.push("No function is selected. --simulate gives the reason for each".into());
        }
        if self.counts_progress {
            complaints = complaints.into_iter().filter_map(in_causal_terms).collect();
        }
        state.reports.gaps.extend(
            complaints
                .into_iter()
                .map(|text| Gap::new("nothing_selected", text)),
        );
    }
}

fn identity_of(binary: &PatchTarget) -> io::Result<proc::FileIdentity> {
    proc::file_identity(binary.file.file().ok_or(io::ErrorKind::NotFound)?)
}

/// Rewords a complaint about a selection for `kymo causal`, which has made that from its own flags.
fn in_causal_terms(complaint: String) -> Option<String> {
    if complaint.starts_with("--libraries") {
        return None;
    }
    let Some(rest) = complaint.strip_prefix("--function-include") else {
        return Some(complaint);
    };
    let rest = rest
        .replace("--simulate lists all; an", "An")
        .replace("--libraries", "--binary-scope");
    Some(format!("--progress{rest}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_causal_run_hears_of_its_own_flags() {
        let complaint = "--function-include 'f' matches nothing. Add --libraries";
        assert_eq!(
            in_causal_terms(complaint.into()).unwrap(),
            "--progress 'f' matches nothing. Add --binary-scope"
        );
        assert_eq!(
            in_causal_terms("--libraries 'm' matches nothing".into()),
            None
        );
    }

    #[test]
    fn a_gap_is_reported_once() {
        let planner = Planner::new(&Options::default());
        planner.refuse("app", &"it is stripped");
        planner.refuse("app", &"it is stripped");
        assert_eq!(planner.take_reports().gaps.len(), 1);
        planner.refuse("app", &"it is stripped");
        assert!(planner.take_reports().gaps.is_empty());
    }
}

//! Each binary's plan, made once and shared by every process that loads it.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use kymo_abi::handshake::CallCost;
use kymo_abi::runtime::FIRST_SLOT;
use kymo_patch::{PLANNER_VERSION, PatchTarget, Pattern, Selection};
use kymo_store::Module;
use kymo_symbols::CodeFile;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Options;
use crate::sources::functions::coverage::Counters;
use crate::sources::functions::coverage::Lines;
use crate::sources::functions::installed::Installed;
use crate::sources::functions::module_plan::Planned;
use kymo_linux::proc;

/// How many binaries are kept open, to suggest names from.
const MAX_SEARCHED: usize = 16;

/// Processes that start together wait for one plan instead of making one each.
type Slot = Arc<OnceLock<Option<Arc<Planned>>>>;

pub struct Modules {
    selection: Option<Selection>,
    prefers_carried: bool,
    /// Whether counted calls are the progress of a causal run, and no coverage.
    counts_progress: bool,
    trigger: Option<Pattern>,
    /// What the agent is to measure in regions.
    pub metrics: Vec<u8>,
    state: Mutex<State>,
}

/// What should be patched now.
#[derive(Clone, Default)]
pub struct Wanted {
    /// It rises with each change.
    pub version: u64,
    /// Whether no window is open or near.
    pub is_resting: bool,
    /// Whether the recorder is about to leave a process that runs on.
    pub is_leaving: bool,
    /// The probe ids that a budget has given up.
    pub retired: FxHashSet<u32>,
}

impl Wanted {
    /// For each function of a plan. `open` has the ids of regions whose exits are still to come.
    pub fn of(&self, planned: &Planned, open: &FxHashSet<u32>) -> Vec<bool> {
        let is_wanted = |id| {
            let is_traced = !self.retired.contains(&id) && (!self.is_resting || open.contains(&id));
            !self.is_leaving && (is_traced || planned.counters.is_some())
        };
        planned.plan.with_dependencies(
            (planned.first_id..)
                .take(planned.plan.functions.len())
                .map(is_wanted)
                .collect(),
        )
    }
}

#[derive(Default)]
pub struct News {
    pub modules: Vec<Module>,
    pub gaps: Vec<String>,
    pub probe_costs: Vec<CallCost>,
    pub covered: Vec<(Arc<Planned>, Lines)>,
}

#[derive(Default)]
struct State {
    /// By device, inode, size and time of change: a stripped copy has the same build id.
    slots: FxHashMap<proc::FileIdentity, Slot>,
    /// In order of `first_id`.
    planned: Vec<Arc<Planned>>,
    next_id: u32,
    trigger_ids: Vec<u32>,
    wanted: Wanted,
    installed: Vec<(u32, Installed)>,
    /// The paths of all that were offered, and the last that the selection was tried on.
    offered: BTreeSet<String>,
    searched: Vec<Arc<CodeFile>>,
    told: FxHashSet<String>,
    news: News,
}

impl Modules {
    pub fn new(options: &Options, metrics: Vec<u8>) -> Self {
        Self {
            selection: options.selection.clone(),
            prefers_carried: options.prefers_carried,
            counts_progress: options.experiments.is_some(),
            trigger: options
                .schedule
                .trigger
                .as_ref()
                .and_then(|it| it.region().cloned()),
            metrics,
            state: Mutex::default(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Each is told once.
    pub fn gap(&self, message: String) {
        let state = &mut *self.state();
        state
            .news
            .gaps
            .extend(state.told.insert(message.clone()).then_some(message));
    }

    pub fn refuse(&self, path: &str, reason: &dyn std::fmt::Display) {
        self.gap(format!("The functions of {path} are not traced: {reason}"));
    }

    /// Notes what a process has measured of its probes.
    pub fn note_probe_cost(&self, cost: CallCost) {
        self.state().news.probe_costs.push(cost);
    }

    pub fn take_news(&self) -> News {
        std::mem::take(&mut self.state().news)
    }

    pub fn wanted(&self) -> Wanted {
        self.state().wanted.clone()
    }

    pub fn wanted_version(&self) -> u64 {
        self.state().wanted.version
    }

    pub fn want(&self, change: impl FnOnce(&mut Wanted)) {
        let wanted = &mut self.state().wanted;
        change(wanted);
        wanted.version += 1;
    }

    pub fn install(&self, pid: u32, installed: Installed) {
        self.state().installed.push((pid, installed));
    }

    /// With their pids.
    pub fn take_installed(&self) -> Vec<(u32, Installed)> {
        std::mem::take(&mut self.state().installed)
    }

    /// In order.
    pub fn trigger_ids(&self) -> Vec<u32> {
        self.state().trigger_ids.clone()
    }

    /// The plan for the binary at `path`, if it is selected or instrumented, and can be patched.
    pub fn plan(
        &self,
        path: &Path,
        [is_executable, is_instrumented]: [bool; 2],
        open: impl FnOnce() -> io::Result<PatchTarget>,
    ) -> Option<Arc<Planned>> {
        let path = path.to_string_lossy();
        self.state().offered.insert(path.to_string());
        let selection = self
            .selection
            .as_ref()
            .filter(|it| is_executable || it.covers_library(&path));
        let selection = selection.filter(|_| !(is_instrumented && self.prefers_carried));
        if selection.is_none() && !is_instrumented {
            return None;
        }
        let opened = open().and_then(|it| {
            Ok((
                proc::file_identity(it.file.file().ok_or(io::ErrorKind::NotFound)?)?,
                it,
            ))
        });
        let (file, subject) = opened.inspect_err(|error| self.refuse(&path, error)).ok()?;
        let slot = self.state().slots.entry(file).or_default().clone();
        let make = || {
            self.make(selection, &path, &subject, file)
                .inspect_err(|error| self.refuse(&path, error))
        };
        slot.get_or_init(|| make().ok()).clone()
    }

    /// Without a selection, the plan is the one that the file carries.
    fn make(
        &self,
        selection: Option<&Selection>,
        path: &str,
        subject: &PatchTarget,
        file: proc::FileIdentity,
    ) -> Result<Arc<Planned>, Box<dyn std::error::Error>> {
        let plan = selection.map_or_else(|| subject.carried_plan(), |it| subject.plan(it))?;
        let checksum = || format!("crc32-{:08x}", crc32fast::hash(subject.file.bytes()));
        let identity = subject.binary()?.build_id().unwrap_or_else(checksum);
        let is_trigger = |index: &usize| {
            let function = &plan.functions[*index];
            !function.is_loop
                && self
                    .trigger
                    .as_ref()
                    .is_some_and(|it| it.matches_function(&function.plain_name(path)))
        };
        let triggers: Vec<_> = (0..plan.functions.len()).filter(is_trigger).collect();
        let is_covered = !plan.points.is_empty();
        let counters = is_covered
            .then(|| Counters::create(plan.counter_bytes()))
            .transpose()?;
        let lines = (is_covered && !self.counts_progress).then(|| Lines::find(&plan, subject));
        subject.file.release_pages();

        let mut state = self.state();
        let first_id = state.next_id;
        let next_id = first_id
            .checked_add(plan.functions.len() as u32)
            .filter(|id| *id <= FIRST_SLOT);
        state.next_id = next_id.ok_or("too many functions are selected. Select fewer")?;
        state
            .trigger_ids
            .extend(triggers.iter().map(|index| first_id + *index as u32));
        // Counters belong to one recording.
        let (mut key, owner) = (
            DefaultHasher::new(),
            is_covered.then(kymo_linux::clock::now),
        );
        (
            PLANNER_VERSION,
            file,
            selection.map(Selection::to_json),
            first_id,
            owner,
        )
            .hash(&mut key);
        let (path, key, is_reported) = (path.into(), key.finish(), false.into());
        let planned = Arc::new(Planned {
            plan,
            first_id,
            path,
            identity,
            mapped: Arc::downgrade(&subject.file),
            file,
            key,
            triggers,
            counters,
            is_reported,
        });
        state.planned.push(planned.clone());
        state
            .news
            .covered
            .extend(lines.map(|lines| (planned.clone(), lines)));
        let excess = (state.searched.len() + 1).saturating_sub(MAX_SEARCHED);
        state.searched.drain(..excess);
        state.searched.push(subject.file.clone());
        drop(state);
        if planned.plan.is_empty() {
            self.note_result(&planned, Ok(()));
        }
        Ok(planned)
    }

    /// Notes whether a process took the plan.
    pub fn note_result(&self, planned: &Planned, result: Result<(), String>) {
        if let Err(reason) = &result {
            self.refuse(&planned.path, reason);
        }
        if !planned.is_reported.swap(true, Relaxed) && !planned.plan.functions.is_empty() {
            let (module, gaps) = planned.describe(result.is_ok());
            let news = &mut self.state().news;
            news.modules.push(module);
            news.gaps.extend(gaps);
        }
    }

    /// The plan that holds a probe id, and the function's index there.
    pub fn function(&self, id: u32) -> Option<(Arc<Planned>, usize)> {
        let state = self.state();
        let planned =
            state.planned[..state.planned.partition_point(|it| it.first_id <= id)].last()?;
        let index = (id - planned.first_id) as usize;
        (index < planned.plan.functions.len()).then(|| (planned.clone(), index))
    }

    /// How often each function that has a counter has been called.
    pub fn counted_calls(&self) -> Vec<(String, u64)> {
        let mut all = Vec::new();
        for Planned {
            plan,
            path,
            counters,
            ..
        } in self.state().planned.iter().map(|it| &**it)
        {
            let counts = plan
                .points
                .iter()
                .zip(counters.iter().flat_map(Counters::all));
            all.extend(counts.map(|(it, count)| {
                (
                    plan.functions[it.function as usize].plain_name(path),
                    count.load(Relaxed),
                )
            }));
        }
        all
    }

    pub fn note_empty_selections(&self) {
        let state = &mut *self.state();
        let Some(selection) = self
            .selection
            .as_ref()
            .filter(|_| !state.planned.is_empty())
        else {
            return;
        };
        let names = || {
            state
                .searched
                .iter()
                .flat_map(|file| kymo_patch::function_names(file))
        };
        let complaints =
            selection.unmatched_patterns(names, &Vec::from_iter(state.offered.iter().cloned()));
        // A trigger may be a marked range.
        if complaints.is_empty() && state.next_id == 0 && self.trigger.is_none() {
            state
                .news
                .gaps
                .push("No function is selected. --simulate gives the reason for each".into());
        }
        let as_asked = |it: String| match it
            .strip_prefix("--function-include")
            .filter(|_| self.counts_progress)
        {
            Some(rest) => format!(
                "--progress{}",
                rest.replace("--simulate lists all; an", "An")
                    .replace("--libraries", "--binary-scope")
            ),
            None => it,
        };
        let is_asked = |it: &String| !(self.counts_progress && it.starts_with("--libraries"));
        state
            .news
            .gaps
            .extend(complaints.into_iter().filter(is_asked).map(as_asked));
    }
}

//! Each binary's plan, made once and shared by every process that loads it.

use std::fs::File;
use std::io;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use kymo_abi::record::SITE_IDS;
use kymo_patch::{Function, Plan, Status};
use kymo_store::{Module, file_name};
use kymo_symbols::{Binary, demangle};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Selection;

pub struct Planned {
    pub plan: Plan,
    pub first_id: u32,
    path: String,
    identity: String,
    is_reported: AtomicBool,
}

/// Processes that start together wait for one plan instead of making one each.
type Slot = Arc<OnceLock<Option<Arc<Planned>>>>;

pub struct Modules {
    pub selection: Option<Selection>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By device, inode, size and time of change: a stripped copy has the same build id.
    slots: FxHashMap<[u64; 4], Slot>,
    /// In order of `first_id`.
    planned: Vec<Arc<Planned>>,
    next_id: u32,
    matched_patterns: FxHashSet<usize>,
    new_modules: Vec<Module>,
    new_gaps: Vec<String>,
}

impl Modules {
    pub fn new(selection: Option<Selection>) -> Self {
        Self { selection, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn gap(&self, message: String) {
        self.state().new_gaps.push(message);
    }

    fn refuse(&self, path: &str, reason: &dyn std::fmt::Display) {
        self.gap(format!("The functions of {path} are not traced: {reason}"));
    }

    pub fn take_news(&self) -> (Vec<Module>, Vec<String>) {
        let state = &mut *self.state();
        (std::mem::take(&mut state.new_modules), std::mem::take(&mut state.new_gaps))
    }

    /// The plan for the binary at `path`, if it is selected and can be patched.
    pub fn plan(
        &self,
        path: &Path,
        is_executable: bool,
        open: impl FnOnce() -> io::Result<File>,
    ) -> Option<Arc<Planned>> {
        let (selection, path) = (self.selection.as_ref()?, path.to_string_lossy());
        let name = file_name(&path);
        let patterns = selection.libraries.iter().enumerate();
        let matching = patterns.filter(|(_, pattern)| {
            pattern.is_match(name) || pattern.as_str().contains('/') && pattern.is_match(&path)
        });
        let matching: Vec<_> = matching.map(|(index, _)| index).collect();
        if matching.is_empty() && !is_executable {
            return None;
        }
        self.state().matched_patterns.extend(matching);
        let opened = open().and_then(|file| Ok((crate::proc::file_identity(&file)?, file)));
        let (key, file) = opened.inspect_err(|error| self.refuse(&path, error)).ok()?;
        let slot = self.state().slots.entry(key).or_default().clone();
        let make =
            || self.make(selection, &path, &file).inspect_err(|error| self.refuse(&path, error));
        slot.get_or_init(|| make().ok()).clone()
    }

    fn make(
        &self,
        selection: &Selection,
        path: &str,
        file: &File,
    ) -> Result<Arc<Planned>, Box<dyn std::error::Error>> {
        // SAFETY: the file is mapped by a running program, which would not survive a change either.
        let bytes = unsafe { memmap2::Mmap::map(file)? };
        let binary = Binary::parse(&bytes)?;
        let plan = Plan::new(&binary, |address, symbol| {
            selection.functions.as_ref().is_none_or(|pattern| {
                let name = function_name(path, address, symbol);
                // `^solve$` should find the C++ function `solve(int)`.
                let bare = name.split_once('(').map(|(bare, _)| bare);
                [Some(&*name), bare].into_iter().flatten().any(|it| pattern.is_match(it))
            })
        })?;
        let identity =
            binary.build_id().unwrap_or_else(|| format!("crc32-{:08x}", crc32fast::hash(&bytes)));

        let mut state = self.state();
        let first_id = state.next_id;
        let next_id =
            first_id.checked_add(plan.functions.len() as u32).filter(|id| *id <= SITE_IDS);
        state.next_id = next_id.ok_or("too many functions are selected. Select fewer")?;
        let is_reported = AtomicBool::new(false);
        let planned =
            Arc::new(Planned { plan, first_id, path: path.into(), identity, is_reported });
        state.planned.push(planned.clone());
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
        if planned.is_reported.swap(true, Relaxed) || planned.plan.functions.is_empty() {
            return;
        }
        let (path, identity) = (planned.path.clone(), planned.identity.clone());
        let mut module = Module { path, identity, ..Module::default() };
        for function in &planned.plan.functions {
            let status = if result.is_ok() {
                function.status
            } else {
                Status::Skipped("the patches were not applied")
            };
            let (lists, reason) = match status {
                Status::Exact => {
                    module.exact += 1;
                    continue;
                }
                Status::Estimated(reason) => (&mut module.estimated, reason),
                Status::Skipped(reason) => (&mut module.skipped, reason),
            };
            lists.entry(reason.into()).or_default().push(planned.name_of(function));
        }
        self.state().new_modules.push(module);
    }

    pub fn function_name(&self, id: u32) -> Option<String> {
        let state = self.state();
        let planned =
            state.planned[..state.planned.partition_point(|it| it.first_id <= id)].last()?;
        Some(planned.name_of(planned.plan.functions.get((id - planned.first_id) as usize)?))
    }

    pub fn note_empty_selections(&self) {
        let Some(selection) = &self.selection else { return };
        let state = &mut *self.state();
        for (index, pattern) in selection.libraries.iter().enumerate() {
            if !state.matched_patterns.contains(&index) {
                state.new_gaps.push(format!(
                    "--libraries '{pattern}' matches no library that was loaded at start. `ldd` lists \
                     those; to trace one that is opened later, add it to LD_PRELOAD"
                ));
            }
        }
        if state.next_id == 0 && !state.planned.is_empty() {
            state.new_gaps.push(match &selection.functions {
                Some(pattern) => format!("--functions='{pattern}' matches no function. `nm -C` lists them; an inlined one has no code of its own"),
                None => "No functions were found. Use a build with symbols or unwind tables".into(),
            });
        }
    }
}

impl Planned {
    fn name_of(&self, function: &Function) -> String {
        function_name(&self.path, function.address, function.symbol.as_deref())
    }
}

fn function_name(path: &str, address: u64, symbol: Option<&str>) -> String {
    symbol.map_or_else(|| format!("{}+{address:#x}", file_name(path)), demangle)
}

//! [`ModulePlan`]: how one binary (a *module*) is patched in a recording. All processes that load the
//! binary share its plan.
//!
//! Each function and loop of the plan has a *probe id*, which its records carry. A plan's ids are consecutive.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use kymo_linux::{mapping, proc};
use kymo_patch::{Plan, TraceStatus};
use kymo_store::{Category, Declaration, Gap, ModuleTracing, NameId, PartWriter};
use kymo_symbols::CodeFile;

use super::hit_counters::HitCounters;

/// The plan for one binary, with what the recording knows of that.
pub struct ModulePlan {
    pub plan: Plan,
    /// The probe id of the plan's first function.
    pub first_id: u32,
    pub path: String,
    /// The binary's build id, or else its checksum.
    pub build_id: String,
    /// The binary, while it is among the few that are kept open.
    pub mapped: Weak<CodeFile>,
    pub file: proc::FileIdentity,
    /// Plans with one key give the same trampolines in one place, also in another recording.
    pub key: u64,
    /// The indexes of the functions that open recording windows.
    pub triggers: Vec<usize>,
    /// The counters of coverage, if that is measured.
    pub counters: Option<HitCounters>,
    /// Whether the recording has been told how well the binary is traced.
    pub is_reported: AtomicBool,
}

impl ModulePlan {
    /// The binary, unless it has been closed and then replaced.
    pub fn code(&self) -> Option<Arc<CodeFile>> {
        if let Some(code) = self.mapped.upgrade() {
            return Some(code);
        }
        // Opening a pipe or a device could wait for ever.
        let path = Some(Path::new(&self.path)).filter(|path| path.is_file())?;
        let file = File::open(path).ok()?;
        if proc::file_identity(&file).ok()? != self.file {
            return None;
        }
        mapping::code_file(path, file).ok().map(Arc::new)
    }

    /// Says how well the binary's functions are traced, given whether a process has taken the patches.
    pub fn describe(&self, is_applied: bool) -> ModuleTracing {
        let mut module = ModuleTracing {
            path: self.path.clone(),
            identity: self.build_id.clone(),
            ..ModuleTracing::default()
        };
        let not_applied = TraceStatus::Skipped("the patches were not applied".into());
        for function in self
            .plan
            .functions
            .iter()
            .filter(|function| !function.is_loop)
        {
            let status = if is_applied {
                &function.status
            } else {
                &not_applied
            };
            let names = match status {
                TraceStatus::Exact => {
                    module.exact += 1;
                    continue;
                }
                TraceStatus::Estimated(reason) => module.estimated.entry(reason.to_string()),
                TraceStatus::Skipped(reason) => module.skipped.entry(reason.to_string()),
            };
            names.or_default().push(function.name(&self.path));
        }
        module
    }

    /// The gaps for the loops that are not traced exactly, one for each reason.
    pub fn loop_gaps(&self) -> Vec<Gap> {
        let mut counts = BTreeMap::new();
        for traced_loop in self
            .plan
            .functions
            .iter()
            .filter(|function| function.is_loop)
        {
            let effect_and_reason = match &traced_loop.status {
                TraceStatus::Exact => continue,
                TraceStatus::Estimated(reason) => ("may seem to end late", reason),
                TraceStatus::Skipped(reason) => ("are not traced", reason),
            };
            *counts.entry(effect_and_reason).or_insert(0) += 1;
        }
        let mut gaps = Vec::new();
        for ((effect, reason), count) in counts {
            let text = format!(
                "{count} loop(s) of {} {effect}: {reason}. --simulate lists them",
                self.path
            );
            gaps.push(Gap::counted("loops_not_exact", count, text));
        }
        gaps
    }

    /// The gap for the blocks that coverage cannot count, if there are any.
    pub fn block_gap(&self) -> Option<Gap> {
        let (count, path) = (self.plan.uncounted_blocks, &self.path);
        let text = format!(
            "{count} block(s) of {path} have no room for a counter, and are left out of its coverage"
        );
        (count > 0).then(|| Gap::counted("blocks_not_counted", count, text))
    }
}

/// One function or loop of a plan.
pub struct PlannedFunction {
    pub module: Arc<ModulePlan>,
    /// The function's index in the plan.
    pub index: usize,
}

impl PlannedFunction {
    /// The number that the function's records carry.
    pub fn probe_id(&self) -> u32 {
        self.module.first_id + self.index as u32
    }

    /// The function's address in its binary.
    pub fn address(&self) -> u64 {
        self.module.plan.functions[self.index].address
    }

    /// The function's name, as the user has asked to see it.
    pub fn name(&self) -> String {
        self.module.plan.functions[self.index].name(&self.module.path)
    }

    /// Stores the function under its binary and address, as its source file is not known yet.
    pub fn store_name(&self, part: &mut PartWriter) -> NameId {
        let module = part.name(Category::Symbol, &self.module.path);
        let declaration = Declaration {
            module,
            file: None,
            line: 0,
            address: self.address(),
        };
        part.function(Category::Host, &self.name(), declaration)
    }

    /// The function, and then its loops, which follow it in the plan.
    pub fn with_its_loops(&self) -> impl Iterator<Item = Self> {
        let following = &self.module.plan.functions[self.index + 1..];
        let loops = following
            .iter()
            .take_while(|function| function.is_loop)
            .count();
        (self.index..=self.index + loops).map(|index| Self {
            module: self.module.clone(),
            index,
        })
    }

    /// Whether `--budget` may give the function up. A loop goes only with its function, and a function that
    /// is counted or opens recording windows never does.
    pub fn may_retire(&self) -> bool {
        let module = &self.module;
        module.counters.is_none()
            && !module.plan.functions[self.index].is_loop
            && !module.triggers.contains(&self.index)
    }
}

//! One binary's plan, as a recording uses it.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use kymo_patch::{Plan, TraceStatus};
use kymo_store::Module;
use kymo_symbols::CodeFile;

use crate::sources::functions::coverage::Counters;
use kymo_linux::mapping;
use kymo_linux::proc;

pub struct Planned {
    pub plan: Plan,
    pub first_id: u32,
    pub path: String,
    pub identity: String,
    /// The binary, while it is among the few that are kept open.
    pub mapped: Weak<CodeFile>,
    /// Its device, inode, size and time of change.
    pub file: proc::FileIdentity,
    /// Plans with one key give the same trampolines in one place, also in another recording.
    pub key: u64,
    /// The indexes of the functions that open windows.
    pub triggers: Vec<usize>,
    pub counters: Option<Counters>,
    pub is_reported: AtomicBool,
}

impl Planned {
    /// The binary, unless it has been closed and then replaced.
    pub fn code(&self) -> Option<Arc<CodeFile>> {
        self.mapped.upgrade().or_else(|| {
            // Opening a pipe or a device could wait for ever.
            let path = Some(Path::new(&self.path)).filter(|path| path.is_file())?;
            let file = File::open(path).ok()?;
            let is_same = proc::file_identity(&file).ok()? == self.file;
            is_same.then(|| mapping::code_file(path, file).ok().map(Arc::new))?
        })
    }

    pub fn name(&self, index: usize) -> String {
        self.plan.functions[index].name(&self.path)
    }

    pub fn loops_after(&self, index: usize) -> usize {
        self.plan.functions[index + 1..]
            .iter()
            .take_while(|it| it.is_loop)
            .count()
    }

    pub fn may_retire(&self, index: usize) -> bool {
        self.counters.is_none()
            && !self.plan.functions[index].is_loop
            && !self.triggers.contains(&index)
    }

    /// How well its functions are traced, and the gaps for its loops and blocks.
    pub fn describe(&self, is_applied: bool) -> (Module, Vec<String>) {
        let (path, identity) = (self.path.clone(), self.identity.clone());
        let (mut module, mut loops) = (
            Module {
                path,
                identity,
                ..Module::default()
            },
            BTreeMap::new(),
        );
        let not_applied = TraceStatus::Skipped("the patches were not applied".into());
        for function in self
            .plan
            .functions
            .iter()
            .filter(|it| is_applied || !it.is_loop)
        {
            let (lists, effect, reason) = match if is_applied {
                &function.status
            } else {
                &not_applied
            } {
                TraceStatus::Exact => {
                    module.exact += u64::from(!function.is_loop);
                    continue;
                }
                TraceStatus::Estimated(reason) => {
                    (&mut module.estimated, "may seem to end late", reason)
                }
                TraceStatus::Skipped(reason) => (&mut module.skipped, "are not traced", reason),
            };
            match function.is_loop {
                true => *loops.entry((effect, reason)).or_insert(0) += 1,
                false => lists
                    .entry(reason.to_string())
                    .or_default()
                    .push(function.name(&self.path)),
            }
        }
        let loops = loops.into_iter().map(|((effect, reason), count)| {
            format!(
                "{count} loop(s) of {} {effect}: {reason}. --simulate lists them",
                self.path
            )
        });
        let blocks = Some(self.plan.uncounted_blocks).filter(|count| *count > 0).map(|count| {
            format!("{count} block(s) of {} have no room for a counter, and are left out of its coverage", self.path)
        });
        (module, loops.chain(blocks).collect())
    }
}

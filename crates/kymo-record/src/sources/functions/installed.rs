//! The patches of one process, which are switched on and off while it runs.
//!
//! The process's memory is what counts: it may have forked, unloaded a library or called `exec`.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use kymo_patch::Patches;
use rustc_hash::FxHashSet;

use crate::sources::functions::module_plan::Planned;
use crate::sources::functions::planner::Modules;
use kymo_linux::arch;
use kymo_linux::proc::{self, Mapped};
use kymo_linux::ptrace::{self, Memory, Waits};
use kymo_sampler as sampling;

pub const FOREIGN_CODE: &str =
    "its code in memory differs from the file. Remove other tools that patch it";
/// The start of an area says how long it is and where the probe is.
const SIGNATURE_BYTES: usize = 120;
/// How much of each stack is searched for code that a signal has interrupted.
const SEARCHED_STACK: usize = 256 << 10;
const RETRY: Duration = Duration::from_secs(1);

/// One binary in one process.
#[derive(Clone)]
pub struct Installed {
    planned: Arc<Planned>,
    patches: Arc<Patches>,
    /// The start of its first mapping, and its inode.
    file: [u64; 2],
    /// The address of its trampolines, and their first bytes.
    area: (u64, Arc<[u8]>),
    /// Set once the agent has done its part.
    pub is_ready: Arc<OnceLock<()>>,
    /// The version of what is wanted that it follows, and the functions that are patched, if known.
    state: Option<(u64, Arc<[bool]>)>,
}

/// For each function, whether it is being patched or restored, if either.
type Changes = Vec<Option<bool>>;

impl Installed {
    pub fn new(
        planned: Arc<Planned>,
        patches: Patches,
        mapped: &Mapped,
        (address, area): (u64, &[u8]),
        state: Option<(u64, Vec<bool>)>,
    ) -> Self {
        Self {
            planned,
            patches: patches.into(),
            file: [mapped.addresses.start, mapped.inode],
            area: (address, area[..SIGNATURE_BYTES].into()),
            is_ready: Arc::default(),
            state: state.map(|(version, is_on)| (version, is_on.into())),
        }
    }

    fn is_due(&self, version: u64) -> bool {
        self.is_ready.get().is_some() && self.state.as_ref().is_none_or(|it| it.0 != version)
    }

    /// What it takes to get to `wanted`, or `None` if the memory is not what was planned for.
    fn compare(&self, wanted: &[bool], memory: &mut Memory) -> Option<Changes> {
        memory.holds(self.area.0, &self.area.1).then_some(())?;
        let mut changes = vec![None; wanted.len()];
        let may_differ = |function: usize| {
            self.state
                .as_ref()
                .is_none_or(|it| it.1[function] != wanted[function])
        };
        for edit in self
            .patches
            .edits()
            .filter(|edit| may_differ(edit.function))
        {
            let is_on = wanted[edit.function];
            let (before, after) = if is_on {
                (edit.old, edit.new)
            } else {
                (edit.new, edit.old)
            };
            if !memory.holds(edit.address, after) {
                memory.holds(edit.address, before).then_some(())?;
                changes[edit.function] = Some(is_on);
            }
        }
        Some(changes)
    }

    fn change(&self, changes: &Changes, memory: &mut Memory) -> io::Result<()> {
        self.patches
            .edits()
            .try_for_each(|edit| match changes[edit.function] {
                Some(is_on) => memory.change(edit.address, if is_on { edit.new } else { edit.old }),
                None => Ok(()),
            })
    }

    /// Whether its file and its trampolines are still there.
    fn is_loaded(&self, pid: u32) -> bool {
        let maps = proc::maps(pid);
        proc::mappings(&maps).any(|it| [it.addresses.start, it.inode] == self.file)
            && Memory::open(pid).is_ok_and(|mut it| it.holds(self.area.0, &self.area.1))
    }
}

/// All of one process's.
#[derive(Default)]
pub struct Code {
    modules: Vec<Installed>,
    /// No attempt follows a failed one before this.
    retry_at: Option<Instant>,
    /// When to look again at functions that stayed patched for their open regions.
    lingers_until: Option<Instant>,
    waits: Waits,
}

impl Code {
    /// That of a forked child, which may have been made before or after any switch.
    pub fn copy(&self, version: u64) -> Self {
        let copy = |it: &Installed| Installed {
            state: it.state.clone().filter(|_| version == 0),
            ..it.clone()
        };
        Self {
            modules: self.modules.iter().map(copy).collect(),
            ..Self::default()
        }
    }

    pub fn add(&mut self, installed: Installed) {
        self.modules.retain(|it| it.file[0] != installed.file[0]);
        self.modules.push(installed);
    }

    fn is_due(&self, version: u64) -> bool {
        self.modules.iter().any(|it| it.is_due(version))
    }

    /// Brings the code in line with what is wanted. `open` gives the ids of the open regions.
    pub fn update(
        &mut self,
        pid: u32,
        version: u64,
        modules: &Modules,
        open: impl FnOnce() -> FxHashSet<u32>,
    ) {
        let has_passed = |time| time <= Instant::now();
        let is_due = self.is_due(version) || self.lingers_until.is_some_and(has_passed);
        if is_due
            && self.retry_at.is_none_or(has_passed)
            && let Err(error) = self.switch(pid, modules, open)
        {
            self.retry_at = Some(Instant::now() + RETRY);
            if !crate::process::target::is_gone(pid) {
                let cause = ptrace::explain(&error);
                modules.gap(format!(
                    "A process's functions were not patched or restored when due: {cause}"
                ));
            }
        }
    }

    pub fn switch(
        &mut self,
        pid: u32,
        modules: &Modules,
        open: impl FnOnce() -> FxHashSet<u32>,
    ) -> io::Result<()> {
        let wanted = modules.wanted();
        let open = wanted.is_resting.then(open).unwrap_or_default();
        self.lingers_until = (!open.is_empty()).then(|| Instant::now() + RETRY);
        let mut goals = Vec::new();
        for (index, it) in self
            .modules
            .iter_mut()
            .enumerate()
            .filter(|(_, it)| it.is_ready.get().is_some())
        {
            let goal: Arc<[bool]> = wanted.of(&it.planned, &open).into();
            let is_met = match &it.state {
                Some((_, state)) => *state == goal,
                None => it
                    .compare(&goal, &mut Memory::open(pid)?)
                    .is_some_and(|it| it.iter().all(Option::is_none)),
            };
            match is_met {
                true => it.state = Some((wanted.version, goal)),
                false => goals.push((index, goal)),
            }
        }
        // A process that has called `exec` is not stopped for what it had before.
        let mut memory = (!goals.is_empty()).then(|| Memory::open(pid)).transpose()?;
        let is_there = |(index, _): &(usize, _)| {
            let (address, signature) = &self.modules[*index].area;
            memory
                .as_mut()
                .is_some_and(|it| it.holds(*address, signature))
        };
        let are_met = match goals.iter().any(is_there) {
            true => ptrace::with_threads_stopped(pid, &mut self.waits, |it| {
                apply(pid, &self.modules, &goals, it)
            })?,
            false => vec![false; goals.len()],
        };
        for ((index, goal), is_met) in goals.into_iter().zip(are_met).rev() {
            if is_met {
                self.modules[index].state = Some((wanted.version, goal));
            } else if let Some(it) = Some(self.modules.remove(index)).filter(|it| it.is_loaded(pid))
            {
                modules.refuse(&it.planned.path, &FOREIGN_CODE);
            }
        }
        Ok(())
    }
}

/// Says of each goal whether it was met. Threads move first, to places that are right both before
/// and after the change.
fn apply(
    pid: u32,
    modules: &[Installed],
    goals: &[(usize, Arc<[bool]>)],
    threads: &mut [ptrace::Stopped],
) -> io::Result<Vec<bool>> {
    let mut memory = Memory::open(pid)?;
    let compare = |(index, goal): &(usize, Arc<[bool]>)| {
        Some((
            &modules[*index],
            modules[*index].compare(goal, &mut memory)?,
        ))
    };
    let changes: Vec<_> = goals.iter().map(compare).collect();
    let way_on = |pc| {
        changes
            .iter()
            .flatten()
            .find_map(|(it, changes)| it.patches.resume_address(pc, |it| changes[it]))
    };
    let mut stack = vec![0; SEARCHED_STACK];
    for thread in threads {
        way_on(thread.context.pc()).map_or(Ok(()), |pc| thread.move_to(pc))?;
        let start = thread.context.sp() & !7;
        let length = sampling::read_memory(thread.tid(), start, &mut stack).unwrap_or(0);
        for (offset, pc) in arch::saved_pcs(&stack[..length]) {
            way_on(pc).map_or(Ok(()), |pc| memory.write(start + offset, &pc.to_le_bytes()))?;
        }
    }
    changes
        .iter()
        .flatten()
        .try_for_each(|(it, changes)| it.change(changes, &mut memory))?;
    memory.commit()?;
    Ok(changes.iter().map(Option::is_some).collect())
}

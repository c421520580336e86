//! [`ProcessCode`] switches the patches of one process on and off while it runs.
//!
//! All its threads are stopped for that, with ptrace. A thread that stands inside the bytes that change is
//! first moved to a place that means the same, and so is one that a signal has interrupted there.

use std::io;
use std::time::{Duration, Instant};

use kymo_linux::arch;
use kymo_linux::ptrace::{self, Memory, RestartedWaits, Stopped};
use kymo_sampler::read_memory;
use kymo_store::Gap;
use rustc_hash::FxHashSet;

use super::installed::{Changes, FOREIGN_CODE, InstalledModule, PatchState};
use super::planner::Planner;
use crate::process::target::is_gone;

/// How much of each stack is searched for code that a signal has interrupted.
const SEARCHED_STACK: usize = 256 << 10;
/// How long after a failed or incomplete switch the next is tried.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// The patched binaries of one process.
#[derive(Default)]
pub struct ProcessCode {
    modules: Vec<InstalledModule>,
    /// No attempt follows a failed one before this time.
    retry_at: Option<Instant>,
    /// When to look again at the functions that stayed patched because they were running.
    recheck_at: Option<Instant>,
    restarted_waits: RestartedWaits,
}

/// The state that one binary is to be brought into.
struct Goal {
    /// The binary's index in [`ProcessCode::modules`].
    module: usize,
    state: PatchState,
}

impl ProcessCode {
    /// The code of a forked child. Once anything has been switched, the fork may have come before or after
    /// that, so what is patched in the child is not known.
    pub fn copy_for_child(&self, wanted_version: u64) -> Self {
        let mut modules = self.modules.clone();
        if wanted_version != 0 {
            for module in &mut modules {
                module.state = None;
            }
        }
        Self {
            modules,
            ..Self::default()
        }
    }

    /// Adds a binary, which replaces any that was loaded at its address before.
    pub fn add(&mut self, installed: InstalledModule) {
        self.modules
            .retain(|module| module.start != installed.start);
        self.modules.push(installed);
    }

    /// Calls [`Self::switch`] if the code is behind `wanted_version`. A failure becomes a gap.
    pub fn update(
        &mut self,
        pid: u32,
        wanted_version: u64,
        planner: &Planner,
        open_calls: impl FnOnce() -> FxHashSet<u32>,
    ) {
        let has_passed = |time| time <= Instant::now();
        let is_due = self
            .modules
            .iter()
            .any(|module| module.is_behind(wanted_version))
            || self.recheck_at.is_some_and(has_passed);
        if !is_due || !self.retry_at.is_none_or(has_passed) {
            return;
        }
        if let Err(error) = self.switch(pid, planner, open_calls) {
            self.retry_at = Some(Instant::now() + RETRY_DELAY);
            if !is_gone(pid) {
                let text = format!(
                    "A process's functions were not patched or restored when due: {}",
                    ptrace::explain(&error)
                );
                planner.add_gap(Gap::new("patches_not_switched", text));
            }
        }
    }

    /// Brings the code in line with what is wanted. `open_calls` gives the probe ids of the functions that
    /// are running, which stay patched through a pause so that their exits are seen.
    pub fn switch(
        &mut self,
        pid: u32,
        planner: &Planner,
        open_calls: impl FnOnce() -> FxHashSet<u32>,
    ) -> io::Result<()> {
        let wanted = planner.wanted();
        let open_calls = if wanted.is_paused {
            open_calls()
        } else {
            FxHashSet::default()
        };
        self.recheck_at = (!open_calls.is_empty()).then(|| Instant::now() + RETRY_DELAY);

        let mut goals = Vec::new();
        for (index, module) in self
            .modules
            .iter_mut()
            .enumerate()
            .filter(|(_, module)| module.can_switch())
        {
            let state = PatchState {
                version: wanted.version,
                is_patched: wanted.patches_of(&module.plan, &open_calls).into(),
            };
            if is_in_state(module, &state, pid)? {
                module.state = Some(state);
            } else {
                goals.push(Goal {
                    module: index,
                    state,
                });
            }
        }
        if goals.is_empty() {
            return Ok(());
        }

        // A process that has called `exec` is not stopped for the binaries that it had before.
        let mut memory = Memory::open(pid)?;
        let are_met = if goals
            .iter()
            .any(|goal| self.modules[goal.module].has_trampolines(&mut memory))
        {
            tracing::debug!(pid, modules = goals.len(), "switching patches");
            ptrace::with_threads_stopped(pid, &mut self.restarted_waits, |threads| {
                meet_goals(pid, &self.modules, &goals, threads)
            })?
        } else {
            vec![false; goals.len()]
        };
        // This goes backwards, so that a removal leaves the remaining indexes right.
        for (goal, is_met) in goals.into_iter().zip(are_met).rev() {
            if is_met {
                self.modules[goal.module].state = Some(goal.state);
                continue;
            }
            let given_up = self.modules.remove(goal.module);
            if given_up.is_loaded(pid) {
                planner.refuse(&given_up.plan.path, &FOREIGN_CODE);
            }
        }
        Ok(())
    }
}

fn is_in_state(module: &InstalledModule, goal: &PatchState, pid: u32) -> io::Result<bool> {
    if let Some(state) = &module.state {
        return Ok(state.is_patched == goal.is_patched);
    }
    let changes = module.changes_for(&goal.is_patched, &mut Memory::open(pid)?);
    Ok(changes.is_some_and(|changes| changes.iter().all(Option::is_none)))
}

/// Changes the code of a stopped process, and says of each goal whether it is met. The threads are moved
/// first, to places that are right both before and after the change.
fn meet_goals(
    pid: u32,
    modules: &[InstalledModule],
    goals: &[Goal],
    threads: &mut [Stopped],
) -> io::Result<Vec<bool>> {
    let mut memory = Memory::open(pid)?;
    let mut are_met = Vec::new();
    let mut planned: Vec<(&InstalledModule, Changes)> = Vec::new();
    for goal in goals {
        let module = &modules[goal.module];
        let changes = module.changes_for(&goal.state.is_patched, &mut memory);
        are_met.push(changes.is_some());
        planned.extend(changes.map(|changes| (module, changes)));
    }

    let safe_address = |pc| {
        planned.iter().find_map(|(module, changes)| {
            module
                .patches
                .resume_address(pc, |function| changes[function])
        })
    };
    let mut stack = vec![0; SEARCHED_STACK];
    for thread in threads {
        if let Some(pc) = safe_address(thread.context.pc()) {
            thread.move_to(pc)?;
        }
        let stack_start = thread.context.sp() & !7;
        let length = read_memory(thread.tid(), stack_start, &mut stack).unwrap_or(0);
        for (offset, interrupted_pc) in arch::saved_pcs(&stack[..length]) {
            if let Some(pc) = safe_address(interrupted_pc) {
                memory.write(stack_start + offset, &pc.to_le_bytes())?;
            }
        }
    }

    for (module, changes) in &planned {
        module.apply(changes, &mut memory)?;
    }
    memory.commit()?;
    Ok(are_met)
}

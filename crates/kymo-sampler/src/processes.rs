//! The profiled program's processes, as far as unwinding needs them: what code each has mapped where.

use std::collections::VecDeque;
use std::sync::Weak;

use rustc_hash::FxHashMap;

use crate::python;
use crate::stacks::address_space::AddressSpace;
use crate::stacks::modules::Modules;

/// How long a process's mappings are trusted, when the kernel does not report changes.
const MAPS_LIFETIME_NS: u64 = 50_000_000;
/// How long the mappings of a process are kept after its end or its `exec`.
const RETIRED_SPACE_NS: u64 = 2_000_000_000;

/// One live process.
#[derive(Default)]
pub struct Process {
    pub space: AddressSpace,
    pub live_threads: u32,
    /// The threads that it has ever had, which gives each new one its number.
    pub created_threads: u32,
    /// Set when records of its mappings may be missing: the time at which to read them from `/proc`.
    pub reload_at: Option<u64>,
    /// The interpreter that the readers of Python's frames have been told of.
    pub shared_python: Weak<python::Process>,
    /// The samples since the last `exec`, and how many of those lacked their outer frames.
    pub samples: u64,
    pub truncated_samples: u64,
}

/// The mappings that a process had until it ended or called `exec`.
struct RetiredSpace {
    pid: u32,
    until: u64,
    space: AddressSpace,
}

/// All processes, and the binaries that they share.
pub struct Processes {
    /// The live processes, by pid.
    pub live: FxHashMap<u32, Process>,
    /// The stacks of GPU launches come late, and may need these. The oldest is first.
    retired: VecDeque<RetiredSpace>,
    pub modules: Modules,
    /// Whether `/proc` is the only source of mappings, as perf is refused or paused.
    pub are_polled: bool,
}

impl Processes {
    pub fn new(modules: Modules, are_polled: bool) -> Self {
        Self {
            live: FxHashMap::default(),
            retired: VecDeque::new(),
            modules,
            are_polled,
        }
    }

    pub fn pids(&self) -> Vec<u32> {
        self.live.keys().copied().collect()
    }

    /// The process with this id, whose mappings are first read again if they cannot be trusted at `time`.
    pub fn current(&mut self, pid: u32, time: u64) -> &mut Process {
        let process = self.live.entry(pid).or_default();
        if process.reload_at.is_some_and(|due| due <= time) {
            process.space.reload(pid, &mut self.modules);
            process.reload_at = self.are_polled.then_some(time + MAPS_LIFETIME_NS);
        }
        process
    }

    /// The mappings that a process had at `time`, even if it has since ended or called `exec`.
    pub fn space_at(&mut self, pid: u32, time: u64) -> Option<&mut AddressSpace> {
        let was_current = |retired: &RetiredSpace| retired.pid == pid && retired.until >= time;
        if let Some(index) = self.retired.iter().position(was_current) {
            return Some(&mut self.retired[index].space);
        }
        if !self.live.contains_key(&pid) {
            return None;
        }
        Some(&mut self.current(pid, time).space)
    }

    /// Sets a process's mappings aside, as it has ended or called `exec`.
    pub fn retire_space(&mut self, pid: u32, time: u64) {
        let is_old = |retired: &mut RetiredSpace| retired.until + RETIRED_SPACE_NS < time;
        while self.retired.pop_front_if(is_old).is_some() {}
        if let Some(process) = self.live.get_mut(&pid) {
            process.samples = 0;
            process.truncated_samples = 0;
            let space = std::mem::take(&mut process.space).without_cache();
            self.retired.push_back(RetiredSpace {
                pid,
                until: time,
                space,
            });
        }
    }

    /// Has every process's mappings read again at their next use.
    pub fn distrust_mappings(&mut self) {
        for process in self.live.values_mut() {
            process.reload_at = Some(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_stack_gets_the_mappings_from_before_an_exec() {
        let mut processes = Processes::new(Modules::new(None, true), false);
        processes.current(7, 0).space.runs_python = true;
        processes.retire_space(7, 100);
        let mut ran_python_at = |time| processes.space_at(7, time).unwrap().runs_python;
        assert!(ran_python_at(90));
        assert!(!ran_python_at(110));
        assert!(processes.space_at(8, 90).is_none());
    }
}

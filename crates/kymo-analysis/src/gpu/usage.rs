//! Why a process's GPUs ran no kernel, from one sweep over the starts and ends of their work.

use std::collections::BTreeMap;

use kymo_store::*;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::aggregate::cache::Renaming;
use crate::{CallTree, MAX_PATHS, Recursion, StackTree};

/// Edges come a little out of order. So many wait for earlier ones.
const REORDERED: usize = 1 << 17;
/// A kernel as short as this takes about as long as its launch.
pub const SMALL_NS: u64 = 10_000;
/// Between two launches, a host that takes longer does more than launch.
const HOST_WORK_NS: u64 = 100_000;
/// Of a launch's time, this much is that of recording it. On H100 and H200 hosts it is 25 to 40%.
const RECORDING_PERCENT: u64 = 30;
/// Smaller copies say nothing of the link's rate.
const LARGE_COPY: u64 = 1 << 20;
const MOST_STACKS_A_GAP: usize = 4096;

/// What a GPU waits for.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Idle {
    Launch,
    Synchronisation,
    Copy,
    HostWork,
}

/// The sums of one process, whose devices count as one.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct GpuUse {
    /// By [`Idle`], from its first kernel to its last.
    pub idle_ns: [u64; 4],
    /// In which a kernel ran that does not communicate.
    pub computing_ns: u64,
    /// In which only kernels ran that do.
    pub exposed_ns: u64,
    /// How many kernels are small.
    pub small_kernels: u64,
    /// How much of the idle time an unprofiled run would not have, by estimate.
    pub recording_ns: u64,
    /// The time of small kernels, and that of waiting for their launches in an unprofiled run.
    pub small_ns: u64,
    /// The bytes of copies from or to pageable memory, and their time with that of their calls.
    pub pageable: [u64; 2],
    /// How much of that time no kernel ran in.
    pub pageable_exposed_ns: u64,
    /// The bytes and the time of other large copies between host and device.
    pub pinned: [u64; 2],
}

#[derive(Serialize, Deserialize)]
pub struct GpuUses {
    pub by_process: BTreeMap<ProcessId, GpuUse>,
    /// What the launching threads did during [`Idle::HostWork`].
    pub host_work: CallTree,
}

impl GpuUses {
    pub fn absorb(&mut self, other: Self, ids: &Renaming) {
        self.by_process.extend(
            other
                .by_process
                .into_iter()
                .map(|(id, it)| (ids.process(id), it)),
        );
        self.host_work.absorb(other.host_work, ids.names);
    }
}

/// What can be under way.
#[derive(Clone, Copy, PartialEq)]
enum Activity {
    Kernel,
    Collective,
    Copy,
    Pageable,
    Launch,
    /// A call that waits, allocates or frees.
    Stall,
    /// Nothing is known of the GPU, so it does not count as idle.
    Unrecorded,
}

#[derive(Clone, Copy)]
enum Change {
    /// With its thread, and whether it is small.
    Start(Activity, Option<ThreadId>, bool),
    End(Activity),
    Seen(Sighting),
}

#[derive(Clone, Copy)]
struct Sighting {
    thread: ThreadId,
    stack: Stack,
    micros: u32,
    is_running: bool,
}

/// The time since a process's last kernel.
#[derive(Default)]
struct Gap {
    copying: u64,
    launching: u64,
    stalled: u64,
    outside_calls: u64,
    follows_stall: bool,
    /// The thread that has launched that kernel.
    last_launcher: Option<ThreadId>,
    stacks: Vec<Sighting>,
}

#[derive(Default)]
struct Sweep {
    time: u64,
    /// By [`Activity`].
    under_way: [u32; 7],
    /// `None` until its first kernel.
    gap: Option<Gap>,
    sums: GpuUse,
}

pub struct GpuSweeper<'a> {
    run: &'a Run,
    has_kernels: bool,
    /// By name, once it has been needed.
    activities: Vec<Option<Activity>>,
    edges: Vec<(u64, ProcessId, Change)>,
    /// The times of recent calls that copy.
    copy_calls: FxHashMap<(ProcessId, u64), [u64; 2]>,
    sweeps: BTreeMap<ProcessId, Sweep>,
    host_work: StackTree<'a>,
}

impl<'a> GpuSweeper<'a> {
    pub fn new(run: &'a Run) -> Self {
        let (edges, copy_calls, sweeps) = Default::default();
        let has_kernels = run
            .names
            .iter()
            .any(|it| Category::KERNELS.contains(&it.category));
        let host_work = StackTree::new(&run.stacks, Recursion::Merged, MAX_PATHS);
        Self {
            run,
            has_kernels,
            activities: vec![None; run.names.len()],
            edges,
            copy_calls,
            sweeps,
            host_work,
        }
    }

    fn activity(&mut self, it: &GpuEvent) -> Activity {
        let name = self.run.text(it.name);
        *self.activities[it.name.index()].get_or_insert_with(|| match it.work {
            Work::Dispatch(_) if is_collective_kernel(name) => Activity::Collective,
            Work::Dispatch(_) => Activity::Kernel,
            Work::Call
                if ["Synchronize", "alloc", "Alloc", "Free"]
                    .iter()
                    .any(|it| name.contains(it)) =>
            {
                Activity::Stall
            }
            Work::Call if !name.contains("Memcpy") => Activity::Launch,
            _ => Activity::Copy,
        })
    }

    pub fn add(&mut self, process: ProcessId, it: &GpuEvent) {
        if matches!(it.work, Work::Range(_)) && self.run.text(it.name) == UNRECORDED_GPU_WORK {
            self.add_span(process, Activity::Unrecorded, None, [it.start.0, it.end.0]);
        }
        if !self.has_kernels || it.work != Work::Call && it.stream().is_none() {
            return;
        }
        let (activity, times) = (self.activity(it), [it.start.0, it.end.0]);
        self.add_span(process, activity, it.origin.thread, times);
        match it.work {
            Work::Call if activity == Activity::Copy => {
                if self.copy_calls.len() > REORDERED {
                    self.copy_calls.clear();
                }
                self.copy_calls.insert((process, it.correlation), times);
            }
            Work::Copy(copy) => {
                let call = self.copy_calls.remove(&(process, it.correlation));
                let sums = &mut self.sweeps.entry(process).or_default().sums;
                if copy.is_pageable {
                    sums.pageable[0] = sums.pageable[0].saturating_add(copy.bytes);
                    call.into_iter()
                        .chain([times])
                        .for_each(|it| self.add_span(process, Activity::Pageable, None, it));
                } else if copy.bytes >= LARGE_COPY
                    && copy.source.is_some() != copy.destination.is_some()
                {
                    crate::ranks::messages::add(&mut sums.pinned, [copy.bytes, it.duration().0]);
                }
            }
            _ => {}
        }
    }

    fn add_span(
        &mut self,
        process: ProcessId,
        activity: Activity,
        thread: Option<ThreadId>,
        [start, end]: [u64; 2],
    ) {
        self.edges.push((
            start,
            process,
            Change::Start(activity, thread, end - start < SMALL_NS),
        ));
        self.edges.push((end, process, Change::End(activity)));
        if activity == Activity::Kernel && end - start < SMALL_NS {
            let sums = &mut self.sweeps.entry(process).or_default().sums;
            (sums.small_kernels, sums.small_ns) =
                (sums.small_kernels + 1, sums.small_ns + end - start);
        }
        self.sweep_if_full();
    }

    /// A sample, or the middle of a wait.
    pub fn add_stack(
        &mut self,
        thread: ThreadId,
        stack: Stack,
        [time, length]: [u64; 2],
        is_running: bool,
    ) {
        if self.has_kernels {
            let micros = u32::try_from(length.div_ceil(1000)).unwrap_or(u32::MAX);
            let seen = Change::Seen(Sighting {
                thread,
                stack,
                micros,
                is_running,
            });
            self.edges
                .push((time, self.run.threads[thread.index()].process, seen));
            self.sweep_if_full();
        }
    }

    fn sweep_if_full(&mut self) {
        if self.edges.len() >= 2 * REORDERED {
            self.sweep(REORDERED);
        }
    }

    fn sweep(&mut self, count: usize) {
        self.edges.sort_by_key(|it| it.0);
        for (time, process, change) in self.edges.drain(..count) {
            let sweep = self.sweeps.entry(process).or_default();
            let elapsed = time.saturating_sub(sweep.time);
            // What is not recorded, or not read, is no idleness.
            let is_busy = sweep.is(Activity::Kernel) || sweep.is(Activity::Collective);
            sweep.pass(if is_busy {
                elapsed
            } else {
                self.run
                    .seen_between(Some(process), Nanos(sweep.time), Nanos(time))
                    .0
            });
            sweep.time += elapsed;
            sweep.apply(change, &mut self.host_work);
        }
    }

    pub fn finish(mut self) -> GpuUses {
        self.sweep(self.edges.len());
        let used = self.sweeps.into_iter().filter(|it| it.1.gap.is_some());
        GpuUses {
            by_process: used.map(|(id, it)| (id, it.sums)).collect(),
            host_work: self.host_work.finish(),
        }
    }
}

impl Sweep {
    fn is(&self, activity: Activity) -> bool {
        self.under_way[activity as usize] > 0
    }

    fn pass(&mut self, time: u64) {
        let [
            kernel,
            collective,
            copy,
            pageable,
            launch,
            stall,
            unrecorded,
        ] = self.under_way.map(|it| it > 0);
        self.sums.pageable[1] += if pageable { time } else { 0 };
        self.sums.pageable_exposed_ns += if pageable && !kernel { time } else { 0 };
        *match &mut self.gap {
            _ if kernel => &mut self.sums.computing_ns,
            _ if collective => &mut self.sums.exposed_ns,
            _ if unrecorded => return,
            None => return,
            Some(gap) if copy => &mut gap.copying,
            Some(gap) if launch => &mut gap.launching,
            Some(gap) if stall => &mut gap.stalled,
            Some(gap) => &mut gap.outside_calls,
        } += time;
    }

    fn apply(&mut self, change: Change, host_work: &mut StackTree) {
        let is_idle = !self.is(Activity::Kernel) && !self.is(Activity::Collective);
        match change {
            Change::Start(activity, thread, is_small) => {
                self.under_way[activity as usize] += 1;
                if matches!(activity, Activity::Kernel | Activity::Collective)
                    && let Some(gap) = self.gap.replace(Gap {
                        last_launcher: thread,
                        ..Gap::default()
                    })
                {
                    self.close(gap, thread, is_small, host_work);
                }
            }
            Change::End(activity) => {
                self.under_way[activity as usize] =
                    self.under_way[activity as usize].saturating_sub(1);
                self.gap
                    .iter_mut()
                    .for_each(|it| it.follows_stall |= is_idle && activity == Activity::Stall);
            }
            Change::Seen(sighting) => {
                if let Some(gap) = self
                    .gap
                    .as_mut()
                    .filter(|it| is_idle && it.stacks.len() < MOST_STACKS_A_GAP)
                {
                    gap.stacks.push(sighting);
                }
            }
        }
    }

    /// `thread` has launched the kernel that ends it.
    fn close(
        &mut self,
        mut gap: Gap,
        thread: Option<ThreadId>,
        is_small: bool,
        host_work: &mut StackTree,
    ) {
        let recording = gap.launching * RECORDING_PERCENT / 100;
        self.sums.recording_ns += recording;
        let idle = &mut self.sums.idle_ns;
        let around = if gap.follows_stall {
            Idle::Synchronisation
        } else {
            Idle::Launch
        };
        let is_host_work = gap.outside_calls >= HOST_WORK_NS;
        idle[Idle::Copy as usize] += gap.copying;
        idle[Idle::Synchronisation as usize] += gap.stalled;
        idle[around as usize] += gap.launching;
        idle[if is_host_work { Idle::HostWork } else { around } as usize] += gap.outside_calls;
        if is_host_work {
            // Where one thread takes over from another, as autograd's does, it has only waited for that.
            let launchers = [gap.last_launcher, thread];
            gap.stacks.retain(|it| {
                launchers.contains(&Some(it.thread))
                    && (it.is_running || gap.last_launcher == thread)
            });
            let all: f64 = gap.stacks.iter().map(|it| f64::from(it.micros)).sum();
            for Sighting { stack, micros, .. } in gap.stacks {
                host_work.add(
                    stack,
                    (gap.outside_calls as f64 * f64::from(micros) / all) as u64,
                );
            }
        } else if is_small && !gap.follows_stall {
            self.sums.small_ns += gap.launching - recording + gap.outside_calls;
        }
    }
}

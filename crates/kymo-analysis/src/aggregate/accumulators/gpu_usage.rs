//! Measures how busy each process kept its GPUs, and why they were idle.
//!
//! This file turns GPU events and the stacks of host threads into *edges*, which are the starts and
//! ends of activities, and puts them in order of time. `gpu_idle.rs` has the state machine that they
//! are then swept through, one for each process.

use std::collections::BTreeMap;

use kymo_store::{
    Category, GpuEvent, Nanos, Origin, ProcessId, Run, Sample, Stack, StateSpan, ThreadId,
    ThreadState, TimeRange, Transfer, UNRECORDED_GPU_WORK, Work, is_collective_kernel,
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::gpu_history::GpuHistory;
use super::gpu_idle::{Activity, Change, HostStack, ProcessGpuUsage, SMALL_KERNEL, Sweep};
use crate::aggregate::accumulator::{Accumulator, ProcessGpuEvent};
use crate::aggregate::call_tree::{CallTree, MAX_PATHS};
use crate::aggregate::stack_tree::{Recursion, StackTree};
use crate::id_map::IdMap;
use crate::stacks::site_reader::KnownSite;

/// Edges come a little out of order. This many are held back, so that earlier ones can pass them.
const REORDER_DEPTH: usize = 1 << 17;
/// Smaller copies say nothing of the rate of the link between host and device.
const LARGE_COPY_BYTES: u64 = 1 << 20;
/// Parts of the names of the calls that wait for the GPU, allocate or free.
const STALLING_CALLS: [&str; 4] = ["Synchronize", "alloc", "Alloc", "Free"];

/// How the processes of a run used their GPUs.
#[derive(Serialize, Deserialize)]
pub struct GpuUsage {
    /// The sums of each process that has run a kernel, over time.
    pub(crate) by_process: BTreeMap<ProcessId, GpuHistory>,
    /// What the launching threads did while their GPUs waited for work on the host, in nanoseconds.
    pub host_work: CallTree,
}

/// How the time of GPUs is spent, from their first work to their last.
#[derive(Clone, Copy, Debug, Default)]
pub struct GpuTime {
    /// The time in which a kernel ran that does not communicate.
    pub compute_ns: u64,
    /// The time in which only kernels ran that do communicate.
    pub exposed_communication_ns: u64,
    /// The time in which only copies ran.
    pub exposed_copy_ns: u64,
    /// The rest.
    pub idle_ns: u64,
}

impl GpuUsage {
    /// The sums of each process during `range`.
    pub(crate) fn during(
        &self,
        range: TimeRange,
    ) -> impl Iterator<Item = (ProcessId, ProcessGpuUsage)> {
        let histories = self.by_process.iter();
        histories.map(move |(process, history)| (*process, history.during(range)))
    }

    /// The mean over the processes that have run a kernel, if any has.
    pub fn mean_time(&self, run: &Run) -> Option<GpuTime> {
        let count = self.by_process.len() as u64;
        let mut mean = GpuTime::default();
        for (&process, history) in &self.by_process {
            let (time, sums) = (history.time(), history.total());
            let busy_ns = sums.computing_ns + sums.exposed_ns + sums.exposed_copy_ns;
            let whole_ns = run.seen_between(Some(process), time.from, time.to).0;
            mean.compute_ns += sums.computing_ns / count;
            mean.exposed_communication_ns += sums.exposed_ns / count;
            mean.exposed_copy_ns += sums.exposed_copy_ns / count;
            mean.idle_ns += whole_ns.saturating_sub(busy_ns + sums.unrecorded_ns) / count;
        }
        (count > 0).then_some(mean)
    }
}

struct Edge {
    time: Nanos,
    process: ProcessId,
    change: Change,
}

/// The accumulator of [`GpuUsage`].
pub struct GpuSweeper<'a> {
    run: &'a Run,
    has_kernels: bool,
    /// The activity of each name, once it has been needed.
    activities: Vec<Option<Activity>>,
    /// The edges that have not been swept yet.
    edges: Vec<Edge>,
    /// The times of recent calls that copy, by the number that they share with their copies.
    copy_calls: FxHashMap<(ProcessId, u64), TimeRange>,
    sweeps: BTreeMap<ProcessId, Sweep>,
    histories: BTreeMap<ProcessId, GpuHistory>,
    host_work: StackTree<'a>,
}

/// What a kernel, a copy or a call on the host counts as.
fn classify(work: Work, name: &str) -> Activity {
    match work {
        Work::Dispatch(_) if is_collective_kernel(name) => Activity::Collective,
        Work::Dispatch(_) => Activity::Kernel,
        Work::Call if STALLING_CALLS.iter().any(|part| name.contains(part)) => Activity::Stall,
        Work::Call if !name.contains("Memcpy") => Activity::Launch,
        Work::Call => Activity::CopyCall,
        _ => Activity::Copy,
    }
}

fn time_of(event: &GpuEvent) -> TimeRange {
    TimeRange {
        from: event.start,
        to: event.end,
    }
}

impl GpuSweeper<'_> {
    fn sums_of(&mut self, process: ProcessId) -> &mut ProcessGpuUsage {
        &mut self.sweeps.entry(process).or_default().sums
    }

    fn add_activity(
        &mut self,
        process: ProcessId,
        activity: Activity,
        origin: Origin,
        time: TimeRange,
    ) {
        let duration = time.to - time.from;
        // The kernels of a graph have no launches of their own.
        let is_small =
            activity == Activity::Kernel && duration < SMALL_KERNEL && origin.node.is_none();
        self.edges.push(Edge {
            time: time.from,
            process,
            change: Change::Start {
                activity,
                thread: origin.thread,
                small: is_small.then_some(duration),
            },
        });
        self.edges.push(Edge {
            time: time.to,
            process,
            change: Change::End(activity),
        });
        self.sweep_if_full();
    }

    fn add_copy(&mut self, process: ProcessId, event: &GpuEvent, copy: Transfer) {
        let call = self.copy_calls.remove(&(process, event.correlation));
        let sums = self.sums_of(process);
        let crosses_the_link = copy.source.is_some() != copy.destination.is_some();
        if copy.is_pageable {
            sums.pageable.bytes = sums.pageable.bytes.saturating_add(copy.bytes);
            // The driver stages pageable memory inside the call, so that is a part of the copy.
            if let Some(call) = call {
                self.add_activity(process, Activity::PageableCopy, Origin::default(), call);
            }
            self.add_activity(
                process,
                Activity::PageableCopy,
                Origin::default(),
                time_of(event),
            );
        } else if crosses_the_link && copy.bytes >= LARGE_COPY_BYTES {
            sums.pinned.bytes = sums.pinned.bytes.saturating_add(copy.bytes);
            sums.pinned.duration_ns = sums.pinned.duration_ns.saturating_add(event.duration().0);
        }
    }

    /// Notes where a thread was at `time`, which stands for `length_ns` of its time in `state`.
    fn add_stack(
        &mut self,
        thread: ThreadId,
        stack: Stack,
        time: Nanos,
        length_ns: u64,
        state: ThreadState,
    ) {
        if !self.has_kernels {
            return;
        }
        let seen = HostStack {
            thread,
            stack,
            micros: u32::try_from(length_ns.div_ceil(1000)).unwrap_or(u32::MAX),
            is_running: state == ThreadState::Running,
        };
        self.edges.push(Edge {
            time,
            process: self.run.threads[thread.index()].process,
            change: Change::Seen(seen),
        });
        self.sweep_if_full();
    }

    fn sweep_if_full(&mut self) {
        if self.edges.len() >= 2 * REORDER_DEPTH {
            self.sweep(REORDER_DEPTH);
        }
    }

    /// Applies the earliest `count` edges.
    fn sweep(&mut self, count: usize) {
        self.edges.sort_by_key(|edge| edge.time);
        for Edge {
            time,
            process,
            change,
        } in self.edges.drain(..count)
        {
            let sweep = self.sweeps.entry(process).or_default();
            let elapsed = if sweep.is_busy() {
                time.saturating_sub(sweep.time)
            } else {
                // A time that was not recorded, or not read, is no idleness.
                self.run.seen_between(Some(process), sweep.time, time)
            };
            sweep.pass(elapsed.0);
            sweep.time = sweep.time.max(time);
            sweep.apply(change, &mut self.host_work);
            if change.is_on_the_gpu() {
                let history = self.histories.entry(process).or_default();
                history.add(sweep.time, &sweep.sums);
            }
        }
    }
}

impl<'a> Accumulator<'a> for GpuSweeper<'a> {
    type Output = GpuUsage;

    fn new(run: &'a Run) -> Self {
        Self {
            run,
            has_kernels: run
                .names
                .iter()
                .any(|name| Category::KERNELS.contains(&name.category)),
            activities: vec![None; run.names.len()],
            edges: Vec::new(),
            copy_calls: FxHashMap::default(),
            sweeps: BTreeMap::new(),
            histories: BTreeMap::new(),
            host_work: StackTree::new(&run.stacks, Recursion::Merged, MAX_PATHS),
        }
    }

    fn sample(&mut self, sample: &Sample, _: KnownSite) {
        self.add_stack(
            sample.thread,
            sample.stack,
            sample.time,
            sample.weight,
            ThreadState::Running,
        );
    }

    fn span(&mut self, span: &StateSpan, _: Option<KnownSite>) {
        if let (ThreadState::Blocked, Some(stack)) = (span.state, span.stack) {
            let middle = Nanos(span.start.0.midpoint(span.end.0));
            self.add_stack(
                span.thread,
                stack,
                middle,
                (span.end - span.start).0,
                ThreadState::Blocked,
            );
        }
    }

    fn gpu(&mut self, gpu: &ProcessGpuEvent) {
        let ProcessGpuEvent { process, event, .. } = *gpu;
        let name = self.run.text(event.name);
        if matches!(event.work, Work::Range(_)) && name == UNRECORDED_GPU_WORK {
            self.add_activity(
                process,
                Activity::Unrecorded,
                Origin::default(),
                time_of(event),
            );
        }
        let is_call_or_work = event.work == Work::Call || event.stream().is_some();
        if !self.has_kernels || !is_call_or_work {
            return;
        }
        let activity =
            *self.activities[event.name.index()].get_or_insert_with(|| classify(event.work, name));
        self.add_activity(process, activity, event.origin, time_of(event));
        match event.work {
            Work::Call if activity == Activity::CopyCall => {
                // Calls whose copies never come must not pile up.
                if self.copy_calls.len() > REORDER_DEPTH {
                    self.copy_calls.clear();
                }
                self.copy_calls
                    .insert((process, event.correlation), time_of(event));
            }
            Work::Copy(copy) => self.add_copy(process, event, copy),
            _ => {}
        }
    }

    fn finish(mut self) -> GpuUsage {
        self.sweep(self.edges.len());
        for (process, sweep) in self.sweeps {
            if !sweep.has_run_a_kernel() {
                self.histories.remove(&process);
            }
        }
        GpuUsage {
            by_process: self.histories,
            host_work: self.host_work.finish(),
        }
    }

    fn merge(into: &mut GpuUsage, other: GpuUsage, ids: &IdMap) {
        for (process, history) in other.by_process {
            into.by_process
                .insert(ids.process(process), history.translated(ids));
        }
        into.host_work.merge(other.host_work, ids);
    }
}

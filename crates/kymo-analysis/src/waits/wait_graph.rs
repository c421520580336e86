//! Says who waited when, and who has ended each wait. The critical path is traced through this.
//!
//! Linux does not tell an unprivileged user who wakes whom. A join, a child process's end, a message
//! and a stream's work each name the other side. For any other wait, it is taken to be the thread
//! that has itself waited the least meanwhile.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use kymo_store::{Nanos, ProcessId, Run, Thread, ThreadId, TimeRange, TimeRangeSet};
use rustc_hash::FxHashMap;

use crate::aggregate::accumulators::Summary;
use crate::aggregate::accumulators::wait_intervals::{Interval, StreamWork, Wait};
use crate::aggregate::wait_class::WaitClass;

/// How far the recorded end of a thread or a process may be from the waking that it causes.
pub const WAKE_SLACK: Nanos = Nanos::from_millis(5);
/// Only so many of a process's threads are asked whether they have ended a wait.
const MAX_CANDIDATES: usize = 256;

#[derive(Default)]
struct ThreadWaits {
    /// The thread's waits, in order. None overlaps another.
    waits: Vec<Wait>,
    /// The time in which the thread was not holding anyone up.
    excused: TimeRangeSet,
    /// Whether the thread ever waits for another thread or rank.
    is_cooperating: bool,
}

#[derive(Clone, Default)]
struct ProcessNode {
    parent: Option<ProcessId>,
    /// The main thread, or any other if that was not recorded.
    main: Option<ThreadId>,
    /// The threads, in order of their ends.
    threads: Vec<ThreadId>,
    /// The threads that have run the longest, which may have ended the waits of the others.
    busiest_threads: Vec<ThreadId>,
    /// The main threads of the child processes, in order of their ends.
    children: Vec<ThreadId>,
    /// The work on the process's GPU streams, in order of its ends.
    work: Vec<StreamWork>,
}

/// The waits of a run, indexed for the search for their wakers.
pub struct WaitGraph<'a> {
    run: &'a Run,
    /// The time that was read.
    pub extent: TimeRange,
    threads: Vec<ThreadWaits>,
    processes: Vec<ProcessNode>,
    /// For each job and rank, the first thread that communicates.
    communicating: BTreeMap<(u64, u32), ThreadId>,
}

/// Building the graph.
impl<'a> WaitGraph<'a> {
    pub fn new(run: &'a Run, summary: &Summary) -> Self {
        let mut graph = Self {
            run,
            extent: summary.extent(run),
            threads: run.threads.iter().map(|_| ThreadWaits::default()).collect(),
            processes: vec![ProcessNode::default(); run.processes.len()],
            communicating: BTreeMap::new(),
        };
        graph.add_intervals(&summary.intervals.all);
        graph.link_processes();
        graph.list_threads(summary);
        graph
    }

    fn add_intervals(&mut self, intervals: &[Interval]) {
        let mut waits = Vec::new();
        for interval in intervals {
            match *interval {
                Interval::Wait(wait) => waits.push(wait),
                Interval::Work(work) => self.processes[work.stream.process.index()].work.push(work),
            }
        }
        for process in &mut self.processes {
            process
                .work
                .sort_unstable_by_key(|work| (work.end, work.start, work.stream));
        }
        // An outer wait comes before those inside it, which are then dropped.
        waits.sort_unstable_by_key(|wait| (wait.start, Reverse(wait.end), wait.thread, wait.class));
        for wait in waits {
            self.add_wait(wait);
        }
        for thread in &mut self.threads {
            // A thread that others wait for is at fault for its sleeps too.
            let excuses = thread
                .waits
                .iter()
                .filter(|wait| wait.class != WaitClass::Outside || !thread.is_cooperating);
            thread.excused = TimeRangeSet::new(
                excuses
                    .map(|wait| TimeRange {
                        from: wait.start,
                        to: wait.end,
                    })
                    .collect(),
            );
        }
    }

    fn add_wait(&mut self, wait: Wait) {
        let process = self.run.process_of(wait.thread);
        if let (WaitClass::Peer, Some(rank)) = (wait.class, process.rank) {
            self.communicating
                .entry((process.job, rank))
                .or_insert(wait.thread);
        }
        let thread = &mut self.threads[wait.thread.index()];
        thread.is_cooperating |= wait.class.is_cooperative();
        if thread
            .waits
            .last()
            .is_none_or(|last| last.end <= wait.start)
        {
            thread.waits.push(wait);
        }
    }

    fn link_processes(&mut self) {
        let processes = || ProcessId::enumerate(&self.run.processes);
        let by_pid: FxHashMap<_, _> = processes()
            .map(|(id, process)| ((process.host, process.pid), id))
            .collect();
        for (id, process) in processes() {
            let parent = by_pid.get(&(process.host, process.parent_pid)).copied();
            // A later process with that pid is another one, and could close a circle.
            self.processes[id.index()].parent = parent.filter(|parent| *parent < id);
        }
    }

    fn list_threads(&mut self, summary: &Summary) {
        let run = self.run;
        let mut by_end: Vec<_> = ThreadId::enumerate(&run.threads)
            .filter(|(_, thread)| thread.name != Thread::OWN)
            .collect();
        by_end.sort_by_key(|(id, _)| self.lifetime(*id).to);
        for (id, thread) in by_end {
            let process = &mut self.processes[thread.process.index()];
            process.threads.push(id);
            if run.is_main(thread) || process.main.is_none() {
                process.main = Some(id);
            }
            if let Some(parent) = process.parent
                && run.is_main(thread)
            {
                self.processes[parent.index()].children.push(id);
            }
        }
        for process in &mut self.processes {
            let mut busiest = process.threads.clone();
            busiest.sort_by_key(|id| Reverse(summary.profile.threads[id.index()].running_ns));
            busiest.truncate(MAX_CANDIDATES);
            process.busiest_threads = busiest;
        }
    }
}

/// Questions to the graph.
impl WaitGraph<'_> {
    fn process_of(&self, thread: ThreadId) -> &ProcessNode {
        &self.processes[self.run.threads[thread.index()].process.index()]
    }

    /// The time from a thread's start to its end, within the time that was read.
    pub fn lifetime(&self, id: ThreadId) -> TimeRange {
        let thread = &self.run.threads[id.index()];
        let end = thread.end.or(self.run.process_of(id).end);
        TimeRange {
            from: thread.start.max(self.extent.from),
            to: end.unwrap_or(Nanos::MAX).min(self.extent.to),
        }
    }

    /// The main thread on which the critical path ends. Ranks come before other processes, as a
    /// launcher outlives its ranks and does not wait for them in a way that shows.
    pub fn last_thread(&self) -> Option<ThreadId> {
        let mains = self.processes.iter().filter_map(|process| process.main);
        let alive = mains.filter(|id| self.lifetime(*id).from < self.lifetime(*id).to);
        alive.max_by_key(|&id| {
            let is_rank = self.run.process_of(id).rank.is_some();
            (is_rank, self.lifetime(id).to, Reverse(id))
        })
    }

    /// The last wait of `thread` that began `before` a time.
    pub fn last_wait(&self, thread: ThreadId, before: Nanos) -> Option<Wait> {
        let waits = &self.threads[thread.index()].waits;
        let earlier = &waits[..waits.partition_point(|wait| wait.start < before)];
        earlier.last().copied()
    }

    /// The thread that is taken to have started `thread`: the main thread of its process, or for
    /// that one, the main thread of the parent process.
    pub fn creator(&self, thread: ThreadId) -> Option<ThreadId> {
        let process = self.process_of(thread);
        match process.main {
            Some(main) if main != thread => Some(main),
            _ => self.processes[process.parent?.index()].main,
        }
    }

    /// The work that has ended last between `from` and `to`, on the streams of a thread's process.
    pub fn last_work(&self, thread: ThreadId, from: Nanos, to: Nanos) -> Option<StreamWork> {
        let all = &self.process_of(thread).work;
        let last = *all[..all.partition_point(|work| work.end <= to)].last()?;
        (last.end > from && last.start < to).then_some(last)
    }

    /// The thread that has most likely ended `wait`.
    pub fn waker(&self, wait: Wait) -> Option<ThreadId> {
        let process = self.process_of(wait.thread);
        match wait.class {
            WaitClass::Peer => self.waking_rank(wait),
            WaitClass::Join => {
                // On a busy machine, the joiner may get a CPU long after the other's end.
                let slack = WAKE_SLACK + wait.duration();
                self.ended_with(wait, &process.threads, slack)
                    .or_else(|| self.waking_thread(wait))
            }
            WaitClass::Lock | WaitClass::Barrier | WaitClass::Signal => self.waking_thread(wait),
            WaitClass::Gpu | WaitClass::Outside => {
                self.ended_with(wait, &process.children, WAKE_SLACK)
            }
        }
    }

    /// The sender of the message that ended `wait`, or else the rank that worked the most during it.
    fn waking_rank(&self, wait: Wait) -> Option<ThreadId> {
        let job = self.run.process_of(wait.thread).job;
        if let Some(rank) = wait.sender {
            let sender = *self.communicating.get(&(job, rank))?;
            return (sender != wait.thread).then_some(sender);
        }
        let ranks = self.communicating.range((job, 0)..=(job, u32::MAX));
        let threads = ranks.map(|(_, thread)| *thread);
        threads
            .filter(|thread| self.could_end(*thread, wait))
            .max_by_key(|thread| self.work_during(*thread, wait))
    }

    /// The thread of the same process that worked the most during `wait`. One that never waits for
    /// others has a job of its own, and is the last choice.
    fn waking_thread(&self, wait: Wait) -> Option<ThreadId> {
        let threads = self.process_of(wait.thread).busiest_threads.iter().copied();
        threads
            .filter(|thread| self.could_end(*thread, wait))
            .max_by_key(|&thread| {
                let is_cooperating = self.threads[thread.index()].is_cooperating;
                (is_cooperating, self.work_during(thread, wait))
            })
    }

    /// Whether `thread` is another one, and has worked for over a quarter of `wait`.
    fn could_end(&self, thread: ThreadId, wait: Wait) -> bool {
        thread != wait.thread && self.work_during(thread, wait) > wait.duration() / 4
    }

    fn work_during(&self, thread: ThreadId, wait: Wait) -> Nanos {
        let lifetime = self.lifetime(thread);
        let from = lifetime.from.max(wait.start);
        let to = lifetime.to.min(wait.end);
        to.saturating_sub(from) - self.threads[thread.index()].excused.overlap(from, to)
    }

    /// The one of `threads`, which are in order of their ends, that has ended nearest to the end of
    /// `wait` and within `slack` of it.
    fn ended_with(&self, wait: Wait, threads: &[ThreadId], slack: Nanos) -> Option<ThreadId> {
        let first_after = threads.partition_point(|id| self.lifetime(*id).to < wait.end);
        let neighbours =
            &threads[first_after.saturating_sub(1)..threads.len().min(first_after + 1)];
        let distance = |id: &ThreadId| self.lifetime(*id).to.abs_diff(wait.end);
        let is_plausible = |id: &ThreadId| {
            *id != wait.thread && distance(id) < slack && self.lifetime(*id).from < wait.end
        };
        neighbours
            .iter()
            .copied()
            .filter(is_plausible)
            .min_by_key(distance)
    }
}

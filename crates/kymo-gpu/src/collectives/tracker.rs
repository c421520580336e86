//! Stores the calls of a GPU communication library, and ties each to the kernels that carry it out.
//!
//! A vendor's decoder [defines](CollectiveTracker::define) communicators, and tells when a thread
//! [enters](CollectiveTracker::enter) and [leaves](CollectiveTracker::leave) the library. Calls that
//! are launched together are a *batch*: a single call, or all those of a group, which the outermost
//! `ncclGroupEnd` launches. A kernel finds its batch in one of three ways.
//!
//! - Usually, its launch lies within the call that launches the batch.
//! - For a non-blocking communicator, a helper thread launches it before the next call on that.
//! - In a CUDA graph, its node was made within the call that launches the batch.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use kymo_store::{
    Collective, CollectiveEvent, CollectiveStream, Communicator, CommunicatorHandle, Gap, GpuEvent,
    NameId, Nanos, PartWriter, ProcessId, Stage, SyncChannel, SyncPointSelector, ThreadId,
    TimeRange, Work, fingerprint,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::calls::LibraryCall;
use super::numbering::{Membership, SyncPoint};
use crate::bounded::insert_bounded;

/// How many of a thread's batches are remembered: far more than a stream's queue holds.
const MAX_LAUNCHES: usize = 1 << 15;
/// How many of a thread's batches are searched for one that a helper thread may yet launch.
const MAX_PENDING: usize = 64;
/// How many flushes a helper thread's kernel waits for those that were launched before it.
const MAX_AGE: u32 = 50;
/// How many nodes of graphs are remembered.
const MAX_NODES: usize = 1 << 18;
/// How many calls are kept of one group. A program may start a group and never end it.
const MAX_GROUPED: usize = 1 << 18;
/// The end of a launch whose call has not returned yet.
const NOT_RETURNED: Nanos = Nanos::MAX;

/// How a kernel came to run.
pub enum Launched {
    /// A call of the runtime launched it, which began on this thread at this time.
    Directly { thread: ThreadId, time: Nanos },
    /// It is a replay of the graph's node with this id.
    AsNode(u64),
}

/// Calls that are launched together.
struct Batch {
    /// Empty for a group over several communicators. Each gets kernels, and nothing says which.
    calls: Vec<Collective>,
    /// The clock sync point that the batch's first kernel is, if it is one.
    sync_point: Option<SyncPoint>,
    has_kernel: AtomicBool,
}

impl Batch {
    fn communicator(&self) -> Option<CommunicatorHandle> {
        Some(self.calls.first()?.communicator)
    }

    /// Notes that a kernel carries the batch, and returns whether it is the first to do so.
    fn claim(&self) -> bool {
        !self.has_kernel.swap(true, Relaxed)
    }

    fn is_claimed(&self) -> bool {
        self.has_kernel.load(Relaxed)
    }
}

/// The time in which a thread was in the call that launches a batch.
struct BatchLaunch {
    start: Nanos,
    end: Nanos,
    batch: Arc<Batch>,
}

impl BatchLaunch {
    /// Gives the batch one more kernel.
    fn assign_kernel(&self) -> Assignment {
        let is_first = self.batch.claim();
        Assignment {
            batch: self.batch.clone(),
            replay: 0,
            sync_point: self.batch.sync_point.filter(|_| is_first),
        }
    }
}

/// What a kernel has turned out to carry.
struct Assignment {
    batch: Arc<Batch>,
    /// Which replay of a graph the kernel is, counted from 1, or zero outside graphs.
    replay: u64,
    sync_point: Option<SyncPoint>,
}

/// A thread that calls the library.
#[derive(Default)]
struct CallingThread {
    /// How many of the library's functions the thread is in. Only the outermost is the program's.
    call_depth: u32,
    group_depth: u32,
    /// The calls that have been made and not launched.
    grouped: Vec<Collective>,
    /// The recent launches, in the order of time.
    launches: VecDeque<BatchLaunch>,
}

impl CallingThread {
    /// The thread's launches that had begun by `time`, the latest first.
    fn launches_begun_by(&self, time: Nanos) -> impl Iterator<Item = &BatchLaunch> {
        let begun = self.launches.partition_point(|launch| launch.start <= time);
        self.launches.range(..begun).rev()
    }

    /// Makes a batch of the calls so far, of which there is at least one, as launched from `time` on.
    fn launch_batch(
        &mut self,
        time: Nanos,
        memberships: &FxHashMap<CommunicatorHandle, Membership>,
    ) {
        let mut calls = std::mem::take(&mut self.grouped);
        let communicator = calls[0].communicator;
        if calls.iter().any(|call| call.communicator != communicator) {
            calls.clear();
        }
        let membership = memberships.get(&communicator);
        let batch = Batch {
            sync_point: membership.and_then(|membership| membership.sync_point(&calls)),
            calls,
            has_kernel: AtomicBool::new(false),
        };
        if self.launches.len() == MAX_LAUNCHES {
            self.launches.pop_front();
        }
        self.launches.push_back(BatchLaunch {
            start: time,
            end: NOT_RETURNED,
            batch: batch.into(),
        });
    }
}

/// A node that was added to a graph while a batch was being launched.
struct CapturedNode {
    batch: Arc<Batch>,
    replays: u64,
    /// Whether the node holds the batch's first kernel.
    is_first: bool,
}

/// A kernel that a helper thread has launched. It carries the latest batch before that, unless an
/// earlier batch on another communicator was still waiting to be launched.
struct HelperKernel {
    work: GpuEvent,
    assignment: Assignment,
    /// The earlier batches that could own this kernel, until kernels of their own come.
    other_candidates: Vec<Arc<Batch>>,
    /// How many flushes it has waited for.
    age: u32,
}

/// The collectives of one process.
pub struct CollectiveTracker {
    process: ProcessId,
    stream: CollectiveStream,
    memberships: FxHashMap<CommunicatorHandle, Membership>,
    threads: FxHashMap<ThreadId, CallingThread>,
    nodes: BTreeMap<u64, CapturedNode>,
    helper_kernels: Vec<HelperKernel>,
    /// The names of the library's own kernels. No others carry its calls.
    kernel_names: FxHashSet<NameId>,
    sync_points: SyncPointSelector,
    /// Whether replays may have gone uncounted, so that ranks may number them differently.
    has_missed_kernels: bool,
    /// How many of the library's kernels belong to no known call.
    unassigned_kernels: u64,
}

impl CollectiveTracker {
    pub fn new(process: ProcessId) -> Self {
        Self {
            process,
            stream: CollectiveStream::new(process),
            memberships: FxHashMap::default(),
            threads: FxHashMap::default(),
            nodes: BTreeMap::new(),
            helper_kernels: Vec::new(),
            kernel_names: FxHashSet::default(),
            sync_points: SyncPointSelector::default(),
            has_missed_kernels: false,
            unassigned_kernels: 0,
        }
    }

    /// What is known so far of the communicator behind `handle`.
    pub fn communicator(&self, handle: CommunicatorHandle) -> Option<Communicator> {
        Some(self.memberships.get(&handle)?.communicator)
    }

    /// Defines a communicator, or corrects its definition. Calls on other handles are ignored.
    pub fn define(
        &mut self,
        handle: CommunicatorHandle,
        communicator: Communicator,
        part: &mut PartWriter,
    ) {
        if self.communicator(handle) != Some(communicator) {
            self.memberships.entry(handle).or_default().communicator = communicator;
            part.communicator(self.process, handle, communicator);
        }
    }

    /// Learns from the `demangled` text of a kernel's name whether that is one of the library's.
    pub fn note_kernel_name(&mut self, name: NameId, demangled: &str) {
        if kymo_store::is_collective_kernel(demangled) {
            self.kernel_names.insert(name);
        }
    }

    /// Notes that a thread enters the library. Calls are numbered outside recording windows too.
    pub fn enter(
        &mut self,
        thread: ThreadId,
        time: Nanos,
        call: LibraryCall,
        part: &mut PartWriter,
    ) {
        let caller = self.threads.entry(thread).or_default();
        caller.call_depth += 1;
        if caller.call_depth > 1 {
            return;
        }
        match call {
            LibraryCall::Operation(call) => {
                let Some(membership) = self.memberships.get_mut(&call.communicator) else {
                    return;
                };
                let collective = membership.number(call);
                if part.gate().admits(time) {
                    let stage = Stage::Called { thread };
                    self.stream.push(
                        &CollectiveEvent {
                            collective,
                            stage,
                            start: time,
                            end: time,
                        },
                        part,
                    );
                }
                if caller.grouped.len() < MAX_GROUPED {
                    caller.grouped.push(collective);
                }
            }
            LibraryCall::GroupStart => caller.group_depth += 1,
            LibraryCall::GroupEnd => caller.group_depth = caller.group_depth.saturating_sub(1),
            LibraryCall::Other => {}
        }
        if caller.group_depth == 0 && !caller.grouped.is_empty() {
            caller.launch_batch(time, &self.memberships);
        }
    }

    /// Notes that a thread returns from the function that it entered last.
    pub fn leave(&mut self, thread: ThreadId, time: Nanos) {
        let Some(caller) = self.threads.get_mut(&thread) else {
            return;
        };
        caller.call_depth = caller.call_depth.saturating_sub(1);
        if caller.call_depth == 0
            && let Some(launch) = caller.launches.back_mut()
        {
            launch.end = launch.end.min(time);
        }
    }

    /// Notes that a thread has just added a node to a graph, as a captured launch does.
    pub fn add_node(&mut self, thread: ThreadId, id: u64) {
        if let Some(caller) = self.threads.get(&thread)
            && let Some(launch) = caller.launches.back()
            && launch.end == NOT_RETURNED
        {
            let node = CapturedNode {
                batch: launch.batch.clone(),
                replays: 0,
                is_first: false,
            };
            insert_bounded(&mut self.nodes, id, node, MAX_NODES);
        }
    }

    /// Notes that kernels have run unrecorded, for another reason than a recording window.
    pub fn note_missed_kernels(&mut self) {
        self.has_missed_kernels = true;
    }

    /// Takes recorded GPU work of any kind, and stores what the library's kernels have carried.
    pub fn add_work(&mut self, work: &GpuEvent, launched: Option<Launched>, part: &mut PartWriter) {
        if !self.kernel_names.contains(&work.name) {
            return;
        }
        let assignment = match launched {
            Some(Launched::Directly { thread, time }) => {
                let Some(caller) = self.threads.get(&thread) else {
                    self.hold_helper_kernel(work, time);
                    return;
                };
                let latest = caller.launches_begun_by(time).next();
                latest
                    .filter(|launch| time <= launch.end)
                    .map(BatchLaunch::assign_kernel)
            }
            Some(Launched::AsNode(id)) => self.assign_replay(id, part),
            None => None,
        };
        self.store_kernel(work, assignment, part);
    }

    /// Stores that a kernel has carried its calls, or counts it if those are not known.
    fn store_kernel(
        &mut self,
        work: &GpuEvent,
        assignment: Option<Assignment>,
        part: &mut PartWriter,
    ) {
        let Work::Dispatch(dispatch) = work.work else {
            return;
        };
        let Some(assignment) = assignment.filter(|assigned| !assigned.batch.calls.is_empty())
        else {
            self.unassigned_kernels += 1;
            return;
        };
        let stage = Stage::Ran {
            device: dispatch.device,
            correlation: work.correlation,
            replay: assignment.replay,
        };
        for &collective in &assignment.batch.calls {
            self.stream.push(
                &CollectiveEvent {
                    collective,
                    stage,
                    start: work.start,
                    end: work.end,
                },
                part,
            );
        }
        if let Some(SyncPoint { channel, number }) = assignment.sync_point {
            self.sync_points.add_numbered(
                channel,
                number,
                TimeRange {
                    from: work.start,
                    to: work.end,
                },
                part,
            );
        }
    }

    /// Holds back a kernel that was launched at `time` by a thread which never calls the library.
    fn hold_helper_kernel(&mut self, work: &GpuEvent, time: Nanos) {
        let recent = || {
            let callers = self.threads.values();
            callers.flat_map(|caller| caller.launches_begun_by(time).take(MAX_PENDING))
        };
        let Some(latest) = recent().max_by_key(|launch| launch.start) else {
            self.unassigned_kernels += 1;
            return;
        };
        let mut other_candidates = Vec::new();
        for BatchLaunch { batch, .. } in recent() {
            if batch.communicator() != latest.batch.communicator() && !batch.is_claimed() {
                other_candidates.push(batch.clone());
            }
        }
        let assignment = latest.assign_kernel();
        self.helper_kernels.push(HelperKernel {
            work: *work,
            assignment,
            other_candidates,
            age: 0,
        });
    }

    /// Stores the helpers' kernels that have only one candidate left, and gives up on old ones.
    fn release_helper_kernels(&mut self, max_age: u32, part: &mut PartWriter) {
        for mut kernel in std::mem::take(&mut self.helper_kernels) {
            kernel.other_candidates.retain(|batch| !batch.is_claimed());
            kernel.age += 1;
            if kernel.other_candidates.is_empty() {
                self.store_kernel(&kernel.work, Some(kernel.assignment), part);
            } else if kernel.age > max_age {
                self.store_kernel(&kernel.work, None, part);
            } else {
                self.helper_kernels.push(kernel);
            }
        }
    }

    /// Counts one more replay of the node with this id.
    fn assign_replay(&mut self, id: u64, part: &PartWriter) -> Option<Assignment> {
        let node = self.nodes.get_mut(&id)?;
        node.replays += 1;
        node.is_first |= node.batch.claim();
        // Ranks agree on a replay's number only if each has seen all of its replays.
        let has_seen_all = !self.has_missed_kernels && !part.gate().has_edges();
        let sync_point = match node.batch.sync_point {
            Some(SyncPoint {
                channel: SyncChannel::GpuCollectives(communicator),
                number,
            }) if node.is_first && has_seen_all => {
                // The replays of each captured batch are a channel of their own.
                let channel = SyncChannel::GpuCollectives(fingerprint(&[communicator, number]));
                Some(SyncPoint {
                    channel,
                    number: node.replays,
                })
            }
            _ => None,
        };
        Some(Assignment {
            batch: node.batch.clone(),
            replay: node.replays,
            sync_point,
        })
    }

    /// Writes what is ready.
    pub fn flush(&mut self, part: &mut PartWriter) {
        self.release_helper_kernels(MAX_AGE, part);
        self.stream.flush(part);
    }

    /// Stores the last kernels and clock sync points. A last flush must follow.
    pub fn finish(&mut self, part: &mut PartWriter) {
        self.release_helper_kernels(0, part);
        self.sync_points.finish(part);
    }

    /// Stores a gap for the kernels that belong to no known call.
    pub fn store_gaps(&self, part: &mut PartWriter) {
        let count = self.unassigned_kernels;
        if count > 0 {
            let text = format!(
                "{count} kernels of NCCL or RCCL are tied to no collective, and do not align clocks. \
                 That takes the library's own markers, and one communicator at a time in a group or \
                 in the background"
            );
            part.add_gap(Gap::counted("collective_kernels_untied", count, text));
        }
    }
}

#[cfg(test)]
mod tests {
    use kymo_store::Operation;

    use super::*;
    use crate::collectives::calls::OperationCall;
    use crate::context::Context;
    use crate::testing::TestRecorder;

    const CALLER: u32 = 1;
    const HELPER: u32 = 2;
    const UNTIED: &str = "collective_kernels_untied 1";

    /// A rank that is a member of the communicators 1 and 2.
    struct Rank {
        recorder: TestRecorder,
        tracker: CollectiveTracker,
    }

    fn all_reduce(communicator: CommunicatorHandle) -> LibraryCall {
        LibraryCall::Operation(OperationCall {
            communicator,
            operation: Operation::AllReduce,
            bytes: 8,
            peer: None,
            can_be_numbered: true,
        })
    }

    impl Rank {
        fn new() -> Self {
            let mut recorder = TestRecorder::new();
            let mut tracker = CollectiveTracker::new(recorder.process);
            for id in [1, 2] {
                tracker.define(
                    id,
                    Communicator {
                        id,
                        ..Communicator::default()
                    },
                    &mut recorder.part,
                );
            }
            Self { recorder, tracker }
        }

        fn enter(&mut self, time: u64, call: LibraryCall) -> ThreadId {
            let thread = self.recorder.thread(CALLER, Nanos(time));
            self.tracker
                .enter(thread, Nanos(time), call, &mut self.recorder.part);
            thread
        }

        /// Makes a call that takes 5 ns.
        fn call(&mut self, time: u64, call: LibraryCall) {
            let thread = self.enter(time, call);
            self.tracker.leave(thread, Nanos(time + 5));
        }

        fn run_kernel(&mut self, correlation: u64, launched: Launched) {
            let kernel = self.recorder.kernel("ncclDevKernel", correlation, 500, 600);
            self.tracker.note_kernel_name(kernel.name, "ncclDevKernel");
            self.tracker
                .add_work(&kernel, Some(launched), &mut self.recorder.part);
        }

        /// Runs a kernel that `tid` has launched at `time`, which is also its correlation id.
        fn launch(&mut self, tid: u32, time: u64) {
            let thread = self.recorder.thread(tid, Nanos(time));
            self.run_kernel(
                time,
                Launched::Directly {
                    thread,
                    time: Nanos(time),
                },
            );
        }

        /// What each kernel has carried, and then the gaps.
        fn finish(mut self) -> Vec<String> {
            self.tracker.finish(&mut self.recorder.part);
            self.tracker.flush(&mut self.recorder.part);
            self.tracker.store_gaps(&mut self.recorder.part);
            let recorded = self.recorder.finish();
            let mut lines = Vec::new();
            for event in &recorded.stored.collectives {
                if let Stage::Ran {
                    correlation,
                    replay,
                    ..
                } = event.stage
                {
                    let Collective {
                        communicator,
                        sequence,
                        ..
                    } = event.collective;
                    lines.push(format!(
                        "kernel {correlation}: call {communicator}#{sequence}, replay {replay}"
                    ));
                }
            }
            lines.extend(recorded.gaps());
            lines
        }
    }

    #[test]
    fn a_kernel_belongs_to_the_call_that_its_launch_lies_in() {
        let mut rank = Rank::new();
        rank.call(10, all_reduce(1));
        rank.call(20, all_reduce(1));
        for time in [12, 18, 22] {
            rank.launch(CALLER, time);
        }
        assert_eq!(
            rank.finish(),
            [
                "kernel 12: call 1#1, replay 0",
                "kernel 22: call 1#2, replay 0",
                UNTIED
            ]
        );
    }

    #[test]
    fn only_the_outermost_end_of_a_group_launches_its_calls() {
        let mut rank = Rank::new();
        rank.call(10, LibraryCall::GroupStart);
        rank.call(20, all_reduce(1));
        rank.call(30, LibraryCall::GroupStart);
        rank.call(40, all_reduce(1));
        rank.call(50, LibraryCall::GroupEnd);
        rank.call(60, LibraryCall::GroupEnd);
        rank.launch(CALLER, 62);
        assert_eq!(
            rank.finish(),
            [
                "kernel 62: call 1#1, replay 0",
                "kernel 62: call 1#2, replay 0"
            ]
        );
    }

    #[test]
    fn a_group_over_two_communicators_is_not_guessed_at() {
        let mut rank = Rank::new();
        rank.call(10, LibraryCall::GroupStart);
        rank.call(20, all_reduce(1));
        rank.call(30, all_reduce(2));
        rank.call(40, LibraryCall::GroupEnd);
        rank.launch(CALLER, 42);
        assert_eq!(rank.finish(), [UNTIED]);
    }

    #[test]
    fn the_librarys_calls_of_itself_are_not_numbered() {
        let mut rank = Rank::new();
        let thread = rank.enter(10, all_reduce(1));
        rank.call(11, all_reduce(1));
        rank.tracker.leave(thread, Nanos(30));
        rank.call(40, all_reduce(1));
        rank.launch(CALLER, 25);
        rank.launch(CALLER, 42);
        assert_eq!(
            rank.finish(),
            [
                "kernel 25: call 1#1, replay 0",
                "kernel 42: call 1#2, replay 0"
            ]
        );
    }

    #[test]
    fn a_helpers_kernel_waits_until_no_other_call_could_own_it() {
        let mut rank = Rank::new();
        rank.call(10, all_reduce(1));
        rank.call(30, all_reduce(2));
        rank.launch(HELPER, 40);
        rank.tracker.flush(&mut rank.recorder.part);
        rank.launch(HELPER, 20);
        assert_eq!(
            rank.finish(),
            [
                "kernel 40: call 2#1, replay 0",
                "kernel 20: call 1#1, replay 0"
            ]
        );
    }

    #[test]
    fn a_helpers_kernel_that_two_calls_could_own_is_tied_to_neither() {
        let mut rank = Rank::new();
        rank.call(10, all_reduce(1));
        rank.call(30, all_reduce(2));
        rank.launch(HELPER, 40);
        assert_eq!(rank.finish(), [UNTIED]);
    }

    #[test]
    fn each_replay_of_a_node_carries_the_captured_call() {
        let mut rank = Rank::new();
        let thread = rank.enter(10, all_reduce(1));
        rank.tracker.add_node(thread, 100);
        rank.tracker.leave(thread, Nanos(15));
        rank.tracker.add_node(thread, 101);
        for (correlation, node) in [(7, 100), (8, 100), (8, 101)] {
            rank.run_kernel(correlation, Launched::AsNode(node));
        }
        assert_eq!(
            rank.finish(),
            [
                "kernel 7: call 1#1, replay 1",
                "kernel 8: call 1#1, replay 2",
                UNTIED
            ]
        );
    }
}

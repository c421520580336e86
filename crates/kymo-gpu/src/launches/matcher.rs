//! Holds GPU work back until its launching call and that call's stack have come, as the three can
//! arrive in any order. It then writes the work with what they say about it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use kymo_store::{AttachedValues, Gap, GpuEvent, GpuStream, Nanos, PartWriter, RangeId, ThreadId};

use super::projections::Projections;
use super::stacks::{LaunchStacks, MAX_NODES, StackState};
use crate::bounded::insert_bounded;
use crate::collectives::tracker::{CollectiveTracker, Launched};
use crate::markers::thread_ranges::RangeInstance;

/// How many calls are remembered. It is far more than a device's queues hold, so the oldest call is
/// no longer needed.
const MAX_CALLS: usize = 1 << 17;
/// How much work can wait. Beyond that, the oldest is written as it is.
const MAX_WAITING: usize = 1 << 17;
/// How many flushes work waits for its call, which is recorded only once it has returned.
const MAX_AGE: u32 = 50;
/// How many flushes work waits for a call that it need not have.
const OPTIONAL_CALL_AGE: u32 = 1;

/// What work inherits from the call that has launched it.
struct LaunchingCall {
    thread: Option<ThreadId>,
    start: Nanos,
    range: Option<Arc<RangeInstance>>,
}

/// Where a node of a graph comes from. Instantiating a graph clones its nodes, and a clone has the
/// origin of the node that it copies.
#[derive(Clone, Copy)]
struct NodeOrigin {
    /// The id of the node that was made first.
    first_id: u64,
    /// The ranges that were open when that was made.
    range: Option<RangeId>,
}

struct WaitingWork {
    event: GpuEvent,
    counts: Option<AttachedValues>,
    /// How many flushes it has waited for.
    age: u32,
}

/// Which work is written even though its call or its stack is missing.
#[derive(Clone, Copy)]
enum Overdue {
    /// As much as exceeds [`MAX_WAITING`].
    Excess,
    /// What has waited for longer than [`MAX_AGE`].
    Old,
    All,
}

/// Where work goes once it is matched.
pub struct WorkOutput<'a> {
    pub stream: &'a mut GpuStream,
    pub collectives: &'a mut CollectiveTracker,
    pub part: &'a mut PartWriter,
}

/// Matches one process's GPU work with its launches.
#[derive(Default)]
pub struct LaunchMatcher {
    pub stacks: LaunchStacks,
    /// The recent calls, by their correlation id.
    calls: BTreeMap<u64, LaunchingCall>,
    nodes: BTreeMap<u64, NodeOrigin>,
    /// Work leaves in the order in which it came.
    waiting: VecDeque<WaitingWork>,
    projections: Projections,
    /// How much work was written whose call was never seen.
    unlinked: u64,
    shifts: ClockShifts,
}

/// Counts the work that seemed to start before its call, as a device's clock is only estimated.
#[derive(Default)]
struct ClockShifts {
    count: u64,
    largest: Nanos,
}

impl ClockShifts {
    /// Moves `work` later if it starts before `earliest`.
    fn start_no_earlier(&mut self, work: &mut GpuEvent, earliest: Nanos) {
        let shift = earliest.saturating_sub(work.start);
        if !shift.is_zero() {
            work.start += shift;
            work.end = work.end.saturating_add(shift);
            self.count += 1;
            self.largest = self.largest.max(shift);
        }
    }
}

impl LaunchMatcher {
    /// Remembers a call that was made in `range`. A call of CUDA's runtime makes one of the driver
    /// with the same id, and then the outer one counts.
    pub fn add_call(&mut self, call: &GpuEvent, range: Option<Arc<RangeInstance>>) {
        let known = self.calls.get(&call.correlation);
        if known.is_some_and(|known| known.start <= call.start) {
            return;
        }
        let launching = LaunchingCall {
            thread: call.origin.thread,
            start: call.start,
            range,
        };
        insert_bounded(&mut self.calls, call.correlation, launching, MAX_CALLS);
    }

    /// Remembers a node that was made in `range`, or that is a copy of a known one.
    pub fn add_node(&mut self, id: u64, copy_of: u64, range: Option<RangeId>) {
        let inherited = self.nodes.get(&copy_of).copied();
        let origin = inherited.unwrap_or(NodeOrigin {
            first_id: id,
            range,
        });
        insert_bounded(&mut self.nodes, id, origin, MAX_NODES);
    }

    /// Takes work and its hardware counters, and writes what is ready.
    pub fn add_work(
        &mut self,
        event: GpuEvent,
        counts: Option<AttachedValues>,
        output: &mut WorkOutput,
    ) {
        self.waiting.push_back(WaitingWork {
            event,
            counts,
            age: 0,
        });
        while self.release_first(Overdue::Excess, output) {}
    }

    /// Writes the work that is ready, or has waited long enough.
    pub fn flush(&mut self, output: &mut WorkOutput) {
        for work in &mut self.waiting {
            work.age += 1;
        }
        self.stacks.resolve_nodes();
        while self.release_first(Overdue::Old, output) {}
    }

    /// Writes all work, and the ranges' last projections.
    pub fn finish(&mut self, output: &mut WorkOutput) {
        self.stacks.resolve_nodes();
        while self.release_first(Overdue::All, output) {}
        self.projections.finish(output.stream, output.part);
    }

    /// Lets the oldest waiting work go if it is ready or overdue, and returns whether it did.
    fn release_first(&mut self, overdue: Overdue, output: &mut WorkOutput) -> bool {
        let Some(&WaitingWork { mut event, age, .. }) = self.waiting.front() else {
            return false;
        };
        let call = self.calls.get(&event.correlation);
        let node = event
            .origin
            .node
            .and_then(|node| self.nodes.get(&node.id))
            .copied();
        let stack = self
            .stacks
            .find(node.map(|node| node.first_id), event.correlation);
        // Work is kept if the recording was on at its launch.
        let is_recorded = output
            .part
            .gate()
            .admits(call.map_or(event.start, |call| call.start));
        // Only what runs on a stream must have a call. Work between recording windows may have none,
        // and so may work that knows its thread, as ROCm's can be launched without HIP.
        let needs_call = event.stream().is_some() && is_recorded && event.origin.thread.is_none();

        let is_done_waiting_for_call = call.is_some() || (!needs_call && age > OPTIONAL_CALL_AGE);
        let is_ready = is_done_waiting_for_call && stack != Some(StackState::Awaited);
        let is_overdue = match overdue {
            Overdue::Excess => self.waiting.len() > MAX_WAITING,
            Overdue::Old => age > MAX_AGE,
            Overdue::All => true,
        };
        if !is_ready && !is_overdue {
            return false;
        }
        let counts = self.waiting.pop_front().and_then(|work| work.counts);
        if !is_recorded {
            return true;
        }

        let range = call.and_then(|call| call.range.as_ref());
        event.origin.range = range.map(|range| range.path);
        event.origin.stack = match stack {
            Some(StackState::Unwound(stack)) => stack,
            _ => None,
        };
        if let Some(replayed) = &mut event.origin.node {
            replayed.range = node.and_then(|node| node.range);
        }
        if let Some(call) = call {
            event.origin.thread = call.thread.or(event.origin.thread);
            self.shifts.start_no_earlier(&mut event, call.start);
        } else if needs_call {
            self.unlinked += 1;
        }

        output
            .stream
            .push_with(&event, counts.as_ref(), output.part);
        output
            .collectives
            .add_work(&event, how_launched(node, call), output.part);
        self.projections
            .add(&event, range, output.stream, output.part);
        true
    }

    /// Stores a gap for work without a call, and for work that was moved.
    pub fn store_gaps(&self, part: &mut PartWriter) {
        let unlinked = self.unlinked;
        if unlinked > 0 {
            let text =
                format!("{unlinked} GPU operations have no recorded call that launched them");
            part.add_gap(Gap::counted("gpu_work_without_call", unlinked, text));
        }
        let ClockShifts { count, largest } = self.shifts;
        if count > 0 {
            let text = format!(
                "{count} GPU operations seemed to start before their launch, and were moved later \
                 by at most {largest} ns. Their durations are unchanged"
            );
            part.add_gap(Gap::counted("gpu_work_shifted", count, text));
        }
    }
}

fn how_launched(node: Option<NodeOrigin>, call: Option<&LaunchingCall>) -> Option<Launched> {
    if let Some(node) = node {
        return Some(Launched::AsNode(node.first_id));
    }
    let call = call?;
    Some(Launched::Directly {
        thread: call.thread?,
        time: call.start,
    })
}

#[cfg(test)]
mod tests {
    use kymo_store::{Category, GraphNode, RangePath, Work};

    use super::*;
    use crate::context::Context;
    use crate::testing::{Recorded, TestRecorder};

    struct Bench {
        recorder: TestRecorder,
        matcher: LaunchMatcher,
        stream: GpuStream,
        collectives: CollectiveTracker,
    }

    impl Bench {
        fn new() -> Self {
            let recorder = TestRecorder::new();
            Self {
                matcher: LaunchMatcher::default(),
                stream: GpuStream::new(recorder.process),
                collectives: CollectiveTracker::new(recorder.process),
                recorder,
            }
        }

        fn with_output(&mut self, act: impl FnOnce(&mut LaunchMatcher, &mut WorkOutput)) {
            let mut output = WorkOutput {
                stream: &mut self.stream,
                collectives: &mut self.collectives,
                part: &mut self.recorder.part,
            };
            act(&mut self.matcher, &mut output);
        }

        fn call(&mut self, correlation: u64, tid: u32, start: u64) {
            let mut call = self.recorder.kernel("launch", correlation, start, start);
            call.work = Work::Call;
            call.origin.thread = Some(self.recorder.thread(tid, call.start));
            self.matcher.add_call(&call, None);
        }

        /// Adds a kernel that takes 10 ns.
        fn kernel(&mut self, name: &str, correlation: u64, start: u64) {
            let kernel = self.recorder.kernel(name, correlation, start, start + 10);
            self.with_output(|matcher, output| matcher.add_work(kernel, None, output));
        }

        /// Flushes so many `times`, and returns how much work still waits.
        fn flush(&mut self, times: u32) -> usize {
            for _ in 0..times {
                self.with_output(LaunchMatcher::flush);
            }
            self.matcher.waiting.len()
        }

        fn finish(mut self) -> Recorded {
            self.with_output(LaunchMatcher::finish);
            self.stream.flush(&mut self.recorder.part);
            self.matcher.store_gaps(&mut self.recorder.part);
            self.recorder.finish()
        }
    }

    #[test]
    fn work_waits_for_its_call_and_keeps_its_order() {
        let mut bench = Bench::new();
        bench.call(2, 7, 20);
        bench.kernel("first", 1, 100);
        bench.kernel("second", 2, 110);
        assert_eq!(bench.flush(3), 2);
        bench.call(1, 8, 10);
        assert_eq!(bench.flush(1), 0);
        let recorded = bench.finish();
        assert_eq!(recorded.timeline(), ["first 100..110", "second 110..120"]);
        let thread = recorded.event("first").origin.thread.unwrap();
        assert_eq!(recorded.run.threads[thread.index()].tid, 8);
    }

    #[test]
    fn work_whose_call_never_comes_is_written_with_a_gap() {
        let mut bench = Bench::new();
        bench.kernel("orphan", 1, 100);
        assert_eq!(bench.flush(50), 1);
        assert_eq!(bench.flush(1), 0);
        assert_eq!(bench.finish().gaps(), ["gpu_work_without_call 1"]);
    }

    #[test]
    fn work_is_moved_to_start_with_the_outer_of_its_two_calls() {
        let mut bench = Bench::new();
        for start in [130, 120, 140] {
            bench.call(1, 7, start);
        }
        bench.kernel("early", 1, 100);
        let recorded = bench.finish();
        assert_eq!(recorded.timeline(), ["early 120..130"]);
        assert!(recorded.run.gaps[0].text.contains("by at most 20 ns"));
    }

    #[test]
    fn work_waits_while_its_stack_is_unwound() {
        let mut bench = Bench::new();
        bench.call(1, 7, 10);
        bench.matcher.stacks.set(1, StackState::Awaited);
        bench.kernel("kernel", 1, 100);
        assert_eq!(bench.flush(5), 1);
        bench.matcher.stacks.set(1, StackState::Unwound(None));
        assert_eq!(bench.flush(1), 0);
    }

    #[test]
    fn a_recording_window_keeps_work_by_the_time_of_its_launch() {
        let mut bench = Bench::new();
        bench.recorder.part.set_open(false, Nanos(50));
        bench.call(1, 7, 40);
        bench.call(2, 7, 60);
        bench.kernel("launched inside", 1, 100);
        bench.kernel("launched outside", 2, 110);
        assert_eq!(bench.matcher.waiting.len(), 0);
        assert_eq!(bench.finish().timeline(), ["launched inside 100..110"]);
    }

    #[test]
    fn a_cloned_node_has_the_ranges_of_its_capture() {
        let mut bench = Bench::new();
        let name = bench.recorder.part.name(Category::Nvtx, "capture");
        let range = bench.recorder.part.range(RangePath { parent: None, name });
        bench.matcher.add_node(1 << 32, 0, Some(range));
        bench.matcher.add_node(2 << 32, 1 << 32, None);
        bench.call(1, 7, 10);
        let mut kernel = bench.recorder.kernel("replayed", 1, 100, 110);
        kernel.origin.node = Some(GraphNode {
            id: 2 << 32,
            range: None,
        });
        bench.with_output(|matcher, output| matcher.add_work(kernel, None, output));
        let recorded = bench.finish();
        let range = recorded.event("replayed").origin.node.unwrap().range;
        let names = Vec::from_iter(
            recorded
                .run
                .range_names(range)
                .map(|name| recorded.run.text(name)),
        );
        assert_eq!(names, ["capture"]);
    }
}

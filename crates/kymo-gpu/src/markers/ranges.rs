//! Applies one process's markers: writes its ranges as they end, and says which range a thread was
//! in at some time.

use std::collections::BTreeMap;
use std::sync::Arc;

use kymo_abi::gpu::{Marker, MarkerKind, MarkerTexts};
use kymo_abi::runtime::{TORCH_KEY, domain_key};
use kymo_store::{
    Gap, GpuEvent, GpuStream, MarkedRange, Nanos, Origin, PartWriter, ThreadId, Ticks, Work,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::names::{category_of, marker_name};
use super::thread_ranges::{RangeInstance, ThreadRanges, write_range};
use crate::bounded::insert_bounded;
use crate::context::Context;

/// How many names of ranges are told apart. A program may put a step's number into each.
const MAX_NAMES: usize = 200_000;
/// How many started ranges can wait for their end. A program may never end them.
const MAX_STARTED: usize = 1 << 20;
/// How many forward operators are sure to be remembered for their backward ones.
const MAX_FORWARDS: usize = 1 << 17;

/// The marked ranges of one process.
#[derive(Default)]
pub struct MarkedRanges {
    threads: FxHashMap<ThreadId, ThreadRanges>,
    /// The ranges that any thread may end, by their key.
    started: BTreeMap<u64, GpuEvent>,
    names: FxHashSet<String>,
    forwards: ForwardOperators,
    /// How many ranges have lost their names, or were not kept at all.
    overflowed: u64,
    /// How many pops had no push.
    unbalanced: u64,
    /// The time of the latest marker.
    pub latest_time: Nanos,
}

/// PyTorch's recent forward operators, by the key that their backward ones will have. Many never get
/// one, so the older of two generations is dropped whenever the newer is full.
#[derive(Default)]
struct ForwardOperators {
    newer: FxHashMap<u64, Arc<RangeInstance>>,
    older: FxHashMap<u64, Arc<RangeInstance>>,
}

impl ForwardOperators {
    fn insert(&mut self, key: u64, operator: Arc<RangeInstance>) {
        if self.newer.len() == MAX_FORWARDS {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(key, operator);
    }

    fn get(&self, key: u64) -> Option<Arc<RangeInstance>> {
        self.newer
            .get(&key)
            .or_else(|| self.older.get(&key))
            .cloned()
    }
}

impl MarkedRanges {
    /// Applies the process's next marker.
    pub fn add_marker(
        &mut self,
        marker: Marker,
        texts: MarkerTexts,
        stream: &mut GpuStream,
        context: &mut impl Context,
    ) {
        let time = context.time(Ticks(marker.ticks));
        let thread = context.thread(marker.tid, time);
        let part = context.part();
        self.latest_time = self.latest_time.max(time);
        match marker.kind {
            MarkerKind::Mark => {
                let instant = self.new_range(marker, texts, thread, time, part);
                write_range(instant, time, stream, part);
            }
            MarkerKind::Start => {
                let range = self.new_range(marker, texts, thread, time, part);
                if insert_bounded(&mut self.started, marker.key, range, MAX_STARTED).is_some() {
                    self.overflowed += 1;
                }
            }
            MarkerKind::End => {
                if let Some(range) = self.started.remove(&marker.key) {
                    write_range(range, time, stream, part);
                }
            }
            MarkerKind::Push => {
                let range = self.new_range(marker, texts, thread, time, part);
                let ranges = self.threads.entry(thread).or_default();
                if ranges.push(marker.key, range, part).is_err() {
                    self.overflowed += 1;
                }
            }
            MarkerKind::Pop | MarkerKind::Leave => self.pop(marker, thread, time, stream, part),
            MarkerKind::Forward => {
                if let Some(operator) = self.threads.get(&thread).and_then(ThreadRanges::innermost)
                {
                    self.forwards.insert(marker.key, operator);
                }
            }
            MarkerKind::Backward => {
                if let Some(forward) = self.forwards.get(marker.key)
                    && let Some(ranges) = self.threads.get_mut(&thread)
                {
                    ranges.tie_to_forward(forward, time, part);
                }
            }
        }
    }

    /// The event for a range that begins at `time`, and has no length yet.
    fn new_range(
        &mut self,
        marker: Marker,
        texts: MarkerTexts,
        thread: ThreadId,
        time: Nanos,
        part: &mut PartWriter,
    ) -> GpuEvent {
        let mut name = marker_name(texts);
        if self.names.len() < MAX_NAMES {
            self.names.insert(name.clone());
        } else if !self.names.contains(&name) {
            name = "[other]".into();
            self.overflowed += 1;
        }
        // A stored range has a domain only if it nests with the others of that domain.
        let nests = marker.kind != MarkerKind::Start;
        let range = MarkedRange {
            domain: nests.then(|| part.program_text(&String::from_utf8_lossy(texts.domain))),
            inner_ns: Nanos::ZERO,
            bytes: marker.bytes,
        };
        GpuEvent {
            name: part.name(category_of(texts.domain), &name),
            start: time,
            end: time,
            correlation: 0,
            origin: Origin {
                thread: Some(thread),
                ..Origin::default()
            },
            work: Work::Range(range),
        }
    }

    fn pop(
        &mut self,
        marker: Marker,
        thread: ThreadId,
        time: Nanos,
        stream: &mut GpuStream,
        part: &mut PartWriter,
    ) {
        let key = marker.key;
        let ranges = self.threads.entry(thread).or_default();
        let lingering = match marker.kind {
            MarkerKind::Leave => ranges.innermost(),
            _ => None,
        };
        let was_open = ranges.pop(key, time, stream, part);
        ranges.set_lingering(lingering);
        if was_open {
            return;
        }
        // A forked child pops PyTorch's ranges of its parent, which is no fault of the program's.
        if domain_key(key) != TORCH_KEY {
            self.unbalanced += 1;
        }
        // A key that belongs to one range alone may also be popped by another thread.
        if key != domain_key(key)
            && let Some(owner) = self.threads.values_mut().find(|other| other.has_open(key))
        {
            owner.pop(key, time, stream, part);
        }
    }

    /// The pushed range that a launch on `thread` at `time` belongs to.
    pub fn innermost_at(&self, thread: ThreadId, time: Nanos) -> Option<Arc<RangeInstance>> {
        self.threads.get(&thread)?.innermost_at(time)
    }

    /// Forgets the threads whose ranges all ended long ago.
    pub fn forget_idle_threads(&mut self) {
        self.threads
            .retain(|_, ranges| ranges.is_needed(self.latest_time));
    }

    /// Ends the ranges that are still open when the process ends at `time`.
    pub fn finish(&mut self, time: Nanos, stream: &mut GpuStream, part: &mut PartWriter) {
        for ranges in self.threads.values_mut() {
            while let Some(key) = ranges.innermost_key() {
                // The end of a PyTorch module is told only with the next operator. If none came, the
                // module has ended with its last one.
                let end = match ranges.last_change() {
                    Some(last_change) if domain_key(key) == TORCH_KEY => last_change,
                    _ => time,
                };
                ranges.pop(key, end, stream, part);
            }
        }
        for range in std::mem::take(&mut self.started).into_values() {
            write_range(range, time, stream, part);
        }
    }

    /// Stores a gap for each kind of marker that could not be applied.
    pub fn store_gaps(&self, part: &mut PartWriter) {
        let Self {
            unbalanced,
            overflowed,
            ..
        } = *self;
        if unbalanced > 0 {
            let text = format!(
                "{unbalanced} pop(s) of marked ranges had no push, and are ignored. Check that they \
                 balance"
            );
            part.add_gap(Gap::counted("marker_pops_unbalanced", unbalanced, text));
        }
        if overflowed > 0 {
            let text = format!(
                "{overflowed} marked ranges are unnamed or left out: there are too many names, over \
                 256 inside each other, or too many that never end"
            );
            part.add_gap(Gap::counted("marked_ranges_overflowed", overflowed, text));
        }
    }
}

#[cfg(test)]
mod tests {
    use kymo_abi::gpu::MarkerKind::{Backward, End, Forward, Leave, Pop, Push, Start};

    use super::*;
    use crate::testing::{Recorded, TestRecorder};

    /// The keys of two NVTX domains, and of one call of PyTorch's.
    const FIRST: u64 = 0;
    const SECOND: u64 = 0x1000;
    const TORCH_CALL: u64 = 0x2000 | TORCH_KEY;

    struct Program {
        recorder: TestRecorder,
        ranges: MarkedRanges,
        stream: GpuStream,
        /// The thread that sends the next markers.
        tid: u32,
    }

    impl Program {
        fn new() -> Self {
            let recorder = TestRecorder::new();
            let stream = GpuStream::new(recorder.process);
            Self {
                recorder,
                ranges: MarkedRanges::default(),
                stream,
                tid: 1,
            }
        }

        fn mark(&mut self, ticks: u64, kind: MarkerKind, key: u64, text: &str) {
            let marker = Marker {
                kind,
                ticks,
                tid: self.tid,
                key,
                bytes: None,
            };
            let texts = MarkerTexts {
                domain: b"",
                text: text.as_bytes(),
            };
            self.ranges
                .add_marker(marker, texts, &mut self.stream, &mut self.recorder);
        }

        /// Writes a kernel with this name, in the range that its launch at `time` belongs to.
        fn launch(&mut self, time: u64, name: &str) {
            let thread = self.recorder.thread(self.tid, Nanos(time));
            let mut kernel = self.recorder.kernel(name, 1, time, time);
            kernel.origin.range = self
                .ranges
                .innermost_at(thread, Nanos(time))
                .map(|range| range.path);
            self.stream.push(&kernel, &mut self.recorder.part);
        }

        /// Ends the program at time 1000.
        fn finish(mut self) -> Recorded {
            let part = &mut self.recorder.part;
            self.ranges.finish(Nanos(1000), &mut self.stream, part);
            self.stream.flush(part);
            self.ranges.store_gaps(part);
            self.recorder.finish()
        }
    }

    fn range_of(recorded: &Recorded, name: &str) -> MarkedRange {
        match recorded.event(name).work {
            Work::Range(range) => range,
            _ => panic!("{name} is not a range"),
        }
    }

    #[test]
    fn a_range_knows_its_parent_and_the_time_of_its_children() {
        let mut program = Program::new();
        program.mark(10, Push, FIRST, "outer");
        program.mark(20, Push, FIRST, "inner");
        program.mark(50, Pop, FIRST, "");
        program.mark(90, Pop, FIRST, "");
        let recorded = program.finish();
        assert_eq!(recorded.timeline(), ["inner 20..50", "outer 10..90"]);
        assert_eq!(recorded.ranges_around("inner"), "outer");
        assert_eq!(range_of(&recorded, "outer").inner_ns, Nanos(30));
    }

    #[test]
    fn a_launch_that_is_reported_late_gets_the_ranges_of_its_time() {
        let mut program = Program::new();
        program.mark(10, Push, FIRST, "outer");
        program.mark(20, Push, FIRST, "inner");
        program.mark(30, Pop, FIRST, "");
        program.mark(40, Pop, FIRST, "");
        for (time, name) in [(5, "before"), (25, "deep"), (35, "shallow"), (45, "after")] {
            program.launch(time, name);
        }
        let recorded = program.finish();
        let ranges =
            ["before", "deep", "shallow", "after"].map(|name| recorded.ranges_around(name));
        assert_eq!(ranges, ["", "outer/inner", "outer", ""]);
    }

    #[test]
    fn a_range_of_another_domain_goes_on_without_the_one_that_has_ended() {
        let mut program = Program::new();
        program.mark(10, Push, FIRST, "first");
        program.mark(20, Push, SECOND, "second");
        program.mark(30, Pop, FIRST, "");
        program.launch(25, "in both");
        program.launch(35, "in one");
        let recorded = program.finish();
        assert_eq!(recorded.ranges_around("in both"), "first/second");
        assert_eq!(recorded.ranges_around("in one"), "second");
        assert_eq!(recorded.event("second").end, Nanos(1000));
    }

    #[test]
    fn a_started_range_may_end_on_another_thread_and_does_not_nest() {
        let mut program = Program::new();
        program.mark(10, Start, 7, "request");
        program.tid = 2;
        program.mark(60, End, 7, "");
        let recorded = program.finish();
        assert_eq!(recorded.timeline(), ["request 10..60"]);
        assert_eq!(range_of(&recorded, "request").domain, None);
    }

    #[test]
    fn a_pop_without_a_push_is_a_gap_unless_it_is_pytorchs() {
        let mut program = Program::new();
        program.mark(10, Pop, FIRST, "");
        program.mark(20, Pop, TORCH_KEY, "");
        assert_eq!(program.finish().gaps(), ["marker_pops_unbalanced 1"]);
    }

    #[test]
    fn another_thread_may_pop_a_range_that_has_a_key_of_its_own() {
        let mut program = Program::new();
        program.mark(10, Push, TORCH_CALL, "coroutine");
        program.tid = 2;
        program.mark(70, Pop, TORCH_CALL, "");
        assert_eq!(program.finish().timeline(), ["coroutine 10..70"]);
    }

    #[test]
    fn ranges_that_are_too_deep_are_left_out_with_their_pops() {
        let mut program = Program::new();
        for depth in 0..258 {
            program.mark(depth, Push, FIRST, &format!("level {depth}"));
        }
        for time in [300, 301, 302] {
            program.mark(time, Pop, FIRST, "");
        }
        let recorded = program.finish();
        assert_eq!(recorded.timeline()[0], "level 255 255..302");
        assert_eq!(recorded.gaps(), ["marked_ranges_overflowed 2"]);
    }

    #[test]
    fn a_backward_operator_lies_below_the_ranges_of_its_forward_one() {
        let mut program = Program::new();
        program.mark(10, Push, TORCH_KEY, "Linear");
        program.mark(11, Push, TORCH_CALL, "mm");
        program.mark(11, Forward, 42, "");
        program.tid = 2;
        program.mark(50, Push, TORCH_KEY, "MmBackward");
        program.mark(50, Backward, 42, "");
        program.launch(55, "gemm");
        assert_eq!(
            program.finish().ranges_around("gemm"),
            "[backward]/Linear/mm/MmBackward"
        );
    }

    #[test]
    fn launches_belong_to_a_range_that_was_left_until_the_next_begins() {
        let mut program = Program::new();
        program.mark(10, Push, TORCH_KEY, "first");
        program.mark(20, Leave, TORCH_KEY, "");
        program.mark(40, Push, TORCH_KEY, "second");
        program.launch(30, "sum");
        let recorded = program.finish();
        assert_eq!(recorded.ranges_around("sum"), "first");
        assert_eq!(recorded.event("first").end, Nanos(20));
    }

    #[test]
    fn a_module_that_is_still_open_ends_with_its_last_operator() {
        let mut program = Program::new();
        program.mark(10, Push, TORCH_KEY, "module");
        program.mark(20, Push, TORCH_CALL, "operator");
        program.mark(30, Pop, TORCH_CALL, "");
        assert_eq!(
            program.finish().timeline(),
            ["operator 20..30", "module 10..30"]
        );
    }
}

//! Follows the messages by which a process as a whole opens recording windows: calls such as
//! `cudaProfilerStart`, and *markers*, which are the ranges of NVTX and ROCTx.
//!
//! The *trigger* is what the user has chosen to open windows. A range may start on one thread and end on
//! another, so the messages from all of a process's ring buffers are taken together, in order of time.

use kymo_abi::gpu::{Marker, MarkerKind};
use kymo_abi::lifecycle::ProfilerSwitch;
use kymo_abi::message::{AgentMessage, MessageId};
use kymo_config::RegionTrigger;
use rustc_hash::{FxHashMap, FxHashSet};

/// An instant at which the trigger is entered or left.
#[derive(Debug, PartialEq)]
pub struct Crossing {
    pub ticks: u64,
    /// The change in the number of open instances of the trigger.
    pub change: isize,
}

impl Crossing {
    /// The crossing between two counts of open instances, if they differ.
    pub fn between(before: usize, after: usize, ticks: u64) -> Option<Self> {
        let change = after as isize - before as isize;
        (change != 0).then_some(Self { ticks, change })
    }
}

/// A marker or a call of the profiler's, as it was found in a ring.
pub struct MarkerMessage {
    pub ticks: u64,
    pub id: MessageId,
    pub payload: Vec<u8>,
}

impl MarkerMessage {
    /// Whether messages with this id are markers, or calls of the profiler's.
    pub fn is_one(id: MessageId) -> bool {
        id == kymo_abi::gpu::MarkerMessage::ID || id == ProfilerSwitch::ID
    }
}

/// A stack of pushed ranges. Each thread has one for each domain.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct RangeStack {
    tid: u32,
    domain: u64,
}

/// The open markers of one process that match the trigger.
#[derive(Default)]
pub struct MarkerSearch {
    /// For each stack that is inside a matching range, how many more ranges are open inside that.
    pushed: FxHashMap<RangeStack, usize>,
    /// The keys of the matching ranges that were started, and that any thread may end.
    started: FxHashSet<u64>,
    /// Whether the program has asked for profiling, and the trigger is that request.
    is_profiling: bool,
}

impl MarkerSearch {
    /// How many instances of the trigger are open.
    pub fn open_count(&self) -> usize {
        self.pushed.len() + self.started.len() + usize::from(self.is_profiling)
    }

    /// Takes messages in any order, and adds to `crossings` where they enter or leave the trigger.
    pub fn follow(
        &mut self,
        mut messages: Vec<MarkerMessage>,
        trigger: &RegionTrigger,
        crossings: &mut Vec<Crossing>,
    ) {
        messages.sort_by_key(|message| message.ticks);
        for MarkerMessage {
            mut ticks,
            id,
            payload,
        } in messages
        {
            let open_before = self.open_count();
            if id == ProfilerSwitch::ID {
                let is_on =
                    ProfilerSwitch::decode(&payload).is_some_and(|(switch, _)| switch.is_on == 1);
                self.is_profiling = is_on && matches!(trigger, RegionTrigger::ProfilerCalls);
            } else if let Some(pattern) = trigger.region()
                && let Some((marker, texts)) = Marker::decode(&payload)
            {
                let is_trigger = || pattern.matches_function(&kymo_gpu::marker_name(texts));
                self.follow_marker(marker.kind, marker.tid, marker.key, is_trigger);
                // The window must hold the range, which is dated by the marker and not by its message.
                ticks = marker.ticks;
            }
            crossings.extend(Crossing::between(open_before, self.open_count(), ticks));
        }
    }

    /// `key` stands for the domain of a push or a pop, and for the range of a start or an end.
    fn follow_marker(
        &mut self,
        kind: MarkerKind,
        tid: u32,
        key: u64,
        is_trigger: impl Fn() -> bool,
    ) {
        let stack = RangeStack { tid, domain: key };
        match (kind, self.pushed.get_mut(&stack)) {
            (MarkerKind::Push, Some(depth)) => *depth += 1,
            (MarkerKind::Push, None) if is_trigger() => _ = self.pushed.insert(stack, 0),
            (MarkerKind::Pop | MarkerKind::Leave, Some(0)) => _ = self.pushed.remove(&stack),
            (MarkerKind::Pop | MarkerKind::Leave, Some(depth)) => *depth -= 1,
            (MarkerKind::Start, _) if is_trigger() => _ = self.started.insert(key),
            (MarkerKind::End, _) => _ = self.started.remove(&key),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn profiler_crossings(trigger: &RegionTrigger) -> Vec<Crossing> {
        let switch = |ticks, is_on| MarkerMessage {
            ticks,
            id: ProfilerSwitch::ID,
            payload: vec![is_on],
        };
        let mut crossings = Vec::new();
        let messages = vec![switch(30, 0), switch(10, 1), switch(20, 1)];
        MarkerSearch::default().follow(messages, trigger, &mut crossings);
        crossings
    }

    #[test]
    fn profiler_calls_are_taken_in_order_of_time_and_do_not_nest() {
        let expected = [
            Crossing {
                ticks: 10,
                change: 1,
            },
            Crossing {
                ticks: 30,
                change: -1,
            },
        ];
        assert_eq!(profiler_crossings(&RegionTrigger::ProfilerCalls), expected);
    }

    #[test]
    fn profiler_calls_are_ignored_if_the_trigger_is_a_region() {
        assert_eq!(
            profiler_crossings(&RegionTrigger::During("step".parse().unwrap())),
            []
        );
    }

    #[test]
    fn a_pushed_range_is_ended_only_by_its_own_pop() {
        let mut search = MarkerSearch::default();
        search.follow_marker(MarkerKind::Push, 1, 0, || true);
        search.follow_marker(MarkerKind::Push, 1, 0, || false);
        for (tid, domain) in [(1, 0), (2, 0), (1, 9)] {
            search.follow_marker(MarkerKind::Pop, tid, domain, || false);
            assert_eq!(search.open_count(), 1);
        }
        search.follow_marker(MarkerKind::Pop, 1, 0, || false);
        assert_eq!(search.open_count(), 0);
    }

    #[test]
    fn a_started_range_may_end_on_another_thread() {
        let mut search = MarkerSearch::default();
        search.follow_marker(MarkerKind::Start, 1, 5, || true);
        assert_eq!(search.open_count(), 1);
        search.follow_marker(MarkerKind::End, 2, 5, || false);
        assert_eq!(search.open_count(), 0);
    }
}

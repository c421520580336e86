//! Reads NCCL's calls and communicators from the NVTX ranges that it puts around its functions.
//!
//! A range's text is the function's name, and its *payload* has the arguments. A communicator is known
//! by a hash that all its ranks share, which also serves as its handle.

use kymo_abi::gpu::nccl::{DOMAIN, NcclPayload, PayloadField};
use kymo_abi::gpu::{Marker, MarkerKind, MarkerTexts};
use kymo_store::{Communicator, Gap, Operation, PartWriter, SplitOrder, Ticks};
use rustc_hash::FxHashMap;

use super::calls::{LibraryCall, OperationCall};
use super::tracker::CollectiveTracker;
use crate::context::Context;

/// How many of NCCL's ranges are followed inside each other.
const MAX_DEPTH: usize = 1024;
/// How many communicators without a hash are remembered.
const MAX_UNNAMED: usize = 1024;

/// What one of NCCL's functions does to a communicator, which decides what its payload says of it.
#[derive(Clone, Copy, PartialEq)]
enum Lifecycle {
    /// Makes one. The payload has the caller's rank and the size.
    Init,
    /// Makes one from a parent. The payload has the caller's rank in that parent.
    Split,
    /// Makes one in another way. The payload has no rank that can be relied on.
    OtherCreation,
    /// Ends one. The payload has the caller's rank and the size.
    End,
}

impl Lifecycle {
    fn of(function: &str) -> Option<Self> {
        match function {
            "ncclCommSplit" => Some(Self::Split),
            "ncclCommShrink" | "ncclCommGrow" | "ncclCommInitAll" => Some(Self::OtherCreation),
            "ncclCommDestroy" | "ncclCommAbort" => Some(Self::End),
            _ if function.starts_with("ncclCommInitRank") => Some(Self::Init),
            _ => None,
        }
    }
}

/// One of NCCL's functions that a thread is in.
struct OpenCall {
    /// The key of the range's domain. A pop has that, and not the domain's name.
    key: u64,
    lifecycle: Option<Lifecycle>,
}

#[derive(Default)]
struct NcclThread {
    /// The payload of the marker that comes next.
    payload: Option<NcclPayload>,
    /// The innermost call is the last.
    open: Vec<OpenCall>,
}

/// The state of one process's use of NCCL.
#[derive(Default)]
pub struct NcclDecoder {
    /// The threads that call NCCL, by their system's id.
    threads: FxHashMap<u32, NcclThread>,
    /// Communicators that were made in a group or without blocking, when they had no hash yet.
    unnamed: Vec<Communicator>,
    /// The ordinal of the GPU of the process's first communicator.
    first_device: Option<u64>,
    /// Payloads do not say which rank calls, so the calls of several in one process mingle.
    has_several_ranks: bool,
    has_unnumbered_calls: bool,
    has_calls_without_communicator: bool,
}

impl NcclDecoder {
    /// Takes the payload of its thread's next marker.
    pub fn add_payload(&mut self, payload: NcclPayload) {
        self.threads.entry(payload.tid).or_default().payload = Some(payload);
    }

    /// Looks at any marker, and passes on those that begin or end a call of NCCL.
    pub fn add_marker(
        &mut self,
        marker: Marker,
        texts: MarkerTexts,
        tracker: &mut CollectiveTracker,
        context: &mut impl Context,
    ) {
        match marker.kind {
            MarkerKind::Push if texts.domain == DOMAIN => {
                let function = str::from_utf8(texts.text).unwrap_or_default();
                self.enter(marker, function, tracker, context);
            }
            MarkerKind::Pop => self.leave(marker, tracker, context),
            _ => {}
        }
    }

    fn enter(
        &mut self,
        marker: Marker,
        function: &str,
        tracker: &mut CollectiveTracker,
        context: &mut impl Context,
    ) {
        let caller = self.threads.entry(marker.tid).or_default();
        let payload = caller.payload.take().unwrap_or_default();
        if caller.open.len() == MAX_DEPTH {
            return;
        }
        let lifecycle = Lifecycle::of(function);
        caller.open.push(OpenCall {
            key: marker.key,
            lifecycle,
        });

        let time = context.time(Ticks(marker.ticks));
        let thread = context.thread(marker.tid, time);
        let part = context.part();
        if let Some(lifecycle) = lifecycle {
            self.describe_communicator(lifecycle, &payload, tracker, part);
        }
        let call = self.read_call(function, &payload, tracker, part);
        tracker.enter(thread, time, call, part);
    }

    fn leave(
        &mut self,
        marker: Marker,
        tracker: &mut CollectiveTracker,
        context: &mut impl Context,
    ) {
        let Some(caller) = self.threads.get_mut(&marker.tid) else {
            return;
        };
        let Some(call) = caller.open.pop_if(|call| call.key == marker.key) else {
            return;
        };
        // The functions that make a communicator know its hash only as they return.
        let payload = caller.payload.take().unwrap_or_default();
        if let Some(lifecycle) = call.lifecycle {
            self.describe_communicator(lifecycle, &payload, tracker, context.part());
        }
        let time = context.time(Ticks(marker.ticks));
        tracker.leave(context.thread(marker.tid, time), time);
    }

    /// Notes what the payload of a function that makes or ends a communicator says about it.
    fn describe_communicator(
        &mut self,
        lifecycle: Lifecycle,
        payload: &NcclPayload,
        tracker: &mut CollectiveTracker,
        part: &mut PartWriter,
    ) {
        let Some(id) = payload.get(PayloadField::Communicator) else {
            return;
        };
        if let Some(device) = payload.get(PayloadField::Device) {
            self.has_several_ranks |= *self.first_device.get_or_insert(device) != device;
        }
        self.has_several_ranks |= payload.get(PayloadField::DeviceCount).unwrap_or(1) > 1;

        let number = |field| payload.get(field).map(|value| value as u32);
        let mut communicator = tracker.communicator(id).unwrap_or(Communicator {
            id,
            ..Communicator::default()
        });
        match lifecycle {
            Lifecycle::Init | Lifecycle::End => {
                communicator.rank = number(PayloadField::Rank).filter(|_| !self.has_several_ranks);
                communicator.size = number(PayloadField::Size);
            }
            Lifecycle::Split => {
                let both = number(PayloadField::SplitKey).zip(number(PayloadField::Rank));
                communicator.split = both.map(|(key, parent_rank)| SplitOrder {
                    key: key as i32,
                    parent_rank,
                });
            }
            Lifecycle::OtherCreation => {}
        }
        match (lifecycle, id) {
            (Lifecycle::End, 0) => {}
            (_, 0) => self.add_unnamed(communicator),
            // A shrink gives its parent's hash, so nothing is known of the new communicator.
            (Lifecycle::OtherCreation, _) => self.add_unnamed(Communicator::default()),
            _ => tracker.define(id, communicator, part),
        }
    }

    fn add_unnamed(&mut self, communicator: Communicator) {
        if self.unnamed.len() < MAX_UNNAMED {
            self.unnamed.push(communicator);
        }
    }

    /// Describes a communicator whose hash is new. It is one of the unnamed ones, so it is known
    /// only if they are all alike.
    fn take_unnamed(&mut self) -> Communicator {
        let are_alike = self.unnamed.windows(2).all(|pair| pair[0] == pair[1]);
        if !are_alike {
            return Communicator::default();
        }
        self.unnamed.pop().unwrap_or_default()
    }

    fn read_call(
        &mut self,
        function: &str,
        payload: &NcclPayload,
        tracker: &mut CollectiveTracker,
        part: &mut PartWriter,
    ) -> LibraryCall {
        let Some(operation) = Operation::of_function(function) else {
            return LibraryCall::without_operation(function);
        };
        let Some(id @ 1..) = payload.get(PayloadField::Communicator) else {
            self.has_calls_without_communicator = true;
            return LibraryCall::Other;
        };
        if tracker.communicator(id).is_none() {
            tracker.define(
                id,
                Communicator {
                    id,
                    ..self.take_unnamed()
                },
                part,
            );
        }
        self.has_unnumbered_calls |= self.has_several_ranks;
        LibraryCall::Operation(OperationCall {
            communicator: id,
            operation,
            bytes: payload.get(PayloadField::Bytes).unwrap_or(0),
            peer: payload.get(PayloadField::Peer).map(|peer| peer as u32),
            can_be_numbered: !self.has_several_ranks,
        })
    }

    /// Stores a gap for each reason why calls cannot be matched between ranks.
    pub fn finish(self, part: &mut PartWriter) {
        if self.has_calls_without_communicator {
            let text = "NCCL's calls did not name their communicator, so they are not matched \
                        between ranks and do not align clocks. Use NCCL 2.25 or later";
            part.add_gap(Gap::new("nccl_too_old", text));
        }
        if self.has_unnumbered_calls {
            let text = "A process has NCCL ranks on several GPUs, and NCCL does not say which of \
                        them makes a call. Its collectives are not matched between ranks, and do \
                        not align clocks. For that, run a process for each GPU";
            part.add_gap(Gap::new("nccl_ranks_share_process", text));
        }
    }
}

#[cfg(test)]
mod tests {
    use kymo_abi::gpu::nccl::PayloadField::{Bytes, Communicator as Hash, Device, Rank, Size};

    use super::*;
    use crate::testing::{Recorded, TestRecorder};

    type Fields<'a> = &'a [(PayloadField, u64)];

    struct Program {
        recorder: TestRecorder,
        nccl: NcclDecoder,
        tracker: CollectiveTracker,
    }

    impl Program {
        fn new() -> Self {
            let recorder = TestRecorder::new();
            let tracker = CollectiveTracker::new(recorder.process);
            Self {
                recorder,
                nccl: NcclDecoder::default(),
                tracker,
            }
        }

        /// Calls `function`, with a payload as its range begins and another as it ends.
        fn call(&mut self, function: &str, at_push: Fields, at_pop: Fields) {
            for (kind, fields) in [(MarkerKind::Push, at_push), (MarkerKind::Pop, at_pop)] {
                let mut payload = NcclPayload::new(1);
                for (field, value) in fields {
                    payload.set(*field, *value);
                }
                self.nccl.add_payload(payload);
                let marker = Marker {
                    kind,
                    ticks: 5,
                    tid: 1,
                    key: 0x1000,
                    bytes: None,
                };
                let texts = MarkerTexts {
                    domain: DOMAIN,
                    text: function.as_bytes(),
                };
                self.nccl
                    .add_marker(marker, texts, &mut self.tracker, &mut self.recorder);
            }
        }

        fn init(&mut self, hash: u64, rank: u64, device: u64) {
            self.call(
                "ncclCommInitRankConfig",
                &[],
                &[(Hash, hash), (Rank, rank), (Size, 4), (Device, device)],
            );
        }

        fn all_reduce(&mut self, hash: u64) {
            self.call("ncclAllReduce", &[(Hash, hash), (Bytes, 256)], &[]);
        }

        fn rank_in(&self, hash: u64) -> Option<u32> {
            self.tracker.communicator(hash).unwrap().rank
        }

        fn finish(mut self) -> Recorded {
            self.tracker.flush(&mut self.recorder.part);
            self.nccl.finish(&mut self.recorder.part);
            self.recorder.finish()
        }
    }

    #[test]
    fn a_communicator_is_described_as_its_creation_returns() {
        let mut program = Program::new();
        program.init(0xabc, 3, 0);
        program.all_reduce(0xabc);
        let expected = Communicator {
            id: 0xabc,
            rank: Some(3),
            size: Some(4),
            split: None,
        };
        assert_eq!(program.tracker.communicator(0xabc), Some(expected));
        let call = program.finish().stored.collectives[0].collective;
        assert_eq!(
            (call.operation, call.sequence, call.bytes),
            (Operation::AllReduce, 1, 256)
        );
    }

    #[test]
    fn a_non_blocking_communicator_gets_its_hash_from_its_first_call() {
        let mut program = Program::new();
        program.init(0, 2, 0);
        program.all_reduce(0xabc);
        assert_eq!(program.rank_in(0xabc), Some(2));
    }

    #[test]
    fn a_new_hash_that_fits_two_different_communicators_has_no_rank() {
        let mut program = Program::new();
        program.init(0, 2, 0);
        program.init(0, 1, 0);
        program.all_reduce(0xabc);
        assert_eq!(program.rank_in(0xabc), None);
    }

    #[test]
    fn calls_are_not_numbered_in_a_process_with_ranks_on_two_gpus() {
        let mut program = Program::new();
        program.init(0xabc, 0, 0);
        program.init(0xabc, 1, 1);
        program.all_reduce(0xabc);
        assert_eq!(program.rank_in(0xabc), None);
        let recorded = program.finish();
        assert_eq!(recorded.stored.collectives[0].collective.sequence, 0);
        assert_eq!(recorded.gaps(), ["nccl_ranks_share_process 1"]);
    }

    #[test]
    fn a_call_without_a_hash_is_a_gap() {
        let mut program = Program::new();
        program.call("ncclAllReduce", &[(Bytes, 256)], &[]);
        let recorded = program.finish();
        assert!(recorded.stored.collectives.is_empty());
        assert_eq!(recorded.gaps(), ["nccl_too_old 1"]);
    }
}

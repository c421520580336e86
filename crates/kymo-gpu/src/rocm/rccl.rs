//! Reads the calls and communicators of RCCL, AMD's library for communication between GPUs, from the
//! arguments that AMD's profiling SDK shows.
//!
//! A communicator's pointer means nothing to other ranks. Its id is therefore made from what all its
//! ranks pass alike: the unique id that they start from, or the parent and the colour of a split.

use std::hash::{BuildHasher, RandomState};

use bytemuck::Pod;
use kymo_abi::gpu::rocm_items::RcclCreated;
use kymo_store::{
    Communicator, CommunicatorHandle, Gap, Nanos, Operation, PartWriter, SplitOrder, ThreadId,
    fingerprint,
};
use rustc_hash::FxHashMap;

use crate::collectives::calls::{LibraryCall, OperationCall};
use crate::collectives::tracker::CollectiveTracker;
use crate::payload::{self, Malformed};

/// The bytes of an element, for each `ncclDataType_t`.
const ELEMENT_BYTES: [u64; 12] = [1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1];
/// The colour of a rank that takes part in a split, and gets no communicator.
const NO_COLOUR: u32 = u32::MAX;
/// More splits than this that have not ended are not told apart.
const MAX_UNFINISHED: usize = 1024;

/// A function of RCCL with its arguments.
#[derive(Clone, Copy)]
pub struct RcclCall<'a> {
    function: &'a str,
    /// The function's parameters in their order, laid out as a C struct.
    arguments: &'a [u8],
}

impl<'a> RcclCall<'a> {
    /// `sdk_payload` is the SDK's struct for the call, in which the arguments follow its own size.
    pub fn new(function: &'a str, sdk_payload: &'a [u8]) -> Self {
        Self {
            function,
            arguments: sdk_payload.get(size_of::<u64>()..).unwrap_or_default(),
        }
    }

    fn argument<T: Pod>(self, offset: usize) -> Result<T, Malformed> {
        payload::read_at(self.arguments, offset)
    }
}

/// The offsets of an operation's arguments.
struct ArgumentOffsets {
    /// `None` if there is a count for each rank.
    count: Option<usize>,
    data_type: usize,
    /// The root, or the other end of a message.
    peer: Option<usize>,
    communicator: usize,
}

impl ArgumentOffsets {
    fn of(operation: Operation) -> Self {
        use Operation::*;
        let plain = Self {
            count: Some(16),
            data_type: 24,
            peer: None,
            communicator: 32,
        };
        match operation {
            AllReduce | AllGather | ReduceScatter | AllToAll => plain,
            Broadcast | Gather | Scatter => Self {
                peer: Some(28),
                ..plain
            },
            Reduce => Self {
                peer: Some(32),
                communicator: 40,
                ..plain
            },
            AllToAllV => Self {
                count: None,
                data_type: 48,
                peer: None,
                communicator: 56,
            },
            Send | Receive => Self {
                count: Some(8),
                data_type: 16,
                peer: Some(20),
                communicator: 24,
            },
        }
    }
}

/// A communicator that the program holds.
struct LiveCommunicator {
    /// Unlike the pointer, this is never used again.
    handle: CommunicatorHandle,
    /// How often the communicator has been split. All of its ranks take part in each split.
    splits: u64,
}

/// An `ncclAllToAllv` that a thread is in. Its size is that of the sends which RCCL makes inside it,
/// so it is passed on only as it returns.
struct UnevenExchange {
    call: OperationCall,
    start: Nanos,
    /// How many of RCCL's functions the thread is in, inside this one.
    depth: u32,
}

/// The state of one process's use of RCCL.
#[derive(Default)]
pub struct RcclDecoder {
    /// The known communicators, by their `ncclComm_t` pointer.
    communicators: FxHashMap<u64, LiveCommunicator>,
    last_handle: CommunicatorHandle,
    /// The id that the last `ncclCommInitAll` has given its communicators.
    last_local_id: u64,
    /// Splits that were made in a group or without blocking, and so had no pointer as they returned.
    unfinished: Vec<Communicator>,
    exchanges: FxHashMap<ThreadId, UnevenExchange>,
    /// How many calls were made on communicators that are not known.
    unidentified_calls: u64,
}

impl RcclDecoder {
    /// Notes that a thread enters RCCL. It does so even if the arguments are malformed, as it will leave.
    pub fn enter(
        &mut self,
        thread: ThreadId,
        time: Nanos,
        call: RcclCall,
        tracker: &mut CollectiveTracker,
        part: &mut PartWriter,
    ) -> Result<(), Malformed> {
        let result = self.read_call(call, tracker, part);
        let call = *result.as_ref().unwrap_or(&LibraryCall::Other);
        if let Some(exchange) = self.exchanges.get_mut(&thread) {
            exchange.depth += 1;
            if let LibraryCall::Operation(inner) = call
                && inner.operation == Operation::Send
            {
                exchange.call.bytes = exchange.call.bytes.saturating_add(inner.bytes);
            }
        } else if let LibraryCall::Operation(call) = call
            && call.operation == Operation::AllToAllV
        {
            self.exchanges.insert(
                thread,
                UnevenExchange {
                    call,
                    start: time,
                    depth: 0,
                },
            );
        } else {
            tracker.enter(thread, time, call, part);
        }
        result.map(drop)
    }

    /// Notes that a thread returns from the function that it entered last.
    pub fn leave(
        &mut self,
        thread: ThreadId,
        time: Nanos,
        tracker: &mut CollectiveTracker,
        part: &mut PartWriter,
    ) {
        if let Some(exchange) = self.exchanges.get_mut(&thread)
            && exchange.depth > 0
        {
            exchange.depth -= 1;
            return;
        }
        if let Some(exchange) = self.exchanges.remove(&thread) {
            tracker.enter(
                thread,
                exchange.start,
                LibraryCall::Operation(exchange.call),
                part,
            );
        }
        tracker.leave(thread, time);
    }

    fn read_call(
        &mut self,
        call: RcclCall,
        tracker: &mut CollectiveTracker,
        part: &mut PartWriter,
    ) -> Result<LibraryCall, Malformed> {
        let Some(operation) = Operation::of_function(call.function.trim_end_matches("WithBias"))
        else {
            if matches!(call.function, "ncclCommDestroy" | "ncclCommAbort") {
                self.communicators.remove(&call.argument(0)?);
            }
            return Ok(LibraryCall::without_operation(call.function));
        };
        let offsets = ArgumentOffsets::of(operation);
        let count: u64 = offsets
            .count
            .map_or(Ok(0), |offset| call.argument(offset))?;
        let data_type: u32 = call.argument(offsets.data_type)?;
        let Some(communicator) = self.find(call.argument(offsets.communicator)?, tracker, part)
        else {
            self.unidentified_calls += 1;
            return Ok(LibraryCall::Other);
        };
        Ok(LibraryCall::Operation(OperationCall {
            communicator: communicator.handle,
            operation,
            bytes: count.saturating_mul(*ELEMENT_BYTES.get(data_type as usize).unwrap_or(&0)),
            peer: offsets.peer.and_then(|offset| call.argument(offset).ok()),
            can_be_numbered: true,
        }))
    }

    /// Notes that `call` has made a communicator.
    pub fn create(
        &mut self,
        created: RcclCreated,
        call: RcclCall,
        tracker: &mut CollectiveTracker,
        part: &mut PartWriter,
    ) -> Result<(), Malformed> {
        let communicator = match call.function {
            // (comms, ndev, devlist)
            "ncclCommInitAll" => {
                // All its ranks are in this process, so any id will do that no other process has.
                if created.index == 0 {
                    self.last_local_id = RandomState::new().hash_one(());
                }
                Communicator {
                    id: self.last_local_id,
                    rank: Some(created.index as u32),
                    size: Some(call.argument(8)?),
                    split: None,
                }
            }
            "ncclCommSplit" => match self.split(call, tracker, part)? {
                Some(communicator) => communicator,
                None => return Ok(()),
            },
            // (comm, nranks, commId, rank)
            _ => Communicator {
                id: fingerprint(&call.argument::<[u64; 16]>(12)?),
                rank: Some(call.argument(140)?),
                size: Some(call.argument(8)?),
                split: None,
            },
        };
        if created.pointer != 0 {
            self.define(created.pointer, communicator, tracker, part);
        } else if self.unfinished.len() < MAX_UNFINISHED {
            self.unfinished.push(communicator);
        }
        Ok(())
    }

    /// Describes what `ncclCommSplit(comm, color, key, ...)` makes, if it makes anything known.
    fn split(
        &mut self,
        call: RcclCall,
        tracker: &mut CollectiveTracker,
        part: &mut PartWriter,
    ) -> Result<Option<Communicator>, Malformed> {
        let colour: u32 = call.argument(8)?;
        let key: i32 = call.argument(12)?;
        let Some(parent) = self.find(call.argument(0)?, tracker, part) else {
            return Ok(None);
        };
        parent.splits += 1;
        if colour == NO_COLOUR {
            return Ok(None);
        }
        let Communicator { id, rank, .. } = tracker.communicator(parent.handle).ok_or(Malformed)?;
        Ok(Some(Communicator {
            id: fingerprint(&[id, parent.splits, colour.into()]),
            split: rank.map(|parent_rank| SplitOrder { key, parent_rank }),
            ..Communicator::default()
        }))
    }

    fn define(
        &mut self,
        pointer: u64,
        communicator: Communicator,
        tracker: &mut CollectiveTracker,
        part: &mut PartWriter,
    ) {
        self.last_handle += 1;
        self.communicators.insert(
            pointer,
            LiveCommunicator {
                handle: self.last_handle,
                splits: 0,
            },
        );
        tracker.define(self.last_handle, communicator, part);
    }

    /// Looks a pointer up. A new one is that of an unfinished split, which is certain only if there is
    /// just one of those.
    fn find(
        &mut self,
        pointer: u64,
        tracker: &mut CollectiveTracker,
        part: &mut PartWriter,
    ) -> Option<&mut LiveCommunicator> {
        if let [communicator] = self.unfinished[..]
            && !self.communicators.contains_key(&pointer)
        {
            self.unfinished.clear();
            self.define(pointer, communicator, tracker, part);
        }
        self.communicators.get_mut(&pointer)
    }

    /// Stores the gap for calls on unknown communicators.
    pub fn finish(&self, part: &mut PartWriter) {
        let count = self.unidentified_calls;
        if count > 0 {
            let text = format!(
                "{count} call(s) of RCCL are not matched between ranks, as Kymo did not see their \
                 communicator made. It follows ncclCommInitRank, ncclCommInitRankConfig, \
                 ncclCommInitAll, and one ncclCommSplit at a time"
            );
            part.add_gap(Gap::counted("rccl_communicator_unknown", count, text));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{TestRecorder, record_with};

    /// The id that a rank gives the communicator which it splits off its first one.
    fn id_after_split(rank: u64, colour: u64) -> u64 {
        let mut recorder = TestRecorder::new();
        let mut tracker = CollectiveTracker::new(recorder.process);
        let mut rccl = RcclDecoder::default();
        let parent = 0x1000 + rank;
        let init = record_with(144, &[(8, 4), (12, 0xabc), (140, rank)]);
        let split = record_with(16, &[(0, parent), (8, colour)]);
        for (pointer, function, arguments) in [
            (parent, "ncclCommInitRank", &init),
            (0x2000, "ncclCommSplit", &split),
        ] {
            let created = RcclCreated { pointer, index: 0 };
            rccl.create(
                created,
                RcclCall {
                    function,
                    arguments,
                },
                &mut tracker,
                &mut recorder.part,
            )
            .unwrap();
        }
        tracker.communicator(rccl.last_handle).unwrap().id
    }

    #[test]
    fn ranks_agree_on_a_split_exactly_if_they_have_one_colour() {
        assert_eq!(id_after_split(0, 7), id_after_split(1, 7));
        assert_ne!(id_after_split(0, 7), id_after_split(1, 8));
    }
}

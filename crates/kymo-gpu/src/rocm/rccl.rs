//! Reads RCCL's calls and communicators from the arguments that rocprofiler-sdk shows.
//!
//! A communicator's pointer means nothing to other ranks. Its id is therefore made from what all its
//! ranks pass alike: the unique id that they start from, or the parent and the colour of a split.

use kymo_store::{
    Communicator, CommunicatorHandle, Operation, PartWriter, SplitOrder, ThreadId, fingerprint,
};
use rustc_hash::FxHashMap;

use super::Record;
use crate::collectives::{Collectives, LibraryCall};

/// The bytes of an element, for each `ncclDataType_t`.
const ELEMENT_BYTES: [u64; 12] = [1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1];
/// The colour of a rank that takes part in a split, and gets no communicator.
const NO_COLOUR: u32 = u32::MAX;
/// More splits than this that have not ended are not told apart.
const MAX_UNFINISHED: usize = 1024;

/// The offsets of a collective's arguments, in the SDK's struct for its function.
struct Layout {
    /// `None` if there is a count for each rank.
    count: Option<usize>,
    data_type: usize,
    /// The root, or the other end of a message.
    peer: Option<usize>,
    communicator: usize,
}

impl Layout {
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
struct Known {
    /// Unlike its pointer, this is never used again.
    handle: CommunicatorHandle,
    /// How often it has been split. All of its ranks take part in each split.
    splits: u64,
}

/// An `ncclAllToAllv` that a thread is in. Its size is that of the sends which RCCL makes inside it,
/// so it is passed on only as it returns.
struct UnevenExchange {
    call: LibraryCall,
    start: u64,
    /// How many of RCCL's functions the thread is in, inside this one.
    depth: u32,
}

/// The state of one process's use of RCCL.
#[derive(Default)]
pub struct Rccl {
    /// The known communicators, by their `ncclComm_t` pointer.
    communicators: FxHashMap<u64, Known>,
    last_handle: CommunicatorHandle,
    /// The id that the last `ncclCommInitAll` has given its communicators.
    last_local_id: u64,
    /// Splits that were made in a group or without blocking, and so had no pointer as they returned.
    unfinished: Vec<Communicator>,
    exchanges: FxHashMap<ThreadId, UnevenExchange>,
    /// How many calls were made on communicators that are not known.
    unidentified_calls: u64,
}

impl Rccl {
    /// Hears that a thread enters `function`. Returns `None` if its `arguments` are cut short.
    pub fn enter(
        &mut self,
        thread: ThreadId,
        time: u64,
        function: &str,
        arguments: Record,
        collectives: &mut Collectives,
        part: &mut PartWriter,
    ) -> Option<()> {
        let call = self.read_call(function, arguments, collectives, part);
        let is_whole = call.is_some();
        let call = call.unwrap_or(LibraryCall::Other);
        if let Some(exchange) = self.exchanges.get_mut(&thread) {
            exchange.depth += 1;
            if let LibraryCall::Operation {
                operation: Operation::Send,
                bytes: sent,
                ..
            } = call
                && let LibraryCall::Operation { bytes, .. } = &mut exchange.call
            {
                *bytes = bytes.saturating_add(sent);
            }
        } else if matches!(
            call,
            LibraryCall::Operation {
                operation: Operation::AllToAllV,
                ..
            }
        ) {
            self.exchanges.insert(
                thread,
                UnevenExchange {
                    call,
                    start: time,
                    depth: 0,
                },
            );
        } else {
            collectives.enter(thread, time, call, part);
        }
        is_whole.then_some(())
    }

    /// Hears that a thread returns from the function that it entered last.
    pub fn leave(
        &mut self,
        thread: ThreadId,
        time: u64,
        collectives: &mut Collectives,
        part: &mut PartWriter,
    ) {
        if let Some(exchange) = self
            .exchanges
            .get_mut(&thread)
            .filter(|open| open.depth > 0)
        {
            exchange.depth -= 1;
            return;
        }
        if let Some(exchange) = self.exchanges.remove(&thread) {
            collectives.enter(thread, exchange.start, exchange.call, part);
        }
        collectives.leave(thread, time);
    }

    fn read_call(
        &mut self,
        function: &str,
        arguments: Record,
        collectives: &mut Collectives,
        part: &mut PartWriter,
    ) -> Option<LibraryCall> {
        let Some(operation) = Operation::of_function(function.trim_end_matches("WithBias")) else {
            if matches!(function, "ncclCommDestroy" | "ncclCommAbort") {
                self.communicators.remove(&arguments.long(0)?);
            }
            return Some(LibraryCall::without_operation(function));
        };
        let layout = Layout::of(operation);
        let count = layout
            .count
            .map_or(Some(0), |offset| arguments.long(offset))?;
        let element_bytes = ELEMENT_BYTES.get(arguments.word(layout.data_type)? as usize);
        let Some(known) = self.find(arguments.long(layout.communicator)?, collectives, part) else {
            self.unidentified_calls += 1;
            return Some(LibraryCall::Other);
        };
        Some(LibraryCall::Operation {
            communicator: known.handle,
            operation,
            bytes: count.saturating_mul(*element_bytes.unwrap_or(&0)),
            peer: layout.peer.and_then(|offset| arguments.word(offset)),
            can_be_numbered: true,
        })
    }

    /// Hears that `function` has written `pointer`, as the communicator of this `index` in its result.
    pub fn create(
        &mut self,
        pointer: u64,
        index: u32,
        function: &str,
        arguments: Record,
        collectives: &mut Collectives,
        part: &mut PartWriter,
    ) -> Option<()> {
        let communicator = match function {
            "ncclCommInitAll" => {
                // All its ranks are in this process, so any id will do that no other process has.
                if index == 0 {
                    self.last_local_id = random_id();
                }
                let size = Some(arguments.word(8)?);
                Communicator {
                    id: self.last_local_id,
                    rank: Some(index),
                    size,
                    split: None,
                }
            }
            "ncclCommSplit" => {
                let [colour, key] = arguments.words(8)?;
                let Some(parent) = self.find(arguments.long(0)?, collectives, part) else {
                    return Some(());
                };
                parent.splits += 1;
                if colour == NO_COLOUR {
                    return Some(());
                }
                let Communicator { id, rank, .. } = collectives.communicator(parent.handle)?;
                Communicator {
                    id: fingerprint(&[id, parent.splits, colour.into()]),
                    split: rank.map(|parent_rank| SplitOrder {
                        key: key as i32,
                        parent_rank,
                    }),
                    ..Communicator::default()
                }
            }
            _ => {
                let unique_id: [u64; 16] = arguments.longs(12)?;
                let (size, rank) = (Some(arguments.word(8)?), Some(arguments.word(140)?));
                Communicator {
                    id: fingerprint(&unique_id),
                    rank,
                    size,
                    split: None,
                }
            }
        };
        if pointer != 0 {
            self.define(pointer, communicator, collectives, part);
        } else if self.unfinished.len() < MAX_UNFINISHED {
            self.unfinished.push(communicator);
        }
        Some(())
    }

    fn define(
        &mut self,
        pointer: u64,
        communicator: Communicator,
        collectives: &mut Collectives,
        part: &mut PartWriter,
    ) {
        self.last_handle += 1;
        self.communicators.insert(
            pointer,
            Known {
                handle: self.last_handle,
                splits: 0,
            },
        );
        collectives.define(self.last_handle, communicator, part);
    }

    /// A pointer that is new is that of an unfinished split, which is certain only if there is just one.
    fn find(
        &mut self,
        pointer: u64,
        collectives: &mut Collectives,
        part: &mut PartWriter,
    ) -> Option<&mut Known> {
        if let [communicator] = self.unfinished[..]
            && !self.communicators.contains_key(&pointer)
        {
            self.unfinished.clear();
            self.define(pointer, communicator, collectives, part);
        }
        self.communicators.get_mut(&pointer)
    }

    /// Stores the gap.
    pub fn finish(&self, part: &mut PartWriter) {
        if self.unidentified_calls > 0 {
            part.gap(format!(
                "{} call(s) of RCCL are not matched between ranks, as Kymo did not see their communicator made. \
                 It follows ncclCommInitRank, ncclCommInitRankConfig, ncclCommInitAll, and one ncclCommSplit at a time",
                self.unidentified_calls
            ));
        }
    }
}

fn random_id() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(())
}

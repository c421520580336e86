//! Reads NCCL's calls and communicators from its NVTX ranges and their payloads.

use kymo_abi::gpu::{Marker, MarkerKind};
use kymo_abi::nccl::{DOMAIN, Field, Payload};
use kymo_store::{Communicator, Operation, PartWriter, SplitOrder};
use rustc_hash::FxHashMap;

use crate::Context;
use crate::collectives::{Collectives, LibraryCall};

/// More than this many unnamed communicators, or ranges inside each other, are not told apart.
const MAX_KEPT: usize = 1024;

/// What one of NCCL's functions says about a communicator.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// The call makes a communicator, and gives the caller's rank and the size.
    Init,
    /// The call makes a communicator, and gives the caller's rank in the parent.
    Split,
    /// The call makes a communicator, and gives no rank that can be relied on.
    OtherCreation,
    /// The call ends a communicator, and gives the caller's rank and the size.
    End,
    Other,
}

impl Role {
    fn of(function: &str) -> Self {
        match function {
            "ncclCommSplit" => Self::Split,
            "ncclCommShrink" | "ncclCommGrow" | "ncclCommInitAll" => Self::OtherCreation,
            "ncclCommDestroy" | "ncclCommAbort" => Self::End,
            _ if function.starts_with("ncclCommInitRank") => Self::Init,
            _ => Self::Other,
        }
    }
}

struct OpenRange {
    /// Stands for the domain, which a pop does not name.
    key: u64,
    role: Role,
}

#[derive(Default)]
struct Caller {
    /// The payload of the marker that comes next.
    payload: Option<Payload>,
    /// The innermost is the last.
    open: Vec<OpenRange>,
}

/// The state of one process's use of NCCL. A communicator's hash serves as its handle.
#[derive(Default)]
pub struct Nccl {
    /// The threads that call NCCL, by system id.
    callers: FxHashMap<u32, Caller>,
    /// Communicators that were made in a group or without blocking, when they had no hash yet.
    unnamed: Vec<Communicator>,
    /// The GPU of the process's first communicator.
    device: Option<u64>,
    /// Payloads do not say which rank calls, so the calls of several in one process mingle.
    has_several_ranks: bool,
    has_unnumbered_calls: bool,
    has_calls_without_communicator: bool,
}

impl Nccl {
    /// Takes the payload of its thread's next marker.
    pub fn add_payload(&mut self, payload: Payload) {
        self.callers.entry(payload.tid).or_default().payload = Some(payload);
    }

    /// Takes any marker. The text of a push in NCCL's domain is a function's name.
    pub fn add_marker(
        &mut self,
        marker: Marker,
        [domain, text]: [&[u8]; 2],
        collectives: &mut Collectives,
        context: &mut impl Context,
    ) {
        if marker.kind == MarkerKind::Push && domain == DOMAIN {
            let caller = self.callers.entry(marker.tid).or_default();
            let function = str::from_utf8(text).unwrap_or_default();
            let (role, payload) = (
                Role::of(function),
                caller.payload.take().unwrap_or_default(),
            );
            if caller.open.len() < MAX_KEPT {
                caller.open.push(OpenRange {
                    key: marker.key,
                    role,
                });
                let time = context.time(marker.ticks);
                let (thread, part) = (context.thread(marker.tid, time), context.part());
                self.describe(role, &payload, collectives, part);
                let call = self.call(function, &payload, collectives, part);
                collectives.enter(thread, time, call, part);
            }
        } else if marker.kind == MarkerKind::Pop
            && let Some(caller) = self.callers.get_mut(&marker.tid)
            && let Some(range) = caller.open.pop_if(|range| range.key == marker.key)
        {
            // The functions that make a communicator know its hash only as they return.
            let payload = caller.payload.take().unwrap_or_default();
            self.describe(range.role, &payload, collectives, context.part());
            let time = context.time(marker.ticks);
            collectives.leave(context.thread(marker.tid, time), time);
        }
    }

    /// Notes what the payload of a function with this `role` says about a communicator.
    fn describe(
        &mut self,
        role: Role,
        payload: &Payload,
        collectives: &mut Collectives,
        part: &mut PartWriter,
    ) {
        let Some(id) = payload
            .get(Field::Communicator)
            .filter(|_| role != Role::Other)
        else {
            return;
        };
        if let Some(device) = payload.get(Field::Device) {
            self.has_several_ranks |= *self.device.get_or_insert(device) != device;
        }
        self.has_several_ranks |= payload
            .get(Field::DeviceCount)
            .is_some_and(|count| count > 1);

        let number = |field| payload.get(field).map(|value| value as u32);
        let mut communicator = collectives.communicator(id).unwrap_or(Communicator {
            id,
            ..Communicator::default()
        });
        match role {
            Role::Init | Role::End => {
                communicator.rank = number(Field::Rank).filter(|_| !self.has_several_ranks);
                communicator.size = number(Field::Size);
            }
            Role::Split => {
                let both = number(Field::SplitKey).zip(number(Field::Rank));
                communicator.split = both.map(|(key, parent_rank)| SplitOrder {
                    key: key as i32,
                    parent_rank,
                });
            }
            Role::OtherCreation | Role::Other => {}
        }
        // A shrink gives its parent's hash.
        let is_named = id != 0 && role != Role::OtherCreation;
        if is_named {
            collectives.define(id, communicator, part);
        } else if role != Role::End && self.unnamed.len() < MAX_KEPT {
            let known = if id == 0 {
                communicator
            } else {
                Communicator::default()
            };
            self.unnamed.push(known);
        }
    }

    fn call(
        &mut self,
        function: &str,
        payload: &Payload,
        collectives: &mut Collectives,
        part: &mut PartWriter,
    ) -> LibraryCall {
        let Some(operation) = Operation::of_function(function) else {
            return LibraryCall::without_operation(function);
        };
        let Some(id) = payload.get(Field::Communicator).filter(|id| *id != 0) else {
            self.has_calls_without_communicator = true;
            return LibraryCall::Other;
        };
        if collectives.communicator(id).is_none() {
            collectives.define(
                id,
                Communicator {
                    id,
                    ..self.take_unnamed()
                },
                part,
            );
        }
        self.has_unnumbered_calls |= self.has_several_ranks;
        LibraryCall::Operation {
            communicator: id,
            operation,
            bytes: payload.get(Field::Bytes).unwrap_or(0),
            peer: payload.get(Field::Peer).map(|peer| peer as u32),
            can_be_numbered: !self.has_several_ranks,
        }
    }

    /// Describes a communicator whose hash is new. It is one of the unnamed ones, so it is known
    /// only if they are all alike.
    fn take_unnamed(&mut self) -> Communicator {
        let are_alike = self.unnamed.windows(2).all(|pair| pair[0] == pair[1]);
        if are_alike {
            self.unnamed.pop().unwrap_or_default()
        } else {
            Communicator::default()
        }
    }

    /// Stores the gaps.
    pub fn finish(self, part: &mut PartWriter) {
        if self.has_calls_without_communicator {
            part.gap(
                "NCCL's calls did not name their communicator, so they are not matched between \
                 ranks and do not align clocks. Use NCCL 2.25 or later"
                    .into(),
            );
        }
        if self.has_unnumbered_calls {
            part.gap(
                "A process has NCCL ranks on several GPUs, and NCCL does not say which of them \
                 makes a call. Its collectives are not matched between ranks, and do not align \
                 clocks. For that, run a process for each GPU"
                    .into(),
            );
        }
    }
}

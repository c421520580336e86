//! A call of NCCL or RCCL, as far as it matters to following collectives. Both libraries have the
//! same functions.

use kymo_store::{CommunicatorHandle, Operation};

/// A function of the library that a thread enters.
#[derive(Clone, Copy)]
pub enum LibraryCall {
    /// A collective, a send or a receive.
    Operation(OperationCall),
    /// Begins a *group*, whose operations are launched together at its end.
    GroupStart,
    GroupEnd,
    Other,
}

/// The arguments of a collective, a send or a receive.
#[derive(Clone, Copy)]
pub struct OperationCall {
    pub communicator: CommunicatorHandle,
    pub operation: Operation,
    /// The size of one rank's message.
    pub bytes: u64,
    /// The root of a collective, or the other end of a message.
    pub peer: Option<u32>,
    /// False if several ranks in this process share the handle, so that their calls mingle.
    pub can_be_numbered: bool,
}

impl LibraryCall {
    /// The call of a `function` that neither sends nor receives.
    pub fn without_operation(function: &str) -> Self {
        match function {
            "ncclGroupStart" => Self::GroupStart,
            "ncclGroupEnd" | "ncclGroupSimulateEnd" => Self::GroupEnd,
            _ => Self::Other,
        }
    }
}

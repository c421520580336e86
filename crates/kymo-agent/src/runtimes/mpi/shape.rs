//! Says where an MPI function has its sizes and handles. The numbers are arguments, counted from
//! zero.

use kymo_abi::runtime::Operation;

use super::collectives::Amount;
use super::requests::Which;

/// What an MPI function does, and which of its arguments say more about that.
#[derive(Clone, Copy)]
pub enum Shape {
    Init,
    Finalize,
    OpenSession,
    CloseSession,
    /// A send, with the first six arguments of `MPI_Isend`.
    Send,
    /// A call that makes a request, with the arguments of `MPI_Isend`.
    Request(Operation),
    /// A call with the arguments of `MPI_Psend_init`.
    Partitioned(Operation),
    /// A blocking receive.
    Receive {
        also_sends: bool,
        communicator: u8,
        status: u8,
    },
    /// `MPI_Isendrecv`. The source and its tag come before the communicator, and the request after.
    Exchange {
        receive_count: u8,
        communicator: u8,
    },
    /// `MPI_Improbe`, which takes a message if there is one.
    MatchingProbe,
    /// A poll that takes no message and completes no request.
    Test {
        flag: u8,
    },
    /// A call whose first argument points to a request.
    OnRequest(Operation),
    StartAll,
    Complete {
        which: Which,
        is_poll: bool,
    },
    /// `synchronises` says that no rank can leave before all have come.
    Collective {
        amount: Amount,
        communicator: u8,
        synchronises: bool,
    },
    MakeCommunicator {
        made: u8,
    },
    /// `MPI_Comm_idup`, whose communicator cannot be asked about until the request is complete.
    StartDuplicate {
        made: u8,
    },
    FreeCommunicator,
    MakeWindow {
        communicator: u8,
        made: u8,
    },
    /// A one-sided call. Without a count it moves one element.
    Access {
        operation: Operation,
        count: Option<u8>,
        datatype: u8,
        target: u8,
        window: u8,
    },
    /// File I/O. The datatype follows the count.
    File {
        count: u8,
    },
}

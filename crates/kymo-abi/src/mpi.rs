//! What the agent (Kymo's library in the profiled process) tells the recorder about MPI, beside the
//! calls themselves, which are named regions as in [`crate::runtime`].
//!
//! [`may_communicate`] says which of MPI's functions are missed if they have no wrapper.

use bytemuck::{Pod, Zeroable};

use crate::message::{AgentMessage, MessageId, SourceTag, notices};
use crate::wire::wire_enum;

/// The tag of the messages about MPI.
pub const SOURCE: SourceTag = SourceTag::new(*b"mp");

notices! {
    /// Why MPI's calls could not be recorded.
    MpiNotice of SOURCE {
        /// The program's MPI has a binary interface that is not known.
        UnknownMpi = 1,
        /// The program has started MPI through no wrapper.
        UnseenMpi = 2,
    }
}

/// MPI has started in this process.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct MpiStarted {
    /// The handle of `MPI_COMM_WORLD`.
    pub world: u64,
    /// The process's rank in the world.
    pub rank: u64,
    /// How many ranks the world has.
    pub size: u64,
    /// Not zero if several threads may call MPI.
    pub is_threaded: u64,
}

impl AgentMessage for MpiStarted {
    const ID: MessageId = SOURCE.message(1);
}

wire_enum! {
    /// How a communicator has become known.
    CommunicatorOrigin {
        /// All its ranks have just made it.
        Created = 1,
        /// A call has used it for the first time.
        Found = 2,
        /// It is an intercommunicator, which joins two groups. Its ranks are the remote group's.
        Inter = 3,
    }
}

/// Some members of a communicator. The tail has the world's rank (`i32`) for each of them.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CommunicatorRanks {
    /// The communicator's handle.
    pub handle: u64,
    /// A [`CommunicatorOrigin`].
    pub origin: u64,
    /// How many ranks the communicator has in all.
    pub size: u64,
    /// The communicator's rank with which the tail starts.
    pub first_rank: u64,
}

impl AgentMessage for CommunicatorRanks {
    const ID: MessageId = SOURCE.message(2);
}

/// The program imports an MPI function that has no wrapper. The tail is the function's name.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct UnwrappedFunction;

impl AgentMessage for UnwrappedFunction {
    const ID: MessageId = SOURCE.message(3);
}

/// One of a rank's libraries may have an MPI linked into it, whose calls no wrapper sees. The tail
/// is the library's path.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct SuspectLibrary;

impl AgentMessage for SuspectLibrary {
    const ID: MessageId = SOURCE.message(4);
}

/// Functions that only read or change the caller's own state, without their `MPI_` or `MPIX_`.
/// A `*` at either end stands for any text. Case does not matter, as Fortran's names have none.
///
/// Listing these, and not the others, means that a function which a later standard or a vendor adds
/// is reported, until it gets a wrapper or a place here.
const LOCAL_FUNCTIONS: &str = "
    Abi_* Add_error_* Address Aint_* Async_* Attr_* Cart_coords Cart_get Cart_map Cart_rank Cart_shift
    Cartdim_get Comm_compare Comm_failure_* Comm_get_* Comm_group Comm_is_revoked Comm_rank
    Comm_remote_* Comm_set_name Comm_size Comm_test_* Delete_error_* Dims_create Dist_graph_neighbors*
    Error_* File_get_* Finalized Get_address Get_count Get_elements* Get_hw_resource_info
    Get_library_version Get_processor_name Get_version Graph_get Graph_map Graph_neighbors*
    Graphdims_get Grequest_* Group_* Info_* Initialized Is_thread_main Op_* Pack_* Pcontrol Query_*
    Register_datarep Remove_error_* Request_is_complete Session_get_* Status_* Stream_create
    Stream_free T_* Test_cancelled Topo_test Type_* Unpack_* Win_get_group Win_get_info Win_get_name
    Win_set_name Win_shared_query Wtick Wtime
    *errhandler* *keyval* *_attr *_c2f *_f2c *_fromint *_toint";

/// Extensions that are wrapped where the Fortran bindings call them.
const WRAPPED_EXTENSIONS: &str = "Comm_ack_failed Comm_agree Comm_iagree Comm_revoke Comm_shrink";

/// Whether `symbol` names a function of MPI's that may communicate.
///
/// Fortran's names count only for extensions: its standard calls reach the wrappers of the C ones.
pub fn may_communicate(symbol: &[u8]) -> bool {
    if let Some(name) = symbol.strip_prefix(b"mpix_") {
        let endings: [&[u8]; 4] = [b"_f08ts_", b"_f08_", b"__", b"_"];
        let name = endings.iter().find_map(|ending| name.strip_suffix(*ending));
        return name.is_some_and(|name| {
            !is_listed(name, LOCAL_FUNCTIONS) && !is_listed(name, WRAPPED_EXTENSIONS)
        });
    }
    let symbol = symbol.strip_prefix(b"P").unwrap_or(symbol);
    let Some(name) = symbol
        .strip_prefix(b"MPI_")
        .or(symbol.strip_prefix(b"MPIX_"))
    else {
        return false;
    };
    // Constants such as `MPI_UNWEIGHTED` are imported too.
    let is_function = name.iter().any(u8::is_ascii_lowercase);
    is_function && !is_listed(name.strip_suffix(b"_c").unwrap_or(name), LOCAL_FUNCTIONS)
}

fn is_listed(name: &[u8], patterns: &str) -> bool {
    patterns
        .split_ascii_whitespace()
        .any(|pattern| matches(name, pattern.as_bytes()))
}

fn matches(name: &[u8], pattern: &[u8]) -> bool {
    if let Some(rest) = pattern.strip_prefix(b"*") {
        return (0..name.len()).any(|start| matches_from_start(name.get(start..), rest));
    }
    matches_from_start(Some(name), pattern)
}

fn matches_from_start(name: Option<&[u8]>, pattern: &[u8]) -> bool {
    let (compared, wanted) = match pattern.strip_suffix(b"*") {
        Some(prefix) => (name.and_then(|name| name.get(..prefix.len())), prefix),
        None => (name, pattern),
    };
    compared.is_some_and(|compared| compared.eq_ignore_ascii_case(wanted))
}

#[cfg(test)]
mod tests {
    use super::may_communicate;

    #[test]
    fn unknown_functions_count_and_local_ones_do_not() {
        let communicating =
            "MPI_Send PMPI_Send_c MPI_Get MPI_Future_call MPIX_Stream_send mpix_bcast_init_f08_";
        for name in communicating.split(' ') {
            assert!(may_communicate(name.as_bytes()), "{name}");
        }
        let others = "MPI_Wtime PMPI_Type_size_c MPI_Get_count_c MPI_Comm_set_errhandler MPI_Win_c2f \
            MPI_Keyval_free MPI_UNWEIGHTED MPIR_Dup_fn mpi_send_ mpix_comm_agree_ \
            mpix_query_cuda_support_ malloc";
        for name in others.split(' ') {
            assert!(!may_communicate(name.as_bytes()), "{name}");
        }
    }
}

//! The bytes that one rank brings to a collective, or for a scatter takes from it.
//!
//! Only arguments that the standard calls significant on this rank are read: others may be garbage.

use super::abi::{Abi, Handle, Interface, ask};
use super::arguments::{count, int_at};
use crate::runtimes::call::Call;

/// How a collective's arguments give the bytes of one rank.
#[derive(Clone, Copy, PartialEq)]
pub enum Amount {
    None,
    /// The argument that is the count. Its type follows it.
    Count(u8),
    Gather,
    Gatherv,
    Scatter,
    Scatterv,
    Alltoall,
    Alltoallv,
    Alltoallw,
    NeighborAlltoall,
    NeighborAlltoallv,
    NeighborAlltoallw,
    ReduceScatter,
    ReduceScatterBlock,
}

/// # Safety
/// MPI has accepted `call`, which is a collective of this kind on `communicator`.
pub unsafe fn bytes(call: &Call, abi: &Abi, amount: Amount, communicator: Handle) -> u64 {
    // SAFETY: only arguments that are significant on this rank are read.
    unsafe {
        if amount == Amount::None
            || communicator != abi.handles.world && ask(abi.is_between, communicator) != 0
        {
            return 0;
        }
        // The numbers below are those of arguments, counted from zero, in the standard's signatures.
        let bytes_of = |count: i64, datatype: u8| abi.bytes(count, abi.handle(call.word(datatype)));
        let buffer_bytes = |argument: u8| bytes_of(count(call, argument), argument + 1);
        let in_place = |buffer| abi.is_in_place(call.word(buffer));
        let own_count = |counts| count_at(call, counts, ask(abi.rank, communicator) as usize);
        let peers = || match amount {
            Amount::NeighborAlltoall | Amount::NeighborAlltoallv | Amount::NeighborAlltoallw => {
                destinations(abi, communicator)
            }
            _ => ask(abi.size, communicator),
        };
        let all_counts =
            |counts| (0..peers() as usize).map(move |peer| count_at(call, counts, peer));
        // In place, the counts and types of the receive buffer stand for those of the send buffer.
        let shift = if in_place(0) { 4 } else { 0 };
        match amount {
            Amount::None => 0,
            Amount::Count(argument) => buffer_bytes(argument),
            Amount::Gather => buffer_bytes(if in_place(0) { 4 } else { 1 }),
            Amount::Gatherv if in_place(0) => bytes_of(own_count(4), 6),
            Amount::Gatherv => buffer_bytes(1),
            Amount::Scatter => buffer_bytes(if in_place(3) { 1 } else { 4 }),
            Amount::Scatterv if in_place(4) => bytes_of(own_count(1), 3),
            Amount::Scatterv => buffer_bytes(5),
            Amount::Alltoall | Amount::NeighborAlltoall => {
                buffer_bytes(if in_place(0) { 4 } else { 1 }).saturating_mul(peers())
            }
            Amount::Alltoallv | Amount::NeighborAlltoallv => {
                bytes_of(all_counts(1 + shift).sum(), 3 + shift)
            }
            Amount::Alltoallw | Amount::NeighborAlltoallw => all_counts(1 + shift)
                .enumerate()
                .map(|(peer, count)| {
                    // There is a type for each peer.
                    abi.bytes(count, abi.handle_in(call.word(3 + shift), peer))
                })
                .sum(),
            Amount::ReduceScatter => bytes_of(all_counts(2).sum(), 3),
            Amount::ReduceScatterBlock => buffer_bytes(2).saturating_mul(peers()),
        }
    }
}

/// # Safety
/// The argument `counts` is null, or has a count of this index.
unsafe fn count_at(call: &Call, counts: u8, index: usize) -> i64 {
    let array = call.word(counts);
    // SAFETY: the caller's promise. The function's form says how wide its counts are.
    unsafe {
        if call.mpi_form().has_large_counts && array != 0 {
            *(array as *const i64).add(index)
        } else {
            int_at(array, index).into()
        }
    }
}

/// How many neighbours this rank has buffers for. Those beyond the edge of a grid count too.
///
/// # Safety
/// `communicator` is valid, and has a topology.
unsafe fn destinations(abi: &Abi, communicator: Handle) -> u64 {
    let (cartesian, graph) = match abi.interface {
        Interface::OpenMpi => (1, 2),
        Interface::Mpich => (2, 1),
        Interface::Standard => (211, 212),
    };
    // SAFETY: each query is one for the kind of topology that the communicator has.
    unsafe {
        let topology = ask(abi.topology, communicator);
        if topology == cartesian {
            return 2 * ask(abi.cartesian_dimensions, communicator);
        }
        let (mut sources, mut destinations, mut is_weighted) = (0, 0, 0);
        if topology == graph {
            (abi.graph_degree)(
                communicator,
                ask(abi.rank, communicator) as i32,
                &mut destinations,
            );
        } else {
            (abi.distributed_degrees)(
                communicator,
                &mut sources,
                &mut destinations,
                &mut is_weighted,
            );
        }
        destinations.max(0) as u64
    }
}

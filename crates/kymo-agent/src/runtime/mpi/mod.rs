//! MPI's calls. What one has done is told after it has succeeded, when its handles are known to be valid.

mod abi;
mod collectives;
mod communicators;
mod requests;

pub use abi::prepare;
use abi::{Abi, Status};
use collectives::Amount;
use kymo_abi::runtime::{Birth, Deed, Detail};
use requests::Which;

use super::tables::Shape::{Mpi, Plain};
use super::wrappers::Call;

/// The numbers are arguments, counted from zero.
#[derive(Clone, Copy)]
pub enum Shape {
    Init,
    /// With the arguments of `MPI_Isend`, or the first six of them.
    Message(Deed),
    /// With whether it also sends, the communicator's, and the status's.
    Receive(bool, u8, u8),
    /// A probe that may fail. With whether it takes the message.
    Probe(bool),
    Start,
    StartAll,
    FreeRequest,
    Complete(Which, bool),
    /// With the communicator's, and whether every rank waits for all others.
    Collective(Amount, u8, bool),
    /// With the new one's.
    MakeCommunicator(u8),
    FreeCommunicator,
    /// With the communicator's and the window's.
    MakeWindow(u8, u8),
    /// With the count's, or none for one element; the type's, the target's and the window's.
    Access(Deed, Option<u8>, [u8; 3]),
    /// With the count's. Its type follows it.
    File(u8),
    /// With the flag's.
    Test(u8),
}

#[rustfmt::skip]
pub const FUNCTIONS: &[(super::tables::Shape, &str)] = &[
    (Mpi(Shape::Init), "Init Init_thread"),
    (Mpi(Shape::Message(Deed::Send)), "Send Bsend Rsend Ssend Isend Ibsend Irsend Issend"),
    (Mpi(Shape::Message(Deed::PrepareSend)), "Send_init Bsend_init Rsend_init Ssend_init"),
    (Mpi(Shape::Message(Deed::Post)), "Irecv"),
    (Mpi(Shape::Message(Deed::PrepareReceive)), "Recv_init"),
    (Mpi(Shape::Receive(false, 5, 6)), "Recv"),
    (Mpi(Shape::Receive(false, 2, 4)), "Mprobe"),
    (Mpi(Shape::Receive(true, 10, 11)), "Sendrecv"),
    (Mpi(Shape::Receive(true, 7, 8)), "Sendrecv_replace"),
    (Mpi(Shape::Probe(false)), "Iprobe"),
    (Mpi(Shape::Probe(true)), "Improbe"),
    (Mpi(Shape::Start), "Start"),
    (Mpi(Shape::StartAll), "Startall"),
    (Mpi(Shape::FreeRequest), "Request_free"),
    (Mpi(Shape::Complete(Which::One, false)), "Wait"),
    (Mpi(Shape::Complete(Which::Any, false)), "Waitany"),
    (Mpi(Shape::Complete(Which::All, false)), "Waitall"),
    (Mpi(Shape::Complete(Which::Some, false)), "Waitsome"),
    (Mpi(Shape::Complete(Which::One, true)), "Test"),
    (Mpi(Shape::Complete(Which::Any, true)), "Testany"),
    (Mpi(Shape::Complete(Which::All, true)), "Testall"),
    (Mpi(Shape::Complete(Which::Some, true)), "Testsome"),
    (Mpi(Shape::Test(1)), "Win_test Request_get_status"),
    (Mpi(Shape::Collective(Amount::None, 0, true)), "Barrier"),
    (Mpi(Shape::Collective(Amount::None, 0, false)), "Ibarrier"),
    (Mpi(Shape::Collective(Amount::Count(1), 4, false)), "Bcast Ibcast"),
    (Mpi(Shape::Collective(Amount::Count(2), 6, false)), "Reduce Ireduce"),
    (Mpi(Shape::Collective(Amount::Count(2), 5, true)), "Allreduce"),
    (Mpi(Shape::Collective(Amount::Count(2), 5, false)), "Iallreduce Scan Iscan Exscan Iexscan"),
    (Mpi(Shape::Collective(Amount::Gather, 7, false)), "Gather Igather"),
    (Mpi(Shape::Collective(Amount::Gather, 6, true)), "Allgather"),
    (Mpi(Shape::Collective(Amount::Gather, 6, false)), "Iallgather Neighbor_allgather Ineighbor_allgather"),
    (Mpi(Shape::Collective(Amount::Gatherv, 8, false)), "Gatherv Igatherv"),
    (Mpi(Shape::Collective(Amount::Gatherv, 7, false)), "Allgatherv Iallgatherv Neighbor_allgatherv Ineighbor_allgatherv"),
    (Mpi(Shape::Collective(Amount::Scatter, 7, false)), "Scatter Iscatter"),
    (Mpi(Shape::Collective(Amount::Scatterv, 8, false)), "Scatterv Iscatterv"),
    (Mpi(Shape::Collective(Amount::Alltoall, 6, true)), "Alltoall"),
    (Mpi(Shape::Collective(Amount::Alltoall, 6, false)), "Ialltoall"),
    (Mpi(Shape::Collective(Amount::Alltoallv, 8, false)), "Alltoallv Ialltoallv"),
    (Mpi(Shape::Collective(Amount::Alltoallw, 8, false)), "Alltoallw Ialltoallw"),
    (Mpi(Shape::Collective(Amount::ReduceScatter, 5, false)), "Reduce_scatter Ireduce_scatter"),
    (Mpi(Shape::Collective(Amount::ReduceScatterBlock, 5, false)), "Reduce_scatter_block Ireduce_scatter_block"),
    (Mpi(Shape::MakeCommunicator(1)), "Comm_dup"),
    (Mpi(Shape::MakeCommunicator(2)), "Comm_dup_with_info Comm_create Cart_sub Intercomm_merge"),
    (Mpi(Shape::MakeCommunicator(3)), "Comm_split Comm_create_group"),
    (Mpi(Shape::MakeCommunicator(4)), "Comm_split_type"),
    (Mpi(Shape::MakeCommunicator(5)), "Cart_create Graph_create Intercomm_create"),
    (Mpi(Shape::MakeCommunicator(8)), "Dist_graph_create"),
    (Mpi(Shape::MakeCommunicator(9)), "Dist_graph_create_adjacent"),
    (Mpi(Shape::FreeCommunicator), "Comm_free Comm_disconnect"),
    (Mpi(Shape::MakeWindow(4, 5)), "Win_create"),
    (Mpi(Shape::MakeWindow(3, 5)), "Win_allocate Win_allocate_shared"),
    (Mpi(Shape::MakeWindow(1, 2)), "Win_create_dynamic"),
    (Mpi(Shape::Access(Deed::Put, Some(1), [2, 3, 7])), "Put Rput"),
    (Mpi(Shape::Access(Deed::Get, Some(1), [2, 3, 7])), "Get Rget"),
    (Mpi(Shape::Access(Deed::Put, Some(1), [2, 3, 8])), "Accumulate Raccumulate"),
    (Mpi(Shape::Access(Deed::Get, Some(4), [5, 6, 11])), "Get_accumulate Rget_accumulate"),
    (Mpi(Shape::Access(Deed::Get, None, [2, 3, 6])), "Fetch_and_op"),
    (Mpi(Shape::Access(Deed::Get, None, [3, 4, 6])), "Compare_and_swap"),
    (Mpi(Shape::File(2)), "File_read File_write File_iread File_iwrite File_read_all File_write_all
        File_iread_all File_iwrite_all File_read_shared File_write_shared File_iread_shared
        File_iwrite_shared File_read_ordered File_write_ordered File_read_all_begin File_write_all_begin
        File_read_ordered_begin File_write_ordered_begin"),
    (Mpi(Shape::File(3)), "File_read_at File_write_at File_iread_at File_iwrite_at File_read_at_all
        File_write_at_all File_iread_at_all File_iwrite_at_all File_read_at_all_begin File_write_at_all_begin"),
    (Plain, "Finalize Abort Probe Mrecv Imrecv Cancel Buffer_attach Buffer_detach Comm_idup Comm_spawn
        Comm_spawn_multiple Comm_accept Comm_connect Neighbor_alltoall Neighbor_alltoallv
        Neighbor_alltoallw Ineighbor_alltoall Ineighbor_alltoallv Ineighbor_alltoallw Reduce_local Pack
        Unpack Type_commit Type_free Alloc_mem Free_mem
        Win_free Win_fence Win_lock Win_unlock Win_lock_all Win_unlock_all
        Win_flush Win_flush_all Win_flush_local Win_flush_local_all Win_sync Win_start Win_complete
        Win_post Win_wait Win_attach Win_detach File_open File_close File_delete File_sync File_seek
        File_seek_shared File_set_view File_set_size File_preallocate File_read_all_end
        File_write_all_end File_read_at_all_end File_write_at_all_end File_read_ordered_end
        File_write_ordered_end"),
];

/// An `int` of an array that a call has accepted.
///
/// # Safety
/// `array` is null, or has an `int` of this index.
unsafe fn int_at(array: usize, index: usize) -> i32 {
    // SAFETY: the caller's promise.
    if array == 0 { 0 } else { unsafe { *(array as *const i32).add(index) } }
}

/// The handle that an argument points to.
///
/// # Safety
/// That argument is null, or has a handle of this index.
unsafe fn pointee(call: &Call, abi: &Abi, argument: u8, index: usize) -> u64 {
    // SAFETY: the caller's promise.
    if call.word(argument) == 0 { 0 } else { unsafe { abi.handle_in(call.word(argument), index) } }
}

/// # Safety
/// That argument is a valid communicator.
#[inline(always)]
unsafe fn communicator(call: &Call, abi: &Abi, argument: u8) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { communicators::known(abi, abi.handle(call.word(argument))) }
}

/// # Safety
/// The argument after `count` is a valid datatype.
#[inline(always)]
unsafe fn bytes(call: &Call, abi: &Abi, count: u8) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { abi.bytes(call.int(count).into(), abi.handle(call.word(count + 1))) }
}

/// # Safety
/// `call` is the program's call of an MPI function with this shape.
#[inline(always)]
pub unsafe fn run(call: &mut Call, shape: Shape) -> usize {
    // SAFETY: the shape says which arguments are handles and pointers, which the standard makes
    // the program provide. A replaced status outlives the call.
    unsafe {
        let Some(abi) = abi::get() else { return call.forward() };
        // A message's latency is what is noticed first.
        if let Shape::Message(Deed::Send) = shape {
            return call.run(
                #[inline(always)]
                |call, result| {
                    if result as i32 == 0 {
                        call.tell(message(call, abi, Deed::Send, 5))
                    }
                },
            );
        }
        let mut own_status = Status::default();
        let status = match shape {
            Shape::Complete(which, is_poll) => {
                return requests::complete(call, abi, which, is_poll);
            }
            Shape::Receive(.., status) => Some(status),
            Shape::Probe(true) => Some(5),
            _ => None,
        };
        if let Some(status) = status.filter(|it| abi.ignores_status(call.word(*it))) {
            call.replace(status, &raw mut own_status as usize);
        }
        let freed = matches!(shape, Shape::FreeRequest | Shape::FreeCommunicator)
            .then(|| pointee(call, abi, 0, 0));
        let describe = |call: &Call, result: usize| {
            if result as i32 == 0 {
                describe(call, abi, shape, freed.unwrap_or(0))
            }
        };
        let flag = match shape {
            Shape::Probe(_) => 3,
            Shape::Test(flag) => flag,
            _ => return call.run(describe),
        };
        call.poll(|call, result| result as i32 != 0 || int_at(call.word(flag), 0) != 0, describe)
    }
}

/// The one that the first five arguments describe. `at` is the communicator's.
///
/// # Safety
/// MPI has accepted `call`, which has those arguments.
#[inline(always)]
unsafe fn message(call: &Call, abi: &Abi, deed: Deed, at: u8) -> Detail {
    // SAFETY: the caller's promise.
    unsafe {
        Detail {
            peer: call.int(3),
            tag: call.int(4),
            communicator: communicator(call, abi, at),
            bytes: bytes(call, abi, 1),
            ..Detail::of(deed)
        }
    }
}

/// # Safety
/// MPI has accepted `call`, whose communicator and status are the arguments `at` and `status`.
#[inline(always)]
unsafe fn received(call: &Call, abi: &Abi, at: u8, status: u8) -> Detail {
    // SAFETY: the caller's promise.
    unsafe {
        Detail {
            communicator: communicator(call, abi, at),
            // The call has filled that status.
            ..abi.message_in(call.word(status), 0, Deed::Receive)
        }
    }
}

/// # Safety
/// MPI has accepted `call`, which has this shape.
#[inline(always)]
unsafe fn describe(call: &Call, abi: &Abi, shape: Shape, freed: u64) {
    // SAFETY: each case reads only the arguments that its shape names.
    unsafe {
        let about = |deed, request| call.tell(Detail { request, ..Detail::of(deed) });
        match shape {
            Shape::Init => communicators::announce_rank(abi),

            Shape::Message(deed) => call
                .tell(Detail { request: pointee(call, abi, 6, 0), ..message(call, abi, deed, 5) }),
            Shape::Receive(also_sends, at, status) => {
                if also_sends {
                    call.tell(message(call, abi, Deed::Send, at));
                }
                call.tell(received(call, abi, at, status));
            }
            Shape::Probe(true) => call.tell(received(call, abi, 2, 5)),
            Shape::Start => about(Deed::Start, pointee(call, abi, 0, 0)),
            Shape::StartAll => (0..call.int(0).max(0) as usize)
                .for_each(|index| about(Deed::Start, pointee(call, abi, 1, index))),
            Shape::FreeRequest => about(Deed::Free, freed),
            Shape::Collective(amount, at, waits) => {
                let communicator = communicator(call, abi, at);
                let bytes = collectives::bytes(call, abi, amount, communicator);
                let tag = (waits && (bytes > 0 || amount == Amount::None)).into();
                call.tell(Detail { tag, communicator, bytes, ..Detail::of(Deed::Collective) });
            }
            Shape::MakeCommunicator(made) => {
                communicators::announce(abi, pointee(call, abi, made, 0), Birth::Made)
            }
            Shape::FreeCommunicator => communicators::forget(freed),
            Shape::MakeWindow(at, made) => {
                call.tell(Detail {
                    communicator: communicator(call, abi, at),
                    request: pointee(call, abi, made, 0),
                    ..Detail::of(Deed::Window)
                });
            }
            Shape::Access(deed, count, [datatype, target, window]) => {
                let bytes = abi.bytes(
                    count.map_or(1, |it| call.int(it).into()),
                    abi.handle(call.word(datatype)),
                );
                call.tell(Detail {
                    peer: call.int(target),
                    communicator: abi.handle(call.word(window)),
                    bytes,
                    ..Detail::of(deed)
                });
            }
            Shape::File(count) => {
                call.tell(Detail { bytes: bytes(call, abi, count), ..Detail::of(Deed::Bytes) })
            }
            Shape::Probe(false) | Shape::Test(_) | Shape::Complete(..) => {}
        }
    }
}

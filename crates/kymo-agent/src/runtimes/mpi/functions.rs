//! MPI's functions, each with a shape that says where its sizes and handles are.
//!
//! The numbers are arguments, counted from zero. A name also stands for its large-count form, such
//! as `MPI_Send_c`, which has the same arguments with counts of 64 bits.

use kymo_abi::runtime::Operation;

use super::collectives::Amount;
use super::requests::Which;
use super::shape::Shape;
use crate::runtimes::table::Shape::{Mpi, Plain};
use crate::runtimes::table::{self};

const fn collective(amount: Amount, communicator: u8) -> table::Shape {
    Mpi(Shape::Collective {
        amount,
        communicator,
        synchronises: false,
    })
}

const fn synchronising(amount: Amount, communicator: u8) -> table::Shape {
    Mpi(Shape::Collective {
        amount,
        communicator,
        synchronises: true,
    })
}

#[rustfmt::skip]
pub const FUNCTIONS: &[(table::Shape, &str)] = &[
    (Mpi(Shape::Init), "Init Init_thread"),
    (Mpi(Shape::Finalize), "Finalize"),
    (Mpi(Shape::OpenSession), "Session_init"),
    (Mpi(Shape::CloseSession), "Session_finalize"),

    (Mpi(Shape::Send), "Send Bsend Rsend Ssend Isend Ibsend Irsend Issend"),
    (Mpi(Shape::Request(Operation::PrepareSend)), "Send_init Bsend_init Rsend_init Ssend_init"),
    (Mpi(Shape::Request(Operation::Post)), "Irecv"),
    (Mpi(Shape::Request(Operation::PrepareReceive)), "Recv_init"),
    (Mpi(Shape::Partitioned(Operation::PreparePartitionedSend)), "Psend_init"),
    (Mpi(Shape::Partitioned(Operation::PreparePartitionedReceive)), "Precv_init"),
    (Mpi(Shape::Receive { also_sends: false, communicator: 5, status: 6 }), "Recv"),
    (Mpi(Shape::Receive { also_sends: false, communicator: 2, status: 4 }), "Mprobe"),
    (Mpi(Shape::Receive { also_sends: true, communicator: 10, status: 11 }), "Sendrecv"),
    (Mpi(Shape::Receive { also_sends: true, communicator: 7, status: 8 }), "Sendrecv_replace"),
    (Mpi(Shape::Exchange { receive_count: 6, communicator: 10 }), "Isendrecv"),
    (Mpi(Shape::Exchange { receive_count: 1, communicator: 7 }), "Isendrecv_replace"),
    (Mpi(Shape::MatchingProbe), "Improbe"),
    (Plain, "Probe Mrecv Imrecv Pready Pready_list Pready_range
        Buffer_attach Buffer_detach Buffer_flush Buffer_iflush
        Comm_attach_buffer Comm_detach_buffer Comm_flush_buffer Comm_iflush_buffer
        Session_attach_buffer Session_detach_buffer Session_flush_buffer Session_iflush_buffer"),

    (Mpi(Shape::OnRequest(Operation::Start)), "Start"),
    (Mpi(Shape::OnRequest(Operation::Cancel)), "Cancel"),
    (Mpi(Shape::OnRequest(Operation::Free)), "Request_free"),
    (Mpi(Shape::StartAll), "Startall"),
    (Mpi(Shape::Complete { which: Which::One, is_poll: false }), "Wait"),
    (Mpi(Shape::Complete { which: Which::Any, is_poll: false }), "Waitany"),
    (Mpi(Shape::Complete { which: Which::All, is_poll: false }), "Waitall"),
    (Mpi(Shape::Complete { which: Which::Some, is_poll: false }), "Waitsome"),
    (Mpi(Shape::Complete { which: Which::One, is_poll: true }), "Test"),
    (Mpi(Shape::Complete { which: Which::Any, is_poll: true }), "Testany"),
    (Mpi(Shape::Complete { which: Which::All, is_poll: true }), "Testall"),
    (Mpi(Shape::Complete { which: Which::Some, is_poll: true }), "Testsome"),
    (Mpi(Shape::Test { flag: 1 }), "Win_test Request_get_status"),
    (Mpi(Shape::Test { flag: 2 }), "Parrived Request_get_status_all Request_get_status_some"),
    (Mpi(Shape::Test { flag: 3 }), "Iprobe Request_get_status_any"),

    (synchronising(Amount::None, 0), "Barrier"),
    (synchronising(Amount::Count(2), 5), "Allreduce"),
    (synchronising(Amount::Gather, 6), "Allgather"),
    (synchronising(Amount::Alltoall, 6), "Alltoall"),
    (collective(Amount::None, 0), "Ibarrier Barrier_init"),
    (collective(Amount::Count(1), 4), "Bcast Ibcast Bcast_init"),
    (collective(Amount::Count(2), 6), "Reduce Ireduce Reduce_init"),
    (collective(Amount::Count(2), 5), "Iallreduce Allreduce_init Scan Iscan Scan_init Exscan Iexscan Exscan_init"),
    (collective(Amount::Gather, 7), "Gather Igather Gather_init"),
    (collective(Amount::Gather, 6), "Iallgather Allgather_init
        Neighbor_allgather Ineighbor_allgather Neighbor_allgather_init"),
    (collective(Amount::Gatherv, 8), "Gatherv Igatherv Gatherv_init"),
    (collective(Amount::Gatherv, 7), "Allgatherv Iallgatherv Allgatherv_init
        Neighbor_allgatherv Ineighbor_allgatherv Neighbor_allgatherv_init"),
    (collective(Amount::Scatter, 7), "Scatter Iscatter Scatter_init"),
    (collective(Amount::Scatterv, 8), "Scatterv Iscatterv Scatterv_init"),
    (collective(Amount::Alltoall, 6), "Ialltoall Alltoall_init"),
    (collective(Amount::Alltoallv, 8), "Alltoallv Ialltoallv Alltoallv_init"),
    (collective(Amount::Alltoallw, 8), "Alltoallw Ialltoallw Alltoallw_init"),
    (collective(Amount::NeighborAlltoall, 6), "Neighbor_alltoall Ineighbor_alltoall Neighbor_alltoall_init"),
    (collective(Amount::NeighborAlltoallv, 8), "Neighbor_alltoallv Ineighbor_alltoallv Neighbor_alltoallv_init"),
    (collective(Amount::NeighborAlltoallw, 8), "Neighbor_alltoallw Ineighbor_alltoallw Neighbor_alltoallw_init"),
    (collective(Amount::ReduceScatter, 5), "Reduce_scatter Ireduce_scatter Reduce_scatter_init"),
    (collective(Amount::ReduceScatterBlock, 5), "Reduce_scatter_block Ireduce_scatter_block Reduce_scatter_block_init"),

    (Mpi(Shape::MakeCommunicator { made: 1 }), "Comm_dup"),
    (Mpi(Shape::MakeCommunicator { made: 2 }), "Comm_dup_with_info Comm_create Cart_sub Intercomm_merge"),
    (Mpi(Shape::MakeCommunicator { made: 3 }), "Comm_split Comm_create_group"),
    (Mpi(Shape::MakeCommunicator { made: 4 }), "Comm_split_type Comm_create_from_group"),
    (Mpi(Shape::MakeCommunicator { made: 5 }), "Cart_create Graph_create Intercomm_create"),
    (Mpi(Shape::MakeCommunicator { made: 7 }), "Intercomm_create_from_groups"),
    (Mpi(Shape::MakeCommunicator { made: 8 }), "Dist_graph_create"),
    (Mpi(Shape::MakeCommunicator { made: 9 }), "Dist_graph_create_adjacent"),
    (Mpi(Shape::StartDuplicate { made: 1 }), "Comm_idup"),
    (Mpi(Shape::StartDuplicate { made: 2 }), "Comm_idup_with_info"),
    (Mpi(Shape::FreeCommunicator), "Comm_free Comm_disconnect"),
    (Plain, "Comm_set_info Comm_spawn Comm_spawn_multiple Comm_accept Comm_connect Comm_join
        Open_port Close_port Publish_name Unpublish_name Lookup_name"),

    (Mpi(Shape::MakeWindow { communicator: 4, made: 5 }), "Win_create"),
    (Mpi(Shape::MakeWindow { communicator: 3, made: 5 }), "Win_allocate Win_allocate_shared"),
    (Mpi(Shape::MakeWindow { communicator: 1, made: 2 }), "Win_create_dynamic"),
    (Mpi(Shape::Access { operation: Operation::Put, count: Some(1), datatype: 2, target: 3, window: 7 }), "Put Rput"),
    (Mpi(Shape::Access { operation: Operation::Get, count: Some(1), datatype: 2, target: 3, window: 7 }), "Get Rget"),
    (Mpi(Shape::Access { operation: Operation::Put, count: Some(1), datatype: 2, target: 3, window: 8 }), "Accumulate Raccumulate"),
    (Mpi(Shape::Access { operation: Operation::Get, count: Some(4), datatype: 5, target: 6, window: 11 }), "Get_accumulate Rget_accumulate"),
    (Mpi(Shape::Access { operation: Operation::Get, count: None, datatype: 2, target: 3, window: 6 }), "Fetch_and_op"),
    (Mpi(Shape::Access { operation: Operation::Get, count: None, datatype: 3, target: 4, window: 6 }), "Compare_and_swap"),
    (Plain, "Win_free Win_fence Win_lock Win_unlock Win_lock_all Win_unlock_all Win_flush Win_flush_all
        Win_flush_local Win_flush_local_all Win_sync Win_start Win_complete Win_post Win_wait Win_attach
        Win_detach Win_set_info"),

    (Mpi(Shape::File { count: 2 }), "File_read File_write File_iread File_iwrite File_read_all File_write_all
        File_iread_all File_iwrite_all File_read_shared File_write_shared File_iread_shared
        File_iwrite_shared File_read_ordered File_write_ordered File_read_all_begin File_write_all_begin
        File_read_ordered_begin File_write_ordered_begin"),
    (Mpi(Shape::File { count: 3 }), "File_read_at File_write_at File_iread_at File_iwrite_at File_read_at_all
        File_write_at_all File_iread_at_all File_iwrite_at_all File_read_at_all_begin File_write_at_all_begin"),
    (Plain, "File_open File_close File_delete File_sync File_seek File_seek_shared File_set_view File_set_size
        File_set_info File_set_atomicity File_preallocate File_read_all_end File_write_all_end
        File_read_at_all_end File_write_at_all_end File_read_ordered_end File_write_ordered_end"),

    (Plain, "Abort Reduce_local Pack Unpack Type_commit Type_free Alloc_mem Free_mem"),
];

/// The extensions for fault tolerance, which MPICH and Open MPI share and mpi4py imports.
pub const EXTENSIONS: &[(table::Shape, &str)] = &[(
    Plain,
    "Comm_ack_failed Comm_agree Comm_iagree Comm_revoke Comm_shrink",
)];

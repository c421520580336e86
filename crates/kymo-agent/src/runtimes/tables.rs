//! The wrapped functions of MPI, OpenMP, pthreads, libnuma, UCX, OpenSHMEM and ROCTx.

use kymo_abi::gpu::MarkerKind;
use kymo_abi::runtime::Library;

use super::locks::Shape as LockShape;
use super::mpi::functions;
use super::table::Shape::Lock;
use super::table::{Shape, Table};

#[rustfmt::skip]
pub static TABLES: [Table; 10] = [
    Table::new(Library::MPI, "MPI_", functions::FUNCTIONS),
    Table::new(Library::MPI, "MPIX_", functions::EXTENSIONS),
    Table::new(Library::OPENMP, "GOMP_", &[
        (Shape::Parallel, "parallel=parallel parallel_reductions=parallel parallel_sections=parallel
            parallel_loop_static=parallel parallel_loop_dynamic=parallel parallel_loop_guided=parallel
            parallel_loop_runtime=parallel parallel_loop_nonmonotonic_dynamic=parallel
            parallel_loop_nonmonotonic_guided=parallel parallel_loop_nonmonotonic_runtime=parallel
            parallel_loop_maybe_nonmonotonic_runtime=parallel"),
        (Shape::Task, "task taskloop taskloop_ull"),
        (Shape::AtCaller, "barrier=barrier barrier_cancel=barrier sections_end=barrier taskwait=taskwait
            taskgroup_end=taskgroup"),
        (Shape::LoopStart, "loop_start loop_static_start loop_dynamic_start loop_guided_start
            loop_runtime_start loop_nonmonotonic_dynamic_start loop_nonmonotonic_guided_start
            loop_nonmonotonic_runtime_start loop_maybe_nonmonotonic_runtime_start loop_ordered_start
            loop_ordered_static_start loop_ordered_dynamic_start loop_ordered_guided_start
            loop_ordered_runtime_start loop_ull_start loop_ull_static_start loop_ull_dynamic_start
            loop_ull_guided_start loop_ull_runtime_start loop_ull_nonmonotonic_dynamic_start
            loop_ull_nonmonotonic_guided_start loop_ull_nonmonotonic_runtime_start
            loop_ull_maybe_nonmonotonic_runtime_start"),
        (Shape::LoopEnd { waits: true }, "loop_end=barrier loop_end_cancel=barrier"),
        (Shape::LoopEnd { waits: false }, "loop_end_nowait"),
    ]),
    Table::new(Library::PTHREAD, "pthread_", &[(Shape::Plain, "create join")]),
    Table { is_about_locks: true, ..Table::new(Library::PTHREAD, "pthread_", LOCK_FUNCTIONS) },
    Table::new(Library::NUMA, "numa_", &[
        (Shape::Sized(0, 1), "alloc alloc_local alloc_interleaved alloc_onnode"),
        (Shape::Sized(1, 1), "free"),
        (Shape::Sized(2, 1), "realloc"),
        (Shape::Plain, "migrate_pages move_pages"),
    ]),
    Table::new(Library::NUMA, "", &[(Shape::Sized(1, 1), "mbind"), (Shape::Plain, "migrate_pages move_pages")]),
    Table::new(Library::UCX, "ucp_", &[
        (Shape::Sized(2, 1), "put put_nb put_nbi get get_nb get_nbi"),
        (Shape::Plain, "put_nbx get_nbx tag_send_nb tag_send_nbr tag_send_nbx tag_recv_nb tag_recv_nbr
            tag_recv_nbx tag_send_sync_nb tag_send_sync_nbx tag_msg_recv_nb tag_msg_recv_nbx
            init_version cleanup disconnect_nb config_read config_modify config_release dt_create_generic
            dt_destroy mem_map mem_unmap mem_query mem_advise listener_create listener_destroy
            listener_query listener_reject request_alloc request_cancel rkey_pack rkey_ptr rkey_destroy
            rkey_buffer_release am_send_nb am_send_nbx am_recv_data_nbx am_data_release atomic_add32
            atomic_add64 atomic_fadd32 atomic_fadd64 atomic_swap32 atomic_swap64 atomic_cswap32
            atomic_cswap64 atomic_post atomic_fetch_nb atomic_op_nbx stream_send_nb stream_send_nbx
            stream_recv_nb stream_recv_nbx stream_recv_data_nb stream_data_release ep_create ep_destroy
            ep_modify_nb ep_close_nb ep_close_nbx ep_flush ep_flush_nb ep_flush_nbx worker_create
            worker_destroy worker_get_address worker_get_efd worker_arm worker_fence worker_wait
            worker_wait_mem worker_signal worker_flush worker_flush_nb worker_flush_nbx
            worker_set_am_handler worker_set_am_recv_handler"),
        (Shape::Progress, "worker_progress"),
    ]),
    Table::new(Library::SHMEM, "shmem_", &[
        (Shape::Sized(2, 1), "putmem getmem putmem_nbi getmem_nbi put8 get8 char_put char_get"),
        (Shape::Sized(2, 2), "put16 get16 short_put short_get"),
        (Shape::Sized(2, 4), "put32 get32 int_put int_get float_put float_get broadcast32 collect32 fcollect32"),
        (Shape::Sized(2, 8), "put64 get64 long_put long_get double_put double_get longlong_put
            longlong_get broadcast64 collect64 fcollect64"),
        (Shape::Sized(2, 16), "put128 get128"),
        (Shape::Sized(4, 4), "iput32 iget32"),
        (Shape::Sized(4, 8), "iput64 iget64"),
        (Shape::Sized(0, 1), "malloc"),
        (Shape::Sized(1, 1), "align realloc"),
        (Shape::Plain, "init init_thread finalize quiet fence barrier barrier_all sync sync_all free calloc
            alltoall32 alltoall64 int_p int_g long_p long_g int_wait_until long_wait_until set_lock clear_lock
            int_sum_to_all int_min_to_all int_max_to_all int_and_to_all int_or_to_all long_sum_to_all
            long_min_to_all long_max_to_all long_and_to_all long_or_to_all float_sum_to_all
            float_min_to_all float_max_to_all double_sum_to_all double_min_to_all double_max_to_all
            int_atomic_add int_atomic_inc int_atomic_fetch_add int_atomic_fetch_inc int_atomic_swap
            int_atomic_compare_swap int_atomic_fetch int_atomic_set long_atomic_add long_atomic_inc
            long_atomic_fetch_add long_atomic_fetch_inc long_atomic_swap long_atomic_compare_swap
            long_atomic_fetch long_atomic_set"),
    ]),
    Table::new(Library::USER, "roctx", &[
        (Shape::Marker(MarkerKind::Push), "RangePushA"),
        (Shape::Marker(MarkerKind::Pop), "RangePop"),
        (Shape::Marker(MarkerKind::Start), "RangeStartA"),
        (Shape::Marker(MarkerKind::End), "RangeStop"),
        (Shape::Marker(MarkerKind::Mark), "MarkA"),
        (Shape::Switch(true), "ProfilerResume"),
        (Shape::Switch(false), "ProfilerPause"),
    ]),
];

#[rustfmt::skip]
const LOCK_FUNCTIONS: &[(Shape, &str)] = &[
    (Lock(LockShape::Mutex), "mutex_lock mutex_timedlock mutex_clocklock"),
    (Lock(LockShape::Read), "rwlock_rdlock rwlock_timedrdlock rwlock_clockrdlock"),
    (Lock(LockShape::Write), "rwlock_wrlock rwlock_timedwrlock rwlock_clockwrlock"),
    (Lock(LockShape::Spin), "spin_lock"),
    (Lock(LockShape::Condition), "cond_wait cond_timedwait cond_clockwait"),
    (Lock(LockShape::Wake), "cond_signal cond_broadcast"),
    (Lock(LockShape::Barrier), "barrier_wait"),
];

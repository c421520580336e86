//! The functions that are wrapped: a table for each library.

use kymo_abi::gpu::MarkerKind;
use kymo_abi::runtime::Library;

use super::{locks, mpi};
use crate::causal::blocking;

/// What a wrapper does. Arguments are counted from zero.
#[derive(Clone, Copy)]
pub enum Shape {
    /// It is recorded unless another wrapped library calls it.
    Plain,
    /// The same, with the argument that counts what it moves, and the bytes of one.
    Sized(u8, u8),
    /// The same for a poll, which has failed if it returns zero.
    Progress,
    /// It is named after the line that calls it.
    AtCaller,
    Mpi(mpi::Shape),
    Lock(locks::Shape),
    Causal(blocking::Shape),
    Marker(MarkerKind),
    /// It tells profilers to record, or not to.
    Switch(bool),
    Parallel,
    Task,
    /// The program's own code, which those two hand to the runtime.
    Body,
    LoopStart,
    LoopEnd {
        waits: bool,
    },
}

pub struct Table {
    pub library: Library,
    pub prefix: &'static str,
    pub is_about_locks: bool,
    /// The rest of each name, separated by spaces. `A=B` is recorded as `omp_B`.
    groups: &'static [(Shape, &'static str)],
}

#[derive(Clone, Copy)]
pub struct Function {
    pub table: &'static Table,
    pub shape: &'static Shape,
    /// Its name after the table's prefix.
    pub word: &'static str,
    pub mpi_form: mpi::Form,
}

impl Function {
    pub const IMPLICIT_TASK: Self = Self {
        table: &OPENMP_NAMES,
        shape: &Shape::Body,
        word: "implicit_task",
        mpi_form: mpi::Form::PLAIN,
    };
    pub const TASK: Self = Self {
        word: "task",
        ..Self::IMPLICIT_TASK
    };

    /// Its arguments beyond the six that registers hold.
    pub fn most_stack_words(&self) -> usize {
        match (self.table.library, self.shape) {
            (_, Shape::Causal(blocking::Shape::Any)) => 1,
            (Library::PTHREAD | Library::NUMA | Library::USER, _) => 0,
            (Library::OPENMP, Shape::AtCaller | Shape::Body | Shape::LoopEnd { .. }) => 0,
            _ => 8,
        }
    }
}

impl Table {
    const fn new(
        library: Library,
        prefix: &'static str,
        groups: &'static [(Shape, &'static str)],
    ) -> Self {
        Self {
            library,
            prefix,
            is_about_locks: false,
            groups,
        }
    }

    pub fn find(&'static self, name: &[u8]) -> Option<Function> {
        // Fortran's bindings call MPI by the names of its profiling interface.
        let name = name
            .strip_prefix(b"P")
            .filter(|_| self.library == Library::MPI)
            .unwrap_or(name);
        let rest = name.strip_prefix(self.prefix.as_bytes())?;
        let (mpi_form, rest) = match self.library {
            Library::MPI => mpi::Form::of(rest),
            _ => (mpi::Form::PLAIN, rest),
        };
        let mut all = self.groups.iter().flat_map(|(shape, words)| {
            words
                .split_ascii_whitespace()
                .map(move |word| (shape, word))
        });
        all.find_map(|(shape, word)| {
            let (own, shown) = word
                .split_once('=')
                .map_or((word, None), |(own, shown)| (own, Some(shown)));
            (own.as_bytes() == rest).then_some(Function {
                table: if shown.is_some() { &OPENMP_NAMES } else { self },
                shape,
                word: shown.unwrap_or(own),
                mpi_form,
            })
        })
    }
}

/// libgomp's calls are shown under the names that OMPT's events have.
static OPENMP_NAMES: Table = Table::new(Library::OPENMP, "omp_", &[]);

/// A causal run wraps these, and no others.
pub static CAUSAL_TABLES: [Table; 1] = [Table::new(Library::PTHREAD, "", blocking::FUNCTIONS)];

#[rustfmt::skip]
pub static TABLES: [Table; 11] = [
    Table::new(Library::MPI, "MPI_", mpi::FUNCTIONS),
    Table::new(Library::MPI, "MPIX_", mpi::EXTENSIONS),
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
    Table { is_about_locks: true, ..Table::new(Library::PTHREAD, "pthread_", locks::FUNCTIONS) },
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
    Table::new(kymo_abi::va_api::LIBRARY, "va", &[
        (Shape::Plain, "Initialize Terminate DisplayIsValid BeginPicture RenderPicture EndPicture
            CreateBuffer CreateConfig CreateContext CreateSurfaces CreateImage DestroyBuffer DestroyConfig
            DestroyContext DestroySurfaces DestroyImage SyncSurface ExportSurfaceHandle GetConfigAttributes
            QueryConfigEntrypoints QuerySurfaceAttributes QuerySurfaceStatus QueryImageFormats GetImage
            PutImage DeriveImage MapBuffer UnmapBuffer AcquireBufferHandle ReleaseBufferHandle"),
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

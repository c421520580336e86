//! What a thread waits for, whether it sleeps or spins, as told by the names in its stack.

use kymo_store::{Category, Frame, Name, Run, Stack, file_name};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Cause {
    Lock,
    Barrier,
    /// A thread's end.
    Join,
    /// A condition, a semaphore or a bare futex.
    Signal,
    /// Another rank.
    Peer,
    Gpu,
    /// A clock, a device, or another process.
    Outside,
}

pub const CAUSES: usize = Cause::Outside as usize + 1;

/// Parts of names. The first cause that matches holds.
#[rustfmt::skip]
const WORDS: [(Cause, &str); 5] = [
    (Cause::Lock, "pthread_mutex_lock pthread_mutex_unlock pthread_mutex_timedlock pthread_mutex_clocklock pthread_rwlock_
        pthread_spin_lock lll_lock_wait lll_mutex_lock ::lock_contended ::read_contended ::write_contended ::lock_slow
        ::lock_exclusive_slow ::lock_shared_slow take_gil GOMP_critical_ GOMP_atomic_start omp_set_lock __kmpc_critical"),
    (Cause::Barrier, "pthread_barrier_wait GOMP_barrier gomp_barrier_wait gomp_team_barrier_wait __kmp_barrier
        __kmp_fork_barrier __kmp_join_barrier Barrier::wait"),
    (Cause::Join, "pthread_join pthread_clockjoin pthread_timedjoin thread::join"),
    (Cause::Signal, "pthread_cond_wait pthread_cond_timedwait pthread_cond_clockwait sem_wait sem_timedwait sem_clockwait futex_wait"),
    (Cause::Gpu, "DeviceSynchronize StreamSynchronize EventSynchronize CtxSynchronize cudaMemcpy cuMemcpy hipMemcpy hsa_signal_wait"),
];

/// OpenMP's runtimes run tasks while they wait.
const RESUMING: [&str; 2] = ["gomp_barrier_handle_tasks", "__kmp_invoke_"];
const OPENMP: [&str; 3] = ["libgomp", "libomp.", "libiomp5"];
/// Code of a language's library, which is passed over in favour of its caller.
const STANDARD: [&str; 6] = ["std::", "core::", "<std::", "<core::", "__", "libc.so"];

impl Cause {
    /// For a function, a region or a GPU call.
    pub fn of(name: &Name) -> Option<Self> {
        // Template arguments and parameters may name anything.
        let text = name.plain().split('(').next().unwrap_or_default();
        match name.category {
            Category::Mpi | Category::Shmem => Some(Self::Peer),
            Category::OpenMp => text.contains("barrier").then_some(Self::Barrier),
            Category::Symbol if text.starts_with("MPI_") || text.starts_with("PMPI_") => {
                Some(Self::Peer)
            }
            Category::Symbol | Category::Pthread | Category::CudaApi | Category::HipApi => WORDS
                .iter()
                .find(|it| it.1.split_whitespace().any(|word| text.contains(word)))
                .map(|it| it.0),
            _ => None,
        }
    }
}

/// Where a stack stands.
#[derive(Clone, Copy, Default)]
pub struct Stand {
    pub cause: Option<Cause>,
    /// The program's own frame that has called for the wait.
    pub caller: Option<Frame>,
}

pub struct Causes<'a> {
    run: &'a Run,
    /// By name and by path, once they have been needed.
    names: Vec<Option<Option<Cause>>>,
    paths: Vec<Option<Stand>>,
}

impl<'a> Causes<'a> {
    pub fn new(run: &'a Run) -> Self {
        Self {
            run,
            names: vec![None; run.names.len()],
            paths: vec![None; run.stacks.paths.len()],
        }
    }

    pub fn of_name(&mut self, id: u32) -> Option<Cause> {
        *self.names[id as usize].get_or_insert_with(|| Cause::of(&self.run.names[id as usize]))
    }

    /// The outermost frame that waits says what for.
    pub fn of_stack(&mut self, stack: Stack) -> Stand {
        let (stacks, mut unknown, mut path) = (&self.run.stacks, Vec::new(), stack.callers);
        while let Some(id) = path.filter(|id| self.paths[id.index()].is_none()) {
            unknown.push(id.index());
            path = stacks.paths[id.index()].callers;
        }
        let mut stand = path
            .and_then(|id| self.paths[id.index()])
            .unwrap_or_default();
        for id in unknown.into_iter().rev() {
            stand = self.descend(stand, stacks.paths[id]);
            self.paths[id] = Some(stand);
        }
        // These are mostly stripped, and spend little time on anything else.
        let module = file_name(self.run.text(stacks.locations[stack.leaf.index()].module));
        if OPENMP.iter().any(|it| module.starts_with(it)) {
            return Stand {
                cause: stand
                    .cause
                    .or(self.descend(stand, stack).cause)
                    .or(Some(Cause::Barrier)),
                ..stand
            };
        }
        self.descend(stand, stack)
    }

    fn descend(&mut self, mut stand: Stand, stack: Stack) -> Stand {
        for frame in self.run.stacks.locations[stack.leaf.index()]
            .frames
            .iter()
            .rev()
        {
            let name = self.run.text(frame.function);
            if stand.cause.is_some() {
                stand.cause = stand
                    .cause
                    .filter(|_| !RESUMING.iter().any(|it| name.starts_with(it)));
            } else {
                stand.cause = self.of_name(frame.function.0);
                let is_own = !STANDARD.iter().any(|it| name.starts_with(it))
                    && !self.run.names[frame.function.index()].is_marker();
                if stand.cause.is_none() && is_own {
                    stand.caller = Some(*frame);
                }
            }
        }
        stand
    }
}

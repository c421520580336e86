//! Tells what a thread waits for from the call that it is in.
//!
//! It makes no difference whether the thread sleeps or spins: a sample inside `pthread_spin_lock` is
//! as much a wait for a lock as a blocked thread inside `pthread_mutex_lock`.

use kymo_store::{Category, Name, NameId, Run};
use serde::{Deserialize, Serialize};

use super::owner::starts_with_any;

/// What a thread or a GPU stream waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum WaitClass {
    /// A mutex or the like.
    Lock,
    /// Python's global interpreter lock.
    Gil,
    /// The other threads of a barrier.
    Barrier,
    /// The end of another thread or process.
    Join,
    /// A condition variable, a semaphore or a bare futex.
    Signal,
    /// A signal or a timeout, whichever comes first.
    TimedSignal,
    /// Data on a pipe or a socket.
    Input,
    /// Another rank of a parallel job.
    Peer,
    /// Work on a GPU.
    Gpu,
    /// Its own start, or for a stream its next work.
    Start,
    /// A clock, a device, or anything else outside the program.
    Outside,
}

/// The C functions that wait, without the prefixes of glibc's internal aliases.
#[rustfmt::skip]
const C_FUNCTIONS: [(WaitClass, &[&str]); 8] = [
    (WaitClass::Lock, &[
        "pthread_mutex_lock", "pthread_mutex_unlock", "pthread_mutex_unlock_usercnt",
        "pthread_mutex_timedlock", "pthread_mutex_clocklock", "pthread_rwlock_rdlock",
        "pthread_rwlock_wrlock", "pthread_rwlock_unlock", "pthread_spin_lock", "lll_lock_wait",
        "lll_lock_wait_private", "GOMP_critical_start", "GOMP_critical_end",
        "GOMP_critical_name_start", "GOMP_critical_name_end", "GOMP_atomic_start", "omp_set_lock",
        "kmpc_critical", "kmpc_critical_with_hint",
    ]),
    (WaitClass::Gil, &["take_gil", "[waiting for the GIL]"]),
    (WaitClass::Barrier, &[
        "pthread_barrier_wait", "GOMP_barrier", "gomp_barrier_wait", "gomp_barrier_wait_end",
        "gomp_team_barrier_wait", "gomp_team_barrier_wait_end", "kmp_barrier", "kmpc_barrier",
        "kmp_fork_barrier", "kmp_join_barrier",
    ]),
    (WaitClass::Join, &[
        "pthread_join", "pthread_clockjoin_ex", "pthread_timedjoin_np", "wait", "wait3", "wait4",
        "waitpid", "waitid",
    ]),
    (WaitClass::Signal, &["pthread_cond_wait", "sem_wait", "new_sem_wait", "new_sem_wait_slow64"]),
    (WaitClass::TimedSignal, &[
        "pthread_cond_timedwait", "pthread_cond_timedwait64", "pthread_cond_clockwait",
        "pthread_cond_clockwait64", "sem_timedwait", "sem_clockwait", "sem_clockwait64",
        "syscall", "runtime.futex",
    ]),
    (WaitClass::Input, &[
        "read", "readv", "recv", "recvfrom", "recvmsg", "accept", "accept4", "poll", "ppoll",
        "select", "pselect", "epoll_wait", "epoll_pwait", "sigsuspend",
    ]),
    (WaitClass::Gpu, &["hsa_signal_wait_scacquire", "hsa_signal_wait_relaxed"]),
];

/// The ends of the names of the functions that wait in the standard libraries of C++ and Rust.
#[rustfmt::skip]
const METHODS: [(WaitClass, &[&str]); 4] = [
    (WaitClass::Lock, &[
        "::lock_contended", "::read_contended", "::write_contended", "::lock_slow",
        "::lock_exclusive_slow", "::lock_shared_slow",
    ]),
    (WaitClass::Barrier, &["Barrier::wait", "::arrive_and_wait"]),
    (WaitClass::Join, &["thread::join", "Thread::join"]),
    (WaitClass::Signal, &["Condvar::wait", "::park", "::futex_wait", "::__platform_wait"]),
];

/// The functions through which OpenMP's runtimes run tasks while they wait. Below them is work.
pub const TASK_RUNNERS: [&str; 2] = ["gomp_barrier_handle_tasks", "__kmp_invoke_"];
/// The main loops of thread pools that spin before they sleep. This one is OpenBLAS's.
pub const POOL_LOOPS: [&str; 1] = ["blas_thread_server"];
/// These libraries are mostly stripped, and spend little time on anything but barriers.
pub const OPENMP_LIBRARIES: [&str; 3] = ["libgomp", "libomp.", "libiomp5"];
/// The starts of the names of the calls of MPI and OpenSHMEM that wait for no other rank's work. The
/// time in which a runtime starts only says when each rank was launched.
const LOCAL_CALLS: [&str; 4] = ["MPI_Init", "MPI_Session_init", "MPI_File", "shmem_init"];

impl WaitClass {
    /// The class of a function, a traced region or a GPU call. `None` if it is no wait.
    pub fn of(name: &Name) -> Option<Self> {
        // The parameters may name anything.
        let text = name.plain().split('(').next().unwrap_or_default();
        match name.category {
            Category::Mpi | Category::Shmem => Self::of_rank_call(text),
            Category::OpenMp => {
                let kind = text.split(' ').next().unwrap_or_default();
                kind.contains("barrier").then_some(Self::Barrier)
            }
            Category::Symbol if starts_with_any(text, &["MPI_", "PMPI_"]) => {
                Self::of_rank_call(text.trim_start_matches('P'))
            }
            Category::Symbol | Category::Pthread | Category::CudaApi | Category::HipApi => {
                Self::of_function(text)
            }
            _ => None,
        }
    }

    fn of_rank_call(function: &str) -> Option<Self> {
        (!starts_with_any(function, &LOCAL_CALLS)).then_some(Self::Peer)
    }

    fn of_function(function: &str) -> Option<Self> {
        let mut public_name = function.split('@').next().unwrap_or_default();
        for alias_prefix in ["GI_", "libc_"] {
            public_name = public_name.trim_start_matches('_');
            public_name = public_name.trim_start_matches(alias_prefix);
        }
        for (class, functions) in C_FUNCTIONS {
            if functions.contains(&public_name) {
                return Some(class);
            }
        }
        for (class, endings) in METHODS {
            if endings.iter().any(|ending| function.ends_with(ending)) {
                return Some(class);
            }
        }
        let prefixes = ["cuda", "cu", "hip"];
        let call = prefixes
            .iter()
            .find_map(|start| function.strip_prefix(start))?;
        let is_gpu_wait = call.starts_with(char::is_uppercase)
            && (call.contains("Synchronize") || call.starts_with("Memcpy"));
        is_gpu_wait.then_some(Self::Gpu)
    }

    /// The class of a function of Python's standard library, where the C call below it would not tell.
    pub fn of_python(function: &str, file: &str) -> Option<Self> {
        match function {
            "Thread.join" | "join" if file.ends_with("/threading.py") => Some(Self::Join),
            "Barrier.wait" => Some(Self::Barrier),
            _ => None,
        }
    }

    /// Whether a thread that runs inside such a call is waiting too. One that runs inside `read` is
    /// copying data, and `syscall` may be any call.
    pub fn can_spin(self) -> bool {
        !matches!(
            self,
            Self::Input | Self::TimedSignal | Self::Join | Self::Outside
        )
    }

    /// Whether the wait is for a GPU or another rank, and not for a thread of the same host.
    pub fn is_for_device_or_rank(self) -> bool {
        matches!(self, Self::Gpu | Self::Peer)
    }
}

/// Remembers [`WaitClass::of`] for the names of one run.
pub struct NameClasses<'a> {
    names: &'a [Name],
    /// The class of each name, once it has been needed.
    known: Vec<Option<Option<WaitClass>>>,
}

impl<'a> NameClasses<'a> {
    pub fn new(run: &'a Run) -> Self {
        Self {
            names: &run.names,
            known: vec![None; run.names.len()],
        }
    }

    pub fn get(&mut self, name: NameId) -> Option<WaitClass> {
        *self.known[name.index()].get_or_insert_with(|| WaitClass::of(&self.names[name.index()]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn class(function: &str) -> Option<WaitClass> {
        WaitClass::of(&Name::new(Category::Symbol, function.into()))
    }

    #[test]
    fn the_aliases_of_a_call_are_the_same_wait() {
        for alias in ["___pthread_mutex_lock", "__GI___pthread_mutex_lock"] {
            assert_eq!(class(alias), Some(WaitClass::Lock));
        }
        assert_eq!(class("__GI___libc_read"), Some(WaitClass::Input));
        assert_eq!(class("cuCtxSynchronize_v2"), Some(WaitClass::Gpu));
    }

    #[test]
    fn a_name_that_only_contains_that_of_a_wait_is_none() {
        for function in [
            "init(pthread_rwlock_t*)",
            "count_sem_waits",
            "curveSynchronize",
            "PMPI_Init",
        ] {
            assert_eq!(class(function), None, "{function}");
        }
    }
}

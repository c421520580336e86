//! Tells what a thread waits for from the names of the functions that it is in.
//!
//! It makes no difference whether the thread sleeps or spins: a sample inside `pthread_spin_lock` is
//! as much a wait for a lock as a blocked thread inside `pthread_mutex_lock`.

use kymo_store::{Category, Frame, Name, NameId, Run, Stack, file_name};
use serde::{Deserialize, Serialize};

/// What a thread waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum WaitClass {
    Lock,
    Barrier,
    /// The end of another thread.
    Join,
    /// A condition variable, a semaphore or a bare futex.
    Signal,
    /// Another rank of a parallel job.
    Peer,
    Gpu,
    /// A clock, a device, or another process.
    Outside,
}

/// For each class, parts of the names of the functions that wait so. The first match holds.
#[rustfmt::skip]
const NAME_PARTS: [(WaitClass, &[&str]); 5] = [
    (WaitClass::Lock, &[
        "pthread_mutex_lock", "pthread_mutex_unlock", "pthread_mutex_timedlock",
        "pthread_mutex_clocklock", "pthread_rwlock_", "pthread_spin_lock", "lll_lock_wait",
        "lll_mutex_lock", "::lock_contended", "::read_contended", "::write_contended",
        "::lock_slow", "::lock_exclusive_slow", "::lock_shared_slow", "take_gil", "GOMP_critical_",
        "GOMP_atomic_start", "omp_set_lock", "__kmpc_critical",
    ]),
    (WaitClass::Barrier, &[
        "pthread_barrier_wait", "GOMP_barrier", "gomp_barrier_wait", "gomp_team_barrier_wait",
        "__kmp_barrier", "__kmp_fork_barrier", "__kmp_join_barrier", "Barrier::wait",
    ]),
    (WaitClass::Join, &["pthread_join", "pthread_clockjoin", "pthread_timedjoin", "thread::join"]),
    (WaitClass::Signal, &[
        "pthread_cond_wait", "pthread_cond_timedwait", "pthread_cond_clockwait", "sem_wait",
        "sem_timedwait", "sem_clockwait", "futex_wait",
    ]),
    (WaitClass::Gpu, &[
        "DeviceSynchronize", "StreamSynchronize", "EventSynchronize", "CtxSynchronize",
        "cudaMemcpy", "cuMemcpy", "hipMemcpy", "hsa_signal_wait",
    ]),
];

/// The functions through which OpenMP's runtimes run tasks while they wait. Below them is work.
const TASK_RUNNERS: [&str; 2] = ["gomp_barrier_handle_tasks", "__kmp_invoke_"];
const OPENMP_LIBRARIES: [&str; 3] = ["libgomp", "libomp.", "libiomp5"];
/// The code of a language's library, which is passed over in favour of its caller.
const STANDARD_LIBRARY: [&str; 6] = ["std::", "core::", "<std::", "<core::", "__", "libc.so"];

fn starts_with_any(text: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix))
}

impl WaitClass {
    /// How many classes there are.
    pub const COUNT: usize = Self::Outside as usize + 1;

    /// The class of a function, a traced region or a GPU call. `None` if it is no wait.
    pub fn of(name: &Name) -> Option<Self> {
        // The parameters may name anything.
        let text = name.plain().split('(').next().unwrap_or_default();
        match name.category {
            Category::Mpi | Category::Shmem => Some(Self::Peer),
            Category::OpenMp => text.contains("barrier").then_some(Self::Barrier),
            Category::Symbol if starts_with_any(text, &["MPI_", "PMPI_"]) => Some(Self::Peer),
            Category::Symbol | Category::Pthread | Category::CudaApi | Category::HipApi => {
                let matches = |parts: &[&str]| parts.iter().any(|part| text.contains(part));
                let (class, _) = NAME_PARTS.iter().find(|(_, parts)| matches(parts))?;
                Some(*class)
            }
            _ => None,
        }
    }

    /// Whether another thread or rank of the program ends such a wait.
    pub fn is_cooperative(self) -> bool {
        !matches!(self, Self::Gpu | Self::Outside)
    }
}

/// What a stack says of its thread's waiting.
#[derive(Clone, Copy, Default)]
pub struct WaitSite {
    /// What the thread waits for. `None` if the stack shows no wait.
    pub class: Option<WaitClass>,
    /// The innermost frame of the program's own code outside the wait.
    pub caller: Option<Frame>,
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

/// Classifies the stacks of one run.
pub struct WaitClassifier<'a> {
    run: &'a Run,
    names: NameClasses<'a>,
    /// The result for each of the run's paths of callers, once it has been needed.
    paths: Vec<Option<WaitSite>>,
}

impl<'a> WaitClassifier<'a> {
    pub fn new(run: &'a Run) -> Self {
        Self {
            run,
            names: NameClasses::new(run),
            paths: vec![None; run.stacks.paths.len()],
        }
    }

    /// Classifies `stack`. The outermost frame that waits says what for, since a barrier, say, is
    /// itself built from locks and futexes.
    pub fn of_stack(&mut self, stack: Stack) -> WaitSite {
        let outer = self.of_callers(stack);
        let site = self.descend(outer, stack);
        let module = self.run.stacks.locations[stack.leaf.index()].module;
        // These libraries are mostly stripped, and spend little time on anything but barriers.
        if starts_with_any(file_name(self.run.text(module)), &OPENMP_LIBRARIES) {
            let class = outer.class.or(site.class).unwrap_or(WaitClass::Barrier);
            return WaitSite {
                class: Some(class),
                caller: outer.caller,
            };
        }
        site
    }

    /// Classifies `stack` without its innermost location.
    fn of_callers(&mut self, stack: Stack) -> WaitSite {
        // Go outwards to the first path that is known, and then back in.
        let paths = &self.run.stacks.paths;
        let mut site = WaitSite::default();
        let mut unknown = Vec::new();
        let mut callers = stack.callers;
        while let Some(path) = callers {
            if let Some(known) = self.paths[path.index()] {
                site = known;
                break;
            }
            unknown.push(path);
            callers = paths[path.index()].callers;
        }
        for path in unknown.into_iter().rev() {
            site = self.descend(site, paths[path.index()]);
            self.paths[path.index()] = Some(site);
        }
        site
    }

    /// Extends the `site` of the callers of `stack` by the frames at its innermost location.
    fn descend(&mut self, mut site: WaitSite, stack: Stack) -> WaitSite {
        for frame in self.run.stacks.locations[stack.leaf.index()]
            .frames
            .iter()
            .rev()
        {
            let name = &self.run.names[frame.function.index()];
            if site.class.is_none() {
                site.class = self.names.get(frame.function);
                let is_own_code =
                    !starts_with_any(&name.text, &STANDARD_LIBRARY) && !name.is_marker();
                if site.class.is_none() && is_own_code {
                    site.caller = Some(*frame);
                }
            } else if starts_with_any(&name.text, &TASK_RUNNERS) {
                site.class = None;
            }
        }
        site
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::synthetic::Recording;

    /// The class and the caller of a stack, which is given with its outermost function first.
    fn classify(functions: &[&str]) -> (Option<WaitClass>, String) {
        let mut recording = Recording::new();
        let mut process = recording.process(1, None, 10);
        let stack = process.stack(functions);
        process.close();
        let run = recording.open();
        let site = WaitClassifier::new(&run).of_stack(stack);
        (site.class, run.text(site.caller.unwrap().function).into())
    }

    #[test]
    fn the_outermost_wait_decides_and_the_standard_library_is_no_caller() {
        let stack = [
            "main",
            "step",
            "std::barrier",
            "pthread_barrier_wait",
            "futex_wait",
        ];
        assert_eq!(classify(&stack), (Some(WaitClass::Barrier), "step".into()));
    }

    #[test]
    fn a_task_that_runs_inside_a_barrier_is_work() {
        let stack = ["main", "GOMP_barrier", "gomp_barrier_handle_tasks", "task"];
        assert_eq!(classify(&stack), (None, "task".into()));
    }

    #[test]
    fn a_parameter_does_not_make_a_function_a_wait() {
        assert_eq!(classify(&["init(pthread_rwlock_t*)"]).0, None);
    }
}

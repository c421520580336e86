//! The state machine that explains why the GPUs of one process ran no kernel.
//!
//! `gpu_usage.rs` feeds it the starts and ends of kernels, copies and calls on the host, in order of
//! time. The time between two kernels is a *pause*. Each moment of a pause is charged to what was
//! under way then, and when the next kernel starts, those shares are given their [`IdleCause`].
//! All the devices of a process count as one.

use kymo_store::{Nanos, Stack, ThreadId};
use serde::{Deserialize, Serialize};

use crate::aggregate::stack_tree::StackTree;

/// A kernel that is shorter than this takes about as long as its launch.
pub const SMALL_KERNEL: Nanos = Nanos::from_micros(10);
/// A host that spends this long outside GPU calls between two kernels does more than launch them.
const MIN_HOST_WORK_NS: u64 = 100_000;
/// Below this, such time may be a framework's, which goes through many layers for each operator.
const MAX_DISPATCH_NS: u64 = 1_000_000;
const MAX_STACKS_IN_A_PAUSE: usize = 4096;

/// What an idle GPU waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IdleCause {
    /// The host is launching the next kernel.
    Launch,
    /// The host has waited for the GPU, allocated or freed, and has no launch queued.
    Synchronisation,
    /// Memory is being copied.
    Copy,
    /// The host does work of its own.
    HostWork,
}

impl IdleCause {
    /// Every cause.
    pub const ALL: [Self; 4] = [
        Self::Launch,
        Self::Synchronisation,
        Self::Copy,
        Self::HostWork,
    ];
}

/// The idle nanoseconds of a GPU, which are indexed by [`IdleCause`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IdleTimes([u64; IdleCause::ALL.len()]);

impl IdleTimes {
    /// The idle time of all causes.
    pub fn total_ns(&self) -> u64 {
        self.0.iter().sum()
    }
}

impl std::ops::Index<IdleCause> for IdleTimes {
    type Output = u64;

    fn index(&self, cause: IdleCause) -> &u64 {
        &self.0[cause as usize]
    }
}

impl std::ops::IndexMut<IdleCause> for IdleTimes {
    fn index_mut(&mut self, cause: IdleCause) -> &mut u64 {
        &mut self.0[cause as usize]
    }
}

/// The sums of some copies.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CopyTotals {
    /// How much they moved.
    pub bytes: u64,
    /// How long they took.
    pub duration_ns: u64,
}

impl CopyTotals {
    /// The rate of the copies.
    pub fn bytes_per_ns(self) -> f64 {
        self.bytes as f64 / self.duration_ns as f64
    }
}

/// How one process used its GPUs, from its first kernel to its last.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct ProcessGpuUsage {
    /// The time in which no kernel ran.
    pub idle: IdleTimes,
    /// The part of the work on the host that came in pieces of under a millisecond.
    pub brief_host_work_ns: u64,
    /// The time in which a kernel ran that does not communicate.
    pub computing_ns: u64,
    /// The time in which only kernels ran that do communicate.
    pub exposed_ns: u64,
    /// The time in which the GPU copied, and ran no kernel.
    pub exposed_copy_ns: u64,
    /// The time since the first kernel in which nothing is known of the GPU.
    pub unrecorded_ns: u64,
    /// How many kernels were shorter than [`SMALL_KERNEL`].
    pub small_kernels: u64,
    /// The time of the small kernels.
    pub small_ns: u64,
    /// The time of waiting for their launches.
    pub small_idle_ns: u64,
    /// The copies from or to pageable host memory. Their time includes that of their calls.
    pub pageable: CopyTotals,
    /// The part of the pageable copies' time in which nothing was computed.
    pub pageable_exposed_ns: u64,
    /// The other large copies between host and device.
    pub pinned: CopyTotals,
}

impl ProcessGpuUsage {
    /// What has been added to these sums since they were `earlier`. The totals of copies give only
    /// rates, and stay those of all the time before.
    pub fn since(mut self, earlier: &Self) -> Self {
        for cause in IdleCause::ALL {
            self.idle[cause] -= earlier.idle[cause];
        }
        self.brief_host_work_ns -= earlier.brief_host_work_ns;
        self.computing_ns -= earlier.computing_ns;
        self.exposed_ns -= earlier.exposed_ns;
        self.exposed_copy_ns -= earlier.exposed_copy_ns;
        self.unrecorded_ns -= earlier.unrecorded_ns;
        self.small_kernels -= earlier.small_kernels;
        self.small_ns -= earlier.small_ns;
        self.small_idle_ns -= earlier.small_idle_ns;
        self.pageable_exposed_ns -= earlier.pageable_exposed_ns;
        self
    }
}

/// What can be under way in a process.
#[derive(Clone, Copy, PartialEq)]
pub enum Activity {
    /// A kernel that computes.
    Kernel,
    /// A kernel of NCCL or RCCL, which communicates.
    Collective,
    /// A call that copies.
    CopyCall,
    /// A copy on the GPU.
    Copy,
    /// A copy of pageable memory or its call, which is also under way as one of the last two.
    PageableCopy,
    /// A call that neither copies nor stalls.
    Launch,
    /// A call that waits for the GPU, allocates or frees.
    Stall,
    /// A time in which nothing is known of the GPU, so that it does not count as idle.
    Unrecorded,
}

const ACTIVITIES: usize = Activity::Unrecorded as usize + 1;

/// What happens to a process at one instant.
#[derive(Clone, Copy)]
pub enum Change {
    Start {
        activity: Activity,
        /// The thread that calls, or that has launched the work.
        thread: Option<ThreadId>,
        /// The duration of a kernel that is shorter than [`SMALL_KERNEL`].
        small: Option<Nanos>,
    },
    End(Activity),
    Seen(HostStack),
}

impl Change {
    /// Whether a kernel or a copy starts or ends.
    pub fn is_on_the_gpu(self) -> bool {
        let (Self::Start { activity, .. } | Self::End(activity)) = self else {
            return false;
        };
        matches!(
            activity,
            Activity::Kernel | Activity::Collective | Activity::Copy
        )
    }
}

/// Where a thread of the host was: in a sample, or in the middle of a wait.
#[derive(Clone, Copy)]
pub struct HostStack {
    pub thread: ThreadId,
    pub stack: Stack,
    /// How much of the thread's time it stands for.
    pub micros: u32,
    pub is_running: bool,
}

/// The idle time since the last kernel started, by what was under way.
#[derive(Default)]
struct Pause {
    copying_ns: u64,
    launching_ns: u64,
    stalled_ns: u64,
    outside_calls_ns: u64,
    /// Whether a stalling call has returned while the GPU was idle, which drained its queue.
    follows_stall: bool,
    /// The thread that has launched the last kernel.
    last_launcher: Option<ThreadId>,
    stacks: Vec<HostStack>,
}

impl Pause {
    /// Shares the time outside calls out among the stacks of the threads that launch.
    fn blame_host_work(mut self, next_launcher: Option<ThreadId>, host_work: &mut StackTree) {
        let launchers = [self.last_launcher, next_launcher];
        // Where one thread takes over from another, as autograd's does, it has only waited for that.
        let counts_waits = self.last_launcher == next_launcher;
        self.stacks.retain(|seen| {
            launchers.contains(&Some(seen.thread)) && (seen.is_running || counts_waits)
        });
        let all_micros: f64 = self.stacks.iter().map(|seen| f64::from(seen.micros)).sum();
        for seen in self.stacks {
            let share_ns = self.outside_calls_ns as f64 * f64::from(seen.micros) / all_micros;
            host_work.add(seen.stack, share_ns as u64);
        }
    }
}

/// The state of one process.
#[derive(Default)]
pub struct Sweep {
    /// The time of the last change.
    pub time: Nanos,
    pub sums: ProcessGpuUsage,
    /// How many of each [`Activity`] have started and not ended.
    under_way: [u32; ACTIVITIES],
    /// `None` until the first kernel.
    pause: Option<Pause>,
}

impl Sweep {
    fn has(&self, activity: Activity) -> bool {
        self.under_way[activity as usize] > 0
    }

    /// Whether a kernel of any kind is running.
    pub fn is_busy(&self) -> bool {
        self.has(Activity::Kernel) || self.has(Activity::Collective)
    }

    pub fn has_run_a_kernel(&self) -> bool {
        self.pause.is_some()
    }

    /// Charges `elapsed_ns` to what is under way. Of several activities, the one nearest to the GPU counts.
    pub fn pass(&mut self, elapsed_ns: u64) {
        let under_way = self.under_way;
        let has = |activity: Activity| under_way[activity as usize] > 0;
        if has(Activity::PageableCopy) {
            self.sums.pageable.duration_ns += elapsed_ns;
            if !has(Activity::Kernel) {
                self.sums.pageable_exposed_ns += elapsed_ns;
            }
        }
        if has(Activity::Copy) && !self.is_busy() {
            self.sums.exposed_copy_ns += elapsed_ns;
        }
        if has(Activity::Kernel) {
            self.sums.computing_ns += elapsed_ns;
        } else if has(Activity::Collective) {
            self.sums.exposed_ns += elapsed_ns;
        } else if let Some(pause) = &mut self.pause {
            if has(Activity::Unrecorded) {
                self.sums.unrecorded_ns += elapsed_ns;
            } else if has(Activity::Copy) || has(Activity::CopyCall) {
                pause.copying_ns += elapsed_ns;
            } else if has(Activity::Launch) {
                pause.launching_ns += elapsed_ns;
            } else if has(Activity::Stall) {
                pause.stalled_ns += elapsed_ns;
            } else {
                pause.outside_calls_ns += elapsed_ns;
            }
        }
    }

    /// Applies a change. If it ends a pause for work on the host, that work is added to `host_work`.
    pub fn apply(&mut self, change: Change, host_work: &mut StackTree) {
        let is_idle = !self.is_busy();
        match change {
            Change::Start {
                activity,
                thread,
                small,
            } => {
                if let Some(duration) = small {
                    self.sums.small_kernels += 1;
                    self.sums.small_ns += duration.0;
                }
                self.under_way[activity as usize] += 1;
                if matches!(activity, Activity::Kernel | Activity::Collective) {
                    let next = Pause {
                        last_launcher: thread,
                        ..Pause::default()
                    };
                    if let Some(pause) = self.pause.replace(next) {
                        self.charge(&pause, small.is_some());
                        if pause.outside_calls_ns >= MIN_HOST_WORK_NS {
                            pause.blame_host_work(thread, host_work);
                        }
                    }
                }
            }
            Change::End(activity) => {
                let count = &mut self.under_way[activity as usize];
                *count = count.saturating_sub(1);
                if let Some(pause) = &mut self.pause {
                    pause.follows_stall |= is_idle && activity == Activity::Stall;
                }
            }
            Change::Seen(stack) => {
                if let Some(pause) = &mut self.pause
                    && is_idle
                    && pause.stacks.len() < MAX_STACKS_IN_A_PAUSE
                {
                    pause.stacks.push(stack);
                }
            }
        }
    }

    /// Gives each share of a pause that has ended its cause.
    fn charge(&mut self, pause: &Pause, is_next_kernel_small: bool) {
        // Without the stall, the launch would have been made while the last kernel still ran.
        let launch_cause = if pause.follows_stall {
            IdleCause::Synchronisation
        } else {
            IdleCause::Launch
        };
        let outside_cause = if pause.outside_calls_ns >= MIN_HOST_WORK_NS {
            IdleCause::HostWork
        } else {
            launch_cause
        };
        let idle = &mut self.sums.idle;
        idle[IdleCause::Copy] += pause.copying_ns;
        idle[IdleCause::Synchronisation] += pause.stalled_ns;
        idle[launch_cause] += pause.launching_ns;
        idle[outside_cause] += pause.outside_calls_ns;
        if (MIN_HOST_WORK_NS..MAX_DISPATCH_NS).contains(&pause.outside_calls_ns) {
            self.sums.brief_host_work_ns += pause.outside_calls_ns;
        }
        if is_next_kernel_small && outside_cause == IdleCause::Launch {
            self.sums.small_idle_ns += pause.launching_ns + pause.outside_calls_ns;
        }
    }
}

#[cfg(test)]
mod tests {
    use kymo_store::Stacks;

    use super::*;
    use crate::aggregate::stack_tree::Recursion;

    /// Sweeps through steps in which these activities are under way for so many nanoseconds, and
    /// returns the idle time in the order of [`IdleCause::ALL`].
    fn idle_after(steps: &[(&[Activity], u64)]) -> [u64; 4] {
        let stacks = Stacks::default();
        let mut host_work = StackTree::new(&stacks, Recursion::Merged, 1);
        let mut sweep = Sweep::default();
        for &(activities, elapsed_ns) in steps {
            for &activity in activities {
                sweep.apply(
                    Change::Start {
                        activity,
                        thread: None,
                        small: None,
                    },
                    &mut host_work,
                );
            }
            sweep.pass(elapsed_ns);
            for &activity in activities {
                sweep.apply(Change::End(activity), &mut host_work);
            }
        }
        sweep.sums.idle.0
    }

    const KERNEL: (&[Activity], u64) = (&[Activity::Kernel], 50_000);
    const LAUNCH: (&[Activity], u64) = (&[Activity::Launch], 5_000);

    #[test]
    fn the_time_before_the_first_kernel_and_after_the_last_is_not_idle() {
        assert_eq!(idle_after(&[LAUNCH, KERNEL, (&[], 900_000)]), [0; 4]);
    }

    #[test]
    fn a_short_time_outside_calls_belongs_to_the_launch_and_a_long_one_is_host_work() {
        assert_eq!(
            idle_after(&[KERNEL, (&[], 2_000), LAUNCH, KERNEL]),
            [7_000, 0, 0, 0]
        );
        assert_eq!(
            idle_after(&[KERNEL, (&[], 100_000), LAUNCH, KERNEL]),
            [5_000, 0, 0, 100_000]
        );
    }

    #[test]
    fn a_launch_after_a_stall_is_charged_to_the_synchronisation() {
        assert_eq!(
            idle_after(&[KERNEL, (&[Activity::Stall], 1_000), LAUNCH, KERNEL]),
            [0, 6_000, 0, 0]
        );
    }

    #[test]
    fn a_copy_outranks_a_call_and_unrecorded_time_is_not_idle() {
        let copying = (&[Activity::Copy, Activity::Launch][..], 3_000);
        assert_eq!(
            idle_after(&[KERNEL, copying, (&[Activity::Unrecorded], 800_000), KERNEL]),
            [0, 0, 3_000, 0]
        );
    }
}

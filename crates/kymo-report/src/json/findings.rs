//! Puts *findings* into words. A finding is something that `kymo-analysis` can tell is worth fixing. Each gets a
//! message with its evidence, a next step, and keys of its own in `kymo report --json`.

use std::cmp::Reverse;

use kymo_analysis::findings::{
    ExposedCommunication, FindingKind, GpuIdle, GpuThrottled, HotFunction, LockContention,
    Oversubscription, PageableCopy, RankStraggler, SmallKernels, ThreadGroup, ThreadImbalance,
    find,
};
use kymo_analysis::{CriticalPath, IdleCause, SourceLine, Summary};
use kymo_store::{Category, NameId, Run, file_name};
use schemars::JsonSchema;
use serde::Serialize;

use super::identity::Identity;
use crate::table::shortened;
use crate::units::{count, duration, quantity, size};

/// How many frames are named of the stack that a GPU waits for.
const SHOWN_FRAMES: usize = 4;
/// A cause of a GPU's idle time is named if it is over one part in this many of the finding's cost.
const NOTABLE_CAUSE: u64 = 100;

/// Something that is worth fixing.
#[derive(Serialize, JsonSchema)]
pub struct Finding<'a> {
    /// A stable word for what was found, such as `hot_function`.
    pub kind: &'static str,
    pub message: String,
    pub next_step: String,
    /// How much sooner the program would end with this fixed.
    pub cost_ns: u64,
    /// The cost as a share of the program's time, in percent.
    pub share: f64,
    #[serde(flatten)]
    evidence: Evidence<'a>,
}

/// The keys that depend on a finding's kind.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Evidence<'a> {
    /// Of `hot_function`.
    Function {
        function: &'a str,
        label: &'a str,
        file: Option<&'a str>,
        module: Option<&'a str>,
    },
    /// Of `lock_contention`, `thread_imbalance` and `oversubscription`. `tid` is the busiest thread's.
    Threads {
        threads: usize,
        tid: u32,
        function: Option<&'a str>,
        cpus: Option<u32>,
    },
    /// Of `rank_straggler`.
    Rank {
        rank: u32,
        function: Option<&'a str>,
    },
    /// Of `gpu_idle`. `stack` is where the host mostly was, the outermost frame first.
    Idle {
        pid: u32,
        cause: &'static str,
        causes: IdleCauses,
        stack: Option<Vec<&'a str>>,
    },
    /// Of `small_kernels`. `function` is the most frequent one.
    Kernels {
        kernels: u64,
        function: Option<&'a str>,
    },
    /// Of `pageable_copy`.
    Copies { bytes: u64 },
    /// Of `exposed_communication`.
    Communication { exposed_ns: u64 },
    /// Of `gpu_throttled`.
    Throttling { device: u32, reason: &'static str },
}

/// A GPU's idle time, by what it waited for.
#[derive(Serialize, JsonSchema)]
struct IdleCauses {
    launch_ns: u64,
    synchronisation_ns: u64,
    copy_ns: u64,
    host_work_ns: u64,
}

/// What a finding of one kind says. The sentences lack their last full stop.
struct Words<'a> {
    kind: &'static str,
    message: String,
    next_step: String,
    evidence: Evidence<'a>,
}

/// The findings of a run, the costliest first.
pub fn findings<'a>(run: &'a Run, summary: &Summary, path: &CriticalPath) -> Vec<Finding<'a>> {
    let mut all = Vec::new();
    for found in find(run, summary, path) {
        let words = match &found.kind {
            FindingKind::HotFunction(found) => hot_function(found, run),
            FindingKind::LockContention(found) => lock_contention(found, run),
            FindingKind::ThreadImbalance(found) => thread_imbalance(found, run),
            FindingKind::Oversubscription(found) => oversubscription(found, run),
            FindingKind::RankStraggler(found) => rank_straggler(found, run),
            FindingKind::GpuIdle(found) => gpu_idle(found, run, summary),
            FindingKind::SmallKernels(found) => small_kernels(found, run),
            FindingKind::PageableCopy(found) => pageable_copy(found),
            FindingKind::ExposedCommunication(found) => exposed_communication(found),
            FindingKind::GpuThrottled(found) => gpu_throttled(found),
        };
        all.push(Finding {
            kind: words.kind,
            message: words.message + ".",
            next_step: words.next_step + ".",
            cost_ns: found.kind.cost_ns(),
            share: 100.0 * found.share,
            evidence: words.evidence,
        });
    }
    all
}

/// A function, with its file and line where those are known.
fn place(
    SourceLine {
        function,
        file,
        line,
    }: SourceLine,
    run: &Run,
) -> String {
    match file.filter(|_| line > 0) {
        Some(file) => format!(
            "{} ({}:{line})",
            shortened(run.plain(function)),
            file_name(run.text(file))
        ),
        None => shortened(run.text(function)),
    }
}

/// A sentence to append that names the function, or nothing if none stands out.
fn works_in(function: Option<NameId>, run: &Run) -> String {
    function.map_or(String::new(), |function| {
        format!(". The work is chiefly in {}", shortened(run.text(function)))
    })
}

fn group_evidence<'a>(group: &ThreadGroup, run: &'a Run) -> Evidence<'a> {
    Evidence::Threads {
        threads: group.threads,
        tid: run.threads[group.busiest.index()].tid,
        function: group.function.map(|function| run.plain(function)),
        cpus: group.cpus,
    }
}

fn hot_function<'a>(found: &HotFunction, run: &'a Run) -> Words<'a> {
    let name = &run.names[found.function.index()];
    let line = found.hottest_line.unwrap_or(SourceLine {
        function: found.function,
        file: None,
        line: 0,
    });
    let next_step = if Category::KERNELS.contains(&name.category) {
        "Tune that kernel, or launch it less often. --launch-stacks shows where it comes from"
    } else {
        "Make it faster, or call it less often. The bottom-up tree has its callers"
    };
    let Identity {
        name: function,
        label,
        file,
        module,
        ..
    } = Identity::of(name, run);
    Words {
        kind: "hot_function",
        message: format!(
            "{} takes {} of the critical path",
            place(line, run),
            duration(found.cost_ns)
        ),
        next_step: next_step.into(),
        evidence: Evidence::Function {
            function,
            label,
            file,
            module,
        },
    }
}

fn lock_contention<'a>(found: &LockContention, run: &'a Run) -> Words<'a> {
    let caller = found.caller.map_or(String::new(), |line| {
        format!(", the longest in {}", place(line, run))
    });
    let (threads, waited) = (found.group.threads, duration(found.waited_ns));
    let work = works_in(found.group.function, run);
    Words {
        kind: "lock_contention",
        message: format!("{threads} threads wait {waited} in all for locks{caller}{work}"),
        next_step: "Do less while the lock is held, or give each thread its own. --locks names \
                    each lock and its holder"
            .into(),
        evidence: group_evidence(&found.group, run),
    }
}

fn thread_imbalance<'a>(found: &ThreadImbalance, run: &'a Run) -> Words<'a> {
    let (most, mean) = (
        duration(found.busiest_work_ns),
        duration(found.mean_work_ns),
    );
    let slowest = if found.is_shifting() {
        format!("which is not always the same. Each works for about {mean}")
    } else {
        let thread = &run.threads[found.group.busiest.index()];
        format!(
            "{} ({}). The mean is {mean} of work, and it has {most}",
            thread.tid, thread.name
        )
    };
    let (threads, work) = (found.group.threads, works_in(found.group.function, run));
    Words {
        kind: "thread_imbalance",
        message: format!("{threads} threads wait for the slowest among them, {slowest}{work}"),
        next_step: "Share the work out evenly, or in smaller pieces that idle threads take".into(),
        evidence: group_evidence(&found.group, run),
    }
}

fn oversubscription<'a>(found: &Oversubscription, run: &'a Run) -> Words<'a> {
    let group = &found.group;
    let cpus = group.cpus.map_or(String::new(), |cpus| {
        format!(", and was started with {cpus} CPU(s)")
    });
    let mut message = format!(
        "Threads that could run wait {} for a CPU. The process has {} at work{cpus}{}",
        duration(found.cost_ns),
        group.threads,
        works_in(group.function, run)
    );
    let mut next_step = "Start no more threads and ranks than there are free CPUs, and check \
                         what they are bound to";
    if let Some(throttled) = found.quota_throttled_ns.map(duration) {
        message += &format!(". A CPU quota stopped its control group for {throttled}");
        next_step = "Raise the container's CPU limit, or start no more threads than it allows. \
                     `kymo doctor` shows it";
    }
    Words {
        kind: "oversubscription",
        message,
        next_step: next_step.into(),
        evidence: group_evidence(group, run),
    }
}

fn rank_straggler<'a>(found: &RankStraggler, run: &'a Run) -> Words<'a> {
    let (rank, cost, call) = (found.rank, duration(found.cost_ns), run.text(found.call));
    let work = works_in(found.function, run);
    Words {
        kind: "rank_straggler",
        message: format!(
            "The others wait for rank {rank}: they communicate for {cost} longer than it does, \
             mostly in {call}{work}"
        ),
        next_step: format!(
            "Give it less work, or check its node. See what it does with `kymo report --ranks \
             {rank}`"
        ),
        evidence: Evidence::Rank {
            rank,
            function: found.function.map(|function| run.plain(function)),
        },
    }
}

/// The words for one thing that an idle GPU waits for.
struct CauseWords {
    key: &'static str,
    noun: &'static str,
    next_step: &'static str,
}

fn cause_words(cause: IdleCause) -> CauseWords {
    match cause {
        IdleCause::Launch => CauseWords {
            key: "launch",
            noun: "launches",
            next_step: "Launch fewer and larger kernels, or replay them as a graph",
        },
        IdleCause::Synchronisation => CauseWords {
            key: "synchronisation",
            noun: "synchronisation",
            next_step: "Synchronise less often, and allocate outside the loop, so that launches \
                        run ahead of the GPU",
        },
        IdleCause::Copy => CauseWords {
            key: "copy",
            noun: "copies",
            next_step: "Copy less, or on a stream of its own while kernels run",
        },
        IdleCause::HostWork => CauseWords {
            key: "host_work",
            noun: "work on the host",
            next_step: "Do that work while the GPU runs, as by prefetching on another thread, or \
                        make it faster",
        },
    }
}

fn gpu_idle<'a>(found: &GpuIdle, run: &'a Run, summary: &Summary) -> Words<'a> {
    let (times, process) = (&found.causes, &run.processes[found.process.index()]);
    let mut causes = IdleCause::ALL;
    causes.sort_by_key(|cause| Reverse(times[*cause]));
    let is_notable = |cause: IdleCause| times[cause] > found.cost_ns / NOTABLE_CAUSE;
    let waits = causes.into_iter().filter(|cause| is_notable(*cause));
    let waits = Vec::from_iter(
        waits.map(|cause| format!("{} for {}", duration(times[cause]), cause_words(cause).noun)),
    );
    let mut message = format!(
        "The GPU of {} runs no kernel for {}. It waits {}",
        process.label(),
        duration(times.total_ns()),
        waits.join(", ")
    );

    let host_work = &summary.gpu_usage.host_work;
    let host_stack = found.host_stack.filter(|_| is_notable(IdleCause::HostWork));
    if let Some(node) = host_stack {
        let innermost = host_work
            .path(node, run)
            .into_iter()
            .rev()
            .take(SHOWN_FRAMES);
        message += &format!(
            ". The host is mostly in {}",
            Vec::from_iter(innermost.map(shortened)).join(" < ")
        );
    }
    let main_cause = cause_words(causes[0]);
    Words {
        kind: "gpu_idle",
        message,
        next_step: main_cause.next_step.into(),
        evidence: Evidence::Idle {
            pid: process.pid,
            cause: main_cause.key,
            causes: IdleCauses {
                launch_ns: times[IdleCause::Launch],
                synchronisation_ns: times[IdleCause::Synchronisation],
                copy_ns: times[IdleCause::Copy],
                host_work_ns: times[IdleCause::HostWork],
            },
            stack: host_stack.map(|node| host_work.plain_path(node, run)),
        },
    }
}

fn small_kernels<'a>(found: &SmallKernels, run: &'a Run) -> Words<'a> {
    let (kernels, cost) = (count(found.count), duration(found.cost_ns));
    let example = found.most_frequent.map_or(String::new(), |kernel| {
        format!(". The most frequent is {}", shortened(run.text(kernel)))
    });
    Words {
        kind: "small_kernels",
        message: format!(
            "{kernels} kernels run for under 10 µs each, and take {cost} with the waits for their \
             launches{example}"
        ),
        next_step: "Fuse them, give each more data, or replay them as a graph".into(),
        evidence: Evidence::Kernels {
            kernels: found.count,
            function: found.most_frequent.map(|kernel| run.plain(kernel)),
        },
    }
}

fn pageable_copy(found: &PageableCopy) -> Words<'static> {
    let rate = |bytes_per_ns: f64| quantity(bytes_per_ns * 1e9, "B/s");
    Words {
        kind: "pageable_copy",
        message: format!(
            "{} are copied from or to pageable memory, at {}. Pinned memory would give about {}",
            size(found.copies.bytes),
            rate(found.copies.bytes_per_ns()),
            rate(found.pinned_bytes_per_ns)
        ),
        next_step: "Allocate the buffers with cudaMallocHost or hipHostMalloc, or in PyTorch with \
                    pin_memory=True"
            .into(),
        evidence: Evidence::Copies {
            bytes: found.copies.bytes,
        },
    }
}

fn exposed_communication(found: &ExposedCommunication) -> Words<'static> {
    Words {
        kind: "exposed_communication",
        message: format!(
            "Collectives run for {} with no other kernel beside them, and the other kernels for {}",
            duration(found.exposed_ns),
            duration(found.computing_ns)
        ),
        next_step: "Start each collective on a stream of its own, as soon as its data is ready"
            .into(),
        evidence: Evidence::Communication {
            exposed_ns: found.exposed_ns,
        },
    }
}

fn gpu_throttled(found: &GpuThrottled) -> Words<'static> {
    let GpuThrottled { device, reason, .. } = *found;
    Words {
        kind: "gpu_throttled",
        message: format!(
            "GPU {device} is held at {} instead of {} for {}. The reason is: {reason}",
            quantity(found.mean_hz, "Hz"),
            quantity(found.highest_hz, "Hz"),
            duration(found.held_ns)
        ),
        next_step: "Check its power limit and its cooling, or move the job to another device"
            .into(),
        evidence: Evidence::Throttling {
            device: device.0,
            reason,
        },
    }
}

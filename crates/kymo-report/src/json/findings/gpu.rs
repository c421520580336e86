//! The words for findings about GPUs.

use std::cmp::Reverse;

use kymo_analysis::IdleCause;
use kymo_analysis::findings::{
    ExposedCommunication, GpuIdle, GpuThrottled, HostSync, PageableCopy, SmallKernels,
};

use super::evidence::{Evidence, IdleCauses};
use super::{Context, Words};
use crate::table::shortened;
use crate::units::{count, duration, quantity, size};

/// A cause of a GPU's idle time is named if it is over one part in this many of that time.
const NOTABLE_CAUSE: u64 = 100;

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

pub fn host_sync<'a>(found: &HostSync, context: Context<'a, '_>) -> Words<'a> {
    let call = context.run.text(found.call);
    let how_often = match found.calls_in_a_step {
        Some(1) => "once a step".into(),
        Some(calls) => format!("{} times a step", count(calls)),
        None => format!("{} times", count(found.calls)),
    };
    Words {
        kind: "host_sync",
        message: format!(
            "The host waits for the GPU {how_often}, and each time the GPU runs out of work{}",
            context.place_after(". Most of these calls are in")
        ),
        next_step:
            "Keep the values on the GPU and fetch them together, or less often. In PyTorch, \
                    .item(), .cpu() and testing a tensor all wait"
                .into(),
        evidence: Evidence::Calls {
            call,
            calls: found.calls,
        },
    }
}

pub fn gpu_idle<'a>(found: &GpuIdle, context: Context<'a, '_>) -> Words<'a> {
    let (times, process) = (&found.causes, &context.run.processes[found.process.index()]);
    let mut causes = IdleCause::ALL;
    causes.sort_by_key(|cause| Reverse(times[*cause]));
    let is_notable = |cause: IdleCause| times[cause] > times.total_ns() / NOTABLE_CAUSE;
    let waits = causes.into_iter().filter(|cause| is_notable(*cause));
    let waits = Vec::from_iter(
        waits.map(|cause| format!("{} for {}", duration(times[cause]), cause_words(cause).noun)),
    );
    let message = format!(
        "The GPU of {} runs no kernel for {}. It waits {}{}",
        process.label(),
        duration(times.total_ns()),
        waits.join(", "),
        context.place_after(". The host is mostly in")
    );
    let main_cause = cause_words(found.main_cause());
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
        },
    }
}

pub fn small_kernels<'a>(found: &SmallKernels, context: Context<'a, '_>) -> Words<'a> {
    let (run, place) = (context.run, context.place_after(". They are launched from"));
    let (kernels, cost) = (count(found.count), duration(context.cost_ns));
    let example = found.most_frequent.map_or(String::new(), |kernel| {
        format!(". The most frequent is {}", shortened(run.text(kernel)))
    });
    Words {
        kind: "small_kernels",
        message: format!(
            "{kernels} kernels run for under 10 µs each, and take {cost} with the waits for their \
             launches{place}{example}"
        ),
        next_step: "Fuse them, give each more data, or replay them as a graph".into(),
        evidence: Evidence::Kernels {
            kernels: found.count,
        },
    }
}

pub fn pageable_copy<'a>(found: &PageableCopy, context: Context<'a, '_>) -> Words<'a> {
    let rate = |bytes_per_ns: f64| quantity(bytes_per_ns * 1e9, "B/s");
    Words {
        kind: "pageable_copy",
        message: format!(
            "{} are copied from or to pageable memory{}, at {}. Pinned memory would give about {}",
            size(found.copies.bytes),
            context.place_after(" in"),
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

pub fn exposed_communication(found: &ExposedCommunication) -> Words<'static> {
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

pub fn gpu_throttled(found: &GpuThrottled) -> Words<'static> {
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

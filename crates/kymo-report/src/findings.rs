//! Findings in words: each has its evidence, and a next step.

use kymo_analysis::{CriticalPath, Fault, Finding, Idle, Loss, REASONS, Site, Summary};
use kymo_store::{Category, NameId, Run, file_name};
use serde_json::{Value, json};

use super::naming::identified;
use super::table::shortened;
use crate::terminal::printable;
use crate::units::{count, duration, quantity, size};

/// By [`Idle`].
const IDLE: [[&str; 3]; 4] = [
    [
        "launch",
        "launches",
        "Launch fewer and larger kernels, or replay them as a graph",
    ],
    [
        "synchronisation",
        "synchronisation",
        "Synchronise less often, and allocate outside the loop, so that launches run ahead of the GPU",
    ],
    [
        "copy",
        "copies",
        "Copy less, or on a stream of its own while kernels run",
    ],
    [
        "host_work",
        "work on the host",
        "Do that work while the GPU runs, as by prefetching on another thread, or make it faster",
    ],
];
/// Of the stack that a GPU waits for.
const SHOWN_FRAMES: usize = 4;

struct Words {
    kind: &'static str,
    message: String,
    next_step: String,
    /// Further keys of the JSON.
    evidence: Value,
}

fn words(kind: &'static str, message: String, next_step: &str, evidence: Value) -> Words {
    Words {
        kind,
        message,
        next_step: next_step.into(),
        evidence,
    }
}

fn place((function, file, line): Site, run: &Run) -> String {
    match file.filter(|_| line > 0) {
        Some(file) => {
            format!(
                "{} ({}:{line})",
                shortened(run.plain(function)),
                file_name(run.text(file))
            )
        }
        None => shortened(run.text(function)),
    }
}

fn works_in(function: Option<NameId>, run: &Run) -> String {
    function.map_or(String::new(), |it| {
        format!(". The work is chiefly in {}", shortened(run.text(it)))
    })
}

fn describe(Finding { cost_ns, fault, .. }: &Finding, run: &Run, summary: &Summary) -> Words {
    let (cost, text) = (duration(*cost_ns), |name: Option<NameId>| {
        name.map(|it| run.plain(it))
    });
    let chief = |it: &Loss| {
        summary
            .profile
            .chief_function(it.busiest, run)
            .map(|it| it.0)
    };
    let chiefly = |it: &Loss| works_in(chief(it), run);
    let team = |it: &Loss| json!({"threads": it.threads, "tid": run.threads[it.busiest.index()].tid, "function": text(chief(it)), "cpus": it.cpus});
    match fault {
        Fault::HotFunction(name) => {
            let line = summary
                .profile
                .lines()
                .into_iter()
                .map(|it| it.0)
                .find(|it| it.0 == *name);
            let site = place((*name, line.map(|it| it.1), line.map_or(0, |it| it.2)), run);
            let next_step = match Category::KERNELS.contains(&run.names[name.index()].category) {
                true => {
                    "Tune that kernel, or launch it less often. --launch-stacks shows where it comes from"
                }
                false => {
                    "Make it faster, or call it less often. The bottom-up tree has its callers"
                }
            };
            let function = identified(json!({}), &run.names[name.index()], run);
            words(
                "hot_function",
                format!("{site} takes {cost} of the critical path"),
                next_step,
                json!({
                    "function": function["name"], "label": function["label"],
                    "file": function["file"], "module": function["module"],
                }),
            )
        }
        Fault::LockContention(it, site, waited) => {
            let site = site.map_or(String::new(), |it| {
                format!(", the longest in {}", place(it, run))
            });
            let message = format!(
                "{} threads wait {} in all for locks{site}{}",
                it.threads,
                duration(*waited),
                chiefly(it)
            );
            words(
                "lock_contention",
                message,
                "Do less while the lock is held, or give each thread its own. --locks names each lock and its holder",
                team(it),
            )
        }
        Fault::ThreadImbalance(it) => {
            let (thread, [most, mean]) =
                (&run.threads[it.busiest.index()], it.work_ns.map(duration));
            let slowest = match it.work_ns[0] < it.work_ns[1] + it.work_ns[1] / 10 {
                true => format!("which is not always the same. Each works for about {mean}"),
                false => format!(
                    "{} ({}). The mean is {mean} of work, and it has {most}",
                    thread.tid, thread.name
                ),
            };
            let message = format!(
                "{} threads wait for the slowest among them, {slowest}{}",
                it.threads,
                chiefly(it)
            );
            words(
                "thread_imbalance",
                message,
                "Share the work out evenly, or in smaller pieces that idle threads take",
                team(it),
            )
        }
        Fault::Oversubscription(it) => {
            let cpus = it.cpus.map_or(String::new(), |it| {
                format!(", and was started with {it} CPU(s)")
            });
            let message = format!(
                "Threads that could run wait {cost} for a CPU. The process has {} at work{cpus}{}",
                it.threads,
                chiefly(it)
            );
            let throttled_ns = summary.profile.quota_throttled_ns(run);
            // The quota is the cause if it explains most of the wait.
            let (message, next_step) = if throttled_ns > cost_ns / 2 {
                let throttled = duration(throttled_ns);
                (
                    format!("{message}. A CPU quota stopped its control group for {throttled}"),
                    "Raise the container's CPU limit, or start no more threads than it allows. `kymo doctor` shows it",
                )
            } else {
                (
                    message,
                    "Start no more threads and ranks than there are free CPUs, and check what they are bound to",
                )
            };
            words("oversubscription", message, next_step, team(it))
        }
        Fault::RankStraggler(it, function) => {
            let (rank, call) = (it.rank, run.text(it.call));
            let works = works_in(*function, run);
            let message = format!(
                "The others wait for rank {rank}: they communicate for {cost} longer than it does, mostly in {call}{works}"
            );
            let next_step = format!(
                "Give it less work, or check its node. See what it does with `kymo report --ranks {rank}`"
            );
            words(
                "rank_straggler",
                message,
                &next_step,
                json!({"rank": rank, "function": text(*function)}),
            )
        }
        Fault::GpuIdle(process, times, node) => {
            let mut causes =
                Vec::from_iter((0..IDLE.len()).filter(|it| times[*it] > cost_ns / 100));
            causes.sort_by_key(|it| std::cmp::Reverse(times[*it]));
            let node = node.filter(|_| causes.contains(&(Idle::HostWork as usize)));
            let stack = node.map(|node| summary.host_work().plain_path(node, run));
            let frames = node
                .map(|node| summary.host_work().path(node, run))
                .map(|it| {
                    Vec::from_iter(it.iter().rev().take(SHOWN_FRAMES).map(|it| shortened(it)))
                        .join(" < ")
                });
            let (process, parts) = (
                &run.processes[process.index()],
                causes
                    .iter()
                    .map(|it| format!("{} for {}", duration(times[*it]), IDLE[*it][1])),
            );
            let message = format!(
                "The GPU of {} runs no kernel for {}. It waits {}{}",
                process.label(),
                duration(times.iter().sum()),
                Vec::from_iter(parts).join(", "),
                frames.map_or(String::new(), |it| format!(". The host is mostly in {it}"))
            );
            let (by_cause, [cause, _, next_step]) = (
                Value::from_iter(
                    IDLE.iter()
                        .zip(times)
                        .map(|(names, it)| (format!("{}_ns", names[0]), *it)),
                ),
                IDLE[causes[0]],
            );
            words(
                "gpu_idle",
                message,
                next_step,
                json!({"pid": process.pid, "cause": cause, "causes": by_cause, "stack": stack}),
            )
        }
        Fault::SmallKernels(it, kernel) => {
            let example = kernel.map_or(String::new(), |it| {
                format!(". The most frequent is {}", shortened(run.text(it)))
            });
            let message = format!(
                "{} kernels run for under 10 µs each, and take {cost} with the waits for their launches{example}",
                count(it.small_kernels)
            );
            words(
                "small_kernels",
                message,
                "Fuse them, give each more data, or replay them as a graph",
                json!({"kernels": it.small_kernels, "function": text(*kernel)}),
            )
        }
        Fault::PageableCopy(it, rate) => {
            let [own, pinned] = [it.pageable[0] as f64 / it.pageable[1] as f64, *rate]
                .map(|it| quantity(it * 1e9, "B/s"));
            let message = format!(
                "{} are copied from or to pageable memory, at {own}. Pinned memory would give about {pinned}",
                size(it.pageable[0])
            );
            words(
                "pageable_copy",
                message,
                "Allocate the buffers with cudaMallocHost or hipHostMalloc, or in PyTorch with pin_memory=True",
                json!({"bytes": it.pageable[0]}),
            )
        }
        Fault::ExposedCommunication(it) => {
            let [exposed, computing] = [it.exposed_ns, it.computing_ns].map(duration);
            let message = format!(
                "Collectives run for {exposed} with no other kernel beside them, and the other kernels for {computing}"
            );
            words(
                "exposed_communication",
                message,
                "Start each collective on a stream of its own, as soon as its data is ready",
                json!({"exposed_ns": it.exposed_ns}),
            )
        }
        Fault::GpuThrottled(device, it) => {
            let (held, reason) = it
                .held_ns
                .map(|it| it as u64)
                .into_iter()
                .zip(REASONS)
                .max()
                .unwrap_or_default();
            let [mean, highest] = [it.mean_hz(), it.highest_hz].map(|it| quantity(it, "Hz"));
            let message = format!(
                "GPU {device} is held at {mean} instead of {highest} for {}. The reason is: {reason}",
                duration(held)
            );
            words(
                "gpu_throttled",
                message,
                "Check its power limit and its cooling, or move the job to another device",
                json!({"device": device, "reason": reason}),
            )
        }
    }
}

pub fn as_json(run: &Run, summary: &Summary) -> Value {
    let all = kymo_analysis::findings(run, summary, &CriticalPath::of(run, summary));
    Value::from_iter(all.iter().map(|it| {
        let Words { kind, message, next_step, evidence: mut all } = describe(it, run, summary);
        let own = json!({"kind": kind, "message": message + ".", "next_step": next_step + ".", "cost_ns": it.cost_ns, "share": 100.0 * it.share});
        own.as_object().into_iter().flatten().for_each(|(key, it)| all[key] = it.clone());
        all
    }))
}

pub fn text(run: &Run, summary: &Summary) -> String {
    let lines = |(number, it): (usize, &Value)| {
        let [kind, message, next_step] = ["kind", "message", "next_step"]
            .map(|key| printable(it[key].as_str().unwrap_or_default()));
        let (cost, share) = (
            duration(it["cost_ns"].as_u64().unwrap_or(0)),
            it["share"].as_f64().unwrap_or(0.0),
        );
        format!(
            "  {number}. {kind}: {cost}, {share:.0}% of the time\n     {message}\n     Next: {next_step}\n"
        )
    };
    let all = String::from_iter(
        (1..)
            .zip(as_json(run, summary).as_array().into_iter().flatten())
            .map(lines),
    );
    if all.is_empty() {
        all
    } else {
        format!("\nFindings\n{all}")
    }
}

//! The words for findings about threads that wait for each other, or for a CPU.

use kymo_analysis::findings::{
    Contention, Oversubscription, SerialSection, ThreadGroup, ThreadImbalance,
};
use kymo_store::Run;

use super::evidence::Evidence;
use super::{Context, Words};
use crate::units::duration;

fn evidence<'a>(group: &ThreadGroup, run: &Run) -> Evidence<'a> {
    Evidence::Threads {
        threads: group.threads,
        tid: run.threads[group.busiest.index()].tid,
        cpus: group.cpus,
    }
}

pub fn lock_contention<'a>(found: &Contention, context: Context<'a, '_>) -> Words<'a> {
    let holder = Context {
        culprit: found.holder.as_ref(),
        ..context
    };
    Words {
        kind: "lock_contention",
        message: format!(
            "{} threads wait {} in all for locks{}{}",
            found.group.threads,
            duration(found.waited_ns),
            context.place_after(", the longest in"),
            holder.place_after(". Meanwhile the holder is mostly in")
        ),
        next_step: "Do less while the lock is held, or give each thread its own. --locks names \
                    each lock and its holder"
            .into(),
        evidence: evidence(&found.group, context.run),
    }
}

pub fn gil_contention<'a>(found: &Contention, context: Context<'a, '_>) -> Words<'a> {
    Words {
        kind: "gil_contention",
        message: format!(
            "{} threads wait {} in all for Python's global interpreter lock{}",
            found.group.threads,
            duration(found.waited_ns),
            context.place_after(". Its holder is mostly in")
        ),
        next_step: "Run that code in processes instead of threads, or in a library that releases \
                    the lock"
            .into(),
        evidence: evidence(&found.group, context.run),
    }
}

pub fn thread_imbalance<'a>(found: &ThreadImbalance, context: Context<'a, '_>) -> Words<'a> {
    let (most, mean) = (
        duration(found.busiest_work_ns),
        duration(found.mean_work_ns),
    );
    let slowest = if found.is_shifting() {
        format!("which is not always the same. Each works for about {mean}")
    } else {
        let thread = &context.run.threads[found.group.busiest.index()];
        format!(
            "{} ({}). The mean is {mean} of work, and it has {most}",
            thread.tid, thread.name
        )
    };
    Words {
        kind: "thread_imbalance",
        message: format!(
            "{} threads wait for the slowest among them, {slowest}{}",
            found.group.threads,
            context.place_after(". They wait while it is in")
        ),
        next_step: "Share the work out evenly, or in smaller pieces that idle threads take".into(),
        evidence: evidence(&found.group, context.run),
    }
}

pub fn serial_section<'a>(found: &SerialSection, context: Context<'a, '_>) -> Words<'a> {
    let (worker, workers) = match found.rank {
        Some(rank) => (format!("Rank {rank}"), "ranks"),
        None => ("One thread".into(), "threads"),
    };
    Words {
        kind: "serial_section",
        message: format!(
            "{worker} works alone{}. Sharing that among {} {workers} would save {}",
            context.place_after(" in"),
            found.workers,
            duration(context.cost_ns)
        ),
        next_step: "Run that code in parallel too, or beside the parallel work, or less often"
            .into(),
        evidence: Evidence::Serial {
            workers: found.workers,
            rank: found.rank,
        },
    }
}

pub fn oversubscription<'a>(found: &Oversubscription, context: Context<'a, '_>) -> Words<'a> {
    let (group, cost) = (&found.group, duration(context.cost_ns));
    let threads = match group.threads {
        1 => "A thread that could run waits".into(),
        count => format!("{count} threads that could run wait"),
    };
    let mut message = format!("{threads} for a CPU, which costs {cost}");
    if let Some(cpus) = group.cpus {
        message += &format!(". The process was started with {cpus} CPU(s)");
    }
    message += &context.place_after(". The work is mostly in");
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
        evidence: evidence(group, context.run),
    }
}

//! The words for findings about the ranks of a parallel job.

use std::collections::BTreeSet;

use kymo_analysis::findings::{LateRanks, SmallMessages};
use kymo_store::{Run, rank_list};

use super::evidence::Evidence;
use super::{Context, Words};
use crate::json::parallel::host_of;
use crate::units::{count, duration, size};

fn evidence<'a>(found: &LateRanks, run: &'a Run) -> Evidence<'a> {
    Evidence::Ranks {
        rank: found.ranks[0],
        ranks: found.ranks.clone(),
        host: host_of(found.ranks[0], run),
    }
}

/// Names the late ranks, and in a job of several hosts the one that they are all on.
fn late_ranks(found: &LateRanks, run: &Run) -> String {
    let ranks = rank_list(BTreeSet::from_iter(found.ranks.iter().copied()));
    let hosts = BTreeSet::from_iter(found.ranks.iter().filter_map(|rank| host_of(*rank, run)));
    match hosts.first() {
        Some(host) if hosts.len() == 1 && run.hosts.len() > 1 => format!("{ranks} on {host}"),
        _ => ranks,
    }
}

fn call<'a>(found: &LateRanks, run: &'a Run) -> &'a str {
    found
        .call
        .map_or("collectives on the GPU", |call| run.text(call))
}

pub fn rank_straggler<'a>(found: &LateRanks, context: Context<'a, '_>) -> Words<'a> {
    let run = context.run;
    Words {
        kind: "rank_straggler",
        message: format!(
            "The others wait for {}, mostly in {}{}",
            late_ranks(found, run),
            call(found, run),
            context.place_after(". It spends its extra time in")
        ),
        next_step: format!(
            "Give it less of that work, or check its node. --ranks {} makes a report of it alone",
            found.ranks[0]
        ),
        evidence: evidence(found, run),
    }
}

pub fn rank_imbalance<'a>(found: &LateRanks, context: Context<'a, '_>) -> Words<'a> {
    let run = context.run;
    let who = if 2 * found.ranks.len() > found.all_ranks as usize {
        "whichever has the most work at the time".into()
    } else {
        late_ranks(found, run)
    };
    Words {
        kind: "rank_imbalance",
        message: format!(
            "A rank waits {} on average, mostly in {}, for {who}{}",
            duration(found.mean_wait_ns),
            call(found, run),
            context.place_after(". The late ones are mostly in")
        ),
        next_step: "Balance the work between each two synchronisations, and not only in total, or \
                    synchronise less often"
            .into(),
        evidence: evidence(found, run),
    }
}

pub fn late_sender<'a>(found: &LateRanks, context: Context<'a, '_>) -> Words<'a> {
    Words {
        kind: "late_sender",
        message: format!(
            "Messages are sent after they are needed, so ranks take turns. A rank waits {} on average{}",
            duration(found.mean_wait_ns),
            context.place_after(", while the sender is in")
        ),
        next_step: "Send each piece as soon as it is ready, or give the receiver work that does \
                    not need the message"
            .into(),
        evidence: evidence(found, context.run),
    }
}

pub fn small_messages<'a>(found: &SmallMessages, context: Context<'a, '_>) -> Words<'a> {
    Words {
        kind: "small_messages",
        message: format!(
            "A rank makes {} calls that move {} on average{}",
            count(found.calls),
            size(found.mean_bytes),
            context.place_after(", mostly in")
        ),
        next_step: "Pack them into fewer and larger messages".into(),
        evidence: Evidence::Messages {
            calls: found.calls,
            mean_bytes: found.mean_bytes,
        },
    }
}

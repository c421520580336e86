//! The section of the text report that shows how the calls of NCCL and RCCL match between ranks.

use std::collections::BTreeSet;

use kymo_analysis::{MatchedCommunicator, Matches, Member, Summary, communicators};
use kymo_store::{Run, rank_list};

use crate::table::Table;
use crate::units::{count, duration, size};

/// The table of communicators, each followed by what is amiss with it.
pub fn table(run: &Run, summary: &Summary, rows: usize) -> String {
    let headings = [
        "on a GPU",
        "size",
        "matched collectives",
        "matched messages",
    ];
    let mut table = Table::new("Communicators", headings, "id and ranks");
    let all = communicators(run, summary);
    for communicator in all.iter().take(rows) {
        let members = &communicator.members;
        let bytes = communicator
            .operations
            .values()
            .map(|traffic| traffic.bytes)
            .fold(0, u64::saturating_add);
        let figures = [
            duration(communicator.longest_kernel_ns()),
            size(bytes / members.len() as u64),
            matched_of_total(communicator.collectives),
            matched_of_total(communicator.messages),
        ];
        table.row(
            figures,
            &format!("{:#018x}, {}", communicator.id, member_list(run, members)),
        );
        for remark in remarks(run, communicator) {
            table.note(&format!("  {remark}"));
        }
    }
    table.more(all.len().saturating_sub(rows));
    table.render()
}

/// Lists members by their ranks in the job, or else by their pids.
fn member_list<'a>(run: &Run, members: impl IntoIterator<Item = &'a Member>) -> String {
    let processes = Vec::from_iter(
        members
            .into_iter()
            .map(|member| &run.processes[member.process.index()]),
    );
    let ranks: Option<BTreeSet<u32>> = processes.iter().map(|process| process.rank).collect();
    if let Some(ranks) = ranks {
        return rank_list(ranks);
    }
    let pids = Vec::from_iter(processes.iter().map(|process| process.pid.to_string()));
    format!("pid {}", pids.join(", "))
}

fn matched_of_total(matches: Matches) -> String {
    match matches.total {
        0 => String::new(),
        total => format!("{} of {}", count(matches.matched), count(total)),
    }
}

/// What is amiss with a communicator, a line for each thing.
fn remarks(run: &Run, communicator: &MatchedCommunicator) -> Vec<String> {
    let members = &communicator.members;
    let mut remarks = Vec::new();
    if let Some(size) = communicator
        .size
        .filter(|size| *size as usize > members.len())
    {
        remarks.push(format!("it has {size} ranks in all"));
    }
    let last = members
        .iter()
        .map(|member| member.last_called)
        .max()
        .unwrap_or(0);
    let behind = Vec::from_iter(members.iter().filter(|member| member.last_called < last));
    if !behind.is_empty() {
        remarks.push(format!(
            "collective {last} has no call from {}",
            member_list(run, behind)
        ));
    }
    if communicator.is_conflicting() {
        remarks.push("its ranks disagree on an operation, a size or a root".into());
    }
    remarks
}

//! The part of the report that shows how NCCL's and RCCL's calls match between ranks.

use std::collections::BTreeSet;

use kymo_analysis::{MatchedCommunicator, Matches, Member, Summary};
use kymo_store::{Run, rank_list};
use serde_json::{Value, json};

use super::table::Table;
use crate::units::{count, duration, size};

/// The members by their ranks in the job, or else by their pids.
fn member_list<'a>(run: &Run, members: impl Iterator<Item = &'a Member>) -> String {
    let processes = Vec::from_iter(members.map(|member| &run.processes[member.process.index()]));
    match processes
        .iter()
        .map(|process| process.rank)
        .collect::<Option<BTreeSet<u32>>>()
    {
        Some(ranks) => rank_list(ranks),
        None => {
            let pids = Vec::from_iter(processes.iter().map(|process| process.pid.to_string()));
            format!("pid {}", pids.join(", "))
        }
    }
}

fn matched_of_total(matches: Matches) -> String {
    match matches.total {
        0 => String::new(),
        total => format!("{} of {}", count(matches.matched), count(total)),
    }
}

/// What is amiss with a communicator, a line for each thing.
fn remarks(run: &Run, communicator: &MatchedCommunicator) -> Vec<String> {
    let MatchedCommunicator {
        members,
        collectives,
        messages,
        ..
    } = communicator;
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
    let mut behind = members
        .iter()
        .filter(|member| member.last_called < last)
        .peekable();
    if behind.peek().is_some() {
        remarks.push(format!(
            "collective {last} has no call from {}",
            member_list(run, behind)
        ));
    }
    if collectives.is_conflicting || messages.is_conflicting {
        remarks.push("its ranks disagree on an operation, a size or a root".into());
    }
    remarks
}

pub fn table(run: &Run, summary: &Summary, rows: usize) -> String {
    let headings = [
        "on a GPU",
        "size",
        "matched collectives",
        "matched messages",
    ];
    let mut table = Table::new("Communicators", headings, "id and ranks");
    let all = summary.communicators(run);
    for communicator in all.iter().take(rows) {
        let MatchedCommunicator {
            id,
            members,
            operations,
            ..
        } = communicator;
        let longest = members
            .iter()
            .map(|member| member.kernel_ns)
            .max()
            .unwrap_or(0);
        let bytes = operations
            .values()
            .fold(0u64, |sum, more| sum.saturating_add(more.bytes));
        let figures = [
            duration(longest),
            size(bytes / members.len() as u64),
            matched_of_total(communicator.collectives),
            matched_of_total(communicator.messages),
        ];
        table.row(
            figures,
            &format!("{id:#018x}, {}", member_list(run, members.iter())),
        );
        for remark in remarks(run, communicator) {
            table.note(&format!("  {remark}"));
        }
    }
    table.more(all.len().saturating_sub(rows));
    table.render()
}

pub fn json(run: &Run, summary: &Summary) -> Value {
    let describe = |communicator: MatchedCommunicator| {
        let MatchedCommunicator {
            id,
            size,
            collectives,
            messages,
            ..
        } = communicator;
        let members = communicator.members.iter().map(|member| {
            let process = &run.processes[member.process.index()];
            json!({
                "rank": process.rank, "pid": process.pid, "rank_in_communicator": member.rank,
                "last_called": member.last_called, "last_finished": member.last_finished,
                "kernels": member.kernels, "kernel_ns": member.kernel_ns,
            })
        });
        let operations = communicator.operations.iter().map(|(operation, traffic)| {
            json!({"name": operation.name(), "calls": traffic.calls, "bytes": traffic.bytes})
        });
        json!({
            "id": format!("{id:#018x}"), "size": size,
            "collectives": collectives.total, "matched_collectives": collectives.matched,
            "messages": messages.total, "matched_messages": messages.matched,
            "conflicting": collectives.is_conflicting || messages.is_conflicting,
            "members": Value::from_iter(members), "operations": Value::from_iter(operations),
        })
    };
    summary
        .communicators(run)
        .into_iter()
        .map(describe)
        .collect()
}

//! The communicators of NCCL and RCCL in `kymo report --json`, and how their ranks' calls match.

use kymo_analysis::{MatchedCommunicator, Summary};
use kymo_store::Run;
use schemars::JsonSchema;
use serde::Serialize;

/// A group of GPUs that communicate.
#[derive(Serialize, JsonSchema)]
pub struct Communicator {
    /// The id that all its ranks share, in hexadecimal.
    id: String,
    /// How many ranks it has, recorded or not.
    size: Option<u32>,
    collectives: u64,
    /// The collectives that every recorded rank has called.
    matched_collectives: u64,
    messages: u64,
    /// The messages of which both ends were recorded.
    matched_messages: u64,
    /// Whether its ranks disagree on an operation, a size or a root.
    conflicting: bool,
    members: Vec<Member>,
    operations: Vec<Operation>,
}

#[derive(Serialize, JsonSchema)]
struct Member {
    /// The process's rank in the job.
    rank: Option<u32>,
    pid: u32,
    rank_in_communicator: Option<u32>,
    /// The number of the last collective that the process has called.
    last_called: u64,
    /// The number of the last collective whose kernel has ended.
    last_finished: u64,
    kernels: u64,
    kernel_ns: u64,
}

/// The calls of one kind, such as all-reduce, on all ranks together.
#[derive(Serialize, JsonSchema)]
struct Operation {
    name: &'static str,
    calls: u64,
    bytes: u64,
}

/// The communicators that have been used, the one with the most time in kernels first.
pub fn communicators(run: &Run, summary: &Summary) -> Vec<Communicator> {
    kymo_analysis::communicators(run, summary)
        .iter()
        .map(|communicator| describe(communicator, run))
        .collect()
}

fn describe(communicator: &MatchedCommunicator, run: &Run) -> Communicator {
    let members = communicator.members.iter().map(|member| {
        let process = &run.processes[member.process.index()];
        Member {
            rank: process.rank,
            pid: process.pid,
            rank_in_communicator: member.rank,
            last_called: member.last_called,
            last_finished: member.last_finished,
            kernels: member.kernels,
            kernel_ns: member.kernel_ns,
        }
    });
    let operations = communicator
        .operations
        .iter()
        .map(|(operation, traffic)| Operation {
            name: operation.name(),
            calls: traffic.calls,
            bytes: traffic.bytes,
        });
    Communicator {
        id: format!("{:#018x}", communicator.id),
        size: communicator.size,
        collectives: communicator.collectives.total,
        matched_collectives: communicator.collectives.matched,
        messages: communicator.messages.total,
        matched_messages: communicator.messages.matched,
        conflicting: communicator.is_conflicting(),
        members: members.collect(),
        operations: operations.collect(),
    }
}

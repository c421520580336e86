//! The *critical path* in `kymo report --json`: the chain of threads and GPU streams, each waiting for the one
//! before, that decides when the program ends.

use kymo_analysis::{Actor, Summary};
use kymo_store::{Process, Run};
use schemars::JsonSchema;
use serde::Serialize;

/// The chain of threads and GPU streams that decides when the program ends.
#[derive(Serialize, JsonSchema)]
pub struct CriticalPath<'a> {
    total_ns: u64,
    /// How often the path passes from one thread or stream to another.
    pub handovers: u64,
    /// Whether it was traced through an excerpt of the run, and scaled to the whole.
    pub estimated: bool,
    /// The path's time on each thread or stream, the longest first.
    pub legs: Vec<Leg<'a>>,
}

/// All of the critical path that lies on one thread or GPU stream.
#[derive(Default, Serialize, JsonSchema)]
pub struct Leg<'a> {
    pub name: String,
    /// The function that the thread mostly runs, if one stands out.
    function: Option<&'a str>,
    pub label: Option<&'a str>,
    pid: u32,
    rank: Option<u32>,
    tid: Option<u32>,
    device: Option<u32>,
    stream: Option<u32>,
    pub total_ns: u64,
    /// The part of the time in which the thread waited for something outside the program.
    pub waiting_ns: u64,
    /// The part of the time to which the path came by inferring who has ended a wait.
    pub inferred_ns: u64,
    /// The share of the whole path, in percent.
    pub share: f64,
}

impl<'a> CriticalPath<'a> {
    pub fn of(run: &'a Run, summary: &Summary, path: &kymo_analysis::CriticalPath) -> Self {
        let total_ns = path.total_ns();
        let legs = path.legs.iter().map(|leg| Leg {
            total_ns: leg.total_ns,
            waiting_ns: leg.waiting_ns,
            inferred_ns: leg.inferred_ns,
            share: 100.0 * leg.total_ns as f64 / total_ns as f64,
            ..describe(leg.actor, run, summary)
        });
        Self {
            total_ns,
            handovers: path.handovers,
            estimated: path.is_estimated,
            legs: legs.collect(),
        }
    }
}

/// A leg that names `actor`, and has no times yet.
fn describe<'a>(actor: Actor, run: &'a Run, summary: &Summary) -> Leg<'a> {
    let in_process = |name: String, process: &Process| Leg {
        name: match process.rank {
            Some(rank) => format!("{name} rank {rank}"),
            None => name,
        },
        pid: process.pid,
        rank: process.rank,
        ..Leg::default()
    };
    match actor {
        Actor::Stream(stream) => {
            let name = format!("GPU {} stream {}", stream.device, stream.number);
            Leg {
                device: Some(stream.device.0),
                stream: Some(stream.number),
                ..in_process(name, &run.processes[stream.process.index()])
            }
        }
        Actor::Thread(id) => {
            let thread = &run.threads[id.index()];
            let function = summary
                .profile
                .main_function(id, run)
                .map(|(function, _)| function);
            Leg {
                function: function.map(|function| run.plain(function)),
                label: function.map(|function| run.text(function)),
                tid: Some(thread.tid),
                ..in_process(
                    format!("{} {}", thread.name, thread.tid),
                    run.process_of(id),
                )
            }
        }
    }
}

//! The keys of `kymo report --json` that come from stack samples, from threads' waits and from counters.

use kymo_analysis::{Diagnosis, LineSamples, Summary};
use kymo_store::{Owner, Run, ThreadId};
use schemars::JsonSchema;
use serde::Serialize;

use super::identity::{Identity, Stack, stacks};

#[derive(Serialize, JsonSchema)]
pub struct Profile<'a> {
    samples: Samples<'a>,
    /// The samples in each binary and Python package itself.
    libraries: Vec<Library<'a>>,
    /// The samples on each line of the user's own code, with those in the libraries that it calls.
    own_lines: Vec<SampledLine<'a>>,
    waits: Waits<'a>,
    per_thread: Vec<Thread<'a>>,
    counters: Vec<Counter<'a>>,
}

/// Where threads ran. A sample's weight is the nanoseconds, or the events, that it stands for.
#[derive(Serialize, JsonSchema)]
struct Samples<'a> {
    /// How many samples there are.
    total: u64,
    /// How many lack their outer frames.
    truncated: u64,
    lost: u64,
    /// What caused the samples.
    event: &'a str,
    /// The weight of all samples.
    weight: u64,
    functions: Vec<SampledFunction<'a>>,
    lines: Vec<SampledLine<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct SampledFunction<'a> {
    #[serde(flatten)]
    identity: Identity<'a>,
    /// The samples in which the function itself was running.
    #[serde(rename = "self")]
    own: u64,
    /// The samples that have the function anywhere on their stack.
    total: u64,
    self_weight: u64,
    total_weight: u64,
}

#[derive(Serialize, JsonSchema)]
struct SampledLine<'a> {
    function: &'a str,
    label: &'a str,
    file: &'a str,
    line: u32,
    /// The samples in which the line itself was running.
    #[serde(rename = "self")]
    own: u64,
    self_weight: u64,
}

#[derive(Serialize, JsonSchema)]
struct Library<'a> {
    name: &'a str,
    samples: u64,
    weight: u64,
}

/// Where threads were blocked.
#[derive(Serialize, JsonSchema)]
struct Waits<'a> {
    total_ns: u64,
    /// The time of short waits that is shared out among their stacks by sampling.
    estimated_ns: u64,
    /// The time that has no stack.
    unknown_ns: u64,
    stacks: Vec<Stack<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct Thread<'a> {
    pid: u32,
    tid: u32,
    name: &'a str,
    running_ns: u64,
    /// The time in which the thread could have run, and had no CPU.
    preempted_ns: u64,
    blocked_ns: u64,
    samples: u64,
    /// Whether the program never waits for it, as for an idle pool or a progress thread.
    helper: bool,
    /// The thread's most sampled functions.
    functions: Vec<ThreadFunction<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct ThreadFunction<'a> {
    name: &'a str,
    label: &'a str,
    /// The thread's samples in which the function itself was running.
    #[serde(rename = "self")]
    own: u64,
}

/// One counter of a thread, a process, a GPU or the host. It has either a total or the three other figures.
#[derive(Serialize, JsonSchema)]
struct Counter<'a> {
    name: &'a str,
    unit: &'a str,
    pid: Option<u32>,
    tid: Option<u32>,
    /// An index into `devices`.
    device: Option<u32>,
    total: Option<f64>,
    min: Option<f64>,
    mean: Option<f64>,
    max: Option<f64>,
}

impl<'a> Profile<'a> {
    pub fn of(run: &'a Run, summary: &Summary, diagnosis: &Diagnosis) -> Self {
        let profile = &summary.profile;
        let waits = Waits {
            total_ns: profile.off_cpu.root().total + profile.unknown_wait_ns,
            estimated_ns: profile.estimated_wait_ns,
            unknown_ns: profile.unknown_wait_ns,
            stacks: stacks(&profile.off_cpu, run),
        };
        let libraries = summary
            .libraries(run)
            .into_iter()
            .map(|(name, samples)| Library {
                name,
                samples: samples.count,
                weight: samples.weight,
            });
        Self {
            libraries: libraries.collect(),
            own_lines: summary
                .own_lines()
                .into_iter()
                .map(|row| line(row, run))
                .collect(),
            samples: samples(run, profile),
            waits,
            per_thread: threads(run, profile, diagnosis),
            counters: counters(run, summary),
        }
    }
}

fn line(sampled: LineSamples, run: &Run) -> SampledLine<'_> {
    SampledLine {
        function: run.plain(sampled.function),
        label: run.text(sampled.function),
        file: run.text(sampled.file),
        line: sampled.line,
        own: sampled.samples.count,
        self_weight: sampled.samples.weight,
    }
}

fn samples<'a>(run: &'a Run, profile: &kymo_analysis::Profile) -> Samples<'a> {
    let functions = profile
        .functions()
        .into_iter()
        .map(|sampled| SampledFunction {
            identity: Identity::of(&run.names[sampled.function.index()], run),
            own: sampled.own.count,
            total: sampled.total.count,
            self_weight: sampled.own.weight,
            total_weight: sampled.total.weight,
        });
    let lines = profile.lines().into_iter().map(|row| line(row, run));
    Samples {
        total: profile.on_cpu.root().calls,
        truncated: profile.truncated,
        lost: run.totals.lost_samples,
        event: &run.sampling.event,
        weight: profile.on_cpu.root().total,
        functions: functions.collect(),
        lines: lines.collect(),
    }
}

fn threads<'a>(
    run: &'a Run,
    profile: &kymo_analysis::Profile,
    diagnosis: &Diagnosis,
) -> Vec<Thread<'a>> {
    let mut all = Vec::new();
    for (id, (thread, totals)) in ThreadId::enumerate(run.threads.iter().zip(&profile.threads)) {
        let functions = totals
            .functions
            .iter()
            .map(|&(name, samples)| ThreadFunction {
                name: run.plain(name),
                label: run.text(name),
                own: samples.count,
            });
        all.push(Thread {
            pid: run.processes[thread.process.index()].pid,
            tid: thread.tid,
            name: &thread.name,
            running_ns: totals.running_ns,
            preempted_ns: totals.preempted_ns,
            blocked_ns: totals.blocked_ns,
            samples: totals.samples.count,
            helper: diagnosis.is_helper(id),
            functions: functions.collect(),
        });
    }
    all
}

fn counters<'a>(run: &'a Run, summary: &Summary) -> Vec<Counter<'a>> {
    let mut all = Vec::new();
    for (&(id, owner), totals) in &summary.counters.totals {
        let (mut process, mut tid, mut device) = (None, None, None);
        match owner {
            Owner::Host(_) => {}
            Owner::Device(id) => device = Some(id.0),
            Owner::Process(id) => process = Some(id),
            Owner::Thread(id) => {
                (process, tid) = run
                    .threads
                    .get(id.index())
                    .map(|thread| (thread.process, thread.tid))
                    .unzip()
            }
        }
        let counter = &run.counters[id.index()];
        let if_level = |value: f64| (!counter.is_total).then_some(value);
        all.push(Counter {
            name: &counter.name,
            unit: &counter.unit,
            pid: process.map(|id| run.processes[id.index()].pid),
            tid,
            device,
            total: counter.is_total.then_some(totals.sum),
            min: if_level(totals.min),
            mean: if_level(totals.mean()),
            max: if_level(totals.max),
        });
    }
    all
}

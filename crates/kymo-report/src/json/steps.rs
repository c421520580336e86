//! The keys of `kymo report --json` about a program's steps, and about what could not be checked.

use kymo_analysis::{Diagnosis, Lack, StepPart, StepSource};
use kymo_store::Run;
use schemars::JsonSchema;
use serde::Serialize;

use crate::table::shortened;

/// The steps that a program repeats. The figures are of the steady ones, after the warm-up.
#[derive(Serialize, JsonSchema)]
pub struct Steps<'a> {
    /// How many there are, with the warm-up.
    count: u64,
    /// What they were told by: `range`, `optimizer`, `graphs`, `kernels`, `communication` or `samples`.
    source: &'static str,
    /// The name of that range.
    range: Option<&'a str>,
    /// How many slow steps come first.
    warm_up: u64,
    median_ns: u64,
    p99_ns: u64,
    slowest: Step,
    /// The start of the steady steps, from the start of the run.
    from_ns: u64,
    /// Their end.
    to_ns: u64,
    /// Whether the count is from samples, or the times are means of several steps.
    pub estimated: bool,
    /// Where the time of a step goes, the largest part first.
    pub parts: Vec<Part>,
}

#[derive(Serialize, JsonSchema)]
struct Step {
    /// Its number, from 1.
    number: u64,
    from_ns: u64,
    duration_ns: u64,
}

/// One thing on the critical path through a steady step.
#[derive(Serialize, JsonSchema)]
pub struct Part {
    pub name: String,
    /// Its share of a step, in percent.
    pub share: f64,
}

fn part_name(part: StepPart, run: &Run) -> String {
    match part {
        StepPart::Gpu => "the GPU".into(),
        StepPart::Communication => "communication".into(),
        StepPart::GarbageCollection => "garbage collection".into(),
        StepPart::Recording => "the recording".into(),
        StepPart::Code {
            function,
            library_call,
        } => {
            let function = shortened(run.text(function));
            match library_call {
                Some(call) => format!("{function} > {}", shortened(run.text(call))),
                None => function,
            }
        }
    }
}

impl<'a> Steps<'a> {
    pub fn of(run: &'a Run, diagnosis: &Diagnosis) -> Option<Self> {
        let steps = diagnosis.steps.as_ref()?;
        let (source, range) = match steps.source {
            StepSource::Range(name) => ("range", Some(run.text(name))),
            StepSource::Optimizer => ("optimizer", None),
            StepSource::Graphs => ("graphs", None),
            StepSource::Kernels => ("kernels", None),
            StepSource::Communication => ("communication", None),
            StepSource::Samples => ("samples", None),
        };
        let since_start = |time: kymo_store::Nanos| time.saturating_sub(run.start.time).0;
        let (slowest, steady) = (steps.slowest(), steps.steady_time());
        let parts = diagnosis.step_parts.iter().map(|&(part, share)| Part {
            name: part_name(part, run),
            share: 100.0 * share,
        });
        Some(Self {
            count: steps.count,
            source,
            range,
            warm_up: steps.warm_up(),
            median_ns: steps.median.0,
            p99_ns: steps.p99.0,
            slowest: Step {
                number: slowest.number,
                from_ns: since_start(slowest.time.from),
                duration_ns: slowest.duration.0,
            },
            from_ns: since_start(steady.from),
            to_ns: since_start(steady.to),
            estimated: steps.source == StepSource::Samples || steps.stride > 1,
            parts: parts.collect(),
        })
    }
}

/// Findings that could not be looked for.
#[derive(Serialize, JsonSchema)]
pub struct Unchecked {
    /// What the run lacks: `steps`, `samples`, `ranks` or `clocks`.
    lacks: &'static str,
    pub text: &'static str,
}

impl Unchecked {
    pub fn of(lack: Lack) -> Self {
        let (lacks, text) = match lack {
            Lack::Steps => (
                "steps",
                "slow steps and a slow set-up, as no steps were found. A named range marks them",
            ),
            Lack::Samples => (
                "samples",
                "waits between threads, pauses of Python and lines of code, as the run has no samples of time",
            ),
            Lack::Ranks => ("ranks", "waits for the ranks that the run lacks"),
            Lack::Clocks => (
                "clocks",
                "waits between ranks, as the clocks of their hosts could not be aligned",
            ),
        };
        Self { lacks, text }
    }
}

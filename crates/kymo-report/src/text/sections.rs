//! The sections of `kymo report`, in their order.

use kymo_analysis::{Diagnosis, Summary};
use kymo_store::Run;

use super::{causal, efficiency, findings, gpu, overview, parallel, profile, regions, steps};

/// How many rows a long and a short table have, unless the user says.
const LONG: usize = 15;
const SHORT: usize = 5;
const ALL_ROWS: usize = usize::MAX;

/// What the sections are made from.
struct Input<'a> {
    run: &'a Run,
    summary: &'a Summary,
    diagnosis: &'a Diagnosis,
    /// The rows of a long and of a short table.
    long: usize,
    short: usize,
}

/// A part of the report that `--section` can choose.
struct Section {
    name: &'static str,
    text: fn(&Input) -> String,
}

#[rustfmt::skip]
const SECTIONS: [Section; 19] = [
    Section { name: "overview", text: |own| overview::overview(own.run, Some(own.summary)) },
    Section { name: "steps", text: |own| steps::steps(own.run, own.summary, own.diagnosis) },
    Section { name: "findings", text: |own| {
        findings::findings(own.run, own.diagnosis, own.long) + &findings::unchecked(&own.diagnosis.lacks)
    } },
    Section { name: "critical-path", text: |own| findings::critical_path(own.run, own.summary, own.diagnosis, own.short) },
    Section { name: "repeats", text: |own| regions::repeated(own.run, own.summary, own.short) },
    Section { name: "causal", text: |own| causal::predictions(own.run, ALL_ROWS) },
    Section { name: "ranks", text: |own| [
        efficiency::tables(own.run, own.diagnosis.ranks.as_ref(), own.long),
        parallel::ranks(own.run, own.summary, own.long),
        parallel::sampled_functions(own.run, own.summary, own.long),
        parallel::open_calls(own.run, own.summary),
    ].concat() },
    Section { name: "processes", text: |own| overview::processes(own.run, own.long) },
    Section { name: "threads", text: |own| profile::threads(own.run, own.summary, own.diagnosis, own.long) },
    Section { name: "functions", text: |own| {
        profile::functions(own.run, &own.summary.profile, own.long) + &profile::trees(own.run, &own.summary.profile)
    } },
    Section { name: "libraries", text: |own| profile::libraries(own.run, own.summary, own.long) },
    Section { name: "lines", text: |own| profile::lines(own.run, own.summary, own.long) },
    Section { name: "waits", text: |own| {
        profile::waits(own.run, own.diagnosis, own.short) + &profile::wait_tree(own.run, &own.summary.profile)
    } },
    Section { name: "regions", text: |own| [
        regions::call_tree(own.run, own.summary),
        regions::top(own.run, own.summary, own.long),
        regions::unpatched(own.run),
        regions::coverage(own.run, own.long),
    ].concat() },
    Section { name: "gpu", text: |own| [
        gpu::time(own.run, own.summary),
        gpu::lists(own.run, own.summary, own.long).concat(),
        gpu::measured(own.run, own.summary, own.long).concat(),
        gpu::details(own.run, own.summary),
    ].concat() },
    Section { name: "messages", text: |own| [
        parallel::moved_data(own.run, own.summary, own.long),
        parallel::messages(own.run, own.summary, own.long),
        efficiency::message_sizes(own.summary),
    ].concat() },
    Section { name: "locks", text: |own| parallel::locks(own.run, own.summary, own.long) },
    Section { name: "counters", text: |own| profile::counters(own.run, own.summary, own.long) },
    Section { name: "gaps", text: |own| overview::gap_list(own.run, Some(own.summary), ALL_ROWS) },
];

/// The names that `--section` takes.
pub fn section_names() -> impl Iterator<Item = &'static str> {
    SECTIONS.iter().map(|section| section.name)
}

/// What the user has chosen to see.
#[derive(Default)]
pub struct Choice {
    /// The names of the sections. None stands for all.
    pub sections: Vec<String>,
    /// The rows of each table.
    pub top: Option<usize>,
}

/// The text of `kymo report`.
pub fn full(run: &Run, summary: &Summary, choice: &Choice) -> String {
    let input = Input {
        run,
        summary,
        diagnosis: &Diagnosis::of(run, summary),
        long: choice.top.unwrap_or(LONG),
        short: choice.top.unwrap_or(SHORT),
    };
    let mut text = String::new();
    for Section { name, text: make } in SECTIONS {
        let is_named = choice.sections.iter().any(|chosen| chosen == name);
        if is_named || choice.sections.is_empty() {
            let section = make(&input);
            if is_named && section.is_empty() {
                text += &format!("\nThe run has nothing for the section {name}.\n");
            }
            text += &section;
        }
    }
    text.trim_start_matches('\n').into()
}

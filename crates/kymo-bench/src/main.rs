//! Kymo's benchmark: measures the profiler beside its peers and the hardware's limits.
//!
//! `scripts/bench` builds and runs it. Each *section* measures one subject, and gives some rows of
//! a Markdown table. The arguments name the sections to run; without any, all run that need no
//! GPU. `docs/performance.md` has the results.

mod accuracy;
mod bare_insert;
mod budget;
mod causal;
mod collective;
mod diff_noise;
mod diff_planted;
mod exam;
mod findings;
mod gpu;
mod importing;
mod json;
mod memory;
mod mpi;
mod python;
mod refusals;
mod renumbering;
mod rewriting;
mod rounds;
mod row;
mod runtimes;
mod sampling;
mod start_up;
mod switching;
mod tracing;
mod viewer;
mod workbench;

use anyhow::{Result, bail};
use row::Row;
use workbench::Workbench;

/// Measures one subject in a fresh scratch folder.
type Section = fn(&Workbench) -> Result<Vec<Row>>;

/// The sections that run by default, with their names. The ones that measure memory are first, as
/// a child's peak starts from its parent's.
const SECTIONS: [(&str, Section); 22] = [
    ("memory", memory::measure),
    ("import", importing::measure),
    ("ranks", runtimes::many_parts),
    ("tracing", tracing::recording),
    ("reading", tracing::reading),
    ("sampling", sampling::measure),
    ("accuracy", accuracy::shares::measure),
    ("loops", accuracy::loops::measure),
    ("switching", switching::measure),
    ("start-up", start_up::measure),
    ("rewriting", rewriting::measure),
    ("budget", budget::measure),
    ("runtimes", runtimes::calls),
    ("python", python::measure),
    ("collective", collective::measure),
    ("causal", causal::measure),
    ("exam", exam::measure),
    ("diff-planted", diff_planted::measure),
    ("diff-identical", diff_noise::identical),
    ("diff-slower", diff_noise::slower),
    ("viewer", viewer::measure),
    ("refusals", refusals::measure),
];

/// The sections that need a GPU, and run only when they are named.
const GPU_SECTIONS: [(&str, Section); 12] = [
    ("gpu-launches", gpu::cuda_tracing::launches),
    ("gpu-training", gpu::cuda_tracing::training),
    ("gpu-agreement", gpu::cuda_tracing::agreement),
    ("gpu-python", gpu::cuda_tracing::python),
    ("gpu-hazards", gpu::hazards::measure),
    ("gpu-dispatch-counters", gpu::counters::dispatches),
    ("gpu-device-counters", gpu::counters::devices),
    ("gpu-pc-sampling", gpu::counters::instructions),
    ("gpu-findings", findings::of_gpus),
    ("gpu-collective", gpu::collective_speed::speed),
    ("gpu-collective-bytes", gpu::collective_checks::bytes),
    ("gpu-collective-faults", gpu::collective_checks::faults),
];

fn section_named(wanted: &str) -> Result<Section> {
    let mut names = Vec::new();
    for (name, section) in SECTIONS.into_iter().chain(GPU_SECTIONS) {
        if name == wanted {
            return Ok(section);
        }
        names.push(name);
    }
    bail!(
        "there is no section {wanted:?}. Choose from: {}",
        names.join(", ")
    )
}

fn main() -> Result<()> {
    let mut chosen = Vec::new();
    for name in std::env::args().skip(1) {
        chosen.push(section_named(&name)?);
    }
    if chosen.is_empty() {
        chosen.extend(SECTIONS.map(|(_, section)| section));
    }
    println!("{}", row::HEADING);
    for section in chosen {
        for row in section(&Workbench::new()?)? {
            println!("{row}");
        }
    }
    Ok(())
}

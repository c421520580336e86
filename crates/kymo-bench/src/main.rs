//! Measures Kymo beside its peers and the hardware's limits. `scripts/bench` runs it.
//!
//! Times drift on a shared machine, so the things compared take turns over several rounds.

mod accuracy;
mod bare_insert;
mod budget;
mod causal;
mod collective;
mod diff_noise;
mod findings;
mod gpu;
mod gpu_collective;
mod gpu_collective_checks;
mod gpu_counters;
mod gpu_hazards;
mod importing;
mod memory;
mod python;
mod refusals;
mod renumbering;
mod rewriting;
mod row;
mod runtimes;
mod sampling;
mod start_up;
mod switching;
mod tracing;
mod viewer;
mod workbench;

use anyhow::{Context, Result};
use row::Row;
use workbench::Workbench;

type Section = fn(&Workbench) -> Result<Vec<Row>>;

/// Those that measure memory are first, as a child's peak starts from its parent's.
const SECTIONS: [(&str, Section); 21] = [
    ("memory", memory::measure),
    ("import", importing::measure),
    ("ranks", runtimes::many_parts),
    ("tracing", tracing::recording),
    ("reading", tracing::reading),
    ("sampling", sampling::measure),
    ("accuracy", accuracy::measure),
    ("loops", accuracy::loops::measure),
    ("switching", switching::measure),
    ("start-up", start_up::measure),
    ("rewriting", rewriting::measure),
    ("budget", budget::measure),
    ("runtimes", runtimes::calls),
    ("python", python::measure),
    ("collective", collective::measure),
    ("causal", causal::measure),
    ("findings", findings::measure),
    ("diff-identical", diff_noise::identical),
    ("diff-slower", diff_noise::slower),
    ("viewer", viewer::measure),
    ("refusals", refusals::measure),
];

/// These need a GPU, and run only when they are named.
const GPU_SECTIONS: [(&str, Section); 12] = [
    ("gpu-launches", gpu::launches),
    ("gpu-training", gpu::training),
    ("gpu-agreement", gpu::agreement),
    ("gpu-python", gpu::python),
    ("gpu-hazards", gpu_hazards::measure),
    ("gpu-dispatch-counters", gpu_counters::dispatches),
    ("gpu-device-counters", gpu_counters::devices),
    ("gpu-pc-sampling", gpu_counters::instructions),
    ("gpu-findings", findings::of_gpus),
    ("gpu-collective", gpu_collective::speed),
    ("gpu-collective-bytes", gpu_collective_checks::bytes),
    ("gpu-collective-faults", gpu_collective_checks::faults),
];

fn main() -> Result<()> {
    let all = [&SECTIONS[..], &GPU_SECTIONS].concat();
    let find = |word: String| {
        all.iter()
            .copied()
            .find(|(name, _)| *name == word)
            .with_context(|| {
                format!(
                    "there is no section {word:?}. Choose from: {}",
                    Vec::from_iter(all.iter().map(|it| it.0)).join(", ")
                )
            })
    };
    let chosen = std::env::args()
        .skip(1)
        .map(find)
        .collect::<Result<Vec<_>>>()?;
    println!("{}", row::HEADING);
    for (_, measure) in if chosen.is_empty() {
        SECTIONS.into()
    } else {
        chosen
    } {
        measure(&Workbench::new()?)?
            .iter()
            .for_each(|row| println!("{row}"));
    }
    Ok(())
}

//! Measures Kymo beside its peers and the hardware's limits. `scripts/bench` runs it.
//!
//! Times drift on a shared machine, so the things compared take turns over several rounds.

mod bare_insert;
mod budget;
mod memory;
mod rewriting;
mod row;
mod sampling;
mod start_up;
mod tracing;
mod workbench;

use anyhow::{Result, bail};
use row::Row;
use workbench::Workbench;

type Section = fn(&Workbench) -> Result<Vec<Row>>;

/// `memory` is first, as a child's peak starts from its parent's.
const SECTIONS: [(&str, Section); 7] = [
    ("memory", memory::measure),
    ("tracing", tracing::recording),
    ("reading", tracing::reading),
    ("sampling", sampling::measure),
    ("start-up", start_up::measure),
    ("rewriting", rewriting::measure),
    ("budget", budget::measure),
];

fn main() -> Result<()> {
    let chosen: Vec<_> = std::env::args().skip(1).collect();
    let names = SECTIONS.map(|(name, _)| name);
    if let Some(unknown) = chosen.iter().find(|it| !names.contains(&it.as_str())) {
        bail!("there is no section {unknown:?}. Choose from: {}", names.join(", "));
    }
    println!("{}", row::HEADING);
    for (name, measure) in SECTIONS {
        if chosen.is_empty() || chosen.iter().any(|it| it == name) {
            measure(&Workbench::new()?)?.iter().for_each(|row| println!("{row}"));
        }
    }
    Ok(())
}

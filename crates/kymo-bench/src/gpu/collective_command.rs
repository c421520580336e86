//! Runs `kymo collective` on one GPU, for the sections that time it and that check it.
//!
//! That command has its own Broadcast and AllGather. Each has several algorithms, called *tiers*,
//! and picks one by the size of the message.

use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::workbench::Workbench;

/// The name of each collective, and the names of its tiers.
pub const TIERS: [(&str, &[&str]); 2] = [
    ("broadcast", &["ll", "direct", "flat", "scatter", "ring"]),
    ("allgather", &["direct", "flat"]),
];

/// Prepares `kymo collective` with the arguments in `line`. It runs on the first GPU, writes its
/// results to `out.json`, and has only the tuned thresholds that are in the scratch folder.
pub fn command(bench: &Workbench, line: &str) -> Result<Command> {
    let mut command = bench.command(
        &format!("kymo collective {line} --transport cuda -J out.json"),
        &[],
    )?;
    let visible = std::env::var("CUDA_VISIBLE_DEVICES").unwrap_or("0".into());
    command.env(
        "CUDA_VISIBLE_DEVICES",
        visible.split(',').next().unwrap_or_default(),
    );
    Ok(command)
}

/// Reads the results of the last command, with a row for each size and cycle.
pub fn rows_written(bench: &Workbench) -> Result<Vec<Value>> {
    let json: Value = serde_json::from_str(&bench.text("out.json")?)?;
    json["results"]
        .as_array()
        .cloned()
        .context("there are no results")
}

/// Joins sizes with commas, as `--sizes` takes them.
pub fn size_list(sizes: impl IntoIterator<Item = u64>) -> String {
    let sizes: Vec<_> = sizes.into_iter().map(|size| size.to_string()).collect();
    sizes.join(",")
}

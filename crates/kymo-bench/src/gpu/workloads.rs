//! Builds and runs the CUDA workloads that the GPU sections share.

use anyhow::{Context, Result};

use crate::rounds::{column, median, repeat};
use crate::workbench::{Workbench, repository};

/// Records GPU work into `run`, without CPU samples.
pub const UNSAMPLED: &str = "kymo run --force -o run --no-sample --";
/// Records into `run` with the default settings.
pub const DEFAULTS: &str = "kymo run --force -o run --";

/// Compiles the file `source` of `workloads/` with nvcc. `flags` name the output.
pub fn compile_cuda(bench: &Workbench, source: &str, flags: &str) -> Result<()> {
    let source = repository(&format!("workloads/{source}"));
    bench.run(&format!("nvcc -O2 -arch=native {flags}"), &[&source])?;
    Ok(())
}

/// Returns the figure that the last command printed after `key`.
pub fn printed(bench: &Workbench, key: &str) -> Result<f64> {
    let output = bench.text("stdout")?;
    let value = output
        .split_once(key)
        .and_then(|(_, rest)| rest.split_whitespace().next())
        .with_context(|| format!("the workload gave no {key}"))?;
    Ok(value.parse()?)
}

/// What each of `N` tools adds to a workload's figure.
pub struct Overheads<const N: usize> {
    /// The median figure without any tool.
    pub alone: f64,
    /// By how much the median with each tool exceeds that.
    pub added: [f64; N],
}

/// Measures a workload alone and under each of `tools`, in turns. `measure` is given the words to
/// put before the workload's command. Each round's figures go to standard error.
pub fn overheads<const N: usize>(
    rounds: usize,
    tools: [&str; N],
    mut measure: impl FnMut(&str) -> Result<f64>,
) -> Result<Overheads<N>> {
    let rounds = repeat(rounds, || {
        let mut figures = vec![measure("env")?];
        for tool in tools {
            figures.push(measure(tool)?);
        }
        eprintln!("{figures:?}");
        Ok(figures)
    })?;
    let alone = median(column(&rounds, 0));
    let added = std::array::from_fn(|tool| median(column(&rounds, tool + 1)) - alone);
    Ok(Overheads { alone, added })
}

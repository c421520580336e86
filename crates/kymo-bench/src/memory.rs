//! The section `memory`: whether memory stays flat, and time linear, as a recording grows.
//!
//! Recording, reporting and exporting are each measured on `fib` with two arguments, of which the
//! second makes about ten times the calls.

use anyhow::Result;

use crate::rounds::best;
use crate::row::Row;
use crate::tracing::FIB_FLAGS;
use crate::workbench::Workbench;

/// One size of the workload.
#[derive(Clone, Copy)]
struct Fib {
    argument: u32,
    calls: u64,
}

const fn fib(argument: u32, calls: u64) -> Fib {
    Fib { argument, calls }
}

const SMALL: Fib = fib(28, 1_028_457);
const MEDIUM: Fib = fib(33, 11_405_773);
const LARGE: Fib = fib(38, 126_491_971);
/// Sizes that both last until the sampler has read libc's debug information, which it does once.
const SAMPLED: [Fib; 2] = [fib(36, 48_315_633), fib(41, 535_828_591)];

/// A command to measure. Later steps read the recordings that earlier ones have made.
struct Step {
    name: &'static str,
    /// The command line, with `N` for the argument of `fib`.
    line: &'static str,
    /// The sizes that it is run on, of which the last two are compared.
    sizes: &'static [Fib],
}

const STEPS: [Step; 5] = [
    Step {
        name: "recorder",
        line: "kymo run --functions --force -o N.kymo -- ./fib N",
        sizes: &SAMPLED,
    },
    Step {
        name: "recorder, `--no-sample`",
        line: "kymo run --functions --no-sample --force -o N.kymo -- ./fib N",
        sizes: &[SMALL, MEDIUM, LARGE],
    },
    Step {
        name: "report",
        line: "kymo report N.kymo",
        sizes: &[MEDIUM, LARGE],
    },
    Step {
        name: "Perfetto export",
        line: "kymo export N.kymo -o exported --format perfetto",
        sizes: &[MEDIUM, LARGE],
    },
    // The large size would make a database of 15 GB.
    Step {
        name: "rocpd export",
        line: "kymo export N.kymo -o exported --format rocpd",
        sizes: &[SMALL, MEDIUM],
    },
];

/// What one step took on one size.
struct StepCost {
    argument: u32,
    seconds_per_call: f64,
    peak_megabytes: f64,
}

/// Measures each step's peak memory on two sizes, and how its time grows between them.
pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    bench.compile("fib", FIB_FLAGS)?;
    let mut rows = Vec::new();
    for step in STEPS {
        let mut costs = Vec::new();
        for size in step.sizes {
            costs.push(step_cost(bench, step.line, *size)?);
        }
        let small = &costs[costs.len() - 2];
        let large = &costs[costs.len() - 1];
        for cost in [small, large] {
            let measure = format!("Memory, `fib({})`: {}", cost.argument, step.name);
            rows.push(Row::new(&measure, cost.peak_megabytes, "MB").at_most(150.0));
        }
        let growth = 10.0 * large.seconds_per_call / small.seconds_per_call;
        rows.push(Row::new("Its time for ten times the calls", growth, "times").at_most(12.0));
    }
    Ok(rows)
}

fn step_cost(bench: &Workbench, line: &str, Fib { argument, calls }: Fib) -> Result<StepCost> {
    let [seconds_per_call, peak_megabytes] = best(2, || {
        bench.remove("exported")?;
        let cost = bench.run(&line.replace('N', &argument.to_string()), &[])?;
        Ok([cost.seconds / calls as f64, cost.peak_megabytes])
    })?;
    bench.ensure_calls(&format!("{argument}.kymo"), "fib", calls)?;
    Ok(StepCost {
        argument,
        seconds_per_call,
        peak_megabytes,
    })
}

//! Peak resident memory and time, for a run and for one about ten times its size.

use anyhow::Result;

use crate::row::Row;
use crate::tracing::FIB_FLAGS;
use crate::workbench::{Workbench, best};

const CALLS: [(u32, u64); 3] = [(28, 1_028_457), (33, 11_405_773), (38, 126_491_971)];
/// Both last until the sampler has read libc's debug information, which it does once.
const LONG_CALLS: [(u32, u64); 2] = [(36, 48_315_633), (41, 535_828_591)];

pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    bench.compile("fib", FIB_FLAGS)?;
    let mut rows = Vec::new();
    // All of `fib(38)` would make a database of 15 GB.
    for (step, line, sizes) in [
        (
            "recorder",
            "kymo run --functions --force -o N.kymo -- ./fib N",
            &LONG_CALLS[..],
        ),
        (
            "recorder, `--no-sample`",
            "kymo run --functions --no-sample --force -o N.kymo -- ./fib N",
            &CALLS[..],
        ),
        ("report", "kymo report N.kymo", &CALLS[1..]),
        (
            "Perfetto export",
            "kymo export N.kymo -o exported --format perfetto",
            &CALLS[1..],
        ),
        (
            "rocpd export",
            "kymo export N.kymo -o exported --format rocpd",
            &CALLS[..2],
        ),
    ] {
        let cost = |&(argument, calls): &(u32, u64)| {
            let figures = best(2, || {
                bench.remove("exported")?;
                let cost = bench.run(&line.replace('N', &argument.to_string()), &[])?;
                Ok([cost.seconds / calls as f64, cost.peak_megabytes])
            })?;
            bench.ensure_calls(&format!("{argument}.kymo"), "fib", calls)?;
            Ok((argument, figures))
        };
        let costs = sizes.iter().map(cost).collect::<Result<Vec<_>>>()?;
        let [small, large] = [2, 1].map(|it| costs[costs.len() - it]);
        for (argument, [_, peak]) in [small, large] {
            rows.push(
                Row::new(&format!("Memory, `fib({argument})`: {step}"), peak, "MB").at_most(150.0),
            );
        }
        let growth = 10.0 * large.1[0] / small.1[0];
        rows.push(Row::new("Its time for ten times the calls", growth, "times").at_most(12.0));
    }
    Ok(rows)
}

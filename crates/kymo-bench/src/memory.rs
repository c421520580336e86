//! Peak resident memory, for a run and for one ten times its size.

use anyhow::Result;

use crate::row::Row;
use crate::tracing::FIB_FLAGS;
use crate::workbench::Workbench;

pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    bench.compile("fib", FIB_FLAGS)?;
    let mut rows = Vec::new();
    // All of `fib(38)` would make a database of 15 GB.
    let sizes: [(_, _, &[&str]); 2] =
        [("33", 11_405_773, &[]), ("38", 126_491_971, &["--from", "2", "--to", "2.5"])];
    for (argument, calls, window) in sizes {
        let export = "kymo export fib.kymo -o exported --force --format";
        let steps = [
            ("recorder", "kymo run --functions --force -o fib.kymo -- ./fib", vec![argument]),
            ("report", "kymo report fib.kymo", vec![]),
            ("Perfetto export", export, vec!["perfetto"]),
            ("rocpd export", export, [&["rocpd"], window].concat()),
        ];
        for (step, line, more) in steps {
            let peak = bench.run(line, &more)?.peak_megabytes;
            rows.push(
                Row::new(&format!("Memory, `fib({argument})`: {step}"), peak, "MB").at_most(150.0),
            );
        }
        bench.ensure_calls("fib.kymo", "fib", calls)?;
    }
    Ok(rows)
}

//! The section `python`: what tracing Python's calls costs beside cProfile and VizTracer, and how
//! true and how cheap the Python frames in sampled stacks are.

use std::path::Path;

use anyhow::Result;

use crate::rounds::{best, repeat, slowdowns};
use crate::row::Row;
use crate::workbench::{Workbench, repository};

/// How many calls of `fib` the script `calls.py` makes.
const CALLS: u64 = 1_664_079;

/// Measures tracing on two versions of Python, and sampling on the later one.
pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    for name in ["calls.py", "numeric.py"] {
        std::fs::copy(repository(&format!("workloads/{name}")), bench.path(name))?;
    }
    let mut rows = Vec::new();
    for version in ["3.11", "3.14"] {
        // `scripts/bench` installs these, with VizTracer and NumPy.
        let folder = repository(&format!("target/tools/pythons/{version}/bin"));
        std::os::unix::fs::symlink(Path::new(&folder), bench.path(version))?;
        rows.extend(tracing(bench, version)?);
    }
    rows.extend(sampling(bench)?);
    Ok(rows)
}

fn tracing(bench: &Workbench, version: &str) -> Result<[Row; 2]> {
    let script = format!("{version}/python calls.py");
    let traced = format!("kymo run -o run --force --python {script}");
    let [alone, own, peer, whole] = best(9, || {
        let alone = bench.inner_seconds(&script)?;
        let peer =
            bench.inner_seconds(&format!("{version}/python -m cProfile -o profile calls.py"))?;
        let own = bench.inner_seconds(&traced)?;
        let whole = bench.seconds(&traced)?;
        bench.ensure_calls("run", "fib", CALLS)?;
        Ok([alone, own, peer, whole])
    })?;
    // By default VizTracer would keep only the last million calls.
    let viztracer = format!("{version}/python -m viztracer --tracer_entries 2000000 calls.py");
    let [other] = best(2, || Ok([bench.seconds(&viztracer)?]))?;
    bench.remove("result.json")?;
    let added = |seconds: f64| (seconds - alone) * 1e9 / CALLS as f64;
    Ok([
        Row::new(
            &format!("Time added to a call, Python {version}"),
            added(own),
            "ns",
        )
        .within_peer("cProfile", added(peer), 0.6),
        Row::new(&format!("The whole command, Python {version}"), whole, "s").within_peer(
            "VizTracer",
            other,
            0.05,
        ),
    ])
}

fn sampling(bench: &Workbench) -> Result<[Row; 2]> {
    let script = "3.14/python numeric.py";
    bench.run(&format!("kymo run -o run --force {script} 2000"), &[])?;
    bench.run("kymo export run --format folded -o folded", &[])?;
    let right = percent_with_right_callers(&bench.text("folded")?)?;

    let wrappers = [
        "",
        "kymo run -o run --force ",
        "kymo run -o run --force --native-stacks ",
    ];
    let seconds = |wrapper| bench.inner_seconds(&format!("{wrapper}{script} 150"));
    let rounds = repeat(41, || wrappers.into_iter().map(seconds).collect())?;
    let [mixed, native] = slowdowns(&rounds);
    Ok([
        Row::new("Samples in NumPy with the right Python callers", right, "%").at_least(95.0),
        Row::new("Slowdown, sampling that", mixed, "%")
            .limit("native stacks alone", native)
            .at_most(3.0),
    ])
}

/// Returns the share of the samples in two of NumPy's native functions whose stacks show the Python
/// functions that really call them. `folded` has a stack and its count on each line.
fn percent_with_right_callers(folded: &str) -> Result<f64> {
    let mut right = 0.0;
    let mut all = 0.0;
    for (stack, count) in folded.lines().filter_map(|line| line.rsplit_once(' ')) {
        for (native, caller) in [("dgemm", "linear"), ("DOUBLE_sin", "activate")] {
            if !stack.contains(native) {
                continue;
            }
            let count: f64 = count.parse()?;
            all += count;
            if without_labels(stack).contains(&format!(";<module>;main;step;{caller};")) {
                right += count;
            }
        }
    }
    Ok(100.0 * right / all)
}

/// Returns a folded stack without the labels, such as ` [train.py]`, that tell namesakes apart.
fn without_labels(stack: &str) -> String {
    let frames = stack
        .split(';')
        .map(|frame| frame.split(" [").next().unwrap_or(frame));
    Vec::from_iter(frames).join(";")
}

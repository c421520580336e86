//! What tracing Python's calls costs, and how true and how cheap its sampled frames are.

use std::path::Path;

use anyhow::Result;

use crate::row::Row;
use crate::workbench::{Workbench, best, repository, slowdowns};

const CALLS: u64 = 1_664_079;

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
        let figures = [
            alone,
            bench.inner_seconds(&traced)?,
            peer,
            bench.seconds(&traced)?,
        ];
        bench.ensure_calls("run", "fib", CALLS).map(|()| figures)
    })?;
    // By default it would keep only the last million calls.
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
    let (folded, mut counts) = (bench.text("folded")?, [0.0; 2]);
    for (stack, count) in folded.lines().filter_map(|it| it.rsplit_once(' ')) {
        for (native, caller) in [("dgemm", "linear"), ("DOUBLE_sin", "activate")] {
            let is_right =
                without_labels(stack).contains(&format!(";<module>;main;step;{caller};"));
            counts[usize::from(is_right)] += if stack.contains(native) {
                count.parse()?
            } else {
                0.0
            };
        }
    }
    let commands = [
        "",
        "kymo run -o run --force ",
        "kymo run -o run --force --native-stacks ",
    ];
    let round = |_| {
        commands
            .iter()
            .map(|it| bench.inner_seconds(&format!("{it}{script} 150")))
            .collect()
    };
    let [mixed, native] = slowdowns(&(0..41).map(round).collect::<Result<Vec<_>>>()?);
    let right = 100.0 * counts[1] / (counts[0] + counts[1]);
    Ok([
        Row::new("Samples in NumPy with the right Python callers", right, "%").at_least(95.0),
        Row::new("Slowdown, sampling that", mixed, "%")
            .limit("native stacks alone", native)
            .at_most(3.0),
    ])
}

/// A folded stack without the labels, such as ` [train.py]`, that tell namesakes apart.
fn without_labels(stack: &str) -> String {
    let frames = stack
        .split(';')
        .map(|frame| frame.split(" [").next().unwrap_or(frame));
    Vec::from_iter(frames).join(";")
}

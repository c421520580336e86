//! `kymo instrument` on a very large library, and what a rewritten or paused program pays.

use anyhow::{Context, Result, ensure};

use crate::row::Row;
use crate::tracing::FIB_FLAGS;
use crate::workbench::{Workbench, best, repository, slowdowns};

const ROUNDS: usize = 101;

pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    let mut rows = large_library(bench)?;
    // It does nothing but call, so any cost of a patch would show.
    bench.compile("fib", FIB_FLAGS)?;
    bench.seconds("kymo instrument fib -o fib.inst")?;
    let commands = [
        "./fib",
        "./fib.inst",
        "kymo run -o run --force --start-paused -- ./fib.inst",
    ];
    let round = |_| {
        commands
            .iter()
            .map(|it| bench.inner_seconds(&format!("{it} 39")))
            .collect()
    };
    let [rewritten, paused] = slowdowns(&(0..ROUNDS).map(round).collect::<Result<Vec<_>>>()?);
    rows.push(Row::new("Slowdown, rewritten and without Kymo", rewritten, "%").at_most(1.0));
    rows.push(Row::new("Slowdown, rewritten and with `--start-paused`", paused, "%").at_most(1.0));
    Ok(rows)
}

/// rustc's own LLVM. Its figures count only if rustc then compiles as before, and is recorded.
fn large_library(bench: &Workbench) -> Result<Vec<Row>> {
    bench.run("rustc --print sysroot", &[])?;
    let root = std::path::PathBuf::from(bench.text("stdout")?.trim());
    let files = std::fs::read_dir(root.join("lib"))?.flatten();
    let library = files
        .map(|it| it.file_name())
        .find(|it| it.to_string_lossy().starts_with("libLLVM.so"));
    let name = library
        .context("this rustc has no libLLVM of its own")?
        .to_string_lossy()
        .into_owned();
    let path = root.join("lib").join(&name);
    let rewrite = |flags: &str| {
        bench.remove(&name)?;
        anyhow::Ok(
            bench
                .run(
                    &format!("kymo instrument -o {name} {flags}"),
                    &[&path.to_string_lossy()],
                )?
                .seconds,
        )
    };
    let [one, all] = best(3, || {
        Ok([
            rewrite("--functions=^LLVMContextCreate$")?,
            rewrite("--functions")?,
        ])
    })?;

    let (rustc, source) = (
        root.join("bin/rustc"),
        repository("crates/kymo/tests/programs/panics.rs"),
    );
    let compile = |prefix: &str| {
        bench.run(
            prefix,
            &[
                &rustc.to_string_lossy(),
                "--edition=2024",
                "-O",
                "--emit=asm=-",
                &source,
            ],
        )?;
        bench.text("stdout")
    };
    let is_same = compile("env")? == compile("kymo run -o run -- env LD_LIBRARY_PATH=.")?;
    let report = bench.report("run")?;
    let regions = report["regions"].as_array().map_or(0, Vec::len);
    ensure!(
        is_same && regions > 1000,
        "the rewritten library did not work"
    );
    let (size, functions) = (
        path.metadata()?.len() / 1_000_000,
        &report["functions"]["exact"],
    );
    Ok(vec![
        Row::new(
            &format!("Rewriting libLLVM, {size} MB: {functions} functions"),
            all,
            "s",
        )
        .at_most(10.0),
        Row::new("Rewriting libLLVM: one function", one, "s").at_most(2.0),
    ])
}

//! The section `rewriting`: how long `kymo instrument` takes to write a traceable copy of a very
//! large library, and what such a copy of a program pays while nothing is recorded.

use anyhow::{Context, Result, ensure};

use crate::json::list;
use crate::rounds::{best, repeat, slowdowns};
use crate::row::Row;
use crate::tracing::FIB_FLAGS;
use crate::workbench::{Workbench, repository};

const ROUNDS: usize = 101;

/// Measures the rewriting of LLVM, and the slowdown of a rewritten `fib`.
pub fn measure(bench: &Workbench) -> Result<Vec<Row>> {
    let mut rows = large_library(bench)?;
    // `fib` does nothing but call, so any cost of a patch would show.
    bench.compile("fib", FIB_FLAGS)?;
    bench.seconds("kymo instrument fib -o fib.inst")?;
    let commands = [
        "./fib",
        "./fib.inst",
        "kymo run -o run --force --start-paused -- ./fib.inst",
    ];
    let seconds = |command| bench.inner_seconds(&format!("{command} 39"));
    let rounds = repeat(ROUNDS, || commands.into_iter().map(seconds).collect())?;
    let [rewritten, paused] = slowdowns(&rounds);
    rows.push(Row::new("Slowdown, rewritten and without Kymo", rewritten, "%").at_most(1.0));
    rows.push(Row::new("Slowdown, rewritten and with `--start-paused`", paused, "%").at_most(1.0));
    Ok(rows)
}

/// Rewrites rustc's own LLVM. The figures count only if rustc then compiles as before, and its
/// calls are recorded.
fn large_library(bench: &Workbench) -> Result<Vec<Row>> {
    bench.run("rustc --print sysroot", &[])?;
    let root = std::path::PathBuf::from(bench.text("stdout")?.trim());
    let name = std::fs::read_dir(root.join("lib"))?
        .flatten()
        .map(|file| file.file_name().to_string_lossy().into_owned())
        .find(|name| name.starts_with("libLLVM.so"))
        .context("this rustc has no libLLVM of its own")?;
    let path = root.join("lib").join(&name);
    let rewrite = |flags: &str| {
        bench.remove(&name)?;
        let line = format!("kymo instrument -o {name} {flags}");
        anyhow::Ok(bench.run(&line, &[&path.to_string_lossy()])?.seconds)
    };
    let [one, all] = best(3, || {
        Ok([
            rewrite("--functions=^LLVMContextCreate$")?,
            rewrite("--functions")?,
        ])
    })?;

    let rustc = root.join("bin/rustc");
    let source = repository("crates/kymo/tests/programs/panics.rs");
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
    let regions = list(&report, "regions").count();
    ensure!(
        is_same && regions > 1000,
        "the rewritten library did not work"
    );
    let size = path.metadata()?.len() / 1_000_000;
    let functions = &report["functions"]["exact"];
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

//! Large real programs, with every function traced.

use crate::support::{Folder, Recorded, repository, text, tool};

fn assert_nearly_all_exact(recorded: &Recorded, at_least: u64) {
    let functions = &recorded.report["functions"];
    let [exact, estimated, skipped] =
        ["exact", "estimated", "skipped"].map(|it| functions[it].as_u64().unwrap());
    assert!(
        exact >= at_least && exact * 100 >= (exact + estimated + skipped) * 98,
        "{functions}"
    );
    assert_eq!(recorded.report["lost_events"], 0);
    recorded.assert_no_gap("no matching entry");
}

fn check_sqlite(folder: &Folder, options: &[&str], shell: &str) {
    let script = format!(".read {}", repository("workloads/queries.sql"));
    let recorded = folder.record_unchanged(options, &[shell, ":memory:", &script]);
    assert!(text(&recorded.output.stdout).ends_with("KYMO\nok\n"));
    assert_nearly_all_exact(&recorded, 1500);
    assert!(recorded.list("regions").len() > 500 && recorded.nesting().depth < 100);
}

#[test]
fn the_sqlite_shell() {
    let folder = Folder::new();
    check_sqlite(&folder, &["--functions"], &tool("sqlite3"));
    folder.instrument(&tool("sqlite3"), "sqlite3", &[]);
    check_sqlite(&folder, &[], "./sqlite3");
    check_sqlite(
        &folder,
        &["--loops", "--coverage", "block"],
        &tool("sqlite3"),
    );
    folder.recorded().assert_counts_are_covered();
}

#[test]
fn cpython_passes_its_own_tests() {
    let folder = Folder::new();
    let recorded = check_cpython(&folder, &["--libraries", "libpython", "--python"]);
    assert!(recorded.calls("TestCase.run") >= 300);
}

#[test]
fn rewritten_cpython_passes_them_too() {
    let folder = Folder::new();
    let library = folder.shell(&format!(
        "ldd '{}' | awk '/libpython/ {{print $3}}'",
        tool("python")
    ));
    folder.instrument(
        library.trim(),
        kymo_store::file_name(library.trim()),
        &["--loops"],
    );
    check_cpython(&folder, &[]);
}

#[test]
fn clang_compiles_with_a_rewritten_llvm() {
    let (folder, source) = (Folder::new(), repository("workloads/fib.c"));
    let library = folder.shell("ldd $(command -v clang) | awk '/libLLVM/ {print $3}'");
    folder.instrument(library.trim(), kymo_store::file_name(library.trim()), &[]);
    let compile = [
        "env",
        "LD_LIBRARY_PATH=.",
        "clang",
        "-O2",
        "-S",
        "-o-",
        &source,
    ];
    let recorded = folder.record_unchanged(&[], &compile);
    assert_eq!(
        text(&recorded.output.stdout),
        folder.shell(&format!("clang -O2 -S -o- '{source}'"))
    );
    assert_nearly_all_exact(&recorded, 50_000);
    assert!(recorded.list("regions").len() > 5000);
}

fn check_cpython<'a>(folder: &'a Folder, options: &[&str]) -> Recorded<'a> {
    let suites = [
        "grammar",
        "generators",
        "yield_from",
        "raise",
        "super",
        "property",
        "class",
        "with",
        "scope",
        "contextlib",
        "binop",
        "string",
    ];
    let suites = suites.map(|name| format!("test.test_{name}"));
    let python = tool("python");
    let start = ["env", "LD_LIBRARY_PATH=.", &python, "-m", "unittest"];
    let command: Vec<_> = start
        .into_iter()
        .chain(suites.iter().map(String::as_str))
        .collect();
    let recorded = folder.record_unchanged(options, &command);
    let stderr = text(&recorded.output.stderr);
    assert!(recorded.output.status.success(), "{stderr}");
    let passed = stderr
        .split_once("\nRan ")
        .unwrap()
        .1
        .split(' ')
        .next()
        .unwrap();
    assert!(passed.parse::<u32>().unwrap() >= 300, "{stderr}");
    assert_nearly_all_exact(&recorded, 4000);
    assert!(recorded.calls("_PyEval_EvalFrameDefault") > 1000);
    recorded
}

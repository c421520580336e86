//! Large real programs, with every function traced.

use crate::support::{Folder, Recorded, repository, text, tool};

fn assert_nearly_all_exact(recorded: &Recorded, at_least: u64) {
    let functions = &recorded.report["functions"];
    let [exact, estimated, skipped] =
        ["exact", "estimated", "skipped"].map(|it| functions[it].as_u64().unwrap());
    assert!(exact >= at_least && exact * 100 >= (exact + estimated + skipped) * 98, "{functions}");
    assert_eq!(recorded.report["lost_events"], 0);
    recorded.assert_no_gap("no matching entry");
}

#[test]
fn the_sqlite_shell() {
    let (folder, script) =
        (Folder::new(), format!(".read {}", repository("workloads/queries.sql")));
    let recorded =
        folder.record_unchanged(&["--functions"], &[&tool("sqlite3"), ":memory:", &script]);
    assert!(text(&recorded.output.stdout).ends_with("KYMO\nok\n"));
    assert_nearly_all_exact(&recorded, 1500);
    assert!(recorded.list("regions").len() > 500 && recorded.nesting().depth < 100);
}

#[test]
fn cpython_passes_its_own_tests() {
    let folder = Folder::new();
    let suites = [
        "grammar",
        "generators",
        "coroutines",
        "tuple",
        "class",
        "with",
        "scope",
        "contextlib",
        "binop",
        "string",
    ];
    let suites = suites.map(|name| format!("test.test_{name}"));
    let python = tool("python");
    // One of its tests needs SIGINT, which a shell turns off in background jobs.
    let start = ["env", "--default-signal=INT", &python, "-m", "unittest"];
    let command: Vec<_> = start.into_iter().chain(suites.iter().map(String::as_str)).collect();
    let recorded = folder.record_unchanged(&["--libraries", "libpython"], &command);
    let stderr = text(&recorded.output.stderr);
    assert!(recorded.output.status.success(), "{stderr}");
    let passed = stderr.split_once("\nRan ").unwrap().1.split(' ').next().unwrap();
    assert!(passed.parse::<u32>().unwrap() >= 300, "{stderr}");
    assert_nearly_all_exact(&recorded, 4000);
    assert!(recorded.calls("_PyEval_EvalFrameDefault") > 1000);
}

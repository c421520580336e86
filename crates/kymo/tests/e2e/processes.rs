//! Each process has its own events, and none has them twice.

use std::io::Read;
use std::process::{Output, Stdio};

use crate::support::{Folder, Recorded, repository, tool};

const BY_PROCESS: &str = "SELECT name, COUNT(*) FROM regions WHERE name LIKE 'in!_%' ESCAPE '!'
    GROUP BY pid, name ORDER BY name";

#[test]
fn every_way_to_start_a_child() {
    let folder = Folder::with("processes.c");
    for mode in [
        "fork",
        "raw-fork",
        "fork-exec",
        "vfork",
        "spawn",
        "system",
        "popen",
        "bare",
    ] {
        println!("{mode}");
        let recorded =
            folder.record_unchanged(&["--functions=^(in_.*|split|main)$"], &["./app", mode]);
        recorded.assert_counts();
        assert_eq!(
            recorded.list("gaps").len(),
            0,
            "{:#}",
            recorded.report["gaps"]
        );
        let codes: Vec<_> = recorded
            .list("processes")
            .iter()
            .map(|it| &it["exit_code"])
            .collect();
        assert_eq!(codes, [0, 7]);
        let pids =
            "SELECT COUNT(DISTINCT pid) FROM regions WHERE name IN ('in_child', 'in_parent')";
        assert_eq!(
            recorded.rocpd(&[], &[BY_PROCESS, pids]),
            ["in_child|70000", "in_parent|2000", "2"]
        );
    }
}

#[test]
fn exec_keeps_the_calls_of_both_programs_in_one_process() {
    let folder = Folder::with("processes.c");
    let recorded = folder.trace(&["./app", "exec"]);
    assert_eq!(recorded.list("processes").len(), 1);
    assert_eq!(recorded.list("processes")[0]["command"], "./app child");
}

#[test]
fn a_killed_child_keeps_its_calls() {
    Folder::with("processes.c").trace(&["./app", "killed"]);
}

#[test]
fn shell_wrappers() {
    let folder = Folder::with("processes.c");
    let script =
        "for i in 1 2 3; do ./app child & done; wait; (./app fork | cat); exec env -i ./app child";
    for shell in ["sh", "bash"] {
        let recorded = folder.record_unchanged(&["--functions"], &[shell, "-c", script]);
        recorded.assert_counts();
        assert_eq!(recorded.calls("in_child"), 5 * 70_000);
    }
}

#[test]
fn python_multiprocessing() {
    let (folder, script) = (
        Folder::new(),
        repository("crates/kymo/tests/programs/pool.py"),
    );
    let options = ["--functions=^PyFloat_GetMin$", "--libraries", "libpython"];
    let recorded = folder.record_unchanged(&options, &[&tool("python"), &script]);
    assert!(recorded.output.status.success());
    assert_eq!(recorded.calls("PyFloat_GetMin"), 12_000);
    assert!(recorded.list("processes").len() >= 7);
}

#[test]
fn a_child_that_outlives_the_command_is_a_gap_and_runs_on() {
    let folder = Folder::with("processes.c");
    let mut command = folder.recording(&["--functions"], &["./app", "outlive"]);
    let mut kymo = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let input = kymo.stdin.take();
    let status = kymo.wait().unwrap();
    drop(input);
    let mut stdout = Vec::new();
    kymo.stdout.unwrap().read_to_end(&mut stdout).unwrap();
    assert_eq!(stdout, b"the child finished\n");
    let recorded = Recorded::new(
        &folder,
        Output {
            status,
            stdout,
            stderr: Vec::new(),
        },
    );
    recorded.assert_gap("still running");
    assert_eq!(
        (recorded.calls("in_parent"), recorded.calls("in_child")),
        (1000, 0)
    );
}

#[test]
fn children_that_never_load_the_agent_are_known_from_the_kernel() {
    let folder = Folder::new();
    folder.compile("cc -O2 -static", "processes.c", "app");
    let recorded = folder.sample(&[], &["sh", "-c", "./app fork; sleep 1 >/dev/null 2>&1 &"]);
    recorded.assert_gap("1 process(es) were still running");
    assert_eq!(recorded.list("processes").len(), 4);
}

//! Launchers, interruptions and taken names cost no data, and work that is skipped is said.

use std::io::{BufRead, BufReader};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::support::{
    Folder, KYMO, Mpi, alone, as_rank, assert_refused, repository, status, succeed, text, tool,
};

/// The variables of a shell in a PyTorch pod, in which no launcher has run.
fn in_pod(mut command: Command, rank: u32) -> Command {
    command.envs([
        ("MASTER_PORT", "1"),
        ("WORLD_SIZE", "4"),
        ("RANK", &rank.to_string()),
    ]);
    command
}

/// Runs a command that must succeed, and returns its stderr.
fn said(mut command: Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
    text(&output.stderr)
}

fn fib(folder: &Folder, options: &[&str]) -> Command {
    folder.kymo(&[&["run", "--functions"], options, &["--", "./fib", "10"]].concat())
}

fn exported_calls(folder: &Folder, databases: &str) -> String {
    let query = "SELECT COUNT(*) FROM regions WHERE name = 'fib'";
    folder.shell(&format!(
        "for db in {databases}; do sqlite3 $db \"{query}\"; done"
    ))
}

fn wait_until(condition: impl Fn() -> bool) {
    for _ in 0..6000 {
        if condition() {
            return;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    panic!("it never came true");
}

/// A negative `pid` is a group.
fn send(pid: i32, signal: i32) {
    // SAFETY: it takes only numbers, and the processes are this test's own.
    assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
}

/// Starts a command as a launcher would, and waits for its first line of output.
fn start_in_own_group(mut command: Command) -> Child {
    command
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap())
        .read_line(&mut String::new())
        .unwrap();
    child
}

#[test]
fn the_shell_of_a_pod_gets_its_summary_its_formats_and_whole_exports() {
    let folder = Folder::with_fib();
    for rank in [0, 2] {
        let stderr = said(in_pod(
            fib(&folder, &["-o", "run.kymo", "--format", "rocpd"]),
            rank,
        ));
        assert!(
            stderr.contains("Next:") && stderr.contains("of 4 ranks"),
            "{stderr}"
        );
    }
    assert_eq!(exported_calls(&folder, "run.kymo/rocpd.db"), "354\n");
    said(in_pod(
        folder.kymo(&["export", "run.kymo", "--format", "rocpd", "-o", "out.db"]),
        3,
    ));
    assert_eq!(exported_calls(&folder, "out.db"), "354\n");
    // The default name is the same each time there.
    for _ in 0..2 {
        said(in_pod(fib(&folder, &[]), 1));
    }
    assert_eq!(folder.shell("ls -d fib-*.kymo | wc -l"), "2\n");
}

#[test]
fn a_rank_that_is_alone_says_what_it_skips_and_exports_every_share() {
    let folder = Folder::with_fib();
    let stderr = said(as_rank(
        fib(&folder, &["-o", "run.kymo", "--format", "chrome"]),
        1,
        1,
        3,
    ));
    assert!(
        stderr.contains("1 of 3 ranks") && stderr.contains("kymo export"),
        "{stderr}"
    );
    said(as_rank(fib(&folder, &["-o", "run.kymo"]), 1, 0, 3));
    let front_end = folder.kymo(&["compat", "rocprof-sys-run", "-T", "-o", "amd", "--", "true"]);
    assert!(said(as_rank(front_end, 1, 1, 3)).contains("merged.proto waits"));

    let export = |format, output| {
        let words = ["export", "run.kymo", "--format", format, "-o", output];
        as_rank(folder.kymo(&words), 2, 2, 4)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    for child in [export("rocpd", "out.db"), export("parquet", "tables")] {
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success() && text(&output.stderr).contains("rank 0 is not here"));
    }
    assert_eq!(exported_calls(&folder, "out-*.db"), "177\n177\n");
    assert_eq!(
        folder.shell("ls tables/regions; ls -A | grep exporting || true"),
        "rank=0\nrank=1\n"
    );
}

#[test]
fn a_name_with_a_key_is_numbered_for_each_step_even_if_steps_run_at_once() {
    let folder = Folder::with_fib();
    let start = |step: u32, rank, name| {
        let mut command = as_rank(fib(&folder, &["-o", name]), 7, rank, 3);
        command
            .env("SLURM_STEP_ID", step.to_string())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let mut stderr = String::new();
    for steps in [0..1, 1..4] {
        let places = (0..3).flat_map(|rank| steps.clone().map(move |step| (step, rank)));
        for child in Vec::from_iter(places.map(|(step, rank)| start(step, rank, "app-%job%.kymo")))
        {
            let output = child.wait_with_output().unwrap();
            assert!(output.status.success(), "{}", text(&output.stderr));
            stderr += &text(&output.stderr);
        }
    }
    for name in ["app-7", "app-7-2", "app-7-3", "app-7-4"] {
        let report = succeed(&mut folder.kymo(&["report", &format!("{name}.kymo")]));
        assert!(report.contains("3 processes, 3 ranks") && !report.contains("different jobs"));
    }
    assert!(
        stderr.contains("app-7.kymo is taken, so this run is app-7-2.kymo"),
        "{stderr}"
    );

    start(5, 0, "%job%.%step%.kymo").wait_with_output().unwrap();
    assert!(folder.path("7.5.kymo").exists());
    for _ in 0..2 {
        said(fib(&folder, &["-o", "on-%rank%.kymo"]));
    }
    assert!(folder.path("on-0-2.kymo").exists());
    assert_refused(
        &folder,
        &["run", "-o", "on-0.kymo", "--", "true"],
        125,
        &["--force"],
    );
    assert_refused(
        &folder,
        &["run", "-o", "%jbo%", "--", "true"],
        125,
        &["%jbo%", "%step%"],
    );
    assert_refused(
        &folder,
        &["run", "--spool", "%tmp%", "--", "true"],
        125,
        &["%tmp%"],
    );
    let export = [
        "export",
        "on-0.kymo",
        "--format",
        "chrome",
        "-o",
        "%pid%.json",
    ];
    assert_refused(&folder, &export, 2, &["%pid%"]);
}

#[test]
fn an_aborted_job_keeps_all_its_calls_and_its_spools_come_home() {
    for mpi in Mpi::BOTH {
        let (folder, _turn) = (mpi.with("mpi_abort.c"), alone());
        let command = [
            KYMO, "run", "-o", "run.kymo", "--spool", "spool", "--", "./app",
        ];
        // With no pipe to wait for, the report starts as soon as the launcher has returned.
        let mut launcher = mpi.launch(&folder, 2, &command);
        assert!(
            !launcher
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .status()
                .unwrap()
                .success()
        );
        let recorded = folder.recorded();
        assert_eq!(folder.shell("ls spool"), "");
        assert_eq!(
            (recorded.calls("MPI_Allreduce"), recorded.calls("MPI_Abort")),
            (30, 1),
            "{mpi:?}"
        );
        assert_eq!(recorded.report["complete"], true);
    }
}

#[test]
fn a_rank_gets_each_signal_once_and_dies_with_its_group_while_its_recorder_goes_on() {
    let folder = Folder::new();
    let script = "trap 'echo once >>seen' USR1; echo ready; while :; do sleep 0.01 & wait; done";
    let rank = start_in_own_group(as_rank(
        folder.recording(&[], &["sh", "-c", script]),
        1,
        0,
        2,
    ));
    let (pid, seen) = (rank.id() as i32, || {
        folder.shell("cat seen 2>/dev/null | wc -l")
    });
    for (target, count) in [(pid, "1\n"), (-pid, "2\n")] {
        send(target, libc::SIGUSR1);
        wait_until(|| seen() == count);
        // A second delivery would have come by now.
        std::thread::sleep(Duration::from_millis(100));
        assert_eq!(seen(), count);
    }
    send(-pid, libc::SIGKILL);
    // The recorder holds the pipes until it is done.
    rank.wait_with_output().unwrap();
    let recorded = folder.recorded();
    assert_eq!(recorded.report["complete"], true);
    assert_eq!(recorded.list("processes")[0]["signal"], libc::SIGKILL);

    let mut failing = as_rank(folder.recording(&[], &["sh", "-c", "exit 7"]), 2, 0, 2);
    assert_eq!(status(&failing.output().unwrap()), 7);
}

#[test]
fn a_dump_of_a_job_has_every_rank_spooled_or_ended() {
    let folder = Folder::with_fib();
    let rank = |rank, options: &[&str], script| {
        let options = [&["--functions=^fib$"], options].concat();
        as_rank(
            folder.recording(&options, &["sh", "-c", script]),
            1,
            rank,
            3,
        )
    };
    said(rank(0, &[], "./fib 10"));
    let script = "./fib 10 >/dev/null; echo ready; read line || true";
    let live =
        [rank(1, &[], script), rank(2, &["--spool", "spool"], script)].map(start_in_own_group);
    let dump = succeed(&mut folder.kymo(&["control", "dump", "run.kymo"]));
    assert_eq!(dump, "run-dump.kymo\n");
    for child in live {
        assert!(child.wait_with_output().unwrap().status.success());
    }
    assert_eq!(
        folder.shell("find run.kymo -name control; rm -r run.kymo; mv run-dump.kymo run.kymo"),
        ""
    );
    let recorded = folder.recorded();
    assert_eq!(recorded.rows("ranks", &["rank"]), ["0", "1", "2"]);
    assert_eq!(recorded.calls("fib"), 3 * 177);
}

#[test]
fn long_command_lines_are_whole() {
    let folder = Folder::new();
    let long = Vec::from_iter((0..4000).map(|number| format!("word{number}"))).join(" ");
    let script = format!("sh -c 'sleep 0.5; :' child {long} last; :");
    let recorded = folder.sample(&[], &["sh", "-c", &script]);
    let command = |index: usize| {
        recorded.list("processes")[index]["command"]
            .as_str()
            .unwrap()
    };
    assert!(
        command(0) == format!("sh -c {script}"),
        "{} bytes",
        command(0).len()
    );
    assert!(
        command(1).ends_with(&format!("child {long} last")),
        "{} bytes",
        command(1).len()
    );
}

#[test]
fn long_names_that_differ_only_at_their_ends_stay_apart() {
    let folder = Folder::new();
    let includes = format!("-I{} -I{}", repository("api/include"), tool("cuda13"));
    folder.compile(&format!("cc {includes}"), "long_names.c", "app");
    let recorded = folder.sample(&[], &["./app"]);
    let cut = recorded
        .list("regions")
        .iter()
        .filter(|row| row["name"] != "app");
    let cut = Vec::from_iter(cut.map(|row| (row["name"].as_str().unwrap(), &row["calls"])));
    assert_eq!(cut.len(), 6);
    for (name, calls) in cut {
        assert!(
            name.starts_with("éé") && name.contains("é [cut ") && calls == 2,
            "{name}"
        );
    }
    recorded.assert_no_gap("UTF-8");
}

#[test]
fn an_interrupted_export_leaves_no_file() {
    let folder = Folder::with_fib();
    folder.sample(&["--functions"], &["./fib", "30"]);
    for (format, signal) in [
        ("chrome", libc::SIGINT),
        ("rocpd", libc::SIGTERM),
        ("json", libc::SIGINT),
        ("csv", libc::SIGINT),
        ("parquet", libc::SIGHUP),
    ] {
        std::fs::create_dir(folder.path(format)).unwrap();
        let output = format!("{format}/out");
        let words = ["export", "run.kymo", "--format", format, "-o", &output];
        let mut export = folder.kymo(&words).spawn().unwrap();
        wait_until(|| !folder.shell(&format!("find {format} -type f")).is_empty());
        send(export.id() as i32, signal);
        assert_eq!(export.wait().unwrap().signal(), Some(signal), "{format}");
        assert_eq!(
            folder.shell(&format!(
                "find {format} -mindepth 1 -not -name out -o -type f"
            )),
            ""
        );
    }
}

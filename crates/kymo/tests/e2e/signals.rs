//! Signals reach the program once, whoever they are sent to, and end Kymo where there is no program.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use libc::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};

use crate::support::{Folder, KYMO, Live, repository, succeed};

#[test]
fn a_signal_to_kymo_or_to_the_group_arrives_once() {
    let folder = Folder::with("endings.c");
    let mut live = Live::start(&folder);
    for (signal, marker) in [SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2]
        .map(|it| (it, if it == SIGHUP { SIGINT } else { SIGHUP }))
    {
        for target in [-live.recorder, live.recorder] {
            live.signal(target, signal);
            assert_eq!(live.line(), format!("signal {signal}"));
            // Kymo forwards in order, so a second copy would come before this.
            std::thread::sleep(std::time::Duration::from_millis(50));
            live.signal(live.recorder, marker);
            assert_eq!(live.line(), format!("signal {marker}"));
        }
    }
    let (rest, recorded) = live.finish();
    assert_eq!(rest, ["done"]);
    assert_eq!(recorded.calls("on_signal"), 20);
}

#[test]
fn an_interrupt_ends_the_exports_that_follow_a_run() {
    let folder = Folder::with_fib();
    let mut command = folder.recording(&["--functions", "--format", "rocpd"], &["./fib", "32"]);
    let mut kymo = command
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // The summary comes before them.
    let mut said = BufReader::new(kymo.stderr.take().unwrap()).lines();
    assert!(said.any(|it| it.unwrap().contains("exit 0")));
    folder.shell(&format!("kill -INT {}", kymo.id()));
    assert_eq!(kymo.wait().unwrap().signal(), Some(SIGINT));
    assert_eq!(folder.recorded().report["complete"], true);
}

#[test]
fn a_reader_that_is_ended_leaves_no_temporary_files() {
    let folder = Folder::new();
    folder.write(
        "trace.json",
        r#"[{"ph": "X", "name": "a", "ts": 1, "dur": 1, "pid": 1, "tid": 1}]"#,
    );
    let endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n";
    for words in [
        &["view", "trace.json"][..],
        &["query", "trace.json", endless],
    ] {
        folder.shell("mkdir tmp");
        let mut command = folder.kymo(words);
        let mut kymo = command
            .env("TMPDIR", "tmp")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut printed = BufReader::new(kymo.stdout.take().unwrap());
        printed.read_line(&mut String::new()).unwrap();
        folder.shell(&format!("ls tmp/*; kill -TERM {}", kymo.id()));
        assert_eq!(kymo.wait().unwrap().signal(), Some(SIGTERM));
        folder.shell("rmdir tmp");
    }
}

#[test]
fn a_shell_sees_the_job_stop_go_on_and_die_as_it_does_without_kymo() {
    let (folder, shell) = (
        Folder::new(),
        repository("crates/kymo/tests/programs/job_control.py"),
    );
    let alone = succeed(&mut folder.command(&["python3", &shell]));
    assert!(
        alone.starts_with("stopped-by-SIGTSTP running killed-by-SIGINT\n"),
        "{alone}"
    );
    let words = [
        "python3", &shell, KYMO, "run", "-o", "run.kymo", "--force", "--",
    ];
    assert_eq!(succeed(&mut folder.command(&words)), alone);
    assert_eq!(folder.recorded().report["complete"], true);
}

#[test]
fn children_lose_nothing_while_the_shell_sees_their_parent_stopped() {
    let shell = repository("crates/kymo/tests/programs/stopped_parent.py");
    for kill in ["-STOP $$", "-TSTP $$", "-TSTP 0", "-TTIN 0", "-TTOU 0"] {
        let folder = Folder::with_fib();
        let kymo = [KYMO, "run", "-o", "run.kymo", "--functions=^fib$", "--"];
        assert_eq!(
            succeed(folder.command(&["python3", &shell, kill]).args(kymo)),
            "1\n",
            "{kill}"
        );
        assert_eq!(folder.recorded().calls("fib"), 1_028_457, "{kill}");
    }
}

#[test]
fn the_recorder_of_each_run_of_a_series_goes_on_while_the_program_is_stopped() {
    let shell = repository("crates/kymo/tests/programs/stopped_parent.py");
    let kymo = [
        KYMO,
        "causal",
        "-o",
        "run.kymo",
        "--end-to-end",
        "--repeat=3",
        "--",
    ];
    let folder = Folder::with_fib();
    assert_eq!(
        succeed(folder.command(&["python3", &shell, "-STOP $$"]).args(kymo)),
        "3\n"
    );
}

#[test]
fn kymo_dies_of_its_programs_signal_and_leaves_no_core() {
    let folder = Folder::new();
    for signal in [SIGINT, SIGTERM, libc::SIGSEGV, libc::SIGPIPE, libc::SIGKILL] {
        let status = folder
            .record(&[], &["sh", "-c", &format!("kill -{signal} $$")])
            .output
            .status;
        assert_eq!(
            (status.signal(), status.core_dumped()),
            (Some(signal), false)
        );
    }
    assert_eq!(
        folder
            .record(&[], &["sh", "-c", "exit 130"])
            .output
            .status
            .code(),
        Some(130)
    );
}

#[test]
fn an_interrupt_gets_through_while_the_agent_waits_for_a_slow_recorder() {
    let folder = Folder::with("held_up.c");
    folder.compile("cc -O2 -shared -fPIC", "native_work.c", "libwork.so");
    for wait in ["ring", "planning"] {
        let run = |disposition| {
            folder.record(
                &["--functions=^main$"],
                &["./app", disposition, wait, "./libwork.so"],
            )
        };
        assert_eq!(
            run("default").output.status.signal(),
            Some(SIGINT),
            "{wait}"
        );
        for disposition in ["handler", "other-thread", "earlier"] {
            let recorded = run(disposition);
            assert_eq!(recorded.printed(), ["interrupted"], "{disposition}, {wait}");
            if wait == "planning" {
                recorded.assert_gap("a signal ended the wait");
            }
        }
    }
}

#[test]
fn an_interrupt_ends_the_waits_for_all_libraries_of_one_load() {
    let folder = Folder::with("held_up.c");
    folder.compile("cc -O2 -shared -fPIC", "native_work.c", "libwork.so");
    // A wait of a quarter of a second for each of these would outlast the program's patience.
    folder.shell(
        "for i in $(seq 100); do cp libwork.so part$i.so; done
        cc -shared -Wl,--no-as-needed ./part*.so -o libmany.so",
    );
    for disposition in ["other-thread", "own-thread"] {
        let command = ["./app", disposition, "planning", "./libmany.so"];
        let recorded = folder.record(&["--functions=^main$"], &command);
        assert_eq!(recorded.printed(), ["interrupted"], "{disposition}");
        recorded.assert_gap("a signal ended the wait");
    }
}

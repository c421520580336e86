//! `kymo attach`, on processes that each test starts.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::time::Duration;

use crate::support::{Folder, PTRACE, Recorded, Server, assert_refused, status, succeed, text};

fn serve(folder: &Folder) -> Server {
    Server::start(folder.command(&["./app", "serve"]))
}

/// Returns once it is recording.
fn attach(folder: &Folder, server: &Server, options: &[&str]) -> Child {
    let mut kymo = folder
        .kymo(&["attach", &server.pid(), "-o", "run.kymo", "--force"])
        .args(options)
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let first = BufReader::new(kymo.stderr.as_mut().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    assert!(first.contains("attached"), "{first}");
    kymo
}

#[test]
fn for_a_duration() {
    let folder = Folder::with("running.c");
    let server = serve(&folder);
    let output = folder
        .kymo(&[
            "attach",
            &server.pid(),
            "-o",
            "run.kymo",
            "--duration",
            "0.6",
        ])
        .output()
        .unwrap();
    server.finish();
    let recorded = Recorded::new(&folder, output);
    assert!(recorded.output.status.success() && recorded.report["complete"] == true);
    recorded
        .folded()
        .assert_share("leaf", "until_told;leaf", 1.0);
    assert_eq!(recorded.list("processes")[0]["command"], "./app serve");
    let blocked = recorded.named("per_thread", "app")["blocked_ns"]
        .as_u64()
        .unwrap();
    assert!((500_000_000..1_500_000_000).contains(&blocked), "{blocked}");
    assert!(
        recorded.waited("main;serve") > 0.5 || text(&recorded.output.stderr).contains("ptrace")
    );
}

#[test]
fn until_a_signal_and_into_new_threads() {
    let folder = Folder::with("running.c");
    let mut server = serve(&folder);
    let kymo = attach(&folder, &server, &[]);
    assert_eq!(server.ask("new"), "started");
    std::thread::sleep(Duration::from_millis(500));
    folder.shell(&format!("kill -INT {}", kymo.id()));
    let recorded = Recorded::new(&folder, kymo.wait_with_output().unwrap());
    server.finish();
    assert_eq!(
        (status(&recorded.output), &recorded.report["threads"]),
        (0, &3.into())
    );
    for thread in ["early", "late"].map(|it| recorded.named("per_thread", it)) {
        // A thread that was joined twice would have twice the samples.
        let [samples, running] = ["samples", "running_ns"].map(|it| thread[it].as_f64().unwrap());
        assert!((0.7..1.2).contains(&(samples * 1e6 / running)), "{thread}");
    }
}

#[test]
fn until_the_process_ends() {
    let folder = Folder::with("running.c");
    let server = serve(&folder);
    let kymo = attach(&folder, &server, &[]);
    std::thread::sleep(Duration::from_millis(200));
    server.finish();
    let recorded = Recorded::new(&folder, kymo.wait_with_output().unwrap());
    assert!(recorded.output.status.success() && recorded.samples("total") > 0);
}

#[test]
fn a_process_that_is_gone_a_thread_or_not_ours() {
    let folder = Folder::with("running.c");
    let server = serve(&folder);
    let pid = server.pid();
    let thread = folder.shell(&format!("ls /proc/{pid}/task | grep -vx {pid}"));
    assert_refused(
        &folder,
        &["attach", thread.trim()],
        1,
        &["is a thread", &pid],
    );
    assert_refused(
        &folder,
        &["attach", &pid, "--duration", "0"],
        2,
        &["above zero"],
    );
    if folder.shell("id -u") == "0\n" {
        let output = folder
            .command(&folder.unprivileged())
            .args(["attach", &pid])
            .output()
            .unwrap();
        assert!(status(&output) == 1 && text(&output.stderr).contains("not yours"));
    }
    server.finish();
    assert_refused(&folder, &["attach", &pid], 1, &["no such process", "ps x"]);
    assert!(!folder.path("app.kymo").exists());
}

fn trace_briefly<'a>(folder: &'a Folder, server: &Server, options: &[&str]) -> Recorded<'a> {
    let words = [
        "attach",
        &server.pid(),
        "-o",
        "run.kymo",
        "--force",
        "--duration",
        "0.1",
    ];
    Recorded::new(folder, folder.kymo(&words).args(options).output().unwrap())
}

#[test]
fn functions_twenty_times_on_eight_busy_threads() {
    let folder = Folder::with("busy.c");
    // Together, its threads get about as much CPU as each reader of the runs does.
    let mut server = Server::start(folder.command(&["nice", "-n", "8", "./app", "serve"]));
    let choices: [&[&str]; 4] = [
        &["--functions"],
        &["--loops"],
        &["--functions", "--coverage", "block"],
        &["--libraries", "libc"],
    ];
    for options in choices.into_iter().cycle().take(20) {
        let recorded = trace_briefly(&folder, &server, options);
        assert!(
            recorded.output.status.success() && recorded.calls("compute") > 10,
            "{:#}",
            recorded.report["gaps"]
        );
        assert_eq!(
            (
                &recorded.report["lost_events"],
                &recorded.report["complete"]
            ),
            (&0.into(), &true.into())
        );
        assert!(
            recorded
                .nesting()
                .callers("fib")
                .iter()
                .any(|it| it.starts_with("compute"))
        );
        assert_eq!(server.ask("code"), "original");
    }
    server.finish();
}

#[test]
fn functions_of_a_process_that_only_waits() {
    let folder = Folder::with("busy.c");
    let mut server = Server::start(folder.command(&["./app", "idle"]));
    let kymo = attach(&folder, &server, &["--functions"]);
    server.await_answer("code", "patched");
    server.await_answer("code", "patched");
    let words = [
        "attach",
        &server.pid(),
        "-o",
        "second.kymo",
        "--duration",
        "0.1",
        "--functions",
    ];
    assert!(text(&folder.kymo(&words).output().unwrap().stderr).contains("another Kymo"));
    folder.shell(&format!("kill -INT {}", kymo.id()));
    assert!(Recorded::new(&folder, kymo.wait_with_output().unwrap()).calls("is_changed") > 0);
    assert_eq!(server.ask("code"), "original");
    server.finish();
}

#[test]
fn a_process_survives_a_recorder_that_is_killed_at_any_step() {
    let folder = Folder::with("busy.c");
    for mode in ["idle", "busy"] {
        let mut server = Server::start(folder.command(&["./app", mode]));
        for step in 0..25 {
            let mut kymo = attach(&folder, &server, &["--functions", "--no-sample"]);
            std::thread::sleep(Duration::from_micros(step * step * 60));
            kymo.kill().unwrap();
            kymo.wait().unwrap();
            let answer = server.ask("code");
            assert!(["original", "patched"].contains(&&*answer), "{answer}");
        }
        // Its threads wait two seconds for the last recorder.
        std::thread::sleep(Duration::from_millis(2500));
        trace_briefly(&folder, &server, &["--functions"]).assert_no_gap("not traced");
        assert_eq!(server.ask("code"), "original");
        server.finish();
    }
}

#[test]
fn a_process_that_cannot_take_the_agent_is_sampled_and_says_why() {
    let folder = Folder::with("busy.c");
    let server = serve(&folder);
    let words = [
        "attach",
        &server.pid(),
        "-o",
        "run.kymo",
        "--duration",
        "0.2",
        "--functions",
    ];
    succeed(folder.command(&folder.denying(PTRACE)).args(words));
    folder.recorded().assert_gap("ptrace is refused");
    assert!(folder.recorded().samples("total") > 0);
    let listing =
        succeed(&mut folder.kymo(&["attach", &server.pid(), "--simulate", "--functions=^mix$"]));
    assert!(
        listing.contains(": 1 of ") && listing.contains("mix: it matches --functions"),
        "{listing}"
    );
    server.finish();

    for (compiler, cause) in [
        ("cc -static", "statically linked"),
        ("musl-gcc", "does not use glibc"),
    ] {
        folder.compile(&format!("{compiler} -O2 -pthread"), "busy.c", "app");
        let server = serve(&folder);
        trace_briefly(&folder, &server, &["--functions"]).assert_gap(cause);
        server.finish();
    }
}

//! `kymo attach`, on processes that each test starts.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::Duration;

use crate::support::{Folder, Recorded, assert_refused, status, text};

/// `running.c serve`, which ends with its input.
struct Server(Child, Lines<BufReader<ChildStdout>>);

impl Server {
    fn start(folder: &Folder) -> Self {
        let mut command = folder.command(&["./app", "serve"]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut server = Self(child, lines);
        server.expect("ready");
        server
    }

    fn pid(&self) -> String {
        self.0.id().to_string()
    }

    fn expect(&mut self, line: &str) {
        assert_eq!(self.1.next().unwrap().unwrap(), line);
    }

    fn finish(mut self) {
        self.0.stdin = None;
        self.expect("done");
        assert!(self.0.wait().unwrap().success());
    }
}

/// Returns once it is recording.
fn attach(folder: &Folder, server: &Server) -> Child {
    let mut kymo = folder
        .kymo(&["attach", &server.pid(), "-o", "run.kymo"])
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let first = BufReader::new(kymo.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    assert!(first.contains("attached"), "{first}");
    kymo
}

#[test]
fn for_a_duration() {
    let folder = Folder::with("running.c");
    let server = Server::start(&folder);
    let output = folder
        .kymo(&["attach", &server.pid(), "-o", "run.kymo", "--duration", "0.6"])
        .output()
        .unwrap();
    server.finish();
    let recorded = Recorded::new(&folder, output);
    assert!(recorded.output.status.success() && recorded.report["complete"] == true);
    recorded.folded().assert_share("leaf", "until_told;leaf", 1.0);
    assert_eq!(recorded.list("processes")[0]["command"], "./app serve");
    let blocked = recorded.named("per_thread", "app")["blocked_ns"].as_u64().unwrap();
    assert!((500_000_000..1_500_000_000).contains(&blocked), "{blocked}");
    assert!(
        recorded.waited("main;serve") > 0.5 || text(&recorded.output.stderr).contains("ptrace")
    );
}

#[test]
fn until_a_signal_and_into_new_threads() {
    let folder = Folder::with("running.c");
    let mut server = Server::start(&folder);
    let kymo = attach(&folder, &server);
    writeln!(server.0.stdin.as_ref().unwrap(), "new").unwrap();
    server.expect("started");
    std::thread::sleep(Duration::from_millis(500));
    folder.shell(&format!("kill -INT {}", kymo.id()));
    let recorded = Recorded::new(&folder, kymo.wait_with_output().unwrap());
    server.finish();
    assert_eq!((status(&recorded.output), &recorded.report["threads"]), (0, &3.into()));
    for thread in ["early", "late"].map(|it| recorded.named("per_thread", it)) {
        // A thread that was joined twice would have twice the samples.
        let [samples, running] = ["samples", "running_ns"].map(|it| thread[it].as_f64().unwrap());
        assert!((0.7..1.2).contains(&(samples * 1e6 / running)), "{thread}");
    }
}

#[test]
fn until_the_process_ends() {
    let folder = Folder::with("running.c");
    let server = Server::start(&folder);
    let kymo = attach(&folder, &server);
    std::thread::sleep(Duration::from_millis(200));
    server.finish();
    let recorded = Recorded::new(&folder, kymo.wait_with_output().unwrap());
    assert!(recorded.output.status.success() && recorded.samples("total") > 0);
}

#[test]
fn a_process_that_is_gone_a_thread_or_not_ours() {
    let folder = Folder::with("running.c");
    let server = Server::start(&folder);
    let pid = server.pid();
    let thread = folder.shell(&format!("ls /proc/{pid}/task | grep -vx {pid}"));
    assert_refused(&folder, &["attach", thread.trim()], 1, &["is a thread", &pid]);
    assert_refused(&folder, &["attach", &pid, "--duration", "0"], 2, &["above zero"]);
    if folder.shell("id -u") == "0\n" {
        let output =
            folder.command(&folder.unprivileged()).args(["attach", &pid]).output().unwrap();
        assert!(status(&output) == 1 && text(&output.stderr).contains("not yours"));
    }
    server.finish();
    assert_refused(&folder, &["attach", &pid], 1, &["no such process", "ps x"]);
    assert!(!folder.path("app.kymo").exists());
}

//! A folder to work in, programs to profile, and ways to look at the result.

mod captures;
mod gpu;
mod imported;
mod live;
mod mpi;
mod python;
mod reclocked;
mod recorded;
mod sampled;
mod server;
mod synthetic;
mod turns;

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

pub use captures::{Capture, captured, replay};
pub use gpu::ON_STAND_INS;
pub use imported::amd_file;
pub use live::Live;
pub use mpi::{Mpi, as_rank};
pub use python::{conda_python, pythons, pythons_with_gevent, pythons_with_stripped, script};
pub use reclocked::reclock;
pub use recorded::Recorded;
pub use server::Server;
pub use synthetic::Synthetic;
pub use turns::{alone, take_all_cpus};

pub const KYMO: &str = env!("CARGO_BIN_EXE_kymo");

pub const PTRACE: &str = "101";

pub fn repository(path: &str) -> String {
    format!("{}/../../{path}", env!("CARGO_MANIFEST_DIR"))
}

/// Something that `scripts/setup` installs.
pub fn tool(name: &str) -> String {
    let path = repository(&format!("target/tools/{name}"));
    assert!(
        Path::new(&path).exists(),
        "{name} is missing: run scripts/setup"
    );
    path
}

/// Files made by AMD's tools, which lie beside the repository. CI must have them.
pub fn shared_data(path: &str) -> Option<PathBuf> {
    let path = PathBuf::from(repository("../shared/data")).join(path);
    if !path.exists() {
        assert!(
            std::env::var("CI").as_deref() != Ok("true"),
            "{path:?} is missing"
        );
        eprintln!("skipped: {path:?} is missing");
    }
    path.exists().then_some(path)
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

/// The output of a command that must succeed.
pub fn succeed(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}{}",
        text(&output.stdout),
        text(&output.stderr)
    );
    text(&output.stdout)
}

/// An exit status as a shell gives it.
pub fn status(output: &Output) -> i32 {
    use std::os::unix::process::ExitStatusExt;
    output
        .status
        .code()
        .unwrap_or_else(|| 128 + output.status.signal().unwrap())
}

pub fn assert_refused(folder: &Folder, arguments: &[&str], code: i32, words: &[&str]) {
    let output = folder.kymo(arguments).output().unwrap();
    let message = text(&output.stderr);
    assert_eq!(
        (status(&output), &*text(&output.stdout)),
        (code, ""),
        "{arguments:?}: {message}"
    );
    assert_eq!(message.matches("error:").count(), 1, "{message}");
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        turns::share_cpus();
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, words: &[&str]) -> Command {
        // A suite that runs in the background or under nohup would pass these on as ignored.
        for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP] {
            // SAFETY: the tests have no handlers to lose.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        let mut command = Command::new(words[0]);
        command
            .args(&words[1..])
            .current_dir(self.0.path())
            .stdin(Stdio::null());
        command
    }

    pub fn kymo(&self, arguments: &[&str]) -> Command {
        self.command(&[&[KYMO], arguments].concat())
    }

    /// Compiles one of `tests/programs` to `./NAME`. `compiler` is a command with its flags.
    pub fn compile(&self, compiler: &str, source: &str, name: &str) {
        let source = Path::new(&repository("crates/kymo/tests/programs")).join(source);
        let words: Vec<_> = compiler.split(' ').collect();
        succeed(self.command(&words).arg(source).args(["-o", name]));
    }

    /// A folder with one of `tests/programs` as `./app`.
    pub fn with(source: &str) -> Self {
        let folder = Self::new();
        folder.compile("cc -O2 -pthread", source, "app");
        folder
    }

    pub fn with_fib() -> Self {
        let folder = Self::new();
        folder.compile(
            "cc -O2 -g -fno-optimize-sibling-calls",
            &repository("workloads/fib.c"),
            "fib",
        );
        folder
    }

    /// A folder with `workloads/deep.c` as `./deep`.
    pub fn with_deep(flags: &str) -> Self {
        let folder = Self::new();
        folder.compile(
            &format!("cc -O2 -g -fomit-frame-pointer {flags}"),
            &repository("workloads/deep.c"),
            "deep",
        );
        folder
    }

    pub fn shell(&self, script: &str) -> String {
        succeed(&mut self.command(&["sh", "-ec", script]))
    }

    /// The words that run a copy of Kymo as a user without privileges.
    pub fn unprivileged(&self) -> Vec<&'static str> {
        succeed(&mut self.command(&["cp", KYMO, "kymo"]));
        let is_root = self.shell("chmod 777 .; id -u") == "0\n";
        let nobody = [
            "setpriv",
            "--reuid=65534",
            "--regid=65534",
            "--clear-groups",
        ];
        nobody
            .into_iter()
            .filter(|_| is_root)
            .chain(["env", "KYMO_CACHE_DIR=cache", "./kymo"])
            .collect()
    }

    /// Records with `kymo`, which are the words that start it. The command must succeed.
    pub fn record_by(&self, kymo: &[&str], options: &[&str], command: &[&str]) -> Recorded<'_> {
        let words = [
            kymo,
            &["run", "-o", "run.kymo", "--force"],
            options,
            &["--"],
            command,
        ];
        let output = self.command(&words.concat()).output().unwrap();
        assert!(
            output.status.success(),
            "{}{}",
            text(&output.stdout),
            text(&output.stderr)
        );
        Recorded::new(self, output)
    }

    /// Records a command that must succeed.
    pub fn sample(&self, options: &[&str], command: &[&str]) -> Recorded<'_> {
        self.record_by(&[KYMO], options, command)
    }

    /// Rewrites `input` as `output`.
    pub fn instrument(&self, input: &str, output: &str, options: &[&str]) {
        succeed(
            self.kymo(&["instrument", input, "-o", output, "--force"])
                .args(options),
        );
    }

    /// The words that run Kymo in a stand-in for a sandbox that refuses one system call.
    pub fn denying(&self, call: &'static str) -> [&'static str; 3] {
        self.compile("cc", "deny.c", "deny");
        ["./deny", call, KYMO]
    }

    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_slice(&std::fs::read(self.path(name)).unwrap()).unwrap()
    }

    /// `run.kymo` as it is now.
    pub fn recorded(&self) -> Recorded<'_> {
        Recorded::new(self, self.command(&["true"]).output().unwrap())
    }

    /// `kymo run` into `run.kymo`.
    pub fn recording(&self, options: &[&str], command: &[&str]) -> Command {
        self.kymo(
            &[
                &["run", "-o", "run.kymo", "--force"],
                options,
                &["--"],
                command,
            ]
            .concat(),
        )
    }

    pub fn record(&self, options: &[&str], command: &[&str]) -> Recorded<'_> {
        Recorded::new(self, self.recording(options, command).output().unwrap())
    }

    /// Records a command, and checks that it does what it does alone.
    pub fn record_unchanged(&self, options: &[&str], command: &[&str]) -> Recorded<'_> {
        let alone = self.command(command).output().unwrap();
        let recorded = self.record(options, command);
        assert_eq!(
            text(&recorded.output.stdout),
            text(&alone.stdout),
            "{command:?}"
        );
        assert_eq!(
            status(&recorded.output),
            status(&alone),
            "{command:?}: {}",
            text(&recorded.output.stderr)
        );
        recorded
    }

    /// Traces every function, and checks behaviour, counts and balance.
    pub fn trace(&self, command: &[&str]) -> Recorded<'_> {
        self.trace_with(&["--functions"], command)
    }

    pub fn trace_with(&self, options: &[&str], command: &[&str]) -> Recorded<'_> {
        let recorded = self.record_unchanged(options, command);
        recorded.assert_counts();
        recorded.assert_no_gap("no matching entry");
        recorded
    }
}

//! A scratch folder in which the benchmark's commands are run and timed.
//!
//! Commands are given as lines whose words are split at spaces, and in which the word `kymo` stands
//! for the binary under test. A command's output goes to the folder's files `stdout` and `stderr`,
//! where it stays until the next command runs.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::json::list;

/// Returns the absolute form of a path inside the repository.
pub fn repository(path: &str) -> String {
    format!("{}/../../{path}", env!("CARGO_MANIFEST_DIR"))
}

/// What a finished command took.
pub struct Cost {
    /// The wall time.
    pub seconds: f64,
    /// The peak resident memory of its largest process.
    pub peak_megabytes: f64,
}

/// A scratch folder, and the `kymo` to measure.
pub struct Workbench {
    folder: PathBuf,
    /// Removes a temporary folder when the workbench is dropped.
    _cleanup: Option<tempfile::TempDir>,
    kymo: PathBuf,
}

impl Workbench {
    /// Measures the `kymo` beside this program, or the one that `BENCH_KYMO` names.
    pub fn new() -> Result<Self> {
        let kymo = match std::env::var_os("BENCH_KYMO") {
            Some(path) => std::path::absolute(path)?,
            None => std::env::current_exe()?.with_file_name("kymo"),
        };
        let temporary = tempfile::tempdir()?;
        Ok(Self {
            folder: temporary.path().into(),
            _cleanup: Some(temporary),
            kymo,
        })
    }

    /// Measures the same `kymo` in another folder, which is made if it is missing, and is kept.
    pub fn in_folder(&self, folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        Ok(Self {
            folder: std::path::absolute(folder)?,
            _cleanup: None,
            kymo: self.kymo.clone(),
        })
    }

    /// Returns the path of a file in the scratch folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Prepares the command `line`, followed by the words in `more`, which may hold spaces.
    pub fn command(&self, line: &str, more: &[&str]) -> Result<Command> {
        let mut words = line.split(' ').map(|word| match word {
            "kymo" => &self.kymo,
            other => Path::new(other),
        });
        let program = words.next().context("the command is empty")?;
        let mut command = Command::new(program);
        command
            .args(words)
            .args(more)
            .current_dir(&self.folder)
            .stdin(Stdio::null());
        // The user's settings would change the figures unseen.
        command.env("XDG_CONFIG_HOME", &self.folder);
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy();
            if text.starts_with("KYMO_") && !text.ends_with("_DIR") && !text.ends_with("_LIBRARY") {
                command.env_remove(&name);
            }
        }
        command
            .stdout(File::create(self.path("stdout"))?)
            .stderr(File::create(self.path("stderr"))?);
        Ok(command)
    }

    /// Runs a command as [`Self::command`] prepares it, and fails unless the command succeeds.
    pub fn run(&self, line: &str, more: &[&str]) -> Result<Cost> {
        let mut command = self.command(line, more)?;
        let began = Instant::now();
        let child = command
            .spawn()
            .with_context(|| format!("cannot run {command:?}"))?;
        let mut status = 0;
        // SAFETY: a zeroed `rusage` is valid, and the call only fills it and `status`.
        let usage = unsafe {
            let mut usage = std::mem::zeroed();
            libc::wait4(child.id() as i32, &mut status, 0, &mut usage);
            usage
        };
        let seconds = began.elapsed().as_secs_f64();
        ensure!(status == 0, "{command:?} failed: {}", self.text("stderr")?);
        Ok(Cost {
            seconds,
            peak_megabytes: usage.ru_maxrss as f64 * 1024e-6,
        })
    }

    /// Runs a command, and returns its wall time.
    pub fn seconds(&self, line: &str) -> Result<f64> {
        Ok(self.run(line, &[])?.seconds)
    }

    /// Runs a workload, and returns the time that it measured itself and printed as `inner=SECONDS`.
    pub fn inner_seconds(&self, line: &str) -> Result<f64> {
        self.run(line, &[])?;
        let output = self.text("stdout")?;
        let (_, seconds) = output
            .split_once("inner=")
            .context("the workload gave no time")?;
        Ok(seconds.trim().parse()?)
    }

    /// Reads a file of the scratch folder.
    pub fn text(&self, name: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.path(name))?).into())
    }

    /// Reads the last command's output as one number on each line.
    pub fn printed_numbers(&self) -> Result<Vec<f64>> {
        let output = self.text("stdout")?;
        Ok(output.lines().map(str::parse).collect::<Result<_, _>>()?)
    }

    /// Returns the JSON report of the recording in the folder `run`.
    pub fn report(&self, run: &str) -> Result<Value> {
        self.run("kymo report --json", &[run])?;
        Ok(serde_json::from_str(&self.text("stdout")?)?)
    }

    /// Returns the one number that an SQL query on the recording `run` gives.
    pub fn query(&self, run: &str, sql: &str) -> Result<f64> {
        self.run("kymo query --csv", &[run, sql])?;
        let answer = self.text("stdout")?;
        answer
            .lines()
            .last()
            .and_then(|line| line.parse().ok())
            .with_context(|| format!("{sql} gave {answer:?}"))
    }

    /// Fails unless the recording `run` has exactly `calls` of the region `name`. A figure counts
    /// only if nothing was lost to get it.
    pub fn ensure_calls(&self, run: &str, name: &str, calls: u64) -> Result<()> {
        let report = self.report(run)?;
        let is_exact = list(&report, "regions")
            .any(|region| region["name"] == name && region["calls"] == calls);
        ensure!(
            is_exact && report["lost_events"] == 0,
            "calls of {name} were lost"
        );
        Ok(())
    }

    /// Compiles `workloads/NAME.c` to `./NAME`.
    pub fn compile(&self, name: &str, flags: &str) -> Result<()> {
        let source = repository(&format!("workloads/{name}.c"));
        self.run(&format!("cc -O2 -g {flags} -o {name}"), &[&source])?;
        Ok(())
    }

    /// Removes a file or a folder, and waits for the disk, so that no later command pays for it.
    pub fn remove(&self, name: &str) -> Result<()> {
        self.run("rm -rf", &[name])?;
        self.run("sync -f .", &[])?;
        Ok(())
    }

    /// Returns the size of a file, or of all that is in a folder.
    pub fn bytes(&self, name: &str) -> Result<f64> {
        self.run("du -sb", &[name])?;
        let output = self.text("stdout")?;
        let size = output.split_whitespace().next().unwrap_or_default();
        Ok(size.parse()?)
    }
}

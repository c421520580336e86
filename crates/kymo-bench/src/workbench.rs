//! A scratch folder in which commands are run and timed.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub fn repository(path: &str) -> String {
    format!("{}/../../{path}", env!("CARGO_MANIFEST_DIR"))
}

/// The least of each figure over some rounds.
pub fn best<const N: usize>(
    rounds: usize,
    mut round: impl FnMut() -> Result<[f64; N]>,
) -> Result<[f64; N]> {
    (0..rounds).try_fold([f64::INFINITY; N], |least, _| {
        let figures = round()?;
        Ok(std::array::from_fn(|index| {
            least[index].min(figures[index])
        }))
    })
}

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// In percent, for each figure but the first: the median of how much longer it is than the first of
/// its own round. Such differences are smaller than the machine's drift.
pub fn slowdowns<const N: usize>(rounds: &[Vec<f64>]) -> [f64; N] {
    std::array::from_fn(|index| {
        median(
            rounds
                .iter()
                .map(|it| 100.0 * (it[index + 1] / it[0] - 1.0))
                .collect(),
        )
    })
}

/// What a finished command took.
pub struct Cost {
    pub seconds: f64,
    /// Of its largest process.
    pub peak_megabytes: f64,
}

pub struct Workbench {
    folder: tempfile::TempDir,
    kymo: PathBuf,
}

impl Workbench {
    /// Measures the `kymo` beside this program, or the one that `BENCH_KYMO` names.
    pub fn new() -> Result<Self> {
        let kymo = match std::env::var_os("BENCH_KYMO") {
            Some(path) => std::path::absolute(path)?,
            None => std::env::current_exe()?.with_file_name("kymo"),
        };
        Ok(Self {
            folder: tempfile::tempdir()?,
            kymo,
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A command whose first words are `line`, with its output going to the file `stdout`.
    pub fn command(&self, line: &str, more: &[&str]) -> Result<Command> {
        let mut words = line.split(' ').map(|it| {
            if it == "kymo" {
                &self.kymo
            } else {
                Path::new(it)
            }
        });
        let program = words.next().context("the command is empty")?;
        let mut command = Command::new(program);
        command
            .args(words)
            .args(more)
            .current_dir(self.folder.path())
            .stdin(Stdio::null());
        // The user's settings would change the figures unseen.
        command.env("XDG_CONFIG_HOME", self.folder.path());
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

    pub fn seconds(&self, line: &str) -> Result<f64> {
        Ok(self.run(line, &[])?.seconds)
    }

    /// The time that a workload measured around its own work, and printed as `inner=SECONDS`.
    pub fn inner_seconds(&self, line: &str) -> Result<f64> {
        self.run(line, &[])?;
        let output = self.text("stdout")?;
        Ok(output
            .split_once("inner=")
            .context("the workload gave no time")?
            .1
            .trim()
            .parse()?)
    }

    pub fn text(&self, name: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.path(name))?).into())
    }

    pub fn report(&self, run: &str) -> Result<Value> {
        self.run("kymo report --json", &[run])?;
        Ok(serde_json::from_str(&self.text("stdout")?)?)
    }

    /// The one number that a query gives.
    pub fn query(&self, run: &str, sql: &str) -> Result<f64> {
        self.run("kymo query --csv", &[run, sql])?;
        let answer = self.text("stdout")?;
        answer
            .lines()
            .last()
            .and_then(|it| it.parse().ok())
            .with_context(|| format!("{sql} gave {answer:?}"))
    }

    /// A figure counts only if nothing was lost to get it.
    pub fn ensure_calls(&self, run: &str, name: &str, calls: u64) -> Result<()> {
        let report = self.report(run)?;
        let mut regions = report["regions"].as_array().into_iter().flatten();
        let is_exact = regions.any(|it| it["name"] == name && it["calls"] == calls);
        ensure!(
            is_exact && report["lost_events"] == 0,
            "calls of {name} were lost"
        );
        Ok(())
    }

    /// Compiles `workloads/NAME.c` to `./NAME`.
    pub fn compile(&self, name: &str, flags: &str) -> Result<()> {
        let source = repository(&format!("workloads/{name}.c"));
        self.run(&format!("cc -O2 -g {flags} -o {name}"), &[&source])
            .map(drop)
    }

    /// Removes a file or a folder, and waits for the disk, so that no later command pays for it.
    pub fn remove(&self, name: &str) -> Result<()> {
        self.run("rm -rf", &[name])?;
        self.run("sync -f .", &[]).map(drop)
    }

    /// The size of a file, or of all that is in a folder.
    pub fn bytes(&self, name: &str) -> Result<f64> {
        self.run("du -sb", &[name])?;
        Ok(self
            .text("stdout")?
            .split_whitespace()
            .next()
            .unwrap_or_default()
            .parse()?)
    }
}

//! Runs a program of the accuracy section under Kymo, py-spy or perf.
//!
//! Each run gives the *truth*, which is what the program measured of itself and printed, and the
//! profile that the tool made of that very run.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result, ensure};

use super::programs::Program;
use super::score::{Profile, Stack, Truth, bare_name};
use crate::workbench::{Workbench, repository};

/// A sampling profiler to compare.
#[derive(Clone, Copy, PartialEq)]
pub enum Profiler {
    Kymo,
    PySpy,
    Perf,
}

impl Profiler {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kymo => "Kymo",
            Self::PySpy => "py-spy",
            Self::Perf => "perf",
        }
    }

    /// The command that records into `recording`. perf has its customary rate, which avoids round
    /// periods, and copies enough stack for the deepest program.
    fn command(self) -> &'static str {
        match self {
            Self::Kymo => "kymo run -o recording --",
            Self::PySpy => "./py-spy record --rate 1000 --subprocesses -f raw -o recording --",
            Self::Perf => {
                "perf record -e cpu-clock -F 999 --call-graph dwarf,32768 -m 1024 \
                 -N -B --no-bpf-event -o recording --"
            }
        }
    }
}

/// The interpreter and the user with which programs are run.
pub struct Setup<'a> {
    bench: &'a Workbench,
    python: String,
    /// Whether the interpreter has `-X perf`, which came with 3.12.
    python_helps_perf: bool,
    /// The words before each profiler's command.
    user: &'static str,
}

impl<'a> Setup<'a> {
    /// Reads the choices from `BENCH_PYTHON` and `BENCH_UNPRIVILEGED`.
    pub fn new(bench: &'a Workbench) -> Result<Self> {
        let mut python = std::env::var("BENCH_PYTHON").unwrap_or("3.12".into());
        if !python.contains('/') {
            python = repository(&format!("target/tools/pythons/{python}/bin/python"));
        }
        let check = "import sys; print(sys.version_info >= (3, 12))";
        bench.run("env", &[&python, "-c", check])?;
        let python_helps_perf = bench.text("stdout")?.trim() == "True";

        std::os::unix::fs::symlink(
            repository("target/tools/venv/bin/py-spy"),
            bench.path("py-spy"),
        )?;
        let mut user = "env";
        if std::env::var_os("BENCH_UNPRIVILEGED").is_some() {
            fs::set_permissions(bench.path("."), fs::Permissions::from_mode(0o777))?;
            user = "setpriv --reuid=65534 --regid=65534 --clear-groups \
                    env HOME=. KYMO_CACHE_DIR=cache";
        }
        Ok(Self {
            bench,
            python,
            python_helps_perf,
            user,
        })
    }

    /// The other profilers that can name this program's functions.
    pub fn peers(&self, program: &Program) -> Vec<Profiler> {
        match (program.is_python(), self.python_helps_perf) {
            (false, _) => vec![Profiler::Perf],
            (true, false) => vec![Profiler::PySpy],
            (true, true) => vec![Profiler::PySpy, Profiler::Perf],
        }
    }

    /// Runs `program` once under `profiler`.
    pub fn record(&self, profiler: Profiler, program: &Program) -> Result<(Truth, Profile)> {
        let bench = self.bench;
        let executable = format!("./{}", program.name);
        let mut words = match (program.is_python(), profiler) {
            (false, _) => vec![executable.as_str()],
            (true, Profiler::Perf) => vec![&self.python, "-X", "perf", program.source],
            (true, _) => vec![&self.python, program.source],
        };
        words.extend(program.arguments);

        bench.run("rm -rf recording", &[])?;
        let line = format!("{} {}", self.user, profiler.command());
        let status = bench.command(&line, &words)?.status()?;
        // py-spy can fail to wait for a program that has ended, after it has written its profile.
        let is_usable = status.success() || profiler == Profiler::PySpy;
        let errors = bench.text("stderr")?;
        ensure!(is_usable, "{line} failed: {errors}");
        let truth = Truth::parse(&bench.text("stdout")?).context(errors)?;

        let profile = match profiler {
            Profiler::Kymo => self.kymo_profile(),
            Profiler::PySpy => Ok(Profile::from_stacks(parse_folded(
                &bench.text("recording")?,
            )?)),
            Profiler::Perf => self.perf_profile(),
        };
        // Only some programs write a perf map.
        let _ = fs::remove_file(format!("/tmp/perf-{}.map", truth.pid));
        Ok((truth, profile?))
    }

    /// Reads Kymo's recording. The shares are those of its report, as samples need not weigh the same.
    fn kymo_profile(&self) -> Result<Profile> {
        let samples = &self.bench.report("recording")?["samples"];
        let whole = samples["weight"]
            .as_f64()
            .context("the report has no samples")?;
        let mut percents = BTreeMap::new();
        for function in samples["functions"]
            .as_array()
            .context("the report has no functions")?
        {
            let name = function["name"]
                .as_str()
                .context("a function has no name")?;
            let weight = function["total_weight"]
                .as_f64()
                .context("a function has no weight")?;
            // A lambda may be named after the function that it is in, which holds its time already.
            let percent: &mut f64 = percents.entry(bare_name(name).to_owned()).or_default();
            *percent = percent.max(100.0 * weight / whole);
        }
        self.bench.run(
            "kymo export recording --format folded --force -o folded",
            &[],
        )?;
        Ok(Profile {
            percents,
            stacks: parse_folded(&self.bench.text("folded")?)?,
        })
    }

    fn perf_profile(&self) -> Result<Profile> {
        let script = "perf script -i recording -F ip,sym --no-inline --max-stack 1000";
        self.bench.run(&format!("{} {script}", self.user), &[])?;
        Ok(Profile::from_stacks(parse_perf_script(
            &self.bench.text("stdout")?,
        )))
    }
}

/// Reads lines such as `main;work 12`.
fn parse_folded(text: &str) -> Result<Vec<Stack>> {
    let mut stacks = Vec::new();
    for line in text.lines() {
        let (frames, count) = line.rsplit_once(' ').context("a stack has no count")?;
        let frames = frames.split(';').map(str::to_owned).collect();
        stacks.push(Stack {
            frames,
            samples: count.parse()?,
        });
    }
    Ok(stacks)
}

/// Reads a paragraph for each sample, with a line `ADDRESS NAME` for each frame, innermost first.
fn parse_perf_script(text: &str) -> Vec<Stack> {
    let mut stacks = Vec::new();
    for paragraph in text
        .split("\n\n")
        .filter(|paragraph| !paragraph.trim().is_empty())
    {
        let mut frames = Vec::new();
        for line in paragraph.lines().rev() {
            if let Some((_address, name)) = line.trim().split_once(' ') {
                frames.push(name.to_owned());
            }
        }
        stacks.push(Stack {
            frames,
            samples: 1.0,
        });
    }
    stacks
}

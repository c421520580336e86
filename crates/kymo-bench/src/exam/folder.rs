//! Builds, times and records one program of the exam, in a folder of its own.
//!
//! Each result is made only if the folder lacks it, and appears there only once it is complete. So
//! an exam that was interrupted goes on where it stopped. After changing a program, remove its folder.

use std::fs;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::frames::UserFunctions;
use super::program::{Fault, Program};
use crate::json::{list, number};
use crate::mpi::{MPICH, OPEN_MPI};
use crate::rounds::median;
use crate::workbench::{Workbench, repository};

const ROUNDS: usize = 3;

/// Starts two ranks on this machine with the MPICH that has mpi4py beside it.
const MPICH_5_LAUNCHER: &str = "{tools}/mpich5/bin/mpiexec -launcher fork -localhost 127.0.0.1 \
    -bind-to core -genv UCX_TLS self,sm -n 2";

/// An empty file that marks a finished build.
const BUILT: &str = "built";
/// The wall times of every round, with and without the fault.
const TIMES: &str = "times.json";
const RUN: &str = "run.kymo";
/// The run while it is being recorded.
const PARTIAL_RUN: &str = "partial.kymo";
/// What the recorded program printed, such as the timing table of LAMMPS.
const RUN_OUTPUT: &str = "run.log";

/// The median wall times of a program's twins, without Kymo.
#[derive(Clone, Copy)]
pub struct Times {
    pub faulty_seconds: f64,
    pub repaired_seconds: f64,
}

/// A folder in which a program has been built.
pub struct ProgramFolder<'a> {
    program: &'a Program,
    bench: Workbench,
}

impl<'a> ProgramFolder<'a> {
    /// Copies the program's sources into the workbench's folder, and builds them.
    pub fn prepare(program: &'a Program, bench: Workbench) -> Result<Self> {
        if !bench.path(BUILT).exists() {
            for name in program.sources {
                let source = repository(&format!("workloads/exam/{}/{name}", program.folder));
                fs::copy(&source, bench.path(name))
                    .with_context(|| format!("cannot copy {source}"))?;
            }
            for command in program.build {
                bench.run(&expand(command, "")?, &[])?;
            }
            fs::write(bench.path(BUILT), "")?;
        }
        Ok(Self { program, bench })
    }

    /// Returns the functions that the program's sources define.
    pub fn user_functions(&self) -> Result<UserFunctions> {
        let mut functions = UserFunctions::default();
        for name in self.program.sources {
            functions.add_source(&self.bench.text(name)?);
        }
        Ok(functions)
    }

    /// Returns the times of the program and of its repaired twin, which take turns.
    pub fn times(&self, fault: &Fault) -> Result<Times> {
        if !self.bench.path(TIMES).exists() {
            let mut faulty = Vec::new();
            let mut repaired = Vec::new();
            for _ in 0..ROUNDS {
                faulty.push(self.bench.seconds(&expand(self.program.command, "")?)?);
                repaired.push(self.bench.seconds(&expand(fault.repaired, "")?)?);
            }
            let times = json!({"faulty_seconds": faulty, "repaired_seconds": repaired});
            fs::write(self.bench.path(TIMES), format!("{times}\n"))?;
        }
        let times: Value = serde_json::from_str(&self.bench.text(TIMES)?)?;
        let median_of = |key| median(list(&times, key).map(number).collect());
        Ok(Times {
            faulty_seconds: median_of("faulty_seconds"),
            repaired_seconds: median_of("repaired_seconds"),
        })
    }

    /// Removes the kept run, so that [`Self::report`] records a new one.
    pub fn discard_run(&self) -> Result<()> {
        self.bench.remove(RUN)
    }

    /// Returns the JSON report of the program, as a plain `kymo run` records it.
    pub fn report(&self) -> Result<Value> {
        let bench = &self.bench;
        if !bench.path(RUN).exists() {
            bench.remove(PARTIAL_RUN)?;
            let recorder = format!("kymo run -o {PARTIAL_RUN} -- ");
            bench.run(&expand(self.program.command, &recorder)?, &[])?;
            fs::rename(bench.path("stdout"), bench.path(RUN_OUTPUT))?;
            fs::rename(bench.path(PARTIAL_RUN), bench.path(RUN))?;
        }
        bench.report(RUN)
    }
}

/// Fills in the placeholders of a command. `recorder` is empty, or ends in a space.
fn expand(command: &str, recorder: &str) -> Result<String> {
    let tools = fs::canonicalize(repository("target/tools"))
        .context("target/tools is missing. Run scripts/bench exam, which installs it")?;
    Ok(command
        .replace("{kymo} ", recorder)
        .replace("{mpich}", &MPICH.launcher(2))
        .replace("{mpich5}", MPICH_5_LAUNCHER)
        .replace("{openmpi}", &OPEN_MPI.launcher(2))
        .replace("{python}", "{tools}/pythons/3.12/bin/python")
        .replace("{torch}", "{tools}/pythons/torch/bin/python")
        .replace("{tools}", &tools.to_string_lossy()))
}

//! The drop-in for `rocprofv3`, AMD's tracer of GPU work. It runs the program once for each *job*:
//! the command line, or each entry of an input file.

mod domains;
mod input;
mod outputs;
mod summary;
mod translation;

use anyhow::Result;
pub use domains::hsa_part;
use kymo_config::Output;
use outputs::Outputs;
use translation::BETA_VARIABLE;

use crate::flags::{self, CommandLine};
use crate::native;
use crate::tool::{self, Tool, variable};

/// The environment variables that are read, each with the flag whose default it is.
const VARIABLES: [(&str, &str); 3] = [
    ("ROCPROF_OUTPUT_PATH", "--output-directory"),
    ("ROCPROF_OUTPUT_FILE_NAME", "--output-file"),
    ("ROCPROF_OUTPUT_FORMAT", "--output-format"),
];

fn table() -> Vec<flags::Flag> {
    flags::table(include_str!("../../tables/rocprofv3.txt"))
}

/// Translates the jobs of an input file, and runs none.
#[cfg(feature = "fuzzing")]
pub fn read_alone(tool: &Tool, file: &crate::files::Text) -> Result<()> {
    let jobs = input::jobs_of(tool, &CommandLine::read(table(), &[], true)?, file)?;
    jobs.iter()
        .try_for_each(|job| translation::flags(tool, &job.line).map(drop))
}

pub fn main(tool: &Tool) -> Result<kymo_record::Exit> {
    let Some(line) = tool.read(table(), "-- COMMAND...")? else {
        return Ok(kymo_record::Exit::SUCCESS);
    };
    if line.is_on("--list-avail") {
        if !line.rest.is_empty() {
            tool.notice("--list-avail runs nothing");
        }
        let extra = line
            .value("--extra-counters")
            .map(|path| format!("--extra-counters={path}"));
        return native::list(&Vec::from_iter(
            ["counters".into()].into_iter().chain(extra),
        ))
        .map(|()| kymo_record::Exit::SUCCESS);
    }
    let (command, mut jobs) = (line.command()?, input::jobs(tool, &line)?);
    // What is wrong with a later job stops the first too.
    for job in &mut jobs {
        take_variables(tool, &mut job.line)?;
        translation::flags(tool, &job.line)?;
        Outputs::plan(tool, job)?;
    }
    let job = &jobs[tool.pass.unwrap_or(0) % jobs.len()];
    let flags = translation::flags(tool, &job.line)?;
    let outputs = Outputs::plan(tool, job)?;
    prepare_environment(&job.line)?;
    if job
        .line
        .value("--log-level")
        .is_some_and(|level| !["fatal", "error", "warning"].contains(&level))
    {
        tool.say_translation("run", &flags);
    }

    let folder = job.line.value("--output-directory").unwrap_or_default();
    tool.advise_on_launcher(command, ["--output-directory", folder]);
    let (mut options, path) = (native::options(&flags)?, outputs.run_path()?);
    options.output = Output::Named(path.clone());
    options.force = true;
    options.outlives_launcher = jobs.len() == 1;
    options.mangled_kernels =
        job.line.is_on("--mangled-kernels") && !job.line.is_on("--truncate-kernels");
    let outcome = tool.in_folder_of(&path, || {
        Ok(kymo_record::record(&options, &command[0], &command[1..])?)
    })?;
    outputs.write(tool.open(&outcome, &options)?, &|| {
        tool::own_part(&outcome, &options)
    })?;
    tool.go_on(native::status_of(&outcome), jobs.len())
}

fn take_variables(tool: &Tool, line: &mut CommandLine) -> Result<()> {
    for (name, flag) in VARIABLES {
        if let Some(value) = variable(name).filter(|_| !line.has(flag)) {
            line.given.push(
                line.flag(flag)
                    .expect("it is in the table")
                    .with(&[value], name)?,
            );
        }
    }
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if name.starts_with("ROCPROF_") && VARIABLES.iter().all(|(known, _)| *known != name) {
            tool.notice(format_args!("{name} has no effect. Use the flag"));
        }
    }
    Ok(())
}

fn prepare_environment(line: &CommandLine) -> Result<()> {
    if line.is_on("--pc-sampling-beta-enabled") {
        tool::export(BETA_VARIABLE, "1")?;
    }
    for library in line.values("--preload") {
        let present = variable("LD_PRELOAD").unwrap_or_default();
        // An earlier pass may have added it.
        if !present.split([':', ' ']).any(|present| present == library) {
            tool::export(
                "LD_PRELOAD",
                format!("{present}:{library}").trim_start_matches(':'),
            )?;
        }
    }
    Ok(())
}

//! Launches a program with the agent in it, and stores what its processes record.
//!
//! One thread does all storing. Other threads only plan patches, so that a process that waits for
//! its plan never holds up the rings of the others.

mod clock;
mod drain;
mod error;
mod functions;
mod gaps;
mod host;
mod joining;
mod launch;
mod process;
mod recorder;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitStatus;

pub use error::Error;
pub use functions::Selection;
use kymo_store::{Destination, PartWriter};

/// What to record, and where.
pub struct Options {
    /// The program.
    pub program: OsString,
    /// Its arguments.
    pub arguments: Vec<OsString>,
    /// The run to write.
    pub output: Output,
    /// Whether an existing run is replaced.
    pub force: bool,
    /// The size at which the recording ends.
    pub max_bytes: u64,
    /// The functions to trace, if any.
    pub selection: Option<Selection>,
}

/// The name of a run.
pub enum Output {
    /// This path.
    Named(PathBuf),
    /// `STEM.kymo` in the current directory, with a number if that exists.
    Numbered(String),
}

/// How a recording went.
pub struct Outcome {
    /// The run's directory.
    pub run: PathBuf,
    /// How the program ended.
    pub status: ExitStatus,
    /// Problems that could not be written into the run itself.
    pub warnings: Vec<String>,
}

/// Runs the program to its end. Call it once, before starting any thread.
pub fn record(options: &Options) -> Result<Outcome, Error> {
    let signals = launch::Signals::take_over().map_err(Error::Setup)?;
    let agent = launch::unpack_agent()?;
    let door = joining::Door::open().map_err(Error::Setup)?;
    let clock = clock::Clock::start();
    let destination = match &options.output {
        Output::Named(run) => Destination::at(run, options.force)?,
        Output::Numbered(stem) => Destination::numbered(stem)?,
    };
    let started =
        PartWriter::create(&destination, host::describe(), clock::anchor(), options.max_bytes)
            .map_err(Error::from)
            .and_then(|part| Ok((part, launch::spawn(options, &agent, door.name())?)));
    let (part, child) = match started {
        Ok(started) => started,
        Err(error) => {
            destination.abandon();
            return Err(error);
        }
    };

    let mut warnings = Vec::new();
    if let Err(error) = destination.commit() {
        warnings.push(format!(
            "the replaced run could not be removed ({error}), so it is still part of this one"
        ));
    }
    let recorder = recorder::Recorder::new(options, part, clock, door, signals, child);
    let status = recorder.run(&mut warnings).map_err(Error::Setup)?;
    Ok(Outcome { run: destination.run().into(), status, warnings })
}

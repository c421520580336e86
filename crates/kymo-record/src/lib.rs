//! The *recorder*: launches a program or attaches to one, and stores what it does as a *run*.
//!
//! The *agent* is Kymo's library in each profiled process. It writes small records into ring buffers in
//! shared memory, and the recorder turns those into the run. [`record`] and [`attach`] are the ways in.
//!
//! One thread does all storing. Others plan patches, sample, find names and read counters, so that none of
//! those holds up the program's buffers, and slow storage holds up none of them.
//!
//! | Folder | Its job |
//! |---|---|
//! | `session` | One recording from start to end: the main loop, and when it records |
//! | `sources` | A folder for each kind of recorded data, behind one trait |
//! | `process` | Launches the program, and keeps track of its processes and threads |
//! | `ipc` | Accepts connections from agents and from `kymo control` |
//! | `rings` | Drains the ring buffers, and matches exits with entries |
//! | `recording` | What all of those write into |
//!
//! A folder uses only those below it.

mod error;
mod ipc;
mod process;
mod recording;
mod rings;
mod session;
mod shared_file;
mod sources;
#[cfg(test)]
mod testing;
mod worker;

pub use error::Error;
pub use ipc::control::{ControlCommand, Controlled, control};
pub use process::launch::spawn::run_unrecorded;
pub use session::await_recorders::await_recorders;
pub use session::doctor::{Check, examine_machine};
pub use session::exit::Exit;
pub use session::post_run::post_run;
#[cfg(feature = "replay")]
pub use session::replay::replay_records;
pub use session::start::{Outcome, attach, record};
pub use sources::functions::offline::{
    FunctionCounts, Instrumented, Listing, Origin, binaries_of, carried_selection, instructions,
    instrument, instrument_allowing_none, simulate, source_files,
};

//! Launchers such as `srun` and `docker`, which have their program started where Kymo cannot
//! follow.

mod advice;
mod syntax;

pub use advice::{RecordingCommand, warn_of_launcher};

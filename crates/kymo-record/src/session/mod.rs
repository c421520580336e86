//! One recording, from its start to its end.
//!
//! - [`start`] sets it up, in the folder that [`placement`] chooses.
//! - [`recorder`] is its main loop.
//! - [`controller`] opens and closes its *windows*, the times in which events are kept, as [`schedule`]
//!   and `kymo control` say.
//! - [`post_run`] prints its summary, and [`exit`] ends Kymo as the program has ended.
//!
//! [`await_recorders`] is for readers of a run, and [`doctor`] tries what a recording needs of the machine.

pub mod await_recorders;
mod controller;
pub mod doctor;
pub mod exit;
mod placement;
pub mod post_run;
mod recorder;
#[cfg(feature = "replay")]
pub mod replay;
mod schedule;
pub mod start;

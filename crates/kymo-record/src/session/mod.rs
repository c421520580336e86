//! One recording, from its start to its end.

pub(crate) mod await_recorders;
pub(crate) mod controller;
pub(crate) mod doctor;
pub(crate) mod exit;
pub(crate) mod post_run;
pub(crate) mod recorder;
pub(crate) mod schedule;
pub(crate) mod start;

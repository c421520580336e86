//! How agents and `kymo control` reach the recorder.

pub(crate) mod control;
pub(crate) mod listener;
pub(crate) mod process_table;
pub(crate) mod socket_file;

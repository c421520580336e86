//! How other processes reach the recorder, which is the `kymo` process that stores a recording.
//!
//! - [`listener`] accepts the connections of `kymo control`, and of the *agent*, which is Kymo's library
//!   in each profiled process. [`socket_file`] is its second address.
//! - [`process_table`] hears of processes that have nothing to record, without a connection.
//! - [`hello`] is what a process says of itself, by either way.
//! - [`control`] has both ends of `kymo control`.
//! - [`frames`] sends and receives on a socket.

pub mod control;
pub mod frames;
pub mod hello;
pub mod listener;
pub mod process_table;
mod socket_file;

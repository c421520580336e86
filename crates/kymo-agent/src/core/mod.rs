//! The agent's link to the recorder, and all that a signal handler may reach.

pub mod arch;
pub mod command;
pub mod config;
pub mod connection;
pub mod executable;
pub mod idle;
pub mod interrupts;
pub mod lazy_table;
pub mod process;
pub mod ring;
pub mod ring_memory;
pub mod seccomp;
pub mod sys;
pub mod text;
pub mod thread;

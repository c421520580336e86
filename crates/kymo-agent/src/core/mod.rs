//! The agent's link to the recorder, and all that a signal handler may reach. It knows nothing of
//! what is recorded.
//!
//! From the bottom up: [`sys`] makes system calls, [`link`] holds the shared header, [`ring`]
//! writes one ring, [`process`] joins the recorder and hands out rings, and [`thread`] is what the
//! rest of the agent records with.

pub mod arch;
pub mod command;
pub mod config;
pub mod connection;
pub mod errno;
pub mod executable;
pub mod extra_rings;
pub mod idle;
pub mod interrupts;
pub mod lazy_table;
pub mod link;
pub mod process;
pub mod ring;
pub mod ring_memory;
pub mod seccomp;
pub mod sys;
pub mod text;
pub mod thread;
pub mod thread_state;

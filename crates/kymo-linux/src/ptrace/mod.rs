//! Changes a running process from outside, with ptrace: stops its threads while its code is patched,
//! and loads a library into it. The process must not notice, even if Kymo is killed midway.

mod errors;
mod freeze;
mod inject;
mod interrupted_waits;
mod memory;
mod remote_libc;
mod tracee;
mod tracer;

pub use errors::explain;
pub use freeze::{Stopped, can_stop, with_threads_stopped};
pub use inject::inject;
pub use interrupted_waits::RestartedWaits;
pub use memory::Memory;

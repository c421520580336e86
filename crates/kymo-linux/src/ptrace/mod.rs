//! Changes a running process from outside, with ptrace.

mod freeze;
mod inject;
mod memory;
mod tracee;
mod tracer;

pub use freeze::{Stopped, Waits, can_stop, with_threads_stopped};
pub use inject::inject;
pub use memory::Memory;

/// Why ptrace failed, with the remedy.
pub fn explain(error: &std::io::Error) -> String {
    match error.kind() {
        std::io::ErrorKind::TimedOut => {
            "a thread would not stop, as when it waits for slow storage".into()
        }
        _ => format!(
            "ptrace is refused ({error}). Detach any debugger, set kernel.yama.ptrace_scope lower, \
             or in a container add --cap-add SYS_PTRACE"
        ),
    }
}

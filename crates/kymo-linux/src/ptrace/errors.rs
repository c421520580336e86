//! Words for the user when ptrace fails.

use std::io;

/// Why ptrace failed, with the remedy.
pub fn explain(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::TimedOut => {
            "a thread would not stop, as when it waits for slow storage".into()
        }
        _ => format!(
            "ptrace is refused ({error}). Detach any debugger, set kernel.yama.ptrace_scope lower, \
             or in a container add --cap-add SYS_PTRACE"
        ),
    }
}

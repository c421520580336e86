//! Loads the *agent* (Kymo's library for profiled processes) into a process that is running already, so that
//! its functions can be traced. One of the process's threads is borrowed for that, with ptrace.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use kymo_linux::ptrace;
use kymo_store::Gap;

use super::offline::{LoadedBinary, loaded_by};
use super::planner::{ModuleRole, Planner};
use crate::process::launch::agent_file::AGENT;
use crate::process::launch::own_signals::wake_recorder;

/// Starts a thread that loads the library at `agent` into the process `pid`, and has it connect to `socket`.
pub fn start(
    pid: u32,
    agent: PathBuf,
    socket: String,
    planner: Arc<Planner>,
) -> io::Result<JoinHandle<()>> {
    thread::Builder::new()
        .name("kymo-inject".into())
        .spawn(move || {
            // The plans are made first, so that the borrowed thread is held up no longer than it must be.
            for LoadedBinary {
                binary,
                is_executable,
            } in loaded_by(pid)
            {
                let file = binary.file.clone();
                let role = ModuleRole {
                    is_executable,
                    is_instrumented: binary.is_instrumented(),
                };
                let is_refused = is_executable && binary.binary().is_err();
                planner.plan(file.path(), role, || Ok(binary));
                // The planner has reported why.
                if is_refused {
                    return;
                }
            }
            if let Err(cause) = ptrace::inject(pid, &agent, AGENT, &socket) {
                let text = format!("The functions of process {pid} are not traced: {cause}");
                planner.add_gap(Gap::new("injection_failed", text));
            }
            wake_recorder();
        })
}

//! Starts the program as if Kymo were not between it and its parent.

mod agent_file;
mod inherited;
mod signals;
mod witness;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::{env, io};

pub use agent_file::unpack_agent;
use kymo_abi::handshake::{CUDA_VARIABLE, RECORDER_VARIABLE, TRACE_FUNCTIONS};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
pub use signals::Signals;

use crate::{Error, Options};

/// Returns the child, and the ticks at its start.
pub fn spawn(options: &Options, agent: &Path, socket: &str) -> Result<(Child, u64), Error> {
    // The user's own preloads stay first: a sanitizer's runtime insists on it.
    let mut preload = env::var_os("LD_PRELOAD").unwrap_or_default();
    preload.extend([if preload.is_empty() { "" } else { ":" }.into(), OsString::from(agent)]);
    let mode = if options.selection.is_some() { TRACE_FUNCTIONS as char } else { '-' };

    let mut command = Command::new(&options.program);
    command.args(&options.arguments);
    command.env("LD_PRELOAD", preload).env(RECORDER_VARIABLE, format!("{mode}{socket}"));
    if env::var_os(CUDA_VARIABLE).is_none() {
        command.env(CUDA_VARIABLE, agent);
    }
    // SAFETY: `restore` makes only system calls, which are safe between `fork` and `exec`.
    unsafe { command.pre_exec(inherited::restore) };
    let ticks = kymo_abi::ticks();
    let child = command.spawn().map_err(|cause| match cause.kind() {
        io::ErrorKind::NotFound => Error::NotFound(options.program.clone()),
        io::ErrorKind::WouldBlock => Error::Setup(cause),
        _ => Error::NotExecutable(options.program.clone(), cause),
    })?;

    // The recorder holds a descriptor for each live process.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    Ok((child, ticks))
}

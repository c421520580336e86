//! Starts the profiled program, with the environment variables that make it load the *agent*, which is
//! Kymo's library for profiled processes.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use kymo_abi::config::{AgentConfig, RECORDER_VARIABLE};
use kymo_abi::handshake::{ASAN_OPTION, INJECTION_VARIABLES};
use kymo_abi::program_file::{ANY_PLATFORM_SUFFIX, HEAD_BYTES, MAX_SCRIPTS, ProgramFile};
use kymo_linux::inherited;
use kymo_linux::programs::locate;
use kymo_store::Gap;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::platform_links::with_suffix;
use super::proxy::Proxy;
use crate::error::Error;

const KOKKOS_VARIABLE: &str = "KOKKOS_TOOLS_LIBS";
/// The variable by which Kokkos before 3.7 loads a tool.
const OLD_KOKKOS_VARIABLE: &str = "KOKKOS_PROFILE_LIBRARY";
const ASAN_VARIABLE: &str = "ASAN_OPTIONS";

/// How the agent is loaded into a program.
pub struct AgentSettings<'a> {
    /// The path of the agent's library.
    pub agent: &'a Path,
    pub config: &'a AgentConfig<String>,
    /// Whether the variable for Kokkos before 3.7 is set too.
    pub old_kokkos: bool,
}

/// A program that has been started.
pub struct Started {
    pub child: Child,
    /// The time-stamp counter just before its start.
    pub ticks: u64,
}

/// Lets the recorder open as many files as it may. It holds some for each live process, CPU and binary.
pub fn raise_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}

/// A gap for each variable by which a runtime will load another tool in place of the agent.
pub fn other_tools() -> Vec<Gap> {
    let mut gaps = Vec::new();
    for name in INJECTION_VARIABLES.into_iter().chain([OLD_KOKKOS_VARIABLE]) {
        if env::var_os(name).is_some_and(|value| !value.to_string_lossy().contains("libkymo-agent"))
        {
            let lost = match name.split('_').next() {
                Some("CUDA") => "CUDA's work is",
                Some("NVTX") => "NVTX's ranges are",
                _ => "Kokkos's regions are",
            };
            let text = format!("{lost} not recorded, as {name} is set for another tool. Unset it");
            gaps.push(Gap::new("other_tool_loaded", text));
        }
    }
    gaps
}

/// Starts the program as a child of this process.
pub fn spawn(
    program: &OsStr,
    arguments: &[OsString],
    settings: &AgentSettings,
) -> Result<Started, Error> {
    let mut command = Command::new(program);
    command.args(arguments);
    match ProgramFile::of(&head_of_executable(locate(program.as_ref()))) {
        // The loader of a program for another processor would print an error about the agent.
        ProgramFile::Foreign => {}
        ProgramFile::Static => set_variables(&mut command, settings, ANY_PLATFORM_SUFFIX),
        ProgramFile::Native | ProgramFile::Script(_) => set_variables(&mut command, settings, ""),
    }
    // SAFETY: `restore` makes only system calls, which are safe between `fork` and `exec`.
    unsafe { command.pre_exec(inherited::restore) };
    let ticks = kymo_abi::ticks();
    let child = command
        .spawn()
        .map_err(|cause| cannot_run(program, cause))?;
    Ok(Started { child, ticks })
}

/// Has the loader preload the agent, whose path gets `suffix`, and has the runtimes load it as their tool.
fn set_variables(command: &mut Command, settings: &AgentSettings, suffix: &str) {
    // The user's own preloads stay first.
    let mut preload = env::var_os("LD_PRELOAD").unwrap_or_default();
    if !preload.is_empty() {
        preload.push(":");
    }
    preload.push(with_suffix(settings.agent, suffix));
    command.env("LD_PRELOAD", preload);
    command.env(RECORDER_VARIABLE, settings.config.to_string());

    // AddressSanitizer refuses to start behind a preloaded library, unless it is told not to check.
    let mut sanitizer = OsStr::from_bytes(ASAN_OPTION.to_bytes()).to_owned();
    if let Some(own) = env::var_os(ASAN_VARIABLE) {
        sanitizer.extend([":".into(), own]);
    }
    command.env(ASAN_VARIABLE, sanitizer);

    // Kokkos refuses to start if its two variables differ, so a tool in either one keeps both.
    let is_set = |name| env::var_os(name).is_some();
    let has_kokkos_tool = is_set(KOKKOS_VARIABLE) || is_set(OLD_KOKKOS_VARIABLE);
    for name in INJECTION_VARIABLES
        .into_iter()
        .chain(settings.old_kokkos.then_some(OLD_KOKKOS_VARIABLE))
    {
        let is_taken = if name.starts_with("KOKKOS") {
            has_kokkos_tool
        } else {
            is_set(name)
        };
        if !is_taken {
            command.env(name, settings.agent);
        }
    }
}

/// The first bytes of this program, or of its interpreter if it is a script.
fn head_of_executable(mut path: PathBuf) -> Vec<u8> {
    for _ in 0..=MAX_SCRIPTS {
        let mut head = Vec::new();
        // Opening a named pipe would block.
        if path.is_file() {
            let _ = File::open(&path)
                .and_then(|file| file.take(HEAD_BYTES as u64).read_to_end(&mut head));
        }
        match ProgramFile::of(&head) {
            ProgramFile::Script(interpreter) => path = OsStr::from_bytes(interpreter).into(),
            _ => return head,
        }
    }
    Vec::new()
}

/// Replaces Kymo with the program, which is not recorded. This returns only if that fails.
pub fn run_unrecorded(program: &OsStr, arguments: &[OsString]) -> Error {
    let mut command = Command::new(program);
    Proxy::hand_over(&mut command);
    // SAFETY: there is no `fork`, so anything may run before `exec`.
    unsafe { command.args(arguments).pre_exec(inherited::restore) };
    cannot_run(program, command.exec())
}

fn cannot_run(program: &OsStr, cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::NotFound => Error::NotFound(program.into()),
        io::ErrorKind::WouldBlock => Error::Setup(cause),
        _ => Error::NotExecutable(program.into(), cause),
    }
}

//! Starts the program as if Kymo were not between it and its parent.

pub(crate) mod agent_file;
pub(crate) mod platform_links;
pub(crate) mod proxy;
pub(crate) mod signals;
pub(crate) mod witness;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::{env, io};

pub use crate::process::launch::agent_file::{AGENT, unpack_agent};
pub use crate::process::launch::signals::{
    STOP_SIGNALS, Signals, allow_interrupts, die_of, wake_recorder,
};
pub use crate::process::launch::witness::Witness;
use kymo_abi::config::RECORDER_VARIABLE;
use kymo_abi::handshake::{ASAN_OPTION, INJECTION_VARIABLES};
use kymo_abi::program_file::{ANY_PLATFORM_SUFFIX, HEAD_BYTES, MAX_SCRIPTS, ProgramFile};
use kymo_linux::inherited;
pub use kymo_linux::programs::locate;
pub use kymo_linux::signals::set_of;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::Error;
use crate::process::launch::proxy::Proxy;

const OLD_KOKKOS_VARIABLE: &str = "KOKKOS_PROFILE_LIBRARY";
const ASAN_VARIABLE: &str = "ASAN_OPTIONS";

/// What the agent needs to know.
pub struct Contact<'a> {
    pub agent: &'a Path,
    pub config: &'a kymo_abi::config::AgentConfig<String>,
    pub old_kokkos: bool,
}

/// The recorder holds descriptors for each live process, CPU and binary.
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

/// A gap for each variable by which another tool is loaded in place of the agent.
pub fn other_tools() -> impl Iterator<Item = String> {
    let all = INJECTION_VARIABLES.into_iter().chain([OLD_KOKKOS_VARIABLE]);
    all.filter_map(|name| {
        env::var_os(name).filter(|it| !it.to_string_lossy().contains("libkymo-agent"))?;
        let lost = match name.split('_').next() {
            Some("CUDA") => "CUDA's work is",
            Some("NVTX") => "NVTX's ranges are",
            _ => "Kokkos's regions are",
        };
        Some(format!(
            "{lost} not recorded, as {name} is set for another tool. Unset it"
        ))
    })
}

/// Returns the child, and the ticks at its start.
pub fn spawn(
    program: &OsStr,
    arguments: &[OsString],
    contact: &Contact,
) -> Result<(Child, u64), Error> {
    let Contact {
        agent,
        config,
        old_kokkos,
    } = *contact;
    let mut command = Command::new(program);
    command.args(arguments);
    let suffix = match ProgramFile::of(&head_of_executable(locate(program.as_ref()))) {
        ProgramFile::Foreign => return start(command, program),
        ProgramFile::Static => ANY_PLATFORM_SUFFIX,
        ProgramFile::Native | ProgramFile::Script(_) => "",
    };
    // The user's own preloads stay first.
    let mut preload = env::var_os("LD_PRELOAD").unwrap_or_default();
    preload.push(if preload.is_empty() { "" } else { ":" });
    preload.push(crate::process::launch::platform_links::with_suffix(
        agent, suffix,
    ));

    command
        .env("LD_PRELOAD", preload)
        .env(RECORDER_VARIABLE, config.to_string());
    let mut sanitizer = OsStr::from_bytes(ASAN_OPTION.to_bytes()).to_owned();
    sanitizer.extend(
        env::var_os(ASAN_VARIABLE)
            .into_iter()
            .flat_map(|own| [":".into(), own]),
    );
    command.env(ASAN_VARIABLE, sanitizer);
    // Kokkos refuses to start if its two variables differ.
    let is_free = |name: &&str| {
        env::var_os(name).is_none()
            && !(name.starts_with("KOKKOS") && env::var_os(OLD_KOKKOS_VARIABLE).is_some())
    };
    let names = INJECTION_VARIABLES
        .into_iter()
        .chain((old_kokkos && is_free(&"KOKKOS_TOOLS_LIBS")).then_some(OLD_KOKKOS_VARIABLE));
    command.envs(names.filter(is_free).map(|name| (name, agent)));
    start(command, program)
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

fn start(mut command: Command, program: &OsStr) -> Result<(Child, u64), Error> {
    // SAFETY: `restore` makes only system calls, which are safe between `fork` and `exec`.
    unsafe { command.pre_exec(inherited::restore) };
    let ticks = kymo_abi::ticks();
    Ok((
        command.spawn().map_err(|cause| refusal(program, cause))?,
        ticks,
    ))
}

/// Becomes the program. It returns only if that fails.
pub fn run_unrecorded(program: &OsStr, arguments: &[OsString]) -> Error {
    let mut command = Command::new(program);
    Proxy::hand_over(&mut command);
    // SAFETY: there is no `fork`, so anything may run before `exec`.
    unsafe { command.args(arguments).pre_exec(inherited::restore) };
    refusal(program, command.exec())
}

fn refusal(program: &OsStr, cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::NotFound => Error::NotFound(program.into()),
        io::ErrorKind::WouldBlock => Error::Setup(cause),
        _ => Error::NotExecutable(program.into(), cause),
    }
}

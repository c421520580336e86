//! Decides whether the program that is about to be started can take the agent. If it cannot, its
//! loader would print an error, or its seccomp filter would kill it.

use core::ffi::{CStr, c_char, c_int};

use kymo_abi::program_file::{HEAD_BYTES, MAX_SCRIPTS, ProgramFile};
use kymo_abi::shared::left_out;

use super::program_head::{Head, read_head, read_open};
use crate::core::sys::syscall;
use crate::core::text::{Text, bytes};
use crate::core::{config, link, seccomp};
use crate::loader::libraries;

/// A longer path is not examined.
type Path = Text<512>;

/// Where libc searches if `PATH` is not set.
const DEFAULT_FOLDERS: &[u8] = b"/bin:/usr/bin";

/// How a function of the `exec` family names its program.
#[derive(Clone, Copy)]
pub enum Program {
    /// A path, which is relative to an open folder or to `AT_FDCWD`.
    At(c_int, *const c_char),
    /// A name that is looked for in `PATH`, unless it has a slash.
    Searched(*const c_char),
    Open(c_int),
    /// The system's shell, which suits the agent if libc does.
    Shell,
}

/// How `LD_PRELOAD` names the agent for the next program.
#[derive(Clone, Copy, PartialEq)]
pub enum Preload {
    Plain,
    /// The path ends in [`kymo_abi::program_file::ANY_PLATFORM_SUFFIX`], for a program that has no
    /// agent of its own to examine its children.
    AnyPlatform,
    Omitted,
}

impl Program {
    /// Chooses the preload, and tells the recorder the reason if it is omitted.
    ///
    /// # Safety
    /// Its path is null or a C string.
    pub unsafe fn preload(self) -> Preload {
        let reason = if seccomp::filters::hinders_agent() {
            left_out::SECCOMP
        } else if !is_agent_readable() {
            left_out::AGENT_UNREADABLE
        } else {
            // SAFETY: the caller's promise.
            match unsafe { self.preload_by_file() } {
                Preload::Omitted => left_out::FOREIGN_PROGRAM,
                preload => return preload,
            }
        };
        link::note_left_out(reason);
        Preload::Omitted
    }

    /// # Safety
    /// Its path is null or a C string.
    unsafe fn preload_by_file(self) -> Preload {
        let mut head = [0; HEAD_BYTES];
        let mut length = match self {
            // SAFETY: the caller's promise.
            Self::At(file, path) if unsafe { bytes(path) }.is_empty() => read_open(file, &mut head),
            Self::At(folder, path) => read_head(folder, path, &mut head),
            // SAFETY: the caller's promise.
            Self::Searched(name) => search(unsafe { bytes(name) }, &mut head),
            Self::Open(file) => read_open(file, &mut head),
            Self::Shell => None,
        };
        for _ in 0..=MAX_SCRIPTS {
            let mut path = Path::EMPTY;
            match ProgramFile::of(head.get(..length.unwrap_or(0)).unwrap_or_default()) {
                ProgramFile::Script(interpreter) => path.push_some(interpreter),
                ProgramFile::Foreign => return Preload::Omitted,
                ProgramFile::Static => return Preload::AnyPlatform,
                ProgramFile::Native => break,
            }
            length = read_head(libc::AT_FDCWD, path.as_ptr(), &mut head);
        }
        Preload::Plain
    }
}

/// Whether the loader could read the agent's file. A change of root or a private `/tmp` hides it.
fn is_agent_readable() -> bool {
    // SAFETY: a zero byte follows the path, which the kernel only reads.
    let result = unsafe { syscall!(SYS_access, config::get().agent_path().as_ptr(), libc::R_OK) };
    !matches!(result, Err(libc::ENOENT | libc::EACCES | libc::ENOTDIR))
}

fn search(name: &[u8], head: &mut Head) -> Option<usize> {
    const VARIABLE: &CStr = c"PATH";
    let folders = match name.contains(&b'/') {
        true => b"",
        // SAFETY: the search ends before the program goes on.
        false => unsafe { libraries::variable(VARIABLE) }.unwrap_or(DEFAULT_FOLDERS),
    };
    folders.split(|byte| *byte == b':').find_map(|folder| {
        let mut path = Path::EMPTY;
        if !folder.is_empty() {
            path.try_push(folder).ok()?;
            path.try_push(b"/").ok()?;
        }
        path.try_push(name).ok()?;
        read_head(libc::AT_FDCWD, path.as_ptr(), head)
    })
}

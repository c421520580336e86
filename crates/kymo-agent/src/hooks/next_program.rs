//! Decides whether the program that is about to be started can take the agent. If it cannot, its
//! loader would print an error, or its seccomp filter would kill it.

use core::ffi::{CStr, c_char, c_int};

use kymo_abi::program_file::{HEAD_BYTES, MAX_SCRIPTS, ProgramFile};
use kymo_abi::shared::left_out;

use crate::sys::{Descriptor, syscall};
use crate::text::{Text, bytes};
use crate::{config, libraries, process, seccomp};

/// A longer path is not examined.
type Path = Text<512>;
type Head = [u8; HEAD_BYTES];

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

impl Program {
    /// Tells the recorder the reason if the answer is no.
    ///
    /// # Safety
    /// Its path is null or a C string.
    pub unsafe fn can_take_agent(self) -> bool {
        let reason = if seccomp::hinders_agent() {
            left_out::SECCOMP
        } else if !is_agent_readable() {
            left_out::AGENT_UNREADABLE
        // SAFETY: the caller's promise.
        } else if unsafe { self.is_foreign() } {
            left_out::FOREIGN_PROGRAM
        } else {
            return true;
        };
        process::note_left_out(reason);
        false
    }

    /// # Safety
    /// Its path is null or a C string.
    unsafe fn is_foreign(self) -> bool {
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
                kind => return kind == ProgramFile::Foreign,
            }
            length = read_head(libc::AT_FDCWD, path.as_ptr(), &mut head);
        }
        false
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
            path.push(folder)?;
            path.push(b"/")?;
        }
        path.push(name)?;
        read_head(libc::AT_FDCWD, path.as_ptr(), head)
    })
}

/// Fills `head` from the start of a file, and returns how much of it is filled.
fn read_head(folder: c_int, path: *const c_char, head: &mut Head) -> Option<usize> {
    let flags = libc::O_RDONLY | libc::O_CLOEXEC | libc::O_NONBLOCK | libc::O_NOCTTY;
    // SAFETY: the kernel checks the path, which it only reads.
    let file = Descriptor(unsafe { syscall!(SYS_openat, folder, path, flags) }.ok()?);
    read_open(file.0 as c_int, head)
}

fn read_open(file: c_int, head: &mut Head) -> Option<usize> {
    // SAFETY: the kernel writes within `head`, and leaves the file's position alone.
    unsafe { syscall!(SYS_pread64, file, head.as_mut_ptr(), HEAD_BYTES, 0) }.ok()
}

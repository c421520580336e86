//! Reads the start of a program's file without disturbing the process that is about to run it.
//!
//! Closing any descriptor of a file releases all `fcntl` locks that the process holds on that file.
//! A process that holds one also has the file open, so its own descriptor is used if there is one.

use core::ffi::{c_char, c_int};

use kymo_abi::program_file::HEAD_BYTES;

use crate::config;
use crate::sys::{self, Descriptor, syscall};

pub type Head = [u8; HEAD_BYTES];

/// How many descriptors are searched where `/proc` is missing: the usual limit on open files.
const USUAL_TABLE_SIZE: usize = 1024;

#[derive(PartialEq)]
struct FileId {
    device: (u32, u32),
    inode: u64,
}

impl FileId {
    /// Identifies a regular file. An empty `path` means the descriptor `folder` itself.
    fn of(folder: c_int, path: *const c_char) -> Option<Self> {
        // A network file system must not be made to write the program's data back.
        let flags = libc::AT_EMPTY_PATH | libc::AT_STATX_DONT_SYNC;
        let wanted = libc::STATX_TYPE | libc::STATX_INO;
        // SAFETY: a zeroed `statx` is valid, and the kernel checks the path and only fills that.
        let found = unsafe {
            let mut found: libc::statx = core::mem::zeroed();
            syscall!(SYS_statx, folder, path, flags, wanted, &raw mut found).ok()?;
            found
        };
        let is_regular = u32::from(found.stx_mode) & libc::S_IFMT == libc::S_IFREG;
        let device = (found.stx_dev_major, found.stx_dev_minor);
        is_regular.then_some(Self { device, inode: found.stx_ino })
    }
}

/// Fills `head` from the start of a file, and returns how much of it is filled.
pub fn read_head(folder: c_int, path: *const c_char, head: &mut Head) -> Option<usize> {
    let program = Some(FileId::of(folder, path)?);
    for descriptor in 0..descriptor_table_size().unwrap_or(USUAL_TABLE_SIZE) as c_int {
        if FileId::of(descriptor, c"".as_ptr()) == program {
            return read_open(descriptor, head);
        }
    }
    let flags = libc::O_RDONLY | libc::O_CLOEXEC | libc::O_NONBLOCK | libc::O_NOCTTY;
    // SAFETY: the kernel checks the path, which it only reads.
    let file = Descriptor(unsafe { syscall!(SYS_openat, folder, path, flags) }.ok()?);
    read_open(file.0 as c_int, head)
}

/// Does what [`read_head`] does, for a file that is open.
pub fn read_open(file: c_int, head: &mut Head) -> Option<usize> {
    // SAFETY: the kernel writes within `head`, and leaves the file's position alone.
    unsafe { syscall!(SYS_pread64, file, head.as_mut_ptr(), HEAD_BYTES, 0) }.ok()
}

/// All descriptors are below this number.
fn descriptor_table_size() -> Option<usize> {
    let mut start = [0; 512];
    let length = sys::read_file(c"/proc/self/status", &mut start).ok()?;
    let mut lines = start.get(..length)?.split(|byte| *byte == b'\n');
    config::parse_number(lines.find_map(|line| line.strip_prefix(b"FDSize:\t"))?)
}

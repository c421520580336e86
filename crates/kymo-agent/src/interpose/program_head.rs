//! Reads the start of a program's file without disturbing the process that is about to run it.
//!
//! Closing any descriptor of a file releases all `fcntl` locks that the process holds on that file.
//! A process that holds one also has the file open, so its own descriptor is used if there is one.

use core::ffi::{c_char, c_int};

use kymo_abi::program_file::HEAD_BYTES;

use crate::core::sys::{self, Descriptor, syscall};
use crate::core::text;

pub type Head = [u8; HEAD_BYTES];

/// The least size of a table of descriptors. It grows by doubling.
const BATCH: usize = 64;

/// What identifies a file, whatever its path.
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
        is_regular.then_some(Self {
            device,
            inode: found.stx_ino,
        })
    }
}

/// Fills `head` from the start of a file, and returns how much of it is filled.
pub fn read_head(folder: c_int, path: *const c_char, head: &mut Head) -> Option<usize> {
    if let Some(descriptor) = find_descriptor(FileId::of(folder, path)?) {
        return read_open(descriptor, head);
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

/// Finds a descriptor that the process has for this file. One with `O_PATH` does not count.
fn find_descriptor(file: FileId) -> Option<c_int> {
    for first in (0..descriptor_table_size()).step_by(BATCH) {
        let mut batch = [libc::pollfd {
            fd: 0,
            events: 0,
            revents: 0,
        }; BATCH];
        for (entry, descriptor) in batch.iter_mut().zip(first..first + BATCH) {
            entry.fd = descriptor as c_int;
        }
        // SAFETY: the kernel writes within `batch`. If the call fails, all count as open.
        let _ = unsafe { syscall!(SYS_poll, batch.as_mut_ptr(), BATCH, 0) };
        for entry in batch
            .iter()
            .filter(|entry| entry.revents & libc::POLLNVAL == 0)
        {
            if FileId::of(entry.fd, c"".as_ptr()).as_ref() == Some(&file) {
                return Some(entry.fd);
            }
        }
    }
    None
}

/// All descriptors are below this number. Reading it from `/proc` would add a twentieth to the
/// life of a small process, so that is left for large tables.
fn descriptor_table_size() -> usize {
    let mut size = BATCH;
    while size < libc::FD_SETSIZE {
        if is_beyond_table(size) {
            return size;
        }
        size *= 2;
    }
    sys::for_each_line::<32>(c"/proc/self/status", |line| {
        size = line
            .strip_prefix(b"FDSize:\t")
            .and_then(text::parse_number)
            .unwrap_or(size);
    });
    size
}

/// Linux's `select` fails for a closed descriptor within the table, and ignores one beyond it.
/// `descriptor` is a multiple of 64.
fn is_beyond_table(descriptor: usize) -> bool {
    let (mut set, mut no_wait) = ([0u64; libc::FD_SETSIZE / 64], [0i64; 2]);
    let Some(word) = set.get_mut(descriptor / 64) else {
        return false;
    };
    *word = 1;
    // SAFETY: the set has that many bits, and `no_wait` is laid out as a `timespec`.
    unsafe {
        syscall!(SYS_fcntl, descriptor, libc::F_GETFD) == Err(libc::EBADF)
            && syscall!(
                SYS_pselect6,
                descriptor + 1,
                set.as_mut_ptr(),
                0,
                0,
                &raw mut no_wait
            ) == Ok(0)
    }
}

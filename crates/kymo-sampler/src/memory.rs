//! A thread's stack: the copy that came with a sample, and the memory as it is now.

use std::io;

pub use kymo_linux::remote_memory::{read_memory, read_pieces};
use kymo_symbols::StackMemory;

const FIRST_READ: usize = 4 << 10;
/// As much as a sample can hold.
const HOLE_BYTES: usize = 64 << 10;
const LARGEST_READ: usize = 256 << 10;

pub fn word_in(bytes: &[u8], start: u64, address: u64) -> Option<u64> {
    Some(u64::from_le_bytes(
        *bytes
            .get(address.checked_sub(start)? as usize..)?
            .first_chunk()?,
    ))
}

pub struct StackCopy<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
    /// Whether something outside it has been asked for.
    pub fell_short: bool,
}

impl StackMemory for StackCopy<'_> {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        let word = word_in(self.bytes, self.start, address);
        self.fell_short |= word.is_none();
        word
    }
}

/// Reads a process without stopping it. Each read is longer than the last, as unwinding goes up.
#[derive(Default)]
pub struct Live {
    tid: u32,
    start: u64,
    buffer: Vec<u8>,
    filled: usize,
    next_read: usize,
    pub is_refused: bool,
}

impl Live {
    /// Forgets what was read.
    pub fn of(&mut self, tid: u32) -> &mut Self {
        (self.tid, self.filled, self.next_read) = (tid, 0, FIRST_READ);
        self
    }

    /// The kernel's copy of a stack stops at a page that was never touched, as in a large local array.
    /// Reading it maps the shared page of zeros there, so the next copy goes on.
    pub fn fill_hole(&mut self, end_of_copy: u64) {
        if end_of_copy.is_multiple_of(FIRST_READ as u64) {
            self.next_read = HOLE_BYTES;
            self.read(end_of_copy);
        }
    }

    fn read(&mut self, address: u64) {
        self.buffer.resize(LARGEST_READ, 0);
        let result = read_memory(self.tid, address, &mut self.buffer[..self.next_read]);
        self.is_refused |= result.as_ref().is_err_and(is_refusal);
        (self.start, self.filled) = (address, result.unwrap_or(0));
        self.next_read = LARGEST_READ.min(self.next_read * 2);
    }
}

impl StackMemory for Live {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        word_in(&self.buffer[..self.filled], self.start, address).or_else(|| {
            // A frame's saved registers lie just below its return address.
            self.read(address & !0xfff);
            word_in(&self.buffer[..self.filled], self.start, address)
        })
    }
}

pub fn is_refusal(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::EPERM | libc::EACCES | libc::ENOSYS)
    )
}

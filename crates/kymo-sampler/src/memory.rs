//! The two views of a thread's stack from which it is unwound: the copy that the kernel made with a
//! sample ([`StackCopy`]), and the process's memory as it is now ([`LiveMemory`]).

use std::io;

pub use kymo_linux::remote_memory::{read_memory, read_pieces};
use kymo_symbols::StackMemory;

const PAGE_BYTES: usize = 4 << 10;
/// The most of a stack that a sample can hold.
const MAX_COPY_BYTES: usize = 64 << 10;
const MAX_READ_BYTES: usize = 256 << 10;

/// The 64-bit word at `address`, if that lies in `bytes`, which were copied from the address `start`.
pub fn word_in(bytes: &[u8], start: u64, address: u64) -> Option<u64> {
    let offset = address.checked_sub(start)? as usize;
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// The inner end of a stack, as it was at a sample.
pub struct StackCopy<'a> {
    /// The address of the first byte.
    pub start: u64,
    pub bytes: &'a [u8],
    /// Whether a word outside the copy has been asked for.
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

/// Reads another process's stack without stopping it. Each read is twice as long as the last, as
/// unwinding moves steadily upwards and most stacks are shallow.
#[derive(Default)]
pub struct LiveMemory {
    tid: u32,
    /// The address from which the first `filled` bytes of `buffer` were read.
    start: u64,
    buffer: Vec<u8>,
    filled: usize,
    next_read_bytes: usize,
    /// Whether a read has ever failed for lack of permission.
    pub is_refused: bool,
}

impl LiveMemory {
    /// Turns to this thread's memory, and forgets what was read before.
    pub fn of(&mut self, tid: u32) -> &mut Self {
        self.tid = tid;
        self.filled = 0;
        self.next_read_bytes = PAGE_BYTES;
        self
    }

    /// The kernel's copy of a stack stops at a page that was never touched, as in a large local array.
    /// Reading that page maps the shared page of zeros there, so that the next copy goes on.
    pub fn fill_hole(&mut self, end_of_copy: u64) {
        if end_of_copy.is_multiple_of(PAGE_BYTES as u64) {
            self.next_read_bytes = MAX_COPY_BYTES;
            self.read(end_of_copy);
        }
    }

    fn read(&mut self, address: u64) {
        self.buffer.resize(MAX_READ_BYTES, 0);
        let result = read_memory(self.tid, address, &mut self.buffer[..self.next_read_bytes]);
        self.is_refused |= result.as_ref().is_err_and(is_refusal);
        self.start = address;
        self.filled = result.unwrap_or(0);
        self.next_read_bytes = MAX_READ_BYTES.min(self.next_read_bytes * 2);
    }
}

impl StackMemory for LiveMemory {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        word_in(&self.buffer[..self.filled], self.start, address).or_else(|| {
            // A frame's saved registers lie just below its return address, so the whole page is read.
            self.read(address & !(PAGE_BYTES as u64 - 1));
            word_in(&self.buffer[..self.filled], self.start, address)
        })
    }
}

/// Whether `error` means that reading the process is not allowed, rather than that it has ended.
pub fn is_refusal(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::EPERM | libc::EACCES | libc::ENOSYS)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_gives_only_words_that_lie_wholly_inside_it() {
        let bytes = [7u64, 9].map(u64::to_le_bytes);
        let mut copy = StackCopy {
            start: 0x1000,
            bytes: bytes.as_flattened(),
            fell_short: false,
        };
        assert_eq!([copy.word(0x1000), copy.word(0x1008)], [Some(7), Some(9)]);
        assert!(!copy.fell_short);
        assert_eq!(
            [copy.word(0xff8), copy.word(0x1009), copy.word(u64::MAX)],
            [None; 3]
        );
        assert!(copy.fell_short);
    }

    #[test]
    fn live_memory_reads_on_across_pages_and_stops_at_unmapped_ones() {
        let words: Vec<u64> = (0..4096).collect();
        let mut live = LiveMemory::default();
        live.of(std::process::id());
        for index in (0..words.len()).step_by(300) {
            assert_eq!(
                live.word(&raw const words[index] as u64),
                Some(words[index])
            );
        }
        assert_eq!((live.word(8), live.is_refused), (None, false));
    }
}

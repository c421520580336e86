//! The input and output buffers of all rank processes. They lie in one nameless file, rank after
//! rank, and every rank maps all of it, so that sending data is a plain copy.

use std::fs::File;
use std::io;

use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::error::Error;
use crate::group::{GUARD_BYTES, GroupSize};
use crate::host::free_memory::free_bytes;

const PAGE_BYTES: u64 = 4096;
/// The size of the stamp that each rank writes to each other in the self-test.
pub const STAMP_BYTES: u64 = 8;

/// A file of zeros that lives only in memory.
pub fn shared_file(bytes: u64) -> io::Result<File> {
    let file = File::from(memfd_create("kymo-collective", MemfdFlags::CLOEXEC)?);
    file.set_len(bytes)?;
    Ok(file)
}

// Sizes come from the user, and have 128 bits until they are known to fit in memory.
fn input_capacity(size: GroupSize) -> u128 {
    u128::from(size.input_bytes).next_multiple_of(PAGE_BYTES.into())
}

fn output_capacity(size: GroupSize) -> u128 {
    let data_bytes = size.output_bytes.max(STAMP_BYTES * u64::from(size.ranks));
    (u128::from(data_bytes) + u128::from(GUARD_BYTES)).next_multiple_of(PAGE_BYTES.into())
}

/// Creates the file for all buffers of a group, if the machine has the memory.
pub fn allocate(size: GroupSize) -> Result<File, Error> {
    let ranks = u128::from(size.ranks);
    let bytes = (input_capacity(size) + output_capacity(size)) * ranks;
    // Each rank has page tables for all of it, with 8 bytes for each page of 4096.
    let page_table_bytes = bytes / 512 * ranks;
    Error::check_memory(bytes + page_table_bytes, free_bytes())?;
    Ok(shared_file(bytes as u64)?)
}

/// One process's mapping of all ranks' buffers.
pub struct Buffers {
    mapping: MmapRaw,
    input_capacity: u64,
    output_capacity: u64,
    pub size: GroupSize,
}

impl Buffers {
    /// Maps a file that [`allocate`] made for the same `size`.
    pub fn map(size: GroupSize, file: &File) -> io::Result<Self> {
        Ok(Self {
            mapping: MmapRaw::map_raw(file)?,
            input_capacity: input_capacity(size) as u64,
            output_capacity: output_capacity(size) as u64,
            size,
        })
    }

    /// The address of `bytes` at `offset` in a rank's input. Panics unless they are all mapped.
    #[inline(always)]
    pub fn input(&self, rank: u32, offset: u64, bytes: u64) -> *mut u8 {
        self.check_bounds(rank, offset + bytes, self.input_capacity);
        self.address(rank, offset)
    }

    /// The address of `bytes` at `offset` in a rank's output. Panics unless they are all mapped.
    #[inline(always)]
    pub fn output(&self, rank: u32, offset: u64, bytes: u64) -> *mut u8 {
        self.check_bounds(rank, offset + bytes, self.output_capacity);
        self.address(rank, self.input_capacity + offset)
    }

    #[inline(always)]
    fn check_bounds(&self, rank: u32, end: u64, capacity: u64) {
        assert!(
            rank < self.size.ranks && end <= capacity,
            "an operation exceeds its buffers"
        );
    }

    #[inline(always)]
    fn address(&self, rank: u32, offset: u64) -> *mut u8 {
        let start = u64::from(rank) * (self.input_capacity + self.output_capacity);
        self.mapping
            .as_mut_ptr()
            .wrapping_add((start + offset) as usize)
    }

    /// Faults in the pages of a rank's buffers, so that no timed operation does. That can take
    /// seconds, so `heartbeat` is called now and then.
    pub fn touch(&self, rank: u32, mut heartbeat: impl FnMut()) {
        const PIECE_BYTES: u64 = 16 << 20;
        let start = self.input(rank, 0, 0);
        let bytes = self.input_capacity + self.output_capacity;
        for offset in (0..bytes).step_by(PIECE_BYTES as usize) {
            let piece = start.wrapping_add(offset as usize);
            let length = PIECE_BYTES.min(bytes - offset) as usize;
            // SAFETY: the piece is mapped, and nothing writes to it until all ranks are prepared.
            unsafe {
                // Kernels before 5.14 lack this advice.
                if libc::madvise(piece.cast(), length, libc::MADV_POPULATE_WRITE) != 0 {
                    for page in (0..length).step_by(PAGE_BYTES as usize) {
                        piece.add(page).read_volatile();
                    }
                }
            }
            heartbeat();
        }
    }
}

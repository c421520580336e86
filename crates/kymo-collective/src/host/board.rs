//! The board: shared memory in which rank processes signal to each other, show that they are alive,
//! and exchange the small messages of the low-latency tier.
//!
//! It starts with a row of counters for each rank: its heartbeat, the scratch lines that it has
//! consumed, and the signals that it has received from each rank. Each rank's scratch buffer
//! follows.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use memmap2::MmapRaw;

use crate::host::buffers::shared_file;

/// Counters lie two cache lines apart, as CPUs fetch neighbouring lines together.
const COUNTER_SPACING: usize = 128;
const HEARTBEAT_COLUMN: usize = 0;
const CONSUMED_COLUMN: usize = 1;
const FIRST_SIGNAL_COLUMN: usize = 2;

/// The lines in each rank's scratch buffer.
pub const SCRATCH_LINES: u64 = 4096;
/// The data in a [`ScratchLine`].
pub const LINE_BYTES: usize = 56;

/// One cache line of a scratch buffer, so that a flag arrives together with its data.
#[repr(C)]
pub struct ScratchLine {
    data: [AtomicU64; LINE_BYTES / 8],
    pub flag: AtomicU64,
}

impl ScratchLine {
    /// Stores up to [`LINE_BYTES`] of data.
    #[inline(always)]
    pub fn write(&self, bytes: &[u8]) {
        // A whole line is the usual case, and is copied with a length that the compiler knows.
        let whole = <[u8; LINE_BYTES]>::try_from(bytes).unwrap_or_else(|_| {
            let mut padded = [0; LINE_BYTES];
            padded[..bytes.len()].copy_from_slice(bytes);
            padded
        });
        for (slot, word) in self.data.iter().zip(whole.as_chunks().0) {
            slot.store(u64::from_ne_bytes(*word), Relaxed);
        }
    }

    /// Loads up to [`LINE_BYTES`] of data.
    #[inline(always)]
    pub fn read(&self, bytes: &mut [u8]) {
        let words = self
            .data
            .each_ref()
            .map(|slot| slot.load(Relaxed).to_ne_bytes());
        match bytes.len() {
            LINE_BYTES => bytes.copy_from_slice(words.as_flattened()),
            length => bytes.copy_from_slice(&words.as_flattened()[..length]),
        }
    }
}

/// The counters and scratch buffers of all ranks. Each counter has one writer, and the roots of
/// successive broadcasts take turns at the scratch buffers.
pub struct Board {
    mapping: MmapRaw,
    ranks: usize,
}

/// The bytes of all rows of counters.
fn counter_bytes(ranks: usize) -> usize {
    ranks * (FIRST_SIGNAL_COLUMN + ranks) * COUNTER_SPACING
}

impl Board {
    /// Maps a new board, which processes that are forked later share.
    pub fn new(ranks: u32) -> io::Result<Self> {
        let ranks = ranks as usize;
        let scratch_bytes = ranks * SCRATCH_LINES as usize * size_of::<ScratchLine>();
        let file = shared_file((counter_bytes(ranks) + scratch_bytes) as u64)?;
        Ok(Self {
            mapping: MmapRaw::map_raw(&file)?,
            ranks,
        })
    }

    #[inline(always)]
    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned, lives as long as `self`, and is used only through
        // atomics.
        unsafe { std::slice::from_raw_parts(self.mapping.as_ptr().cast(), self.mapping.len() / 8) }
    }

    #[inline(always)]
    fn counter(&self, rank: u32, column: usize) -> &AtomicU64 {
        let index = rank as usize * (FIRST_SIGNAL_COLUMN + self.ranks) + column;
        &self.words()[index * COUNTER_SPACING / 8]
    }

    /// How many signals `from` has sent to `to`.
    #[inline(always)]
    pub fn signals(&self, from: u32, to: u32) -> &AtomicU64 {
        self.counter(to, FIRST_SIGNAL_COLUMN + from as usize)
    }

    /// A counter that keeps rising while the rank works or waits.
    #[inline(always)]
    pub fn heartbeat(&self, rank: u32) -> &AtomicU64 {
        self.counter(rank, HEARTBEAT_COLUMN)
    }

    /// How many lines of its scratch buffer the rank is done with, over all laps.
    #[inline(always)]
    pub fn consumed_lines(&self, rank: u32) -> &AtomicU64 {
        self.counter(rank, CONSUMED_COLUMN)
    }

    /// The ring buffer in which a rank receives low-latency messages.
    #[inline(always)]
    pub fn scratch(&self, rank: u32) -> &[ScratchLine] {
        let after_counters = &self.words()[counter_bytes(self.ranks) / 8..];
        // SAFETY: a line is exactly eight atomic words, with their alignment.
        let (_, lines, _) = unsafe { after_counters.align_to() };
        let count = SCRATCH_LINES as usize;
        &lines[rank as usize * count..][..count]
    }
}

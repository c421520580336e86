//! The words through which ranks signal, and show that they are alive.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use memmap2::MmapRaw;

/// Neighbouring cache lines are fetched together.
const SPACING: usize = 128;
/// The lines of a rank's scratch buffer, and the data in each.
pub const SCRATCH_LINES: u64 = 4096;
pub const LINE_BYTES: usize = 56;

/// A cache line, so that a flag arrives together with its data.
#[repr(C)]
pub struct Line {
    data: [AtomicU64; LINE_BYTES / 8],
    pub flag: AtomicU64,
}

impl Line {
    /// `bytes` may be fewer than it holds.
    #[inline(always)]
    pub fn write(&self, bytes: &[u8]) {
        let whole = <[u8; LINE_BYTES]>::try_from(bytes).unwrap_or_else(|_| {
            let mut padded = [0; LINE_BYTES];
            padded[..bytes.len()].copy_from_slice(bytes);
            padded
        });
        self.data
            .iter()
            .zip(whole.as_chunks().0)
            .for_each(|(word, it)| word.store(u64::from_ne_bytes(*it), Relaxed));
    }

    #[inline(always)]
    pub fn read(&self, bytes: &mut [u8]) {
        let words = self
            .data
            .each_ref()
            .map(|it| it.load(Relaxed).to_ne_bytes());
        match bytes.len() {
            LINE_BYTES => bytes.copy_from_slice(words.as_flattened()),
            length => bytes.copy_from_slice(&words.as_flattened()[..length]),
        }
    }
}

/// Each word has one writer, but for those of scratch buffers, which roots take turns at.
pub struct Board {
    mapping: MmapRaw,
    ranks: usize,
}

impl Board {
    pub fn new(ranks: u32) -> io::Result<Self> {
        let ranks = ranks as usize;
        let bytes = ranks * ((ranks + 2) * SPACING + size_of::<Line>() * SCRATCH_LINES as usize);
        Ok(Self {
            mapping: MmapRaw::map_raw(&super::memory::file(bytes as u64)?)?,
            ranks,
        })
    }

    #[inline(always)]
    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned, lives as long as this does, and is used only through atomics.
        unsafe { std::slice::from_raw_parts(self.mapping.as_ptr().cast(), self.mapping.len() / 8) }
    }

    #[inline(always)]
    fn of(&self, rank: u32, column: usize) -> &AtomicU64 {
        &self.words()[(rank as usize * (self.ranks + 2) + column) * SPACING / 8]
    }

    /// How many signals `from` has sent to `to`.
    #[inline(always)]
    pub fn signals(&self, from: u32, to: u32) -> &AtomicU64 {
        self.of(to, 2 + from as usize)
    }

    /// It changes while the rank works or waits.
    #[inline(always)]
    pub fn pulse(&self, rank: u32) -> &AtomicU64 {
        self.of(rank, 0)
    }

    /// How many lines of its scratch buffer the rank is done with, in all.
    #[inline(always)]
    pub fn consumed(&self, rank: u32) -> &AtomicU64 {
        self.of(rank, 1)
    }

    #[inline(always)]
    pub fn scratch(&self, rank: u32) -> &[Line] {
        let (start, count) = (
            self.ranks * (self.ranks + 2) * SPACING / 8,
            SCRATCH_LINES as usize,
        );
        // SAFETY: a line is eight such words.
        let (_, lines, _) = unsafe { self.words()[start..].align_to() };
        &lines[rank as usize * count..][..count]
    }

    pub fn watch(&self) -> Watch {
        Watch(
            (0..self.ranks as u32)
                .map(|it| (self.pulse(it).load(Relaxed), Duration::ZERO))
                .collect(),
        )
    }
}

/// Each rank's last pulse, and how long that has been waited on. Stopping the whole job adds nothing.
pub struct Watch(Vec<(u64, Duration)>);

impl Watch {
    pub fn look(&mut self, board: &Board, waited: Option<Duration>) {
        for (rank, (last, silence)) in (0..).zip(&mut self.0) {
            let pulse = board.pulse(rank).load(Relaxed);
            let is_same = std::mem::replace(last, pulse) == pulse;
            *silence = if is_same {
                *silence + waited.unwrap_or_default()
            } else {
                Duration::ZERO
            };
        }
    }

    /// The one that the others wait for, among those that `is_busy`.
    pub fn quietest(&self, is_busy: impl Fn(u32) -> bool) -> (u32, Duration) {
        let busy = (0..).zip(&self.0).filter(|(rank, _)| is_busy(*rank));
        busy.map(|(rank, it)| (rank, it.1))
            .max_by_key(|it| it.1)
            .unwrap_or_default()
    }
}

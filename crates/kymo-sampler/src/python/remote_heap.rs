//! Reads the heap of a running Python process in blocks, with as few system calls as possible. Its
//! objects may change or go while they are read.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use crate::memory::{is_refusal, read_memory, read_pieces};
use kymo_linux::clock;

/// A cache of the blocks that hold one thread's frames. Each block is read once, so that
/// neighbouring objects are seen at one instant.
pub struct RemoteHeap {
    tid: u32,
    /// The size of a block: a power of two, and at most a page.
    block_size: usize,
    /// The blocks that have been read, by address.
    blocks: FxHashMap<u64, Block>,
    bytes: Vec<u8>,
    /// The addresses of the blocks that have been asked for since the last refresh, in order.
    used: Vec<u64>,
    /// When the last system call that read the heap returned.
    pub read_at: u64,
    /// Whether a read has failed for lack of permission.
    pub is_refused: bool,
}

struct Block {
    /// Where it lies in [`RemoteHeap::bytes`].
    offset: usize,
    is_used: bool,
}

impl RemoteHeap {
    pub fn new(tid: u32, block_size: usize) -> Self {
        let (blocks, bytes, used) = Default::default();
        Self {
            tid,
            block_size,
            blocks,
            bytes,
            used,
            read_at: 0,
            is_refused: false,
        }
    }

    pub fn tid(&self) -> u32 {
        self.tid
    }

    /// Drops all that was read, and reads the blocks that were last used again. A thread's frames
    /// mostly stay in the same blocks, so this one system call sees them all at nearly one instant.
    pub fn refresh(&mut self) {
        let mut pieces: Vec<(u64, usize)> = Vec::with_capacity(self.used.len());
        for &address in &self.used {
            match pieces.last_mut() {
                Some((start, length)) if *start + *length as u64 == address => {
                    *length += self.block_size
                }
                _ => pieces.push((address, self.block_size)),
            }
        }
        self.bytes.resize(self.used.len() * self.block_size, 0);
        let filled = read_pieces(self.tid, &pieces, &mut self.bytes).unwrap_or(0);
        self.read_at = clock::now();
        self.blocks.clear();
        for (index, address) in self
            .used
            .drain(..)
            .take(filled / self.block_size)
            .enumerate()
        {
            self.blocks.insert(
                address,
                Block {
                    offset: index * self.block_size,
                    is_used: false,
                },
            );
        }
    }

    /// Keeps what has been used so far out of the next refresh.
    pub fn forget(&mut self) {
        self.used.clear();
        self.blocks.clear();
        self.bytes.clear();
    }

    /// Reads an aligned word, from the cache if its block is there.
    pub fn word(&mut self, address: u64) -> Option<u64> {
        let start = address & !(self.block_size as u64 - 1);
        let block = match self.blocks.entry(start) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let offset = self.bytes.len();
                self.bytes.resize(offset + self.block_size, 0);
                let result = read_memory(self.tid, start, &mut self.bytes[offset..]);
                self.read_at = clock::now();
                self.is_refused |= result.as_ref().is_err_and(is_refusal);
                if result.ok() != Some(self.block_size) {
                    self.bytes.truncate(offset);
                    return None;
                }
                new.insert(Block {
                    offset,
                    is_used: false,
                })
            }
        };
        if !std::mem::replace(&mut block.is_used, true) {
            self.used.push(start);
        }
        let bytes = &self.bytes[block.offset..][..self.block_size];
        bytes[(address - start) as usize..]
            .first_chunk()
            .copied()
            .map(u64::from_le_bytes)
    }
}

//! The rings of a process that has more recording threads than its header has rings.
//!
//! The kernel allows a process 65,530 mappings by default, and a program with thousands of threads
//! needs those for its stacks. So these rings are not mapped one by one, but in blocks. Nothing
//! here is mapped until the first such ring is needed.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use kymo_abi::shared::{
    BLOCK_BYTES, BLOCK_RINGS, HEADER_RINGS, Header, MAX_RINGS, RingControl, SMALL_RING_BYTES,
    block_offset, control_offset, ring_offset,
};

use crate::core::ring::Writer;
use crate::core::ring_memory::Anchor;
use crate::core::sys::{Result, syscall};

const EXTRA_RINGS: usize = MAX_RINGS - HEADER_RINGS;

/// The writers of the rings from `HEADER_RINGS` on. All zero is valid, and has no ring in use.
#[repr(C)]
pub struct ExtraRings {
    /// The address of each block, or zero until it is mapped.
    blocks: [AtomicUsize; EXTRA_RINGS / BLOCK_RINGS],
    pub writers: [Writer; EXTRA_RINGS],
}

// SAFETY: only a writer's owner touches its cells, and all other fields are atomics.
unsafe impl Sync for ExtraRings {}

impl ExtraRings {
    /// Hands ring `index` to the thread `tid`. `earlier` is a mapped part of the file before all
    /// blocks.
    pub fn open(
        &self,
        index: usize,
        tid: u32,
        earlier: Anchor,
        header: &Header,
    ) -> Result<&Writer> {
        let extra_index = index.checked_sub(HEADER_RINGS).ok_or(libc::EINVAL)?;
        let writer = self.writers.get(extra_index).ok_or(libc::EINVAL)?;
        let block = extra_index / BLOCK_RINGS;
        let block_address = self.map_block(block, earlier, header)?;
        let address_of = |file_offset: usize| block_address + (file_offset - block_offset(block));
        // SAFETY: the ring's control lies in its block, which is never unmapped.
        let control = unsafe { &*(address_of(control_offset(index)) as *const RingControl) };
        writer
            .memory
            .open_mapped(address_of(ring_offset(index)), SMALL_RING_BYTES);
        writer.open(control, SMALL_RING_BYTES, tid);
        Ok(writer)
    }

    /// Returns the address of a block, and maps it if no other thread has.
    fn map_block(&self, block: usize, earlier: Anchor, header: &Header) -> Result {
        let slot = self.blocks.get(block).ok_or(libc::EINVAL)?;
        let known = slot.load(Acquire);
        if known != 0 {
            return Ok(known);
        }
        let anchor = self.last_block_before(block).unwrap_or(earlier);
        let address = anchor.map(block_offset(block), BLOCK_BYTES)?;
        if let Err(first) = slot.compare_exchange(0, address, AcqRel, Acquire) {
            // SAFETY: another thread was first, so nobody has seen this mapping.
            let _ = unsafe { syscall!(SYS_munmap, address, BLOCK_BYTES) };
            return Ok(first);
        }
        header
            .mapped_ring_bytes
            .fetch_add(BLOCK_BYTES as u64, Relaxed);
        Ok(address)
    }

    fn last_block_before(&self, block: usize) -> Option<Anchor> {
        for (number, slot) in self.blocks.get(..block)?.iter().enumerate().rev() {
            let address = slot.load(Acquire);
            if address != 0 {
                return Some(Anchor {
                    address,
                    file_offset: block_offset(number),
                    bytes: BLOCK_BYTES,
                });
            }
        }
        None
    }
}

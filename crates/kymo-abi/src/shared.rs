//! The memory that one process image shares with the recorder.
//!
//! ```text
//! | Header, with a RingControl for each of these rings: | 8 large rings | 4,088 small rings |
//! | a block: 128 RingControls | 128 small rings | further blocks
//! ```
//!
//! A ring has one writer, the thread that claimed it, and one reader, the recorder. `head` and
//! `tail` count bytes and never wrap. Bytes from `tail` to `head` belong to the recorder and the
//! rest to the writer. The file is sparse, and both sides map it only as far as it is used.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::python::SWITCHES;

/// The most threads of one process that can record at the same time.
pub const MAX_RINGS: usize = 131_072;
/// How many rings have their controls in the header. Few processes need more.
pub const HEADER_RINGS: usize = 4096;
/// How many of the later rings form a block, which the agent maps as a whole.
pub const BLOCK_RINGS: usize = 128;
const BLOCK_CONTROL_BYTES: usize = BLOCK_RINGS * size_of::<RingControl>();
/// The size of a block: the controls of its rings, and then the rings.
pub const BLOCK_BYTES: usize = BLOCK_CONTROL_BYTES + BLOCK_RINGS * SMALL_RING_BYTES;
/// The size of every ring after the large ones.
pub const SMALL_RING_BYTES: usize = 256 << 10;
const LARGE_RINGS: usize = 8;
const LARGE_RING_BYTES: usize = 4 << 20;

/// The signal with which a writer wakes the recorder. Its default action is to do nothing.
pub const DOORBELL_SIGNAL: i32 = 23; // SIGURG

/// Why the agent has left something unrecorded. Each is a bit, which needs no ring to be told.
pub mod left_out {
    /// A ring could not be mapped.
    pub const NO_MEMORY: u32 = 1;
    /// The program has set a seccomp filter that forbids some of the agent's system calls.
    pub const SECCOMP: u32 = 2;
    /// A program for another word size or processor was started without the agent.
    pub const FOREIGN_PROGRAM: u32 = 4;
    /// A program was started without the agent, whose file it could not have read.
    pub const AGENT_UNREADABLE: u32 = 8;
    /// The program has forbidden itself to read the time-stamp counter.
    pub const NO_CLOCK: u32 = 16;
    /// A library was left unpatched, as a signal ended the wait for its plan.
    pub const INTERRUPTED: u32 = 32;
}

/// The signals by which a user asks a program to end: SIGHUP, SIGINT, SIGQUIT and SIGTERM.
pub const ENDING_SIGNALS: [i32; 4] = [1, 2, 3, 15];

/// Stands in place of the time of an exit at which the agent has not read the clock.
pub const UNTIMED_EXIT: u64 = u64::MAX;

/// The start of the shared file.
#[repr(C)]
pub struct Header {
    /// Advanced by the recorder for as long as it makes progress.
    pub heartbeat: AtomicU64,
    /// Set by the recorder before it sleeps; cleared by the writer that wakes it.
    pub asleep: AtomicU32,
    /// Set by the recorder when it wants no more records.
    pub closed: AtomicU32,
    /// Set by the recorder while no window is open or near, so that costly sources can rest.
    pub resting: AtomicU32,
    /// How many rings have ever been claimed.
    pub rings_used: AtomicU32,
    /// The status passed to `exit`. Valid once `exit_ticks` is not zero.
    pub exit_code: AtomicU32,
    /// When the process called `exit`, or [`UNTIMED_EXIT`].
    pub exit_ticks: AtomicU64,
    /// Time that writers spent waiting for room.
    pub wait_ticks: AtomicU64,
    /// How much of the process's address space its rings take.
    pub mapped_ring_bytes: AtomicU64,
    /// The bits in [`left_out`] that apply.
    pub left_out: AtomicU32,
    /// Set by the recorder for a few seconds after it has had one of the [`ENDING_SIGNALS`].
    pub interrupted: AtomicU32,
    /// Counts the losses of threads for which no ring was left.
    pub ringless: RingControl,
    /// The positions in each of the first rings.
    pub rings: [RingControl; HEADER_RINGS],
    /// A bit for each Python function, by its number, which the recorder sets if it wants no more of it.
    switches: [AtomicU64; SWITCHES / 64],
}

impl Header {
    /// Whether the calls of this Python function would be discarded.
    #[inline]
    pub fn is_switched_off(&self, number: usize) -> bool {
        self.switches
            .get(number / 64)
            .is_some_and(|word| word.load(Relaxed) >> (number % 64) & 1 != 0)
    }

    /// Tells the agent that the calls of this Python function would be discarded.
    pub fn switch_off(&self, number: usize) {
        if let Some(word) = self.switches.get(number / 64) {
            word.fetch_or(1 << (number % 64), Relaxed);
        }
    }
}

/// The positions in one ring. The two sides write to different cache lines.
#[repr(C, align(64))]
pub struct RingControl {
    /// Bytes written. Storing it commits a record.
    pub head: AtomicU64,
    /// Records dropped because the ring stayed full.
    pub lost: AtomicU64,
    _rest_of_line: [u64; 6],
    /// Bytes read.
    pub tail: AtomicU64,
}

/// The size of ring `index`: a power of two.
pub const fn ring_bytes(index: usize) -> usize {
    if index < LARGE_RINGS {
        LARGE_RING_BYTES
    } else {
        SMALL_RING_BYTES
    }
}

/// Where the first ring starts, which is how much is mapped of a file whose rings are unused.
pub const HEADER_BYTES: usize = size_of::<Header>().next_multiple_of(4096);
const FIRST_SMALL_RING_OFFSET: usize = HEADER_BYTES + LARGE_RINGS * LARGE_RING_BYTES;

/// Where the block with this number starts.
pub const fn block_offset(block: usize) -> usize {
    FIRST_SMALL_RING_OFFSET + (HEADER_RINGS - LARGE_RINGS) * SMALL_RING_BYTES + block * BLOCK_BYTES
}

/// Where ring `index` starts. A file of that size has room for `index` rings.
pub const fn ring_offset(index: usize) -> usize {
    if index < LARGE_RINGS {
        HEADER_BYTES + index * LARGE_RING_BYTES
    } else if index < HEADER_RINGS {
        FIRST_SMALL_RING_OFFSET + (index - LARGE_RINGS) * SMALL_RING_BYTES
    } else {
        let extra = index - HEADER_RINGS;
        block_offset(extra / BLOCK_RINGS)
            + BLOCK_CONTROL_BYTES
            + extra % BLOCK_RINGS * SMALL_RING_BYTES
    }
}

/// Where the [`RingControl`] of ring `index` is.
pub const fn control_offset(index: usize) -> usize {
    if index < HEADER_RINGS {
        core::mem::offset_of!(Header, rings) + index * size_of::<RingControl>()
    } else {
        let extra = index - HEADER_RINGS;
        block_offset(extra / BLOCK_RINGS) + extra % BLOCK_RINGS * size_of::<RingControl>()
    }
}

/// Whether ring `index` is the first of a block.
pub const fn starts_block(index: usize) -> bool {
    index >= HEADER_RINGS && (index - HEADER_RINGS).is_multiple_of(BLOCK_RINGS)
}

#[cfg(test)]
mod tests {
    extern crate std;

    use super::*;

    #[test]
    fn rings_and_controls_are_aligned_and_do_not_overlap() {
        let mut parts = std::vec::Vec::new();
        for index in 0..MAX_RINGS {
            assert_eq!(ring_offset(index) % 4096, 0);
            assert_eq!(control_offset(index) % align_of::<RingControl>(), 0);
            assert!(control_offset(index) < ring_offset(index));
            parts.push(ring_offset(index)..ring_offset(index) + ring_bytes(index));
            parts.push(control_offset(index)..control_offset(index) + size_of::<RingControl>());
        }
        parts.sort_by_key(|part| part.start);
        assert!(parts.windows(2).all(|pair| pair[0].end <= pair[1].start));
        assert!(parts.iter().all(|part| part.end <= ring_offset(MAX_RINGS)));
    }

    #[test]
    fn a_file_of_half_the_rings_ends_with_a_whole_block() {
        // The agent halves the number of rings to stay within a program's limits.
        let mut count = MAX_RINGS;
        while count >= HEADER_RINGS {
            assert!(starts_block(count));
            count /= 2;
        }
    }
}

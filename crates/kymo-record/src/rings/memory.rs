//! The recorder's view of the memory that a profiled process shares with it: a header, and a ring
//! buffer for each thread.
//!
//! The program can write anything there, so nothing that is read is trusted.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use kymo_abi::record::{RECORD_BYTES, RingRecord};
use kymo_abi::shared::{
    HEADER_BYTES, Header, MAX_RINGS, RingControl, control_offset, ring_bytes, ring_offset,
};
use memmap2::{MmapOptions, MmapRaw, RemapOptions, UncheckedAdvice};
use rustix::fs::{SealFlags, fcntl_get_seals, fstat};

/// The mapping of one process's header and rings.
pub struct RingMemory {
    /// The header, and the rings that threads have claimed so far.
    mapping: MmapRaw,
    mapped_rings: usize,
    /// How many rings the file has room for.
    ring_count: usize,
}

impl RingMemory {
    /// Maps the header of a file that a process has sent, which is said to hold `ring_count` rings.
    pub fn map(file: &OwnedFd, ring_count: usize) -> io::Result<Self> {
        let ring_count = ring_count.min(MAX_RINGS);
        // A file that could shrink could crash the recorder.
        if !fcntl_get_seals(file)?.contains(SealFlags::SHRINK)
            || fstat(file)?.st_size < ring_offset(ring_count) as i64
        {
            return Err(io::Error::other("its shared memory is not sealed"));
        }
        let mapping = MmapOptions::new().len(HEADER_BYTES).map_raw(file)?;
        Ok(Self {
            mapping,
            mapped_rings: 0,
            ring_count,
        })
    }

    /// Maps the rings that have been claimed since the last call, and returns how many are mapped.
    /// If that fails, their writers count what they lose.
    pub fn map_claimed_rings(&mut self) -> usize {
        let claimed = self.claimed_rings();
        if claimed > self.mapped_rings {
            let may_move = RemapOptions::new().may_move(true);
            // SAFETY: the file is sealed at a size that holds `ring_count` rings.
            if unsafe { self.mapping.remap(ring_offset(claimed), may_move) }.is_ok() {
                self.mapped_rings = claimed;
            }
        }
        self.mapped_rings
    }

    /// How much of the process's address space the header and the rings take.
    pub fn bytes_in_process(&self) -> u64 {
        let rings = self.header().mapped_ring_bytes.load(Relaxed);
        rings.saturating_add(HEADER_BYTES as u64)
    }

    /// The flags and counts that the process and the recorder exchange.
    pub fn header(&self) -> &Header {
        // SAFETY: the mapping starts with a header, and any bytes are valid for its atomics.
        unsafe { &*self.mapping.as_ptr().cast() }
    }

    fn claimed_rings(&self) -> usize {
        self.ring_count
            .min(self.header().rings_used.load(Acquire) as usize)
    }

    /// The ring with this index, which must have been mapped.
    pub fn ring(&self, index: usize) -> Ring<'_> {
        assert!(index < self.mapped_rings);
        // SAFETY: the ring lies inside the mapping, aligned, and any bytes are valid for atomics.
        let records = unsafe {
            let start = self.mapping.as_ptr().add(ring_offset(index));
            std::slice::from_raw_parts(start.cast(), ring_bytes(index) / RECORD_BYTES)
        };
        // SAFETY: a ring's control lies before it in the mapping, aligned, and consists of atomics.
        let control = unsafe { &*self.mapping.as_ptr().add(control_offset(index)).cast() };
        Ring { control, records }
    }

    /// Gives back the rings' memory, which a process that runs on would otherwise keep.
    pub fn free_rings(&self) {
        // The controls between the blocks must stay, as writers compute addresses from them.
        for index in 0..self.mapped_rings {
            // SAFETY: the ring then reads as zeros, and nothing that is read from it is trusted.
            let _ = unsafe {
                self.mapping.unchecked_advise_range(
                    UncheckedAdvice::Remove,
                    ring_offset(index),
                    ring_bytes(index),
                )
            };
        }
    }

    /// How many events the process's threads have dropped, for lack of room or of a ring.
    pub fn lost_events(&self) -> u64 {
        let header = self.header();
        let mut lost = header.ringless.lost.load(Relaxed);
        for index in 0..self.claimed_rings() {
            let mapped_control = (index < self.mapped_rings).then(|| self.ring(index).control);
            if let Some(control) = mapped_control.or(header.rings.get(index)) {
                lost = lost.saturating_add(control.lost.load(Relaxed));
            }
        }
        lost
    }
}

/// One thread's ring buffer. A *position* counts the records since its start, and never wraps.
#[derive(Clone, Copy)]
pub struct Ring<'a> {
    control: &'a RingControl,
    records: &'a [[AtomicU64; 2]],
}

impl<'a> Ring<'a> {
    /// How many records the ring holds.
    pub fn capacity(&self) -> u64 {
        self.records.len() as u64
    }

    /// The position up to which the thread has written.
    pub fn head(&self) -> u64 {
        self.control.head.load(Acquire) / RECORD_BYTES as u64
    }

    /// The records from the position `start` up to `end`, or up to where the ring wraps.
    pub fn records(&self, start: u64, end: u64) -> impl Iterator<Item = RingRecord> + use<'a> {
        let offset = (start % self.capacity()) as usize;
        self.records[offset..]
            .iter()
            .take((end - start) as usize)
            .map(load)
    }

    /// The record at one position.
    pub fn record(&self, position: u64) -> RingRecord {
        load(&self.records[(position % self.capacity()) as usize])
    }

    /// Copies the payload of a message, which begins at the position `start`.
    pub fn payload(&self, start: u64, bytes: usize) -> Vec<u8> {
        let records = bytes.div_ceil(RECORD_BYTES);
        let mut payload = Vec::with_capacity(records * RECORD_BYTES);
        for position in (start..).take(records) {
            let RingRecord(words) = self.record(position);
            payload.extend_from_slice(words.map(u64::to_le_bytes).as_flattened());
        }
        payload.truncate(bytes);
        payload
    }

    /// Gives the writer everything before `tail`, and wakes it if it may be waiting for room.
    pub fn release(&self, tail: u64) {
        let old_tail =
            self.control.tail.swap(tail * RECORD_BYTES as u64, Release) / RECORD_BYTES as u64;
        if tail != old_tail && self.head().wrapping_sub(old_tail) > self.capacity() / 2 {
            // SAFETY: the futex is the low half of `tail`, which is mapped.
            unsafe {
                libc::syscall(
                    libc::SYS_futex,
                    self.control.tail.as_ptr(),
                    libc::FUTEX_WAKE,
                    1,
                )
            };
        }
    }
}

#[inline(always)]
fn load([low, high]: &[AtomicU64; 2]) -> RingRecord {
    RingRecord([low.load(Relaxed), high.load(Relaxed)])
}

/// Whether a record's date is still to come. Such a record is damaged, and must not be waited for, or it
/// would block its ring.
pub fn is_in_future(ticks: u64) -> bool {
    ticks > kymo_abi::ticks()
}

//! The reading end of a process's rings. The program can write anything there, so nothing that is
//! read is trusted.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use kymo_abi::record::{RECORD_BYTES, RingRecord};
use kymo_abi::shared::{Header, MAX_RINGS, RingControl, ring_bytes, ring_offset};
use memmap2::{MmapOptions, MmapRaw, RemapOptions, UncheckedAdvice};
use rustix::fs::{SealFlags, fcntl_get_seals, fstat};

pub struct Shared {
    /// The header, and the rings that have been claimed so far.
    mapping: MmapRaw,
    mapped_rings: usize,
    /// How many rings the file has room for.
    ring_count: usize,
}

#[derive(Clone, Copy)]
pub struct Ring<'a> {
    control: &'a RingControl,
    records: &'a [[AtomicU64; 2]],
}

impl Shared {
    pub fn map(file: &OwnedFd, ring_count: usize) -> io::Result<Self> {
        let ring_count = ring_count.min(MAX_RINGS);
        let bytes = ring_offset(ring_count);
        // A file that could shrink could crash the recorder.
        if !fcntl_get_seals(file)?.contains(SealFlags::SHRINK)
            || fstat(file)?.st_size < bytes as i64
        {
            return Err(io::Error::other("its shared memory is not sealed"));
        }
        let mapping = MmapOptions::new().len(ring_offset(0)).map_raw(file)?;
        Ok(Self {
            mapping,
            mapped_rings: 0,
            ring_count,
        })
    }

    /// Maps the rings that have been claimed since the last call, and returns how many are mapped.
    /// If that fails, their writers count what they lose.
    pub fn map_claimed_rings(&mut self) -> usize {
        let claimed = self.rings_used();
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
        self.header()
            .mapped_ring_bytes
            .load(Relaxed)
            .saturating_add(ring_offset(0) as u64)
    }

    pub fn header(&self) -> &Header {
        // SAFETY: the mapping starts with a header, and any bytes are valid for its atomics.
        unsafe { &*self.mapping.as_ptr().cast() }
    }

    fn rings_used(&self) -> usize {
        self.ring_count
            .min(self.header().rings_used.load(Acquire) as usize)
    }

    pub fn ring(&self, index: usize) -> Ring<'_> {
        assert!(index < self.mapped_rings);
        // SAFETY: the ring lies inside the mapping, aligned, and any bytes are valid for atomics.
        let records = unsafe {
            let start = self.mapping.as_ptr().add(ring_offset(index));
            std::slice::from_raw_parts(start.cast(), ring_bytes(index) / RECORD_BYTES)
        };
        Ring {
            control: &self.header().rings[index],
            records,
        }
    }

    /// Gives back their memory, which a process that runs on would otherwise keep.
    pub fn free_rings(&self) {
        let (start, end) = (ring_offset(0), ring_offset(self.mapped_rings));
        // SAFETY: they then read as zeros, and nothing that is read from them is trusted.
        let _ = unsafe {
            self.mapping
                .unchecked_advise_range(UncheckedAdvice::Remove, start, end - start)
        };
    }

    pub fn lost(&self) -> u64 {
        let header = self.header();
        let controls = header.rings[..self.rings_used()]
            .iter()
            .chain([&header.ringless]);
        controls.fold(0, |sum: u64, control| {
            sum.saturating_add(control.lost.load(Relaxed))
        })
    }
}

/// Positions count records, and never wrap.
impl<'a> Ring<'a> {
    pub fn capacity(&self) -> u64 {
        self.records.len() as u64
    }

    pub fn head(&self) -> u64 {
        self.control.head.load(Acquire) / RECORD_BYTES as u64
    }

    /// The records from `start` up to `end`, or up to where the ring wraps.
    pub fn records(&self, start: u64, end: u64) -> impl Iterator<Item = RingRecord> + use<'a> {
        let offset = (start % self.capacity()) as usize;
        let records = self.records[offset..].iter().take((end - start) as usize);
        records.map(|words| RingRecord([words[0].load(Relaxed), words[1].load(Relaxed)]))
    }

    pub fn record(&self, position: u64) -> RingRecord {
        RingRecord(
            self.records[(position % self.capacity()) as usize]
                .each_ref()
                .map(|it| it.load(Relaxed)),
        )
    }

    /// The bytes of a message, from its first record on.
    pub fn payload(&self, start: u64, bytes: usize) -> Vec<u8> {
        let records = (start..)
            .take(bytes.div_ceil(RECORD_BYTES))
            .map(|at| self.record(at).0.map(u64::to_le_bytes));
        let mut payload = Vec::from_iter(records).into_flattened().into_flattened();
        payload.truncate(bytes);
        payload
    }

    /// Gives the writer everything before `tail`, and wakes it if it may be waiting for room.
    pub fn release(&self, tail: u64) {
        let before =
            self.control.tail.swap(tail * RECORD_BYTES as u64, Release) / RECORD_BYTES as u64;
        if tail != before && self.head().wrapping_sub(before) > self.capacity() / 2 {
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

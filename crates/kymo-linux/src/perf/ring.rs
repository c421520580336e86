//! The ring buffer into which the kernel writes one CPU's perf records.
//!
//! Positions are counts of bytes that only grow. The kernel writes at the *head*, and the reader frees
//! room by moving the *tail*.

use std::io;
use std::mem::offset_of;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{PERF_RECORD_SAMPLE, perf_event_mmap_page};

use crate::clock::namespace::from_kernel_time;

pub const PAGE: usize = 4096;

/// The mapping of a ring: a page of positions, and then the records.
pub struct RingMemory(MmapRaw);

impl RingMemory {
    fn atomic(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: callers pass an aligned offset inside the mapping, which lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.0.as_mut_ptr().add(offset).cast()) }
    }

    fn tail(&self) -> &AtomicU64 {
        self.atomic(offset_of!(perf_event_mmap_page, data_tail))
    }

    /// The position up to which records have been written.
    pub fn head(&self) -> u64 {
        self.atomic(offset_of!(perf_event_mmap_page, data_head))
            .load(Ordering::Acquire)
    }

    pub fn capacity(&self) -> u64 {
        (self.0.len() - PAGE) as u64
    }

    /// How far the ring's owner is behind the position `head`.
    pub fn unread_bytes_at(&self, head: u64) -> u64 {
        head.saturating_sub(self.tail().load(Ordering::Relaxed))
    }

    /// The word at a position. Records are made of whole words, so a word never wraps.
    pub fn word(&self, position: u64) -> u64 {
        let offset = position & (self.capacity() - 1) & !7;
        self.atomic(PAGE + offset as usize).load(Ordering::Relaxed)
    }
}

/// The one reader that consumes a ring's records.
pub struct Ring {
    /// The event that owns the ring.
    pub event: Arc<OwnedFd>,
    memory: Arc<RingMemory>,
    /// The position of the next record.
    tail: u64,
    /// The head, as of the last `refresh`.
    head: u64,
    /// The tail that the kernel has been told of.
    released: u64,
    /// The last head at which there may have been no room for a record.
    full_at: Option<u64>,
    largest_record: u64,
}

impl Ring {
    /// Maps an event's ring, of a power of two `bytes`. A refusal to lock that much memory gives `ENOMEM`.
    pub fn map(event: OwnedFd, bytes: usize, largest_record: u64) -> io::Result<Self> {
        let mapping = MmapOptions::new().len(PAGE + bytes).map_raw(&event);
        let mapping = mapping.map_err(|error| match error.raw_os_error() {
            Some(libc::EPERM) => io::Error::from_raw_os_error(libc::ENOMEM),
            _ => error,
        })?;
        Ok(Self {
            event: Arc::new(event),
            memory: Arc::new(RingMemory(mapping)),
            tail: 0,
            head: 0,
            released: 0,
            full_at: None,
            largest_record,
        })
    }

    pub fn memory(&self) -> Arc<RingMemory> {
        self.memory.clone()
    }

    /// Takes note of what has been written until now.
    pub fn refresh(&mut self) {
        self.head = self.memory.head();
        if self.head - self.released + self.largest_record > self.memory.capacity() {
            self.full_at = Some(self.head);
        }
    }

    /// Whether more has been written than the ring holds at once.
    pub fn has_wrapped(&self) -> bool {
        self.head > self.memory.capacity()
    }

    /// Whether records may have been lost without a report. The kernel tells of losses only before the
    /// next record that fits.
    pub fn has_untold_losses(&self) -> bool {
        self.full_at == Some(self.head)
    }

    /// Unread bytes from `start` on, as far as `length` or the ring's end.
    fn bytes(&self, start: u64, length: usize) -> &[u8] {
        let capacity = self.memory.capacity() as usize;
        let offset = start as usize & (capacity - 1);
        // SAFETY: they lie in the ring, and the kernel leaves unread bytes alone.
        unsafe {
            let first = self.memory.0.as_ptr().add(PAGE + offset);
            std::slice::from_raw_parts(first, length.min(capacity - offset))
        }
    }

    /// A word of the next record.
    fn word(&self, offset: u64) -> u64 {
        self.memory.word(self.tail + offset)
    }

    /// The length of the next record, which is the top 16 bits of its header.
    fn next_length(&self) -> u64 {
        (self.word(0) >> 48).max(8)
    }

    /// The time of the next record, if there is one.
    pub fn next_time(&self) -> Option<u64> {
        if self.tail >= self.head {
            return None;
        }
        // A sample has its time after the header and the ids. Other records end in theirs.
        let time = match self.word(0) as u32 {
            PERF_RECORD_SAMPLE => self.word(16),
            _ => self.word(self.next_length() - 8),
        };
        Some(from_kernel_time(time))
    }

    /// Consumes the next record, and lends it to `take`. One that wraps is put together in `scratch`.
    pub fn pop(&mut self, scratch: &mut Vec<u8>, take: impl FnOnce(&[u8])) {
        let length = self.next_length() as usize;
        let mut record = self.bytes(self.tail, length);
        if record.len() < length {
            scratch.clear();
            scratch.extend(record);
            scratch.extend(self.bytes(0, length - record.len()));
            record = scratch;
        }
        take(record);
        self.tail += length as u64;
        // The writer reads the tail for each record, so changing it often would slow the program.
        if self.tail - self.released >= self.memory.capacity() / 8 {
            self.release();
        }
    }

    /// Consumes all records unread.
    pub fn discard(&mut self) {
        self.refresh();
        self.tail = self.head;
        self.release();
    }

    /// Gives the room of all that was read back.
    pub fn release(&mut self) {
        self.released = self.tail;
        self.memory.tail().store(self.tail, Ordering::Release);
    }
}

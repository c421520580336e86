//! The writing end of one ring.
//!
//! The probe writes records on its own up to a limit. There it enters the slow path, which comes
//! here with signals blocked, waits for room if it must, and moves the limit on.

use core::cell::Cell;
use core::ptr::{from_ref, null_mut};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

use kymo_abi::lifecycle::ThreadStart;
use kymo_abi::message::{AgentMessage, MessageId, NoticeKind};
use kymo_abi::record::{MAX_PAYLOAD, RECORD_BYTES, RecordKind, RingRecord};
use kymo_abi::runtime::NAME_SLOTS;
use kymo_abi::shared::{RingControl, left_out};

use crate::core::interrupts;
use crate::core::link::Link;
use crate::core::ring_memory::RingMemory;
use crate::core::sys::{self, syscall};

/// A writer gives up after this many waits in a row without a heartbeat: two seconds.
const PATIENCE: u32 = 200;
/// And after this many in all: a minute.
const MAX_WAITS: u32 = 6000;
const WAIT: libc::timespec = libc::timespec {
    tv_sec: 0,
    tv_nsec: 10_000_000,
};
/// The probe may fill this fraction of the ring before it checks on the recorder.
const STRIDES: u64 = 8;

pub type NameKeys = [Cell<u64>; NAME_SLOTS as usize];

/// Only the owning thread touches the cells. All zero is a valid writer with no ring.
#[repr(C)]
pub struct Writer {
    /// The owner's `rseq_cs` field, or null to keep the probe off this writer.
    pub critical_section: AtomicPtr<u64>,
    pub control: Cell<Option<&'static RingControl>>,
    /// The head at which the probe must stop, negated so that testing it changes no flags.
    pub negated_limit: Cell<u64>,
    /// Added to the head, this gives the next record's address.
    pub origin: Cell<u64>,
    /// The ring's control while events are dropped, which lasts until its tail moves.
    pub dropping: AtomicPtr<RingControl>,
    pub stuck_tail: Cell<u64>,
    /// The key of the name in each slot, once it has one.
    pub names: Cell<Option<&'static NameKeys>>,
    pub memory: RingMemory,
    bytes: Cell<u64>,
    /// Whether the recorder has been told who the owner is.
    announced: Cell<bool>,
    retired: AtomicBool,
    /// Whether another recorder has come, which knows none of its names.
    pub is_barred: AtomicBool,
    owner: AtomicU32,
}

impl Writer {
    /// Hands the ring to a thread, once `memory` is open.
    pub fn open(&self, control: &'static RingControl, bytes: usize, tid: u32) {
        self.control.set(Some(control));
        self.bytes.set(bytes as u64);
        self.owner.store(tid, Release);
    }

    pub fn only_count(&self, control: &'static RingControl) {
        self.set_dropping(Some(control));
    }

    fn dropping(&self) -> Option<&'static RingControl> {
        // SAFETY: only `set_dropping` stores it.
        unsafe { self.dropping.load(Relaxed).as_ref() }
    }

    fn set_dropping(&self, control: Option<&'static RingControl>) {
        self.dropping.store(
            control.map_or(null_mut(), |control| from_ref(control).cast_mut()),
            Relaxed,
        );
    }

    pub fn owner(&self) -> u32 {
        self.owner.load(Relaxed)
    }

    /// Counts an event as lost, if the ring is still as full as when the last one was.
    pub fn drops_at_once(&self) -> bool {
        let stuck = self
            .dropping()
            .filter(|control| control.tail.load(Relaxed) == self.stuck_tail.get());
        stuck
            .inspect(|control| _ = control.lost.fetch_add(1, Relaxed))
            .is_some()
    }

    /// Keeps the probe off it. Any thread may call this.
    pub fn bar(&self) {
        self.is_barred.store(true, Relaxed);
        self.critical_section.store(null_mut(), Relaxed);
        self.set_dropping(None);
    }

    /// The owner is ending, though its other destructors may still record.
    pub fn retire(&self) {
        self.retired.store(true, Release);
    }

    /// Makes `tid` the owner if the last one is gone.
    pub fn take_over(&self, pid: u32, tid: u32, also_unretired: bool) -> bool {
        let owner = self.owner.load(Acquire);
        let taken = owner != 0
            && (also_unretired || self.retired.load(Acquire))
            && sys::thread_is_gone(pid, owner)
            && self
                .owner
                .compare_exchange(owner, tid, AcqRel, Relaxed)
                .is_ok();
        if taken {
            self.retired.store(false, Release);
            self.announced.set(false);
            self.critical_section.store(null_mut(), Relaxed);
        }
        taken
    }

    /// Tells the recorder whose ring this is, once. False if that has not succeeded yet.
    pub fn announce(&self, link: &Link) -> bool {
        if !self.announced.get() {
            let tid = self.owner.load(Relaxed).to_le_bytes();
            let sent = self.message(link, ThreadStart::ID, &[&tid, &sys::thread_name()]);
            self.announced.set(sent);
        }
        self.announced.get()
    }

    pub fn message(&self, link: &Link, message: MessageId, parts: &[&[u8]]) -> bool {
        let bytes: usize = parts.iter().map(|part| part.len()).sum();
        bytes <= MAX_PAYLOAD
            && self.write(
                link,
                RecordKind::Message.site(message.to_wire()),
                bytes as u64,
                parts,
            )
    }

    pub fn notice<N: NoticeKind>(&self, link: &Link, notice: N, number: u64) {
        self.message(
            link,
            N::ID,
            &[bytemuck::bytes_of(&notice.with_number(number))],
        );
    }

    /// Appends a record and its payload, or counts it as lost.
    pub fn write(&self, link: &Link, site: u32, value: u64, parts: &[&[u8]]) -> bool {
        let Some(control) = self.control.get() else {
            self.dropping()
                .inspect(|control| _ = control.lost.fetch_add(1, Relaxed));
            return false;
        };
        let payload: usize = parts.iter().map(|part| part.len()).sum();
        let start = control.head.load(Relaxed);
        let end = start + (RECORD_BYTES + payload.next_multiple_of(RECORD_BYTES)) as u64;
        if !self.wait_for_room(link, control, end) || !self.map_until(link, control, end) {
            control.lost.fetch_add(1, Relaxed);
            self.set_dropping(Some(control));
            self.negated_limit.set(start.wrapping_neg());
            return false;
        }
        self.set_dropping(None);

        let record = RingRecord::new(site, value, kymo_abi::ticks())
            .0
            .map(u64::to_le_bytes);
        let mut position = start;
        for part in [record.as_flattened()].iter().chain(parts) {
            // SAFETY: the ring is mapped up to `end`, and no payload is as large as a ring.
            unsafe { self.copy_in(position, part) };
            position += part.len() as u64;
        }
        control.head.store(end, Release);

        let (bytes, tail) = (self.bytes.get(), control.tail.load(Acquire));
        let lap_start = end & !(bytes - 1);
        let mapped_end = lap_start + self.memory.mapped_bytes() as u64;
        let limit = (end + bytes / STRIDES)
            .min(mapped_end)
            .min(tail + bytes)
            .max(end);
        self.origin
            .set((self.memory.address() as u64).wrapping_sub(lap_start));
        self.negated_limit.set(limit.wrapping_neg());
        if end.wrapping_sub(tail) >= bytes / STRIDES {
            link.ring_doorbell();
        }
        true
    }

    /// Maps as much of the ring as a write up to `end` needs, and returns whether it could.
    fn map_until(&self, link: &Link, control: &RingControl, end: u64) -> bool {
        let needed = end.min(self.bytes.get()) as usize;
        let is_mapped = self.memory.reach(needed, link.header()).is_ok();
        if !is_mapped {
            self.stuck_tail.set(control.tail.load(Relaxed));
            link.header()
                .left_out
                .fetch_or(left_out::NO_MEMORY, Relaxed);
        }
        is_mapped
    }

    /// # Safety
    /// `part` is smaller than the ring, and the place where it goes is mapped.
    unsafe fn copy_in(&self, position: u64, part: &[u8]) {
        let offset = (position & (self.bytes.get() - 1)) as usize;
        let before_wrap = part.len().min(self.bytes.get() as usize - offset);
        let (ring, from) = (self.memory.address() as *mut u8, part.as_ptr());
        // SAFETY: by the caller's promise, both pieces lie in the mapping.
        unsafe {
            ring.add(offset).copy_from_nonoverlapping(from, before_wrap);
            ring.copy_from_nonoverlapping(from.add(before_wrap), part.len() - before_wrap);
        }
    }

    /// Patience is counted in waits, not in time, so that stopping the whole job uses none up.
    fn wait_for_room(&self, link: &Link, control: &RingControl, end: u64) -> bool {
        let header = link.header();
        let (mut last_beat, mut silent) = (header.heartbeat.load(Relaxed), 0);
        for _ in 0..MAX_WAITS {
            let tail = control.tail.load(Acquire);
            if end.wrapping_sub(tail) <= self.bytes.get() {
                return true;
            }
            self.stuck_tail.set(tail);
            let beat = header.heartbeat.load(Relaxed);
            silent = if beat == last_beat { silent + 1 } else { 0 };
            last_beat = beat;
            if silent > PATIENCE {
                link.give_up();
            }
            if link.has_given_up()
                || header.closed.load(Relaxed) != 0
                || interrupts::must_end_wait()
            {
                break;
            }
            link.ring_doorbell();
            let (began, timeout) = (kymo_abi::ticks(), WAIT);
            // SAFETY: the futex is the low half of `tail`, which is mapped; `timeout` is a local.
            let _ = unsafe {
                let word = control.tail.as_ptr();
                syscall!(
                    SYS_futex,
                    word,
                    libc::FUTEX_WAIT,
                    tail as u32,
                    &raw const timeout
                )
            };
            header
                .wait_ticks
                .fetch_add(kymo_abi::ticks().saturating_sub(began), Relaxed);
        }
        false
    }
}

//! Events that follow a process tree, with a ring for each CPU, read in order of time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use perf_event_open_sys::bindings::*;
use perf_event_open_sys::ioctls;

use super::ring::Ring;
use super::{Event, Record, open, records};
use crate::{DEFAULT_FREQUENCY, arch, host};

/// Locking and freeing this much takes about 10 ms of each run.
const ALL_RINGS_BYTES: usize = 32 << 20;
/// What each CPU gets however many there are. Any user may lock that.
const USUAL_RING_BYTES: usize = 512 << 10;
const RING_BYTES: std::ops::RangeInclusive<usize> = 32 << 10..=4 << 20;
/// How much of the stack a sample can bring. A record cannot be longer than 64 KiB.
pub const STACK_BYTES: std::ops::RangeInclusive<usize> = 4 << 10..=63 << 10;
/// A ring holds this fraction of a second's samples, where the smallest copy of a stack allows.
const RING_FILLS_A_SECOND: usize = 40;
/// The program pays for the copying, so higher rates copy less.
const COPIED_BYTES_A_SECOND: usize = 40 << 20;

/// How often to sample.
#[derive(Clone, Copy, Debug)]
pub enum Rate {
    /// Times a second of a thread's CPU time.
    Frequency(u32),
    /// Once in this many events.
    Period(u64),
}

/// What causes samples.
#[derive(Clone, Debug)]
pub struct Trigger {
    /// An event that overflows.
    pub event: Event,
    /// How often it does.
    pub rate: Rate,
    /// How much of the stack comes with a sample, if that is not to follow from the rate.
    pub stack_copy: Option<usize>,
}

impl Default for Trigger {
    fn default() -> Self {
        Self { event: Event::clock(), rate: Rate::Frequency(DEFAULT_FREQUENCY), stack_copy: None }
    }
}

impl Trigger {
    /// Without one, the kernel keeps adjusting it.
    pub(crate) fn period(&self) -> Option<u64> {
        match self.rate {
            Rate::Period(period) => Some(period),
            Rate::Frequency(rate) => self.event.is_clock().then(|| 1_000_000_000 / u64::from(rate)),
        }
    }

    /// The samples in a second, unless the program decides that.
    pub(crate) fn frequency(&self) -> Option<usize> {
        match self.rate {
            Rate::Frequency(frequency) => Some(frequency as usize),
            Rate::Period(period) => {
                self.event.is_clock().then(|| (1_000_000_000 / period) as usize)
            }
        }
    }

    fn stack_bytes(&self, ring_bytes: usize) -> usize {
        let frequency = self.frequency().unwrap_or(usize::MAX);
        let affordable = COPIED_BYTES_A_SECOND.min(ring_bytes * RING_FILLS_A_SECOND);
        let bytes = self.stack_copy.unwrap_or(affordable / frequency.max(1)).min(ring_bytes / 8);
        bytes.clamp(*STACK_BYTES.start(), *STACK_BYTES.end()) & !7
    }
}

/// What a sample has beside its stack, at most.
const SAMPLE_HEAD_BYTES: u64 = 256;

/// The same event on every CPU.
struct Rings {
    attributes: perf_event_attr,
    rings: Vec<(u32, Ring)>,
}

impl Rings {
    fn open(
        mut attributes: perf_event_attr,
        tid: u32,
        bytes: impl Fn(u32) -> usize,
    ) -> io::Result<Self> {
        attributes.set_inherit(1);
        attributes.set_task(1);
        attributes.set_watermark(1);
        // On our own thread it stays off, and starts in each child that calls `exec`.
        attributes.set_disabled((tid == 0).into());
        attributes.set_enable_on_exec((tid == 0).into());
        let largest = u64::from(attributes.sample_stack_user) + SAMPLE_HEAD_BYTES;
        let ring =
            |cpu| Ok((cpu, Ring::map(open(attributes, tid, Some(cpu))?, bytes(cpu), largest)?));
        Ok(Self {
            attributes,
            rings: host::online_cpus().into_iter().map(ring).collect::<io::Result<_>>()?,
        })
    }
}

pub struct Session {
    records: Rings,
    /// Only wakes the reader, at once, when a thread starts.
    bell: Option<Rings>,
    /// The events of further threads, which write into the same rings.
    joined: Vec<OwnedFd>,
    period: Option<u64>,
    scratch: Vec<u8>,
}

impl Session {
    /// Follows `tid` and all that it starts. Without a trigger, only starts and ends are recorded.
    pub fn open(trigger: Option<&Trigger>, tid: u32, has_bell: bool) -> io::Result<Self> {
        let usual = host::usable_cpus();
        let share = 1 << (ALL_RINGS_BYTES / usual.len().max(1)).ilog2();
        let mut bytes = if trigger.is_some() {
            USUAL_RING_BYTES.max(share).min(*RING_BYTES.end())
        } else {
            256 << 10
        };
        loop {
            match Self::open_with(trigger, tid, has_bell, bytes, &usual) {
                Err(error)
                    if error.kind() == io::ErrorKind::OutOfMemory
                        && bytes > *RING_BYTES.start() =>
                {
                    bytes /= 2;
                }
                result => return result,
            }
        }
    }

    fn open_with(
        trigger: Option<&Trigger>,
        tid: u32,
        has_bell: bool,
        bytes: usize,
        usual: &[u32],
    ) -> io::Result<Self> {
        let stack_bytes = trigger.map_or(0, |it| it.stack_bytes(bytes));
        // A program seldom leaves the CPUs that it was given, and each rank has rings of its own.
        let small = (stack_bytes * 4).next_power_of_two().clamp(*RING_BYTES.start(), bytes);
        let size = |cpu| if usual.contains(&cpu) { bytes } else { small };
        let mut attributes = attributes(trigger, stack_bytes);
        attributes.wakeup_watermark = (small.max(bytes / 4).min(bytes / 2)) as u32;
        let mut ringing = Event::dummy().attributes();
        ringing.wakeup_watermark = 1;
        Ok(Self {
            records: Rings::open(attributes, tid, size)?,
            bell: has_bell.then(|| Rings::open(ringing, tid, |_| 4096)).transpose()?,
            joined: Vec::new(),
            period: trigger.and_then(Trigger::period),
            scratch: Vec::new(),
        })
    }

    /// Follows one more thread.
    pub fn join(&mut self, tid: u32) -> io::Result<()> {
        for set in self.bell.iter().chain([&self.records]) {
            for (cpu, ring) in &set.rings {
                let event = open(set.attributes, tid, Some(*cpu))?;
                // SAFETY: both are perf events.
                if unsafe { ioctls::SET_OUTPUT(event.as_raw_fd(), ring.event.as_raw_fd()) } < 0 {
                    return Err(io::Error::last_os_error());
                }
                self.joined.push(event);
            }
        }
        Ok(())
    }

    /// Switches the records on or off, in all threads. `exec` switches them on by itself.
    pub fn switch(&self, is_on: bool) {
        for event in self.records.rings.iter().map(|(_, ring)| &ring.event).chain(&self.joined) {
            let request = if is_on { ioctls::ENABLE } else { ioctls::DISABLE };
            // SAFETY: it is a perf event.
            unsafe { request(event.as_raw_fd(), 0) };
        }
    }

    /// Each becomes readable when it should be drained without delay.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let sets = self.bell.iter().chain([&self.records]);
        sets.flat_map(|set| &set.rings).map(|(_, ring)| ring.event.as_fd())
    }

    pub fn has_untold_losses(&self) -> bool {
        self.records.rings.iter().any(|(_, ring)| ring.has_untold_losses())
    }

    /// Shows the records up to `until`, which has passed: so all their causes have been written.
    pub fn drain(&mut self, until: u64, mut take: impl FnMut(Record)) {
        self.bell.iter_mut().flat_map(|it| &mut it.rings).for_each(|(_, ring)| ring.discard());
        let next = |ring: &Ring, index| {
            Some(Reverse((ring.next_time().filter(|it| *it <= until)?, index)))
        };
        let mut waiting = BinaryHeap::new();
        for (index, (_, ring)) in self.records.rings.iter_mut().enumerate() {
            ring.refresh();
            waiting.extend(next(ring, index));
        }
        while let Some(Reverse((_, index))) = waiting.pop() {
            let ring = &mut self.records.rings[index].1;
            ring.pop(&mut self.scratch, |bytes| {
                records::parse(bytes, self.period).into_iter().for_each(&mut take);
            });
            match next(ring, index) {
                Some(next) => waiting.push(next),
                None => ring.release(),
            }
        }
    }
}

fn attributes(trigger: Option<&Trigger>, stack_bytes: usize) -> perf_event_attr {
    let mut it = trigger.map_or(Event::dummy(), |it| it.event.clone()).attributes();
    it.sample_type = (PERF_SAMPLE_TID | PERF_SAMPLE_TIME) as u64;
    it.clockid = libc::CLOCK_MONOTONIC;
    it.set_use_clockid(1);
    it.set_sample_id_all(1);
    it.set_comm(1);
    it.set_comm_exec(1);
    it.set_mmap(1);
    it.set_mmap2(1);
    let Some(trigger) = trigger else { return it };
    it.set_context_switch(1);
    it.sample_type |= (PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER) as u64;
    (it.sample_regs_user, it.sample_stack_user) = (arch::PERF_MASK, stack_bytes as u32);
    it.sample_period = trigger.period().unwrap_or(0);
    // Asking for the period of a software event with a fixed one would sample every event.
    if let (None, Rate::Frequency(frequency)) = (trigger.period(), trigger.rate) {
        it.sample_type |= PERF_SAMPLE_PERIOD as u64;
        it.sample_freq = frequency.into();
        it.set_freq(1);
    }
    it
}

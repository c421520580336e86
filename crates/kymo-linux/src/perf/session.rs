//! The perf events that follow a process tree. Each CPU has a ring buffer of records, and the rings are
//! read merged in order of time.
//!
//! Children inherit every event. While two threads have identical copies, the kernel swaps the
//! copies at a switch between them, which is several times cheaper than restarting their timers.
//! Opening or closing an event on a thread ends that, so the events here are only switched off.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use perf_event_open_sys::bindings::*;
use perf_event_open_sys::ioctls;

use super::events::Event;
use super::preview::Preview;
use super::records::{self, Record, SAMPLE_HEAD_BYTES};
use super::ring::Ring;
use super::ring_plan::{Node, RingSizes};
use super::signal::SampleSignal;
use super::syscall::open;
use super::trigger::{Rate, Trigger};
use crate::arch;
use crate::host;

/// The most that a ring needs if there are no samples, and only starts, ends and mappings.
const UNSAMPLED_RING_BYTES: usize = 256 << 10;

/// The events and the ring of one CPU.
pub(super) struct Cpu {
    pub number: u32,
    /// The attributes of the main event, which samples, and reports starts, ends, names and mappings.
    pub attributes: perf_event_attr,
    ring: Ring,
    /// The main event, once for each thread that the session was opened on.
    events: Vec<Arc<OwnedFd>>,
    /// The events that report switches. They are apart so that they can be turned off alone.
    switch_events: Vec<OwnedFd>,
    pub signal: Arc<SampleSignal>,
    /// A ring that only wakes the reader, at once, when a thread starts. Counters that are read for each
    /// thread need that, as they count only from their opening.
    bell: Option<Ring>,
    bell_events: Vec<OwnedFd>,
    /// Whether the ring is too small for the usual copy of a stack, as the program was not meant to run here.
    has_short_stacks: bool,
}

impl Cpu {
    /// Opens an event of the thread `tid` that writes into this CPU's ring.
    pub fn open_into_ring(&self, attributes: perf_event_attr, tid: u32) -> io::Result<OwnedFd> {
        open_into(&self.ring, attributes, tid, self.number)
    }

    fn follow_switches(&mut self, tid: u32) -> io::Result<()> {
        let mut attributes = inherited(Event::dummy().attributes(), tid);
        attributes.set_context_switch(1);
        self.switch_events
            .push(self.open_into_ring(attributes, tid)?);
        Ok(())
    }

    fn add_event(&mut self, event: Arc<OwnedFd>) {
        self.signal.add(&event);
        self.events.push(event);
    }
}

/// The open events and rings with which one program, and all that it starts, is observed.
pub struct Session {
    pub(super) cpus: Vec<Cpu>,
    is_sampling: bool,
    /// The weight of every sample, unless each brings its own.
    weight: Option<u64>,
    scratch: Vec<u8>,
}

impl Session {
    /// Follows `tid` and all that it starts. Without a trigger, only starts and ends are recorded.
    /// A `tid` of zero follows the next program that this thread starts. `has_bell` makes each start
    /// of a thread wake the reader.
    pub fn open(trigger: Option<&Trigger>, tid: u32, has_bell: bool) -> io::Result<Self> {
        let node = Node::current();
        let mut sizes = node.plan();
        loop {
            match Self::open_with(trigger, tid, has_bell, sizes) {
                Err(error) if error.kind() == io::ErrorKind::OutOfMemory => {
                    sizes = node.fallback(sizes).ok_or(error)?;
                }
                result => return result,
            }
        }
    }

    fn open_with(
        trigger: Option<&Trigger>,
        tid: u32,
        has_bell: bool,
        sizes: RingSizes,
    ) -> io::Result<Self> {
        let usable = host::usable_cpus();
        let usual_stack_bytes = trigger.map_or(0, |trigger| trigger.stack_bytes(sizes.usable));
        let mut cpus = Vec::new();
        for number in host::online_cpus() {
            let is_usable = usable.contains(&number);
            let mut size = if is_usable { sizes.usable } else { sizes.other };
            if size == 0 {
                continue;
            }
            if trigger.is_none() {
                size = size.min(UNSAMPLED_RING_BYTES);
            }
            let stack_bytes = usual_stack_bytes.min(size / 4);
            let own_trigger = trigger.map(|trigger| trigger.on_cpu(number));
            let mut attributes = main_attributes(own_trigger.as_ref(), stack_bytes, tid);
            // Each wake-up of the reader interrupts the program, so a ring wakes it late.
            attributes.wakeup_watermark = (size / 4).max(4 * stack_bytes).min(size / 2) as u32;
            let ring = Ring::map(
                open(attributes, tid, Some(number))?,
                size,
                (stack_bytes + SAMPLE_HEAD_BYTES) as u64,
            )?;
            let open_bell = || Ring::map(open(bell_attributes(tid), tid, Some(number))?, 4096, 0);
            let mut cpu = Cpu {
                number,
                attributes,
                ring,
                events: Vec::new(),
                switch_events: Vec::new(),
                signal: Arc::default(),
                bell: has_bell.then(open_bell).transpose()?,
                bell_events: Vec::new(),
                has_short_stacks: stack_bytes < usual_stack_bytes && !is_usable,
            };
            cpu.add_event(cpu.ring.event.clone());
            if trigger.is_some() {
                cpu.follow_switches(tid)?;
            }
            cpus.push(cpu);
        }
        let counted = trigger.filter(|trigger| !trigger.event.is_clock());
        let weight = counted.and_then(Trigger::period);
        Ok(Self {
            cpus,
            is_sampling: trigger.is_some(),
            weight,
            scratch: Vec::new(),
        })
    }

    /// Follows one more thread.
    pub fn join(&mut self, tid: u32) -> io::Result<()> {
        for cpu in &mut self.cpus {
            if let Some(bell) = &cpu.bell {
                cpu.bell_events
                    .push(open_into(bell, bell_attributes(tid), tid, cpu.number)?);
            }
            cpu.add_event(cpu.open_into_ring(cpu.attributes, tid)?.into());
            if self.is_sampling {
                cpu.follow_switches(tid)?;
            }
        }
        Ok(())
    }

    /// Turns all records on or off, in all threads. `exec` turns them on by itself.
    pub fn set_recording(&self, is_on: bool) {
        for event in self.cpus.iter().flat_map(|cpu| &cpu.events) {
            set_enabled(event, is_on);
        }
        self.set_switch_records(is_on);
    }

    /// Turns only the records of switches on or off. `exec` turns these on too.
    pub fn set_switch_records(&self, is_on: bool) {
        for event in self.cpus.iter().flat_map(|cpu| &cpu.switch_events) {
            set_enabled(event, is_on);
        }
    }

    /// Each CPU's number, and a descriptor that becomes readable when its ring should be drained.
    pub fn ring_descriptors(&self) -> impl Iterator<Item = (u32, BorrowedFd<'_>)> {
        self.cpus
            .iter()
            .map(|cpu| (cpu.number, cpu.ring.event.as_fd()))
    }

    /// The descriptors that become readable when a thread starts.
    pub fn bell_descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.cpus
            .iter()
            .filter_map(|cpu| Some(cpu.bell.as_ref()?.event.as_fd()))
    }

    /// What another thread needs to act on a CPU's samples as they are taken.
    pub fn preview(&self, cpu: u32) -> Option<(Preview, Arc<SampleSignal>)> {
        let cpu = self.cpus.iter().find(|known| known.number == cpu)?;
        Some((
            Preview::new(cpu.ring.memory(), cpu.number, self.weight),
            cpu.signal.clone(),
        ))
    }

    /// Pauses or resumes the signals at samples, on all CPUs.
    pub fn pause_signals(&self, is_paused: bool) {
        for cpu in &self.cpus {
            cpu.signal.set_paused(is_paused);
        }
    }

    /// Whether the program has been sampled on a CPU whose ring is too small for its stacks.
    pub fn has_strayed(&self) -> bool {
        // Passing through a CPU writes a few records, and staying there fills its ring.
        self.cpus
            .iter()
            .any(|cpu| cpu.has_short_stacks && cpu.ring.has_wrapped())
    }

    /// Whether there was too little lockable memory for a ring on every CPU.
    pub fn lacks_cpus(&self) -> bool {
        self.cpus.len() < host::online_cpus().len()
    }

    /// Whether a ring has been full, and the kernel has yet to say how many records it dropped.
    pub fn has_untold_losses(&self) -> bool {
        self.cpus.iter().any(|cpu| cpu.ring.has_untold_losses())
    }

    /// Passes the records up to the time `until` to `take`, oldest first. That time must have passed:
    /// then whatever caused one of these records has been written too.
    pub fn drain(&mut self, until: u64, mut take: impl FnMut(Record)) {
        let next = |ring: &Ring, index| {
            let time = ring.next_time()?;
            (time <= until).then_some(Reverse((time, index)))
        };
        let mut waiting = BinaryHeap::new();
        for (index, cpu) in self.cpus.iter_mut().enumerate() {
            if let Some(bell) = &mut cpu.bell {
                bell.discard();
            }
            cpu.ring.refresh();
            waiting.extend(next(&cpu.ring, index));
        }
        while let Some(Reverse((_, index))) = waiting.pop() {
            let Cpu { ring, number, .. } = &mut self.cpus[index];
            ring.pop(&mut self.scratch, |bytes| {
                if let Some(record) = records::parse(bytes, *number, self.weight) {
                    take(record);
                }
            });
            match next(ring, index) {
                Some(next) => waiting.push(next),
                None => ring.release(),
            }
        }
    }
}

fn open_into(ring: &Ring, attributes: perf_event_attr, tid: u32, cpu: u32) -> io::Result<OwnedFd> {
    let event = open(attributes, tid, Some(cpu))?;
    // SAFETY: both descriptors are perf events, and the request takes nothing else.
    if unsafe { ioctls::SET_OUTPUT(event.as_raw_fd(), ring.event.as_raw_fd()) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(event)
}

fn set_enabled(event: &OwnedFd, is_on: bool) {
    let request = if is_on {
        ioctls::ENABLE
    } else {
        ioctls::DISABLE
    };
    // SAFETY: the descriptor is a perf event, and neither request takes a pointer.
    unsafe { request(event.as_raw_fd(), 0) };
}

/// Adds what all events that share a ring have in common. A `tid` of zero is the calling thread.
fn inherited(mut attributes: perf_event_attr, tid: u32) -> perf_event_attr {
    attributes.set_inherit(1);
    attributes.set_watermark(1);
    // On our own thread the event stays off, and starts in each child that calls `exec`.
    attributes.set_disabled((tid == 0).into());
    attributes.set_enable_on_exec((tid == 0).into());
    attributes.sample_type = (PERF_SAMPLE_TID | PERF_SAMPLE_TIME) as u64;
    attributes.set_sample_id_all(1);
    attributes.clockid = libc::CLOCK_MONOTONIC;
    attributes.set_use_clockid(1);
    attributes
}

fn bell_attributes(tid: u32) -> perf_event_attr {
    let mut attributes = inherited(Event::dummy().attributes(), tid);
    attributes.set_task(1);
    attributes.wakeup_watermark = 1;
    attributes
}

fn main_attributes(trigger: Option<&Trigger>, stack_bytes: usize, tid: u32) -> perf_event_attr {
    let event = trigger.map_or(Event::dummy(), |trigger| trigger.event.clone());
    let mut attributes = inherited(event.attributes(), tid);
    attributes.set_task(1);
    attributes.set_comm(1);
    attributes.set_comm_exec(1);
    attributes.set_mmap(1);
    attributes.set_mmap2(1);
    let Some(trigger) = trigger else {
        return attributes;
    };
    attributes.sample_type |= (PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER) as u64;
    attributes.sample_regs_user = arch::PERF_MASK;
    attributes.sample_stack_user = stack_bytes as u32;
    attributes.sample_period = trigger.draw_period().unwrap_or(0);
    if let (None, Rate::Frequency(frequency)) = (trigger.period(), trigger.rate) {
        attributes.sample_freq = frequency.into();
        attributes.set_freq(1);
    }
    // Asking for the period of any other software event with a fixed one would sample every event.
    if event.is_clock() || trigger.period().is_none() {
        attributes.sample_type |= PERF_SAMPLE_PERIOD as u64;
    }
    attributes
}

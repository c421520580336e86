//! An extra clock on one thread, whose period can be chosen anew for the threads that it starts.
//!
//! A new thread copies the period that the event has at that moment, and keeps it for life.

use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use perf_event_open_sys::bindings::PERIOD;

use super::{Event, Session, open};

/// The clock may fire many times a millisecond, so its samples bring less of the stack.
const MAX_STACK_BYTES: u32 = 16 << 10;

/// Dropping it removes the clock from all threads.
pub struct ChildClock {
    /// One for each CPU.
    events: Vec<Arc<OwnedFd>>,
    /// An event that is not inherited. It keeps the kernel from swapping the thread's events with
    /// a child's, after which the thread's half-run timer would end with the child.
    _anchor: OwnedFd,
}

impl ChildClock {
    /// `period` gives the first period of each CPU's event, by the CPU's index.
    pub fn open(
        session: &Session,
        tid: u32,
        mut period: impl FnMut(usize) -> u64,
    ) -> io::Result<Self> {
        let mut anchor = Event::dummy().attributes();
        anchor.set_disabled(1);
        let _anchor = open(anchor, tid, None)?;
        let mut clock = Self {
            events: Vec::new(),
            _anchor,
        };
        for (index, cpu) in session.cpus.iter().enumerate() {
            let mut attributes = cpu.attributes;
            attributes.sample_period = tagged(period(index));
            attributes.sample_stack_user = attributes.sample_stack_user.min(MAX_STACK_BYTES);
            attributes.set_disabled(0);
            attributes.set_enable_on_exec(0);
            // The session's own event already reports these.
            attributes.set_task(0);
            attributes.set_comm(0);
            attributes.set_comm_exec(0);
            attributes.set_mmap(0);
            attributes.set_mmap2(0);
            let event = Arc::new(cpu.open_into_ring(attributes, tid)?);
            cpu.signal.add(&event);
            clock.events.push(event);
        }
        Ok(clock)
    }

    /// Sets the period that later children get on the CPUs with these indexes.
    pub fn set_period(&self, cpus: Range<usize>, period: u64) {
        let period = tagged(period);
        for event in self.events.iter().take(cpus.end).skip(cpus.start) {
            // SAFETY: the descriptor is a perf event, and the request reads one `u64`.
            unsafe { libc::ioctl(event.as_raw_fd(), PERIOD as _, &raw const period) };
        }
    }
}

/// Each sample brings its clock's period. That of a child clock is odd, and a usual one's is even.
fn tagged(period: u64) -> u64 {
    period | 1
}

/// Whether a sample with this period is a child clock's.
pub fn is_child_clock(period: u64) -> bool {
    period == tagged(period)
}

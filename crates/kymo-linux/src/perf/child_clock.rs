//! An extra clock on one thread, whose period can be chosen anew for the threads that it starts.
//!
//! A thread that lives shorter than the sampling period would never be sampled. This clock gives such
//! threads a shorter period. A new thread copies the period that the event has at that moment, and keeps it for life.

use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use perf_event_open_sys::bindings::PERIOD;

use super::events::Event;
use super::session::Session;
use super::syscall::open;

/// The clock may fire many times a millisecond, so its samples bring less of the stack.
const MAX_STACK_BYTES: u32 = 16 << 10;

/// A sampling clock that a thread passes on to its children. Dropping it removes it from all threads.
pub struct ChildClock {
    events: Vec<CpuEvent>,
    /// An event that is not inherited. It keeps the kernel from swapping the thread's events with
    /// a child's, after which the thread's half-run timer would end with the child.
    _anchor: OwnedFd,
}

/// The clock's perf event for one CPU.
struct CpuEvent {
    cpu: u32,
    descriptor: Arc<OwnedFd>,
    period: u64,
}

impl ChildClock {
    /// Opens the clock on the thread `tid`. `period` gives the first period of each CPU's event, by the CPU's index.
    pub fn open(
        session: &Session,
        tid: u32,
        mut period: impl FnMut(usize) -> u64,
    ) -> io::Result<Self> {
        let _anchor = open_uninherited(tid)?;
        let mut clock = Self {
            events: Vec::new(),
            _anchor,
        };
        for (index, cpu) in session.cpus.iter().enumerate() {
            let mut attributes = cpu.attributes;
            let period = tagged(period(index));
            attributes.sample_period = period;
            attributes.sample_stack_user = attributes.sample_stack_user.min(MAX_STACK_BYTES);
            attributes.set_disabled(0);
            attributes.set_enable_on_exec(0);
            // The session's own event already reports these.
            attributes.set_task(0);
            attributes.set_comm(0);
            attributes.set_comm_exec(0);
            attributes.set_mmap(0);
            attributes.set_mmap2(0);
            let descriptor = Arc::new(cpu.open_into_ring(attributes, tid)?);
            cpu.signal.add(&descriptor);
            clock.events.push(CpuEvent {
                cpu: cpu.number,
                descriptor,
                period,
            });
        }
        Ok(clock)
    }

    /// Sets the period that later children get on the CPUs with these indexes.
    pub fn set_period(&mut self, cpus: Range<usize>, period: u64) {
        let period = tagged(period);
        for event in self.events.iter_mut().take(cpus.end).skip(cpus.start) {
            event.period = period;
            // SAFETY: the descriptor is a perf event, and the request reads one `u64`.
            unsafe { libc::ioctl(event.descriptor.as_raw_fd(), PERIOD as _, &raw const period) };
        }
    }

    /// Each CPU's number, with the period that a child would get there now.
    pub fn periods(&self) -> impl Iterator<Item = (u32, u64)> {
        self.events.iter().map(|event| (event.cpu, event.period))
    }
}

/// Makes a thread keep its own clocks from now on. The kernel swaps the inherited events of two
/// threads at a switch between them, unless another event has ever been opened on one of them.
pub fn stop_swapping_clocks(tid: u32) {
    // The thread may have ended, and then has no need of this.
    let _ = open_uninherited(tid);
}

/// Opens an event that does nothing, and that the thread's children do not get.
fn open_uninherited(tid: u32) -> io::Result<OwnedFd> {
    let mut attributes = Event::dummy().attributes();
    attributes.set_disabled(1);
    open(attributes, tid, None)
}

/// Makes a period odd. Each sample brings its clock's period, and all other clocks have even ones.
fn tagged(period: u64) -> u64 {
    period | 1
}

/// Whether a sample with this period is a child clock's.
pub fn is_child_clock(period: u64) -> bool {
    period == tagged(period)
}

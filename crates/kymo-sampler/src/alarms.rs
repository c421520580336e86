//! Lets the sampler's thread sleep between its rounds, and wakes it early when one of perf's ring
//! buffers fills or another thread needs it.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use kymo_linux::perf::Session;
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};

/// The set of descriptors that end the sampler's sleep.
pub struct Alarms {
    epoll: OwnedFd,
    /// An `eventfd` that any thread may write to.
    pub bell: Arc<OwnedFd>,
}

impl Alarms {
    /// Watches `bell`, and all ring buffers of the session.
    pub fn new(bell: Arc<OwnedFd>, session: Option<&Session>) -> io::Result<Self> {
        let alarms = Self {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            bell,
        };
        alarms.add(alarms.bell.as_fd())?;
        if let Some(session) = session {
            let rings = session.ring_descriptors().map(|(_cpu, ring)| ring);
            for descriptor in rings.chain(session.bell_descriptors()) {
                alarms.add(descriptor)?;
            }
        }
        Ok(alarms)
    }

    fn add(&self, descriptor: BorrowedFd) -> io::Result<()> {
        // Edge-triggered, as the event of a thread that has ended stays ready for ever.
        let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
        Ok(epoll::add(
            &self.epoll,
            descriptor,
            epoll::EventData::new_u64(0),
            flags,
        )?)
    }

    /// Lets the ring buffers of these CPUs end a pause again.
    pub fn watch_rings(&self, session: &Session, cpus: &[u32]) {
        for (cpu, ring) in session.ring_descriptors() {
            if cpus.contains(&cpu) {
                let _ = self.add(ring);
            }
        }
    }

    /// Keeps the ring buffers of these CPUs from ending a pause.
    pub fn ignore_rings(&self, session: &Session, cpus: &[u32]) {
        for (cpu, ring) in session.ring_descriptors() {
            if cpus.contains(&cpu) {
                let _ = epoll::delete(&self.epoll, ring);
            }
        }
    }

    /// Sleeps for `duration`, or until a watched descriptor is ready.
    pub fn pause(&self, duration: Duration) {
        // `epoll_wait` would round the time up to whole milliseconds.
        let mut polled = [PollFd::new(&self.epoll, PollFlags::IN)];
        let timeout = Timespec::try_from(duration).ok();
        if poll(&mut polled, timeout.as_ref()).is_ok_and(|ready| ready > 0) {
            // Taking the events off the list re-arms them.
            let mut ready = [const { MaybeUninit::uninit() }; 64];
            let _ = epoll::wait(&self.epoll, &mut ready, Some(&Timespec::default()));
        }
    }
}

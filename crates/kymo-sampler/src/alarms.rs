//! The sampler's pause between rounds, and what ends it early.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};

use kymo_linux::perf::Session;

pub struct Alarms {
    epoll: OwnedFd,
    /// An `eventfd` that any thread may write to.
    pub bell: Arc<OwnedFd>,
}

impl Alarms {
    pub fn new(bell: Arc<OwnedFd>, session: Option<&Session>) -> io::Result<Self> {
        let alarms = Self {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            bell,
        };
        alarms.add(alarms.bell.as_fd())?;
        if let Some(session) = session {
            let rings = session.ring_descriptors().map(|(_, ring)| ring);
            rings
                .chain(session.bell_descriptors())
                .try_for_each(|source| alarms.add(source))?;
        }
        Ok(alarms)
    }

    fn add(&self, source: BorrowedFd) -> io::Result<()> {
        // By edge, as the event of a thread that has ended stays ready.
        let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
        Ok(epoll::add(
            &self.epoll,
            source,
            epoll::EventData::new_u64(0),
            flags,
        )?)
    }

    /// Whether the rings of these CPUs end a pause when they fill.
    pub fn watch_rings(&self, session: &Session, cpus: &[u32], is_watched: bool) {
        for (_, ring) in session
            .ring_descriptors()
            .filter(|(cpu, _)| cpus.contains(cpu))
        {
            match is_watched {
                true => _ = self.add(ring),
                false => _ = epoll::delete(&self.epoll, ring),
            }
        }
    }

    pub fn pause(&self, duration: Duration) {
        // `epoll_wait` would round the time up to whole milliseconds.
        let mut polled = [PollFd::new(&self.epoll, PollFlags::IN)];
        if poll(&mut polled, Timespec::try_from(duration).ok().as_ref())
            .is_ok_and(|ready| ready > 0)
        {
            let mut ready = [const { std::mem::MaybeUninit::uninit() }; 64];
            let _ = epoll::wait(&self.epoll, &mut ready, Some(&Timespec::default()));
        }
    }
}

//! The parent's side of the host transport. It forks a process for each rank, gives all of them the
//! same orders, and ends them all if one dies or stops answering.

use std::io;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::error::Error;
use crate::group::{BrokenLink, Group, GroupSize, RankLocation};
use crate::host::board::Board;
use crate::host::buffers;
use crate::host::protocol::{Order, Reply, receive, send};
use crate::host::rank::RankProcess;
use crate::host::watchdog::Watchdog;
use crate::operation::Operation;
use crate::trial::{Measurement, Trial};

/// The most ranks in a group. The memory for their signals grows with the square of their number.
pub const MAX_RANKS: u32 = 256;

/// A rank's process, as its parent knows it.
struct Child {
    /// `None` once the process has been reaped.
    pid: Option<Pid>,
    socket: UnixStream,
}

impl Child {
    fn kill(&self) {
        if let Some(pid) = self.pid {
            let _ = kill_process(pid, Signal::KILL);
        }
    }

    /// Kills the process, unless it has ended by itself, and says how it ended.
    fn kill_and_reap(&mut self) -> ExitStatus {
        self.kill();
        let ended = self
            .pid
            .take()
            .and_then(|pid| waitpid(Some(pid), WaitOptions::empty()).ok()?);
        ExitStatus::from_raw(ended.map_or(0, |(_, status)| status.as_raw()))
    }
}

/// Ranks that are processes.
pub struct HostGroup {
    board: Board,
    timeout: Duration,
    /// In order of rank.
    children: Vec<Child>,
}

impl HostGroup {
    /// Forks the ranks. `timeout` bounds every wait of one rank for another.
    ///
    /// # Safety
    /// No other thread may run Rust code: it could hold a lock that a forked rank then needs.
    pub unsafe fn start(size: GroupSize, timeout: Duration) -> Result<Self, Error> {
        let buffer_file = buffers::allocate(size)?;
        let mut group = Self {
            board: Board::new(size.ranks)?,
            timeout,
            children: Vec::new(),
        };
        let parent = rustix::process::getpid();
        for rank in 0..size.ranks {
            let (parents_end, childs_end) = UnixStream::pair()?;
            // SAFETY: the caller promises that no lock is held, and the child never returns from
            // here.
            match unsafe { libc::fork() } {
                ..0 => return Err(io::Error::last_os_error().into()),
                0 => {
                    // A rank sees its socket close only if no rank holds the parent's end of it.
                    drop(parents_end);
                    group.children.clear();
                    let process = RankProcess {
                        rank,
                        parent,
                        socket: &childs_end,
                        size,
                        buffer_file: &buffer_file,
                        board: &group.board,
                        timeout,
                    };
                    process.run()
                }
                pid => group.children.push(Child {
                    pid: Pid::from_raw(pid),
                    socket: parents_end,
                }),
            }
        }
        group.ask_all(&Order::Prepare)?;
        Ok(group)
    }

    /// Gives an order to all ranks, and returns their replies in order of rank.
    fn ask_all(&mut self, order: &Order) -> Result<Vec<Reply>, Error> {
        for child in &self.children {
            // If the rank is gone, reading its reply will show that.
            let _ = send(&child.socket, order);
        }
        let mut replies = vec![None; self.children.len()];
        let mut watchdog = Watchdog::new(self.heartbeats());
        let poll_time = (self.timeout / 8).min(Duration::from_secs(1));
        while replies.iter().any(Option::is_none) {
            let readable = self.readable_ranks(poll_time);
            let waited = if readable.is_empty() {
                poll_time
            } else {
                Duration::ZERO
            };
            watchdog.update(self.heartbeats(), waited);
            let silence = watchdog.longest_silence(|rank| replies[rank as usize].is_none());
            let timed_out = Error::Silent {
                rank: silence.rank,
                timeout: self.timeout,
            };
            for rank in readable {
                let child = &mut self.children[rank];
                match receive(&child.socket) {
                    Ok(Reply::TimedOut) => return Err(timed_out),
                    Ok(reply) => replies[rank] = Some(reply),
                    Err(_) => {
                        return Err(Error::Ended {
                            rank: rank as u32,
                            status: child.kill_and_reap(),
                        });
                    }
                }
            }
            if silence.duration >= self.timeout {
                return Err(timed_out);
            }
        }
        Ok(replies.into_iter().flatten().collect())
    }

    fn heartbeats(&self) -> impl Iterator<Item = u64> {
        (0..self.children.len() as u32).map(|rank| self.board.heartbeat(rank).load(Relaxed))
    }

    /// Waits up to `timeout` for ranks that have replied or ended.
    fn readable_ranks(&self, timeout: Duration) -> Vec<usize> {
        let mut sockets: Vec<_> = self
            .children
            .iter()
            .map(|child| PollFd::new(&child.socket, PollFlags::IN))
            .collect();
        let _ = poll(&mut sockets, timeout.try_into().ok().as_ref());
        (0..sockets.len())
            .filter(|rank| !sockets[*rank].revents().is_empty())
            .collect()
    }
}

impl Group for HostGroup {
    fn gpus(&self) -> usize {
        0
    }

    fn locations(&self) -> Vec<RankLocation> {
        let locate = |child: &Child| RankLocation {
            pid: Pid::as_raw(child.pid),
            device: "host memory".into(),
        };
        self.children.iter().map(locate).collect()
    }

    fn find_broken_link(&mut self, stamp: u64) -> Result<Option<BrokenLink>, Error> {
        let replies = self.ask_all(&Order::SelfTest { stamp })?;
        for (to, reply) in (0..).zip(replies) {
            if let Reply::MissedStamp { from } = reply {
                return Ok(Some(BrokenLink { from, to }));
            }
        }
        Ok(None)
    }

    fn measure(&mut self, operation: Operation, trial: Trial) -> Result<Vec<Measurement>, Error> {
        let replies = self.ask_all(&Order::Measure(operation, trial))?;
        let measurement = |reply| match reply {
            Reply::Measured(measurement) => measurement,
            _ => Measurement::default(),
        };
        Ok(replies.into_iter().map(measurement).collect())
    }

    fn finish(mut self: Box<Self>) -> Result<(), Error> {
        self.ask_all(&Order::Leave)?;
        for child in self.children.drain(..) {
            drop(child.socket);
            if let Some(pid) = child.pid {
                let _ = waitpid(Some(pid), WaitOptions::empty());
            }
        }
        Ok(())
    }
}

impl Drop for HostGroup {
    fn drop(&mut self) {
        // All are killed before any is waited for, so that they end side by side.
        for child in &self.children {
            child.kill();
        }
        for child in &mut self.children {
            child.kill_and_reap();
        }
    }
}

//! The host's transport: ranks are processes, and every buffer is in memory that they all map.
//!
//! That memory has no name, so nothing outlives the processes.

mod board;
mod link;
mod memory;
mod rank;

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use board::Board;
use rank::{Order, Reply};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::{Error, Group, Measurement, Operation, Room, Trial};

/// The signals grow with its square.
pub const MAX_RANKS: u32 = 256;
/// Orders and replies are padded to this.
const MESSAGE_BYTES: usize = 128;

/// Ranks that are processes.
pub struct HostGroup {
    board: Board,
    timeout: Duration,
    /// A process is `None` once it has been reaped.
    members: Vec<(Option<Pid>, UnixStream)>,
}

fn send(mut socket: &UnixStream, message: &impl serde::Serialize) -> io::Result<()> {
    let mut bytes = [0; MESSAGE_BYTES];
    postcard::to_slice(message, &mut bytes).map_err(io::Error::other)?;
    socket.write_all(&bytes)
}

fn receive<T: serde::de::DeserializeOwned>(mut socket: &UnixStream) -> io::Result<T> {
    let mut bytes = [0; MESSAGE_BYTES];
    socket.read_exact(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

impl HostGroup {
    /// `timeout` bounds every wait of one rank for another.
    ///
    /// # Safety
    /// The ranks are forks, so no other thread may run Rust code: it could hold a lock of theirs.
    pub unsafe fn start(room: Room, timeout: Duration) -> Result<Self, Error> {
        let file = room.allocate()?;
        let mut group = Self {
            board: Board::new(room.ranks)?,
            timeout,
            members: Vec::new(),
        };
        let parent = rustix::process::getpid();
        for rank in 0..room.ranks {
            let (near, far) = UnixStream::pair()?;
            // SAFETY: the caller's promise. The child never returns from here.
            match unsafe { libc::fork() } {
                ..0 => return Err(io::Error::last_os_error().into()),
                0 => {
                    drop(near);
                    group.members.clear();
                    rank::run((rank, parent), &far, (room, &file), &group.board, timeout)
                }
                child => group.members.push((Pid::from_raw(child), near)),
            }
        }
        group.ask(&Order::Prepare)?;
        Ok(group)
    }

    fn ask(&mut self, order: &Order) -> Result<Vec<Reply>, Error> {
        // A rank that is gone shows below.
        self.members
            .iter()
            .for_each(|(_, socket)| _ = send(socket, order));
        let (mut replies, mut watch) = (vec![None; self.members.len()], self.board.watch());
        let pause = (self.timeout / 8).min(Duration::from_secs(1));
        while replies.iter().any(Option::is_none) {
            let mut sockets = Vec::from_iter(
                self.members
                    .iter()
                    .map(|it| PollFd::new(&it.1, PollFlags::IN)),
            );
            let _ = poll(&mut sockets, pause.try_into().ok().as_ref());
            let ready = Vec::from_iter(
                (0..)
                    .zip(sockets)
                    .filter(|it| !it.1.revents().is_empty())
                    .map(|it| it.0),
            );
            watch.look(&self.board, ready.is_empty().then_some(pause));
            let (quietest, silence) = watch.quietest(|rank| replies[rank as usize].is_none());
            for rank in ready {
                match receive(&self.members[rank as usize].1) {
                    Ok(Reply::TimedOut) => return Err(Error::Silent(quietest, self.timeout)),
                    Ok(reply) => replies[rank as usize] = Some(reply),
                    Err(_) => return Err(Error::Ended(rank, self.end(rank as usize))),
                }
            }
            if silence >= self.timeout {
                return Err(Error::Silent(quietest, self.timeout));
            }
        }
        Ok(replies.into_iter().flatten().collect())
    }

    fn end(&mut self, rank: usize) -> ExitStatus {
        let ended = self.members[rank].0.take().and_then(|pid| {
            let _ = kill_process(pid, Signal::KILL);
            waitpid(Some(pid), WaitOptions::empty()).ok().flatten()
        });
        ExitStatus::from_raw(ended.map_or(0, |(_, status)| status.as_raw()))
    }
}

impl Group for HostGroup {
    fn gpus(&self) -> usize {
        0
    }

    fn places(&self) -> Vec<(i32, String)> {
        self.members
            .iter()
            .map(|it| (Pid::as_raw(it.0), "host memory".into()))
            .collect()
    }

    fn missed_link(&mut self, stamp: u64) -> Result<Option<[u32; 2]>, Error> {
        Ok((0..)
            .zip(self.ask(&Order::SelfTest(stamp))?)
            .find_map(|(to, reply)| match reply {
                Reply::Missed(from) => Some([from, to]),
                _ => None,
            }))
    }

    fn measure(&mut self, operation: Operation, trial: Trial) -> Result<Vec<Measurement>, Error> {
        let measured = |it| {
            if let Reply::Measured(it) = it {
                it
            } else {
                Measurement::default()
            }
        };
        Ok(self
            .ask(&Order::Measure(operation, trial))?
            .into_iter()
            .map(measured)
            .collect())
    }

    fn finish(mut self: Box<Self>) -> Result<(), Error> {
        self.ask(&Order::Leave)?;
        for (pid, socket) in self.members.drain(..) {
            drop(socket);
            pid.inspect(|pid| _ = waitpid(Some(*pid), WaitOptions::empty()));
        }
        Ok(())
    }
}

impl Drop for HostGroup {
    fn drop(&mut self) {
        self.members
            .iter()
            .filter_map(|it| it.0)
            .for_each(|pid| _ = kill_process(pid, Signal::KILL));
        (0..self.members.len()).for_each(|rank| _ = self.end(rank));
    }
}

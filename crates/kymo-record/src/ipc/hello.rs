//! [`Hello`]: what a new *image* tells the recorder about itself. An image is one process from its start
//! or an `exec` to the next `exec` or its end.
//!
//! An image either *joins*, by sending its ring buffers over the recorder's socket, or stays *idle*, with
//! only a slot in the process table. An idle image joins later if it gets something to record.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::Relaxed;

use kymo_abi::handshake;

use super::frames;
use super::process_table::{TABLE_BYTES, TakenSlot};
use crate::rings::memory::RingMemory;

/// The memory that an image shares with the recorder.
pub enum ImageMemory {
    /// The image has joined.
    Rings(RingMemory),
    /// The image is idle.
    Slot(TakenSlot),
}

/// The first words of an image.
pub struct Hello {
    pub memory: ImageMemory,
    /// How much of the image's address space the process table takes.
    pub table_bytes: u64,
    /// Whether the image is known already, as an idle one.
    pub was_idle: bool,
    /// The process's id, as the recorder sees it.
    pub pid: u32,
    /// The id that the process itself sees, if it is in a PID namespace below ours. `parent_pid` and
    /// `forked_from` are then ids of that namespace too.
    pub inner_pid: Option<u32>,
    pub parent_pid: u32,
    /// The process that this one is a fork of, whose patches and open calls it has.
    pub forked_from: Option<u32>,
    /// When the image joined, or took its slot.
    pub ticks: u64,
    pub identity: Identity,
}

impl Hello {
    /// Reads the hello that the process `pid` has sent over `socket`.
    pub fn receive(socket: &UnixStream, pid: u32) -> io::Result<Self> {
        let (frame, file) = frames::receive_with_file(socket)?;
        let file = file.ok_or_else(no_shared_memory)?;
        let (sent, identity) = match frames::read_payload::<handshake::Hello>(socket, frame) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return Err(no_shared_memory());
            }
            result => result?,
        };
        let unless_zero = |pid: u32| (pid != 0).then_some(pid);
        Ok(Self {
            memory: ImageMemory::Rings(RingMemory::map(&file, sent.ring_count as usize)?),
            table_bytes: 0,
            was_idle: sent.was_idle != 0,
            pid,
            inner_pid: unless_zero(sent.inner_pid),
            parent_pid: sent.parent_pid,
            forked_from: unless_zero(sent.forked_from),
            ticks: sent.ticks,
            identity: Identity::parse(&identity),
        })
    }

    /// The hello of an idle image, from its slot.
    pub fn of_idle(slot: TakenSlot) -> Self {
        let parent_pid = slot.fields().parent_pid.load(Relaxed);
        let is_fork = slot.fields().is_fork.load(Relaxed) != 0;
        Self {
            table_bytes: TABLE_BYTES,
            was_idle: false,
            pid: slot.pid,
            inner_pid: None,
            parent_pid,
            forked_from: is_fork.then_some(parent_pid),
            ticks: slot.start_ticks,
            identity: Identity::parse(&slot.identity()),
            memory: ImageMemory::Slot(slot),
        }
    }

    /// Tells the image that no records are wanted.
    pub fn turn_away(self) {
        if let ImageMemory::Rings(memory) = self.memory {
            memory.header().closed.store(1, Relaxed);
        }
    }
}

/// The error for a process that has connected, and has not joined.
pub fn no_shared_memory() -> io::Error {
    io::Error::other("it sent no shared memory. Check its limits on files and memory (ulimit -a)")
}

/// What an image runs.
#[derive(Debug, Default, PartialEq)]
pub struct Identity {
    /// The executable's path.
    pub executable: String,
    /// `NAME=value` for each variable that gives the process's rank in a parallel job.
    pub rank_variables: Vec<String>,
    /// The command line, or its start if it is long.
    pub arguments: Vec<String>,
}

impl Identity {
    /// Reads texts that each end with a zero byte. An empty one parts the variables from the arguments.
    fn parse(bytes: &[u8]) -> Self {
        let bytes = bytes.strip_suffix(&[0]).unwrap_or(bytes);
        let mut texts = bytes
            .split(|byte| *byte == 0)
            .map(|text| String::from_utf8_lossy(text).into_owned());
        Self {
            executable: texts.next().unwrap_or_default(),
            rank_variables: texts.by_ref().take_while(|text| !text.is_empty()).collect(),
            arguments: texts.collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_argument_is_not_taken_for_the_end_of_the_variables() {
        let identity = Identity::parse(b"/bin/app\0RANK=1\0\0app\0\0last\0");
        assert_eq!(identity.executable, "/bin/app");
        assert_eq!(identity.rank_variables, ["RANK=1"]);
        assert_eq!(identity.arguments, ["app", "", "last"]);
    }

    #[test]
    fn a_command_that_is_cut_keeps_its_last_word() {
        assert_eq!(
            Identity::parse(b"/bin/app\0\0app\0--lo").arguments,
            ["app", "--lo"]
        );
        assert_eq!(Identity::parse(b""), Identity::default());
    }
}

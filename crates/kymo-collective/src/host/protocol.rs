//! The messages between the process of `kymo collective` and the *ranks* that it forks, which are
//! the processes that take part in each collective operation. Each rank has a socket, and answers
//! every order with one reply.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::operation::Operation;
use crate::trial::{Measurement, Trial};

/// Every message is padded to this size, so none needs a length.
const MESSAGE_BYTES: usize = 128;

/// What the parent asks of every rank.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Fault all buffers in, so that no timed operation has page faults.
    Prepare,
    /// Write the number `stamp` into the shared buffer of every rank, and see whether everyone's
    /// has come.
    SelfTest {
        stamp: u64,
    },
    Measure(Operation, Trial),
    Leave,
}

/// A rank's answer to an [`Order`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// In the self-test, the stamp of the rank `from` did not come.
    MissedStamp {
        from: u32,
    },
    Measured(Measurement),
    /// The rank has waited too long for another.
    TimedOut,
}

pub fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut bytes = [0; MESSAGE_BYTES];
    postcard::to_slice(message, &mut bytes).map_err(io::Error::other)?;
    socket.write_all(&bytes)
}

pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<T> {
    let mut bytes = [0; MESSAGE_BYTES];
    socket.read_exact(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

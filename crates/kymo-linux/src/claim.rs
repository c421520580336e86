//! Lets one of several recorders on a host take a job that needs doing only once.

use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// The right to poll something that the recorders of one launch on this host share.
pub struct Claim {
    _socket: Option<OwnedFd>,
}

impl Claim {
    /// Claims the right to poll `what`. Returns `None` if another recorder has it.
    pub fn of(what: &str, launch: Option<u64>) -> Option<Self> {
        let Some(launch) = launch else {
            return Some(Self { _socket: None });
        };
        let name = format!(
            "kymo-{}-{launch:x}-{what}",
            rustix::process::geteuid().as_raw()
        );
        match SocketAddr::from_abstract_name(name).and_then(|it| UnixDatagram::bind_addr(&it)) {
            Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => None,
            socket => Some(Self {
                _socket: socket.ok().map(Into::into),
            }),
        }
    }
}

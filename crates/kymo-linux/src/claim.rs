//! Elects one process on a host for a job that needs doing only once.
//!
//! Each rank of a parallel job has a recorder of its own. Without an election, all of a host's
//! recorders would poll the same GPU or network card. The winner is whoever first binds an abstract
//! Unix socket of an agreed name, which the kernel frees if that process dies.

use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// The right to poll something that a host's recorders share. It lasts until it is dropped.
pub struct Claim {
    _socket: Option<UnixDatagram>,
}

impl Claim {
    /// Claims the right to poll `what`, or returns `None` if another recorder has it. `launch`
    /// identifies the parallel job. A recorder outside any job has no rival, and always wins.
    pub fn of(what: &str, launch: Option<u64>) -> Option<Self> {
        let Some(launch) = launch else {
            return Some(Self { _socket: None });
        };
        let user = rustix::process::geteuid().as_raw();
        let address = SocketAddr::from_abstract_name(format!("kymo-{user}-{launch:x}-{what}"));
        match address.and_then(|address| UnixDatagram::bind_addr(&address)) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => None,
            // After any other failure, doubled readings are better than none.
            bound => Some(Self {
                _socket: bound.ok(),
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_excludes_only_the_same_thing_in_the_same_launch() {
        let launch = u64::from(std::process::id()) << 32;
        let _first = Claim::of("gpu-0", Some(launch)).unwrap();
        assert!(Claim::of("gpu-0", Some(launch)).is_none());
        assert!(Claim::of("gpu-1", Some(launch)).is_some());
        assert!(Claim::of("gpu-0", Some(launch + 1)).is_some());
        assert!(Claim::of("gpu-0", None).is_some());
    }
}

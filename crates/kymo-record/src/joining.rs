//! The socket at which process images join the recording.

use std::io::{self, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use kymo_abi::handshake::{Frame, Step};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg, sockopt};

use crate::drain::Shared;

const MAX_IDENTITY: u32 = 16 << 10;
/// How long a connection may stay silent.
const PATIENCE: Duration = Duration::from_secs(60);

/// A process image's first words.
pub struct Hello {
    pub socket: UnixStream,
    pub shared: Shared,
    pub pid: u32,
    pub parent_pid: u32,
    pub ticks: u64,
    /// A forked child has its parent's patches and open frames.
    pub is_fork: bool,
    pub executable: String,
    pub arguments: Vec<String>,
}

pub struct Door {
    name: String,
    listener: UnixListener,
    /// In order of arrival, so that a process's `fork` is seen before its `exec`.
    silent: Vec<(UnixStream, u32, Instant)>,
}

impl Door {
    pub fn open() -> io::Result<Self> {
        let mut random = [0; 16];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
        let name = format!("kymo-{:032x}", u128::from_ne_bytes(random));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self { name, listener, silent: Vec::new() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.silent.iter().map(|(socket, ..)| socket.as_fd()).chain([self.listener.as_fd()])
    }

    /// The images that have spoken since the last call, and the reasons for those turned away.
    pub fn admit(&mut self) -> Vec<io::Result<Hello>> {
        let mut arrivals = Vec::new();
        while let Ok((socket, _)) = self.listener.accept() {
            match sockopt::socket_peercred(&socket) {
                Ok(peer) if peer.uid == rustix::process::geteuid() => {
                    self.silent.push((socket, peer.pid.as_raw_pid() as u32, Instant::now()));
                }
                _ => arrivals.push(Err(io::Error::other("it belongs to another user"))),
            }
        }
        for (socket, pid, since) in std::mem::take(&mut self.silent) {
            let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
            match rustix::net::recv(&socket, &mut [0], flags) {
                Err(rustix::io::Errno::AGAIN) if since.elapsed() < PATIENCE => {
                    self.silent.push((socket, pid, since));
                }
                _ => arrivals.push(read_hello(socket, pid)),
            }
        }
        arrivals
    }
}

fn read_hello(mut socket: UnixStream, pid: u32) -> io::Result<Hello> {
    let mut head = [0; Frame::BYTES];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
    recvmsg(&socket, &mut [IoSliceMut::new(&mut head)], &mut control, flags)?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    let frame = Frame::decode(&head)
        .filter(|it| it.step == Step::Hello && it.payload_bytes <= MAX_IDENTITY);
    let (frame, file) = frame.zip(file).ok_or_else(|| {
        io::Error::other(
            "it sent no shared memory. Check its limits on files and memory (ulimit -a)",
        )
    })?;

    // The payload was sent with the frame, so this does not wait.
    let mut identity = vec![0; frame.payload_bytes as usize];
    socket.set_read_timeout(Some(Duration::from_millis(100)))?;
    socket.read_exact(&mut identity)?;
    let identity = identity.strip_suffix(&[0]).unwrap_or(&identity);
    let mut words = identity.split(|byte| *byte == 0).map(|it| String::from_utf8_lossy(it).into());
    let [ring_count, ticks, parent_pid, is_fork] = frame.words;
    Ok(Hello {
        socket,
        shared: Shared::map(&file, ring_count as usize)?,
        pid,
        parent_pid: parent_pid as u32,
        ticks,
        is_fork: is_fork != 0,
        executable: words.next().unwrap_or_default(),
        arguments: words.collect(),
    })
}

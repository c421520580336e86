//! The socket at which process images join the recording, and at which it is controlled.

use std::collections::BTreeSet;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use kymo_abi::handshake::{Frame, Step};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use rustix::process::geteuid;

use crate::control::Request;
use crate::drain::Shared;

const MAX_PAYLOAD: u32 = 16 << 10;
/// How long a connection may stay silent.
const PATIENCE: Duration = Duration::from_secs(60);

/// A payload is sent with its frame, so reading it should not wait at all.
const READ_TIMEOUT: Duration = Duration::from_millis(100);

/// A process image's first words.
pub struct Hello {
    pub shared: Shared,
    pub pid: u32,
    /// The id that it sees, if it is in a PID namespace below ours. The next two are then of that one.
    pub inner_pid: Option<u32>,
    pub parent_pid: u32,
    /// A forked child has the patches and the open frames of this process.
    pub forked_from: Option<u32>,
    pub ticks: u64,
    pub executable: String,
    /// `NAME=value` for the variables that give its rank.
    pub variables: Vec<String>,
    pub arguments: Vec<String>,
}

pub enum Arrival {
    Image(Hello),
    /// A process, by its id, has modules to offer.
    Modules(UnixStream, u32),
    Control(Request),
    /// A process asks whether to count the kernel with this symbol.
    Kernel(UnixStream, String),
}

/// At one time, as the rings are not drained meanwhile. It is as many as can wait.
const MAX_ADMITTED: usize = 4096;

pub struct Door {
    name: String,
    /// Another user whose processes may join: that of a process that root has attached to.
    pub guest: Option<u32>,
    listener: UnixListener,
    /// In order of arrival, so that a process's `fork` is seen before its `exec`. Each has
    /// its pid, when it came, and whether it has joined.
    silent: Vec<(UnixStream, u32, Instant, bool)>,
    refusals: BTreeSet<String>,
}

impl Door {
    pub fn open() -> io::Result<Self> {
        let mut random = [0; 16];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
        let name = format!("kymo-{:032x}", u128::from_ne_bytes(random));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self { name, guest: None, listener, silent: Vec::new(), refusals: BTreeSet::new() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.silent.iter().map(|(socket, ..)| socket.as_fd()).chain([self.listener.as_fd()])
    }

    /// Those that have spoken since the last call, and each new reason for turning one away.
    pub fn admit(&mut self) -> Vec<io::Result<Arrival>> {
        let mut arrivals = Vec::new();
        // An `accept` in vain still makes a socket, which takes far longer than this.
        let mut listener = [PollFd::new(&self.listener, PollFlags::IN)];
        let is_idle = poll(&mut listener, Some(&Timespec::default())) == Ok(0);
        for accepted in self.listener.incoming().take(if is_idle { 0 } else { MAX_ADMITTED }) {
            let socket = match accepted {
                Ok(socket) => socket,
                Err(error) => {
                    arrivals
                        .extend((error.kind() != io::ErrorKind::WouldBlock).then_some(Err(error)));
                    break;
                }
            };
            match peer_of(&socket) {
                Ok(peer) if peer.uid == geteuid().as_raw() || Some(peer.uid) == self.guest => {
                    let _ = socket.set_read_timeout(Some(READ_TIMEOUT));
                    self.silent.push((socket, peer.pid as u32, Instant::now(), false));
                }
                _ => arrivals.push(Err(io::Error::other("it belongs to another user"))),
            }
        }
        for (socket, pid, since, has_spoken) in std::mem::take(&mut self.silent) {
            let mut step = peek(&socket);
            let has_joined = step == Ok(Some(Step::Hello));
            if has_joined && pid == 0 {
                arrivals.push(Err(io::Error::other("it is outside Kymo's PID namespace")));
                continue;
            } else if has_joined {
                arrivals.push(read_hello(&socket, pid).map(Arrival::Image));
                step = peek(&socket);
            }
            match step {
                Err(rustix::io::Errno::AGAIN) if since.elapsed() < PATIENCE => {
                    self.silent.push((socket, pid, since, has_spoken || has_joined));
                }
                Ok(Some(Step::Module)) => arrivals.push(Ok(Arrival::Modules(socket, pid))),
                Ok(Some(Step::Control)) => {
                    arrivals.extend(Request::read(socket).ok().map(|it| Ok(Arrival::Control(it))))
                }
                Ok(Some(Step::Kernel)) => {
                    let symbol = receive(&socket, Step::Kernel)
                        .map(|it| String::from_utf8_lossy(&it.1).into());
                    arrivals.extend(symbol.ok().map(|it| Ok(Arrival::Kernel(socket, it))))
                }
                _ if has_spoken || has_joined => {}
                _ => arrivals.push(Err(no_memory())),
            }
        }
        arrivals
            .retain(|it| it.as_ref().err().is_none_or(|it| self.refusals.insert(it.to_string())));
        arrivals
    }
}

/// Who is at the other end. The pid is 0 for one outside our namespace, which rustix cannot hold.
pub fn peer_of(socket: &UnixStream) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let mut bytes = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the call fills at most `bytes` of `peer`.
    let status = unsafe {
        let place = (&raw mut peer).cast();
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut bytes)
    };
    if status == 0 { Ok(peer) } else { Err(io::Error::last_os_error()) }
}

fn peek(socket: &UnixStream) -> rustix::io::Result<Option<Step>> {
    let mut head = [0; Frame::BYTES];
    rustix::net::recv(socket, &mut head, RecvFlags::PEEK | RecvFlags::DONTWAIT)?;
    Ok(Frame::decode(&head).map(|frame| frame.step))
}

pub fn send(
    mut socket: &UnixStream,
    step: Step,
    words: [u64; 4],
    payload: &[u8],
    file: Option<BorrowedFd>,
) -> io::Result<()> {
    let head = Frame { step, words, payload_bytes: payload.len() as u32 }.encode();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if file.is_some() {
        control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
    }
    let sent = sendmsg(socket, &[IoSlice::new(&head)], &mut control, SendFlags::NOSIGNAL)?;
    socket.write_all(&head[sent..])?;
    socket.write_all(payload)
}

/// The words and the payload of the next frame, which must be `step`.
pub fn receive(mut socket: &UnixStream, step: Step) -> io::Result<([u64; 4], Vec<u8>)> {
    let mut head = [0; Frame::BYTES];
    socket.read_exact(&mut head)?;
    let frame =
        Frame::decode(&head).filter(|it| it.step == step && it.payload_bytes <= MAX_PAYLOAD);
    let frame = frame.ok_or(io::ErrorKind::InvalidData)?;
    let mut payload = vec![0; frame.payload_bytes as usize];
    socket.read_exact(&mut payload)?;
    Ok((frame.words, payload))
}

fn no_memory() -> io::Error {
    io::Error::other("it sent no shared memory. Check its limits on files and memory (ulimit -a)")
}

fn read_hello(mut socket: &UnixStream, pid: u32) -> io::Result<Hello> {
    let mut head = [0; Frame::BYTES];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
    recvmsg(socket, &mut [IoSliceMut::new(&mut head)], &mut control, flags)?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    let frame =
        Frame::decode(&head).filter(|it| it.step == Step::Hello && it.payload_bytes <= MAX_PAYLOAD);
    let (frame, file) = frame.zip(file).ok_or_else(no_memory)?;
    let mut identity = vec![0; frame.payload_bytes as usize];
    socket.read_exact(&mut identity)?;
    let identity = identity.strip_suffix(&[0]).unwrap_or(&identity);
    let mut words = identity.split(|byte| *byte == 0).map(|it| String::from_utf8_lossy(it).into());
    let [ring_count, ticks, pids, origin] = frame.words;
    Ok(Hello {
        shared: Shared::map(&file, ring_count as usize)?,
        pid,
        inner_pid: Some((pids >> 32) as u32).filter(|pid| *pid != 0),
        parent_pid: pids as u32,
        ticks,
        forked_from: Some(origin as u32).filter(|pid| *pid != 0),
        executable: words.next().unwrap_or_default(),
        variables: words.by_ref().take_while(|it: &String| !it.is_empty()).collect(),
        arguments: words.collect(),
    })
}

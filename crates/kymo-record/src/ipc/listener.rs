//! The socket at which process images join the recording, and at which it is controlled. Idle
//! images come through the process table instead, and are merged with those in order of time.

use std::collections::BTreeSet;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use kymo_abi::handshake::{self, Frame, FrameBody, KernelQuery, Step};
use kymo_abi::process_table::ProcessTable;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use rustix::process::geteuid;

use crate::ipc::control::Request;
use crate::ipc::process_table::SharedTable;
use crate::ipc::process_table::TakenSlot;
use crate::ipc::socket_file;
use crate::ipc::socket_file::SocketFile;
use crate::rings::Shared;

const MAX_PAYLOAD: u32 = 16 << 10;
/// Each image maps the process table, if there is one.
const TABLE_BYTES: u64 = size_of::<ProcessTable>().next_multiple_of(4096) as u64;
/// How long a connection may stay silent.
const PATIENCE: Duration = Duration::from_secs(60);

/// A payload is sent with its frame, so reading it should not wait at all.
const READ_TIMEOUT: Duration = Duration::from_millis(100);

/// What a process image shares with the recorder.
pub enum Memory {
    Rings(Shared),
    /// The image is idle.
    Slot(TakenSlot),
}

/// A process image's first words.
pub struct Hello {
    pub memory: Memory,
    /// How much of its address space is shared with the recorder, beside its header and rings.
    pub reserved_bytes: u64,
    /// Whether the image is known already, as an idle one.
    pub was_idle: bool,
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

impl Hello {
    /// Tells the image that no records are wanted.
    pub fn turn_away(self) {
        if let Memory::Rings(shared) = self.memory {
            shared.header().closed.store(1, Relaxed);
        }
    }

    fn of_idle(slot: TakenSlot) -> Self {
        let Identity {
            executable,
            variables,
            arguments,
        } = Identity::parse(&slot.identity());
        let fields = slot.fields();
        let parent_pid = fields.parent_pid.load(Relaxed);
        Self {
            reserved_bytes: TABLE_BYTES,
            was_idle: false,
            pid: slot.pid,
            inner_pid: None,
            parent_pid,
            forked_from: (fields.is_fork.load(Relaxed) != 0).then_some(parent_pid),
            ticks: slot.start_ticks,
            executable,
            variables,
            arguments,
            memory: Memory::Slot(slot),
        }
    }
}

/// The payload of [`Step::Hello`].
struct Identity {
    executable: String,
    variables: Vec<String>,
    arguments: Vec<String>,
}

impl Identity {
    fn parse(bytes: &[u8]) -> Self {
        let parts = bytes
            .strip_suffix(&[0])
            .unwrap_or(bytes)
            .split(|byte| *byte == 0);
        let mut words = parts.map(|part| String::from_utf8_lossy(part).into_owned());
        Self {
            executable: words.next().unwrap_or_default(),
            variables: words.by_ref().take_while(|word| !word.is_empty()).collect(),
            arguments: words.collect(),
        }
    }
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
    socket_file: Option<SocketFile>,
    /// In order of arrival, so that a process's `fork` is seen before its `exec`.
    silent: Vec<Visitor>,
    table: Option<Arc<SharedTable>>,
    refusals: BTreeSet<String>,
}

/// A connection whose next words have not come yet.
struct Visitor {
    socket: UnixStream,
    pid: u32,
    since: Instant,
    has_joined: bool,
    /// An idle image that has become another user may still join, and do nothing else.
    may_only_join: bool,
}

impl Door {
    pub fn open() -> io::Result<Self> {
        let mut random = [0; 16];
        rustix::rand::getrandom(&mut random[..12], rustix::rand::GetRandomFlags::empty())?;
        // An agent that has more filters than these is in a sandbox, and takes care before it connects.
        let filters = kymo_linux::namespaces::seccomp_filters("self").unwrap_or(0);
        let name = format!(
            "{}{:024x}-{filters}",
            socket_file::name_prefix(),
            u128::from_le_bytes(random)
        );
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        let (silent, refusals) = Default::default();
        Ok(Self {
            name,
            guest: None,
            listener,
            socket_file: None,
            silent,
            table: None,
            refusals,
        })
    }

    /// Also listens in the agent's folder. If that fails, a process that needs it gets a gap.
    pub fn listen_beside(&mut self, agent: &Path) {
        self.socket_file = SocketFile::bind(agent, &self.name).ok();
    }

    fn listeners(&self) -> impl Iterator<Item = &UnixListener> {
        [&self.listener]
            .into_iter()
            .chain(self.socket_file.as_ref().map(|file| &file.listener))
    }

    /// Lets images stay idle, and returns the path of their table.
    /// If the table cannot be made, they all join.
    pub fn open_table(&mut self) -> Option<String> {
        self.table = SharedTable::create(&self.name).ok();
        self.table.as_ref().map(|table| table.path())
    }

    /// Asks idle images to ring the doorbell. Returns false if one is waiting already.
    pub fn may_sleep(&self) -> bool {
        self.table.as_ref().is_none_or(|table| table.may_sleep())
    }

    /// The bits in [`kymo_abi::shared::left_out`] that idle images have set.
    pub fn left_out(&self) -> u32 {
        self.table.as_ref().map_or(0, |table| table.left_out())
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.silent
            .iter()
            .map(|visitor| visitor.socket.as_fd())
            .chain(self.listeners().map(AsFd::as_fd))
    }

    /// Those that have spoken since the last call, and each new reason for turning one away.
    pub fn admit(&mut self) -> Vec<io::Result<Arrival>> {
        let Some(table) = self.table.clone() else {
            return self.admit_at_socket();
        };
        // One process's images must be taken in order, whichever way each comes. What it sent before
        // it published one of these slots is in the socket by now.
        let mut slots = table.take(|_, _| true);
        let mut arrivals = self.admit_at_socket();
        for arrival in &mut arrivals {
            if let Ok(Arrival::Image(hello)) = arrival {
                slots.extend(table.take(|pid, ticks| pid == hello.pid && ticks < hello.ticks));
                hello.reserved_bytes += TABLE_BYTES;
            }
        }

        let mut idle: Vec<_> = slots.into_iter().map(Hello::of_idle).collect();
        idle.sort_by_key(|hello| hello.ticks);
        let mut idle = idle.into_iter().peekable();
        let mut merged = Vec::new();
        for arrival in arrivals {
            if let Ok(Arrival::Image(joining)) = &arrival {
                while let Some(earlier) = idle.next_if(|hello| hello.ticks < joining.ticks) {
                    merged.push(Ok(Arrival::Image(earlier)));
                }
            }
            merged.push(arrival);
        }
        merged.extend(idle.map(|hello| Ok(Arrival::Image(hello))));
        merged
    }

    fn admit_at_socket(&mut self) -> Vec<io::Result<Arrival>> {
        let mut arrivals = Vec::new();
        // An `accept` in vain still makes a socket, which takes far longer than this.
        let is_ready = |listener: &&UnixListener| {
            poll(
                &mut [PollFd::new(listener, PollFlags::IN)],
                Some(&Timespec::default()),
            ) != Ok(0)
        };
        // A process may leave our network namespace between two images, so the file comes last.
        let mut sockets = Vec::new();
        for listener in self.listeners().filter(is_ready) {
            for connection in listener.incoming().take(MAX_ADMITTED) {
                match connection {
                    Ok(socket) => sockets.push(socket),
                    Err(error) => {
                        arrivals.extend(
                            (error.kind() != io::ErrorKind::WouldBlock).then_some(Err(error)),
                        );
                        break;
                    }
                }
            }
        }
        for socket in sockets {
            arrivals.extend(self.accept(socket).err().map(Err));
        }
        for visitor in std::mem::take(&mut self.silent) {
            let Visitor {
                socket,
                pid,
                since,
                has_joined: has_spoken,
                may_only_join,
            } = visitor;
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
                    let has_joined = has_spoken || has_joined;
                    self.silent.push(Visitor {
                        socket,
                        pid,
                        since,
                        has_joined,
                        may_only_join,
                    });
                }
                Ok(Some(_)) if may_only_join => arrivals.push(Err(another_user())),
                Ok(Some(Step::Module)) => arrivals.push(Ok(Arrival::Modules(socket, pid))),
                Ok(Some(Step::Control)) => arrivals.extend(
                    Request::read(socket)
                        .ok()
                        .map(|it| Ok(Arrival::Control(it))),
                ),
                Ok(Some(Step::Kernel)) => {
                    let symbol = receive::<KernelQuery>(&socket)
                        .map(|it| String::from_utf8_lossy(&it.1).into());
                    arrivals.extend(symbol.ok().map(|it| Ok(Arrival::Kernel(socket, it))))
                }
                _ if has_spoken || has_joined => {}
                _ => arrivals.push(Err(no_memory())),
            }
        }
        arrivals.retain(|it| {
            it.as_ref()
                .err()
                .is_none_or(|it| self.refusals.insert(it.to_string()))
        });
        arrivals
    }

    fn accept(&mut self, socket: UnixStream) -> io::Result<()> {
        let peer = peer_of(&socket).map_err(|_| another_user())?;
        let pid = peer.pid as u32;
        let is_trusted = peer.uid == geteuid().as_raw() || Some(peer.uid) == self.guest;
        if !is_trusted
            && !self
                .table
                .as_ref()
                .is_some_and(|table| table.has_process(pid))
        {
            return Err(another_user());
        }
        let _ = socket.set_read_timeout(Some(READ_TIMEOUT));
        let (since, may_only_join) = (Instant::now(), !is_trusted);
        self.silent.push(Visitor {
            socket,
            pid,
            since,
            has_joined: false,
            may_only_join,
        });
        Ok(())
    }
}

fn another_user() -> io::Error {
    io::Error::other("it belongs to another user")
}

/// Who is at the other end. The pid is 0 for one outside our namespace, which rustix cannot hold.
pub fn peer_of(socket: &UnixStream) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: u32::MAX,
        gid: u32::MAX,
    };
    let mut bytes = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the call fills at most `bytes` of `peer`.
    let status = unsafe {
        let place = (&raw mut peer).cast();
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            place,
            &mut bytes,
        )
    };
    if status == 0 {
        Ok(peer)
    } else {
        Err(io::Error::last_os_error())
    }
}

fn peek(socket: &UnixStream) -> rustix::io::Result<Option<Step>> {
    let mut head = [0; Frame::BYTES];
    rustix::net::recv(socket, &mut head, RecvFlags::PEEK | RecvFlags::DONTWAIT)?;
    Ok(Frame::decode(head).step())
}

pub fn send(
    mut socket: &UnixStream,
    body: &impl FrameBody,
    payload: &[u8],
    file: Option<BorrowedFd>,
) -> io::Result<()> {
    let head = Frame::new(body, payload.len()).encode();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if file.is_some() {
        control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
    }
    let sent = sendmsg(
        socket,
        &[IoSlice::new(&head)],
        &mut control,
        SendFlags::NOSIGNAL,
    )?;
    socket.write_all(&head[sent..])?;
    socket.write_all(payload)
}

/// The body and the payload of the next frame, which must hold a `Body`.
pub fn receive<Body: FrameBody>(mut socket: &UnixStream) -> io::Result<(Body, Vec<u8>)> {
    let mut head = [0; Frame::BYTES];
    socket.read_exact(&mut head)?;
    let frame = Frame::decode(head);
    let body = frame.body().filter(|_| frame.payload_bytes <= MAX_PAYLOAD);
    let body = body.ok_or(io::ErrorKind::InvalidData)?;
    let mut payload = vec![0; frame.payload_bytes as usize];
    socket.read_exact(&mut payload)?;
    Ok((body, payload))
}

fn no_memory() -> io::Error {
    io::Error::other("it sent no shared memory. Check its limits on files and memory (ulimit -a)")
}

fn read_hello(mut socket: &UnixStream, pid: u32) -> io::Result<Hello> {
    let mut head = [0; Frame::BYTES];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
    recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut head)],
        &mut control,
        flags,
    )?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    let frame = Frame::decode(head);
    let hello = frame
        .body::<handshake::Hello>()
        .filter(|_| frame.payload_bytes <= MAX_PAYLOAD);
    let (hello, file) = hello.zip(file).ok_or_else(no_memory)?;
    let mut identity = vec![0; frame.payload_bytes as usize];
    socket.read_exact(&mut identity)?;
    let Identity {
        executable,
        variables,
        arguments,
    } = Identity::parse(&identity);

    let shared = Shared::map(&file, hello.ring_count as usize)?;
    Ok(Hello {
        reserved_bytes: 0,
        memory: Memory::Rings(shared),
        was_idle: hello.was_idle != 0,
        pid,
        inner_pid: Some(hello.inner_pid).filter(|pid| *pid != 0),
        parent_pid: hello.parent_pid,
        ticks: hello.ticks,
        forked_from: Some(hello.forked_from).filter(|pid| *pid != 0),
        executable,
        variables,
        arguments,
    })
}

//! [`Listener`]: the socket at which the recorder accepts profiled processes and `kymo control`.
//!
//! It never blocks, as its thread also drains the programs' events. Each new *image* (a process between
//! two `exec`s) says hello here, or if it has nothing to record, in the process table. The listener
//! merges both ways in order of time.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kymo_abi::handshake::Step;
use kymo_linux::namespaces;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::control::PendingCommand;
use super::frames::{peek_step, peer_of};
use super::hello::{Hello, no_shared_memory};
use super::process_table::{SharedTable, TABLE_BYTES};
use super::socket_file::{self, SocketFile};

/// How long a connection may stay silent.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);
/// A payload is sent with its frame, so reading it should not wait at all.
const READ_TIMEOUT: Duration = Duration::from_millis(100);
/// The most connections that are accepted at one time, as no events are drained meanwhile. It is as many
/// as the kernel lets wait.
const MAX_ACCEPTED: usize = 4096;

/// Something that has come from another process.
pub enum Arrival {
    /// A new image has said hello.
    Image(Hello),
    /// `kymo control` has sent a command.
    Control(PendingCommand),
    /// A profiled process wants something of one of the recorder's sources of data.
    Request(AgentRequest),
    /// A process could not be accepted. Each reason comes only once.
    Refusal(io::Error),
}

/// A connection on which Kymo's library in a profiled process has begun an exchange, such as the one that
/// patches its functions.
pub struct AgentRequest {
    /// The step of the first frame, which is still unread.
    pub step: Step,
    pub socket: UnixStream,
    pub pid: u32,
}

/// A connection whose next frame has not come yet.
struct Connection {
    socket: UnixStream,
    /// The process at the other end, or 0 if that is outside our PID namespace.
    pid: u32,
    accepted_at: Instant,
    has_said_hello: bool,
    /// A process in the table that has become another user may still say hello, and do nothing else.
    may_only_say_hello: bool,
}

/// The recorder's sockets, and its table of idle processes.
pub struct Listener {
    /// The name of the abstract socket.
    name: String,
    /// Another user whose processes are accepted: that of a process which root has attached to.
    pub guest_user: Option<u32>,
    socket: UnixListener,
    socket_file: Option<SocketFile>,
    /// The connections in order of arrival, so that a process's `fork` is seen before its `exec`.
    waiting: Vec<Connection>,
    table: Option<Arc<SharedTable>>,
    reported_refusals: BTreeSet<String>,
}

impl Listener {
    /// Listens at an abstract address with a random name.
    pub fn open() -> io::Result<Self> {
        let mut random = [0; 16];
        rustix::rand::getrandom(&mut random[..12], rustix::rand::GetRandomFlags::empty())?;
        let random = u128::from_le_bytes(random);
        // A process that has more filters than these is in a sandbox, and takes care before it connects.
        let filters = namespaces::seccomp_filters("self").unwrap_or(0);
        let name = format!("{}{random:024x}-{filters}", socket_file::name_prefix());
        let socket = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        socket.set_nonblocking(true)?;
        Ok(Self {
            name,
            guest_user: None,
            socket,
            socket_file: None,
            waiting: Vec::new(),
            table: None,
            reported_refusals: BTreeSet::new(),
        })
    }

    /// The name by which other processes connect.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Also listens at a file beside the library at `agent`, for processes in other network namespaces.
    /// If that fails, such a process is later reported as cut off.
    pub fn listen_beside(&mut self, agent: &Path) {
        self.socket_file = SocketFile::bind(agent, &self.name).ok();
    }

    /// Creates the process table, and returns its path. If that fails, every process connects.
    pub fn open_table(&mut self) -> Option<String> {
        self.table = SharedTable::create(&self.name).ok();
        self.table.as_ref().map(|table| table.path())
    }

    /// Asks the next process in the table to wake the recorder. Returns false if one is waiting already.
    pub fn may_sleep(&self) -> bool {
        self.table.as_ref().is_none_or(|table| table.may_sleep())
    }

    /// The bits in [`kymo_abi::shared::left_out`] that the processes in the table have set.
    pub fn left_out(&self) -> u32 {
        self.table.as_ref().map_or(0, |table| table.left_out())
    }

    /// The descriptors that become readable when there is something to accept.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let connections = self
            .waiting
            .iter()
            .map(|connection| connection.socket.as_fd());
        connections.chain(self.sockets().map(AsFd::as_fd))
    }

    /// The listening sockets. A process may leave our network namespace between two images, so the file
    /// comes last.
    fn sockets(&self) -> impl Iterator<Item = &UnixListener> {
        let file = self.socket_file.as_ref().map(|file| &file.listener);
        [&self.socket].into_iter().chain(file)
    }

    /// Returns what has arrived since the last call.
    pub fn accept(&mut self) -> Vec<Arrival> {
        let Some(table) = self.table.clone() else {
            return self.accept_at_sockets();
        };
        // One process's images must be taken in order, whichever way each comes. What it sent before it
        // filled one of these slots is in the socket by now.
        let mut slots = table.take(|_, _| true);
        let mut arrivals = self.accept_at_sockets();
        for arrival in &mut arrivals {
            if let Arrival::Image(hello) = arrival {
                slots.extend(table.take(|pid, ticks| pid == hello.pid && ticks < hello.ticks));
                hello.table_bytes = TABLE_BYTES;
            }
        }
        merge_by_time(arrivals, slots.into_iter().map(Hello::of_idle).collect())
    }

    fn accept_at_sockets(&mut self) -> Vec<Arrival> {
        let mut arrivals = Vec::new();
        for connected in self.new_connections() {
            match connected.and_then(|socket| self.check_user(socket)) {
                Ok(connection) => self.waiting.push(connection),
                Err(error) => arrivals.push(Arrival::Refusal(error)),
            }
        }
        for connection in std::mem::take(&mut self.waiting) {
            self.waiting.extend(connection.read(&mut arrivals));
        }
        arrivals.retain(|arrival| match arrival {
            Arrival::Refusal(error) => self.reported_refusals.insert(error.to_string()),
            _ => true,
        });
        arrivals
    }

    fn new_connections(&self) -> Vec<io::Result<UnixStream>> {
        // An `accept` in vain still makes a socket, which takes far longer than this `poll`.
        let is_ready = |socket: &&UnixListener| {
            poll(
                &mut [PollFd::new(socket, PollFlags::IN)],
                Some(&Timespec::default()),
            ) != Ok(0)
        };
        let mut connections = Vec::new();
        for socket in self.sockets().filter(is_ready) {
            for connected in socket.incoming().take(MAX_ACCEPTED) {
                match connected {
                    Ok(connection) => connections.push(Ok(connection)),
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                    Err(error) => {
                        connections.push(Err(error));
                        break;
                    }
                }
            }
        }
        connections
    }

    /// Anyone can connect to an abstract socket, so the kernel is asked who has.
    fn check_user(&self, socket: UnixStream) -> io::Result<Connection> {
        let peer = peer_of(&socket).map_err(|_| another_user())?;
        let pid = peer.pid as u32;
        let is_trusted = peer.uid == geteuid().as_raw() || Some(peer.uid) == self.guest_user;
        if !is_trusted
            && !self
                .table
                .as_ref()
                .is_some_and(|table| table.has_process(pid))
        {
            return Err(another_user());
        }
        let _ = socket.set_read_timeout(Some(READ_TIMEOUT));
        Ok(Connection {
            socket,
            pid,
            accepted_at: Instant::now(),
            has_said_hello: false,
            may_only_say_hello: !is_trusted,
        })
    }
}

impl Connection {
    /// Adds what has been sent to `arrivals`. Returns the connection if more may come.
    fn read(mut self, arrivals: &mut Vec<Arrival>) -> Option<Self> {
        let mut next_step = peek_step(&self.socket);
        if next_step == Ok(Some(Step::Hello)) {
            if self.pid == 0 {
                let error = io::Error::other("it is outside Kymo's PID namespace");
                arrivals.push(Arrival::Refusal(error));
                return None;
            }
            let hello = Hello::receive(&self.socket, self.pid);
            arrivals.push(hello.map_or_else(Arrival::Refusal, Arrival::Image));
            self.has_said_hello = true;
            next_step = peek_step(&self.socket);
        }
        match next_step {
            Err(Errno::AGAIN) if self.accepted_at.elapsed() < SILENCE_TIMEOUT => return Some(self),
            Ok(Some(_)) if self.may_only_say_hello => {
                arrivals.push(Arrival::Refusal(another_user()))
            }
            Ok(Some(Step::Control)) => {
                arrivals.extend(PendingCommand::receive(self.socket).map(Arrival::Control));
            }
            Ok(Some(step @ (Step::Module | Step::Kernel))) => {
                let Self { socket, pid, .. } = self;
                arrivals.push(Arrival::Request(AgentRequest { step, socket, pid }));
            }
            _ if self.has_said_hello => {}
            _ => arrivals.push(Arrival::Refusal(no_shared_memory())),
        }
        None
    }
}

/// Puts each hello from the table before the first later one in `arrivals`, whose order stays.
fn merge_by_time(arrivals: Vec<Arrival>, mut from_table: Vec<Hello>) -> Vec<Arrival> {
    from_table.sort_by_key(|hello| hello.ticks);
    let mut from_table = from_table.into_iter().peekable();
    let mut merged = Vec::new();
    for arrival in arrivals {
        if let Arrival::Image(connected) = &arrival {
            while let Some(earlier) = from_table.next_if(|hello| hello.ticks < connected.ticks) {
                merged.push(Arrival::Image(earlier));
            }
        }
        merged.push(arrival);
    }
    merged.extend(from_table.map(Arrival::Image));
    merged
}

fn another_user() -> io::Error {
    io::Error::other("it belongs to another user")
}

#[cfg(test)]
mod tests {
    use kymo_abi::handshake::KernelQuery;

    use super::*;
    use crate::ipc::frames::send;

    fn connect(listener: &Listener) -> UnixStream {
        UnixStream::connect_addr(&SocketAddr::from_abstract_name(listener.name()).unwrap()).unwrap()
    }

    #[test]
    fn a_silent_connection_waits_without_blocking_the_listener() {
        let mut listener = Listener::open().unwrap();
        let socket = connect(&listener);
        assert!(listener.accept().is_empty());
        send(&socket, &KernelQuery {}, b"kernel", None).unwrap();
        let [Arrival::Request(request)] = &listener.accept()[..] else {
            panic!("one request is expected");
        };
        assert_eq!(
            (request.step, request.pid),
            (Step::Kernel, std::process::id())
        );
    }

    #[test]
    fn processes_that_hang_up_without_a_hello_are_reported_once() {
        let mut listener = Listener::open().unwrap();
        for _ in 0..3 {
            connect(&listener)
                .shutdown(std::net::Shutdown::Both)
                .unwrap();
        }
        assert!(matches!(listener.accept()[..], [Arrival::Refusal(_)]));
    }
}

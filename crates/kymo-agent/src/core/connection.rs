//! The short-lived socket over which a process joins the recorder.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU64};

use kymo_abi::handshake::{Frame, FrameBody};
use kymo_abi::shared::left_out;

use crate::core::sys::{self, Descriptor, Result, syscall};
use crate::core::text::{Text, split_at_last};
use crate::core::{config, interrupts, link, seccomp};

/// How long one system call may block, before the thread looks for the user's signals.
const TIMEOUT: libc::timeval = libc::timeval {
    tv_sec: 0,
    tv_usec: 100_000,
};
/// How many timeouts in a row a recorder may show no sign of life: two seconds.
const MAX_SILENT_TIMEOUTS: u32 = 20;
/// How many timeouts a living recorder is given to plan one module: two minutes.
const MAX_TIMEOUTS: u32 = 1200;

type SocketName = Text<108>;

/// The socket of the last recorder to attach. Each name has memory of its own, as a child that is
/// being forked may read the one before.
static ATTACHED_SOCKET: AtomicPtr<SocketName> = AtomicPtr::new(null_mut());

/// Makes all later connections go to the socket of a recorder that has attached.
pub fn switch_to(socket: &[u8]) -> Result<()> {
    // SAFETY: the mapping is new, and a zeroed `Text` is empty.
    let name = unsafe { &mut *(sys::map_private(0, size_of::<SocketName>())? as *mut SocketName) };
    name.try_push(socket).map_err(|_| libc::ENAMETOOLONG)?;
    ATTACHED_SOCKET.store(name, Release);
    Ok(())
}

/// The socket of the last recorder to attach, or else of the one that launched the program.
fn socket_name() -> Option<&'static [u8]> {
    // SAFETY: a published name is never changed or unmapped.
    let attached = unsafe { ATTACHED_SOCKET.load(Acquire).as_ref() };
    attached
        .map(SocketName::as_bytes)
        .or(config::settings().socket)
}

/// Makes a call again for as long as it times out, within the bound for a silent recorder.
fn with_retries(mut call: impl FnMut() -> Result) -> Result {
    for _ in 0..MAX_SILENT_TIMEOUTS {
        match call() {
            Err(libc::EAGAIN | libc::EINTR) if interrupts::must_end_wait() => {
                return Err(libc::EINTR);
            }
            Err(libc::EAGAIN | libc::EINTR) => {}
            result => return result,
        }
    }
    Err(libc::EAGAIN)
}

/// Connects to the address that is made of `parts`.
fn connect(socket: &Descriptor, parts: &[&[u8]]) -> Result {
    let mut address = libc::sockaddr_un {
        sun_family: libc::AF_UNIX as u16,
        sun_path: [0; 108],
    };
    let mut length = 0;
    for byte in parts.iter().copied().flatten() {
        *address.sun_path.get_mut(length).ok_or(libc::ENAMETOOLONG)? = *byte as i8;
        length += 1;
    }
    let bytes = size_of_val(&address.sun_family) + length;
    // SAFETY: the kernel reads that much of `address`.
    with_retries(|| unsafe { syscall!(SYS_connect, socket.0, &raw const address, bytes) })
}

#[repr(C)]
struct Rights(libc::cmsghdr, i32);

pub struct Connection {
    socket: Descriptor,
    /// Zero if the recorder is outside our PID namespace.
    pub recorder_pid: u32,
}

impl Connection {
    /// Connects to the recorder, if it belongs to this user or to root.
    pub fn open() -> Result<Self> {
        let name = socket_name().ok_or(libc::ENOENT)?;
        if !seccomp::unknown::allow_joining(name) {
            return Err(seccomp::filters::REFUSED);
        }
        let mut peer = libc::ucred {
            pid: 0,
            uid: u32::MAX,
            gid: 0,
        };
        let (timeout, mut peer_bytes) = (TIMEOUT, size_of_val(&peer) as u32);
        // SAFETY: each pointer is to a local of the size passed with it.
        unsafe {
            let (kind, level) = (libc::SOCK_STREAM | libc::SOCK_CLOEXEC, libc::SOL_SOCKET);
            let socket = Descriptor(syscall!(SYS_socket, libc::AF_UNIX, kind)?);
            for option in [libc::SO_SNDTIMEO, libc::SO_RCVTIMEO] {
                let bytes = size_of_val(&timeout);
                syscall!(
                    SYS_setsockopt,
                    socket.0,
                    level,
                    option,
                    &raw const timeout,
                    bytes
                )?;
            }
            match connect(&socket, &[b"\0", name]) {
                // An abstract address does not exist in another network namespace.
                Err(libc::ECONNREFUSED) => {
                    let agent = config::get().agent_path();
                    let (folder, _) = split_at_last(agent, b"/").ok_or(libc::ECONNREFUSED)?;
                    connect(&socket, &[folder, b"/", name]).map_err(|_| libc::ECONNREFUSED)?
                }
                result => result?,
            };
            let option = libc::SO_PEERCRED;
            syscall!(
                SYS_getsockopt,
                socket.0,
                level,
                option,
                &raw mut peer,
                &raw mut peer_bytes
            )?;
            if peer.uid != 0 && peer.uid as usize != syscall!(SYS_geteuid)? {
                return Err(libc::EPERM);
            }
            Ok(Self {
                socket,
                recorder_pid: peer.pid as u32,
            })
        }
    }

    pub fn send(&self, body: &impl FrameBody) -> Result<()> {
        self.send_with(body, &[], None)
    }

    pub fn send_with(
        &self,
        body: &impl FrameBody,
        payload: &[u8],
        file: Option<&Descriptor>,
    ) -> Result<()> {
        let head = Frame::new(body, payload.len()).encode();
        let mut parts = [&head[..], payload].map(|part| libc::iovec {
            iov_base: part.as_ptr() as *mut _,
            iov_len: part.len(),
        });
        // SAFETY: zeroed C structs are valid, and all that `message` points to outlives the call.
        let sent = unsafe {
            let mut message: libc::msghdr = core::mem::zeroed();
            let mut rights: Rights = core::mem::zeroed();
            message.msg_iov = parts.as_mut_ptr();
            message.msg_iovlen = parts.len();
            if let Some(file) = file {
                rights.0.cmsg_len = size_of::<libc::cmsghdr>() + size_of::<i32>();
                rights.0.cmsg_level = libc::SOL_SOCKET;
                rights.0.cmsg_type = libc::SCM_RIGHTS;
                rights.1 = file.0 as i32;
                message.msg_control = (&raw mut rights).cast();
                message.msg_controllen = size_of::<Rights>();
            }
            with_retries(|| {
                syscall!(
                    SYS_sendmsg,
                    self.socket.0,
                    &raw const message,
                    libc::MSG_NOSIGNAL
                )
            })?
        };
        if sent == head.len() + payload.len() {
            Ok(())
        } else {
            Err(libc::EIO)
        }
    }

    /// Waits for a frame for as long as the recorder's `heartbeat` advances, within a bound.
    pub fn receive(&self, heartbeat: &AtomicU64) -> Result<(Frame, Option<Descriptor>)> {
        let mut bytes = [0; Frame::BYTES];
        let file = self.fill_with_file(&mut bytes, heartbeat)?;
        Ok((Frame::decode(bytes), file))
    }

    pub fn fill(&self, buffer: &mut [u8], heartbeat: &AtomicU64) -> Result<()> {
        self.fill_with_file(buffer, heartbeat).map(drop)
    }

    fn read(&self, buffer: &mut [u8], file: &mut Option<Descriptor>) -> Result {
        let mut part = libc::iovec {
            iov_base: buffer.as_mut_ptr().cast(),
            iov_len: buffer.len(),
        };
        // SAFETY: zeroed C structs are valid, and the kernel writes only where `message` points.
        unsafe {
            let (mut message, mut rights): (libc::msghdr, Rights) = core::mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = (&raw mut part, 1);
            (message.msg_control, message.msg_controllen) =
                ((&raw mut rights).cast(), size_of::<Rights>());
            let read = syscall!(
                SYS_recvmsg,
                self.socket.0,
                &raw mut message,
                libc::MSG_CMSG_CLOEXEC
            )?;
            if message.msg_controllen > 0 && rights.0.cmsg_type == libc::SCM_RIGHTS {
                *file = Some(Descriptor(rights.1 as usize));
            }
            Ok(read)
        }
    }

    fn fill_with_file(
        &self,
        mut buffer: &mut [u8],
        heartbeat: &AtomicU64,
    ) -> Result<Option<Descriptor>> {
        let (mut timeouts, mut silent_timeouts, mut file) = (0, 0, None);
        while !buffer.is_empty() {
            let beat = heartbeat.load(Relaxed);
            match self.read(buffer, &mut file) {
                Ok(0) => return Err(libc::EPIPE),
                Ok(read) => buffer = buffer.get_mut(read..).unwrap_or_default(),
                Err(libc::EINTR) => {}
                Err(libc::EAGAIN)
                    if timeouts < MAX_TIMEOUTS && silent_timeouts < MAX_SILENT_TIMEOUTS =>
                {
                    timeouts += 1;
                    silent_timeouts = if heartbeat.load(Relaxed) == beat {
                        silent_timeouts + 1
                    } else {
                        0
                    };
                }
                Err(error) => return Err(error),
            }
            if !buffer.is_empty() && interrupts::must_end_wait() {
                link::note_left_out(left_out::INTERRUPTED);
                return Err(libc::EINTR);
            }
        }
        Ok(file)
    }
}

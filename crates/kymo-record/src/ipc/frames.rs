//! Sends and receives on the recorder's Unix socket. Each step of an exchange is a [`Frame`] of a fixed
//! size, which a payload follows. [`kymo_abi::handshake`] lists the steps.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use kymo_abi::handshake::{Frame, FrameBody, Step};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

/// The longest payload that is accepted from another process.
const MAX_PAYLOAD: u32 = 16 << 10;

/// Sends a frame and its payload, and passes `file` to the other process along with them.
pub fn send(
    mut socket: &UnixStream,
    body: &impl FrameBody,
    payload: &[u8],
    file: Option<BorrowedFd>,
) -> io::Result<()> {
    let frame = Frame::new(body, payload.len()).encode();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if file.is_some() {
        control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
    }
    let sent = sendmsg(
        socket,
        &[IoSlice::new(&frame)],
        &mut control,
        SendFlags::NOSIGNAL,
    )?;
    socket.write_all(&frame[sent..])?;
    socket.write_all(payload)
}

/// Returns the body and the payload of the next frame, which must hold a `Body`.
pub fn receive<Body: FrameBody>(mut socket: &UnixStream) -> io::Result<(Body, Vec<u8>)> {
    let mut bytes = [0; Frame::BYTES];
    socket.read_exact(&mut bytes)?;
    read_payload(socket, Frame::decode(bytes))
}

/// Returns a frame that has arrived already, with the file that was passed along with it.
pub fn receive_with_file(socket: &UnixStream) -> io::Result<(Frame, Option<OwnedFd>)> {
    let mut bytes = [0; Frame::BYTES];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
    recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut bytes)],
        &mut control,
        flags,
    )?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    Ok((Frame::decode(bytes), file))
}

/// Reads the payload that follows `frame`, and returns it with the frame's body. Fails with
/// `InvalidData` if the frame holds no `Body`, or announces too much.
pub fn read_payload<Body: FrameBody>(
    mut socket: &UnixStream,
    frame: Frame,
) -> io::Result<(Body, Vec<u8>)> {
    let body = frame.body().filter(|_| frame.payload_bytes <= MAX_PAYLOAD);
    let body = body.ok_or(io::ErrorKind::InvalidData)?;
    let mut payload = vec![0; frame.payload_bytes as usize];
    socket.read_exact(&mut payload)?;
    Ok((body, payload))
}

/// Returns the step of the next frame, without taking that or waiting for it. There is no step if the
/// other end has hung up or sent nonsense.
pub fn peek_step(socket: &UnixStream) -> rustix::io::Result<Option<Step>> {
    let mut bytes = [0; Frame::BYTES];
    rustix::net::recv(socket, &mut bytes, RecvFlags::PEEK | RecvFlags::DONTWAIT)?;
    Ok(Frame::decode(bytes).step())
}

/// Who is at the other end. The pid is 0 for a process outside our PID namespace, which is why this
/// does not use rustix, whose type for a pid cannot hold that.
pub fn peer_of(socket: &UnixStream) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: u32::MAX,
        gid: u32::MAX,
    };
    let mut bytes = size_of_val(&peer) as libc::socklen_t;
    let target = (&raw mut peer).cast();
    // SAFETY: the call fills at most `bytes` of `peer`.
    let status = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            target,
            &mut bytes,
        )
    };
    if status != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(peer)
}

#[cfg(test)]
mod tests {
    use kymo_abi::handshake::{ControlRequest, KernelQuery};

    use super::*;

    #[test]
    fn a_frame_can_be_peeked_at_and_then_received() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        assert_eq!(peek_step(&ours), Err(rustix::io::Errno::AGAIN));
        let request = ControlRequest { command: 2 };
        send(&theirs, &request, b"tail", None).unwrap();
        assert_eq!(peek_step(&ours), Ok(Some(Step::Control)));
        assert_eq!(receive(&ours).unwrap(), (request, b"tail".to_vec()));
    }

    #[test]
    fn an_oversized_payload_is_refused() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        send(
            &theirs,
            &KernelQuery {},
            &[0; MAX_PAYLOAD as usize + 1],
            None,
        )
        .unwrap();
        let error = receive::<KernelQuery>(&ours).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    }
}

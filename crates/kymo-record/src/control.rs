//! `kymo control`: reaches a recorder from outside, and has it start, stop or write what it has.

use std::ffi::OsString;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use kymo_abi::handshake::{RECORDER_VARIABLE, Step};

use crate::joining::{receive, send};
use crate::{Error, Output, clock, proc};

const PATIENCE: Duration = Duration::from_secs(120);

/// What a recorder can be asked.
#[derive(Clone, Copy, PartialEq)]
pub enum Wish {
    /// Nothing changes.
    Status,
    /// A window opens.
    Start,
    /// The window closes, and all of it is written.
    Stop,
    /// All until now is written.
    Flush,
}

const WISHES: [Wish; 4] = [Wish::Status, Wish::Start, Wish::Stop, Wish::Flush];

/// A recorder that has done what it was asked.
pub struct Controlled {
    /// Whether a window is open.
    pub is_recording: bool,
    control_file: PathBuf,
}

impl Controlled {
    /// The run that it writes.
    pub fn run(&self) -> &Path {
        self.control_file.ancestors().nth(2).unwrap_or(&self.control_file)
    }

    /// Copies what it has written into a run of its own, and returns that.
    pub fn copy_to(&self, output: &Output, force: bool) -> Result<PathBuf, Error> {
        if matches!(output, Output::Named(path) if path.canonicalize().is_ok_and(|it| it == self.run()))
        {
            return Err(kymo_store::Error::Occupied(self.run().into()).into());
        }
        let stem = self.run().file_stem().unwrap_or_default().to_string_lossy();
        let destination = output.make(&format!("{stem}-dump"), force, None)?;
        if let Err(error) = kymo_store::snapshot(&self.control_file, &destination, clock::anchor())
        {
            destination.abandon();
            return Err(error.into());
        }
        let path = destination.run().to_owned();
        destination
            .commit()
            .map_err(|cause| kymo_store::Error::Unwritable { path: path.clone(), cause })?;
        Ok(path)
    }
}

/// Asks the recorder of `run`, or else the one that this process runs under.
pub fn control(run: Option<&Path>, wish: Wish) -> Result<Controlled, Error> {
    let sockets: Vec<_> = match run {
        Some(run) => kymo_store::control_files(run)?.into_iter().filter_map(proc::text).collect(),
        None => {
            let value = std::env::var(RECORDER_VARIABLE).ok();
            vec![value.and_then(|it| Some(it.split_once(':')?.1.into())).ok_or(Error::NoRunNamed)?]
        }
    };
    let mut answers = sockets
        .iter()
        .filter_map(|socket| ask(socket.trim_start_matches('\u{feff}').trim(), wish).ok());
    // Each rank on this host has a recorder.
    let answer = answers.next().inspect(|_| answers.for_each(drop));
    answer.ok_or_else(|| {
        Error::NoRecorder(run.map_or("this command".into(), |run| format!("{run:?}")))
    })
}

fn ask(socket: &str, wish: Wish) -> io::Result<Controlled> {
    let socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(socket)?)?;
    // Anyone can take the name of a recorder that has ended.
    if ![0, rustix::process::geteuid().as_raw()].contains(&crate::joining::peer_of(&socket)?.uid) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    socket.set_read_timeout(Some(PATIENCE))?;
    send(&socket, Step::Control, [wish as u64, 0, 0, 0], &[], None)?;
    let ([is_recording, ..], path) = receive(&socket, Step::Control)?;
    Ok(Controlled {
        is_recording: is_recording != 0,
        control_file: OsString::from_vec(path).into(),
    })
}

/// The recorder's end.
pub struct Request {
    socket: UnixStream,
    pub wish: Wish,
}

impl Request {
    pub fn read(socket: UnixStream) -> io::Result<Self> {
        let ([wish, ..], _) = receive(&socket, Step::Control)?;
        Ok(Self { socket, wish: *WISHES.get(wish as usize).ok_or(io::ErrorKind::InvalidData)? })
    }

    pub fn answer(self, is_recording: bool, control_file: &Path) {
        let path = control_file.as_os_str().as_bytes();
        let _ = send(&self.socket, Step::Control, [is_recording.into(), 0, 0, 0], path, None);
    }
}

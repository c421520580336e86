//! `kymo control`: reaches a recorder from outside, and has it start, stop or write what it has.

use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use kymo_abi::config::RECORDER_VARIABLE;
use kymo_abi::handshake::{ControlAnswer, ControlRequest};
use kymo_store::Destination;

use crate::Error;
use crate::Output;
use crate::ipc::listener::receive;
use crate::ipc::listener::send;
use kymo_linux::clock;
use kymo_linux::proc;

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

/// What one recorder has answered.
struct Answer {
    is_recording: bool,
    /// The control file of its part in the run.
    home: PathBuf,
    /// That of the part which it writes. It is another one while that is in a spool.
    current: PathBuf,
}

/// The recorders of a run, which have done what they were asked.
pub struct Controlled {
    /// Whether any has a window open.
    pub is_recording: bool,
    /// How many did not answer: they are on other hosts, or have been killed.
    pub unreached: usize,
    run: PathBuf,
    /// The control file of each part, where its events are.
    parts: Vec<PathBuf>,
}

impl Controlled {
    /// Copies what has been written of each part into a run of its own, and returns that.
    pub fn copy_to(&self, output: &Output, force: bool) -> Result<PathBuf, Error> {
        if matches!(output, Output::Named(path) if path.canonicalize().is_ok_and(|real| real == self.run))
        {
            return Err(kymo_store::Error::Occupied(self.run.clone()).into());
        }
        let stem = self.run.file_stem().unwrap_or_default().to_string_lossy();
        let destination = output.make(&format!("{stem}-dump"), force, None)?;
        let mut siblings = Vec::new();
        if let Err(error) = self.copy_parts(&destination, &mut siblings) {
            siblings
                .into_iter()
                .chain([destination])
                .for_each(Destination::abandon);
            return Err(error.into());
        }
        let path = destination.run().to_owned();
        destination
            .commit()
            .map_err(|cause| kymo_store::Error::Unwritable {
                path: path.clone(),
                cause,
            })?;
        Ok(path)
    }

    /// The first part goes to `first`, and each other one to a new part in `siblings`.
    fn copy_parts(
        &self,
        first: &Destination,
        siblings: &mut Vec<Destination>,
    ) -> kymo_store::Result<()> {
        for (index, part) in self.parts.iter().enumerate() {
            if index > 0 {
                siblings.push(first.sibling()?);
            }
            kymo_store::snapshot(part, siblings.last().unwrap_or(first), clock::anchor())?;
        }
        Ok(())
    }
}

/// Asks the recorders of `run`, or else the one that this process runs under. A dump is always of
/// the whole run.
pub fn control(run: Option<&Path>, wish: Wish) -> Result<Controlled, Error> {
    let Some(run) = run else {
        return control_own(wish);
    };
    let (mut answers, mut parts, mut unreached) = (Vec::new(), Vec::new(), 0);
    // Each rank has a recorder, until it ends.
    for file in kymo_store::control_files(run)? {
        let socket = proc::text(&file);
        match socket.map(|name| ask(name.trim(), wish)) {
            Some(Ok(answer)) => {
                parts.push(answer.current.clone());
                answers.push(answer);
            }
            silence => {
                unreached += usize::from(silence.is_some());
                parts.push(file);
            }
        }
    }
    let first = answers
        .first()
        .ok_or_else(|| Error::NoRecorder(format!("{run:?}")))?;
    let is_recording = answers.iter().any(|answer| answer.is_recording);
    Ok(Controlled {
        is_recording,
        unreached,
        run: run_of(first),
        parts,
    })
}

fn control_own(wish: Wish) -> Result<Controlled, Error> {
    let value = std::env::var(RECORDER_VARIABLE).unwrap_or_default();
    let config = kymo_abi::config::AgentConfig::parse(value.as_bytes());
    let socket = &String::from_utf8_lossy(config.socket.ok_or(Error::NoRunNamed)?);
    let first_wish = if wish == Wish::Flush {
        Wish::Status
    } else {
        wish
    };
    let answer = ask(socket, first_wish).map_err(|_| Error::NoRecorder("this command".into()))?;
    let run = run_of(&answer);
    if wish == Wish::Flush {
        return control(Some(&run), wish);
    }
    let parts = vec![answer.current];
    Ok(Controlled {
        is_recording: answer.is_recording,
        unreached: 0,
        run,
        parts,
    })
}

fn run_of(answer: &Answer) -> PathBuf {
    answer
        .home
        .ancestors()
        .nth(2)
        .unwrap_or(&answer.home)
        .into()
}

fn ask(socket: &str, wish: Wish) -> io::Result<Answer> {
    let socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(socket)?)?;
    // Anyone can take the name of a recorder that has ended.
    if ![0, rustix::process::geteuid().as_raw()]
        .contains(&crate::ipc::listener::peer_of(&socket)?.uid)
    {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    socket.set_read_timeout(Some(PATIENCE))?;
    send(
        &socket,
        &ControlRequest {
            command: wish as u64,
        },
        &[],
        None,
    )?;
    let (ControlAnswer { is_recording }, paths) = receive(&socket)?;
    let mut paths = paths
        .split(|byte| *byte == 0)
        .map(|path| PathBuf::from(OsStr::from_bytes(path)));
    let home = paths.next().unwrap_or_default();
    let current = paths.next().unwrap_or_else(|| home.clone());
    Ok(Answer {
        is_recording: is_recording != 0,
        home,
        current,
    })
}

/// The recorder's end.
pub struct Request {
    socket: UnixStream,
    pub wish: Wish,
}

impl Request {
    pub fn read(socket: UnixStream) -> io::Result<Self> {
        let (ControlRequest { command: wish }, _) = receive(&socket)?;
        Ok(Self {
            socket,
            wish: *WISHES
                .get(wish as usize)
                .ok_or(io::ErrorKind::InvalidData)?,
        })
    }

    pub fn answer(self, is_recording: bool, control_files: &[PathBuf]) {
        let paths = Vec::from_iter(control_files.iter().map(|file| file.as_os_str().as_bytes()));
        let payload = paths.join(&0);
        let _ = send(
            &self.socket,
            &ControlAnswer {
                is_recording: is_recording.into(),
            },
            &payload,
            None,
        );
    }
}

//! Both ends of `kymo control`, which has a running recording start, stop, or write what it has.
//!
//! A *run* is a stored recording, with one *part* for each recorder. While a recorder works, its part has
//! a *control file* that holds the name of its socket. [`control`] is the client, and a recorder gets the
//! command as a [`PendingCommand`].

use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use kymo_abi::config::{AgentConfig, RECORDER_VARIABLE};
use kymo_abi::handshake::{ControlAnswer, ControlRequest};
use kymo_config::Output;
use kymo_linux::{clock, proc};
use kymo_store::Destination;

use super::frames::{peer_of, receive, send};
use crate::error::Error;

/// How long the client waits for a recorder to have done what it was asked.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);

/// What a recorder can be asked. Events are kept only while a recording *window* is open.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ControlCommand {
    /// Say whether a window is open.
    Status,
    /// Open a window.
    Start,
    /// Close the window, and write all of it.
    Stop,
    /// Write all that has happened until now.
    Flush,
}

impl ControlCommand {
    /// The commands, by the numbers under which they are sent.
    const ALL: [Self; 4] = [Self::Status, Self::Start, Self::Stop, Self::Flush];
}

/// What one recorder has answered.
struct Answer {
    is_recording: bool,
    /// The control file of the recorder's part in the run.
    file_in_run: PathBuf,
    /// The control file of the part that is being written, which with `--spool` is in another folder.
    file_with_events: PathBuf,
}

impl Answer {
    /// The run's folder, which holds the part's.
    fn run(&self) -> PathBuf {
        self.file_in_run
            .ancestors()
            .nth(2)
            .unwrap_or(&self.file_in_run)
            .into()
    }
}

/// The recorders of a run, which have done what they were asked.
pub struct Controlled {
    /// Whether any recorder has a window open.
    pub is_recording: bool,
    /// How many recorders did not answer: they are on other hosts, or have been killed.
    pub unreached: usize,
    run: PathBuf,
    /// The control file of each part, in the folder where its events are.
    parts: Vec<PathBuf>,
}

impl Controlled {
    /// Copies what has been written of each part into a new run, and returns the path of that.
    pub fn copy_to(&self, output: &Output, force: bool) -> Result<PathBuf, Error> {
        if let Output::Named(path) = output
            && path.canonicalize().is_ok_and(|real| real == self.run)
        {
            return Err(kymo_store::Error::Occupied(self.run.clone()).into());
        }
        let stem = self.run.file_stem().unwrap_or_default().to_string_lossy();
        let destination = output.create(&format!("{stem}-dump"), force, None)?;
        let mut siblings = Vec::new();
        if let Err(error) = self.copy_parts(&destination, &mut siblings) {
            siblings.into_iter().for_each(Destination::abandon);
            destination.abandon();
            return Err(error.into());
        }
        let path = destination.run().to_owned();
        match destination.commit() {
            Ok(()) => Ok(path),
            Err(cause) => Err(kymo_store::Error::Unwritable { path, cause }.into()),
        }
    }

    /// Copies the first part to `first`, and each other one to a new part, which is added to `siblings`.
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

/// Sends a command to the recorders of `run`, or without one to the recorder that this process runs
/// under. A flush always goes to the whole run.
pub fn control(run: Option<&Path>, command: ControlCommand) -> Result<Controlled, Error> {
    match run {
        Some(run) => control_run(run, command),
        None if command == ControlCommand::Flush => {
            control_run(&ask_own_recorder(ControlCommand::Status)?.run(), command)
        }
        None => {
            let answer = ask_own_recorder(command)?;
            Ok(Controlled {
                is_recording: answer.is_recording,
                unreached: 0,
                run: answer.run(),
                parts: vec![answer.file_with_events],
            })
        }
    }
}

fn control_run(run: &Path, command: ControlCommand) -> Result<Controlled, Error> {
    let mut answers = Vec::new();
    let mut parts = Vec::new();
    let mut unreached = 0;
    for file in kymo_store::control_files(run)? {
        // A recorder that has ended has removed its control file.
        match proc::text(&file).map(|socket| ask(socket.trim().as_bytes(), command)) {
            Some(Ok(answer)) => {
                parts.push(answer.file_with_events.clone());
                answers.push(answer);
            }
            Some(Err(_)) => {
                unreached += 1;
                parts.push(file);
            }
            None => parts.push(file),
        }
    }
    let first = answers
        .first()
        .ok_or_else(|| Error::NoRecorder(format!("{run:?}")))?;
    Ok(Controlled {
        is_recording: answers.iter().any(|answer| answer.is_recording),
        unreached,
        run: first.run(),
        parts,
    })
}

fn ask_own_recorder(command: ControlCommand) -> Result<Answer, Error> {
    let variable = std::env::var(RECORDER_VARIABLE).unwrap_or_default();
    let socket = AgentConfig::parse(variable.as_bytes())
        .socket
        .ok_or(Error::NoRunNamed)?;
    ask(socket, command).map_err(|_| Error::NoRecorder("this command".into()))
}

fn ask(socket_name: &[u8], command: ControlCommand) -> io::Result<Answer> {
    let socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(socket_name)?)?;
    // Anyone can take the name of a recorder that has ended.
    let owner = peer_of(&socket)?.uid;
    if owner != 0 && owner != rustix::process::geteuid().as_raw() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    socket.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    send(
        &socket,
        &ControlRequest {
            command: command as u64,
        },
        &[],
        None,
    )?;
    let (ControlAnswer { is_recording }, paths) = receive(&socket)?;
    let mut paths = paths
        .split(|byte| *byte == 0)
        .map(|path| PathBuf::from(OsStr::from_bytes(path)));
    let file_in_run = paths.next().unwrap_or_default();
    Ok(Answer {
        is_recording: is_recording != 0,
        file_with_events: paths.next().unwrap_or_else(|| file_in_run.clone()),
        file_in_run,
    })
}

/// A command that the recorder has received, and whose sender waits for the answer.
pub struct PendingCommand {
    socket: UnixStream,
    pub command: ControlCommand,
}

impl PendingCommand {
    /// Reads the command that has been sent over `socket`.
    pub fn receive(socket: UnixStream) -> io::Result<Self> {
        let (ControlRequest { command }, _) = receive(&socket)?;
        let command = *ControlCommand::ALL
            .get(command as usize)
            .ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self { socket, command })
    }

    /// Says that the command is done. `control_files` has the file in the run, and then any in a spool.
    pub fn answer(self, is_recording: bool, control_files: &[PathBuf]) {
        let paths = Vec::from_iter(control_files.iter().map(|file| file.as_os_str().as_bytes()));
        let answer = ControlAnswer {
            is_recording: is_recording.into(),
        };
        // The sender may have given up.
        let _ = send(&self.socket, &answer, &paths.join(&0), None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn received(command: u64) -> Option<ControlCommand> {
        let (ours, theirs) = UnixStream::pair().unwrap();
        send(&theirs, &ControlRequest { command }, &[], None).unwrap();
        Some(PendingCommand::receive(ours).ok()?.command)
    }

    #[test]
    fn each_command_arrives_as_itself_and_an_unknown_one_is_refused() {
        for command in ControlCommand::ALL {
            assert_eq!(received(command as u64), Some(command));
        }
        assert_eq!(received(4), None);
    }
}

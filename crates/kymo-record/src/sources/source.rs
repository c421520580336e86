//! The [`Source`] trait. A *source* records one kind of data, such as samples, GPU work or MPI's calls.
//!
//! A source owns its state, the messages that the *agent* (Kymo's library in each profiled process) sends
//! for it, and the words of its *gaps*, which tell the user what is missing. Every method has a default
//! that does nothing, so a source implements only what it needs.

use std::io;
use std::path::Path;

use kymo_abi::config::AgentConfig;
use kymo_abi::runtime::Library;
use kymo_store::{Category, Gap};

use crate::ipc::listener::AgentRequest;
use crate::process::changes::ProcessChange;
use crate::process::messages::{BadMessage, Message, Sender};
use crate::process::table::Processes;
use crate::process::target::CommandExit;
use crate::recording::Recording;
use crate::rings::handler::ImageId;

/// One kind of recorded data. The methods are listed in the order of a recording's life.
///
/// All but the first two are called on the thread that drains the programs' buffers. They must not wait,
/// so slow work belongs on a thread of the source's own.
pub trait Source: Send {
    /// The libraries whose wrapped calls belong to this source.
    fn libraries(&self) -> &'static [LibraryCategory] {
        &[]
    }

    /// Sets what the agent is to do for this source, before the program is launched.
    fn configure_agent(&self, _: &mut AgentConfig<String>) {}

    /// Begins to record. The program is running by now, so a failure becomes a gap.
    fn start(&mut self, _: &Start, _: &mut Recording) {}

    /// Hears of a new process, or of a new program in a process.
    fn process_changed(&mut self, _: &ProcessChange, _: &mut Recording) {}

    /// Takes a connection on which an agent has asked something, or returns it for another source.
    fn take_request(&mut self, request: AgentRequest, _: &mut Recording) -> Option<AgentRequest> {
        Some(request)
    }

    /// Takes a message from an agent, or returns [`BadMessage::UnknownId`] to leave it to another source.
    fn message(&mut self, _: Message, _: &mut Sender, _: &mut Recording) -> Result<(), BadMessage> {
        Err(BadMessage::UnknownId)
    }

    /// Picks up what the source's own threads have produced, for [`Self::store_events`].
    fn fetch_events(&mut self) {}

    /// Stores the fetched events. By now it is known which of their times lie in a recording window, and
    /// all that the agents wrote before them has been taken.
    fn store_events(&mut self, _: &mut Processes, _: &mut Recording) {}

    /// Hears that no recording window is open or near, so that costly work can pause, or that one is again.
    fn set_paused(&mut self, _is_paused: bool, _: &mut Recording) {}

    /// Writes what the source has held back. This comes ten times a second.
    fn flush(&mut self, _: Flush, _: &Processes, _: &mut Recording) {}

    /// How much the source has lost so far.
    fn losses(&self) -> Losses {
        Losses::default()
    }

    /// Hears that an *image*, which is one program in one process, has ended at `time`.
    fn image_ended(&mut self, _: ImageId, _time: u64, _: &mut Recording) {}

    /// Ends the source's threads. Events are fetched and stored once more afterwards. There is an exit if
    /// Kymo has launched the program, and that has ended.
    fn stop(&mut self, _: Option<CommandExit>, _: &mut Recording) {}

    /// Stores the last data and the gaps, after the last flush.
    fn finish(&mut self, _: &mut Recording) {}
}

/// The category under which a library's wrapped calls appear in a run.
#[derive(Clone, Copy)]
pub struct LibraryCategory {
    pub library: Library,
    pub category: Category,
}

/// What is known when a recording begins.
pub struct Start<'a> {
    /// The process that Kymo has launched or attached to.
    pub pid: u32,
    /// When that process was launched or attached to.
    pub time: u64,
    /// Whether the process was running before the recording.
    pub is_attached: bool,
    /// The path of the agent's library, unless the process is observed only from outside.
    pub agent: Option<&'a Path>,
    /// The name of the socket at which the agent reaches the recorder.
    pub socket: &'a str,
}

/// Why the sources are asked to write.
#[derive(Clone, Copy, PartialEq)]
pub enum Flush {
    /// Some time has passed. Data that is costly to store may wait for a later flush.
    Periodic,
    /// The run is about to be read, so nothing may wait.
    Complete,
}

/// The counts of lost data that a run shows in its totals.
#[derive(Default)]
pub struct Losses {
    pub events: u64,
    pub samples: u64,
}

/// The gap of a source whose thread could not start. `what` names its data, in the plural.
pub fn thread_failed(what: &str, error: &io::Error) -> Gap {
    Gap::new(
        "source_not_started",
        format!("{what} are not recorded: {error}. Check the limits (ulimit -a)"),
    )
}

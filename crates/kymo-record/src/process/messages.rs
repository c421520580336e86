//! How a message from the *agent* (Kymo's library in a profiled process) is handed to the *source* that
//! it belongs to. A source records one kind of data.
//!
//! The source gets a [`Message`], and with it the [`Sender`]: the thread that wrote it, and its process.

use kymo_abi::message::{AgentMessage, MessageId, NoticeKind};
use kymo_abi::shared::Header;
use kymo_linux::proc::Task;

use super::threads::Threads;
use crate::recording::Recording;
use crate::rings::fibers::Fibers;
use crate::rings::handler::{CallHandler, ImageId};
use crate::rings::reader::RingReader;
use crate::rings::shadow_stack::ShadowStack;

/// Takes all that the agents write.
pub trait MessageHandler: CallHandler {
    /// Takes a message. Those of one process come in order of time.
    fn message(
        &mut self,
        message: Message,
        sender: &mut Sender,
        recording: &mut Recording,
    ) -> Result<(), BadMessage>;

    /// Hears that an image has ended at `time`, after its last message.
    fn image_ended(&mut self, image: ImageId, time: u64, recording: &mut Recording);
}

/// One message. The program can overwrite what its agent sends, so the payload may hold anything.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub id: MessageId,
    pub payload: &'a [u8],
    /// When the message was sent, in nanoseconds.
    pub time: u64,
}

impl<'a> Message<'a> {
    /// Splits the payload into its struct and the tail that follows that.
    pub fn decode<Body: AgentMessage>(self) -> Result<(Body, &'a [u8]), BadMessage> {
        Body::decode(self.payload).ok_or(BadMessage::Malformed)
    }

    /// Reads the payload as a notice, which says what cannot be recorded, and the number that details it.
    pub fn notice<Kind: NoticeKind>(self) -> Result<(Kind, u64), BadMessage> {
        Kind::decode(self.payload).ok_or(BadMessage::Malformed)
    }
}

/// Why a message was not taken.
#[derive(Debug, PartialEq)]
pub enum BadMessage {
    /// No message has this id. The ring buffer is damaged, so its unread records are discarded.
    UnknownId,
    /// The payload makes no sense. Only this message is skipped.
    Malformed,
    /// No thread has claimed the ring buffer. Only this message is skipped.
    NoThread,
}

/// A process's place in an MPI job.
#[derive(Clone, Copy)]
pub struct MpiRank {
    pub rank: u32,
    /// How many ranks the job has.
    pub size: u32,
}

/// What the threads of an *image* have in common. An image is one process from its start or an `exec`
/// to the next `exec` or its end.
pub struct ImageState {
    pub id: ImageId,
    pub pid: u32,
    pub fibers: Fibers,
    /// Whether new threads start with their functions untraced, as the program has asked.
    pub mutes_new_threads: bool,
    /// What MPI has said of the process, once it has started.
    pub mpi_rank: Option<MpiRank>,
}

/// Where a message comes from.
pub struct Sender<'a> {
    pub image: &'a mut ImageState,
    /// The shared memory in which the recorder sets flags for the agent.
    pub header: &'a Header,
    /// All threads of the process.
    pub threads: &'a mut Threads,
    /// The index of the sending thread's ring buffer.
    pub ring: usize,
    /// The reader of that ring, with the thread's open regions.
    pub reader: &'a mut RingReader,
}

impl Sender<'_> {
    /// The system ids of the sending thread.
    pub fn task(&self) -> Result<Task, BadMessage> {
        let owner = self.reader.owner.as_ref().ok_or(BadMessage::NoThread)?;
        Ok(Task {
            pid: self.image.pid,
            tid: owner.tid,
        })
    }

    /// The open regions of the sending thread.
    pub fn stack(&mut self) -> Result<&mut ShadowStack, BadMessage> {
        Ok(&mut self
            .reader
            .owner
            .as_mut()
            .ok_or(BadMessage::NoThread)?
            .stack)
    }
}

/// The text before the first zero byte, or all of `bytes` if there is none.
pub fn text_before_zero(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).into()
}

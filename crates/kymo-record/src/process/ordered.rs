//! Takes the records that can concern other threads than their own: messages, and jumps to other stacks.
//!
//! The caller takes these from all of a process's ring buffers in order of time. The messages that say
//! which thread owns a ring are handled here, and the others go to the *source* (the recorder's module
//! for one kind of data) that they belong to.

use std::io;

use kymo_abi::lifecycle::{CoreNotice, ProfilerSwitch, ThreadEnd, ThreadStart};
use kymo_abi::message::{AgentMessage, MessageId, NoticeKind, split_off};
use kymo_abi::record::{MAX_PAYLOAD, RECORD_BYTES, RecordKind};
use kymo_abi::runtime::CallInfo;
use kymo_store::{Ending, Gap, NameId, Nanos, RegionStream, ThreadId};

use super::messages::{BadMessage, Message, MessageHandler, Sender, text_before_zero};
use crate::recording::Recording;
use crate::rings::memory::Ring;
use crate::rings::reader::RingOwner;
use crate::rings::shadow_stack::ShadowStack;

/// The region that spans the life of a program's main thread, and is named after the program.
#[derive(Clone, Copy)]
pub struct RootRegion {
    pub name: NameId,
    pub start: u64,
}

impl RootRegion {
    /// Returns the main thread's regions, with this one open if a recording window is open at its start.
    pub fn open(self, thread: ThreadId, recording: &Recording) -> ShadowStack {
        let mut stack = ShadowStack::new(RegionStream::new(thread, Nanos(self.start)));
        if recording.is_open_at(self.start) {
            stack.enter_root(self.start, self.name);
        }
        stack
    }
}

/// What a program's main thread gets when it claims a ring.
pub struct MainThread {
    /// The root region, until the thread has claimed a ring.
    pub root: Option<RootRegion>,
    /// The thread's regions from when the program had nothing to record, in which the root is open.
    pub idle_stack: Option<ShadowStack>,
    /// Whether the process is a fork, so that the thread is inside calls that its parent entered.
    pub is_fork: bool,
}

/// Takes the next record of the sender's ring, which is dated `time`.
pub fn take_record(
    ring: Ring,
    time: u64,
    sender: &mut Sender,
    main_thread: &mut MainThread,
    recording: &mut Recording,
    handler: &mut impl MessageHandler,
) {
    let reader = &mut *sender.reader;
    let record = ring.record(reader.tail);
    reader.tail += 1;
    if record.kind() != RecordKind::Message {
        let Some(owner) = &mut reader.owner else {
            recording.ring_losses.lost_events += 1;
            return;
        };
        let place = owner
            .stack
            .switch_to(record.value(), time, &mut sender.image.fibers);
        reader.take_step(record, place, time, recording, handler);
        if let Ok(stack) = sender.stack() {
            stack.regions.flush_if_full(&mut recording.part);
        }
        return;
    }

    let (start, bytes) = (reader.tail, record.value() as usize);
    reader.tail += bytes.div_ceil(RECORD_BYTES) as u64;
    let is_whole = bytes <= MAX_PAYLOAD && reader.tail <= reader.head;
    let result = match MessageId::from_wire(record.id()) {
        Some(id) if is_whole => {
            let message = Message {
                id,
                payload: &ring.payload(start, bytes),
                time,
            };
            take_message(message, sender, main_thread, recording, handler)
        }
        _ => Err(BadMessage::UnknownId),
    };
    if result == Err(BadMessage::UnknownId) {
        sender.reader.discard(ring, recording);
    }
}

fn take_message(
    message: Message,
    sender: &mut Sender,
    main_thread: &mut MainThread,
    recording: &mut Recording,
    handler: &mut impl MessageHandler,
) -> Result<(), BadMessage> {
    let time = message.time;
    match message.id {
        ThreadStart::ID => {
            sender.reader.disown(time, Ending::Returned, recording);
            let (start, _) = message.decode()?;
            sender.reader.owner = Some(start_thread(start, time, sender, main_thread, recording));
        }
        ThreadEnd::ID => {
            let (ThreadEnd { name }, _) = message.decode()?;
            sender.stack()?.unwind_all(time);
            let tid = sender.task()?.tid;
            sender
                .threads
                .end(tid, text_before_zero(&name), time, &mut recording.part);
        }
        CallInfo::ID => {
            let call = split_off(message.payload).and_then(|(words, _)| CallInfo::decode(words));
            let call = call.ok_or(BadMessage::Malformed)?;
            let owner = sender.reader.owner.as_mut().ok_or(BadMessage::NoThread)?;
            let tracker = handler.call_tracker(sender.image.id);
            sender
                .reader
                .named
                .describe_call(call, time, &mut owner.stack, tracker, recording);
        }
        // The search for what opens recording windows has seen this already.
        ProfilerSwitch::ID => {}
        CoreNotice::ID => {
            let (notice, number) = message.notice()?;
            recording.part.add_gap(gap_for(notice, number));
        }
        _ => return handler.message(message, sender, recording),
    }
    Ok(())
}

fn start_thread(
    message: ThreadStart,
    time: u64,
    sender: &mut Sender,
    main_thread: &mut MainThread,
    recording: &mut Recording,
) -> RingOwner {
    let tid = sender.threads.outer_id(message.tid);
    tracing::debug!(
        sender.image.pid,
        tid,
        sender.ring,
        "a thread has claimed a ring"
    );
    let is_main = tid == sender.image.pid;
    let root = main_thread.root.take_if(|_| is_main);
    let start = root.map_or(time, |root| root.start);
    let name = text_before_zero(&message.name);
    let thread = sender
        .threads
        .find_or_add(tid, &name, start, &mut recording.part);
    let mut stack = match (main_thread.idle_stack.take_if(|_| is_main), root) {
        (Some(begun), _) => begun,
        (None, Some(root)) => root.open(thread, recording),
        (None, None) => ShadowStack::new(RegionStream::new(thread, Nanos(start))),
    };
    stack.is_muted = sender.image.mutes_new_threads;
    stack.has_unseen_frames = is_main && main_thread.is_fork;
    stack.regions.ended_regions = recording.reports_ended_regions.then(Vec::new);
    RingOwner { tid, stack }
}

fn gap_for(notice: CoreNotice, number: u64) -> Gap {
    match notice {
        CoreNotice::NoFastPath => Gap::new(
            "no_restartable_sequences",
            "This kernel or sandbox has no restartable sequences, so each traced call cost \
             microseconds. Counts are exact; for true times, trace fewer functions",
        ),
        CoreNotice::Unwrapped => Gap::new(
            "imports_not_wrapped",
            format!(
                "Some calls of parallel runtimes are not recorded, as they could not be wrapped: {}. \
                 Please report it",
                io::Error::from_raw_os_error(number as i32)
            ),
        ),
    }
}

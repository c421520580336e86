//! The keys and values that a timeline shows when the user selects a slice (one of its bars).
//!
//! The viewer and the exports share them. They describe GPU events, blocked threads, and the *notes*
//! on a region: what is known of a timed call beside its time, such as the message that it sent.

use std::fmt;

use kymo_store::{
    Allocation, GpuEvent, NameId, Nanos, Note, RangeId, Region, Run, Stack, StateSpan, ThreadId,
    Work,
};

/// How many of the innermost frames are shown for a wait or a launch.
const SHOWN_FRAMES: usize = 16;

/// One value that is shown beside a slice.
#[derive(serde::Serialize)]
#[serde(untagged)]
pub enum Detail {
    /// A count, a size or an id.
    Number(u64),
    /// Anything else.
    Text(String),
}

impl Detail {
    fn address(address: u64) -> Self {
        Self::Text(format!("{address:#x}"))
    }

    fn dimensions([x, y, z]: [u32; 3]) -> Self {
        Self::Text(format!("{x}x{y}x{z}"))
    }
}

impl fmt::Display for Detail {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(out),
            Self::Text(text) => text.fmt(out),
        }
    }
}

/// The details of a GPU event, apart from the arguments of a call.
pub fn details(event: &GpuEvent, run: &Run) -> Vec<(&'static str, Detail)> {
    let mut details = Vec::new();
    match event.work {
        Work::Dispatch(kernel) => details.extend([
            ("grid", Detail::dimensions(kernel.grid)),
            ("block", Detail::dimensions(kernel.block)),
            ("registers", Detail::Number(kernel.registers.into())),
            ("shared_bytes", Detail::Number(kernel.shared_bytes())),
        ]),
        Work::Allocation(Allocation { address, .. }) | Work::Fault { address, .. } => {
            details.push(("address", Detail::address(address)));
        }
        Work::Copy(copy) if copy.is_pageable => {
            details.push(("host_memory", Detail::Text("pageable".into())))
        }
        _ => {}
    }
    if let Some(bytes) = event.bytes() {
        details.push(("bytes", Detail::Number(bytes)));
    }
    if let Some(range) = event.origin.range
        && event.stream().is_some()
    {
        details.push(("range", Detail::Text(range_text(range, run))));
    }
    if let Some(node) = event.origin.node {
        if let Some(range) = node.range {
            details.push(("captured_in", Detail::Text(range_text(range, run))));
        }
        details.push(("graph_node", Detail::Number(node.id)));
    }
    if let Some(stack) = event.origin.stack {
        details.push(("stack", Detail::Text(stack_text(stack, run))));
    }
    details
}

/// The details of the `notes` on one region, sorted by key. Of several messages the first is
/// described, and `bytes` is the sum of all.
pub fn note_details<'a>(notes: &[Note], run: &'a Run) -> Vec<(&'a str, Detail)> {
    let number = |value: u32| Detail::Number(value.into());
    let mut details = Vec::new();
    let mut bytes = 0u64;
    for note in notes {
        bytes = bytes.saturating_add(note.bytes());
        match *note {
            Note::Send(message) | Note::Receive(message) => details.extend([
                ("peer", number(message.peer)),
                ("tag", number(message.tag)),
                ("communicator", number(message.communicator)),
            ]),
            Note::Access { peer, .. } => details.push(("peer", number(peer))),
            Note::Collective { communicator, .. } => {
                details.push(("communicator", number(communicator)))
            }
            Note::Bytes(_) => {}
            Note::Polls { count, total_ns } => details.extend([
                ("failed_polls", Detail::Number(count)),
                ("polling_ns", Detail::Number(total_ns.0)),
            ]),
            Note::Wait { address, holder } => details.extend([
                ("lock", Detail::address(address)),
                ("holder", number(holder)),
            ]),
            Note::Annotation { name, form, value } => {
                let text = match form {
                    Some(form) => form.text(&[value]),
                    None => run.text(NameId(value as u32)).into(),
                };
                details.push((run.text(name), Detail::Text(text)));
            }
        }
    }
    if bytes > 0 {
        details.push(("bytes", Detail::Number(bytes)));
    }
    details.sort_by_key(|(key, _)| *key);
    details.dedup_by_key(|(key, _)| *key);
    details
}

/// One end of the arrow that a timeline draws for a message between ranks.
#[derive(Clone, Copy)]
pub struct MessageEnd {
    /// The number that both ends of the message have, and no other message.
    pub id: u64,
    /// The send or the receive.
    pub note: Note,
    /// The start of the call that sends, or the end of the call that receives.
    pub time: Nanos,
}

/// The ends of messages among the `notes` on a `region` of `thread`.
pub fn message_ends(
    notes: &[Note],
    thread: ThreadId,
    region: Region,
    run: &Run,
) -> Vec<MessageEnd> {
    let process = run.process_of(thread);
    let end_of = |&note: &Note| {
        let is_send = matches!(note, Note::Send(_));
        Some(MessageEnd {
            // Two jobs in one run number their messages alike.
            id: note.message_id(process.rank?)? ^ process.job,
            note,
            time: if is_send { region.start } else { region.end },
        })
    };
    notes.iter().filter_map(end_of).collect()
}

/// The inner frames of a blocked thread as one line, if its stack was read and not estimated.
pub fn wait_text(span: &StateSpan, run: &Run) -> Option<String> {
    let stack = span.stack.filter(|_| !span.is_estimated)?;
    Some(stack_text(stack, run))
}

/// The names of a marked range and of those around it, the outermost first.
fn range_text(range: RangeId, run: &Run) -> String {
    let mut names: Vec<_> = run
        .range_names(Some(range))
        .map(|name| run.text(name))
        .collect();
    names.reverse();
    names.join(" > ")
}

/// The inner frames of `stack`, the innermost first.
fn stack_text(stack: Stack, run: &Run) -> String {
    let frames = run.stacks.frames_of(stack).take(SHOWN_FRAMES);
    let names: Vec<_> = frames.map(|frame| run.text(frame.function)).collect();
    names.join(" < ")
}

/// Holds the notes on a thread's open regions until each region ends.
///
/// The key `K` tells the open regions apart. It rises with their depth.
#[derive(Default)]
pub struct OpenNotes<K = u32>(Vec<(K, Note)>);

impl<K: Copy + PartialEq> OpenNotes<K> {
    /// Adds a note on `region`, which is the innermost open one.
    pub fn add(&mut self, region: K, note: Note) {
        self.0.push((region, note));
    }

    /// Whether `region`, which is the innermost open one, has notes.
    #[inline(always)]
    pub fn has(&self, region: K) -> bool {
        self.0.last().is_some_and(|(owner, _)| *owner == region)
    }

    /// Removes and returns the notes on `region`, which is the innermost open one.
    pub fn take(&mut self, region: K) -> Vec<Note> {
        let last_outer = self.0.iter().rposition(|(owner, _)| *owner != region);
        let first = last_outer.map_or(0, |index| index + 1);
        self.0.drain(first..).map(|(_, note)| note).collect()
    }
}

#[cfg(test)]
mod tests {
    use kymo_store::PeerMessage;

    use super::*;

    #[test]
    fn the_first_message_is_described_and_the_bytes_of_all_add_up() {
        let send = |peer| {
            Note::Send(PeerMessage {
                peer,
                tag: 9,
                communicator: 0,
                bytes: 100,
                number: 1,
            })
        };
        let run = Run::default();
        let details = note_details(&[send(3), send(4)], &run);
        let shown: Vec<_> = details
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect();
        assert_eq!(shown, ["bytes=200", "communicator=0", "peer=3", "tag=9"]);
    }

    #[test]
    fn a_region_takes_its_own_notes_and_leaves_those_of_its_caller() {
        let mut notes = OpenNotes::default();
        notes.add(1, Note::Bytes(10));
        notes.add(2, Note::Bytes(20));
        assert_eq!(notes.take(3), []);
        assert_eq!(notes.take(2), [Note::Bytes(20)]);
        assert!(notes.has(1) && !notes.has(2));
    }
}

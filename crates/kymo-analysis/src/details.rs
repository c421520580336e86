//! What timelines show beside a slice.
#![allow(missing_docs)]

use kymo_store::*;

/// The frames that a wait or a launch shows.
const SHOWN_FRAMES: usize = 16;

#[derive(serde::Serialize)]
#[serde(untagged)]
pub enum Detail {
    Number(u64),
    Text(String),
}

/// Those of an event, apart from a call's arguments.
pub fn details(event: &GpuEvent, run: &Run) -> Vec<(&'static str, Detail)> {
    let (size, mut all) = (
        |[x, y, z]: [u32; 3]| Detail::Text(format!("{x}x{y}x{z}")),
        Vec::new(),
    );
    match event.work {
        Work::Dispatch(it) => all.extend([
            ("grid", size(it.grid)),
            ("block", size(it.block)),
            ("registers", Detail::Number(it.registers.into())),
            ("shared_bytes", Detail::Number(it.shared_bytes())),
        ]),
        Work::Allocation(Allocation { address, .. }) | Work::Fault { address, .. } => {
            all.push(("address", Detail::Text(format!("{address:#x}"))))
        }
        Work::Copy(it) if it.is_pageable => {
            all.push(("host_memory", Detail::Text("pageable".into())))
        }
        _ => {}
    }
    all.extend(event.bytes().map(|it| ("bytes", Detail::Number(it))));
    let Origin {
        range, stack, node, ..
    } = event.origin;
    let ranges = [
        ("range", range.filter(|_| event.stream().is_some())),
        ("captured_in", node.and_then(|it| it.range)),
    ];
    all.extend(
        ranges
            .into_iter()
            .filter_map(|(key, id)| Some((key, Detail::Text(range_text(id?, run))))),
    );
    all.extend(node.map(|it| ("graph_node", Detail::Number(it.id))));
    all.extend(stack.map(|it| ("stack", Detail::Text(stack_text(it, run)))));
    all
}

/// What is shown of the notes on a region. Of several messages, the first is described.
pub fn note_details<'a>(notes: &[Note], run: &'a Run) -> Vec<(&'a str, Detail)> {
    let (mut all, number) = (Vec::new(), |it: u32| Detail::Number(it.into()));
    for note in notes {
        match *note {
            Note::Send(it) | Note::Receive(it) => all.extend(
                [
                    ("peer", it.peer),
                    ("tag", it.tag),
                    ("communicator", it.communicator),
                ]
                .map(|(key, it)| (key, number(it))),
            ),
            Note::Access { peer, .. } => all.push(("peer", number(peer))),
            Note::Collective { communicator, .. } => {
                all.push(("communicator", number(communicator)))
            }
            Note::Bytes(_) => {}
            Note::Polls {
                count,
                total_ns: Nanos(total_ns),
            } => all.extend([
                ("failed_polls", Detail::Number(count)),
                ("polling_ns", Detail::Number(total_ns)),
            ]),
            Note::Wait { address, holder } => all.extend([
                ("lock", Detail::Text(format!("{address:#x}"))),
                ("holder", number(holder)),
            ]),
            Note::Annotation { name, form, value } => {
                all.push((
                    run.text(name),
                    Detail::Text(form.map_or_else(
                        || run.text(NameId(value as u32)).into(),
                        |it| it.text(&[value]),
                    )),
                ));
            }
        }
    }
    let bytes = notes
        .iter()
        .fold(0, |sum: u64, it| sum.saturating_add(it.bytes()));
    all.extend((bytes > 0).then_some(("bytes", Detail::Number(bytes))));
    all.sort_by_key(|(key, _)| *key);
    all.dedup_by_key(|(key, _)| *key);
    all
}

/// Where the arrows of a region's messages begin or end: the id, the note, and the time.
pub fn arrows(
    notes: &[Note],
    thread: ThreadId,
    region: Region,
    run: &Run,
) -> Vec<(u64, Note, u64)> {
    let process = run.process_of(thread);
    let arrow = |note: &Note| {
        let time = if matches!(note, Note::Send(_)) {
            region.start.0
        } else {
            region.end.0
        };
        Some((note.message_id(process.rank?)? ^ process.job, *note, time))
    };
    notes.iter().filter_map(arrow).collect()
}

/// Its path, the outermost first.
fn range_text(id: RangeId, run: &Run) -> String {
    let mut names = Vec::from_iter(run.range_names(Some(id)).map(|it| run.text(it)));
    names.reverse();
    names.join(" > ")
}

/// The inner frames of a wait whose stack was read, as one line.
pub fn wait_text(span: &Span, run: &Run) -> Option<String> {
    span.stack
        .filter(|_| !span.is_estimated)
        .map(|it| stack_text(it, run))
}

/// Its inner frames, as one line.
fn stack_text(stack: Stack, run: &Run) -> String {
    let frames = run.stacks.frames_of(stack).take(SHOWN_FRAMES);
    frames
        .map(|it| run.text(it.function))
        .collect::<Vec<_>>()
        .join(" < ")
}

impl std::fmt::Display for Detail {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Number(it) => it.fmt(out),
            Self::Text(it) => it.fmt(out),
        }
    }
}

/// Those on a thread's open regions. Each region has a number that rises with its depth.
#[derive(Default)]
pub struct Notes<K = u32>(Vec<(K, Note)>);

impl<K: Copy + PartialEq> Notes<K> {
    pub fn add(&mut self, region: K, note: Note) {
        self.0.push((region, note));
    }

    /// For the innermost region.
    #[inline(always)]
    pub fn has(&self, region: K) -> bool {
        self.0.last().is_some_and(|(own, _)| *own == region)
    }

    pub fn take(&mut self, region: K) -> Vec<Note> {
        let first = self
            .0
            .iter()
            .rposition(|(own, _)| *own != region)
            .map_or(0, |it| it + 1);
        self.0.drain(first..).map(|(_, note)| note).collect()
    }
}

//! Perfetto's protobuf trace, encoded directly.
//!
//! Each thread gets a packet sequence whose defaults name its track and an incremental clock, so
//! that an event takes about 13 bytes. Other events come out of order, and carry whole timestamps.

mod fields;
mod known;
mod observations;
mod tracks;

use std::fs::File;
use std::io::{self, Write};

use fields::{TRACE_PACKET, annotation, clock, event, packet};
use kymo_analysis::details::{Detail, MessageEnd, OpenNotes, details, message_ends, note_details};
use kymo_analysis::timeline::{
    self, CounterLevels, PROJECTION_CATEGORY, STATE_CATEGORY, SliceTrack,
};
use kymo_store::*;
use rustc_hash::FxHashSet;
use tracks::Tracks;

use crate::protobuf::Encoder;

const BUFFER_BYTES: usize = 256 << 10;

pub struct Trace<'a> {
    run: &'a Run,
    file: File,
    out: Encoder,
    tracks: Tracks<'a>,
    sequences: u32,
    unordered: Sequence,
    stacks: known::Interned,
    levels: CounterLevels,
    /// Those of the next call.
    arguments: Vec<(String, String)>,
}

/// A slice's name, with its id and that of its category.
struct Label<'a>(&'a str, u32, u32);

impl<'a> Label<'a> {
    #[inline(always)]
    fn of(id: NameId, run: &'a Run) -> Self {
        let name = &run.names[id.index()];
        Self(&name.text, id.0, run.category_index(id) as u32)
    }

    fn of_message(is_sent: bool, run: &Run) -> Self {
        Self(
            if is_sent { "send" } else { "receive" },
            run.names.len() as u32 + 3 + u32::from(is_sent),
            run.category_count() as u32 + 2,
        )
    }

    fn of_state(state: State, run: &Run) -> Self {
        Self(
            state.as_str(),
            run.names.len() as u32 + state as u32,
            run.category_count() as u32,
        )
    }
}

pub struct Sequence {
    id: u32,
    time: u64,
    interned: FxHashSet<NameId>,
    thread: ThreadId,

    notes: OpenNotes,
}

impl<'a> Trace<'a> {
    pub fn new(run: &'a Run, file: File) -> Self {
        let (mut out, stacks, levels, arguments) = Default::default();
        let unordered = Sequence::start(run, 2, 0, &mut out, |out| out);
        let tracks = Tracks::new(run, &mut out);
        Self {
            run,
            file,
            out,
            tracks,
            sequences: unordered.id,
            unordered,
            stacks,
            levels,
            arguments,
        }
    }

    /// An arrow needs a slice at each end, so a message is a slice without length inside its call.
    #[cold]
    fn exit_with_notes(&mut self, sequence: &mut Sequence, depth: u32, region: Region) {
        let notes = sequence.notes.take(depth);
        let track = tracks::of_thread(sequence.thread, self.run);
        for MessageEnd {
            id,
            note,
            time: Nanos(time),
        } in message_ends(&notes, sequence.thread, region, self.run)
        {
            let label = Label::of_message(matches!(note, Note::Send(_)), self.run);
            self.unordered.begin(&mut self.out, time, label, |out| {
                out.number(event::TRACK, track).fixed(event::FLOW_ID, id);
                note_details(&[note], self.run)
                    .into_iter()
                    .fold(out, detail)
            });
            self.unordered
                .end(&mut self.out, time, |out| out.number(event::TRACK, track));
        }
        let elapsed = sequence.advance(region.end.0);
        sequence.end(&mut self.out, elapsed, |out| {
            note_details(&notes, self.run)
                .into_iter()
                .fold(ending(out, region), detail)
        });
    }
}

impl Sequence {
    fn start(
        run: &Run,
        id: u32,
        time: u64,
        out: &mut Encoder,
        fill: impl FnOnce(&mut Encoder) -> &mut Encoder,
    ) -> Self {
        out.message(TRACE_PACKET, |out| {
            out.number(packet::SEQUENCE_ID, id)
                .number(packet::SEQUENCE_FLAGS, packet::STATE_CLEARED);
            out.message(packet::INTERNED_DATA, |out| {
                let categories = run.categories().map(Category::as_str).chain([
                    STATE_CATEGORY,
                    PROJECTION_CATEGORY,
                    "message",
                ]);
                (0..).zip(categories).fold(out, |out, (id, category)| {
                    intern(out, packet::INTERNED_CATEGORIES, id, category)
                })
            });
            fill(out)
        });
        Self {
            id,
            time,
            interned: FxHashSet::default(),
            thread: ThreadId(0),
            notes: OpenNotes::default(),
        }
    }

    /// The time since the last event.
    #[inline(always)]
    fn advance(&mut self, time: u64) -> u64 {
        let elapsed = time.saturating_sub(self.time);
        self.time += elapsed;
        elapsed
    }

    #[inline(always)]
    fn begin(
        &mut self,
        out: &mut Encoder,
        timestamp: u64,
        Label(name, id, category): Label,
        fill: impl FnOnce(&mut Encoder) -> &mut Encoder,
    ) {
        out.message(TRACE_PACKET, |out| {
            out.number(packet::TIMESTAMP, timestamp)
                .number(packet::SEQUENCE_ID, self.id);
            if self.interned.insert(NameId(id)) {
                out.message(packet::INTERNED_DATA, |out| {
                    intern(out, packet::INTERNED_NAMES, id, name)
                });
            }
            out.message(packet::TRACK_EVENT, |out| {
                out.number(event::TYPE, event::BEGIN)
                    .number(event::NAME_ID, id + 1);
                fill(out.number(event::CATEGORY_ID, category + 1))
            })
        });
    }

    #[inline(always)]
    fn end(
        &self,
        out: &mut Encoder,
        timestamp: u64,
        fill: impl FnOnce(&mut Encoder) -> &mut Encoder,
    ) {
        out.message(TRACE_PACKET, |out| {
            out.number(packet::TIMESTAMP, timestamp)
                .number(packet::SEQUENCE_ID, self.id);
            out.message(packet::TRACK_EVENT, |out| {
                fill(out.number(event::TYPE, event::END))
            })
        });
    }
}

impl Visitor for Trace<'_> {
    type Thread = Sequence;
    /// Its depth.
    type Frame = u32;

    fn thread(&mut self, id: ThreadId) -> Sequence {
        let (track, origin) = (tracks::of_thread(id, self.run), self.run.start.time.0);
        self.sequences += 1;
        let sequence = Sequence::start(self.run, self.sequences, origin, &mut self.out, |out| {
            out.message(packet::DEFAULTS, |out| {
                out.number(packet::TIMESTAMP_CLOCK, clock::PRIVATE);
                out.message(packet::TRACK_EVENT, |out| out.number(event::TRACK, track))
            });
            out.message(packet::CLOCK_SNAPSHOT, |out| {
                [clock::TRACE, clock::PRIVATE]
                    .into_iter()
                    .fold(out, |out, id| {
                        out.message(packet::SNAPSHOT_CLOCKS, |out| {
                            out.number(clock::ID, id).number(clock::TIMESTAMP, origin);
                            out.number(clock::IS_INCREMENTAL, id == clock::PRIVATE)
                        })
                    })
            })
        });
        Sequence {
            thread: id,
            ..sequence
        }
    }

    #[inline]
    fn enter(
        &mut self,
        sequence: &mut Sequence,
        depth: u32,
        name: NameId,
        Nanos(time): Nanos,
        is_call: bool,
    ) -> u32 {
        let (elapsed, name) = (sequence.advance(time), Label::of(name, self.run));
        sequence.begin(&mut self.out, elapsed, name, |out| {
            if is_call {
                out
            } else {
                number(out, "continued", 1)
            }
        });
        depth + 1
    }

    fn note(&mut self, sequence: &mut Sequence, depth: u32, note: Note) {
        sequence.notes.add(depth, note);
    }

    #[inline]
    fn exit(&mut self, sequence: &mut Sequence, _: u32, depth: u32, region: Region) {
        if sequence.notes.has(depth) {
            return self.exit_with_notes(sequence, depth, region);
        }
        let elapsed = sequence.advance(region.end.0);
        sequence.end(&mut self.out, elapsed, |out| ending(out, region));
    }

    fn arguments(&mut self, arguments: Arguments) {
        self.arguments.extend(
            arguments
                .texts(self.run)
                .map(|(it, value)| (it.name.clone(), value)),
        );
    }

    fn pc_sample(&mut self, process: ProcessId, it: &PcSample) {
        let track = self.tracks.pc_samples(process, &mut self.out);
        let (place, texts) = (
            &self.run.instructions[it.instruction.index()],
            timeline::pc_sample_texts(it, self.run),
        );
        let name = if place.source.is_empty() {
            &place.label()
        } else {
            &place.source
        };
        self.out.message(TRACE_PACKET, |out| {
            out.number(packet::TIMESTAMP, it.time.0)
                .number(packet::SEQUENCE_ID, self.unordered.id);
            out.message(packet::TRACK_EVENT, |out| {
                out.number(event::TYPE, event::INSTANT)
                    .number(event::TRACK, track);
                out.text(event::NAME, name)
                    .text(event::CATEGORY, timeline::PC_SAMPLE_CATEGORY);
                texts
                    .iter()
                    .fold(number(out, "count", it.count.into()), |out, it| {
                        text(out, it.0, &it.1)
                    })
            })
        });
    }

    fn gpu(&mut self, process: ProcessId, it: &GpuEvent) {
        let (track, start) = self.tracks.lane(
            SliceTrack::of(process, it, self.run),
            [it.start.0, it.end.0],
            &mut self.out,
        );
        let mut label = Label::of(it.name, self.run);
        if let Work::Projection { .. } = it.work {
            label.2 = self.run.category_count() as u32 + 1;
        }
        self.unordered.begin(&mut self.out, start, label, |out| {
            out.number(event::TRACK, track);
            if it.correlation != 0 {
                out.fixed(
                    event::FLOW_ID,
                    (u64::from(process) + 1) << 40 ^ it.correlation,
                );
            }
            self.arguments
                .drain(..)
                .for_each(|(name, value)| _ = text(out, &name, &value));
            details(it, self.run).into_iter().fold(out, detail)
        });
        self.unordered.end(&mut self.out, it.end.0, |out| {
            out.number(event::TRACK, track)
        });
    }
}

impl crate::writer::Writer for Trace<'_> {
    fn finish(mut self) -> io::Result<()> {
        self.file.write_all(&self.out.0)
    }
}

/// Perfetto's ids start at one.
fn intern<'a>(out: &'a mut Encoder, table: u32, id: u32, text: &str) -> &'a mut Encoder {
    out.message(table, |out| {
        out.number(packet::INTERNED_ID, id + 1)
            .text(packet::INTERNED_TEXT, text)
    })
}

fn number<'a>(out: &'a mut Encoder, name: &str, value: u64) -> &'a mut Encoder {
    out.message(event::ANNOTATION, |out| {
        out.text(annotation::NAME, name)
            .number(annotation::NUMBER, value)
    })
}

fn text<'a>(out: &'a mut Encoder, name: &str, value: &str) -> &'a mut Encoder {
    out.message(event::ANNOTATION, |out| {
        out.text(annotation::NAME, name)
            .text(annotation::TEXT, value)
    })
}

fn detail<'a>(out: &'a mut Encoder, (name, detail): (&str, Detail)) -> &'a mut Encoder {
    match detail {
        Detail::Number(value) => number(out, name, value),
        Detail::Text(value) => text(out, name, &value),
    }
}

#[inline(always)]
fn ending(out: &mut Encoder, region: Region) -> &mut Encoder {
    if region.ending == Ending::Returned {
        out
    } else {
        text(out, "ending", region.ending.as_str())
    }
}

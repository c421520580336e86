//! Writes a run as Perfetto's protobuf trace.
//!
//! A trace is a list of *packets*, each of which belongs to a *sequence*. A sequence defines each
//! name once, and then refers to it by an id. Each thread gets a sequence whose defaults name its
//! track and an incremental clock, so that an event takes about 13 bytes. All other events come out
//! of order. They share one sequence, and carry whole timestamps.

mod fields;
mod interned_stacks;
mod observations;
mod protobuf;
mod tracks;

use std::fs::File;
use std::io::{self, Write};

use fields::{TRACE_PACKET, annotation, clock, event, packet};
use kymo_analysis::details::{Detail, MessageEnd, OpenNotes, details, message_ends, note_details};
use kymo_analysis::timeline::{
    self, CounterLevels, PROJECTION_CATEGORY, Placement, STATE_CATEGORY, SliceTrack,
};
use kymo_store::{
    Arguments, Category, Ending, GpuEvent, NameId, Nanos, Note, PcSample, ProcessId, Region, Run,
    ThreadId, ThreadState, Visitor, Work, text,
};
use protobuf::Encoder;
use rustc_hash::FxHashSet;
use tracks::Tracks;

use crate::writer::{Writer, run_wide_correlation};

const BUFFER_BYTES: usize = 256 << 10;

/// The writer of one trace.
pub struct Trace<'a> {
    run: &'a Run,
    file: File,
    out: Encoder,
    tracks: Tracks<'a>,
    /// The highest id that a sequence has been given.
    sequences: u32,
    /// The sequence for all events but threads' regions.
    unordered: Sequence,
    stacks: interned_stacks::InternedStacks,
    levels: CounterLevels,
    /// The names and values of the arguments of the GPU call that comes next.
    arguments: Vec<(String, String)>,
}

/// A slice's name and category. The trace's own names and categories have ids after the run's.
struct Label<'a> {
    name: &'a str,
    name_id: u32,
    category_id: u32,
}

/// The categories that the trace adds to the run's, and the index of each.
const OWN_CATEGORIES: [&str; 3] = [STATE_CATEGORY, PROJECTION_CATEGORY, "message"];
const STATE_INDEX: u32 = 0;
const PROJECTION_INDEX: u32 = 1;
const MESSAGE_INDEX: u32 = 2;
/// How many names the states of threads take. Those of messages follow them.
const STATE_NAMES: u32 = 3;

impl<'a> Label<'a> {
    #[inline(always)]
    fn of(id: NameId, run: &'a Run) -> Self {
        let name = &run.names[id.index()];
        Self {
            name: &name.text,
            name_id: id.0,
            category_id: run.category_index(id) as u32,
        }
    }

    fn of_message(is_sent: bool, run: &Run) -> Self {
        Self {
            name: if is_sent { "send" } else { "receive" },
            name_id: run.names.len() as u32 + STATE_NAMES + u32::from(is_sent),
            category_id: run.category_count() as u32 + MESSAGE_INDEX,
        }
    }

    fn of_state(state: ThreadState, run: &Run) -> Self {
        Self {
            name: state.as_str(),
            name_id: run.names.len() as u32 + state as u32,
            category_id: run.category_count() as u32 + STATE_INDEX,
        }
    }
}

/// The state of one packet sequence.
pub struct Sequence {
    id: u32,
    /// The time of its last event, from which the next one's is counted.
    time: u64,
    /// The names that it has defined.
    interned: FxHashSet<NameId>,
    thread: ThreadId,

    notes: OpenNotes,
}

impl<'a> Trace<'a> {
    pub fn new(run: &'a Run, file: File) -> Self {
        let mut out = Encoder::default();
        let unordered = Sequence::start(run, 2, 0, &mut out, |out| out);
        let tracks = Tracks::new(run, &mut out);
        Self {
            run,
            file,
            out,
            tracks,
            sequences: unordered.id,
            unordered,
            stacks: Default::default(),
            levels: CounterLevels::default(),
            arguments: Vec::new(),
        }
    }

    /// Ends a region that has notes, such as the messages of an MPI call. An arrow needs a slice at
    /// each end, so each message becomes a slice without length inside its call.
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
    /// Writes the first packet of a sequence, which defines all categories. `fill` adds to that
    /// packet.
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
                let categories = run.categories().map(Category::as_str).chain(OWN_CATEGORIES);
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

    /// Moves the sequence's clock to `time`, and returns the time since its last event.
    #[inline(always)]
    fn advance(&mut self, time: u64) -> u64 {
        let elapsed = time.saturating_sub(self.time);
        self.time += elapsed;
        elapsed
    }

    /// Writes the start of a slice. `fill` adds to its event.
    #[inline(always)]
    fn begin(
        &mut self,
        out: &mut Encoder,
        timestamp: u64,
        Label {
            name,
            name_id: id,
            category_id: category,
        }: Label,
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

    /// Writes the end of the innermost slice. `fill` adds to its event.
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
    /// The region's depth.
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
                .map(|(parameter, value)| (parameter.name.clone(), value)),
        );
    }

    fn pc_sample(&mut self, process: ProcessId, sample: &PcSample) {
        let track = self.tracks.pc_samples(process, &mut self.out);
        let place = &self.run.instructions[sample.instruction.index()];
        let texts = timeline::pc_sample_texts(sample, self.run);
        let name = if place.source.is_empty() {
            &place.label()
        } else {
            &place.source
        };
        self.out.message(TRACE_PACKET, |out| {
            out.number(packet::TIMESTAMP, sample.time.0)
                .number(packet::SEQUENCE_ID, self.unordered.id);
            out.message(packet::TRACK_EVENT, |out| {
                out.number(event::TYPE, event::INSTANT)
                    .number(event::TRACK, track);
                out.text(event::NAME, name)
                    .text(event::CATEGORY, timeline::PC_SAMPLE_CATEGORY);
                number(out, "count", sample.count.into());
                for (name, value) in &texts {
                    text(out, name, value);
                }
                out
            })
        });
    }

    fn gpu(&mut self, process: ProcessId, event: &GpuEvent) {
        let place = SliceTrack::of(process, event, self.run);
        let Placement { lane: track, start } =
            self.tracks
                .lane(place, event.start, event.end, &mut self.out);
        let mut label = Label::of(event.name, self.run);
        if let Work::Projection { .. } = event.work {
            label.category_id = self.run.category_count() as u32 + PROJECTION_INDEX;
        }
        self.unordered.begin(&mut self.out, start.0, label, |out| {
            out.number(event::TRACK, track);
            if event.correlation != 0 {
                out.fixed(
                    event::FLOW_ID,
                    run_wide_correlation(process, event.correlation),
                );
            }
            for (name, value) in self.arguments.drain(..) {
                text(out, &name, &value);
            }
            details(event, self.run).into_iter().fold(out, detail)
        });
        self.unordered.end(&mut self.out, event.end.0, |out| {
            out.number(event::TRACK, track)
        });
    }
}

impl Writer for Trace<'_> {
    fn finish(mut self) -> io::Result<()> {
        self.file.write_all(&self.out.0)
    }
}

/// Defines a text in one of the tables of interned data. Perfetto's ids start at one, and the run's
/// at zero.
fn intern<'a>(out: &'a mut Encoder, table: u32, id: u32, text: &str) -> &'a mut Encoder {
    out.message(table, |out| {
        out.number(packet::INTERNED_ID, id + 1)
            .text(packet::INTERNED_TEXT, text)
    })
}

/// Adds an argument that is a number to an event.
fn number<'a>(out: &'a mut Encoder, name: &str, value: u64) -> &'a mut Encoder {
    out.message(event::ANNOTATION, |out| {
        out.text(annotation::NAME, name)
            .number(annotation::NUMBER, value)
    })
}

/// Adds an argument that is a text to an event.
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

/// Adds how a region ended, unless it returned.
#[inline(always)]
fn ending(out: &mut Encoder, region: Region) -> &mut Encoder {
    if region.ending == Ending::Returned {
        out
    } else {
        text(out, "ending", region.ending.as_str())
    }
}

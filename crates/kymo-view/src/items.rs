//! Decodes one chunk of a run into single events, each with its track and row on the timeline.
//! Clicks and searches in the viewer use this.

use kymo_analysis::details::OpenNotes;
use kymo_analysis::timeline::SliceTrack;
use kymo_store::{
    Arguments, Frame, GpuEvent, IndexedChunk, NameId, Nanos, Note, Observer, ProcessId, Region,
    Result, Run, Sample, StateSpan, ThreadId, TimeRange, Visitor,
};

use crate::tracks::{Track, name_of_state, times_of};

/// The row of a sample's innermost frame, where only that is shown.
const INNERMOST: usize = 1 << 20;

/// An event at its place on the timeline.
#[derive(Clone)]
pub struct Item {
    pub track: Track,
    pub row: usize,
    pub name: NameId,
    pub start: u64,
    pub end: u64,
    pub event: Event,
}

/// What is known of an event beyond its place.
#[derive(Clone)]
pub enum Event {
    Region(ThreadId, Region, Vec<Note>),
    /// GPU work or a call, with the name and the text of each argument.
    Gpu(ProcessId, GpuEvent, Vec<(String, String)>),
    StateSpan(StateSpan),
    /// One frame of a sample.
    Frame(Frame),
}

/// Calls `take` for each event in a chunk.
pub fn scan(run: &Run, chunk: &IndexedChunk, take: &mut dyn FnMut(Item)) -> Result<()> {
    run.replay_chunk(
        chunk,
        TimeRange::ALL,
        &mut Scan {
            run,
            take,
            arguments: Vec::new(),
        },
    )
}

struct Scan<'a> {
    run: &'a Run,
    take: &'a mut dyn FnMut(Item),
    arguments: Vec<(String, String)>,
}

impl Observer for Scan<'_> {
    fn sample(&mut self, sample: &Sample) {
        let frames = Vec::from_iter(self.run.stacks.frames_of(sample.stack));
        let [start, end] = times_of(sample, self.run);
        for (row, frame) in frames
            .iter()
            .copied()
            .rev()
            .enumerate()
            .chain([(INNERMOST, frames[0])])
        {
            (self.take)(Item {
                track: Track::Samples(sample.thread),
                row,
                name: frame.function,
                start,
                end,
                event: Event::Frame(*frame),
            });
        }
    }

    fn span(&mut self, span: &StateSpan) {
        let track = Track::Place(SliceTrack::States(span.thread));
        let name = name_of_state(span.state, self.run);
        (self.take)(Item {
            track,
            row: 0,
            name,
            start: span.start.0,
            end: span.end.0,
            event: Event::StateSpan(*span),
        });
    }
}

impl Visitor for Scan<'_> {
    type Thread = (ThreadId, OpenNotes);
    /// The region's depth, from one.
    type Frame = u32;

    fn thread(&mut self, id: ThreadId) -> Self::Thread {
        (id, OpenNotes::default())
    }

    fn enter(&mut self, _: &mut Self::Thread, parent: u32, _: NameId, _: Nanos, _: bool) -> u32 {
        parent + 1
    }

    fn note(&mut self, (_, notes): &mut Self::Thread, depth: u32, note: Note) {
        notes.add(depth, note);
    }

    fn exit(&mut self, (id, notes): &mut Self::Thread, parent: u32, depth: u32, region: Region) {
        let event = Event::Region(
            *id,
            region,
            if notes.has(depth) {
                notes.take(depth)
            } else {
                Vec::new()
            },
        );
        (self.take)(Item {
            track: Track::Regions(*id),
            row: parent as usize,
            name: region.name,
            start: region.start.0,
            end: region.end.0,
            event,
        });
    }

    fn arguments(&mut self, arguments: Arguments) {
        self.arguments.extend(
            arguments
                .texts(self.run)
                .map(|(parameter, text)| (parameter.name.clone(), text)),
        );
    }

    fn gpu(&mut self, process: ProcessId, gpu_event: &GpuEvent) {
        let (track, row) = Track::of(process, gpu_event, self.run);
        let event = Event::Gpu(process, *gpu_event, std::mem::take(&mut self.arguments));
        (self.take)(Item {
            track,
            row,
            name: gpu_event.name,
            start: gpu_event.start.0,
            end: gpu_event.end.0,
            event,
        });
    }
}

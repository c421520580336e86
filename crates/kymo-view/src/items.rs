//! The events of a piece, one by one, as a timeline places them.

use kymo_analysis::details::OpenNotes;
use kymo_analysis::timeline::SliceTrack;
use kymo_store::*;

use crate::tracks::{Track, name_of_state, times_of};

/// The row of a sample's innermost frame, where only that is shown.
const INNERMOST: usize = 1 << 20;

#[derive(Clone)]
pub struct Item {
    pub track: Track,
    pub row: usize,
    pub name: NameId,
    pub start: u64,
    pub end: u64,
    pub event: Event,
}

#[derive(Clone)]
pub enum Event {
    Region(ThreadId, Region, Vec<Note>),
    /// With its arguments.
    Gpu(ProcessId, GpuEvent, Vec<(String, String)>),
    Span(StateSpan),
    /// One frame of a sample.
    Frame(Frame),
}

pub fn scan(run: &Run, piece: &IndexedChunk, take: &mut dyn FnMut(Item)) -> Result<()> {
    run.replay_piece(
        piece,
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
    fn sample(&mut self, it: &Sample) {
        let (frames, [start, end]) = (
            Vec::from_iter(self.run.stacks.frames_of(it.stack)),
            times_of(it, self.run),
        );
        for (row, frame) in frames
            .iter()
            .copied()
            .rev()
            .enumerate()
            .chain([(INNERMOST, frames[0])])
        {
            (self.take)(Item {
                track: Track::Samples(it.thread),
                row,
                name: frame.function,
                start,
                end,
                event: Event::Frame(*frame),
            });
        }
    }

    fn span(&mut self, it: &StateSpan) {
        let (track, name) = (
            Track::Place(SliceTrack::States(it.thread)),
            name_of_state(it.state, self.run),
        );
        (self.take)(Item {
            track,
            row: 0,
            name,
            start: it.start.0,
            end: it.end.0,
            event: Event::Span(*it),
        });
    }
}

impl Visitor for Scan<'_> {
    type Thread = (ThreadId, OpenNotes);
    /// Its depth, from one.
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

    fn exit(&mut self, (id, notes): &mut Self::Thread, parent: u32, depth: u32, it: Region) {
        let event = Event::Region(
            *id,
            it,
            if notes.has(depth) {
                notes.take(depth)
            } else {
                Vec::new()
            },
        );
        (self.take)(Item {
            track: Track::Regions(*id),
            row: parent as usize,
            name: it.name,
            start: it.start.0,
            end: it.end.0,
            event,
        });
    }

    fn arguments(&mut self, arguments: Arguments) {
        self.arguments.extend(
            arguments
                .texts(self.run)
                .map(|(it, text)| (it.name.clone(), text)),
        );
    }

    fn gpu(&mut self, process: ProcessId, it: &GpuEvent) {
        let ((track, row), event) = (
            Track::of(process, it, self.run),
            Event::Gpu(process, *it, std::mem::take(&mut self.arguments)),
        );
        (self.take)(Item {
            track,
            row,
            name: it.name,
            start: it.start.0,
            end: it.end.0,
            event,
        });
    }
}

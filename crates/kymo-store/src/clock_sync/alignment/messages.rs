//! Finds the send and the receive of each MPI message in a run. The two ends show how the clocks of
//! their hosts relate.

use crate::{
    GpuEvent, NameId, Nanos, Note, Observer, Part, ProcessId, Region, Result, Run, SyncPoint,
    ThreadId, TimeRange, Visitor,
};

/// About this many ends are kept of a whole run, so that memory stays flat.
const MAX_ENDS: usize = 1 << 20;

/// A visitor that gathers the ends of messages.
struct Ends<'a> {
    run: &'a Run,
    room: usize,
    found: Vec<SyncPoint>,
}

/// The first of each part. Times are on its own clock.
pub fn of(part: &Part, run: &Run) -> Result<Vec<SyncPoint>> {
    let mut ends = Ends {
        run,
        room: MAX_ENDS / run.parts.len(),
        found: Vec::new(),
    };
    part.replay_some(None, TimeRange::ALL, &mut ends, &mut |_| ())?;
    Ok(ends.found)
}

impl Observer for Ends<'_> {}

impl Visitor for Ends<'_> {
    /// The thread's rank, and the notes on its innermost region.
    type Thread = (Option<u32>, Vec<Note>);
    type Frame = ();

    fn thread(&mut self, id: ThreadId) -> Self::Thread {
        (self.run.process_of(id).rank, Vec::new())
    }

    fn enter(&mut self, _: &mut Self::Thread, (): (), _: NameId, _: Nanos, _: bool) {}

    fn note(&mut self, (_, notes): &mut Self::Thread, (): (), note: Note) {
        notes.push(note);
    }

    fn exit(&mut self, (rank, notes): &mut Self::Thread, (): (), (): (), region: Region) {
        for note in notes
            .drain(..)
            .take(self.room.saturating_sub(self.found.len()))
        {
            let is_sent = matches!(note, Note::Send(_));
            let (arrived, left) = (
                is_sent.then_some(region.start.0),
                (!is_sent).then_some(region.end.0),
            );
            self.found.extend(
                rank.and_then(|rank| note.message_id(rank))
                    .map(|key| SyncPoint {
                        key,
                        arrived: arrived.map(Nanos),
                        left: left.map(Nanos),
                    }),
            );
        }
    }

    fn gpu(&mut self, _: ProcessId, _: &GpuEvent) {}
}

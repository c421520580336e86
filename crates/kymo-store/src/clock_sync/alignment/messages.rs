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
    /// The most ends to gather.
    room: usize,
    found: Vec<SyncPoint>,
}

/// What [`Ends`] keeps for a thread.
struct ThreadNotes {
    rank: Option<u32>,
    /// The notes on the thread's innermost region.
    notes: Vec<Note>,
}

/// The first ends of messages that one recorder has stored, with times on its own clock.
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
    type Thread = ThreadNotes;
    type Frame = ();

    fn thread(&mut self, id: ThreadId) -> Self::Thread {
        ThreadNotes {
            rank: self.run.process_of(id).rank,
            notes: Vec::new(),
        }
    }

    fn enter(&mut self, _: &mut Self::Thread, (): (), _: NameId, _: Nanos, _: bool) {}

    fn note(&mut self, thread: &mut Self::Thread, (): (), note: Note) {
        thread.notes.push(note);
    }

    fn exit(&mut self, thread: &mut Self::Thread, (): (), (): (), region: Region) {
        for note in thread.notes.drain(..) {
            if self.found.len() < self.room
                && let Some(key) = thread.rank.and_then(|rank| note.message_id(rank))
            {
                let is_sent = matches!(note, Note::Send(_));
                self.found.push(SyncPoint {
                    key,
                    arrived: is_sent.then_some(region.start),
                    left: (!is_sent).then_some(region.end),
                });
            }
        }
    }

    fn gpu(&mut self, _: ProcessId, _: &GpuEvent) {}
}

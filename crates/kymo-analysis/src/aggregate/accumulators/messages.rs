//! Counts the messages and the bytes that MPI and OpenSHMEM moved between each pair of ranks, and
//! the messages of each size.

use std::collections::BTreeMap;

use kymo_store::{NameId, Note, Run, ThreadId};
use serde::{Deserialize, Serialize};

use crate::aggregate::accumulator::Accumulator;
use crate::id_map::IdMap;

/// The direction in which data moves between two ranks of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Route {
    /// The rank that the data comes from.
    pub from: u32,
    /// The rank that the data goes to.
    pub to: u32,
}

/// The sums of some calls that move data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    /// How many calls or messages there were.
    pub calls: u64,
    /// The sum of their sizes.
    pub bytes: u64,
}

impl Traffic {
    /// The traffic of one call.
    pub fn one(bytes: u64) -> Self {
        Self { calls: 1, bytes }
    }
}

impl std::ops::AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

/// The traffic on each route. One-sided calls count in the direction of their data.
pub type MessageMatrix = BTreeMap<Route, Traffic>;

/// The messages of a run.
#[derive(Default, Debug, Serialize, Deserialize)]
pub struct Messages {
    pub matrix: MessageMatrix,
    /// The traffic by the size of its messages, which is rounded up to a power of two.
    pub by_size: BTreeMap<u64, Traffic>,
}

/// The accumulator of [`Messages`].
pub struct MessageCounter<'a> {
    run: &'a Run,
    messages: Messages,
}

impl<'a> Accumulator<'a> for MessageCounter<'a> {
    type Output = Messages;

    fn new(run: &'a Run) -> Self {
        Self {
            run,
            messages: Messages::default(),
        }
    }

    fn note(&mut self, thread: ThreadId, _: NameId, note: Note) {
        let Some(rank) = self.run.process_of(thread).rank else {
            return;
        };
        let route = match note {
            Note::Send(message) => Route {
                from: rank,
                to: message.peer,
            },
            Note::Access {
                is_write: true,
                peer,
                ..
            } => Route {
                from: rank,
                to: peer,
            },
            Note::Access {
                is_write: false,
                peer,
                ..
            } => Route {
                from: peer,
                to: rank,
            },
            // A receive is counted where it was sent.
            _ => return,
        };
        let traffic = Traffic::one(note.bytes());
        let size = traffic.bytes.checked_next_power_of_two();
        *self.messages.matrix.entry(route).or_default() += traffic;
        *self
            .messages
            .by_size
            .entry(size.unwrap_or(u64::MAX))
            .or_default() += traffic;
    }

    fn finish(self) -> Messages {
        self.messages
    }

    fn merge(into: &mut Messages, other: Messages, _: &IdMap) {
        for (route, traffic) in other.matrix {
            *into.matrix.entry(route).or_default() += traffic;
        }
        for (size, traffic) in other.by_size {
            *into.by_size.entry(size).or_default() += traffic;
        }
    }
}

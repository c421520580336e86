//! Sorts the events of an import by time. They wait in a temporary SQLite database, so that a file
//! of any size takes little memory.

use kymo_store::{CounterId, NameId, Owner, ProcessId, RangeId, ThreadId, Work};
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use crate::error::{ImportError, Result};

/// What an event is, which decides how it is stored.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum EventKind {
    /// A span in its thread's call tree.
    Region,
    /// A marked range that lies inside those around it on its thread.
    Marker,
    /// A marked range that need not nest.
    LooseMarker,
    /// GPU work, or a call that starts some.
    Work(Work),
    Reading(CounterId, Owner, f64),
}

/// One event of any format, before its place among the others is known.
#[derive(Serialize, Deserialize)]
pub struct Event {
    pub process: ProcessId,
    pub thread: Option<ThreadId>,
    pub name: NameId,
    pub start: u64,
    pub end: u64,
    /// Among events with the same times, the one with the lowest order is the outermost.
    pub order: u64,
    /// The number that a GPU call shares with its work, or zero.
    pub correlation: u64,
    /// The marked range that the file says the event is in.
    pub range: Option<RangeId>,
    pub kind: EventKind,
    /// The type, the name and the text of each argument.
    pub arguments: Vec<[String; 3]>,
    /// The name and the value of each hardware counter of a dispatch.
    pub counts: Vec<(String, f64)>,
}

impl Event {
    pub fn new(process: ProcessId, name: NameId, [start, end]: [u64; 2], kind: EventKind) -> Self {
        Self {
            process,
            thread: None,
            name,
            start,
            end,
            order: 0,
            correlation: 0,
            range: None,
            kind,
            arguments: Vec::new(),
            counts: Vec::new(),
        }
    }

    /// Whether both are rows of one dispatch. Files list a dispatch once for its trace, and once
    /// more for each counter.
    fn is_part_of(&self, other: &Self) -> bool {
        let key = |event: &Self| {
            (
                event.process,
                event.name,
                event.start,
                event.end,
                event.order,
            )
        };
        key(self) == key(other) && !(self.counts.is_empty() && other.counts.is_empty())
    }

    fn merge(&mut self, mut other: Self) {
        // The row of the trace says more of the dispatch.
        if other.counts.is_empty() {
            std::mem::swap(self, &mut other);
        }
        self.add_counts(other.counts);
    }

    /// Adds counters' values. The hardware has several instances of a counter, and those add up.
    pub fn add_counts(&mut self, counts: impl IntoIterator<Item = (String, f64)>) {
        for (name, value) in counts {
            match self.counts.iter_mut().find(|(known, _)| *known == name) {
                Some((_, sum)) => *sum += value,
                None => self.counts.push((name, value)),
            }
        }
    }
}

/// The events that wait to be sorted.
pub struct Staging(Connection);

fn failure(cause: impl std::fmt::Display) -> ImportError {
    ImportError::of_output(format_args!(
        "cannot sort the events: {cause}. Set TMPDIR to a folder with free space"
    ))
}

impl Staging {
    pub fn new() -> Result<Self> {
        // A database without a name is a file that has already been deleted.
        let connection = Connection::open("").map_err(failure)?;
        connection
            .execute_batch(
                "PRAGMA journal_mode = OFF; PRAGMA cache_size = -16000; BEGIN;
                 CREATE TABLE events (process, start, end, place, body)",
            )
            .map_err(failure)?;
        Ok(Self(connection))
    }

    pub fn add(&self, event: &Event) -> Result<()> {
        let body = postcard::to_stdvec(event).map_err(failure)?;
        let mut insert = self
            .0
            .prepare_cached("INSERT INTO events VALUES (?, ?, ?, ?, ?)")
            .map_err(failure)?;
        let row = params![
            event.process.0,
            event.start as i64,
            event.end as i64,
            event.order as i64,
            body
        ];
        insert.execute(row).map(drop).map_err(failure)
    }

    /// Gives `take` all events by process and start, each before those that lie inside it.
    pub fn drain(self, mut take: impl FnMut(Event)) -> Result<()> {
        let sql = "SELECT body FROM events ORDER BY process, start, end DESC, place, rowid";
        let mut query = self.0.prepare(sql).map_err(failure)?;
        let (mut rows, mut last) = (query.query([]).map_err(failure)?, None::<Event>);
        while let Some(row) = rows.next().map_err(failure)? {
            let body = row.get_ref_unwrap(0).as_blob().map_err(failure)?;
            let event: Event = postcard::from_bytes(body).map_err(failure)?;
            match &mut last {
                Some(last) if event.is_part_of(last) => last.merge(event),
                _ => {
                    if let Some(whole) = last.replace(event) {
                        take(whole);
                    }
                }
            }
        }
        if let Some(whole) = last {
            take(whole);
        }
        Ok(())
    }
}

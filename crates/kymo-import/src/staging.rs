//! Puts events in order of time, on disk, so that a file of any size takes little memory.

use kymo_store::*;
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::error::{ImportError, Result};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Shape {
    /// A span in its thread's call tree.
    Region,
    /// A marked range that lies inside those around it on its thread.
    Marker,
    /// One that need not.
    Loose,
    Work(Work),
    Reading(CounterId, Owner, f64),
}

#[derive(Serialize, Deserialize)]
pub struct Event {
    pub process: ProcessId,
    pub thread: Option<ThreadId>,
    pub name: NameId,
    pub start: u64,
    pub end: u64,
    /// Among those with the same times, the lowest is the outermost.
    pub order: u64,
    pub correlation: u64,
    pub range: Option<RangeId>,
    pub shape: Shape,
    /// The type, the name and the text of each.
    pub arguments: Vec<[String; 3]>,
    pub counts: Vec<(String, f64)>,
}

impl Event {
    pub fn new(process: ProcessId, name: NameId, [start, end]: [u64; 2], shape: Shape) -> Self {
        let (thread, order, correlation, range, arguments, counts) = Default::default();
        Self {
            process,
            thread,
            name,
            start,
            end,
            order,
            correlation,
            range,
            shape,
            arguments,
            counts,
        }
    }

    /// Files list a dispatch once for its trace, and once more for each counter.
    fn is_part_of(&self, other: &Self) -> bool {
        let key = |it: &Self| (it.process, it.name, it.start, it.end, it.order);
        key(self) == key(other) && !(self.counts.is_empty() && other.counts.is_empty())
    }

    fn absorb(&mut self, mut other: Self) {
        // The row of the trace says more of the dispatch.
        if other.counts.is_empty() {
            std::mem::swap(self, &mut other);
        }
        self.add_counts(other.counts);
    }

    /// The instances of a counter add up.
    pub fn add_counts(&mut self, counts: impl IntoIterator<Item = (String, f64)>) {
        for (name, value) in counts {
            match self.counts.iter_mut().find(|it| it.0 == name) {
                Some((_, sum)) => *sum += value,
                None => self.counts.push((name, value)),
            }
        }
    }
}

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

    pub fn add(&self, it: &Event) -> Result<()> {
        let body = postcard::to_stdvec(it).map_err(failure)?;
        let mut insert = self
            .0
            .prepare_cached("INSERT INTO events VALUES (?, ?, ?, ?, ?)")
            .map_err(failure)?;
        let row = params![
            it.process.0,
            it.start as i64,
            it.end as i64,
            it.order as i64,
            body
        ];
        insert.execute(row).map(drop).map_err(failure)
    }

    /// By process and start, each before those inside it.
    pub fn drain(self, mut take: impl FnMut(Event)) -> Result<()> {
        let sql = "SELECT body FROM events ORDER BY process, start, end DESC, place, rowid";
        let mut query = self.0.prepare(sql).map_err(failure)?;
        let (mut rows, mut last) = (query.query([]).map_err(failure)?, None::<Event>);
        while let Some(row) = rows.next().map_err(failure)? {
            let body = row.get_ref_unwrap(0).as_blob().map_err(failure)?;
            let event: Event = postcard::from_bytes(body).map_err(failure)?;
            match &mut last {
                Some(last) if event.is_part_of(last) => last.absorb(event),
                _ => last.replace(event).into_iter().for_each(&mut take),
            }
        }
        last.into_iter().for_each(take);
        Ok(())
    }
}

//! Writes a run as AMD's rocpd, an SQLite database. One set of tables holds every process of the
//! run.
//!
//! Each region, kernel, copy and sample has a row in its own table, and one in the table of
//! *events*, which holds its category and its place in the call stack.

mod definitions;
mod gpu;
mod observations;
mod schema;
mod tables;
mod written;

use std::io;
use std::path::Path;

use definitions::Definitions;
use kymo_analysis::details::{Detail, OpenNotes, note_details};
use kymo_store::{
    Arguments, Ending, GpuEvent, NameId, Nanos, Note, PcSample, ProcessId, Region, Run, ThreadId,
    ValueForm, Visitor,
};
use rusqlite::{Connection, OpenFlags, params};
use tables::{Batch, Tables};

use crate::writer::Writer;

const EVENT_COLUMNS: &str = "id, category_id, stack_id, parent_stack_id, correlation_id";

/// The writer of one database.
pub struct Database<'a> {
    run: &'a Run,
    tables: Tables,
    definitions: Definitions<'a>,
    /// The rows that wait to be inserted into the largest tables.
    events: Batch<5>,
    regions: Batch<7>,
    dispatches: Batch<20>,
    copies: Batch<13>,
    samples: Batch<3>,
    written: written::Written,
    /// The id and the JSON of the few events that have `extdata`.
    notes: Vec<(i64, String)>,
    /// The arguments of the call that is written next.
    arguments: Vec<Argument>,
    /// The names and values of the counters of the dispatch that comes next.
    counts: Vec<(String, f64)>,
    /// The highest ids that have been given out.
    last_event: i64,
    last_stack: i64,
    last_dispatch: i64,
    /// The first error since the last checkpoint.
    failure: Option<rusqlite::Error>,
}

impl<'a> Database<'a> {
    /// Makes the tables in the empty file at `path`, and fills in the hosts, processes and threads.
    pub fn create(run: &'a Run, path: &Path) -> io::Result<Self> {
        let process = run.processes.first().map_or(0, |process| process.pid);
        let guid = format!(
            "{:016x}{process:08x}{:08x}",
            run.start.wall,
            run.processes.len()
        );
        let schema = schema::statements(&guid).map_err(io::Error::other)?;
        let open = || {
            let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            let connection = Connection::open_with_flags(path, flags)?;
            // A failed export is deleted, so nothing needs to be recoverable.
            connection.execute_batch(
                "PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
                 PRAGMA locking_mode = EXCLUSIVE; PRAGMA foreign_keys = OFF; BEGIN",
            )?;
            connection.execute_batch(&schema)?;
            connection.set_prepared_statement_cache_capacity(32);
            let tables = Tables { connection, guid };
            Definitions::write(run, &tables).map(|definitions| (tables, definitions))
        };
        let (tables, definitions) = open().map_err(io::Error::other)?;
        Ok(Self {
            run,
            tables,
            definitions,
            events: Batch::new("event", EVENT_COLUMNS),
            regions: Batch::new("region", "nid, pid, tid, start, end, name_id, event_id"),
            dispatches: Batch::new(
                "kernel_dispatch",
                "nid, pid, tid, start, end, event_id, region_name_id, agent_id, kernel_id, \
                 dispatch_id, queue_id, stream_id, private_segment_size, group_segment_size, \
                 workgroup_size_x, workgroup_size_y, workgroup_size_z, grid_size_x, grid_size_y, \
                 grid_size_z",
            ),
            copies: Batch::new(
                "memory_copy",
                "nid, pid, tid, start, end, event_id, region_name_id, name_id, dst_agent_id, \
                 src_agent_id, size, queue_id, stream_id",
            ),
            samples: Batch::new("sample", "track_id, timestamp, event_id"),
            written: Default::default(),
            notes: Vec::new(),
            arguments: Vec::new(),
            counts: Vec::new(),
            last_event: 0,
            last_stack: 0,
            last_dispatch: 0,
            failure: None,
        })
    }

    /// Adds an event, and returns its id. `stack` identifies the call, and `parent` its caller.
    #[inline]
    fn event(&mut self, name: NameId, stack: i64, parent: i64) -> i64 {
        let category = self.definitions.categories[self.run.category_index(name)];
        self.last_event += 1;
        self.events
            .rows
            .push([self.last_event, category, stack, parent, 0]);
        self.last_event
    }

    /// Adds the row of a thread's region.
    #[inline]
    fn region(&mut self, thread: ThreadId, name: NameId, start: Nanos, end: Nanos, event: i64) {
        let [node, owner] = self
            .definitions
            .owner(self.run.threads[thread.index()].process);
        let (tid, name) = (i64::from(thread) + 1, self.definitions.names[name.index()]);
        self.regions
            .rows
            .push([node, owner, tid, start.0 as i64, end.0 as i64, name, event]);
    }

    /// Inserts the arguments that have been gathered, as those of `event`.
    fn argument_rows(&mut self, event: i64) -> rusqlite::Result<()> {
        for (position, argument) in (0i64..).zip(self.arguments.drain(..)) {
            self.tables.insert(
                "arg",
                "event_id, position, type, name, value",
                params![
                    event,
                    position,
                    argument.type_name,
                    argument.name,
                    argument.value
                ],
            )?;
        }
        Ok(())
    }

    /// Runs `work` for a visitor's method, which cannot fail. The next checkpoint reports an error.
    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> rusqlite::Result<()>) {
        if let Err(error) = work(self) {
            self.failure.get_or_insert(error);
        }
    }

    fn write_rows(&mut self) -> rusqlite::Result<()> {
        if let Some(error) = self.failure.take() {
            return Err(error);
        }
        self.events.write(&self.tables)?;
        self.regions.write(&self.tables)?;
        self.dispatches.write(&self.tables)?;
        self.copies.write(&self.tables)?;
        self.samples.write(&self.tables)?;
        let sql = format!(
            "UPDATE rocpd_event_{} SET extdata = ? WHERE id = ?",
            self.tables.guid
        );
        let mut update = self.tables.connection.prepare_cached(&sql)?;
        for (id, note) in self.notes.drain(..) {
            update.execute(params![note, id])?;
        }
        Ok(())
    }
}

impl Visitor for Database<'_> {
    type Thread = (ThreadId, OpenNotes<i64>);
    /// The region's `stack_id`.
    type Frame = i64;

    fn thread(&mut self, id: ThreadId) -> Self::Thread {
        (id, OpenNotes::default())
    }

    fn note(&mut self, (_, notes): &mut Self::Thread, own: i64, note: Note) {
        notes.add(own, note);
    }

    fn enter(&mut self, _: &mut Self::Thread, _: i64, _: NameId, _: Nanos, _: bool) -> i64 {
        self.last_stack += 1;
        self.last_stack
    }

    fn exit(&mut self, (thread, notes): &mut Self::Thread, parent: i64, own: i64, region: Region) {
        let event = self.event(region.name, own, parent);
        self.region(*thread, region.name, region.start, region.end, event);
        if notes.has(own) {
            for (name, value) in note_details(&notes.take(own), self.run) {
                let type_name = match value {
                    Detail::Number(_) => "uint64_t",
                    Detail::Text(_) => "string",
                };
                self.arguments.push(Argument {
                    name: name.into(),
                    type_name: type_name.into(),
                    value: value.to_string(),
                });
            }
            self.attempt(|database| database.argument_rows(event));
        }
        if region.ending != Ending::Returned || !region.is_call {
            let note =
                serde_json::json!({"ending": region.ending.as_str(), "continued": !region.is_call});
            self.notes.push((event, note.to_string()));
        }
    }

    fn arguments(&mut self, arguments: Arguments) {
        self.counts
            .extend(arguments.counts().map(|(name, value)| (name.into(), value)));
        for (parameter, value) in arguments.texts(self.run) {
            if parameter.form != ValueForm::Count {
                self.arguments.push(Argument {
                    name: parameter.name.clone(),
                    type_name: parameter.type_name.clone(),
                    value,
                });
            }
        }
    }

    fn pc_sample(&mut self, process: ProcessId, sample: &PcSample) {
        self.attempt(|database| database.pc_sample_row(process, sample));
    }

    fn gpu(&mut self, process: ProcessId, event: &GpuEvent) {
        self.attempt(|database| database.gpu_row(process, event));
    }
}

impl Writer for Database<'_> {
    fn finish(self) -> io::Result<()> {
        self.tables
            .connection
            .execute_batch("COMMIT")
            .map_err(io::Error::other)
    }
}

/// One argument of a call, as text.
struct Argument {
    name: String,
    type_name: String,
    value: String,
}

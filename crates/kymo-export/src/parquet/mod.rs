//! Writes a run as Parquet tables, each of which is a folder with a partition for each rank. Adding
//! up a table's columns gives the figures of Kymo's report.

mod row_buffer;

use std::io;
use std::path::Path;

use kymo_analysis::details::OpenNotes;
use kymo_analysis::timeline::process_of;
use kymo_store::{
    GpuEvent, Name, NameId, Nanos, Note, Observer, PeerMessage, ProcessId, Reading, Region, Run,
    Sample, ThreadId, Visitor, Work,
};
use row_buffer::Cell::{Integer, Real, Text};
pub(crate) use row_buffer::partition_number;
use row_buffer::{RowBuffer, Table};
use rustc_hash::FxHashMap;

use crate::writer::Writer;

const PROCESSES: Table = ("processes", "pid host command start_ns");
const REGIONS: Table = (
    "regions",
    "pid tid name category start_ns end_ns calls total_ns self_ns bytes",
);
const GPU_WORK: Table = (
    "gpu_work",
    "pid device stream name category start_ns end_ns bytes",
);
const MESSAGES: Table = (
    "messages",
    "pid tid time_ns direction peer tag communicator number bytes",
);
const SAMPLES: Table = ("samples", "pid tid time_ns function weight");
const COUNTERS: Table = ("counters", "pid name unit time_ns value");

/// The folders that an export may have.
pub const PARQUET_TABLES: [&str; 6] = [
    PROCESSES.0,
    REGIONS.0,
    GPU_WORK.0,
    MESSAGES.0,
    SAMPLES.0,
    COUNTERS.0,
];

/// The writer of all tables.
pub struct Tables<'a> {
    run: &'a Run,
    rows: RowBuffer,
}

/// What one row of `regions` adds to the figures of its name.
struct RegionSums {
    calls: u64,
    /// Zero inside a region of the same name, whose time already includes this one's.
    total_ns: u64,
    self_ns: u64,
    bytes: u64,
}

impl RegionSums {
    fn cells(&self) -> [row_buffer::Cell<'static>; 4] {
        [self.calls, self.total_ns, self.self_ns, self.bytes].map(Integer)
    }
}

/// The regions that are open on one thread.
pub struct ThreadRegions {
    id: ThreadId,
    notes: OpenNotes<usize>,
    /// For each open region, the time in those inside it.
    inner_ns: Vec<u64>,
    /// How often each name is open, which is more than once in a recursion.
    depths: FxHashMap<NameId, u32>,
}

impl<'a> Tables<'a> {
    pub fn new(run: &'a Run, folder: &Path) -> Self {
        let mut rows = RowBuffer::new(folder.into());
        for process in &run.processes {
            rows.add(
                PROCESSES,
                process.rank,
                &[
                    Integer(process.pid.into()),
                    Text(&run.hosts[process.host].name),
                    Text(&process.command()),
                    Integer(process.start.0),
                ],
            );
        }
        Self { run, rows }
    }

    fn add_message(&mut self, thread: ThreadId, direction: &str, time: u64, message: PeerMessage) {
        let cells = [
            Integer(time),
            Text(direction),
            Integer(message.peer.into()),
            Integer(message.tag.into()),
            Integer(message.communicator.into()),
            Integer(message.number),
            Integer(message.bytes),
        ];
        self.add(MESSAGES, thread, &[&cells]);
    }

    /// Adds a row that starts with a thread's pid and tid.
    fn add(&mut self, table: Table, thread: ThreadId, rest: &[&[row_buffer::Cell]]) {
        let process = self.run.process_of(thread);
        let mut row = vec![
            Integer(process.pid.into()),
            Integer(self.run.threads[thread.index()].tid.into()),
        ];
        row.extend(rest.iter().copied().flatten());
        self.rows.add(table, process.rank, &row);
    }

    /// The cells `name`, `category`, `start_ns` and `end_ns`.
    fn labelled(&self, name: NameId, start: u64, end: u64) -> [row_buffer::Cell<'a>; 4] {
        let Name { text, category, .. } = &self.run.names[name.index()];
        [
            Text(text),
            Text(category.as_str()),
            Integer(start),
            Integer(end),
        ]
    }
}

impl Visitor for Tables<'_> {
    type Thread = ThreadRegions;
    /// The region's depth.
    type Frame = usize;

    fn thread(&mut self, id: ThreadId) -> ThreadRegions {
        ThreadRegions {
            id,
            notes: OpenNotes::default(),
            inner_ns: Vec::new(),
            depths: FxHashMap::default(),
        }
    }

    fn enter(
        &mut self,
        open: &mut ThreadRegions,
        depth: usize,
        name: NameId,
        _: Nanos,
        _: bool,
    ) -> usize {
        open.inner_ns.push(0);
        *open.depths.entry(name).or_default() += 1;
        depth + 1
    }

    fn note(&mut self, open: &mut ThreadRegions, depth: usize, note: Note) {
        open.notes.add(depth, note);
    }

    fn exit(&mut self, open: &mut ThreadRegions, _: usize, depth: usize, region: Region) {
        let (start, end) = (region.start.0, region.end.0);
        let duration = end - start;
        let inner_ns = open.inner_ns.pop().unwrap_or(0);
        if let Some(parents_inner_ns) = open.inner_ns.last_mut() {
            *parents_inner_ns += duration;
        }
        let still_open = open.depths.entry(region.name).or_insert(1);
        *still_open -= 1;
        let mut sums = RegionSums {
            calls: region.is_call.into(),
            total_ns: if *still_open == 0 { duration } else { 0 },
            self_ns: duration.saturating_sub(inner_ns),
            bytes: 0,
        };
        for note in open.notes.take(depth) {
            sums.bytes += note.bytes();
            match note {
                Note::Send(message) => self.add_message(open.id, "send", start, message),
                Note::Receive(message) => self.add_message(open.id, "receive", end, message),
                // The region stands for a run of failed polls, and the note has their number and
                // time.
                Note::Polls { count, total_ns } => {
                    sums.calls = count;
                    sums.total_ns += total_ns.0;
                    sums.self_ns += total_ns.0;
                }
                _ => {}
            }
        }
        let label = self.labelled(region.name, start, end);
        self.add(REGIONS, open.id, &[&label, &sums.cells()]);
    }

    fn gpu(&mut self, process: ProcessId, event: &GpuEvent) {
        let label = self.labelled(event.name, event.start.0, event.end.0);
        let bytes = event.bytes().unwrap_or(0);
        match (event.work, event.origin.thread, event.stream()) {
            (Work::Call | Work::Range(_), Some(thread), _) => {
                let inner_ns = if let Work::Range(range) = event.work {
                    range.inner_ns.0
                } else {
                    0
                };
                let duration = event.duration().0;
                let sums = RegionSums {
                    calls: 1,
                    total_ns: if self.run.is_recursive(event) {
                        0
                    } else {
                        duration
                    },
                    self_ns: duration.saturating_sub(inner_ns),
                    bytes,
                };
                self.add(REGIONS, thread, &[&label, &sums.cells()]);
            }
            (.., Some((device, stream))) => {
                let process = &self.run.processes[process.index()];
                let place = [process.pid, device.0, stream].map(|id| Integer(id.into()));
                self.rows.add(
                    GPU_WORK,
                    process.rank,
                    &[&place[..], &label, &[Integer(bytes)]].concat(),
                );
            }
            _ => {}
        }
    }
}

impl Observer for Tables<'_> {
    fn sample(&mut self, sample: &Sample) {
        let function = self
            .run
            .text(self.run.stacks.innermost(sample.stack).function);
        self.add(
            SAMPLES,
            sample.thread,
            &[&[
                Integer(sample.time.0),
                Text(function),
                Integer(sample.weight),
            ]],
        );
    }

    fn reading(&mut self, reading: &Reading) {
        let process = &self.run.processes[process_of(reading.owner, self.run).index()];
        let name = kymo_analysis::timeline::counter_name(reading, self.run);
        let unit = &self.run.counters[reading.counter.index()].unit;
        self.rows.add(
            COUNTERS,
            process.rank,
            &[
                Integer(process.pid.into()),
                Text(&name),
                Text(unit),
                Integer(reading.time.0),
                Real(reading.value),
            ],
        );
    }

    fn checkpoint(&mut self) -> io::Result<()> {
        self.rows.write_if_full()
    }
}

impl Writer for Tables<'_> {
    fn finish(mut self) -> io::Result<()> {
        self.rows.write()
    }
}

//! Parquet tables, partitioned by rank. Their sums are the report's.

mod store;

use std::io;
use std::path::Path;

use kymo_analysis::details::OpenNotes;
use kymo_analysis::timeline::process_of;
use kymo_store::*;
use rustc_hash::FxHashMap;
use store::Cell::{Real, Text, Whole};
use store::{Store, Table};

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

pub struct Tables<'a> {
    run: &'a Run,
    store: Store,
}

pub struct Open {
    id: ThreadId,
    notes: OpenNotes<usize>,
    /// For each open region, the time in those inside it.
    inner_ns: Vec<u64>,
    /// How often each name is open.
    depths: FxHashMap<NameId, u32>,
}

impl<'a> Tables<'a> {
    pub fn new(run: &'a Run, folder: &Path) -> Self {
        let mut store = Store::new(folder.into());
        for it in &run.processes {
            store.add(
                PROCESSES,
                it.rank,
                &[
                    Whole(it.pid.into()),
                    Text(&run.hosts[it.host].name),
                    Text(&it.command()),
                    Whole(it.start.0),
                ],
            );
        }
        Self { run, store }
    }

    /// Adds a row that starts with a thread's pid and tid.
    fn add(&mut self, table: Table, thread: ThreadId, rest: &[&[store::Cell]]) {
        let process = self.run.process_of(thread);
        let mut row = vec![
            Whole(process.pid.into()),
            Whole(self.run.threads[thread.index()].tid.into()),
        ];
        row.extend(rest.iter().copied().flatten());
        self.store.add(table, process.rank, &row);
    }

    fn labelled(&self, name: NameId, start: u64, end: u64) -> [store::Cell<'a>; 4] {
        let Name { text, category, .. } = &self.run.names[name.index()];
        [
            Text(text),
            Text(category.as_str()),
            Whole(start),
            Whole(end),
        ]
    }
}

impl Visitor for Tables<'_> {
    type Thread = Open;
    /// Its depth.
    type Frame = usize;

    fn thread(&mut self, id: ThreadId) -> Open {
        Open {
            id,
            notes: OpenNotes::default(),
            inner_ns: Vec::new(),
            depths: FxHashMap::default(),
        }
    }

    fn enter(&mut self, open: &mut Open, depth: usize, name: NameId, _: Nanos, _: bool) -> usize {
        open.inner_ns.push(0);
        *open.depths.entry(name).or_default() += 1;
        depth + 1
    }

    fn note(&mut self, open: &mut Open, depth: usize, note: Note) {
        open.notes.add(depth, note);
    }

    fn exit(
        &mut self,
        open: &mut Open,
        _: usize,
        depth: usize,
        Region {
            name,
            start: Nanos(start),
            end: Nanos(end),
            is_call,
            ..
        }: Region,
    ) {
        let own = (end - start).saturating_sub(open.inner_ns.pop().unwrap_or(0));
        open.inner_ns
            .last_mut()
            .into_iter()
            .for_each(|it| *it += end - start);
        let still_open = *open
            .depths
            .entry(name)
            .and_modify(|it| *it -= 1)
            .or_default();
        let mut sums = [
            is_call.into(),
            if still_open == 0 { end - start } else { 0 },
            own,
            0,
        ];
        for note in open.notes.take(depth) {
            sums[3] += note.bytes();
            let (direction, time, it) = match note {
                Note::Send(it) => ("send", start, it),
                Note::Receive(it) => ("receive", end, it),
                Note::Polls {
                    count,
                    total_ns: Nanos(total_ns),
                } => {
                    sums = [count, sums[1] + total_ns, sums[2] + total_ns, sums[3]];
                    continue;
                }
                _ => continue,
            };
            let numbers = [
                it.peer.into(),
                it.tag.into(),
                it.communicator.into(),
                it.number,
                it.bytes,
            ]
            .map(Whole);
            self.add(
                MESSAGES,
                open.id,
                &[&[Whole(time), Text(direction)], &numbers],
            );
        }
        self.add(
            REGIONS,
            open.id,
            &[&self.labelled(name, start, end), &sums.map(Whole)],
        );
    }

    fn gpu(&mut self, process: ProcessId, it: &GpuEvent) {
        let (label, bytes) = (
            self.labelled(it.name, it.start.0, it.end.0),
            it.bytes().unwrap_or(0),
        );
        match (it.work, it.origin.thread, it.stream()) {
            (Work::Call | Work::Range(_), Some(thread), _) => {
                let inner_ns = if let Work::Range(range) = it.work {
                    range.inner_ns.0
                } else {
                    0
                };
                let is_recursive = self.run.is_recursive(it);
                let sums = [
                    1,
                    if is_recursive { 0 } else { it.duration().0 },
                    it.duration().0.saturating_sub(inner_ns),
                    bytes,
                ];
                self.add(REGIONS, thread, &[&label, &sums.map(Whole)]);
            }
            (.., Some((device, stream))) => {
                let process = &self.run.processes[process.index()];
                let place = [process.pid, device.0, stream].map(|it| Whole(it.into()));
                self.store.add(
                    GPU_WORK,
                    process.rank,
                    &[&place[..], &label, &[Whole(bytes)]].concat(),
                );
            }
            _ => {}
        }
    }
}

impl Observer for Tables<'_> {
    fn sample(&mut self, it: &Sample) {
        let function = self.run.text(self.run.stacks.innermost(it.stack).function);
        self.add(
            SAMPLES,
            it.thread,
            &[&[Whole(it.time.0), Text(function), Whole(it.weight)]],
        );
    }

    fn reading(&mut self, it: &Reading) {
        let (process, name) = (
            &self.run.processes[process_of(it.owner, self.run).index()],
            kymo_analysis::timeline::counter_name(it, self.run),
        );
        let unit = &self.run.counters[it.counter.index()].unit;
        self.store.add(
            COUNTERS,
            process.rank,
            &[
                Whole(process.pid.into()),
                Text(&name),
                Text(unit),
                Whole(it.time.0),
                Real(it.value),
            ],
        );
    }

    fn checkpoint(&mut self) -> io::Result<()> {
        self.store.write_if_full()
    }
}

impl crate::writer::Writer for Tables<'_> {
    fn finish(mut self) -> io::Result<()> {
        self.store.write()
    }
}

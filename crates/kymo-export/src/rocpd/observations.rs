//! Writes samples and counter readings into a rocpd database, which stores both as instants on a
//! *track*, each with an event.

use std::io;

use kymo_analysis::timeline::{
    PC_SAMPLE_CATEGORY, PC_SAMPLES, counter_name, pc_sample_texts, process_of,
};
use kymo_gpu::amd_files::device_metrics;
use kymo_store::{Frame, Observer, Owner, PcSample, ProcessId, Reading, Sample, Stack, ThreadId};
use rusqlite::{Result, params};
use serde_json::{Value, json};

use super::Database;
use super::written::CounterRows;

/// Past this many, stacks are forgotten and get new events.
const MAX_STACKS: usize = 200_000;

impl Database<'_> {
    /// Inserts a track, and returns its id.
    fn track(&self, owner: Owner, name: &str) -> Result<i64> {
        let [node, process] = self.definitions.owner(process_of(owner, self.run));
        let thread = if let Owner::Thread(id) = owner {
            Some(id.0 + 1)
        } else {
            None
        };
        self.tables.insert(
            "track",
            "nid, pid, tid, name_id",
            params![node, process, thread, self.tables.string(name)?],
        )
    }

    /// The id of the event that holds a stack's frames, which is inserted if the stack is new.
    pub(super) fn stack_event(&mut self, stack: Stack) -> Result<i64> {
        if let Some(event) = self.written.events.get(&stack) {
            return Ok(*event);
        }
        let run = self.run;
        let describe = |frame: &Frame| {
            json!({
                "name": run.text(frame.function),
                "file": frame.file.map(|file| run.text(file)),
                "line": frame.line,
            })
        };
        let frames = json!({"frames": Value::from_iter(run.stacks.frames_of(stack).map(describe))});
        let line = describe(run.stacks.innermost(stack));
        let category = self.tables.string(run.sampling.category())?;
        self.last_event += 1;
        self.tables.insert(
            "event",
            &format!("{}, call_stack, line_info", super::EVENT_COLUMNS),
            params![
                self.last_event,
                category,
                0,
                0,
                0,
                frames.to_string(),
                line.to_string()
            ],
        )?;
        if self.written.events.len() >= MAX_STACKS {
            self.written.events.clear();
        }
        self.written.events.insert(stack, self.last_event);
        Ok(self.last_event)
    }

    fn sample_row(&mut self, sample: &Sample) -> Result<()> {
        if !self.written.thread_tracks.contains_key(&sample.thread) {
            let name = format!("Thread {} (S)", self.run.threads[sample.thread.index()].tid);
            self.written.thread_tracks.insert(
                sample.thread,
                self.track(Owner::Thread(sample.thread), &name)?,
            );
        }
        let event = self.stack_event(sample.stack)?;
        self.samples.rows.push([
            self.written.thread_tracks[&sample.thread],
            sample.time.0 as i64,
            event,
        ]);
        Ok(())
    }

    /// Adds a sample of a GPU's instructions. The view `samples` needs a thread, so it goes to the
    /// first of its process.
    pub(super) fn pc_sample_row(&mut self, process: ProcessId, sample: &PcSample) -> Result<()> {
        if !self.written.pc_tracks.contains_key(&process) {
            let first = self
                .run
                .threads
                .iter()
                .position(|thread| thread.process == process);
            let owner = first.map_or(Owner::Process(process), |index| {
                Owner::Thread(ThreadId::from_index(index))
            });
            self.written
                .pc_tracks
                .insert(process, self.track(owner, PC_SAMPLES)?);
        }
        let mut details = Value::from_iter(pc_sample_texts(sample, self.run));
        details["count"] = sample.count.into();
        self.last_event += 1;
        self.events.rows.push([
            self.last_event,
            self.tables.string(PC_SAMPLE_CATEGORY)?,
            0,
            0,
            0,
        ]);
        self.notes.push((self.last_event, details.to_string()));
        self.samples.rows.push([
            self.written.pc_tracks[&process],
            sample.time.0 as i64,
            self.last_event,
        ]);
        Ok(())
    }

    /// Inserts the description and the track of the counter that `reading` is the first of.
    fn define_counter(&mut self, reading: &Reading) -> Result<CounterRows> {
        let counter = &self.run.counters[reading.counter.index()];
        let process = process_of(reading.owner, self.run);
        let (device, target, track_name) = match reading.owner {
            Owner::Device(id) => (Some(id), "GPU", counter_name(reading, self.run)),
            _ => (None, "CPU", counter.name.clone()),
        };
        let [node, owner] = self.definitions.owner(process);
        let agent = self.definitions.agent(process, device, &self.tables)?;
        let unit = device_metrics::rocpd_unit(&counter.name, &counter.unit);
        let symbol = device_metrics::rocpd_symbol(&counter.name);
        let kind = if counter.is_total { "ACCUM" } else { "ABS" };
        let description = self.tables.insert("info_pmc",
"nid, pid, agent_id, target_arch, name, symbol, units, value_type, is_constant, is_derived",
params![node, owner, agent, target, counter.name, symbol, unit.name, kind, 0, 0])?;
        Ok(CounterRows {
            track: self.track(reading.owner, &track_name)?,
            description,
            category: self.tables.string(&counter.category)?,
            scale: unit.factor,
        })
    }

    fn reading_row(&mut self, reading: &Reading) -> Result<()> {
        let key = (reading.counter, reading.owner);
        if !self.written.counters.contains_key(&key) {
            let rows = self.define_counter(reading)?;
            self.written.counters.insert(key, rows);
        }
        let rows = self.written.counters[&key];
        let value = self.written.levels.after(reading, self.run) / rows.scale;
        self.last_event += 1;
        let event = self.last_event;
        self.events.rows.push([event, rows.category, 0, 0, 0]);
        self.samples
            .rows
            .push([rows.track, reading.time.0 as i64, event]);
        self.tables.insert(
            "pmc_event",
            "event_id, pmc_id, value",
            params![event, rows.description, value],
        )?;
        Ok(())
    }
}

impl Observer for Database<'_> {
    fn sample(&mut self, sample: &Sample) {
        self.attempt(|database| database.sample_row(sample));
    }

    fn reading(&mut self, reading: &Reading) {
        self.attempt(|database| database.reading_row(reading));
    }

    fn checkpoint(&mut self) -> io::Result<()> {
        self.write_rows().map_err(io::Error::other)
    }
}

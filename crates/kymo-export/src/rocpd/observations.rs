//! Samples and counters, which rocpd stores alike: as instants on a track, each with an event.

use std::io;

use kymo_analysis::timeline::{
    PC_SAMPLE_CATEGORY, PC_SAMPLES, counter_name, pc_sample_texts, process_of,
};
use kymo_gpu::amd_files::device_metrics;
use kymo_store::*;
use rusqlite::{Result, params};
use serde_json::{Value, json};

use super::Database;

/// Past this many, stacks are forgotten and get new events.
const MAX_STACKS: usize = 200_000;

impl Database<'_> {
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

    pub(super) fn stack_event(&mut self, stack: Stack) -> Result<i64> {
        if let Some(event) = self.known.events.get(&stack) {
            return Ok(*event);
        }
        let run = self.run;
        let describe = |it: &Frame| json!({"name": run.text(it.function), "file": it.file.map(|it| run.text(it)), "line": it.line});
        let frames = json!({"frames": Value::from_iter(run.stacks.frames_of(stack).map(describe))});
        let (line, category) = (
            describe(run.stacks.innermost(stack)),
            self.tables.string(run.sampling.category())?,
        );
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
        if self.known.events.len() >= MAX_STACKS {
            self.known.events.clear();
        }
        self.known.events.insert(stack, self.last_event);
        Ok(self.last_event)
    }

    fn sample_row(&mut self, it: &Sample) -> Result<()> {
        if !self.known.thread_tracks.contains_key(&it.thread) {
            let name = format!("Thread {} (S)", self.run.threads[it.thread.index()].tid);
            self.known
                .thread_tracks
                .insert(it.thread, self.track(Owner::Thread(it.thread), &name)?);
        }
        let event = self.stack_event(it.stack)?;
        self.samples.rows.push([
            self.known.thread_tracks[&it.thread],
            it.time.0 as i64,
            event,
        ]);
        Ok(())
    }

    /// The view `samples` needs a thread, so they are on the first of their process.
    pub(super) fn pc_sample_row(&mut self, process: ProcessId, it: &PcSample) -> Result<()> {
        if !self.known.pc_tracks.contains_key(&process) {
            let first = (0..)
                .zip(&self.run.threads)
                .find(|it| it.1.process == process);
            let owner = first.map_or(Owner::Process(process), |it| Owner::Thread(ThreadId(it.0)));
            self.known
                .pc_tracks
                .insert(process, self.track(owner, PC_SAMPLES)?);
        }
        let mut details = Value::from_iter(pc_sample_texts(it, self.run));
        details["count"] = it.count.into();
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
            self.known.pc_tracks[&process],
            it.time.0 as i64,
            self.last_event,
        ]);
        Ok(())
    }

    fn reading_row(&mut self, it: &Reading) -> Result<()> {
        let (key, counter) = (
            (it.counter, it.owner),
            &self.run.counters[it.counter.index()],
        );
        if !self.known.counters.contains_key(&key) {
            let process = process_of(it.owner, self.run);
            let device = if let Owner::Device(id) = it.owner {
                Some(id)
            } else {
                None
            };
            let ([node, owner], agent) = (
                self.definitions.owner(process),
                self.definitions.agent(process, device, &self.tables)?,
            );
            let ((symbol, (unit, scale)), kind) = (
                {
                    let unit = device_metrics::rocpd_unit(&counter.name, &counter.unit);
                    (
                        device_metrics::rocpd_symbol(&counter.name),
                        (unit.name, unit.factor),
                    )
                },
                if counter.is_total { "ACCUM" } else { "ABS" },
            );
            let (name, target) = (&counter.name, if device.is_some() { "GPU" } else { "CPU" });
            let row = self.tables.insert(
 "info_pmc",
 "nid, pid, agent_id, target_arch, name, symbol, units, value_type, is_constant, is_derived",
 params![node, owner, agent, target, name, symbol, unit, kind, 0, 0],
)?;
            let track = self.track(
                it.owner,
                &device.map_or(name.clone(), |_| counter_name(it, self.run)),
            )?;
            self.known.counters.insert(
                key,
                ([track, row, self.tables.string(&counter.category)?], scale),
            );
        }
        let ([track, row, category], scale) = self.known.counters[&key];
        let value = self.known.levels.after(it, self.run) / scale;
        self.last_event += 1;
        self.events.rows.push([self.last_event, category, 0, 0, 0]);
        self.samples
            .rows
            .push([track, it.time.0 as i64, self.last_event]);
        self.tables
            .insert(
                "pmc_event",
                "event_id, pmc_id, value",
                params![self.last_event, row, value],
            )
            .map(drop)
    }
}

impl Observer for Database<'_> {
    fn sample(&mut self, sample: &Sample) {
        self.attempt(|it| it.sample_row(sample));
    }

    fn reading(&mut self, reading: &Reading) {
        self.attempt(|it| it.reading_row(reading));
    }

    fn checkpoint(&mut self) -> io::Result<()> {
        self.write_rows().map_err(io::Error::other)
    }
}

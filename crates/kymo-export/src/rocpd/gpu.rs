//! The rows of GPU work, of the calls that start it, and of marked ranges.

use kymo_store::*;
use rusqlite::{Result, params};
use serde_json::{Map, Value, json};

use super::Database;

impl Database<'_> {
    pub(super) fn gpu_row(&mut self, process: ProcessId, it: &GpuEvent) -> Result<()> {
        if let Work::Projection { .. } = it.work {
            return Ok(());
        }
        let event = self.gpu_event(process, it)?;
        let (known, tables) = (&mut self.definitions, &self.tables);
        let [node, owner] = known.owner(process);
        let tid = it
            .origin
            .thread
            .map_or(known.first_threads[process.index()], |id| i64::from(id) + 1);
        let (start, end, name) = (
            it.start.0 as i64,
            it.end.0 as i64,
            known.names[it.name.index()],
        );
        let range = it.origin.node.and_then(|it| it.range).or(it.origin.range);
        let region = self
            .run
            .range_names(range)
            .next()
            .map_or(known.empty, |it| known.names[it.index()]);
        let head = [node, owner, tid, start, end, event, region];
        match it.work {
            Work::Dispatch(work) => {
                let agent = known.agent(process, Some(work.device), tables)?;
                let kernel = known.kernel(process, it.name, &work, tables)?;
                let stream = known.stream(process, work.device, work.stream, tables)?;
                let queue = known.queue(process, work.device, work.queue(), tables)?;
                let (local, shared) = (
                    work.local_bytes_per_thread.into(),
                    work.shared_bytes() as i64,
                );
                self.last_dispatch += 1;
                let id = work
                    .packet
                    .filter(|it| it.id != 0)
                    .map_or(self.last_dispatch, |it| it.id as i64);
                for (name, value) in self.counts.drain(..) {
                    let counter = known.counter(process, work.device, name, tables)?;
                    tables.insert(
                        "pmc_event",
                        "event_id, pmc_id, value",
                        params![event, counter, value],
                    )?;
                }
                let own = [agent, kernel, id, queue, stream, local, shared];
                let sizes = [
                    work.block.map(i64::from),
                    work.grid_threads().map(|it| it as i64),
                ];
                self.dispatches.push(&[&head, &own, sizes.as_flattened()]);
            }
            Work::Copy(work) => {
                let to = known.agent(process, work.destination, tables)?;
                let from = known.agent(process, work.source, tables)?;
                let stream = known.stream(process, work.device, work.stream, tables)?;
                let queue = known.queue(process, work.device, work.stream, tables)?;
                self.copies
                    .push(&[&head, &[name, to, from, work.bytes as i64, queue, stream]]);
            }
            Work::Allocation(work) => {
                let (agent, kind) = (
                    known.agent(process, work.device, tables)?,
                    if work.is_release { "FREE" } else { "ALLOC" },
                );
                let (address, bytes) = (work.address as i64, work.bytes as i64);
                let is_scratch =
                    self.run.names[it.name.index()].category == Category::RocmScratchMemory;
                let level = if is_scratch { "SCRATCH" } else { "REAL" };
                tables.insert(
                    "memory_allocate",
                    "nid, pid, tid, agent_id, type, level, start, end, address, size, event_id",
                    params![
                        node, owner, tid, agent, kind, level, start, end, address, bytes, event
                    ],
                )?;
            }
            _ => self
                .regions
                .rows
                .push([node, owner, tid, start, end, name, event]),
        }
        Ok(())
    }

    /// Adds its event, with the arguments and the notes.
    fn gpu_event(&mut self, process: ProcessId, it: &GpuEvent) -> Result<i64> {
        let stack = if it.correlation == 0 {
            self.last_stack += 1;
            self.last_stack
        } else {
            // A call and its work share this. It lies above the ids of all other regions.
            (i64::from(process) + 1) << 40 ^ it.correlation as i64
        };
        let mut note = Map::new();
        let mut add =
            |key: &str, value: Option<Value>| note.extend(value.map(|it| (key.into(), it)));
        add(
            "launch_stack_event_id",
            it.origin
                .stack
                .map(|it| self.stack_event(it))
                .transpose()?
                .map(Into::into),
        );
        add("graph_node_id", it.origin.node.map(|it| it.id.into()));
        match it.work {
            Work::Range(range) => {
                add("message", Some(json!(self.run.text(it.name))));
                add("bytes", range.bytes.map(Into::into));
            }
            Work::Fault { address, .. } => add("address", Some(address.into())),
            _ => {}
        }
        let event = self.event(
            it.name,
            stack,
            if it.stream().is_some() { stack } else { 0 },
        );
        self.notes
            .extend((!note.is_empty()).then(|| (event, Value::Object(note).to_string())));
        self.argument_rows(event)?;
        Ok(event)
    }
}

//! Writes GPU work, the calls that start it, and marked ranges into a rocpd database.

use kymo_store::{Category, GpuEvent, ProcessId, Work};
use rusqlite::{Result, params};
use serde_json::{Map, Value, json};

use super::Database;
use crate::writer::run_wide_correlation;

impl Database<'_> {
    /// Writes one event, and any definitions that it is the first to need.
    pub(super) fn gpu_row(&mut self, process: ProcessId, gpu_event: &GpuEvent) -> Result<()> {
        if let Work::Projection { .. } = gpu_event.work {
            return Ok(());
        }
        let event = self.gpu_event(process, gpu_event)?;
        let (definitions, tables) = (&mut self.definitions, &self.tables);
        let [node, owner] = definitions.owner(process);
        let tid = gpu_event
            .origin
            .thread
            .map_or(definitions.first_threads[process.index()], |id| {
                i64::from(id) + 1
            });
        let (start, end) = (gpu_event.start.0 as i64, gpu_event.end.0 as i64);
        let name = definitions.names[gpu_event.name.index()];
        let range = gpu_event
            .origin
            .node
            .and_then(|node| node.range)
            .or(gpu_event.origin.range);
        let region = self
            .run
            .range_names(range)
            .next()
            .map_or(definitions.empty, |id| definitions.names[id.index()]);
        // The tables of dispatches and of copies both start with these columns.
        let head = [node, owner, tid, start, end, event, region];
        match gpu_event.work {
            Work::Dispatch(work) => {
                let agent = definitions.agent(process, Some(work.device), tables)?;
                let kernel = definitions.kernel(process, gpu_event.name, &work, tables)?;
                let stream = definitions.stream(process, work.device, work.stream, tables)?;
                let queue = definitions.queue(process, work.device, work.queue(), tables)?;
                let (local, shared) = (
                    work.local_bytes_per_thread.into(),
                    work.shared_bytes() as i64,
                );
                self.last_dispatch += 1;
                let id = work
                    .packet
                    .filter(|packet| packet.id != 0)
                    .map_or(self.last_dispatch, |packet| packet.id as i64);
                for (name, value) in self.counts.drain(..) {
                    let counter = definitions.counter(process, work.device, name, tables)?;
                    tables.insert(
                        "pmc_event",
                        "event_id, pmc_id, value",
                        params![event, counter, value],
                    )?;
                }
                let own = [agent, kernel, id, queue, stream, local, shared];
                let sizes = [
                    work.block.map(i64::from),
                    work.grid_threads().map(|threads| threads as i64),
                ];
                self.dispatches.push(&[&head, &own, sizes.as_flattened()]);
            }
            Work::Copy(work) => {
                let to = definitions.agent(process, work.destination, tables)?;
                let from = definitions.agent(process, work.source, tables)?;
                let stream = definitions.stream(process, work.device, work.stream, tables)?;
                let queue = definitions.queue(process, work.device, work.stream, tables)?;
                self.copies
                    .push(&[&head, &[name, to, from, work.bytes as i64, queue, stream]]);
            }
            Work::Allocation(work) => {
                let agent = definitions.agent(process, work.device, tables)?;
                let kind = if work.is_release { "FREE" } else { "ALLOC" };
                let (address, bytes) = (work.address as i64, work.bytes as i64);
                let is_scratch =
                    self.run.names[gpu_event.name.index()].category == Category::RocmScratchMemory;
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

    /// Adds the row in the table of events, with its arguments and notes, and returns its id.
    fn gpu_event(&mut self, process: ProcessId, gpu_event: &GpuEvent) -> Result<i64> {
        let stack = if gpu_event.correlation == 0 {
            self.last_stack += 1;
            self.last_stack
        } else {
            // The id that a call and its work share lies above those of all other regions.
            run_wide_correlation(process, gpu_event.correlation) as i64
        };
        let mut note = Map::new();
        if let Some(launch_stack) = gpu_event.origin.stack {
            let id = self.stack_event(launch_stack)?;
            note.insert("launch_stack_event_id".into(), id.into());
        }
        if let Some(node) = gpu_event.origin.node {
            note.insert("graph_node_id".into(), node.id.into());
        }
        match gpu_event.work {
            Work::Range(range) => {
                note.insert("message".into(), json!(self.run.text(gpu_event.name)));
                if let Some(bytes) = range.bytes {
                    note.insert("bytes".into(), bytes.into());
                }
            }
            Work::Fault { address, .. } => {
                note.insert("address".into(), address.into());
            }
            _ => {}
        }
        // Work on a stream stands under the call that started it.
        let parent = if gpu_event.stream().is_some() {
            stack
        } else {
            0
        };
        let event = self.event(gpu_event.name, stack, parent);
        if !note.is_empty() {
            self.notes.push((event, Value::Object(note).to_string()));
        }
        self.argument_rows(event)?;
        Ok(event)
    }
}

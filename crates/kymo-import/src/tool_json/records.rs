//! The records of one process.

use kymo_store::*;
use serde::Deserialize;
use serde_json::Value;

use super::definitions::{Definitions, Handle, Symbol};
use crate::capture::{Capture, category_of};
use crate::cursor::{Cursor, text_of};
use crate::error::Result;
use crate::samples;
use crate::staging::{Event, Shape};
use kymo_gpu::amd_files::pc_samples::{BitField, HARDWARE_ID, PIPELINE_STATE};

#[derive(Clone, Copy, Default, Deserialize)]
struct Triple {
    x: u64,
    y: u64,
    z: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Correlation {
    internal: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DispatchInfo {
    agent_id: Handle,
    queue_id: Handle,
    kernel_id: u64,
    dispatch_id: u64,
    private_segment_size: u32,
    group_segment_size: u32,
    workgroup_size: Triple,
    grid_size: Triple,
}

/// The members of all kinds that have times.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Record {
    kind: usize,
    operation: usize,
    thread_id: u64,
    correlation_id: Correlation,
    start_timestamp: Option<u64>,
    end_timestamp: Option<u64>,
    stream_id: Handle,
    dispatch_info: DispatchInfo,
    src_agent_id: Handle,
    dst_agent_id: Handle,
    bytes: u64,
    agent_id: Handle,
    address: Handle,
    allocation_size: u64,
    args: Value,
}

#[derive(Deserialize)]
struct Count {
    counter_id: Handle,
    value: f64,
}

#[derive(Deserialize)]
struct Counted {
    #[serde(default)]
    thread_id: u64,
    #[serde(default)]
    stream_id: Handle,
    dispatch_data: Record,
    records: Vec<Count>,
}

#[derive(Deserialize)]
struct Sampled {
    record: Value,
    inst_index: i64,
}

pub struct Records<'a> {
    pub process: ProcessId,
    pub known: &'a Definitions,
    pub capture: &'a mut Capture,
}

impl Records<'_> {
    pub fn read(&mut self, cursor: &mut Cursor) -> Result<()> {
        cursor.enter(b'{')?;
        while let Some(key) = cursor.key()? {
            if !["buffer_records", "callback_records"].contains(&&*key) {
                cursor.skip()?;
                continue;
            }
            cursor.enter(b'{')?;
            while let Some(list) = cursor.key()? {
                self.read_list(&list, cursor)?;
            }
        }
        Ok(())
    }

    fn read_list(&mut self, list: &str, cursor: &mut Cursor) -> Result<()> {
        if cursor.peek()? != Some(b'[') {
            cursor.skip()
        } else if list.starts_with("pc_sample") {
            cursor.each(|it| self.sample(&it))
        } else if list == "counter_collection" {
            cursor.each(
                |Counted {
                     thread_id,
                     stream_id,
                     dispatch_data,
                     records,
                 }| {
                    self.add(
                        list,
                        &Record {
                            thread_id,
                            stream_id,
                            ..dispatch_data
                        },
                        &records,
                    )
                },
            )
        } else {
            cursor.each(|it| self.add(list, &it, &[]))
        }
    }

    fn add(&mut self, list: &str, it: &Record, counts: &[Count]) -> Result<()> {
        let Some(times) = it.start_timestamp.zip(it.end_timestamp).map(Into::into) else {
            self.capture
                .leave_out(&format!("{list} record(s) without times"));
            return Ok(());
        };
        let kind = self.known.kinds.get(it.kind);
        let operation = kind
            .and_then(|kind| kind.operations.get(it.operation))
            .map_or("[unknown]", |it| it);
        let tid = if it.thread_id == 0 {
            self.capture.processes[self.process.index()].pid
        } else {
            it.thread_id as u32
        };
        let (thread, correlation) = (
            self.capture.thread(self.process, tid),
            it.correlation_id.internal,
        );
        let mut gpu = |agent: Handle| self.capture.gpus.known(agent.0, &mut self.capture.part);
        let mut event = match list {
            "counter_collection" if counts.is_empty() => return Ok(()),
            "kernel_dispatch" | "counter_collection" => self.dispatch(it, times),
            "memory_copy" => {
                let ends = [it.src_agent_id, it.dst_agent_id].map(gpu);
                self.capture
                    .copy(self.process, times, ends, it.stream_id.0 as u32, it.bytes)
            }
            "memory_allocation" | "scratch_memory" => {
                let category = if list == "scratch_memory" {
                    Category::RocmScratchMemory
                } else {
                    Category::RocmMemoryAllocation
                };
                let is_release = operation.ends_with("_FREE") || operation.ends_with("_RECLAIM");
                let allocation = Allocation {
                    device: gpu(it.agent_id),
                    address: it.address.0,
                    bytes: it.allocation_size,
                    is_release,
                };
                self.capture
                    .allocation(self.process, times, category, allocation)
            }
            _ => {
                let text = self
                    .known
                    .marker(correlation)
                    .filter(|_| list == "marker_api");
                let name = (
                    category_of(kind.map_or(list, |it| &it.kind)),
                    text.unwrap_or(operation),
                );
                let mut event = self.capture.span(thread, name, times, correlation);
                let arguments = it.args.as_array().into_iter().flatten();
                event.arguments = arguments
                    .map(|it| ["type", "name", "value"].map(|key| text_of(&it[key])))
                    .collect();
                if operation == "roctxProcessRangeA" {
                    event.shape = Shape::Loose;
                }
                return self.capture.add(event);
            }
        };
        let name = |id: u64| {
            self.known
                .counters
                .get(&id)
                .cloned()
                .unwrap_or_else(|| format!("counter {id}"))
        };
        event.add_counts(counts.iter().map(|it| (name(it.counter_id.0), it.value)));
        self.capture.add(Event {
            thread: Some(thread),
            correlation,
            ..event
        })
    }

    fn dispatch(&mut self, record: &Record, times: [u64; 2]) -> Event {
        let (it, unknown) = (&record.dispatch_info, Symbol::default());
        let symbol = self.known.symbols.get(&it.kernel_id).unwrap_or(&unknown);
        let packet = Packet {
            id: it.dispatch_id,
            queue: it.queue_id.0 as u32,
            code_object: symbol.code_object_id,
            scalar_registers: symbol.sgpr_count,
            accumulation_registers: symbol.accum_vgpr_count,
            ..Packet::default()
        };
        let dispatch = Dispatch {
            device: self.capture.gpus.id(it.agent_id.0, &mut self.capture.part),
            stream: record.stream_id.0 as u32,
            registers: symbol.arch_vgpr_count,
            static_shared_bytes: symbol.group_segment_size,
            dynamic_shared_bytes: it
                .group_segment_size
                .saturating_sub(symbol.group_segment_size),
            local_bytes_per_thread: it.private_segment_size,
            packet: Some(packet),
            ..Dispatch::default()
        };
        let [threads, block] = [it.grid_size, it.workgroup_size].map(|it| [it.x, it.y, it.z]);
        self.capture.dispatch(
            self.process,
            symbol.name(),
            times,
            dispatch.with_sizes(threads, block.map(|it| it as u32)),
        )
    }

    fn sample(
        &mut self,
        Sampled {
            record: it,
            inst_index,
        }: &Sampled,
    ) -> Result<()> {
        let Some(time) = it["timestamp"].as_u64() else {
            self.capture.leave_out("PC sample(s) without times");
            return Ok(());
        };
        let number = |it: &Value| it.as_u64().or(it.as_bool().map(Into::into)).unwrap_or(0);
        let pick = |all: &[String]| all.get(*inst_index as usize).cloned().unwrap_or_default();
        let instruction = Instruction {
            code_object: number(&it["pc"]["code_object_id"]),
            offset: number(&it["pc"]["code_object_offset"]),
            function: String::new(),
            text: pick(&self.known.instructions),
            source: pick(&self.known.comments),
        };
        let issue = it.get("wave_issued").map(|is_issued| {
            let names = [&it["inst_type"], &it["snapshot"]["stall_reason"]]
                .map(|it| it.as_str().unwrap_or("NONE"));
            let issue = samples::issue(
                number(is_issued) != 0,
                names,
                number(&it["wave_cnt"]) as u32,
                &mut self.capture.part,
            );
            Issue {
                pipelines: pack(&it["snapshot"], &PIPELINE_STATE) as u32,
                ..issue
            }
        });
        let wave = Wave {
            lanes: number(&it["exec_mask"]),
            place: pack(&it["hw_id"], &HARDWARE_ID),
            block: ["x", "y", "z"].map(|key| number(&it["wrkgrp_id"][key]) as u32),
            index_in_block: number(&it["wave_in_grp"]) as u32,
        };
        let (dispatch, correlation) = (
            number(&it["dispatch_id"]),
            number(&it["corr_id"]["internal"]),
        );
        self.capture.add_sample(
            self.process,
            instruction,
            PcSample {
                time: Nanos(time),
                count: 1,
                instruction: InstructionId(0),
                dispatch,
                correlation,
                wave,
                issue,
            },
        )
    }
}

fn pack(members: &Value, fields: &[BitField]) -> u64 {
    fields
        .iter()
        .map(|field| field.encode(members[field.key].as_u64().unwrap_or(0)))
        .sum()
}

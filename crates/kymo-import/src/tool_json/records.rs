//! Reads the records of one process in rocprofv3's JSON: calls, markers, kernels, copies,
//! allocations, counters and PC samples. The structs have the file's own names for their members.

use kymo_gpu::amd_files::pc_samples::{BitField, HARDWARE_ID, PIPELINE_STATE};
use kymo_store::{
    Allocation, Dispatch, Instruction, InstructionId, Issue, Nanos, Packet, PcSample, ProcessId,
    Wave,
};
use serde::Deserialize;
use serde_json::Value;

use super::definitions::{Definitions, Handle, Symbol};
use crate::cursor::{Cursor, text_of};
use crate::error::Result;
use crate::gpus::{allocation_category, is_release};
use crate::part_builder::{PartBuilder, category_of};
use crate::samples;
use crate::staging::{Event, EventKind};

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

/// Any record that has times. Each kind has only some of the members.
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

/// A dispatch with its hardware counters.
#[derive(Deserialize)]
struct Counted {
    #[serde(default)]
    thread_id: u64,
    #[serde(default)]
    stream_id: Handle,
    dispatch_data: Record,
    records: Vec<Count>,
}

/// A PC sample, with the number of its instruction.
#[derive(Deserialize)]
struct Sampled {
    record: Value,
    inst_index: i64,
}

/// The reader of one process's records.
pub struct Records<'a> {
    pub process: ProcessId,
    pub known: &'a Definitions,
    pub builder: &'a mut PartBuilder,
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

    /// Reads one of the lists of records, by its key.
    fn read_list(&mut self, list: &str, cursor: &mut Cursor) -> Result<()> {
        if cursor.peek()? != Some(b'[') {
            cursor.skip()
        } else if list.starts_with("pc_sample") {
            cursor.each(|sampled| self.sample(&sampled))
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
            cursor.each(|record| self.add(list, &record, &[]))
        }
    }

    fn add(&mut self, list: &str, record: &Record, counts: &[Count]) -> Result<()> {
        let Some(times) = record
            .start_timestamp
            .zip(record.end_timestamp)
            .map(Into::into)
        else {
            self.builder
                .leave_out(&format!("{list} record(s) without times"));
            return Ok(());
        };
        let kind = self.known.kinds.get(record.kind);
        let operation = kind
            .and_then(|kind| kind.operations.get(record.operation))
            .map_or("[unknown]", |name| name);
        let tid = if record.thread_id == 0 {
            self.builder.processes[self.process.index()].pid
        } else {
            record.thread_id as u32
        };
        let thread = self.builder.thread(self.process, tid);
        let correlation = record.correlation_id.internal;
        let mut gpu = |agent: Handle| self.builder.gpus.known(agent.0, &mut self.builder.part);
        let mut event = match list {
            "counter_collection" if counts.is_empty() => return Ok(()),
            "kernel_dispatch" | "counter_collection" => self.dispatch(record, times),
            "memory_copy" => {
                let ends = [record.src_agent_id, record.dst_agent_id].map(gpu);
                self.builder.copy(
                    self.process,
                    times,
                    ends,
                    record.stream_id.0 as u32,
                    record.bytes,
                )
            }
            "memory_allocation" | "scratch_memory" => {
                let category = allocation_category(list == "scratch_memory");
                let allocation = Allocation {
                    device: gpu(record.agent_id),
                    address: record.address.0,
                    bytes: record.allocation_size,
                    is_release: is_release(operation),
                };
                self.builder
                    .allocation(self.process, times, category, allocation)
            }
            _ => {
                let text = self
                    .known
                    .marker(correlation)
                    .filter(|_| list == "marker_api");
                let name = (
                    category_of(kind.map_or(list, |kind| &kind.kind)),
                    text.unwrap_or(operation),
                );
                let mut event = self.builder.span(thread, name, times, correlation);
                let arguments = record.args.as_array().into_iter().flatten();
                event.arguments = arguments
                    .map(|argument| ["type", "name", "value"].map(|key| text_of(&argument[key])))
                    .collect();
                if operation == "roctxProcessRangeA" {
                    event.kind = EventKind::LooseMarker;
                }
                return self.builder.add(event);
            }
        };
        let name = |id: u64| {
            self.known
                .counters
                .get(&id)
                .cloned()
                .unwrap_or_else(|| format!("counter {id}"))
        };
        event.add_counts(
            counts
                .iter()
                .map(|count| (name(count.counter_id.0), count.value)),
        );
        self.builder.add(Event {
            thread: Some(thread),
            correlation,
            ..event
        })
    }

    fn dispatch(&mut self, record: &Record, times: [u64; 2]) -> Event {
        let (info, unknown) = (&record.dispatch_info, Symbol::default());
        let symbol = self.known.symbols.get(&info.kernel_id).unwrap_or(&unknown);
        let packet = Packet {
            id: info.dispatch_id,
            queue: info.queue_id.0 as u32,
            code_object: symbol.code_object_id,
            scalar_registers: symbol.sgpr_count,
            accumulation_registers: symbol.accum_vgpr_count,
            ..Packet::default()
        };
        let dispatch = Dispatch {
            device: self
                .builder
                .gpus
                .id(info.agent_id.0, &mut self.builder.part),
            stream: record.stream_id.0 as u32,
            registers: symbol.arch_vgpr_count,
            static_shared_bytes: symbol.group_segment_size,
            dynamic_shared_bytes: info
                .group_segment_size
                .saturating_sub(symbol.group_segment_size),
            local_bytes_per_thread: info.private_segment_size,
            packet: Some(packet),
            ..Dispatch::default()
        };
        let [threads, block] =
            [info.grid_size, info.workgroup_size].map(|size| [size.x, size.y, size.z]);
        self.builder.dispatch(
            self.process,
            symbol.name(),
            times,
            dispatch.with_sizes(threads, block.map(|size| size as u32)),
        )
    }

    fn sample(&mut self, Sampled { record, inst_index }: &Sampled) -> Result<()> {
        let Some(time) = record["timestamp"].as_u64() else {
            self.builder.leave_out("PC sample(s) without times");
            return Ok(());
        };
        let number = |value: &Value| {
            value
                .as_u64()
                .or(value.as_bool().map(Into::into))
                .unwrap_or(0)
        };
        let pick = |all: &[String]| all.get(*inst_index as usize).cloned().unwrap_or_default();
        let instruction = Instruction {
            code_object: number(&record["pc"]["code_object_id"]),
            offset: number(&record["pc"]["code_object_offset"]),
            function: String::new(),
            text: pick(&self.known.instructions),
            source: pick(&self.known.comments),
        };
        let issue = record.get("wave_issued").map(|is_issued| {
            let names = [&record["inst_type"], &record["snapshot"]["stall_reason"]]
                .map(|name| name.as_str().unwrap_or("NONE"));
            let issue = samples::issue(
                number(is_issued) != 0,
                names,
                number(&record["wave_cnt"]) as u32,
                &mut self.builder.part,
            );
            Issue {
                pipelines: pack(&record["snapshot"], &PIPELINE_STATE) as u32,
                ..issue
            }
        });
        let wave = Wave {
            lanes: number(&record["exec_mask"]),
            place: pack(&record["hw_id"], &HARDWARE_ID),
            block: ["x", "y", "z"].map(|key| number(&record["wrkgrp_id"][key]) as u32),
            index_in_block: number(&record["wave_in_grp"]) as u32,
        };
        let (dispatch, correlation) = (
            number(&record["dispatch_id"]),
            number(&record["corr_id"]["internal"]),
        );
        self.builder.add_sample(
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

/// Puts the named fields of a hardware register together again.
fn pack(members: &Value, fields: &[BitField]) -> u64 {
    fields
        .iter()
        .map(|field| field.encode(members[field.key].as_u64().unwrap_or(0)))
        .sum()
}

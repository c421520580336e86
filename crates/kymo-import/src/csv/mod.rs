//! Imports rocprofv3's CSV tables. Each table is known by its columns, in any order, and not by its
//! file's name.
//!
//! A column is written `a|b` where versions of the tool differ in its name.

mod cells;
mod rows;

use std::path::{Path, PathBuf};

use cells::{Cells, Precision};
use kymo_gpu::amd_files::domain::Domain;
use kymo_gpu::amd_files::pc_samples::STRAY_COMMENT;
use kymo_store::{
    Allocation, DeviceId, Dispatch, Gap, Instruction, InstructionId, Nanos, Packet, PcLosses,
    PcSample, ProcessId, ThreadId, Wave,
};
use rows::Rows;
use rustc_hash::FxHashMap;

use super::{ImportOptions, samples};
use crate::error::{ImportError, Result};
use crate::gpus::{Agent, allocation_category, is_release};
use crate::part_builder::{PartBuilder, category_of};
use crate::staging::{Event, EventKind};

/// Added to the number in a label such as `GPU 0`, which counts GPUs alone, to keep it apart from
/// one such as `Agent 0`.
const AMONG_GPUS: u64 = 1 << 32;

/// The kinds of table. They are read in this order, so that those which name GPUs and processes
/// come first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Table {
    Agents,
    Calls,
    Counters,
    Kernels,
    Copies,
    Scratch,
    Allocations,
    Samples,
    SampleTotals,
    Summary,
}

/// Each kind of table, with the columns by which it is known, and the others that it must have.
const TABLES: [(Table, &str, &str); 13] = [
    (Table::Agents, "node_id agent_type", ""),
    (
        Table::Calls,
        "domain function",
        "start_timestamp end_timestamp",
    ),
    (Table::Calls, "domain correlation_id", "function"),
    (
        Table::Counters,
        "counter_name counter_value",
        "kernel_name start_timestamp end_timestamp",
    ),
    (
        Table::Kernels,
        "kernel_name start_timestamp",
        "end_timestamp",
    ),
    (
        Table::Kernels,
        "kind dispatch_id",
        "kernel_name start_timestamp",
    ),
    (
        Table::Copies,
        "direction source_agent_id",
        "destination_agent_id start_timestamp end_timestamp",
    ),
    (
        Table::Scratch,
        "operation alloc_flags",
        "start_timestamp end_timestamp",
    ),
    (
        Table::Allocations,
        "operation address",
        "allocation_size start_timestamp end_timestamp",
    ),
    (Table::Samples, "exec_mask", "sample_timestamp instruction"),
    (Table::SampleTotals, "valid_samples invalid_samples", ""),
    (Table::Summary, "calls totaldurationns", ""),
    (Table::Summary, "workload_name gpu_model", ""),
];

/// The tables that rocprofv3 has written for one process.
pub struct Group {
    /// The process's id, if the files' names begin with it.
    pub pid: Option<u32>,
    pub tables: Vec<(Table, PathBuf)>,
}

/// Opens a file at its first row, or returns `None` if it is no known table.
fn open(path: &Path) -> Result<Option<(Table, Rows)>> {
    let lacks = |columns: &[String], names: &'static str| {
        names
            .split_whitespace()
            .find(|name| !columns.iter().any(|column| column == name))
    };
    let recognise = |columns: &[String]| {
        TABLES
            .into_iter()
            .find(|(_, telling, _)| lacks(columns, telling).is_none())
    };
    let Some(((table, _, needed), rows)) = Rows::open(path, recognise)? else {
        return Ok(None);
    };
    match lacks(&rows.columns, needed) {
        Some(name) => Err(
            ImportError::damaged(format_args!("the header lacks the column {name}")).at(rows.line),
        ),
        None => Ok(Some((table, rows))),
    }
}

/// The kind of a table, or `None` for any other text.
pub fn table_of(path: &Path) -> Result<Option<Table>> {
    Ok(open(path)?.map(|(table, _)| table))
}

/// The part of a file's stem before rocprofv3's name for the table. It is empty for a stem of
/// another form.
pub fn prefix(stem: &str) -> &str {
    let traces = Domain::ALL.map(|domain| format!("_{}_trace", domain.stem()));
    let others = ["_counter_collection", "_pc_sampling_", "_agent_info"];
    let start = traces
        .iter()
        .map(|name| &**name)
        .chain(others)
        .filter_map(|name| stem.rfind(name))
        .max();
    &stem[..start.unwrap_or(0)]
}

/// Reads all tables of one process.
pub fn read(group: &Group, options: ImportOptions, builder: &mut PartBuilder) -> Result<()> {
    builder.samples.are_expected = group
        .tables
        .iter()
        .any(|(table, _)| *table == Table::Samples);
    let mut reader = Reader {
        builder,
        pid: group.pid,
        processes: FxHashMap::default(),
        owners: FxHashMap::default(),
        fallback: None,
        gpus: 0,
        precision: Precision::default(),
    };
    for (_, path) in &group.tables {
        reader
            .read(path, options)
            .map_err(|error| error.within(path))?;
    }
    Ok(())
}

/// What the tables of one group have said so far.
struct Reader<'a> {
    builder: &'a mut PartBuilder,
    pid: Option<u32>,
    /// The processes by pid.
    processes: FxHashMap<u32, ProcessId>,
    /// The process of each tid.
    owners: FxHashMap<u32, ProcessId>,
    /// The process for rows that name neither theirs nor a known thread.
    fallback: Option<ProcessId>,
    /// How many GPUs have been described.
    gpus: u64,
    /// How precise the timestamps of the current table are.
    precision: Precision,
}

impl Reader<'_> {
    fn read(&mut self, path: &Path, options: ImportOptions) -> Result<()> {
        let Some((table, mut rows)) = open(path)? else {
            return Ok(());
        };
        let first_row = rows.line + 1;
        self.read_rows(table, &mut rows)
            .map_err(|error| error.at(rows.line))?;
        if table == Table::Copies {
            self.builder.part.add_gap(Gap::new("imported_copies_without_sizes",
"rocprofv3's CSV does not have the sizes of copies. Import its JSON or its database for those"));
        }
        let precision = std::mem::take(&mut self.precision);
        if options.trusts_times {
            Ok(())
        } else {
            precision.check().map_err(|error| error.at(first_row))
        }
    }

    fn read_rows(&mut self, table: Table, rows: &mut Rows) -> Result<()> {
        while let Some(cells) = rows.next()? {
            let cells = &Cells {
                columns: &rows.columns,
                cells,
                has_decimal_commas: rows.delimiter != ',',
            };
            match table {
                Table::Agents => self.describe_agent(cells)?,
                Table::Samples => self.sample(cells)?,
                Table::SampleTotals => {
                    let (process, _) = self.owner(cells)?;
                    let losses = PcLosses {
                        invalid: cells.number("invalid_samples")?,
                        dropped: cells.number("dropped_samples")?,
                    };
                    self.builder.part.lose_pc_samples(process, losses);
                }
                _ => {
                    let event = self.event(table, cells)?;
                    if event.end < event.start && !rows.is_terminated {
                        return Err(ImportError::damaged(
                            "the last row is cut: it ends before it starts",
                        ));
                    }
                    self.builder.add(event)?;
                }
            }
        }
        Ok(())
    }

    fn process(&mut self, pid: u32) -> ProcessId {
        *self
            .processes
            .entry(pid)
            .or_insert_with(|| self.builder.add_process(pid, Vec::new()))
    }

    /// The process and the thread of a row. Not all tables have columns for them.
    fn owner(&mut self, cells: &Cells) -> Result<(ProcessId, Option<ThreadId>)> {
        let pid = cells.optional("process_id")?;
        let tid = Some(cells.number_u32("thread_id")?).filter(|tid| *tid != 0);
        let of_thread = tid.and_then(|tid| self.owners.get(&tid)).copied();
        let process = match (pid, of_thread.or(self.fallback)) {
            (Some(pid), _) => self.process(pid as u32),
            (None, Some(known)) => known,
            (None, None) => {
                let only = self
                    .processes
                    .keys()
                    .next()
                    .copied()
                    .filter(|_| self.processes.len() == 1);
                let process = self.process(only.or(self.pid).or(tid).unwrap_or(1));
                *self.fallback.insert(process)
            }
        };
        self.owners.extend(tid.map(|tid| (tid, process)));
        Ok((process, tid.map(|tid| self.builder.thread(process, tid))))
    }

    fn describe_agent(&mut self, cells: &Cells) -> Result<()> {
        if cells.text("agent_type").eq_ignore_ascii_case("GPU") {
            let [vendor, product, architecture] =
                ["vendor_name", "product_name", "name"].map(|key| cells.text(key));
            let agent = Agent {
                node: cells.number("node_id")?,
                vendor,
                product,
                architecture,
            };
            let device = agent.device(|key| cells.optional(key).ok().flatten());
            self.builder
                .gpus
                .describe(AMONG_GPUS + self.gpus, device.clone());
            self.builder
                .gpus
                .describe(cells.number("logical_node_id|node_id")?, device);
            self.gpus += 1;
        }
        Ok(())
    }

    /// The GPU for a label such as `Agent 4`, or `None` for the host. `is_gpu` says that the agent
    /// is known to be a GPU.
    fn device(&mut self, label: &str, is_gpu: bool) -> Option<DeviceId> {
        let (kind, number) = label.trim().rsplit_once(' ').unwrap_or(("", label));
        let key = number.trim().parse::<u32>().ok().map(u64::from);
        let PartBuilder { gpus, part, .. } = &mut *self.builder;
        match &*kind.to_uppercase() {
            "GPU" => Some(gpus.id(AMONG_GPUS + key?, part)),
            "CPU" => None,
            _ if is_gpu => Some(gpus.id(key?, part)),
            _ => gpus.known(key?, part),
        }
    }

    fn event(&mut self, table: Table, cells: &Cells) -> Result<Event> {
        let times = [
            cells.time("start_timestamp", &mut self.precision)?,
            cells.time("end_timestamp", &mut self.precision)?,
        ];
        let ((process, thread), correlation) =
            (self.owner(cells)?, cells.number("correlation_id")?);
        let event = match table {
            Table::Calls => {
                let main = self.builder.processes[process.index()].pid;
                let owner = thread.unwrap_or_else(|| self.builder.thread(process, main));
                let event = self.builder.span(
                    owner,
                    (category_of(cells.text("domain")), cells.text("function")),
                    times,
                    correlation,
                );
                // A range without a thread may have ended on another one, so it need not nest.
                return Ok(Event {
                    kind: thread.map_or(EventKind::LooseMarker, |_| event.kind),
                    ..event
                });
            }
            Table::Kernels | Table::Counters => self.dispatch(process, times, table, cells)?,
            Table::Copies => {
                let direction = cells.text("direction").to_uppercase();
                let ends = [
                    ("source_agent_id", direction.contains("DEVICE_TO")),
                    ("destination_agent_id", direction.contains("TO_DEVICE")),
                ];
                let ends = ends.map(|(column, is_gpu)| {
                    is_gpu
                        .then(|| self.device(cells.text(column), true))
                        .flatten()
                });
                self.builder
                    .copy(process, times, ends, cells.number_u32("stream_id")?, 0)
            }
            _ => {
                let (is_scratch, operation) = (
                    table == Table::Scratch,
                    cells.text("operation").to_uppercase(),
                );
                let allocation = Allocation {
                    device: self.device(cells.text("agent_id"), is_scratch),
                    address: cells.number("address")?,
                    bytes: cells.number("allocation_size")?,
                    is_release: is_release(&operation),
                };
                let category = allocation_category(is_scratch);
                self.builder
                    .allocation(process, times, category, allocation)
            }
        };
        Ok(Event {
            thread,
            correlation,
            ..event
        })
    }

    /// Makes the event for a kernel. The second name of a column is that of older versions, and of
    /// rocprofiler-compute.
    fn dispatch(
        &mut self,
        process: ProcessId,
        times: [u64; 2],
        table: Table,
        cells: &Cells,
    ) -> Result<Event> {
        let packet = Packet {
            id: cells.number("dispatch_id")?,
            queue: cells.number_u32("queue_id")?,
            scalar_registers: cells.number_u32("sgpr_count|sgpr")?,
            accumulation_registers: cells.number_u32("accum_vgpr_count|accum_vgpr")?,
            ..Packet::default()
        };
        let device = self.device(cells.text("agent_id|gpu_id"), true);
        let dispatch = Dispatch {
            device: device.unwrap_or_else(|| self.builder.gpus.any(&mut self.builder.part)),
            stream: cells.number_u32("stream_id|queue_id")?,
            registers: cells.number_u32("vgpr_count|arch_vgpr")?,
            static_shared_bytes: cells
                .number_u32("lds_block_size|group_segment_size|lds_per_workgroup")?,
            local_bytes_per_thread: cells
                .number_u32("scratch_size|private_segment_size|scratch_per_workitem")?,
            packet: Some(packet),
            ..Dispatch::default()
        };
        let sizes = |[x, y, z]: [&str; 3]| {
            Ok::<_, ImportError>([
                cells.number(x)?,
                cells.optional(y)?.unwrap_or(1),
                cells.optional(z)?.unwrap_or(1),
            ])
        };
        let threads = sizes(["grid_size_x|grid_size", "grid_size_y", "grid_size_z"])?;
        let block = sizes([
            "workgroup_size_x|workgroup_size",
            "workgroup_size_y",
            "workgroup_size_z",
        ])?
        .map(|size| size as u32);
        let mut event = self.builder.dispatch(
            process,
            cells.text("kernel_name"),
            times,
            dispatch.with_sizes(threads, block),
        );
        if table == Table::Counters {
            event.add_counts([(
                cells.text("counter_name").into(),
                cells.real("counter_value")?,
            )]);
        }
        Ok(event)
    }

    fn sample(&mut self, cells: &Cells) -> Result<()> {
        let time = cells.time("sample_timestamp", &mut self.precision)?;
        let comment = cells.text("instruction_comment");
        let instruction = match comment
            .strip_prefix(STRAY_COMMENT)
            .and_then(|digits| digits.trim().parse().ok())
        {
            Some(offset) => Instruction {
                offset,
                ..Instruction::default()
            },
            None => Instruction {
                text: cells.text("instruction").into(),
                source: comment.into(),
                ..Instruction::default()
            },
        };
        let names = ["instruction_type", "stall_reason"].map(|key| cells.text(key));
        let waves = cells.number_u32("wave_count")?;
        let issue = cells
            .optional("wave_issued_instruction")?
            .map(|is_issued| samples::issue(is_issued != 0, names, waves, &mut self.builder.part));
        let (dispatch, correlation) = (
            cells.number("dispatch_id")?,
            cells.number("correlation_id")?,
        );
        let (process, _) = self.owner(cells)?;
        let wave = Wave {
            lanes: cells.number("exec_mask")?,
            ..Wave::default()
        };
        self.builder.add_sample(
            process,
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

//! Reads rocprofv3's tables. Each is known by its columns, in any order.

mod cells;
mod rows;

use std::path::{Path, PathBuf};

use cells::{Cells, Precision};
use kymo_store::*;
use rows::Rows;
use rustc_hash::FxHashMap;

use super::capture::{Capture, category_of};
use super::error::{ImportError, Result};
use super::gpus::Agent;
use super::staging::{Event, Shape};
use super::{ImportOptions, samples};
use kymo_gpu::amd_files::domain::Domain;
use kymo_gpu::amd_files::pc_samples::STRAY_COMMENT;

/// Added to the number in a label such as `GPU 0`, which counts GPUs alone.
const AMONG_GPUS: u64 = 1 << 32;

/// They are read in this order: those that name agents and processes come first.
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

/// The columns that tell each kind, and the others that it must have.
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
    /// If their prefix is that.
    pub pid: Option<u32>,
    pub tables: Vec<(Table, PathBuf)>,
}

fn open(path: &Path) -> Result<Option<(Table, Rows)>> {
    let lacks = |columns: &[String], names: &'static str| {
        names
            .split_whitespace()
            .find(|name| !columns.iter().any(|it| it == name))
    };
    let recognise =
        |columns: &[String]| TABLES.into_iter().find(|it| lacks(columns, it.1).is_none());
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

/// `None` for text of another kind.
pub fn table_of(path: &Path) -> Result<Option<Table>> {
    Ok(open(path)?.map(|it| it.0))
}

/// What stands before rocprofv3's name for a table. It is empty for a name of another form.
pub fn prefix(stem: &str) -> &str {
    let traces = Domain::ALL.map(|it| format!("_{}_trace", it.stem()));
    let others = ["_counter_collection", "_pc_sampling_", "_agent_info"];
    let start = traces
        .iter()
        .map(|it| &**it)
        .chain(others)
        .filter_map(|it| stem.rfind(it))
        .max();
    &stem[..start.unwrap_or(0)]
}

pub fn read(group: &Group, options: ImportOptions, capture: &mut Capture) -> Result<()> {
    capture.samples.are_expected = group.tables.iter().any(|it| it.0 == Table::Samples);
    let (processes, owners, fallback, gpus, precision) = Default::default();
    let mut reader = Reader {
        capture,
        pid: group.pid,
        processes,
        owners,
        fallback,
        gpus,
        precision,
    };
    group
        .tables
        .iter()
        .try_for_each(|(_, path)| reader.read(path, options).map_err(|it| it.within(path)))
}

struct Reader<'a> {
    capture: &'a mut Capture,
    pid: Option<u32>,
    /// By pid, and by tid.
    processes: FxHashMap<u32, ProcessId>,
    owners: FxHashMap<u32, ProcessId>,
    /// For rows that do not name theirs.
    fallback: Option<ProcessId>,
    /// How many have been described.
    gpus: u64,
    /// That of the table being read.
    precision: Precision,
}

impl Reader<'_> {
    fn read(&mut self, path: &Path, options: ImportOptions) -> Result<()> {
        let Some((table, mut rows)) = open(path)? else {
            return Ok(());
        };
        let first_row = rows.line + 1;
        self.read_rows(table, &mut rows)
            .map_err(|it| it.at(rows.line))?;
        if table == Table::Copies {
            self.capture.part.gap("rocprofv3's CSV does not have the sizes of copies. Import its JSON or its database for those".into());
        }
        let precision = std::mem::take(&mut self.precision);
        if options.trusts_times {
            Ok(())
        } else {
            precision.check().map_err(|it| it.at(first_row))
        }
    }

    fn read_rows(&mut self, table: Table, rows: &mut Rows) -> Result<()> {
        while let Some(cells) = rows.next()? {
            let it = &Cells {
                columns: &rows.columns,
                cells,
                has_decimal_commas: rows.delimiter != ',',
            };
            match table {
                Table::Agents => self.describe_agent(it)?,
                Table::Samples => self.sample(it)?,
                Table::SampleTotals => {
                    let (process, _) = self.owner(it)?;
                    let losses = PcLosses {
                        invalid: it.long("invalid_samples")?,
                        dropped: it.long("dropped_samples")?,
                    };
                    self.capture.part.lose_pc_samples(process, losses);
                }
                _ => {
                    let event = self.event(table, it)?;
                    if event.end < event.start && !rows.is_terminated {
                        return Err(ImportError::damaged(
                            "the last row is cut: it ends before it starts",
                        ));
                    }
                    self.capture.add(event)?;
                }
            }
        }
        Ok(())
    }

    fn process(&mut self, pid: u32) -> ProcessId {
        *self
            .processes
            .entry(pid)
            .or_insert_with(|| self.capture.add_process(pid, Vec::new()))
    }

    fn owner(&mut self, it: &Cells) -> Result<(ProcessId, Option<ThreadId>)> {
        let (pid, tid) = (
            it.optional("process_id")?,
            Some(it.word("thread_id")?).filter(|it| *it != 0),
        );
        let process = match (
            pid,
            tid.and_then(|it| self.owners.get(&it))
                .copied()
                .or(self.fallback),
        ) {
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
        self.owners.extend(tid.map(|it| (it, process)));
        Ok((process, tid.map(|it| self.capture.thread(process, it))))
    }

    fn describe_agent(&mut self, it: &Cells) -> Result<()> {
        if it.text("agent_type").eq_ignore_ascii_case("GPU") {
            let [vendor, product, architecture] =
                ["vendor_name", "product_name", "name"].map(|key| it.text(key));
            let agent = Agent {
                node: it.long("node_id")?,
                vendor,
                product,
                architecture,
            };
            let device = agent.device(|key| it.optional(key).ok().flatten());
            self.capture
                .gpus
                .describe(AMONG_GPUS + self.gpus, device.clone());
            self.capture
                .gpus
                .describe(it.long("logical_node_id|node_id")?, device);
            self.gpus += 1;
        }
        Ok(())
    }

    /// From a label such as `Agent 4`. `is_gpu` says that it must be one; else `None` is the host.
    fn device(&mut self, label: &str, is_gpu: bool) -> Option<DeviceId> {
        let (kind, number) = label.trim().rsplit_once(' ').unwrap_or(("", label));
        let (key, Capture { gpus, part, .. }) = (
            number.trim().parse::<u32>().ok().map(u64::from),
            &mut *self.capture,
        );
        match &*kind.to_uppercase() {
            "GPU" => Some(gpus.id(AMONG_GPUS + key?, part)),
            "CPU" => None,
            _ if is_gpu => Some(gpus.id(key?, part)),
            _ => gpus.known(key?, part),
        }
    }

    fn event(&mut self, table: Table, it: &Cells) -> Result<Event> {
        let times = [
            it.time("start_timestamp", &mut self.precision)?,
            it.time("end_timestamp", &mut self.precision)?,
        ];
        let ((process, thread), correlation) = (self.owner(it)?, it.long("correlation_id")?);
        let event = match table {
            Table::Calls => {
                let main = self.capture.processes[process.index()].pid;
                let owner = thread.unwrap_or_else(|| self.capture.thread(process, main));
                let event = self.capture.span(
                    owner,
                    (category_of(it.text("domain")), it.text("function")),
                    times,
                    correlation,
                );
                // A range that may end on another thread has none.
                return Ok(Event {
                    shape: thread.map_or(Shape::Loose, |_| event.shape),
                    ..event
                });
            }
            Table::Kernels | Table::Counters => self.dispatch(process, times, table, it)?,
            Table::Copies => {
                let direction = it.text("direction").to_uppercase();
                let ends = [
                    ("source_agent_id", direction.contains("DEVICE_TO")),
                    ("destination_agent_id", direction.contains("TO_DEVICE")),
                ];
                let ends = ends.map(|(column, is_gpu)| {
                    is_gpu.then(|| self.device(it.text(column), true)).flatten()
                });
                self.capture
                    .copy(process, times, ends, it.word("stream_id")?, 0)
            }
            _ => {
                let (is_scratch, operation) =
                    (table == Table::Scratch, it.text("operation").to_uppercase());
                let allocation = Allocation {
                    device: self.device(it.text("agent_id"), is_scratch),
                    address: it.long("address")?,
                    bytes: it.long("allocation_size")?,
                    is_release: operation.ends_with("_FREE") || operation.ends_with("_RECLAIM"),
                };
                let category = if is_scratch {
                    Category::RocmScratchMemory
                } else {
                    Category::RocmMemoryAllocation
                };
                self.capture
                    .allocation(process, times, category, allocation)
            }
        };
        Ok(Event {
            thread,
            correlation,
            ..event
        })
    }

    /// The second names are those of older versions, and of rocprofiler-compute.
    fn dispatch(
        &mut self,
        process: ProcessId,
        times: [u64; 2],
        table: Table,
        it: &Cells,
    ) -> Result<Event> {
        let packet = Packet {
            id: it.long("dispatch_id")?,
            queue: it.word("queue_id")?,
            scalar_registers: it.word("sgpr_count|sgpr")?,
            accumulation_registers: it.word("accum_vgpr_count|accum_vgpr")?,
            ..Packet::default()
        };
        let device = self.device(it.text("agent_id|gpu_id"), true);
        let dispatch = Dispatch {
            device: device.unwrap_or_else(|| self.capture.gpus.any(&mut self.capture.part)),
            stream: it.word("stream_id|queue_id")?,
            registers: it.word("vgpr_count|arch_vgpr")?,
            static_shared_bytes: it.word("lds_block_size|group_segment_size|lds_per_workgroup")?,
            local_bytes_per_thread: it
                .word("scratch_size|private_segment_size|scratch_per_workitem")?,
            packet: Some(packet),
            ..Dispatch::default()
        };
        let sizes = |[x, y, z]: [&str; 3]| {
            Ok::<_, ImportError>([
                it.long(x)?,
                it.optional(y)?.unwrap_or(1),
                it.optional(z)?.unwrap_or(1),
            ])
        };
        let threads = sizes(["grid_size_x|grid_size", "grid_size_y", "grid_size_z"])?;
        let block = sizes([
            "workgroup_size_x|workgroup_size",
            "workgroup_size_y",
            "workgroup_size_z",
        ])?
        .map(|it| it as u32);
        let mut event = self.capture.dispatch(
            process,
            it.text("kernel_name"),
            times,
            dispatch.with_sizes(threads, block),
        );
        if table == Table::Counters {
            event.add_counts([(it.text("counter_name").into(), it.real("counter_value")?)]);
        }
        Ok(event)
    }

    fn sample(&mut self, it: &Cells) -> Result<()> {
        let (time, comment) = (
            it.time("sample_timestamp", &mut self.precision)?,
            it.text("instruction_comment"),
        );
        let instruction = match comment
            .strip_prefix(STRAY_COMMENT)
            .and_then(|it| it.trim().parse().ok())
        {
            Some(offset) => Instruction {
                offset,
                ..Instruction::default()
            },
            None => Instruction {
                text: it.text("instruction").into(),
                source: comment.into(),
                ..Instruction::default()
            },
        };
        let (names, waves) = (
            ["instruction_type", "stall_reason"].map(|key| it.text(key)),
            it.word("wave_count")?,
        );
        let issue = it
            .optional("wave_issued_instruction")?
            .map(|it| samples::issue(it != 0, names, waves, &mut self.capture.part));
        let (dispatch, correlation) = (it.long("dispatch_id")?, it.long("correlation_id")?);
        let ((process, _), wave) = (
            self.owner(it)?,
            Wave {
                lanes: it.long("exec_mask")?,
                ..Wave::default()
            },
        );
        self.capture.add_sample(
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

//! Imports AMD's rocpd databases. It reads the tables themselves, as the views drop rows whose
//! references lead nowhere.

mod tables;

use std::path::Path;

use kymo_store::{
    Allocation, Category, CodeObject, Counter, DeviceId, Dispatch, Owner, Packet, ProcessId,
    RangePath, ThreadId,
};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, OpenFlags};
use rustc_hash::FxHashMap;
use serde_json::Value;
use tables::{EVENT, EVENT_COLUMNS, Row, Tables};

use crate::error::{ImportError, Result};
use crate::gpus::{Agent, amd_host};
use crate::part_builder::{PartBuilder, category_of};
use crate::parts::Parts;
use crate::staging::{Event, EventKind};

/// The bits of a `stack_id` that are the correlation id. Kymo's exports keep the process in the
/// bits above.
const CORRELATION_BITS: u64 = (1 << 40) - 1;

fn open(path: &Path) -> Result<Connection> {
    let path = path.canonicalize()?;
    for suffix in ["-wal", "-journal"] {
        let mut journal = path.clone().into_os_string();
        journal.push(suffix);
        if Path::new(&journal)
            .metadata()
            .is_ok_and(|metadata| metadata.len() > 0)
        {
            return Err(ImportError::new(format!(
                "it is unfinished, as its {suffix} file shows. Wait for its writer, or run \
                 `sqlite3 COPY VACUUM` on a copy of both"
            )));
        }
    }
    // `immutable` keeps SQLite from making lock files beside it.
    let uri = format!(
        "file:{}?immutable=1",
        percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC)
    );
    let connection = Connection::open_with_flags(
        uri,
        OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI,
    )?;
    connection.execute_batch("PRAGMA trusted_schema = OFF")?;
    kymo_query::sqlite::check_schema(&connection)?;
    Ok(connection)
}

/// The suffix of each set of tables in the database.
fn suffixes(connection: &Connection) -> Result<Vec<String>> {
    let sql = "SELECT substr(name, 19) FROM sqlite_master WHERE type = 'table' AND name GLOB 'rocpd_info_process*'";
    Ok(connection
        .prepare(sql)?
        .query_map([], |row| row.get(0))?
        .collect::<rusqlite::Result<_>>()?)
}

pub fn is_rocpd(path: &Path) -> Result<bool> {
    Ok(!suffixes(&open(path)?)?.is_empty())
}

/// Adds a part for each recording and host in the database.
pub fn read(path: &Path, parts: &mut Parts) -> Result<()> {
    let connection = open(path)?;
    for suffix in suffixes(&connection)? {
        let mut tables = Tables {
            connection: &connection,
            suffix,
            guid: String::new(),
            node: 0,
        };
        let mut nodes = Vec::new();
        tables.each(
            "SELECT value FROM [metadata] WHERE tag = 'schema_version'",
            |row| match row.text("value") {
                version if version.split('.').next() == Some("3") => Ok(()),
                version => Err(ImportError::new(format!(
                    "it has rocpd schema {version:?}, and Kymo reads 3. Convert it with `rocpd \
                 convert -f csv`, and import that"
                ))),
            },
        )?;
        let sql = "SELECT DISTINCT P.guid AS own, P.nid, N.* FROM [info_process] P LEFT JOIN [info_node] N ON (N.id, N.guid) = (P.nid, P.guid)";
        tables.each(sql, |row| {
            let host = amd_host(|key| row.text(key));
            nodes.push((row.text("own"), row.number("nid") as i64, host));
            Ok(())
        })?;
        for (guid, node, host) in nodes {
            (tables.guid, tables.node) = (guid, node);
            parts.add(host, |builder| {
                Reader {
                    builder,
                    processes: FxHashMap::default(),
                    threads: FxHashMap::default(),
                }
                .read(&tables)
            })?;
        }
    }
    Ok(())
}

/// The state of one recording. Its maps have the ids of the database's rows as their keys.
struct Reader<'a> {
    builder: &'a mut PartBuilder,
    processes: FxHashMap<u64, ProcessId>,
    threads: FxHashMap<u64, ThreadId>,
}

impl Reader<'_> {
    fn read(mut self, tables: &Tables) -> Result<()> {
        self.read_definitions(tables)?;
        tables.work(
            "region",
            [
                ", S.string AS name",
                "LEFT JOIN {string} S ON S.id = R.name_id",
            ],
            |row| self.span(row),
        )?;
        let columns = ", IFNULL(NULLIF(K.display_name, ''), K.kernel_name) AS name, K.code_object_id, K.sgpr_count, K.arch_vgpr_count,
            K.accum_vgpr_count, K.group_segment_size AS static_size, Q.name AS queue, G.string AS region, V.name AS counter, V.value";
        let joins = "LEFT JOIN {info_kernel_symbol} K ON K.id = R.kernel_id LEFT JOIN {info_queue} Q ON Q.id = R.queue_id
            LEFT JOIN {string} G ON G.id = R.region_name_id
            LEFT JOIN (SELECT event_id, name, TOTAL(value) AS value FROM {pmc_event} JOIN {info_pmc} P ON P.id = pmc_id
                GROUP BY event_id, name) V ON V.event_id = R.event_id";
        tables.work("kernel_dispatch", [columns, joins], |row| {
            self.dispatch(row)
        })?;
        tables.work(
            "memory_copy",
            [
                ", G.string AS region",
                "LEFT JOIN {string} G ON G.id = R.region_name_id",
            ],
            |row| self.copy(row),
        )?;
        tables.work("memory_allocate", ["", ""], |row| self.allocation(row))?;
        let instants = format!(
            "SELECT {EVENT_COLUMNS}, R.id, T.pid, T.tid, S.string AS name, R.timestamp AS start, R.timestamp AS end
             FROM {{sample}} R JOIN {{track}} T ON T.id = R.track_id LEFT JOIN {{string}} S ON S.id = T.name_id {EVENT}
             WHERE T.nid = ?2 AND IFNULL(R.event_id, -1) NOT IN (SELECT IFNULL(event_id, -2) FROM {{pmc_event}})"
        );
        tables.each(&instants, |row| self.span(row))?;
        // The metrics of one poll share an event, and with it a time.
        let readings = "SELECT P.*, V.value, T.tid, R.time, C.string AS category FROM {pmc_event} V JOIN {info_pmc} P ON P.id = V.pmc_id
            JOIN (SELECT event_id, track_id, MIN(timestamp) AS time FROM {sample} GROUP BY event_id) R ON R.event_id = V.event_id
            LEFT JOIN {track} T ON T.id = R.track_id LEFT JOIN {event} E ON E.id = V.event_id
            LEFT JOIN {string} C ON C.id = E.category_id WHERE P.nid = ?2";
        tables.each(readings, |row| self.reading(row))
    }

    fn read_definitions(&mut self, tables: &Tables) -> Result<()> {
        let mut each = |table: &str, take: fn(&mut Self, &Row)| {
            tables.each(
                &format!("SELECT * FROM {{{table}}} WHERE nid = ?2"),
                |row| {
                    take(self, row);
                    Ok(())
                },
            )
        };
        each("info_process", |reader, row| {
            let command = row.text("command");
            let words = command
                .split(' ')
                .filter(|_| !command.is_empty())
                .map(Into::into)
                .collect();
            let id = reader.builder.add_process(row.number_u32("pid"), words);
            let notes = row.json::<Value>("extdata");
            reader.builder.lasts(id, [row.id("start"), row.id("end")]);
            let number = |key| notes[key].as_i64().map(|number| number as i32);
            let process = &mut reader.builder.processes[id.index()];
            process.parent_pid = row.number_u32("ppid");
            process.rank = number("rank").map(|rank| rank as u32);
            process.exit_code = number("exit_code");
            process.signal = number("signal");
            reader.processes.insert(row.number("id"), id);
        })?;
        each("info_thread", |reader, row| {
            let process = reader.process(row);
            let id = reader.builder.thread(process, row.number_u32("tid"));
            reader.builder.threads[id.index()].name = row.text("name");
            reader.threads.insert(row.number("id"), id);
        })?;
        each("info_agent", |reader, row| {
            let [vendor, product, architecture] =
                ["vendor_name", "product_name", "name"].map(|key| row.text(key));
            let notes = row.json::<Value>("extdata");
            let agent = Agent {
                node: row.number("absolute_index"),
                vendor: &vendor,
                product: &product,
                architecture: &architecture,
            };
            if row.text("type") == "GPU" {
                reader
                    .builder
                    .gpus
                    .describe(row.number("id"), agent.device(|key| notes[key].as_u64()));
            }
        })?;
        each("info_stream", |reader, row| {
            let (process, id, name) = (reader.process(row), row.number_u32("id"), row.text("name"));
            if !name.is_empty() && name != format!("Stream {id}") {
                reader.builder.part.name_stream(process, id, name);
            }
        })?;
        each("info_code_object", |reader, row| {
            let [load_base, load_size, delta] =
                ["load_base", "load_size", "load_delta"].map(|key| row.number(key));
            let process = reader.process(row);
            if let Some(device) = reader.gpu(row, "agent_id").filter(|_| load_size > 0) {
                let object = CodeObject {
                    device,
                    uri: row.text("uri"),
                    load_base,
                    load_size,
                    load_delta: delta as i64,
                };
                reader
                    .builder
                    .part
                    .code_object(process, row.number("id"), object);
            }
        })
    }

    /// The process of a row. One that has no row of its own is defined here, with the id as its
    /// pid, as rocprofv3 uses pids as ids.
    fn process(&mut self, row: &Row) -> ProcessId {
        *self
            .processes
            .entry(row.number("pid"))
            .or_insert_with(|| self.builder.add_process(row.number_u32("pid"), Vec::new()))
    }

    /// The GPU that a column refers to, or `None` for the host.
    fn gpu(&mut self, row: &Row, column: &str) -> Option<DeviceId> {
        self.builder
            .gpus
            .known(row.id(column)?, &mut self.builder.part)
    }

    fn thread(&mut self, row: &Row) -> Option<ThreadId> {
        let (process, tid) = (self.process(row), row.id("tid")?);
        Some(
            self.threads
                .get(&tid)
                .copied()
                .unwrap_or_else(|| self.builder.thread(process, tid as u32)),
        )
    }

    fn span(&mut self, row: &Row) -> Result<()> {
        let word = row.text("category");
        let operation = row.text("name");
        let notes = row.json::<Value>("notes");
        let Some(thread) = self.thread(row).filter(|_| !word.ends_with("_sampling")) else {
            self.builder
                .leave_out("sample(s) of call stacks, or of no thread");
            return Ok(());
        };
        let name = (
            category_of(&word),
            notes["message"].as_str().unwrap_or(&operation),
        );
        let mut event = self.builder.span(
            thread,
            name,
            row.times()?,
            row.number("stack_id") & CORRELATION_BITS,
        );
        if operation == "roctxProcessRangeA" {
            event.kind = EventKind::LooseMarker;
        }
        self.builder.add(Event {
            arguments: row.json("arguments"),
            ..event
        })
    }

    /// Adds GPU work, with the thread, the range and the arguments that its row has.
    fn add_work(&mut self, row: &Row, event: Event) -> Result<()> {
        let (region, part) = (row.text("region"), &mut self.builder.part);
        let name = (!region.is_empty()).then(|| part.name(Category::Roctx, &region));
        let range = name.map(|name| part.range(RangePath { parent: None, name }));
        let (thread, correlation) = (self.thread(row), row.number("stack_id") & CORRELATION_BITS);
        self.builder.add(Event {
            thread,
            correlation,
            range,
            arguments: row.json("arguments"),
            ..event
        })
    }

    fn dispatch(&mut self, row: &Row) -> Result<()> {
        let queue = row
            .text("queue")
            .strip_prefix("Queue ")
            .and_then(|number| number.parse().ok());
        let packet = Packet {
            id: row.number("dispatch_id"),
            queue: queue.unwrap_or(row.number_u32("queue_id")),
            code_object: row.number_u32("code_object_id"),
            scalar_registers: row.number_u32("sgpr_count"),
            accumulation_registers: row.number_u32("accum_vgpr_count"),
            ..Packet::default()
        };
        let dispatch = Dispatch {
            device: self
                .builder
                .gpus
                .id(row.number("agent_id"), &mut self.builder.part),
            stream: row.number_u32("stream_id"),
            registers: row.number_u32("arch_vgpr_count"),
            static_shared_bytes: row.number_u32("static_size"),
            dynamic_shared_bytes: row
                .number_u32("group_segment_size")
                .saturating_sub(row.number_u32("static_size")),
            local_bytes_per_thread: row.number_u32("private_segment_size"),
            packet: Some(packet),
            ..Dispatch::default()
        };
        let threads = ["grid_size_x", "grid_size_y", "grid_size_z"].map(|key| row.number(key));
        let block = ["workgroup_size_x", "workgroup_size_y", "workgroup_size_z"]
            .map(|key| row.number_u32(key));
        let process = self.process(row);
        let mut event = self.builder.dispatch(
            process,
            &row.text("name"),
            row.times()?,
            dispatch.with_sizes(threads, block),
        );
        event.add_counts(row.real("value").map(|value| (row.text("counter"), value)));
        self.add_work(row, event)
    }

    fn copy(&mut self, row: &Row) -> Result<()> {
        let process = self.process(row);
        let ends = ["src_agent_id", "dst_agent_id"].map(|key| self.gpu(row, key));
        let event = self.builder.copy(
            process,
            row.times()?,
            ends,
            row.number_u32("stream_id"),
            row.number("size"),
        );
        self.add_work(row, event)
    }

    fn allocation(&mut self, row: &Row) -> Result<()> {
        let (process, device) = (self.process(row), self.gpu(row, "agent_id"));
        let is_release = ["FREE", "RECLAIM"].contains(&&*row.text("type"));
        let category = match category_of(&row.text("category")) {
            _ if row.text("level") == "SCRATCH" => Category::RocmScratchMemory,
            category if Category::ALLOCATIONS.contains(&category) => category,
            _ => Category::RocmMemoryAllocation,
        };
        let allocation = Allocation {
            device,
            address: row.number("address"),
            bytes: row.number("size"),
            is_release,
        };
        let event = self
            .builder
            .allocation(process, row.times()?, category, allocation);
        self.add_work(row, event)
    }

    fn reading(&mut self, row: &Row) -> Result<()> {
        let (process, name, unit) = (self.process(row), row.text("name"), row.text("units"));
        let converted = kymo_gpu::amd_files::device_metrics::run_unit(&name, &unit);
        let (unit, scale) = (converted.name, converted.factor);
        let owner = self
            .gpu(row, "agent_id")
            .map(Owner::Device)
            .or_else(|| self.thread(row).map(Owner::Thread));
        let counter = Counter {
            name,
            unit: unit.into(),
            category: row.text("category"),
            is_total: false,
        };
        let value = row.real("value").unwrap_or(0.0) * scale;
        self.builder.add_reading(
            process,
            row.number("time"),
            (&counter, owner.unwrap_or(Owner::Process(process))),
            value,
        )
    }
}

//! Reads rocpd databases. It reads the tables themselves, as the views drop rows with loose ends.

use std::path::Path;

use kymo_store::*;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use rustc_hash::FxHashMap;
use serde_json::Value;

use super::capture::{Capture, category_of};
use super::error::{ImportError, Result};
use super::gpus::Agent;
use super::staging::{Event, Shape};
use crate::parts::Parts;

/// Kymo's exports keep the process in the bits above.
const CORRELATION_BITS: u64 = (1 << 40) - 1;
/// With `R` as the table of work, these give its event, and that event's category and arguments.
const EVENT: &str = "LEFT JOIN {event} E ON E.id = R.event_id LEFT JOIN {string} C ON C.id = E.category_id
    LEFT JOIN (SELECT event_id, json_group_array(json_array(type, name, IFNULL(value, '') || '') ORDER BY position) AS list
        FROM {arg} GROUP BY event_id) A ON A.event_id = R.event_id";
const EVENT_COLUMNS: &str =
    "E.stack_id, E.extdata AS notes, C.string AS category, A.list AS arguments";

fn open(path: &Path) -> Result<Connection> {
    let path = path.canonicalize()?;
    for suffix in ["-wal", "-journal"] {
        let mut journal = path.clone().into_os_string();
        journal.push(suffix);
        if Path::new(&journal).metadata().is_ok_and(|it| it.len() > 0) {
            return Err(ImportError::new(format!(
                "it is unfinished, as its {suffix} file shows. Wait for its writer, or run `sqlite3 COPY VACUUM` on a copy of both"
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
    crate::sqlite::check_schema(&connection)?;
    Ok(connection)
}

/// What follows the names of each set of tables.
fn suffixes(connection: &Connection) -> Result<Vec<String>> {
    let sql = "SELECT substr(name, 19) FROM sqlite_master WHERE type = 'table' AND name GLOB 'rocpd_info_process*'";
    Ok(connection
        .prepare(sql)?
        .query_map([], |it| it.get(0))?
        .collect::<rusqlite::Result<_>>()?)
}

pub fn is_rocpd(path: &Path) -> Result<bool> {
    Ok(!suffixes(&open(path)?)?.is_empty())
}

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
        tables.each("SELECT value FROM [metadata] WHERE tag = 'schema_version'", |it| match it.text("value") {
            version if version.split('.').next() == Some("3") => Ok(()),
            version => Err(ImportError::new(format!(
                "it has rocpd schema {version:?}, and Kymo reads 3. Convert it with `rocpd convert -f csv`, and import that"
            ))),
        })?;
        let sql = "SELECT DISTINCT P.guid AS own, P.nid, N.* FROM [info_process] P LEFT JOIN [info_node] N ON (N.id, N.guid) = (P.nid, P.guid)";
        tables.each(sql, |it| {
            let [
                name,
                machine_id,
                kernel_release,
                kernel_version,
                architecture,
            ] = [
                "hostname",
                "machine_id",
                "release",
                "version",
                "hardware_name",
            ]
            .map(|key| it.text(key));
            let host = Host {
                name,
                machine_id,
                kernel_release,
                kernel_version,
                architecture,
                clock: String::new(),
            };
            nodes.push((it.text("own"), it.long("nid") as i64, host));
            Ok(())
        })?;
        for (guid, node, host) in nodes {
            (tables.guid, tables.node) = (guid, node);
            parts.add(host, |capture| {
                Reader {
                    capture,
                    processes: FxHashMap::default(),
                    threads: FxHashMap::default(),
                }
                .read(&tables)
            })?;
        }
    }
    Ok(())
}

/// The rows of one recording on one node.
struct Tables<'a> {
    connection: &'a Connection,
    suffix: String,
    guid: String,
    node: i64,
}

impl Tables<'_> {
    /// In `sql`, `[name]` is a whole table, and `{name}` its rows of this recording. `?2` is the node.
    fn each(&self, sql: &str, mut take: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        let mut pieces = sql.split(['{', '[']);
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (name, rest) = piece.split_at(piece.find(['}', ']']).unwrap_or(0));
            let table = format!("rocpd_{name}{}", self.suffix);
            // A view of that name could run for ever.
            if !self.connection.table_exists(None, &*table)? {
                return Err(ImportError::damaged(format_args!(
                    "it lacks the table {table}"
                )));
            }
            let table = crate::sqlite::identifier(&table);
            text += &if rest.starts_with(']') {
                table
            } else {
                format!("(SELECT * FROM {table} WHERE guid = ?1)")
            };
            text += &rest[1..];
        }
        let mut query = self.connection.prepare(&text)?;
        // The first of a name wins.
        let columns = query
            .column_names()
            .map(String::from)
            .enumerate()
            .rev()
            .map(|(index, name)| (name, index))
            .collect();
        let values: [&dyn rusqlite::ToSql; 2] = [&self.guid, &self.node];
        let wanted = query.parameter_count();
        let mut rows = query.query(&values[..wanted])?;
        while let Some(row) = rows.next()? {
            take(&Row {
                row,
                columns: &columns,
            })?;
        }
        Ok(())
    }

    /// The rows of a table of work, with their events, and with `columns` from `joins`.
    fn work(
        &self,
        table: &str,
        [columns, joins]: [&str; 2],
        take: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        self.each(&format!("SELECT {EVENT_COLUMNS}, R.* {columns} FROM {{{table}}} R {EVENT} {joins} WHERE R.nid = ?2"), take)
    }
}

/// What is null or absent reads as nothing.
struct Row<'a> {
    row: &'a rusqlite::Row<'a>,
    columns: &'a FxHashMap<String, usize>,
}

impl Row<'_> {
    fn cell(&self, name: &str) -> ValueRef<'_> {
        self.columns
            .get(name)
            .map_or(ValueRef::Null, |it| self.row.get_ref_unwrap(*it))
    }

    fn id(&self, name: &str) -> Option<u64> {
        self.cell(name).as_i64().ok().map(|it| it as u64)
    }

    fn long(&self, name: &str) -> u64 {
        self.id(name).unwrap_or(0)
    }

    fn word(&self, name: &str) -> u32 {
        self.long(name) as u32
    }

    fn real(&self, name: &str) -> Option<f64> {
        self.cell(name)
            .as_f64()
            .ok()
            .or(self.id(name).map(|it| it as i64 as f64))
    }

    fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(self.cell(name).as_bytes().unwrap_or_default()).into()
    }

    fn json<T: serde::de::DeserializeOwned + Default>(&self, name: &str) -> T {
        serde_json::from_str(&self.text(name)).unwrap_or_default()
    }

    fn times(&self) -> Result<[u64; 2]> {
        let times = self.id("start").zip(self.id("end")).map(Into::into);
        times.ok_or_else(|| {
            ImportError::damaged(format_args!(
                "the times in row {} of a table are not whole numbers",
                self.long("id")
            ))
        })
    }
}

/// The maps are by the ids of rows.
struct Reader<'a> {
    capture: &'a mut Capture,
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
            |it| self.span(it),
        )?;
        let columns = ", IFNULL(NULLIF(K.display_name, ''), K.kernel_name) AS name, K.code_object_id, K.sgpr_count, K.arch_vgpr_count,
            K.accum_vgpr_count, K.group_segment_size AS static_size, Q.name AS queue, G.string AS region, V.name AS counter, V.value";
        let joins = "LEFT JOIN {info_kernel_symbol} K ON K.id = R.kernel_id LEFT JOIN {info_queue} Q ON Q.id = R.queue_id
            LEFT JOIN {string} G ON G.id = R.region_name_id
            LEFT JOIN (SELECT event_id, name, TOTAL(value) AS value FROM {pmc_event} JOIN {info_pmc} P ON P.id = pmc_id
                GROUP BY event_id, name) V ON V.event_id = R.event_id";
        tables.work("kernel_dispatch", [columns, joins], |it| self.dispatch(it))?;
        tables.work(
            "memory_copy",
            [
                ", G.string AS region",
                "LEFT JOIN {string} G ON G.id = R.region_name_id",
            ],
            |it| self.copy(it),
        )?;
        tables.work("memory_allocate", ["", ""], |it| self.allocation(it))?;
        let instants = format!(
            "SELECT {EVENT_COLUMNS}, R.id, T.pid, T.tid, S.string AS name, R.timestamp AS start, R.timestamp AS end
             FROM {{sample}} R JOIN {{track}} T ON T.id = R.track_id LEFT JOIN {{string}} S ON S.id = T.name_id {EVENT}
             WHERE T.nid = ?2 AND IFNULL(R.event_id, -1) NOT IN (SELECT IFNULL(event_id, -2) FROM {{pmc_event}})"
        );
        tables.each(&instants, |it| self.span(it))?;
        // The metrics of one poll share an event, and with it a time.
        let readings = "SELECT P.*, V.value, T.tid, R.time, C.string AS category FROM {pmc_event} V JOIN {info_pmc} P ON P.id = V.pmc_id
            JOIN (SELECT event_id, track_id, MIN(timestamp) AS time FROM {sample} GROUP BY event_id) R ON R.event_id = V.event_id
            LEFT JOIN {track} T ON T.id = R.track_id LEFT JOIN {event} E ON E.id = V.event_id
            LEFT JOIN {string} C ON C.id = E.category_id WHERE P.nid = ?2";
        tables.each(readings, |it| self.reading(it))
    }

    fn read_definitions(&mut self, tables: &Tables) -> Result<()> {
        let mut each = |table: &str, take: fn(&mut Self, &Row)| {
            tables.each(&format!("SELECT * FROM {{{table}}} WHERE nid = ?2"), |it| {
                take(self, it);
                Ok(())
            })
        };
        each("info_process", |own, it| {
            let command = it.text("command");
            let words = command
                .split(' ')
                .filter(|_| !command.is_empty())
                .map(Into::into)
                .collect();
            let (id, notes) = (
                own.capture.add_process(it.word("pid"), words),
                it.json::<Value>("extdata"),
            );
            own.capture.lasts(id, [it.id("start"), it.id("end")]);
            let (process, number) = (&mut own.capture.processes[id.index()], |key| {
                notes[key].as_i64().map(|it| it as i32)
            });
            (process.parent_pid, process.rank) =
                (it.word("ppid"), number("rank").map(|it| it as u32));
            (process.exit_code, process.signal) = (number("exit_code"), number("signal"));
            own.processes.insert(it.long("id"), id);
        })?;
        each("info_thread", |own, it| {
            let process = own.process(it);
            let id = own.capture.thread(process, it.word("tid"));
            own.capture.threads[id.index()].name = it.text("name");
            own.threads.insert(it.long("id"), id);
        })?;
        each("info_agent", |own, it| {
            let ([vendor, product, architecture], notes) = (
                ["vendor_name", "product_name", "name"].map(|key| it.text(key)),
                it.json::<Value>("extdata"),
            );
            let agent = Agent {
                node: it.long("absolute_index"),
                vendor: &vendor,
                product: &product,
                architecture: &architecture,
            };
            if it.text("type") == "GPU" {
                own.capture
                    .gpus
                    .describe(it.long("id"), agent.device(|key| notes[key].as_u64()));
            }
        })?;
        each("info_stream", |own, it| {
            let (process, id, name) = (own.process(it), it.word("id"), it.text("name"));
            if !name.is_empty() && name != format!("Stream {id}") {
                own.capture.part.name_stream(process, id, name);
            }
        })?;
        each("info_code_object", |own, it| {
            let ([load_base, load_size, delta], process) = (
                ["load_base", "load_size", "load_delta"].map(|key| it.long(key)),
                own.process(it),
            );
            if let Some(device) = own.gpu(it, "agent_id").filter(|_| load_size > 0) {
                let object = CodeObject {
                    device,
                    uri: it.text("uri"),
                    load_base,
                    load_size,
                    load_delta: delta as i64,
                };
                own.capture.part.code_object(process, it.long("id"), object);
            }
        })
    }

    /// rocprofv3's ids of rows are the system's, which serves where the row is missing.
    fn process(&mut self, it: &Row) -> ProcessId {
        *self
            .processes
            .entry(it.long("pid"))
            .or_insert_with(|| self.capture.add_process(it.word("pid"), Vec::new()))
    }

    /// `None` for the host.
    fn gpu(&mut self, it: &Row, column: &str) -> Option<DeviceId> {
        self.capture
            .gpus
            .known(it.id(column)?, &mut self.capture.part)
    }

    fn thread(&mut self, it: &Row) -> Option<ThreadId> {
        let (process, tid) = (self.process(it), it.id("tid")?);
        Some(
            self.threads
                .get(&tid)
                .copied()
                .unwrap_or_else(|| self.capture.thread(process, tid as u32)),
        )
    }

    fn span(&mut self, it: &Row) -> Result<()> {
        let (word, operation, notes) = (
            it.text("category"),
            it.text("name"),
            it.json::<Value>("notes"),
        );
        let Some(thread) = self.thread(it).filter(|_| !word.ends_with("_sampling")) else {
            self.capture
                .leave_out("sample(s) of call stacks, or of no thread");
            return Ok(());
        };
        let name = (
            category_of(&word),
            notes["message"].as_str().unwrap_or(&operation),
        );
        let mut event = self.capture.span(
            thread,
            name,
            it.times()?,
            it.long("stack_id") & CORRELATION_BITS,
        );
        if operation == "roctxProcessRangeA" {
            event.shape = Shape::Loose;
        }
        self.capture.add(Event {
            arguments: it.json("arguments"),
            ..event
        })
    }

    fn add_work(&mut self, it: &Row, event: Event) -> Result<()> {
        let (region, part) = (it.text("region"), &mut self.capture.part);
        let name = (!region.is_empty()).then(|| part.name(Category::Roctx, &region));
        let range = name.map(|name| part.range(RangePath { parent: None, name }));
        let (thread, correlation) = (self.thread(it), it.long("stack_id") & CORRELATION_BITS);
        self.capture.add(Event {
            thread,
            correlation,
            range,
            arguments: it.json("arguments"),
            ..event
        })
    }

    fn dispatch(&mut self, it: &Row) -> Result<()> {
        let queue = it
            .text("queue")
            .strip_prefix("Queue ")
            .and_then(|it| it.parse().ok());
        let packet = Packet {
            id: it.long("dispatch_id"),
            queue: queue.unwrap_or(it.word("queue_id")),
            code_object: it.word("code_object_id"),
            scalar_registers: it.word("sgpr_count"),
            accumulation_registers: it.word("accum_vgpr_count"),
            ..Packet::default()
        };
        let dispatch = Dispatch {
            device: self
                .capture
                .gpus
                .id(it.long("agent_id"), &mut self.capture.part),
            stream: it.word("stream_id"),
            registers: it.word("arch_vgpr_count"),
            static_shared_bytes: it.word("static_size"),
            dynamic_shared_bytes: it
                .word("group_segment_size")
                .saturating_sub(it.word("static_size")),
            local_bytes_per_thread: it.word("private_segment_size"),
            packet: Some(packet),
            ..Dispatch::default()
        };
        let threads = ["grid_size_x", "grid_size_y", "grid_size_z"].map(|key| it.long(key));
        let block =
            ["workgroup_size_x", "workgroup_size_y", "workgroup_size_z"].map(|key| it.word(key));
        let process = self.process(it);
        let mut event = self.capture.dispatch(
            process,
            &it.text("name"),
            it.times()?,
            dispatch.with_sizes(threads, block),
        );
        event.add_counts(it.real("value").map(|value| (it.text("counter"), value)));
        self.add_work(it, event)
    }

    fn copy(&mut self, it: &Row) -> Result<()> {
        let (process, ends) = (
            self.process(it),
            ["src_agent_id", "dst_agent_id"].map(|key| self.gpu(it, key)),
        );
        let event = self.capture.copy(
            process,
            it.times()?,
            ends,
            it.word("stream_id"),
            it.long("size"),
        );
        self.add_work(it, event)
    }

    fn allocation(&mut self, it: &Row) -> Result<()> {
        let (process, device) = (self.process(it), self.gpu(it, "agent_id"));
        let is_release = ["FREE", "RECLAIM"].contains(&&*it.text("type"));
        let category = match category_of(&it.text("category")) {
            _ if it.text("level") == "SCRATCH" => Category::RocmScratchMemory,
            own if Category::ALLOCATIONS.contains(&own) => own,
            _ => Category::RocmMemoryAllocation,
        };
        let allocation = Allocation {
            device,
            address: it.long("address"),
            bytes: it.long("size"),
            is_release,
        };
        let event = self
            .capture
            .allocation(process, it.times()?, category, allocation);
        self.add_work(it, event)
    }

    fn reading(&mut self, it: &Row) -> Result<()> {
        let (process, name, unit) = (self.process(it), it.text("name"), it.text("units"));
        let converted = kymo_gpu::amd_files::device_metrics::run_unit(&name, &unit);
        let (unit, scale) = (converted.name, converted.factor);
        let owner = self
            .gpu(it, "agent_id")
            .map(Owner::Device)
            .or_else(|| self.thread(it).map(Owner::Thread));
        let counter = Counter {
            name,
            unit: unit.into(),
            category: it.text("category"),
            is_total: false,
        };
        let value = it.real("value").unwrap_or(0.0) * scale;
        self.capture.add_reading(
            process,
            it.long("time"),
            (&counter, owner.unwrap_or(Owner::Process(process))),
            value,
        )
    }
}

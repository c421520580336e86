//! The rows that events refer to. Nodes, processes and threads have the run's index plus one as id.

use std::hash::BuildHasher;

use kymo_store::{DeviceId, Dispatch, NameId, Packet, ProcessId, Run};
use rusqlite::{Result, params};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::tables::Tables;

/// Rows that are inserted when first needed.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Agent(Option<DeviceId>),
    CodeObject(DeviceId, u32),
    Kernel(DeviceId, NameId, [u32; 6]),
    Counter(DeviceId, String),
    Queue(DeviceId, u32),
    Stream(DeviceId, u32),
}

pub struct Definitions<'a> {
    run: &'a Run,
    /// The string ids of the run's names, of the categories, and of the empty string.
    pub names: Vec<i64>,
    pub categories: Vec<i64>,
    pub empty: i64,
    /// A thread of each process, for work whose launch is unknown: the views need one.
    pub first_threads: Vec<i64>,
    known: FxHashMap<(ProcessId, Key), i64>,
}

impl<'a> Definitions<'a> {
    pub fn write(run: &'a Run, tables: &Tables) -> Result<Self> {
        let uuid = format!("_{}", tables.guid);
        for (tag, value) in [
            ("schema_version", "3"),
            ("uuid", &uuid),
            ("guid", &tables.guid),
        ] {
            tables.insert("metadata", "tag, value", params![tag, value])?;
        }
        let string = |text| tables.string(text);
        let mut definitions = Self {
            run,
            empty: string("")?,
            categories: run
                .categories()
                .map(|it| string(it.as_str()))
                .collect::<Result<_>>()?,
            names: run
                .names
                .iter()
                .map(|name| string(&name.text))
                .collect::<Result<_>>()?,
            first_threads: vec![0; run.processes.len()],
            known: FxHashMap::default(),
        };
        definitions.write_nodes(tables)?;
        definitions.write_processes(tables)?;
        Ok(definitions)
    }

    fn write_nodes(&self, tables: &Tables) -> Result<()> {
        for (index, host) in self.run.hosts.iter().enumerate() {
            // It must be unique, and containers made from one image share theirs, or have none.
            let is_usable = self.run.hosts[..index]
                .iter()
                .all(|it| it.machine_id != host.machine_id);
            let id = if is_usable && !host.machine_id.is_empty() {
                host.machine_id.clone()
            } else {
                format!("{}-{index}", host.name)
            };
            let hash = (FxBuildHasher.hash_one(&id) >> 1) as i64;
            tables.insert(
                "info_node",
                "hash, machine_id, system_name, hostname, release, version, hardware_name",
                params![
                    hash,
                    id,
                    "Linux",
                    host.name,
                    host.kernel_release,
                    host.kernel_version,
                    host.architecture
                ],
            )?;
        }
        Ok(())
    }

    fn write_processes(&mut self, tables: &Tables) -> Result<()> {
        for (id, it) in (0..).zip(&self.run.processes) {
            let (start, end) = (
                it.start.0 as i64,
                it.end.map(u64::from).map(|end| end as i64),
            );
            let status =
                serde_json::json!({"exit_code": it.exit_code, "signal": it.signal, "rank": it.rank}).to_string();
            tables.insert(
                "info_process",
                "nid, ppid, pid, init, fini, start, end, command, extdata",
                params![
                    self.owner(ProcessId(id))[0],
                    it.parent_pid,
                    it.pid,
                    start,
                    end,
                    start,
                    end,
                    it.command(),
                    status
                ],
            )?;
        }
        for it in &self.run.threads {
            let ([node, owner], process) = (
                self.owner(it.process),
                &self.run.processes[it.process.index()],
            );
            let end = it
                .end
                .map(u64::from)
                .or(process.end.map(u64::from))
                .map(|end| end as i64);
            let id = tables.insert(
                "info_thread",
                "nid, ppid, pid, tid, name, start, end",
                params![
                    node,
                    process.parent_pid,
                    owner,
                    it.tid,
                    it.name,
                    it.start.0 as i64,
                    end
                ],
            )?;
            let first = &mut self.first_threads[it.process.index()];
            *first = if *first == 0 { id } else { *first };
        }
        Ok(())
    }

    /// The `nid` and `pid` columns.
    pub fn owner(&self, process: ProcessId) -> [i64; 2] {
        [
            self.run.processes[process.index()].host as i64 + 1,
            i64::from(process) + 1,
        ]
    }

    fn once(
        &mut self,
        process: ProcessId,
        key: Key,
        insert: impl FnOnce(&mut Self, [i64; 2]) -> Result<i64>,
    ) -> Result<i64> {
        let key = (process, key);
        if let Some(id) = self.known.get(&key) {
            return Ok(*id);
        }
        let id = insert(self, self.owner(process))?;
        self.known.insert(key, id);
        Ok(id)
    }

    /// `None` is the host.
    pub fn agent(
        &mut self,
        process: ProcessId,
        device: Option<DeviceId>,
        tables: &Tables,
    ) -> Result<i64> {
        self.once(process, Key::Agent(device), |it, [node, owner]| {
            let gpu = device.map(|device| &it.run.devices[device.index()]);
            let (kind, name) = gpu.map_or(("CPU", "CPU"), |gpu| ("GPU", &gpu.name));
            let (index, vendor) = (device.map_or(0, |it| it.0 + 1), gpu.map(|gpu| &gpu.vendor));
            let mut extra = serde_json::json!(gpu.map(|gpu| gpu.properties.clone()).unwrap_or_default());
            extra["uuid"] = gpu.map(|gpu| &*gpu.uuid).into();
            let architecture = gpu.map(|gpu| &*gpu.architecture).filter(|it| !it.is_empty()).unwrap_or(name);
            tables.insert(
                "info_agent",
                "nid, pid, type, absolute_index, logical_index, type_index, name, model_name, product_name, vendor_name, extdata",
                params![node, owner, kind, index, index, device.map_or(0, u32::from), architecture, name, name, vendor, extra.to_string()],
            )
        })
    }

    pub fn queue(
        &mut self,
        process: ProcessId,
        device: DeviceId,
        queue: u32,
        tables: &Tables,
    ) -> Result<i64> {
        self.once(process, Key::Queue(device, queue), |_, [node, owner]| {
            tables.insert(
                "info_queue",
                "nid, pid, name",
                params![node, owner, format!("Queue {queue}")],
            )
        })
    }

    /// One that is counted in dispatches.
    pub fn counter(
        &mut self,
        process: ProcessId,
        device: DeviceId,
        name: String,
        tables: &Tables,
    ) -> Result<i64> {
        self.once(
            process,
            Key::Counter(device, name.clone()),
            |it, [node, owner]| {
                let agent = it.agent(process, Some(device), tables)?;
                tables.insert(
                    "info_pmc",
                    "nid, pid, agent_id, target_arch, name, symbol, component, value_type",
                    params![node, owner, agent, "GPU", name, name, "rocm", "ABS"],
                )
            },
        )
    }

    pub fn stream(
        &mut self,
        process: ProcessId,
        device: DeviceId,
        stream: u32,
        tables: &Tables,
    ) -> Result<i64> {
        self.once(process, Key::Stream(device, stream), |it, [node, owner]| {
            let name = it.run.stream_names.get(&(process, stream)).cloned();
            tables.insert(
                "info_stream",
                "nid, pid, name",
                params![node, owner, name.unwrap_or(format!("Stream {stream}"))],
            )
        })
    }

    pub fn kernel(
        &mut self,
        process: ProcessId,
        name: NameId,
        dispatch: &Dispatch,
        tables: &Tables,
    ) -> Result<i64> {
        let Dispatch {
            device,
            registers,
            static_shared_bytes: shared,
            local_bytes_per_thread: local,
            ..
        } = *dispatch;
        let Packet {
            code_object,
            scalar_registers: scalar,
            accumulation_registers: accumulation,
            ..
        } = dispatch.packet.unwrap_or_default();
        let key = Key::Kernel(
            device,
            name,
            [registers, shared, local, code_object, scalar, accumulation],
        );
        self.once(process, key, |it, [node, owner]| {
            let (code, name) = (it.code_object(process, device, code_object, tables)?, it.run.text(name));
            let [scalar, accumulation] = [scalar, accumulation].map(|it| dispatch.packet.and(Some(it)));
            tables.insert(
                "info_kernel_symbol",
                "nid, pid, code_object_id, kernel_name, display_name, group_segment_size, private_segment_size, arch_vgpr_count, sgpr_count, accum_vgpr_count",
                params![node, owner, code, name, name, shared, local, registers, scalar, accumulation],
            )
        })
    }

    fn code_object(
        &mut self,
        process: ProcessId,
        device: DeviceId,
        id: u32,
        tables: &Tables,
    ) -> Result<i64> {
        self.once(process, Key::CodeObject(device, id), |it, [node, owner]| {
            let agent = it.agent(process, Some(device), tables)?;
            let object = it.run.processes[process.index()]
                .gpu_code
                .objects
                .get(&id.into());
            let (uri, storage) = object.map(|it| (&it.uri, it.storage())).unzip();
            let [base, size, delta] = object.map_or([None; 3], |it| {
                [it.load_base as i64, it.load_size as i64, it.load_delta].map(Some)
            });
            tables.insert(
                "info_code_object",
                "nid, pid, agent_id, uri, load_base, load_size, load_delta, storage_type",
                params![node, owner, agent, uri, base, size, delta, storage],
            )
        })
    }
}

//! Writes the rows of a rocpd database that events refer to: hosts, processes, threads, GPUs,
//! queues, kernels and counters.
//!
//! Hosts, which rocpd calls *nodes*, processes and threads have the run's index plus one as their
//! id. An *agent* is a CPU or a GPU.

use std::hash::BuildHasher;

use kymo_store::{DeviceId, Dispatch, NameId, Packet, ProcessId, Run};
use rusqlite::{Result, params};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::tables::Tables;

/// What identifies a row that is inserted when a process first needs it.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Agent(Option<DeviceId>),
    CodeObject(DeviceId, u32),
    /// A kernel has a row for each set of sizes and registers that it was launched with.
    Kernel(DeviceId, NameId, [u32; 6]),
    Counter(DeviceId, String),
    Queue(DeviceId, u32),
    Stream(DeviceId, u32),
}

/// The ids of the rows that have been written.
pub struct Definitions<'a> {
    run: &'a Run,
    /// The id of the string for each of the run's names.
    pub names: Vec<i64>,
    /// The id of the string for each of the run's categories.
    pub categories: Vec<i64>,
    /// The id of the empty string.
    pub empty: i64,
    /// A thread of each process, for work whose launch is unknown: the views need one.
    pub first_threads: Vec<i64>,
    known: FxHashMap<(ProcessId, Key), i64>,
}

impl<'a> Definitions<'a> {
    /// Writes the metadata, and the run's names, hosts, processes and threads.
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
                .map(|category| string(category.as_str()))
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
            // A machine's id must be unique, but containers from one image share theirs or have
            // none.
            let is_usable = self.run.hosts[..index]
                .iter()
                .all(|earlier| earlier.machine_id != host.machine_id);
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
        for (id, process) in (0..).zip(&self.run.processes) {
            let start = process.start.0 as i64;
            let end = process.end.map(|end| end.0 as i64);
            let status = serde_json::json!({
                "exit_code": process.exit_code,
                "signal": process.signal,
                "rank": process.rank,
            })
            .to_string();
            tables.insert(
                "info_process",
                "nid, ppid, pid, init, fini, start, end, command, extdata",
                params![
                    self.owner(ProcessId(id))[0],
                    process.parent_pid,
                    process.pid,
                    start,
                    end,
                    start,
                    end,
                    process.command(),
                    status
                ],
            )?;
        }
        for thread in &self.run.threads {
            let [node, owner] = self.owner(thread.process);
            let process = &self.run.processes[thread.process.index()];
            let end = thread.end.or(process.end).map(|end| end.0 as i64);
            let id = tables.insert(
                "info_thread",
                "nid, ppid, pid, tid, name, start, end",
                params![
                    node,
                    process.parent_pid,
                    owner,
                    thread.tid,
                    thread.name,
                    thread.start.0 as i64,
                    end
                ],
            )?;
            let first = &mut self.first_threads[thread.process.index()];
            if *first == 0 {
                *first = id;
            }
        }
        Ok(())
    }

    /// The ids of a process's host and of the process, for the columns `nid` and `pid`.
    pub fn owner(&self, process: ProcessId) -> [i64; 2] {
        [
            self.run.processes[process.index()].host as i64 + 1,
            i64::from(process) + 1,
        ]
    }

    /// The id of a process's row for `key`. If there is none yet, `insert` is called with
    /// [`Self::owner`].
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

    /// The row of a GPU, or of the CPU if `device` is `None`.
    pub fn agent(
        &mut self,
        process: ProcessId,
        device: Option<DeviceId>,
        tables: &Tables,
    ) -> Result<i64> {
        self.once(process, Key::Agent(device), |this, [node, owner]| {
            let gpu = device.map(|device| &this.run.devices[device.index()]);
            let (kind, name) = gpu.map_or(("CPU", "CPU"), |gpu| ("GPU", &gpu.name));
            let (index, vendor) = (device.map_or(0, |id| id.0 + 1), gpu.map(|gpu| &gpu.vendor));
            let mut extra =
                serde_json::json!(gpu.map(|gpu| gpu.properties.clone()).unwrap_or_default());
            extra["uuid"] = gpu.map(|gpu| &*gpu.uuid).into();
            let architecture = gpu
                .map(|gpu| &*gpu.architecture)
                .filter(|architecture| !architecture.is_empty())
                .unwrap_or(name);
            tables.insert(
                "info_agent",
                "nid, pid, type, absolute_index, logical_index, type_index, name, model_name, \
                 product_name, vendor_name, extdata",
                params![
                    node,
                    owner,
                    kind,
                    index,
                    index,
                    device.map_or(0, u32::from),
                    architecture,
                    name,
                    name,
                    vendor,
                    extra.to_string()
                ],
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

    /// The row of a hardware counter that is read for each dispatch.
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
            |this, [node, owner]| {
                let agent = this.agent(process, Some(device), tables)?;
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
        self.once(
            process,
            Key::Stream(device, stream),
            |this, [node, owner]| {
                let name = this.run.stream_names.get(&(process, stream)).cloned();
                tables.insert(
                    "info_stream",
                    "nid, pid, name",
                    params![node, owner, name.unwrap_or(format!("Stream {stream}"))],
                )
            },
        )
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
        self.once(process, key, |this, [node, owner]| {
            let code = this.code_object(process, device, code_object, tables)?;
            let name = this.run.text(name);
            // Only ROCm tells of these registers.
            let scalar = dispatch.packet.map(|_| scalar);
            let accumulation = dispatch.packet.map(|_| accumulation);
            tables.insert(
                "info_kernel_symbol",
                "nid, pid, code_object_id, kernel_name, display_name, group_segment_size, \
                 private_segment_size, arch_vgpr_count, sgpr_count, accum_vgpr_count",
                params![
                    node,
                    owner,
                    code,
                    name,
                    name,
                    shared,
                    local,
                    registers,
                    scalar,
                    accumulation
                ],
            )
        })
    }

    /// The row of a *code object*, which is a binary that was loaded onto a GPU.
    fn code_object(
        &mut self,
        process: ProcessId,
        device: DeviceId,
        id: u32,
        tables: &Tables,
    ) -> Result<i64> {
        self.once(
            process,
            Key::CodeObject(device, id),
            |this, [node, owner]| {
                let agent = this.agent(process, Some(device), tables)?;
                let object = this.run.processes[process.index()]
                    .gpu_code
                    .objects
                    .get(&id.into());
                let (uri, storage) = object.map(|object| (&object.uri, object.storage())).unzip();
                let [base, size, delta] = object.map_or([None; 3], |object| {
                    [
                        object.load_base as i64,
                        object.load_size as i64,
                        object.load_delta,
                    ]
                    .map(Some)
                });
                tables.insert(
                    "info_code_object",
                    "nid, pid, agent_id, uri, load_base, load_size, load_delta, storage_type",
                    params![node, owner, agent, uri, base, size, delta, storage],
                )
            },
        )
    }
}

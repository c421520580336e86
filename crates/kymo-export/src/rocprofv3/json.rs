//! Writes rocprofv3's JSON file.
//!
//! The file has a list for each process and domain, but events come mixed. So each list is gathered
//! in a file of its own, in a temporary folder, and the files are joined at the end.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use kymo_analysis::Statistics;
use kymo_store::{Category, Device, Process, Run, Work};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::spool::{Key, Spool};
use super::{Domain, Layout, METHODS, Record, Sampled, Totals, agent, waves};
use crate::writer::write_open_object;

/// The layout of the JSON file.
pub struct Json {
    path: PathBuf,
    spool: Spool,
    _folder: TempDir,
    _on_signal: crate::RemoveOnSignal,
}

/// An id, in the form that rocprofiler-sdk gives to all of them.
fn handle(id: u32) -> Value {
    json!({"handle": id})
}

fn comma(is_first: bool) -> &'static str {
    if is_first { "" } else { "," }
}

fn triple([x, y, z]: [u64; 3]) -> Value {
    json!({"x": x, "y": y, "z": z})
}

impl Json {
    pub fn new(path: &Path) -> io::Result<Self> {
        let folder = TempDir::with_prefix_in("kymo-export-", path.parent().unwrap_or(path))?;
        Ok(Self {
            path: path.into(),
            _on_signal: crate::RemoveOnSignal::new(folder.path()),
            spool: Spool::new(folder.path().into()),
            _folder: folder,
        })
    }

    /// Writes an object with the members of `known`, and then each of `lists`: a member's name, and
    /// the file in which its items were gathered.
    fn object(&self, out: &mut impl Write, known: Value, lists: &[(&str, Key)]) -> io::Result<()> {
        write_open_object(out, &known)?;
        for (index, (name, key)) in lists.iter().enumerate() {
            write!(
                out,
                "{}\n\"{name}\":[",
                comma(index == 0 && known == json!({}))
            )?;
            if self.spool.path(*key).exists() {
                io::copy(&mut File::open(self.spool.path(*key))?, out)?;
            }
            out.write_all(b"]")?;
        }
        out.write_all(b"}")
    }
}

impl Layout for Json {
    fn spool(&mut self) -> &mut Spool {
        &mut self.spool
    }

    fn sample(&mut self, sampled: &Sampled, run: &Run) {
        let sample = json!({
            "record": waves::record(sampled.sample, run),
            "inst_index": sampled.index.map_or(-1, |index| index as i64),
        });
        self.spool.add(
            (sampled.pid, sampled.method(), ""),
            format_args!("{}{sample}", comma(sampled.is_first)),
        );
    }

    fn record(&mut self, whole: &Record) {
        let &Record {
            domain,
            name,
            operation,
            pid,
            tid,
            correlation,
            serial,
            event,
            ..
        } = whole;
        let (stem, separator) = (domain.stem(), comma(serial == 1));
        let fixed = domain
            .operations()
            .and_then(|all| all.iter().position(|operation| *operation == name));
        let mut record = match event.work {
            Work::Dispatch(dispatch) => json!({
                "operation": 2,
                "stream_id": handle(dispatch.stream),
                "dispatch_info": {
                    "agent_id": handle(agent(Some(dispatch.device))),
                    "queue_id": handle(dispatch.queue()),
                    "kernel_id": operation + 1,
                    "dispatch_id": whole.dispatch_id(&dispatch),
                    "private_segment_size": dispatch.local_bytes_per_thread,
                    "group_segment_size": dispatch.shared_bytes(),
                    "workgroup_size": triple(dispatch.block.map(Into::into)),
                    "grid_size": triple(dispatch.grid_threads()),
                },
            }),
            Work::Copy(copy) => json!({
                "operation": fixed,
                "stream_id": handle(copy.stream),
                "bytes": copy.bytes,
                "src_agent_id": handle(agent(copy.source)),
                "dst_agent_id": handle(agent(copy.destination)),
            }),
            Work::Allocation(allocation) => json!({
                "operation": fixed,
                "agent_id": handle(agent(allocation.device)),
                "address": format!("{:#018x}", allocation.address),
                "allocation_size": allocation.bytes,
            }),
            work if domain == Domain::Markers => {
                let nests = !matches!(work, Work::Range(range) if range.domain.is_none());
                self.spool.add(
                    (pid, stem, ".texts"),
                    format_args!("{separator}{}", json!({"key": correlation, "value": name})),
                );
                // The operations are a mark, a pushed range, and a range that need not nest.
                let operation = match (event.duration().is_zero(), nests) {
                    (true, _) => 0,
                    (false, true) => 1,
                    (false, false) => 2,
                };
                json!({"operation": operation})
            }
            _ => json!({"operation": operation}),
        };
        record["kind"] = domain.number().into();
        record["thread_id"] = tid.into();
        record["start_timestamp"] = event.start.0.into();
        record["end_timestamp"] = event.end.0.into();
        record["correlation_id"] = json!({"internal": correlation, "external": 0});
        if !whole.arguments.is_empty() {
            record["args"] = whole
                .arguments
                .iter()
                .map(|(parameter, value)| {
                    json!({
                        "type": parameter.type_name,
                        "name": parameter.name,
                        "value": value,
                    })
                })
                .collect();
        }
        self.spool
            .add((pid, stem, ""), format_args!("{separator}{record}"));
        if !whole.counts.is_empty() {
            let values = whole.counts.iter().map(
                |(number, _, value)| json!({"counter_id": handle(*number as u32), "value": value}),
            );
            let shared = [
                "correlation_id",
                "start_timestamp",
                "end_timestamp",
                "dispatch_info",
            ]
            .map(|key| (key, record[key].take()));
            let counts = json!({
                "thread_id": tid,
                "dispatch_data": Value::from_iter(shared),
                "records": Value::from_iter(values),
                "stream_id": record["stream_id"],
            });
            self.spool.add(
                (pid, "counts", ""),
                format_args!("{}{counts}", comma(whole.has_first_counts)),
            );
        }
    }

    fn finish(mut self, run: &Run, processes: Vec<(u32, Totals)>) -> io::Result<()> {
        self.spool.write()?;
        let mut out = BufWriter::new(File::create(&self.path)?);
        out.write_all(br#"{"rocprofiler-sdk-tool":["#)?;
        for (index, (process, (pid, totals))) in run.processes.iter().zip(processes).enumerate() {
            out.write_all(comma(index == 0).as_bytes())?;
            write_open_object(&mut out, &describe(process, pid, &totals, run))?;
            out.write_all(b",\n\"strings\":")?;
            self.object(
                &mut out,
                strings(&totals, run),
                &[("marker_api", (pid, "marker_api", ".texts"))],
            )?;
            out.write_all(b",\n\"callback_records\":")?;
            self.object(
                &mut out,
                json!({}),
                &[("counter_collection", (pid, "counts", ""))],
            )?;
            out.write_all(b",\n\"buffer_records\":")?;
            let mut lists =
                Vec::from(Domain::ALL.map(|domain| (domain.key(), (pid, domain.stem(), ""))));
            let keys = METHODS.map(|method| format!("pc_sample_{method}"));
            lists.extend(
                keys.iter()
                    .zip(METHODS)
                    .map(|(key, method)| (&**key, (pid, method, ""))),
            );
            self.object(&mut out, json!({}), &lists)?;
            out.write_all(b"}\n")?;
        }
        out.write_all(b"]}\n")?;
        out.flush()
    }
}

/// The names in one domain of a process, in order of their numbers.
fn names_of<'a>(domain: Domain, totals: &Totals<'a>) -> Vec<&'a str> {
    totals
        .domains
        .get(&domain)
        .iter()
        .flat_map(|names| &names.each)
        .map(|(name, _)| *name)
        .collect()
}

/// The member `strings`, which names the numbers in the records.
fn strings(totals: &Totals, run: &Run) -> Value {
    let mut kinds = Vec::new();
    for domain in Domain::ALL {
        let operations = domain
            .operations()
            .map_or_else(|| names_of(domain, totals), Into::into);
        let category = totals
            .domains
            .get(&domain)
            .map_or(Category::Host, |names| names.category);
        let (kind, number) = (domain.kind(category, ""), domain.number());
        kinds.resize(
            kinds.len().max(number + 1),
            json!({"kind": "NONE", "operations": []}),
        );
        kinds[number] = json!({"kind": kind, "operations": operations});
    }
    let instructions = totals
        .instructions
        .iter()
        .map(|id| &run.instructions[id.index()]);
    let (texts, comments): (Vec<_>, Vec<_>) = instructions
        .map(|instruction| (instruction.label(), &instruction.source))
        .unzip();
    json!({
        "buffer_records": kinds,
        "callback_records": [],
        "correlation_id": {"external": []},
        "counters": {"dimension_ids": []},
        "pc_sample_instructions": texts,
        "pc_sample_comments": comments,
        "att_filenames": [],
        "code_object_snapshot_filenames": [],
    })
}

/// The members of a process's object that come before its records: its host, agents, kernels and
/// statistics.
fn describe(process: &Process, pid: u32, totals: &Totals, run: &Run) -> Value {
    let describe_agent = |(id, device): (u32, &Device)| {
        let mut agent = json!({
            "id": handle(id),
            "type": if id == 0 { 1 } else { 2 },
            "node_id": id,
            "logical_node_id": id,
            "logical_node_type_id": id.saturating_sub(1),
            "name": if device.architecture.is_empty() { &device.name } else { &device.architecture },
            "vendor_name": device.vendor,
            "product_name": device.name,
            "model_name": device.name,
        });
        for (key, value) in &device.properties {
            agent[key] = json!(value);
        }
        agent
    };
    let cpu = Device {
        name: "CPU".into(),
        vendor: "CPU".into(),
        host: process.host,
        ..Device::default()
    };
    let agents = (0..)
        .zip([&cpu].into_iter().chain(&run.devices))
        .filter(|(_, device)| device.host == process.host)
        .map(describe_agent);
    let counters = (0..)
        .zip(&totals.counters)
        .map(|(id, name)| json!({"id": handle(id), "name": name}));
    let code = process.gpu_code.objects.iter().map(|(id, object)| {
        json!({
            "code_object_id": id,
            "agent_id": handle(agent(Some(object.device))),
            "uri": object.uri,
            "load_base": object.load_base,
            "load_size": object.load_size,
            "load_delta": object.load_delta,
            "storage_type": if object.storage() == "FILE" { 1 } else { 2 },
        })
    });
    let [valid, invalid, dropped] = totals.pc_samples(process).unwrap_or_default();

    // A symbol's place in the list is its id, and ids start at one.
    let mut symbols = vec![json!({"kernel_id": 0, "kernel_name": "", "formatted_kernel_name": ""})];
    for (name, dispatch) in names_of(Domain::Kernels, totals)
        .into_iter()
        .zip(&totals.kernels)
    {
        symbols.push(kernel_symbol(symbols.len(), name, dispatch));
    }
    let summary = totals.domains.iter().map(|(domain, names)| {
        let mut stats = statistics(&names.all);
        stats["operations"] = names
            .each
            .iter()
            .map(|(name, of_name)| json!({"key": name, "value": statistics(of_name)}))
            .collect();
        json!({"domain": domain.summary_name(names.category), "stats": stats})
    });
    let host = &run.hosts[process.host];
    json!({
        "metadata": {
            "node": {
                "id": process.host,
                "machine_id": host.machine_id,
                "system_name": "Linux",
                "hostname": host.name,
                "release": host.kernel_release,
                "version": host.kernel_version,
                "hardware_name": host.architecture,
            },
            "pid": pid,
            "init_time": process.start.0,
            "fini_time": process.end.map(u64::from),
            "command": process.arguments,
            "config": {},
        },
        "agents": Value::from_iter(agents),
        "summary": Value::from_iter(summary),
        "kernel_symbols": symbols,
        "counters": Value::from_iter(counters),
        "code_objects": Value::from_iter(code),
        "host_functions": [],
        "pc_sampling": {
            "valid_samples": valid,
            "invalid_samples": invalid,
            "dropped_samples": dropped,
        },
    })
}

fn statistics(statistics: &Statistics) -> Value {
    json!({
        "count": statistics.calls,
        "sum": statistics.total,
        "sqr": statistics.sum_of_squares(),
        "min": statistics.min,
        "max": statistics.max,
        "mean": statistics.mean(),
        "stddev": statistics.variance().sqrt(),
        "variance": statistics.variance(),
    })
}

fn kernel_symbol(id: usize, name: &str, dispatch: &kymo_store::Dispatch) -> Value {
    let packet = dispatch.packet.unwrap_or_default();
    json!({
        "kernel_id": id,
        "code_object_id": packet.code_object,
        "kernel_name": name,
        "formatted_kernel_name": name,
        "demangled_kernel_name": name,
        "truncated_kernel_name": name,
        "group_segment_size": dispatch.static_shared_bytes,
        "private_segment_size": dispatch.local_bytes_per_thread,
        "arch_vgpr_count": dispatch.registers,
        "accum_vgpr_count": packet.accumulation_registers,
        "sgpr_count": packet.scalar_registers,
    })
}

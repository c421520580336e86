//! The JSON file. Its lists are gathered in a folder beside it, and then joined.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use kymo_analysis::Statistics;
use kymo_store::{Category, Device, Process, Run, Work};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::spool::{Key, Spool};
use super::{Domain, Layout, METHODS, Record, Sampled, Totals, agent, waves};

pub struct Json {
    path: PathBuf,
    spool: Spool,
    _folder: TempDir,
    _on_signal: crate::RemoveOnSignal,
}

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

    /// Writes an object with the members of `known`, and then a list from each file.
    fn object(&self, out: &mut impl Write, known: Value, lists: &[(&str, Key)]) -> io::Result<()> {
        out.write_all(
            known
                .to_string()
                .strip_suffix('}')
                .unwrap_or_default()
                .as_bytes(),
        )?;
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

    fn sample(&mut self, it: &Sampled, run: &Run) {
        let sample = json!({"record": waves::record(it.sample, run), "inst_index": it.index.map_or(-1, |it| it as i64)});
        self.spool.add(
            (it.pid, it.method(), ""),
            format_args!("{}{sample}", comma(it.is_first)),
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
            .and_then(|all| all.iter().position(|it| *it == name));
        let mut record = match event.work {
            Work::Dispatch(it) => json!({
                "operation": 2, "stream_id": handle(it.stream),
                "dispatch_info": {
                    "agent_id": handle(agent(Some(it.device))), "queue_id": handle(it.queue()),
                    "kernel_id": operation + 1, "dispatch_id": whole.dispatch_id(&it),
                    "private_segment_size": it.local_bytes_per_thread, "group_segment_size": it.shared_bytes(),
                    "workgroup_size": triple(it.block.map(Into::into)), "grid_size": triple(it.grid_threads()),
                },
            }),
            Work::Copy(it) => json!({
                "operation": fixed, "stream_id": handle(it.stream), "bytes": it.bytes,
                "src_agent_id": handle(agent(it.source)), "dst_agent_id": handle(agent(it.destination)),
            }),
            Work::Allocation(it) => json!({
                "operation": fixed, "agent_id": handle(agent(it.device)),
                "address": format!("{:#018x}", it.address), "allocation_size": it.bytes,
            }),
            work if domain == Domain::Markers => {
                let nests = !matches!(work, Work::Range(it) if it.domain.is_none());
                self.spool.add(
                    (pid, stem, ".texts"),
                    format_args!("{separator}{}", json!({"key": correlation, "value": name})),
                );
                json!({"operation": if event.duration().0 == 0 { 0 } else if nests { 1 } else { 2 }})
            }
            _ => json!({"operation": operation}),
        };
        (record["kind"], record["thread_id"]) = (domain.number().into(), tid.into());
        (record["start_timestamp"], record["end_timestamp"]) =
            (event.start.0.into(), event.end.0.into());
        record["correlation_id"] = json!({"internal": correlation, "external": 0});
        if !whole.arguments.is_empty() {
            record["args"] = whole
                .arguments
                .iter()
                .map(|(it, value)| json!({"type": it.type_name, "name": it.name, "value": value}))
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
                "thread_id": tid, "dispatch_data": Value::from_iter(shared), "records": Value::from_iter(values), "stream_id": record["stream_id"],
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
            let head = describe(process, pid, &totals, run).to_string();
            write!(
                out,
                "{}{},\n\"strings\":",
                comma(index == 0),
                head.strip_suffix('}').unwrap_or_default()
            )?;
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
            let mut lists = Vec::from(Domain::ALL.map(|it| (it.key(), (pid, it.stem(), ""))));
            let keys = METHODS.map(|it| format!("pc_sample_{it}"));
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

fn names_of<'a>(domain: Domain, totals: &Totals<'a>) -> Vec<&'a str> {
    totals
        .domains
        .get(&domain)
        .iter()
        .flat_map(|it| &it.each)
        .map(|(name, _)| *name)
        .collect()
}

fn strings(totals: &Totals, run: &Run) -> Value {
    let mut kinds = Vec::new();
    for domain in Domain::ALL {
        let operations = domain
            .operations()
            .map_or_else(|| names_of(domain, totals), Into::into);
        let category = totals
            .domains
            .get(&domain)
            .map_or(Category::Host, |it| it.category);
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
    let (texts, comments): (Vec<_>, Vec<_>) =
        instructions.map(|it| (it.label(), &it.source)).unzip();
    json!({
        "buffer_records": kinds, "callback_records": [], "correlation_id": {"external": []},
        "counters": {"dimension_ids": []}, "pc_sample_instructions": texts, "pc_sample_comments": comments,
        "att_filenames": [], "code_object_snapshot_filenames": [],
    })
}

fn describe(process: &Process, pid: u32, totals: &Totals, run: &Run) -> Value {
    let describe_agent = |(id, it): (u32, &Device)| {
        let mut agent = json!({
            "id": handle(id), "type": if id == 0 { 1 } else { 2 }, "node_id": id, "logical_node_id": id, "logical_node_type_id": id.saturating_sub(1),
            "name": if it.architecture.is_empty() { &it.name } else { &it.architecture },
            "vendor_name": it.vendor, "product_name": it.name, "model_name": it.name,
        });
        it.properties
            .iter()
            .for_each(|(key, value)| agent[key] = json!(value));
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
        .filter(|(_, it)| it.host == process.host)
        .map(describe_agent);
    let counters = (0..)
        .zip(&totals.counters)
        .map(|(id, name)| json!({"id": handle(id), "name": name}));
    let code = process.gpu_code.objects.iter().map(|(id, it)| json!({
        "code_object_id": id, "agent_id": handle(agent(Some(it.device))), "uri": it.uri, "load_base": it.load_base,
        "load_size": it.load_size, "load_delta": it.load_delta, "storage_type": if it.storage() == "FILE" { 1 } else { 2 },
    }));
    let [valid, invalid, dropped] = totals.pc_samples(process).unwrap_or_default();
    let kernels = totals
        .kernels
        .iter()
        .map(|it| (it, it.packet.unwrap_or_default()));
    // A symbol's place in the list is its id.
    let symbols = (1..).zip(names_of(Domain::Kernels, totals)).zip(kernels).map(|((id, name), (it, packet))| json!({
        "kernel_id": id, "code_object_id": packet.code_object, "kernel_name": name, "formatted_kernel_name": name,
        "demangled_kernel_name": name, "truncated_kernel_name": name,
        "group_segment_size": it.static_shared_bytes, "private_segment_size": it.local_bytes_per_thread,
        "arch_vgpr_count": it.registers, "accum_vgpr_count": packet.accumulation_registers, "sgpr_count": packet.scalar_registers,
    }));
    let summary = totals.domains.iter().map(|(domain, names)| {
        let mut stats = statistics(&names.all);
        stats["operations"] = names
            .each
            .iter()
            .map(|(name, it)| json!({"key": name, "value": statistics(it)}))
            .collect();
        json!({"domain": domain.summary_name(names.category), "stats": stats})
    });
    let host = &run.hosts[process.host];
    json!({
        "metadata": {
            "node": {
                "id": process.host, "machine_id": host.machine_id, "system_name": "Linux", "hostname": host.name,
                "release": host.kernel_release, "version": host.kernel_version, "hardware_name": host.architecture,
            },
            "pid": pid, "init_time": process.start.0, "fini_time": process.end.map(u64::from), "command": process.arguments, "config": {},
        },
        "agents": Value::from_iter(agents), "summary": Value::from_iter(summary),
        "kernel_symbols": Value::from_iter([json!({"kernel_id": 0, "kernel_name": "", "formatted_kernel_name": ""})].into_iter().chain(symbols)),
        "counters": Value::from_iter(counters), "code_objects": Value::from_iter(code), "host_functions": [],
        "pc_sampling": {"valid_samples": valid, "invalid_samples": invalid, "dropped_samples": dropped},
    })
}

fn statistics(it: &Statistics) -> Value {
    json!({
        "count": it.calls, "sum": it.total, "sqr": it.sum_of_squares(), "min": it.min, "max": it.max,
        "mean": it.mean(), "stddev": it.variance().sqrt(), "variance": it.variance(),
    })
}

//! The JSON file. Its lists are gathered in a folder beside it, and then joined.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use kymo_store::{Process, Run, Work};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::spool::{Key, Spool};
use super::statistics::Statistics;
use super::{ALLOCATIONS, DIRECTIONS, Domain, Layout, Record, Totals, agent};

const DISPATCHES: [&str; 3] =
    ["KERNEL_DISPATCH_NONE", "KERNEL_DISPATCH_ENQUEUE", "KERNEL_DISPATCH_COMPLETE"];
const MARKERS: [&str; 3] = ["roctxMarkA", "roctxThreadRangeA", "roctxProcessRangeA"];
const UNUSED_LISTS: [&str; 6] = [
    "hsa_api",
    "scratch_memory",
    "rocdecode_api",
    "rocjpeg_api",
    "pc_sample_host_trap",
    "pc_sample_stochastic",
];

pub struct Json {
    path: PathBuf,
    spool: Spool,
    _folder: TempDir,
}

fn handle(id: u32) -> Value {
    json!({"handle": id})
}

fn triple([x, y, z]: [u64; 3]) -> Value {
    json!({"x": x, "y": y, "z": z})
}

impl Json {
    pub fn new(path: &Path) -> io::Result<Self> {
        let folder = TempDir::with_prefix_in("kymo-export-", path.parent().unwrap_or(path))?;
        Ok(Self { path: path.into(), spool: Spool::new(folder.path().into()), _folder: folder })
    }

    /// Writes an object with the members of `known`, and then a list from each file.
    fn object(&self, out: &mut impl Write, known: Value, lists: &[(&str, Key)]) -> io::Result<()> {
        out.write_all(known.to_string().strip_suffix('}').unwrap_or_default().as_bytes())?;
        for (name, key) in lists {
            write!(out, ",\n\"{name}\":[")?;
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

    fn record(
        &mut self,
        &Record { domain, name, operation, pid, tid, correlation, serial, event }: &Record,
    ) {
        let ((stem, _, kind), comma) = (domain.spelling(), if serial > 1 { "," } else { "" });
        let among = |names: &[&str]| names.iter().position(|it| *it == name);
        let mut record = match event.work {
            Work::Dispatch(it) => json!({
                "operation": 2, "stream_id": handle(it.stream),
                "dispatch_info": {
                    "agent_id": handle(agent(Some(it.device))), "queue_id": handle(it.stream),
                    "kernel_id": operation + 1, "dispatch_id": serial,
                    "private_segment_size": it.local_bytes_per_thread, "group_segment_size": it.shared_bytes(),
                    "workgroup_size": triple(it.block.map(Into::into)), "grid_size": triple(it.grid_threads()),
                },
            }),
            Work::Copy(it) => json!({
                "operation": among(&DIRECTIONS), "stream_id": handle(it.stream), "bytes": it.bytes,
                "src_agent_id": handle(agent(it.source)), "dst_agent_id": handle(agent(it.destination)),
            }),
            Work::Allocation(it) => json!({
                "operation": among(&ALLOCATIONS), "agent_id": handle(agent(it.device)),
                "address": it.address, "allocation_size": it.bytes,
            }),
            work if domain == Domain::Markers => {
                let nests = !matches!(work, Work::Range(it) if it.domain.is_none());
                self.spool.add(
                    (pid, stem, ".texts"),
                    format_args!("{comma}{}", json!({"key": correlation, "value": name})),
                );
                json!({"operation": if event.duration() == 0 { 0 } else if nests { 1 } else { 2 }})
            }
            _ => json!({"operation": operation}),
        };
        (record["kind"], record["thread_id"]) = (kind.into(), tid.into());
        (record["start_timestamp"], record["end_timestamp"]) =
            (event.start.into(), event.end.into());
        record["correlation_id"] = json!({"internal": correlation, "external": 0});
        self.spool.add((pid, stem, ""), format_args!("{comma}{record}"));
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
                if index > 0 { "," } else { "" },
                head.strip_suffix('}').unwrap_or_default()
            )?;
            self.object(
                &mut out,
                strings(&totals),
                &[("marker_api", (pid, "marker_api", ".texts"))],
            )?;
            out.write_all(b",\n\"buffer_records\":")?;
            let lists = Domain::ALL.map(|it| it.spelling().0).map(|stem| {
                (if stem == "kernel" { "kernel_dispatch" } else { stem }, (pid, stem, ""))
            });
            self.object(
                &mut out,
                Value::from_iter(UNUSED_LISTS.map(|name| (name, json!([])))),
                &lists,
            )?;
            out.write_all(b"}\n")?;
        }
        out.write_all(b"]}\n")?;
        out.flush()
    }
}

fn names_of<'a>(domain: Domain, totals: &Totals<'a>) -> Vec<&'a str> {
    totals.domains.get(&domain).iter().flat_map(|it| &it.each).map(|(name, _)| *name).collect()
}

fn strings(totals: &Totals) -> Value {
    let mut kinds = Vec::new();
    for domain in Domain::ALL {
        let operations = match domain {
            Domain::Kernels => DISPATCHES.into(),
            Domain::Copies => DIRECTIONS.into(),
            Domain::Allocations => ALLOCATIONS.into(),
            Domain::Markers => MARKERS.into(),
            _ => names_of(domain, totals),
        };
        let (_, kind, number) = domain.spelling();
        kinds.resize(kinds.len().max(number + 1), json!({"kind": "NONE", "operations": []}));
        kinds[number] = json!({"kind": kind, "operations": operations});
    }
    json!({
        "buffer_records": kinds, "callback_records": [], "correlation_id": {"external": []},
        "counters": {"dimension_ids": []}, "pc_sample_instructions": [], "pc_sample_comments": [],
        "att_filenames": [], "code_object_snapshot_filenames": [],
    })
}

fn describe(process: &Process, pid: u32, totals: &Totals, run: &Run) -> Value {
    let describe_agent = |id: u32, kind: u32, name: &str, vendor: &str| {
        json!({
            "id": handle(id), "type": kind, "node_id": id, "logical_node_id": id, "logical_node_type_id": id.saturating_sub(1),
            "name": name, "vendor_name": vendor, "product_name": name, "model_name": name,
        })
    };
    let devices = (1..).zip(&run.devices).filter(|(_, it)| it.host == process.host);
    let agents = [describe_agent(0, 1, "CPU", "CPU")]
        .into_iter()
        .chain(devices.map(|(id, it)| describe_agent(id, 2, &it.name, &it.vendor)));
    // A symbol's place in the list is its id.
    let symbols = (1..).zip(names_of(Domain::Kernels, totals)).zip(&totals.kernels).map(|((id, name), it)| json!({
        "kernel_id": id, "code_object_id": 0, "kernel_name": name, "formatted_kernel_name": name,
        "demangled_kernel_name": name, "truncated_kernel_name": name,
        "group_segment_size": it.static_shared_bytes, "private_segment_size": it.local_bytes_per_thread,
        "arch_vgpr_count": it.registers, "accum_vgpr_count": 0, "sgpr_count": 0,
    }));
    let summary = totals.domains.iter().map(|(domain, names)| {
        let mut stats = statistics(&names.all);
        stats["operations"] = names
            .each
            .iter()
            .map(|(name, it)| json!({"key": name, "value": statistics(it)}))
            .collect();
        json!({"domain": domain.summary_name(), "stats": stats})
    });
    let host = &run.hosts[process.host];
    json!({
        "metadata": {
            "node": {
                "id": process.host, "machine_id": host.machine_id, "system_name": "Linux", "hostname": host.name,
                "release": host.kernel_release, "version": host.kernel_version, "hardware_name": host.architecture,
            },
            "pid": pid, "init_time": process.start, "fini_time": process.end, "command": process.arguments, "config": {},
        },
        "agents": Value::from_iter(agents), "summary": Value::from_iter(summary),
        "kernel_symbols": Value::from_iter([json!({"kernel_id": 0, "kernel_name": "", "formatted_kernel_name": ""})].into_iter().chain(symbols)),
        "counters": [], "code_objects": [], "host_functions": [], "callback_records": {"counter_collection": []},
    })
}

fn statistics(it: &Statistics) -> Value {
    json!({
        "count": it.calls, "sum": it.total, "sqr": it.sum_of_squares(), "min": it.least, "max": it.most,
        "mean": it.mean, "stddev": it.variance().sqrt(), "variance": it.variance(),
    })
}

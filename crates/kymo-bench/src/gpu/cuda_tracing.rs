//! The sections `gpu-launches`, `gpu-training`, `gpu-python` and `gpu-agreement`: what tracing CUDA
//! costs, and whether it sees what other tools see.
//!
//! The peers are Nsight Systems (`nsys`) and `torch.profiler`. The limit is bare CUPTI, NVIDIA's
//! tracing library, with its records thrown away. The sections need a GPU, nvcc, nsys and PyTorch.

use std::collections::BTreeMap;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::workloads::{DEFAULTS, Overheads, UNSAMPLED, compile_cuda, overheads, printed};
use crate::json::{counter_total, list, number, text};
use crate::rounds::percent_above;
use crate::row::Row;
use crate::workbench::{Workbench, repository};

const NSYS: &str = "nsys profile -t cuda,nvtx -s none --cpuctxsw=none -f true -o peer";
const BARE_CUPTI: &str = "env CUDA_INJECTION64_PATH=./bare.so";
const LAUNCHES: u64 = 100_000;
const LAUNCH_ROUNDS: usize = 7;
const TRAINING_ROUNDS: usize = 7;
const STACK_ROUNDS: usize = 9;
/// How much is copied to the GPU to check its PCIe counter.
const GIGABYTES: f64 = 40.0;

/// Measures the time added to the launch of an empty kernel, and checks the count of PCIe's bytes.
pub fn launches(bench: &Workbench) -> Result<Vec<Row>> {
    compile_cuda(bench, "launch.cu", "-o launch")?;
    compile_cuda(bench, "memory.cu", "-o memory")?;
    let as_library = "-o bare.so -shared -Xcompiler -fPIC -lcupti";
    compile_cuda(bench, "bare_cupti.c", as_library)?;
    let microseconds = |tool: &str| {
        bench.run(&format!("{tool} ./launch empty {LAUNCHES}"), &[])?;
        let figure = printed(bench, "us_per_launch=")?;
        ensure!(
            !tool.starts_with("kymo") || bench.report("run")?["kernels"][0]["calls"] == LAUNCHES,
            "kernels were lost"
        );
        Ok(figure)
    };
    let tools = [BARE_CUPTI, NSYS, UNSAMPLED, DEFAULTS];
    let Overheads { alone, added } = overheads(LAUNCH_ROUNDS, tools, microseconds)?;
    let [bare, nsys, unsampled, defaults] = added;

    bench.run(&format!("{DEFAULTS} ./memory upload {GIGABYTES}"), &[])?;
    let received = counter_total(&bench.report("run")?, "device_pcie_rx_bytes")
        .context("PCIe's bytes were not counted")?;
    let excess = percent_above(received / 1e9, GIGABYTES);

    let launch = format!("Added to a launch of {alone:.2} µs, `--no-sample`");
    let link = format!("PCIe's counter beyond {GIGABYTES} GB of copies");
    Ok(vec![
        Row::new(&launch, unsampled, "µs")
            .within_peer("nsys", nsys, 1.0)
            .within_limit("bare CUPTI", bare, 1.1),
        Row::new("The same with the defaults", defaults, "µs").within_peer("nsys", nsys, 1.0),
        Row::new(&link, excess, "%").within(10.0),
    ])
}

/// Measures the time added to a PyTorch training step, and the wait for the summary afterwards.
pub fn training(bench: &Workbench) -> Result<Vec<Row>> {
    let script = repository("workloads/train.py");
    let mut longest_delay = 0.0f64;
    let milliseconds = |tool: &str| {
        bench.run(
            &format!("{tool} sh -ec"),
            &["python3 \"$0\"; date +ended=%s.%N", &script],
        )?;
        let delay = SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64() - printed(bench, "ended=")?;
        eprintln!("{delay:.3} s after the exit: {tool}");
        if tool.starts_with("kymo") {
            longest_delay = longest_delay.max(delay);
        }
        printed(bench, "ms_per_step=")
    };
    let tools = [NSYS, UNSAMPLED, DEFAULTS];
    let Overheads { alone, added } = overheads(TRAINING_ROUNDS, tools, milliseconds)?;
    let [nsys, unsampled, defaults] = added;
    let step = format!("Added to a training step of {alone:.1} ms, `--no-sample`");
    Ok(vec![
        Row::new(&step, unsampled, "ms").within_peer("nsys", nsys, 0.6),
        Row::new("The same with the defaults", defaults, "ms").within_peer("nsys", nsys, 1.0),
        Row::new("From exit to summary, the slowest", longest_delay, "s").at_most(1.0),
    ])
}

/// Measures the cost of recording the Python stack of each launch, and how much GPU time gets one.
pub fn python(bench: &Workbench) -> Result<Vec<Row>> {
    /// The peer is started by the script, so this needs only to differ from the other commands.
    const PEER: &str = "env --";
    let script = repository("workloads/train.py");
    let neighbours = repository("workloads/neighbours.py");
    let milliseconds = |tool: &str| {
        let words: &[&str] = if tool == PEER {
            &[&neighbours, "stacks", &script]
        } else {
            &[&script]
        };
        bench.run(&format!("{tool} python3"), words)?;
        printed(bench, "ms_per_step=")
    };
    let tools = [PEER, "kymo run --force -o run --launch-stacks --"];
    let Overheads { alone, added } = overheads(STACK_ROUNDS, tools, milliseconds)?;
    let [peer, own] = added;

    let report = bench.report("run")?;
    let total_ns = |row: &Value| number(&row["total_ns"]);
    let time_of = |key| list(&report, key).map(total_ns).sum::<f64>();
    let under_python: f64 = list(&report, "gpu_by_stack")
        .filter(|row| list(row, "stack").any(|frame| frame == "<module>"))
        .map(total_ns)
        .sum();
    // The only ranges are backward operators, whose thread has no Python frames. So nothing counts twice.
    let placed = under_python + time_of("gpu_by_range");
    let all = time_of("kernels") + time_of("copies");

    let step = format!("Added to a step of {alone:.1} ms, `--launch-stacks`");
    let share = "GPU time under a Python line, or a named backward operator";
    Ok(vec![
        Row::new(&step, own, "ms").within_peer("torch.profiler with stacks", peer, 0.333),
        Row::new(share, 100.0 * placed / all, "%").at_least(95.0),
    ])
}

/// The kernels that one tool has seen.
#[derive(Default)]
struct SeenKernels {
    /// The name and the number of calls of each kernel.
    calls: Vec<(String, u64)>,
    total_ns: f64,
}

impl SeenKernels {
    fn add(&mut self, name: &str, calls: u64, total_ns: f64) {
        // Demanglers spell template arguments differently, so a kernel goes by what comes before them.
        let name = name.split('<').next().unwrap_or(name);
        self.calls.push((name.into(), calls));
        self.total_ns += total_ns;
    }
}

/// Compares the kernels' counts and times with those of `torch.profiler`.
pub fn agreement(bench: &Workbench) -> Result<Vec<Row>> {
    let script = repository("workloads/train.py");
    bench.run(&format!("{UNSAMPLED} python3"), &[&script])?;
    let mut own = SeenKernels::default();
    for kernel in list(&bench.report("run")?, "kernels") {
        let calls = number(&kernel["calls"]) as u64;
        own.add(text(&kernel["name"]), calls, number(&kernel["total_ns"]));
    }

    let neighbours = repository("workloads/neighbours.py");
    bench.run("python3", &[&neighbours, "kernels", &script])?;
    let output = bench.text("stdout")?;
    let printed: BTreeMap<String, [u64; 2]> =
        serde_json::from_str(output.lines().last().unwrap_or_default())?;
    let mut peer = SeenKernels::default();
    for (name, [calls, total_ns]) in printed {
        peer.add(&name, calls, total_ns as f64);
    }

    own.calls.sort_unstable();
    peer.calls.sort_unstable();
    let pairs = own.calls.iter().zip(&peer.calls);
    let same = pairs.filter(|(own, peer)| own == peer).count();
    let percent_same = 100.0 * same as f64 / own.calls.len().max(peer.calls.len()) as f64;
    let calls: u64 = peer.calls.iter().map(|(_, calls)| calls).sum();
    let counts = format!(
        "Kernels with torch.profiler's count, of {} with {calls} calls",
        peer.calls.len()
    );
    let excess = percent_above(own.total_ns, peer.total_ns);
    Ok(vec![
        Row::new(&counts, percent_same, "%").at_least(100.0),
        Row::new("Kernel time beyond torch.profiler's", excess, "%").within(3.0),
    ])
}

//! The keys of `kymo report --json` about GPUs: their work, their hardware counters, and their *PC samples*,
//! which say what instruction a GPU was running.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use kymo_analysis::{Bound, PcHits, Summary};
use kymo_store::{Category, Instruction, PcLosses, Run};
use schemars::JsonSchema;
use serde::Serialize;

use super::identity::{Stack, stacks};

#[derive(Serialize, JsonSchema)]
pub struct Gpu<'a> {
    devices: Vec<Device<'a>>,
    gpu_time: Option<GpuTime>,
    kernels: Vec<Work<'a>>,
    copies: Vec<SizedWork<'a>>,
    allocations: Vec<SizedWork<'a>>,
    /// The migrations and faults of unified memory.
    unified_memory: Vec<SizedWork<'a>>,
    /// The calls of NCCL and RCCL, with their time on the host.
    collectives: Vec<SizedWork<'a>>,
    /// The GPUs' time, by the marked ranges around its launches.
    gpu_by_range: Vec<Stack<'a>>,
    /// The GPUs' time, by the CPU stacks that launched it.
    gpu_by_stack: Vec<Stack<'a>>,
    gpu_counters: Vec<KernelCounter<'a>>,
    pc_samples: PcSamples<'a>,
    roofline: Vec<RooflinePoint<'a>>,
}

/// The time from a process's first work on a GPU to its last, as a mean over the processes.
#[derive(Serialize, JsonSchema)]
struct GpuTime {
    /// The time in which a kernel ran that does not communicate.
    compute_ns: u64,
    /// The time in which only kernels ran that do communicate.
    exposed_communication_ns: u64,
    /// The time in which only copies ran.
    exposed_copy_ns: u64,
    idle_ns: u64,
}

#[derive(Serialize, JsonSchema)]
struct Device<'a> {
    name: &'a str,
    vendor: &'a str,
    uuid: &'a str,
    architecture: &'a str,
}

/// The totals of one kernel, or of one kind of operation.
#[derive(Serialize, JsonSchema)]
pub struct Work<'a> {
    pub name: &'a str,
    pub calls: u64,
    pub total_ns: u64,
}

/// The totals of one kind of operation that moves or allocates memory.
#[derive(Serialize, JsonSchema)]
pub struct SizedWork<'a> {
    #[serde(flatten)]
    pub work: Work<'a>,
    pub bytes: u64,
}

/// The values that one hardware counter has had in the dispatches of one kernel.
#[derive(Serialize, JsonSchema)]
pub struct KernelCounter<'a> {
    pub kernel: &'a str,
    pub counter: &'a str,
    pub dispatches: u64,
    sum: f64,
    pub mean: f64,
    min: f64,
    pub max: f64,
}

/// Which instructions the GPUs were running.
#[derive(Serialize, JsonSchema)]
struct PcSamples<'a> {
    valid: u64,
    invalid: u64,
    dropped: u64,
    lines: Vec<GpuLine<'a>>,
    instructions: Vec<GpuInstruction<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct GpuLine<'a> {
    function: &'a str,
    /// The file and the line.
    source: &'a str,
    samples: u64,
    /// The samples in which the instruction was issued, and did not stall.
    issued: u64,
    /// The other samples, by the reason for the stall.
    stalls: BTreeMap<&'a str, u64>,
}

#[derive(Serialize, JsonSchema)]
struct GpuInstruction<'a> {
    #[serde(flatten)]
    line: GpuLine<'a>,
    instruction: &'a str,
    offset: u64,
}

/// Where a kernel stands against the limits of its GPU.
#[derive(Serialize, JsonSchema)]
pub struct RooflinePoint<'a> {
    pub kernel: &'a str,
    total_ns: u64,
    pub flops_per_byte: f64,
    pub gigaflops_per_second: f64,
    /// The kernel's rate, as a share of the most that its intensity allows.
    pub percent_of_roof: f64,
    /// The lower limit: `memory` or `compute`.
    pub bound: &'static str,
    peak_gigabytes_per_second: f64,
    peak_gigaflops_per_second: f64,
    peak_tensor_gigaflops_per_second: Option<f64>,
}

impl<'a> Gpu<'a> {
    pub fn of(run: &'a Run, summary: &'a Summary) -> Self {
        let devices = run.devices.iter().map(|device| Device {
            name: &device.name,
            vendor: &device.vendor,
            uuid: &device.uuid,
            architecture: &device.architecture,
        });
        Self {
            devices: devices.collect(),
            gpu_time: summary.gpu_usage.mean_time(run).map(|time| GpuTime {
                compute_ns: time.compute_ns,
                exposed_communication_ns: time.exposed_communication_ns,
                exposed_copy_ns: time.exposed_copy_ns,
                idle_ns: time.idle_ns,
            }),
            kernels: work(run, summary, &Category::KERNELS)
                .into_iter()
                .map(|kernel| kernel.work)
                .collect(),
            copies: work(run, summary, &Category::COPIES),
            allocations: work(run, summary, &Category::ALLOCATIONS),
            unified_memory: work(run, summary, &Category::PAGING),
            collectives: work(run, summary, &Category::COLLECTIVES),
            gpu_by_range: stacks(&summary.launches.by_range, run),
            gpu_by_stack: stacks(&summary.launches.by_stack, run),
            gpu_counters: kernel_counters(run, summary),
            pc_samples: pc_samples(run, summary),
            roofline: roofline(run, summary),
        }
    }
}

/// The totals of each name of these categories, the longest first.
pub fn work<'a>(run: &'a Run, summary: &Summary, categories: &[Category]) -> Vec<SizedWork<'a>> {
    let mut all = Vec::new();
    for id in summary.longest_names(run, categories) {
        let totals = summary.totals(id);
        all.push(SizedWork {
            work: Work {
                name: run.text(id),
                calls: totals.calls,
                total_ns: totals.total_ns,
            },
            bytes: totals.bytes,
        });
    }
    all
}

/// The hardware counters of each kernel. The kernels that took longest come first.
pub fn kernel_counters<'a>(run: &'a Run, summary: &'a Summary) -> Vec<KernelCounter<'a>> {
    let mut all = Vec::from_iter(&summary.kernel_counters);
    all.sort_by_key(|((kernel, _), _)| {
        (Reverse(summary.totals(*kernel).total_ns), run.text(*kernel))
    });
    let counters = all
        .into_iter()
        .map(|((kernel, counter), values)| KernelCounter {
            kernel: run.text(*kernel),
            counter,
            dispatches: values.dispatches,
            sum: values.sum,
            mean: values.mean(),
            min: values.min,
            max: values.max,
        });
    counters.collect()
}

/// The PC samples of all processes that could not be used.
pub fn pc_losses(run: &Run) -> PcLosses {
    let mut all = PcLosses::default();
    for process in &run.processes {
        all += process.gpu_code.losses;
    }
    all
}

fn pc_samples<'a>(run: &'a Run, summary: &Summary) -> PcSamples<'a> {
    let line = |place: &'a Instruction, hits: PcHits| GpuLine {
        function: &place.function,
        source: &place.source,
        samples: hits.samples,
        issued: hits.issued,
        stalls: hits
            .stalls
            .into_iter()
            .map(|(reason, samples)| (run.text(reason), samples))
            .collect(),
    };
    let (samples, PcLosses { invalid, dropped }) = (&summary.pc_samples, pc_losses(run));
    let instructions = samples
        .instructions(run)
        .into_iter()
        .map(|(place, hits)| GpuInstruction {
            line: line(place, hits),
            instruction: &place.text,
            offset: place.offset,
        });
    PcSamples {
        valid: samples.count(),
        invalid,
        dropped,
        lines: samples
            .lines(run)
            .into_iter()
            .map(|(place, hits)| line(place, hits))
            .collect(),
        instructions: instructions.collect(),
    }
}

/// A point for each kernel that has the counters for one, the longest kernel first.
pub fn roofline<'a>(run: &'a Run, summary: &Summary) -> Vec<RooflinePoint<'a>> {
    let points = kymo_analysis::roofline(summary)
        .into_iter()
        .map(|point| RooflinePoint {
            kernel: run.text(point.kernel),
            total_ns: point.total_ns,
            flops_per_byte: point.flops_per_byte,
            gigaflops_per_second: point.gigaflops_per_second,
            percent_of_roof: point.percent_of_roof,
            bound: match point.bound {
                Bound::Memory => "memory",
                Bound::Compute => "compute",
            },
            peak_gigabytes_per_second: point.peak_gigabytes_per_second,
            peak_gigaflops_per_second: point.peak_gigaflops_per_second,
            peak_tensor_gigaflops_per_second: point.peak_tensor_gigaflops_per_second,
        });
    points.collect()
}

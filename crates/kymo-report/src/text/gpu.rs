//! The sections of the text report about GPUs: their work, their counters and metrics, and their *PC samples*,
//! which say what instruction a GPU was running.

use kymo_analysis::{Node, PcHits, Summary};
use kymo_store::{Category, DeviceId, Instruction, Owner, PcLosses, Run};

use super::communicators;
use super::tree::tree;
use crate::json::gpu::{self, SizedWork};
use crate::table::Table;
use crate::terminal::printable;
use crate::units::{count, duration, number, quantity, size};

/// The tables that both the full and the brief report have.
pub fn lists(run: &Run, summary: &Summary, rows: usize) -> [String; 5] {
    let moves = |title, time_heading, categories: &[Category]| {
        let mut table = Table::new(title, [time_heading, "size", "calls"], "kind");
        table.first_rows(
            gpu::work(run, summary, categories),
            2 * rows,
            |SizedWork { work, bytes }| {
                let bytes = if bytes > 0 {
                    size(bytes)
                } else {
                    String::new()
                };
                (
                    [duration(work.total_ns), bytes, count(work.calls)],
                    work.name.into(),
                )
            },
        );
        table.render()
    };
    [
        kernels(run, summary, rows),
        moves("Copies", "total", &Category::COPIES),
        moves("Unified memory", "total", &Category::PAGING),
        moves("Collectives", "on the host", &Category::COLLECTIVES),
        communicators::table(run, summary, rows),
    ]
}

/// The tables of hardware counters and PC samples.
pub fn measured(run: &Run, summary: &Summary, rows: usize) -> [String; 3] {
    [
        roofline(run, summary, rows),
        kernel_counters(run, summary, 2 * rows),
        pc_samples(run, summary, rows),
    ]
}

/// How the time from the first work on a GPU to the last is spent.
pub fn time(run: &Run, summary: &Summary) -> String {
    let headings = ["compute", "communication", "copies", "idle"];
    let mut table = Table::new("GPU time", headings, "");
    if let Some(time) = summary.gpu_usage.mean_time(run) {
        let times = [
            time.compute_ns,
            time.exposed_communication_ns,
            time.exposed_copy_ns,
            time.idle_ns,
        ];
        table.row(
            times.map(duration),
            "from a process's first work to its last",
        );
    }
    table.render()
}

/// The tables that only the full report has.
pub fn details(run: &Run, summary: &Summary) -> String {
    let figures = |_, node: &Node| [duration(node.total), count(node.calls)];
    let by_range = Table::new("GPU time by range", ["total", "operations"], "range");
    let by_stack = Table::new(
        "GPU time by launch stack",
        ["total", "operations"],
        "function",
    );
    let mut allocations = Table::new("GPU allocations", ["size", "calls"], "kind");
    for SizedWork { work, bytes } in gpu::work(run, summary, &Category::ALLOCATIONS) {
        allocations.row([size(bytes), count(work.calls)], work.name);
    }
    [
        tree(by_range, &summary.launches.by_range, run, figures),
        tree(by_stack, &summary.launches.by_stack, run, figures),
        allocations.render(),
        metrics(run, summary),
    ]
    .concat()
}

fn kernels(run: &Run, summary: &Summary, rows: usize) -> String {
    let mut table = Table::new("Top kernels", ["total", "mean", "calls"], "kernel");
    table.first_rows(
        gpu::work(run, summary, &Category::KERNELS),
        rows,
        |SizedWork { work, .. }| {
            let mean = work.total_ns / work.calls.max(1);
            (
                [duration(work.total_ns), duration(mean), count(work.calls)],
                work.name.into(),
            )
        },
    );
    table.render()
}

fn roofline(run: &Run, summary: &Summary, rows: usize) -> String {
    let mut table = Table::new(
        "Roofline",
        ["GFLOP/s", "FLOP a byte", "of its roof", "bound by"],
        "kernel",
    );
    table.first_rows(gpu::roofline(run, summary), rows, |point| {
        let share = format!("{:.1}%", point.percent_of_roof);
        (
            [
                number(point.gigaflops_per_second),
                number(point.flops_per_byte),
                share,
                point.bound.into(),
            ],
            point.kernel.into(),
        )
    });
    table.render()
}

fn kernel_counters(run: &Run, summary: &Summary, rows: usize) -> String {
    let mut table = Table::new(
        "GPU counters",
        ["mean", "highest", "dispatches"],
        "counter, kernel",
    );
    table.first_rows(gpu::kernel_counters(run, summary), rows, |values| {
        (
            [
                number(values.mean),
                number(values.max),
                count(values.dispatches),
            ],
            format!("{}  {}", values.counter, values.kernel),
        )
    });
    table.render()
}

fn pc_samples(run: &Run, summary: &Summary, rows: usize) -> String {
    let (samples, losses) = (&summary.pc_samples, gpu::pc_losses(run));
    let valid = samples.count();
    if valid == 0 && losses == PcLosses::default() {
        return String::new();
    }
    let places = |title, places: Vec<(&Instruction, PcHits)>, label: fn(&Instruction) -> String| {
        let mut table = Table::new(title, ["share", "samples", "commonest stall"], "place");
        table.first_rows(places, rows, |(place, hits)| {
            let figures = [
                share(hits.samples, valid),
                count(hits.samples),
                commonest_stall(&hits, run),
            ];
            let name = format!("{}  {}", label(place), place.function);
            (figures, name.trim_end().into())
        });
        table.render()
    };
    format!(
        "\nPC samples: {} valid, {} invalid, {} dropped\n{}{}",
        count(valid),
        count(losses.invalid),
        count(losses.dropped),
        places("Hot GPU lines", samples.lines(run), |place| place
            .source
            .clone()),
        places(
            "Hot GPU instructions",
            samples.instructions(run),
            Instruction::label
        )
    )
}

fn share(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole as f64)
}

fn commonest_stall(hits: &PcHits, run: &Run) -> String {
    let stalls = hits
        .stalls
        .iter()
        .map(|(reason, samples)| (*samples, run.text(*reason)));
    match stalls.max() {
        Some((samples, reason)) => {
            format!("{} {}", printable(reason), share(samples, hits.samples))
        }
        None => String::new(),
    }
}

/// A table of each GPU's metrics, such as its power. Those that stayed at zero are left to the JSON.
fn metrics(run: &Run, summary: &Summary) -> String {
    let mut text = String::new();
    for (id, device) in DeviceId::enumerate(&run.devices) {
        let title = format!("GPU {id}: {}, {}", device.name, device.uuid);
        let mut table = Table::new(&title, ["total", "mean", "highest"], "metric");
        for (&(counter, owner), totals) in &summary.counters.totals {
            if owner == Owner::Device(id) && totals.max > 0.0 {
                let counter = &run.counters[counter.index()];
                let show = |value| quantity(value, &counter.unit);
                let figures = if counter.is_total {
                    [show(totals.sum), String::new(), String::new()]
                } else {
                    [String::new(), show(totals.mean()), show(totals.max)]
                };
                table.row(figures, &counter.name);
            }
        }
        text += &table.render();
    }
    text
}

//! The parts of the terminal's report that concern GPUs.

use kymo_analysis::{Node, Profile, Summary};
use kymo_store::{Category, DeviceId, Owner, Run};

use super::table::Table;
use super::tree::tree;
use super::{communicators, hardware};
use crate::units::{count, duration, quantity, size};

pub fn lists(run: &Run, summary: &Summary, rows: usize) -> String {
    let mut kernels = Table::new("Top kernels", ["total", "mean", "calls"], "kernel");
    kernels.first_rows(
        summary.ranked(run, &Category::KERNELS),
        rows,
        |(name, it)| {
            (
                [
                    duration(it.total_ns),
                    duration(it.total_ns / it.calls.max(1)),
                    count(it.calls),
                ],
                name.text.clone(),
            )
        },
    );
    let moves = [
        ("Copies", "total", &Category::COPIES[..]),
        ("Unified memory", "total", &Category::PAGING[..]),
        ("Collectives", "on the host", &Category::COLLECTIVES[..]),
    ];
    let moves = moves.map(|(title, time, categories)| {
        let mut table = Table::new(title, [time, "size", "calls"], "kind");
        table.first_rows(summary.ranked(run, categories), 2 * rows, |(name, it)| {
            let bytes = if it.bytes > 0 {
                size(it.bytes)
            } else {
                String::new()
            };
            (
                [duration(it.total_ns), bytes, count(it.calls)],
                name.text.clone(),
            )
        });
        table.render()
    });
    kernels.render()
        + &moves.concat()
        + &communicators::table(run, summary, rows)
        + &hardware::counters(run, summary, rows)
        + &hardware::samples(run, summary, rows)
}

pub fn details(run: &Run, summary: &Summary) -> String {
    let figures = |_, it: &Node| [duration(it.total), count(it.calls)];
    let by_range = Table::new("GPU time by range", ["total", "operations"], "range");
    let by_stack = Table::new(
        "GPU time by launch stack",
        ["total", "operations"],
        "function",
    );
    let mut allocations = Table::new("GPU allocations", ["size", "calls"], "kind");
    for (name, it) in summary.ranked(run, &Category::ALLOCATIONS) {
        allocations.row([size(it.bytes), count(it.calls)], &name.text);
    }
    [
        tree(by_range, &summary.gpu_by_range, run, figures),
        tree(by_stack, &summary.gpu_by_stack, run, figures),
        allocations.render(),
        metrics(run, &summary.profile),
    ]
    .concat()
}

/// Those that stayed at zero are left to the JSON.
fn metrics(run: &Run, profile: &Profile) -> String {
    let of_device = |(id, device): (u32, &kymo_store::Device)| {
        let mut table = Table::new(
            &format!("GPU {id}: {}, {}", device.name, device.uuid),
            ["total", "mean", "highest"],
            "metric",
        );
        for ((counter, _), it) in profile
            .counters
            .iter()
            .filter(|((_, owner), it)| *owner == Owner::Device(DeviceId(id)) && it.most > 0.0)
        {
            let counter = &run.counters[counter.index()];
            let figures = if counter.is_total {
                [Some(it.sum), None, None]
            } else {
                [None, Some(it.mean()), Some(it.most)]
            };
            table.row(
                figures.map(|it| it.map(|it| quantity(it, &counter.unit)).unwrap_or_default()),
                &counter.name,
            );
        }
        table.render()
    };
    (0..).zip(&run.devices).map(of_device).collect()
}

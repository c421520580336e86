//! The parts of the report that come from GPUs' counters and PC samples.

use std::cmp::Reverse;

use kymo_analysis::{Counted, Hits, Summary, roofline};
use kymo_store::{Instruction, NameId, PcLosses, Run};
use serde_json::{Value, json};

use super::table::Table;
use crate::units::{count, number};

/// The kernels that took longest come first.
fn counts<'a>(run: &'a Run, summary: &'a Summary) -> Vec<(&'a str, &'a str, Counted)> {
    let mut all = Vec::from_iter(&summary.hardware.counts);
    all.sort_by_key(|((kernel, _), _)| {
        (
            Reverse(summary.totals[kernel.index()].total_ns),
            run.text(*kernel),
        )
    });
    all.into_iter()
        .map(|((kernel, counter), it)| (run.text(*kernel), &**counter, *it))
        .collect()
}

fn losses(run: &Run) -> PcLosses {
    let mut all = PcLosses::default();
    run.processes
        .iter()
        .for_each(|it| all += it.gpu_code.losses);
    all
}

pub fn counters(run: &Run, summary: &Summary, rows: usize) -> String {
    let mut table = Table::new(
        "GPU counters",
        ["mean", "highest", "dispatches"],
        "counter, kernel",
    );
    table.first_rows(counts(run, summary), 2 * rows, |(kernel, counter, it)| {
        (
            [number(it.mean()), number(it.most), count(it.dispatches)],
            format!("{counter}  {kernel}"),
        )
    });
    let mut roofs = Table::new(
        "Roofline",
        ["GFLOP/s", "FLOP a byte", "of its roof", "bound by"],
        "kernel",
    );
    roofs.first_rows(roofline(run, summary), rows, |it| {
        let share = format!("{:.1}%", it.percent_of_roof);
        (
            [
                number(it.gigaflops_per_second),
                number(it.flops_per_byte),
                share,
                it.bound.into(),
            ],
            it.kernel.into(),
        )
    });
    roofs.render() + &table.render()
}

pub fn samples(run: &Run, summary: &Summary, rows: usize) -> String {
    let (all, PcLosses { invalid, dropped }) = (summary.hardware.samples(), losses(run));
    if all == 0 && losses(run) == PcLosses::default() {
        return String::new();
    }
    let share = |part: u64, whole: u64| format!("{:.1}%", 100.0 * part as f64 / whole as f64);
    let table = |title, ranked: Vec<(&Instruction, Hits)>, label: fn(&Instruction) -> String| {
        let mut table = Table::new(title, ["share", "samples", "commonest stall"], "place");
        table.first_rows(ranked, rows, |(place, it)| {
            let stall = it
                .stalls
                .iter()
                .max_by_key(|(id, samples)| (**samples, run.text(**id)));
            let stall = stall.map(|(id, samples)| {
                format!(
                    "{} {}",
                    crate::terminal::printable(run.text(*id)),
                    share(*samples, it.samples)
                )
            });
            (
                [
                    share(it.samples, all),
                    count(it.samples),
                    stall.unwrap_or_default(),
                ],
                format!("{}  {}", label(place), place.function)
                    .trim_end()
                    .into(),
            )
        });
        table.render()
    };
    let [all_text, invalid, dropped] = [all, invalid, dropped].map(count);
    format!("\nPC samples: {all_text} valid, {invalid} invalid, {dropped} dropped\n")
        + &table("Hot GPU lines", summary.hardware.lines(run), |it| {
            it.source.clone()
        })
        + &table(
            "Hot GPU instructions",
            summary.hardware.instructions(run),
            Instruction::label,
        )
}

pub fn members(run: &Run, summary: &Summary) -> [(&'static str, Value); 3] {
    let counters = counts(run, summary)
        .into_iter()
        .map(|(kernel, counter, it)| {
            json!({
                "kernel": kernel, "counter": counter, "dispatches": it.dispatches,
                "sum": it.sum, "mean": it.mean(), "min": it.least, "max": it.most,
            })
        });
    let describe = |(place, it): (&Instruction, Hits)| {
        let stalls = it
            .stalls
            .iter()
            .map(|(id, samples): (&NameId, _)| (run.text(*id), json!(samples)));
        json!({"function": place.function, "source": place.source, "samples": it.samples, "issued": it.issued, "stalls": Value::from_iter(stalls)})
    };
    let instructions = summary
        .hardware
        .instructions(run)
        .into_iter()
        .map(|(place, hits)| {
            let mut row = describe((place, hits));
            (row["instruction"], row["offset"]) = (place.text.clone().into(), place.offset.into());
            row
        });
    let samples = json!({
        "valid": summary.hardware.samples(), "invalid": losses(run).invalid, "dropped": losses(run).dropped,
        "lines": Value::from_iter(summary.hardware.lines(run).into_iter().map(describe)),
        "instructions": Value::from_iter(instructions),
    });
    [
        ("gpu_counters", counters.collect()),
        ("pc_samples", samples),
        ("roofline", json!(roofline(run, summary))),
    ]
}

//! Causal experiments, as rocprofiler-systems' `experiments.json` and as Coz's profile.

use std::io::{self, Write};

use kymo_store::{Candidate, Experiment, Part, Progress, Run, fingerprint};
use serde_json::{Value, json};

use crate::writer::one_line;

/// The CPU time that a sample nominally stands for.
const SAMPLING_PERIOD: u64 = 1_000_000;

/// Each with its selection. Both formats want a baseline for each, so one that serves all is repeated.
fn experiments<'a>(part: &'a Part, run: &'a Run) -> Vec<(&'a Candidate, &'a Experiment)> {
    let trials = run.parts.iter().map(|it| &it.trial);
    let mut tried = Vec::from_iter(trials.flat_map(|trial| {
        trial
            .experiments
            .iter()
            .filter_map(|it| trial.candidate_of(it))
    }));
    tried.sort_by_cached_key(|it| it.name());
    tried.dedup_by_key(|it| it.name());
    let selections = |it| {
        part.trial
            .candidate_of(it)
            .map_or_else(|| tried.clone(), |it| vec![it])
    };
    part.trial
        .experiments
        .iter()
        .flat_map(|it| {
            selections(it)
                .into_iter()
                .map(move |selection| (selection, it))
        })
        .collect()
}

fn parts(run: &Run) -> impl Iterator<Item = &Part> {
    run.parts
        .iter()
        .filter(|it| !it.trial.experiments.is_empty())
}

fn sampled(part: &Part) -> impl Iterator<Item = &(Candidate, u64)> {
    part.trial.candidates.iter().filter(|it| it.1 > 0)
}

/// Up to the end of its last experiment.
fn runtime(part: &Part) -> u64 {
    part.trial
        .experiments
        .last()
        .map_or(0, |it| it.end.0.saturating_sub(part.anchor.time.0))
}

fn info(it: &Candidate) -> Value {
    let lines = Vec::from_iter((it.line > 0).then(|| json!({"file": it.file, "line": it.line})));
    json!({
        "address": it.address, "load_address": 0, "file": it.file, "line": it.line,
        "func": it.function, "dfunc": it.function, "inlines": [], "dwarf_info": lines,
    })
}

fn point(
    Progress {
        name,
        visits,
        latency,
    }: &Progress,
) -> Value {
    let [delta, arrival, departure] =
        latency.map_or([*visits, 0, 0], |it| [0, it.arrivals, *visits]);
    let hash = fingerprint(&Vec::from_iter(name.bytes().map(u64::from)));
    json!({"hash": hash, "name": name, "delta": delta, "arrival": arrival, "departure": departure})
}

pub fn json(run: &Run, out: &mut impl Write) -> io::Result<()> {
    let records = parts(run).map(|part| {
        let mut global_delay = 0;
        let experiments = (1..).zip(experiments(part, run)).map(|(index, (selection, it))| {
            let scaling = f64::from(it.speedup) / 100.0;
            global_delay += it.delay_ns.0;
            json!({
                "index": index, "virtual_speedup": it.speedup, "sampling_period": SAMPLING_PERIOD, "batch_size": 1, "scaling_factor": 1.0,
                "start_time": it.start.0, "end_time": it.end.0, "experiment_time": it.end.0.saturating_sub(it.start.0), "duration": it.duration().0,
                "selected": it.selected, "sample_delay": SAMPLING_PERIOD * u64::from(it.speedup) / 100, "delay_scaling": scaling,
                "total_delay": it.delay_ns.0, "global_delay": global_delay, "paused_time": it.paused_ns.0,
                "selection": {"address": selection.address, "symbol_address": if selection.is_line { 0 } else { selection.address }, "info": info(selection)},
                "progress_points": Value::from_iter(it.progress.iter().map(point)),
            })
        });
        let samples = sampled(part).map(|(it, count)| json!({"count": count, "location": it.name(), "info": info(it), "dlinfo": {}}));
        json!({"startup_time": part.anchor.wall, "runtime": runtime(part), "experiments": Value::from_iter(experiments), "samples": Value::from_iter(samples)})
    });
    serde_json::to_writer(
        &mut *out,
        &json!({"rocprofsys": {"causal": {"records": Value::from_iter(records)}}}),
    )?;
    writeln!(out)
}

pub fn coz(run: &Run, out: &mut impl Write) -> io::Result<()> {
    for part in parts(run) {
        writeln!(out, "startup\ttime={}", part.anchor.wall)?;
        for (selection, it) in experiments(part, run) {
            let (name, speedup, duration) = (
                one_line(&selection.name()),
                f64::from(it.speedup) / 100.0,
                it.duration().0,
            );
            writeln!(
                out,
                "experiment\tselected={name}\tspeedup={speedup:.2}\tduration={duration}\tselected-samples={}",
                it.selected
            )?;
            for Progress {
                name,
                visits,
                latency,
            } in &it.progress
            {
                let name = one_line(name);
                match latency {
                    None => writeln!(out, "throughput-point\tname={name}\tdelta={visits}")?,
                    Some(it) => {
                        let (arrivals, under_way) =
                            (it.arrivals, it.waiting_ns.0 as f64 / duration.max(1) as f64);
                        writeln!(
                            out,
                            "latency-point\tname={name}\tarrivals={arrivals}\tdepartures={visits}\tdifference={under_way:.3}"
                        )?;
                    }
                }
            }
        }
        writeln!(out, "runtime\ttime={}", runtime(part))?;
        sampled(part).try_for_each(|(it, count)| {
            writeln!(
                out,
                "samples\tlocation={}\tcount={count}",
                one_line(&it.name())
            )
        })?;
    }
    Ok(())
}

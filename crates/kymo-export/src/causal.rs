//! Writes causal experiments as rocprofiler-systems' `experiments.json`, and as Coz's profile.
//!
//! An *experiment* pretends for a while that one function or line, its *candidate*, is faster, by
//! delaying all other threads. It measures the effect at the program's *progress points*. A
//! *baseline* is an experiment with no speed-up.

use std::io::{self, Write};

use kymo_store::{Candidate, Experiment, Part, Progress, Run, fingerprint};
use serde_json::{Value, json};

use crate::writer::one_line;

/// The CPU time that a sample nominally stands for.
const SAMPLING_PERIOD: u64 = 1_000_000;

/// The experiments of one part of the run, each with its candidate. Both formats want a baseline
/// for each candidate, so one that serves all of them is repeated.
fn experiments<'a>(part: &'a Part, run: &'a Run) -> Vec<(&'a Candidate, &'a Experiment)> {
    let mut tried = Vec::new();
    for Part { causal: log, .. } in &run.parts {
        tried.extend(
            log.experiments
                .iter()
                .filter_map(|experiment| log.candidate_of(experiment)),
        );
    }
    tried.sort_by_cached_key(|candidate| candidate.name());
    tried.dedup_by_key(|candidate| candidate.name());
    let mut all = Vec::new();
    for experiment in &part.causal.experiments {
        match part.causal.candidate_of(experiment) {
            Some(candidate) => all.push((candidate, experiment)),
            None => all.extend(tried.iter().map(|candidate| (*candidate, experiment))),
        }
    }
    all
}

fn parts_with_experiments(run: &Run) -> impl Iterator<Item = &Part> {
    run.parts
        .iter()
        .filter(|part| !part.causal.experiments.is_empty())
}

/// The candidates that have had samples, with their numbers of samples.
fn sampled(part: &Part) -> impl Iterator<Item = &(Candidate, u64)> {
    part.causal
        .candidates
        .iter()
        .filter(|(_, samples)| *samples > 0)
}

/// The nanoseconds from the start of a part to the end of its last experiment.
fn runtime(part: &Part) -> u64 {
    part.causal.experiments.last().map_or(0, |experiment| {
        experiment.end.0.saturating_sub(part.anchor.time.0)
    })
}

fn candidate_json(candidate: &Candidate) -> Value {
    let lines = Vec::from_iter(
        (candidate.line > 0).then(|| json!({"file": candidate.file, "line": candidate.line})),
    );
    json!({
        "address": candidate.address,
        "load_address": 0,
        "file": candidate.file,
        "line": candidate.line,
        "func": candidate.function,
        "dfunc": candidate.function,
        "inlines": [],
        "dwarf_info": lines,
    })
}

fn progress_json(progress: &Progress) -> Value {
    let (delta, arrival, departure) = match progress.latency {
        Some(latency) => (0, latency.arrivals, progress.visits),
        None => (progress.visits, 0, 0),
    };
    let hash = fingerprint(&Vec::from_iter(progress.name.bytes().map(u64::from)));
    json!({
        "hash": hash,
        "name": progress.name,
        "delta": delta,
        "arrival": arrival,
        "departure": departure,
    })
}

/// `global_delay` is the delay that this experiment and all earlier ones have added.
fn experiment_json(
    index: usize,
    candidate: &Candidate,
    experiment: &Experiment,
    global_delay: u64,
) -> Value {
    let symbol_address = if candidate.is_line {
        0
    } else {
        candidate.address
    };
    json!({
        "index": index,
        "virtual_speedup": experiment.speedup,
        "sampling_period": SAMPLING_PERIOD,
        "batch_size": 1,
        "scaling_factor": 1.0,
        "start_time": experiment.start,
        "end_time": experiment.end,
        "experiment_time": experiment.end.saturating_sub(experiment.start),
        "duration": experiment.duration(),
        "selected": experiment.selected,
        "sample_delay": SAMPLING_PERIOD * u64::from(experiment.speedup) / 100,
        "delay_scaling": f64::from(experiment.speedup) / 100.0,
        "total_delay": experiment.delay_ns,
        "global_delay": global_delay,
        "paused_time": experiment.paused_ns,
        "selection": {
            "address": candidate.address,
            "symbol_address": symbol_address,
            "info": candidate_json(candidate),
        },
        "progress_points": Value::from_iter(experiment.progress.iter().map(progress_json)),
    })
}

fn part_json(part: &Part, run: &Run) -> Value {
    let mut global_delay = 0;
    let mut described = Vec::new();
    for (index, (candidate, experiment)) in (1..).zip(experiments(part, run)) {
        global_delay += experiment.delay_ns.0;
        described.push(experiment_json(index, candidate, experiment, global_delay));
    }
    let mut samples = Vec::new();
    for (candidate, count) in sampled(part) {
        samples.push(json!({
            "count": count,
            "location": candidate.name(),
            "info": candidate_json(candidate),
            "dlinfo": {},
        }));
    }
    json!({
        "startup_time": part.anchor.wall,
        "runtime": runtime(part),
        "experiments": described,
        "samples": samples,
    })
}

/// Writes `experiments.json`, with a record for each time that the program was run.
pub fn json(run: &Run, out: &mut impl Write) -> io::Result<()> {
    let records = Value::from_iter(parts_with_experiments(run).map(|part| part_json(part, run)));
    writeln!(
        out,
        "{}",
        json!({"rocprofsys": {"causal": {"records": records}}})
    )
}

/// Writes Coz's profile, which has a line of tab-separated fields for each fact.
pub fn coz(run: &Run, out: &mut impl Write) -> io::Result<()> {
    for part in parts_with_experiments(run) {
        writeln!(out, "startup\ttime={}", part.anchor.wall)?;
        for (candidate, experiment) in experiments(part, run) {
            write_coz_experiment(candidate, experiment, out)?;
        }
        writeln!(out, "runtime\ttime={}", runtime(part))?;
        for (candidate, count) in sampled(part) {
            let name = one_line(&candidate.name());
            writeln!(out, "samples\tlocation={name}\tcount={count}")?;
        }
    }
    Ok(())
}

fn write_coz_experiment(
    candidate: &Candidate,
    experiment: &Experiment,
    out: &mut impl Write,
) -> io::Result<()> {
    let name = one_line(&candidate.name());
    let speedup = f64::from(experiment.speedup) / 100.0;
    let duration = experiment.duration().0;
    write!(out, "experiment\tselected={name}\tspeedup={speedup:.2}")?;
    writeln!(
        out,
        "\tduration={duration}\tselected-samples={}",
        experiment.selected
    )?;
    for progress in &experiment.progress {
        let (name, visits) = (one_line(&progress.name), progress.visits);
        let Some(latency) = progress.latency else {
            writeln!(out, "throughput-point\tname={name}\tdelta={visits}")?;
            continue;
        };
        // The time that all requests have waited, over the elapsed time, is the mean number under
        // way.
        let under_way = latency.waiting_ns.as_f64() / duration.max(1) as f64;
        write!(
            out,
            "latency-point\tname={name}\tarrivals={}",
            latency.arrivals
        )?;
        writeln!(out, "\tdepartures={visits}\tdifference={under_way:.3}")?;
    }
    Ok(())
}

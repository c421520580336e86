//! The timemory export, as Hatchet reads it, and metrics of regions.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::{Folder, Recorded, repository, shared_data, succeed, tool};

/// By name: calls, and the inclusive and the exclusive sum.
fn hatchet(folder: &Folder, metric: &str) -> BTreeMap<String, [f64; 3]> {
    let words = [
        &tool("venv/bin/python"),
        &repository("scripts/hatchet_totals.py"),
        "run.kymo/wall_clock.json",
        metric,
    ];
    serde_json::from_str(&succeed(&mut folder.command(&words))).unwrap()
}

fn assert_totals(folder: &Folder, recorded: &Recorded, recursive: &[&str]) {
    let found = hatchet(folder, "wall_clock");
    for name in recorded.region_names() {
        let ([calls, total, own], figure) = (found[name], |key| recorded.region(name, key) as f64);
        assert_eq!(
            [calls, (own * 1e9).round()],
            ["calls", "self_ns"].map(figure),
            "{name}"
        );
        assert!(
            recursive.contains(&name) || (total * 1e9).round() == figure("total_ns"),
            "{name}"
        );
    }
}

const EXPORT: [&str; 3] = ["--functions", "--format", "timemory,timemory-text"];

#[test]
fn a_thread_stands_where_it_was_created_and_not_where_it_first_ran() {
    let folder = Folder::with("phases.c");
    // On one CPU, it mostly first runs when its creator waits in `step`.
    let cpu = folder.shell("awk '/Cpus_allowed_list/ {print $2 + 0}' /proc/self/status");
    for _ in 0..10 {
        folder.sample(&EXPORT, &["taskset", "-c", cpu.trim(), "./app", "steps"]);
        let table = folder.shell("cat run.kymo/wall_clock.txt");
        assert!(table.contains("| |1>>>   |_helper "), "{table}");
    }
}

#[test]
fn hatchet_has_the_reports_totals() {
    let folder = Folder::with("loops.c");
    assert_totals(&folder, &folder.sample(&EXPORT, &["./app"]), &[]);
    let table = folder.shell("cat run.kymo/wall_clock.txt");
    let row = table
        .lines()
        .find(|line| line.starts_with("| |0>>>   |_two_loops "))
        .unwrap();
    assert_eq!(
        row.split(" | ")
            .skip(1)
            .take(4)
            .map(str::trim)
            .collect::<Vec<_>>(),
        ["2", "2", "wall_clock", "sec"]
    );
    assert!(
        table.trim().lines().all(|line| line.len() == row.len())
            && table.contains("REAL-CLOCK TIMER")
    );

    folder.compile("cc -O2 -pthread", "phases.c", "app");
    assert_totals(
        &folder,
        &folder.sample(&EXPORT, &["./app", "ticks", "0.1"]),
        &[],
    );
    assert_totals(&folder, &folder.sample(&EXPORT, &["./app", "steps"]), &[]);

    folder.compile("cc -O2 -pthread", "endings.c", "app");
    assert_totals(
        &folder,
        &folder.sample(&EXPORT, &["./app", "deep"]),
        &["deep"],
    );
}

#[test]
fn it_has_the_keys_of_timemorys_own_file() {
    let Some(path) = shared_data("amd/timemory/wall.tree.json") else {
        return;
    };
    let folder = Folder::with("phases.c");
    folder.sample(&EXPORT, &["./app", "steps"]);
    let theirs: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let (theirs, ours) = (
        &theirs["timemory"]["WALL_CLOCK"],
        &folder.json("run.kymo/wall_clock.json")["timemory"]["wall_clock"],
    );
    for place in [
        "",
        "/properties",
        "/mpi/0/0/children/0/node",
        "/mpi/0/0/children/0/node/exclusive/stats",
    ] {
        let mut keys = theirs.pointer(place).unwrap().as_object().unwrap().keys();
        let missing = keys.find(|key| {
            *key != "cereal_class_version" && ours.pointer(place).unwrap().get(key).is_none()
        });
        assert_eq!(json!(missing), Value::Null, "{place}");
    }
}

#[test]
fn regions_can_have_cpu_time_memory_faults_and_events() {
    let folder = Folder::with("phases.c");
    let options = [
        "--format",
        "timemory",
        "--region-metrics",
        "cpu-time,peak-memory,page-faults,minor-faults",
    ];
    folder
        .sample(&options, &["./app", "measured"])
        .assert_no_gap("measured in regions");
    let cpu = hatchet(&folder, "thread_cpu_clock");
    assert!(
        (0.1..0.15).contains(&cpu["burn"][1]) && cpu["tick"][1] < 0.02 && cpu["measured"][2] < 0.01,
        "{cpu:?}"
    );
    assert!((19.0..23.0).contains(&hatchet(&folder, "peak_rss")["touch"][1]));
    for metric in ["page_faults", "minor-faults"] {
        let faults = hatchet(&folder, metric);
        assert!(
            (5120.0..5200.0).contains(&faults["touch"][1]) && faults["burn"][1] < 20.0,
            "{faults:?}"
        );
    }
}

//! Findings and the critical path. The benchmark compares their costs with what a repair saves.

use serde_json::Value;

use crate::support::{
    Capture, Folder, Mpi, ON_STAND_INS, Recorded, Synthetic, replay, repository, text,
};

fn find<'a>(recorded: &'a Recorded, kind: &str) -> Option<&'a Value> {
    recorded
        .list("findings")
        .iter()
        .find(|it| it["kind"] == kind)
}

/// Other programs may take CPUs away, and enough of that hides any fault.
fn fairly_undisturbed<'a>(folder: &'a Folder, command: &[&str]) -> Recorded<'a> {
    let is_quiet = |it: &Recorded| {
        find(it, "oversubscription").is_none_or(|it| it["share"].as_f64() < Some(45.0))
    };
    (0..5)
        .map(|_| folder.sample(&[], command))
        .find(is_quiet)
        .unwrap_or_else(|| folder.sample(&[], command))
}

#[test]
fn each_fault_of_threads_is_found_until_it_is_repaired() {
    let folder = Folder::new();
    folder.compile(
        "cc -O2 -g -pthread",
        &repository("workloads/faults.c"),
        "app",
    );
    for (fault, kind, evidence) in [
        ("hot", "hot_function", "planted (faults.c:"),
        ("lock", "lock_contention", "in update_table"),
        ("imbalance", "thread_imbalance", "2 threads"),
    ] {
        let planted = fairly_undisturbed(&folder, &["./app", fault]);
        let first = planted
            .list("findings")
            .iter()
            .find(|it| it["kind"] != "oversubscription");
        assert!(
            first.is_some_and(
                |it| it["kind"] == kind && it["message"].as_str().unwrap().contains(evidence)
            ),
            "{:#}",
            planted.report["findings"]
        );
        assert!(
            text(&planted.output.stderr).contains(first.unwrap()["next_step"].as_str().unwrap())
        );
        assert_eq!(
            find(
                &fairly_undisturbed(&folder, &["./app", fault, "repaired"]),
                kind
            ),
            None
        );
    }
    assert_eq!(
        folder
            .sample(&[], &["./app", "oversubscription"])
            .list("findings")[0]["kind"],
        "oversubscription"
    );
}

#[test]
fn a_pool_that_is_given_no_work_is_no_imbalance() {
    let folder = Folder::new();
    folder.compile("cc -O1 -fopenmp", "idle_pool.c", "app");
    let recorded = folder.sample(&[], &["env", "OMP_WAIT_POLICY=passive", "./app"]);
    assert!(recorded.report["threads"] == 4 && find(&recorded, "hot_function").is_some());
    assert_eq!(find(&recorded, "thread_imbalance"), None);
}

#[test]
fn threads_that_take_turns_lose_nothing_to_each_other() {
    let folder = Folder::new();
    folder.compile("cc -O1 -fopenmp -pthread", "taking_turns.c", "app");
    for arguments in [&[][..], &["locking"]] {
        let command = [&["env", "OMP_WAIT_POLICY=passive", "./app"], arguments].concat();
        let recorded = folder.sample(&[], &command);
        assert_eq!(recorded.report["threads"], 5);
        for kind in ["thread_imbalance", "lock_contention"] {
            assert_eq!(find(&recorded, kind), None);
        }
    }
}

fn share_of(recorded: &Recorded, is_wanted: impl Fn(&Value) -> bool) -> f64 {
    let path = &recorded.report["critical_path"];
    assert!(
        path["total_ns"].as_u64() <= recorded.report["elapsed_ns"].as_u64(),
        "{path:#}"
    );
    path["legs"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| is_wanted(it))
        .map(|it| it["share"].as_f64().unwrap())
        .sum()
}

#[test]
fn the_critical_path_leads_through_what_is_waited_for() {
    let folder = Folder::new();
    folder.compile("cc -O2 -pthread", &repository("workloads/rounds.c"), "app");
    let recorded = folder.sample(&[], &["sh", "-c", "./app 0.6 400 20 background; true"]);
    assert_eq!(
        recorded.report["samples"]["functions"]
            .as_array()
            .unwrap()
            .iter()
            .take(2)
            .filter(|it| it["name"] == "background_work")
            .count(),
        1
    );
    assert!(
        share_of(&recorded, |it| it["function"] == "long_work") > 70.0,
        "{:#}",
        recorded.report["critical_path"]
    );
    assert_eq!(
        share_of(&recorded, |it| it["function"] == "background_work"),
        0.0
    );

    let folder = Mpi::Open.with("mpi_steps.c");
    let recorded = Mpi::Open.record(&folder, 3, &[], &["./app", "12", "late", "1"]);
    let late = share_of(&recorded, |it| it["rank"] == 1)
        * recorded.report["critical_path"]["total_ns"]
            .as_f64()
            .unwrap()
        / 100.0;
    assert!(late > 1e9, "{:#}", recorded.report["critical_path"]);
}

#[test]
fn threads_that_only_serve_the_main_one_are_blamed_for_nothing() {
    let folder = Folder::with_stand_ins(13);
    folder.compile(
        "cc -O1 -pthread -Wl,--no-as-needed libcupti.so.13",
        "served.c",
        "app",
    );
    let recorded = folder.record_by(&ON_STAND_INS, &[], &["./app"]);
    let main = &recorded.list("processes")[0]["pid"];
    assert!(
        share_of(&recorded, |it| it["tid"] == *main) > 70.0,
        "{:#}",
        recorded.report["critical_path"]
    );
    let idle = find(&recorded, "gpu_idle").unwrap();
    assert!(
        idle["stack"]
            .as_array()
            .unwrap()
            .contains(&"prepare".into()),
        "{idle:#}"
    );
}

#[test]
fn a_pause_of_the_recording_is_no_idleness_and_hides_no_other_run() {
    let folder = Folder::new();
    let record = |is_paused: bool| {
        Synthetic::record(&folder, |run| {
            for start in [0, 900_000] {
                (0..100)
                    .map(|it| start + 1000 * it)
                    .for_each(|at| run.kernel("a", at, [at + 5, at + 1005], 0));
            }
            is_paused.then(|| run.pause([100_005, 900_000]));
        })
    };
    assert!(find(&record(false), "gpu_idle").is_some());
    folder.shell("mv run.kymo whole.kymo");
    assert!(find(&record(true), "gpu_idle").is_none());
    let elapsed = |runs: &[&str]| {
        let report = crate::support::succeed(folder.kymo(&["report", "--json"]).args(runs));
        serde_json::from_str::<serde_json::Value>(&report).unwrap()["elapsed_ns"]
            .as_u64()
            .unwrap()
    };
    assert_eq!(
        elapsed(&["whole.kymo", "run.kymo"]),
        elapsed(&["whole.kymo"])
    );
}

type Step = fn(&mut Synthetic, u64, bool) -> u64;

/// Each writes one step from a time on, with its fault or without, and returns the step's end.
#[rustfmt::skip]
const GPU_FAULTS: [(&str, Option<&str>, Step); 8] = [
    ("gpu_idle", Some("host_work"), |run, at, is_planted| {
        let at = at + if is_planted { 3000 } else { 0 };
        run.kernel("a", at, [at + 5, at + 500], 0);
        run.kernel("b", at + 5, [at + 500, at + 1000], 0);
        run.kernel("c", at + 10, [at + 1000, at + 1500], 0);
        at + 1500
    }),
    ("gpu_idle", Some("launch"), |run, at, is_planted| {
        run.kernel("a", at, [at + 5, at + 25], 0);
        at + if is_planted { 70 } else { 20 }
    }),
    ("host_sync", None, |run, at, is_planted| {
        run.kernel("a", at, [at + 5, at + 25], 0);
        is_planted.then(|| run.call("cudaStreamSynchronize", [at + 5, at + 60]));
        at + if is_planted { 70 } else { 20 }
    }),
    ("gpu_idle", Some("copy"), |run, at, is_planted| {
        run.kernel("a", at, [at + 5, at + 505], 0);
        run.upload(if is_planted { [at + 505, at + 1005] } else { [at + 5, at + 505] }, 25_000_000, false);
        at + if is_planted { 1000 } else { 500 }
    }),
    ("small_kernels", None, |run, at, is_planted| {
        let (count, length) = if is_planted { (10, 2) } else { (1, 12) };
        (0..count).for_each(|it| run.kernel("a", at + 12 * it, [at + 12 * it + 5, at + 12 * it + 5 + length], 0));
        at + 12 * count
    }),
    ("pageable_copy", None, |run, at, is_planted| {
        let end = at + if is_planted { 1000 } else { 200 };
        run.upload([at, end], 5_000_000, is_planted);
        run.kernel("a", end, [end + 5, end + 300], 0);
        end + 300
    }),
    ("exposed_communication", None, |run, at, is_planted| {
        let start = at + if is_planted { 500 } else { 0 };
        run.kernel("a", at, [at + 5, at + 505], 0);
        run.kernel("ncclDevKernel_AllReduce", at, [start + 5, start + 505], 1);
        start + 500
    }),
    ("gpu_throttled", None, |run, at, is_planted| {
        let is_held = is_planted && at > 0;
        run.reading("device_clock_gfx", at, if is_held { 1e9 } else { 2e9 });
        run.reading("device_throttle_thermal", at, is_held.into());
        let end = at + if is_held { 1000 } else { 500 };
        run.kernel("a", at, [at + 5, end + 5], 0);
        end
    }),
];

#[test]
fn each_synthetic_fault_of_a_gpu_comes_first_and_costs_what_its_repair_saves() {
    let folder = Folder::new();
    for (kind, cause, step) in GPU_FAULTS {
        let record = |is_planted| {
            Synthetic::record(&folder, |run| {
                _ = (0..1000).fold(0, |at, _| step(run, at, is_planted))
            })
        };
        let [planted, repaired] = [true, false].map(record);
        let saved = [&planted, &repaired].map(|it| it.report["elapsed_ns"].as_f64().unwrap());
        let first = &planted.list("findings")[0];
        assert!(
            first["kind"] == kind && first["cause"].as_str() == cause,
            "{kind}: {:#}",
            planted.report["findings"]
        );
        assert!(
            (first["cost_ns"].as_f64().unwrap() / (saved[0] - saved[1]) - 1.0).abs() < 0.25,
            "{saved:?} {first:#}"
        );
        assert_eq!(find(&repaired, kind), None);
    }
}

#[test]
fn the_path_follows_a_synchronisation_onto_its_stream_and_back() {
    let folder = Folder::new();
    let recorded = Synthetic::record(&folder, |run| {
        for at in (0..100).map(|it| it * 1000) {
            run.kernel("long", at + 200, [at + 250, at + 990], 3);
            run.kernel("beside", at + 210, [at + 260, at + 700], 4);
            run.call("cudaDeviceSynchronize", [at + 220, at + 1000]);
        }
    });
    // Of each millisecond, the kernel takes 740 µs, and its stream 45 µs to start it.
    assert_eq!(
        [3, 4].map(|stream| share_of(&recorded, |it| it["stream"] == stream)),
        [78.5, 0.0]
    );
}

/// The savings are those that the benchmark has measured without Kymo, on the machine of the captures.
#[test]
fn each_fault_on_an_h100_comes_first_and_costs_what_its_repair_saves() {
    let folder = Folder::new();
    for (fault, kind, saved_ms) in [
        ("hot", "hot_function", 800.0),
        ("idle", "gpu_idle", 321.0),
        ("pageable", "pageable_copy", 694.0),
        // A tenth of it is kept.
        ("small", "small_kernels", 41.6),
    ] {
        let [planted, repaired] = ["", "-repaired"]
            .map(|it| Capture::timed(&format!("fault-{fault}{it}"), &[]).replay(&folder));
        let first = &planted.list("findings")[0];
        let error = first["cost_ns"].as_f64().unwrap() / 1e6 / saved_ms - 1.0;
        assert!(
            first["kind"] == kind && error.abs() < 0.25,
            "{:#}",
            planted.report["findings"]
        );
        assert_eq!(find(&repaired, kind), None);
    }
}

#[test]
fn real_captures_show_small_kernels_and_pageable_memory() {
    let folder = Folder::new();
    let recorded = replay(&folder, "launch-empty-50000", |_| ());
    assert_eq!(
        Vec::from_iter(recorded.list("findings").iter().map(|it| &it["kind"])),
        ["small_kernels", "gpu_idle"]
    );
    assert!(
        find(&recorded, "gpu_idle").unwrap()["cause"] == "launch"
            && find(&recorded, "small_kernels").unwrap()["kernels"] == 50_000
    );
    let pageable = "SELECT COUNT(*) FROM slice WHERE EXTRACT_ARG(arg_set_id, 'debug.host_memory') = 'pageable'";
    assert_eq!(
        replay(&folder, "copies", |_| ()).perfetto(&[], &[pageable]),
        ["40"]
    );
}

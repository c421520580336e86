//! Time windows and the flight recorder.

use crate::support::{Folder, PTRACE, Recorded, assert_refused, status};

/// Checks "DEPTH NAME CALLS" of each row of the timemory export, and of the Perfetto export.
fn assert_rows(folder: &Folder, recorded: &Recorded, expected: &[&str]) {
    let profile = folder.json(recorded.export("timemory", &[]));
    let rows = profile["timemory"]["wall_clock"]["ranks"][0]["graph"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| {
            let indent = if row["depth"] == 0 {
                "|0>>> "
            } else {
                "|0>>> |_"
            };
            format!(
                "{} {} {}",
                row["depth"],
                row["prefix"]
                    .as_str()
                    .unwrap()
                    .strip_prefix(indent)
                    .unwrap(),
                row["entry"]["laps"]
            )
        });
    assert_eq!(Vec::from_iter(rows), expected);
    let slices = "SELECT depth || ' ' || name || ' ' || COUNT(*) FROM slice WHERE category = 'host'
        GROUP BY name, depth ORDER BY MIN(ts)";
    assert_eq!(recorded.perfetto(&[], &[slices]), expected);
}

fn check_time_window_program(selection: &[&str], program: &str) {
    let folder = Folder::new();
    folder.compile("g++ -O0 -g", "time_window.cpp", "trace-time-window");
    folder.instrument(
        "trace-time-window",
        "trace-time-window.inst",
        &["--caller-include", "inner"],
    );
    let record =
        |window: &[&str]| folder.sample(&[selection, window].concat(), &[&format!("./{program}")]);

    let recorded = record(&["--duration", "1.25"]);
    assert_rows(
        &folder,
        &recorded,
        &[
            &format!("0 {program} 1"),
            "1 outer_a() 1",
            "1 outer_b() 1",
            "1 outer_c() 1",
        ],
    );
    // A region is not clipped by the window's end.
    assert!(
        recorded.region("outer_c()", "total_ns") >= 500_000_000
            && recorded.region("outer_c()", "unfinished") == 0
    );
    assert!(recorded.region("outer_c()", "total_ns") < 900_000_000);

    let recorded = record(&["--delay", "0.75", "--duration", "1"]);
    assert_rows(&folder, &recorded, &["0 outer_c() 1", "0 outer_d() 1"]);
    assert_eq!(recorded.windows(), [[0.75, 1.75]]);
}

#[test]
fn the_time_window_program_at_run_time() {
    check_time_window_program(&["--caller-include", "inner"], "trace-time-window");
}

#[test]
fn the_time_window_program_rewritten() {
    check_time_window_program(&[], "trace-time-window.inst");
}

#[test]
fn periods_gate_every_source_in_every_process() {
    let folder = Folder::with("phases.c");
    assert_refused(
        &folder,
        &["run", "--period", "1", "./app"],
        125,
        &["DELAY:DURATION"],
    );
    assert_refused(
        &folder,
        &["run", "--duration", "0", "./app"],
        125,
        &["above zero"],
    );
    let options = [
        "--functions=^(tick|burn)$",
        "--period",
        "0.4:0.2:1,1.2:0.2:1,0.1:0.1",
    ];
    let recorded = folder.sample(&options, &["./app", "ticks", "2.5"]);
    assert_eq!(
        recorded.windows()[..4],
        [[0.4, 0.6], [1.8, 2.0], [2.1, 2.2], [2.3, 2.4]]
    );

    // Each source and process, with how many of the first two windows it has, and its events outside all.
    let query = "WITH origin AS (SELECT MIN(start) AS time FROM rocpd_info_process),
        events AS (SELECT name AS source, start AS time FROM regions
            UNION ALL SELECT IIF(event_id IN (SELECT event_id FROM rocpd_pmc_event), 'counter', 'sample'), timestamp FROM rocpd_sample),
        placed AS (SELECT source, (events.time - origin.time) / 100000000 AS tenth FROM events, origin)
        SELECT source, MAX(tenth IN (4, 5)) + MAX(tenth IN (18, 19)), SUM(tenth < 25 AND tenth NOT IN (4, 5, 18, 19, 21, 23))
        FROM placed GROUP BY source";
    assert_eq!(
        recorded.rocpd(&[], &[query]),
        ["burn|2|0", "counter|2|0", "sample|2|0", "tick|2|0"]
    );
    for thread in recorded.list("per_thread") {
        let seen: u64 = ["running_ns", "preempted_ns", "blocked_ns"]
            .map(|it| thread[it].as_u64().unwrap())
            .iter()
            .sum();
        assert!((550_000_000..=700_000_000).contains(&seen), "{thread}");
    }
    recorded.folded().assert_share("burn", "main;burn", 0.95);
}

#[test]
fn on_the_cpu_clock_sleep_does_not_count() {
    let folder = Folder::with("phases.c");
    let options = [
        "--functions=^(tick|burn)$",
        "--clock",
        "cpu",
        "--delay",
        "0.2",
        "--duration",
        "0.2",
    ];
    let recorded = folder.sample(&options, &["./app", "sleep-then-burn"]);
    assert!(
        recorded.calls("tick") == 0 && (15..=25).contains(&recorded.calls("burn")),
        "{}",
        recorded.report["regions"]
    );
}

#[test]
fn a_region_opens_the_window_for_all_threads() {
    let folder = Folder::with("phases.c");
    let calls = |it: &Recorded| {
        ["step", "in_step", "between_steps", "early", "tick"].map(|name| it.calls(name))
    };
    let recorded = folder.sample(&["--functions", "--during", "^step$"], &["./app", "steps"]);
    assert_eq!(
        (calls(&recorded), recorded.windows().len()),
        ([10, 10, 0, 0, 0], 10)
    );
    recorded.folded().assert_share("burn", "step;burn", 1.0);
    assert_eq!(
        calls(&folder.sample(
            &["--functions", "--start-at", "^step$"],
            &["./app", "steps"]
        )),
        [10, 10, 10, 0, 10]
    );

    let recorded = folder.sample(
        &["--start-at", "^step$", "--duration", "0.005"],
        &["./app", "steps"],
    );
    assert_eq!(
        (recorded.region_names(), recorded.calls("step")),
        (vec!["step"], 1)
    );
    let recorded = folder.sample(&["--during", "stepp"], &["./app", "steps"]);
    recorded.assert_gap("no window opened");
    recorded.assert_gap("The nearest: step");
}

#[test]
fn without_ptrace_windows_still_hold() {
    let folder = Folder::with("phases.c");
    let options = ["--functions=^tick$", "--delay", "0.4", "--duration", "0.2"];
    let recorded = folder.record_by(&folder.denying(PTRACE), &options, &["./app", "ticks", "1"]);
    assert!((5..=21).contains(&recorded.calls("tick")));
    recorded.assert_gap("cost as much between windows");
}

#[test]
fn a_flight_recorder_has_the_last_moments_before_a_crash() {
    let folder = Folder::with("phases.c");
    let recorded = folder.record(&["--functions", "--last", "0.5"], &["./app", "crash"]);
    assert_eq!(
        (status(&recorded.output), &recorded.report["complete"]),
        (139, &true.into())
    );
    assert_eq!(
        ["early", "last_words", "main"].map(|it| recorded.calls(it)),
        [0, 1, 0]
    );
    assert!((5..=51).contains(&recorded.calls("late")) && recorded.function("burn", "self") > 0.0);
    // Their entries are in files that are gone.
    for name in ["main", "sleeper"] {
        assert!(
            (450_000_000..=500_000_000).contains(&recorded.region(name, "total_ns")),
            "{}",
            recorded.report["regions"]
        );
    }
    assert_eq!(recorded.nesting().callers("late"), ["main"]);
    let files = folder.shell("ls run.kymo/*/");
    assert!(
        !files.contains("events-000002") && files.lines().count() < 12,
        "{files}"
    );
    assert_eq!(
        recorded.perfetto(&[], &["SELECT depth FROM slice WHERE name = 'last_words'"]),
        ["2"]
    );
}

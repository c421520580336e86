//! Causal profiling. These check the accounting; the benchmark checks how true the predictions are.

use std::os::unix::process::CommandExt;

use serde_json::Value;

use crate::support::{Folder, Recorded, assert_refused, repository, status, succeed, text};

/// `line` is the options and the command.
fn causal<'a>(folder: &'a Folder, line: &str) -> Recorded<'a> {
    let mut command = folder.kymo(&["causal", "-o", "run.kymo"]);
    command.args(line.split(' '));
    Recorded::new(folder, command.process_group(0).output().unwrap())
}

fn experiments(recorded: &Recorded, folder: &Folder) -> Vec<Value> {
    let all = folder.json(recorded.export("causal", &[]));
    let records = all["rocprofsys"]["causal"]["records"].as_array().unwrap();
    records
        .iter()
        .flat_map(|it| it["experiments"].as_array().unwrap().clone())
        .collect()
}

fn sum(experiments: &[Value], speedup: u8, key: &str) -> f64 {
    let chosen = experiments
        .iter()
        .filter(|it| it["virtual_speedup"] == speedup);
    chosen.map(|it| it[key].as_f64().unwrap()).sum()
}

fn with_progress() -> Folder {
    let (folder, api) = (Folder::new(), repository("api"));
    let compiler = format!("cc -O2 -g -I{api}/include");
    folder.compile(
        &format!("{compiler} -shared -fPIC"),
        &format!("{api}/stubs/user.c"),
        "librocprof-sys-user.so",
    );
    let linked = "-Wl,--no-as-needed,-rpath,$ORIGIN ./librocprof-sys-user.so";
    folder.compile(&format!("{compiler} {linked}"), "progress.c", "app");
    folder
}

#[test]
fn a_thread_pauses_unless_another_has_woken_it() {
    let folder = Folder::new();
    let compiler = format!("cc -O2 -pthread -I{}", repository("api/include"));
    folder.compile(&compiler, "handover.c", "app");
    let woken = "join mutex rwlock condition barrier semaphore futex pipe socket poll";
    for way in woken.split(' ').chain(["sleep", "timeout"]) {
        let recorded = causal(
            &folder,
            &format!("--force -s 50 -F ^selected$ ./app {way} 0.9"),
        );
        assert_eq!(status(&recorded.output), 0, "{way}");
        let all = experiments(&recorded, &folder);
        let [delay, paused] = ["total_delay", "paused_time"].map(|key| sum(&all, 50, key));
        assert!(delay > 0.0 && sum(&all, 0, "total_delay") == 0.0, "{way}");
        let is_right = if woken.contains(way) {
            paused == 0.0
        } else {
            paused > delay / 2.0
        };
        assert!(is_right, "{way}: paused for {paused} of {delay}");
    }
}

#[test]
fn rusts_locks_and_lines_are_understood() {
    let folder = Folder::new();
    folder.compile("rustc -O -g --edition 2024", "handover.rs", "app");
    let recorded = causal(
        &folder,
        "-m line -s 50 --progress end_round -F selected ./app",
    );
    let all = experiments(&recorded, &folder);
    assert!(sum(&all, 50, "total_delay") > 0.0 && sum(&all, 50, "paused_time") == 0.0);
    let source = std::fs::read_to_string(repository("crates/kymo/tests/programs/handover.rs"));
    let line = source
        .unwrap()
        .lines()
        .position(|it| it.ends_with("// hot"))
        .unwrap()
        + 1;
    let first = &all[0]["selection"]["info"];
    assert!(first["file"].as_str().unwrap().ends_with("handover.rs") && first["line"] == line);
}

#[test]
fn lines_are_the_same_in_dwarf_4_and_5() {
    let folder = Folder::new();
    let tried = ["cc -gdwarf-4", "cc -gdwarf-5", "clang -gdwarf-5"].map(|compiler| {
        folder.compile(
            &format!("{compiler} -O2 -pthread"),
            &repository("workloads/rounds.c"),
            "app",
        );
        let line = "--force -m line -s 50 --progress run_round --function-exclude short ./app 0.8";
        let all = experiments(&causal(&folder, line), &folder);
        assert_eq!(all[0]["selection"]["symbol_address"], 0);
        ["file", "line", "dfunc"].map(|key| all[0]["selection"]["info"][key].to_string())
    });
    assert!(
        tried
            .iter()
            .all(|it| *it == tried[0] && it[2] == "\"long_work\""),
        "{tried:?}"
    );
}

/// AMD's validator reads these keys, and computes a prediction in this way.
#[test]
fn every_header_counts_and_the_files_agree_with_the_report() {
    let folder = with_progress();
    for backend in ["perf", "timer"] {
        let recorded = causal(
            &folder,
            &format!("--force --backend {backend} -s 50 -F serve ./app 1.5"),
        );
        assert_eq!(text(&recorded.output.stdout), "done\n");
        let points = [
            "amd request|true",
            "amd round|false",
            "coz request|true",
            "coz round|false",
        ];
        let own = ["kymo\tround|false", "kymo request|true"];
        assert_eq!(
            recorded.rows("progress_points", &["name", "latency"]),
            [&points[..], &own].concat()
        );

        let file = folder.json("run.kymo/experiments.json");
        let record = &file["rocprofsys"]["causal"]["records"][0];
        let sample = &record["samples"][0];
        assert!(sample["count"].as_u64() > Some(0) && sample["info"]["dfunc"] == "serve");
        assert!(sample["info"]["dwarf_info"][0]["line"].as_u64() > Some(0));
        let all = record["experiments"].as_array().unwrap();
        for it in all {
            let number = |key: &str| it[key].as_u64().unwrap();
            assert_eq!(
                number("duration"),
                number("experiment_time") - number("total_delay")
            );
            assert!(
                it["selection"]["symbol_address"] != 0
                    && it["selection"]["info"]["dfunc"] == "serve"
            );
        }
        let period = |speedup: u8| {
            let chosen = all.iter().filter(|it| it["virtual_speedup"] == speedup);
            let points = chosen.flat_map(|it| it["progress_points"].as_array().unwrap());
            let visits = points.filter(|it| it["name"] == "coz round");
            sum(all, speedup, "duration")
                / visits.map(|it| it["delta"].as_f64().unwrap()).sum::<f64>()
        };
        let own = recorded
            .list("causal")
            .iter()
            .find(|it| it["point"] == "coz round")
            .unwrap();
        let [low, predicted, high] =
            ["low", "predicted_speedup", "high"].map(|key| own[key].as_f64().unwrap());
        assert!(
            (predicted - 100.0 * (1.0 - period(50) / period(0))).abs() < 1e-6,
            "{own}"
        );
        assert!(
            low < predicted
                && predicted < high
                && own["selection"] == "serve"
                && own["virtual_speedup"] == 50
        );

        let coz = std::fs::read_to_string(folder.path("run.kymo/experiments.coz")).unwrap();
        assert_eq!(
            coz.matches("\nexperiment\tselected=serve\tspeedup=0.")
                .count(),
            all.len()
        );
        assert!(
            coz.contains("\nthroughput-point\tname=kymo round\tdelta="),
            "{coz}"
        );
        assert!(text(&recorded.output.stderr).contains("50% faster"));
    }
}

#[test]
fn runs_add_up_and_a_kill_loses_no_experiment() {
    let folder = with_progress();
    let speedups = |recorded| {
        Vec::from_iter(
            experiments(&recorded, &folder)
                .iter()
                .map(|it| it["virtual_speedup"].as_u64().unwrap()),
        )
    };
    let first = causal(&folder, "-e -n 2 -s 50 -F serve ./app 0.1");
    assert_eq!(text(&first.output.stdout), "done\ndone\n");
    assert!(
        first.list("causal").is_empty() && text(&first.output.stderr).contains("too little data")
    );
    let all = causal(&folder, "--append -e -n 3 -s 50 -F serve ./app 0.1");
    assert_eq!(
        all.rows("causal", &["selection", "point"]),
        ["serve|end-to-end"]
    );
    assert_eq!(speedups(all), [0, 50, 50, 0, 50]);

    // The program kills its group, and so the recorder too.
    let killed = causal(&folder, "--force -s 50 ./app 1.5 kill");
    assert_eq!(
        (status(&killed.output), &killed.report["complete"]),
        (137, &false.into())
    );
    assert!(speedups(killed).len() >= 4);
}

#[test]
fn what_is_lacking_is_named_with_its_remedy() {
    let folder = with_progress();
    folder.compile("cc -O2 -pthread", &repository("workloads/rounds.c"), "bare");
    for (line, gap) in [
        (
            "./bare 0.2",
            "No progress point was reached. Pass --progress",
        ),
        ("-F nothing ./app 0.2", "The scope is empty"),
        ("-B nothing ./app 0.2", "The scope is empty"),
        // The clock is read by code that is inlined from spin.h.
        (
            "--source-exclude progress.c --source-exclude spin.h ./app 0.2",
            "The scope is empty",
        ),
        (
            "-m line --progress run_round ./bare 0.2",
            "no debug information",
        ),
        ("--delay 60 ./app 0.2", "ended before any experiment"),
        ("./app 0.2 signal", "signal 62"),
    ] {
        let recorded = causal(&folder, &format!("--force {line}"));
        assert_eq!(status(&recorded.output), 0, "{line}");
        recorded.assert_gap(gap);
    }
    assert_refused(
        &folder,
        &["causal", "-s", "20,120", "./app"],
        125,
        &["from 0 to 100"],
    );
    assert_refused(
        &folder,
        &["causal", "-o", "run.kymo", "./app", "0"],
        125,
        &["--force"],
    );
    assert_eq!(succeed(&mut folder.command(&["./app", "0"])), "done\n");
}

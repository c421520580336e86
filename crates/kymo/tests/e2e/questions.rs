//! `--within`, repeated regions, `diff` and `query`.

use serde_json::{Value, json};

use crate::support::{
    Folder, Recorded, Synthetic, assert_refused, repository, status, succeed, text,
};

fn answer(folder: &Folder, arguments: &[&str]) -> Value {
    serde_json::from_str(&succeed(folder.kymo(arguments).arg("--json"))).unwrap()
}

/// Synthetic: 200 steps of 1 ms, but for the 37th. Each launches a kernel that runs after its end.
fn steps(folder: &Folder) -> Recorded<'_> {
    Synthetic::record(folder, |run| {
        run.region("epoch", [0, 1_000_000], |run| {
            for (number, at) in (1..=200).map(|it| (it, it * 4000)) {
                let length = if number == 37 {
                    3000
                } else {
                    1000 + number % 3 * 10
                };
                run.region("step", [at, at + length], |run| {
                    run.region("=cmd()\x1b", [at, at + 5], |_| ())
                });
                run.kernel("late", at + 100, [at + 3200, at + 3300], 0);
                run.region("ns::rest:2", [at + 3000, at + 3500], |run| {
                    run.kernel("other", at + 3100, [at + 3400, at + 3450], 0)
                });
            }
        })
    })
}

#[test]
fn within_reads_the_chosen_instances_and_the_work_that_they_launch() {
    let folder = Folder::new();
    let repeated = steps(&folder).list("repeated")[0].clone();
    let near = |key: &str, micros: f64| {
        (repeated[key].as_f64().unwrap() / micros / 1e3 - 1.0).abs() < 0.004
    };
    assert!(
        near("median_ns", 1010.0) && near("p99_ns", 1020.0) && repeated["max_ns"] == 3_000_000,
        "{repeated}"
    );
    assert!(
        repeated["name"] == "step"
            && repeated["slowest"] == 37
            && repeated["slowest_at_ns"] == 148_000_000
    );

    for (wish, calls, micros) in [
        ("step:37", 1, 3000),
        ("step:1-3", 3, 3030),
        ("step:199-", 2, 2030),
        ("step:-2", 2, 2030),
        ("step", 200, 204_000),
    ] {
        let report = answer(&folder, &["report", "run.kymo", "--within", wish]);
        let rows = |list: &str| {
            Value::from_iter(report[list].as_array().unwrap().iter().map(|it| {
                (
                    it["name"].as_str().unwrap(),
                    json!([it["calls"], it["total_ns"]]),
                )
            }))
        };
        let five = [calls, calls * 5000];
        assert_eq!(
            rows("regions"),
            json!({"epoch": [0, micros * 1000], "step": [calls, micros * 1000], "=cmd()\x1b": five, "cudaLaunchKernel": five}),
            "{wish}"
        );
        assert_eq!(
            (rows("kernels"), &report["elapsed_ns"]),
            (
                json!({"late": [calls, calls * 100_000]}),
                &json!(micros * 1000)
            )
        );
    }
    let counts = [
        "SELECT name, COUNT(*) FROM slice WHERE name IN ('epoch', 'step', 'other') GROUP BY 1 ORDER BY 1",
    ];
    assert_eq!(
        folder
            .recorded()
            .perfetto(&["--within", "ns::rest:2:5-7"], &counts),
        ["epoch|3", "other|3"]
    );
    for (wish, words) in [
        ("stop", "nearest names are [\"step\""),
        ("step:201", "more than 200"),
        ("step:0", "count from 1"),
        ("step:3-2", "count from 1"),
    ] {
        assert_refused(
            &folder,
            &["report", "run.kymo", "--within", wish],
            2,
            &[words],
        );
    }
}

#[test]
fn within_narrows_samples_and_waits_too() {
    let folder = Folder::new();
    folder.compile("cc -O2 -pthread", &repository("workloads/faults.c"), "app");
    folder.sample(&["--functions"], &["./app", "hot"]);
    let report = answer(&folder, &["report", "run.kymo", "--within", "planted:2-"]);
    let (samples, thread) = (&report["samples"], &report["per_thread"][0]);
    assert!(
        samples["functions"][0]["name"] == "planted"
            && samples["functions"][0]["self"].as_f64()
                > samples["total"].as_f64().map(|it| it * 0.95),
        "{samples}"
    );
    let states =
        ["running_ns", "preempted_ns", "blocked_ns"].map(|key| thread[key].as_u64().unwrap());
    assert_eq!(report["elapsed_ns"], states.iter().sum::<u64>());
}

#[test]
fn diff_ranks_a_regression_first_and_fails_only_above_its_limit() {
    let folder = Folder::new();
    for (name, slow, fast) in [("a", 1000, 4000), ("same", 1010, 3990), ("b", 1200, 3000)] {
        Synthetic::record(&folder, |run| {
            for at in (0..200).map(|it| it * 8000) {
                run.region("slow", [at, at + slow], |_| ());
                run.region("fast", [at + 2000, at + 2000 + fast], |_| ());
                run.kernel("kernel", at, [at + 10, at + 10 + slow / 2], 0);
            }
        });
        folder.shell(&format!("mv run.kymo {name}"));
    }
    let report = answer(&folder, &["diff", "a", "b", "--fail-above", "21"]);
    let significant = report["changes"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["significant"] == true);
    let rows = Vec::from_iter(
        significant
            .map(|it| format!("{} {} {}", it["kind"], it["name"], it["percent"]).replace('"', "")),
    );
    assert_eq!(
        rows,
        [
            "region slow 20.0",
            "call_path slow 20.0",
            "kernel kernel 20.0",
            "region fast -25.0",
            "call_path fast -25.0"
        ]
    );
    let output = folder
        .kymo(&["diff", "a", "b", "--fail-above", "10"])
        .output()
        .unwrap();
    assert!(
        status(&output) == 1
            && text(&output.stderr).contains("slow is 20.0% slower")
            && text(&output.stdout).contains("+40.0 ms")
    );
    assert!(
        succeed(&mut folder.kymo(&["diff", "a", "same", "--fail-above", "0"]))
            .contains("Nothing has changed")
    );
    succeed(&mut folder.kymo(&["diff", "a", "b", "--fail-above", "10", "--within", "fast"]));
    assert_refused(&folder, &["diff", "a", "missing"], 1, &["missing"]);
    assert_refused(
        &folder,
        &["diff", "a", "b", "--fail-above=much"],
        2,
        &["percentage"],
    );
}

#[test]
fn queries_read_and_never_write() {
    let folder = Folder::new();
    let database = steps(&folder).export("rocpd", &[]);
    let sql = "SELECT name, COUNT(*) AS calls, NULL AS name, -1.5 AS real FROM regions WHERE regions.name LIKE '=%' GROUP BY 1";
    let ask = |arguments: &[&str]| succeed(folder.kymo(&["query"]).args(arguments));
    assert_eq!(
        ask(&["run.kymo", sql]),
        "name          calls  name  real\n=cmd()\\u{1b}    200        -1.5\n"
    );
    assert_eq!(
        ask(&[database, sql, "--csv"]),
        "\"name\",\"calls\",\"name\",\"real\"\n\"'=cmd() \",200,,-1.5\n"
    );
    let rows = answer(&folder, &["query", "run.kymo", sql, "--within", "step:1-4"]);
    assert_eq!(
        rows,
        json!([{"name": "=cmd()\x1b", "calls": 4, "name:3": null, "real": -1.5}])
    );
    assert_eq!(
        ask(&[
            database,
            "--format",
            "json",
            "SELECT 1 WHERE 0; SELECT 2 AS b -- last"
        ]),
        "[]\n[\n  {\"b\": 2}\n]\n"
    );
    assert_eq!(
        folder.shell(&format!(
            "{} query {database} 'SELECT * FROM regions a, regions b' | head -1 | wc -l",
            crate::support::KYMO
        )),
        "1\n"
    );

    let before = folder.shell("ls -R; sha1sum exported");
    for (sql, words) in [
        ("SELEC 1", "syntax error"),
        (
            "SELECT * FROM absent",
            "no such table: absent. The views are",
        ),
        ("DROP VIEW regions", "only read"),
        ("CREATE TEMP TABLE t (a)", "only read"),
        ("PRAGMA user_version = 5", "only read"),
        ("VACUUM INTO 'copy'", "only read"),
        ("ATTACH 'other' AS other", "not authorized"),
    ] {
        assert_refused(&folder, &["query", database, sql], 1, &[words]);
    }
    assert_refused(&folder, &["query", database, " ;"], 2, &["empty"]);
    assert_eq!(folder.shell("ls -R; sha1sum exported"), before);
}

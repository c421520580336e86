//! Coverage, beside gcov's.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::{Folder, status};

/// The count by key of one kind of line in the record of `loops.c`.
fn lcov(folder: &Folder, kind: &str) -> BTreeMap<String, u64> {
    let all = folder.shell("cat run.kymo/coverage.info");
    let record = all
        .split("end_of_record")
        .find(|it| it.contains("/loops.c\n"))
        .unwrap();
    let pairs = record
        .lines()
        .filter_map(|line| line.strip_prefix(kind)?.split_once(','));
    pairs
        .map(|(a, b)| if kind == "DA:" { (a, b) } else { (b, a) })
        .map(|(key, count)| (key.into(), count.parse().unwrap()))
        .collect()
}

/// What gcov says of `loops.c`, from a build of its own.
fn gcov(folder: &Folder, list: &str, [key, count]: [&str; 2]) -> BTreeMap<String, u64> {
    folder.compile("gcc -O0 --coverage", "loops.c", "counted");
    let report: Value =
        serde_json::from_str(&folder.shell("./counted >/dev/null; gcov -jt *.gcda; rm *.gcda"))
            .unwrap();
    let file = report["files"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["file"].to_string().contains("loops.c"))
        .unwrap();
    let entry = |it: &Value| {
        (
            it[key].to_string().replace('"', ""),
            it[count].as_u64().unwrap(),
        )
    };
    file[list].as_array().unwrap().iter().map(entry).collect()
}

#[test]
fn functions_agree_with_gcov_at_launch_and_rewritten() {
    let folder = Folder::new();
    let expected = gcov(&folder, "functions", ["name", "execution_count"]);
    assert_eq!(
        [expected["unused"], expected["tiny"], expected.len() as u64],
        [0, 214, 9]
    );
    for build in ["gcc -O0 -g", "gcc -O2 -g", "clang -O2 -g"] {
        folder.compile(build, "loops.c", "app");
        folder.instrument("app", "app.inst", &["--coverage", "function"]);
        for (options, program) in [
            (&["--coverage", "function"][..], "./app"),
            (&[], "./app.inst"),
        ] {
            let recorded = folder.record_unchanged(options, &[program]);
            assert_eq!(lcov(&folder, "FNDA:"), expected, "{build}");
            assert_eq!(recorded.list("regions").len(), 1);
        }
    }
}

#[test]
fn the_lines_that_ran_agree_with_gcov() {
    let folder = Folder::new();
    let expected = gcov(&folder, "lines", ["line_number", "count"]);
    folder.compile("gcc -O0 -g", "loops.c", "app");
    folder
        .record_unchanged(&["--coverage", "block"], &["./app"])
        .assert_no_gap("no room");
    let found = lcov(&folder, "DA:");
    assert!(expected.values().filter(|it| **it == 0).count() >= 2);
    assert!(
        expected
            .iter()
            .all(|(line, count)| (found[line] > 0) == (*count > 0)),
        "{found:?} {expected:?}"
    );
    assert_eq!([found["29"], found["31"], found["33"]], [2, 0, 1]);
    let summary = folder.shell("lcov --summary run.kymo/coverage.info 2>&1");
    assert!(summary.contains("(8 of 9 functions)"), "{summary}");
}

#[test]
fn the_files_have_the_sum_of_all_processes_even_of_those_that_crash() {
    let folder = Folder::new();
    folder.compile("gcc -O2 -g", "loops.c", "app");
    let options = ["--coverage", "function", "--module-restrict", "loops.c"];
    let recorded = folder.record(
        &options,
        &["sh", "-c", "./app & ./app; wait; exec ./app crash"],
    );
    assert_eq!(
        (
            status(&recorded.output),
            &recorded.report["coverage"][0]["functions_hit"]
        ),
        (134, &json!(8))
    );
    let coverage = &folder.json("run.kymo/coverage.json")["rocprofsys"]["coverage"];
    let summary = &coverage["summary"];
    assert_eq!(
        json!([
            summary["count"],
            summary["size"],
            summary["coverage"]["modules"]
        ]),
        json!([8, 9, 1.0])
    );
    let lengths =
        ["covered", "possible"].map(|it| summary[it]["functions"].as_array().unwrap().len());
    let branches = coverage["details"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["function"] == "branches")
        .unwrap();
    assert_eq!(json!([lengths, branches["count"]]), json!([[8, 9], 9]));
    let line = format!(
        "       9  {:>#8x}  branches [loops.c:{}]\n",
        branches["address"].as_u64().unwrap(),
        branches["line"]
    );
    assert!(folder.shell("cat run.kymo/coverage.txt").contains(&line));

    folder.record(&["--format", "perfetto"], &["./app"]);
    assert_eq!(
        folder.shell("ls run.kymo | grep -v part-"),
        "trace.pftrace\n"
    );
}

#[test]
fn metrics_have_their_regions_beside_coverage() {
    let folder = Folder::with_fib();
    let options = ["--coverage", "function", "--region-metrics", "cpu-time"];
    assert_eq!(folder.sample(&options, &["./fib", "10"]).calls("fib"), 177);
}

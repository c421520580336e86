//! What `report` and `demo` say.

use serde_json::{Value, json};

use crate::support::{Folder, succeed};

#[test]
fn the_json_has_every_promised_key_and_its_times_add_up() {
    let folder = Folder::with_fib();
    let recorded = folder.record(&["--functions"], &["./fib", "33"]);
    let expected = json!({
        "complete": true, "lost_events": 0, "gaps": [], "threads": 1, "kernels": [],
        "functions": {"exact": 2, "estimated": 0, "skipped": 0},
    });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(key, it)| assert_eq!(&recorded.report[key], it, "{key}"));
    assert!(
        recorded.report["samples"]["total"].is_u64()
            && recorded.report["samples"]["truncated"].is_u64()
    );
    let process = &recorded.list("processes")[0];
    let (pid, host) = (process["pid"].as_u64().unwrap(), folder.shell("uname -n"));
    assert_eq!(
        *process,
        json!({"pid": pid, "command": "./fib 33", "rank": null, "host": host.trim(), "exit_code": 0, "signal": null})
    );

    assert_eq!(
        ["fib", "main", "fib [process]"].map(|it| recorded.calls(it)),
        [11_405_773, 1, 1]
    );
    assert!(
        recorded
            .list("regions")
            .iter()
            .all(|it| it["category"] == "host")
    );
    let [total, own] =
        ["total_ns", "self_ns"].map(|key| ["fib", "main"].map(|it| recorded.region(it, key)));
    assert_eq!((total[0], total[1]), (own[0], own[0] + own[1]));
    // The program times the same call by the system's clock, from just outside it.
    let printed = String::from_utf8_lossy(&recorded.output.stdout);
    let inner = printed
        .trim()
        .rsplit('=')
        .next()
        .unwrap()
        .parse::<f64>()
        .unwrap()
        * 1e9;
    assert!(
        total[0] as f64 <= inner * 1.001 && inner <= total[1] as f64 * 1.001,
        "{inner} {total:?}"
    );
}

#[test]
fn mutual_recursion_counts_once() {
    let folder = Folder::new();
    folder.compile("cc -O0", "control_flow.c", "app");
    let recorded = folder.record(&["--functions=^(even|odd)$"], &["./app"]);
    let both = recorded.region("even", "self_ns") + recorded.region("odd", "self_ns");
    assert!(
        recorded.region("even", "total_ns") <= both && recorded.region("odd", "total_ns") <= both
    );
}

#[test]
fn several_runs_add_up_and_one_named_twice_counts_once() {
    let folder = Folder::with_fib();
    for run in ["a", "b"] {
        succeed(&mut folder.kymo(&["run", "--functions", "-o", run, "./fib", "10"]));
    }
    let report: Value = serde_json::from_str(&succeed(
        &mut folder.kymo(&["report", "--json", "a", "b", "./a"]),
    ))
    .unwrap();
    let fib = report["regions"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["name"] == "fib")
        .unwrap();
    assert_eq!(
        (&fib["calls"], &report["functions"]["exact"]),
        (&json!(354), &json!(2))
    );
}

#[test]
fn names_stay_text_in_terminals_and_exports() {
    let folder = Folder::with_fib();
    let name = "a\x1b[2J');DROP TABLE x;--\"é";
    std::fs::rename(folder.path("fib"), folder.path(name)).unwrap();
    let recorded = folder.record(&["--functions"], &[&format!("./{name}"), "3"]);
    let report = succeed(&mut folder.kymo(&["report", "run.kymo"]));
    assert!(
        report.contains("DROP TABLE")
            && !report.contains('\x1b')
            && !recorded.output.stderr.contains(&0x1b)
    );
    assert_eq!(recorded.calls(name), 1);
    let hex: String = name.bytes().map(|byte| format!("{byte:02X}")).collect();
    assert_eq!(
        recorded.rocpd(
            &[],
            &["SELECT hex(name) FROM regions WHERE parent_stack_id = 0"]
        ),
        [&*hex]
    );
    assert_eq!(
        recorded.perfetto(
            &[],
            &["SELECT hex(name) FROM slice WHERE depth = 0 AND category = 'host'"]
        ),
        [hex]
    );
}

#[test]
fn the_demo_shows_its_threads_and_its_advice_works() {
    let folder = Folder::new();
    let shown = succeed(&mut folder.kymo(&["demo"]));
    for words in [
        "5 threads",
        "Call tree",
        "Top regions",
        "240,000",
        "escape_time",
    ] {
        assert!(shown.contains(words), "{shown}");
    }
    let advice = shown
        .split_once("Try next\n")
        .unwrap()
        .1
        .lines()
        .filter(|line| line.contains("demo.kymo"));
    let results: Vec<_> = advice.map(|line| folder.shell(line)).collect();
    assert_eq!(results.len(), 3);
}

#[test]
fn annotated_source_is_right_whatever_ends_its_lines() {
    let folder = Folder::new();
    for end in ["\n", "\r\n", "\r"] {
        let lines = [
            "def hot():",
            "    for _ in range(8000000): pass",
            "hot()",
            "",
        ];
        std::fs::write(folder.path("hot.py"), lines.join(end)).unwrap();
        folder.sample(&[], &["/usr/bin/python3", "hot.py"]);
        succeed(&mut folder.kymo(&["report", "run.kymo", "--html", "page.html", "--force"]));
        let page = std::fs::read_to_string(folder.path("page.html")).unwrap();
        assert!(page.contains(&format!("\"{}\"],[3,", lines[1])), "{end:?}");
    }
}

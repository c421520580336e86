//! Samples and counters in each format, as its own reader sees them.

use serde_json::Value;

use crate::support::{Folder, Recorded, succeed};

fn record(folder: &Folder) -> Recorded<'_> {
    folder.compile("cc -O2 -g -pthread", "running.c", "app");
    folder.sample(
        &["--functions=^(leaf|named|in_child)$"],
        &["./app", "family"],
    )
}

fn faults(recorded: &Recorded) -> f64 {
    let counters = recorded
        .list("counters")
        .iter()
        .filter(|it| it["name"] == "page_faults");
    counters.map(|it| it["total"].as_f64().unwrap()).sum()
}

const FAULTS_BY_TRACK: &str = "SELECT CAST(SUM(most) AS INT) FROM (SELECT MAX(value) AS most FROM counter c
    JOIN process_counter_track t ON c.track_id = t.id WHERE name LIKE 'page_faults%' GROUP BY upid)";

#[test]
fn googles_pprof_has_the_reports_totals() {
    let folder = Folder::new();
    let recorded = record(&folder);
    let file = recorded.export("pprof", &[]);
    let top = |options: &[&str]| {
        let mut pprof = folder.command(&[
            "go",
            "tool",
            "pprof",
            "-top",
            "-nodefraction=0",
            "-nodecount=0",
        ]);
        succeed(pprof.args(options).arg(file).env("HOME", folder.path("")))
    };
    let column = |table: &str, name: &str, index: usize| {
        let row = table
            .lines()
            .find(|line| line.ends_with(&format!("  {name}")))
            .unwrap();
        row.split_whitespace()
            .nth(index)
            .unwrap()
            .trim_end_matches("ns")
            .parse::<f64>()
            .unwrap()
    };
    let (counts, times) = (top(&["-sample_index=samples"]), top(&["-unit=ns"]));
    assert!(
        counts.contains(&format!("of {} total", recorded.samples("total"))),
        "{counts}"
    );
    assert!(
        times.contains(&format!("of {}ns total", recorded.samples("weight"))),
        "{times}"
    );
    for name in ["leaf", "named", "main"] {
        assert_eq!(
            [0, 3].map(|it| column(&counts, name, it)),
            ["self", "total"].map(|it| recorded.function(name, it))
        );
    }
    let waited = column(&top(&["-sample_index=wait", "-unit=ns"]), "main", 3) / 1e9;
    assert!(waited > 0.1 && (waited - recorded.waited("main")).abs() < 0.01);
    assert!(top(&["-lines", "-tagfocus=thread=beta"]).contains("running.c:13"));
}

#[test]
fn chrome_has_the_reports_totals_in_perfettos_engine() {
    let folder = Folder::new();
    let recorded = record(&folder);
    let queries = [
        "SELECT COUNT(*), SUM(EXTRACT_ARG(arg_set_id, 'args.function') = 'leaf') FROM slice WHERE category = 'timer_sampling'",
        "SELECT COUNT(*), SUM(dur) FROM slice WHERE name = 'leaf'",
        FAULTS_BY_TRACK,
    ];
    let expected = [
        format!(
            "{}|{}",
            recorded.samples("total"),
            recorded.function("leaf", "self")
        ),
        format!("5|{}", recorded.region("leaf", "total_ns")),
        faults(&recorded).to_string(),
    ];
    assert_eq!(recorded.in_perfetto("chrome", &[], &queries), expected);

    let trace: Value =
        serde_json::from_slice(&std::fs::read(folder.path("exported")).unwrap()).unwrap();
    let frame = |id: &Value| &trace["stackFrames"][id.to_string()];
    let frames = trace["traceEvents"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| frame(&it["sf"]));
    let in_child =
        frames.filter(|it| it["name"] == "leaf" && frame(&it["parent"])["name"] == "in_child");
    let in_leaf = recorded
        .folded()
        .0
        .into_iter()
        .filter(|it| it.0.ends_with("in_child;leaf"));
    assert_eq!(in_child.count() as u64, in_leaf.map(|it| it.1).sum::<u64>());
}

#[test]
fn perfetto_and_rocpd_have_samples_with_stacks_and_counters() {
    let folder = Folder::new();
    let recorded = record(&folder);
    let beta = recorded.named("per_thread", "beta");
    let expected = [
        recorded.samples("total").to_string(),
        format!("{}|named", beta["functions"][0]["self"]),
        faults(&recorded).to_string(),
    ];
    let perfetto = [
        "SELECT COUNT(*) FROM perf_sample",
        "SELECT COUNT(*), g.name FROM perf_sample JOIN thread USING (utid)
         JOIN stack_profile_callsite c ON c.id = callsite_id JOIN stack_profile_frame f ON f.id = c.frame_id
         JOIN stack_profile_callsite d ON d.id = c.parent_id JOIN stack_profile_frame g ON g.id = d.frame_id
         WHERE thread.name = 'beta' AND f.name = 'leaf'",
        FAULTS_BY_TRACK,
    ];
    assert_eq!(recorded.perfetto(&[], &perfetto), expected);
    let rocpd = [
        "SELECT COUNT(*) FROM samples WHERE category = 'timer_sampling'",
        &format!(
            "SELECT COUNT(*), call_stack ->> '$.frames[1].name' FROM samples
             WHERE tid = {} AND line_info ->> 'name' = 'leaf'",
            beta["tid"]
        ),
        "SELECT CAST(SUM(most) AS INT) FROM (SELECT MAX(value) AS most FROM rocpd_pmc_event v
         JOIN rocpd_info_pmc p ON p.id = pmc_id JOIN rocpd_sample USING (event_id) WHERE name = 'page_faults' GROUP BY pid)",
        "PRAGMA foreign_key_check",
    ];
    assert_eq!(recorded.rocpd(&[], &rocpd), expected);
}

#[test]
fn firefox_has_each_threads_samples_and_waits() {
    let folder = Folder::new();
    let recorded = record(&folder);
    let file = std::fs::read(folder.path(recorded.export("firefox", &[]))).unwrap();
    let profile: Value = serde_json::from_slice(&file).unwrap();
    let threads = profile["threads"].as_array().unwrap();
    assert_eq!(
        threads
            .iter()
            .flat_map(|it| it["samples"]["length"].as_u64())
            .sum::<u64>(),
        recorded.samples("total")
    );
    let beta = threads.iter().find(|it| it["name"] == "beta").unwrap();
    let name = |stack: &Value| {
        let columns = [
            &beta["stackTable"]["frame"],
            &beta["frameTable"]["func"],
            &beta["funcTable"]["name"],
            &beta["stringArray"],
        ];
        columns.into_iter().fold(stack.clone(), |index, column| {
            column[index.as_u64().unwrap() as usize].clone()
        })
    };
    let in_leaf = beta["samples"]["stack"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| name(it) == "leaf");
    assert_eq!(
        recorded.named("per_thread", "beta")["functions"][0]["self"],
        in_leaf.count()
    );
    assert!(
        threads[0]["markers"]["length"].as_u64() > Some(0)
            && profile["counters"][0]["category"] == "Memory"
    );
}

#[test]
fn windows_and_several_runs_add_up() {
    let folder = Folder::with("running.c");
    let recorded = folder.sample(&[], &["./app", "family"]);
    succeed(&mut folder.kymo(&["run", "-o", "other", "./app", "signals"]));
    let count = |words: &[&str], name: &str| {
        let report = succeed(folder.kymo(&["report", "--json"]).args(words));
        let report: Value = serde_json::from_str(&report).unwrap();
        let functions = report["samples"]["functions"].as_array().unwrap().iter();
        functions
            .filter(|it| it["name"] == name)
            .map(|it| it["total"].as_f64().unwrap())
            .sum::<f64>()
    };
    let whole = recorded.function("leaf", "total");
    let halves = ["--to", "--from"].map(|end| count(&["run.kymo", end, "0.2"], "leaf"));
    assert!(
        halves[0] + halves[1] == whole && !halves.contains(&0.0),
        "{halves:?}"
    );
    assert_eq!(
        count(&["other", "run.kymo"], "leaf"),
        whole + count(&["other"], "leaf")
    );
    assert_eq!(
        count(&["other", "run.kymo"], "in_child"),
        recorded.function("in_child", "total")
    );
}

//! `--budget`. The benchmark shows the time that it saves.

use crate::support::{Folder, PTRACE, Recorded, assert_refused, repository, succeed, text, tool};

/// Returns the names of the functions that were unpatched.
fn assert_only_short_ones_are_partial(recorded: &Recorded) -> Vec<String> {
    let partial = recorded
        .list("regions")
        .iter()
        .filter(|it| it["partial"] == true);
    assert_eq!(partial.count(), recorded.list("unpatched").len());
    let check = |it: &serde_json::Value| {
        let name = it["name"].as_str().unwrap();
        let mean = recorded.region(name, "total_ns") / recorded.calls(name);
        assert!(
            mean <= it["mean_ns"].as_u64().unwrap() && it["mean_ns"].as_u64() <= Some(100_000),
            "{it}: {mean}"
        );
        name.into()
    };
    recorded.assert_gap("partial");
    recorded.assert_no_gap("no matching entry");
    recorded.list("unpatched").iter().map(check).collect()
}

#[test]
fn short_hot_functions_go_and_the_others_stay_exact() {
    let folder = Folder::with("phases.c");
    let recorded = folder.record_unchanged(&["--budget", "5"], &["./app", "hot", "30000000"]);
    assert_eq!(
        assert_only_short_ones_are_partial(&recorded),
        ["hot", "hot_around"]
    );
    assert!(recorded.calls("hot") < 15_000_000 && recorded.calls("slow") == 1500);
    assert_eq!(recorded.nesting().callers("slow"), ["hot_around", "main"]);
    let report = succeed(&mut folder.kymo(&["report", "run.kymo"]));
    assert!(
        report.contains("hot [partial]")
            && report.contains("Unpatched")
            && !report.contains("slow [partial]")
    );

    folder
        .trace_with(&["--budget", "5"], &["./app", "hot", "10000"])
        .assert_no_gap("partial");
    assert_refused(
        &folder,
        &["run", "--budget", "0", "./app"],
        125,
        &["above 0"],
    );
}

#[test]
fn sampling_slows_down_to_fit_unless_its_rate_is_given() {
    let folder = Folder::with_fib();
    for (options, period_ns) in [
        (&["--budget", "5"][..], 2_500_000),
        (&["--budget", "50"], 1_000_000),
        (&["--budget", "5", "--frequency", "2000"], 500_000),
    ] {
        let samples = &folder.sample(options, &["./fib", "35"]).report["samples"];
        let [weight, total] = ["weight", "total"].map(|it| samples[it].as_u64().unwrap());
        assert_eq!(weight / total, period_ns, "{options:?}");
    }
}

#[test]
fn sqlite_gives_the_same_answers() {
    let (folder, script) = (
        Folder::new(),
        format!(".read {}", repository("workloads/queries.sql")),
    );
    let recorded =
        folder.record_unchanged(&["--budget", "1"], &[&tool("sqlite3"), ":memory:", &script]);
    assert!(text(&recorded.output.stdout).ends_with("KYMO\nok\n"));
    assert!(assert_only_short_ones_are_partial(&recorded).len() > 10);
}

#[test]
fn without_ptrace_all_is_traced_and_a_gap_says_so() {
    let folder = Folder::with("phases.c");
    let recorded = folder.record_by(
        &folder.denying(PTRACE),
        &["--budget", "5"],
        &["./app", "hot", "3000000"],
    );
    recorded.assert_counts();
    recorded.assert_gap("--budget is not kept");
}

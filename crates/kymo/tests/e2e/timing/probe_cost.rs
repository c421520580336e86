//! The probes' cost is measured, and taken out of traced times and findings.

use serde_json::Value;

use crate::support::{Folder, Recorded, Synthetic, pythons, succeed};

fn assert_no_marker_is_blamed(recorded: &Recorded) {
    for finding in recorded.list("findings") {
        assert!(
            !finding["message"].as_str().unwrap().contains("[kymo]"),
            "{finding}"
        );
    }
}

#[test]
fn a_stored_cost_changes_the_tree_and_the_findings_but_not_the_measured_times() {
    let folder = Folder::new();
    let recorded = Synthetic::record(&folder, |run| {
        run.probe_cost([4, 5]);
        run.function("many_small", [0, 100_000], |run| {
            for start in (0..10_000).map(|call| 10 * call) {
                run.function("tiny", [start + 2, start + 7], |_| ());
            }
        });
        run.function("one_big", [100_000, 140_004], |_| ());
    });
    let keys = [
        "name",
        "total_ns",
        "self_ns",
        "compensated_total_ns",
        "compensated_self_ns",
    ];
    assert_eq!(
        recorded.rows("regions", &keys),
        [
            "many_small|100000000|50000000|10000000|0",
            "one_big|40004000|40004000|40000000|40000000",
            "tiny|50000000|50000000|10000000|10000000"
        ]
    );
    assert_eq!(
        recorded.rows("findings", &["function", "cost_ns", "share"]),
        ["one_big|40000000|80.0"]
    );
    let report = succeed(&mut folder.kymo(&["report", "run.kymo"]));
    let tree = report.split("Call tree").nth(1).unwrap();
    let row = |name: &str| {
        tree.lines()
            .find(|line| line.ends_with(name))
            .unwrap()
            .trim()
    };
    assert!(
        row("many_small").starts_with("~10.0 ms") && row("one_big").starts_with("40.0 ms"),
        "{tree}"
    );
    assert!(
        tree.contains("~ Estimated") && tree.find("one_big") < tree.find("many_small"),
        "{tree}"
    );
}

#[test]
fn many_samples_in_the_probes_correct_the_cost_that_was_measured() {
    let folder = Folder::new();
    // 30,000 calls would cost 240 ms. Too few samples, or too many, are not believed.
    for (samples, inside_ns) in [(300, "5000.0"), (150, "4000.0"), (500, "4000.0")] {
        let recorded = Synthetic::record(&folder, |run| {
            run.probe_cost([4, 4]);
            (0..30_000).for_each(|call| run.function("tiny", [20 * call, 20 * call + 9], |_| ()));
            (0..samples).for_each(|ms| run.sample("[kymo]", 1000 * ms));
        });
        let costs = recorded.rows("probe_costs", &["at_start_ns", "inside_ns"]);
        assert_eq!(costs, [format!("8000.0|{inside_ns}")]);
    }
}

#[test]
fn no_marker_is_a_finding() {
    let folder = Folder::new();
    for name in ["[kymo]", "[kernel]", "[not sampled]", "[unknown]", "work"] {
        let recorded = Synthetic::record(&folder, |run| {
            (0..100).for_each(|ms| run.sample(name, 1000 * ms))
        });
        let expected = Vec::from_iter((name == "work").then_some(name));
        assert_eq!(recorded.rows("findings", &["function"]), expected);
    }
}

#[test]
fn the_probes_are_measured_only_when_they_are_used_and_are_never_a_finding() {
    let folder = Folder::with("many_calls.c");
    assert_eq!(
        folder.sample(&[], &["./app"]).list("probe_costs"),
        [] as [Value; 0]
    );

    let recorded = folder.sample(&["--functions"], &["./app"]);
    assert_no_marker_is_blamed(&recorded);
    assert_eq!(recorded.rows("probe_costs", &["category"]), ["host"]);
    assert_eq!(recorded.calls("tiny"), 6_000_000);
    // Samples see the same probes, so the two figures are compared and neither is a time limit.
    let at_start = recorded.report["probe_costs"][0]["at_start_ns"]
        .as_f64()
        .unwrap();
    let ratio = 6e6 * at_start / recorded.function("[kymo]", "total_weight");
    assert!(
        (0.4..2.5).contains(&ratio),
        "{ratio} {:#}",
        recorded.report["probe_costs"]
    );
}

#[test]
fn pythons_hook_is_measured_without_a_trace_of_the_measuring() {
    let folder = Folder::new();
    for python in pythons() {
        let script = "def tiny(): pass\nfor _ in range(20000): tiny()";
        let recorded = folder.sample(&["--python"], &[&python, "-X", "dev", "-c", script]);
        assert_eq!(recorded.rows("probe_costs", &["category"]), ["python"]);
        assert!(
            recorded
                .list("regions")
                .iter()
                .all(|region| region["file"] != "<kymo>")
        );
        assert_eq!(recorded.calls("tiny"), 20_000);
        assert!(
            recorded.region("tiny", "compensated_self_ns") < recorded.region("tiny", "self_ns")
        );
    }
}

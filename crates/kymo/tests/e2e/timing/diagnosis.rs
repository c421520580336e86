//! Steps, efficiencies and findings of real jobs, and the flags that choose what a report shows.
//! The benchmark's exam compares the costs with what repairs gain.

use serde_json::Value;

use crate::support::{Folder, Mpi, Recorded, repository, succeed, text};

/// Other programs may take a CPU away, which says nothing of the program's own fault.
fn first_finding<'a>(recorded: &'a Recorded) -> &'a Value {
    let mut findings = recorded.list("findings").iter();
    let own = findings.find(|finding| finding["kind"] != "oversubscription");
    own.unwrap_or(&Value::Null)
}

fn assert_finds(recorded: &Recorded, kind: &str, function: &str) {
    let first = first_finding(recorded);
    let stack = first["stack"].as_array();
    let names_it = stack.is_some_and(|stack| stack.contains(&function.into()));
    assert!(
        first["kind"] == kind && names_it,
        "{:#}",
        recorded.report["findings"]
    );
}

#[test]
fn each_pattern_of_waiting_between_ranks_has_its_own_finding() {
    let folder = Mpi::Open.with("mpi_patterns.c");
    for (pattern, kind, function, low_efficiency) in [
        ("one", "rank_straggler", "fluid", "load_balance"),
        ("moving", "rank_imbalance", "fluid", "serialisation"),
        ("chain", "late_sender", "fluid", "serialisation"),
        ("checkpoint", "slow_steps", "checkpoint", ""),
    ] {
        let recorded = Mpi::Open.record(&folder, 2, &[], &["./app", pattern, "20"]);
        assert_finds(&recorded, kind, function);
        assert_eq!(recorded.report["steps"]["count"], 20, "{pattern}");
        let efficiency = recorded.report["efficiency"][low_efficiency].as_f64();
        assert!(efficiency.is_none_or(|share| share < 0.8), "{pattern}");
        let summary = text(&recorded.output.stderr);
        assert!(
            summary.contains(kind) && summary.lines().count() <= 30,
            "{summary}"
        );
    }
}

#[test]
fn a_report_shows_the_steps_and_the_sections_that_are_chosen() {
    let folder = Mpi::Open.with("mpi_patterns.c");
    Mpi::Open.record(&folder, 2, &[], &["./app", "checkpoint", "20"]);
    let report = |flags: &[&str]| succeed(folder.kymo(&["report", "run.kymo"]).args(flags));
    let lines_of = |steps| report(&["--steps", steps, "--section", "functions,lines"]);
    assert!(lines_of("10").contains("checkpoint") && !lines_of("3-8").contains("checkpoint"));

    let libraries = report(&["--section", "libraries", "--top", "1"]);
    assert!(
        libraries.starts_with("Libraries\n") && libraries.lines().count() == 4,
        "{libraries}"
    );
    assert!(report(&["--section", "gpu"]).contains("nothing for the section gpu"));
    for (flags, advice) in [
        (["--steps", "21"], "the run has 20 steps"),
        (["--steps", "0"], "steps count from 1"),
        (["--section", "line"], "lines"),
    ] {
        let refusal = folder
            .kymo(&["report", "run.kymo"])
            .args(flags)
            .output()
            .unwrap();
        assert_eq!(refusal.status.code(), Some(2));
        assert!(text(&refusal.stderr).contains(advice), "{flags:?}");
    }
}

#[test]
fn a_diff_compares_a_step_with_a_step_and_the_mean_rank_with_the_mean_rank() {
    let folder = Mpi::Open.with("mpi_patterns.c");
    for (name, ranks, steps) in [("short", 1, "10"), ("long", 1, "40"), ("wide", 2, "10")] {
        Mpi::Open.record(&folder, ranks, &[], &["./app", "one", steps]);
        folder.shell(&format!("mv run.kymo {name}.kymo"));
    }
    let diff = |after: &str| -> Value {
        let json = succeed(&mut folder.kymo(&["diff", "short.kymo", after, "--json"]));
        serde_json::from_str(&json).unwrap()
    };
    let longer = diff("long.kymo");
    let mut totals = longer["totals"].as_array().unwrap().iter();
    let steps = totals
        .find(|total| total["name"] == "the steady steps")
        .unwrap();
    assert!(steps["percent"].as_f64().unwrap().abs() < 50.0, "{steps:#}");
    assert_eq!(diff("wide.kymo")["basis"]["fallen"], "load_balance");
}

#[test]
fn pauses_of_python_are_findings_in_the_users_own_function() {
    let folder = Folder::new();
    for (program, kind, function) in [
        ("order_index.py", "gc_pause", "list_purchases"),
        ("spell_check.py", "gil_contention", "edit_distance"),
    ] {
        let script = repository(&format!("workloads/exam/python/{program}"));
        let recorded = folder.sample(&[], &["/usr/bin/python3", &script]);
        assert_finds(&recorded, kind, function);
    }
}

/// The gains are those of the repairs in `workloads/llm.py`, without Kymo, on the GPU of the runs.
#[test]
fn the_faults_of_real_training_loops_are_named_in_the_users_code() {
    let folder = Folder::new();
    let archive = repository("crates/kymo/tests/captures/training.tar.xz");
    folder.shell(&format!("tar -xf '{archive}'"));
    for (run, kind, function, gain_ms) in [
        ("loader", "input_pipeline", "tokenize_slowly", 51.4),
        ("item", "host_sync", "log_gradient_norms", 12.8),
        ("ddp", "rank_straggler", "augment_on_slow_rank", 101.3),
    ] {
        folder.shell(&format!("rm -rf run.kymo && mv {run}.kymo run.kymo"));
        let recorded = folder.recorded();
        assert_finds(&recorded, kind, function);
        let steps = &recorded.report["steps"];
        assert!(
            steps["count"] == 10 && steps["source"] == "optimizer",
            "{steps:#}"
        );
        let steady_steps = 10.0 - steps["warm_up"].as_f64().unwrap();
        let cost_ms = first_finding(&recorded)["cost_ns"].as_f64().unwrap() / 1e6 / steady_steps;
        assert!((cost_ms / gain_ms - 1.0).abs() < 0.2, "{run}: {cost_ms} ms");
    }
}

//! Sampled shares match what programs measure of themselves, and no time goes missing.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{
    Folder, Recorded, pythons, pythons_with_gevent, repository, script, text, tool,
};

const PERF_EVENT_OPEN: &str = "298";
const MAX_ERROR_POINTS: f64 = 3.0;
/// Among 2,000 samples, chance alone puts a share three points off now and then. The mean of this many
/// recordings leaves only a bias.
const POOLED_RUNS: usize = 3;

fn workload(name: &str) -> String {
    repository(&format!("workloads/accuracy/{name}"))
}

/// By how many points each function's share is above what the program printed.
fn share_errors(recorded: &Recorded) -> BTreeMap<String, f64> {
    let printed = text(&recorded.output.stdout);
    let truth: Value = serde_json::from_str(printed.split_once("truth ").unwrap().1).unwrap();
    let mut errors = BTreeMap::new();
    for (name, true_ns) in truth["functions"].as_object().unwrap() {
        let expected = true_ns.as_f64().unwrap() / truth["total_ns"].as_f64().unwrap();
        let found = recorded.function(name, "total_weight") / recorded.samples("weight") as f64;
        errors.insert(name.clone(), 100.0 * (found - expected));
    }
    errors
}

/// Checks the shares of all functions but the `unscored` ones, and returns the last recording.
fn assert_true_shares<'a>(unscored: &[&str], record: impl Fn() -> Recorded<'a>) -> Recorded<'a> {
    let mut recordings: Vec<Recorded> = (0..POOLED_RUNS).map(|_| record()).collect();
    let runs: Vec<_> = recordings.iter().map(share_errors).collect();
    for name in runs[0]
        .keys()
        .filter(|name| !unscored.contains(&name.as_str()))
    {
        let mean = runs.iter().map(|errors| errors[name]).sum::<f64>() / POOLED_RUNS as f64;
        assert!(
            mean.abs() <= MAX_ERROR_POINTS,
            "{name} is {mean:.1} points off: {runs:#?}"
        );
    }
    recordings.pop().unwrap()
}

fn compiled(source: &str) -> Folder {
    let folder = Folder::new();
    folder.compile("cc -O2 -g -pthread", &workload(source), "app");
    folder
}

#[test]
fn python_bursts_between_waits_are_not_charged_to_the_wait() {
    let folder = Folder::new();
    folder.shell(&format!(
        "cp {} {} .",
        workload("queue_worker.py"),
        workload("truth.py")
    ));
    let kymo = folder.unprivileged();
    assert_true_shares(&[], || {
        folder.record_by(&kymo, &[], &["/usr/bin/python3", "queue_worker.py"])
    });
}

#[test]
fn pure_python_keeps_its_share_beside_native_calls() {
    let folder = Folder::new();
    for python in pythons() {
        assert_true_shares(&[], || {
            folder.sample(&[], &[&python, &workload("python_and_c.py")])
        });
    }
}

#[test]
fn work_that_follows_a_wait_gets_neither_too_many_samples_nor_too_few() {
    let folder = Folder::new();
    for program in ["shared_helper.py", "thread_pool.py"] {
        assert_true_shares(&[], || {
            folder.sample(&[], &[&tool("python"), &workload(program)])
        });
    }
}

#[test]
fn late_samples_of_short_python_threads_get_the_frames_of_their_siblings() {
    let folder = Folder::new();
    let recorded = folder.sample(&[], &[&tool("python"), &workload("thread_per_request.py")]);
    let folded = recorded.folded();
    let mut without_frames = 0;
    for (stack, count) in &folded.0 {
        let has_python_root = stack.contains("_bootstrap") || stack.contains("<module>");
        // A thread's first moments are marked too. They precede Python, and keep their native frames.
        let is_lead_in = stack.contains("start_thread;")
            && stack.ends_with("[unconfirmed]")
            && !stack.ends_with("start_thread;[unconfirmed]");
        if stack.contains("[unconfirmed]") && !has_python_root && !is_lead_in {
            without_frames += count;
        }
    }
    // Without the siblings' frames, about two in five of the late samples have none.
    let late = folded.count("[unconfirmed]");
    assert!(
        without_frames < (late / 4).max(40),
        "{without_frames} of {late}"
    );
}

#[test]
fn python_stacks_are_never_torn() {
    let (folder, program) = (Folder::new(), workload("alternating_callers.py"));
    let assert_untorn = |recorded: Recorded| {
        let folded = recorded.folded();
        let torn = folded.count("left;pear") + folded.count("right;apple");
        let right = folded.count("left;apple") + folded.count("right;pear");
        assert!(
            torn <= 2 && right > recorded.samples("total") / 2,
            "{:?}",
            folded.0
        );
    };
    for python in pythons() {
        assert_untorn(folder.sample(&[], &[&python, &program]));
    }
    // Without perf, the agent copies the frames.
    let by_timers = folder.record_by(
        &folder.denying(PERF_EVENT_OPEN),
        &[],
        &[&tool("python"), &program],
    );
    // Calls that change faster than they can be read must not pass for a loop in step with the tick.
    by_timers.assert_no_gap("kept step");
    assert_untorn(by_timers);
}

#[test]
fn frames_that_are_read_too_late_are_marked() {
    let (folder, program) = (Folder::new(), workload("alternating_callers.py"));
    let cpus = kymo_linux::host::online_cpus();
    let [own, programs] = [cpus[0], cpus[cpus.len() - 1]].map(|cpu| cpu.to_string());
    let command = ["taskset", "-c", &programs, &tool("python"), &program];
    let folded = folder.sample(&["--recorder-cpus", &own], &command).folded();
    let is_torn = |stack: &str| stack.ends_with("left;pear") || stack.ends_with("right;apple");
    let torn: u64 = folded
        .0
        .iter()
        .filter(|(stack, _)| is_torn(stack))
        .map(|(_, count)| count)
        .sum();
    assert!(
        torn < 20 && folded.count("<module>") > 1500,
        "{:?}",
        folded.0
    );
}

#[test]
fn reused_addresses_get_new_names() {
    let folder = compiled("reused_jit_address.c");
    assert_true_shares(&[], || folder.sample(&[], &["./app"]));
    for python in pythons() {
        assert_true_shares(&[], || {
            folder.sample(&[], &[&python, &workload("reused_code_objects.py")])
        });
    }
}

#[test]
fn a_greenlet_is_sampled_with_its_own_frames_alone() {
    let folder = Folder::new();
    for python in pythons_with_gevent() {
        let recorded = assert_true_shares(&[], || {
            folder.sample(&[], &[&python, &workload("greenlets.py")])
        });
        let folded = recorded.folded();
        let mut in_work = folded.0.iter().filter(|(stack, _)| stack.contains("burn"));
        assert!(
            in_work.all(|(stack, _)| !stack.contains("UserGreenlet")),
            "{:?}",
            folded.0
        );
    }
}

#[test]
fn a_very_deep_python_stack_keeps_its_inner_frames_and_is_marked() {
    let folder = Folder::new();
    let python = tool("python");
    for (depth, root) in [("900", "_start"), ("20000", "[truncated];down;down")] {
        let folded = folder
            .sample(&[], &[&python, &script("deep_recursion.py"), depth])
            .folded();
        let deep = folded
            .0
            .iter()
            .filter(|(stack, _)| stack.matches("down").count() > 800);
        let samples: u64 = deep
            .filter(|(stack, _)| stack.starts_with(root))
            .map(|(_, count)| count)
            .sum();
        assert!(samples > 200, "{samples} at {depth}");
    }
}

#[test]
fn short_threads_and_processes_get_their_share() {
    let folder = compiled("short_threads.c");
    let folded = assert_true_shares(&[], || folder.sample(&[], &["./app"])).folded();
    // The time just before a thread's first sample is 10 µs of its 500, and is marked.
    let marked = folded.count("[unconfirmed]");
    assert!(
        (1..folded.count("handle") / 20).contains(&marked),
        "{:?}",
        folded.0
    );
    let kymo = folder.unprivileged();
    folder.shell("rm -r run.kymo");
    assert_true_shares(&[], || folder.record_by(&kymo, &[], &["./app", "fork"]));
}

#[test]
fn a_loop_with_the_sampling_period_is_seen_in_all_its_phases() {
    let folder = compiled("lockstep.c");
    assert_true_shares(&[], || folder.sample(&[], &["./app"]));
}

#[test]
fn without_perf_a_loop_in_step_with_the_tick_overstates_no_function() {
    let folder = compiled("lockstep.c");
    let recorded = folder.record_by(&folder.denying(PERF_EVENT_OPEN), &[], &["./app"]);
    let errors = share_errors(&recorded);
    // Every tick hits the same function, which would get 30 or 70 points too many. The few hundred
    // checks that correct this are uncertain by some points.
    assert!(errors.values().all(|error| *error < 12.0), "{errors:?}");
    // A tick of 300 Hz, or one that falls between the functions, can leave the shares right by luck.
    if errors.values().any(|error| *error < -12.0) {
        recorded.assert_gap("kept step with the kernel's tick");
    }
}

#[test]
fn kernel_time_of_an_unprivileged_user_has_a_row() {
    let folder = compiled("kernel_time.c");
    let kymo = folder.unprivileged();
    let recorded = assert_true_shares(&["read_input"], || folder.record_by(&kymo, &[], &["./app"]));
    // Where the kernel may be sampled, that time has its stack.
    let in_kernel =
        recorded.function("[kernel]", "self") + recorded.function("read_input", "total");
    assert!(
        in_kernel > 0.7 * recorded.samples("total") as f64,
        "{:?}",
        recorded.folded().0
    );
}

#[test]
fn a_set_uid_childs_time_has_a_row() {
    let folder = Folder::with("hidden_time.c");
    folder.shell("cp app set-uid; chmod u+s set-uid");
    let recorded = folder.record_by(&folder.unprivileged(), &[], &["./app", "set-uid-child"]);
    let share = recorded.function("in_parent", "total") / recorded.samples("total") as f64;
    assert!((0.2..0.3).contains(&share), "{:?}", recorded.folded().0);
}

#[test]
fn short_waits_are_not_charged_to_longer_ones() {
    let folder = Folder::with("hidden_time.c");
    let recorded = folder.sample(&[], &["./app", "mixed-waits"]);
    let thread = &recorded.list("per_thread")[0];
    let [disk, network] = ["wait_for_disk", "wait_for_network"].map(|name| recorded.waited(name));
    // The program's own figure includes its time on the CPU and on the run queue.
    let awake =
        (thread["running_ns"].as_f64().unwrap() + thread["preempted_ns"].as_f64().unwrap()) / 1e9;
    let measured: f64 = recorded.printed()[0].parse().unwrap();
    let [lowest, highest] = [disk, disk + awake].map(|time| time / (disk + network + awake));
    assert!(
        (lowest - 0.03..highest + 0.03).contains(&measured),
        "{measured} {lowest} {highest}"
    );
}

/// Checks the main thread's running and pre-empted times against the scheduler's, which it printed.
fn assert_scheduler_totals(recorded: &Recorded) {
    let mut threads = recorded.list("per_thread").iter();
    let main = threads
        .find(|thread| thread["pid"] == thread["tid"])
        .unwrap();
    for (key, printed) in ["running_ns", "preempted_ns"]
        .into_iter()
        .zip(recorded.printed())
    {
        let (found, expected) = (main[key].as_f64().unwrap(), printed.parse::<f64>().unwrap());
        assert!(
            (found - expected).abs() < 0.05 * expected + 15e6,
            "{key} is not {expected}: {main}"
        );
    }
}

#[test]
fn time_on_the_run_queue_after_a_wake_up_is_preempted() {
    let folder = Folder::with("hidden_time.c");
    let recorded = folder.sample(&[], &["./app", "woken-late"]);
    assert!(
        recorded.printed()[1].parse::<f64>().unwrap() > 50e6,
        "the thread was never kept waiting"
    );
    assert_scheduler_totals(&recorded);
    let without_perf = folder.denying(PERF_EVENT_OPEN);
    assert_scheduler_totals(&folder.record_by(&without_perf, &[], &["./app", "woken-late"]));
}

#[test]
fn a_flood_of_switches_is_summarised_with_exact_totals() {
    let folder = Folder::with("hidden_time.c");
    let recorded = folder.sample(&[], &["./app", "flood"]);
    recorded.assert_gap("switched too often");
    assert_scheduler_totals(&recorded);
    assert!(
        recorded.waited("rest") > 0.18,
        "{:#}",
        recorded.report["waits"]
    );
}

#[test]
fn outer_frames_that_were_read_later_are_marked() {
    let folder = Folder::with("running.c");
    let folded = folder.sample(&[], &["./app", "ways"]).folded();
    assert!(
        folded.count("leaf") > 500
            && folded.count("[completed later]") >= folded.count("leaf") * 9 / 10
    );
    assert_eq!(
        folder
            .sample(&[], &["./app", "leaf"])
            .folded()
            .count("[completed later]"),
        0
    );
}

#[test]
fn node_is_told_how_to_name_its_code() {
    let folder = Folder::new();
    let program =
        "function spin() { let x = 0; for (let i = 0; i < 2e8; i++) x ^= i; return x } spin()";
    folder
        .sample(&[], &["node", "-e", program])
        .assert_gap("--perf-basic-prof");

    let flags = ["--perf-basic-prof", "--interpreted-frames-native-stack"];
    let recorded = folder.sample(&[], &["node", flags[0], flags[1], "-e", program]);
    std::fs::remove_file(format!(
        "/tmp/perf-{}.map",
        recorded.list("processes")[0]["pid"]
    ))
    .unwrap();
    recorded.assert_no_gap("--perf-basic-prof");
    let folded = recorded.folded();
    assert!(
        folded
            .0
            .iter()
            .any(|(stack, count)| stack.contains("spin") && *count > 10),
        "{:?}",
        folded.0
    );
}

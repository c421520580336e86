//! Where the system refuses something, Kymo records what it can and names the remedy.

use serde_json::Value;

use crate::support::{Folder, KYMO, succeed, take_all_cpus};

const WITHOUT_PERF: [&str; 3] = ["./deny", "298", KYMO];
const WITHOUT_READING: [&str; 3] = ["./deny", "310", KYMO];

fn sandboxed(folder: Folder) -> Folder {
    folder.compile("cc", "deny.c", "deny");
    folder
}

#[test]
fn without_perf_timers_sample_every_thread_and_child() {
    // A timer is checked only at a tick that finds its thread running, so a shared CPU loses a longer tail.
    take_all_cpus();
    let folder = sandboxed(Folder::with("running.c"));
    let recorded = folder.record_by(&WITHOUT_PERF, &[], &["env", "TIMED=1", "./app", "family"]);
    recorded.assert_gap("CPU-time timers");
    let spent = Vec::from_iter(
        recorded
            .printed()
            .iter()
            .map(|it| it.parse::<f64>().unwrap()),
    );
    for (name, calls) in [("named", 0..3), ("in_child", 3..4), ("leaf", 0..5)] {
        let seconds: f64 = spent[calls].iter().sum();
        let sampled = recorded.function(name, "total_weight") / 1e9;
        assert!(
            (0.7..1.2).contains(&(sampled / seconds)),
            "{name}: {:?}",
            recorded.folded().0
        );
    }
    let recorded = folder.record_by(
        &WITHOUT_PERF,
        &["--cpu-counters", "faults"],
        &["./app", "signals"],
    );
    recorded.assert_gap("faults is not counted");
    recorded
        .folded()
        .assert_share("read_clock", "main;read_clock", 1.0);
}

#[test]
fn counters_alone_give_one_gap_whichever_step_is_refused() {
    let folder = sandboxed(Folder::with("running.c"));
    folder.compile("cc -shared -fPIC", "no_rings.c", "no_rings.so");
    for kymo in [WITHOUT_PERF, ["env", "LD_PRELOAD=./no_rings.so", KYMO]] {
        let recorded = folder.record_by(
            &kymo,
            &["--no-sample", "--cpu-counters", "faults"],
            &["./app"],
        );
        recorded.assert_gap("faults is not counted");
        assert_eq!(
            recorded.list("gaps").len(),
            1,
            "{:#}",
            recorded.report["gaps"]
        );
    }
}

#[test]
fn without_perf_deep_stacks_are_whole_under_tracing_too() {
    let folder = sandboxed(Folder::with_deep("-DPAD=1024"));
    folder
        .record_by(&WITHOUT_PERF, &["--functions"], &["./deep", "500", "600"])
        .assert_deep(500, 0.98);
}

#[test]
fn without_perf_waits_are_charged_and_sleeps_stay_whole() {
    let folder = sandboxed(Folder::with("waiting.c"));
    folder
        .record_by(&WITHOUT_PERF, &[], &["./app", "mutex"])
        .assert_mutex_wait();
    let recorded = folder.record_by(&WITHOUT_PERF, &[], &["./app", "whole"]);
    assert!(
        recorded.printed().is_empty() && recorded.samples("total") > 20,
        "{:?}",
        recorded.printed()
    );
    let signals = folder
        .record_by(&WITHOUT_PERF, &[], &["./app", "own-handler"])
        .printed();
    assert!(["0", "1"].contains(&&*signals[0]), "{signals:?}");
}

#[test]
fn without_reading_memory_deep_stacks_are_marked() {
    let folder = sandboxed(Folder::with_deep("-DPAD=1024"));
    let recorded = folder.record_by(&WITHOUT_READING, &[], &["./deep", "500", "50"]);
    recorded.assert_gap("ptrace");
    recorded.assert_deep(500, 0.0);
    recorded.assert_gap("--stack-copy");
    let options = ["--frequency", "5000", "--stack-copy", "63K"];
    folder
        .record_by(&WITHOUT_READING, &options, &["./deep", "40", "50"])
        .assert_deep(40, 1.0);
    folder
        .record_by(&WITHOUT_READING, &[], &["./deep", "2", "50"])
        .assert_deep(2, 1.0);
}

#[test]
fn with_little_lockable_memory() {
    let folder = Folder::with_deep("-DPAD=64");
    let kymo = [&["prlimit", "--memlock=65536"], &folder.unprivileged()[..]].concat();
    folder
        .record_by(&kymo, &[], &["./deep", "200", "300"])
        .assert_deep(200, 0.98);
}

#[test]
fn a_cpu_that_the_list_of_online_ones_lacks_is_sampled() {
    // A stand-in for LXCFS, which numbers a container's CPUs from zero.
    let folder = Folder::with_deep("-DPAD=64");
    let last_cpu = kymo_linux::host::online_cpus().pop().unwrap().to_string();
    folder.shell("echo 0 > online");
    let sandbox = [
        "bwrap",
        "--dev-bind",
        "/",
        "/",
        "--bind",
        "online",
        "/sys/devices/system/cpu/online",
    ];
    let kymo = [&sandbox[..], &["taskset", "-c", &last_cpu, KYMO]].concat();
    folder
        .record_by(&kymo, &[], &["./deep", "20", "300"])
        .assert_deep(20, 0.98);
}

#[test]
fn a_program_that_leaves_the_cpu_it_was_bound_to_is_still_sampled() {
    let folder = Folder::with_deep("-DPAD=64");
    let cpus = kymo_linux::host::online_cpus();
    let [first, last] = [cpus[0], cpus[cpus.len() - 1]].map(|cpu| cpu.to_string());
    let command = ["taskset", "-c", &last, "./deep", "20", "300"];
    folder
        .record_by(&["taskset", "-c", &first, KYMO], &[], &command)
        .assert_deep(20, 0.98);
}

#[test]
fn samples_that_a_stopped_recorder_misses_are_counted() {
    let folder = Folder::with("running.c");
    let script = "kill -STOP $PPID; ./app split; kill -CONT $PPID; sleep 0.2; ./app leaf";
    let recorded = folder.sample(&[], &["sh", "-c", script]);
    recorded.assert_gap("samples and thread switches were lost");
    assert!(recorded.samples("lost") + recorded.samples("total") > 1800);
    assert!(recorded.folded().count("main;leaf") > 80);
}

#[test]
fn a_buffer_that_is_full_at_the_end_is_a_gap() {
    let folder = Folder::with("running.c");
    let script = format!(
        "'{KYMO}' run -o run.kymo -- sh -c 'kill -STOP $PPID; ./app split; touch over' &
        timeout 120 sh -c 'until test -e over; do sleep 0.05; done'; sleep 0.5; kill -CONT $!; wait"
    );
    folder.shell(&script);
    folder.recorded().assert_gap("were lost");
}

#[test]
fn the_doctor_tells_what_is_refused() {
    let folder = sandboxed(Folder::new());
    let check = |kymo: &[&str], name: &str| {
        let checks: Value =
            serde_json::from_str(&succeed(folder.command(kymo).args(["doctor", "--json"])))
                .unwrap();
        let check = checks["checks"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == name)
            .unwrap();
        (
            check["ok"] == true,
            check["detail"].as_str().unwrap().contains("--cap-add"),
        )
    };
    assert_eq!(
        ["perf", "ptrace"].map(|it| check(&[KYMO], it)),
        [(true, false); 2]
    );
    assert_eq!(
        [
            check(&WITHOUT_PERF, "perf"),
            check(&WITHOUT_READING, "ptrace")
        ],
        [(false, true); 2]
    );
    let shown = succeed(&mut folder.kymo(&["doctor"]));
    assert!(
        ["cpu counters", "gpus", "cupti"]
            .iter()
            .all(|it| shown.contains(it)),
        "{shown}"
    );
}

//! Time off the CPU is charged to the stack that waited, and nothing is woken for it.

use crate::support::Folder;

#[test]
fn a_second_on_a_mutex() {
    // Without optimisation, frames are found by a register that the kernel does not show.
    for compiler in [
        "gcc -O2",
        "gcc -O0",
        "clang -O2 -fno-omit-frame-pointer -static",
    ] {
        let folder = Folder::new();
        folder.compile(&format!("{compiler} -pthread"), "waiting.c", "app");
        let recorded = folder.record_by(&folder.unprivileged(), &[], &["./app", "mutex"]);
        recorded.assert_mutex_wait();
        assert!(recorded.waited("main;hold_lock") >= 0.99);
        assert_eq!(recorded.folded().count("wait_for_lock") / 5, 0);
    }
}

#[test]
fn return_addresses_left_in_an_array_are_passed_over() {
    let folder = Folder::with("waiting.c");
    let recorded = folder.sample(&[], &["./app", "array"]);
    assert!(
        recorded.waited("main;wait_under_array") >= 0.199,
        "{:#}",
        recorded.report["waits"]
    );
}

#[test]
fn waits_too_short_to_be_read_get_their_share() {
    let folder = Folder::with("waiting.c");
    let recorded = folder.sample(&[], &["./app", "short"]);
    let [longer, shorter] = ["main;short_wait", "main;shorter_wait"].map(|it| recorded.waited(it));
    let (waits, measured) = (
        &recorded.report["waits"],
        recorded.printed()[0].parse::<f64>().unwrap(),
    );
    assert!(
        (longer / (longer + shorter) - measured).abs() < 0.2,
        "{measured} {waits:#}"
    );
    assert!(
        waits["unknown_ns"].as_u64() < waits["estimated_ns"].as_u64(),
        "{waits:#}"
    );
}

#[test]
fn threads_that_share_a_cpu_are_preempted_and_their_states_fill_the_timeline() {
    let folder = Folder::with("waiting.c");
    let recorded = folder.sample(&[], &["./app", "compete"]);
    let mut expected = Vec::new();
    for state in ["blocked", "preempted", "running"] {
        let times = recorded
            .list("per_thread")
            .iter()
            .map(|it| it[format!("{state}_ns")].as_u64().unwrap());
        let (least, sum) = (times.clone().min().unwrap(), times.sum::<u64>());
        assert!(
            state == "blocked" || least > 200_000_000,
            "{:#}",
            recorded.report["per_thread"]
        );
        expected.extend((sum > 0).then(|| format!("{state}|{sum}")));
    }
    expected.extend(["0".into(), "0".into()]);
    let queries = [
        "SELECT name, SUM(dur) FROM slice WHERE category = 'thread_state' GROUP BY name ORDER BY name",
        "SELECT MAX(ts + dur) - MIN(ts) - SUM(dur) FROM slice WHERE category = 'thread_state' GROUP BY track_id",
    ];
    assert_eq!(recorded.perfetto(&[], &queries), expected);
}

#[test]
fn a_long_wait_is_one_slice_and_a_window_clips_it() {
    let folder = Folder::new();
    let recorded = folder.sample(&[], &["sleep", "2.3"]);
    let query = "SELECT dur / 100000000, EXTRACT_ARG(arg_set_id, 'debug.stack') LIKE '%nanosleep%'
        FROM slice WHERE name = 'blocked' AND dur > 100000000";
    assert!(["22|1", "23|1"].contains(&&*recorded.perfetto(&[], &[query]).concat()));
    assert_eq!(
        recorded.perfetto(&["--from", "0.7", "--to", "1.9"], &[query]),
        ["12|1"]
    );
}

#[test]
fn sleeps_are_never_interrupted() {
    let folder = Folder::with("waiting.c");
    let recorded = folder.sample(&["--frequency", "5000"], &["./app", "whole"]);
    assert!(
        recorded.printed().is_empty() && recorded.samples("total") > 1000,
        "{:?}",
        recorded.printed()
    );
}

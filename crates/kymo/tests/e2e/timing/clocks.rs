//! The clocks of several hosts, and of one. The runs are real. Hosts are made up, or are namespaces.

use std::path::PathBuf;

use kymo_abi::lifecycle::ThreadStart;
use kymo_abi::message::AgentMessage;
use kymo_abi::record::{RecordKind, RingRecord};
use kymo_store::{Anchor, Destination, Host, Nanos, PartWriter, Purpose, Run};

use crate::support::{Folder, KYMO, Mpi, Recorded, alone, reclock, succeed};

/// In order of rank.
fn parts(folder: &Folder, run: &str) -> Vec<PathBuf> {
    Run::open(&[folder.path(run)])
        .unwrap()
        .parts
        .into_iter()
        .map(|it| it.folder)
        .collect()
}

#[test]
fn offset_and_drift_are_recovered_from_mpi() {
    for (mpi, offset, drift) in [
        (Mpi::Open, 3_700_000_000, 400e-6),
        (Mpi::Mpich, -250_000_000, -300e-6),
    ] {
        let (folder, _turn) = (mpi.with("mpi_steps.c"), alone());
        mpi.record(&folder, 2, &["--no-sample"], &["./app", "400"]);
        std::fs::rename(folder.path("run.kymo"), folder.path("true.kymo")).unwrap();
        let (truth, parts) = (
            Run::open(&[folder.path("true.kymo")]).unwrap(),
            parts(&folder, "true.kymo"),
        );
        let (start, end) = (
            truth.start.time.0,
            truth.processes[1].end.map(u64::from).unwrap(),
        );
        let wrong = |time: u64| {
            time.strict_add_signed(offset + ((time as f64 - start as f64) * drift) as i64)
        };
        reclock(&parts[0], &folder.path("run.kymo"), 0, |time| time);
        reclock(&parts[1], &folder.path("run.kymo"), 1, wrong);

        for purpose in [Purpose::Outline, Purpose::Timeline] {
            let clock = Run::open_for(&[folder.path("run.kymo")], purpose)
                .unwrap()
                .alignments[1];
            let error = |time| clock.run_time(Nanos(wrong(time))).0.abs_diff(time);
            eprintln!(
                "{mpi:?}: off by {} and {} ns, stated {:?}",
                error(start),
                error(end),
                clock.error_ns.map(u64::from)
            );
            assert!(error(start).max(error(end)) < 100_000);
            assert!(clock.error_ns.map(u64::from).unwrap() >= error(start).max(error(end)));
        }
        let recorded = folder.recorded();
        assert_eq!(
            recorded.rows("clocks", &["basis"]),
            ["communication", "reference"]
        );
        assert!(
            succeed(&mut folder.kymo(&["report", "run.kymo"]))
                .contains("2 hosts, aligned to within")
        );
        let queries = [
            "SELECT name FROM process WHERE pid > 0 ORDER BY name",
            "SELECT COUNT(*), SUM(b.ts + b.dur < a.ts) FROM flow JOIN slice a ON a.id = slice_out JOIN slice b ON b.id = slice_in",
        ];
        assert_eq!(
            recorded.perfetto(&[], &queries),
            ["app rank 0", "app rank 1", "800|0"]
        );
    }
}

/// The words that run a command with a network of its own, and a clock that is this far ahead.
fn in_namespaces(seconds: i64) -> String {
    format!("unshare --user --map-root-user --net --time --monotonic {seconds} --fork")
}

/// Checks that no thread has been in its states for longer than the run lasted.
fn assert_states_fit(recorded: &Recorded) {
    let elapsed = recorded.report["elapsed_ns"].as_u64().unwrap();
    assert!(elapsed < 100_000_000_000, "{elapsed}");
    for thread in recorded.list("per_thread") {
        let states = ["running_ns", "preempted_ns", "blocked_ns"];
        let sum: u64 = states
            .iter()
            .map(|state| thread[state].as_u64().unwrap())
            .sum();
        assert!(sum <= 2 * elapsed, "{thread}");
    }
}

#[test]
fn a_time_namespace_changes_no_duration() {
    let folder = Folder::with_fib();
    for seconds in [5000, -10] {
        let unshare = in_namespaces(seconds);
        let kymo = Vec::from_iter(unshare.split(' ').chain([KYMO]));
        let recorded = folder.record_by(&kymo, &[], &["./fib", "38"]);
        assert_states_fit(&recorded);
        // Samples lie in the program's own time.
        let from_start = succeed(&mut folder.kymo(&["report", "run.kymo", "--from", "0.000001"]));
        assert!(
            from_start.contains("% ") && from_start.contains("fib"),
            "{from_start}"
        );
    }
}

/// The ranks talk through shared memory, which needs no network.
#[test]
fn ranks_in_two_namespaces_are_aligned_within_the_stated_error() {
    const AHEAD_SECONDS: i64 = 5000;
    let (mpi, _turn) = (Mpi::Mpich, alone());
    let folder = mpi.with("mpi_steps.c");
    let rank = format!(
        "exec unshare --net --time --monotonic $((PMI_RANK * {AHEAD_SECONDS})) --fork \
         {KYMO} run -o run.kymo -- ./app 100"
    );
    let mut job = folder.command(&["unshare", "--user", "--map-root-user"]);
    succeed(job.args(mpi.launcher(2)).args(["sh", "-c", &rank]));

    let recorded = folder.recorded();
    let clock = &recorded.list("clocks")[1];
    let missed_by = clock["offset_ns"]
        .as_i64()
        .unwrap()
        .abs_diff(-AHEAD_SECONDS * 1_000_000_000);
    eprintln!("off by {missed_by} ns: {clock}");
    assert_eq!(clock["basis"], "communication");
    assert!(missed_by <= clock["error_ns"].as_u64().unwrap(), "{clock}");
    assert_states_fit(&recorded);
    assert!(recorded.report["samples"]["total"].as_u64().unwrap() > 0);
}

/// The files of `/sys` are made up.
#[test]
fn a_rejected_time_stamp_counter_and_a_cpu_quota_are_told() {
    let folder = Folder::new();
    let (source, groups) = (
        "sys/devices/system/clocksource/clocksource0",
        "sys/fs/cgroup",
    );
    folder.shell(&format!(
        "mkdir -p {source} {groups}/cpu
         echo hpet | tee {source}/current_clocksource > {source}/available_clocksource
         for group in {groups} {groups}/cpu; do
             echo 50000 100000 > $group/cpu.max; echo throttled_usec 1000 > $group/cpu.stat
         done"
    ));
    let kymo = ["env", "KYMO_SYSFS_ROOT=.", KYMO];
    let doctor = succeed(folder.command(&kymo).arg("doctor"));
    assert!(
        doctor.contains("and uses hpet") && doctor.contains("the time of 0.50 of"),
        "{doctor}"
    );

    let throttle = format!(
        "sleep 1; for group in {groups} {groups}/cpu; do echo throttled_usec 8000 > $group/cpu.stat; done"
    );
    let recorded = folder.record_by(&kymo, &[], &["sh", "-c", &throttle]);
    recorded.assert_gap("rejected the time-stamp counter");
    assert_eq!(
        recorded.named("counters", "cpu_quota_throttled")["total"],
        7e6
    );
    let report = succeed(&mut folder.kymo(&["report", "run.kymo"]));
    assert!(
        report.contains("a CPU quota stopped their control group for 7.00 ms"),
        "{report}"
    );
}

/// The records are made up: a thread moves to a CPU whose counter is behind.
#[test]
fn time_that_runs_backwards_is_a_gap() {
    let folder = Folder::new();
    let destination = Destination::at(&folder.path("run.kymo"), true).unwrap();
    destination.commit().unwrap();
    let part = PartWriter::create(&destination, Host::default(), Anchor::default(), u64::MAX);
    let records = |early_ticks| {
        std::thread::sleep(std::time::Duration::from_millis(2));
        let thread_start = RecordKind::Message.site(ThreadStart::ID.to_wire());
        vec![
            RingRecord::new(thread_start, 20, kymo_abi::ticks()),
            // The thread's id, and an empty name.
            RingRecord([u32::MAX.into(), 0]),
            RingRecord([0, 0]),
            RingRecord::new(RecordKind::Enter.site(1), 0x7000_0000, early_ticks),
        ]
    };
    kymo_record::replay_records(part.unwrap(), records).unwrap();
    folder
        .recorded()
        .assert_gap("1 events were dated before their thread's last");
}

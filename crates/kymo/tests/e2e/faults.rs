//! Kills, stalls, one core and scribbled rings. `scripts/kills.py` plays many more rounds.

use kymo_abi::shared::ring_offset;

use crate::support::{Folder, KYMO, Recorded, repository, status, succeed, take_all_cpus, text};

#[test]
fn random_kills_leave_a_readable_run_and_nothing_else() {
    // Other tests' MPI has shared memory too.
    take_all_cpus();
    let script = repository("scripts/kills.py");
    let counts = succeed(&mut Folder::new().command(&["python3", &script, "--kymo", KYMO, "15"]));
    assert!(
        ["program:", "recorder:", "both:"]
            .iter()
            .all(|it| counts.contains(it)),
        "{counts}"
    );
}

#[test]
fn a_recorder_that_is_killed_while_it_holds_the_threads_interrupts_no_wait() {
    let script = repository("scripts/attach_kills.py");
    let counts = succeed(&mut Folder::new().command(&["python3", &script, "--kymo", KYMO, "100"]));
    assert!(counts.contains("after the start of"), "{counts}");
}

#[test]
fn the_place_of_a_recorder_that_was_killed_before_its_first_write_can_be_used_again() {
    let folder = Folder::new();
    folder.shell("mkdir -p run.kymo/part-1-2");
    assert_eq!(folder.record(&[], &["true"]).report["complete"], true);
}

/// `STALL_SECONDS` makes the longer stall longer.
#[test]
fn a_short_stall_of_the_disk_loses_nothing_and_a_long_one_does_not_hold_the_program() {
    const CALLS: u64 = 3_000_000;
    take_all_cpus();
    let folder = Folder::with("endings.c");
    folder.compile("cc -shared -fPIC", "slow_disk.c", "slow.so");
    let stalled = |seconds: &str| {
        let script = format!("rm -f resumed; ./app many {CALLS}; test -e resumed || echo early");
        let kymo = [
            "env",
            &format!("STALL_SECONDS={seconds}"),
            "LD_PRELOAD=./slow.so",
            KYMO,
        ];
        let recorded = folder.record_by(&kymo, &["--functions"], &["sh", "-c", &script]);
        assert!(folder.path("resumed").exists() && recorded.report["complete"] == true);
        recorded
    };
    stalled("1").assert_counts();
    let recorded = stalled(&std::env::var("STALL_SECONDS").unwrap_or("6".into()));
    assert_eq!(text(&recorded.output.stdout), "early\n");
    recorded.assert_gap("events were lost");
    let accounted = 2 * recorded.calls("work") + recorded.report["lost_events"].as_u64().unwrap();
    assert!(
        (2 * CALLS..2 * CALLS + 50).contains(&accounted),
        "{accounted}"
    );
}

#[test]
fn program_and_recorder_may_share_one_core() {
    let folder = Folder::with("endings.c");
    let core =
        folder.shell("awk -F '[^0-9]+' '/Cpus_allowed_list/ { print $2 }' /proc/self/status");
    for command in [&["./app", "many", "3000000"][..], &["./app", "crowd"]] {
        let kymo = ["taskset", "-c", core.trim(), KYMO];
        folder
            .record_by(&kymo, &["--functions", "--locks"], command)
            .assert_counts();
    }
}

#[test]
fn a_program_that_scribbles_on_its_rings_neither_crashes_nor_hangs_the_recorder() {
    let (folder, first_ring) = (Folder::with("scribbler.c"), ring_offset(0).to_string());
    let rounds = std::env::var("KYMO_ROUNDS").map_or(6, |it| it.parse().unwrap());
    for seed in 0..rounds {
        let command = ["./app", &seed.to_string(), &first_ring];
        let output = folder.recording(&[], &command).output().unwrap();
        let said = text(&output.stderr);
        assert!(
            status(&output) == 7 && !said.contains("panicked"),
            "seed {seed}: {said}"
        );
        assert_eq!(Recorded::new(&folder, output).report["complete"], true);
    }
}

//! A program that limits itself, or leaves the agent's reach, runs as it does without Kymo.

use crate::support::{Folder, KYMO, text};

#[test]
fn limits_on_address_space_and_locked_memory_leave_room_for_the_program() {
    let folder = Folder::with("self_limits.c");
    // 8 MiB is the kernel's default.
    let kymo = [&["prlimit", "--memlock=8388608"][..], &folder.unprivileged()].concat();
    for mode in ["address-space", "locked"] {
        let recorded = folder.record_by(&kymo, &[], &["./app", mode]);
        assert_eq!(recorded.calls("step"), 202_001, "{mode}");
    }
}

#[test]
fn events_for_which_no_memory_can_be_mapped_are_counted() {
    let folder = Folder::with("self_limits.c");
    let recorded = folder.sample(&[], &["./app", "no-address-space"]);
    recorded.assert_gap("could not map memory");
    let lost = recorded.report["lost_events"].as_u64().unwrap();
    assert!((400_001..=400_003).contains(&(2 * recorded.calls("step") + lost)), "{lost}");
}

#[test]
fn the_recorder_maps_only_the_rings_that_are_used() {
    let folder = Folder::with("self_limits.c");
    let script = "./app address-space && grep '/memfd:kymo ' /proc/$PPID/maps";
    let recorded = folder.record_by(&[KYMO], &["--functions=^main$"], &["sh", "-c", script]);
    for line in text(&recorded.output.stdout).lines() {
        let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
        let [start, end] = [start, end].map(|text| u64::from_str_radix(text, 16).unwrap());
        assert!(end - start < 64 << 20, "{line}");
    }
}

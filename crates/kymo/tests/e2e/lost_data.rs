//! All that a program wrote is in the run, however it ends and however much it writes.

use libc::{SIGKILL, SIGSEGV, SIGTERM};

use crate::support::{Folder, Live, status};

#[test]
fn a_killed_program_keeps_every_call_and_its_open_regions_are_flagged() {
    let folder = Folder::with("endings.c");
    for signal in [SIGKILL, SIGSEGV] {
        let recorded = folder.trace(&["./app", "signal", &signal.to_string()]);
        assert_eq!(recorded.calls("work"), 1_234_567);
        assert_eq!(
            ["main", "die", "work"].map(|it| recorded.region(it, "unfinished")),
            [1, 1, 0]
        );
        let process = &recorded.list("processes")[0];
        assert!(process["signal"] == signal && process["exit_code"].is_null());
    }
}

#[test]
fn sigterm_and_then_sigkill() {
    let folder = Folder::with("endings.c");
    let mut live = Live::start(&folder);
    live.work(1000);
    live.signal(live.recorder, SIGTERM);
    assert_eq!(live.line(), format!("signal {SIGTERM}"));
    live.work(234);
    live.signal(live.program, SIGKILL);
    let (_, recorded) = live.finish();
    assert_eq!(
        (status(&recorded.output), recorded.calls("work")),
        (128 + SIGKILL, 1234)
    );
    assert_eq!(recorded.report["complete"], true);
}

#[test]
fn two_hundred_threads_at_once_and_ten_thousand_in_turn() {
    let folder = Folder::with("endings.c");
    assert_eq!(folder.trace(&["./app", "crowd"]).report["threads"], 201);
    assert_eq!(folder.trace(&["./app", "relay"]).report["threads"], 10_001);
}

#[test]
fn nine_thousand_threads_at_once() {
    let folder = Folder::with("many_threads.c");
    let recorded = folder.trace(&["./app"]);
    assert_eq!(recorded.region("in_child", "calls"), 7);
}

#[test]
fn deep_recursion() {
    let folder = Folder::with("endings.c");
    assert_eq!(folder.trace(&["./app", "deep"]).nesting().depth, 200_003);
}

#[test]
fn a_hundred_times_the_ring() {
    // The largest ring holds 131,072 calls.
    Folder::with("endings.c").trace(&["./app", "many", "13200000"]);
}

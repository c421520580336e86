//! The program outlives its recorder, and the run opens.

use std::thread::sleep;
use std::time::Duration;

use libc::{SIGCONT, SIGKILL, SIGSTOP};

use crate::support::{Folder, Live, Recorded, text};

/// Enough to fill a ring many times.
const MANY: u64 = 2_000_000;

/// Makes calls, and waits until a reader of the live run sees them.
fn work_until_stored(live: &mut Live, folder: &Folder) {
    live.work(5000);
    for _ in 0..300 {
        let output = folder.kymo(&["report", "run.kymo"]).output().unwrap();
        if text(&output.stdout).contains("5,000") {
            return assert!(text(&output.stderr).contains("the run is cut"));
        }
        sleep(Duration::from_millis(50));
    }
    panic!("the calls of an idle program were never flushed");
}

fn assert_cut(recorded: &Recorded) {
    assert_eq!(recorded.report["complete"], false);
    recorded.assert_gap("cut");
    assert_eq!(
        (
            recorded.calls("work"),
            recorded.region("serve", "unfinished")
        ),
        (5000, 1)
    );
}

#[test]
fn the_recorder_alone_is_killed() {
    let folder = Folder::with("endings.c");
    let mut live = Live::start(&folder);
    work_until_stored(&mut live, &folder);
    live.signal(live.recorder, SIGKILL);
    live.work(MANY);
    let (rest, recorded) = live.finish();
    assert_eq!(rest, ["done"]);
    assert_cut(&recorded);
}

#[test]
fn the_whole_group_is_killed() {
    let folder = Folder::with("endings.c");
    let mut live = Live::start(&folder);
    work_until_stored(&mut live, &folder);
    live.signal(-live.recorder, SIGKILL);
    assert_cut(&live.finish().1);
}

#[test]
fn a_stopped_recorder_costs_events_that_are_counted_and_never_the_program() {
    let folder = Folder::with("endings.c");
    let mut live = Live::start(&folder);
    live.signal(live.recorder, SIGSTOP);
    live.work(MANY);
    live.signal(live.recorder, SIGCONT);
    let (rest, recorded) = live.finish();
    assert_eq!(rest, ["done"]);
    recorded.assert_gap("events were lost");
    // Two events a call. The exits of `serve` and `main` are lost too unless the recorder is quick.
    let accounted = 2 * recorded.calls("work") + recorded.report["lost_events"].as_u64().unwrap();
    assert!(
        (2 * MANY..=2 * MANY + 3).contains(&accounted),
        "{accounted}"
    );
}

#[test]
fn stopping_the_whole_job_loses_nothing() {
    let folder = Folder::with("endings.c");
    let mut live = Live::start(&folder);
    live.work(MANY);
    live.signal(-live.recorder, SIGSTOP);
    sleep(Duration::from_millis(2500));
    live.signal(-live.recorder, SIGCONT);
    live.work(MANY);
    live.finish().1.assert_counts();
}

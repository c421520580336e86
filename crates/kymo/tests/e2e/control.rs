//! `kymo control`, on programs that go on running.

use std::time::Duration;

use crate::support::{Folder, KYMO, Server, assert_refused, succeed};

fn control(folder: &Folder, action: &str) -> String {
    succeed(&mut folder.kymo(&["control", action, "run.kymo"]))
}

#[test]
fn a_paused_server_has_its_own_code_and_each_stop_leaves_a_complete_run() {
    let folder = Folder::with("busy.c");
    let options = ["--start-paused", "--functions=^(compute|scale|main)$"];
    let mut server = Server::start(folder.recording(&options, &["sh", "-c", "./app fork; true"]));
    let mut before = [0, 0];
    for round in 1..=3 {
        assert_eq!(control(&folder, "status"), "paused\n");
        server.await_answer("code", "original");
        control(&folder, "start");
        assert_eq!(
            [server.ask("code"), control(&folder, "status")],
            ["patched", "recording\n"]
        );
        std::thread::sleep(Duration::from_millis(100));
        control(&folder, "stop");

        let recorded = folder.recorded();
        let now = [
            recorded.calls("compute"),
            recorded.function("compute", "total") as u64,
        ];
        assert!(now[0] > before[0] && now[1] > before[1], "{now:?}");
        assert_eq!(
            (recorded.windows().len(), &recorded.report["complete"]),
            (round, &true.into())
        );
        before = now;
    }
    server.finish();
    assert_eq!(folder.recorded().calls("compute"), before[0]);
    assert_refused(
        &folder,
        &["control", "start", "run.kymo"],
        1,
        &["no recorder answers"],
    );
}

#[test]
fn switching_harms_neither_results_nor_waits() {
    let folder = Folder::with("busy.c");
    let mut server = Server::start(folder.recording(
        &["--loops", "--libraries", "libc", "--last", "0.1"],
        &["./app"],
    ));
    let began = std::time::Instant::now();
    while began.elapsed() < Duration::from_secs(4) {
        control(&folder, "stop");
        control(&folder, "start");
    }
    // The stops come more often than `epoll_wait` times out, which it still must.
    assert!(server.ask("timeouts").parse::<u32>().unwrap() >= 3);
    server.finish();
}

#[test]
fn a_dump_is_a_run_of_its_own() {
    let folder = Folder::with("busy.c");
    let server =
        Server::start(folder.recording(&["--functions=^compute$", "--last", "0.3"], &["./app"]));
    std::thread::sleep(Duration::from_millis(800));
    assert_eq!(
        [control(&folder, "dump"), control(&folder, "dump")],
        ["run-dump.kymo\n", "run-dump-2.kymo\n"]
    );
    assert_refused(
        &folder,
        &["control", "dump", "run.kymo", "-o", "run-dump.kymo"],
        1,
        &["--force"],
    );
    assert_refused(
        &folder,
        &["control", "dump", "run.kymo", "-o", "run.kymo", "--force"],
        1,
        &["another name"],
    );
    assert_eq!(control(&folder, "status"), "recording\n");
    server.finish();

    folder.shell("rm -r run.kymo; mv run-dump.kymo run.kymo");
    let recorded = folder.recorded();
    assert!(recorded.report["complete"] == true && recorded.calls("compute") > 100);
    assert!(recorded.function("compute", "total") > 0.0 && recorded.windows()[0][0] > 0.4);
}

#[test]
fn a_script_can_switch_its_own_recording() {
    let folder = Folder::with("loops.c");
    let script = format!("./app; '{KYMO}' control start; ./app; '{KYMO}' control stop; ./app");
    let recorded = folder.sample(
        &["--start-paused", "--functions=^two_loops$"],
        &["sh", "-ec", &script],
    );
    assert_eq!(recorded.calls("two_loops"), 2);
    assert_refused(&folder, &["control", "stop"], 1, &["no run is named"]);
    assert_refused(&folder, &["control", "stop", "app"], 1, &["not a Kymo run"]);
    folder
        .sample(&["--start-paused"], &["./app"])
        .assert_gap("never came");
}

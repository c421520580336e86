//! NCCL's collectives, matched between ranks. The ranks run one after another, on stand-ins.

use kymo_store::Run;

use crate::support::{Folder, Recorded, as_rank, reclock, replay, succeed, tool};

const MATCHES: [&str; 6] = [
    "id",
    "size",
    "collectives",
    "matched_collectives",
    "messages",
    "matched_messages",
];

fn with_nccl() -> Folder {
    let folder = Folder::with_stand_ins(13);
    let compiler = format!(
        "cc -O1 -pthread -I{} -Wl,--no-as-needed libcupti.so.13",
        tool("cuda13")
    );
    folder.compile(&compiler, "nccl_program.c", "nccl");
    folder
}

/// Records a job of `size` ranks as `run`. Its first ranks take these steps of `nccl_program.c`.
fn record(folder: &Folder, run: &str, size: u32, options: &[&str], ranks: &[&str]) {
    folder.shell(&format!("rm -rf {run}"));
    for (rank, steps) in (0..).zip(ranks) {
        let mut kymo = folder.kymo(&["run", "--no-sample", "-o", run]);
        kymo.args(options)
            .args(["--", "./nccl"])
            .args(steps.split_whitespace());
        succeed(as_rank(kymo, 1, rank, size).env("LD_LIBRARY_PATH", "."));
    }
}

fn job<'a>(folder: &'a Folder, ranks: &[&str]) -> Recorded<'a> {
    record(folder, "run.kymo", ranks.len() as u32, &[], ranks);
    folder.recorded()
}

/// These figures of each member of the first communicator.
fn members(recorded: &Recorded, keys: &[&str]) -> Vec<String> {
    let members = recorded.list("communicators")[0]["members"]
        .as_array()
        .unwrap();
    let row = |member: &serde_json::Value| {
        Vec::from_iter(keys.iter().map(|key| member[key].to_string())).join("|")
    };
    members.iter().map(row).collect()
}

#[test]
fn collectives_and_messages_are_matched_within_their_communicators() {
    let folder = with_nccl();
    let world = "AllReduce:1:64 GroupStart AllReduce:1:8 Broadcast:1:16:0 GroupEnd";
    // The split's keys reverse the order of ranks 1 and 2.
    let recorded = job(
        &folder,
        &[
            &format!("CommInitRank:1:0:3 {world} Send:1:100:2"),
            &format!("CommInitRank:1:1:3 CommSplit:2:1:9 AllReduce:2:4 {world} Send:2:7:0"),
            &format!(
                "CommInitRank:1:2:3 CommSplit:2:2:5 {world} AllReduce:2:4 Recv:2:7:1 Recv:1:100:0"
            ),
        ],
    );
    assert_eq!(
        recorded.rows("communicators", &MATCHES),
        [
            "0x0000000000000001|3|3|3|1|1",
            "0x0000000000000002|2|1|1|1|1"
        ]
    );
    assert_eq!(
        recorded.rows("communicators", &["conflicting"]),
        ["false", "false"]
    );
    assert_eq!(
        members(
            &recorded,
            &["rank", "last_called", "last_finished", "kernels"]
        ),
        ["0|3|3|3", "1|3|3|2", "2|3|3|3"]
    );
    assert_eq!(
        recorded.rows("communication", &["from", "to", "bytes"]),
        ["0|2|100", "1|2|7"]
    );
    recorded.assert_no_gap("NCCL");
    // With a window, the report reads the events and not each part's summary.
    let from_events = succeed(&mut folder.kymo(&["report", "run.kymo", "--from", "0.000001"]));
    assert!(from_events.contains("3 of 3"), "{from_events}");
}

/// The records of one rank on an H100. The expected calls are those in NCCL's own log of that run.
#[test]
fn real_nccl_gives_each_communicator_its_calls_and_kernels() {
    let folder = Folder::new();
    let recorded = replay(&folder, "sub-groups", |_| ());
    let calls = |communicator: &serde_json::Value| {
        let operations = communicator["operations"].as_array().unwrap().iter();
        let each =
            operations.map(|one| format!("{} {}", one["name"].as_str().unwrap(), one["calls"]));
        format!(
            "{} ranks: {}",
            communicator["size"],
            Vec::from_iter(each).join(", ")
        )
    };
    assert_eq!(
        Vec::from_iter(recorded.list("communicators").iter().map(calls)),
        [
            "4 ranks: AllReduce 1, AllGather 10, Broadcast 10, Send 20, Recv 10",
            "2 ranks: AllReduce 10"
        ]
    );
    assert_eq!(
        members(&recorded, &["last_called", "last_finished", "kernels"]),
        ["21|21|41"]
    );
    recorded.assert_no_gap("NCCL");

    let recorded = replay(&folder, "collective-graph", |_| ());
    assert_eq!(
        members(&recorded, &["last_called", "last_finished", "kernels"]),
        ["2|2|31"]
    );
}

#[test]
fn a_rank_that_skips_or_changes_a_collective_shows() {
    let folder = with_nccl();
    let first = "CommInitRank:1:0:2 AllReduce:1:8 AllReduce:1:8";
    let report = || succeed(&mut folder.kymo(&["report", "run.kymo"]));
    let recorded = job(&folder, &[first, "CommInitRank:1:1:2 AllReduce:1:8"]);
    assert_eq!(recorded.rows("communicators", &MATCHES[2..4]), ["2|1"]);
    assert!(
        report().contains("collective 2 has no call from rank 1"),
        "{}",
        report()
    );

    let recorded = job(
        &folder,
        &[first, "CommInitRank:1:1:2 AllReduce:1:8 Broadcast:1:8:0"],
    );
    assert_eq!(recorded.rows("communicators", &["conflicting"]), ["true"]);
}

#[test]
fn a_communicator_that_is_made_without_its_hash_is_described_only_if_that_is_certain() {
    let folder = with_nccl();
    for (steps, known) in [
        ("CommInitRank:0:1:4 AllReduce:7:8", "1"),
        (
            "CommInitRank:0:1:4 CommInitRank:0:2:4 AllReduce:7:8",
            "null",
        ),
        (
            "CommInitRank:0:1:4 CommInitRank:0:2:4 AllReduce:7:8 CommDestroy:7:2:4",
            "2",
        ),
    ] {
        assert_eq!(
            members(&job(&folder, &[steps]), &["rank_in_communicator"]),
            [known],
            "{steps}"
        );
    }
}

#[test]
fn replays_of_a_graph_belong_to_the_captured_call() {
    let folder = with_nccl();
    let recorded = job(
        &folder,
        &["CommInitRank:1:0:1 capture AllReduce:1:8 replay replay replay"],
    );
    assert_eq!(
        members(&recorded, &["last_called", "last_finished", "kernels"]),
        ["1|1|3"]
    );
}

#[test]
fn a_helper_threads_kernel_is_tied_to_a_call_only_if_no_other_can_have_caused_it() {
    let folder = with_nccl();
    let recorded = job(
        &folder,
        &["defer AllReduce:1:8 helper AllReduce:2:8 defer AllReduce:1:8 helper"],
    );
    assert_eq!(members(&recorded, &["last_finished", "kernels"]), ["2|2"]);
    recorded.assert_no_gap("NCCL");
    job(
        &folder,
        &["defer AllReduce:1:8 defer AllReduce:2:8 helper helper"],
    )
    .assert_gap("2 kernels of NCCL or RCCL are tied to no collective");
}

#[test]
fn calls_before_a_window_keep_the_numbers_right() {
    let folder = with_nccl();
    let steps = "CommInitRank:1:0:1 AllReduce:1:8 AllReduce:1:8 Broadcast:1:8:0 sleep:100";
    record(
        &folder,
        "run.kymo",
        1,
        &["--start-at", "ncclBroadcast"],
        &[steps],
    );
    let recorded = folder.recorded();
    assert_eq!(recorded.rows("communicators", &["collectives"]), ["1"]);
    assert_eq!(members(&recorded, &["last_called"]), ["3"]);
}

#[test]
fn what_cannot_be_matched_is_a_gap() {
    let folder = with_nccl();
    let recorded = job(&folder, &["OldSend:0:4096:1"]);
    assert_eq!(
        recorded.rows("collectives", &["name", "bytes"]),
        ["ncclSend|4096"]
    );
    recorded.assert_gap("Use NCCL 2.25");
    job(
        &folder,
        &["GroupStart AllReduce:1:8 AllReduce:2:8 GroupEnd"],
    )
    .assert_gap("1 kernels of NCCL or RCCL are tied to no collective");
}

/// The basis and the offset of the second host's clock, if each of these parts of `true.kymo` had a host of its own
/// and the second host's clock were `error_ns` ahead.
fn second_clock(folder: &Folder, parts: [usize; 2], error_ns: u64) -> (String, i64) {
    let truth = Run::open(&[folder.path("true.kymo")]).unwrap();
    let run = folder.path("run.kymo");
    folder.shell("rm -rf run.kymo");
    reclock(&truth.parts[parts[0]].folder, &run, 0, |time| time);
    reclock(&truth.parts[parts[1]].folder, &run, 1, |time| {
        time + error_ns
    });
    let clock = folder.recorded().list("clocks")[1].clone();
    (
        clock["basis"].as_str().unwrap().into(),
        clock["offset_ns"].as_i64().unwrap(),
    )
}

/// Both ranks are one recording, so their collectives coincide exactly.
#[test]
fn clocks_are_aligned_by_the_collectives_of_a_communicator() {
    let folder = with_nccl();
    for (steps, clock) in [
        (
            "AllReduce:1:8 sleep:2 ".repeat(20),
            "communication -5000000",
        ),
        (
            "capture AllReduce:1:8 ".to_owned() + &"replay sleep:2 ".repeat(20),
            "communication -5000000",
        ),
        // Its root can leave before the others have come.
        ("Broadcast:1:8:0 sleep:2 ".repeat(20), "wall_time 0"),
    ] {
        record(&folder, "true.kymo", 2, &[], &[&steps]);
        let (basis, offset_ns) = second_clock(&folder, [0, 0], 5_000_000);
        assert_eq!(format!("{basis} {offset_ns}"), clock, "{steps}");
    }
}

#[test]
fn unrelated_sub_groups_do_not_move_a_clock_that_is_right() {
    let folder = with_nccl();
    let [first, second] = [1, 2].map(|id| format!("AllReduce:{id}:8 sleep:2 ").repeat(20));
    record(&folder, "true.kymo", 2, &[], &[&first, &second]);
    // The offset that is left is that of the recorders' readings of the time of day.
    let (basis, offset_ns) = second_clock(&folder, [0, 1], 0);
    assert!(
        basis == "wall_time" && offset_ns.abs() < 100_000,
        "{basis} {offset_ns}"
    );
}

#[test]
fn ranks_that_group_their_calls_differently_still_pair_the_same_collectives() {
    let folder = with_nccl();
    let grouped = "GroupStart AllReduce:1:8 AllReduce:2:8 GroupEnd AllReduce:1:8";
    record(
        &folder,
        "run.kymo",
        2,
        &[],
        &[grouped, "AllReduce:1:8 AllReduce:1:8"],
    );
    let run = Run::open(&[folder.path("run.kymo")]).unwrap();
    let keys = |part: usize| Vec::from_iter(run.parts[part].sync_points.iter().map(|one| one.key));
    assert_eq!(keys(0), keys(1)[1..]);
}

//! RCCL's collectives, matched between ranks. The ranks run one after another.

use super::{KYMO_ON_STAND_IN, MACHINE, folder};
use crate::support::{Folder, Recorded, as_rank, succeed};

const MATCHES: [&str; 5] = [
    "size",
    "collectives",
    "matched_collectives",
    "messages",
    "matched_messages",
];
const RCCL_KERNEL: &str = "kernel|6|1|_Z21ncclDevKernel_Genericv.kd|0|32|24|4|0x7002500\n";

/// Records a job whose ranks make these calls, which are separated by spaces. Each is the end of a
/// script's `rccl` line, with `:` between the fields.
fn job<'a>(folder: &'a Folder, ranks: &[&str]) -> Recorded<'a> {
    folder.shell("rm -rf run.kymo");
    for (rank, calls) in (0..).zip(ranks) {
        let lines = calls
            .split(' ')
            .map(|call| format!("rccl|nccl{}\n", call.replace(':', "|")));
        folder.write(
            "script",
            [MACHINE, RCCL_KERNEL, &String::from_iter(lines)].concat(),
        );
        let mut kymo = folder.command(&KYMO_ON_STAND_IN);
        kymo.args(["run", "--no-sample", "-o", "run.kymo", "--", "./app"]);
        succeed(&mut as_rank(kymo, 1, rank, ranks.len() as u32));
    }
    folder.recorded()
}

fn matches(recorded: &Recorded) -> Vec<String> {
    let mut rows = recorded.rows("communicators", &MATCHES);
    rows.sort();
    rows
}

#[test]
fn collectives_are_matched_though_each_rank_has_pointers_of_its_own() {
    let folder = folder("");
    let world = |pointer| {
        format!(
            "AllReduce:{pointer}:64 GroupStart Reduce:{pointer}:8:1 Broadcast:{pointer}:16:0 GroupEnd"
        )
    };
    // The split's keys reverse the order of ranks 1 and 2, and rank 0 stays out of it.
    let ranks = [
        format!(
            "CommInitRank:10:first:0:3 CommSplit:10:0:-1:0 {} Send:10:100:2",
            world(10)
        ),
        format!(
            "CommInitRank:20:first:1:3 CommSplit:20:21:4:9 AllGather:21:4 {} Send:21:7:0",
            world(20)
        ),
        format!(
            "CommInitRank:30:first:2:3 CommSplit:30:31:4:5 {} AllGather:31:4 Recv:31:7:1 Recv:30:100:0",
            world(30)
        ),
    ];
    let recorded = job(&folder, &ranks.each_ref().map(String::as_str));
    assert_eq!(matches(&recorded), ["2|1|1|1|1", "3|3|3|1|1"]);
    assert_eq!(
        recorded.rows("communicators", &["conflicting"]),
        ["false", "false"]
    );
    // The elements are floats.
    assert_eq!(
        recorded.rows("communication", &["from", "to", "bytes"]),
        ["0|2|400", "1|2|28"]
    );
    for communicator in recorded.list("communicators") {
        for member in communicator["members"].as_array().unwrap() {
            assert_eq!(
                member["last_finished"], communicator["collectives"],
                "{member}"
            );
        }
    }
    recorded.assert_no_gap("RCCL");
}

#[test]
fn a_rank_that_skips_or_changes_a_collective_shows() {
    let folder = folder("");
    let first = "CommInitRank:1:id:0:2 AllReduce:1:8 Reduce:1:8:0";
    let skips = job(&folder, &[first, "CommInitRank:1:id:1:2 AllReduce:1:8"]);
    assert_eq!(matches(&skips), ["2|2|1|0|0"]);
    let other_root = job(
        &folder,
        &[first, "CommInitRank:1:id:1:2 AllReduce:1:8 Reduce:1:8:1"],
    );
    assert_eq!(other_root.rows("communicators", &["conflicting"]), ["true"]);
}

#[test]
fn communicators_are_told_apart_however_they_are_made() {
    let folder = folder("");
    for (calls, expected) in [
        // A pointer is used again.
        (
            "CommInitRank:1:a:0:1 AllReduce:1:8 CommDestroy:1 CommInitRank:1:b:0:1 AllReduce:1:8 AllReduce:1:8",
            &["1|1|1|0|0", "1|2|2|0|0"][..],
        ),
        // Two splits have the same colour.
        (
            "CommInitRank:1:a:0:1 CommSplit:1:2:0:0 CommSplit:1:3:0:0 AllReduce:2:8 AllReduce:3:8",
            &["1|1|1|0|0", "1|1|1|0|0"],
        ),
        // A split that does not block gives its pointer later.
        (
            "CommInitRank:1:a:0:1 CommSplit:1:0:0:0 AllReduce:2:8",
            &["1|1|1|0|0"],
        ),
        // One process has both ranks.
        (
            "CommInitAll:1:2 AllReduce:1:8 AllReduce:2:8",
            &["2|1|1|0|0"],
        ),
    ] {
        assert_eq!(matches(&job(&folder, &[calls])), expected, "{calls}");
    }
    job(&folder, &["AllReduce:1:8"]).assert_gap("1 call(s) of RCCL are not matched");
}

#[test]
fn an_uneven_exchange_is_one_collective_of_the_size_of_its_sends() {
    let folder = folder("");
    let recorded = job(&folder, &["CommInitRank:1:a:0:1 AllToAllv:1:3:5"]);
    assert_eq!(matches(&recorded), ["1|1|1|0|0"]);
    let operations = &recorded.list("communicators")[0]["operations"];
    assert_eq!(operations[0]["bytes"], 32, "{operations}");
}

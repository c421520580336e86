//! The CUDA transport, on a stand-in for the driver that runs the kernels' source on CPUs.
//! `scripts/bench gpu-collective-bytes gpu-collective-faults` does the like on a GPU.

use std::sync::LazyLock;

use super::{checked, collective};
use crate::support::{Folder, KYMO, status, succeed, text, tool};

/// A folder in which `collective` finds the stand-in.
fn with_stand_in() -> Folder {
    static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let folder = Folder::new();
        let compiler = format!(
            "c++ -std=c++20 -O1 -fno-strict-aliasing -shared -fPIC -pthread -I{}",
            tool("cuda13")
        );
        folder.compile(&compiler, "cuda_stand_in.cpp", "library");
        std::fs::read(folder.path("library")).unwrap()
    });
    let folder = Folder::new();
    std::fs::write(folder.path("libcuda.so.1"), &*LIBRARY).unwrap();
    std::os::unix::fs::symlink("libcuda.so.1", folder.path("libnvrtc.so.13")).unwrap();
    folder
}

#[test]
fn every_tier_is_right_on_one_gpu_and_on_several() {
    let (folder, sizes) = (with_stand_in(), [0, 1, 129, 4100, 20_491]);
    // No order of enqueueing but the right one gets through a single queue.
    for (ranks, root, gpus, one_queue) in [
        (1, "0", 2, 0),
        (2, "all", 1, 1),
        (3, "all", 2, 0),
        (8, "5", 3, 1),
    ] {
        for (name, factor, tiers) in [
            (
                "broadcast",
                1,
                &["ll", "direct", "flat", "scatter", "ring"][..],
            ),
            ("allgather", ranks, &["direct", "flat"]),
        ] {
            for tier in tiers {
                let list = sizes.map(|it| (it * factor).to_string()).join(",");
                let line = format!(
                    "{name} --ranks {ranks} -r {root} --tier {tier} --segment 8K --ring-chunks 3 --sizes {list}"
                );
                let mut command = collective(&folder, &line);
                command
                    .env("GPUS", gpus.to_string())
                    .env("ONE_QUEUE", one_queue.to_string());
                assert!(
                    checked(&folder, &mut command)
                        .iter()
                        .all(|it| it["tier"] == *tier)
                );
                assert_eq!(folder.json("out.json")["transport"], "cuda");
            }
        }
    }
}

#[test]
fn graphs_and_the_devices_clock_time_it() {
    let folder = with_stand_in();
    let line = "allgather --ranks 3 --sizes 96,96K,99K -n 2 -G 2 -c 0 -B 1 -L 3 -P 2 -H 1";
    let table = succeed(collective(&folder, line).env("GPUS", "2"));
    for words in [
        "on device  1 Stand-in",
        "#[ag-devtime] size 98304 B  tier LSA  ctas 4  loop 3 skip 2  devtime ",
        "#[ag-devtime] size 101376 B  tier SDMA  ctas 1  loop 3 skip 2  devtime ",
    ] {
        assert!(table.contains(words), "{table}");
    }
    let line = "broadcast --sizes 8,8M -B 2 -L 2 -P 9 --devtime_loop_mid 1 --devtime_skip_mid 0";
    let results = checked(&folder, &mut collective(&folder, line));
    for (row, rounds) in results.iter().zip([[2, 9], [1, 0]]) {
        let (device, time) = (
            &row["device"],
            row["out_of_place"]["time_us"].as_f64().unwrap(),
        );
        assert!(
            device["time_us"] == time && (0.1..1e8).contains(&time),
            "{row}"
        );
        assert_eq!([&device["loop"], &device["skip"]], rounds);
    }
}

#[test]
fn a_fault_is_counted_or_names_its_rank() {
    let folder = with_stand_in();
    folder.compile("cc -O1 -shared -fPIC", "faulty_cuda.c", "faulty.so");
    let with = |fault: &str, tier: &str| {
        let timeout = if ["death", "hang", "absence"].contains(&fault) {
            1
        } else {
            60
        };
        let line = format!(
            "broadcast --ranks 3 -r 2 -O 0 -n 2 -T {timeout} -d uint8 --tier {tier} --sizes 77776,77777 -J out.json"
        );
        let mut command = collective(&folder, &line);
        command
            .env("LD_PRELOAD", folder.path("faulty.so"))
            .env("FAULT", fault)
            .output()
            .unwrap()
    };
    for (fault, tier, counts) in [("copy", "flat", [0, 2]), ("store", "direct", [1, 1])] {
        assert_eq!(status(&with(fault, tier)), 7);
        let results = &folder.json("out.json")["results"];
        assert_eq!([0, 1].map(|it| &results[it]["in_place"]["wrong"]), counts);
    }
    for (fault, tier, words) in [
        ("link", "flat", "rank 1 has failed the self-test"),
        ("error", "flat", "rank 2 has failed (cuMemcpyDtoDAsync"),
        ("death", "flat", "rank 2 has not answered"),
        ("hang", "flat", "rank 2 has not answered"),
        ("absence", "ring", "rank 2 has not answered"),
    ] {
        let output = with(fault, tier);
        let message = text(&output.stderr);
        assert!(
            status(&output) == 1 && message.contains(words),
            "{fault}: {message}"
        );
    }
}

#[test]
fn what_is_missing_is_named_and_the_host_steps_in_unless_cuda_is_asked_for() {
    let folder = with_stand_in();
    for (line, variables, code, words) in [
        ("", &[("GPUS", "0")][..], 0, "on host memory"),
        (" --transport cuda", &[("GPUS", "0")], 1, "there is no GPU"),
        (" -B 1", &[("GPUS", "0")], 1, "there is no GPU"),
        (
            "",
            &[("CUDA_VERSION", "11080")],
            0,
            "warning: CUDA cannot be used: the driver is for CUDA 11",
        ),
        (
            "",
            &[("GPUS", "2"), ("NO_PEERS", "1")],
            1,
            "rank 0 cannot reach the GPU of rank 1",
        ),
        (" --ranks 9", &[], 1, "holds 8 ranks"),
        (" --ranks 65", &[], 1, "1 to 64 ranks"),
        (" --sizes 300M", &[], 1, "1024 MiB are free"),
    ] {
        let mut command = collective(&folder, &format!("broadcast --sizes 8{line}"));
        let output = command.envs(variables.iter().copied()).output().unwrap();
        let all = text(&output.stdout) + &text(&output.stderr);
        assert!(
            status(&output) == code && all.contains(words),
            "{line}: {all}"
        );
    }
}

#[test]
fn a_profile_has_its_ranks_tiers_and_bytes() {
    let folder = with_stand_in();
    let start = ["env", "XDG_CONFIG_HOME=.", "LD_LIBRARY_PATH=.", KYMO];
    let rest = "collective broadcast --ranks 3 -n 2 -c 0 --sizes 1K,512K".split(' ');
    let recorded = folder.sample(&[], &Vec::from_iter(start.into_iter().chain(rest)));
    for (name, ranks) in [
        ("broadcast ll 1024 B", "ranks 0 to 2"),
        ("broadcast flat 524288 B", "rank 2"),
    ] {
        assert_eq!(recorded.calls(name), 2 * 3);
        assert!(recorded.nesting().callers(ranks).contains(&name));
    }
}

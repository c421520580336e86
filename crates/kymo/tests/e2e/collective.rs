//! `kymo collective`, on the host.

mod cuda;

use std::process::{Command, Output};

use serde_json::Value;

use crate::support::{Folder, KYMO, alone, assert_refused, status, succeed, text};

fn collective(folder: &Folder, line: &str) -> Command {
    let mut command = folder.kymo(&["collective"]);
    command
        .args(line.split(' '))
        .env("XDG_CONFIG_HOME", folder.path("config"));
    // Real GPUs are hidden. The folder may have stand-ins.
    command
        .env("CUDA_VISIBLE_DEVICES", "")
        .env("LD_LIBRARY_PATH", folder.path(""));
    command
}

/// The results of a run in which every byte was checked and right.
fn checked(folder: &Folder, command: &mut Command) -> Vec<Value> {
    succeed(command.args(["-d", "uint8", "-n", "1", "-w", "0", "-J", "out.json"]));
    let results = folder.json("out.json")["results"]
        .as_array()
        .unwrap()
        .clone();
    let cells = results
        .iter()
        .flat_map(|it| [&it["in_place"], &it["out_of_place"]]);
    assert!(
        cells.filter(|it| !it.is_null()).all(|it| it["wrong"] == 0),
        "{command:?}"
    );
    results
}

fn checked_line(folder: &Folder, line: &str) -> Vec<Value> {
    checked(folder, &mut collective(folder, line))
}

fn around(edges: &[u64]) -> String {
    Vec::from_iter(
        edges
            .iter()
            .flat_map(|it| [it - 1, *it, it + 1])
            .map(|it| it.to_string()),
    )
    .join(",")
}

/// Segments are short here, so that all ranks and roots are affordable. The next test has real ones.
#[test]
fn every_tier_is_right_for_every_number_of_ranks_and_root() {
    let (folder, sizes) = (
        Folder::new(),
        [1, 2, 7, 8, 65, 2047, 2048, 4095, 4096, 4097, 32769, 262_145],
    );
    for ranks in 1..=8 {
        let list = |factor: u64| sizes.map(|it| (it * factor).to_string()).join(",");
        for tier in ["ll", "direct", "flat", "scatter", "ring --ring-blocks 8"] {
            let line = format!(
                "broadcast --ranks {ranks} -r all --segment 4K --tier {tier} --sizes {}",
                list(1)
            );
            let results = checked_line(&folder, &line);
            assert!(
                results.len() == sizes.len() * ranks
                    && results
                        .iter()
                        .all(|it| tier.starts_with(it["tier"].as_str().unwrap()))
            );
        }
        for tier in ["direct", "flat"] {
            let line = format!(
                "allgather --ranks {ranks} --segment 4K --tier {tier} --sizes {}",
                list(ranks as u64)
            );
            assert!(
                checked_line(&folder, &line)
                    .iter()
                    .map(|it| &it["count"])
                    .eq(&sizes)
            );
        }
    }
}

#[test]
fn each_threshold_and_the_segments_edge_are_straddled() {
    let folder = Folder::new();
    let tiers = |results: Vec<Value>| {
        Vec::from_iter(results.iter().map(|it| it["tier"].as_str().unwrap())).join(" ")
    };
    let line = format!(
        "broadcast --ranks 3 -r 1 --sizes {}",
        around(&[2048, 256 << 10, 2 << 20, 32 << 20])
    );
    assert_eq!(
        tiers(checked_line(&folder, &line)),
        "direct ll direct direct direct flat flat scatter scatter scatter ring ring"
    );
    assert_eq!(
        tiers(checked_line(&folder, "allgather --sizes 65534,65536,65538")),
        "direct direct flat"
    );
    checked_line(
        &folder,
        &format!(
            "broadcast -O 0 --tier flat --sizes {}",
            around(&[128 << 20])
        ),
    );
}

#[test]
fn the_table_is_that_of_nccl_tests() {
    let folder = Folder::new();
    let table = succeed(&mut collective(
        &folder,
        "allgather -g 4 -b 1000 -e 1M -f 32 -c 0",
    ));
    let rows = Vec::from_iter(table.lines().filter(|it| !it.starts_with('#')));
    assert!(
        rows.len() == 3 && rows.iter().all(|it| it.len() == 118),
        "{table}"
    );
    assert!(
        rows[0].starts_with("         960            60     float    none      -1 ")
            && rows[0].ends_with("N/A")
    );
    let [time, algbw, busbw] = [5, 6, 7].map(|it| {
        rows[2]
            .split_whitespace()
            .nth(it)
            .unwrap()
            .parse::<f64>()
            .unwrap()
    });
    assert!(
        (algbw - 1024.0 / time).abs() < 0.02 && (busbw - 0.75 * algbw).abs() < 0.02,
        "{table}"
    );
    assert!(
        table.matches("#  Rank").count() == 4 && table.contains("# Out of bounds values : 0 OK\n")
    );

    let endless = format!(
        "XDG_CONFIG_HOME=. timeout 60 '{KYMO}' collective broadcast --transport host -e 1K -N 0"
    );
    assert_eq!(
        folder.shell(&format!(
            "exec 3>&1; {{ {endless}; echo $? >&3; }} | head -n 20 >first"
        )),
        "0\n"
    );
    let slow = collective(&folder, "broadcast -e 1K")
        .env("NCCL_TESTS_MIN_BW", "1e9")
        .output()
        .unwrap();
    assert!(status(&slow) == 7 && text(&slow.stdout).contains(" FAILED\n#\n"));
    for (flags, least) in [
        ("broadcast -e 1K", "200G"),
        ("broadcast -N 0 -J out.json", ""),
    ] {
        let refused = collective(&folder, flags)
            .env("NCCL_TESTS_MIN_BW", least)
            .output()
            .unwrap();
        assert!(
            status(&refused) != 0 && refused.stdout.is_empty(),
            "{refused:?}"
        );
    }
}

#[test]
fn flags_go_before_variables_and_those_before_tuning() {
    let (folder, _turn) = (Folder::new(), alone());
    let tuning = succeed(&mut collective(
        &folder,
        "broadcast --tune -b 64 -e 64K -f 32",
    ));
    let path = tuning
        .lines()
        .find_map(|it| it.strip_prefix("# Tuned thresholds: "))
        .unwrap();
    let tiers = |line: &str, threshold: &str| {
        let table =
            succeed(collective(&folder, line).env("NCCL_GIN_ANVIL_SDMA_THRESHOLD", threshold));
        table
            .lines()
            .find_map(|it| it.strip_prefix("# Tiers: "))
            .unwrap()
            .to_owned()
    };
    std::fs::write(
        path,
        r#"{"ll_max": 0, "threshold": 64, "scatter_min": 0, "ring_min": 4096}"#,
    )
    .unwrap();
    let line = "broadcast --sizes 64,1K,4K";
    assert_eq!(
        tiers(line, ""),
        "direct from 64, flat from 1024, ring from 4096"
    );
    assert_eq!(tiers(line, "0"), "flat from 64, ring from 4096");
    assert_eq!(
        tiers(&format!("{line} --threshold 1K --ring-min 0"), "0"),
        "direct from 64, flat from 4096"
    );
    std::fs::write(path, "{").unwrap();
    assert_eq!(tiers(line, ""), "ll from 64, direct from 4096");
}

#[test]
fn a_fault_in_one_rank_fails_the_run_and_ends_all() {
    let folder = Folder::new();
    folder.compile(
        "cc -O1 -shared -fPIC -fno-builtin",
        "faulty_memory.c",
        "faulty.so",
    );
    let with = |fault: &str| -> Output {
        let mut command = collective(
            &folder,
            "broadcast --ranks 3 -r 1 -O 0 -T 2 -d uint8 --sizes 8,77777 -J out.json",
        );
        // The streams close only when every rank has ended, and the memory goes with those.
        command
            .env("LD_PRELOAD", folder.path("faulty.so"))
            .env("FAULT", fault)
            .output()
            .unwrap()
    };
    let corrupted = with("copy");
    assert!(status(&corrupted) == 7 && text(&corrupted.stdout).contains("values : 1 FAILED"));
    assert_eq!(
        folder.json("out.json")["results"][1]["in_place"]["wrong"],
        4
    );
    for (fault, words) in [
        ("link", "self-test: what rank 1 wrote"),
        ("death", "rank 1 has ended (signal: 9"),
        ("hang", "rank 1 has not answered"),
    ] {
        let output = with(fault);
        assert!(
            status(&output) == 1 && text(&output.stderr).contains(words),
            "{}",
            text(&output.stderr)
        );
    }
    let results = folder.json("out.json");
    assert!(results["complete"] == false && results["results"][0]["size"] == 8);
}

#[test]
fn a_profile_has_its_ranks_tiers_and_bytes() {
    let folder = Folder::new();
    let command = [
        "env",
        "XDG_CONFIG_HOME=.",
        "CUDA_VISIBLE_DEVICES=",
        KYMO,
        "collective",
        "broadcast",
        "--ranks",
        "3",
        "--sizes",
        "1K,4M",
    ];
    let recorded = folder.sample(&[], &command);
    for name in ["broadcast ll 1024 B", "broadcast scatter 4194304 B"] {
        assert_eq!(recorded.calls(name), 3 * 2 * 21);
        assert_eq!(
            recorded.nesting().callers(name),
            ["rank 0", "rank 1", "rank 2"]
        );
    }
}

#[test]
fn bad_input_is_refused_before_anything_starts() {
    let folder = Folder::new();
    for (line, code, words) in [
        ("broadcast -b 2M -e 1M", 2, "Swap"),
        ("broadcast -e -5", 2, "such as"),
        ("broadcast -b 1 -e 1G -i 1", 2, "-f 2"),
        ("broadcast --ranks 0", 2, "1..=256"),
        ("broadcast -t 100 -g 100", 2, "1 to 256"),
        ("broadcast -r 2", 2, "0 to 1"),
        ("broadcast -d real", 2, "bfloat16"),
        ("allgather --tier ring", 2, "direct, flat"),
        ("broadcast --transport host -G 2", 2, "--transport cuda"),
        ("broadcast -B 1 -L 0", 2, "1.."),
        ("broadcast -J missing/out.json", 1, "another -J"),
        ("broadcast --sizes 9999999T", 1, "MiB are free"),
    ] {
        let words_of = Vec::from_iter(["collective"].into_iter().chain(line.split(' ')));
        assert_refused(&folder, &words_of, code, &[words]);
    }
}

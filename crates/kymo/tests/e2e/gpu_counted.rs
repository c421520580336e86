//! Counters and PC samples as an H100 gave them, on kernels with known answers.

use serde_json::Value;

use crate::support::{Capture, Folder, Recorded, repository};

const BYTES: &str = "dram__bytes_read.sum";
const BLOCKS: &str = "sm__ctas_launched.sum";
const AXPY_BYTES: f64 = 536_870_912.0;

/// Each of `dispatches` kernels must be within `share` of `expected`.
fn assert_counted(
    recorded: &Recorded,
    [kernel, counter]: [&str; 2],
    dispatches: u64,
    [expected, share]: [f64; 2],
) {
    let is_it =
        |it: &&Value| it["counter"] == counter && it["kernel"].as_str().unwrap().contains(kernel);
    let row = recorded.list("gpu_counters").iter().find(is_it).unwrap();
    let is_near = |key| (row[key].as_f64().unwrap() / expected - 1.0).abs() <= share;
    assert!(
        row["dispatches"] == dispatches && is_near("min") && is_near("max"),
        "{row}"
    );
}

#[test]
fn each_axpy_has_its_blocks_and_bytes_in_every_export() {
    let folder = Folder::new();
    let recorded = Capture::timed("counted", &[BYTES, BLOCKS]).replay(&folder);
    assert_counted(&recorded, ["axpy", BLOCKS], 5, [262_144.0, 0.0]);
    assert_counted(&recorded, ["axpy", BYTES], 5, [AXPY_BYTES, 0.01]);
    let sum = format!(
        "SELECT CAST(SUM(value) AS INT) FROM counters_collection WHERE counter_name = '{BLOCKS}' AND start < end"
    );
    assert_eq!(recorded.rocpd(&[], &[&sum]), ["1310720"]);
    let sum = "SELECT CAST(SUM(CAST(string_value AS REAL)) AS INT) FROM slice JOIN args USING (arg_set_id) WHERE key GLOB '*sm__ctas_launched*'";
    assert_eq!(recorded.perfetto(&[], &[sum]), ["1310720"]);
    let sum =
        format!("SELECT CAST(SUM(Counter_Value) AS INT) FROM t WHERE Counter_Name = '{BLOCKS}'");
    assert_eq!(
        folder.query_table(&folder.exported_table("counter_collection"), &sum),
        ["1310720"]
    );
}

#[test]
fn counted_kernels_on_four_streams_do_not_overlap() {
    let folder = Folder::new();
    let recorded = Capture::timed("counted-streams", &[BLOCKS]).replay(&folder);
    assert_counted(&recorded, ["beside", BLOCKS], 20, [1.0, 0.0]);
    let overlaps = "SELECT COUNT(*) FROM kernels a JOIN kernels b ON a.id < b.id AND a.start < b.end AND b.start < a.end";
    assert_eq!(
        recorded.rocpd(
            &[],
            &["SELECT COUNT(DISTINCT stream_id) FROM kernels", overlaps]
        ),
        ["4", "0"]
    );
}

#[test]
fn a_devices_readings_add_up_and_are_shared_out_among_its_kernels() {
    let (folder, estimate) = (Folder::new(), format!("{BYTES} (estimate)"));
    let recorded = Capture::timed("device-counted", &[BYTES]).replay(&folder);
    let total = recorded.named("counters", BYTES)["total"].as_f64().unwrap();
    assert!((total / (200.0 * AXPY_BYTES) - 1.0).abs() < 0.02, "{total}");
    assert_counted(&recorded, ["axpy", &estimate], 200, [AXPY_BYTES, 0.1]);
    let track = "SELECT COUNT(*) > 500 FROM counter c JOIN counter_track t ON c.track_id = t.id WHERE t.name GLOB '*dram__bytes_read*'";
    assert_eq!(recorded.perfetto(&[], &[track]), ["1"]);

    let recorded = Capture::timed("device-counted-mixed", &[BYTES]).replay(&folder);
    assert_counted(&recorded, ["scan<1>", &estimate], 50, [AXPY_BYTES, 0.1]);
    assert_counted(
        &recorded,
        ["scan<2>", &estimate],
        50,
        [AXPY_BYTES / 2.0, 0.1],
    );
}

#[test]
fn the_roofline_tells_what_bounds_each_kernel() {
    let folder = Folder::new();
    let recorded = Capture::timed("roofline", &["roofline"]).replay(&folder);
    for kernel in ["xmma_gemm", "nvjet"] {
        assert_counted(
            &recorded,
            [kernel, "flops"],
            1,
            [2.0 * 4096f64.powi(3), 0.001],
        );
    }
    let bounds = Vec::from_iter(recorded.list("roofline").iter().map(|it| &it["bound"]));
    assert_eq!(bounds, ["compute", "compute", "memory", "memory", "memory"]);
    let shares = recorded
        .list("roofline")
        .iter()
        .map(|it| it["percent_of_roof"].as_f64().unwrap());
    assert!(shares.into_iter().all(|it| (50.0..100.0).contains(&it)));
}

#[test]
fn the_planted_line_is_first_with_its_kind_of_stall_and_the_last_kernel_has_samples() {
    let (folder, source) = (
        Folder::new(),
        std::fs::read_to_string(repository("workloads/lines.cu")).unwrap(),
    );
    for (kind, waits, instruction) in [
        ("memory", 0.9..1.01, "LDG"),
        ("arithmetic", 0.0..0.01, "MUFU.SIN"),
    ] {
        let recorded = Capture::timed(&format!("pc-{kind}"), &[]).replay(&folder);
        let samples = &recorded.report["pc_samples"];
        let (lines, first) = (samples["lines"].as_array().unwrap(), &samples["lines"][0]);
        let planted = 1 + source
            .lines()
            .position(|it| it.ends_with(&format!("// slow {kind}")))
            .unwrap();
        let waiting = first["stalls"]["long_scoreboard"].as_f64().unwrap_or(0.0);
        assert!(
            first["source"]
                .as_str()
                .unwrap()
                .ends_with(&format!("lines.cu:{planted}")),
            "{first}"
        );
        assert!(
            waits.contains(&(waiting / first["samples"].as_f64().unwrap())),
            "{first}"
        );
        assert!(lines.iter().any(|it| it["function"] == "last()"));
        assert!(
            samples["instructions"].to_string().contains(instruction) && samples["dropped"] == 0
        );

        let (line, is_there) = (format!("GLOB '*lines.cu:{planted}*'"), ["1"]);
        assert_eq!(
            recorded.rocpd(
                &[],
                &[&format!(
                    "SELECT COUNT(*) > 0 FROM samples WHERE extdata {line}"
                )]
            ),
            is_there
        );
        assert_eq!(
            recorded.perfetto(
                &[],
                &[&format!("SELECT COUNT(*) > 0 FROM slice WHERE name {line}")]
            ),
            is_there
        );
        let table = folder.exported_table("pc_sampling_stochastic");
        let count =
            format!("SELECT COUNT(*) FROM t WHERE Instruction_Comment GLOB '*lines.cu:{planted}'");
        assert_eq!(
            folder.query_table(&table, &count),
            [first["samples"].to_string()]
        );
    }
}

//! Records that were captured on an H100, replayed through the recorder's decoder.

use serde_json::json;

use crate::support::{Folder, replay, shared_data, succeed};

#[test]
fn fifty_thousand_dispatches_are_each_linked_to_an_earlier_launch() {
    let folder = Folder::new();
    let recorded = replay(&folder, "launch-empty-50000", |_| ());
    // A kernel that had to be moved to follow its launch would be a gap.
    assert_eq!(recorded.report["gaps"], json!([]));
    let kernels: Vec<_> = recorded
        .list("kernels")
        .iter()
        .map(|it| json!([it["name"], it["calls"]]))
        .collect();
    assert_eq!(kernels, [json!(["empty()", 50_000])]);

    let expected = ["50000|50000|1|cudaLaunchKernel|cuda_api|empty()|cuda_kernel_dispatch"];
    let rocpd = "WITH r AS MATERIALIZED (SELECT * FROM regions)
        SELECT COUNT(*), COUNT(DISTINCT r.id), MIN(k.start > r.start AND k.tid = r.tid), r.name, r.category,
        k.name, k.category FROM kernels k JOIN r USING (stack_id)";
    assert_eq!(recorded.rocpd(&[], &[rocpd]), expected);
    let perfetto = "SELECT COUNT(*), COUNT(DISTINCT r.id), MIN(k.ts > r.ts), r.name, r.category, k.name, k.category
        FROM flow JOIN slice r ON r.id = slice_out JOIN slice k ON k.id = slice_in";
    assert_eq!(recorded.perfetto(&[], &[perfetto]), expected);
}

#[test]
fn copies_and_kernels_keep_their_sizes_streams_and_threads() {
    let folder = Folder::new();
    let recorded = replay(&folder, "copies", |_| ());
    let queries = [
        "SELECT name, COUNT(*), MIN(size), MAX(size), src_agent_type, dst_agent_type, COUNT(DISTINCT tid),
         COUNT(DISTINCT stream_id) FROM memory_copies GROUP BY name",
        "SELECT name, COUNT(*), grid_x, grid_y, workgroup_x, COUNT(DISTINCT tid), COUNT(DISTINCT stream) FROM kernels",
        "SELECT calls, STD_DEV >= 0, \"PERCENT (INC)\" FROM kernel_summary",
        "SELECT name LIKE 'NVIDIA H100%', length(extdata ->> 'uuid') FROM rocpd_info_agent WHERE type = 'GPU'",
        "PRAGMA foreign_key_check",
    ];
    let expected = [
        "Memcpy DtoD|20|1048576|1048576|GPU|GPU|2|2",
        "Memcpy DtoH|20|1048576|1048576|GPU|CPU|2|2",
        "Memcpy HtoD|20|1048576|1048576|CPU|GPU|2|2",
        "Memset|20|1048576|1048576|GPU|GPU|2|2",
        "void scale<float>(float*, float)|20|262144|1|256|2|2",
        "20|1|100.0",
        "1|40",
    ];
    assert_eq!(recorded.rocpd(&[], &queries), expected);
    assert_eq!(
        recorded.perfetto(
            &[],
            &["SELECT COUNT(*) FROM flow", "SELECT MAX(depth) FROM slice"]
        ),
        ["100", "0"]
    );
}

#[test]
fn pytorch_kernels_are_demangled_and_pass_amds_rules() {
    let folder = Folder::new();
    let recorded = replay(&folder, "train-start", |_| ());
    let names: Vec<_> = recorded
        .list("kernels")
        .iter()
        .map(|it| it["name"].as_str().unwrap())
        .collect();
    assert!(
        names.iter().any(|name| name.contains("at::native::"))
            && names.iter().any(|name| name.contains("gemm"))
    );
    assert_eq!(names.iter().find(|name| name.starts_with("_Z")), None);

    let Some(rules) = shared_data("amd/validation-rules/default-rules.json") else {
        return;
    };
    succeed(
        folder
            .kymo(&["validate", recorded.export("rocpd", &[]), "-r"])
            .arg(rules),
    );
}

#[test]
fn damaged_records_never_break_the_run() {
    let folder = Folder::new();
    for stride in [37, 101, 257, 1009] {
        let recorded = replay(&folder, "copies", |bytes| {
            let half = bytes.len() / 2;
            bytes[half..]
                .iter_mut()
                .step_by(stride)
                .for_each(|byte| *byte ^= 0x5a);
        });
        assert_eq!(recorded.report["complete"], true);
    }
}

#[test]
fn each_dispatch_of_a_graph_is_tied_to_its_replay_and_its_capture() {
    let folder = Folder::new();
    let recorded = replay(&folder, "graph", |_| ());
    assert_eq!(recorded.report["gaps"], json!([]));
    assert_eq!(
        recorded.rows("gpu_by_range", &["stack", "count"]),
        [
            "replay;left side;left()|3200",
            "replay;right side;right()|3200"
        ]
    );
    let queries = [
  "WITH r AS MATERIALIZED (SELECT * FROM regions WHERE name = 'cudaGraphLaunch')
        SELECT COUNT(*), MIN(n), MAX(n), MIN(is_later) FROM (SELECT COUNT(*) n, MIN(k.start > r.start) is_later
        FROM kernels k JOIN r USING (stack_id) GROUP BY r.id)",
  "SELECT COUNT(DISTINCT extdata ->> 'graph_node_id') FROM rocpd_event",
  "SELECT stream FROM kernels WHERE name = 'outside()' ORDER BY start",
 ];
    assert_eq!(
        recorded.rocpd(&[], &queries),
        ["100|64|64|1", "64", "first", "second"]
    );
}

#[test]
fn unified_memory_goes_to_the_device_and_back() {
    let folder = Folder::new();
    let recorded = replay(&folder, "managed", |_| ());
    for way in ["HtoD", "DtoH"] {
        let bytes = |cause| {
            recorded.named("unified_memory", &format!("Migration {way} ({cause})"))["bytes"]
                .as_u64()
                .unwrap()
        };
        assert_eq!(bytes("fault") + bytes("prefetch"), 8 << 20);
    }
    let faults = "SELECT name, COUNT(*) FROM slice WHERE name GLOB '*page fault' GROUP BY 1";
    assert_eq!(
        recorded.perfetto(&[], &[faults]),
        ["CPU page fault|48", "GPU page fault|19"]
    );
}

#[test]
fn nccls_collectives_have_their_sizes_and_their_work() {
    let folder = Folder::new();
    let recorded = replay(&folder, "collectives", |_| ());
    assert_eq!(
        recorded.rows("collectives", &["name", "calls", "bytes"])[..2],
        ["ncclAllGather|5|5242880", "ncclAllReduce|5|5242880"]
    );
    assert!(
        recorded
            .rows("gpu_by_range", &["stack", "count"])
            .contains(&"exchange;ncclAllGather;Memcpy DtoD|5".into())
    );
}

#[test]
fn all_calls_pass_amds_rules_for_hip_under_cudas_category() {
    let folder = Folder::new();
    let recorded = replay(&folder, "copies-all-calls", |_| ());
    let sizes = "SELECT DISTINCT value FROM region_args a JOIN regions r USING (id) WHERE r.name = 'cudaMemcpyAsync' AND a.name = 'count'";
    assert_eq!(recorded.rocpd(&[], &[sizes]), ["1048576"]);

    let Some(path) = shared_data("amd/validation-rules/hip-api-rules.json") else {
        return;
    };
    let (rules, database) = (
        std::fs::read_to_string(&path).unwrap(),
        recorded.export("rocpd", &[]),
    );
    std::fs::write(
        folder.path("rules.json"),
        rules.replace("rocm_hip_api", "cuda_api"),
    )
    .unwrap();
    succeed(&mut folder.kymo(&["validate", database, "-r", "rules.json"]));
    assert_eq!(
        folder
            .kymo(&["validate", database, "-r"])
            .arg(path)
            .output()
            .unwrap()
            .status
            .code(),
        Some(65)
    );
}

//! The agent and the recorder on a stand-in for CUPTI, which is built with CUPTI's real headers.

use kymo_abi::gpu::launch_stack::SameStack;
use kymo_abi::message::AgentMessage;

use crate::support::{Folder, ON_STAND_INS, Recorded, status, tool};

#[test]
fn every_field_is_read_where_the_headers_of_cuda_12_and_13_put_it() {
    for version in [12, 13] {
        let folder = Folder::with_stand_ins(version);
        let recorded = folder.on_stand_ins(&[], &["./app", "train"]);
        ["GPU operations", "CUPTI"]
            .into_iter()
            .for_each(|it| recorded.assert_no_gap(it));
        let sized = |list| recorded.rows(list, &["name", "calls", "bytes"]);
        assert_eq!(
            sized("copies"),
            ["Memcpy HtoD|1|1000", "Memcpy PtoP|1|3000", "Memset|1|2000"]
        );
        assert_eq!(
            sized("allocations"),
            ["Allocate device memory|2|8192", "Free device memory|1|4096"]
        );
        assert_eq!(
            sized("unified_memory"),
            [
                "CPU page fault|1|0",
                "GPU page fault|1|0",
                "Migration HtoD (prefetch)|1|65536"
            ]
        );
        assert_eq!(
            recorded.named("counters", "gpu_memory_in_use [0]")["max"],
            8192.0
        );
        assert_eq!(
            ["cudaLaunchKernel", "cudaGetDevice"].map(|it| recorded.calls(it)),
            [6, 0]
        );
        let queries = [
            "SELECT COUNT(*), region, stream, grid_x, grid_y, grid_z, workgroup_x, workgroup_y, workgroup_z,
             vgpr_count, lds_size, static_lds_size, scratch_size, tid = pid FROM kernels WHERE name = 'scale(float*)'",
            "SELECT stream_name, src_agent_abs_index, dst_agent_abs_index FROM memory_copies ORDER BY size LIMIT 3",
            "SELECT type, printf('%x', address) FROM memory_allocations",
            "SELECT extdata ->> 'address' FROM regions WHERE name = 'GPU page fault'",
            "PRAGMA foreign_key_check",
        ];
        let expected = [
            "4|forward|compute|10|18|28|5|6|7|24|128|100|16|1",
            "Stream 8|0|1",
            "Stream 9|1|1",
            "Stream 10|1|2",
            "ALLOC|a000",
            "ALLOC|14000",
            "FREE|a000",
            "45056",
        ];
        assert_eq!(recorded.rocpd(&[], &queries), expected);
    }
}

#[test]
fn ranges_are_projected_onto_the_work_that_they_launched() {
    let folder = Folder::with_stand_ins(13);
    let recorded = folder.on_stand_ins(&[], &["./app", "train"]);
    assert_eq!(
        recorded.rows("gpu_by_range", &["stack", "count"]),
        ["step;=reduce \"all\"|2", "step;forward;scale(float*)|4"]
    );
    let projected = "SELECT p.name, COUNT(*) FROM slice p JOIN slice k ON k.ts = p.ts AND k.name = 'scale(float*)'
        WHERE p.category = 'gpu_projection' GROUP BY 1 ORDER BY 1";
    for format in ["perfetto", "chrome"] {
        assert_eq!(
            recorded.in_perfetto(format, &[], &[projected]),
            ["forward|2", "step|2"]
        );
    }
    let folded = std::fs::read_to_string(folder.path(recorded.export("folded-gpu", &[]))).unwrap();
    let line = format!(
        "step;forward;scale(float*) {}",
        recorded.named("kernels", "scale(float*)")["total_ns"]
    );
    assert!(folded.lines().any(|it| it == line), "{folded}");
}

#[test]
fn all_calls_come_with_their_arguments() {
    let folder = Folder::with_stand_ins(13);
    let recorded = folder.on_stand_ins(&["--gpu-api", "all"], &["./app", "train"]);
    assert_eq!(recorded.calls("cudaGetDevice"), 6);
    let arguments =
        "SELECT DISTINCT a.type, a.name, value FROM region_args a JOIN regions r USING (id)
        WHERE r.name = 'cudaLaunchKernel' AND a.name IN ('gridDim', 'sharedMem', 'stream') ORDER BY 2";
    assert_eq!(
        recorded.rocpd(&[], &[arguments]),
        [
            "dim3|gridDim|{x=2, y=3, z=4}",
            "size_t|sharedMem|28",
            "cudaStream_t|stream|0x7"
        ]
    );
    let shown =
        "SELECT extract_arg(arg_set_id, 'debug.count') FROM slice WHERE name = 'cudaMemcpy'";
    assert_eq!(recorded.perfetto(&[], &[shown]), ["1000"]);
}

#[test]
fn launches_have_their_stacks_with_or_without_sampling_and_in_children() {
    const PERF_EVENT_OPEN: &str = "298";
    let folder = Folder::with_stand_ins(13);
    let denied = [&ON_STAND_INS[..2], &folder.denying(PERF_EVENT_OPEN)].concat();
    for (kymo, options) in [
        (&ON_STAND_INS[..], &[][..]),
        (&ON_STAND_INS, &["--no-sample"]),
        (&denied, &["--no-sample"]),
    ] {
        let options = [options, &["--launch-stacks"]].concat();
        let recorded = folder.record_by(
            kymo,
            &options,
            &["sh", "-c", "./app flood; ./app flood; true"],
        );
        assert_eq!(
            recorded.launch_stacks(),
            ["forward;scale(float*)|10000"],
            "{options:?}"
        );
    }
    let stacks = folder
        .on_stand_ins(&["--launch-stacks"], &["./app", "unusual"])
        .launch_stacks();
    assert!(
        stacks.len() == 2 && stacks.contains(&"with_array;forward;scale(float*)|2".into()),
        "{stacks:?}"
    );
    assert!(
        stacks
            .iter()
            .any(|it| it.contains("raise;") && it.ends_with("in_handler;forward;scale(float*)|1")),
        "{stacks:?}"
    );
}

/// A stack that is sent whole costs a launch a hundred times as much.
#[test]
fn the_agent_itself_follows_each_kind_of_frame_that_compilers_make() {
    let folder = Folder::with_stand_ins(13);
    folder.shell("readelf --debug-dump=frames app | grep -q 'def_cfa_expression (DW_OP_breg6'");
    let kymo = [&["env", "KYMO_GPU_CAPTURE=capture"][..], &ON_STAND_INS].concat();
    assert_eq!(
        folder
            .record_by(&kymo, &["--launch-stacks"], &["./app", "linked"])
            .launch_stacks(),
        ["", "realigned;", "with_array;"].map(|it| format!("{it}forward;scale(float*)|1"))
    );
    let capture = std::fs::read(folder.path(folder.shell("ls capture.*").trim())).unwrap();
    let linked = kymo_gpu::capture::decode(&capture).filter(|it| it.0 == SameStack::ID);
    assert_eq!(linked.count(), 3);
}

#[test]
fn stacks_that_end_at_one_address_are_told_apart() {
    let folder = Folder::with_stand_ins(13);
    let recorded = folder.on_stand_ins(&["--launch-stacks"], &["./app", "alike"]);
    let expected = [("", 10), ("padded;", 10), ("twin_a;", 20), ("twin_b;", 10)]
        .map(|(via, count)| format!("from_one_depth;{via}down_to;forward;scale(float*)|{count}"));
    assert_eq!(recorded.launch_stacks(), expected);
}

#[test]
fn a_graph_that_is_captured_before_a_window_keeps_its_ranges_and_its_stack() {
    let folder = Folder::with_stand_ins(13);
    for options in [
        &["--profiler-api"][..],
        &["--during", "^replays$"],
        &["--delay", "1"],
    ] {
        let recorded = folder.on_stand_ins(options, &["./app", "graph"]);
        assert_eq!(
            recorded.rows("kernels", &["name", "calls"]),
            ["node|3"],
            "{options:?}"
        );
        assert_eq!(
            recorded.rows("gpu_by_range", &["stack", "count"]),
            ["replays;captured;node|3"]
        );
        assert_eq!(
            recorded.launch_stacks(),
            ["build_graph;node|3"],
            "{options:?}"
        );
    }
    folder
        .on_stand_ins(&["--profiler-api"], &["./app", "train"])
        .assert_gap("did not call cudaProfilerStart");
}

#[test]
fn cuda_that_gives_no_data_is_a_gap() {
    let folder = Folder::with_stand_ins(13);
    folder
        .on_stand_ins(&[], &["./app", "unseen"])
        .assert_gap("the driver did not load Kymo");
    folder
        .on_stand_ins(&[], &["./app", "nothing", ""])
        .assert_gap("CUPTI gave no records");
    for harmless in ["unused", "nothing"] {
        let recorded = folder.on_stand_ins(&[], &["./app", harmless]);
        recorded.assert_no_gap("CUDA");
    }
}

#[test]
fn a_libcupti_is_chosen_that_the_driver_can_serve() {
    // The program does not link to a libcupti, and the newest one on its path is unusable.
    let folder = Folder::with_stand_ins(12);
    folder.shell("mv libcupti.so.13 libcuda.so.1 && ln -s libcuda.so.1 libcupti.so.12");
    folder.compile("cc -shared -fPIC", "unknown_cupti.c", "libcupti.so.13");
    let compiler = format!(
        "cc -O1 -I{} -Wl,--no-as-needed libcuda.so.1",
        tool("cuda12")
    );
    folder.compile(&compiler, "gpu_program.c", "app");
    assert_eq!(
        folder
            .on_stand_ins(&[], &["./app", "train"])
            .calls("cudaLaunchKernel"),
        6
    );
    let with_newer_driver = ["env", "DRIVER_VERSION=13000", "./app", "train"];
    folder
        .on_stand_ins(&[], &with_newer_driver)
        .assert_gap("version 990000");
}

#[test]
fn a_device_is_known_by_its_mig_instance_and_not_as_a_hidden_one() {
    let folder = Folder::with_stand_ins(13);
    let recorded = folder.on_stand_ins(&[], &["./app", "flood", "m"]);
    assert_eq!(
        recorded.rows("devices", &["name", "uuid"]),
        ["Stand-in|GPU-00000000-0000-0000-0000-00000000006d"]
    );
}

#[test]
fn what_is_lost_is_said_and_the_rest_is_kept() {
    let folder = Folder::with_stand_ins(13);
    let recorded = folder.on_stand_ins(&[], &["./app", "overflow"]);
    recorded.assert_gap("12 GPU records were dropped");
    assert_eq!(recorded.report["lost_events"], 12);

    for ending in ["killed", "killed-in-burst"] {
        let output = folder
            .recording(&[], &["./app", ending])
            .env("LD_LIBRARY_PATH", ".")
            .output()
            .unwrap();
        assert_eq!(status(&output), 137);
        assert_eq!(
            Recorded::new(&folder, output).rows("kernels", &["calls"]),
            ["5"],
            "{ending}"
        );
    }
    // What is forwarded early is not forwarded again.
    let recorded = folder.on_stand_ins(&[], &["./app", "burst"]);
    assert_eq!(
        recorded.rows("kernels", &["name", "calls"]),
        ["held|1", "scale(float*)|8"]
    );
    assert_eq!(recorded.calls("cudaLaunchKernel"), 9);
    ["GPU operations", "CUPTI"]
        .into_iter()
        .for_each(|it| recorded.assert_no_gap(it));
}

#[test]
fn a_libcupti_that_is_unknown_or_unusable_is_a_gap() {
    let folder = Folder::with("unknown_cupti.c");
    folder.compile("cc -shared -fPIC", "unknown_cupti.c", "libcupti.so");
    for (library, gap) in [
        ("./libcupti.so", "version 990000"),
        ("libm.so.6", "libcupti was not found"),
    ] {
        let output = folder
            .recording(&[], &["./app"])
            .env("KYMO_CUPTI_LIBRARY", library)
            .output()
            .unwrap();
        assert_eq!(output.stdout, b"1\n");
        Recorded::new(&folder, output).assert_gap(gap);
    }
}

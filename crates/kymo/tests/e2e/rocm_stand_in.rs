//! The agent and the recorder on a stand-in for rocprofiler-sdk. The scripts here are synthetic, apart
//! from the one that replays a real capture.
//!
//! With `KYMO_ROCM_INCLUDE` set to ROCm's include folder, the stand-in is built with AMD's headers.

mod counters;
mod processes;
mod rccl;
mod starting;
mod tracing;

use serde_json::json;

use crate::support::{Folder, KYMO, Recorded, amd_file, succeed, text};

const KYMO_ON_STAND_IN: [&str; 5] = [
    "env",
    "LD_LIBRARY_PATH=.",
    "KYMO_SYSFS_ROOT=.",
    "ROCPROFILER_PC_SAMPLING_BETA_ENABLED=1",
    KYMO,
];
const MACHINE: &str = "agent|70|CPU|Some CPU|0|1
agent|71|GPU|Hidden GPU|0x1100|0
agent|72|GPU|Stand-in GPU|0x2a00|1
code|1|72|file://./absent#offset=0&size=1|0x7000000
kernel|5|1|_Z5scalePff.kd|512|32|24|4|0x7001500
";
const TWO_DISPATCHES: &str = "call|101|1000|2000|HIP_RUNTIME_API|hipLaunchKernel|dim3|numBlocks|{z=1, y=1, x=2}|size_t|bytes|28
dispatch|101|3000|8000|72|9|5|1|16|540|64|2|1|100|4|1
call|102|9000|9500|HIP_RUNTIME_API|hipLaunchKernel
dispatch|102|10000|17000|72|9|5|2|16|540|64|2|1|100|4|1
";

fn build_sdk(folder: &Folder, version: u32) {
    let real = std::env::var("KYMO_ROCM_INCLUDE")
        .map(|it| format!(" -DWITH_AMDS_HEADERS -D__HIP_PLATFORM_AMD__ -I{it}"));
    let compiler = format!(
        "cc -shared -fPIC -DVERSION={version}{}",
        real.unwrap_or_default()
    );
    folder.compile(
        &compiler,
        "rocprofiler_stand_in.c",
        "librocprofiler-sdk.so.1",
    );
}

fn folder(script: &str) -> Folder {
    folder_with_sdk(10000, script)
}

/// A folder with the program, and with the stand-in for that version of the SDK and its files.
fn folder_with_sdk(version: u32, script: &str) -> Folder {
    let folder = Folder::with("rocm_program.c");
    build_sdk(&folder, version);
    folder.write("share/rocprofiler-sdk/counter_defs.yaml", "");
    folder.write("dev/kfd", "");
    folder.write("script", script);
    folder
}

fn play<'a>(folder: &'a Folder, options: &[&str]) -> Recorded<'a> {
    take_steps(folder, &[], options, "")
}

/// Records the program as it takes `steps`, with more `variables` in its environment.
fn take_steps<'a>(
    folder: &'a Folder,
    variables: &[&str],
    options: &[&str],
    steps: &str,
) -> Recorded<'a> {
    let kymo = [&["env"], variables, &KYMO_ON_STAND_IN[..]].concat();
    let command = Vec::from_iter(["./app"].into_iter().chain(steps.split_whitespace()));
    folder.record_by(&kymo, options, &command)
}

#[test]
fn a_real_mi300x_capture_comes_out_as_it_went_in_and_passes_amds_rules() {
    let Some(capture) = amd_file("rocpd/mi300x_gemm_15_results.db") else {
        return;
    };
    let folder = folder("");
    let script = [
        "SELECT 'agent', id, type, product_name, extdata ->> 'location_id', 1 FROM rocpd_info_agent",
        "SELECT 'code', id, agent_id, uri, load_base FROM rocpd_info_code_object",
        "SELECT 'kernel', id, code_object_id, kernel_name, group_segment_size, sgpr_count, arch_vgpr_count, accum_vgpr_count, 0 FROM kernel_symbols",
        "WITH o AS (SELECT MIN(start) AS t FROM regions) SELECT line FROM (
         SELECT start, printf('call|%d|%d|%d|%s|%s%s', stack_id, start - t, end - t, replace(category, '_EXT', ''), name,
            (SELECT group_concat('|' || arg_type || '|' || arg_name || '|' || arg_value, '') FROM events_args a WHERE a.event_id = r.event_id)) AS line
         FROM regions r, o UNION ALL
         SELECT start, printf('dispatch|%d|%d|%d|%d|0|%d|%d|%d|%d|%d|%d|%d|%d|%d|%d', stack_id, start - t, end - t, agent_abs_index, kernel_id,
            dispatch_id, scratch_size, lds_size, workgroup_x, workgroup_y, workgroup_z, grid_x, grid_y, grid_z) FROM kernels, o) ORDER BY start",
    ];
    folder.write("script", folder.query(&capture, &script).join("\n"));
    let recorded = play(&folder, &["--gpu-api", "all"]);
    recorded.assert_no_gap("GPU");

    let queries = [
        "SELECT name, start - (SELECT MIN(start) FROM regions WHERE name GLOB '*hip*'), duration FROM regions WHERE name GLOB '*hip*' ORDER BY start",
        "SELECT arg_position, arg_type, arg_name, arg_value FROM events_args a JOIN regions r USING (event_id) WHERE name GLOB '*hip*' ORDER BY start, 1",
        // Demanglers differ in how they write a template's numbers.
        "SELECT replace(replace(replace(k.name, '(unsigned int)', ''), 'u,', ','), 'u>', '>'), r.name, k.start - r.start, k.duration, dispatch_id, queue, grid_x, workgroup_x, lds_size, k.sgpr_count, vgpr_count, accum_vgpr_count
         FROM kernels k JOIN regions r USING (stack_id) ORDER BY k.start",
    ];
    let rows = recorded.rocpd(&[], &queries);
    assert_eq!(rows.len(), 624 + 2617 + 301);
    rows.iter()
        .zip(folder.query(&capture, &queries))
        .for_each(|(ours, theirs)| assert_eq!(*ours, theirs));
    let rules = amd_file("validation-rules/hip-api-rules.json").unwrap();
    let verdict = succeed(&mut folder.kymo(&["validate", "exported", "-r", &rules]));
    assert!(
        verdict.contains("10 passed, 0 failed, 0 skipped"),
        "{verdict}"
    );
}

#[test]
fn the_flushing_thread_does_not_hold_up_a_change_of_group() {
    let folder = folder(MACHINE);
    let command = [
        "timeout",
        "-s",
        "KILL",
        "60",
        "./app",
        "thread",
        "hip",
        "hsa",
        "set-group",
    ];
    assert_eq!(
        folder.record_by(&KYMO_ON_STAND_IN, &[], &command).printed(),
        ["done"]
    );
}

#[test]
fn unified_memory_is_recorded_where_pages_can_move() {
    let folder = folder_with_sdk(
        10202,
        &format!(
            "{MACHINE}fault|1000|9000|ROCPROFILER_KFD_PAGE_FAULT_READ_FAULT_MIGRATED|72|0xa000
migration|2000|8000|ROCPROFILER_KFD_PAGE_MIGRATE_PAGEFAULT_GPU|70|72|8192
eviction|10000|14000|ROCPROFILER_KFD_QUEUE_EVICT_SVM|72
migration|11000|13000|ROCPROFILER_KFD_PAGE_MIGRATE_PREFETCH|72|70|4096"
        ),
    );
    let paging = |variable| {
        take_steps(&folder, &[variable], &[], "")
            .rows("unified_memory", &["name", "total_ns", "bytes"])
    };
    assert!(paging("HSA_XNACK=0").is_empty());
    let expected = [
        "GPU page fault|8000|0",
        "Migration DtoH (prefetch)|2000|4096",
        "Migration HtoD (fault)|6000|8192",
        "Queue eviction (SVM)|4000|0",
    ];
    assert_eq!(paging("HSA_XNACK=1"), expected);
}

#[test]
fn each_kind_of_work_is_read_as_far_as_its_size_goes() {
    let script = format!(
        "{MACHINE}marker|roctxRangeStartA|loading|4\nmarker|roctxRangeStop||4\nmarker|roctxRangePushA|step|0\nstream|6
call|90|200000|300000|HIP_RUNTIME_API|hipLaunchKernel
dispatch|90|400000|405000|72|9|5|1|16|540|64|2|1|100|4|1
call|108|410000|410500|HIP_RUNTIME_API|hipMemcpyAsync
marker|roctxRangePop||0
call|103|500000|500100|HIP_RUNTIME_API|hipGetDevice
call|104|500200|500300|HSA_AMD_EXT_API|hsa_amd_memory_fill
call|105|500400|500500|RCCL_API|ncclAllReduce
call|106|500600|500700|ROCDECODE_API|rocDecDecodeFrame
call|107|500800|500900|ROCJPEG_API|rocJpegDecode
copy|108|600000|601000|70|72|4096
allocation|109|602000|603000|MEMORY_ALLOCATION_ALLOCATE|72|0xa000|8192
allocation|110|604000|605000|MEMORY_ALLOCATION_FREE|0|0xa000|0
scratch|111|606000|607000|SCRATCH_MEMORY_ALLOC|72|300
scratch|112|608000|609000|SCRATCH_MEMORY_FREE|72|0
dropped|3"
    );
    let folder = folder_with_sdk(10100, &script);
    let recorded = play(&folder, &[]);
    recorded.assert_gap("3 GPU records were dropped");
    assert_eq!(
        recorded.rows("devices", &["uuid", "name", "architecture"]),
        ["0003:2a:00.0|Stand-in GPU|gfx942"]
    );
    let in_ranges = ["step;Memcpy HtoD|1", "step;scale(float*, float)|1"];
    assert_eq!(
        recorded.rows("gpu_by_range", &["stack", "count"]),
        in_ranges
    );
    let sized = |list| recorded.rows(list, &["name", "bytes"]);
    assert_eq!(sized("copies"), ["Memcpy HtoD|4096"]);
    let allocations = [
        "Allocate device memory|8192",
        "Allocate scratch memory|300",
        "Free device memory|8192",
        "Free scratch memory|0",
    ];
    assert_eq!(sized("allocations"), allocations);
    let names = [
        "loading",
        "ncclAllReduce",
        "rocDecDecodeFrame",
        "rocJpegDecode",
        "hipGetDevice",
        "hsa_amd_memory_fill",
    ];
    assert_eq!(names.map(|it| recorded.calls(it)), [1, 1, 1, 1, 0, 0]);
    let queries = [
        "SELECT duration, queue, stream, grid_x, grid_y, workgroup_x, lds_size, static_lds_size, scratch_size, sgpr_count, vgpr_count, accum_vgpr_count FROM kernels",
        "SELECT stream_name, src_agent_type, dst_agent_type FROM memory_copies",
        "SELECT json_remove(extdata, '$.uuid') FROM rocpd_info_agent WHERE type = 'GPU'",
    ];
    let properties = json!({
        "array_count": 48, "device_id": 29857, "domain": 3, "drm_render_minor": 128, "gfx_target_version": 90402, "lds_size_in_kb": 64, "location_id": 0x2a00,
        "max_waves_per_simd": 8, "node_id": 2, "num_xcc": 6, "simd_arrays_per_engine": 2, "simd_count": 1216, "simd_per_cu": 4, "vendor_id": 4098, "wave_front_size": 32,
    });
    assert_eq!(
        recorded.rocpd(&[], &queries),
        [
            "5000|Queue 9|Stream 6|100|4|64|540|512|16|32|24|4",
            "Stream 6|CPU|GPU",
            &properties.to_string()
        ]
    );
    let linked = "SELECT o.name, i.name FROM flow JOIN slice o ON o.id = slice_out JOIN slice i ON i.id = slice_in WHERE i.name GLOB 'scale*'";
    assert_eq!(
        recorded.perfetto(&[], &[linked]),
        ["hipLaunchKernel|scale(float*, float)"]
    );

    let all = play(&folder, &["--gpu-api", "all"]);
    assert_eq!(names.map(|it| all.calls(it)), [1; 6]);
    // Each of AMD's formats brings the same back.
    let lists = |it: &Recorded| {
        ["kernels", "copies", "allocations"]
            .map(|list| it.rows(list, &["name", "calls", "total_ns"]))
    };
    for format in ["rocpd", "json", "csv"] {
        succeed(&mut folder.kymo(&["export", "run.kymo", "--format", format, "-o", format]));
    }
    for format in ["rocpd", "json", "csv"] {
        let imported = folder.import(&[format]);
        assert_eq!(
            (lists(&imported), names.map(|it| imported.calls(it))),
            (lists(&all), [1; 6]),
            "{format}"
        );
    }
}

#[test]
fn counters_come_with_their_dispatches_or_over_time() {
    let folder = folder(&[MACHINE, TWO_DISPATCHES].concat());
    let recorded = play(&folder, &["--gpu-counters", "VALUBusy,SQ_WAVES,SQ_WAVS"]);
    recorded.assert_gap("no counter SQ_WAVS, which is left out. The nearest names are SQ_WAVES");
    let counts = |it: &Recorded| it.rows("gpu_counters", &["counter", "dispatches", "min", "max"]);
    assert_eq!(
        counts(&recorded),
        ["SQ_WAVES|2|40.0|80.0", "VALUBusy|2|37.5|37.5"]
    );
    let query = "SELECT dispatch_id, value FROM counters_collection WHERE counter_name = 'SQ_WAVES' ORDER BY 1";
    assert_eq!(recorded.rocpd(&[], &[query]), ["1|40.0", "2|80.0"]);
    for format in ["rocpd", "json", "csv"] {
        succeed(&mut folder.kymo(&["export", "run.kymo", "--format", format, "-o", format]));
        let imported = folder.import(&[format]);
        assert_eq!(
            (counts(&imported), imported.rows("kernels", &["calls"])),
            (counts(&recorded), vec!["2".into()]),
            "{format}"
        );
    }

    let refused = play(&folder, &["--gpu-counters", "FETCH_SIZE,WRITE_SIZE"]);
    refused.assert_gap("Choose fewer counters");
    assert_eq!(refused.rows("kernels", &["calls"]), ["2"]);

    folder.write("script", [MACHINE, "await readings"].concat());
    let recorded = play(&folder, &["--device-counters", "GRBM_COUNT,VALUBusy"]);
    assert_eq!(
        [
            &recorded.named("counters", "GRBM_COUNT")["total"],
            &recorded.named("counters", "VALUBusy")["max"]
        ],
        [1200.0, 37.5]
    );
}

#[test]
fn derived_counters_see_instances_and_properties_in_the_chosen_kernels() {
    let folder = folder(&[MACHINE, TWO_DISPATCHES].concat());
    let counters = [
        (
            "ONE[0]",
            "select(SQ_WAVES, [DIMENSION_XCC=[1], DIMENSION_INSTANCE=[0]]) * 0.5",
        ),
        (
            "BY_CHIPLET",
            "reduce(reduce(SQ_WAVES, sum, [DIMENSION_INSTANCE]), max) * wave_front_size",
        ),
        ("LEVEL", "accumulate(SQ_WAVES, HIGH_RES)"),
    ];
    let entry = |(name, text)| {
        format!(
            "  - {{name: '{name}', definitions: [{{architectures: [gfx942], expression: '{text}'}}]}}\n"
        )
    };
    folder.write(
        "mine.yaml",
        format!(
            "rocprofiler-sdk:\n  counters:\n{}",
            counters.map(entry).concat()
        ),
    );
    let count = |names: &str, more: &[&str]| {
        let options = [
            &["--extra-counters", "mine.yaml", "--gpu-counters", names],
            more,
        ]
        .concat();
        folder.record_by(
            &[&["env", "KYMO_GPU_CHIP=gfx942"][..], &KYMO_ON_STAND_IN].concat(),
            &options,
            &["./app"],
        )
    };
    let counts = |it: Recorded| it.rows("gpu_counters", &["counter", "dispatches", "max"]);
    assert_eq!(
        counts(count("ONE[0],BY_CHIPLET", &[])),
        ["BY_CHIPLET|2|1280.0", "ONE[0]|2|10.0"]
    );
    assert_eq!(
        counts(count(
            "ONE[0]",
            &["--kernel-launches", "1", "--kernels", "."]
        )),
        ["ONE[0]|1|5.0"]
    );
    assert!(counts(count("ONE[0]", &["--exclude-kernels", "."])).is_empty());
    let defined = "{name: SQ_WAVES__HIGH_RES, description: '', properties: [], definitions: [{architectures: [gfx942], expression: 'accumulate(SQ_WAVES, HIGH_RES)'}]}";
    assert!(count("LEVEL", &[]).printed().join(" ").contains(defined));
}

/// With samples in a code object that clang has built, in a file and in memory, and outside of any.
fn sampled_folder() -> Folder {
    let folder = folder("");
    folder.compile(
        "clang -target amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib -O2 -g",
        "scale.cl",
        "scale.hsaco",
    );
    let [wait, multiply] = ["s_waitcnt vmcnt", "v_mul_f32"].map(|it| {
        format!(
            "0x{}",
            folder
                .shell(&format!(
                    "llvm-objdump -d scale.hsaco | sed -n 's|.*{it}.*// \\([0-9A-F]*\\):.*|\\1|p'"
                ))
                .trim()
        )
    });
    folder.shell("(printf 0123456789abcdef; cat scale.hsaco) > 'in a program'");
    let uri = format!(
        "file://{}#offset=0x10&size={}",
        folder.path("in%20a%20program").display(),
        folder.path("scale.hsaco").metadata().unwrap().len()
    );
    let samples = format!(
        "code|2|72|{uri}|0x8000000\ncode|3|72|memory://1#offset=0x10&size=1|0x9000000|scale.hsaco
sample|4000|1|2|{wait}|0\ninvalid\nsample|5000|1|3|{wait}|0\nsample|11000|2|3|{multiply}|1\ninvalid\nsample|12000|2|0|4660|0"
    );
    folder.write("script", [MACHINE, TWO_DISPATCHES, &samples].concat());
    folder
}

#[test]
fn both_kinds_of_pc_samples_come_out_in_csv_and_json() {
    let folder = sampled_folder();
    for (method, setting) in [
        ("stochastic", "sampling 72 every 1024 cycles"),
        ("host_trap", "sampling 72 every 1000 us"),
    ] {
        let recorded = play(
            &folder,
            &[
                &format!("--pc-sampling={}", method.replace('_', "-")),
                "--pc-sampling-interval",
                "1000",
            ],
        );
        assert_eq!(text(&recorded.output.stdout), format!("{setting}\ndone\n"));
        let (totals, is_stochastic) = (&recorded.report["pc_samples"], method == "stochastic");
        assert_eq!(
            [
                &totals["valid"],
                &totals["invalid"],
                &totals["lines"][0]["samples"]
            ],
            [4, 2, 3]
        );
        assert_eq!(
            totals["instructions"][0]["stalls"],
            if is_stochastic {
                json!({"WAITCNT": 2})
            } else {
                json!({})
            }
        );

        let table = folder.exported_table(&format!("pc_sampling_{method}"));
        let columns = "Sample_Timestamp - (SELECT MIN(Sample_Timestamp) FROM t), Exec_Mask, Dispatch_Id, Correlation_Id, substr(Instruction, 1, 9), substr(Instruction_Comment, -10)";
        let expected = [
            "0|18446744073709551614|1|101|s_waitcnt|scale.cl:4",
            "1000|18446744073709551614|1|101|s_waitcnt|scale.cl:4",
            "7000|18446744073709551614|2|102|v_mul_f32|scale.cl:4",
            "8000|18446744073709551614|2|102||of PC:4660",
        ];
        assert_eq!(
            folder.query_table(&table, &format!("SELECT {columns} FROM t")),
            expected
        );
        assert_eq!(
            folder.query_table(
                &folder.exported_table("pc_sampling_totals"),
                "SELECT * FROM t"
            ),
            ["4|2|0"]
        );

        let json = folder.json(recorded.export("json", &[]))["rocprofiler-sdk-tool"][0].take();
        let samples = json["buffer_records"][format!("pc_sample_{method}")]
            .as_array()
            .unwrap();
        assert_eq!(
            Vec::from_iter(samples.iter().map(|it| &it["inst_index"])),
            [0, 1, 2, -1]
        );
        assert_eq!(
            [
                &json["strings"]["pc_sample_instructions"][1],
                &json["pc_sampling"]["invalid_samples"]
            ],
            [&json!("s_waitcnt vmcnt(0)"), &json!(2)]
        );
        let it = &samples[2]["record"];
        let wave = [
            "chiplet",
            "wave_id",
            "simd_id",
            "workgroup_id ",
            "microengine_id",
        ]
        .map(|key| &it["hw_id"][key]);
        assert_eq!(
            (
                wave,
                [
                    &it["wrkgrp_id"]["z"],
                    &it["wave_in_grp"],
                    &it["pc"]["code_object_id"]
                ]
            ),
            (
                [5, 6, 0, 99, 2].map(|it| json!(it)).each_ref(),
                [9, 3, 3].map(|it| json!(it)).each_ref()
            )
        );
        if is_stochastic {
            let issues = "SELECT DISTINCT Wave_Issued_Instruction, substr(Instruction_Type, 42), substr(Stall_Reason, 55), Wave_Count FROM t";
            assert_eq!(
                folder.query_table(&table, issues),
                ["0|NO_INST|WAITCNT|12", "1|VALU|OTHER_WAIT|12"]
            );
            let set = it["snapshot"]
                .as_object()
                .unwrap()
                .iter()
                .filter(|it| it.1 == 1)
                .map(|it| it.0);
            assert_eq!(
                Vec::from_iter(set),
                [
                    "arb_state_issue_valu",
                    "arb_state_stall_brmsg",
                    "dual_issue_valu"
                ]
            );
            assert_eq!(
                it["inst_type"],
                "ROCPROFILER_PC_SAMPLING_INSTRUCTION_TYPE_VALU"
            );
        }

        // Both come back as they were written.
        folder.shell(&format!(
            "rm -rf first; mv tables first; mv exported first.json; cp first/{} first.csv",
            table.trim_start_matches("tables/")
        ));
        assert_eq!(folder.import(&["first"]).report["pc_samples"]["invalid"], 2);
        folder.shell(&format!(
            "cmp first.csv {}",
            folder.exported_table(&format!("pc_sampling_{method}"))
        ));
        let again = folder.json(folder.import(&["first.json"]).export("json", &[]));
        assert_eq!(
            again["rocprofiler-sdk-tool"][0]["buffer_records"][format!("pc_sample_{method}")],
            json!(samples)
        );
    }
}

#[test]
fn what_the_sdk_lacks_or_refuses_is_a_gap_and_the_program_goes_on() {
    let folder = sampled_folder();
    let unaccepted = [&KYMO_ON_STAND_IN[..3], &[KYMO]].concat();
    let recorded = folder.record_by(&unaccepted, &["--pc-sampling"], &["./app"]);
    recorded.assert_gap("set ROCPROFILER_PC_SAMPLING_BETA_ENABLED=1");
    assert_eq!(recorded.rows("kernels", &["calls"]), ["2"]);

    folder.shell("rm 'in a program'");
    play(&folder, &["--pc-sampling"]).assert_gap("1 code object(s) have no disassembly");

    for (version, words) in [(600, "version 0.6.0"), (20000, "version 2.0.0")] {
        build_sdk(&folder, version);
        let recorded = play(&folder, &[]);
        recorded.assert_gap(words);
        assert_eq!(
            (recorded.printed(), recorded.list("kernels").len()),
            (vec!["done".into()], 0)
        );
    }
    let doctor = folder
        .command(&KYMO_ON_STAND_IN)
        .arg("doctor")
        .output()
        .unwrap();
    let said = text(&doctor.stdout);
    assert!(
        said.contains("is not 1.x") && said.contains("untried on hardware"),
        "{said}"
    );

    folder.shell("rm librocprofiler-sdk.so.1");
    let recorded = play(&folder, &[]);
    recorded.assert_gap("librocprofiler-sdk was not found");
    assert_eq!(recorded.printed(), ["done"]);
}

//! What rocprof-sys-run shows of GPUs, on a stand-in for rocprofiler-sdk with a synthetic script.

use super::Site;

const SCRIPT: &str = "agent|70|CPU|Some CPU|0|1
agent|71|CPU|Other CPU|0|1
agent|72|GPU|Stand-in GPU|0x2a00|1
code|1|72|file://./absent#offset=0&size=1|0x7000000
kernel|5|1|_ZN4mesh5scaleILi2EEEvPf.kd|512|32|24|4|0x7001500
marker|roctxRangePushA|step|0
call|101|100000|200000|HIP_RUNTIME_API|hipLaunchKernel|size_t|bytes|28
dispatch|101|300000|305000|72|9|5|1|16|540|64|2|1|100|4|1
marker|roctxRangePop||0
call|102|400000|400500|HIP_RUNTIME_API|hipGetDevice
dispatch|102|410000|417000|72|9|5|2|16|540|64|2|1|100|4|1
call|103|500000|500100|HIP_COMPILER_API|__hipPushCallConfiguration
call|104|500200|500300|HSA_AMD_EXT_API|hsa_amd_memory_fill
call|105|500400|500500|RCCL_API|ncclAllReduce
call|106|500600|500700|ROCDECODE_API|rocDecDecodeFrame
call|107|500800|500900|ROCJPEG_API|rocJpegDecode
call|113|501000|501100|HSA_CORE_API|hsa_init
call|114|501200|501300|HSA_IMAGE_EXT_API|hsa_ext_image_create
call|115|501400|501500|HSA_FINALIZE_EXT_API|hsa_ext_program_create
call|116|501600|501700|HIPFILE_API|hipFileRead
call|117|501800|501900|ROCSHMEM_API|barrier_all_on_stream
migration|502000|503000|ROCPROFILER_KFD_PAGE_MIGRATE_PREFETCH|70|72|16384
copy|108|600000|601000|70|72|4096
allocation|109|602000|603000|MEMORY_ALLOCATION_ALLOCATE|72|0xa000|8192
scratch|111|606000|607000|SCRATCH_MEMORY_ALLOC|72|300
sample|301000|1|0|4660|0
";

/// Adds a program that plays the script, where `LD_LIBRARY_PATH` is `.`.
pub fn add_stand_in(site: &Site, program: &str) {
    site.compile("cc", "rocm_program.c", program);
    let compiler = "cc -shared -fPIC -DVERSION=10305";
    site.compile(
        compiler,
        "rocprofiler_stand_in.c",
        "librocprofiler-sdk.so.1",
    );
    site.write("script", SCRIPT);
    site.write("share/rocprofiler-sdk/config.yaml", "");
    site.write("sys/dev/kfd", "");
}

/// With that program as `./app`.
pub fn with_stand_in() -> Site {
    let site = Site::new();
    add_stand_in(&site, "app");
    site
}

#[test]
fn presets_and_categories_choose_among_the_domains() {
    let site = with_stand_in();
    let run = |start: &str| site.run(&format!("LD_LIBRARY_PATH=. {start} --use-rocpd -- ./app"));
    let events = "SELECT name FROM regions WHERE name != 'app' UNION SELECT 'kernel' FROM kernels UNION SELECT 'copy' FROM memory_copies
        UNION SELECT 'allocation' FROM memory_allocations WHERE size = 8192 UNION SELECT 'scratch' FROM scratch_memory";
    let runtime = "copy hipGetDevice hipLaunchKernel kernel ncclAllReduce scratch step";
    for (start, expected) in [
        (
            "rocprof-sys-run",
            "copy hipGetDevice hipLaunchKernel kernel scratch step",
        ),
        ("@ROCM_DOMAINS= rocprof-sys-run", ""),
        ("@USE_RCCLP=on rocprof-sys-run -E rocm", "ncclAllReduce"),
        (
            "rocprof-sys-run --sys-trace --rocm=kernel,marker",
            "kernel step",
        ),
        (
            "@ENABLE_CATEGORIES=rocm_memory_copy rocprof-sys-run",
            "copy",
        ),
        ("rocprof-sys-run --preset runtime-trace", runtime),
    ] {
        assert_eq!(run(start).column(events), expected, "{start}");
    }
    assert_eq!(
        run("rocprof-sys-run --preset sys-trace")
            .column(events)
            .split(' ')
            .count(),
        12
    );

    let profile = run("@ROCM_DOMAINS=marker_api,kernel_dispatch rocprof-sys-run -P");
    assert_eq!(
        profile.has_of("wall_clock", "step void hipGetDevice"),
        "step void"
    );
    let kernel = profile
        .graph("wall_clock")
        .into_iter()
        .find(|it| it["entry"]["laps"] == 2)
        .unwrap();
    assert_eq!(kernel["entry"]["accum"], 12_000);

    run("@ROCM_EVENTS=SQ_WAVES:device=0 rocprof-sys-run").says("each counter is read on every GPU");
    // The stand-in has neither counter, and says so.
    run("rocprof-sys-run --preset trace-hw-counters").says("VALUUtilization");
}

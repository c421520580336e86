//! Kernels, streams and memory, where some versions of the SDK punish a tool for asking.

use super::{MACHINE, TWO_DISPATCHES, folder, folder_with_sdk, play, take_steps};

/// The lines of a call of `function`, and of the kernel that it launches.
pub fn launch(number: u64, function: &str) -> String {
    let start = number * 1000;
    format!(
        "call|{number}|{start}|{}|HIP_RUNTIME_API|{function}
dispatch|{number}|{}|{}|72|9|5|{number}|16|540|64|2|1|100|4|1\n",
        start + 100,
        start + 200,
        start + 900,
    )
}

#[test]
fn unified_memory_is_a_gap_where_the_sdk_would_abort_over_it() {
    let migration = "migration|2000|8000|ROCPROFILER_KFD_PAGE_MIGRATE_PREFETCH|70|72|8192";
    let script = [MACHINE, TWO_DISPATCHES, migration].concat();
    let old_sdk = folder_with_sdk(10201, &script);
    let no_device = folder_with_sdk(10202, &script);
    no_device.shell("rm dev/kfd");
    for (folder, gap) in [
        (old_sdk, "before 1.2.2"),
        (no_device, "/dev/kfd does not open"),
    ] {
        let recorded = take_steps(&folder, &["HSA_XNACK=1"], &[], "");
        recorded.assert_gap(gap);
        assert_eq!(recorded.rows("kernels", &["calls"]), ["2"]);
    }
}

#[test]
fn streams_are_told_apart_where_the_sdk_would_throw_on_the_per_thread_stream() {
    let mut script = String::from(MACHINE);
    let launches = [
        ("0x5000", "hipLaunchKernel"),
        ("2", "hipLaunchKernel"),
        ("0", "hipLaunchKernel"),
        ("0x6000", "hipLaunchKernel"),
        ("0x5000", "hipModuleLaunchKernel"),
        ("0", "hipLaunchKernel_spt"),
        ("1", "hipLaunchKernel"),
    ];
    for (number, (stream, function)) in (1..).zip(launches) {
        script += &format!("stream|{stream}\n{}", launch(number, function));
    }
    let folder = folder(&script);
    let query = "SELECT stream FROM kernels ORDER BY start";
    let streams = play(&folder, &[]).rocpd(&[], &[query]);
    let expected = ["1", "2", "0", "3", "1", "2", "0"].map(|number| format!("Stream {number}"));
    assert_eq!(streams, expected);
}

#[test]
fn the_calls_of_hips_driver_style_have_their_work() {
    let copy = "call|3|3000|3100|HIP_RUNTIME_API|hipDrvMemcpy3DAsync\ncopy|3|3200|3900|70|72|4096";
    let launches = launch(1, "hipLaunchKernel") + &launch(2, "hipHccModuleLaunchKernel");
    let folder = folder(&[MACHINE, &launches, copy].concat());
    let recorded = play(&folder, &[]);
    recorded.assert_no_gap("GPU");
    assert_eq!(recorded.calls("hipHccModuleLaunchKernel"), 1);
    assert_eq!(recorded.calls("hipDrvMemcpy3DAsync"), 1);
}

#[test]
fn an_allocation_that_fails_takes_no_memory() {
    let folder = folder(&format!(
        "{MACHINE}allocation|1|1000|2000|MEMORY_ALLOCATION_ALLOCATE|72|0xa000|8192
allocation|2|3000|4000|MEMORY_ALLOCATION_ALLOCATE|72|0|1000000000000"
    ));
    let recorded = play(&folder, &[]);
    assert_eq!(
        recorded.named("counters", "gpu_memory_in_use [0]")["max"],
        8192.0
    );
    assert_eq!(
        recorded.rows("allocations", &["calls", "bytes"]),
        ["1|8192"]
    );
}

#[test]
fn the_buffer_is_small_and_loses_nothing_when_it_fills() {
    let launches = String::from_iter((1..=3000).map(|number| launch(number, "hipLaunchKernel")));
    let folder = folder(&[MACHINE, &launches, "print memory"].concat());
    let recorded = play(&folder, &[]);
    assert_eq!(recorded.printed(), ["2048", "KiB", "done"]);
    assert_eq!(recorded.rows("kernels", &["calls"]), ["3000"]);
    recorded.assert_no_gap("GPU");
}

#[test]
fn launches_whose_kernels_never_come_are_a_gap() {
    let call = "call|1|1000|1100|HIP_RUNTIME_API|hipLaunchKernel\n";
    let folder = folder(&[MACHINE, call].concat());
    play(&folder, &[]).assert_gap("1 kernel launch(es), and rocprofiler-sdk reported no kernel");

    folder.write("script", [MACHINE, call, "unfinished|1"].concat());
    take_steps(&folder, &[], &[], "hip hsa play _exit")
        .assert_gap("1 GPU operation(s) had not finished");
}

#[test]
fn agents_are_found_in_an_sdk_whose_record_of_them_is_shorter() {
    let folder = folder(&["agent size|304\n", MACHINE, TWO_DISPATCHES].concat());
    let recorded = play(&folder, &[]);
    recorded.assert_no_gap("GPU");
    assert_eq!(recorded.rows("kernels", &["calls"]), ["2"]);
}

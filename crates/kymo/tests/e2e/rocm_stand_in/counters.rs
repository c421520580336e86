//! Counters, as the SDK's versions name and total them.

use super::{MACHINE, TWO_DISPATCHES, folder, folder_with_sdk, play, take_steps};
use crate::support::{Folder, Recorded};

fn counts(recorded: &Recorded) -> Vec<String> {
    let mut rows = recorded.rows("gpu_counters", &["counter", "dispatches", "max"]);
    rows.sort();
    rows
}

fn folder_for_readings(more_agents: &str) -> Folder {
    folder(&[MACHINE, more_agents, "await readings"].concat())
}

#[test]
fn an_sdk_without_its_definitions_is_not_asked_for_counters() {
    let folder = folder(&[MACHINE, TWO_DISPATCHES].concat());
    folder.shell("mv share/rocprofiler-sdk elsewhere");
    for flag in ["--gpu-counters", "--device-counters"] {
        let recorded = play(&folder, &[flag, "SQ_WAVES"]);
        recorded.assert_gap("no counter_defs.yaml in share/rocprofiler-sdk");
        assert_eq!(recorded.rows("kernels", &["calls"]), ["2"]);
    }
    let variables = ["ROCPROFILER_METRICS_PATH=elsewhere"];
    let recorded = take_steps(&folder, &variables, &["--gpu-counters", "SQ_WAVES"], "");
    assert_eq!(counts(&recorded), ["SQ_WAVES|2|80.0"]);
}

#[test]
fn a_devices_derived_counters_are_those_of_each_interval() {
    let folder = folder_for_readings("");
    let recorded = play(
        &folder,
        &["--device-counters", "SQ_WAVES_sum,VALUBusy,MeanOccupancy"],
    );
    assert_eq!(recorded.named("counters", "SQ_WAVES_sum")["total"], 800.0);
    // Over the totals since the start, these would be at most 31.25 and 3.8.
    assert_eq!(recorded.named("counters", "VALUBusy")["max"], 37.5);
    assert_eq!(recorded.named("counters", "MeanOccupancy")["max"], 6.08);
}

#[test]
fn a_gpu_that_hip_hides_is_neither_counted_nor_sampled() {
    let folder = folder_for_readings("agent|73|GPU|Another job's GPU|0x3a00|2\n");
    let recorded = play(&folder, &["--device-counters", "GRBM_COUNT"]);
    assert_eq!(recorded.printed(), ["locking", "72", "done"]);
    assert_eq!(recorded.rows("devices", &["name"]), ["Stand-in GPU"]);

    let sampled = take_steps(&folder, &[], &["--pc-sampling"], "hip hsa").printed();
    assert!(
        sampled.contains(&"72".into()) && !sampled.contains(&"73".into()),
        "{sampled:?}"
    );
}

#[test]
fn counting_a_device_without_the_capability_is_a_gap() {
    let folder = folder_for_readings("");
    let kymo = folder.unprivileged();
    let command = ["env", "LD_LIBRARY_PATH=.", "./app"];
    let recorded = folder.record_by(&kymo, &["--device-counters", "GRBM_COUNT"], &command);
    recorded.assert_gap("without CAP_PERFMON");
    assert_eq!(recorded.named("counters", "GRBM_COUNT")["total"], 1200.0);
}

#[test]
fn counters_are_found_where_their_ids_name_the_gpu() {
    let folder = folder_with_sdk(10100, &[MACHINE, TWO_DISPATCHES].concat());
    assert_eq!(
        counts(&play(&folder, &["--gpu-counters", "SQ_WAVES"])),
        ["SQ_WAVES|2|80.0"]
    );
}

#[test]
fn the_shipped_counters_are_ones_that_the_chip_has() {
    let folder = folder(&[MACHINE, TWO_DISPATCHES].concat());
    let count = |chip, names| take_steps(&folder, &[chip], &["--gpu-counters", names], "");

    let radeon = count("KYMO_GPU_CHIP=gfx1100", "compute");
    radeon.assert_no_gap("counter");
    assert_eq!(
        counts(&radeon),
        ["scalar_instructions|2|80.0", "vector_instructions|2|80.0"]
    );

    let written = count("KYMO_GPU_CHIP=gfx942", "dram_write_bytes");
    assert_eq!(counts(&written), ["dram_write_bytes|2|81920.0"]);

    // Reads and writes together are more than an MI300's cache can count.
    let memory = count("KYMO_GPU_CHIP=gfx942", "memory");
    memory.assert_gap("WRITE_SIZE is left out, as it does not fit one pass");
    assert_eq!(counts(&memory), ["dram_read_bytes|2|81920.0"]);
}

//! The words that tell the user which GPU data is missing from a recording, and how to get it.

use std::io;

use kymo_abi::gpu::GpuNotice;
use kymo_store::Gap;

/// The gap for a process that was using a GPU before Kymo attached to it.
pub fn attached_too_late() -> Gap {
    Gap::new(
        "gpu_started_before_attach",
        "GPU work is not recorded: CUDA and ROCm load their tools only at their start. Use \
         `kymo run`",
    )
}

/// The gap for something that a profiled process says it cannot record, which `number` details. Two
/// notices have none, as their gaps are worded once the whole recording is known.
pub fn of_notice(notice: GpuNotice, number: u64) -> Option<Gap> {
    Some(match notice {
        GpuNotice::CuptiDropped | GpuNotice::NoUnifiedMemory => return None,
        GpuNotice::CuptiMissing => Gap::new(
            "cupti_missing",
            "GPU work is not recorded: libcupti was not found. Install the CUDA toolkit or \
             nvidia-cuda-cupti, of no later major version than the driver's, or set \
             KYMO_CUPTI_LIBRARY to its path",
        ),
        GpuNotice::CuptiVersion => Gap::new(
            "cupti_version",
            format!(
                "GPU work is not recorded: libcupti has version {number}. Set KYMO_CUPTI_LIBRARY \
                 to one from CUDA 12 or 13"
            ),
        ),
        GpuNotice::CuptiRefused => Gap::new(
            "cupti_refused",
            format!(
                "GPU work is not recorded in full: CUPTI answered with error {number}. Turn off \
                 other GPU profilers, and check that libcupti suits the driver"
            ),
        ),
        GpuNotice::CudaUnobserved => Gap::new(
            "cuda_unobserved",
            "GPU work is not recorded: a process started CUDA, and the driver did not load Kymo. \
             Have the program leave CUDA_INJECTION64_PATH as it is",
        ),
        GpuNotice::FlushTimeout => Gap::new(
            "gpu_flush_timed_out",
            "The GPU's profiling library did not give up its last records in time, so the last \
             GPU work is missing. Synchronise before exiting",
        ),
        GpuNotice::UnjudgedKernels => Gap::new(
            "kernel_filter_unreachable",
            "Some kernels have no counters: the program could not reach the recorder, or has over \
             60,000 kernels. Raise ulimit -n, or count without a filter",
        ),
        GpuNotice::NoFlusher => Gap::new(
            "gpu_thread_failed",
            format!(
                "GPU work is not recorded in full, as no thread could be started for it: {}. \
                 Check the limits (ulimit -a)",
                io::Error::from_raw_os_error(number as i32)
            ),
        ),
        GpuNotice::UnknownTorch => Gap::new(
            "unknown_pytorch",
            "PyTorch's operators are not recorded, as its version is not known. Use 2.1 or later, \
             or mark ranges with torch.cuda.nvtx",
        ),
        GpuNotice::UncountedGraphs => Gap::new(
            "graphs_not_counted",
            "Kernels in CUDA graphs, or launched while one is captured, have no counters. Use \
             --device-counters for those",
        ),
        GpuNotice::UncountedContext => Gap::new(
            "context_not_counted",
            "Only the kernels of a device's first context have counters. Use --device-counters \
             for the others",
        ),
        GpuNotice::UncountedCollectives => Gap::new(
            "collectives_not_counted",
            "NCCL's kernels have no counters, as they wait for their peers. Use --device-counters \
             for those",
        ),
        GpuNotice::CountingStalled => Gap::new(
            "counting_stalled",
            format!(
                "A GPU's work did not end within {number} s, so its kernels are not counted from \
                 then on. If kernels wait for each other, leave them out with --exclude-kernels"
            ),
        ),
        GpuNotice::ReadingsDropped => Gap::new(
            "gpu_readings_dropped",
            "Some readings of a GPU's counters are lost, as their buffer overflowed. Raise \
             --device-interval",
        ),
        GpuNotice::RocmSdkMissing => Gap::new(
            "rocprofiler_missing",
            "GPU work is not recorded: librocprofiler-sdk was not found. Install ROCm's \
             rocprofiler-sdk package, or set ROCPROFILER_REGISTER_LIBRARY to its path",
        ),
        GpuNotice::RocmSdkVersion => {
            // The SDK writes 1.2.3 as 10203.
            let (major, minor, patch) = (number / 10000, number / 100 % 100, number % 100);
            let text = format!(
                "GPU work is not recorded: rocprofiler-sdk has version {major}.{minor}.{patch}, \
                 and Kymo needs a complete 1.x. Use ROCm 7"
            );
            Gap::new("rocprofiler_version", text)
        }
    })
}

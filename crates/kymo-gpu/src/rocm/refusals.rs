//! Puts into words what rocprofiler-sdk, AMD's profiling library, would not record, and what the user can
//! do about it. Each text becomes a *gap*: a note in the run that says what is missing.

use kymo_abi::gpu::hardware::Service;
use kymo_abi::gpu::rocm_items::Problem;
use kymo_store::Gap;

// Values of `rocprofiler_status_t`.
const NOT_IMPLEMENTED: u64 = 17;
const NOT_AVAILABLE: u64 = 37;
const PERMISSION_DENIED: u64 = 40;

/// The gap for a service that the SDK has refused with `status`, which it describes by `words`.
pub fn of_service(service: Service, status: u64, words: &str) -> Gap {
    let what = match service {
        Service::Tracing => "GPU work is not recorded in full",
        Service::DispatchCounting => "The counters of some kernels are not recorded",
        Service::DeviceCounting => "The counters of some GPUs are not recorded",
        Service::PcSampling => "Some GPUs are not sampled",
    };
    let remedy = match (service, status) {
        (Service::PcSampling, NOT_IMPLEMENTED) => {
            "AMD calls PC sampling a beta that can freeze a machine. To accept that, set ROCPROFILER_PC_SAMPLING_BETA_ENABLED=1"
        }
        (Service::PcSampling, NOT_AVAILABLE) => {
            "Host traps need gfx90a or later, and stochastic sampling gfx942 or later, with no other process sampling"
        }
        (_, PERMISSION_DENIED) => "Run with CAP_PERFMON",
        _ => "Turn off other GPU profilers, and check that rocprofiler-sdk suits the driver",
    };
    let text = format!("{what}: rocprofiler-sdk answered with error {status} ({words}). {remedy}");
    Gap::new("rocm_service_refused", text)
}

/// The gap for a problem that Kymo has found itself, and its `detail`.
pub fn of_problem(problem: Problem, detail: &str) -> Gap {
    let code = match problem {
        Problem::SdkUnloadable | Problem::PackageLacksSdk => "rocm_sdk_missing",
        Problem::UnannouncedRuntime => "rocm_unobserved",
        Problem::LateTool => "rocm_late_tool",
        Problem::NoCounterDefinitions => "gpu_counter_undefined",
        Problem::CounterDoesNotFit => "gpu_counter_does_not_fit",
        Problem::NoPerfmon => "gpu_counters_partial",
        Problem::UnsafePaging | Problem::NoDriverDevice => "unified_memory_refused",
        Problem::ForkedChild | Problem::TooManyDefinitions => "rocm_forked_child",
    };
    Gap::new(code, explain(problem, detail))
}

fn explain(problem: Problem, detail: &str) -> String {
    match problem {
        Problem::SdkUnloadable => format!(
            "GPU work is not recorded: librocprofiler-sdk does not load ({detail}). Install what it needs, or add that to LD_LIBRARY_PATH"
        ),
        Problem::PackageLacksSdk => "GPU work is not recorded: the program's ROCm comes from a Python package that has no \
             librocprofiler-sdk. Set ROCPROFILER_REGISTER_LIBRARY to one from the same version of ROCm".into(),
        Problem::UnannouncedRuntime => "GPU work is not recorded: the program started ROCm's runtime, and that did not \
             announce itself to rocprofiler-sdk. Use a ROCm 7 that is built with rocprofiler-register, and unset \
             ROCPROFILER_REGISTER_ENABLED and HSA_TOOLS_DISABLE_REGISTER".into(),
        Problem::LateTool => format!(
            "The GPU profiler in {detail} may record nothing, as it was loaded after Kymo had started rocprofiler-sdk. \
             Name it in ROCP_TOOL_LIBRARIES, or load it before the first GPU call and leave out --gpu-api all"
        ),
        Problem::NoCounterDefinitions => format!(
            "GPU counters are not recorded: rocprofiler-sdk has no counter_defs.yaml in {detail}. \
             Set ROCPROFILER_METRICS_PATH to share/rocprofiler-sdk in the same version of ROCm"
        ),
        Problem::CounterDoesNotFit => format!(
            "The GPU counter {detail} is left out, as it does not fit one pass with those before it. Choose fewer counters, and count the rest in another run"
        ),
        Problem::NoPerfmon => "The counters of whole GPUs may be too low: without CAP_PERFMON, the driver does not \
             count in all queues. Run with that capability, or use --gpu-counters".into(),
        Problem::UnsafePaging => "Migrations and page faults of unified memory are not recorded, as rocprofiler-sdk \
             before 1.2.2 aborts the program on them. Use a later one".into(),
        Problem::NoDriverDevice => "Migrations and page faults of unified memory are not recorded, as /dev/kfd does \
             not open. Check its permissions, and that a container has it".into(),
        Problem::TooManyDefinitions => "Some kernels of a forked process may have no names, as its parent had loaded \
             too many for Kymo to pass on. Fork before loading them".into(),
        Problem::ForkedChild => "A forked process has no PC samples and no events of unified memory, as rocprofiler-sdk \
             had started in its parent. Fork before the first call of HIP or ROCTx, and leave out --gpu-api all".into(),
    }
}

/// The gap for a counter that a GPU lacks. `known` has those that it has, each with a zero byte after it.
pub fn of_counter(name: &str, known: &str) -> Gap {
    let near = kymo_input::near_names(name, known.split_terminator('\0'));
    let remedy = if near.is_empty() {
        "It has none at all".into()
    } else {
        format!("The nearest names are {}", near.join(", "))
    };
    let text = format!("A GPU has no counter {name}, which is left out. {remedy}");
    Gap::new("gpu_counter_unknown", text)
}

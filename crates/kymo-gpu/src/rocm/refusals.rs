//! What the SDK would not do, in words and with the remedy.

use kymo_abi::rocprofiler::{Service, Trouble};

const NOT_IMPLEMENTED: u64 = 17;
const NOT_AVAILABLE: u64 = 37;
const PERMISSION_DENIED: u64 = 40;

pub fn of_service(service: Service, status: u64, words: &str) -> String {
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
    format!("{what}: rocprofiler-sdk answered with error {status} ({words}). {remedy}")
}

pub fn of_trouble(trouble: Trouble, detail: &str) -> String {
    match trouble {
        Trouble::SdkUnloadable => format!(
            "GPU work is not recorded: librocprofiler-sdk does not load ({detail}). Install what it needs, or add that to LD_LIBRARY_PATH"
        ),
        Trouble::PackageLacksSdk => "GPU work is not recorded: the program's ROCm comes from a Python package that has no \
             librocprofiler-sdk. Set ROCPROFILER_REGISTER_LIBRARY to one from the same version of ROCm".into(),
        Trouble::UnannouncedRuntime => "GPU work is not recorded: the program started ROCm's runtime, and that did not \
             announce itself to rocprofiler-sdk. Use a ROCm 7 that is built with rocprofiler-register, and unset \
             ROCPROFILER_REGISTER_ENABLED and HSA_TOOLS_DISABLE_REGISTER".into(),
        Trouble::LateTool => format!(
            "The GPU profiler in {detail} may record nothing, as it was loaded after Kymo had started rocprofiler-sdk. \
             Name it in ROCP_TOOL_LIBRARIES, or load it before the first GPU call and leave out --gpu-api all"
        ),
        Trouble::NoCounterDefinitions => format!(
            "GPU counters are not recorded: rocprofiler-sdk has no counter_defs.yaml in {detail}. \
             Set ROCPROFILER_METRICS_PATH to share/rocprofiler-sdk in the same version of ROCm"
        ),
        Trouble::CounterDoesNotFit => format!(
            "The GPU counter {detail} is left out, as it does not fit one pass with those before it. Choose fewer counters, and count the rest in another run"
        ),
        Trouble::NoPerfmon => "The counters of whole GPUs may be too low: without CAP_PERFMON, the driver does not \
             count in all queues. Run with that capability, or use --gpu-counters".into(),
        Trouble::UnsafePaging => "Migrations and page faults of unified memory are not recorded, as rocprofiler-sdk \
             before 1.2.2 aborts the program on them. Use a later one".into(),
        Trouble::NoDriverDevice => "Migrations and page faults of unified memory are not recorded, as /dev/kfd does \
             not open. Check its permissions, and that a container has it".into(),
        Trouble::TooManyDefinitions => "Some kernels of a forked process may have no names, as its parent had loaded \
             too many for Kymo to pass on. Fork before loading them".into(),
        Trouble::ForkedChild => "A forked process has no PC samples and no events of unified memory, as rocprofiler-sdk \
             had started in its parent. Fork before the first call of HIP or ROCTx, and leave out --gpu-api all".into(),
    }
}

/// `known` has a zero byte after each name.
pub fn of_counter(name: &str, known: &str) -> String {
    let near = kymo_store::near_names(name, known.split_terminator('\0'));
    let remedy = if near.is_empty() {
        "It has none at all".into()
    } else {
        format!("The nearest names are {}", near.join(", "))
    };
    format!("A GPU has no counter {name}, which is left out. {remedy}")
}

//! What the SDK would not do, in words and with the remedy.

use kymo_abi::rocprofiler::Service;

const NOT_IMPLEMENTED: u64 = 17;
const NOT_AVAILABLE: u64 = 37;
const EXCEEDS_HARDWARE: u64 = 38;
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
        (_, EXCEEDS_HARDWARE) => "Choose fewer counters, and count the rest in another run",
        (_, PERMISSION_DENIED) => "Run with CAP_PERFMON",
        _ => "Turn off other GPU profilers, and check that rocprofiler-sdk suits the driver",
    };
    format!("{what}: rocprofiler-sdk answered with error {status} ({words}). {remedy}")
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

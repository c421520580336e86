//! Turns the name of a perf event into the numbers by which the kernel knows it.
//!
//! Accepted are the names that `perf list` prints, PAPI's presets, raw codes such as `r01c2`,
//! `PMU/NAME/` for the events of one performance monitoring unit, and tracepoints.

use std::path::Path;

use perf_event_open_sys::bindings::*;

use super::core_kinds::DEVICES;
use crate::proc;

// These tables are in the order of the kernel's numbers. Aliases follow a name, after a space.
const HARDWARE: [&str; 10] = [
    "cycles cpu-cycles PAPI_TOT_CYC",
    "instructions PAPI_TOT_INS",
    "cache-references PAPI_L3_TCA",
    "cache-misses PAPI_L3_TCM",
    "branches branch-instructions PAPI_BR_INS",
    "branch-misses PAPI_BR_MSP",
    "bus-cycles",
    "stalled-cycles-frontend idle-cycles-frontend",
    "stalled-cycles-backend idle-cycles-backend PAPI_RES_STL",
    "ref-cycles PAPI_REF_CYC",
];
const SOFTWARE: [&str; 9] = [
    "cpu-clock",
    "task-clock",
    "page-faults faults",
    "context-switches cs",
    "cpu-migrations migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
];
const CACHES: [&str; 7] = [
    "L1-dcache",
    "L1-icache",
    "LLC",
    "dTLB",
    "iTLB",
    "branch",
    "node",
];
/// The name of each operation on a cache, for its accesses and for its misses.
const OPERATIONS: [[&str; 2]; 3] = [
    ["loads", "load-misses"],
    ["stores", "store-misses"],
    ["prefetches", "prefetch-misses"],
];
const CACHE_ALIASES: [(&str, &str); 9] = [
    ("L1-dcache-loads", "PAPI_LD_INS PAPI_L1_DCR"),
    ("L1-dcache-stores", "PAPI_SR_INS PAPI_L1_DCW"),
    ("L1-dcache-load-misses", "PAPI_L1_DCM PAPI_L1_LDM"),
    ("L1-dcache-store-misses", "PAPI_L1_STM"),
    ("L1-icache-load-misses", "PAPI_L1_ICM"),
    ("LLC-load-misses", "PAPI_L3_LDM"),
    ("LLC-store-misses", "PAPI_L3_STM"),
    ("dTLB-load-misses", "PAPI_TLB_DM"),
    ("iTLB-load-misses", "PAPI_TLB_IM"),
];
const TRACING_FOLDERS: [&str; 2] = [
    "/sys/kernel/tracing/events",
    "/sys/kernel/debug/tracing/events",
];
/// The fields of `perf_event_attr` that a PMU's format files name.
const CONFIG_WORDS: [&str; 3] = ["config", "config1", "config2"];

/// The numbers that select an event in `perf_event_attr`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EventCode {
    /// The `type` field: a `PERF_TYPE_*` constant, or the number of a PMU.
    pub kind: u32,
    /// The values of [`CONFIG_WORDS`].
    pub config: [u64; 3],
}

impl EventCode {
    pub fn new(kind: u32, config: u64) -> Self {
        Self {
            kind,
            config: [config, 0, 0],
        }
    }
}

/// Finds an event by its name. Returns the name in its usual spelling, and the code.
pub fn find(name: &str) -> Result<(String, EventCode), String> {
    let generic = generic_events();
    if let Some(known) = generic
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(name))
    {
        return Ok(known.clone());
    }
    let code = raw_event(name)
        .or_else(|| pmu_event(name, DEVICES.as_ref()))
        .or_else(|| tracepoint(name));
    if let Some(code) = code {
        return Ok((name.into(), code));
    }
    let nearest = kymo_input::near_names(name, generic.iter().map(|(known, _)| known.as_str()));
    Err(format!(
        "no event has this name. The nearest are {}. Raw codes (r01c2), PMU/NAME/ and, \
         for root, tracepoints (GROUP:NAME) work too",
        nearest.join(", ")
    ))
}

/// Every name that is the same on all machines, aliases included, with its code.
pub fn generic_events() -> Vec<(String, EventCode)> {
    let mut events = Vec::new();
    let mut add = |names: &str, kind: u32, config: u64| {
        for name in names.split(' ') {
            events.push((name.to_owned(), EventCode::new(kind, config)));
        }
    };
    for (config, names) in (0..).zip(HARDWARE) {
        add(names, PERF_TYPE_HARDWARE, config);
    }
    for (config, names) in (0..).zip(SOFTWARE) {
        add(names, PERF_TYPE_SOFTWARE, config);
    }
    for (cache, prefix) in (0..).zip(CACHES) {
        for (operation, suffixes) in (0..).zip(OPERATIONS) {
            for (result, suffix) in (0..).zip(suffixes) {
                // perf_event_open(2) gives each of the three numbers a byte.
                let config = cache | operation << 8 | result << 16;
                let name = format!("{prefix}-{suffix}");
                add(&name, PERF_TYPE_HW_CACHE, config);
                if let Some((_, aliases)) = CACHE_ALIASES.iter().find(|(known, _)| *known == name) {
                    add(aliases, PERF_TYPE_HW_CACHE, config);
                }
            }
        }
    }
    events
}

fn raw_event(name: &str) -> Option<EventCode> {
    let config = u64::from_str_radix(name.strip_prefix('r')?, 16).ok()?;
    Some(EventCode::new(PERF_TYPE_RAW, config))
}

/// Resolves `PMU/NAME/` or `PMU/FIELD=VALUE,.../` with the PMU's folder under `devices`.
///
/// There, `events/NAME` expands to a list of fields, and `format/FIELD` says which bits of which
/// config word a field's value goes to, as in `config:0-7,32-35`.
fn pmu_event(name: &str, devices: &Path) -> Option<EventCode> {
    let (pmu, terms) = name.strip_suffix('/')?.split_once('/')?;
    let folder = devices.join(pmu);
    let mut code = EventCode::new(proc::number(folder.join("type"))?, 0);
    for term in terms.split(',') {
        let expanded = proc::text(folder.join("events").join(term)).unwrap_or(term.into());
        for assignment in expanded.trim().split(',') {
            let (field, value) = assignment.split_once('=').unwrap_or((assignment, "1"));
            let mut value: u64 = match value.strip_prefix("0x") {
                Some(digits) => u64::from_str_radix(digits, 16).ok()?,
                None => value.parse().ok()?,
            };
            let format = proc::text(folder.join("format").join(field))?;
            let (word, bits) = format.split_once(':')?;
            let word = CONFIG_WORDS.iter().position(|known| *known == word)?;
            for bit in proc::ranges(bits)?.into_iter().flatten() {
                code.config[word] |= (value & 1).checked_shl(bit)?;
                value >>= 1;
            }
            if value != 0 {
                // The value has more bits than its field.
                return None;
            }
        }
    }
    Some(code)
}

fn tracepoint(name: &str) -> Option<EventCode> {
    let (group, point) = name.split_once(':')?;
    let id = TRACING_FOLDERS
        .iter()
        .find_map(|root| proc::number(format!("{root}/{group}/{point}/id")))?;
    Some(EventCode::new(PERF_TYPE_TRACEPOINT, id))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_give_the_numbers_of_the_kernels_header() {
        let cache = |cache, operation: u32, result: u32| cache | operation << 8 | result << 16;
        let (read, miss) = (PERF_COUNT_HW_CACHE_OP_READ, PERF_COUNT_HW_CACHE_RESULT_MISS);
        for (name, kind, config) in [
            (
                "PAPI_BR_MSP",
                PERF_TYPE_HARDWARE,
                PERF_COUNT_HW_BRANCH_MISSES,
            ),
            (
                "ref-cycles",
                PERF_TYPE_HARDWARE,
                PERF_COUNT_HW_REF_CPU_CYCLES,
            ),
            (
                "major-faults",
                PERF_TYPE_SOFTWARE,
                PERF_COUNT_SW_PAGE_FAULTS_MAJ,
            ),
            (
                "papi_tlb_dm",
                PERF_TYPE_HW_CACHE,
                cache(PERF_COUNT_HW_CACHE_DTLB, read, miss),
            ),
            (
                "LLC-stores",
                PERF_TYPE_HW_CACHE,
                cache(PERF_COUNT_HW_CACHE_LL, PERF_COUNT_HW_CACHE_OP_WRITE, 0),
            ),
            ("r01c2", PERF_TYPE_RAW, 0x1c2),
        ] {
            let (_, event) = find(name).unwrap();
            assert_eq!(
                (event.kind, event.config[0]),
                (kind, config.into()),
                "{name}"
            );
        }
    }

    #[test]
    fn a_devices_fields_go_to_their_bits() {
        // A stand-in for sysfs, with an event field that is split as on AMD's CPUs.
        let devices = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("type", "4\n"),
            ("format/event", "config:0-7,32-35\n"),
            ("format/edge", "config:18\n"),
            ("events/fetches", "event=0x18e\n"),
        ] {
            let path = devices.path().join("cpu").join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let config = |name| pmu_event(name, devices.path()).map(|code| code.config[0]);
        assert_eq!(config("cpu/fetches,edge/"), Some(0x1_0004_008e));
        assert_eq!(
            [config("cpu/event=0x1000/"), config("cpu/absent/")],
            [None, None]
        );
    }
}

//! Events by perf's names and by PAPI's.

use std::io;
use std::path::Path;
use std::str::FromStr;

use perf_event_open_sys::bindings::*;

use super::core_kinds::{self, CoreKind};
use crate::proc;

// Each in the order of the kernel's numbers. Aliases follow a name, after a space.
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
pub(super) const DEVICES: &str = "/sys/bus/event_source/devices";
const TRACING: [&str; 2] = [
    "/sys/kernel/tracing/events",
    "/sys/kernel/debug/tracing/events",
];

/// Something that the kernel can count.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// As the user wrote it.
    pub name: String,
    kind: u32,
    config: [u64; 3],
    /// Set where the kernel's share may not be seen.
    is_user_only: bool,
}

/// What has to be opened on a thread to count one event wherever the thread runs.
#[derive(Clone)]
pub struct EventParts {
    /// There is at least one.
    pub events: Vec<Event>,
    /// False if some kind of core cannot count the event, so that its time there is left out.
    pub covers_all_cores: bool,
}

impl EventParts {
    /// An event that has the name and the unit of the sum.
    pub fn whole(&self) -> &Event {
        &self.events[0]
    }

    /// The gap that says what the count leaves out, if anything.
    pub fn gap(&self) -> Option<String> {
        let name = &self.whole().name;
        (!self.covers_all_cores).then(|| {
            format!(
                "{name} is counted on only some kinds of this CPU's cores, and is not scaled. \
                 Bind the program to those cores with taskset"
            )
        })
    }
}

impl Event {
    fn new(name: &str, kind: u32, config: u64) -> Self {
        Self {
            name: name.into(),
            kind,
            config: [config, 0, 0],
            is_user_only: false,
        }
    }

    pub fn clock() -> Self {
        Self::new(
            "cpu-clock",
            PERF_TYPE_SOFTWARE,
            PERF_COUNT_SW_CPU_CLOCK.into(),
        )
    }

    /// It never happens, and carries the records of other things.
    pub fn dummy() -> Self {
        Self {
            is_user_only: true,
            ..Self::new("", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY.into())
        }
    }

    fn is_software(&self, numbers: [u32; 2]) -> bool {
        self.kind == PERF_TYPE_SOFTWARE && numbers.map(u64::from).contains(&self.config[0])
    }

    /// Whether it counts nanoseconds of CPU time.
    pub fn is_clock(&self) -> bool {
        self.is_software([PERF_COUNT_SW_CPU_CLOCK, PERF_COUNT_SW_TASK_CLOCK])
    }

    pub fn is_user_only(&self) -> bool {
        self.is_user_only
    }

    pub fn attributes(&self) -> perf_event_attr {
        let (size, [config, first, second]) = (PERF_ATTR_SIZE_VER5, self.config);
        let mut attributes = perf_event_attr {
            size,
            type_: self.kind,
            config,
            ..Default::default()
        };
        (attributes.config1, attributes.config2) = (first, second);
        attributes.set_exclude_kernel(self.is_user_only.into());
        attributes.set_exclude_hv(self.is_user_only.into());
        attributes
    }

    /// Its attributes, as far as `config2`.
    pub fn first_attributes(&self) -> [u64; PERF_ATTR_SIZE_VER1 as usize / 8] {
        let attributes = perf_event_attr {
            size: PERF_ATTR_SIZE_VER1,
            ..self.attributes()
        };
        // SAFETY: the struct is longer than that, and has no padding.
        unsafe { std::mem::transmute_copy(&attributes) }
    }

    pub fn unit(&self) -> &'static str {
        if self.is_clock() { "ns" } else { "" }
    }

    /// The event for one kind of core of a hybrid CPU, or `None` if it belongs to another kind.
    pub(super) fn on_kind(&self, kind: &CoreKind, all_kinds: &[CoreKind]) -> Option<Self> {
        let mut event = self.clone();
        if [PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE].contains(&self.kind) {
            event.config[0] |= u64::from(kind.pmu_type) << PERF_PMU_TYPE_SHIFT;
            return Some(event);
        }
        // A raw code means something else on each kind, so it stays with the PMU that it names.
        let is_of_a_kind = all_kinds.iter().any(|other| other.pmu_type == self.kind);
        (self.kind == kind.pmu_type || !is_of_a_kind).then_some(event)
    }

    /// The events whose counts add up to this one's: on a hybrid CPU, one for each kind of core.
    pub fn parts(&self) -> EventParts {
        self.parts_among(core_kinds::all(), |event| event.try_open().is_ok())
    }

    fn parts_among(&self, kinds: &[CoreKind], can_open: impl Fn(&Self) -> bool) -> EventParts {
        let mut parts = EventParts {
            events: Vec::new(),
            covers_all_cores: true,
        };
        for kind in kinds {
            match self.on_kind(kind, kinds).filter(&can_open) {
                Some(event) if parts.events.contains(&event) => {}
                Some(event) => parts.events.push(event),
                None => parts.covers_all_cores = false,
            }
        }
        if parts.events.is_empty() {
            parts.events.push(self.clone());
        }
        parts
    }

    /// The event to open on one CPU, or `None` if its kind of core cannot count it.
    pub(super) fn on_cpu(&self, cpu: u32) -> Option<Self> {
        let kinds = core_kinds::all();
        match kinds.iter().find(|kind| kind.cpus.contains(&cpu)) {
            Some(kind) => self
                .on_kind(kind, kinds)
                .filter(|event| event.try_open().is_ok()),
            None => Some(self.clone()),
        }
    }

    fn try_open(&self) -> io::Result<()> {
        let mut attributes = self.attributes();
        attributes.set_disabled(1);
        super::open(attributes, 0, None).map(drop)
    }

    /// As much of it as this machine lets us count, or why none, with the remedy.
    pub fn allowed(&self) -> Result<Self, String> {
        let attempt = |event: Self| event.try_open().map(|()| event);
        let is_kernels = self.kind == PERF_TYPE_TRACEPOINT
            || self.is_software([PERF_COUNT_SW_CONTEXT_SWITCHES, PERF_COUNT_SW_CPU_MIGRATIONS]);
        let result = match attempt(self.clone()) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => attempt(Self {
                is_user_only: true,
                ..self.clone()
            }),
            other => other,
        };
        match result.map_err(|error| (error.raw_os_error(), error)) {
            Ok(event) if event.is_user_only && is_kernels => {
                Err("it happens in the kernel. Set kernel.perf_event_paranoid to 1".into())
            }
            Ok(event) => Ok(event),
            Err((Some(libc::ENOENT | libc::EOPNOTSUPP | libc::EINVAL | libc::ENODEV), _))
                if self.kind != PERF_TYPE_SOFTWARE =>
            {
                Err(missing_counter().into())
            }
            Err((_, error)) => Err(super::explain(&error)),
        }
    }
}

fn missing_counter() -> &'static str {
    let cycles = Event {
        is_user_only: true,
        ..Event::new("", PERF_TYPE_HARDWARE, 0)
    };
    match super::open(cycles.attributes(), 0, None) {
        Ok(_) => "this CPU cannot count it for a thread. `perf list` names what it can",
        Err(_) => {
            "this machine has no hardware counters. In a virtual machine, ask for a virtual PMU; \
             software events such as page-faults work without"
        }
    }
}

/// Every event with a fixed name.
fn generic() -> Vec<Event> {
    let numbered = |kind, names: &[&str]| -> Vec<_> {
        (0..)
            .zip(names)
            .map(|(config, names)| (kind, config, names.to_string()))
            .collect()
    };
    let mut all = numbered(PERF_TYPE_HARDWARE, &HARDWARE);
    all.extend(numbered(PERF_TYPE_SOFTWARE, &SOFTWARE));
    for (cache, prefix) in (0..).zip(CACHES) {
        for (index, operation) in (0..).zip(OPERATIONS.as_flattened()) {
            let mut names = format!("{prefix}-{operation}");
            if let Some((_, aliases)) = CACHE_ALIASES.iter().find(|(name, _)| *name == names) {
                names = format!("{names} {aliases}");
            }
            all.push((
                PERF_TYPE_HW_CACHE,
                cache | (index / 2) << 8 | (index % 2) << 16,
                names,
            ));
        }
    }
    let events = all.iter().flat_map(|(kind, config, names)| {
        names
            .split(' ')
            .map(|name| Event::new(name, *kind, *config))
    });
    events.collect()
}

/// `PMU/NAME/` or `PMU/FIELD=VALUE,.../`, which the PMU's folder under `devices` explains.
fn of_device(name: &str, devices: &Path) -> Option<Event> {
    let (device, terms) = name.strip_suffix('/')?.split_once('/')?;
    let folder = devices.join(device);
    let mut event = Event::new(name, proc::number(folder.join("type"))?, 0);
    let expand = |term: &str| proc::text(folder.join("events").join(term)).unwrap_or(term.into());
    let terms: Vec<_> = terms.split(',').map(expand).collect();
    for term in terms.iter().flat_map(|terms| terms.trim().split(',')) {
        let (field, value) = term.split_once('=').unwrap_or((term, "1"));
        let hex = value
            .strip_prefix("0x")
            .map(|digits| u64::from_str_radix(digits, 16));
        let mut value = hex.unwrap_or_else(|| value.parse()).ok()?;
        let format = proc::text(folder.join("format").join(field))?;
        let (word, bits) = format.split_once(':')?;
        let word = ["config", "config1", "config2"]
            .iter()
            .position(|it| *it == word)?;
        for bit in proc::ranges(bits)?.into_iter().flatten() {
            event.config[word] |= (value & 1).checked_shl(bit)?;
            value >>= 1;
        }
        (value == 0).then_some(())?;
    }
    Some(event)
}

fn tracepoint(name: &str) -> Option<Event> {
    let (group, point) = name.split_once(':')?;
    let id = TRACING
        .iter()
        .find_map(|root| proc::number(format!("{root}/{group}/{point}/id")))?;
    Some(Event::new(name, PERF_TYPE_TRACEPOINT, id))
}

impl Event {
    /// The fixed names, each with whether this machine counts it.
    pub fn listed() -> Vec<(String, bool)> {
        generic()
            .into_iter()
            .map(|it| (it.name.clone(), it.allowed().is_ok()))
            .collect()
    }
}

impl FromStr for Event {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = generic();
        let raw = || u64::from_str_radix(name.strip_prefix('r')?, 16).ok();
        let found = known
            .iter()
            .find(|it| it.name.eq_ignore_ascii_case(name))
            .cloned();
        found
            .or_else(|| Some(Self::new(name, PERF_TYPE_RAW, raw()?)))
            .or_else(|| of_device(name, DEVICES.as_ref()))
            .or_else(|| tracepoint(name))
            .ok_or_else(|| {
                let nearest = kymo_store::near_names(name, known.iter().map(|it| &*it.name));
                format!(
                    "no event has this name. The nearest are {}. Raw codes (r01c2), PMU/NAME/ and, \
                     for root, tracepoints (GROUP:NAME) work too",
                    nearest.join(", ")
                )
            })
    }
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
            let event: Event = name.parse().unwrap();
            assert_eq!(
                (event.kind, event.config[0]),
                (kind, config.into()),
                "{name}"
            );
        }
    }

    #[test]
    fn a_hybrid_cpu_counts_with_one_event_for_each_kind_of_core() {
        let kinds = [
            CoreKind {
                pmu_type: PERF_TYPE_RAW,
                cpus: vec![0, 1],
            },
            CoreKind {
                pmu_type: 10,
                cpus: vec![2, 3],
            },
        ];
        let parts = |name: &str, can_open: fn(&Event) -> bool| {
            let parts = name.parse::<Event>().unwrap().parts_among(&kinds, can_open);
            (
                Vec::from_iter(parts.events.iter().map(|part| part.config[0])),
                parts.covers_all_cores,
            )
        };
        assert_eq!(
            parts("instructions", |_| true),
            (vec![4 << 32 | 1, 10 << 32 | 1], true)
        );
        assert_eq!(parts("page-faults", |_| true), (vec![2], true));
        assert_eq!(parts("r01c2", |_| true), (vec![0x1c2], false));
        let only_on_big_cores = |event: &Event| event.config[0] >> 32 == 4;
        assert_eq!(
            parts("instructions", only_on_big_cores),
            (vec![4 << 32 | 1], false)
        );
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
        let config = |name| of_device(name, devices.path()).map(|it| it.config[0]);
        assert_eq!(config("cpu/fetches,edge/"), Some(0x1_0004_008e));
        assert_eq!(
            [config("cpu/event=0x1000/"), config("cpu/absent/")],
            [None, None]
        );
    }
}

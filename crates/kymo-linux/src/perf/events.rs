//! A perf event, such as CPU time or cache misses, and how much of it this machine lets us count.

use std::io;
use std::str::FromStr;

use perf_event_open_sys::bindings::*;

use super::core_kinds::{self, CoreKind};
use super::event_names::{self, EventCode};
use super::syscall::{explain, open};

/// Something that the kernel can count.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// The name that reports show.
    pub name: String,
    code: EventCode,
    /// Whether what happens in the kernel is left out, as it must be for an unprivileged user.
    is_user_only: bool,
}

/// What has to be opened on a thread to count one event wherever the thread runs.
#[derive(Clone)]
pub struct EventParts {
    /// The events whose counts are added up. There is at least one.
    pub events: Vec<Event>,
    /// False if some kind of core cannot count the event, so that its time there is left out.
    pub covers_all_cores: bool,
}

impl EventParts {
    /// An event that has the name and the unit of the sum.
    pub fn whole(&self) -> &Event {
        &self.events[0]
    }

    /// The warning that says what the count leaves out, if anything.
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
            code: EventCode::new(kind, config),
            is_user_only: false,
        }
    }

    /// The event that counts CPU time.
    pub fn clock() -> Self {
        Self::new(
            "cpu-clock",
            PERF_TYPE_SOFTWARE,
            PERF_COUNT_SW_CPU_CLOCK.into(),
        )
    }

    /// An event that never happens. It is opened for the records of starts, ends and switches.
    pub fn dummy() -> Self {
        Self {
            is_user_only: true,
            ..Self::new("", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY.into())
        }
    }

    fn is_software(&self, numbers: [u32; 2]) -> bool {
        self.code.kind == PERF_TYPE_SOFTWARE
            && numbers.map(u64::from).contains(&self.code.config[0])
    }

    /// Whether the event counts nanoseconds of CPU time.
    pub fn is_clock(&self) -> bool {
        self.is_software([PERF_COUNT_SW_CPU_CLOCK, PERF_COUNT_SW_TASK_CLOCK])
    }

    /// Whether what happens in the kernel is left out.
    pub fn is_user_only(&self) -> bool {
        self.is_user_only
    }

    /// The attributes with which `perf_event_open` counts the event.
    pub fn attributes(&self) -> perf_event_attr {
        let [config, config1, config2] = self.code.config;
        let mut attributes = perf_event_attr {
            size: PERF_ATTR_SIZE_VER5,
            type_: self.code.kind,
            config,
            ..Default::default()
        };
        attributes.config1 = config1;
        attributes.config2 = config2;
        attributes.set_exclude_kernel(self.is_user_only.into());
        attributes.set_exclude_hv(self.is_user_only.into());
        attributes
    }

    /// The attributes as far as `config2`, as words, for code in the profiled process to open the event.
    pub fn first_attributes(&self) -> [u64; PERF_ATTR_SIZE_VER1 as usize / 8] {
        let attributes = perf_event_attr {
            size: PERF_ATTR_SIZE_VER1,
            ..self.attributes()
        };
        // SAFETY: the struct is longer than that, and has no padding.
        unsafe { std::mem::transmute_copy(&attributes) }
    }

    /// The unit of the event's count, which is empty for a plain number.
    pub fn unit(&self) -> &'static str {
        if self.is_clock() { "ns" } else { "" }
    }

    /// The event for one kind of core of a hybrid CPU, or `None` if it belongs to another kind.
    pub(super) fn on_kind(&self, kind: &CoreKind, all_kinds: &[CoreKind]) -> Option<Self> {
        let mut event = self.clone();
        if [PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE].contains(&self.code.kind) {
            event.code.config[0] |= u64::from(kind.pmu_type) << PERF_PMU_TYPE_SHIFT;
            return Some(event);
        }
        // A raw code means something else on each kind, so it stays with the PMU that it names.
        let is_of_a_kind = all_kinds
            .iter()
            .any(|other| other.pmu_type == self.code.kind);
        (self.code.kind == kind.pmu_type || !is_of_a_kind).then_some(event)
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
        open(attributes, 0, None).map(drop)
    }

    /// The event as far as this machine lets us count it, which may be in user mode only. The error
    /// says why it cannot be counted at all, with the remedy.
    pub fn allowed(&self) -> Result<Self, String> {
        let mut event = self.clone();
        let mut opened = event.try_open();
        if matches!(&opened, Err(error) if error.kind() == io::ErrorKind::PermissionDenied) {
            event.is_user_only = true;
            opened = event.try_open();
        }
        if let Err(error) = opened {
            let is_unsupported = matches!(
                error.raw_os_error(),
                Some(libc::ENOENT | libc::EOPNOTSUPP | libc::EINVAL | libc::ENODEV)
            );
            if is_unsupported && self.code.kind != PERF_TYPE_SOFTWARE {
                return Err(missing_counter().into());
            }
            return Err(explain(&error));
        }
        let happens_in_kernel = self.code.kind == PERF_TYPE_TRACEPOINT
            || self.is_software([PERF_COUNT_SW_CONTEXT_SWITCHES, PERF_COUNT_SW_CPU_MIGRATIONS]);
        if event.is_user_only && happens_in_kernel {
            return Err("it happens in the kernel. Set kernel.perf_event_paranoid to 1".into());
        }
        Ok(event)
    }

    /// The names that are the same on all machines, each with whether this one counts it.
    pub fn listed() -> Vec<(String, bool)> {
        let mut listed = Vec::new();
        for (name, code) in event_names::generic_events() {
            let event = Self {
                name,
                code,
                is_user_only: false,
            };
            let is_counted = event.allowed().is_ok();
            listed.push((event.name, is_counted));
        }
        listed
    }
}

/// Why a hardware event is refused: this one is missing, or all are.
fn missing_counter() -> &'static str {
    let cycles = Event {
        is_user_only: true,
        ..Event::new("", PERF_TYPE_HARDWARE, 0)
    };
    match open(cycles.attributes(), 0, None) {
        Ok(_) => "this CPU cannot count it for a thread. `perf list` names what it can",
        Err(_) => {
            "this machine has no hardware counters. In a virtual machine, ask for a virtual PMU; \
             software events such as page-faults work without"
        }
    }
}

impl FromStr for Event {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let (name, code) = event_names::find(name)?;
        Ok(Self {
            name,
            code,
            is_user_only: false,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
                Vec::from_iter(parts.events.iter().map(|part| part.code.config[0])),
                parts.covers_all_cores,
            )
        };
        assert_eq!(
            parts("instructions", |_| true),
            (vec![4 << 32 | 1, 10 << 32 | 1], true)
        );
        assert_eq!(parts("page-faults", |_| true), (vec![2], true));
        assert_eq!(parts("r01c2", |_| true), (vec![0x1c2], false));
        let only_on_big_cores = |event: &Event| event.code.config[0] >> 32 == 4;
        assert_eq!(
            parts("instructions", only_on_big_cores),
            (vec![4 << 32 | 1], false)
        );
    }
}

//! What the timeline formats have in common: ids, lanes and running totals.
#![allow(missing_docs)]

use kymo_store::*;
use rustc_hash::{FxHashMap, FxHashSet};

/// Above every real process and thread id.
const SUBSTITUTE_IDS: u32 = 1 << 23;
/// The category of threads' states.
pub const STATE_CATEGORY: &str = "thread_state";
/// The track of a process's PC samples, and their category.
pub const PC_SAMPLES: &str = "GPU PC samples";
pub const PC_SAMPLE_CATEGORY: &str = "gpu_pc_sample";

/// What a PC sample says, beside its count.
pub fn pc_sample_texts(it: &PcSample, run: &Run) -> Vec<(&'static str, String)> {
    let place = &run.instructions[it.instruction.index()];
    let state = it.issue.map_or("", |it| {
        if it.is_issued {
            "issued"
        } else {
            run.text(it.stall)
        }
    });
    let texts = [
        ("function", place.function.clone()),
        ("source", place.source.clone()),
        ("instruction", place.label()),
        ("state", state.into()),
    ];
    texts.into_iter().filter(|it| !it.1.is_empty()).collect()
}

/// Viewers merge equal ids, which hosts, runs and long recordings can repeat.
pub struct SystemIds {
    /// By [`ProcessId`].
    pub pids: Vec<u32>,
    /// The pid and the tid, by [`ThreadId`].
    pub threads: Vec<[u32; 2]>,
    /// The first of the ids that nothing has.
    pub unused: u32,
}

impl SystemIds {
    pub fn new(run: &Run) -> Self {
        let mut used = FxHashSet::default();
        let mut unique = |id: u32| {
            let id = if used.contains(&id) {
                SUBSTITUTE_IDS + used.len() as u32
            } else {
                id
            };
            used.insert(id);
            id
        };
        let pids: Vec<_> = run
            .processes
            .iter()
            .map(|process| unique(process.pid))
            .collect();
        let ids = |thread: &Thread| {
            let (process, pid) = (
                &run.processes[thread.process.index()],
                pids[thread.process.index()],
            );
            [
                pid,
                if thread.tid == process.pid {
                    pid
                } else {
                    unique(thread.tid)
                },
            ]
        };
        let threads = run.threads.iter().map(ids).collect();
        Self {
            pids,
            threads,
            unused: SUBSTITUTE_IDS + used.len() as u32,
        }
    }
}

#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub enum Place {
    States(ThreadId),
    Calls(ThreadId),
    /// By domain, for those that nest.
    Ranges(ThreadId, Option<NameId>),
    Stream(ProcessId, DeviceId, u32, Row),
    Memory(ProcessId, Category),
}

/// What is shown of a stream.
#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub enum Row {
    Kernels,
    Copies,
    /// By depth.
    Ranges(u32),
}

impl Place {
    pub fn of(process: ProcessId, event: &GpuEvent, run: &Run) -> Self {
        let category = run.names[event.name.index()].category;
        match (event.work, event.origin.thread) {
            (Work::Call, Some(thread)) => Self::Calls(thread),
            (Work::Range(it), Some(thread)) => Self::Ranges(thread, it.domain),
            (Work::Dispatch(it), _) => Self::Stream(process, it.device, it.stream, Row::Kernels),
            (Work::Copy(it), _) if !Category::PAGING.contains(&category) => {
                Self::Stream(process, it.device, it.stream, Row::Copies)
            }
            (
                Work::Projection {
                    device,
                    stream,
                    depth,
                },
                _,
            ) => Self::Stream(process, device, stream, Row::Ranges(depth)),
            _ => Self::Memory(process, category),
        }
    }

    pub fn owner(self) -> Owner {
        match self {
            Self::States(thread) | Self::Calls(thread) | Self::Ranges(thread, _) => {
                Owner::Thread(thread)
            }
            Self::Stream(process, ..) | Self::Memory(process, _) => Owner::Process(process),
        }
    }

    pub fn name(self, run: &Run) -> String {
        match self {
            Self::States(_) => "State".into(),
            Self::Calls(_) => "GPU calls".into(),
            Self::Ranges(_, None) => "Ranges across threads".into(),
            Self::Ranges(_, Some(domain)) => {
                format!("Ranges {}", run.text(domain)).trim_end().into()
            }
            Self::Memory(_, category) if Category::PAGING.contains(&category) => {
                "Unified memory".into()
            }
            Self::Memory(..) => "GPU allocations".into(),
            Self::Stream(process, device, stream, row) => {
                let what = match row {
                    Row::Kernels => "kernels".into(),
                    Row::Copies => "copies".into(),
                    Row::Ranges(depth) => format!("ranges {depth}"),
                };
                let own = run
                    .stream_names
                    .get(&(process, stream))
                    .map(|name| format!(" ({name})"));
                format!(
                    "{} stream {stream}{} {what}",
                    device_label(device, run),
                    own.unwrap_or_default()
                )
            }
        }
    }
}

fn device_label(id: DeviceId, run: &Run) -> String {
    format!("GPU {id} ({})", run.devices[id.index()].name)
}

/// Rows on which slices nest, or else do not overlap.
#[derive(Default)]
pub struct Lanes {
    /// The id of each, and until when it is busy.
    lanes: FxHashMap<Place, Vec<(u64, u64)>>,
    /// Where slices nest: the earliest start, and the last time that it was drawn at.
    first_starts: FxHashMap<Place, [u64; 2]>,
}

impl Lanes {
    /// The id of a lane with room for a slice, and the start to draw. `add` gives a new lane's id.
    pub fn take(
        &mut self,
        place: Place,
        [mut start, end]: [u64; 2],
        add: impl FnOnce() -> u64,
    ) -> (u64, u64) {
        let nests = matches!(place, Place::Calls(_) | Place::Ranges(_, Some(_)));
        let lanes = self.lanes.entry(place).or_default();
        let index = lanes
            .iter()
            .position(|(_, busy_until)| nests || *busy_until <= start)
            .unwrap_or_else(|| {
                lanes.push((add(), 0));
                lanes.len() - 1
            });
        lanes[index].1 = end;
        if nests {
            // A window gives slices one start. The inner come first, and viewers would swap their ends.
            let [first, drawn] = self.first_starts.entry(place).or_insert([u64::MAX; 2]);
            if start <= *first {
                (*first, *drawn) = (start, start.min(drawn.saturating_sub(1)));
                start = *drawn;
            }
        }
        (lanes[index].0, start)
    }
}

/// The category of a range as a stream saw it.
pub const PROJECTION_CATEGORY: &str = "gpu_projection";

/// The values that counters are drawn with.
#[derive(Default)]
pub struct Levels(FxHashMap<(CounterId, Owner), f64>);

impl Levels {
    /// A total's is its sum so far.
    pub fn after(&mut self, reading: &Reading, run: &Run) -> f64 {
        let level = self.0.entry((reading.counter, reading.owner)).or_default();
        *level = reading.value
            + if run.counters[reading.counter.index()].is_total {
                *level
            } else {
                0.0
            };
        *level
    }
}

/// The process that shows a counter where each needs one. A machine's is its first.
pub fn process_of(owner: Owner, run: &Run) -> ProcessId {
    match owner {
        Owner::Host(host) => ProcessId::from_index(
            run.processes
                .iter()
                .position(|it| it.host == host)
                .unwrap_or(0),
        ),
        Owner::Device(id) => process_of(Owner::Host(run.devices[id.index()].host), run),
        Owner::Process(process) => process,
        Owner::Thread(thread) => run.threads[thread.index()].process,
    }
}

/// A counter's name, for where it is shown under a process.
pub fn counter_name(reading: &Reading, run: &Run) -> String {
    let name = &run.counters[reading.counter.index()].name;
    match reading.owner {
        Owner::Thread(thread) => format!("{name} [{}]", run.threads[thread.index()].tid),
        Owner::Device(id) => format!("{name} [{id}]"),
        _ => name.clone(),
    }
}

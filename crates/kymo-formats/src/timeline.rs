//! What the timeline formats have in common: ids, lanes and running totals.

use kymo_store::*;
use rustc_hash::{FxHashMap, FxHashSet};

/// Above every real process and thread id.
const SUBSTITUTE_IDS: u32 = 1 << 23;
/// The category of threads' states.
pub const STATE_CATEGORY: &str = "thread_state";
/// The frames that a wait shows.
const WAIT_FRAMES: usize = 16;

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
            let id = if used.contains(&id) { SUBSTITUTE_IDS + used.len() as u32 } else { id };
            used.insert(id);
            id
        };
        let pids: Vec<_> = run.processes.iter().map(|process| unique(process.pid)).collect();
        let ids = |thread: &Thread| {
            let (process, pid) =
                (&run.processes[thread.process as usize], pids[thread.process as usize]);
            [pid, if thread.tid == process.pid { pid } else { unique(thread.tid) }]
        };
        let threads = run.threads.iter().map(ids).collect();
        Self { pids, threads, unused: SUBSTITUTE_IDS + used.len() as u32 }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    States(ThreadId),
    Calls(ThreadId),
    Stream(ProcessId, DeviceId, u32, Category),
}

impl Place {
    pub fn of(process: ProcessId, event: &GpuEvent) -> Self {
        match event.work {
            Work::Call(call) => Self::Calls(call.thread),
            Work::Dispatch(it) => {
                Self::Stream(process, it.device, it.stream, Category::CudaKernelDispatch)
            }
            Work::Copy(it) => Self::Stream(process, it.device, it.stream, Category::CudaMemoryCopy),
        }
    }

    pub fn owner(self) -> Owner {
        match self {
            Self::States(thread) | Self::Calls(thread) => Owner::Thread(thread),
            Self::Stream(process, ..) => Owner::Process(process),
        }
    }

    pub fn name(self, run: &Run) -> String {
        match self {
            Self::States(_) => "State".into(),
            Self::Calls(_) => "GPU calls".into(),
            Self::Stream(_, device, stream, category) => {
                let what = if category == Category::CudaMemoryCopy { "copies" } else { "kernels" };
                format!(
                    "GPU {device} ({}) stream {stream} {what}",
                    run.devices[device as usize].name
                )
            }
        }
    }
}

/// Rows on which slices do not overlap.
#[derive(Default)]
pub struct Lanes(FxHashMap<Place, Vec<(u64, u64)>>);

impl Lanes {
    /// The id of a lane that is free from `start`. `add` gives that of a new one.
    pub fn take(&mut self, place: Place, [start, end]: [u64; 2], add: impl FnOnce() -> u64) -> u64 {
        let lanes = self.0.entry(place).or_default();
        let index =
            lanes.iter().position(|(_, busy_until)| *busy_until <= start).unwrap_or_else(|| {
                lanes.push((add(), 0));
                lanes.len() - 1
            });
        lanes[index].1 = end;
        lanes[index].0
    }
}

/// The values that counters are drawn with.
#[derive(Default)]
pub struct Levels(FxHashMap<(CounterId, Owner), f64>);

impl Levels {
    /// A total's is its sum so far.
    pub fn after(&mut self, reading: &Reading, run: &Run) -> f64 {
        let level = self.0.entry((reading.counter, reading.owner)).or_default();
        *level = reading.value
            + if run.counters[reading.counter as usize].is_total { *level } else { 0.0 };
        *level
    }
}

/// The process that shows a counter where each needs one. A machine's is its first.
pub fn process_of(owner: Owner, run: &Run) -> ProcessId {
    match owner {
        Owner::Host(host) => {
            run.processes.iter().position(|it| it.host == host).unwrap_or(0) as ProcessId
        }
        Owner::Process(process) => process,
        Owner::Thread(thread) => run.threads[thread as usize].process,
    }
}

/// A counter's name, for where it is shown under a process.
pub fn counter_name(reading: &Reading, run: &Run) -> String {
    let name = &run.counters[reading.counter as usize].name;
    match reading.owner {
        Owner::Thread(thread) => format!("{name} [{}]", run.threads[thread as usize].tid),
        _ => name.clone(),
    }
}

/// The inner frames of a wait whose stack was read, as one line.
pub fn wait_text(span: &Span, run: &Run) -> Option<String> {
    let frames = run.stacks.frames_of(span.stack.filter(|_| !span.is_estimated)?);
    Some(frames.take(WAIT_FRAMES).map(|it| run.text(it.function)).collect::<Vec<_>>().join(" < "))
}

//! rocprofv3's CSV and JSON. Both list each process's events by domain, with statistics.

mod csv;
mod json;
mod spool;
mod statistics;

use std::collections::BTreeMap;
use std::io;

pub use csv::Csv;
pub use json::Json;
use kymo_store::*;
use rustc_hash::FxHashMap;
use spool::Spool;
use statistics::Statistics;

/// The ids of markers and functions lie above those of the vendor's calls.
const OWN_IDS: u64 = 1 << 32;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Domain {
    Kernels,
    Calls,
    Markers,
    Collectives,
    Copies,
    Allocations,
    Functions,
}

impl Domain {
    const ALL: [Self; 7] = [
        Self::Kernels,
        Self::Calls,
        Self::Markers,
        Self::Collectives,
        Self::Copies,
        Self::Allocations,
        Self::Functions,
    ];

    pub fn of(category: Category) -> Option<Self> {
        Some(match category {
            Category::CudaKernelDispatch => Self::Kernels,
            Category::CudaApi => Self::Calls,
            Category::Nvtx | Category::Roctx | Category::User | Category::Kokkos => Self::Markers,
            Category::Nccl => Self::Collectives,
            Category::CudaMemoryCopy => Self::Copies,
            Category::CudaMemoryAllocation => Self::Allocations,

            Category::Process | Category::Symbol | Category::CudaPageMigration => return None,
            _ => Self::Functions,
        })
    }

    fn summary_name(self) -> &'static str {
        if self == Self::Markers { "MARKER_API" } else { self.spelling().1 }
    }

    /// The stem of its files, its kind, and that kind's number.
    fn spelling(self) -> (&'static str, &'static str, usize) {
        match self {
            Self::Kernels => ("kernel", "KERNEL_DISPATCH", 11),
            Self::Calls => ("hip_api", "CUDA_API", 21),
            Self::Markers => ("marker_api", "MARKER_CORE_RANGE_API", 32),
            Self::Collectives => ("rccl_api", "RCCL_API", 14),
            Self::Copies => ("memory_copy", "MEMORY_COPY", 10),
            Self::Allocations => ("memory_allocation", "MEMORY_ALLOCATION", 16),
            Self::Functions => ("function", "HOST_FUNCTION", 33),
        }
    }
}

const DIRECTIONS: [&str; 5] = [
    "MEMORY_COPY_NONE",
    "MEMORY_COPY_HOST_TO_HOST",
    "MEMORY_COPY_HOST_TO_DEVICE",
    "MEMORY_COPY_DEVICE_TO_HOST",
    "MEMORY_COPY_DEVICE_TO_DEVICE",
];
const ALLOCATIONS: [&str; 4] = [
    "MEMORY_ALLOCATION_NONE",
    "MEMORY_ALLOCATION_ALLOCATE",
    "MEMORY_ALLOCATION_VMEM_ALLOCATE",
    "MEMORY_ALLOCATION_FREE",
];

/// The host is agent 0, and the devices follow.
fn agent(device: Option<DeviceId>) -> u32 {
    device.map_or(0, |id| id + 1)
}

/// One event.
pub struct Record<'a> {
    domain: Domain,
    /// Of a call or a kernel, the user's text, or one of [`DIRECTIONS`] and [`ALLOCATIONS`].
    name: &'a str,
    /// The name's number in its process and domain. A kernel's id is this plus one.
    operation: usize,
    pid: u32,
    tid: u32,
    correlation: u64,
    /// Its number in its process and domain, from one.
    serial: u64,
    event: &'a GpuEvent,
}

/// What is known of a process once all its events have been seen.
#[derive(Default)]
pub struct Totals<'a> {
    domains: BTreeMap<Domain, Names<'a>>,
    /// One dispatch of each kernel, in order of their ids.
    kernels: Vec<Dispatch>,
}

#[derive(Default)]
struct Names<'a> {
    all: Statistics,
    /// In order of their numbers.
    each: Vec<(&'a str, Statistics)>,
    numbers: FxHashMap<&'a str, usize>,
}

pub trait Layout {
    fn spool(&mut self) -> &mut Spool;
    fn record(&mut self, record: &Record);
    /// `processes` has the pid that each goes by.
    fn finish(self, run: &Run, processes: Vec<(u32, Totals)>) -> io::Result<()>;
}

pub struct Export<'a, L> {
    run: &'a Run,
    layout: L,
    processes: Vec<(u32, Totals<'a>)>,
    last_id: u64,
}

impl<'a, L: Layout> Export<'a, L> {
    pub fn new(run: &'a Run, layout: L) -> Self {
        let processes = crate::timeline::SystemIds::new(run)
            .pids
            .into_iter()
            .map(|pid| (pid, Totals::default()))
            .collect();
        Self { run, layout, processes, last_id: OWN_IDS }
    }
}

impl<L: Layout> Visitor for Export<'_, L> {
    type Thread = ThreadId;
    type Frame = ();

    fn thread(&mut self, id: ThreadId) -> ThreadId {
        id
    }

    fn enter(&mut self, _: &mut ThreadId, (): (), _: NameId, _: u64, _: bool) {}

    fn exit(
        &mut self,
        thread: &mut ThreadId,
        (): (),
        (): (),
        Region { name, start, end, .. }: Region,
    ) {
        let origin = Origin { thread: Some(*thread), ..Origin::default() };
        self.gpu(
            self.run.threads[*thread as usize].process,
            &GpuEvent { name, start, end, correlation: 0, origin, work: Work::Call },
        );
    }

    fn gpu(&mut self, process: ProcessId, event: &GpuEvent) {
        let (own, (pid, totals)) =
            (&self.run.names[event.name as usize], &mut self.processes[process as usize]);
        let Some(domain) = Domain::of(own.category) else { return };
        let name = match event.work {
            Work::Projection { .. } => return,
            Work::Copy(it) => {
                DIRECTIONS[1
                    + 2 * usize::from(it.source.is_some())
                    + usize::from(it.destination.is_some())]
            }
            Work::Allocation(it) => ALLOCATIONS[if it.is_release { 3 } else { 1 }],
            _ => &own.text,
        };
        let names = totals.domains.entry(domain).or_default();
        let operation = *names.numbers.entry(name).or_insert_with(|| {
            names.each.push((name, Statistics::default()));
            if let Work::Dispatch(dispatch) = event.work {
                totals.kernels.push(dispatch);
            }
            names.each.len() - 1
        });
        [&mut names.all, &mut names.each[operation].1]
            .into_iter()
            .for_each(|it| it.add(event.duration()));
        self.last_id += 1;
        let correlation = if event.correlation == 0 { self.last_id } else { event.correlation };
        let tid = event.origin.thread.map_or(*pid, |id| self.run.threads[id as usize].tid);
        self.layout.record(&Record {
            domain,
            name,
            operation,
            pid: *pid,
            tid,
            correlation,
            serial: names.all.calls,
            event,
        });
    }
}

impl<L: Layout> Observer for Export<'_, L> {
    fn checkpoint(&mut self) -> io::Result<()> {
        self.layout.spool().write_if_full()
    }
}

impl<L: Layout> crate::Writer for Export<'_, L> {
    fn finish(self) -> io::Result<()> {
        self.layout.finish(self.run, self.processes)
    }
}

//! Writes a run as rocprofv3 does, in CSV or JSON.
//!
//! Both formats list each process's events by *domain*, which is a kind of event such as kernels or
//! HIP calls, and add statistics. [`Export`] numbers the events and keeps those statistics, and a
//! [`Layout`] writes them in one format.

mod csv;
pub mod json;
mod spool;
mod summary;
pub mod waves;

use std::collections::BTreeMap;
use std::io;

pub use csv::{AgentIndex, Csv, Text};
use indexmap::IndexSet;
pub use json::Json;
use kymo_analysis::Statistics;
pub use kymo_gpu::amd_files::domain::Domain;
use kymo_store::{
    Arguments, Category, DeviceId, Dispatch, GpuEvent, InstructionId, NameId, Nanos, Observer,
    Origin, Parameter, PcLosses, PcSample, Process, ProcessId, Region, Run, ThreadId, ValueForm,
    Visitor, Work,
};
use rustc_hash::FxHashMap;
use spool::Spool;
pub use summary::{DomainStatistics, domain_statistics};

use crate::writer::Writer;

/// The ids of markers and functions lie above those of the vendor's calls.
const OWN_IDS: u64 = 1 << 32;
/// The methods of PC sampling, which samples a GPU's instructions. The second also tells why a wave
/// has stalled.
pub const METHODS: [&str; 2] = ["host_trap", "stochastic"];

/// The number of an *agent*, which is a CPU or a GPU. The host is agent 0, and the devices follow.
fn agent(device: Option<DeviceId>) -> u32 {
    device.map_or(0, |id| id.0 + 1)
}

/// One event, with the numbers that rocprofv3 would have given it.
pub struct Record<'a> {
    domain: Domain,
    category: Category,
    /// The name of a call or a kernel, the user's text, or [`Domain::operation`].
    name: &'a str,
    /// The name's number in its process and domain. A kernel's id is this plus one.
    operation: usize,
    pid: u32,
    tid: u32,
    correlation: u64,
    /// The event's number in its process and domain, from one.
    serial: u64,
    event: &'a GpuEvent,
    arguments: &'a [(Parameter, String)],
    /// The hardware counters of a dispatch, each with its number in the process, its name and its
    /// value.
    counts: &'a [(usize, &'a str, f64)],
    /// Whether this is the first dispatch of its process that has counters.
    has_first_counts: bool,
}

impl Record<'_> {
    /// The dispatch's own id if the runtime gave it one, and else its number.
    fn dispatch_id(&self, dispatch: &Dispatch) -> u64 {
        dispatch
            .packet
            .map(|packet| packet.id)
            .filter(|id| *id != 0)
            .unwrap_or(self.serial)
    }
}

/// One sample of a GPU's instructions.
pub struct Sampled<'a> {
    pid: u32,
    sample: &'a PcSample,
    /// The number of its instruction in its process, unless that lies in no known code.
    index: Option<usize>,
    /// Whether this is the first sample of its process with its method.
    is_first: bool,
}

impl Sampled<'_> {
    fn method(&self) -> &'static str {
        METHODS[usize::from(self.sample.issue.is_some())]
    }
}

/// What is known of a process once all its events have been seen.
#[derive(Default)]
pub struct Totals<'a> {
    domains: BTreeMap<Domain, Names<'a>>,
    /// One dispatch of each kernel, in order of their ids.
    kernels: Vec<Dispatch>,
    /// The names of the hardware counters, in order of their numbers.
    counters: IndexSet<String>,
    /// The sampled instructions, in order of their numbers.
    instructions: IndexSet<InstructionId>,
    /// How many PC samples each of the [`METHODS`] has given.
    samples: [u64; 2],
}

impl Totals<'_> {
    /// The numbers of valid, invalid and dropped PC samples, if there are any.
    fn pc_samples(&self, process: &Process) -> Option<[u64; 3]> {
        let PcLosses { invalid, dropped } = process.gpu_code.losses;
        Some([self.samples.iter().sum(), invalid, dropped]).filter(|counts| *counts != [0; 3])
    }
}

/// The statistics of one domain in one process.
struct Names<'a> {
    /// The category of the domain's first event.
    category: Category,
    all: Statistics,
    /// The statistics of each name, in order of the names' numbers.
    each: Vec<(&'a str, Statistics)>,
    numbers: FxHashMap<&'a str, usize>,
}

/// The part of an export that differs between CSV and JSON.
pub trait Layout {
    /// The buffer that the layout's lines go to.
    fn spool(&mut self) -> &mut Spool;
    /// Writes one event.
    fn record(&mut self, record: &Record);
    /// Writes one PC sample.
    fn sample(&mut self, sampled: &Sampled, run: &Run);
    /// Writes the statistics and whatever else is missing. `processes` has the pid and the totals
    /// of each of the run's processes.
    fn finish(self, run: &Run, processes: Vec<(u32, Totals)>) -> io::Result<()>;
}

/// The writer for one layout.
pub struct Export<'a, L> {
    run: &'a Run,
    layout: L,
    processes: Vec<(u32, Totals<'a>)>,
    /// The last correlation id that was made up, for an event that has none.
    last_id: u64,
    /// The arguments and the counters of the event that comes next.
    arguments: Vec<(Parameter, String)>,
    counts: Vec<(String, f64)>,
    /// The result of any writing since the last checkpoint.
    written: io::Result<()>,
}

impl<'a, L: Layout> Export<'a, L> {
    pub fn new(run: &'a Run, layout: L) -> Self {
        let processes = kymo_analysis::timeline::SystemIds::new(run)
            .pids
            .into_iter()
            .map(|pid| (pid, Totals::default()))
            .collect();
        Self {
            run,
            layout,
            processes,
            last_id: OWN_IDS,
            arguments: Vec::new(),
            counts: Vec::new(),
            written: Ok(()),
        }
    }
}

impl<L: Layout> Visitor for Export<'_, L> {
    type Thread = ThreadId;
    type Frame = ();

    fn thread(&mut self, id: ThreadId) -> ThreadId {
        id
    }

    fn enter(&mut self, _: &mut ThreadId, (): (), _: NameId, _: Nanos, _: bool) {}

    fn exit(&mut self, thread: &mut ThreadId, (): (), (): (), region: Region) {
        let event = GpuEvent {
            name: region.name,
            start: region.start,
            end: region.end,
            correlation: 0,
            origin: Origin {
                thread: Some(*thread),
                ..Origin::default()
            },
            work: Work::Call,
        };
        self.gpu(self.run.threads[thread.index()].process, &event);
    }

    fn arguments(&mut self, arguments: Arguments) {
        self.counts
            .extend(arguments.counts().map(|(name, value)| (name.into(), value)));
        let texts = arguments
            .texts(self.run)
            .filter(|(parameter, _)| parameter.form != ValueForm::Count);
        self.arguments
            .extend(texts.map(|(parameter, text)| (parameter.clone(), text)));
    }

    fn pc_sample(&mut self, process: ProcessId, sample: &PcSample) {
        let (pid, totals) = &mut self.processes[process.index()];
        let is_known = !self.run.instructions[sample.instruction.index()].is_stray();
        let index = is_known.then(|| totals.instructions.insert_full(sample.instruction).0);
        let count = &mut totals.samples[usize::from(sample.issue.is_some())];
        for _ in 0..sample.count {
            if self.written.is_err() {
                return;
            }
            *count += 1;
            self.layout.sample(
                &Sampled {
                    pid: *pid,
                    sample,
                    index,
                    is_first: *count == 1,
                },
                self.run,
            );
            // One of NVIDIA's records can stand for millions of rows.
            self.written = self.layout.spool().write_if_full();
        }
    }

    fn gpu(&mut self, process: ProcessId, event: &GpuEvent) {
        let arguments = std::mem::take(&mut self.arguments);
        let counts = std::mem::take(&mut self.counts);
        let own = &self.run.names[event.name.index()];
        let (pid, totals) = &mut self.processes[process.index()];
        let is_shown = !matches!(event.work, Work::Projection { .. });
        let Some(domain) = Domain::of(own.category).filter(|_| is_shown) else {
            return;
        };
        let (name, category) = (domain.operation(event).unwrap_or(&own.text), own.category);
        let has_first_counts = totals.counters.is_empty() && !counts.is_empty();
        let counts =
            Vec::from_iter(counts.iter().map(|(name, value)| {
                (totals.counters.insert_full(name.clone()).0, &**name, *value)
            }));
        let names = totals.domains.entry(domain).or_insert_with(|| Names {
            category,
            all: Statistics::default(),
            each: Vec::new(),
            numbers: FxHashMap::default(),
        });
        let operation = *names.numbers.entry(name).or_insert_with(|| {
            names.each.push((name, Statistics::default()));
            if let Work::Dispatch(dispatch) = event.work {
                totals.kernels.push(dispatch);
            }
            names.each.len() - 1
        });
        names.all.add(event.duration().0);
        names.each[operation].1.add(event.duration().0);
        self.last_id += 1;
        let correlation = if event.correlation == 0 {
            self.last_id
        } else {
            event.correlation
        };
        let tid = event
            .origin
            .thread
            .map_or(*pid, |id| self.run.threads[id.index()].tid);
        self.layout.record(&Record {
            domain,
            category,
            name,
            operation,
            pid: *pid,
            tid,
            correlation,
            serial: names.all.calls,
            event,
            arguments: &arguments,
            counts: &counts,
            has_first_counts,
        });
    }
}

impl<L: Layout> Observer for Export<'_, L> {
    fn checkpoint(&mut self) -> io::Result<()> {
        std::mem::replace(&mut self.written, Ok(()))?;
        self.layout.spool().write_if_full()
    }
}

impl<L: Layout> Writer for Export<'_, L> {
    fn finish(self) -> io::Result<()> {
        self.layout.finish(self.run, self.processes)
    }
}

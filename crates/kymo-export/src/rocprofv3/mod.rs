//! rocprofv3's CSV and JSON. Both list each process's events by domain, with statistics.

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
use kymo_store::*;
use rustc_hash::FxHashMap;
use spool::Spool;
pub use summary::{DomainStatistics, domain_statistics};

/// The ids of markers and functions lie above those of the vendor's calls.
const OWN_IDS: u64 = 1 << 32;
pub const METHODS: [&str; 2] = ["host_trap", "stochastic"];

/// The host is agent 0, and the devices follow.
fn agent(device: Option<DeviceId>) -> u32 {
    device.map_or(0, |id| id.0 + 1)
}

/// One event.
pub struct Record<'a> {
    domain: Domain,
    category: Category,
    /// Of a call or a kernel, the user's text, or [`Domain::operation`].
    name: &'a str,
    /// The name's number in its process and domain. A kernel's id is this plus one.
    operation: usize,
    pid: u32,
    tid: u32,
    correlation: u64,
    /// Its number in its process and domain, from one.
    serial: u64,
    event: &'a GpuEvent,
    arguments: &'a [(Parameter, String)],
    /// Each with its number in the process.
    counts: &'a [(usize, &'a str, f64)],
    /// Whether no earlier dispatch of its process has any.
    has_first_counts: bool,
}

impl Record<'_> {
    fn dispatch_id(&self, dispatch: &Dispatch) -> u64 {
        dispatch
            .packet
            .map(|it| it.id)
            .filter(|it| *it != 0)
            .unwrap_or(self.serial)
    }
}

/// One PC sample.
pub struct Sampled<'a> {
    pid: u32,
    sample: &'a PcSample,
    /// Its instruction's number in its process, unless that is stray.
    index: Option<usize>,
    /// Whether no earlier one of its process has its method.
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
    /// Both in order of their numbers.
    counters: IndexSet<String>,
    instructions: IndexSet<InstructionId>,
    /// By method.
    samples: [u64; 2],
}

impl Totals<'_> {
    /// The valid, invalid and dropped ones, if there are any.
    fn pc_samples(&self, process: &Process) -> Option<[u64; 3]> {
        let PcLosses { invalid, dropped } = process.gpu_code.losses;
        Some([self.samples.iter().sum(), invalid, dropped]).filter(|it| *it != [0; 3])
    }
}

struct Names<'a> {
    /// That of the first.
    category: Category,
    all: Statistics,
    /// In order of their numbers.
    each: Vec<(&'a str, Statistics)>,
    numbers: FxHashMap<&'a str, usize>,
}

pub trait Layout {
    fn spool(&mut self) -> &mut Spool;
    fn record(&mut self, record: &Record);
    fn sample(&mut self, sampled: &Sampled, run: &Run);
    /// `processes` has the pid that each goes by.
    fn finish(self, run: &Run, processes: Vec<(u32, Totals)>) -> io::Result<()>;
}

pub struct Export<'a, L> {
    run: &'a Run,
    layout: L,
    processes: Vec<(u32, Totals<'a>)>,
    last_id: u64,
    /// Those of the next event.
    arguments: Vec<(Parameter, String)>,
    counts: Vec<(String, f64)>,
    /// How the writing between two checkpoints went.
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

    fn exit(
        &mut self,
        thread: &mut ThreadId,
        (): (),
        (): (),
        Region {
            name,
            start: Nanos(start),
            end: Nanos(end),
            ..
        }: Region,
    ) {
        let origin = Origin {
            thread: Some(*thread),
            ..Origin::default()
        };
        self.gpu(
            self.run.threads[thread.index()].process,
            &GpuEvent {
                name,
                start: Nanos(start),
                end: Nanos(end),
                correlation: 0,
                origin,
                work: Work::Call,
            },
        );
    }

    fn arguments(&mut self, arguments: Arguments) {
        self.counts
            .extend(arguments.counts().map(|(name, value)| (name.into(), value)));
        let texts = arguments
            .texts(self.run)
            .filter(|(it, _)| it.form != Form::Count);
        self.arguments
            .extend(texts.map(|(it, text)| (it.clone(), text)));
    }

    fn pc_sample(&mut self, process: ProcessId, sample: &PcSample) {
        let (pid, totals) = &mut self.processes[process.index()];
        let is_known = !self.run.instructions[sample.instruction.index()].is_stray();
        let index = is_known.then(|| totals.instructions.insert_full(sample.instruction).0);
        let count = &mut totals.samples[usize::from(sample.issue.is_some())];
        for _ in 0..if self.written.is_ok() {
            sample.count
        } else {
            0
        } {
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
            if self.written.is_err() {
                return;
            }
        }
    }

    fn gpu(&mut self, process: ProcessId, event: &GpuEvent) {
        let (arguments, counts) = (
            std::mem::take(&mut self.arguments),
            std::mem::take(&mut self.counts),
        );
        let (own, (pid, totals)) = (
            &self.run.names[event.name.index()],
            &mut self.processes[process.index()],
        );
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
        let names = totals.domains.entry(domain).or_insert_with(|| {
            let (all, each, numbers) = Default::default();
            Names {
                category,
                all,
                each,
                numbers,
            }
        });
        let operation = *names.numbers.entry(name).or_insert_with(|| {
            names.each.push((name, Statistics::default()));
            if let Work::Dispatch(dispatch) = event.work {
                totals.kernels.push(dispatch);
            }
            names.each.len() - 1
        });
        [&mut names.all, &mut names.each[operation].1]
            .into_iter()
            .for_each(|it| it.add(event.duration().0));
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

impl<L: Layout> crate::writer::Writer for Export<'_, L> {
    fn finish(self) -> io::Result<()> {
        self.layout.finish(self.run, self.processes)
    }
}

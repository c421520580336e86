//! Turns the events of a run into the intervals from which the graph of waits is built: the waits of
//! threads, the calls that communicate, and the stretches of work on GPU streams.

use kymo_store::{
    Category, CollectiveEvent, GpuEvent, NameId, Nanos, Note, ProcessId, Run, Sample, Series,
    Stage, StateSpan, ThreadId, ThreadState, Work, fingerprint, is_collective_kernel,
};
use rustc_hash::FxHashMap;

use crate::aggregate::accumulator::{Accumulator, EndedRegion, ProcessGpuEvent};
use crate::aggregate::interval::{
    Call, Content, GpuStreamId, Interval, Link, QUEUE_DELAY, StreamWork,
};
use crate::aggregate::kept_intervals::KeptIntervals;
use crate::id_map::IdMap;
use crate::stacks::site_reader::KnownSite;
use crate::stacks::wait_class::{NameClasses, WaitClass};

/// The times of this many launches are remembered, for the work that follows them.
const LAUNCH_SLOTS: usize = 1 << 16;
/// The communicator of the collectives that all ranks call and that name none.
const ALL_RANKS: u32 = u32::MAX;

/// A call that may start work on a GPU.
#[derive(Clone, Copy, Default)]
struct Launch {
    process: ProcessId,
    correlation: u64,
    end: Nanos,
}

/// The accumulator of [`KeptIntervals`].
pub struct IntervalCollector<'a> {
    run: &'a Run,
    classes: NameClasses<'a>,
    intervals: KeptIntervals,
    /// For each thread, the notes of its open call.
    notes: Vec<Vec<Note>>,
    /// How many collectives each process has called on each communicator.
    collectives: FxHashMap<(ProcessId, u32), u64>,
    /// For each thread, the wait in which its last samples have spun.
    spins: Vec<Option<Interval>>,
    /// The latest work of each stream, which the next kernel or copy may extend.
    growing: FxHashMap<GpuStreamId, Interval>,
    /// Recent launches, each at the index that its correlation number gives.
    launches: Vec<Launch>,
}

/// Whether every rank of the job must make this call, although its notes do not say so.
fn is_called_by_all_ranks(category: Category, function: &str) -> bool {
    match category {
        Category::Mpi => function == "MPI_Finalize",
        Category::Shmem => function.ends_with("_all") || function == "shmem_finalize",
        _ => false,
    }
}

fn clamped(bytes: u64) -> u32 {
    u32::try_from(bytes).unwrap_or(u32::MAX)
}

impl IntervalCollector<'_> {
    fn next_collective(&mut self, thread: ThreadId, communicator: u32) -> Link {
        let process = self.run.threads[thread.index()].process;
        let count = self.collectives.entry((process, communicator)).or_default();
        *count += 1;
        Link::Collective {
            communicator,
            sequence: *count,
        }
    }

    fn link_of(&mut self, note: Note, thread: ThreadId) -> Option<Link> {
        let rank = self.run.process_of(thread).rank?;
        match note {
            Note::Send(_) => note.message_id(rank).map(Link::Send),
            Note::Receive(_) => note.message_id(rank).map(Link::Receive),
            Note::Collective { communicator, .. } => {
                Some(self.next_collective(thread, communicator))
            }
            _ => None,
        }
    }

    /// Adds a call, if its name says that it waits. A short one counts only if it involves another
    /// rank or a GPU.
    fn add_call(&mut self, ended: &EndedRegion, notes: &[Note]) {
        let (thread, region) = (ended.thread, ended.region);
        let Some(class) = self.classes.get(region.name) else {
            return;
        };
        if !class.is_for_device_or_rank() && !ended.is_long() {
            return;
        }
        let interval = |start, bytes, link| Interval {
            start,
            end: region.end,
            content: Content::Call(Call {
                thread,
                name: region.name,
                class,
                bytes: clamped(bytes),
                link,
            }),
        };
        for &note in notes {
            let start = match note {
                // The region that stands for a series of failed polls takes no time itself.
                Note::Polls { total_ns, .. } => region.start.saturating_sub(total_ns),
                _ => region.start,
            };
            let link = self.link_of(note, thread);
            self.intervals.add(interval(start, note.bytes(), link));
        }
        if notes.is_empty() {
            let name = &self.run.names[region.name.index()];
            let link = is_called_by_all_ranks(name.category, &name.text)
                .then(|| self.next_collective(thread, ALL_RANKS));
            self.intervals.add(interval(region.start, 0, link));
        }
    }

    fn launch_slot(&mut self, correlation: u64) -> &mut Launch {
        self.launches.resize(LAUNCH_SLOTS, Launch::default());
        &mut self.launches[correlation as usize % LAUNCH_SLOTS]
    }

    fn add_work(&mut self, stream: GpuStreamId, event: &GpuEvent) {
        let launch = *self.launch_slot(event.correlation);
        let is_launch_known = event.correlation != 0
            && (launch.process, launch.correlation) == (stream.process, event.correlation);
        let work = StreamWork {
            stream,
            launcher: event.origin.thread,
            launched: match is_launch_known {
                true => launch.end.min(event.start),
                false => event.start,
            },
            is_collective: is_collective_kernel(self.run.text(event.name)),
        };
        if let Some(last) = self.growing.get_mut(&stream)
            && let Content::Work(earlier) = last.content
            && !earlier.is_collective
            && !work.is_collective
            && (last.start..last.end + QUEUE_DELAY).contains(&event.start)
            && (!is_launch_known || work.launched <= last.end)
        {
            last.end = last.end.max(event.end);
            return;
        }
        let interval = Interval {
            start: event.start,
            end: event.end,
            content: Content::Work(work),
        };
        if let Some(ended) = self.growing.insert(stream, interval) {
            self.intervals.add(ended);
        }
    }
}

impl<'a> Accumulator<'a> for IntervalCollector<'a> {
    type Output = KeptIntervals;

    fn new(run: &'a Run) -> Self {
        Self {
            run,
            classes: NameClasses::new(run),
            intervals: KeptIntervals::new(run),
            notes: vec![Vec::new(); run.threads.len()],
            collectives: FxHashMap::default(),
            spins: vec![None; run.threads.len()],
            growing: FxHashMap::default(),
            launches: Vec::new(),
        }
    }

    fn sample(&mut self, sample: &Sample, known: KnownSite) {
        if !self.run.sampling.is_clock {
            return;
        }
        let half = Nanos(sample.weight / 2);
        let end = sample.time.saturating_add(half);
        let class = known.site.spin();
        let open = &mut self.spins[sample.thread.index()];
        if let Some(spin) = open
            && matches!(spin.content, Content::Spinning(_, earlier) if Some(earlier) == class)
        {
            spin.end = spin.end.max(end);
            return;
        }
        let next = class.map(|class| Interval {
            start: sample.time.saturating_sub(half),
            end,
            content: Content::Spinning(sample.thread, class),
        });
        if let Some(ended) = std::mem::replace(open, next) {
            self.intervals.add(ended);
        }
    }

    fn span(&mut self, span: &StateSpan, known: Option<KnownSite>) {
        let class = known.and_then(|known| known.site.wait);
        let content = match span.state {
            ThreadState::Running => return,
            ThreadState::Preempted => Content::Preempted(span.thread),
            ThreadState::Blocked => {
                Content::Asleep(span.thread, class.unwrap_or(WaitClass::Outside))
            }
        };
        self.intervals.add(Interval {
            start: span.start,
            end: span.end,
            content,
        });
    }

    fn note(&mut self, thread: ThreadId, region: NameId, note: Note) {
        if self.classes.get(region) == Some(WaitClass::Peer) {
            self.notes[thread.index()].push(note);
        }
    }

    fn region(&mut self, ended: &EndedRegion) {
        let mut notes = std::mem::take(&mut self.notes[ended.thread.index()]);
        self.add_call(ended, &notes);
        notes.clear();
        self.notes[ended.thread.index()] = notes;
    }

    fn gpu(&mut self, gpu: &ProcessGpuEvent) {
        let ProcessGpuEvent { process, event, .. } = *gpu;
        if let Some((device, number)) = event.stream() {
            let stream = GpuStreamId {
                process,
                device,
                number,
            };
            self.add_work(stream, event);
        } else if event.work == Work::Call {
            *self.launch_slot(event.correlation) = Launch {
                process,
                correlation: event.correlation,
                // A call that copies may return only after its copy.
                end: match self.classes.get(event.name) {
                    Some(_) => event.start,
                    None => event.end,
                },
            };
            if let Some(call) = gpu.as_region() {
                self.add_call(&call, &[]);
            }
        }
    }

    fn collective(&mut self, process: ProcessId, event: &CollectiveEvent) {
        let call = event.collective;
        let communicators = &self.run.processes[process.index()].communicators;
        let (Stage::Ran { replay, .. }, Some(own)) =
            (event.stage, communicators.get(&call.communicator))
        else {
            return;
        };
        let own_rank = own.rank.map_or(u64::MAX, u64::from);
        let (from, to) = match call.series() {
            Series::Collectives => (u64::MAX, u64::MAX),
            Series::SendsTo(peer) => (own_rank, peer.into()),
            Series::ReceivesFrom(peer) => (peer.into(), own_rank),
        };
        if call.sequence != 0 {
            self.intervals.add(Interval {
                start: event.start,
                end: event.end,
                content: Content::GpuCollective {
                    process,
                    id: fingerprint(&[own.id, from, to, call.sequence, replay]),
                    bytes: clamped(call.bytes),
                    operation: call.operation,
                },
            });
        }
    }

    fn finish(mut self) -> KeptIntervals {
        let spins = self.spins.into_iter().flatten();
        for interval in spins.chain(self.growing.into_values()) {
            self.intervals.add(interval);
        }
        self.intervals.finish()
    }

    fn merge(into: &mut KeptIntervals, other: KeptIntervals, ids: &IdMap) {
        into.merge(other, ids);
    }
}

//! Numbers the calls of a GPU communication library, and ties each to the kernels that carry it.
//!
//! Nothing here is specific to a vendor. A source [defines](Collectives::define) communicators, and
//! tells when a thread [enters](Collectives::enter) and [leaves](Collectives::leave) the library.
//! A call launches its kernel before it returns, unless it is in a group: then the outermost
//! `ncclGroupEnd` launches for all. So a kernel belongs to the call that its launch lies in. For a
//! non-blocking communicator a helper thread launches it, before that communicator's next call.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use kymo_store::{
    Channel, Collective, CollectiveEvent, CollectiveStream, Communicator, CommunicatorHandle,
    GpuEvent, Meetings, NameId, Nanos, Operation, PartWriter, ProcessId, Series, Stage, ThreadId,
    Work, fingerprint,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// A thread's launches that are remembered: far more than a stream's queue holds.
const MAX_LAUNCHES: usize = 1 << 15;
/// How many of a thread's batches are searched for one that a helper thread may yet launch.
const MAX_PENDING: usize = 64;
/// How many flushes a helper thread's kernel waits for those that were launched before it.
const MAX_AGE: u32 = 50;
/// The nodes of graphs that are remembered.
const MAX_NODES: usize = 1 << 18;
/// The calls that are kept of one group. A program may start a group and never end it.
const MAX_GROUPED: usize = 1 << 18;

/// A function of the library that a thread enters.
pub enum LibraryCall {
    /// A collective, a send or a receive.
    Operation {
        communicator: CommunicatorHandle,
        operation: Operation,
        bytes: u64,
        peer: Option<u32>,
        /// False if several ranks in this process share the handle, so that their calls mingle.
        can_be_numbered: bool,
    },
    GroupStart,
    GroupEnd,
    Other,
}

impl LibraryCall {
    /// What a function is that neither sends nor receives.
    pub fn without_operation(function: &str) -> Self {
        match function {
            "ncclGroupStart" => Self::GroupStart,
            "ncclGroupEnd" | "ncclGroupSimulateEnd" => Self::GroupEnd,
            _ => Self::Other,
        }
    }
}

/// How a kernel came to run.
pub enum Launched {
    /// The kernel was launched by a call of the runtime, which began on this thread at this time.
    Directly { thread: ThreadId, time: u64 },
    /// As a copy of the node with this id, in the replay of a graph.
    AsNode(u64),
}

#[derive(Default)]
struct Member {
    communicator: Communicator,
    /// The last number given in each series.
    sequences: FxHashMap<Series, u64>,
    /// How many calls there have been that no rank leaves before all have come.
    barriers: u64,
}

/// Calls that are launched together: a single one, or a group.
struct Batch {
    /// Empty for a group over several communicators. Each gets kernels, and nothing says which.
    calls: Vec<Collective>,
    /// The batch's channel and number, if its first kernel says something about other ranks' clocks.
    sync_point: Option<(Channel, u64)>,
    has_run: Cell<bool>,
}

/// The time in which a thread was launching a batch.
struct Launch {
    start: u64,
    end: u64,
    batch: Rc<Batch>,
}

#[derive(Default)]
struct Caller {
    /// How many of the library's functions the thread is in. Only the outermost is the program's.
    depth: u32,
    group_depth: u32,
    grouped: Vec<Collective>,
    /// In order of time.
    launches: VecDeque<Launch>,
}

/// A node that was added to a graph while a batch was being launched.
struct Node {
    batch: Rc<Batch>,
    replays: u64,
    /// Whether it holds the batch's first kernel.
    is_first: bool,
}

/// A kernel that a helper thread has launched. It carries the latest call before that, unless an
/// earlier call on another communicator was still waiting to be launched.
struct HelpedKernel {
    work: GpuEvent,
    tie: Tie,
    /// The earlier calls that could own the same kernel, as far as their own kernels have not come yet.
    rivals: Vec<Rc<Batch>>,
    age: u32,
}

/// The collectives of one process.
pub struct Collectives {
    process: ProcessId,
    stream: CollectiveStream,
    members: FxHashMap<CommunicatorHandle, Member>,
    callers: FxHashMap<ThreadId, Caller>,
    nodes: BTreeMap<u64, Node>,
    helped: Vec<HelpedKernel>,
    kernel_names: FxHashSet<NameId>,
    sync_points: Meetings,
    /// Whether replays may have gone uncounted, so that ranks may number them differently.
    has_missed_kernels: bool,
    /// The library's kernels that belong to no known call.
    pub untied_kernels: u64,
}

impl Collectives {
    pub fn new(process: ProcessId) -> Self {
        Self {
            process,
            stream: CollectiveStream::new(process),
            members: FxHashMap::default(),
            callers: FxHashMap::default(),
            nodes: BTreeMap::new(),
            helped: Vec::new(),
            kernel_names: FxHashSet::default(),
            sync_points: Meetings::default(),
            has_missed_kernels: false,
            untied_kernels: 0,
        }
    }

    /// What is known so far of the communicator behind `handle`.
    pub fn communicator(&self, handle: CommunicatorHandle) -> Option<Communicator> {
        self.members.get(&handle).map(|member| member.communicator)
    }

    /// Defines a communicator, or corrects its definition. Calls on other handles are ignored.
    pub fn define(
        &mut self,
        handle: CommunicatorHandle,
        communicator: Communicator,
        part: &mut PartWriter,
    ) {
        if self.communicator(handle) != Some(communicator) {
            self.members.entry(handle).or_default().communicator = communicator;
            part.communicator(self.process, handle, communicator);
        }
    }

    /// Hears the demangled `text` of a kernel's name. Only the library's own kernels carry its calls.
    pub fn name_kernel(&mut self, name: NameId, text: &str) {
        if kymo_store::is_collective_kernel(text) {
            self.kernel_names.insert(name);
        }
    }

    /// Hears that a thread enters the library. Calls are numbered outside recording windows too.
    pub fn enter(&mut self, thread: ThreadId, time: u64, call: LibraryCall, part: &mut PartWriter) {
        let caller = self.callers.entry(thread).or_default();
        caller.depth += 1;
        if caller.depth > 1 {
            return;
        }
        match call {
            LibraryCall::Operation {
                communicator,
                operation,
                bytes,
                peer,
                can_be_numbered,
            } => {
                let Some(member) = self.members.get_mut(&communicator) else {
                    return;
                };
                let mut collective = Collective {
                    communicator,
                    operation,
                    sequence: 0,
                    bytes,
                    peer,
                };
                if can_be_numbered {
                    let last = member.sequences.entry(collective.series()).or_default();
                    *last += 1;
                    collective.sequence = *last;
                    member.barriers += u64::from(is_barrier(&collective));
                }
                if part.gate().admits(Nanos(time)) {
                    let stage = Stage::Called { thread };
                    let event = CollectiveEvent {
                        collective,
                        stage,
                        start: Nanos(time),
                        end: Nanos(time),
                    };
                    self.stream.push(&event, part);
                }
                if caller.grouped.len() < MAX_GROUPED {
                    caller.grouped.push(collective);
                }
            }
            LibraryCall::GroupStart => caller.group_depth += 1,
            LibraryCall::GroupEnd => caller.group_depth = caller.group_depth.saturating_sub(1),
            LibraryCall::Other => {}
        }
        if caller.group_depth > 0 || caller.grouped.is_empty() {
            return;
        }
        let mut calls = std::mem::take(&mut caller.grouped);
        let communicator = calls[0].communicator;
        if calls.iter().any(|call| call.communicator != communicator) {
            calls.clear();
        }
        let sync_point = self
            .members
            .get(&communicator)
            .and_then(|member| member.sync_point(&calls));
        let batch = Rc::new(Batch {
            calls,
            sync_point,
            has_run: Cell::new(false),
        });
        if caller.launches.len() == MAX_LAUNCHES {
            caller.launches.pop_front();
        }
        caller.launches.push_back(Launch {
            start: time,
            end: u64::MAX,
            batch,
        });
    }

    /// Hears that a thread returns from the function that it entered last.
    pub fn leave(&mut self, thread: ThreadId, time: u64) {
        let Some(caller) = self.callers.get_mut(&thread) else {
            return;
        };
        caller.depth = caller.depth.saturating_sub(1);
        if let Some(launch) = caller.launches.back_mut().filter(|_| caller.depth == 0) {
            launch.end = launch.end.min(time);
        }
    }

    /// Hears that a thread has just added a node to a graph, as a captured launch does.
    pub fn add_node(&mut self, thread: ThreadId, id: u64) {
        let last = self
            .callers
            .get(&thread)
            .and_then(|caller| caller.launches.back());
        if let Some(launch) = last.filter(|launch| launch.end == u64::MAX) {
            self.nodes.insert(
                id,
                Node {
                    batch: launch.batch.clone(),
                    replays: 0,
                    is_first: false,
                },
            );
            if self.nodes.len() > MAX_NODES {
                self.nodes.pop_first();
            }
        }
    }

    /// Hears that kernels have run unrecorded, for another reason than a recording window.
    pub fn miss_kernels(&mut self) {
        self.has_missed_kernels = true;
    }

    /// Takes recorded GPU work of any kind.
    pub fn add_work(&mut self, work: &GpuEvent, how: Option<Launched>, part: &mut PartWriter) {
        if !self.kernel_names.contains(&work.name) {
            return;
        }
        let tie = match how {
            Some(Launched::Directly { thread, time }) => match self.callers.get(&thread) {
                Some(caller) => {
                    let latest = caller.begun_by(time).next();
                    latest.filter(|launch| time <= launch.end).map(Launch::tie)
                }
                None => return self.add_helped(work, time),
            },
            Some(Launched::AsNode(id)) => self.tie_replay(id, part),
            None => None,
        };
        self.store(work, tie, part);
    }

    /// Stores that a kernel has carried its calls, or counts it if those are not known.
    fn store(&mut self, work: &GpuEvent, tie: Option<Tie>, part: &mut PartWriter) {
        let Work::Dispatch(dispatch) = work.work else {
            return;
        };
        let Some(Tie {
            batch,
            replay,
            sync_point,
        }) = tie.filter(|tie| !tie.batch.calls.is_empty())
        else {
            self.untied_kernels += 1;
            return;
        };
        let GpuEvent {
            start: Nanos(start),
            end: Nanos(end),
            correlation,
            ..
        } = *work;
        let stage = Stage::Ran {
            device: dispatch.device,
            correlation,
            replay,
        };
        for &collective in &batch.calls {
            self.stream.push(
                &CollectiveEvent {
                    collective,
                    stage,
                    start: Nanos(start),
                    end: Nanos(end),
                },
                part,
            );
        }
        if let Some((channel, number)) = sync_point {
            self.sync_points
                .add_numbered(channel, number, [start, end], part);
        }
    }

    /// Holds back a kernel that a thread has launched at `time` which never calls the library.
    fn add_helped(&mut self, work: &GpuEvent, time: u64) {
        let recent = || {
            self.callers
                .values()
                .flat_map(|caller| caller.begun_by(time).take(MAX_PENDING))
        };
        let Some(latest) = recent().max_by_key(|launch| launch.start) else {
            self.untied_kernels += 1;
            return;
        };
        let communicator =
            |launch: &Launch| launch.batch.calls.first().map(|call| call.communicator);
        let rivals = recent()
            .filter(|launch| {
                communicator(launch) != communicator(latest) && !launch.batch.has_run.get()
            })
            .map(|launch| launch.batch.clone());
        let kernel = HelpedKernel {
            work: *work,
            rivals: rivals.collect(),
            tie: latest.tie(),
            age: 0,
        };
        self.helped.push(kernel);
    }

    /// Stores the helpers' kernels whose rivals have had their own, and gives up on old ones.
    fn release_helped(&mut self, max_age: u32, part: &mut PartWriter) {
        for mut kernel in std::mem::take(&mut self.helped) {
            kernel.rivals.retain(|rival| !rival.has_run.get());
            kernel.age += 1;
            if kernel.rivals.is_empty() || kernel.age > max_age {
                self.store(
                    &kernel.work,
                    kernel.rivals.is_empty().then_some(kernel.tie),
                    part,
                );
            } else {
                self.helped.push(kernel);
            }
        }
    }

    fn tie_replay(&mut self, id: u64, part: &PartWriter) -> Option<Tie> {
        let node = self.nodes.get_mut(&id)?;
        node.replays += 1;
        node.is_first |= !node.batch.has_run.replace(true);
        let is_counted_alike = !self.has_missed_kernels && !part.gate().has_edges();
        // The replays of each captured batch are a channel of their own.
        let sync_point = match node.batch.sync_point {
            Some((Channel::GpuCollectives(id), number)) if node.is_first && is_counted_alike => {
                Some((
                    Channel::GpuCollectives(fingerprint(&[id, number])),
                    node.replays,
                ))
            }
            _ => None,
        };
        Some(Tie {
            batch: node.batch.clone(),
            replay: node.replays,
            sync_point,
        })
    }

    pub fn flush(&mut self, part: &mut PartWriter) {
        self.release_helped(MAX_AGE, part);
        self.stream.flush(part);
    }

    /// Stores the last kernels and clock sync points.
    pub fn finish(&mut self, part: &mut PartWriter) {
        self.release_helped(0, part);
        self.sync_points.finish(part);
    }
}

/// What a kernel has turned out to carry.
struct Tie {
    batch: Rc<Batch>,
    replay: u64,
    sync_point: Option<(Channel, u64)>,
}

impl Launch {
    /// Gives the batch one more kernel.
    fn tie(&self) -> Tie {
        let is_first = !self.batch.has_run.replace(true);
        let sync_point = self.batch.sync_point.filter(|_| is_first);
        Tie {
            batch: self.batch.clone(),
            replay: 0,
            sync_point,
        }
    }
}

impl Caller {
    /// The thread's launches that had begun by `time`, the latest first.
    fn begun_by(&self, time: u64) -> impl Iterator<Item = &Launch> {
        self.launches
            .range(..self.launches.partition_point(|launch| launch.start <= time))
            .rev()
    }
}

/// Whether each rank's result needs every rank's data, so that no kernel ends before all have started.
fn is_barrier(call: &Collective) -> bool {
    use Operation::{AllGather, AllReduce, ReduceScatter};
    matches!(call.operation, AllReduce | AllGather | ReduceScatter)
}

impl Member {
    /// The channel and the number of the latest `calls` as a clock sync point, if they are one.
    fn sync_point(&self, calls: &[Collective]) -> Option<(Channel, u64)> {
        let Communicator { id, rank, .. } = self.communicator;
        // An empty collective launches nothing.
        if calls.is_empty()
            || calls
                .iter()
                .any(|call| call.sequence == 0 || call.bytes == 0)
        {
            return None;
        }
        // Calls are counted, and not batches, as ranks may group theirs differently.
        if calls.iter().all(is_barrier) {
            return Some((Channel::GpuCollectives(id), self.barriers));
        }
        let [call] = calls else { return None };
        let (from, to, is_sender) = match call.series() {
            Series::SendsTo(peer) => (rank?, peer, true),
            Series::ReceivesFrom(peer) => (peer, rank?, false),
            Series::Collectives => return None,
        };
        let route = fingerprint(&[id, from.into(), to.into()]);
        Some((Channel::GpuMessages { route, is_sender }, call.sequence))
    }
}

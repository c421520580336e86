//! The one pass over a run that fills a summary.

use std::collections::BTreeMap;

use kymo_store::*;

use crate::cpu::folding::OpenNames;
use crate::cpu::long_callees::LongCallees;
use crate::cpu::profile::Profiler;
use crate::cpu::repeats::{NOTABLE_NS, Repeats};
use crate::diff::slices::Slicer;
use crate::gpu::hardware::Hardware;
use crate::gpu::launch_trees::GpuTrees;
use crate::gpu::usage::GpuSweeper;
use crate::ranks::communicators::Usages;
use crate::ranks::messages::{self as runtimes, LockWait, OpenCall, Runtimes};
use crate::waits::class::{Cause, Causes};
use crate::waits::intervals::{Actor, Stay, Stays};
use crate::{CallTree, MAX_PATHS, NodeId, Summary, Throttling, Totals, gpu::throttling};

impl Summary {
    /// Sums up `window` of `run`. `progress` hears of each chunk's size.
    pub fn of(run: &Run, window: Window, progress: &mut dyn FnMut(u64)) -> Result<Self> {
        let mut tally = Tally {
            run,
            totals: vec![Totals::default(); run.names.len()],
            tree: CallTree::new(MAX_PATHS),
            profiler: Profiler::new(run),
            gpu: GpuTrees::new(run),
            runtimes: Runtimes::default(),
            hardware: Hardware::default(),
            collectives: Usages::new(),
            counts: Vec::new(),
            causes: Causes::new(run),
            repeats: Repeats::default(),
            slicer: Slicer::default(),
            stays: Stays::new(run),
            sweeper: GpuSweeper::new(run),
            throttling: BTreeMap::new(),
            events: [u64::MAX, 0],
        };
        run.replay(window, &mut tally, progress)?;
        let Tally {
            mut totals,
            mut tree,
            profiler,
            gpu,
            runtimes,
            hardware,
            collectives,
            repeats,
            slicer,
            mut stays,
            sweeper,
            throttling,
            events,
            ..
        } = tally;
        stays.finish();
        let [gpu_by_range, gpu_by_stack] = gpu.finish();
        tree.finish();
        for (node, name) in tree
            .nodes
            .iter()
            .filter_map(|node| Some((node, node.name?)))
        {
            let totals = &mut totals[name.index()];
            totals.calls += node.calls;
            totals.self_ns += node.own;
            totals.total_ns += if node.is_recursive { 0 } else { node.total };
        }
        Ok(Self {
            totals,
            tree,
            profile: profiler.finish(),
            gpu_by_range,
            gpu_by_stack,
            runtimes,
            hardware,
            collectives,
            repeats,
            slices: slicer.finish(),
            stays,
            gpu_use: sweeper.finish(),
            throttling,
            window: [window.from.0, window.to.0],
            events,
            is_whole: window.from.0 == 0 && run.within.is_none(),
        })
    }
}

/// Counts regions in the tree only. Those that fold into `[other]` are also counted by name.
struct Tally<'a> {
    run: &'a Run,
    totals: Vec<Totals>,
    tree: CallTree,
    profiler: Profiler<'a>,
    gpu: GpuTrees<'a>,
    runtimes: Runtimes,
    hardware: Hardware,
    collectives: Usages,
    /// Those of the dispatch that comes next.
    counts: Vec<(String, f64)>,
    causes: Causes<'a>,
    repeats: Repeats,
    slicer: Slicer,
    stays: Stays,
    sweeper: GpuSweeper<'a>,
    throttling: BTreeMap<DeviceId, Throttling>,
    events: [u64; 2],
}

#[derive(Clone, Copy)]
struct Frame {
    name: NameId,
    node: NodeId,
    place: Place,
}

/// A whole word, as a frame is copied in words just after it is written.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
enum Place {
    OwnPath,
    Folded,
    /// Folded, and inside no other region of its name.
    FoldedOutermost,
}

impl Frame {
    fn is_folded(self) -> bool {
        self.place != Place::OwnPath
    }
}

impl Default for Frame {
    fn default() -> Self {
        Self {
            name: NameId::MAX,
            node: CallTree::ROOT,
            place: Place::OwnPath,
        }
    }
}

struct ThreadTally {
    id: ThreadId,
    process: ProcessId,
    rank: Option<u32>,
    folded: OpenNames,
    /// What its innermost region has waited for.
    wait: Option<LockWait>,
    /// The rank from which it has received.
    sender: Option<u32>,
    /// Whether the end of a region needs more than the tree.
    is_watched: bool,
    long_callees: LongCallees,
}

impl Tally<'_> {
    #[inline(never)]
    fn exit_watched(&mut self, thread: &mut ThreadTally, is_outermost: bool, region: Region) {
        let duration = region.end.0 - region.start.0;
        thread
            .wait
            .take()
            .into_iter()
            .for_each(|wait| self.runtimes.add_waits(wait, [1, duration]));
        self.add_to_rank(
            thread.process,
            region.name,
            [
                region.is_call.into(),
                if is_outermost { duration } else { 0 },
            ],
        );
        (thread.is_watched, thread.sender) = (thread.rank.is_some(), None);
    }

    /// Adds a region that is not short to the spread of its name's instances.
    #[inline(never)]
    fn add_instance(&mut self, thread: &mut ThreadTally, parent: Frame, region: Region) {
        let own_ns =
            thread
                .long_callees
                .exit(parent.node, region.start.0, region.end.0 - region.start.0);
        self.totals[region.name.index()]
            .instances
            .add(own_ns as f64);
    }

    /// For a region or a GPU call that is not short.
    #[inline(never)]
    fn add_notable(
        &mut self,
        thread: ThreadId,
        sender: Option<u32>,
        is_outermost: bool,
        it: Region,
    ) {
        let Region {
            name,
            start: Nanos(start),
            end: Nanos(end),
            ..
        } = it;
        self.widen(start, end);
        if is_outermost
            && it.is_call
            && it.ending == Ending::Returned
            && self.run.names[name.index()].category != Category::Process
        {
            self.repeats.add(thread, name, start, end - start);
        }
        if let Some(cause) = self.causes.of_name(name.0) {
            self.stays.add(Stay {
                start,
                end,
                actor: Actor::Thread(thread),
                cause,
                other: sender,
            });
        }
    }

    fn widen(&mut self, start: u64, end: u64) {
        self.events = [self.events[0].min(start), self.events[1].max(end)];
    }

    fn add_to_rank(&mut self, process: ProcessId, name: NameId, sums: [u64; 2]) {
        if self.run.processes[process.index()].rank.is_some() {
            runtimes::add(
                self.runtimes.by_process.entry((process, name)).or_default(),
                sums,
            );
        }
    }

    #[cold]
    fn exit_unfinished(
        &mut self,
        thread: ThreadId,
        Region {
            name,
            start: Nanos(start),
            end: Nanos(end),
            ..
        }: Region,
    ) {
        self.totals[name.index()].unfinished += 1;
        if self.run.names[name.index()].category != Category::Process {
            self.runtimes.open_calls.entry(thread).or_insert(OpenCall {
                name,
                duration: end - start,
            });
        }
    }

    #[cold]
    fn enter_folded(
        &mut self,
        folded: &mut OpenNames,
        parent: Frame,
        name: NameId,
    ) -> (NodeId, Place) {
        let mut node = parent.node;
        if !parent.is_folded() {
            folded.move_to(&self.tree, node);
            node = self.tree.other(node);
        }
        (
            node,
            if folded.enter(name) {
                Place::FoldedOutermost
            } else {
                Place::Folded
            },
        )
    }

    #[cold]
    fn exit_folded(
        &mut self,
        folded: &mut OpenNames,
        parent: Frame,
        frame: Frame,
        is_call: bool,
        duration: u64,
    ) {
        let totals = &mut self.totals[frame.name.index()];
        totals.calls += u64::from(is_call);
        if frame.place == Place::FoldedOutermost {
            folded.exit_outermost(frame.name);
            totals.total_ns += duration;
        }
        // The caller's sum is below zero until the caller ends.
        totals.self_ns = totals.self_ns.wrapping_add(duration);
        if parent.is_folded() {
            let caller = &mut self.totals[parent.name.index()];
            caller.self_ns = caller.self_ns.wrapping_sub(duration);
        }
    }
}

impl Observer for Tally<'_> {
    fn sample(&mut self, it: &Sample) {
        self.profiler.sample(it, self.causes.of_stack(it.stack));
        self.slicer
            .add(self.run.stacks.innermost(it.stack).function);
        self.sweeper
            .add_stack(it.thread, it.stack, [it.time.0, it.weight], true);
        self.widen(it.time.0, it.time.0);
    }

    fn span(&mut self, it: &Span) {
        let Span {
            start: Nanos(start),
            end: Nanos(end),
            thread,
            ..
        } = *it;
        let stand = it
            .stack
            .map(|it| self.causes.of_stack(it))
            .unwrap_or_default();
        self.profiler.span(it, stand);
        self.widen(start, end);
        if it.state == State::Blocked {
            let cause = stand.cause.unwrap_or(Cause::Outside);
            self.stays.add(Stay {
                start,
                end,
                actor: Actor::Thread(thread),
                cause,
                other: None,
            });
            it.stack.into_iter().for_each(|it| {
                self.sweeper
                    .add_stack(thread, it, [start.midpoint(end), end - start], false)
            });
        }
    }

    fn reading(&mut self, it: &Reading) {
        self.profiler.reading(it);
        throttling::add(&mut self.throttling, it, self.run);
    }
}

impl Visitor for Tally<'_> {
    type Thread = ThreadTally;
    type Frame = Frame;

    fn thread(&mut self, id: ThreadId) -> ThreadTally {
        let (process, rank) = (
            self.run.threads[id.index()].process,
            self.run.process_of(id).rank,
        );
        ThreadTally {
            id,
            process,
            rank,
            folded: OpenNames::default(),
            wait: None,
            sender: None,
            is_watched: rank.is_some(),
            long_callees: LongCallees::default(),
        }
    }

    fn note(&mut self, thread: &mut ThreadTally, frame: Frame, note: Note) {
        let totals = &mut self.totals[frame.name.index()];
        totals.bytes = totals.bytes.saturating_add(note.bytes());
        match note {
            Note::Polls {
                count,
                total_ns: Nanos(total_ns),
            } => {
                // Its region takes no time, and counts as one of them.
                let more = count.saturating_sub(1);
                (totals.calls, totals.total_ns) = (totals.calls + more, totals.total_ns + total_ns);
                totals.self_ns = totals.self_ns.wrapping_add(total_ns);
                self.add_to_rank(thread.process, frame.name, [more, total_ns]);
            }
            Note::Wait { address, holder } => {
                (thread.wait, thread.is_watched) = (
                    Some(LockWait {
                        process: thread.process,
                        call: frame.name,
                        address,
                        holder,
                    }),
                    true,
                );
            }
            Note::Receive(it) => thread.sender = Some(it.peer),
            _ => thread
                .rank
                .into_iter()
                .for_each(|rank| self.runtimes.add_traffic(rank, note)),
        }
    }

    #[inline(always)]
    fn enter(
        &mut self,
        thread: &mut ThreadTally,
        parent: Frame,
        name: NameId,
        _: Nanos,
        _: bool,
    ) -> Frame {
        if !parent.is_folded() {
            if parent.name == name {
                return parent;
            }
            if let Some(node) = self.tree.child(parent.node, name) {
                return Frame {
                    name,
                    node,
                    place: Place::OwnPath,
                };
            }
        }
        let (node, place) = self.enter_folded(&mut thread.folded, parent, name);
        Frame { name, node, place }
    }

    #[inline(always)]
    fn exit(&mut self, thread: &mut ThreadTally, parent: Frame, frame: Frame, region: Region) {
        let (node, duration) = (
            &mut self.tree.nodes[frame.node as usize],
            region.end.0 - region.start.0,
        );
        node.calls += u64::from(region.is_call);
        if frame.node != parent.node {
            node.total += duration;
        } else {
            node.nested_calls += u64::from(region.is_call);
        }
        if thread.is_watched || duration >= NOTABLE_NS {
            let is_outermost = match frame.is_folded() {
                false => frame.node != parent.node && !node.is_recursive,
                true => frame.place == Place::FoldedOutermost,
            };
            if duration >= NOTABLE_NS {
                self.add_instance(thread, parent, region);
                self.add_notable(thread.id, thread.sender, is_outermost, region);
            }
            self.exit_watched(thread, is_outermost, region);
        }
        if region.ending == Ending::Unfinished {
            self.exit_unfinished(thread.id, region);
        }
        if frame.is_folded() {
            self.exit_folded(&mut thread.folded, parent, frame, region.is_call, duration);
        }
    }

    fn arguments(&mut self, arguments: Arguments) {
        self.counts
            .extend(arguments.counts().map(|(name, value)| (name.into(), value)));
    }

    fn pc_sample(&mut self, _: ProcessId, sample: &PcSample) {
        self.hardware.add_sample(sample);
    }

    fn collective(&mut self, process: ProcessId, event: &CollectiveEvent) {
        self.collectives
            .entry((process, event.collective.communicator))
            .or_default()
            .add(event);
    }

    fn gpu(&mut self, process: ProcessId, event: &GpuEvent) {
        self.counts
            .drain(..)
            .for_each(|(name, value)| self.hardware.add_count(event.name, name, value));
        let inner_ns = match event.work {
            Work::Projection { .. } => return,
            Work::Range(it) => it.inner_ns.0,
            _ => 0,
        };
        let is_recursive = self.run.is_recursive(event);
        let totals = &mut self.totals[event.name.index()];
        totals.calls += 1;
        totals.total_ns += if is_recursive { 0 } else { event.duration().0 };
        let own_ns = event.duration().0.saturating_sub(inner_ns);
        totals.self_ns += own_ns;
        totals.instances.add(own_ns as f64);
        totals.bytes = totals.bytes.saturating_add(event.bytes().unwrap_or(0));
        self.gpu.add(event);
        self.sweeper.add(process, event);
        self.stays.add_work(process, event);
        self.widen(event.start.0, event.end.0);
        if let (Work::Call | Work::Range(_), Some(thread), NOTABLE_NS..) =
            (event.work, event.origin.thread, event.duration().0)
        {
            let GpuEvent {
                name,
                start: Nanos(start),
                end: Nanos(end),
                ..
            } = *event;
            self.add_notable(
                thread,
                None,
                !is_recursive,
                Region {
                    name,
                    start: Nanos(start),
                    end: Nanos(end),
                    is_call: true,
                    ending: Ending::Returned,
                },
            );
        }
        self.add_to_rank(
            process,
            event.name,
            [1, if is_recursive { 0 } else { event.duration().0 }],
        );
    }
}

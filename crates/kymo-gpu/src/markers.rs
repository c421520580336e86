//! The ranges that a process marks, and which of them were open on a thread at some time.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use kymo_abi::gpu::{Marker, MarkerKind};
use kymo_abi::nccl;
use kymo_abi::runtime::{ROCTX_DOMAIN, TORCH_DOMAIN, TORCH_KEY, domain_key};
use kymo_store::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Context;

/// A program may put a step's number into each name.
const MAX_NAMES: usize = 200_000;
/// A program may push and never pop.
const MAX_DEPTH: usize = 256;
const MAX_STARTED: usize = 1 << 20;
/// The record of a launch comes well within this time.
const HISTORY_NS: u64 = 5_000_000_000;
/// How many forward operators are remembered for their backward ones, twice over at most.
const MAX_FORWARDS: usize = 1 << 17;

/// One pushed range, inside those around it.
pub struct Instance {
    pub parent: Option<Rc<Instance>>,
    pub path: RangeId,
    pub name: NameId,
}

struct Open {
    key: u64,
    event: GpuEvent,
    instance: Rc<Instance>,
    /// For a backward operator.
    forward: Option<Rc<Instance>>,
}

#[derive(Default)]
struct ThreadRanges {
    open: Vec<Open>,
    /// How many more are open, which are too deep to be kept.
    excess: usize,
    /// The innermost range from each time on.
    history: VecDeque<(u64, Option<Rc<Instance>>)>,
}

#[derive(Default)]
pub struct Markers {
    threads: FxHashMap<ThreadId, ThreadRanges>,
    started: BTreeMap<u64, GpuEvent>,
    names: FxHashSet<String>,
    /// By key: the newer ones, and the older.
    forwards: [FxHashMap<u64, Rc<Instance>>; 2],
    /// How many have lost their names, or were not kept at all.
    pub overflowed: u64,
    /// How many pops had no push.
    pub unbalanced: u64,
    pub last_time: u64,
}

/// What a marker's regions are called, given its domain and its text.
pub fn marker_name([domain, text]: [&[u8]; 2]) -> String {
    let text = String::from_utf8_lossy(text);
    match domain {
        b"" | nccl::DOMAIN | ROCTX_DOMAIN | TORCH_DOMAIN => text.into(),
        _ => format!("{}:{text}", String::from_utf8_lossy(domain)),
    }
}

fn write(event: GpuEvent, end: u64, stream: &mut GpuStream, part: &mut PartWriter) {
    if part.gate().admits(event.start) {
        stream.push(
            &GpuEvent {
                end: Nanos(end.max(event.start.0)),
                ..event
            },
            part,
        );
    }
}

impl Markers {
    pub fn take(
        &mut self,
        marker: Marker,
        texts: [&[u8]; 2],
        stream: &mut GpuStream,
        context: &mut impl Context,
    ) {
        let time = context.time(marker.ticks);
        let (thread, part) = (context.thread(marker.tid, time), context.part());
        self.last_time = self.last_time.max(time);
        let mut event = || {
            let category = match texts[0] {
                nccl::DOMAIN => Category::Nccl,
                ROCTX_DOMAIN => Category::Roctx,
                TORCH_DOMAIN => Category::PyTorch,
                _ => Category::Nvtx,
            };
            let mut name = marker_name(texts);
            if self.names.len() < MAX_NAMES {
                self.names.insert(name.clone());
            } else if !self.names.contains(&name) {
                (name, self.overflowed) = ("[other]".into(), self.overflowed + 1);
            }
            let domain = (marker.kind != MarkerKind::Start)
                .then(|| part.program_text(&String::from_utf8_lossy(texts[0])));
            let (work, origin) = (
                Work::Range(MarkedRange {
                    domain,
                    inner_ns: Nanos::ZERO,
                    bytes: marker.bytes,
                }),
                Origin {
                    thread: Some(thread),
                    ..Origin::default()
                },
            );
            GpuEvent {
                name: part.name(category, &name),
                start: Nanos(time),
                end: Nanos(time),
                correlation: 0,
                origin,
                work,
            }
        };
        match marker.kind {
            MarkerKind::Mark => write(event(), time, stream, part),
            MarkerKind::Start => {
                self.started.insert(marker.key, event());
                self.overflowed += u64::from(
                    self.started.len() > MAX_STARTED && self.started.pop_first().is_some(),
                );
            }
            MarkerKind::End => self
                .started
                .remove(&marker.key)
                .into_iter()
                .for_each(|it| write(it, time, stream, part)),
            MarkerKind::Push => {
                let event = event();
                self.overflowed += u64::from(
                    !self
                        .threads
                        .entry(thread)
                        .or_default()
                        .push(marker.key, event, part),
                );
            }
            MarkerKind::Pop | MarkerKind::Leave => {
                let ranges = self.threads.entry(thread).or_default();
                let left = ranges.open.last().map(|it| it.instance.clone());
                let is_open = ranges.pop(marker.key, time, stream, part);
                if let Some(now) = ranges.history.back_mut().filter(|it| it.1.is_none()) {
                    now.1 = left.filter(|_| marker.kind == MarkerKind::Leave);
                }
                // A forked child pops PyTorch's ranges of its parent.
                self.unbalanced += u64::from(!is_open && domain_key(marker.key) != TORCH_KEY);
                // A key that belongs to one range alone may also be popped by another thread.
                let has_key = |ranges: &&mut ThreadRanges| {
                    ranges.open.iter().any(|open| open.key == marker.key)
                };
                if !is_open
                    && marker.key != domain_key(marker.key)
                    && let Some(owner) = self.threads.values_mut().find(has_key)
                {
                    owner.pop(marker.key, time, stream, part);
                }
            }
            MarkerKind::Forward => {
                let [newer, older] = &mut self.forwards;
                if newer.len() == MAX_FORWARDS {
                    *older = std::mem::take(newer);
                }
                let innermost = self.threads.get(&thread).and_then(|it| it.open.last());
                newer.extend(innermost.map(|it| (marker.key, it.instance.clone())));
            }
            MarkerKind::Backward => {
                let forward = self.forwards.iter().find_map(|it| it.get(&marker.key));
                if let Some((ranges, forward)) = self.threads.get_mut(&thread).zip(forward) {
                    ranges.tie(forward.clone(), time, part);
                }
            }
        }
    }

    pub fn open_at(&self, thread: ThreadId, time: u64) -> Option<Rc<Instance>> {
        let history = &self.threads.get(&thread)?.history;
        history
            .get(
                history
                    .partition_point(|(since, _)| *since <= time)
                    .checked_sub(1)?,
            )?
            .1
            .clone()
    }

    /// Forgets the threads whose ranges ended long ago.
    pub fn forget_idle(&mut self) {
        let is_recent = |it: &ThreadRanges| {
            it.history
                .back()
                .is_some_and(|(time, _)| time + HISTORY_NS > self.last_time)
        };
        self.threads
            .retain(|_, it| !it.open.is_empty() || is_recent(it));
    }

    /// Ends the ranges that are still open.
    pub fn finish(&mut self, time: u64, stream: &mut GpuStream, part: &mut PartWriter) {
        for ranges in self.threads.values_mut() {
            while let Some(key) = ranges.open.last().map(|it| it.key) {
                // A module's end is told only with the next operator.
                let last = ranges
                    .history
                    .back()
                    .filter(|_| domain_key(key) == TORCH_KEY);
                ranges.pop(key, last.map_or(time, |it| it.0), stream, part);
            }
        }
        std::mem::take(&mut self.started)
            .into_values()
            .for_each(|it| write(it, time, stream, part));
    }
}

impl ThreadRanges {
    /// Says whether it is kept.
    fn push(&mut self, key: u64, mut event: GpuEvent, part: &mut PartWriter) -> bool {
        if self.open.len() == MAX_DEPTH {
            self.excess += 1;
            return false;
        }
        event.origin.range = self.open.last().map(|it| it.instance.path);
        let instance = self.inside(self.open.len(), event.name, None, part);
        self.open.push(Open {
            key,
            event,
            instance,
            forward: None,
        });
        self.note(event.start.0);
        true
    }

    /// Makes the innermost range the backward operator of `forward`.
    fn tie(&mut self, forward: Rc<Instance>, time: u64, part: &mut PartWriter) {
        let Some(Open { key, mut event, .. }) = self.open.pop() else {
            return;
        };
        let instance = self.inside(self.open.len(), event.name, Some(&forward), part);
        event.origin.range = Some(forward.path);
        self.open.push(Open {
            key,
            event,
            instance,
            forward: Some(forward),
        });
        self.note(time);
    }

    /// An instance inside the first `depth` of the open ranges.
    fn inside(
        &self,
        depth: usize,
        name: NameId,
        forward: Option<&Rc<Instance>>,
        part: &mut PartWriter,
    ) -> Rc<Instance> {
        let parent = self.open[..depth].last().map(|it| it.instance.clone());
        let mut names = Vec::from_iter(
            std::iter::successors(forward, |it| it.parent.as_ref()).map(|it| it.name),
        );
        names.extend(forward.map(|_| part.name(Category::Symbol, RangePath::BACKWARD)));
        let outer = names
            .into_iter()
            .rev()
            .fold(parent.as_ref().map(|it| it.path), |parent, name| {
                Some(part.range(RangePath { parent, name }))
            });
        Rc::new(Instance {
            parent,
            path: part.range(RangePath {
                parent: outer,
                name,
            }),
            name,
        })
    }

    /// Says whether there was a range.
    fn pop(&mut self, key: u64, time: u64, stream: &mut GpuStream, part: &mut PartWriter) -> bool {
        if let Some(excess) = self.excess.checked_sub(1) {
            self.excess = excess;
            return true;
        }
        let Some(index) = self.open.iter().rposition(|it| it.key == key) else {
            return false;
        };
        let mut event = self.open.remove(index).event;
        let (outer, inner) = self.open.split_at_mut(index);
        let is_of_domain = |open: &Open| domain_key(open.key) == domain_key(key);
        if let Work::Range(range) = &mut event.work
            && inner.iter().any(is_of_domain)
        {
            // It ends before ranges that began inside it, so it stands outside their nesting.
            range.domain = None;
        } else if let Some(parent) = outer.iter_mut().rfind(|open| is_of_domain(open))
            && let Work::Range(parent) = &mut parent.event.work
        {
            parent.inner_ns.0 += time.saturating_sub(event.start.0);
        }
        write(event, time, stream, part);
        // Ranges of other domains go on without it.
        for depth in index..self.open.len() {
            let Open { event, forward, .. } = &self.open[depth];
            self.open[depth].instance = self.inside(depth, event.name, forward.as_ref(), part);
        }
        self.note(time);
        true
    }

    fn note(&mut self, time: u64) {
        self.history
            .push_back((time, self.open.last().map(|it| it.instance.clone())));
        while self
            .history
            .get(1)
            .is_some_and(|(next, _)| next + HISTORY_NS < time)
        {
            self.history.pop_front();
        }
    }
}

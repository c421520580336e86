//! Ties device work to the call that started it, and to that call's ranges and stack. They can
//! arrive in any order.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use kymo_abi::gpu::SHARED_STACK;
use kymo_store::{GpuEvent, GpuStream, GraphNode, Nanos, PartWriter, RangeId, Stack, ThreadId};

use crate::collectives::{Collectives, Launched};
use crate::markers::Instance;
use crate::projections::Projections;

/// Far more than a device's queues hold, so the oldest call is no longer needed.
const MAX_CALLS: usize = 1 << 17;
const MAX_WAITING: usize = 1 << 17;
const MAX_NODES: usize = 1 << 20;
/// How many flushes work waits for a call that has not returned.
const MAX_AGE: u32 = 50;

struct Call {
    thread: Option<ThreadId>,
    start: u64,
    range: Option<Rc<Instance>>,
}

/// The stack of a launch or of a capture. It is unwound elsewhere, which takes a moment.
#[derive(Clone, Copy, PartialEq)]
pub enum Unwound {
    Awaited,
    Known(Option<Stack>),
    /// That with this id.
    Shared(u64),
}

/// A signature's number, and the values.
pub type Values = Option<(u32, Vec<u64>)>;

struct Waiting {
    event: GpuEvent,
    counts: Values,
    age: u32,
}

#[derive(Default)]
pub struct Launches {
    calls: BTreeMap<u64, Call>,
    /// By id: the node that was first made, and the ranges in which that was.
    nodes: BTreeMap<u64, (u64, Option<RangeId>)>,
    /// By correlation id, by node, and by the id of a shared one.
    stacks: [BTreeMap<u64, Unwound>; 3],
    /// Nodes whose stacks may still be shared ones.
    new_nodes: Vec<u64>,
    waiting: VecDeque<Waiting>,
    projections: Projections,
    /// Work whose call was never seen.
    pub unlinked: u64,
    /// Work that seemed to start before its call, as the device's clock is only estimated.
    pub shifted: u64,
    pub largest_shift: u64,
}

fn insert_bounded<V>(map: &mut BTreeMap<u64, V>, key: u64, value: V, most: usize) {
    map.insert(key, value);
    if map.len() > most {
        map.pop_first();
    }
}

impl Launches {
    /// Of two calls with one id, the outer counts.
    pub fn add_call(&mut self, event: &GpuEvent, range: Option<Rc<Instance>>) {
        if self
            .calls
            .get(&event.correlation)
            .is_none_or(|known| event.start.0 < known.start)
        {
            let call = Call {
                thread: event.origin.thread,
                start: event.start.0,
                range,
            };
            insert_bounded(&mut self.calls, event.correlation, call, MAX_CALLS);
        }
    }

    pub fn add_node(&mut self, id: u64, copy_of: u64, range: Option<RangeId>) {
        let source = self.nodes.get(&copy_of).copied().unwrap_or((id, range));
        insert_bounded(&mut self.nodes, id, source, MAX_NODES);
    }

    /// `key` is a correlation id, a node's if it is larger than any of those, or a shared stack's.
    pub fn set_stack(&mut self, key: u64, stack: Unwound) {
        let (index, most) = match key {
            SHARED_STACK.. => (2, MAX_CALLS),
            0x1_0000_0000.. => {
                self.new_nodes.push(key);
                (1, MAX_NODES)
            }
            _ => (0, MAX_CALLS),
        };
        insert_bounded(&mut self.stacks[index], key, stack, most);
    }

    /// A graph is replayed long after the shared stacks of its capture are forgotten.
    fn keep_stacks_of_nodes(&mut self) {
        let [_, by_node, shared] = &mut self.stacks;
        self.new_nodes.retain(|node| {
            let Some(Unwound::Shared(id)) = by_node.get(node) else {
                return false;
            };
            let stack = shared.get(id).copied().unwrap_or(Unwound::Known(None));
            stack == Unwound::Awaited || by_node.insert(*node, stack).is_none()
        });
    }

    /// Takes work, and writes what is ready.
    pub fn add(
        &mut self,
        event: GpuEvent,
        counts: Values,
        stream: &mut GpuStream,
        collectives: &mut Collectives,
        part: &mut PartWriter,
    ) {
        self.waiting.push_back(Waiting {
            event,
            counts,
            age: 0,
        });
        self.release(
            |_, waiting| waiting > MAX_WAITING,
            stream,
            collectives,
            part,
        );
    }

    /// Writes what has found its call or waited long enough, or with `all` everything.
    pub fn flush(
        &mut self,
        all: bool,
        stream: &mut GpuStream,
        collectives: &mut Collectives,
        part: &mut PartWriter,
    ) {
        self.waiting.iter_mut().for_each(|it| it.age += 1);
        self.keep_stacks_of_nodes();
        self.release(|age, _| all || age > MAX_AGE, stream, collectives, part);
        if all {
            self.projections
                .finish()
                .for_each(|ended| ended.write(stream, part));
        }
    }

    /// Work leaves in the order in which it came. It is recorded if its call is.
    fn release(
        &mut self,
        is_due: impl Fn(u32, usize) -> bool,
        stream: &mut GpuStream,
        collectives: &mut Collectives,
        part: &mut PartWriter,
    ) {
        while let Some(&Waiting { mut event, age, .. }) = self.waiting.front() {
            let call = self.calls.get(&event.correlation);
            let is_recorded = part
                .gate()
                .admits(Nanos(call.map_or(event.start.0, |call| call.start)));
            let source = event
                .origin
                .node
                .and_then(|node| self.nodes.get(&node.id))
                .copied();
            let [by_call, by_node, shared] = &self.stacks;
            let stack = source
                .and_then(|(first, _)| by_node.get(&first))
                .or(by_call.get(&event.correlation))
                .and_then(|it| {
                    if let Unwound::Shared(id) = it {
                        shared.get(id)
                    } else {
                        Some(it)
                    }
                });
            // Only what runs on a stream must have a call. One between windows may have none, and
            // so may one that knows its thread, as ROCm's can be launched without HIP.
            let needs_call =
                event.stream().is_some() && is_recorded && event.origin.thread.is_none();
            let is_ready =
                (call.is_some() || !needs_call && age > 1) && stack != Some(&Unwound::Awaited);
            if !is_ready && !is_due(age, self.waiting.len()) {
                break;
            }
            let counts = self.waiting.pop_front().and_then(|it| it.counts);
            if !is_recorded {
                continue;
            }
            let (origin, range) = (&mut event.origin, call.and_then(|call| call.range.as_ref()));
            (origin.thread, origin.range) = (
                call.and_then(|call| call.thread).or(origin.thread),
                range.map(|it| it.path),
            );
            origin.node = origin.node.map(|node| GraphNode {
                range: source.and_then(|it| it.1),
                ..node
            });
            origin.stack = if let Some(Unwound::Known(stack)) = stack {
                *stack
            } else {
                None
            };
            self.unlinked += u64::from(needs_call && call.is_none());
            if let shift @ 1.. = call.map_or(0, |call| call.start.saturating_sub(event.start.0)) {
                (event.start.0, event.end.0) = (event.start.0 + shift, event.end.0 + shift);
                (self.shifted, self.largest_shift) =
                    (self.shifted + 1, self.largest_shift.max(shift));
            }
            stream.push_with(
                &event,
                counts.as_ref().map(|(id, values)| (*id, &values[..])),
                part,
            );
            let launched = match source {
                Some((node, _)) => Some(Launched::AsNode(node)),
                None => call.and_then(|call| {
                    Some(Launched::Directly {
                        thread: call.thread?,
                        time: call.start,
                    })
                }),
            };
            collectives.add_work(&event, launched, part);
            self.projections
                .add(&event, range)
                .into_iter()
                .for_each(|ended| ended.write(stream, part));
        }
    }
}

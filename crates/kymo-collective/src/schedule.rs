//! The algorithms of the collectives, written as the list of steps that each rank (participant)
//! takes. A transport only has to know how to copy, to signal and to wait.
//!
//! Two rules keep the buffers safe. A rank writes to a peer only once the peer has signalled that
//! it has entered the operation. A rank leaves only once all its writers have signalled that they
//! are done. Signals carry nothing: those from one rank to another just count up.

use std::ops::Range;

use crate::operation::{Collective, Operation, Tier};
use crate::rings::rings;

/// Pieces begin at multiples of this, so that no two ranks write to one cache line.
const PIECE_ALIGNMENT: u64 = 64;

/// A byte offset in one of a rank's own two buffers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Input(u64),
    Output(u64),
}

impl Origin {
    fn advanced(self, bytes: u64) -> Self {
        match self {
            Self::Input(offset) => Self::Input(offset + bytes),
            Self::Output(offset) => Self::Output(offset + bytes),
        }
    }
}

/// A copy from a rank's own buffers into an output buffer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transfer {
    pub from: Origin,
    /// The rank that receives the data, which may be the sender itself.
    pub peer: u32,
    /// The offset in the peer's output buffer.
    pub to: u64,
    pub bytes: u64,
}

/// One thing that a rank does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// A copy by the rank's own cores.
    Store(Transfer),
    /// A copy by a copy engine.
    Put(Transfer),
    /// Tells this peer that all earlier steps are done.
    Signal(u32),
    /// Waits for this peer's next signal.
    Await(u32),
    /// Writes data to every other rank's scratch buffer, with flags that show its arrival.
    Publish { from: Origin, bytes: u64 },
    /// Copies published data from the rank's scratch buffer to its output, as the flags appear.
    Collect { bytes: u64 },
}

/// One of the workers within a rank, such as a GPU's thread blocks. A lane signals only to the lane
/// of the same index in other ranks.
#[derive(Clone, Copy)]
pub struct Lane {
    pub index: u32,
    pub count: u32,
}

/// The steps of a rank that has a single worker.
pub fn steps(operation: Operation, rank: u32, ranks: u32) -> Vec<Step> {
    lane_steps(operation, rank, ranks, Lane { index: 0, count: 1 })
}

/// The steps of one lane of a rank. Only [`Tier::Ring`] can have several lanes, among which its
/// stripes are dealt out.
pub fn lane_steps(operation: Operation, rank: u32, ranks: u32, lane: Lane) -> Vec<Step> {
    let mut schedule = ScheduleBuilder {
        operation,
        rank,
        ranks,
        lane,
        steps: Vec::new(),
    };
    match (operation.collective, operation.plan.tier) {
        (Collective::AllGather, _) => schedule.allgather(),
        (Collective::Broadcast, Tier::Ll) => schedule.low_latency_broadcast(),
        (Collective::Broadcast, Tier::Direct | Tier::Flat) => schedule.flat_broadcast(),
        (Collective::Broadcast, Tier::Scatter) => schedule.scatter_broadcast(),
        (Collective::Broadcast, Tier::Ring) => schedule.ring_broadcast(),
    }
    schedule.steps
}

/// The `index`th of `count` nearly equal pieces of a range. The last has what is left over.
fn piece(whole: &Range<u64>, index: u32, count: u32) -> Range<u64> {
    let mut length = (whole.end - whole.start) / u64::from(count);
    if length >= PIECE_ALIGNMENT {
        length -= length % PIECE_ALIGNMENT;
    }
    let start = whole.start + length * u64::from(index);
    let end = if index + 1 == count {
        whole.end
    } else {
        start + length
    };
    start..end
}

/// Where a rank stands in one ring, which starts at the root.
#[derive(Clone, Copy, PartialEq)]
struct RingPosition {
    hops_from_root: u32,
    /// The rank that this one receives from. The root has none.
    previous: Option<u32>,
    /// The rank that this one sends to. The last has none.
    next: Option<u32>,
}

impl RingPosition {
    fn new(mut ring: Vec<u32>, root: u32, rank: u32) -> Self {
        let index_of =
            |ring: &[u32], rank| ring.iter().position(|member| *member == rank).unwrap_or(0);
        let start = index_of(&ring, root);
        ring.rotate_left(start);
        let hops = index_of(&ring, rank);
        Self {
            hops_from_root: hops as u32,
            previous: ring[..hops].last().copied(),
            next: ring.get(hops + 1).copied(),
        }
    }
}

/// The share of a broadcast's data that goes around one ring.
struct Stripe {
    range: Range<u64>,
    position: RingPosition,
}

/// Collects the steps of one lane of one rank.
struct ScheduleBuilder {
    operation: Operation,
    rank: u32,
    ranks: u32,
    lane: Lane,
    steps: Vec<Step>,
}

impl ScheduleBuilder {
    /// The root publishes the data, and all others collect it.
    fn low_latency_broadcast(&mut self) {
        let bytes = self.operation.bytes;
        let step = if self.is_root() {
            Step::Publish {
                from: self.broadcast_origin(0),
                bytes,
            }
        } else {
            Step::Collect { bytes }
        };
        self.steps.push(step);
        self.fill_roots_output();
    }

    /// The root sends all the data to each peer.
    fn flat_broadcast(&mut self) {
        let root = self.operation.root;
        if !self.is_root() {
            self.steps.extend([Step::Signal(root), Step::Await(root)]);
            return;
        }
        for peer in self.peers() {
            self.steps.push(Step::Await(peer));
            self.send(peer, 0..self.operation.bytes);
        }
        self.fill_roots_output();
    }

    /// The root sends each peer its slice, and then every rank sends its own slice to the others.
    fn scatter_broadcast(&mut self) {
        let whole = 0..self.operation.bytes;
        if self.is_root() {
            for peer in self.peers() {
                self.steps.push(Step::Await(peer));
                self.send(peer, piece(&whole, peer, self.ranks));
            }
        } else {
            self.signal_all();
            // The root's signal says that the slice is here, and the others' that they have
            // entered.
            self.await_all();
        }
        for peer in self.peers() {
            if peer != self.operation.root {
                self.send(peer, piece(&whole, self.rank, self.ranks));
            }
        }
        self.fill_roots_output();
        if !self.is_root() {
            self.await_all();
        }
    }

    /// Each stripe goes around one of the rings, as a pipeline of chunks.
    fn ring_broadcast(&mut self) {
        let Operation {
            root, bytes, plan, ..
        } = self.operation;
        let mut positions = Vec::new();
        for ring in rings(self.ranks) {
            positions.push(RingPosition::new(ring, root, self.rank));
        }
        let mut stripes = Vec::new();
        for block in (self.lane.index..plan.blocks).step_by(self.lane.count as usize) {
            stripes.push(Stripe {
                range: piece(&(0..bytes), block, plan.blocks),
                position: positions[block as usize % positions.len()],
            });
        }

        // A rank's next in one ring is its previous in another, and "entered" and "sent" share one
        // count. So all signals of entry are exchanged before any chunk is sent.
        positions.retain(|position| stripes.iter().any(|stripe| stripe.position == *position));
        for position in &positions {
            self.steps.extend(position.previous.map(Step::Signal));
        }
        for position in &positions {
            self.steps.extend(position.next.map(Step::Await));
        }

        // Chunk c reaches the rank that is h hops from the root in round c + h.
        for round in 0..plan.chunks + self.ranks - 1 {
            for stripe in &stripes {
                if let Some(chunk) = round.checked_sub(stripe.position.hops_from_root)
                    && chunk < plan.chunks
                {
                    self.pass_on(piece(&stripe.range, chunk, plan.chunks), stripe.position);
                }
            }
        }
        self.fill_roots_output();
    }

    /// Waits for a chunk from the previous rank in a ring, and sends it to the next.
    fn pass_on(&mut self, chunk: Range<u64>, position: RingPosition) {
        if chunk.is_empty() {
            return;
        }
        if let Some(previous) = position.previous {
            self.steps.push(Step::Await(previous));
        }
        if let Some(next) = position.next {
            self.send(next, chunk);
        }
    }

    /// Each rank writes its input to its own place in every rank's output.
    fn allgather(&mut self) {
        let start = u64::from(self.rank) * self.operation.bytes;
        let own_place = start..start + self.operation.bytes;
        let from = if self.operation.is_in_place {
            Origin::Output(start)
        } else {
            Origin::Input(0)
        };
        self.signal_all();
        if !self.operation.is_in_place {
            self.transfer(from, self.rank, own_place.clone());
        }
        for peer in self.peers() {
            self.steps.push(Step::Await(peer));
            self.transfer(from, peer, own_place.clone());
            self.steps.push(Step::Signal(peer));
        }
        self.await_all();
    }

    fn is_root(&self) -> bool {
        self.rank == self.operation.root
    }

    /// The other ranks, from the next one on, so that the ranks do not all begin with the same.
    fn peers(&self) -> impl Iterator<Item = u32> + use<> {
        let Self { rank, ranks, .. } = *self;
        (1..ranks).map(move |distance| (rank + distance) % ranks)
    }

    fn signal_all(&mut self) {
        self.steps.extend(self.peers().map(Step::Signal));
    }

    fn await_all(&mut self) {
        self.steps.extend(self.peers().map(Step::Await));
    }

    /// Where this rank has the byte at `offset` of a broadcast, once it has that byte at all.
    fn broadcast_origin(&self, offset: u64) -> Origin {
        if self.is_root() && !self.operation.is_in_place {
            Origin::Input(offset)
        } else {
            Origin::Output(offset)
        }
    }

    /// Copies a range of a broadcast to a peer, and then signals to it.
    fn send(&mut self, peer: u32, range: Range<u64>) {
        self.transfer(self.broadcast_origin(range.start), peer, range);
        self.steps.push(Step::Signal(peer));
    }

    /// Out of place, the root needs the broadcast in its own output too. Its lanes share that copy.
    fn fill_roots_output(&mut self) {
        if self.is_root() && !self.operation.is_in_place {
            let share = piece(&(0..self.operation.bytes), self.lane.index, self.lane.count);
            self.transfer(Origin::Input(share.start), self.rank, share);
        }
    }

    /// Fills the range `to` of a peer's output, in copies of at most a segment.
    fn transfer(&mut self, from: Origin, peer: u32, to: Range<u64>) {
        let plan = self.operation.plan;
        let uses_copy_engine = matches!(plan.tier, Tier::Flat | Tier::Scatter)
            && to.end - to.start > plan.max_stored_put;
        for start in to.clone().step_by(plan.segment as usize) {
            let transfer = Transfer {
                from: from.advanced(start - to.start),
                peer,
                to: start,
                bytes: plan.segment.min(to.end - start),
            };
            self.steps.push(if uses_copy_engine {
                Step::Put(transfer)
            } else {
                Step::Store(transfer)
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{MAX_SEGMENT, Policy};

    fn forced(tier: Tier) -> Policy {
        Policy {
            tier: Some(tier),
            ..Policy::default()
        }
    }

    fn broadcast(policy: Policy, bytes: u64, ranks: u32) -> Operation {
        let collective = Collective::Broadcast;
        let plan = policy.plan(collective, bytes, 1, ranks);
        Operation {
            collective,
            bytes,
            root: 0,
            is_in_place: true,
            plan,
        }
    }

    fn input_of(rank: u32, bytes: u64) -> Vec<u32> {
        (0..bytes as u32)
            .map(|offset| 1 + rank + 100 * offset)
            .collect()
    }

    /// A stand-in for a transport: lets each rank run until it must wait, and returns the outputs.
    /// Panics at a deadlock, at a write to a rank outside the operation, and at a spare signal.
    fn simulate(operation: Operation, ranks: u32) -> Vec<Vec<u32>> {
        let count = ranks as usize;
        let lists: Vec<_> = (0..ranks)
            .map(|rank| steps(operation, rank, ranks))
            .collect();
        let mut outputs = vec![vec![0; operation.output_bytes(ranks) as usize]; count];
        if operation.is_in_place {
            for (place, rank) in operation.contributors(ranks).enumerate() {
                let input = input_of(rank, operation.bytes);
                outputs[rank as usize][place * input.len()..][..input.len()]
                    .copy_from_slice(&input);
            }
        }
        let mut next = vec![0; count];
        let mut pending_signals = vec![vec![0; count]; count];
        let mut has_moved = true;
        while std::mem::take(&mut has_moved) {
            for rank in 0..count {
                while let Some(step) = lists[rank].get(next[rank]) {
                    match *step {
                        Step::Signal(peer) => pending_signals[peer as usize][rank] += 1,
                        Step::Await(peer) if pending_signals[rank][peer as usize] == 0 => break,
                        Step::Await(peer) => pending_signals[rank][peer as usize] -= 1,
                        Step::Store(copy) | Step::Put(copy) => {
                            let peer = copy.peer as usize;
                            assert!(peer == rank || (1..lists[peer].len()).contains(&next[peer]));
                            let source = match copy.from {
                                Origin::Input(at) => {
                                    input_of(rank as u32, operation.bytes).split_off(at as usize)
                                }
                                Origin::Output(at) => outputs[rank][at as usize..].to_vec(),
                            };
                            let length = copy.bytes as usize;
                            outputs[peer][copy.to as usize..][..length]
                                .copy_from_slice(&source[..length]);
                        }
                        Step::Publish { .. } | Step::Collect { .. } => unreachable!(),
                    }
                    next[rank] += 1;
                    has_moved = true;
                }
            }
        }
        assert_eq!(
            next,
            Vec::from_iter(lists.iter().map(Vec::len)),
            "a deadlock"
        );
        assert_eq!(pending_signals, vec![vec![0; count]; count]);
        outputs
    }

    fn assert_delivers(collective: Collective, tier: Tier) {
        const BYTES: u64 = 301;
        let policy = Policy {
            ring_blocks: Some(4),
            ring_chunks: Some(3),
            segment: Some(100),
            ..forced(tier)
        };
        for ranks in 1..=6 {
            for is_in_place in [false, true] {
                let plan = policy.plan(collective, BYTES, 1, ranks);
                let operation = Operation {
                    collective,
                    bytes: BYTES,
                    root: ranks / 2,
                    is_in_place,
                    plan,
                };
                let expected: Vec<_> = operation
                    .contributors(ranks)
                    .flat_map(|rank| input_of(rank, BYTES))
                    .collect();
                assert_eq!(simulate(operation, ranks), vec![expected; ranks as usize]);
            }
        }
    }

    #[test]
    fn a_flat_broadcast_reaches_every_rank() {
        assert_delivers(Collective::Broadcast, Tier::Flat);
    }

    #[test]
    fn a_scattered_broadcast_reaches_every_rank() {
        assert_delivers(Collective::Broadcast, Tier::Scatter);
    }

    #[test]
    fn a_ring_broadcast_reaches_every_rank() {
        assert_delivers(Collective::Broadcast, Tier::Ring);
    }

    #[test]
    fn an_allgather_gives_every_rank_all_inputs_in_order() {
        assert_delivers(Collective::AllGather, Tier::Direct);
    }

    #[test]
    fn the_low_latency_tier_has_no_signals() {
        let operation = broadcast(forced(Tier::Ll), 64, 2);
        assert_eq!(
            steps(operation, 0, 2),
            [Step::Publish {
                from: Origin::Output(0),
                bytes: 64
            }]
        );
        assert_eq!(steps(operation, 1, 2), [Step::Collect { bytes: 64 }]);
    }

    #[test]
    fn pieces_start_at_cache_lines_unless_they_are_shorter() {
        assert_eq!(
            [0, 1, 2].map(|index| piece(&(0..1000), index, 3)),
            [0..320, 320..640, 640..1000]
        );
        assert_eq!(
            [0, 1, 2].map(|index| piece(&(0..10), index, 3)),
            [0..3, 3..6, 6..10]
        );
    }

    #[test]
    fn past_four_gibibytes_a_put_is_cut_into_segments_with_the_signal_last() {
        let bytes = (5 << 30) + 1;
        let mut expected = vec![Step::Await(1)];
        for segment in 0..41 {
            let to = segment * MAX_SEGMENT;
            let length = if segment < 40 { MAX_SEGMENT } else { 1 };
            expected.push(Step::Put(Transfer {
                from: Origin::Output(to),
                peer: 1,
                to,
                bytes: length,
            }));
        }
        expected.push(Step::Signal(1));
        assert_eq!(
            steps(broadcast(forced(Tier::Flat), bytes, 2), 0, 2),
            expected
        );
    }

    #[test]
    fn a_short_put_is_stored() {
        let is_stored = |global_threshold, bytes| {
            let policy = Policy {
                global_threshold,
                ..forced(Tier::Flat)
            };
            matches!(steps(broadcast(policy, bytes, 2), 0, 2)[1], Step::Store(_))
        };
        assert!(is_stored(None, 128) && !is_stored(None, 129));
        assert!(is_stored(Some(4096), 4096) && !is_stored(Some(0), 1));
    }
}

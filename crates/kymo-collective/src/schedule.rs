//! The algorithms, as the steps that each rank takes.
//!
//! A rank writes to a peer only once that has signalled that it has entered the operation, and leaves
//! only once all its writers have signalled that they are done. One rank's signals to another count up.

use std::ops::Range;

use crate::rings::rings;
use crate::{Collective, Operation, Plan, Tier};

/// Pieces begin at multiples of this, so that no two ranks write one cache line.
const ALIGNMENT: u64 = 64;

/// A place in a rank's own buffers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Input(u64),
    Output(u64),
}

/// Data always goes to the output buffer of the rank `peer`, which may be the rank itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transfer {
    pub from: Source,
    pub peer: u32,
    pub to: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// A copy by the rank's own cores.
    Store(Transfer),
    /// One by a copy engine, of at most a segment.
    Put(Transfer),
    /// Tells this rank that all earlier steps are done.
    Signal(u32),
    /// Waits for this rank's next signal.
    Await(u32),
    /// Writes this many bytes to every other rank's scratch buffer, with flags.
    Publish(Source, u64),
    /// Copies them from the rank's own to its output, as the flags appear.
    Collect(u64),
}

/// The `index`th of `count` pieces. The last has what is left over.
fn piece(whole: &Range<u64>, index: u32, count: u32) -> Range<u64> {
    let even = (whole.end - whole.start) / u64::from(count);
    let length = if even >= ALIGNMENT {
        even / ALIGNMENT * ALIGNMENT
    } else {
        even
    };
    let start = whole.start + length * u64::from(index);
    start..if index + 1 == count {
        whole.end
    } else {
        start + length
    }
}

struct Schedule {
    operation: Operation,
    rank: u32,
    ranks: u32,
    /// Which of how many workers in the rank takes the steps.
    lane: [u32; 2],
    steps: Vec<Step>,
}

/// Those of one rank.
pub fn steps(operation: Operation, rank: u32, ranks: u32) -> Vec<Step> {
    lane_steps(operation, rank, ranks, [0, 1])
}

/// Those of one of several workers, among which a rank deals out the stripes of [`Tier::Ring`].
/// Each signals only to its own like in other ranks. The other tiers have just one lane.
pub fn lane_steps(operation: Operation, rank: u32, ranks: u32, lane: [u32; 2]) -> Vec<Step> {
    let mut it = Schedule {
        operation,
        rank,
        ranks,
        lane,
        steps: Vec::new(),
    };
    match (operation.collective, operation.plan.tier) {
        (Collective::AllGather, _) => it.gather(),
        (_, Tier::Ll) => it.publish(),
        (_, Tier::Direct | Tier::Flat) => it.flat(),
        (_, Tier::Scatter) => it.scatter(),
        (_, Tier::Ring) => it.ring(),
    }
    it.steps
}

impl Schedule {
    fn is_root(&self) -> bool {
        self.rank == self.operation.root
    }

    /// From the next one on, so that the ranks do not all begin with the same.
    fn others(&self) -> impl Iterator<Item = u32> + Clone + use<> {
        let (rank, ranks) = (self.rank, self.ranks);
        (1..ranks).map(move |distance| (rank + distance) % ranks)
    }

    fn transfer(&mut self, from: impl Fn(u64) -> Source, peer: u32, to: Range<u64>) {
        let Plan {
            tier,
            segment,
            stored_put,
            ..
        } = self.operation.plan;
        let is_put = matches!(tier, Tier::Flat | Tier::Scatter) && to.end - to.start > stored_put;
        self.steps
            .extend(to.clone().step_by(segment as usize).map(|start| {
                let it = Transfer {
                    from: from(start),
                    peer,
                    to: start,
                    bytes: segment.min(to.end - start),
                };
                if is_put {
                    Step::Put(it)
                } else {
                    Step::Store(it)
                }
            }));
    }

    /// Where this rank has a byte of a broadcast, once it has it.
    fn held(&self) -> fn(u64) -> Source {
        if self.is_root() && !self.operation.is_in_place {
            Source::Input
        } else {
            Source::Output
        }
    }

    fn send(&mut self, peer: u32, range: Range<u64>) {
        self.transfer(self.held(), peer, range);
        self.steps.push(Step::Signal(peer));
    }

    fn fill_own_output(&mut self) {
        if self.is_root() && !self.operation.is_in_place {
            let [lane, lanes] = self.lane;
            self.transfer(
                Source::Input,
                self.rank,
                piece(&(0..self.operation.bytes), lane, lanes),
            );
        }
    }

    fn publish(&mut self) {
        let bytes = self.operation.bytes;
        self.steps.push(if self.is_root() {
            Step::Publish(self.held()(0), bytes)
        } else {
            Step::Collect(bytes)
        });
        self.fill_own_output();
    }

    fn flat(&mut self) {
        let Operation { root, bytes, .. } = self.operation;
        if !self.is_root() {
            return self.steps.extend([Step::Signal(root), Step::Await(root)]);
        }
        for peer in self.others() {
            self.steps.push(Step::Await(peer));
            self.send(peer, 0..bytes);
        }
        self.fill_own_output();
    }

    fn scatter(&mut self) {
        let (root, whole, ranks) = (self.operation.root, 0..self.operation.bytes, self.ranks);
        let receivers = self.others().filter(|it| *it != root);
        if self.is_root() {
            for peer in receivers.clone() {
                self.steps.push(Step::Await(peer));
                self.send(peer, piece(&whole, peer, ranks));
            }
        } else {
            self.steps.extend(self.others().map(Step::Signal));
            self.steps.extend(self.others().map(Step::Await));
        }
        receivers.for_each(|peer| self.send(peer, piece(&whole, self.rank, ranks)));
        self.fill_own_output();
        if !self.is_root() {
            self.steps.extend(self.others().map(Step::Await));
        }
    }

    fn ring(&mut self) {
        let (
            Operation {
                root, bytes, plan, ..
            },
            last,
        ) = (self.operation, self.ranks as usize - 1);
        let place = |mut ring: Vec<u32>| {
            let position = |ring: &[u32], rank| ring.iter().position(|it| *it == rank).unwrap_or(0);
            let start = position(&ring, root);
            ring.rotate_left(start);
            let hops = position(&ring, self.rank);
            (
                hops as u32,
                (hops > 0).then(|| ring[hops - 1]),
                (hops < last).then(|| ring[hops + 1]),
            )
        };
        let places = Vec::from_iter(rings(self.ranks).into_iter().map(place));
        let blocks = (self.lane[0]..plan.blocks).step_by(self.lane[1] as usize);
        let stripes = Vec::from_iter(blocks.map(|it| (it, places[it as usize % places.len()])));
        let used = places
            .iter()
            .filter(|place| stripes.iter().any(|it| it.1 == **place));
        self.steps
            .extend(used.clone().filter_map(|it| it.1).map(Step::Signal));
        // A rank's next in one ring is its previous in another, and both kinds of signal share a count.
        self.steps
            .extend(used.filter_map(|it| it.2).map(Step::Await));
        for round in 0..plan.chunks + self.ranks - 1 {
            for &(block, (hops, previous, next)) in &stripes {
                let Some(chunk) = round.checked_sub(hops).filter(|it| *it < plan.chunks) else {
                    continue;
                };
                let range = piece(&piece(&(0..bytes), block, plan.blocks), chunk, plan.chunks);
                if !range.is_empty() {
                    self.steps.extend(previous.map(Step::Await));
                    next.into_iter()
                        .for_each(|peer| self.send(peer, range.clone()));
                }
            }
        }
        self.fill_own_output();
    }

    fn gather(&mut self) {
        let Operation {
            bytes, is_in_place, ..
        } = self.operation;
        let own = u64::from(self.rank) * bytes..u64::from(self.rank + 1) * bytes;
        let start = own.start;
        let from = move |at: u64| {
            if is_in_place {
                Source::Output(at)
            } else {
                Source::Input(at - start)
            }
        };
        self.steps.extend(self.others().map(Step::Signal));
        if !is_in_place {
            self.transfer(from, self.rank, own.clone());
        }
        for peer in self.others() {
            self.steps.push(Step::Await(peer));
            self.transfer(from, peer, own.clone());
            self.steps.push(Step::Signal(peer));
        }
        self.steps.extend(self.others().map(Step::Await));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{MAX_SEGMENT, Settings};

    #[test]
    fn past_four_gibibytes_a_put_is_cut_into_segments_with_the_signal_last() {
        let (bytes, collective) = ((5 << 30) + 1, Collective::Broadcast);
        let plan = Settings {
            tier: Some(Tier::Flat),
            ..Settings::default()
        }
        .plan(collective, bytes, 1, 2);
        let all = steps(
            Operation {
                collective,
                bytes,
                root: 0,
                is_in_place: true,
                plan,
            },
            0,
            2,
        );
        let [Step::Await(1), puts @ .., Step::Signal(1)] = &all[..] else {
            panic!("{all:?}")
        };
        let put = |to: u64| {
            Step::Put(Transfer {
                from: Source::Output(to),
                peer: 1,
                to,
                bytes: MAX_SEGMENT.min(bytes - to),
            })
        };
        assert_eq!(
            puts,
            Vec::from_iter((0..41).map(|it| put(it * MAX_SEGMENT)))
        );
    }

    #[test]
    fn a_short_put_is_stored() {
        let is_stored = |global_threshold, bytes| {
            let collective = Collective::Broadcast;
            let plan = Settings {
                tier: Some(Tier::Flat),
                global_threshold,
                ..Settings::default()
            }
            .plan(collective, bytes, 1, 2);
            let operation = Operation {
                collective,
                bytes,
                root: 0,
                is_in_place: true,
                plan,
            };
            matches!(steps(operation, 0, 2)[1], Step::Store(_))
        };
        assert!(is_stored(None, 128) && !is_stored(None, 129));
        assert!(is_stored(Some(4096), 4096) && !is_stored(Some(0), 1));
    }
}

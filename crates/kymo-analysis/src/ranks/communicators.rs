//! Matches the calls of GPU communication libraries between the ranks of each communicator.
//!
//! A summary keeps only which sequence numbers each rank has called, and a checksum of their
//! arguments. That is enough to count matches and to notice disagreement, in flat memory.

use std::collections::BTreeMap;
use std::ops::Range;

use kymo_store::{
    Collective, CollectiveEvent, Communicator, CommunicatorHandle, Operation, ProcessId, Run,
    Series, Stage, fingerprint,
};
use serde::{Deserialize, Serialize};

use crate::Summary;

/// Some calls, and the sum of their messages' sizes.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Traffic {
    pub calls: u64,
    pub bytes: u64,
}

impl Traffic {
    fn add(&mut self, more: Self) {
        self.calls += more.calls;
        self.bytes = self.bytes.saturating_add(more.bytes);
    }
}

/// One rank's calls in one series.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Calls {
    traffic: Traffic,
    /// Their sequence numbers, in order. There is one range for each recording window.
    sequences: Vec<Range<u64>>,
    /// A sum over the calls of what must be equal on all sides.
    checksum: u64,
    /// The highest sequence number whose kernel has ended.
    last_finished: u64,
}

impl Calls {
    fn add(&mut self, call: &Collective) {
        self.traffic.add(Traffic {
            calls: 1,
            bytes: call.bytes,
        });
        let Collective {
            sequence,
            operation,
            bytes,
            peer,
            ..
        } = *call;
        if sequence == 0 {
            return;
        }
        let next = sequence.saturating_add(1);
        match self.sequences.last_mut() {
            Some(last) if last.end == sequence => last.end = next,
            Some(last) if last.end > sequence => return,
            _ => self.sequences.push(sequence..next),
        }
        let root = peer.map_or(u64::MAX, u64::from);
        let shared = match operation {
            Operation::Send | Operation::Receive => fingerprint(&[sequence, bytes]),
            Operation::AllToAllV => fingerprint(&[sequence, operation as u64]),
            _ => fingerprint(&[sequence, operation as u64, bytes, root]),
        };
        self.checksum = self.checksum.wrapping_add(shared);
    }
}

/// What one rank has done on one communicator.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Usage {
    series: BTreeMap<Series, Calls>,
    operations: BTreeMap<Operation, Traffic>,
    kernels: u64,
    kernel_ns: u64,
    /// The calls of a group repeat their kernel, which counts once.
    last_kernel_start: Option<u64>,
}

impl Usage {
    pub(crate) fn add(&mut self, event: &CollectiveEvent) {
        let call = &event.collective;
        let calls = self.series.entry(call.series()).or_default();
        match event.stage {
            Stage::Called { .. } => {
                calls.add(call);
                let traffic = Traffic {
                    calls: 1,
                    bytes: call.bytes,
                };
                self.operations
                    .entry(call.operation)
                    .or_default()
                    .add(traffic);
            }
            Stage::Ran { .. } => {
                calls.last_finished = calls.last_finished.max(call.sequence);
                if self.last_kernel_start.replace(event.start.0) != Some(event.start.0) {
                    self.kernels += 1;
                    self.kernel_ns = self.kernel_ns.saturating_add(event.end.0 - event.start.0);
                }
            }
        }
    }
}

/// The usage of each rank of each communicator.
pub(crate) type Usages = BTreeMap<(ProcessId, CommunicatorHandle), Usage>;

/// One recorded rank of a communicator.
pub struct Member {
    /// The process that has this rank.
    pub process: ProcessId,
    /// The member's rank in the communicator, if that is known.
    pub rank: Option<u32>,
    /// The sequence number of the last collective that it has called, or zero.
    pub last_called: u64,
    /// The sequence number of its last collective whose kernel has ended, or zero.
    pub last_finished: u64,
    /// How many kernels have carried its calls, with the replays of graphs.
    pub kernels: u64,
    /// The time of those kernels, which includes waiting for the other ranks.
    pub kernel_ns: u64,
}

/// How the calls of several ranks pair up.
#[derive(Clone, Copy, Default)]
pub struct Matches {
    /// The collectives or messages that any side has called.
    pub total: u64,
    /// The operations that every side has called.
    pub matched: u64,
    /// Whether the sides have called the same numbers with different operations, sizes or roots.
    pub is_conflicting: bool,
}

impl Matches {
    /// Compares the sides of one series. `is_whole` says whether they are all that is needed.
    fn of(sides: &[&Calls], is_whole: bool) -> Self {
        // Going through the ranges' ends in order tells how many sides have each number.
        let mut changes = BTreeMap::<u64, isize>::new();
        for range in sides.iter().flat_map(|side| &side.sequences) {
            *changes.entry(range.start).or_default() += 1;
            *changes.entry(range.end).or_default() -= 1;
        }
        let (mut matches, mut from, mut present) = (Self::default(), 0, 0);
        for (number, change) in changes {
            matches.total += if present > 0 { number - from } else { 0 };
            matches.matched += if is_whole && present == sides.len() as isize {
                number - from
            } else {
                0
            };
            (from, present) = (number, present + change);
        }
        // Calls without numbers count too, and match nothing.
        matches.total = sides
            .iter()
            .map(|side| side.traffic.calls)
            .fold(matches.total, u64::max);
        matches.is_conflicting = sides.windows(2).any(|pair| {
            pair[0].sequences == pair[1].sequences && pair[0].checksum != pair[1].checksum
        });
        matches
    }

    fn add(&mut self, more: Self) {
        self.total = self.total.saturating_add(more.total);
        self.matched = self.matched.saturating_add(more.matched);
        self.is_conflicting |= more.is_conflicting;
    }
}

/// One communicator, over all of its ranks that are in the run.
pub struct MatchedCommunicator {
    /// The id that its ranks share.
    pub id: u64,
    /// How many ranks it has, if that is known. Fewer may have been recorded.
    pub size: Option<u32>,
    /// In order of their ranks.
    pub members: Vec<Member>,
    /// A collective is matched if all recorded ranks have called it.
    pub collectives: Matches,
    /// A message is matched if it has both a send and a receive.
    pub messages: Matches,
    /// The calls of each operation, added up over the ranks.
    pub operations: BTreeMap<Operation, Traffic>,
    /// What has been sent, by the processes of the sender and the receiver.
    sent: Vec<([ProcessId; 2], Traffic)>,
}

/// A member as it is stored.
struct Side<'a> {
    process: ProcessId,
    communicator: Communicator,
    usage: &'a Usage,
}

/// Numbers the ranks of a split communicator as the library does. All of them must be there.
fn number_split(sides: &mut [Side]) {
    if sides.iter().all(|side| side.communicator.split.is_some()) {
        let size = sides.len() as u32;
        sides.sort_by_key(|side| side.communicator.split);
        for (rank, side) in (0..).zip(sides) {
            side.communicator.rank.get_or_insert(rank);
            side.communicator.size.get_or_insert(size);
        }
    }
}

impl MatchedCommunicator {
    fn of(id: u64, sides: &[Side]) -> Self {
        let no_calls = Calls::default();
        let calls = |index: usize, series| sides[index].usage.series.get(&series);
        let size = sides.iter().find_map(|side| side.communicator.size);
        let all = (0..sides.len()).map(|index| calls(index, Series::Collectives));
        let all = Vec::from_iter(all.map(|calls| calls.unwrap_or(&no_calls)));
        let members = sides.iter().zip(&all).map(|(side, calls)| Member {
            process: side.process,
            rank: side.communicator.rank,
            last_called: calls.sequences.last().map_or(0, |range| range.end - 1),
            last_finished: calls.last_finished,
            kernels: side.usage.kernels,
            kernel_ns: side.usage.kernel_ns,
        });
        let mut result = Self {
            id,
            size,
            members: members.collect(),
            collectives: Matches::of(&all, sides.len() > 1 || size == Some(1)),
            messages: Matches::default(),
            operations: BTreeMap::new(),
            sent: Vec::new(),
        };

        let ranks = sides.iter().enumerate();
        let index_of_rank = BTreeMap::from_iter(
            ranks.filter_map(|(index, side)| Some((side.communicator.rank?, index))),
        );
        // The other end of a series of messages: the peer's index, and its calls.
        let other_end = |side: &Side, peer: u32, series: fn(u32) -> Series| {
            let index = *index_of_rank.get(&peer)?;
            Some((index, calls(index, series(side.communicator.rank?))))
        };
        for side in sides {
            for (operation, traffic) in &side.usage.operations {
                result
                    .operations
                    .entry(*operation)
                    .or_default()
                    .add(*traffic);
            }
            for (series, own) in &side.usage.series {
                match *series {
                    Series::SendsTo(peer) => {
                        let end = other_end(side, peer, Series::ReceivesFrom);
                        let receives = end.and_then(|(_, calls)| calls).unwrap_or(&no_calls);
                        result.messages.add(Matches::of(&[own, receives], true));
                        if let Some((index, _)) = end {
                            result
                                .sent
                                .push(([side.process, sides[index].process], own.traffic));
                        }
                    }
                    // Receives are counted with their sends, where there are any.
                    Series::ReceivesFrom(peer) => {
                        if !matches!(other_end(side, peer, Series::SendsTo), Some((_, Some(_)))) {
                            result.messages.add(Matches::of(&[own], false));
                        }
                    }
                    Series::Collectives => {}
                }
            }
        }
        result
    }
}

impl Summary {
    /// The GPU communicators that have been used, those with the most time in kernels first.
    pub fn communicators(&self, run: &Run) -> Vec<MatchedCommunicator> {
        let unused = Usage::default();
        let mut by_id = BTreeMap::<_, Vec<Side>>::new();
        for (process, owner) in (0..).zip(&run.processes) {
            for (handle, &communicator) in &owner.communicators {
                let usage = self
                    .collectives
                    .get(&(ProcessId(process), *handle))
                    .unwrap_or(&unused);
                let side = Side {
                    process: ProcessId(process),
                    communicator,
                    usage,
                };
                by_id
                    .entry((owner.job, communicator.id))
                    .or_default()
                    .push(side);
            }
        }
        let has_all_ranks = run.has_all_ranks();
        let mut all = Vec::new();
        for ((_, id), mut sides) in by_id {
            if sides.iter().all(|side| side.usage.series.is_empty()) {
                continue;
            }
            if has_all_ranks {
                number_split(&mut sides);
            }
            sides.sort_by_key(|side| side.communicator.rank);
            all.push(MatchedCommunicator::of(id, &sides));
        }
        all.sort_by_key(|communicator| {
            std::cmp::Reverse(
                communicator
                    .members
                    .iter()
                    .map(|member| member.kernel_ns)
                    .max(),
            )
        });
        all
    }

    /// The number and the bytes of messages of any library, by the job's ranks of their two ends.
    pub fn messages(&self, run: &Run) -> BTreeMap<[u32; 2], [u64; 2]> {
        let mut all = self.runtimes.messages.clone();
        for (ends, traffic) in self.communicators(run).into_iter().flat_map(|one| one.sent) {
            if let [Some(from), Some(to)] = ends.map(|id| run.processes[id.index()].rank) {
                let sums = all.entry([from, to]).or_default();
                crate::ranks::messages::add(sums, [traffic.calls, traffic.bytes]);
            }
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// AllReduces with these sequence numbers and this size.
    fn calls(sequences: impl IntoIterator<Item = u64>, bytes: u64) -> Calls {
        let (mut calls, operation) = (Calls::default(), Operation::AllReduce);
        for sequence in sequences {
            calls.add(&Collective {
                communicator: 1,
                operation,
                sequence,
                bytes,
                peer: None,
            });
        }
        calls
    }

    fn compare(sides: [Calls; 2]) -> (u64, u64, bool) {
        let matches = Matches::of(&sides.each_ref(), true);
        (matches.total, matches.matched, matches.is_conflicting)
    }

    #[test]
    fn only_the_numbers_that_all_ranks_have_are_matched() {
        assert_eq!(compare([calls(1..=6, 8), calls(1..=6, 8)]), (6, 6, false));
        assert_eq!(compare([calls(1..=6, 8), calls(1..=5, 8)]), (6, 5, false));
        assert_eq!(
            compare([calls([2, 3, 7, 8], 8), calls([3, 4, 8], 8)]),
            (5, 2, false)
        );
        assert_eq!(compare([calls(1..=3, 8), Calls::default()]), (3, 0, false));
        assert_eq!(compare([calls([0, 0], 8), calls([0, 0], 8)]), (2, 0, false));
    }

    #[test]
    fn ranks_that_disagree_on_a_size_conflict() {
        assert_eq!(compare([calls(1..=6, 8), calls(1..=6, 16)]), (6, 6, true));
    }
}

//! Matches the calls of NCCL and RCCL between the ranks of each communicator.
//!
//! Every rank must call a communicator's collectives in the same order, and every send needs a
//! receive. A call that some rank lacks, or makes with other arguments, is how such jobs hang.
//! Calls are compared by their numbers within a *series*: the collectives, or the messages from one
//! rank to another.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use kymo_store::{Communicator, Operation, ProcessId, Run, Series};

use crate::aggregate::accumulators::Summary;
use crate::aggregate::accumulators::collectives::{RankCalls, SeriesCalls};
use crate::aggregate::accumulators::messages::{MessageMatrix, Route, Traffic};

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
    /// The collectives or messages that every side has called.
    pub matched: u64,
    /// Whether the sides have called the same numbers with different operations, sizes or roots.
    pub is_conflicting: bool,
}

impl Matches {
    /// Compares the calls that several ranks have made in one series.
    fn of(sides: &[&SeriesCalls]) -> Self {
        // By how much the count of the sides that have a number changes, at each end of a range.
        let mut changes = BTreeMap::<u64, isize>::new();
        for range in sides.iter().flat_map(|side| &side.sequences) {
            *changes.entry(range.start).or_default() += 1;
            *changes.entry(range.end).or_default() -= 1;
        }
        let mut matches = Self::default();
        let (mut from, mut present) = (0, 0);
        for (number, change) in changes {
            if present > 0 {
                matches.total += number - from;
            }
            if present == sides.len() as isize {
                matches.matched += number - from;
            }
            from = number;
            present += change;
        }
        // Calls without numbers count too, and match nothing.
        for side in sides {
            matches.total = matches.total.max(side.traffic.calls);
        }
        matches.is_conflicting = sides.windows(2).any(|pair| {
            pair[0].sequences == pair[1].sequences && pair[0].checksum != pair[1].checksum
        });
        matches
    }

    /// Counts the calls of a rank whose partners were not recorded.
    fn unanswered(calls: &SeriesCalls) -> Self {
        Self {
            matched: 0,
            ..Self::of(&[calls])
        }
    }

    fn add(&mut self, more: Self) {
        self.total = self.total.saturating_add(more.total);
        self.matched = self.matched.saturating_add(more.matched);
        self.is_conflicting |= more.is_conflicting;
    }
}

/// The messages from one member to another.
struct Sends {
    sender: ProcessId,
    receiver: ProcessId,
    traffic: Traffic,
}

/// One communicator, over all of its ranks that are in the run.
pub struct MatchedCommunicator {
    /// The id that its ranks share.
    pub id: u64,
    /// How many ranks it has, if that is known. Fewer may have been recorded.
    pub size: Option<u32>,
    /// Its recorded ranks, in order.
    pub members: Vec<Member>,
    /// A collective is matched if all recorded ranks have called it.
    pub collectives: Matches,
    /// A message is matched if it has both a send and a receive.
    pub messages: Matches,
    /// The calls of each operation, added up over the ranks.
    pub operations: BTreeMap<Operation, Traffic>,
    sends: Vec<Sends>,
}

/// One process's side of a communicator.
struct Side<'a> {
    process: ProcessId,
    communicator: Communicator,
    calls: &'a RankCalls,
}

impl Side<'_> {
    /// The calls in the series that `series` makes of the rank of `peer`.
    fn calls_with(&self, peer: &Side, series: fn(u32) -> Series) -> Option<&SeriesCalls> {
        self.calls.series.get(&series(peer.communicator.rank?))
    }
}

impl MatchedCommunicator {
    /// The time in kernels of the member that has the most.
    pub fn longest_kernel_ns(&self) -> u64 {
        self.members
            .iter()
            .map(|member| member.kernel_ns)
            .max()
            .unwrap_or(0)
    }

    /// Whether its ranks disagree on an operation, a size or a root.
    pub fn is_conflicting(&self) -> bool {
        self.collectives.is_conflicting || self.messages.is_conflicting
    }

    fn of(id: u64, sides: &[Side]) -> Self {
        let no_calls = SeriesCalls::default();
        let mut collectives = Vec::new();
        let mut members = Vec::new();
        let mut operations = BTreeMap::<_, Traffic>::new();
        for side in sides {
            let calls = side
                .calls
                .series
                .get(&Series::Collectives)
                .unwrap_or(&no_calls);
            collectives.push(calls);
            members.push(Member {
                process: side.process,
                rank: side.communicator.rank,
                last_called: calls.sequences.last().map_or(0, |range| range.end - 1),
                last_finished: calls.last_finished,
                kernels: side.calls.kernels,
                kernel_ns: side.calls.kernel_ns,
            });
            for (operation, traffic) in &side.calls.operations {
                *operations.entry(*operation).or_default() += *traffic;
            }
        }
        let size = sides.iter().find_map(|side| side.communicator.size);
        let collectives = match collectives[..] {
            [alone] if size != Some(1) => Matches::unanswered(alone),
            _ => Matches::of(&collectives),
        };
        let mut communicator = Self {
            id,
            size,
            members,
            collectives,
            messages: Matches::default(),
            operations,
            sends: Vec::new(),
        };
        communicator.match_messages(sides);
        communicator
    }

    fn match_messages(&mut self, sides: &[Side]) {
        let no_calls = SeriesCalls::default();
        let by_rank: BTreeMap<_, _> = sides
            .iter()
            .filter_map(|side| Some((side.communicator.rank?, side)))
            .collect();
        for side in sides {
            // A side that does not know its own rank cannot be paired with any.
            let side_of = |rank| {
                by_rank
                    .get(&rank)
                    .filter(|_| side.communicator.rank.is_some())
            };
            for (series, calls) in &side.calls.series {
                match *series {
                    Series::SendsTo(peer) => {
                        let receiver = side_of(peer);
                        let receives = receiver
                            .and_then(|receiver| receiver.calls_with(side, Series::ReceivesFrom));
                        self.messages
                            .add(Matches::of(&[calls, receives.unwrap_or(&no_calls)]));
                        self.sends.extend(receiver.map(|receiver| Sends {
                            sender: side.process,
                            receiver: receiver.process,
                            traffic: calls.traffic,
                        }));
                    }
                    Series::ReceivesFrom(peer) => {
                        let sends = side_of(peer)
                            .and_then(|sender| sender.calls_with(side, Series::SendsTo));
                        // Receives are counted with their sends, where there are any.
                        if sends.is_none() {
                            self.messages.add(Matches::unanswered(calls));
                        }
                    }
                    Series::Collectives => {}
                }
            }
        }
    }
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

/// The GPU communicators that have been used, the one with the most time in kernels first.
pub fn communicators(run: &Run, summary: &Summary) -> Vec<MatchedCommunicator> {
    let unused = RankCalls::default();
    let mut by_job_and_id = BTreeMap::<_, Vec<Side>>::new();
    for (process, owner) in ProcessId::enumerate(&run.processes) {
        for (&handle, &communicator) in &owner.communicators {
            let calls = summary.collectives.by_handle.get(&(process, handle));
            let sides = by_job_and_id
                .entry((owner.job, communicator.id))
                .or_default();
            sides.push(Side {
                process,
                communicator,
                calls: calls.unwrap_or(&unused),
            });
        }
    }
    let has_all_ranks = run.has_all_ranks();
    let mut communicators = Vec::new();
    for ((_, id), mut sides) in by_job_and_id {
        if sides.iter().all(|side| side.calls.series.is_empty()) {
            continue;
        }
        if has_all_ranks {
            number_split(&mut sides);
        }
        sides.sort_by_key(|side| side.communicator.rank);
        communicators.push(MatchedCommunicator::of(id, &sides));
    }
    communicators.sort_by_key(|communicator| Reverse(communicator.longest_kernel_ns()));
    communicators
}

/// The messages of every library, by the ranks that their two ends have in the job.
pub fn message_matrix(run: &Run, summary: &Summary) -> MessageMatrix {
    let rank_of = |process: ProcessId| run.processes[process.index()].rank;
    let mut matrix = summary.messages.matrix.clone();
    for communicator in communicators(run, summary) {
        for sends in communicator.sends {
            if let (Some(from), Some(to)) = (rank_of(sends.sender), rank_of(sends.receiver)) {
                *matrix.entry(Route { from, to }).or_default() += sends.traffic;
            }
        }
    }
    matrix
}

#[cfg(test)]
mod tests {
    use kymo_store::Collective;

    use super::*;

    /// AllReduces with these sequence numbers and this size.
    fn calls(sequences: impl IntoIterator<Item = u64>, bytes: u64) -> SeriesCalls {
        let (mut calls, operation) = (SeriesCalls::default(), Operation::AllReduce);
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

    fn compare(sides: [SeriesCalls; 2]) -> (u64, u64, bool) {
        let matches = Matches::of(&sides.each_ref());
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
        assert_eq!(
            compare([calls(1..=3, 8), SeriesCalls::default()]),
            (3, 0, false)
        );
        assert_eq!(compare([calls([0, 0], 8), calls([0, 0], 8)]), (2, 0, false));
    }

    #[test]
    fn ranks_that_disagree_on_a_size_conflict() {
        assert_eq!(compare([calls(1..=6, 8), calls(1..=6, 16)]), (6, 6, true));
    }
}

//! Puts the steps of all ranks into one order, in which every signal comes before its wait.
//!
//! Streams share a GPU's few hardware queues, so a wait that was enqueued first could keep its own
//! signal from running. In this order even a single queue gets through. The order is made in
//! rounds, in each of which every rank takes a *turn*: the steps that need only earlier rounds'
//! signals.

use crate::schedule::Step;

/// Some consecutive steps of one rank.
#[derive(Debug, PartialEq)]
pub struct Turn {
    pub rank: u32,
    pub steps: Vec<Step>,
}

/// A number of signals for each pair of ranks, indexed by receiver and then by sender.
type SignalCounts = Vec<Vec<usize>>;

/// Where a step goes within its turn. Neighbouring waits, and neighbouring signals, cost only one
/// launch or one fence, so they are moved together. No move lets a transfer start sooner.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Placement {
    Front,
    InOrder,
    Back,
}

/// Counts the signals that each rank awaits before its last transfer. Later ones hold up no data.
fn urgent_signals(schedules: &[Vec<Step>]) -> SignalCounts {
    let mut counts = vec![vec![0; schedules.len()]; schedules.len()];
    for (receiver, steps) in schedules.iter().enumerate() {
        let last_transfer = steps
            .iter()
            .rposition(|step| matches!(step, Step::Put(_) | Step::Store(_)));
        for step in &steps[..last_transfer.unwrap_or(0)] {
            if let Step::Await(sender) = step {
                counts[receiver][*sender as usize] += 1;
            }
        }
    }
    counts
}

/// How many of a rank's remaining `steps` make its next turn. For each peer, `received` counts the
/// signals of earlier rounds, and `awaited` those that the rank has used up.
fn turn_length(steps: &[Step], received: &[usize], awaited: &[usize]) -> usize {
    let mut wanted = awaited.to_vec();
    // Waits that lead only to a blocked one are left for the turn of that one.
    let mut before_last_waits = 0;
    for (index, step) in steps.iter().enumerate() {
        let Step::Await(peer) = *step else {
            before_last_waits = index + 1;
            continue;
        };
        wanted[peer as usize] += 1;
        if wanted[peer as usize] > received[peer as usize] {
            return before_last_waits;
        }
    }
    steps.len()
}

/// Merges the `schedules` of all ranks, which are in order of rank, into one sequence of turns.
pub fn turns(schedules: &[Vec<Step>]) -> Vec<Turn> {
    let urgent = urgent_signals(schedules);
    let mut remaining: Vec<&[Step]> = schedules.iter().map(Vec::as_slice).collect();
    let mut sent: SignalCounts = vec![vec![0; schedules.len()]; schedules.len()];
    let mut awaited = sent.clone();
    let mut turns = Vec::new();
    while remaining.iter().any(|steps| !steps.is_empty()) {
        let sent_in_earlier_rounds = sent.clone();
        let earlier_turns = turns.len();
        for (rank, steps) in remaining.iter_mut().enumerate() {
            let length = turn_length(steps, &sent_in_earlier_rounds[rank], &awaited[rank]);
            if length == 0 {
                continue;
            }
            let mut placed = Vec::new();
            for step in &steps[..length] {
                let placement = match *step {
                    Step::Await(peer) => {
                        awaited[rank][peer as usize] += 1;
                        Placement::Front
                    }
                    Step::Signal(peer) => {
                        sent[peer as usize][rank] += 1;
                        let is_urgent = sent[peer as usize][rank] <= urgent[peer as usize][rank];
                        if is_urgent {
                            Placement::InOrder
                        } else {
                            Placement::Back
                        }
                    }
                    _ => Placement::InOrder,
                };
                placed.push((placement, *step));
            }
            placed.sort_by(|(first, _), (second, _)| first.cmp(second));
            turns.push(Turn {
                rank: rank as u32,
                steps: placed.into_iter().map(|(_, step)| step).collect(),
            });
            *steps = &steps[length..];
        }
        assert!(
            turns.len() > earlier_turns,
            "a schedule waits for a signal that is never sent"
        );
    }
    turns
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operation::{Collective, Operation, Tier};
    use crate::policy::Policy;
    use crate::schedule::steps;

    /// All ranks' schedules, for every tier that uses copy engines and for 1 to 9 ranks.
    fn cases() -> Vec<Vec<Vec<Step>>> {
        let kinds = [
            (Collective::Broadcast, Tier::Flat),
            (Collective::Broadcast, Tier::Scatter),
            (Collective::AllGather, Tier::Flat),
        ];
        let mut cases = Vec::new();
        for ranks in 1..=9 {
            for (collective, tier) in kinds {
                let policy = Policy {
                    tier: Some(tier),
                    segment: Some(4096),
                    ..Policy::default()
                };
                let plan = policy.plan(collective, 20_000, 1, ranks);
                let operation = Operation {
                    collective,
                    bytes: 20_000,
                    root: ranks / 2,
                    is_in_place: false,
                    plan,
                };
                cases.push(
                    (0..ranks)
                        .map(|rank| steps(operation, rank, ranks))
                        .collect(),
                );
            }
        }
        cases
    }

    /// The index of each transfer, and then that of the end.
    fn checkpoints(steps: &[Step]) -> Vec<usize> {
        (0..=steps.len())
            .filter(|index| !matches!(steps.get(*index), Some(Step::Signal(_) | Step::Await(_))))
            .collect()
    }

    fn count(steps: &[Step], wanted: Step) -> usize {
        steps.iter().filter(|step| **step == wanted).count()
    }

    #[test]
    fn no_wait_precedes_its_signal() {
        for schedules in cases() {
            let mut under_way = Vec::new();
            for turn in turns(&schedules) {
                for step in turn.steps {
                    if let Step::Signal(peer) = step {
                        under_way.push((turn.rank, peer));
                    } else if let Step::Await(peer) = step {
                        let index = under_way
                            .iter()
                            .position(|signal| *signal == (peer, turn.rank));
                        under_way.remove(index.unwrap());
                    }
                }
            }
            assert_eq!(under_way, []);
        }
    }

    #[test]
    fn no_transfer_loses_a_wait_or_is_announced_sooner() {
        for schedules in cases() {
            let mut reordered = vec![Vec::new(); schedules.len()];
            for turn in turns(&schedules) {
                reordered[turn.rank as usize].extend(turn.steps);
            }
            for (old, new) in schedules.iter().zip(&reordered) {
                assert_eq!(old.len(), new.len());
                for (in_old, in_new) in checkpoints(old).into_iter().zip(checkpoints(new)) {
                    assert_eq!(old.get(in_old), new.get(in_new));
                    for peer in 0..schedules.len() as u32 {
                        assert!(
                            count(&new[..in_new], Step::Signal(peer))
                                <= count(&old[..in_old], Step::Signal(peer))
                        );
                        assert!(
                            count(&new[..in_new], Step::Await(peer))
                                >= count(&old[..in_old], Step::Await(peer))
                        );
                    }
                }
            }
        }
    }

    #[test]
    #[should_panic(expected = "never sent")]
    fn a_deadlock_is_found_before_it_reaches_a_gpu() {
        turns(&[vec![Step::Await(1)], vec![Step::Await(0)]]);
    }
}

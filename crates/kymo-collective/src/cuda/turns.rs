//! Puts the steps of all ranks into one order, in which every signal comes before its wait.
//!
//! Streams share a GPU's few queues, so a wait that was enqueued first could keep its own signal
//! from running. In this order even a single queue gets through.

use crate::schedule::Step;

/// By receiver and sender: how many signals are awaited before the receiver's last transfer.
fn urgent_signals(all: &[Vec<Step>]) -> Vec<Vec<usize>> {
    let counts = |steps: &Vec<Step>| {
        let last = steps
            .iter()
            .rposition(|it| matches!(it, Step::Put(_) | Step::Store(_)));
        let early = &steps[..last.unwrap_or(0)];
        let from = |peer| early.iter().filter(|it| **it == Step::Await(peer)).count();
        (0..all.len() as u32).map(from).collect()
    };
    all.iter().map(counts).collect()
}

/// Ranks, each with some of its steps. Waits go to the front of a turn, and signals that hold up no
/// transfer to its end, as neighbours cost one launch or one fence. Neither lets a transfer start sooner.
pub fn turns(all: &[Vec<Step>]) -> Vec<(u32, Vec<Step>)> {
    let (urgent, mut turns) = (urgent_signals(all), Vec::new());
    let mut left = Vec::from_iter(all.iter().map(Vec::as_slice));
    let mut sent = vec![vec![0; all.len()]; all.len()];
    let mut awaited = sent.clone();
    while left.iter().any(|it| !it.is_empty()) {
        let (earlier, count) = (sent.clone(), turns.len());
        for (rank, steps) in left.iter_mut().enumerate() {
            let mut wanted = awaited[rank].clone();
            let blocked = steps.iter().position(|step| {
                let Step::Await(peer) = *step else {
                    return false;
                };
                wanted[peer as usize] += 1;
                wanted[peer as usize] > earlier[rank][peer as usize]
            });
            // Waits that lead only to another one are left for its turn.
            let last = |end| {
                steps[..end]
                    .iter()
                    .rposition(|it| !matches!(it, Step::Await(_)))
            };
            let length = blocked.map_or(steps.len(), |end| last(end).map_or(0, |it| it + 1));
            let mut places = Vec::from_iter(steps[..length].iter().map(|&step| match step {
                Step::Await(peer) => {
                    awaited[rank][peer as usize] += 1;
                    (0, step)
                }
                Step::Signal(peer) => {
                    sent[peer as usize][rank] += 1;
                    (
                        1 + u8::from(sent[peer as usize][rank] > urgent[peer as usize][rank]),
                        step,
                    )
                }
                _ => (1, step),
            }));
            places.sort_by_key(|it| it.0);
            *steps = &steps[length..];
            if length > 0 {
                turns.push((rank as u32, places.into_iter().map(|it| it.1).collect()));
            }
        }
        assert!(
            turns.len() > count,
            "a schedule waits for a signal that is never sent"
        );
    }
    turns
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schedule::steps;
    use crate::{Collective, Operation, Settings, Tier};

    /// How many signals to and from each rank come before each transfer, and before the end.
    fn counts(steps: &[Step], ranks: u32) -> Vec<(Option<Step>, Vec<[usize; 2]>)> {
        let is_transfer =
            |it: &usize| !matches!(steps.get(*it), Some(Step::Signal(_) | Step::Await(_)));
        let before = |end: usize| {
            let count = |step| steps[..end].iter().filter(|it| **it == step).count();
            let peers = (0..ranks).map(|it| [Step::Signal(it), Step::Await(it)].map(count));
            (steps.get(end).copied(), peers.collect())
        };
        (0..=steps.len()).filter(is_transfer).map(before).collect()
    }

    #[test]
    fn no_wait_precedes_its_signal_and_no_transfer_loses_a_guard() {
        let kinds = [
            (Collective::Broadcast, Tier::Flat),
            (Collective::Broadcast, Tier::Scatter),
            (Collective::AllGather, Tier::Flat),
        ];
        for (ranks, (collective, tier)) in (1..=9).flat_map(|it| kinds.map(|kind| (it, kind))) {
            let plan = Settings {
                tier: Some(tier),
                segment: Some(4096),
                ..Settings::default()
            }
            .plan(collective, 20_000, 1, ranks);
            let operation = Operation {
                collective,
                bytes: 20_000,
                root: ranks / 2,
                is_in_place: false,
                plan,
            };
            let all = Vec::from_iter((0..ranks).map(|it| steps(operation, it, ranks)));
            let (mut under_way, mut taken) = (Vec::new(), vec![Vec::new(); ranks as usize]);
            for (rank, turn) in turns(&all) {
                for step in turn {
                    if let Step::Signal(peer) = step {
                        under_way.push([rank, peer]);
                    } else if let Step::Await(peer) = step {
                        under_way
                            .remove(under_way.iter().position(|it| *it == [peer, rank]).unwrap());
                    }
                    taken[rank as usize].push(step);
                }
            }
            assert!(under_way.is_empty());
            for (old, new) in all.iter().zip(&taken) {
                assert_eq!(old.len(), new.len());
                for (old, new) in counts(old, ranks).into_iter().zip(counts(new, ranks)) {
                    let mut peers = old.1.into_iter().zip(new.1);
                    assert!(
                        old.0 == new.0
                            && peers.all(|(old, new)| new[0] <= old[0] && new[1] >= old[1])
                    );
                }
            }
        }
    }
}

//! Numbers one rank's calls on a communicator, and finds those that can align the ranks' clocks.
//!
//! A kernel is a *clock sync point* if it cannot end before some other rank's kernel has started.
//! Ranks name the same point by the same channel and number, without asking each other.

use kymo_store::{Collective, Communicator, Operation, Series, SyncChannel, fingerprint};
use rustc_hash::FxHashMap;

use super::calls::OperationCall;

/// The name of a clock sync point, which all ranks that take part in it share.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SyncPoint {
    pub channel: SyncChannel,
    pub number: u64,
}

/// This process's membership of one communicator.
#[derive(Default)]
pub struct Membership {
    pub communicator: Communicator,
    /// The last number given to a collective, and to a message to or from each peer.
    last_numbers: FxHashMap<Series, u64>,
    /// How many calls there have been that no rank finishes before all have come.
    barriers: u64,
}

/// Whether each rank's result needs every rank's data, so that no kernel ends before all have started.
fn is_barrier(call: &Collective) -> bool {
    use Operation::{AllGather, AllReduce, ReduceScatter};
    matches!(call.operation, AllReduce | AllGather | ReduceScatter)
}

impl Membership {
    /// Gives the next call its number, counted from 1. One that cannot be numbered gets zero.
    pub fn number(&mut self, call: OperationCall) -> Collective {
        let mut collective = Collective {
            communicator: call.communicator,
            operation: call.operation,
            sequence: 0,
            bytes: call.bytes,
            peer: call.peer,
        };
        if call.can_be_numbered {
            let last = self.last_numbers.entry(collective.series()).or_default();
            *last += 1;
            collective.sequence = *last;
            if is_barrier(&collective) {
                self.barriers += 1;
            }
        }
        collective
    }

    /// The clock sync point that the latest `calls` make when they are launched together, if any.
    pub fn sync_point(&self, calls: &[Collective]) -> Option<SyncPoint> {
        // An operation without data launches nothing.
        let is_usable = |call: &Collective| call.sequence != 0 && call.bytes != 0;
        if calls.is_empty() || !calls.iter().all(is_usable) {
            return None;
        }
        let Communicator { id, rank, .. } = self.communicator;
        if calls.iter().all(is_barrier) {
            // Calls are counted, and not launches, as ranks may group theirs differently.
            return Some(SyncPoint {
                channel: SyncChannel::GpuCollectives(id),
                number: self.barriers,
            });
        }
        let [message] = calls else {
            return None;
        };
        let (sender, receiver, is_sender) = match message.series() {
            Series::SendsTo(peer) => (rank?, peer, true),
            Series::ReceivesFrom(peer) => (peer, rank?, false),
            Series::Collectives => return None,
        };
        let route = fingerprint(&[id, sender.into(), receiver.into()]);
        Some(SyncPoint {
            channel: SyncChannel::GpuMessages { route, is_sender },
            number: message.sequence,
        })
    }
}

#[cfg(test)]
mod tests {
    use kymo_store::Operation::{AllReduce, Broadcast, Receive, Send};

    use super::*;

    fn member(rank: u32) -> Membership {
        let communicator = Communicator {
            id: 77,
            rank: Some(rank),
            ..Communicator::default()
        };
        Membership {
            communicator,
            ..Membership::default()
        }
    }

    fn call(operation: Operation, peer: Option<u32>) -> OperationCall {
        OperationCall {
            communicator: 1,
            operation,
            bytes: 64,
            peer,
            can_be_numbered: true,
        }
    }

    #[test]
    fn collectives_and_each_peers_messages_are_numbered_apart() {
        let mut member = member(0);
        let calls = [
            call(AllReduce, None),
            call(Send, Some(1)),
            call(Broadcast, Some(1)),
            call(Send, Some(2)),
            call(Receive, Some(1)),
            call(Send, Some(1)),
        ];
        assert_eq!(
            calls.map(|call| member.number(call).sequence),
            [1, 1, 2, 1, 1, 2]
        );
    }

    #[test]
    fn a_group_of_barriers_has_the_number_of_its_last_call() {
        let mut member = member(0);
        let broadcast = member.number(call(Broadcast, Some(0)));
        assert_eq!(member.sync_point(&[broadcast]), None);
        let group = [(); 2].map(|()| member.number(call(AllReduce, None)));
        let expected = SyncPoint {
            channel: SyncChannel::GpuCollectives(77),
            number: 2,
        };
        assert_eq!(member.sync_point(&group), Some(expected));
    }

    #[test]
    fn both_ends_of_a_message_name_the_same_route() {
        let channel = |rank, operation, peer| {
            let mut member = member(rank);
            let message = member.number(call(operation, Some(peer)));
            match member.sync_point(&[message]).unwrap().channel {
                SyncChannel::GpuMessages { route, is_sender } => (route, is_sender),
                other => panic!("{other:?}"),
            }
        };
        let (route, is_sender) = channel(0, Send, 1);
        assert!(is_sender);
        assert_eq!(channel(1, Receive, 0), (route, false));
        assert_ne!(channel(1, Send, 0).0, route);
    }

    #[test]
    fn an_empty_or_unnumbered_call_is_no_sync_point() {
        let mut member = member(0);
        let empty = member.number(OperationCall {
            bytes: 0,
            ..call(AllReduce, None)
        });
        let mingled = member.number(OperationCall {
            can_be_numbered: false,
            ..call(AllReduce, None)
        });
        assert_eq!(member.sync_point(&[empty]), None);
        assert_eq!(member.sync_point(&[mingled]), None);
    }
}

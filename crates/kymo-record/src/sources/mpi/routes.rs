//! Numbers the MPI messages between two ranks, so that both ends of one message get the same number.
//!
//! A *route* is the messages with one sender, receiver, tag and communicator. MPI keeps their order, and
//! gives them to receives in the order in which those were posted. A program may complete them in any order.

use std::collections::VecDeque;

use indexmap::IndexMap;
use kymo_store::{SyncChannel, SyncChannelId, SyncPointSelector};
use rustc_hash::FxBuildHasher;

/// The most routes or open requests that are kept for a process. A program may use each tag once, and may
/// never complete its requests.
pub const MAX_ENTRIES: usize = 1 << 19;

/// What the messages of a route have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RouteKey {
    pub is_sent: bool,
    /// A rank of the world.
    pub peer: u32,
    pub tag: u32,
    pub communicator: u32,
}

/// A receive that has been posted.
#[derive(Clone, Copy, PartialEq)]
pub struct Posting {
    /// The receive's place among all that the process has posted.
    pub order: u64,
    pub request: u64,
}

/// What is known of the messages on one route.
#[derive(Default)]
pub struct Route {
    /// How many messages have been numbered.
    count: u64,
    partitioned_requests: u64,
    /// The open receives that name this peer and tag, and have no number yet. The oldest is first.
    posted: VecDeque<Posting>,
    /// Where the messages' times are kept, if they are used to align the clocks of two hosts.
    pub series: Option<SyncChannelId>,
}

impl Route {
    /// Notes a receive that will take one of the route's messages.
    #[inline]
    pub fn post(&mut self, posting: Posting) {
        if self.posted.len() < MAX_ENTRIES {
            self.posted.push_back(posting);
        }
    }

    /// Forgets a receive that may be cancelled, and then takes no message.
    pub fn withdraw(&mut self, posting: Posting) {
        if let Some(index) = self.posted.iter().rposition(|posted| *posted == posting) {
            self.posted.remove(index);
        }
    }

    /// Numbers a message whose receive was posted at `order`. Receives that were posted before
    /// have had earlier messages, so those get their numbers first, through `number_earlier`.
    #[inline(always)]
    pub fn next_number(&mut self, order: u64, mut number_earlier: impl FnMut(Posting, u64)) -> u64 {
        while let Some(posting) = self
            .posted
            .front()
            .copied()
            .filter(|first| first.order <= order)
        {
            self.posted.pop_front();
            if posting.order < order {
                self.count += 1;
                number_earlier(posting, self.count);
            }
        }
        self.count += 1;
        self.count
    }

    /// The number after which the messages of a new partitioned request count on. Such requests
    /// are paired once, in the order in which they are made, and never with plain messages.
    pub fn add_partitioned_request(&mut self) -> u64 {
        self.partitioned_requests += 1;
        self.partitioned_requests << 32
    }
}

/// The routes of one process.
#[derive(Default)]
pub struct Routes {
    all: IndexMap<RouteKey, Route, FxBuildHasher>,
    /// The index of the last route in each direction, which messages in quick succession share.
    recent: [usize; 2],
}

impl Routes {
    /// The route of `key`, or `None` if that is new and there is no room. `rank` is this process's.
    #[inline(always)]
    pub fn find(
        &mut self,
        key: RouteKey,
        rank: u32,
        sync_points: &mut SyncPointSelector,
    ) -> Option<&mut Route> {
        let direction = usize::from(key.is_sent);
        if self
            .all
            .get_index(self.recent[direction])
            .is_none_or(|(recent, _)| *recent != key)
        {
            self.recent[direction] = match self.all.get_index_of(&key) {
                Some(index) => index,
                None => self.add(key, rank, sync_points)?,
            };
        }
        self.all
            .get_index_mut(self.recent[direction])
            .map(|(_, route)| route)
    }

    #[cold]
    fn add(
        &mut self,
        key: RouteKey,
        rank: u32,
        sync_points: &mut SyncPointSelector,
    ) -> Option<usize> {
        if self.all.len() >= MAX_ENTRIES {
            return None;
        }
        let series = series_of(key, rank, sync_points);
        let (index, _) = self.all.insert_full(
            key,
            Route {
                series,
                ..Route::default()
            },
        );
        Some(index)
    }
}

/// The series by which a route's messages align clocks.
pub fn series_of(
    key: RouteKey,
    rank: u32,
    sync_points: &mut SyncPointSelector,
) -> Option<SyncChannelId> {
    let [from, to] = if key.is_sent {
        [rank, key.peer]
    } else {
        [key.peer, rank]
    };
    sync_points.series(SyncChannel::Messages {
        from,
        to,
        is_sender: key.is_sent,
    })
}

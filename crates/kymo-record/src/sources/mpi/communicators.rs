//! The MPI communicators of one process.
//!
//! A handle means nothing outside its process. So each communicator gets an id on which its ranks agree
//! without asking each other: a hash of its members, and of how many they have made before.

use std::sync::Arc;

use kymo_abi::mpi::{CommunicatorOrigin, CommunicatorRanks};
use kymo_store::fingerprint;
use rustc_hash::FxHashMap;

/// The id of `MPI_COMM_WORLD`.
pub const WORLD_ID: u32 = 0;
/// A record has 24 bits for a peer. A larger size can only come from a damaged one.
const MAX_RANKS: u32 = 1 << 24;

/// One communicator, as its process knows it.
#[derive(Clone)]
pub struct Communicator {
    pub id: u32,
    /// The world's rank for each of its own, unless it is the world.
    ranks: Option<Arc<[i32]>>,
    /// Whether it is an intercommunicator, which joins two groups.
    pub is_inter: bool,
}

impl Communicator {
    /// The world's rank for `peer`. A wildcard, `MPI_PROC_NULL` and a process of another world have none.
    #[inline]
    pub fn world_rank(&self, peer: i32) -> Option<u32> {
        let own = u32::try_from(peer).ok()?;
        match &self.ranks {
            Some(ranks) => u32::try_from(*ranks.get(own as usize)?).ok(),
            None => Some(own),
        }
    }
}

/// The communicators that a process has used, by their handles.
#[derive(Default)]
pub struct Communicators {
    /// An MPI window's handle stands here too, for the communicator that it was made on.
    by_handle: FxHashMap<u64, Communicator>,
    /// How many have been made of each group, or duplicated from each communicator.
    made: FxHashMap<u64, u64>,
    /// The ranks of a communicator whose description comes in several messages.
    arriving: Vec<i32>,
}

impl Communicators {
    /// The communicator with this handle, or that of the MPI window with this handle.
    #[inline]
    pub fn get(&self, handle: u64) -> Option<&Communicator> {
        self.by_handle.get(&handle)
    }

    /// Adds `MPI_COMM_WORLD`.
    pub fn add_world(&mut self, handle: u64) {
        self.by_handle.insert(
            handle,
            Communicator {
                id: WORLD_ID,
                ranks: None,
                is_inter: false,
            },
        );
    }

    /// Adds an MPI window for one-sided access, which has the ranks of its communicator.
    pub fn add_window(&mut self, window: u64, communicator: u64) {
        if let Some(communicator) = self.get(communicator).cloned() {
            self.by_handle.insert(window, communicator);
        }
    }

    /// Adds the result of `MPI_Comm_idup`. Only the duplicates of one parent are made in the same
    /// order on all ranks, so they are counted by parent and not by group.
    pub fn add_duplicate(&mut self, handle: u64, parent: u64, world_size: u32) {
        let Some(mut duplicate) = self.get(parent).cloned() else {
            return;
        };
        duplicate.id = self.next_id(duplicate.id.into());
        duplicate
            .ranks
            .get_or_insert_with(|| (0..world_size.min(MAX_RANKS) as i32).collect());
        self.by_handle.insert(handle, duplicate);
    }

    /// Takes some members of a communicator, which is added once all have come.
    pub fn describe(&mut self, description: CommunicatorRanks, members: impl Iterator<Item = i32>) {
        self.arriving.truncate(description.first_rank as usize);
        self.arriving.extend(members);
        let is_whole = self.arriving.len() as u64 == description.size;
        let Some(origin) =
            CommunicatorOrigin::from_wire(description.origin as u32).filter(|_| is_whole)
        else {
            return;
        };
        let group = fingerprint(&Vec::from_iter(
            self.arriving.iter().map(|rank| *rank as u64),
        ));
        let ranks = Some(Arc::from(std::mem::take(&mut self.arriving)));
        let is_known = self
            .get(description.handle)
            .is_some_and(|known| known.ranks == ranks);
        let id = match origin {
            CommunicatorOrigin::Found if is_known => return,
            CommunicatorOrigin::Found => id_of(group, 0),
            // The ranks of a group make its communicators in one order.
            CommunicatorOrigin::Created => self.next_id(group),
            // The two sides see different groups, so all intercommunicators share one id.
            CommunicatorOrigin::Inter => id_of(0, 0),
        };
        let is_inter = origin == CommunicatorOrigin::Inter;
        self.by_handle.insert(
            description.handle,
            Communicator {
                id,
                ranks,
                is_inter,
            },
        );
    }

    fn next_id(&mut self, origin: u64) -> u32 {
        let count = self.made.entry(origin).or_default();
        *count += 1;
        id_of(origin, *count)
    }
}

/// The id of the communicator with this `number` among those of one group or parent. It is never the world's.
fn id_of(origin: u64, number: u64) -> u32 {
    (fingerprint(&[origin, number]) as u32).max(WORLD_ID + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create(all: &mut Communicators, handle: u64, members: &[i32]) -> u32 {
        let description = CommunicatorRanks {
            handle,
            origin: CommunicatorOrigin::Created as u64,
            size: members.len() as u64,
            first_rank: 0,
        };
        all.describe(description, members.iter().copied());
        all.get(handle).unwrap().id
    }

    #[test]
    fn ranks_agree_on_an_id_whatever_else_each_has_made() {
        let (mut first, mut second) = (Communicators::default(), Communicators::default());
        create(&mut first, 10, &[0, 2]);
        assert_eq!(
            create(&mut first, 11, &[0, 1]),
            create(&mut second, 77, &[0, 1])
        );
    }

    #[test]
    fn two_communicators_of_one_group_differ() {
        let mut all = Communicators::default();
        assert_ne!(create(&mut all, 1, &[0, 1]), create(&mut all, 2, &[0, 1]));
    }

    #[test]
    fn peers_become_ranks_of_the_world() {
        let mut all = Communicators::default();
        create(&mut all, 1, &[6, 3, -1]);
        let world_ranks = [-1, 0, 1, 2, 3].map(|peer| all.get(1).unwrap().world_rank(peer));
        assert_eq!(world_ranks, [None, Some(6), Some(3), None, None]);
    }
}

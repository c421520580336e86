//! The communicators of a process. Each gets an id on which its ranks agree without asking each other.

use std::rc::Rc;

use kymo_abi::mpi::CommunicatorOrigin;
use kymo_store::fingerprint;
use rustc_hash::FxHashMap;

/// A record has 24 bits for a peer. A larger size can only come from a damaged one.
const MAX_RANKS: u32 = 1 << 24;

#[derive(Clone)]
pub struct Communicator {
    pub id: u32,
    /// The world's rank for each of its own, unless it is the world.
    ranks: Option<Rc<[i32]>>,
    pub is_between: bool,
}

impl Communicator {
    /// `None` for a wildcard, for `MPI_PROC_NULL`, and for a process of another world.
    #[inline]
    pub fn world_rank(&self, peer: i32) -> Option<u32> {
        let own = u32::try_from(peer).ok()?;
        self.ranks.as_ref().map_or(Some(own), |ranks| {
            u32::try_from(*ranks.get(own as usize)?).ok()
        })
    }
}

#[derive(Default)]
pub struct Communicators {
    /// Windows stand here too.
    by_handle: FxHashMap<u64, Communicator>,
    /// How many have been made of each group, or duplicated from each communicator.
    made: FxHashMap<u64, u64>,
    /// The ranks of a communicator whose description comes in several messages.
    arriving: Vec<i32>,
}

impl Communicators {
    #[inline]
    pub fn get(&self, handle: u64) -> Option<&Communicator> {
        self.by_handle.get(&handle)
    }

    pub fn add_world(&mut self, handle: u64) {
        self.by_handle.insert(
            handle,
            Communicator {
                id: 0,
                ranks: None,
                is_between: false,
            },
        );
    }

    pub fn add_window(&mut self, window: u64, communicator: u64) {
        if let Some(communicator) = self.get(communicator).cloned() {
            self.by_handle.insert(window, communicator);
        }
    }

    /// Adds the result of `MPI_Comm_idup`. Only the duplicates of one parent are made in the same
    /// order on all ranks, so they are counted by parent and not by group.
    pub fn add_duplicate(&mut self, handle: u64, parent: u64, world_size: u32) {
        let Some(Communicator {
            id,
            ranks,
            is_between,
        }) = self.get(parent).cloned()
        else {
            return;
        };
        let id = self.next_id(id.into());
        let ranks = ranks.or_else(|| Some((0..world_size.min(MAX_RANKS) as i32).collect()));
        self.by_handle.insert(
            handle,
            Communicator {
                id,
                ranks,
                is_between,
            },
        );
    }

    /// Takes the words and the ranks of a `Message::Communicator`.
    pub fn describe(&mut self, [handle, birth, size, first]: [u64; 4], ranks: &[[u8; 4]]) {
        self.arriving.truncate(first as usize);
        self.arriving
            .extend(ranks.iter().map(|rank| i32::from_le_bytes(*rank)));
        let is_whole = self.arriving.len() as u64 == size;
        let Some(birth) = CommunicatorOrigin::from_wire(birth as u32).filter(|_| is_whole) else {
            return;
        };
        let group = fingerprint(&Vec::from_iter(
            self.arriving.iter().map(|rank| *rank as u64),
        ));
        let ranks = Some(Rc::from(std::mem::take(&mut self.arriving)));
        let id = match birth {
            CommunicatorOrigin::Found
                if self.get(handle).is_some_and(|known| known.ranks == ranks) =>
            {
                return;
            }
            CommunicatorOrigin::Found => id_of(group, 0),
            // The ranks of a group make its communicators in one order.
            CommunicatorOrigin::Created => self.next_id(group),
            CommunicatorOrigin::Inter => id_of(0, 0),
        };
        let is_between = birth == CommunicatorOrigin::Inter;
        self.by_handle.insert(
            handle,
            Communicator {
                id,
                ranks,
                is_between,
            },
        );
    }

    fn next_id(&mut self, origin: u64) -> u32 {
        let count = self.made.entry(origin).or_default();
        *count += 1;
        id_of(origin, *count)
    }
}

/// Zero is the world's id.
fn id_of(origin: u64, number: u64) -> u32 {
    (fingerprint(&[origin, number]) as u32).max(1)
}

//! The interface of a transport: a group of ranks (participants) that carry out and time
//! collective operations. `host` implements it with processes, and `cuda` with GPUs.

use crate::error::Error;
use crate::operation::Operation;
use crate::trial::{Measurement, Trial};

/// The spare bytes after each output buffer, in which checks look for stray writes.
pub const GUARD_BYTES: u64 = 64;
const SELF_TEST_TRIES: u64 = 3;

/// Ranks that wait for work. Dropping the group ends them.
pub trait Group {
    /// How many GPUs the ranks are spread over, which is zero on the host.
    fn gpus(&self) -> usize;

    /// How many thread blocks of each rank can run at once. No plan may have more.
    fn resident_blocks(&self) -> Option<u64> {
        None
    }

    /// Where each rank is, in order of rank.
    fn locations(&self) -> Vec<RankLocation>;

    /// Has each rank write a new `stamp` to all others, and returns a link that lost it.
    fn find_broken_link(&mut self, stamp: u64) -> Result<Option<BrokenLink>, Error>;

    /// Runs a trial, and returns each rank's result. The operation must fit the buffers.
    fn measure(&mut self, operation: Operation, trial: Trial) -> Result<Vec<Measurement>, Error>;

    /// Lets the ranks end by themselves.
    fn finish(self: Box<Self>) -> Result<(), Error>;

    /// Fails unless all ranks reach each other, in one of a few tries.
    fn self_test(&mut self) -> Result<(), Error> {
        let mut result = Ok(());
        for stamp in 1..=SELF_TEST_TRIES {
            let Some(BrokenLink { from, to }) = self.find_broken_link(stamp)? else {
                return Ok(());
            };
            result = Err(Error::Unconnected { from, to });
        }
        result
    }
}

/// The process of a rank, and the memory that holds its buffers.
pub struct RankLocation {
    pub pid: i32,
    /// Such as "host memory", or the name of a GPU.
    pub device: String,
}

/// Two ranks, of which the second did not receive what the first wrote.
pub struct BrokenLink {
    pub from: u32,
    pub to: u32,
}

/// How many ranks a group has, and how large the two buffers of each are.
#[derive(Clone, Copy)]
pub struct GroupSize {
    pub ranks: u32,
    /// Zero if all operations are in place.
    pub input_bytes: u64,
    pub output_bytes: u64,
}

impl GroupSize {
    /// Whether the operation fits the buffers, in each of its [slots](Self::slots).
    pub fn holds(&self, operation: &Operation) -> bool {
        let input_bytes = if operation.is_in_place {
            0
        } else {
            operation.bytes
        };
        operation.output_bytes(self.ranks) <= self.output_bytes
            && input_bytes * self.slots(operation) <= self.input_bytes
    }

    /// How many results of the operation fit side by side in an output buffer.
    pub fn slots(&self, operation: &Operation) -> u64 {
        let result_bytes = operation.output_bytes(self.ranks).max(1);
        (self.output_bytes / result_bytes).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operation::Collective;
    use crate::policy::Policy;

    fn allgather(bytes: u64, is_in_place: bool) -> Operation {
        let collective = Collective::AllGather;
        let plan = Policy::default().plan(collective, bytes, 1, 4);
        Operation {
            collective,
            bytes,
            root: 0,
            is_in_place,
            plan,
        }
    }

    #[test]
    fn small_operations_have_several_slots_and_empty_ones_divide_by_nothing() {
        let size = GroupSize {
            ranks: 4,
            input_bytes: 250,
            output_bytes: 1000,
        };
        assert_eq!(size.slots(&allgather(100, true)), 2);
        assert_eq!(size.slots(&allgather(250, true)), 1);
        assert_eq!(size.slots(&allgather(0, true)), 1000);
    }

    #[test]
    fn only_operations_in_place_do_without_an_input_buffer() {
        let size = GroupSize {
            ranks: 4,
            input_bytes: 0,
            output_bytes: 1000,
        };
        assert!(size.holds(&allgather(250, true)));
        assert!(!size.holds(&allgather(250, false)));
        assert!(!size.holds(&allgather(251, true)));
    }
}

//! Counts what goes wrong in the ring buffers through which a profiled program sends its events, and
//! puts it into words at the end, as *gaps*: notes in the stored recording that say what is missing.

use kymo_store::PartWriter;

use super::counted_gap::add_counted_gap;

/// The faults found in the rings of all processes so far.
#[derive(Default)]
pub struct RingLosses {
    /// The events that were dropped. Those of a running program are added only when it ends.
    pub lost_events: u64,
    /// The ticks of the CPU's clock for which threads waited for room, in the programs that have
    /// ended. They go into the recording's totals, and are no gap.
    pub wait_ticks: u64,
    /// The function exits that had no entry.
    pub unmatched_exits: u64,
    /// Whether functions' entries have been left out on purpose. Those who count unmatched exits
    /// then leave them out.
    pub omits_entries: bool,
    /// How often a ring held nonsense, and its unread records were discarded.
    pub damaged_rings: u64,
    /// The events that were dated before their thread's last.
    pub backward_times: u64,
    /// The pops of named regions that had no push.
    pub unbalanced_pops: u64,
    /// The named regions that were nested too deeply to be kept.
    pub deep_regions: u64,
}

impl RingLosses {
    /// Stores a gap for each kind of fault that has occurred.
    pub fn store_gaps(&self, part: &mut PartWriter) {
        add_counted_gap(
            part,
            "lost_events",
            self.lost_events,
            "events were lost: the recorder was stopped or stuck, or a process had over 131,072 \
             threads. Write to faster storage, or trace fewer functions",
        );
        add_counted_gap(
            part,
            "unbalanced_pops",
            self.unbalanced_pops,
            "pop(s) of regions had no push, and are ignored. Check that they balance",
        );
        add_counted_gap(
            part,
            "regions_too_deep",
            self.deep_regions,
            "region(s) began inside 1,024 others, and are left out. Check that each is ended",
        );
        add_counted_gap(
            part,
            "damaged_rings",
            self.damaged_rings,
            "times the program overwrote Kymo's shared memory, and records were discarded. Check it \
             for stray writes",
        );
        add_counted_gap(
            part,
            "backward_times",
            self.backward_times,
            "events were dated before their thread's last, and were moved up to it: the CPUs' \
             time-stamp counters disagree. Bind each thread to one CPU, and see `kymo doctor`",
        );
        add_counted_gap(
            part,
            "unmatched_exits",
            self.unmatched_exits,
            "function exits had no matching entry, as when code switches stacks by itself or jumps \
             between functions. Counts hold, but those functions' times may not",
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestRun;

    #[test]
    fn only_faults_that_occurred_become_gaps() {
        let (run, mut part) = TestRun::create();
        let losses = RingLosses {
            lost_events: 12,
            wait_ticks: 5,
            deep_regions: 1,
            ..RingLosses::default()
        };
        losses.store_gaps(&mut part);
        assert_eq!(
            run.gaps_after(part),
            ["lost_events 12", "regions_too_deep 1"]
        );
    }
}

//! Merges the polls that fail between two other calls, into one region for each polling function.
//! A program may poll millions of times a second, and with several functions in turn.

use core::cell::Cell;

use kymo_abi::record::RecordKind;
use kymo_abi::runtime::{CallInfo, FIRST_SLOT, Operation};

use super::callee::Callee;
use super::regions::{push_at, tell};
use crate::core::thread;

/// Failed polls are told at least this often: about every 10 ms.
const POLLING_TICKS: u64 = 1 << 25;
/// Room for each polling function that is wrapped: MPI has twelve, and UCX one.
const MAX_FUNCTIONS: usize = 13;

/// One thread's failed polls that have not been told yet. All zero is none.
pub struct FailedPolls {
    /// When the first of them began.
    since: Cell<u64>,
    /// The total of each polling function, in order of first use and with no gaps.
    totals: [Cell<Option<Total>>; MAX_FUNCTIONS],
}

/// The failed polls of one function.
#[derive(Clone, Copy)]
struct Total {
    function: &'static Callee,
    count: u64,
    ticks: u64,
}

impl FailedPolls {
    #[inline(always)]
    fn is_empty(&self) -> bool {
        let [first, ..] = &self.totals;
        first.get().is_none()
    }

    /// Records those that there are.
    #[inline(always)]
    pub fn flush(&self, now: u64) {
        if !self.is_empty() {
            self.tell_all(now);
        }
    }

    #[cold]
    fn tell_all(&self, now: u64) {
        for Total {
            function,
            count,
            ticks,
        } in self.totals.iter().filter_map(Cell::take)
        {
            function.with_name(|name| push_at(name, now));
            tell(
                CallInfo {
                    request: count,
                    bytes: ticks,
                    ..CallInfo::of(Operation::Polls)
                },
                now,
            );
            thread::record(
                RecordKind::Exit.site(FIRST_SLOT),
                function.library().number(),
                now,
            );
        }
    }

    pub fn add(&self, function: &'static Callee, start: u64, end: u64) {
        if end.wrapping_sub(self.since.get()) > POLLING_TICKS {
            self.flush(start);
        }
        let suits = |slot: &&Cell<Option<Total>>| {
            slot.get()
                .is_none_or(|total| core::ptr::eq(total.function, function))
        };
        let slot = self.totals.iter().find(suits).unwrap_or_else(|| {
            self.tell_all(start);
            let [first, ..] = &self.totals;
            first
        });
        if self.is_empty() {
            self.since.set(start);
        }
        let Total { count, ticks, .. } = slot.get().unwrap_or(Total {
            function,
            count: 0,
            ticks: 0,
        });
        slot.set(Some(Total {
            function,
            count: count + 1,
            ticks: ticks + end.saturating_sub(start),
        }));
    }
}

//! Follows the *named regions* in one thread's ring buffer: timed intervals that are not patched
//! functions, and whose names the profiled process has sent as text.
//!
//! A name is sent once, into a numbered *slot* of the ring, and entries and exits then carry that slot.
//! The value in a record says which of three kinds the region is:
//!
//! - a stack pointer: a wrapped library call, such as `MPI_Send`, which ends with its stack frame;
//! - a small number: a *floating* region, which the program or its runtime pushes and pops;
//! - one of the numbers in [`passage`]: a Python call.

use kymo_abi::python::passage;
use kymo_abi::record::{RecordKind, RingRecord};
use kymo_abi::runtime::{
    BY_NAME, CallInfo, FIRST_SLOT, IF_ANY, LOWEST_POINTER, Library, NAME_SLOTS, Operation,
};
use kymo_store::{Ending, NameId, Nanos, Note};

use super::handler::{CallTimes, CallTracker};
use super::python_calls::{PythonCalls, PythonEvent};
use super::shadow_stack::{ShadowStack, Slice};
use crate::recording::Recording;
use crate::recording::ring_losses::RingLosses;

/// The most floating regions that are kept open in a thread. A program may push and never pop.
pub const MAX_FLOATING: usize = 1024;

/// An entry or an exit, with what the ring's reader has worked out about it.
#[derive(Clone, Copy)]
pub struct DatedRecord {
    pub record: RingRecord,
    /// The record's position on the thread's [`ShadowStack`], if it has a stack pointer.
    pub place: u64,
    pub time: u64,
    /// Whether a recording window is open at that time.
    pub is_in_window: bool,
}

#[derive(Clone, Copy)]
struct SlotName {
    name: NameId,
    library: Library,
}

#[derive(Clone, Copy)]
struct FloatingRegion {
    slot: SlotName,
    is_recorded: bool,
}

/// The region that was entered last, which is the one that a [`CallInfo`] describes.
#[derive(Clone, Copy, Default)]
struct LastEntry {
    time: u64,
    is_recorded: bool,
}

/// The names and the open named regions of one ring.
#[derive(Default)]
pub struct NamedRegions {
    /// The name in each slot, unless its regions are not wanted.
    slots: Vec<Option<SlotName>>,
    /// The open floating regions, the outermost first.
    floating: Vec<FloatingRegion>,
    /// How many more floating regions are open, which are too deep to be kept.
    too_deep: usize,
    pub python: PythonCalls,
    last_entry: LastEntry,
}

impl NamedRegions {
    /// Puts a name into a slot. Without a name, the slot's regions are ignored.
    pub fn define(&mut self, slot: u32, library: Library, name: Option<NameId>) {
        if slot >= NAME_SLOTS {
            return;
        }
        let slot = slot as usize;
        if self.slots.len() <= slot {
            self.slots.resize(slot + 1, None);
        }
        self.slots[slot] = name.map(|name| SlotName { name, library });
    }

    /// Ignores the Python functions of these names from now on.
    pub fn give_up(&mut self, names: &[NameId]) {
        for slot in &mut self.slots {
            slot.take_if(|slot| names.contains(&slot.name));
        }
        self.python.give_up(names);
    }

    /// Forgets the open regions, as the ring has passed to another thread. That one keeps the slots.
    pub fn forget_open_regions(&mut self) {
        *self = Self {
            slots: std::mem::take(&mut self.slots),
            ..Self::default()
        };
    }

    /// Whether the region that was entered last is recorded.
    pub fn is_last_entry_recorded(&self) -> bool {
        self.last_entry.is_recorded
    }

    /// Whether a floating region is open, and the innermost one is recorded.
    pub fn is_innermost_floating_recorded(&self) -> bool {
        self.floating
            .last()
            .is_some_and(|region| region.is_recorded)
    }

    /// Takes an entry or an exit whose id is a slot's.
    #[inline(always)]
    pub fn step(&mut self, dated: DatedRecord, stack: &mut ShadowStack, losses: &mut RingLosses) {
        let DatedRecord {
            record,
            place,
            time,
            is_in_window,
        } = dated;
        let slot = self
            .slots
            .get((record.id() - FIRST_SLOT) as usize)
            .copied()
            .flatten();
        let has_frame = record.value() >= LOWEST_POINTER;
        if !has_frame && record.value() >= passage::PLAIN {
            self.step_python(dated, slot, stack);
        } else if record.kind() == RecordKind::Enter {
            let Some(slot) = slot else { return };
            if has_frame {
                self.last_entry = LastEntry {
                    time,
                    is_recorded: is_in_window,
                };
                stack.enter(place, time, is_in_window.then_some(slot.name));
            } else {
                self.push(dated, slot, stack, losses);
            }
        } else if has_frame {
            stack.exit(place, time);
        } else {
            self.pop(dated, slot, stack, losses);
        }
    }

    #[inline(always)]
    fn step_python(&mut self, dated: DatedRecord, slot: Option<SlotName>, stack: &mut ShadowStack) {
        let (passage, time) = (dated.record.value(), dated.time);
        let event = slot.map(|SlotName { name, .. }| PythonEvent {
            name,
            passage,
            time,
        });
        if dated.record.kind() == RecordKind::Enter {
            let is_recorded = dated.is_in_window && !stack.is_muted && event.is_some();
            self.last_entry = LastEntry { time, is_recorded };
            if let Some(event) = event {
                self.python.enter(event, is_recorded, stack);
            }
        } else if let Some(event) = event {
            self.python.exit(event, stack);
        }
    }

    #[inline(always)]
    fn push(
        &mut self,
        dated: DatedRecord,
        slot: SlotName,
        stack: &mut ShadowStack,
        losses: &mut RingLosses,
    ) {
        let has_room = self.floating.len() < MAX_FLOATING;
        let is_recorded = dated.is_in_window && has_room;
        self.last_entry = LastEntry {
            time: dated.time,
            is_recorded,
        };
        if !has_room {
            self.too_deep += 1;
            losses.deep_regions += 1;
            return;
        }
        self.floating.push(FloatingRegion { slot, is_recorded });
        if is_recorded {
            stack.push_floating(dated.time, slot.name, Slice::First);
        }
    }

    /// Ends the innermost floating region of the record's name, or of the library in its value.
    #[inline(always)]
    fn pop(
        &mut self,
        dated: DatedRecord,
        slot: Option<SlotName>,
        stack: &mut ShadowStack,
        losses: &mut RingLosses,
    ) {
        if self.too_deep > 0 {
            self.too_deep -= 1;
            return;
        }
        let value = dated.record.value();
        let is_wanted = |open: &FloatingRegion| match value {
            BY_NAME => slot.is_some_and(|slot| slot.name == open.slot.name),
            _ => open.slot.library.number() == value % IF_ANY,
        };
        let Some(index) = self.floating.iter().rposition(is_wanted) else {
            let needs_push = value < IF_ANY && !stack.has_unseen_frames;
            losses.unbalanced_pops += u64::from(needs_push);
            return;
        };
        let region = self.floating.remove(index);
        if region.is_recorded {
            stack.pop_floating(dated.time, region.slot.name, Ending::Returned);
        }
    }

    /// Takes what the wrapped call that was entered last has done, and notes it on that call's region.
    #[inline(always)]
    pub fn describe_call(
        &mut self,
        call: CallInfo,
        time: u64,
        stack: &mut ShadowStack,
        tracker: &mut impl CallTracker,
        recording: &mut Recording,
    ) {
        let note = match call.operation {
            Operation::Bytes => Some(Note::Bytes(call.bytes)),
            Operation::Polls => Some(Note::Polls {
                count: call.request,
                total_ns: Nanos(recording.clock.duration(call.bytes)),
            }),
            Operation::Wait => Some(Note::Wait {
                address: call.request,
                holder: call.tag as u32,
            }),
            _ => {
                let times = CallTimes {
                    start: self.last_entry.time,
                    end: time,
                };
                tracker.track(call, times, &mut recording.part)
            }
        };
        if let Some(note) = note
            && self.last_entry.is_recorded
            && stack.regions.place().is_some()
        {
            stack.regions.note(note);
        }
    }
}

/// Whether an operation means the same whatever other threads have done before it.
#[inline(always)]
pub fn stands_alone(operation: Operation) -> bool {
    matches!(
        operation,
        Operation::Bytes | Operation::Polls | Operation::Wait
    )
}

#[cfg(test)]
mod tests {
    use insta::assert_snapshot;

    use super::*;
    use crate::testing::{describe_regions, entry, exit, name, region_stream};

    const USER_U: u32 = FIRST_SLOT;
    const USER_V: u32 = FIRST_SLOT + 1;
    const KOKKOS_K: u32 = FIRST_SLOT + 2;

    /// A thread whose records are one nanosecond apart.
    struct Thread {
        named: NamedRegions,
        stack: ShadowStack,
        losses: RingLosses,
        time: u64,
        is_in_window: bool,
    }

    impl Thread {
        fn new() -> Self {
            let mut named = NamedRegions::default();
            named.define(0, Library::USER, Some(name('u')));
            named.define(1, Library::USER, Some(name('v')));
            named.define(2, Library::KOKKOS, Some(name('k')));
            let stack = ShadowStack::new(region_stream());
            Self {
                named,
                stack,
                losses: RingLosses::default(),
                time: 0,
                is_in_window: true,
            }
        }

        fn take(&mut self, records: &[RingRecord]) -> String {
            for &record in records {
                self.time += 1;
                let (place, time) = (record.value(), self.time);
                let dated = DatedRecord {
                    record,
                    place,
                    time,
                    is_in_window: self.is_in_window,
                };
                self.named.step(dated, &mut self.stack, &mut self.losses);
            }
            describe_regions(&self.stack.regions)
        }
    }

    #[test]
    fn regions_that_are_popped_by_name_may_overlap() {
        let records = [
            entry(USER_U, BY_NAME),
            entry(USER_V, BY_NAME),
            exit(USER_U, BY_NAME),
        ];
        assert_snapshot!(Thread::new().take(&records), @"v:1 u:2 | +v");
    }

    #[test]
    fn a_librarys_pop_passes_over_the_regions_of_others() {
        let pop = exit(FIRST_SLOT, Library::KOKKOS.number());
        let records = [entry(KOKKOS_K, BY_NAME), entry(USER_U, BY_NAME), pop];
        assert_snapshot!(Thread::new().take(&records), @"u:1 k:2 | +u");
    }

    #[test]
    fn a_pop_without_a_push_is_a_fault_unless_it_is_optional() {
        let mut thread = Thread::new();
        thread.take(&[exit(FIRST_SLOT, Library::USER.number() + IF_ANY)]);
        assert_eq!(thread.losses.unbalanced_pops, 0);
        thread.take(&[exit(FIRST_SLOT, Library::USER.number())]);
        assert_eq!(thread.losses.unbalanced_pops, 1);
    }

    #[test]
    fn a_region_that_began_before_the_window_is_popped_silently() {
        let mut thread = Thread::new();
        thread.is_in_window = false;
        thread.take(&[entry(USER_U, BY_NAME)]);
        thread.is_in_window = true;
        assert_eq!(thread.take(&[exit(USER_U, BY_NAME)]), "|");
        assert_eq!(thread.losses.unbalanced_pops, 0);
    }

    #[test]
    fn the_pops_of_regions_that_were_too_deep_end_no_others() {
        let mut thread = Thread::new();
        thread.take(&[entry(USER_U, BY_NAME); MAX_FLOATING + 3]);
        thread.take(&[exit(USER_U, BY_NAME); 3]);
        assert_eq!(thread.stack.open_names().count(), MAX_FLOATING);
        assert_eq!(thread.losses.deep_regions, 3);
    }

    #[test]
    fn a_wrapped_call_ends_with_its_frame() {
        let records = [
            entry(USER_U, 0x9000),
            entry(USER_V, 0x8000),
            exit(USER_U, 0x9000),
        ];
        assert_snapshot!(Thread::new().take(&records), @"v:1 u:2 |");
    }

    #[test]
    fn the_next_thread_of_a_ring_keeps_its_names_and_not_its_regions() {
        let mut thread = Thread::new();
        thread.take(&[entry(USER_U, BY_NAME)]);
        thread.named.forget_open_regions();
        thread.stack = ShadowStack::new(region_stream());
        assert_eq!(
            thread.take(&[exit(USER_U, BY_NAME), entry(USER_V, BY_NAME)]),
            "| v"
        );
        assert_eq!(thread.losses.unbalanced_pops, 1);
    }
}

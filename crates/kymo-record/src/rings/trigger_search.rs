//! Looks ahead in a thread's ring buffer for the *trigger*: the functions or named regions that the user
//! has chosen to open recording windows.
//!
//! One thread's entry into the trigger decides whether the events of all threads are kept. So every ring
//! is searched up to some time before any is drained up to it.

use kymo_abi::lifecycle::{ThreadEnd, ThreadStart};
use kymo_abi::message::{AgentMessage, MessageId, two_texts};
use kymo_abi::record::{MAX_PAYLOAD, RECORD_BYTES, RecordKind, RingRecord};
use kymo_abi::runtime::{
    BY_NAME, FIRST_SLOT, IF_ANY, LOWEST_POINTER, Library, NAME_SLOTS, NameDefinition,
};
use kymo_config::RegionTrigger;
use rustc_hash::FxHashMap;

use super::memory::{Ring, is_in_future};
use super::named_regions::MAX_FLOATING;
use super::shadow_stack::ShadowStack;
use super::trigger_markers::{Crossing, MarkerMessage};

/// What to search for, and how far.
pub struct TriggerQuery<'a> {
    pub trigger: &'a RegionTrigger,
    /// The probe ids of the patched functions that match the trigger, in ascending order.
    pub probe_ids: &'a [u32],
    /// The ticks up to which to search.
    pub horizon: u64,
}

/// A name that the program has sent, as far as the search cares.
#[derive(Clone, Copy)]
struct SlotName {
    /// The id in the records of the name's regions.
    id: u32,
    library: Library,
    is_trigger: bool,
}

/// How far one thread's ring has been searched, and whether the thread is inside the trigger there.
#[derive(Default)]
pub struct RingSearch {
    /// The position of the next record to look at.
    position: u64,
    /// The place on the stack of the outermost open call that matches.
    open_call: Option<u64>,
    names: FxHashMap<u32, SlotName>,
    /// The open regions that are pushed and popped by name, from the outermost that matches inwards.
    floating: Vec<SlotName>,
}

impl RingSearch {
    /// How many instances of the trigger are open: at most one call, and one region pushed by name.
    pub fn open_count(&self) -> usize {
        usize::from(self.open_call.is_some()) + usize::from(!self.floating.is_empty())
    }

    /// Searches on, in a ring that has been drained up to `tail` into `stack`. Adds the thread's entries
    /// and exits to `crossings`, and the messages that concern the whole process to `markers`.
    pub fn advance(
        &mut self,
        ring: Ring,
        tail: u64,
        stack: Option<&ShadowStack>,
        query: &TriggerQuery,
        crossings: &mut Vec<Crossing>,
        markers: &mut Vec<MarkerMessage>,
    ) {
        let head = ring.head().min(tail + ring.capacity());
        self.position = self.position.max(tail);
        while self.position < head {
            let record = ring.record(self.position);
            let ticks = record.ticks(query.horizon);
            if ticks > query.horizon && !is_in_future(ticks) {
                break;
            }
            self.position += 1;
            let open_before = self.open_count();
            if record.kind() == RecordKind::Message {
                let (start, bytes) = (self.position, (record.value() as usize).min(MAX_PAYLOAD));
                self.position += bytes.div_ceil(RECORD_BYTES) as u64;
                match MessageId::from_wire(record.id()) {
                    Some(ThreadStart::ID | ThreadEnd::ID) => self.leave_all(),
                    Some(NameDefinition::ID) => {
                        self.define(&ring.payload(start, bytes), query.trigger)
                    }
                    Some(id) if MarkerMessage::is_one(id) => {
                        markers.push(MarkerMessage {
                            ticks,
                            id,
                            payload: ring.payload(start, bytes),
                        });
                    }
                    _ => {}
                }
            } else if record.value() < LOWEST_POINTER {
                self.follow_floating(record);
            } else {
                let place = stack.and_then(|stack| stack.place_of(record.value()));
                self.follow_call(record, place.unwrap_or(record.value()), query.probe_ids);
            }
            crossings.extend(Crossing::between(open_before, self.open_count(), ticks));
        }
    }

    fn leave_all(&mut self) {
        self.open_call = None;
        self.floating.clear();
    }

    /// Takes the payload of a [`NameDefinition`].
    fn define(&mut self, payload: &[u8], trigger: &RegionTrigger) {
        let Some((NameDefinition { slot, library, .. }, tail)) = NameDefinition::decode(payload)
        else {
            return;
        };
        if slot < NAME_SLOTS {
            let (text, _path) = two_texts(tail);
            let text = String::from_utf8_lossy(text);
            let is_trigger = trigger
                .region()
                .is_some_and(|pattern| pattern.matches_function(&text));
            let id = FIRST_SLOT + slot;
            self.names.insert(
                id,
                SlotName {
                    id,
                    library,
                    is_trigger,
                },
            );
        }
    }

    /// Takes a record that has a stack pointer, which lies at `place`.
    fn follow_call(&mut self, record: RingRecord, place: u64, probe_ids: &[u32]) {
        // A jump to the call's own frame, as to its exception handler, stays inside it.
        let has_left =
            |open: &mut u64| place > *open || place == *open && record.kind() != RecordKind::Resume;
        self.open_call.take_if(has_left);
        if self.open_call.is_none() && record.kind() == RecordKind::Enter {
            let is_trigger = probe_ids.binary_search(&record.id()).is_ok()
                || self
                    .names
                    .get(&record.id())
                    .is_some_and(|name| name.is_trigger);
            self.open_call = is_trigger.then_some(place);
        }
    }

    /// Takes a push or a pop of a region that has no stack frame.
    fn follow_floating(&mut self, record: RingRecord) {
        if record.kind() == RecordKind::Enter {
            // Other regions matter inside the trigger, as a pop that gives no name ends the innermost.
            if let Some(name) = self.names.get(&record.id())
                && (name.is_trigger || !self.floating.is_empty())
                && self.floating.len() < MAX_FLOATING
            {
                self.floating.push(*name);
            }
            return;
        }
        let is_popped = |open: &SlotName| match record.value() % IF_ANY {
            BY_NAME => open.id == record.id(),
            library => open.library.number() == library,
        };
        if let Some(index) = self.floating.iter().rposition(is_popped) {
            self.floating.remove(index);
        }
        let outside_trigger = self
            .floating
            .iter()
            .take_while(|open| !open.is_trigger)
            .count();
        self.floating.drain(..outside_trigger);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{entry, exit};

    const TRIGGER_PROBE: u32 = 7;
    const STEP: u32 = FIRST_SLOT;
    const OTHER: u32 = FIRST_SLOT + 1;

    /// Returns how many instances of the trigger are open after each record.
    fn open_counts(records: &[RingRecord]) -> Vec<usize> {
        let trigger = RegionTrigger::During("^step$".parse().unwrap());
        let mut search = RingSearch::default();
        for (slot, text) in [(0, "step"), (1, "other")] {
            let definition = NameDefinition {
                slot,
                library: Library::USER,
                address: 0,
            };
            search.define(&[definition.encode(), text.as_bytes()].concat(), &trigger);
        }
        let mut counts = Vec::new();
        for &record in records {
            match record.value() {
                ..LOWEST_POINTER => search.follow_floating(record),
                pointer => search.follow_call(record, pointer, &[TRIGGER_PROBE]),
            }
            counts.push(search.open_count());
        }
        counts
    }

    #[test]
    fn a_recursive_trigger_is_left_only_by_its_outermost_exit() {
        let records = [
            entry(1, 0xa000),
            entry(TRIGGER_PROBE, 0x9000),
            entry(TRIGGER_PROBE, 0x8000),
            exit(TRIGGER_PROBE, 0x8000),
            exit(TRIGGER_PROBE, 0x9000),
        ];
        assert_eq!(open_counts(&records), [0, 1, 1, 1, 0]);
    }

    #[test]
    fn an_exception_leaves_the_trigger_only_if_it_is_caught_above() {
        let caught_at = |pointer| RingRecord::new(RecordKind::Resume.site(0), pointer, 0);
        let records = [
            entry(TRIGGER_PROBE, 0x9000),
            caught_at(0x9000),
            caught_at(0xa000),
        ];
        assert_eq!(open_counts(&records), [1, 1, 0]);
    }

    #[test]
    fn a_wrapped_call_is_a_trigger_by_its_name() {
        let records = [
            entry(OTHER, 0xa000),
            entry(STEP, 0x9000),
            exit(STEP, 0x9000),
        ];
        assert_eq!(open_counts(&records), [0, 1, 0]);
    }

    #[test]
    fn a_nameless_pop_ends_the_region_inside_the_trigger_first() {
        let pop = exit(FIRST_SLOT, Library::USER.number());
        let records = [
            entry(OTHER, BY_NAME),
            entry(STEP, BY_NAME),
            entry(OTHER, BY_NAME),
            pop,
            pop,
        ];
        assert_eq!(open_counts(&records), [0, 1, 1, 1, 0]);
    }

    #[test]
    fn a_region_that_outlasts_the_trigger_does_not_keep_it_open() {
        let records = [
            entry(STEP, BY_NAME),
            entry(OTHER, BY_NAME),
            exit(STEP, BY_NAME),
        ];
        assert_eq!(open_counts(&records), [1, 1, 0]);
    }
}

//! [`RingReader`] drains one thread's ring buffer, and turns its entries and exits into *regions*,
//! which are timed intervals.
//!
//! This is the recorder's hot loop, so it has three speeds:
//!
//! 1. [`take_plain_calls`] takes runs of patched functions that simply nest.
//! 2. [`RingReader::take_named_regions`] takes runs of wrapped calls and named regions.
//! 3. [`RingReader::take_step`] takes any one entry or exit.
//!
//! Messages and switches of stacks can concern other threads. The reader stops at those, and its caller
//! takes them from all rings in order of time.

use kymo_abi::record::{LANDING_PAD, RecordKind, RingRecord};
use kymo_abi::runtime::{CallInfo, FIRST_SLOT, LOWEST_POINTER};
use kymo_linux::clock::Segment;
use kymo_store::{CallEvent, Ending, NameId, Nanos};

use super::handler::{CallHandler, CallTracker, FIRST_PLACEHOLDER, ImageId};
use super::memory::{Ring, is_in_future};
use super::named_regions::{DatedRecord, NamedRegions, stands_alone};
use super::shadow_stack::ShadowStack;
use super::trigger_search::RingSearch;
use crate::recording::Recording;

/// How many records are read between two chances for a waiting writer to go on.
const BATCH: u64 = 8192;
/// A CPU reads its time-stamp counter a little out of order, but never by this much.
const MAX_REORDERING_NS: u64 = 2_000;

/// The thread that writes a ring. When it ends, the ring may pass to another.
pub struct RingOwner {
    /// The thread's system id.
    pub tid: u32,
    pub stack: ShadowStack,
}

/// How far one ring has been read, and what is open in it.
pub struct RingReader {
    image: ImageId,
    /// The position of the next record to read.
    pub tail: u64,
    /// The position up to which the present round reads.
    pub head: u64,
    pub owner: Option<RingOwner>,
    pub named: NamedRegions,
    /// The look-ahead for the regions that open recording windows.
    pub search: RingSearch,
}

impl RingReader {
    /// A reader at the start of one of the rings of `image`.
    pub fn new(image: ImageId) -> Self {
        Self {
            image,
            tail: 0,
            head: 0,
            owner: None,
            named: NamedRegions::default(),
            search: RingSearch::default(),
        }
    }

    /// Takes the records that concern only this thread. If it stops at one that must be ordered among
    /// other rings, it returns that record's ticks. `near_ticks` is any recent time.
    pub fn take_own_records(
        &mut self,
        ring: Ring,
        near_ticks: u64,
        recording: &mut Recording,
        handler: &mut impl CallHandler,
    ) -> Option<u64> {
        let mut released = self.tail;
        while self.tail < self.head {
            let record = ring.record(self.tail);
            let ticks = record.ticks(near_ticks);
            let time = recording.clock.time(ticks);
            if time >= recording.settled_until && !is_in_future(ticks) {
                return None;
            }
            let position = self.tail;
            if record.id() >= FIRST_SLOT || record.kind() == RecordKind::Message {
                let stretch = Stretch::starting_at(ticks, time, recording);
                self.take_named_regions(ring, stretch, recording, handler);
            }
            if self.tail == position {
                let Some(place) = self.place_if_own(record) else {
                    return Some(ticks);
                };
                self.tail += 1;
                self.take_step(record, place, time, recording, handler);
                let stretch = Stretch::starting_at(ticks, time, recording);
                self.take_patched_calls(ring, stretch, handler);
            }
            if let Some(owner) = &mut self.owner {
                owner.stack.regions.flush_if_full(&mut recording.part);
            }
            if self.tail - released >= BATCH {
                released = self.tail;
                ring.release(released);
            }
        }
        None
    }

    /// The place of a record on the thread's stack, unless the record may concern other threads.
    #[inline(always)]
    fn place_if_own(&self, record: RingRecord) -> Option<u64> {
        let is_own = match record.kind() {
            RecordKind::Enter | RecordKind::Exit => true,
            // Any other jump may go to a fiber that another thread has run.
            RecordKind::Resume => record.id() == LANDING_PAD,
            RecordKind::Message => false,
        };
        let place = self.owner.as_ref()?.stack.place_of(record.value());
        let has_no_pointer = record.value() < LOWEST_POINTER;
        place.or(has_no_pointer.then_some(0)).filter(|_| is_own)
    }

    /// Takes one record that is no message. A region is recorded if it is entered inside a window.
    pub fn take_step(
        &mut self,
        record: RingRecord,
        place: u64,
        time: u64,
        recording: &mut Recording,
        handler: &mut impl CallHandler,
    ) {
        let Some(RingOwner { stack, .. }) = &mut self.owner else {
            return;
        };
        let is_named = record.id() >= FIRST_SLOT;
        // The records of named regions may be dated back on purpose, as those of folded polls are.
        let is_backwards = !is_named && time + MAX_REORDERING_NS < stack.regions.last_time().0;
        recording.ring_losses.backward_times += u64::from(is_backwards);
        match record.kind() {
            RecordKind::Enter | RecordKind::Exit if is_named => {
                let is_in_window = recording.is_open_at(time);
                let dated = DatedRecord {
                    record,
                    place,
                    time,
                    is_in_window,
                };
                self.named.step(dated, stack, &mut recording.ring_losses);
            }
            RecordKind::Enter if recording.is_open_at(time) && !stack.is_muted => {
                let name = handler.function_name(record.id(), &mut recording.part);
                stack.enter(place, time, name);
            }
            RecordKind::Enter => stack.enter(place, time, None),
            RecordKind::Exit => stack.exit(place, time),
            RecordKind::Resume | RecordKind::Message => stack.unwind_to(place, time),
        }
    }

    /// Takes or skips the calls of patched functions that come next, as far as they are plain.
    #[inline(always)]
    fn take_patched_calls(&mut self, ring: Ring, stretch: Stretch, handler: &impl CallHandler) {
        let Some(RingOwner { stack, .. }) = &mut self.owner else {
            return;
        };
        let records = ring.records(self.tail, self.head);
        self.tail += if stretch.is_in_window && !stack.is_muted {
            take_plain_calls(records, stack, stretch.clock, handler.known_functions())
        } else {
            skip_plain_calls(records, stack, stretch.clock)
        };
    }

    /// Takes the wrapped calls and named regions that come next, up to the end of `stretch`.
    #[inline(never)]
    fn take_named_regions(
        &mut self,
        ring: Ring,
        stretch: Stretch,
        recording: &mut Recording,
        handler: &mut impl CallHandler,
    ) {
        let Some(RingOwner { stack, .. }) = &mut self.owner else {
            return;
        };
        let tracker = handler.call_tracker(self.image);
        let mut records = ring.records(self.tail, self.head.min(self.tail + BATCH));
        while let Some(record) = records.next()
            && let Some(time) = stretch.clock.time(record)
        {
            match record.kind() {
                RecordKind::Enter | RecordKind::Exit if record.id() >= FIRST_SLOT => {
                    let has_no_pointer = record.value() < LOWEST_POINTER;
                    let place = if has_no_pointer {
                        Some(0)
                    } else {
                        stack.place_of(record.value())
                    };
                    let Some(place) = place else { return };
                    let is_in_window = stretch.is_in_window;
                    let dated = DatedRecord {
                        record,
                        place,
                        time,
                        is_in_window,
                    };
                    self.named.step(dated, stack, &mut recording.ring_losses);
                    self.tail += 1;
                }
                RecordKind::Message if record.id() == CallInfo::ID.to_wire() => {
                    let Some(call) = read_call_info(&mut records) else {
                        return;
                    };
                    if !tracker.is_funneled() && !stands_alone(call.operation) {
                        return;
                    }
                    self.named
                        .describe_call(call, time, stack, tracker, recording);
                    self.tail += 3;
                }
                _ => return,
            }
        }
    }

    /// Skips all unread records, as the program has overwritten some.
    pub fn discard(&mut self, ring: Ring, recording: &mut Recording) {
        tracing::debug!(?self.image, self.tail, self.head, "a ring is damaged");
        recording.ring_losses.damaged_rings += 1;
        self.tail = self.head;
        ring.release(self.tail);
    }

    /// Ends the regions of the ring's thread, and leaves the ring without an owner.
    pub fn disown(&mut self, time: u64, root_ending: Ending, recording: &mut Recording) {
        self.named.forget_open_regions();
        let Some(RingOwner { mut stack, .. }) = self.owner.take() else {
            return;
        };
        stack.finish(time, root_ending);
        stack.regions.flush(&mut recording.part);
        // Entries outside recording windows are left out on purpose.
        if !recording.part.gate().has_edges() && !recording.ring_losses.omits_entries {
            recording.ring_losses.unmatched_exits += stack.unmatched_exits;
        }
    }
}

/// A stretch of time in which no recording window opens or closes, and ticks convert by one formula.
#[derive(Clone, Copy)]
struct Stretch {
    /// Converts the ticks of records within the stretch, and refuses others.
    clock: Segment,
    is_in_window: bool,
}

impl Stretch {
    #[inline(always)]
    fn starting_at(ticks: u64, time: u64, recording: &mut Recording) -> Self {
        let (is_in_window, next_edge) = recording.part.gate().at(time);
        let end = next_edge.min(recording.settled_until);
        Self {
            clock: recording.clock.segment(ticks).before(end),
            is_in_window,
        }
    }
}

/// Reads the payload of a [`CallInfo`], which fills two records.
#[inline(always)]
fn read_call_info(records: &mut impl Iterator<Item = RingRecord>) -> Option<CallInfo> {
    let RingRecord([first, second]) = records.next()?;
    let RingRecord([third, fourth]) = records.next()?;
    CallInfo::decode([first, second, third, fourth])
}

/// Stores entries and exits up to the first that is at all unusual, and returns how many it took.
#[inline(never)]
fn take_plain_calls(
    records: impl Iterator<Item = RingRecord>,
    stack: &mut ShadowStack,
    clock: Segment,
    names: &[NameId],
) -> u64 {
    let plain = stack.plain_pointers();
    // With the range as a start and a length, one comparison tests both of its ends.
    let (lowest, span) = (plain.start, plain.end.saturating_sub(plain.start));
    let steps = records.map_while(|record| {
        let name = match record.kind() {
            RecordKind::Enter => {
                let name = names.get(record.id() as usize);
                Some(*name.filter(|name| **name < FIRST_PLACEHOLDER)?)
            }
            RecordKind::Exit if record.id() < FIRST_SLOT => None,
            _ => return None,
        };
        let (place, time) = (record.value(), Nanos(clock.time(record)?));
        (place.wrapping_sub(lowest) < span).then_some(CallEvent { time, name, place })
    });
    stack.regions.burst(steps) as u64
}

/// Counts the entries and exits that come next and lie below all recorded regions. Between recording
/// windows, those can be passed over.
fn skip_plain_calls(
    records: impl Iterator<Item = RingRecord>,
    stack: &ShadowStack,
    clock: Segment,
) -> u64 {
    let plain = stack.plain_pointers();
    let below = plain.start..plain.end.min(stack.regions.place().unwrap_or(u64::MAX));
    let can_skip = |record: &RingRecord| {
        matches!(record.kind(), RecordKind::Enter | RecordKind::Exit)
            && record.id() < FIRST_SLOT
            && below.contains(&record.value())
            && clock.time(*record).is_some()
    };
    records.take_while(can_skip).count() as u64
}

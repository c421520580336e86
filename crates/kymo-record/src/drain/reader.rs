//! The reading of one ring, as far as it concerns no other.

use kymo_abi::record::{Kind, LANDING_PAD, MAX_PAYLOAD, Message, RECORD_BYTES, Record};
use kymo_store::{Ending, NameId, Step};

use super::Sink;
use super::shared::Ring;
use super::stacks::ShadowStack;
use super::triggers::Sent;
use crate::clock::Segment;
use crate::functions::RETIRED;

/// Records between two chances for the writer to go on.
const BATCH: u64 = 8192;

#[derive(Default)]
pub struct Reader {
    pub tail: u64,
    pub head: u64,
    /// The system id and the stack of the ring's present owner.
    pub owner: Option<(u32, ShadowStack)>,
    /// The pieces so far of the stack of a launch.
    pub copied_stack: Vec<u8>,
    /// How far it has been searched for the region that opens windows, and where that is open.
    searched: u64,
    trigger_place: Option<u64>,
}

/// Whether a record is too recent. One from the future is damaged, and must not block its ring.
pub fn must_wait(is_late: bool, ticks: u64) -> bool {
    is_late && ticks <= kymo_abi::ticks()
}

impl Reader {
    /// Takes entries and exits, up to a record that must be ordered, whose ticks it returns.
    pub fn take_calls(&mut self, ring: Ring, near: u64, sink: &mut Sink) -> Option<u64> {
        let mut released = self.tail;
        while self.tail < self.head {
            let record = ring.record(self.tail);
            let (ticks, kind) = (record.ticks(near), record.kind());
            let time = sink.clock.time(ticks);
            if must_wait(time >= sink.settled_until, ticks) {
                return None;
            }
            let Some((_, stack)) = &mut self.owner else { return Some(ticks) };
            let is_own =
                kind != Kind::Message && (kind != Kind::Resume || record.id() == LANDING_PAD);
            let Some(place) = stack.place(record.value()).filter(|_| is_own) else {
                return Some(ticks);
            };
            take_step(stack, record, place, time, sink);

            let (records, (is_open, edge)) =
                (ring.records(self.tail + 1, self.head), sink.part.gate().at(time));
            let clock = sink.clock.segment(ticks).before(edge.min(sink.settled_until));
            self.tail += 1 + match is_open {
                true => take_plain_calls(records, stack, clock, sink.functions.known_names()),
                false => skip_plain_calls(records, stack, clock),
            };
            stack.regions.flush_if_full(&mut sink.part);
            if self.tail - released >= BATCH {
                released = self.tail;
                ring.release(released);
            }
        }
        None
    }

    /// Adds the ticks at which the thread enters (1) or leaves (-1) one of the functions `ids`, up
    /// to `horizon`. Says whether it is then inside. `messages` gets those that may open a window too.
    pub fn find_crossings(
        &mut self,
        ring: Ring,
        ids: &[u32],
        horizon: u64,
        found: &mut Vec<(u64, isize)>,
        messages: &mut Vec<Sent>,
    ) -> bool {
        self.searched = self.searched.max(self.tail);
        let head = ring.head().min(self.tail + ring.capacity());
        while self.searched < head {
            let record = ring.record(self.searched);
            let (ticks, kind, value) = (record.ticks(horizon), record.kind(), record.value());
            if must_wait(ticks > horizon, ticks) {
                break;
            }
            self.searched += 1;
            let place =
                self.owner.as_ref().and_then(|(_, stack)| stack.place(value)).unwrap_or(value);
            let has_left = |open: &mut u64| match kind {
                Kind::Enter | Kind::Exit => place >= *open,
                Kind::Resume => place > *open,
                Kind::Message => matches!(
                    Message::from_wire(record.id()),
                    Some(Message::ThreadStart | Message::ThreadEnd)
                ),
            };
            found.extend(self.trigger_place.take_if(has_left).map(|_| (ticks, -1)));
            if kind == Kind::Message {
                let bytes = (value as usize).min(MAX_PAYLOAD);
                if let Some(message @ (Message::Marker | Message::ProfilerSwitch)) =
                    Message::from_wire(record.id())
                {
                    messages.push(Sent {
                        ticks,
                        message,
                        payload: ring.payload(self.searched, bytes),
                    });
                }
                self.searched += bytes.div_ceil(RECORD_BYTES) as u64;
            } else if kind == Kind::Enter
                && self.trigger_place.is_none()
                && ids.binary_search(&record.id()).is_ok()
            {
                self.trigger_place = Some(place);
                found.push((ticks, 1));
            }
        }
        self.trigger_place.is_some()
    }

    pub fn discard(&mut self, ring: Ring, sink: &mut Sink) {
        sink.losses.damaged_rings += 1;
        self.tail = self.head;
        ring.release(self.tail);
    }

    pub fn disown(&mut self, time: u64, root: Ending, sink: &mut Sink) {
        if let Some((_, mut stack)) = self.owner.take() {
            stack.finish(time, root);
            stack.regions.flush(&mut sink.part);
            // Otherwise entries were left out on purpose.
            if !sink.part.gate().has_edges() && !sink.functions.has_retired() {
                sink.losses.unmatched_exits += stack.unmatched_exits;
            }
        }
    }
}

/// A region is recorded if it is entered inside a window.
pub fn take_step(stack: &mut ShadowStack, record: Record, place: u64, time: u64, sink: &mut Sink) {
    match record.kind() {
        Kind::Enter => {
            let is_admitted = sink.part.gate().admits(time);
            stack.enter(
                place,
                time,
                is_admitted.then(|| sink.functions.name(record.id(), &mut sink.part)).flatten(),
            );
        }
        Kind::Exit => stack.exit(place, time),
        _ => stack.unwind_to(place, time),
    }
}

/// The recorder's hot loop. It stops at the first record that is at all unusual.
#[inline(never)]
fn take_plain_calls(
    records: impl Iterator<Item = Record>,
    stack: &mut ShadowStack,
    clock: Segment,
    names: &[NameId],
) -> u64 {
    let plain = stack.plain();
    let (lowest, span) = (plain.start, plain.end.saturating_sub(plain.start));
    let steps = records.map_while(|record| {
        let name = match record.kind() {
            Kind::Enter => Some(*names.get(record.id() as usize).filter(|name| **name < RETIRED)?),
            Kind::Exit => None,
            _ => return None,
        };
        let (place, time) = (record.value(), clock.time(record)?);
        (place.wrapping_sub(lowest) < span).then_some(Step { time, name, place })
    });
    stack.regions.burst(steps) as u64
}

/// The same between windows, where all that happens below the recorded frames is passed over.
fn skip_plain_calls(
    records: impl Iterator<Item = Record>,
    stack: &ShadowStack,
    clock: Segment,
) -> u64 {
    let plain = stack.plain();
    let below = plain.start..plain.end.min(stack.regions.place().unwrap_or(u64::MAX));
    let is_plain = |it: &Record| {
        matches!(it.kind(), Kind::Enter | Kind::Exit)
            && below.contains(&it.value())
            && clock.time(*it).is_some()
    };
    records.take_while(is_plain).count() as u64
}

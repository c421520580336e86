//! The reading of one ring, as far as it concerns no other.

use kymo_abi::python::Activation;
use kymo_abi::record::{LANDING_PAD, RecordKind, RingRecord};
use kymo_abi::runtime::{CallInfo, FIRST_SLOT, LOWEST_POINTER, Operation};
use kymo_store::{Ending, NameId, Nanos, Step};

use crate::rings::Sink;
use crate::rings::memory::Ring;
use crate::rings::named_regions::Runtime;
use crate::rings::shadow_stack::ShadowStack;
use crate::rings::trigger_search::Search;
use crate::sources::functions::RETIRED;
use crate::sources::mpi::Mpi;
use kymo_linux::clock::Segment;

/// Records between two chances for the writer to go on.
const BATCH: u64 = 8192;
/// A CPU reads its counter a little out of order, but never by this much.
const MAX_REORDERING_NS: u64 = 2_000;

#[derive(Default)]
pub struct Reader {
    pub tail: u64,
    pub head: u64,
    /// The system id and the stack of the ring's present owner.
    pub owner: Option<(u32, ShadowStack)>,
    /// The pieces so far of the stack of a launch.
    pub copied_stack: Vec<u8>,
    pub python_frames: Vec<Activation>,
    pub runtime: Runtime,
    pub search: Search,
}

/// Whether a record is too recent. One from the future is damaged, and must not block its ring.
pub fn must_wait(is_late: bool, ticks: u64) -> bool {
    is_late && ticks <= kymo_abi::ticks()
}

impl Reader {
    /// Takes entries and exits, up to a record that must be ordered, whose ticks it returns.
    pub fn take_calls(
        &mut self,
        ring: Ring,
        near: u64,
        mpi: &mut Mpi,
        sink: &mut Sink,
    ) -> Option<u64> {
        let mut released = self.tail;
        while self.tail < self.head {
            let record = ring.record(self.tail);
            let (ticks, kind) = (record.ticks(near), record.kind());
            let time = sink.clock.time(ticks);
            if must_wait(time >= sink.settled_until, ticks) {
                return None;
            }
            let before = self.tail;
            if record.id() >= FIRST_SLOT || kind == RecordKind::Message {
                self.take_runtime(ring, [ticks, time], mpi, sink);
            }
            if self.tail != before {
                if self.tail - released >= BATCH {
                    released = self.tail;
                    ring.release(released);
                }
                continue;
            }
            let Some((_, stack)) = &mut self.owner else {
                return Some(ticks);
            };
            let is_own = kind != RecordKind::Message
                && (kind != RecordKind::Resume || record.id() == LANDING_PAD);
            let place = stack
                .place(record.value())
                .or((record.value() < LOWEST_POINTER).then_some(0));
            let Some(place) = place.filter(|_| is_own) else {
                return Some(ticks);
            };
            take_step(stack, &mut self.runtime, record, [place, time], sink);

            let (records, (is_open, edge)) = (
                ring.records(self.tail + 1, self.head),
                sink.part.gate().at(time),
            );
            let clock = sink
                .clock
                .segment(ticks)
                .before(edge.min(sink.settled_until));
            self.tail += 1 + match is_open && !stack.is_muted {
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

    /// Takes the wrapped calls and named regions that come next, while their times are plain.
    #[inline(never)]
    fn take_runtime(
        &mut self,
        ring: Ring,
        [ticks, time]: [u64; 2],
        mpi: &mut Mpi,
        sink: &mut Sink,
    ) {
        let Some((_, stack)) = &mut self.owner else {
            return;
        };
        let (is_open, edge) = sink.part.gate().at(time);
        let clock = sink
            .clock
            .segment(ticks)
            .before(edge.min(sink.settled_until));
        let mut records = ring.records(self.tail, self.head.min(self.tail + BATCH));
        while let Some((record, time)) = records.next().and_then(|it| Some((it, clock.time(it)?))) {
            match record.kind() {
                RecordKind::Enter | RecordKind::Exit if record.id() >= FIRST_SLOT => {
                    let Some(place) = (record.value() < LOWEST_POINTER)
                        .then_some(0)
                        .or(stack.place(record.value()))
                    else {
                        break;
                    };
                    self.runtime
                        .step(record, (place, time), is_open, stack, &mut sink.losses);
                }
                RecordKind::Message if record.id() == CallInfo::ID.to_wire() => {
                    let Some((RingRecord([a, b]), RingRecord([c, d]))) =
                        records.next().zip(records.next())
                    else {
                        break;
                    };
                    let is_own = |it: &CallInfo| {
                        mpi.is_funneled
                            || matches!(
                                it.operation,
                                Operation::Bytes | Operation::Polls | Operation::Wait
                            )
                    };
                    let Some(detail) = CallInfo::decode([a, b, c, d]).filter(is_own) else {
                        break;
                    };
                    self.runtime.detail(detail, time, stack, mpi, sink);
                    self.tail += 2;
                }
                _ => break,
            }
            self.tail += 1;
        }
        stack.regions.flush_if_full(&mut sink.part);
    }

    pub fn discard(&mut self, ring: Ring, sink: &mut Sink) {
        sink.losses.damaged_rings += 1;
        self.tail = self.head;
        ring.release(self.tail);
    }

    pub fn disown(&mut self, time: u64, root: Ending, sink: &mut Sink) {
        self.runtime.forget_regions();
        if let Some((_, mut stack)) = self.owner.take() {
            stack.finish(time, root);
            stack.regions.flush(&mut sink.part);
            // Otherwise entries were left out on purpose.
            if !sink.part.gate().has_edges()
                && !sink.functions.has_retired()
                && !sink.losses.has_muted
            {
                sink.losses.unmatched_exits += stack.unmatched_exits;
            }
        }
    }
}

/// A region is recorded if it is entered inside a window.
pub fn take_step(
    stack: &mut ShadowStack,
    runtime: &mut Runtime,
    record: RingRecord,
    [place, time]: [u64; 2],
    sink: &mut Sink,
) {
    // Runtimes' records may be dated back on purpose, as folded polls are.
    let is_backwards = time + MAX_REORDERING_NS < stack.regions.last_time().0;
    sink.losses.backward_times += u64::from(is_backwards && record.id() < FIRST_SLOT);
    match record.kind() {
        RecordKind::Enter | RecordKind::Exit if record.id() >= FIRST_SLOT => runtime.step(
            record,
            (place, time),
            sink.part.gate().admits(Nanos(time)),
            stack,
            &mut sink.losses,
        ),
        RecordKind::Enter => {
            let is_admitted = sink.part.gate().admits(Nanos(time)) && !stack.is_muted;
            stack.enter(
                place,
                time,
                is_admitted
                    .then(|| sink.functions.name(record.id(), &mut sink.part))
                    .flatten(),
            );
        }
        RecordKind::Exit => stack.exit(place, time),
        _ => stack.unwind_to(place, time),
    }
}

/// The recorder's hot loop. It stops at the first record that is at all unusual.
#[inline(never)]
fn take_plain_calls(
    records: impl Iterator<Item = RingRecord>,
    stack: &mut ShadowStack,
    clock: Segment,
    names: &[NameId],
) -> u64 {
    let plain = stack.plain();
    let (lowest, span) = (plain.start, plain.end.saturating_sub(plain.start));
    let steps = records.map_while(|record| {
        let name = match record.kind() {
            RecordKind::Enter => Some(
                *names
                    .get(record.id() as usize)
                    .filter(|name| **name < RETIRED)?,
            ),
            RecordKind::Exit if record.id() < FIRST_SLOT => None,
            _ => return None,
        };
        let (place, time) = (record.value(), clock.time(record)?);
        (place.wrapping_sub(lowest) < span).then_some(Step {
            time: Nanos(time),
            name,
            place,
        })
    });
    stack.regions.burst(steps) as u64
}

/// The same between windows, where all that happens below the recorded frames is passed over.
fn skip_plain_calls(
    records: impl Iterator<Item = RingRecord>,
    stack: &ShadowStack,
    clock: Segment,
) -> u64 {
    let plain = stack.plain();
    let below = plain.start..plain.end.min(stack.regions.place().unwrap_or(u64::MAX));
    let is_plain = |it: &RingRecord| {
        matches!(it.kind(), RecordKind::Enter | RecordKind::Exit)
            && it.id() < FIRST_SLOT
            && below.contains(&it.value())
            && clock.time(*it).is_some()
    };
    records.take_while(is_plain).count() as u64
}

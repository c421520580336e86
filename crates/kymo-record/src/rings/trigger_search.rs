//! Looks ahead in rings for the functions, regions, markers and calls that open windows.

use kymo_abi::gpu::{Marker, MarkerKind};
use kymo_abi::lifecycle::{ProfilerSwitch, ThreadEnd, ThreadStart};
use kymo_abi::message::{AgentMessage, MessageId};
use kymo_abi::record::{MAX_PAYLOAD, Message, RECORD_BYTES, RecordKind, RingRecord};
use kymo_abi::runtime::NameDefinition;
use kymo_abi::runtime::{BY_NAME, FIRST_SLOT, IF_ANY, LOWEST_POINTER, Library};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::rings::memory::Ring;
use crate::rings::named_regions::Definition;
use crate::rings::reader::Reader;
use crate::rings::reader::must_wait;
use crate::session::schedule::Trigger;

const MARKER: MessageId = Message::Marker.id();

pub struct Sent {
    pub ticks: u64,
    pub message: MessageId,
    pub payload: Vec<u8>,
}

/// That of one ring.
#[derive(Default)]
pub struct Search {
    position: u64,
    /// That of the frame that matches, while it is open.
    place: Option<u64>,
    /// By id: each slot's library, and whether its name matches.
    slots: FxHashMap<u32, (Library, bool)>,
    /// Those that are open, from the first that matches.
    floating: Vec<(u32, Library, bool)>,
}

impl Search {
    fn open(&self) -> usize {
        usize::from(self.place.is_some()) + usize::from(!self.floating.is_empty())
    }

    fn follow_floating(&mut self, record: RingRecord) {
        if record.kind() == RecordKind::Enter {
            let slot = self
                .slots
                .get(&record.id())
                .filter(|(_, matches)| *matches || !self.floating.is_empty())
                .filter(|_| self.floating.len() < crate::rings::named_regions::MAX_FLOATING);
            return self
                .floating
                .extend(slot.map(|&(library, matches)| (record.id(), library, matches)));
        }
        let is_it = |&(id, library, _): &(u32, Library, bool)| {
            if record.value() % IF_ANY == BY_NAME {
                id == record.id()
            } else {
                library.number() == record.value() % IF_ANY
            }
        };
        self.floating
            .iter()
            .rposition(is_it)
            .map(|index| self.floating.remove(index));
        self.floating.drain(
            ..self
                .floating
                .iter()
                .take_while(|(.., matches)| !matches)
                .count(),
        );
    }
}

impl Reader {
    /// Adds the ticks at which the thread enters (1) or leaves (-1) one of the functions `ids` or a
    /// region that matches, up to `horizon`. Returns how many are then open. `messages` gets those
    /// that may open a window for the whole process.
    pub fn find_crossings(
        &mut self,
        ring: Ring,
        (trigger, ids): (&Trigger, &[u32]),
        horizon: u64,
        found: &mut Vec<(u64, isize)>,
        messages: &mut Vec<Sent>,
    ) -> usize {
        let (search, head) = (
            &mut self.search,
            ring.head().min(self.tail + ring.capacity()),
        );
        search.position = search.position.max(self.tail);
        while search.position < head {
            let record = ring.record(search.position);
            let (ticks, kind, value, before) = (
                record.ticks(horizon),
                record.kind(),
                record.value(),
                search.open(),
            );
            if must_wait(ticks > horizon, ticks) {
                break;
            }
            search.position += 1;
            let place = self
                .owner
                .as_ref()
                .and_then(|(_, stack)| stack.place(value))
                .unwrap_or(value);
            match kind {
                RecordKind::Message => {
                    let bytes = (value as usize).min(MAX_PAYLOAD);
                    let payload = || ring.payload(search.position, bytes);
                    match MessageId::from_wire(record.id()) {
                        Some(ThreadStart::ID | ThreadEnd::ID) => {
                            (search.place, search.floating) = Default::default()
                        }
                        Some(message @ (MARKER | ProfilerSwitch::ID)) => messages.push(Sent {
                            ticks,
                            message,
                            payload: payload(),
                        }),
                        Some(NameDefinition::ID) => {
                            search
                                .slots
                                .extend(Definition::decode(&payload()).map(|it| {
                                    let matches = trigger.region().is_some_and(|pattern| {
                                        pattern.matches_function(&String::from_utf8_lossy(it.text))
                                    });
                                    (FIRST_SLOT + it.slot as u32, (it.library, matches))
                                }))
                        }
                        _ => {}
                    }
                    search.position += bytes.div_ceil(RECORD_BYTES) as u64;
                }
                _ if value < LOWEST_POINTER => search.follow_floating(record),
                _ => {
                    search.place.take_if(|open| {
                        place > *open || place == *open && kind != RecordKind::Resume
                    });
                    let matches = || {
                        ids.binary_search(&record.id()).is_ok()
                            || search.slots.get(&record.id()).is_some_and(|(_, it)| *it)
                    };
                    search.place = search
                        .place
                        .or_else(|| (kind == RecordKind::Enter && matches()).then_some(place));
                }
            }
            found.extend(
                Some((ticks, search.open() as isize - before as isize))
                    .filter(|(_, change)| *change != 0),
            );
        }
        search.open()
    }
}

#[derive(Default)]
pub struct Marked {
    /// By thread and domain: the depth within a range that matches.
    pushed: FxHashMap<(u32, u64), usize>,
    started: FxHashSet<u64>,
    is_profiling: bool,
}

impl Marked {
    /// Adds the ticks of each change in the number that are open, and returns that number.
    pub fn follow(
        &mut self,
        mut messages: Vec<Sent>,
        trigger: &Trigger,
        found: &mut Vec<(u64, isize)>,
    ) -> usize {
        messages.sort_by_key(|it| it.ticks);
        for sent in messages {
            let before = self.open() as isize;
            let ticks = self.take(&sent, trigger).unwrap_or(sent.ticks);
            found.extend(
                Some((ticks, self.open() as isize - before)).filter(|(_, change)| *change != 0),
            );
        }
        self.open()
    }

    fn open(&self) -> usize {
        self.pushed.len() + self.started.len() + usize::from(self.is_profiling)
    }

    /// Returns a marker's own ticks, which are its range's.
    fn take(&mut self, sent: &Sent, trigger: &Trigger) -> Option<u64> {
        if sent.message == ProfilerSwitch::ID {
            self.is_profiling = matches!(trigger, Trigger::ProfilerCalls) && sent.payload == [1];
            return None;
        }
        let (pattern, (marker, texts)) = (trigger.region()?, Marker::decode(&sent.payload)?);
        let (matches, place) = (
            || pattern.matches_function(&kymo_gpu::marker_name(texts)),
            (marker.tid, marker.key),
        );
        match (marker.kind, self.pushed.get_mut(&place)) {
            (MarkerKind::Push, Some(depth)) => *depth += 1,
            (MarkerKind::Push, None) if matches() => _ = self.pushed.insert(place, 0),
            (MarkerKind::Pop | MarkerKind::Leave, Some(0)) => _ = self.pushed.remove(&place),
            (MarkerKind::Pop | MarkerKind::Leave, Some(depth)) => *depth -= 1,
            (MarkerKind::Start, _) if matches() => _ = self.started.insert(marker.key),
            (MarkerKind::End, _) => _ = self.started.remove(&marker.key),
            _ => {}
        }
        Some(marker.ticks)
    }
}

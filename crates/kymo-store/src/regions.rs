//! The encoding of one thread's regions.
//!
//! A chunk starts with the regions that are open: their number, then a name and an age for each.
//! Each event is `nanoseconds since the last << 2 | code`, and for some codes one more number.

use crate::chunk::{Header, Kind};
use crate::{Ending, NameId, PartWriter, ThreadId, varint};

const CALL: u64 = 0;
const RETURN: u64 = 1;
const CONTINUE: u64 = 2;
const OTHER_END: u64 = 3;
const ENDINGS: [Ending; 4] =
    [Ending::Returned, Ending::Unwound, Ending::Suspended, Ending::Unfinished];

#[derive(Clone, Copy, Debug)]
pub struct Open {
    pub name: NameId,
    pub is_call: bool,
    pub start: u64,
}

/// Buffers the regions of one thread. Times never go back: an earlier one counts as the latest.
pub struct RegionStream {
    thread: ThreadId,
    open: Vec<Open>,
    payload: Vec<u8>,
    /// The length of the payload before its first event.
    carried_bytes: usize,
    start: u64,
    time: u64,
}

impl RegionStream {
    /// A stream for a thread that starts at `time`.
    pub fn new(thread: ThreadId, time: u64) -> Self {
        Self { thread, open: Vec::new(), payload: vec![0], carried_bytes: 1, start: time, time }
    }

    /// Opens a region, or without `is_call` a later slice of one.
    #[inline(always)]
    pub fn enter(&mut self, time: u64, name: NameId, is_call: bool) {
        self.event(time, if is_call { CALL } else { CONTINUE });
        varint::put(&mut self.payload, name.into());
        self.open.push(Open { name, is_call, start: self.time });
    }

    /// Ends the innermost open region, if there is one, and returns its name.
    #[inline(always)]
    pub fn exit(&mut self, time: u64, ending: Ending) -> Option<NameId> {
        let name = self.open.pop()?.name;
        if ending == Ending::Returned {
            self.event(time, RETURN);
        } else {
            self.event(time, OTHER_END);
            self.payload.push(ending as u8);
        }
        Some(name)
    }

    #[inline(always)]
    fn event(&mut self, time: u64, code: u64) {
        let elapsed = time.saturating_sub(self.time);
        self.time += elapsed;
        varint::put(&mut self.payload, elapsed << 2 | code);
    }

    /// Writes a chunk if enough has gathered. Chunks grow with the open stack that they carry.
    pub fn flush_if_full(&mut self, part: &mut PartWriter) {
        if self.payload.len() >= part.chunk_bytes() + 4 * self.carried_bytes {
            self.flush(part);
        }
    }

    /// Writes whatever has gathered.
    pub fn flush(&mut self, part: &mut PartWriter) {
        if self.payload.len() == self.carried_bytes {
            return;
        }
        let (owner, start, end) = (self.thread, self.start, self.time);
        part.write_events(Header { kind: Kind::Regions, owner, start, end }, &self.payload);
        self.start = end;
        self.payload.clear();
        varint::put(&mut self.payload, self.open.len() as u64);
        for open in &self.open {
            varint::put(&mut self.payload, u64::from(open.name) << 1 | u64::from(open.is_call));
            varint::put(&mut self.payload, end - open.start);
        }
        self.carried_bytes = self.payload.len();
    }
}

pub enum Event {
    Enter { name: NameId, is_call: bool },
    Exit(Ending),
}

/// Decodes one chunk. Its methods return `None` for bytes that make no sense.
pub struct Decoder<'a> {
    pub bytes: &'a [u8],
    /// The run's id for each of the part's names.
    pub names: &'a [NameId],
    pub time: u64,
}

impl Decoder<'_> {
    pub fn carried(&mut self) -> Option<Vec<Open>> {
        (0..varint::take(&mut self.bytes)?)
            .map(|_| {
                let tagged = varint::take(&mut self.bytes)?;
                let start = self.time.checked_sub(varint::take(&mut self.bytes)?)?;
                let name = *self.names.get((tagged >> 1) as usize)?;
                Some(Open { name, is_call: tagged & 1 == 1, start })
            })
            .collect()
    }

    #[inline(always)]
    pub fn event(&mut self) -> Option<Event> {
        let head = varint::take(&mut self.bytes)?;
        self.time = self.time.checked_add(head >> 2)?;
        if head & 3 == RETURN {
            return Some(Event::Exit(Ending::Returned));
        }
        let operand = varint::take(&mut self.bytes)? as usize;
        Some(match head & 3 {
            OTHER_END => Event::Exit(*ENDINGS.get(operand)?),
            code => Event::Enter { name: *self.names.get(operand)?, is_call: code == CALL },
        })
    }
}

//! Encodes and decodes the *regions* of one thread, which are its traced calls and other nested
//! spans of time.
//!
//! A chunk starts with the regions that are open, which it *carries* over from the last: their
//! number, then a name and an age for each. Each event is `nanoseconds since the last << 2 | code`,
//! and for some codes one more number.

use crate::format::chunk::{Header, Kind};
use crate::{Ending, NameId, Nanos, Note, PartWriter, Region, ThreadId, varint};

// The codes of events. The even ones enter a region, and `CONTINUE` does so without a new call.
const CALL: u64 = 0;
const RETURN: u64 = 1;
const CONTINUE: u64 = 2;
const OTHER_END: u64 = 3;
const ENDINGS: [Ending; 4] = [
    Ending::Returned,
    Ending::Unwound,
    Ending::Suspended,
    Ending::Unfinished,
];

/// A code in place of an ending: the metrics of the innermost region follow, and then its end.
const MEASURES: u64 = 4;
/// A code in place of an ending: a note on the innermost region follows, which takes no time.
const NOTE: u64 = 5;

/// What one burst may add: the bytes of events, and new levels of nesting.
const BURST_BYTES: usize = 2048;
const BURST_DEPTH: usize = 32;
const LONGEST_EVENT: usize = 16;

/// A region that has begun, with the `data` that its user keeps for it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Open<T> {
    pub name: NameId,
    pub is_call: bool,
    pub start: u64,
    /// What the writer's or reader's user keeps with the region.
    pub data: T,
}

/// A call or a return, for [`RegionStream::burst`].
pub struct CallEvent {
    /// When it happened.
    pub time: Nanos,
    /// The function that is called, or `None` for a return.
    pub name: Option<NameId>,
    /// A call is placed below its caller, and a return at the place of its call.
    pub place: u64,
}

/// A region that has ended.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct RegionDuration {
    pub name: NameId,
    pub is_call: bool,
    pub duration: Nanos,
}

impl<T> Open<T> {
    /// The region, once it has ended at `end`.
    #[inline(always)]
    pub fn ended(&self, end: u64, ending: Ending) -> Region {
        Region {
            name: self.name,
            start: Nanos(self.start),
            end: Nanos(end),
            is_call: self.is_call,
            ending,
        }
    }

    fn duration_until(&self, end: u64) -> RegionDuration {
        RegionDuration {
            name: self.name,
            is_call: self.is_call,
            duration: Nanos(end.saturating_sub(self.start)),
        }
    }
}

/// Buffers the regions of one thread. Times never go back: an earlier one counts as the latest.
pub struct RegionStream {
    thread: ThreadId,
    /// The open regions, each with its place on the thread's stack, which is not stored.
    open: Vec<Open<u64>>,
    payload: Vec<u8>,
    /// The length of the payload before its first event.
    carried_bytes: usize,
    /// The start of the chunk, and the time of its last event.
    start: u64,
    time: u64,
    /// The file of its last chunk, if files are deleted.
    segment: Option<usize>,
    /// The latest values of the metrics, and those at the start of each open region.
    metrics: Vec<Option<u64>>,
    metrics_at_start: Vec<Option<u64>>,
    /// If this is present, each region that ends is added to it.
    pub ended_regions: Option<Vec<RegionDuration>>,
}

impl RegionStream {
    /// A stream for a thread that starts at `time`.
    pub fn new(thread: ThreadId, Nanos(time): Nanos) -> Self {
        // The first chunk carries no regions, which takes one byte to say.
        Self {
            thread,
            open: Vec::new(),
            payload: vec![0],
            carried_bytes: 1,
            start: time,
            time,
            segment: None,
            metrics: Vec::new(),
            metrics_at_start: Vec::new(),
            ended_regions: None,
        }
    }

    /// Takes the thread's metrics as they are now. Regions that are open at the first call count
    /// from it.
    pub fn measure(&mut self, values: Vec<Option<u64>>) {
        if values.len() != self.metrics.len() {
            self.metrics_at_start = values.repeat(self.open.len());
        }
        self.metrics = values;
    }

    /// The time of the last event. An earlier one is stored with this time.
    pub fn last_time(&self) -> Nanos {
        Nanos(self.time)
    }

    /// The open regions, as if they ended at `time`. The outermost comes first.
    pub fn open_durations(&self, Nanos(time): Nanos) -> impl Iterator<Item = RegionDuration> {
        self.open
            .iter()
            .map(move |open| open.duration_until(time.max(self.time)))
    }

    /// Opens a region, or without `is_call` a later slice of one.
    #[inline(always)]
    pub fn enter(&mut self, Nanos(time): Nanos, name: NameId, is_call: bool, place: u64) {
        self.event(time, if is_call { CALL } else { CONTINUE });
        varint::put(&mut self.payload, name.into());
        self.open.push(Open {
            name,
            is_call,
            start: self.time,
            data: place,
        });
        if !self.metrics.is_empty() {
            self.metrics_at_start.extend(&self.metrics);
        }
    }

    /// Adds to what is known of the innermost open region.
    #[inline(always)]
    pub fn note(&mut self, note: Note) {
        self.payload.extend([OTHER_END as u8, NOTE as u8]);
        note.encode(&mut self.payload);
    }

    /// The place and the name of each open region, the innermost first.
    pub fn open_places(&self) -> impl Iterator<Item = (u64, NameId)> {
        self.open.iter().rev().map(|open| (open.data, open.name))
    }

    /// The place of the innermost open region.
    #[inline]
    pub fn place(&self) -> Option<u64> {
        self.open.last().map(|open| open.data)
    }

    /// Appends calls and returns for as long as they nest plainly, up to a bound, and says how
    /// many.
    ///
    /// It does what [`Self::enter`] and [`Self::exit`] do, with all state in registers.
    #[inline(always)]
    pub fn burst(&mut self, steps: impl Iterator<Item = CallEvent>) -> usize {
        if !self.metrics.is_empty() {
            return 0;
        }
        let Some(mut ended_regions) = self.ended_regions.take() else {
            return self.burst_with(steps, |_| ());
        };
        let taken = self.burst_with(steps, |region| ended_regions.push(region));
        self.ended_regions = Some(ended_regions);
        taken
    }

    #[inline(always)]
    fn burst_with(
        &mut self,
        steps: impl Iterator<Item = CallEvent>,
        mut on_end: impl FnMut(RegionDuration),
    ) -> usize {
        let mut depth = self.open.len();
        let mut time = self.time;
        let mut taken = 0;
        let Some(mut top) = self.place() else {
            return 0;
        };
        self.open.resize(depth + BURST_DEPTH, Open::default());
        let open = &mut self.open[..];
        let mut bytes = [0; BURST_BYTES];
        let mut length = 0;
        for step in steps {
            let Some(room) = bytes[length..].first_chunk_mut::<LONGEST_EVENT>() else {
                break;
            };
            let Some(elapsed) = step.time.0.checked_sub(time) else {
                break;
            };
            match step.name {
                Some(name) if step.place < top && depth < open.len() => {
                    let head = varint::put_at(room, 0, elapsed << 2 | CALL);
                    length += varint::put_at(room, head, name.into());
                    open[depth] = Open {
                        name,
                        is_call: true,
                        start: step.time.0,
                        data: step.place,
                    };
                    depth += 1;
                    top = step.place;
                }
                None if step.place == top && depth > 1 => {
                    length += varint::put_at(room, 0, elapsed << 2 | RETURN);
                    depth -= 1;
                    if let Some(region) = open.get(depth) {
                        on_end(region.duration_until(step.time.0));
                    }
                    top = open[depth - 1].data;
                }
                _ => break,
            }
            time = step.time.0;
            taken += 1;
        }
        self.open.truncate(depth);
        self.payload.extend(&bytes[..length]);
        self.time = time;
        taken
    }

    /// Ends the innermost open region, if there is one, and returns its name.
    #[inline(always)]
    pub fn exit(&mut self, Nanos(time): Nanos, ending: Ending) -> Option<NameId> {
        let region = self.open.pop()?.duration_until(time.max(self.time));
        if let Some(ended_regions) = &mut self.ended_regions {
            ended_regions.push(region);
        }
        if !self.metrics.is_empty() {
            self.write_measures(time);
        }
        if ending == Ending::Returned {
            self.event(time, RETURN);
        } else {
            self.event(time, OTHER_END);
            self.payload.push(ending as u8);
        }
        Some(region.name)
    }

    #[cold]
    fn write_measures(&mut self, time: u64) {
        self.event(time, OTHER_END);
        self.payload
            .extend([MEASURES as u8, self.metrics.len() as u8]);
        let at_start = self
            .metrics_at_start
            .drain(self.open.len() * self.metrics.len()..);
        for (before, now) in at_start.zip(&self.metrics) {
            let increase = before
                .zip(*now)
                .and_then(|(before, now)| now.checked_sub(before));
            varint::put(
                &mut self.payload,
                increase.map_or(0, |increase| increase.saturating_add(1)),
            );
        }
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

    /// Writes whatever has gathered. Open regions are repeated before their file is deleted.
    pub fn flush(&mut self, part: &mut PartWriter) {
        let is_safe = self.open.is_empty() || self.segment == part.passing_segment();
        if self.payload.len() == self.carried_bytes && is_safe {
            return;
        }
        let end = self.time;
        let header = Header {
            kind: Kind::Regions,
            owner: self.thread.0,
            start: self.start,
            end,
        };
        part.write_events(header, &self.payload);
        self.start = end;
        self.segment = part.passing_segment();
        self.payload.clear();
        varint::put(&mut self.payload, self.open.len() as u64);
        for open in &self.open {
            varint::put(
                &mut self.payload,
                u64::from(open.name) << 1 | u64::from(open.is_call),
            );
            varint::put(&mut self.payload, end - open.start);
        }
        self.carried_bytes = self.payload.len();
    }
}

/// What a chunk says of the innermost region, beside its start and end.
pub enum Extra<T> {
    /// A measurement: how much the metric with this index rose during the region.
    Measure { index: usize, increase: u64 },
    /// A note, with the data of its region.
    Note(T, Note),
}

/// A thread's open regions, in a buffer with room for all that one chunk can add.
pub struct OpenStack<'a, T> {
    /// The regions are in `slots[1..=depth]`. The first slot stands for the parent of the outermost.
    pub slots: &'a mut [Open<T>],
    pub depth: usize,
}

impl<'a, T: Copy + Default> OpenStack<'a, T> {
    /// Copies `open` into `buffer`, with room for `events`, of which each entry takes two bytes or more.
    pub fn in_buffer(buffer: &'a mut Vec<Open<T>>, open: &[Open<T>], events: &Decoder) -> Self {
        let needed = 2 + open.len() + events.bytes.len() / 2;
        buffer.resize(buffer.len().max(needed), Open::default());
        buffer[1..=open.len()].copy_from_slice(open);
        Self {
            slots: buffer,
            depth: open.len(),
        }
    }
}

/// Decodes one chunk. Its methods return `None` for bytes that make no sense.
#[derive(Clone, Copy)]
pub struct Decoder<'a> {
    pub bytes: &'a [u8],
    /// The run's id for each of the part's names.
    pub names: &'a [NameId],
    pub time: u64,
    /// Whether it has stopped before a name that is not defined.
    pub lacks_name: bool,
}

impl Decoder<'_> {
    /// Takes the regions that are open at the start of the chunk.
    pub fn carried<T: Default>(&mut self) -> Option<Vec<Open<T>>> {
        let mut open = Vec::new();
        for _ in 0..varint::take(&mut self.bytes)? {
            let name_and_flag = varint::take(&mut self.bytes)?;
            let age = varint::take(&mut self.bytes)?;
            open.push(Open {
                name: *self.names.get((name_and_flag >> 1) as usize)?,
                is_call: name_and_flag & 1 == 1,
                start: self.time.checked_sub(age)?,
                data: T::default(),
            });
        }
        Some(open)
    }

    /// Applies the events before `until` to `stack`, and returns its new depth. `enter` and `exit`
    /// get each region with the data of its parent, and `extra` gets what else is known of it.
    #[inline(always)]
    pub fn run<S, T: Copy>(
        &mut self,
        until: u64,
        stack: OpenStack<T>,
        state: &mut S,
        enter: impl Fn(&mut S, T, NameId, u64, bool) -> T,
        exit: impl Fn(&mut S, T, T, Region),
        extra: impl Fn(&mut S, Extra<T>),
    ) -> Option<usize> {
        let OpenStack {
            slots: open,
            mut depth,
        } = stack;
        let Self {
            mut bytes,
            names,
            mut time,
            ..
        } = *self;
        while !bytes.is_empty() {
            let mut rest = bytes;
            let head = varint::take(&mut rest)?;
            let now = time.checked_add(head >> 2)?;
            if now >= until {
                break;
            }
            if head & 1 == CALL {
                let Some(&name) = names.get(varint::take(&mut rest)? as usize) else {
                    self.lacks_name = true;
                    break;
                };
                let is_call = head & 3 == CALL;
                let data = enter(state, open.get(depth)?.data, name, now, is_call);
                depth += 1;
                *open.get_mut(depth)? = Open {
                    name,
                    is_call,
                    start: now,
                    data,
                };
            } else {
                let ending = match head & 3 {
                    RETURN => Ending::Returned,
                    _ => match varint::take(&mut rest)? {
                        MEASURES => {
                            bytes = take_measures(rest, |index, increase| {
                                extra(state, Extra::Measure { index, increase })
                            })?;
                            time = now;
                            continue;
                        }
                        NOTE => {
                            let data = open.get(depth).filter(|_| depth > 0)?.data;
                            bytes = take_note(rest, names, |note| {
                                extra(state, Extra::Note(data, note))
                            })?;
                            continue;
                        }
                        ending => *ENDINGS.get(ending as usize)?,
                    },
                };
                let region = *open.get(depth)?;
                depth = depth.checked_sub(1)?;
                exit(
                    state,
                    open[depth].data,
                    region.data,
                    region.ended(now, ending),
                );
            }
            (bytes, time) = (rest, now);
        }
        (self.bytes, self.time) = (bytes, time);
        Some(depth)
    }
}

/// Passes each metric's index and increase to `take`, and returns the bytes after them.
#[cold]
fn take_measures(mut bytes: &[u8], mut take: impl FnMut(usize, u64)) -> Option<&[u8]> {
    for index in 0..varint::take(&mut bytes)? as usize {
        // Zero stands for an increase that is not known.
        if let Some(increase) = varint::take(&mut bytes)?.checked_sub(1) {
            take(index, increase);
        }
    }
    Some(bytes)
}

/// Passes a note to `take`, and returns the bytes after it. Returning the note too would stall on
/// its copy through memory.
#[cold]
#[inline(never)]
fn take_note<'a>(
    mut bytes: &'a [u8],
    names: &[NameId],
    take: impl FnOnce(Note),
) -> Option<&'a [u8]> {
    take(Note::decode(&mut bytes, names)?);
    Some(bytes)
}

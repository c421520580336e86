//! Encodes and decodes the *regions* of one thread, which are its traced calls and other nested
//! spans of time.
//!
//! A chunk starts with the regions that are open: their number, then a name and an age for each.
//! Each event is `nanoseconds since the last << 2 | code`, and for some codes one more number.
//!
//! A *part* is all that one recorder stores of a recording, in a folder of its own.

use crate::format::chunk::{Header, Kind};
use crate::{Ending, NameId, Nanos, Note, PartWriter, Region, ThreadId, varint};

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
    fn lap(&self, end: u64) -> RegionDuration {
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
    start: u64,
    time: u64,
    /// The file of its last chunk, if files are deleted.
    segment: Option<usize>,
    /// The latest values of the metrics, and those at the start of each open region.
    meter: Vec<Option<u64>>,
    meter_at_start: Vec<Option<u64>>,
    /// If this is present, each region that ends is added to it.
    pub laps: Option<Vec<RegionDuration>>,
}

impl RegionStream {
    /// A stream for a thread that starts at `time`.
    pub fn new(thread: ThreadId, Nanos(time): Nanos) -> Self {
        let (open, segment, meter, meter_at_start, laps) = Default::default();
        let (payload, carried_bytes, start) = (vec![0], 1, time);
        Self {
            thread,
            open,
            payload,
            carried_bytes,
            start,
            time,
            segment,
            meter,
            meter_at_start,
            laps,
        }
    }

    /// Takes the thread's metrics as they are now. Regions that are open at the first call count
    /// from it.
    pub fn measure(&mut self, values: Vec<Option<u64>>) {
        if values.len() != self.meter.len() {
            self.meter_at_start = values.repeat(self.open.len());
        }
        self.meter = values;
    }

    /// The time of the last event. An earlier one is stored with this time.
    pub fn last_time(&self) -> Nanos {
        Nanos(self.time)
    }

    /// The open regions, as if they ended at `time`. The outermost comes first.
    pub fn open_laps(&self, Nanos(time): Nanos) -> impl Iterator<Item = RegionDuration> {
        self.open
            .iter()
            .map(move |open| open.lap(time.max(self.time)))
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
        if !self.meter.is_empty() {
            self.meter_at_start.extend(&self.meter);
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

    /// Takes steps for as long as they nest plainly, up to a bound, and says how many.
    ///
    /// It does what [`Self::enter`] and [`Self::exit`] do, with all state in registers.
    #[inline(always)]
    pub fn burst(&mut self, steps: impl Iterator<Item = CallEvent>) -> usize {
        if !self.meter.is_empty() {
            return 0;
        }
        let Some(mut laps) = self.laps.take() else {
            return self.burst_with(steps, |_| ());
        };
        let taken = self.burst_with(steps, |lap| laps.push(lap));
        self.laps = Some(laps);
        taken
    }

    #[inline(always)]
    fn burst_with(
        &mut self,
        steps: impl Iterator<Item = CallEvent>,
        mut on_lap: impl FnMut(RegionDuration),
    ) -> usize {
        let (mut depth, mut time, mut taken) = (self.open.len(), self.time, 0);
        let Some(mut top) = self.place() else {
            return 0;
        };
        self.open.resize(depth + BURST_DEPTH, Open::default());
        let (open, mut bytes, mut length) = (&mut self.open[..], [0; BURST_BYTES], 0);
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
                    (depth, top) = (depth + 1, step.place);
                }
                None if step.place == top && depth > 1 => {
                    length += varint::put_at(room, 0, elapsed << 2 | RETURN);
                    open.get(depth - 1)
                        .inspect(|region| on_lap(region.lap(step.time.0)));
                    (depth, top) = (depth - 1, open[depth - 2].data);
                }
                _ => break,
            }
            (time, taken) = (step.time.0, taken + 1);
        }
        self.open.truncate(depth);
        self.payload.extend(&bytes[..length]);
        self.time = time;
        taken
    }

    /// Ends the innermost open region, if there is one, and returns its name.
    #[inline(always)]
    pub fn exit(&mut self, Nanos(time): Nanos, ending: Ending) -> Option<NameId> {
        let lap = self.open.pop()?.lap(time.max(self.time));
        self.laps.iter_mut().for_each(|laps| laps.push(lap));
        if !self.meter.is_empty() {
            self.write_measures(time);
        }
        if ending == Ending::Returned {
            self.event(time, RETURN);
        } else {
            self.event(time, OTHER_END);
            self.payload.push(ending as u8);
        }
        Some(lap.name)
    }

    #[cold]
    fn write_measures(&mut self, time: u64) {
        self.event(time, OTHER_END);
        self.payload
            .extend([MEASURES as u8, self.meter.len() as u8]);
        let at_start = self
            .meter_at_start
            .drain(self.open.len() * self.meter.len()..);
        for (before, now) in at_start.zip(&self.meter) {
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
        let (owner, start, end) = (self.thread, self.start, self.time);
        part.write_events(
            Header {
                kind: Kind::Regions,
                owner: owner.0,
                start,
                end,
            },
            &self.payload,
        );
        (self.start, self.segment) = (end, part.passing_segment());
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

/// What concerns the innermost region.
pub enum Extra<T> {
    /// A metric's index, and its increase.
    Measure(usize, u64),
    /// A note, with the data of its region.
    Note(T, Note),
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
    pub fn carried<T: Default>(&mut self) -> Option<Vec<Open<T>>> {
        (0..varint::take(&mut self.bytes)?)
            .map(|_| {
                let tagged = varint::take(&mut self.bytes)?;
                let start = self.time.checked_sub(varint::take(&mut self.bytes)?)?;
                let name = *self.names.get((tagged >> 1) as usize)?;
                Some(Open {
                    name,
                    is_call: tagged & 1 == 1,
                    start,
                    data: T::default(),
                })
            })
            .collect()
    }

    /// Applies the events before `until` to `open[1..=depth]`, which has room for all of them.
    /// `enter` and `exit` get each region with its parent, and `measure` what else is known of it.
    /// Returns the new depth.
    #[inline(always)]
    pub fn run<S, T: Copy>(
        &mut self,
        until: u64,
        (open, mut depth): (&mut [Open<T>], usize),
        state: &mut S,
        enter: impl Fn(&mut S, T, NameId, u64, bool) -> T,
        exit: impl Fn(&mut S, T, T, Region),
        measure: impl Fn(&mut S, Extra<T>),
    ) -> Option<usize> {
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
                            (bytes, time) = (
                                measures(rest, |index, increase| {
                                    measure(state, Extra::Measure(index, increase))
                                })?,
                                now,
                            );
                            continue;
                        }
                        NOTE => {
                            let data = open.get(depth).filter(|_| depth > 0)?.data;
                            bytes = take_note(rest, names, |note| {
                                measure(state, Extra::Note(data, note))
                            })?;
                            continue;
                        }
                        ending => *ENDINGS.get(ending as usize)?,
                    },
                };
                let Open {
                    name,
                    is_call,
                    start,
                    data,
                } = *open.get(depth)?;
                depth = depth.checked_sub(1)?;
                exit(
                    state,
                    open[depth].data,
                    data,
                    Region {
                        name,
                        start: Nanos(start),
                        end: Nanos(now),
                        is_call,
                        ending,
                    },
                );
            }
            (bytes, time) = (rest, now);
        }
        (self.bytes, self.time) = (bytes, time);
        Some(depth)
    }
}

/// Returns the bytes after them.
#[cold]
fn measures(mut bytes: &[u8], mut take: impl FnMut(usize, u64)) -> Option<&[u8]> {
    for index in 0..varint::take(&mut bytes)? as usize {
        varint::take(&mut bytes)?
            .checked_sub(1)
            .into_iter()
            .for_each(|value| take(index, value));
    }
    Some(bytes)
}

/// Returns the bytes after it. Returning the note too would stall on its copy through memory.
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

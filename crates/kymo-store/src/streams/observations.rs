//! *Observations*, which are what is seen of a program from outside: samples, thread states and
//! counter readings.
//!
//! Each is stored as a tag, the change in time from the one before, and its own numbers.
#![allow(missing_docs)]

use super::buffer::ChunkBuffer;
use crate::format::chunk::Kind;
use crate::read::part::IdMap;
use crate::{CounterId, DeviceId, Nanos, PartWriter, ProcessId, Stack, ThreadId, varint};

// A tag's low two bits give the kind of observation.
const KIND_BITS: u8 = 3;
const SAMPLE: u8 = 0;
const SPAN: u8 = 1;
const READING: u8 = 2;

// The next three bits are flags, whose meaning depends on the kind.
const SAMPLE_IS_TRUNCATED: u8 = 1 << 2;
const SPAN_HAS_STACK: u8 = 1 << 2;
const SPAN_IS_ESTIMATED: u8 = 1 << 3;
const SPAN_GOES_ON: u8 = 1 << 4;
const READING_IS_INTEGER: u8 = 1 << 2;
/// The bits from here up hold the state of a span, or the kind of owner of a reading.
const CHOICE_SHIFT: u8 = 5;
const STATES: [ThreadState; 3] = [
    ThreadState::Running,
    ThreadState::Preempted,
    ThreadState::Blocked,
];

/// The stack of a running thread, at an instant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub thread: ThreadId,
    pub time: Nanos,
    pub stack: Stack,
    /// How much of the sampled event it stands for: nanoseconds, if that is a clock.
    pub weight: u64,
    /// Whether its outer frames are missing.
    pub is_truncated: bool,
}

/// What a thread is doing. The numbers are part of the run format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadState {
    Running = 0,
    /// Able to run, and waiting for a CPU.
    Preempted = 1,
    Blocked = 2,
}

impl ThreadState {
    /// The word that exports use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Preempted => "preempted",
            Self::Blocked => "blocked",
        }
    }
}

/// A time that a thread spent in one state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StateSpan {
    pub thread: ThreadId,
    pub start: Nanos,
    pub end: Nanos,
    pub state: ThreadState,
    /// Where it waited, if that is known.
    pub stack: Option<Stack>,
    /// Whether the stack was taken from an earlier short wait, as this one ended too soon.
    pub is_estimated: bool,
    /// Whether the state lasts on. Long spans are stored in pieces, which a replay joins.
    pub goes_on: bool,
}

/// What a counter is read for.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub enum Owner {
    /// An index into [`crate::Run::hosts`], which the reader sets.
    Host(usize),
    Process(ProcessId),
    Thread(ThreadId),
    Device(DeviceId),
}

/// A counter's value, or for a total its increase since the last reading.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub counter: CounterId,
    pub owner: Owner,
    pub time: Nanos,
    pub value: f64,
}

/// One observation of any kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Observation {
    Sample(Sample),
    Span(StateSpan),
    Reading(Reading),
}

/// Buffers the observations of all threads.
pub struct ObservationStream {
    chunk: ChunkBuffer,
    last: Last,
}

/// The values that the next observation of a chunk is stored as a change from.
#[derive(Default)]
pub struct Last {
    time: u64,
    weight: u64,
}

impl Default for ObservationStream {
    fn default() -> Self {
        Self {
            chunk: ChunkBuffer::new(Kind::Observations, 0),
            last: Last::default(),
        }
    }
}

impl ObservationStream {
    /// Adds an observation, or as much of it as lies in the windows of time that are recorded.
    pub fn push(&mut self, observation: Observation, part: &mut PartWriter) {
        match observation {
            Observation::Span(mut rest) => {
                while let Some(open) = part.gate().first_open(rest.start.0..rest.end.0) {
                    let goes_on = rest.goes_on && open.end == rest.end.0;
                    self.add(
                        Observation::Span(StateSpan {
                            start: Nanos(open.start),
                            end: Nanos(open.end),
                            goes_on,
                            ..rest
                        }),
                        part,
                    );
                    rest.start.0 = open.end;
                }
            }
            Observation::Sample(Sample { time, .. })
            | Observation::Reading(Reading { time, .. }) => {
                if part.gate().admits(time) {
                    self.add(observation, part);
                }
            }
        }
    }

    fn add(&mut self, observation: Observation, part: &mut PartWriter) {
        match observation {
            Observation::Sample(sample) => self.put_sample(sample),
            Observation::Span(span) => self.put_span(span),
            Observation::Reading(reading) => self.put_reading(reading),
        }
        if self.chunk.is_full(part) {
            self.flush(part);
        }
    }

    fn put_sample(&mut self, sample: Sample) {
        let tag = SAMPLE | flag(sample.is_truncated, SAMPLE_IS_TRUNCATED);
        self.begin(tag, sample.time, sample.time);
        let weight = varint::change(self.last.weight, sample.weight);
        self.last.weight = sample.weight;
        self.chunk.put([sample.thread.into(), weight]);
        self.chunk.put(sample.stack.numbers());
    }

    fn put_span(&mut self, span: StateSpan) {
        let tag = SPAN
            | flag(span.stack.is_some(), SPAN_HAS_STACK)
            | flag(span.is_estimated, SPAN_IS_ESTIMATED)
            | flag(span.goes_on, SPAN_GOES_ON)
            | (span.state as u8) << CHOICE_SHIFT;
        self.begin(tag, span.start, span.end);
        let duration = span.end.saturating_sub(span.start);
        self.chunk.put([span.thread.into(), duration.0]);
        if let Some(stack) = span.stack {
            self.chunk.put(stack.numbers());
        }
    }

    fn put_reading(&mut self, reading: Reading) {
        let (owner_kind, owner_id) = match reading.owner {
            Owner::Host(_) => (0, 0),
            Owner::Process(id) => (1, id.0),
            Owner::Thread(id) => (2, id.0),
            Owner::Device(id) => (3, id.0),
        };
        // Most readings are counts, which take fewer bytes as integers.
        let is_integer = reading.value as u64 as f64 == reading.value;
        let value = if is_integer {
            reading.value as u64
        } else {
            reading.value.to_bits()
        };
        let tag = READING | flag(is_integer, READING_IS_INTEGER) | owner_kind << CHOICE_SHIFT;
        self.begin(tag, reading.time, reading.time);
        self.chunk
            .put([reading.counter.into(), owner_id.into(), value]);
    }

    /// Appends what all observations start with.
    fn begin(&mut self, tag: u8, start: Nanos, end: Nanos) {
        self.chunk.put_byte(tag);
        self.chunk.put([varint::change(self.last.time, start.0)]);
        self.last.time = start.0;
        self.chunk.cover(start, end);
    }

    pub fn flush(&mut self, part: &mut PartWriter) {
        self.chunk.flush(part);
        self.last = Last::default();
    }
}

/// `bit` if `is_set`, and else zero.
fn flag(is_set: bool, bit: u8) -> u8 {
    if is_set { bit } else { 0 }
}

fn take_id<T: Copy>(bytes: &mut &[u8], known: &[T]) -> Option<T> {
    known.get(varint::take(bytes)? as usize).copied()
}

/// Decodes one observation, and turns the ids of its recorder into those of the whole run. `None` for
/// bytes that make no sense.
pub fn decode(bytes: &mut &[u8], last: &mut Last, ids: &IdMap) -> Option<Observation> {
    let tag = *bytes.split_off_first()?;
    let has = |bit: u8| tag & bit != 0;
    last.time = varint::take_changed(bytes, last.time)?;
    let time = Nanos(last.time);
    Some(match tag & KIND_BITS {
        SAMPLE => {
            let thread = take_id(bytes, &ids.threads)?;
            last.weight = varint::take_changed(bytes, last.weight)?;
            Observation::Sample(Sample {
                thread,
                time,
                stack: ids.stack(Stack::decode(bytes)?)?,
                weight: last.weight,
                is_truncated: has(SAMPLE_IS_TRUNCATED),
            })
        }
        SPAN => {
            let thread = take_id(bytes, &ids.threads)?;
            let end = time.checked_add(Nanos(varint::take(bytes)?))?;
            let mut stack = None;
            if has(SPAN_HAS_STACK) {
                stack = Some(ids.stack(Stack::decode(bytes)?)?);
            }
            Observation::Span(StateSpan {
                thread,
                start: time,
                end,
                state: *STATES.get(usize::from(tag >> CHOICE_SHIFT))?,
                stack,
                is_estimated: has(SPAN_IS_ESTIMATED),
                goes_on: has(SPAN_GOES_ON),
            })
        }
        READING => {
            let counter = take_id(bytes, &ids.counters)?;
            let owner = match tag >> CHOICE_SHIFT {
                0 => varint::take(bytes).and(ids.host).map(Owner::Host)?,
                1 => Owner::Process(take_id(bytes, &ids.processes)?),
                2 => Owner::Thread(take_id(bytes, &ids.threads)?),
                3 => Owner::Device(take_id(bytes, &ids.devices)?),
                _ => return None,
            };
            let stored = varint::take(bytes)?;
            let value = if has(READING_IS_INTEGER) {
                stored as f64
            } else {
                f64::from_bits(stored)
            };
            Observation::Reading(Reading {
                counter,
                owner,
                time,
                value,
            })
        }
        _ => return None,
    })
}

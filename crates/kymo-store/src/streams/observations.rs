//! *Observations*, which are what is seen of a program from outside: samples, thread states and
//! counter readings.
//!
//! Each is stored as a tag, the change in time from the one before, and its own numbers.
//!
//! A *part* is all that one recorder stores of a recording, in a folder of its own.
#![allow(missing_docs)]

use crate::format::chunk::{Header, Kind};
use crate::read::part::IdMap;
use crate::{CounterId, DeviceId, Nanos, PartWriter, ProcessId, Stack, ThreadId, varint};

// A tag's low two bits. The bits above them hold flags and small choices.
const SAMPLE: u8 = 0;
const SPAN: u8 = 1;
const READING: u8 = 2;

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

/// The numbers are stored.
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

/// What a counter belongs to.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
/// What a counter is read for.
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
    header: Header,
    payload: Vec<u8>,
    last: Last,
}

/// What differences are taken from.
#[derive(Default)]
pub struct Last {
    time: u64,
    weight: u64,
}

impl Default for ObservationStream {
    fn default() -> Self {
        let header = Header {
            kind: Kind::Observations,
            owner: 0,
            start: u64::MAX,
            end: 0,
        };
        Self {
            header,
            payload: Vec::new(),
            last: Last::default(),
        }
    }
}

impl ObservationStream {
    /// Adds what of it lies in the part's windows.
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
            Observation::Sample(Sample {
                time: Nanos(time), ..
            })
            | Observation::Reading(Reading {
                time: Nanos(time), ..
            }) => {
                if part.gate().admits(Nanos(time)) {
                    self.add(observation, part);
                }
            }
        }
    }

    fn add(&mut self, observation: Observation, part: &mut PartWriter) {
        let flag = |is_set: bool, bit: u8| u8::from(is_set) << bit;
        match observation {
            Observation::Sample(sample) => {
                self.begin(
                    SAMPLE | flag(sample.is_truncated, 2),
                    sample.time.0,
                    sample.time.0,
                );
                let change = varint::zigzag(sample.weight.wrapping_sub(self.last.weight));
                self.last.weight = sample.weight;
                self.put([sample.thread.into(), change]);
                self.put(sample.stack.numbers());
            }
            Observation::Span(span) => {
                let flags = flag(span.stack.is_some(), 2)
                    | flag(span.is_estimated, 3)
                    | flag(span.goes_on, 4);
                self.begin(
                    SPAN | flags | (span.state as u8) << 5,
                    span.start.0,
                    span.end.0,
                );
                self.put([span.thread.into(), span.end.0.saturating_sub(span.start.0)]);
                self.put(span.stack.into_iter().flat_map(Stack::numbers));
            }
            Observation::Reading(reading) => {
                let (scope, id) = match reading.owner {
                    Owner::Host(_) => (0, 0),
                    Owner::Process(id) => (1, id.0),
                    Owner::Thread(id) => (2, id.0),
                    Owner::Device(id) => (3, id.0),
                };
                let is_whole = reading.value as u64 as f64 == reading.value;
                self.begin(
                    READING | flag(is_whole, 2) | scope << 5,
                    reading.time.0,
                    reading.time.0,
                );
                let value = if is_whole {
                    reading.value as u64
                } else {
                    reading.value.to_bits()
                };
                self.put([reading.counter.into(), id.into(), value]);
            }
        }
        if self.payload.len() >= part.chunk_bytes() {
            self.flush(part);
        }
    }

    fn begin(&mut self, tag: u8, start: u64, end: u64) {
        self.payload.push(tag);
        self.put([varint::zigzag(start.wrapping_sub(self.last.time))]);
        self.last.time = start;
        self.header.start = self.header.start.min(start);
        self.header.end = self.header.end.max(end);
    }

    fn put(&mut self, numbers: impl IntoIterator<Item = u64>) {
        numbers
            .into_iter()
            .for_each(|number| varint::put(&mut self.payload, number));
    }

    pub fn flush(&mut self, part: &mut PartWriter) {
        if !self.payload.is_empty() {
            part.write_events(self.header, &self.payload);
            *self = Self::default();
        }
    }
}

/// Decodes one, and turns the part's ids into the run's. `None` for bytes that make no sense.
pub fn decode(bytes: &mut &[u8], last: &mut Last, ids: &IdMap) -> Option<Observation> {
    fn id<T: Copy>(bytes: &mut &[u8], known: &[T]) -> Option<T> {
        known.get(varint::take(bytes)? as usize).copied()
    }
    let stack = |bytes: &mut &[u8]| ids.stack(Stack::decode(bytes)?);
    let tag = *bytes.split_off_first()?;
    let flag = |bit: u8| tag >> bit & 1 == 1;
    last.time = last
        .time
        .wrapping_add(varint::unzigzag(varint::take(bytes)?));
    let time = last.time;
    Some(match tag & 3 {
        SAMPLE => {
            let thread = id(bytes, &ids.threads)?;
            last.weight = last
                .weight
                .wrapping_add(varint::unzigzag(varint::take(bytes)?));
            let (stack, weight) = (stack(bytes)?, last.weight);
            Observation::Sample(Sample {
                thread,
                time: Nanos(time),
                stack,
                weight,
                is_truncated: flag(2),
            })
        }
        SPAN => Observation::Span(StateSpan {
            thread: id(bytes, &ids.threads)?,
            start: Nanos(time),
            end: Nanos(time.checked_add(varint::take(bytes)?)?),
            state: *STATES.get(usize::from(tag >> 5))?,
            stack: if flag(2) { Some(stack(bytes)?) } else { None },
            is_estimated: flag(3),
            goes_on: flag(4),
        }),
        READING => {
            let counter = id(bytes, &ids.counters)?;
            let owner = match tag >> 5 {
                0 => varint::take(bytes).and(ids.host).map(Owner::Host)?,
                1 => Owner::Process(id(bytes, &ids.processes)?),
                2 => Owner::Thread(id(bytes, &ids.threads)?),
                3 => Owner::Device(id(bytes, &ids.devices)?),
                _ => return None,
            };
            let value = varint::take(bytes)?;
            let value = if flag(2) {
                value as f64
            } else {
                f64::from_bits(value)
            };
            Observation::Reading(Reading {
                counter,
                owner,
                time: Nanos(time),
                value,
            })
        }
        _ => return None,
    })
}

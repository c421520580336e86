//! The definitions that a part's events refer to.

use serde::{Deserialize, Serialize};

use crate::*;

const NAME: u8 = 0;
const JSON: u8 = 1;
const LOCATION: u8 = 2;
const FRAMES: u8 = 3;
const PATH: u8 = 4;
const EDGE: u8 = 5;
const POINT: u8 = 6;
const HITS: u8 = 7;
const MEETING: u8 = 8;
const FUNCTION: u8 = 9;

/// Names, devices, counters, locations, paths, points, ranges and signatures are numbered in order. A later process, thread
/// or instruction replaces an earlier one with its number, and a later start or totals replace earlier ones.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    #[serde(skip)]
    Name(Name),
    #[serde(skip)]
    Location {
        module: NameId,
        address: u64,
    },
    /// It comes some time after its location, as debug information is slow to read.
    #[serde(skip)]
    Frames(LocationId, Vec<Frame>),
    #[serde(skip)]
    Path(Stack),
    /// The recording stops, or if it has stopped, starts.
    #[serde(skip)]
    Edge(u64),
    #[serde(skip)]
    Point(Point),
    /// Points, and how often each has run since the last such entry.
    #[serde(skip)]
    Hits(Vec<[u64; 2]>),
    #[serde(skip)]
    Meeting(Meeting),
    Launch(Launch),
    /// The first name is to be read as the second, which took longer to find.
    Alias(NameId, NameId),
    Start {
        host: Host,
        anchor: Anchor,
    },
    Process(u32, Process),
    Thread(u32, Thread),
    Device(Device),
    Module(Module),
    Counter(Counter),
    Sampling(Sampling),
    Range(RangePath),
    Signature(Vec<Parameter>),
    StreamName {
        process: ProcessId,
        stream: u32,
        name: String,
    },
    CodeObject {
        process: ProcessId,
        id: u64,
        object: CodeObject,
    },
    Instruction(InstructionId, Instruction),
    /// Those since the last such entry.
    PcLosses(ProcessId, PcLosses),
    Causal(TrialStep),
    RegionMetrics(Vec<Counter>),
    Unpatched(Unpatched),
    ProbeCost(ProbeCost),
    /// Only this many nanoseconds before the last progress are kept.
    Last(u64),
    Gap(String),
    Totals(Totals),
    /// Any entry after it opens the part again.
    Close {
        anchor: Anchor,
        first_segment: usize,
        segment_bytes: Vec<u64>,
    },
}

impl Entry {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let (tag, body) = match self {
            Self::Name(name) => {
                let mut body = numbers(name.declaration.into_iter().flat_map(Declaration::numbers));
                body.push(name.category as u8);
                body.extend(name.text.as_bytes());
                (if name.declaration.is_some() { FUNCTION } else { NAME }, body)
            }
            Self::Location { module, address } => (LOCATION, numbers([(*module).into(), *address])),
            Self::Frames(id, frames) => {
                let frames = frames.iter().flat_map(Frame::numbers);
                (FRAMES, numbers([(*id).into()].into_iter().chain(frames)))
            }
            Self::Path(path) => (PATH, numbers(path.numbers())),
            Self::Edge(time) => (EDGE, numbers([*time])),
            Self::Point(point) => (POINT, numbers(point.numbers())),
            Self::Hits(hits) => (HITS, numbers(hits.iter().flatten().copied())),
            Self::Meeting(it) => (MEETING, numbers(it.numbers())),
            other => (JSON, serde_json::to_vec(other).expect("entries have only string keys")),
        };
        out.push(tag);
        varint::put(out, body.len() as u64);
        out.extend(body);
    }

    /// Passes over the next entry if it defines a stack, and says so.
    pub fn skip_stack(bytes: &mut &[u8]) -> bool {
        let Some((&(LOCATION | FRAMES | PATH), mut rest)) = bytes.split_first() else {
            return false;
        };
        varint::take(&mut rest)
            .and_then(|length| rest.get(length as usize..))
            .map(|after| *bytes = after)
            .is_some()
    }

    pub fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let tag = *bytes.split_off_first()?;
        let length = varint::take(bytes)? as usize;
        let body = &mut bytes.split_off(..length)?;
        match tag {
            NAME | FUNCTION => {
                let declaration =
                    if tag == FUNCTION { Some(Declaration::decode(body)?) } else { None };
                let (category, text) = body.split_first()?;
                let category = *Category::ALL.get(*category as usize)?;
                let mut name = Name::new(category, str::from_utf8(text).ok()?.into());
                name.declaration = declaration;
                Some(Self::Name(name))
            }
            LOCATION => Some(Self::Location {
                module: varint::take_u32(body)?,
                address: varint::take(body)?,
            }),
            FRAMES => {
                let (id, mut frames) = (varint::take_u32(body)?, Vec::with_capacity(1));
                while !body.is_empty() {
                    frames.push(Frame::decode(body)?);
                }
                Some(Self::Frames(id, frames))
            }
            PATH => Stack::decode(body).map(Self::Path),
            EDGE => varint::take(body).map(Self::Edge),
            POINT => Point::decode(body).map(Self::Point),
            HITS => {
                let mut hits = Vec::new();
                while !body.is_empty() {
                    hits.push([varint::take(body)?, varint::take(body)?]);
                }
                Some(Self::Hits(hits))
            }
            MEETING => Meeting::decode(body).map(Self::Meeting),
            JSON => serde_json::from_slice(body).ok(),
            _ => None,
        }
    }
}

fn numbers(numbers: impl IntoIterator<Item = u64>) -> Vec<u8> {
    let mut bytes = Vec::new();
    numbers.into_iter().for_each(|number| varint::put(&mut bytes, number));
    bytes
}

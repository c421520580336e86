//! The entries of a part's *catalog*, and their encoding. The catalog defines all that the part's
//! events refer to by id, such as names, processes, threads and stacks, and holds its gaps and
//! totals.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::{
    Anchor, Category, CausalEntry, CodeObject, Communicator, CommunicatorHandle, Counter,
    CoveragePoint, Declaration, Device, Frame, Gap, Host, Instruction, InstructionId, Launch,
    LocationId, ModuleTracing, Name, NameId, Parameter, PcLosses, PointHits, ProbeCost, Process,
    ProcessId, RangePath, Sampling, Stack, SyncPoint, Thread, ThreadId, Totals, Unpatched, varint,
};

// An entry is stored as one of these tags, the length of its body, and the body. The frequent kinds
// consist of numbers, and all others are JSON.
const NAME: u8 = 0;
const JSON: u8 = 1;
const LOCATION: u8 = 2;
const FRAMES: u8 = 3;
const PATH: u8 = 4;
const EDGE: u8 = 5;
const POINT: u8 = 6;
const HITS: u8 = 7;
const SYNC_POINT: u8 = 8;
const FUNCTION: u8 = 9;
const COUNTS: u8 = 10;

/// How many definitions of each kind a catalog has had so far, for the kinds whose id is their
/// place in that order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub names: u32,
    pub locations: u32,
    pub paths: u32,
    pub processes: u32,
    pub threads: u32,
    pub counters: u32,
    pub edges: u32,
    pub devices: u32,
    pub ranges: u32,
    pub signatures: u32,
    pub instructions: u32,
    pub points: u32,
}

impl Counts {
    /// The counts, in the order in which they are stored.
    fn fields(&mut self) -> [&mut u32; 12] {
        [
            &mut self.names,
            &mut self.locations,
            &mut self.paths,
            &mut self.processes,
            &mut self.threads,
            &mut self.counters,
            &mut self.edges,
            &mut self.devices,
            &mut self.ranges,
            &mut self.signatures,
            &mut self.instructions,
            &mut self.points,
        ]
    }

    /// Counts `entry`, if it is a new definition of one of those kinds.
    pub fn add(&mut self, entry: &Entry) {
        match entry {
            Entry::Name(_) => self.names += 1,
            Entry::Location { .. } => self.locations += 1,
            Entry::Path(_) => self.paths += 1,
            Entry::Process(id, _) => self.processes = self.processes.max(id.0 + 1),
            Entry::Thread(id, _) => self.threads = self.threads.max(id.0 + 1),
            Entry::Counter(_) => self.counters += 1,
            Entry::Edge(_) => self.edges += 1,
            Entry::Device(_) => self.devices += 1,
            Entry::Range(_) => self.ranges += 1,
            Entry::Signature(_) => self.signatures += 1,
            Entry::Instruction(id, _) => self.instructions = self.instructions.max(id.0 + 1),
            Entry::Point(_) => self.points += 1,
            _ => {}
        }
    }
}

/// One definition or fact in a catalog.
///
/// Names, devices, counters, locations, paths, points, ranges and signatures are numbered in order.
/// A later process, thread or instruction replaces an earlier one with its number, and a later
/// start or totals replace earlier ones.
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
    /// A location's functions and lines. They come some time after it, as debug information is slow
    /// to read.
    #[serde(skip)]
    Frames(LocationId, Vec<Frame>),
    #[serde(skip)]
    Path(Stack),
    /// The time at which the recording stops, or if it has stopped, starts.
    #[serde(skip)]
    Edge(u64),
    #[serde(skip)]
    Point(CoveragePoint),
    /// Points, and how often each has run since the last such entry.
    #[serde(skip)]
    Hits(Vec<PointHits>),
    #[serde(skip)]
    SyncPoint(SyncPoint),
    /// How many things the earlier chunks have defined. This starts each chunk, so that ids outlast
    /// a damaged one.
    #[serde(skip)]
    Counts(Counts),
    /// An entry of a kind that a later Kymo has added. It is never written.
    #[serde(skip)]
    Unknown,
    Launch(Launch),
    /// The first name is to be read as the second, which took longer to find.
    Alias(NameId, NameId),
    Start {
        host: Host,
        anchor: Anchor,
    },
    Process(ProcessId, Process),
    Thread(ThreadId, Thread),
    Device(Device),
    Module(ModuleTracing),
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
    /// A communicator, which replaces any earlier one with the same process and handle.
    Communicator {
        process: ProcessId,
        handle: CommunicatorHandle,
        communicator: Communicator,
    },
    Instruction(InstructionId, Instruction),
    /// The PC samples that a process has lost since its last such entry.
    PcLosses(ProcessId, PcLosses),
    Causal(CausalEntry),
    RegionMetrics(Vec<Counter>),
    Unpatched(Unpatched),
    ProbeCost(ProbeCost),
    /// Only this many nanoseconds before the last progress are kept.
    Last(u64),
    #[serde(rename = "gap")]
    GapText(String),
    #[serde(rename = "coded_gap")]
    Gap(Gap),
    Totals(Totals),
    /// The recorder has ended properly, and has written files of events with these sizes. Any entry
    /// after this one opens the part again.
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
                encode_category(name.category, &mut body);
                body.extend(name.text.as_bytes());
                match name.declaration {
                    Some(_) => (FUNCTION, body),
                    None => (NAME, body),
                }
            }
            Self::Location { module, address } => (LOCATION, numbers([(*module).into(), *address])),
            Self::Frames(id, frames) => {
                let frames = frames.iter().flat_map(Frame::numbers);
                (FRAMES, numbers([(*id).into()].into_iter().chain(frames)))
            }
            Self::Path(path) => (PATH, numbers(path.numbers())),
            Self::Edge(time) => (EDGE, numbers([*time])),
            Self::Point(point) => (POINT, numbers(point.numbers())),
            Self::Hits(hits) => (
                HITS,
                numbers(hits.iter().flat_map(|hit| [hit.point, hit.increase])),
            ),
            Self::SyncPoint(point) => (SYNC_POINT, numbers(point.numbers())),
            &Self::Counts(mut counts) => (
                COUNTS,
                numbers(counts.fields().map(|count| u64::from(*count))),
            ),
            other => (
                JSON,
                serde_json::to_vec(other).expect("entries have only string keys"),
            ),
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
        let length = varint::take(&mut rest);
        let Some(after) = length.and_then(|length| rest.get(length as usize..)) else {
            return false;
        };
        *bytes = after;
        true
    }

    pub fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let tag = *bytes.split_off_first()?;
        let length = varint::take(bytes)? as usize;
        let body = &mut bytes.split_off(..length)?;
        match tag {
            NAME | FUNCTION => {
                let declaration = if tag == FUNCTION {
                    Some(Declaration::decode(body)?)
                } else {
                    None
                };
                let category = decode_category(body)?;
                let mut name = Name::new(category, str::from_utf8(body).ok()?.into());
                name.declaration = declaration;
                Some(Self::Name(name))
            }
            LOCATION => Some(Self::Location {
                module: NameId(varint::take_u32(body)?),
                address: varint::take(body)?,
            }),
            FRAMES => {
                let id = varint::take_u32(body)?;
                let mut frames = Vec::with_capacity(1);
                while !body.is_empty() {
                    frames.push(Frame::decode(body)?);
                }
                Some(Self::Frames(LocationId(id), frames))
            }
            PATH => Stack::decode(body).map(Self::Path),
            EDGE => varint::take(body).map(Self::Edge),
            POINT => CoveragePoint::decode(body).map(Self::Point),
            HITS => {
                let mut hits = Vec::new();
                while !body.is_empty() {
                    hits.push(PointHits {
                        point: varint::take(body)?,
                        increase: varint::take(body)?,
                    });
                }
                Some(Self::Hits(hits))
            }
            SYNC_POINT => SyncPoint::decode(body).map(Self::SyncPoint),
            COUNTS => {
                let mut counts = Counts::default();
                for count in counts.fields() {
                    *count = varint::take_u32(body)?;
                }
                Some(Self::Counts(counts))
            }
            JSON => match serde_json::from_slice(body) {
                Ok(entry) => Some(entry),
                Err(_) => has_unknown_key(body).then_some(Self::Unknown),
            },
            _ => Some(Self::Unknown),
        }
    }
}

/// Whether `json` is an object whose one key names no kind of entry. A known kind that cannot be
/// read must not be skipped, as that would shift the ids of all later ones.
fn has_unknown_key(json: &[u8]) -> bool {
    let Ok(object) = serde_json::from_slice::<BTreeMap<String, IgnoredAny>>(json) else {
        return false;
    };
    object.len() == 1
        && object.into_keys().all(|key| {
            let read = serde_json::from_value::<Entry>(key.into());
            read.is_err_and(|error| error.to_string().starts_with("unknown variant"))
        })
}

/// The category byte that says that a custom category's length and JSON follow.
const CUSTOM_CATEGORY: u8 = 255;

fn encode_category(category: Category, out: &mut Vec<u8>) {
    match category.built_in_number() {
        Some(number) => out.push(number),
        None => {
            let json = serde_json::to_vec(&category).expect("a category has no map");
            out.push(CUSTOM_CATEGORY);
            varint::put(out, json.len() as u64);
            out.extend(json);
        }
    }
}

/// A category that cannot be understood becomes [`Category::UNKNOWN`], so that its name keeps its
/// id.
fn decode_category(bytes: &mut &[u8]) -> Option<Category> {
    let category = match *bytes.split_off_first()? {
        CUSTOM_CATEGORY => {
            let length = varint::take(bytes)? as usize;
            serde_json::from_slice(bytes.split_off(..length)?).ok()
        }
        number => Category::ALL.get(usize::from(number)).copied(),
    };
    Some(category.unwrap_or(Category::UNKNOWN))
}

fn numbers(numbers: impl IntoIterator<Item = u64>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for number in numbers {
        varint::put(&mut bytes, number);
    }
    bytes
}

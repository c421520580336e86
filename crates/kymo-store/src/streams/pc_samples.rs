//! *PC samples*, which are samples of the instructions that a GPU runs, and their encoding.
//!
//! Each is stored as the change in time from the one before, nine numbers, its flags, and what
//! those announce.
//!
//! A *part* is all that one recorder stores of a recording, in a folder of its own.
#![allow(missing_docs)]

use serde::{Deserialize, Serialize};

use crate::format::chunk::{Header, Kind};
use crate::read::part::IdMap;
use crate::{InstructionId, NameId, Nanos, PartWriter, ProcessId, varint};

const HAS_ISSUE: u64 = 1;
const IS_ISSUED: u64 = 2;
/// Above those flags is its count, less one.
const COUNT_SHIFT: u32 = 2;

/// One sample of a GPU's instructions, or `count` equal ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PcSample {
    pub time: Nanos,
    /// How many it stands for. NVIDIA's come summed, up to `time`, with no wave and no dispatch.
    pub count: u32,
    pub instruction: InstructionId,
    /// The [`crate::Packet::id`] of its dispatch, or zero.
    pub dispatch: u64,
    pub correlation: u64,
    pub wave: Wave,
    /// Whether the instruction could run, and why not. Only hardware that samples by itself tells
    /// this.
    pub issue: Option<Issue>,
}

/// The threads that were sampled, which run in step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wave {
    /// A bit for each that was active.
    pub lanes: u64,
    /// Where on the chip it ran, in its vendor's bits.
    pub place: u64,
    pub block: [u32; 3],
    pub index_in_block: u32,
}

/// Whether the instruction could begin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Issue {
    pub is_issued: bool,
    /// The type of the instruction. It has a meaning only if that was issued.
    pub kind: NameId,
    /// Why it was not.
    pub stall: NameId,
    /// How many waves its compute unit had.
    pub waves: u32,
    /// The state of the unit's pipelines, in its vendor's bits.
    pub pipelines: u32,
    /// The wave's memory operations under way, in its vendor's bits.
    pub memory: Option<u32>,
}

/// Buffers those of one process.
pub struct PcStream {
    header: Header,
    payload: Vec<u8>,
    last_time: u64,
}

impl PcStream {
    pub fn new(process: ProcessId) -> Self {
        let header = Header {
            kind: Kind::PcSamples,
            owner: process.0,
            start: u64::MAX,
            end: 0,
        };
        Self {
            header,
            payload: Vec::new(),
            last_time: 0,
        }
    }

    pub fn push(&mut self, sample: &PcSample, part: &mut PartWriter) {
        let mut put = |numbers: &[u64]| {
            numbers
                .iter()
                .for_each(|number| varint::put(&mut self.payload, *number))
        };
        let Wave {
            lanes,
            place,
            block: [x, y, z],
            index_in_block,
        } = sample.wave;
        // Mostly all lanes are active, which then takes one byte.
        put(&[
            varint::zigzag(sample.time.0.wrapping_sub(self.last_time)),
            sample.dispatch,
            sample.correlation,
            !lanes,
            place,
        ]);
        put(&[sample.instruction.0, x, y, z, index_in_block].map(u64::from));
        let count = u64::from(sample.count.saturating_sub(1)) << COUNT_SHIFT;
        match sample.issue {
            None => put(&[count]),
            Some(issue) => {
                put(&[count | HAS_ISSUE | if issue.is_issued { IS_ISSUED } else { 0 }]);
                put(&[issue.kind.0, issue.stall.0, issue.waves, issue.pipelines].map(u64::from));
                put(&[varint::optional(issue.memory)]);
            }
        }
        self.last_time = sample.time.0;
        self.header.start = self.header.start.min(sample.time.0);
        self.header.end = self.header.end.max(sample.time.0);
        if self.payload.len() >= part.chunk_bytes() {
            self.flush(part);
        }
    }

    pub fn flush(&mut self, part: &mut PartWriter) {
        if !self.payload.is_empty() {
            part.write_events(self.header, &self.payload);
            *self = Self::new(ProcessId(self.header.owner));
        }
    }
}

/// Decodes one, and turns the part's ids into the run's. `None` for bytes that make no sense.
pub fn decode(bytes: &mut &[u8], last_time: u64, ids: &IdMap) -> Option<PcSample> {
    let [change, dispatch, correlation, idle_lanes, place] = numbers(bytes)?;
    let [instruction, x, y, z, index_in_block, flags] = numbers(bytes)?;
    let mut issue = None;
    if flags & HAS_ISSUE != 0 {
        let [kind, stall, waves, pipelines, memory] = numbers(bytes)?;
        issue = Some(Issue {
            is_issued: flags & IS_ISSUED != 0,
            kind: ids.name(NameId(kind as u32))?,
            stall: ids.name(NameId(stall as u32))?,
            waves: waves as u32,
            pipelines: pipelines as u32,
            memory: memory.checked_sub(1).map(|count| count as u32),
        });
    }
    let (block, index_in_block) = ([x, y, z].map(|size| size as u32), index_in_block as u32);
    Some(PcSample {
        time: Nanos(last_time.wrapping_add(varint::unzigzag(change))),
        count: u32::try_from((flags >> COUNT_SHIFT) + 1).ok()?,
        instruction: *ids.instructions.get(instruction as usize)?,
        dispatch,
        correlation,
        wave: Wave {
            lanes: !idle_lanes,
            place,
            block,
            index_in_block,
        },
        issue,
    })
}

fn numbers<const N: usize>(bytes: &mut &[u8]) -> Option<[u64; N]> {
    let mut all = [0; N];
    all.iter_mut()
        .try_for_each(|slot| varint::take(bytes).map(|number| *slot = number))?;
    Some(all)
}

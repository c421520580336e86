//! *PC samples*, which are samples of the instructions that a GPU runs, and their encoding.
//!
//! Each is stored as the change in time from the one before, nine numbers, its flags, and what
//! those announce.
#![allow(missing_docs)]

use serde::{Deserialize, Serialize};

use super::buffer::ChunkBuffer;
use crate::format::chunk::Kind;
use crate::read::part::IdMap;
use crate::{InstructionId, NameId, Nanos, PartWriter, ProcessId, varint};

const HAS_ISSUE: u64 = 1;
const IS_ISSUED: u64 = 2;
/// Above those two flags stands the sample's count, less one.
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

/// Buffers the PC samples of one process.
pub struct PcStream {
    chunk: ChunkBuffer,
    last_time: u64,
}

impl PcStream {
    pub fn new(process: ProcessId) -> Self {
        Self {
            chunk: ChunkBuffer::new(Kind::PcSamples, process.0),
            last_time: 0,
        }
    }

    pub fn push(&mut self, sample: &PcSample, part: &mut PartWriter) {
        let chunk = &mut self.chunk;
        let wave = sample.wave;
        // Mostly all lanes are active, so the idle ones take only one byte.
        let idle_lanes = !wave.lanes;
        chunk.put([
            varint::change(self.last_time, sample.time.0),
            sample.dispatch,
            sample.correlation,
            idle_lanes,
            wave.place,
            sample.instruction.into(),
        ]);
        chunk.put(wave.block.map(u64::from));
        chunk.put([wave.index_in_block.into()]);
        let count = u64::from(sample.count.saturating_sub(1)) << COUNT_SHIFT;
        match sample.issue {
            None => chunk.put([count]),
            Some(issue) => {
                let is_issued = if issue.is_issued { IS_ISSUED } else { 0 };
                chunk.put([
                    count | HAS_ISSUE | is_issued,
                    issue.kind.into(),
                    issue.stall.into(),
                    issue.waves.into(),
                    issue.pipelines.into(),
                    varint::optional(issue.memory),
                ]);
            }
        }
        chunk.cover(sample.time, sample.time);
        self.last_time = sample.time.0;
        if chunk.is_full(part) {
            self.flush(part);
        }
    }

    pub fn flush(&mut self, part: &mut PartWriter) {
        self.chunk.flush(part);
        self.last_time = 0;
    }
}

/// Decodes one sample, and turns the ids of its recorder into those of the whole run. `None` for
/// bytes that make no sense.
pub fn decode(bytes: &mut &[u8], last_time: u64, ids: &IdMap) -> Option<PcSample> {
    let time = Nanos(varint::take_changed(bytes, last_time)?);
    let [dispatch, correlation, idle_lanes, place] = numbers(bytes)?;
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
        time,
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
    for number in &mut all {
        *number = varint::take(bytes)?;
    }
    Some(all)
}

//! Decodes NVIDIA's *PC samples*, which say at which instruction a warp was and why it stalled there.
//!
//! They come already counted, by instruction and stall reason. An instruction is an offset in a function
//! of a loaded binary, and is disassembled only after the recording.

use std::collections::BTreeMap;

use kymo_abi::gpu::hardware::{CuptiCode, SampledPc};
use kymo_store::{
    Category, CodeObject, DeviceId, Instruction, InstructionId, Issue, Nanos, PartWriter, PcSample,
};
use rustc_hash::FxHashMap;

use super::strings::StringTable;
use crate::events::ProcessEvents;
use crate::sampled_code::{MAX_INSTRUCTIONS, SampledCode};

/// How the name of each stall reason begins.
const STALL_PREFIX: &str = "smsp__pcsamp_warps_issue_stalled_";
/// Reasons with this suffix repeat some of the samples: those at which no other warp issued either.
const REPEATED_SUFFIX: &str = "_not_issued";
/// The "stall reason" of a warp whose instruction is issued.
const ISSUED: &str = "selected";

/// A binary that has been loaded onto a GPU.
struct Binary {
    bytes: u64,
    /// The device on which it was first sampled.
    device: Option<DeviceId>,
}

/// Where an instruction lies.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Location {
    binary: u64,
    symbol: String,
    offset: u64,
}

/// What one process's samples refer to.
#[derive(Default)]
pub struct PcSampleDecoder {
    /// The short name of each stall reason, by its number.
    reasons: FxHashMap<u64, String>,
    binaries: FxHashMap<u64, Binary>,
    instructions: BTreeMap<Location, (InstructionId, Instruction)>,
}

impl PcSampleDecoder {
    /// Notes a stall reason, unless its samples would be counted twice.
    pub fn define_reason(&mut self, number: u64, name: &str) {
        if let Some(reason) = name.strip_prefix(STALL_PREFIX)
            && !reason.ends_with(REPEATED_SUFFIX)
        {
            self.reasons.insert(number, reason.into());
        }
    }

    /// Notes a binary. Each context that loads it announces it again.
    pub fn define_binary(&mut self, CuptiCode { id, bytes }: CuptiCode) {
        self.binaries.entry(id).or_insert(Binary {
            bytes,
            device: None,
        });
    }

    /// Stores the samples of one instruction and reason, which were collected at `time`.
    pub fn add(
        &mut self,
        sampled: SampledPc,
        device: DeviceId,
        time: Nanos,
        strings: &StringTable,
        events: &mut ProcessEvents,
        part: &mut PartWriter,
    ) {
        let Some(reason) = self.reasons.get(&sampled.reason.into()) else {
            return;
        };
        let issue = Issue {
            is_issued: reason == ISSUED,
            kind: part.name(Category::Symbol, "NONE"),
            stall: part.name(Category::Symbol, reason),
            ..Issue::default()
        };
        if let Some(binary) = self.binaries.get_mut(&sampled.code)
            && binary.device.is_none()
        {
            binary.device = Some(device);
            part.code_object(
                events.process,
                sampled.code,
                code_object(sampled.code, binary.bytes, device),
            );
        }
        let symbol = strings.get(sampled.function).unwrap_or_default().into();
        let instruction = self.instruction(
            Location {
                binary: sampled.code,
                symbol,
                offset: sampled.offset,
            },
            part,
        );
        if sampled.samples > 0 {
            let sample = PcSample {
                time,
                count: sampled.samples,
                instruction,
                issue: Some(issue),
                ..PcSample::default()
            };
            events.pc_samples.push(&sample, part);
        }
    }

    fn instruction(&mut self, mut location: Location, part: &mut PartWriter) -> InstructionId {
        if self.instructions.len() >= MAX_INSTRUCTIONS && !self.instructions.contains_key(&location)
        {
            location = Location::default();
        }
        let (id, _) = self
            .instructions
            .entry(location)
            .or_insert_with_key(|location| {
                let instruction = Instruction {
                    code_object: location.binary,
                    offset: location.offset,
                    function: kymo_symbols::demangle(&location.symbol),
                    ..Instruction::default()
                };
                (part.add_instruction(instruction.clone()), instruction)
            });
        *id
    }

    /// Returns the sampled instructions of each known binary.
    pub fn finish(self) -> Vec<SampledCode> {
        let mut by_binary = BTreeMap::new();
        for (
            Location {
                binary: id, symbol, ..
            },
            instruction,
        ) in self.instructions
        {
            let Some(&Binary {
                bytes,
                device: Some(device),
            }) = self.binaries.get(&id)
            else {
                continue;
            };
            let code = by_binary.entry(id).or_insert_with(|| SampledCode {
                id,
                object: code_object(id, bytes, device),
                instructions: Vec::new(),
                symbols: Vec::new(),
            });
            code.instructions.push(instruction);
            code.symbols.push(symbol);
        }
        by_binary.into_values().collect()
    }
}

fn code_object(id: u64, load_size: u64, device: DeviceId) -> CodeObject {
    CodeObject {
        device,
        uri: format!("memory://cubin-{id:x}"),
        load_size,
        ..CodeObject::default()
    }
}

#[cfg(test)]
mod tests {
    use kymo_abi::gpu::hardware::{CuptiPcSamples, CuptiStallReason};

    use super::*;
    use crate::testing::TestProcess;

    #[test]
    fn samples_that_cupti_reports_twice_are_stored_once() {
        let mut process = TestProcess::new();
        process.send(
            CuptiStallReason { number: 1 },
            format!("{STALL_PREFIX}wait").as_bytes(),
        );
        process.send(
            CuptiStallReason { number: 2 },
            format!("{STALL_PREFIX}wait_not_issued").as_bytes(),
        );
        let sampled = [(1, 5), (2, 3)].map(|(reason, samples)| SampledPc {
            code: 1,
            function: 0,
            offset: 16,
            samples,
            reason,
        });
        process.send(
            CuptiPcSamples {
                ordinal: 0,
                ticks: 10,
                dropped: 0,
                in_driver: 0,
            },
            bytemuck::bytes_of(&sampled),
        );
        let samples = process.finish().stored.pc_samples;
        assert_eq!(
            Vec::from_iter(samples.iter().map(|sample| sample.count)),
            [5]
        );
    }
}

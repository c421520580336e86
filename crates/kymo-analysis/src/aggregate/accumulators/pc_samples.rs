//! Adds up PC samples by instruction and by source line.
//!
//! A PC sample is the instruction that a GPU was at in one instant. Where the hardware takes them by
//! itself, it also tells whether the instruction was issued, or why it was stalled.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use kymo_store::{Instruction, InstructionId, NameId, PcSample, Run};
use serde::{Deserialize, Serialize};

use crate::aggregate::accumulator::Accumulator;
use crate::id_map::IdMap;

/// The sums of some PC samples. Those that a trap of the host took are neither issued nor stalled.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PcHits {
    /// How many samples there are.
    pub samples: u64,
    /// In how many of them the instruction was issued.
    pub issued: u64,
    /// In how many it was stalled, by the name of the reason.
    pub stalls: BTreeMap<NameId, u64>,
}

impl PcHits {
    fn merge(&mut self, other: &Self, translate: impl Fn(NameId) -> NameId) {
        self.samples += other.samples;
        self.issued += other.issued;
        for (reason, samples) in &other.stalls {
            *self.stalls.entry(translate(*reason)).or_default() += samples;
        }
    }
}

/// The PC samples of a run. It is its own accumulator.
#[derive(Default, Serialize, Deserialize)]
pub struct PcSamples {
    by_instruction: BTreeMap<InstructionId, PcHits>,
}

impl PcSamples {
    /// How many valid samples there are.
    pub fn count(&self) -> u64 {
        self.by_instruction.values().map(|hits| hits.samples).sum()
    }

    /// The samples of each instruction, the most sampled first.
    pub fn instructions<'a>(&self, run: &'a Run) -> Vec<(&'a Instruction, PcHits)> {
        self.grouped(run, |instruction| {
            let Instruction {
                code_object,
                offset,
                function,
                text,
                source,
            } = instruction;
            // Each device loads its own copy of a function, and those add up.
            let code_object = if function.is_empty() { *code_object } else { 0 };
            Some((function, code_object, offset, text, source))
        })
    }

    /// The samples of each source line, with one of its instructions, the most sampled first.
    pub fn lines<'a>(&self, run: &'a Run) -> Vec<(&'a Instruction, PcHits)> {
        self.grouped(
            run,
            |Instruction {
                 function, source, ..
             }| (!source.is_empty()).then_some((function, source)),
        )
    }

    /// Adds up the instructions that have the same key, and leaves out those that have none.
    fn grouped<'a, K: Ord>(
        &self,
        run: &'a Run,
        key_of: impl Fn(&'a Instruction) -> Option<K>,
    ) -> Vec<(&'a Instruction, PcHits)> {
        let mut groups = BTreeMap::new();
        for (id, hits) in &self.by_instruction {
            let instruction = &run.instructions[id.index()];
            if let Some(key) = key_of(instruction) {
                let (_, sums) = groups
                    .entry(key)
                    .or_insert((instruction, PcHits::default()));
                sums.merge(hits, |reason| reason);
            }
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_by_key(|(_, hits)| Reverse(hits.samples));
        groups
    }
}

impl Accumulator<'_> for PcSamples {
    type Output = Self;

    fn new(_: &Run) -> Self {
        Self::default()
    }

    fn pc_sample(&mut self, sample: &PcSample) {
        let hits = self.by_instruction.entry(sample.instruction).or_default();
        let count = u64::from(sample.count);
        hits.samples += count;
        match sample.issue {
            Some(issue) if issue.is_issued => hits.issued += count,
            Some(issue) => *hits.stalls.entry(issue.stall).or_default() += count,
            None => {}
        }
    }

    fn finish(self) -> Self {
        self
    }

    fn merge(into: &mut Self, other: Self, ids: &IdMap) {
        for (id, hits) in other.by_instruction {
            let sums = into.by_instruction.entry(ids.instruction(id)).or_default();
            sums.merge(&hits, |reason| ids.name(reason));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_of_a_function_add_up_and_nameless_code_does_not() {
        let mut run = Run::default();
        let mut samples = PcSamples::default();
        for (id, (function, code_object, count)) in
            InstructionId::enumerate([("gemm", 1, 4), ("gemm", 2, 5), ("", 1, 2), ("", 2, 1)])
        {
            run.instructions.push(Instruction {
                function: function.into(),
                code_object,
                ..Instruction::default()
            });
            samples.pc_sample(&PcSample {
                instruction: id,
                count,
                ..PcSample::default()
            });
        }
        let instructions = samples.instructions(&run);
        assert_eq!(
            Vec::from_iter(instructions.iter().map(|(_, hits)| hits.samples)),
            [9, 2, 1]
        );
        assert!(samples.lines(&run).is_empty());
    }
}

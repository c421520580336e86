//! Imports PC samples, which are samples of a GPU's instructions. They need no sorting, so they go
//! straight into the run.
//!
//! A *part* is all that one recorder stores of a recording, in a folder of its own.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use kymo_gpu::amd_files::pc_samples::{KIND_PREFIX, STALL_PREFIX};
use kymo_store::{
    Category, Instruction, InstructionId, Issue, PartWriter, PcSample, PcStream, ProcessId,
};
use rustc_hash::FxHashMap;

/// The PC samples of one part, and the kernels that they may belong to.
#[derive(Default)]
pub struct Samples {
    /// Whether the file has samples. It must be set before the first dispatch comes.
    pub are_expected: bool,
    /// The kernel of each dispatch, as an index into `kernels`, by process and dispatch id.
    dispatches: FxHashMap<(ProcessId, u64), u32>,
    kernels: IndexSet<String>,
    instructions: FxHashMap<Instruction, InstructionId>,
    streams: BTreeMap<ProcessId, PcStream>,
}

/// Describes whether a sampled instruction could run, from the full names of its type and of the
/// reason for its stall.
pub fn issue(
    is_issued: bool,
    [kind, stall]: [&str; 2],
    waves: u32,
    part: &mut PartWriter,
) -> Issue {
    let [kind, stall] = [(kind, KIND_PREFIX), (stall, STALL_PREFIX)].map(|(name, prefix)| {
        part.name(Category::Symbol, name.strip_prefix(prefix).unwrap_or(name))
    });
    Issue {
        is_issued,
        kind,
        stall,
        waves,
        ..Issue::default()
    }
}

impl Samples {
    /// Remembers the kernel of a dispatch, by its process and its id.
    pub fn note_dispatch(&mut self, key: (ProcessId, u64), kernel: &str) {
        if self.are_expected {
            self.dispatches
                .insert(key, self.kernels.insert_full(kernel.into()).0 as u32);
        }
    }

    /// Stores a sample. The files do not say which function holds an instruction, so the kernel of
    /// its dispatch stands for that.
    pub fn add(
        &mut self,
        process: ProcessId,
        mut instruction: Instruction,
        sample: PcSample,
        part: &mut PartWriter,
    ) {
        if let Some(kernel) = self
            .dispatches
            .get(&(process, sample.dispatch))
            .filter(|_| !instruction.is_stray())
        {
            instruction
                .function
                .clone_from(&self.kernels[*kernel as usize]);
        }
        let instruction = *self
            .instructions
            .entry(instruction)
            .or_insert_with_key(|instruction| part.add_instruction(instruction.clone()));
        let stream = self
            .streams
            .entry(process)
            .or_insert_with(|| PcStream::new(process));
        stream.push(
            &PcSample {
                instruction,
                ..sample
            },
            part,
        );
    }

    pub fn finish(mut self, part: &mut PartWriter) {
        self.streams
            .values_mut()
            .for_each(|stream| stream.flush(part));
    }
}

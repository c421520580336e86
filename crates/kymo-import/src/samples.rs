//! PC samples. They need no order, so they go straight into the part.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use kymo_store::*;
use rustc_hash::FxHashMap;

use kymo_gpu::amd_files::pc_samples::{KIND_PREFIX, STALL_PREFIX};

#[derive(Default)]
pub struct Samples {
    /// Set it before any dispatch comes, if samples will follow.
    pub are_expected: bool,
    /// By process and dispatch: an index into `kernels`.
    dispatches: FxHashMap<(ProcessId, u64), u32>,
    kernels: IndexSet<String>,
    instructions: FxHashMap<Instruction, InstructionId>,
    streams: BTreeMap<ProcessId, PcStream>,
}

/// From the full names of an instruction's type, and of the reason for its stall.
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
    pub fn note_dispatch(&mut self, key: (ProcessId, u64), kernel: &str) {
        if self.are_expected {
            self.dispatches
                .insert(key, self.kernels.insert_full(kernel.into()).0 as u32);
        }
    }

    /// The files do not say which function holds an instruction, so its dispatch's kernel stands for that.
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
            .or_insert_with_key(|it| part.add_instruction(it.clone()));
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
        self.streams.values_mut().for_each(|it| it.flush(part));
    }
}

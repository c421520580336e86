//! The GPU instructions that have PC samples, as the decoder leaves them for a disassembler.
//!
//! A sample names its instruction by an offset in a *code object*, a binary that was loaded onto the
//! GPU. The instruction's text and source line are found only after the recording.

use kymo_store::{CodeObject, Instruction, InstructionId};

/// How many sampled instructions of a process are told apart. All further ones are stored as one,
/// at offset zero.
pub(crate) const MAX_INSTRUCTIONS: usize = 1 << 20;

/// The instructions of one code object that have samples.
pub struct SampledCode {
    /// The id by which the process's samples name the code object.
    pub id: u64,
    /// Where the code object came from, and where it was loaded.
    pub object: CodeObject,
    /// The instructions as they have been stored so far, each with its id in the run.
    pub instructions: Vec<(InstructionId, Instruction)>,
    /// On NVIDIA's GPUs, the symbol of the function that each instruction's offset is counted from.
    /// Empty on AMD's, where offsets are counted from the load address.
    pub symbols: Vec<String>,
}

//! Collects sampled GPU code until the recording ends. Running a disassembler any earlier would
//! keep the recorder from draining its ring buffers.

use std::path::PathBuf;

use kymo_gpu::SampledCode;
use kymo_store::PartWriter;

use super::copies::CodeCopies;
use super::{amd, nvidia};

/// The sampled code of all processes, waiting to be disassembled.
#[derive(Default)]
pub struct Disassembly {
    processes: Vec<ProcessCode>,
}

/// The *code objects* (GPU binaries) of one process that have samples, and the copies of those that
/// were only in its memory.
struct ProcessCode {
    sampled: Vec<SampledCode>,
    copies: CodeCopies,
}

impl Disassembly {
    /// Adds the sampled code of a process that has ended.
    pub fn add(&mut self, sampled: Vec<SampledCode>, copies: CodeCopies) {
        if !sampled.is_empty() {
            self.processes.push(ProcessCode { sampled, copies });
        }
    }

    /// Disassembles everything, and adds each sampled instruction's text to the recording that
    /// `part` writes. NVIDIA's disassembler is searched for unless `nvdisasm` gives its path.
    pub fn store(self, nvdisasm: Option<PathBuf>, part: &mut PartWriter) {
        let mut of_amd = Vec::new();
        let mut of_nvidia = Vec::new();
        for process in &self.processes {
            for code in &process.sampled {
                // Only NVIDIA's samples name the function that their offset is counted from.
                if code.symbols.is_empty() {
                    of_amd.push((code, &process.copies));
                } else {
                    of_nvidia.push((code, &process.copies));
                }
            }
        }
        amd::store(&of_amd, part);
        nvidia::store(&of_nvidia, nvdisasm, part);
    }
}

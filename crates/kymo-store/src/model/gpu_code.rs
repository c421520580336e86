//! What a run holds of the code that a process runs on its GPUs: the *code objects*, which are the
//! binaries loaded there, and the instructions that were sampled.
#![allow(missing_docs)]

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::DeviceId;

/// The GPU binaries of one process, and how many samples of their instructions were lost.
#[derive(Clone, Debug, Default)]
pub struct GpuCode {
    /// The code objects, by the process's own id for each.
    pub objects: BTreeMap<u64, CodeObject>,
    pub losses: PcLosses,
}

/// A binary that is loaded on a device.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CodeObject {
    pub device: DeviceId,
    pub uri: String,
    pub load_base: u64,
    pub load_size: u64,
    /// What is added to the addresses in its file.
    pub load_delta: i64,
}

impl CodeObject {
    /// Where it was loaded from, in rocpd's word.
    pub fn storage(&self) -> &'static str {
        if self.uri.starts_with("file:") {
            "FILE"
        } else {
            "MEMORY"
        }
    }
}

/// A place in a device's code. Texts that are not known are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Instruction {
    /// The id of its code object. It is zero if the instruction lies in none that is known, and the
    /// offset is then an address.
    pub code_object: u64,
    pub offset: u64,
    pub function: String,
    /// The instruction's disassembly.
    pub text: String,
    /// The instruction's source line, as `file:line`.
    pub source: String,
}

impl Instruction {
    /// Whether nothing but its address is known.
    pub fn is_stray(&self) -> bool {
        self.code_object == 0 && self.text.is_empty()
    }

    /// The instruction's disassembly, or else its place.
    pub fn label(&self) -> String {
        match self.code_object {
            _ if !self.text.is_empty() => self.text.clone(),
            0 => format!("{:#x}", self.offset),
            id => format!("code object {id} + {:#x}", self.offset),
        }
    }
}

/// The PC samples of a process that are not in the run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PcLosses {
    /// The hardware took them, and marked them as wrong.
    pub invalid: u64,
    /// There was no room for them.
    pub dropped: u64,
}

impl std::ops::AddAssign for PcLosses {
    fn add_assign(&mut self, more: Self) {
        self.invalid = self.invalid.saturating_add(more.invalid);
        self.dropped = self.dropped.saturating_add(more.dropped);
    }
}

//! Vendors' records in, the event model out. It needs no GPU, so captured records replay anywhere.

pub mod amd_files;
pub mod capture;
mod collectives;
mod counts;
mod cupti;
mod decoder;
mod derived;
mod estimates;
mod events;
mod launches;
mod markers;
mod memory;
mod nccl;
mod projections;
mod rocm;
mod yaml;

pub use decoder::Decoder;
pub use derived::{Definition, Definitions, Formulas};
use kymo_store::{CodeObject, Device, DeviceId, Instruction, InstructionId, PartWriter, ThreadId};
pub use markers::marker_name;
pub use yaml::load_yaml;

/// Sampled instructions beyond these stand as one, at address zero.
const MAX_INSTRUCTIONS: usize = 1 << 20;

/// The instructions of one code object that have samples.
#[allow(missing_docs)]
pub struct SampledCode {
    pub id: u64,
    pub object: CodeObject,
    pub instructions: Vec<(InstructionId, Instruction)>,
    /// In NVIDIA's code an offset lies within a function. These are their symbols, one an instruction.
    pub symbols: Vec<String>,
}

/// What a decoder needs from the recorder of one process.
pub trait Context {
    /// Where definitions and events go.
    fn part(&mut self) -> &mut PartWriter;
    /// The run's time for a reading of the time-stamp counter.
    fn time(&mut self, ticks: u64) -> u64;
    /// Hears that the process uses a device.
    fn uses(&mut self, _: DeviceId, _: &Device) {}
    /// The thread with this system id, which was running at `time`.
    fn thread(&mut self, tid: u32, time: u64) -> ThreadId;
}

//! Puts Python's frames in the place of its interpreter's.
//!
//! Python's frames lie on the heap, which a sample does not copy, and they change within
//! microseconds. So a thread for each CPU reads them at the moment of the sample (`cpu_reader`),
//! and the sampler merges them with the native frames when it unwinds that sample (`merging`).

mod budget;
mod code;
mod collector;
mod cpu_reader;
mod fallback_frames;
mod frame_reader;
mod interpreter;
mod line_tables;
mod merging;
mod process;
mod readers;
mod recent_samples;
mod remote_heap;
mod role;
mod shared;
mod snapshot;
mod spare_cpu;
mod watch_record;

pub use budget::Budget;
pub use fallback_frames::FallbackFrames;
pub use interpreter::Interpreter;
pub use merging::{NativeFrame, PythonLocations, ReturnSlot, merge};
pub use process::{FrameChain, Process, PythonStack};
pub use readers::Readers;
pub use role::Role;
pub use snapshot::{Fit, Snapshot};

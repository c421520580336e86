//! Empties the rings of one process image, and turns their records into events.

mod detached;
mod gpu;
mod idle;
mod image;
pub mod left_out;
mod mpi;
mod ordered;
mod python;
mod reader;
mod runtime;
mod shared;
mod stacks;
mod threads;
mod triggers;

pub use detached::drain_records;
pub use gpu::Gpu;
pub use idle::IdleImage;
pub use image::Image;
use kymo_store::PartWriter;
pub use shared::Shared;
pub use threads::Threads;

use crate::GpuCounting;
use crate::functions::{Budget, Functions};
use crate::gaps::Losses;
use crate::names::Names;
use kymo_devices::disassembly::Disassembly;
use kymo_devices::metrics::Monitor;
use kymo_linux::clock::Clock;
use kymo_sampler::Hints;

/// What all images store into.
pub struct Sink {
    pub part: PartWriter,
    pub clock: Clock,
    pub functions: Functions,
    pub hints: Hints,
    pub losses: Losses,
    pub names: Names,
    pub budget: Option<Budget>,
    pub devices: Monitor,
    pub counting: Option<GpuCounting>,
    pub mangled_kernels: bool,
    /// Those of ended images, with the time of that end. They wait for the stacks of their launches.
    pub ended_gpus: Vec<(Gpu, u64)>,
    pub disassembly: Disassembly,
    /// Records from this time on must wait, as it is not known yet whether a window is open for them.
    pub settled_until: u64,
}

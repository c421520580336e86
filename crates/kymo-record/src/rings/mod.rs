//! Empties the rings of one process image, and turns their records into events.

pub(crate) mod detached;
pub(crate) mod memory;
pub(crate) mod named_regions;
pub(crate) mod ordered;
pub(crate) mod python_calls;
pub(crate) mod reader;
pub(crate) mod region_names;
pub(crate) mod shadow_stack;
pub(crate) mod trigger_search;

pub use crate::process::idle_image::IdleImage;
pub use crate::process::image::Image;
pub use crate::process::threads::Threads;
pub use crate::rings::detached::drain_records;
pub use crate::rings::memory::Shared;
pub use crate::sources::gpu::decoding::Gpu;
use kymo_store::PartWriter;

use crate::GpuCounting;
use crate::gaps::Losses;
use crate::rings::region_names::Names;
use crate::sources::functions::Budget;
use crate::sources::functions::Functions;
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

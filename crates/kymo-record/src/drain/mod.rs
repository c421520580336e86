//! Empties the rings of one process image, and turns their records into events.

mod gpu;
mod image;
mod shared;
mod stacks;
mod threads;

pub use image::Image;
use kymo_store::PartWriter;
pub use shared::Shared;
pub use threads::Threads;

use crate::clock::Clock;
use crate::functions::Functions;
use crate::gaps::Losses;
use crate::sampling::Hints;

/// What all images store into.
pub struct Sink {
    pub part: PartWriter,
    pub clock: Clock,
    pub functions: Functions,
    pub hints: Hints,
    pub losses: Losses,
}

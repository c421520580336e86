//! CPython as Kymo sees it: where an interpreter keeps a thread's frames, and the messages about its
//! calls. The agent (Kymo's library in the profiled process) reads the frames from inside, and the
//! sampler from outside.
//!
//! [`Layout::of`] finds the offsets of an interpreter's structures, and [`Layout::walk`] then gives an
//! [`Activation`] for each frame.

mod activation;
mod debug_offsets;
mod detection;
mod layout;
mod messages;
mod walk;

pub use activation::Activation;
pub use detection::{EVALUATOR, Symbols};
pub use layout::Layout;
pub use messages::{GreenletSwitch, PythonCost, PythonNotice, SOURCE, SWITCHES, passage};
pub use walk::{MAX_FRAMES, MAX_SAMPLED_FRAMES};

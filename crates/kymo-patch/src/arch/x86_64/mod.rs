//! x86-64 patching, in the order of its steps:
//!
//! 1. [`survey`] decodes all code, to learn every place where control can arrive.
//! 2. [`body`] decodes one function, and finds its entry, exits and landing pads; [`graph`] finds
//!    its blocks and loops, and [`callees`] what it calls.
//! 3. [`draft`] says which of them get probes, and [`windows`] chooses the instructions to move,
//!    with room from its [`neighbours`] where it must.
//! 4. [`link`] writes the trampolines of that [`layout`] for one process, [`unwind`] their tables,
//!    and [`patches`] the jumps to them.

mod body;
mod callees;
mod draft;
mod graph;
mod instruction;
mod layout;
mod link;
mod listing;
mod neighbours;
mod patches;
mod survey;
mod unwind;
mod windows;

pub use body::Body;
pub use callees::Callees;
pub use draft::Draft;
pub use layout::Layout;
pub use link::{Linked, Placement};
pub use listing::listing;
pub use patches::{Edit, Patches};
pub use survey::Survey;

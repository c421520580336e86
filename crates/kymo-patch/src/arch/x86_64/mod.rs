//! x86-64 patching, in the order of its steps:
//!
//! 1. [`survey`] decodes all code, to learn every place where control can arrive. It gives
//!    split-off [`fragments`] to their functions.
//! 2. [`body`] decodes one function, and finds its entry, exits and landing pads; [`graph`] finds
//!    its blocks and loops, and [`callees`] what it calls.
//! 3. [`sites`] chooses the instructions to move, with room from its [`neighbours`] where it must.
//! 4. [`link`] writes the trampolines of that [`layout`] for one process, [`unwind`] their tables,
//!    and [`patches`] the jumps to them.

pub mod body;
pub mod callees;
mod encoding;
mod fragments;
pub mod graph;
mod instruction;
pub mod layout;
pub mod link;
pub mod listing;
pub mod neighbours;
pub mod patches;
pub mod placement;
pub mod sites;
pub mod survey;
mod unwind;

//! Everything that depends on the instruction set.
//!
//! The list below is the whole interface, in the order in which planning uses it. Another
//! architecture is a folder that has these items.

mod x86_64;

#[rustfmt::skip]
pub use x86_64::{
    // Where control can arrive, in all of a binary.
    survey::Survey,
    // One function's instructions, what it calls, and its flow of control.
    body::Body,
    callees::Callees,
    graph::{Loop, blocks, loops},
    // The choice of patch sites, in a function and then in the code around it.
    sites::SitePlacer,
    neighbours::Neighbours,
    // The chosen sites, which hold for any load address.
    layout::{Dependency, Layout},
    // The trampolines and the patches for one process.
    placement::Placement,
    link::{Linked, link},
    patches::{CodeEdit, Patches},
    // Disassembly for users.
    listing::listing,
};

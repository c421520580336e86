//! Ties GPU work to the API call that launched it, and so to that call's thread, ranges and stack.
//!
//! A call and its work share a *correlation id*. Work that a CUDA graph replays also names its *node*,
//! which was made by an earlier call, while the graph was *captured*.

pub mod matcher;
pub mod projections;
pub mod stacks;

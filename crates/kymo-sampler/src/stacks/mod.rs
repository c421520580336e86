//! From a thread's registers and memory to a numbered call stack with function names.
//!
//! `modules` and `address_space` know which code is at an address. `walk` follows the frames outwards,
//! and `unwinder` completes them and adds Python's. `paths` numbers the result, and `symbolizer` and
//! `jit` find the names.

pub mod address_space;
pub mod deep_stack;
pub mod jit;
pub mod modules;
pub mod paths;
pub mod range_map;
pub mod symbolizer;
pub mod unwinder;
pub mod walk;

//! From a thread's registers and memory to a numbered call stack with function names.

pub mod address_space;
pub mod jit;
pub mod modules;
pub mod paths;
pub mod symbolizer;
pub mod unwinder;
pub mod walk;

//! All that depends on the CPU.

mod x86_64;

pub use x86_64::*;

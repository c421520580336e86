//! Puts Python's frames in the place of its interpreter's.
//!
//! They lie on the heap, which a sample does not copy. So they are read a moment later, and each sample
//! gets the nearest reading in which the thread was in the same native call.

mod code;
mod heap;
mod interpreter;
mod lines;
mod merging;
mod process;
mod readings;

pub use interpreter::{Interpreter, Role};
pub use merging::{Evaluations, merge};
pub use process::Process;
pub use readings::Readings;

//! Where CPython keeps a thread's frames. The agent reads them from inside, and the sampler from outside.

mod debug_offsets;
mod layout;
mod walk;

pub use layout::{Layout, Symbols};

use crate::message::{SourceTag, notices};

/// The tag of the messages about Python.
pub const SOURCE: SourceTag = SourceTag::new(*b"py");

notices! {
    /// What could not be recorded of Python.
    PythonNotice of SOURCE {
        /// The calls of this Python cannot be traced.
        UnknownPython = 1,
        /// Python's calls have used half of a thread's stack, and deeper ones are not traced.
        DeepPython = 2,
        /// There are too many built-in functions to number.
        ManyBuiltins = 3,
        /// This Python evaluates `__getitem__` without its hook.
        InlinedSubscripts = 4,
        /// The switches of this greenlet module cannot be followed.
        UnknownGreenlets = 5,
    }
}

/// The function that runs bytecode. The module that exports it is an interpreter.
pub const EVALUATOR: &str = "_PyEval_EvalFrameDefault";
/// A chain of more frames than this is taken for a loop.
pub const MAX_FRAMES: usize = 16_384;
/// A sample or a wait gets only this many of the innermost frames, as reading them takes time.
pub const MAX_SAMPLED_FRAMES: usize = 2048;
/// Functions with a lower number than this can be switched off, by their bit in the shared header.
pub const SWITCHES: usize = 1 << 20;

/// In place of a stack pointer, in the records of Python calls. Each is a multiple of
/// [`crate::runtime::IF_ANY`], so that it says "by name".
pub mod passage {
    /// A call begins, or returns.
    pub const PLAIN: u64 = 128;
    /// A generator or a coroutine goes on, or is suspended.
    pub const INTERIM: u64 = 256;
    /// An exception ends the call.
    pub const RAISED: u64 = 384;
}

/// A frame that is running.
#[derive(Clone, Copy, PartialEq)]
pub struct Activation {
    /// The frame's own address, which is not sent.
    pub frame: u64,
    /// The address of its code object.
    pub code: u64,
    /// How many bytes into the bytecode it is.
    pub offset: u32,
    /// Without the GIL, threads run their own copies of the bytecode. If this index of a copy is not
    /// zero, `offset` still has to lose the distance to that copy, modulo 2^32.
    pub copy: u16,
    /// Whether it is the outermost that one call of [`EVALUATOR`] runs.
    pub is_entry: bool,
}

impl Activation {
    /// As it is sent.
    pub fn encode(self) -> [u64; 2] {
        [
            self.code,
            u64::from(self.copy) << 48 | u64::from(self.offset) << 1 | u64::from(self.is_entry),
        ]
    }

    /// The one that was sent.
    pub fn decode([code, rest]: [u64; 2]) -> Self {
        Self {
            frame: 0,
            code,
            offset: (rest >> 1) as u32,
            copy: (rest >> 48) as u16,
            is_entry: rest & 1 != 0,
        }
    }
}

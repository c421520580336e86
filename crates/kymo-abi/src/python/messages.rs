//! What the agent (Kymo's library in the profiled process) sends while it traces Python's calls.
//!
//! The calls themselves are named regions, as [`crate::runtime`] describes them.

use bytemuck::{Pod, Zeroable};

use crate::message::{AgentMessage, MessageId, SourceTag, notices};

/// The tag of the messages about Python.
pub const SOURCE: SourceTag = SourceTag::new(*b"py");

/// The recorder can switch off the tracing of functions with a lower number than this, each by its bit
/// in the memory that it shares with the process.
pub const SWITCHES: usize = 1 << 20;

/// How control passes into or out of a Python function. A call's records have one of these in place of
/// a stack pointer. Each is a multiple of [`crate::runtime::IF_ANY`], so that it also says "by name".
pub mod passage {
    /// A call begins, or returns.
    pub const PLAIN: u64 = 128;
    /// A generator or a coroutine is resumed, or suspended.
    pub const INTERIM: u64 = 256;
    /// An exception ends the call.
    pub const RAISED: u64 = 384;
}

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
        /// The garbage collections of this Python cannot be timed.
        UntimedCollections = 6,
    }
}

/// What tracing adds to a Python call, in the units of [`CallCost`](crate::handshake::CallCost).
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct PythonCost {
    /// All that the caller loses.
    pub whole: u64,
    /// The part of that which lies between the call's two records.
    pub inside: u64,
}

impl AgentMessage for PythonCost {
    const ID: MessageId = SOURCE.message(40);
}

/// The thread has switched from one greenlet to another. Each has its own stack of calls.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct GreenletSwitch {
    /// The address of the greenlet that is suspended.
    pub from: u64,
    /// The address of the greenlet that runs now.
    pub to: u64,
}

impl AgentMessage for GreenletSwitch {
    const ID: MessageId = SOURCE.message(41);
}

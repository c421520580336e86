//! The samples that the agent (Kymo's library in the profiled process) takes with a timer signal,
//! where the recorder may not use perf.

use bytemuck::{Pod, Zeroable};

use crate::message::{AgentMessage, MessageId, SourceTag};

/// The tag of these messages.
pub const SOURCE: SourceTag = SourceTag::new(*b"ti");

/// One sample of the sending thread. The tail has three parts: the Python frames as encoded
/// [`Activation`](crate::python::Activation)s, from the innermost out; the general registers and the
/// program counter, in the order of a signal's context; and the stack from its pointer up.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct TimerSample {
    /// The thread's CPU time since its last sample.
    pub cpu_time_ns: u64,
    /// How many Python frames the tail has.
    pub python_frame_count: u32,
    /// Not zero if those are all of the thread's Python frames.
    pub has_all_python_frames: u32,
}

impl AgentMessage for TimerSample {
    const ID: MessageId = SOURCE.message(1);
}

//! The messages of the agent's core, which do not depend on what is recorded: when threads start and
//! end, and when the program asks for recording to start or to stop.

use bytemuck::{Pod, Zeroable};

use crate::message::{AgentMessage, MessageId, SourceTag, notices};

/// The tag of these messages.
pub const SOURCE: SourceTag = SourceTag::new(*b"lc");

/// The kernel's name for a thread, padded with zero bytes.
pub type ThreadName = [u8; 16];

/// The ring buffer that carries this message belongs to this thread from here on.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ThreadStart {
    /// The thread's system id, in its own PID namespace.
    pub tid: u32,
    /// The thread's name at its first record.
    pub name: ThreadName,
}

impl AgentMessage for ThreadStart {
    const ID: MessageId = SOURCE.message(1);
}

/// The thread that owns the ring buffer is ending.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ThreadEnd {
    /// The thread's last name.
    pub name: ThreadName,
}

impl AgentMessage for ThreadEnd {
    const ID: MessageId = SOURCE.message(2);
}

/// The program has told profilers to record or not to, as by `cudaProfilerStart`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ProfilerSwitch {
    /// 1 to start recording, and 0 to stop.
    pub is_on: u8,
}

impl AgentMessage for ProfilerSwitch {
    const ID: MessageId = SOURCE.message(3);
}

notices! {
    /// What keeps the agent from working as it should, whatever it records.
    CoreNotice of SOURCE {
        /// Restartable sequences are unavailable, so every event takes the slow path.
        NoFastPath = 1,
        /// Some imports could not be pointed at their wrappers. The number is the error.
        Unwrapped = 2,
    }
}

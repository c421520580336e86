//! The messages of function tracing. Entries and exits themselves are plain
//! [`RingRecord`](crate::record::RingRecord)s, which the recorder matches by stack pointer. These messages tell it
//! which stacks there are, and what else was measured.

use core::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::message::{AgentMessage, MessageId, SourceTag, notices};

/// The tag of these messages.
pub const SOURCE: SourceTag = SourceTag::new(*b"fn");

/// Memory that the program uses as a stack.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct StackMemory {
    /// The lowest address.
    pub address: u64,
    /// The size.
    pub bytes: u64,
}

impl StackMemory {
    /// Returns the stack's addresses, unless they would run past the end of the address space.
    pub fn addresses(self) -> Option<Range<u64>> {
        Some(self.address..self.address.checked_add(self.bytes)?)
    }
}

/// A fiber that `makecontext` has made will run on this memory.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct FiberStack(pub StackMemory);

impl AgentMessage for FiberStack {
    const ID: MessageId = SOURCE.message(1);
}

/// The sending thread's signal handlers will run on this memory.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct SignalStack(pub StackMemory);

impl AgentMessage for SignalStack {
    const ID: MessageId = SOURCE.message(2);
}

/// The values of the region metrics, at the entry or exit that follows in the ring. The tail is a
/// `u64` for each metric, or [`UNKNOWN`](crate::region_metrics::UNKNOWN).
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct MetricValues;

impl AgentMessage for MetricValues {
    const ID: MessageId = SOURCE.message(3);
}

/// The program has switched the tracing of the sending thread's functions on or off.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct TracingSwitch {
    /// Not zero if the thread's functions are traced from here on.
    pub is_on: u8,
    /// Not zero if threads that start later begin in the same state.
    pub is_inherited: u8,
}

impl AgentMessage for TracingSwitch {
    const ID: MessageId = SOURCE.message(4);
}

notices! {
    /// What function tracing could not record.
    TracingNotice of SOURCE {
        /// A thread cannot count one of the region metrics' perf events. The number is the error.
        NoCounter = 1,
        /// The recorder could not be told of a library that was loaded. The number is the error.
        UnofferedModule = 2,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_that_wraps_around_has_no_addresses() {
        let stack = |address, bytes| StackMemory { address, bytes }.addresses();
        assert_eq!(stack(0x1000, 0x200), Some(0x1000..0x1200));
        assert_eq!(stack(u64::MAX, 1), None);
    }
}

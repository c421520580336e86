//! What the agent can measure at each entry and exit.

use crate::wire_enum;

/// The most metrics of one recording.
pub const MAX_METRICS: usize = 16;
/// The value of a metric that could not be read.
pub const UNKNOWN: u64 = u64::MAX;

wire_enum! {
    /// Where a metric comes from.
    Source {
        /// The thread's CPU time, in nanoseconds.
        CpuTime = 1,
        /// The process's highest resident size, in bytes.
        PeakMemory = 2,
        /// The thread's page faults.
        PageFaults = 3,
        /// A perf event.
        Event = 4,
        /// The thread's CPU time outside the kernel, in nanoseconds.
        UserTime = 5,
        /// The same inside the kernel.
        SystemTime = 6,
        /// The process's resident size, in bytes.
        ResidentMemory = 7,
        /// The size of its address space, in bytes.
        VirtualMemory = 8,
        /// A perf event for another kind of core of a hybrid CPU. Its count is added to the metric before it.
        EventOnOtherCores = 9,
    }
}

/// A [`Source`], and for an event its `perf_event_attr` as far as `config2`.
pub type Metric = [u64; 10];

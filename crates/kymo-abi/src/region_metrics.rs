//! Region metrics: what the agent (Kymo's library in the profiled process) can measure at each entry
//! and exit of a traced function, beside the time.

use bytemuck::{Pod, Zeroable};

use crate::wire::wire_enum;

/// The most metrics of one recording.
pub const MAX_METRICS: usize = 16;
/// The value of a metric that could not be read.
pub const UNKNOWN: u64 = u64::MAX;
/// The length of a `perf_event_attr` as far as `config2`, in words.
pub const ATTRIBUTE_WORDS: usize = 9;

wire_enum! {
    /// What a metric measures.
    MetricKind {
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
        /// The thread's CPU time inside the kernel, in nanoseconds.
        SystemTime = 6,
        /// The process's resident size, in bytes.
        ResidentMemory = 7,
        /// The size of the process's address space, in bytes.
        VirtualMemory = 8,
        /// A perf event for another kind of core of a hybrid CPU. The agent adds its count to the
        /// metric before it.
        EventOnOtherCores = 9,
    }
}

/// One thing to measure, as the recorder describes it to the agent.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Metric {
    /// A [`MetricKind`].
    pub kind: u64,
    /// For a perf event, the start of its `perf_event_attr`.
    pub attributes: [u64; ATTRIBUTE_WORDS],
}

impl Metric {
    /// Describes a metric that needs no perf event.
    pub fn built_in(kind: MetricKind) -> Self {
        Self::event(kind, [0; ATTRIBUTE_WORDS])
    }

    /// Describes a perf event. `kind` is `Event` or `EventOnOtherCores`.
    pub fn event(kind: MetricKind, attributes: [u64; ATTRIBUTE_WORDS]) -> Self {
        Self {
            kind: kind as u64,
            attributes,
        }
    }

    /// Returns the metric as it is sent.
    pub fn encode(&self) -> &[u8] {
        bytemuck::bytes_of(self)
    }
}

//! The notices by which the agent (Kymo's library in the profiled process) says that some GPU data
//! cannot be recorded. Each comes with one number. The recorder puts them into words for the user.

use crate::message::{SourceTag, notices};

/// The tag of all messages about GPUs.
pub const SOURCE: SourceTag = SourceTag::new(*b"gp");

notices! {
    /// What could not be recorded of GPUs.
    GpuNotice of SOURCE {
        /// No libcupti was found.
        CuptiMissing = 1,
        /// libcupti has a version, the number, whose records are unknown.
        CuptiVersion = 2,
        /// CUPTI refused to record, with the number as its status.
        CuptiRefused = 3,
        /// CUPTI dropped this number of records.
        CuptiDropped = 4,
        /// A flush of a vendor's buffers did not finish in time.
        FlushTimeout = 5,
        /// CUDA's driver has started without loading the agent.
        CudaUnobserved = 6,
        /// CUPTI refused to report unified memory, with the number as its status.
        NoUnifiedMemory = 7,
        /// The program uses ROCm, and no rocprofiler-sdk was found.
        RocmSdkMissing = 8,
        /// rocprofiler-sdk has a version, the number, whose records are unknown.
        RocmSdkVersion = 9,
        /// Kernels in graphs, or beside the capture of one, have no hardware counters.
        UncountedGraphs = 10,
        /// Kernels in a device's second context have no hardware counters.
        UncountedContext = 11,
        /// NCCL's kernels have no hardware counters.
        UncountedCollectives = 12,
        /// A device's work did not end within this number of seconds, so it is no longer counted.
        CountingStalled = 13,
        /// The buffer for a device's counters has overflowed.
        ReadingsDropped = 14,
        /// This PyTorch cannot be observed.
        UnknownTorch = 15,
        /// The recorder could not be asked whether to count some kernel, or there are too many kernels.
        UnjudgedKernels = 16,
        /// No thread could be started to empty a vendor's buffers, with the number as the error.
        NoFlusher = 17,
    }
}

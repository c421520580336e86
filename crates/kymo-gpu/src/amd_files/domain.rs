//! rocprofv3's kinds of events, and its names for them.

#![allow(missing_docs)]

use kymo_store::{Category, GpuEvent, Work};

const DIRECTIONS: [&str; 5] = [
    "MEMORY_COPY_NONE",
    "MEMORY_COPY_HOST_TO_HOST",
    "MEMORY_COPY_HOST_TO_DEVICE",
    "MEMORY_COPY_DEVICE_TO_HOST",
    "MEMORY_COPY_DEVICE_TO_DEVICE",
];
const ALLOCATIONS: [&str; 4] = [
    "MEMORY_ALLOCATION_NONE",
    "MEMORY_ALLOCATION_ALLOCATE",
    "MEMORY_ALLOCATION_VMEM_ALLOCATE",
    "MEMORY_ALLOCATION_FREE",
];
const SCRATCH: [&str; 3] = [
    "SCRATCH_MEMORY_NONE",
    "SCRATCH_MEMORY_ALLOC",
    "SCRATCH_MEMORY_FREE",
];
const DISPATCHES: [&str; 3] = [
    "KERNEL_DISPATCH_NONE",
    "KERNEL_DISPATCH_ENQUEUE",
    "KERNEL_DISPATCH_COMPLETE",
];
const MARKERS: [&str; 3] = ["roctxMarkA", "roctxThreadRangeA", "roctxProcessRangeA"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Domain {
    Kernels,
    /// Those of HIP, or of CUDA.
    Calls,
    HsaCalls,
    Markers,
    Collectives,
    VideoCalls,
    JpegCalls,
    Copies,
    Allocations,
    Scratch,
    Functions,
}

impl Domain {
    pub const ALL: [Self; 11] = [
        Self::Kernels,
        Self::Calls,
        Self::HsaCalls,
        Self::Markers,
        Self::Collectives,
        Self::VideoCalls,
        Self::JpegCalls,
        Self::Copies,
        Self::Allocations,
        Self::Scratch,
        Self::Functions,
    ];

    pub fn of(category: Category) -> Option<Self> {
        Some(match category {
            Category::CudaKernelDispatch | Category::RocmKernelDispatch => Self::Kernels,
            Category::CudaApi | Category::HipApi => Self::Calls,
            Category::HsaApi => Self::HsaCalls,
            Category::Nvtx | Category::Roctx | Category::User | Category::Kokkos => Self::Markers,
            Category::Nccl | Category::Rccl => Self::Collectives,
            Category::RocDecode => Self::VideoCalls,
            Category::RocJpeg => Self::JpegCalls,
            Category::CudaMemoryCopy | Category::RocmMemoryCopy => Self::Copies,
            Category::CudaMemoryAllocation | Category::RocmMemoryAllocation => Self::Allocations,
            Category::RocmScratchMemory => Self::Scratch,
            Category::Process | Category::Symbol => return None,
            _ if Category::PAGING.contains(&category) => return None,
            _ => Self::Functions,
        })
    }

    /// The stem of its files, its kind, and that kind's number.
    fn spelling(self) -> (&'static str, &'static str, usize) {
        match self {
            Self::Kernels => ("kernel", "KERNEL_DISPATCH", 11),
            Self::Calls => ("hip_api", "HIP_RUNTIME_API_EXT", 21),
            Self::HsaCalls => ("hsa_api", "HSA_CORE_API", 1),
            Self::Markers => ("marker_api", "MARKER_CORE_RANGE_API", 32),
            Self::Collectives => ("rccl_api", "RCCL_API", 14),
            Self::VideoCalls => ("rocdecode_api", "ROCDECODE_API", 18),
            Self::JpegCalls => ("rocjpeg_api", "ROCJPEG_API", 19),
            Self::Copies => ("memory_copy", "MEMORY_COPY", 10),
            Self::Allocations => ("memory_allocation", "MEMORY_ALLOCATION", 16),
            Self::Scratch => ("scratch_memory", "SCRATCH_MEMORY", 12),
            Self::Functions => ("function", "HOST_FUNCTION", 33),
        }
    }

    pub fn stem(self) -> &'static str {
        self.spelling().0
    }

    /// That of its list in JSON.
    pub fn key(self) -> &'static str {
        if self == Self::Kernels {
            "kernel_dispatch"
        } else {
            self.stem()
        }
    }

    pub fn number(self) -> usize {
        self.spelling().2
    }

    /// For events of this category. A library's rarer kinds are told by the function.
    pub fn kind(self, category: Category, function: &str) -> &'static str {
        match self {
            _ if category == Category::CudaApi => "CUDA_API",
            Self::Calls if function.starts_with("__hip") => "HIP_COMPILER_API_EXT",
            Self::HsaCalls if function.starts_with("hsa_amd_") => "HSA_AMD_EXT_API",
            _ => self.spelling().1,
        }
    }

    pub fn summary_name(self, category: Category) -> &'static str {
        match self {
            Self::Markers => "MARKER_API",
            Self::HsaCalls => "HSA_API",
            Self::Calls if category == Category::HipApi => "HIP_API",
            _ => self.kind(category, ""),
        }
    }

    /// Where they are not the names of functions.
    pub fn operations(self) -> Option<&'static [&'static str]> {
        Some(match self {
            Self::Kernels => &DISPATCHES,
            Self::Copies => &DIRECTIONS,
            Self::Allocations => &ALLOCATIONS,
            Self::Scratch => &SCRATCH,
            Self::Markers => &MARKERS,
            _ => return None,
        })
    }

    /// For work that goes by that, and not by its own name.
    pub fn operation(self, event: &GpuEvent) -> Option<&'static str> {
        Some(match event.work {
            Work::Copy(work) => {
                DIRECTIONS[1
                    + 2 * usize::from(work.source.is_some())
                    + usize::from(work.destination.is_some())]
            }
            Work::Allocation(work) if self == Self::Scratch => {
                SCRATCH[1 + usize::from(work.is_release)]
            }
            Work::Allocation(work) => ALLOCATIONS[if work.is_release { 3 } else { 1 }],
            _ => return None,
        })
    }
}

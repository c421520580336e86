//! Where names come from.
#![allow(missing_docs)]

macro_rules! categories {
    ($($(#[$doc:meta])* $variant:ident = $number:literal, $word:literal;)*) => {
        /// Where a name comes from. The numbers are stored.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        pub enum Category { $($(#[$doc])* $variant = $number,)* }

        impl Category {
            /// Every category, in the order of their numbers.
            pub const ALL: [Self; [$($number),*].len()] = [$(Self::$variant),*];

            /// The word that reports and exports use.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }
        }
    };
}

categories! {
    Host = 0, "host";
    CudaApi = 1, "cuda_api";
    CudaKernelDispatch = 2, "cuda_kernel_dispatch";
    CudaMemoryCopy = 3, "cuda_memory_copy";
    /// The root region of a process.
    Process = 4, "host";
    /// A function, source file or binary in a stack, or any other text.
    Symbol = 5, "host";
    Nvtx = 6, "nvtx";
    Nccl = 7, "nccl";
    CudaMemoryAllocation = 8, "cuda_memory_allocation";
    /// Unified memory's migrations and faults.
    CudaPageMigration = 9, "cuda_page_migration";
    Mpi = 10, "mpi";
    OpenMp = 11, "ompt";
    Kokkos = 12, "kokkos";
    Pthread = 13, "pthread";
    Numa = 14, "numa";
    Ucx = 15, "ucx";
    Shmem = 16, "shmem";
    VaApi = 17, "vaapi";
    User = 18, "user";
    Roctx = 19, "rocm_marker_api";
    HipApi = 20, "rocm_hip_api";
    HsaApi = 21, "rocm_hsa_api";
    RocmKernelDispatch = 22, "rocm_kernel_dispatch";
    RocmMemoryCopy = 23, "rocm_memory_copy";
    RocmMemoryAllocation = 24, "rocm_memory_allocation";
    RocmScratchMemory = 25, "rocm_scratch_memory";
    Rccl = 26, "rocm_rccl_api";
    RocDecode = 27, "rocm_rocdecode_api";
    RocJpeg = 28, "rocm_rocjpeg_api";
    Python = 29, "python";
    /// PyTorch's operators.
    PyTorch = 30, "pytorch";
    HipFile = 31, "rocm_hipfile_api";
    RocShmem = 32, "rocm_rocshmem_api";
    /// Migrations, faults, and the stops of queues that they cause.
    RocmPageMigration = 33, "rocm_page_migration";
}

impl Category {
    pub const KERNELS: [Self; 2] = [Self::CudaKernelDispatch, Self::RocmKernelDispatch];
    pub const COPIES: [Self; 2] = [Self::CudaMemoryCopy, Self::RocmMemoryCopy];
    pub const ALLOCATIONS: [Self; 3] = [
        Self::CudaMemoryAllocation,
        Self::RocmMemoryAllocation,
        Self::RocmScratchMemory,
    ];
    pub const PAGING: [Self; 2] = [Self::CudaPageMigration, Self::RocmPageMigration];
    pub const COLLECTIVES: [Self; 2] = [Self::Nccl, Self::Rccl];

    /// Whether its names are strings that the program passes, and not names in its code.
    pub fn is_named_by_program(self) -> bool {
        matches!(
            self,
            Self::Nvtx | Self::Roctx | Self::User | Self::Kokkos | Self::PyTorch
        )
    }

    /// Whether its names are those of spans on the host's threads.
    pub fn is_region(self) -> bool {
        let others: [&[Self]; 5] = [
            &[Self::Symbol],
            &Self::KERNELS,
            &Self::COPIES,
            &Self::ALLOCATIONS,
            &Self::PAGING,
        ];
        !others.iter().any(|it| it.contains(&self))
    }
}

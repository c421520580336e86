//! Categories, which say what kind of thing a name stands for: a function, a kernel, an MPI call.
//!
//! The built-in categories have fixed numbers in the run format, and their list is closed. A new
//! source of events declares a [`CustomCategory`] in its own code instead. A run describes the
//! custom categories that it uses, so a reader shows them without knowing them.

use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Deserializer, Serialize};

macro_rules! categories {
    ($($(#[$doc:meta])* $variant:ident = $number:literal, $word:literal;)*) => {
        /// What kind of thing a name stands for.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Category {
            $($(#[$doc])* $variant,)*
            /// A category that a source has declared for itself.
            Custom(#[serde(deserialize_with = "deserialize_custom")] &'static CustomCategory),
        }

        impl Category {
            /// The built-in categories, in the order of their numbers.
            /// [`crate::Run::categories`] has a run's custom ones too.
            pub const ALL: [Self; [$($number),*].len()] = [$(Self::$variant),*];

            /// The word that reports and exports use for the category. Some categories share one.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                    Self::Custom(custom) => custom.word,
                }
            }

            /// The number under which a built-in category is stored, which is its index in
            /// [`Self::ALL`].
            #[inline]
            pub fn built_in_number(self) -> Option<u8> {
                match self {
                    $(Self::$variant => Some($number),)*
                    Self::Custom(_) => None,
                }
            }
        }
    };
}

categories! {
    /// A traced function or loop of the program.
    Host = 0, "host";
    /// A call of CUDA's runtime or driver.
    CudaApi = 1, "cuda_api";
    /// A kernel that ran through CUDA.
    CudaKernelDispatch = 2, "cuda_kernel_dispatch";
    /// A copy or fill of memory through CUDA.
    CudaMemoryCopy = 3, "cuda_memory_copy";
    /// The root region of a process.
    Process = 4, "host";
    /// A function, source file or binary in a stack, or any other text.
    Symbol = 5, "host";
    /// A range that the program marked with NVTX.
    Nvtx = 6, "nvtx";
    /// A call of NCCL, NVIDIA's library of collectives.
    Nccl = 7, "nccl";
    /// An allocation or release of memory through CUDA.
    CudaMemoryAllocation = 8, "cuda_memory_allocation";
    /// A migration or fault of CUDA's unified memory.
    CudaPageMigration = 9, "cuda_page_migration";
    /// A call of MPI.
    Mpi = 10, "mpi";
    /// A construct of OpenMP.
    OpenMp = 11, "ompt";
    /// A kernel or region of Kokkos.
    Kokkos = 12, "kokkos";
    /// A call of POSIX threads, such as a wait for a lock.
    Pthread = 13, "pthread";
    /// A call of libnuma.
    Numa = 14, "numa";
    /// A call of UCX.
    Ucx = 15, "ucx";
    /// A call of OpenSHMEM.
    Shmem = 16, "shmem";
    /// A call of VA-API, the video interface.
    VaApi = 17, "vaapi";
    /// A region that the program marked with Kymo's API.
    User = 18, "user";
    /// A range that the program marked with ROCTx.
    Roctx = 19, "rocm_marker_api";
    /// A call of HIP.
    HipApi = 20, "rocm_hip_api";
    /// A call of HSA, the runtime below HIP.
    HsaApi = 21, "rocm_hsa_api";
    /// A kernel that ran through ROCm.
    RocmKernelDispatch = 22, "rocm_kernel_dispatch";
    /// A copy or fill of memory through ROCm.
    RocmMemoryCopy = 23, "rocm_memory_copy";
    /// An allocation or release of memory through ROCm.
    RocmMemoryAllocation = 24, "rocm_memory_allocation";
    /// An allocation or release of a queue's scratch memory.
    RocmScratchMemory = 25, "rocm_scratch_memory";
    /// A call of RCCL, AMD's library of collectives.
    Rccl = 26, "rocm_rccl_api";
    /// A call of rocDecode.
    RocDecode = 27, "rocm_rocdecode_api";
    /// A call of rocJPEG.
    RocJpeg = 28, "rocm_rocjpeg_api";
    /// A traced Python function.
    Python = 29, "python";
    /// An operator of PyTorch.
    PyTorch = 30, "pytorch";
    /// A call of hipFile.
    HipFile = 31, "rocm_hipfile_api";
    /// A call of rocSHMEM.
    RocShmem = 32, "rocm_rocshmem_api";
    /// A migration or fault of ROCm's unified memory, or the stop of a queue that it causes.
    RocmPageMigration = 33, "rocm_page_migration";
}

impl Category {
    /// The category of names whose number a reader does not know, and their run does not describe.
    pub const UNKNOWN: Self = Self::Custom(&CustomCategory::regions("unknown"));

    /// The categories of kernels, of either vendor.
    pub const KERNELS: [Self; 2] = [Self::CudaKernelDispatch, Self::RocmKernelDispatch];
    /// The categories of copies of GPU memory.
    pub const COPIES: [Self; 2] = [Self::CudaMemoryCopy, Self::RocmMemoryCopy];
    /// The categories of allocations of GPU memory.
    pub const ALLOCATIONS: [Self; 3] = [
        Self::CudaMemoryAllocation,
        Self::RocmMemoryAllocation,
        Self::RocmScratchMemory,
    ];
    /// The categories of unified memory's migrations and faults.
    pub const PAGING: [Self; 2] = [Self::CudaPageMigration, Self::RocmPageMigration];
    /// The categories of calls of GPU communication libraries.
    pub const COLLECTIVES: [Self; 2] = [Self::Nccl, Self::Rccl];

    /// Whether the category's names are strings that the program passes, and not names in its code.
    /// Such strings may hold secrets, so the writer masks them.
    pub fn is_named_by_program(self) -> bool {
        match self {
            Self::Nvtx | Self::Roctx | Self::User | Self::Kokkos | Self::PyTorch => true,
            Self::Custom(custom) => custom.is_named_by_program,
            _ => false,
        }
    }

    /// Whether the category's names are those of timed intervals on the host's threads.
    pub fn is_region(self) -> bool {
        let is_gpu_work = Self::KERNELS.contains(&self)
            || Self::COPIES.contains(&self)
            || Self::ALLOCATIONS.contains(&self)
            || Self::PAGING.contains(&self);
        match self {
            Self::Symbol => false,
            Self::Custom(custom) => custom.is_region,
            _ => !is_gpu_work,
        }
    }
}

/// A category that a source declares in its own code.
///
/// ```
/// use kymo_store::{Category, CustomCategory};
///
/// const FILE_IO: Category = Category::Custom(&CustomCategory::regions("file_io"));
/// assert_eq!(FILE_IO.as_str(), "file_io");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct CustomCategory {
    /// The word that reports and exports use: up to 64 letters, digits and underscores.
    pub word: &'static str,
    /// See [`Category::is_region`].
    pub is_region: bool,
    /// See [`Category::is_named_by_program`].
    pub is_named_by_program: bool,
}

impl CustomCategory {
    /// A category of timed intervals on threads, whose names come from code.
    pub const fn regions(word: &'static str) -> Self {
        Self {
            word,
            is_region: true,
            is_named_by_program: false,
        }
    }
}

/// A [`CustomCategory`] that has been read from a file, and so owns its word.
#[derive(Deserialize)]
struct Description {
    word: String,
    is_region: bool,
    is_named_by_program: bool,
}

/// Reads a custom category, and keeps one copy of it for the life of the process, so that
/// [`Category`] can be `Copy`. The limits bound the memory that odd files can take.
fn deserialize_custom<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<&'static CustomCategory, D::Error> {
    const MAX_CATEGORIES: usize = 1024;
    const MAX_WORD_BYTES: usize = 64;
    static KNOWN: Mutex<Vec<&'static CustomCategory>> = Mutex::new(Vec::new());

    let read = Description::deserialize(deserializer)?;
    // Exports write the word without escaping it.
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    if !(1..=MAX_WORD_BYTES).contains(&read.word.len()) || !read.word.bytes().all(is_plain) {
        return Err(serde::de::Error::custom("a category's word is not plain"));
    }
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let same = known.iter().find(|custom| {
        custom.word == read.word
            && custom.is_region == read.is_region
            && custom.is_named_by_program == read.is_named_by_program
    });
    if let Some(same) = same {
        return Ok(same);
    }
    if known.len() == MAX_CATEGORIES {
        return Err(serde::de::Error::custom("there are too many categories"));
    }
    let custom = Box::leak(Box::new(CustomCategory {
        word: read.word.leak(),
        is_region: read.is_region,
        is_named_by_program: read.is_named_by_program,
    }));
    known.push(custom);
    Ok(custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_built_in_number_is_its_index() {
        for (index, category) in Category::ALL.into_iter().enumerate() {
            assert_eq!(category.built_in_number(), Some(index as u8));
        }
    }

    #[test]
    fn texts_and_gpu_work_are_not_regions() {
        let others = Category::ALL
            .into_iter()
            .filter(|category| !category.is_region());
        let numbers: Vec<_> = others.filter_map(Category::built_in_number).collect();
        assert_eq!(numbers, [2, 3, 5, 8, 9, 22, 23, 24, 25, 33]);
    }

    #[test]
    fn a_custom_category_that_is_read_back_equals_its_declaration() {
        const FILE_IO: Category = Category::Custom(&CustomCategory::regions("file_io"));
        let json = serde_json::to_string(&FILE_IO).unwrap();
        assert_eq!(serde_json::from_str::<Category>(&json).unwrap(), FILE_IO);
    }

    #[test]
    fn a_word_that_would_need_escaping_is_refused() {
        let json = r#"{"Custom":{"word":"a\"b","is_region":true,"is_named_by_program":false}}"#;
        assert!(serde_json::from_str::<Category>(json).is_err());
    }
}

//! Says which of rocprofv3's flags ask for which events. A *domain* is one kind of event, such as
//! kernels or HIP's calls.

use kymo_store::{Category, Name};

use crate::flags::CommandLine;

/// The flag of each domain, and the wider flags that include it. A domain's own flag overrides
/// those.
const DOMAINS: [(&str, &str); 14] = [
    ("--kernel-trace", "--runtime-trace --sys-trace"),
    ("--memory-copy-trace", "--runtime-trace --sys-trace"),
    ("--memory-allocation-trace", "--runtime-trace --sys-trace"),
    ("--scratch-memory-trace", "--runtime-trace --sys-trace"),
    (
        "--marker-trace",
        "--runtime-trace --sys-trace --kokkos-trace",
    ),
    ("--rccl-trace", "--runtime-trace --sys-trace"),
    ("--rocdecode-trace", "--runtime-trace --sys-trace"),
    ("--rocjpeg-trace", "--runtime-trace --sys-trace"),
    (
        "--hip-runtime-trace",
        "--hip-trace --runtime-trace --sys-trace",
    ),
    ("--hip-compiler-trace", "--hip-trace --sys-trace"),
    ("--hsa-core-trace", "--hsa-trace --sys-trace"),
    ("--hsa-amd-trace", "--hsa-trace --sys-trace"),
    ("--hsa-image-trace", "--hsa-trace --sys-trace"),
    ("--hsa-finalizer-trace", "--hsa-trace --sys-trace"),
];

/// The flags of the single domains that are traced.
pub fn traced(line: &CommandLine) -> Vec<&'static str> {
    let is_traced = |(own, groups): &&(&str, &str)| {
        let mut all = [*own].into_iter().chain(groups.split(' '));
        all.find_map(|flag| line.switch(flag)) == Some(true)
    };
    DOMAINS
        .iter()
        .filter(is_traced)
        .map(|(own, _)| *own)
        .collect()
}

/// The part of HSA that a function is in: `core`, `amd`, `image` or `finalizer`.
pub fn hsa_part(function: &str) -> &'static str {
    let parts = [
        ("hsa_amd_", "amd"),
        ("hsa_ext_program_", "finalizer"),
        ("hsa_ext_", "image"),
    ];
    parts
        .iter()
        .find(|(prefix, _)| function.starts_with(prefix))
        .map_or("core", |(_, part)| part)
}

/// The flag that asks for events of this name.
pub fn flag_of(Name { category, text, .. }: &Name) -> Option<String> {
    use Category::*;
    let domain = match category {
        RocmKernelDispatch | CudaKernelDispatch => "kernel",
        RocmMemoryCopy | CudaMemoryCopy => "memory-copy",
        RocmMemoryAllocation | CudaMemoryAllocation => "memory-allocation",
        RocmScratchMemory => "scratch-memory",
        Roctx | Nvtx => "marker",
        Kokkos => "kokkos",
        Rccl | Nccl => "rccl",
        RocDecode => "rocdecode",
        RocJpeg => "rocjpeg",
        HipApi if text.starts_with("__hip") => "hip-compiler",
        HipApi | CudaApi => "hip-runtime",
        HsaApi => &format!("hsa-{}", hsa_part(text)),
        _ => return None,
    };
    Some(format!("--{domain}-trace"))
}

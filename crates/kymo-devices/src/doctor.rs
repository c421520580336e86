//! The GPU checks of `kymo doctor`.
//!
//! Each returns one line for the user: `Ok` says what was found, and `Err` what is missing and how
//! to get it.

use std::ffi::CStr;
use std::path::Path;

use kymo_abi::gpu::{cupti, rocprofiler};

use crate::disassembly::amd::find_objdump;
use crate::metrics::offered::{amd_gpus, offered_metrics};
use crate::vendor_libraries::{VendorLibrary, find_cupti, rocprofiler_paths};

const AMD_CAVEAT: &str = "Recording on AMD GPUs is untried on hardware";

/// Checks for a GPU driver, and names the GPUs.
pub fn gpus() -> Result<String, String> {
    if let Some(answer) = nvidia_gpus() {
        return answer;
    }
    let names = Vec::from_iter(amd_gpus().into_iter().map(|gpu| gpu.name));
    if names.is_empty() {
        let advice = "no driver of NVIDIA or AMD was found. If there is a GPU, install it; in a \
                      container, add --gpus all, or --device /dev/kfd --device /dev/dri";
        return Err(advice.into());
    }
    Ok(names.join(", "))
}

/// The answer of [`gpus`], unless NVIDIA's driver is not installed.
fn nvidia_gpus() -> Option<Result<String, String>> {
    type Initialize = extern "C" fn(u32) -> u32;
    type GetName = extern "C" fn(&mut [u8; 256], i32, i32) -> u32;
    let driver = VendorLibrary::cuda_driver()?;
    // SAFETY: CUDA's header gives the function that type.
    let initialize = unsafe { driver.function::<Initialize>(c"cuInit") }?;
    // SAFETY: CUDA's header gives the function that type.
    let get_name = unsafe { driver.function::<GetName>(c"cuDeviceGetName") }?;

    let status = initialize(0);
    if status != 0 {
        return Some(Err(format!(
            "NVIDIA's driver gives error {status}. Check nvidia-smi and CUDA_VISIBLE_DEVICES"
        )));
    }
    let mut names = Vec::new();
    for ordinal in 0.. {
        let mut buffer = [0; 256];
        if get_name(&mut buffer, 255, ordinal) != 0 {
            break;
        }
        let Ok(name) = CStr::from_bytes_until_nul(&buffer) else {
            break;
        };
        names.push(name.to_string_lossy().into_owned());
    }
    Some(Ok(names.join(", ")))
}

/// Checks that the drivers give metrics, such as load and power.
pub fn gpu_metrics() -> Result<String, String> {
    let count = offered_metrics().unwrap_or_default().len();
    if count == 0 {
        let advice = "neither NVML nor amdgpu's files give any. If there is a GPU, check that \
                      nvidia-smi or amd-smi works";
        return Err(advice.into());
    }
    Ok(format!("the drivers give {count}"))
}

/// Checks for a libcupti whose records Kymo can read.
pub fn cupti_library() -> Result<String, String> {
    let Some(found) = find_cupti() else {
        let advice = "GPU work is recorded only in programs that ship libcupti, as PyTorch does. \
                      Install the CUDA toolkit, or set KYMO_CUPTI_LIBRARY";
        return Err(advice.into());
    };
    let path = found.path.display();
    let version = found.version;
    if !cupti::is_supported(version) {
        return Err(format!(
            "{path} has version {version}. Set KYMO_CUPTI_LIBRARY to one from CUDA 12 or 13"
        ));
    }
    Ok(format!("{path}, version {version}"))
}

/// Checks for a rocprofiler-sdk whose records Kymo can read, and for AMD's disassembler.
pub fn rocprofiler_library() -> Result<String, String> {
    let paths = rocprofiler_paths();
    for path in &paths {
        let Some([major, minor, patch]) = rocprofiler_version(path) else {
            continue;
        };
        let found = format!("{}, version {major}.{minor}.{patch}", path.display());
        if !rocprofiler::is_supported(major.saturating_mul(10000)) {
            return Err(format!("{found}, is not 1.x. Use ROCm 7. {AMD_CAVEAT}"));
        }
        let disassembler = match find_objdump() {
            Some(path) => path.display().to_string(),
            None => "no llvm-objdump for PC samples".into(),
        };
        return Ok(format!("{found}, with {disassembler}. {AMD_CAVEAT}"));
    }
    if let Some(error) = paths.iter().find_map(|path| dependency_error(path)) {
        return Err(format!(
            "rocprofiler-sdk does not load ({error}). Install what it needs. {AMD_CAVEAT}"
        ));
    }
    Err(format!(
        "work on AMD GPUs is recorded only in programs that ship rocprofiler-sdk. Install it from \
         ROCm 7, or set ROCM_PATH. {AMD_CAVEAT}"
    ))
}

/// The major, minor and patch numbers of the rocprofiler-sdk at `path`, if that loads.
fn rocprofiler_version(path: &Path) -> Option<[u32; 3]> {
    type GetVersion = extern "C" fn(&mut u32, &mut u32, &mut u32) -> u32;
    let library = VendorLibrary::open(path).ok()?;
    // SAFETY: the SDK's header gives the function that type.
    let get_version = unsafe { library.function::<GetVersion>(c"rocprofiler_get_version") }?;
    let [mut major, mut minor, mut patch] = [0; 3];
    get_version(&mut major, &mut minor, &mut patch);
    Some([major, minor, patch])
}

/// The loader's message, if the library at `path` exists but a file that it needs does not load.
/// That message starts with the name of the file that has failed.
fn dependency_error(path: &Path) -> Option<String> {
    let message = VendorLibrary::open(path).err()?.to_string();
    (!message.starts_with(&*path.to_string_lossy())).then_some(message)
}

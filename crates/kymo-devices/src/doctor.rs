//! Looks for the libraries that recording a GPU needs, and says how to get what is missing.

use std::ffi::{CStr, CString, c_void};
use std::os::unix::ffi::OsStrExt;

use kymo_abi::{cupti, rocprofiler};

use crate::{disassembly, metrics};

/// # Safety
/// `F` is the function's pointer type, and the library may be loaded.
pub unsafe fn function<F>(library: &[u8], name: &CStr) -> Option<F> {
    // SAFETY: both names are terminated, and the rest is the caller's promise.
    unsafe {
        let library = libc::dlopen(CString::new(library).ok()?.as_ptr(), libc::RTLD_NOW);
        let address = (!library.is_null()).then(|| libc::dlsym(library, name.as_ptr()))?;
        (!address.is_null()).then(|| std::mem::transmute_copy::<*mut c_void, F>(&address))
    }
}

pub const DRIVER: &[u8] = b"libcuda.so.1";

pub fn gpus() -> Result<String, String> {
    // SAFETY: these are the types in CUDA's header.
    let functions = unsafe {
        function::<extern "C" fn(u32) -> u32>(DRIVER, c"cuInit").zip(function::<
            extern "C" fn(&mut [u8; 256], i32, i32) -> u32,
        >(
            DRIVER, c"cuDeviceGetName"
        ))
    };
    let Some((start, get_name)) = functions else {
        let amd = Vec::from_iter(metrics::amd_gpus().into_iter().map(|it| it.name));
        return Some(amd.join(", ")).filter(|it| !it.is_empty()).ok_or(
            "no driver of NVIDIA or AMD was found. If there is a GPU, install it; in a container, add --gpus all, or --device /dev/kfd --device /dev/dri".into(),
        );
    };
    if let error @ 1.. = start(0) {
        return Err(format!(
            "NVIDIA's driver gives error {error}. Check nvidia-smi and CUDA_VISIBLE_DEVICES"
        ));
    }
    let name = |device| {
        let mut text = [0; 256];
        (get_name(&mut text, 255, device) == 0).then_some(())?;
        Some(
            CStr::from_bytes_until_nul(&text)
                .ok()?
                .to_string_lossy()
                .into_owned(),
        )
    };
    Ok((0..).map_while(name).collect::<Vec<_>>().join(", "))
}

pub fn gpu_metrics() -> Result<String, String> {
    let names = metrics::offered_metrics().filter(|it| !it.is_empty());
    let lack = "neither NVML nor amdgpu's files give any. If there is a GPU, check that nvidia-smi or amd-smi works";
    names
        .map(|it| format!("the drivers give {}", it.len()))
        .ok_or(lack.into())
}

fn variable(name: &str) -> Option<Vec<u8>> {
    std::env::var_os(name).map(|it| it.as_bytes().to_vec())
}

/// What the loader says of a library that is there, if it fails on another file that this one needs.
fn dependency_error(path: &[u8]) -> Option<String> {
    // SAFETY: the path is terminated, and the loader's message is copied before its next call.
    let error = unsafe {
        let library = libc::dlopen(CString::new(path).ok()?.as_ptr(), libc::RTLD_NOW);
        CStr::from_ptr(libc::dlerror().as_ref().filter(|_| library.is_null())?)
            .to_bytes()
            .to_vec()
    };
    (!error.starts_with(path)).then(|| String::from_utf8_lossy(&error).into())
}

pub fn rocprofiler_library() -> Result<String, String> {
    const UNTRIED: &str = "Recording on AMD GPUs is untried on hardware";
    let roots = [variable("ROCM_PATH"), Some(b"/opt/rocm".into())];
    let folders = roots
        .iter()
        .flatten()
        .map(|root| [root, &b"/lib/"[..]].concat())
        .chain([Vec::new()]);
    let paths = folders.flat_map(|it| rocprofiler::LIBRARIES.map(|name| [&it, name].concat()));
    let paths = Vec::from_iter(
        variable("ROCPROFILER_REGISTER_LIBRARY")
            .into_iter()
            .chain(paths),
    );
    let found = paths.iter().find_map(|path| {
        // SAFETY: this is the type in the SDK's header.
        let get_version = unsafe {
            function::<extern "C" fn(&mut u32, &mut u32, &mut u32) -> u32>(
                path,
                c"rocprofiler_get_version",
            )?
        };
        let [mut major, mut minor, mut patch] = [0; 3];
        get_version(&mut major, &mut minor, &mut patch);
        Some((
            major,
            format!(
                "{}, version {major}.{minor}.{patch}",
                String::from_utf8_lossy(path)
            ),
        ))
    });
    if found.is_none()
        && let Some(error) = paths.iter().find_map(|path| dependency_error(path))
    {
        return Err(format!(
            "rocprofiler-sdk does not load ({error}). Install what it needs. {UNTRIED}"
        ));
    }
    let tool = disassembly::amd::find_tool()
        .map_or("no llvm-objdump for PC samples".into(), |it| {
            it.display().to_string()
        });
    match found {
        Some((major, it)) if rocprofiler::is_supported(major.saturating_mul(10000)) => {
            Ok(format!("{it}, with {tool}. {UNTRIED}"))
        }
        Some((_, it)) => Err(format!("{it}, is not 1.x. Use ROCm 7. {UNTRIED}")),
        None => Err(format!(
            "work on AMD GPUs is recorded only in programs that ship rocprofiler-sdk. Install it from ROCm 7, or set ROCM_PATH. {UNTRIED}"
        )),
    }
}

fn driver_version() -> Option<u32> {
    // SAFETY: this is the type in CUDA's header.
    let get_version =
        unsafe { function::<extern "C" fn(&mut u32) -> u32>(DRIVER, c"cuDriverGetVersion")? };
    let mut version = 0;
    (get_version(&mut version) == 0).then_some(version)
}

/// The path and the version of the libcupti that a program gets if it has none of its own.
pub fn find_cupti() -> Option<(Vec<u8>, u32)> {
    let roots = [
        variable("CUDA_HOME"),
        variable("CUDA_PATH"),
        Some(cupti::TOOLKIT.into()),
    ];
    let folders = roots
        .iter()
        .flatten()
        .flat_map(|root| cupti::IN_TOOLKIT.map(|it| [root, it].concat()));
    let names = cupti::libraries(driver_version());
    let paths = [Vec::new()]
        .into_iter()
        .chain(folders)
        .flat_map(|folder| names.iter().map(move |name| [&folder, *name].concat()));
    variable("KYMO_CUPTI_LIBRARY")
        .into_iter()
        .chain(paths)
        .find_map(|path| {
            // SAFETY: this is the type in CUPTI's header.
            let get_version =
                unsafe { function::<extern "C" fn(&mut u32) -> u32>(&path, c"cuptiGetVersion")? };
            let mut version = 0;
            (get_version(&mut version) == 0).then_some((path, version))
        })
}

pub fn cupti_library() -> Result<String, String> {
    match find_cupti().map(|(path, version)| (String::from_utf8_lossy(&path).into_owned(), version))
    {
        Some((path, version)) if cupti::is_supported(version) => {
            Ok(format!("{path}, version {version}"))
        }
        Some((path, version)) => Err(format!(
            "{path} has version {version}. Set KYMO_CUPTI_LIBRARY to one from CUDA 12 or 13"
        )),
        None => Err(
            "GPU work is recorded only in programs that ship libcupti, as PyTorch does. \
                     Install the CUDA toolkit, or set KYMO_CUPTI_LIBRARY"
                .into(),
        ),
    }
}

//! Finds and loads NVIDIA's and AMD's libraries in Kymo's own process.
//!
//! The search is that of Kymo's library in profiled programs, so that `kymo doctor` and the list of counters describe the
//! libraries that a profiled program would get if it brought none of its own.

use std::ffi::{CStr, OsStr};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use kymo_abi::gpu::{cupti, rocprofiler};
use libloading::os::unix::{Library, RTLD_NOW};

/// Where ROCm is installed unless `ROCM_PATH` says otherwise.
const DEFAULT_ROCM: &str = "/opt/rocm";

/// A vendor's shared library. It is never unloaded, as these leave threads and exit handlers
/// behind.
pub struct VendorLibrary(ManuallyDrop<Library>);

impl VendorLibrary {
    /// Loads the library at `path`, or looks for a bare file name on the library path.
    pub fn open(path: &Path) -> Result<Self, libloading::Error> {
        // SAFETY: the callers name only vendors' GPU libraries, whose initialisers may run
        // anywhere.
        let library = unsafe { Library::open(Some(path), RTLD_NOW) }?;
        Ok(Self(ManuallyDrop::new(library)))
    }

    /// NVIDIA's driver, if it is installed.
    pub fn cuda_driver() -> Option<Self> {
        Self::open(Path::new("libcuda.so.1")).ok()
    }

    /// The library's function with this name, if it has one.
    ///
    /// # Safety
    /// `F` is the function's pointer type.
    pub unsafe fn function<F: Copy>(&self, name: &CStr) -> Option<F> {
        // SAFETY: the caller promises the type, and the address stays valid as nothing is unloaded.
        let symbol = unsafe { self.0.get::<F>(name.to_bytes_with_nul()) }.ok()?;
        Some(*symbol)
    }

    /// Calls a function of NVIDIA's that fills one version number.
    ///
    /// # Safety
    /// The function with this name takes only that number's address, and returns a status.
    unsafe fn version(&self, name: &CStr) -> Option<u32> {
        // SAFETY: the caller's promise.
        let get_version = unsafe { self.function::<extern "C" fn(&mut u32) -> u32>(name) }?;
        let mut version = 0;
        (get_version(&mut version) == 0).then_some(version)
    }
}

/// A libcupti, NVIDIA's profiling library, that loads and answers.
pub struct FoundCupti {
    pub library: VendorLibrary,
    pub path: PathBuf,
    /// The version as `cuptiGetVersion` gives it.
    pub version: u32,
}

/// The first libcupti that suits the driver: the one that the user names, one on the library path,
/// or a toolkit's.
pub fn find_cupti() -> Option<FoundCupti> {
    let driver = VendorLibrary::cuda_driver();
    // SAFETY: CUDA's header gives the function that type.
    let driver_version = driver.and_then(|driver| unsafe { driver.version(c"cuDriverGetVersion") });

    let mut folders = vec![Vec::new()];
    for toolkit in cuda_toolkits() {
        let root = toolkit.as_os_str().as_bytes();
        folders.extend(cupti::IN_TOOLKIT.map(|folder| [root, folder].concat()));
    }
    let mut paths = Vec::from_iter(path_in_variable("KYMO_CUPTI_LIBRARY"));
    paths.extend(each_in_each(cupti::libraries(driver_version), &folders));

    paths.into_iter().find_map(|path| {
        let library = VendorLibrary::open(&path).ok()?;
        // SAFETY: CUPTI's header gives the function that type.
        let version = unsafe { library.version(c"cuptiGetVersion") }?;
        Some(FoundCupti {
            library,
            path,
            version,
        })
    })
}

/// The paths at which rocprofiler-sdk, AMD's profiling library, may lie, the preferred one first.
pub fn rocprofiler_paths() -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for root in rocm_roots() {
        folders.push([root.as_os_str().as_bytes(), b"/lib/"].concat());
    }
    folders.push(Vec::new());
    let mut paths = Vec::from_iter(path_in_variable("ROCPROFILER_REGISTER_LIBRARY"));
    paths.extend(each_in_each(&rocprofiler::LIBRARIES, &folders));
    paths
}

/// The folders in which CUDA's toolkit may be installed, the preferred one first.
pub fn cuda_toolkits() -> Vec<PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH"].into_iter();
    let mut roots = Vec::from_iter(named.filter_map(path_in_variable));
    roots.push(OsStr::from_bytes(cupti::TOOLKIT).into());
    roots
}

/// The folders in which ROCm may be installed, the preferred one first.
pub fn rocm_roots() -> Vec<PathBuf> {
    let mut roots = Vec::from_iter(path_in_variable("ROCM_PATH"));
    roots.push(DEFAULT_ROCM.into());
    roots
}

fn path_in_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).map(PathBuf::from)
}

/// The path of each file in each folder. A folder ends in a slash, or is empty for the library
/// path.
fn each_in_each(files: &[&[u8]], folders: &[Vec<u8>]) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for folder in folders {
        for file in files {
            paths.push(OsStr::from_bytes(&[folder, *file].concat()).into());
        }
    }
    paths
}

//! Finds and loads the rocprofiler-sdk that belongs to the program's ROCm.

use core::ffi::{CStr, c_int, c_void};

use kymo_abi::gpu::GpuNotice;
use kymo_abi::gpu::rocm_items::Problem;
use kymo_abi::gpu::rocprofiler::LIBRARIES;

use super::items;
use crate::core::text::{Text, bytes, split_at_last};
use crate::core::{sys, thread};
use crate::loader::libraries::{function, loaded_module, variable};

/// `rocprofiler_set_api_table`, which takes a runtime's name, version, instance and tables.
pub type SetTable = unsafe extern "C" fn(*const u8, u64, u64, *const usize, u64) -> c_int;

const ENTRY: &CStr = c"rocprofiler_set_api_table";
const REGISTER: &[u8] = b"librocprofiler-register";
/// The libraries whose folders tell where the program's ROCm is installed.
const RUNTIMES: [&[u8]; 3] = [REGISTER, b"libamdhip64", b"libhsa-runtime64"];
/// Parts of the paths at which Python's packages keep a ROCm of their own.
const PACKAGE_FOLDERS: [&[u8]; 4] = [
    b"/site-packages/",
    b"/dist-packages/",
    b"/torch/lib",
    b"/_rocm_sdk_",
];

/// Returns the SDK's entry point. If there is none, a gap says why.
pub fn load() -> Option<SetTable> {
    let mut search = Search {
        load_error: Text::EMPTY,
        is_in_package: false,
    };
    let entry = search.run();
    if entry.is_some() {
        return entry;
    }
    if !search.load_error.as_bytes().is_empty() {
        items::report_problem(Problem::SdkUnloadable, search.load_error.as_bytes());
    } else if search.is_in_package {
        items::report_problem(Problem::PackageLacksSdk, &[]);
    } else {
        thread::notify(GpuNotice::RocmSdkMissing, 0);
    }
    None
}

/// What the search has learnt so far, for a gap if it fails.
struct Search {
    /// What the loader said of the first SDK that exists and does not load.
    load_error: Text<1024>,
    /// Whether the program's ROCm lies in a Python package.
    is_in_package: bool,
}

impl Search {
    /// Looks where rocprofiler-register would, but never leaves a package for the system's SDK:
    /// that is built for other runtimes, and would load a second copy of them.
    fn run(&mut self) -> Option<SetTable> {
        // SAFETY: the function has this type in every version. Each text is used at once, and a
        // vendor's library stays loaded while it is in use.
        unsafe {
            if let Some(entry) = function(libc::RTLD_NEXT, ENTRY) {
                return Some(entry);
            }
            let named = variable(c"ROCPROFILER_REGISTER_LIBRARY").filter(|path| !path.is_empty());
            let loaded = loaded_module(b"librocprofiler-sdk.so").map(|(path, _)| path);
            for path in [named, loaded].into_iter().flatten() {
                if let Some(entry) = self.open(&[path]) {
                    return Some(entry);
                }
            }
            for runtime in RUNTIMES {
                if let Some((_, folder)) = loaded_module(runtime)
                    && is_in_package(folder)
                {
                    self.is_in_package = true;
                    return self.open_in(folder, b"/");
                }
            }
            let beside = loaded_module(REGISTER).and_then(|(_, folder)| self.open_in(folder, b"/"));
            beside.or_else(|| self.open_in(b"", b""))
        }
    }

    fn open_in(&mut self, folder: &[u8], separator: &[u8]) -> Option<SetTable> {
        LIBRARIES
            .iter()
            .find_map(|name| self.open(&[folder, separator, name]))
    }

    fn open(&mut self, parts: &[&[u8]]) -> Option<SetTable> {
        let path = Text::<4096>::joined(parts)?;
        // SAFETY: `path` is terminated, and the loader's message is used before its next call.
        unsafe {
            let library: *mut c_void =
                libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL);
            let error = bytes(libc::dlerror());
            if !library.is_null() {
                return function(library, ENTRY);
            }
            if self.load_error.as_bytes().is_empty() && was_found(&path, error) {
                self.load_error.push_some(error);
            }
        }
        None
    }
}

fn is_in_package(folder: &[u8]) -> bool {
    PACKAGE_FOLDERS
        .iter()
        .any(|part| split_at_last(folder, part).is_some())
}

/// Whether a library that did not load is there. The loader's `error` starts with the file that it
/// failed on, and that is the bare name only if no folder on the library path has it.
fn was_found(path: &Text<4096>, error: &[u8]) -> bool {
    if path.as_bytes().contains(&b'/') {
        sys::can_access(path, libc::F_OK)
    } else {
        !error.starts_with(path.as_bytes())
    }
}

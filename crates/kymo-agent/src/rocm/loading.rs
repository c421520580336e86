//! Loads the SDK in place of rocprofiler-register.
//!
//! Every ROCm runtime calls that library, which sees a tool in the agent and would end the program
//! if it then found no SDK. It prefers a function of this name to loading one.

use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use kymo_abi::record::Notice;
use kymo_abi::rocprofiler::LIBRARIES;

use crate::libraries::{self, function, loaded_module, variable};
use crate::thread;

type SetTable = unsafe extern "C" fn(usize, u64, u64, usize, u64) -> c_int;

/// An SDK that comes later would not know the runtimes that have started.
static IS_MISSING: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
unsafe extern "C" fn rocprofiler_set_api_table(
    name: usize,
    version: u64,
    instance: u64,
    tables: usize,
    count: u64,
) -> c_int {
    match (!IS_MISSING.load(Relaxed)).then(find).flatten() {
        // SAFETY: it gets what we got.
        Some(real) => return unsafe { real(name, version, instance, tables, count) },
        None if IS_MISSING.swap(true, Relaxed) => {}
        None => thread::notify(Notice::RocmSdkMissing, 0),
    }
    0
}

/// Where rocprofiler-register looks. An SDK from elsewhere might not suit the runtimes.
fn find() -> Option<SetTable> {
    let entry = |library: *mut c_void| {
        // SAFETY: that is its type in every version.
        unsafe { function(library, c"rocprofiler_set_api_table") }
    };
    let open =
        |parts: &[&[u8]]| entry(libraries::open(parts, libc::RTLD_LAZY | libc::RTLD_GLOBAL)?);
    let search =
        |folder: [&[u8]; 2]| LIBRARIES.iter().find_map(|name| open(&[folder[0], folder[1], name]));
    // SAFETY: each text is used at once, and a vendor's library stays loaded while it is in use.
    unsafe {
        entry(libc::RTLD_NEXT)
            .or_else(|| {
                open(&[variable(c"ROCPROFILER_REGISTER_LIBRARY").filter(|it| !it.is_empty())?])
            })
            .or_else(|| open(&[loaded_module(b"librocprofiler-sdk.so")?.0]))
            .or_else(|| search([loaded_module(b"librocprofiler-register")?.1, b"/"]))
            .or_else(|| search([b"", b""]))
    }
}

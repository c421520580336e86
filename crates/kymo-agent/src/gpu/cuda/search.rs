//! Chooses the libcupti that Kymo uses.

use core::ffi::c_void;

use kymo_abi::gpu::cupti::{self, IN_TOOLKIT, TOOLKIT};

use super::functions::Function;
use super::{copies, driver, other_tools};
use crate::loader::libraries::{self, loaded_module, variable};

/// From the folder of libcudart: a toolkit or a CUDA 13 wheel, a CUDA 12 wheel, an older toolkit.
const BESIDE_RUNTIME: [&[u8]; 3] = [b"/", b"/../../cuda_cupti/lib/", b"/../extras/CUPTI/lib64/"];

/// Prefers the program's own copy, as two copies in one process conflict.
pub fn find() -> Option<*mut c_void> {
    let names = cupti::libraries(driver::version());
    let search = |root: &[u8], folders: &[&[u8]]| {
        folders
            .iter()
            .find_map(|folder| names.iter().find_map(|name| open(&[root, folder, name])))
    };
    // SAFETY: each text is used at once, and a vendor's library stays loaded while it is in use.
    unsafe {
        variable(c"KYMO_CUPTI_LIBRARY")
            .and_then(|path| open(&[path]))
            .or_else(|| open(&[path_of(other_tools::copy_in_use()?)?]))
            .or_else(|| open(&[loaded_module(b"libcupti")?.0]))
            .or_else(|| search(loaded_module(b"libcudart")?.1, &BESIDE_RUNTIME))
            .or_else(|| search(b"", &[b""]))
            .or_else(|| search(variable(c"CUDA_HOME")?, &IN_TOOLKIT))
            .or_else(|| search(variable(c"CUDA_PATH")?, &IN_TOOLKIT))
            .or_else(|| search(TOOLKIT, &IN_TOOLKIT))
    }
}

/// The path of the copy with this number.
///
/// # Safety
/// That copy stays loaded while the result is used.
unsafe fn path_of(copy: usize) -> Option<&'static [u8]> {
    let address = copies::real(copy, Function::Subscribe);
    // SAFETY: a zeroed `Dl_info` is valid, and the loader keeps the name while the copy is loaded.
    unsafe {
        let mut info: libc::Dl_info = core::mem::zeroed();
        (libc::dladdr(address as *const c_void, &mut info) != 0)
            .then(|| crate::core::text::bytes(info.dli_fname))
    }
}

fn open(parts: &[&[u8]]) -> Option<*mut c_void> {
    libraries::open(parts, libc::RTLD_NOW | libc::RTLD_LOCAL)
}

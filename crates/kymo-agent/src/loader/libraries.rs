//! Opens the GPU vendors' libraries, and looks up their functions.

use core::ffi::{CStr, c_int, c_void};

use crate::core::sys;
use crate::core::text::Text;
use crate::loader::modules;

/// # Safety
/// `F` is the function's pointer type.
pub unsafe fn function<F>(library: *mut c_void, name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    unsafe {
        let address = libc::dlsym(library, name.as_ptr());
        libc::dlerror();
        (!address.is_null()).then(|| core::mem::transmute_copy(&address))
    }
}

/// The path and the folder of a loaded library whose file name starts with `prefix`.
///
/// # Safety
/// That library stays loaded while the result is used.
pub unsafe fn loaded_module(prefix: &[u8]) -> Option<(&'static [u8], &'static [u8])> {
    let mut found = None;
    modules::for_each(|info| {
        // SAFETY: the loader keeps the name, and the caller promises that its library stays.
        let path = unsafe {
            info.dlpi_name
                .as_ref()
                .map(|path| CStr::from_ptr(path).to_bytes())
        };
        let mut parts = path.unwrap_or_default().rsplitn(2, |byte| *byte == b'/');
        if parts.next().is_some_and(|name| name.starts_with(prefix)) {
            found = path.zip(parts.next());
        }
        found.is_none()
    });
    found
}

/// The library at the path that `parts` make.
pub fn open(parts: &[&[u8]], mode: c_int) -> Option<*mut c_void> {
    let path = Text::<4096>::joined(parts)?;
    // SAFETY: `path` is terminated. A failure's message is cleared, as it is not the program's.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), mode);
        libc::dlerror();
        (!library.is_null()).then_some(library)
    }
}

/// The value of a variable of the environment.
///
/// # Safety
/// The value is used at once, before the program can change its environment.
pub unsafe fn variable<'a>(name: &CStr) -> Option<&'a [u8]> {
    // SAFETY: `getenv` returns null or a C string, which lasts by the caller's promise.
    unsafe {
        libc::getenv(name.as_ptr())
            .as_ref()
            .map(|text| CStr::from_ptr(text).to_bytes())
    }
}

/// Moves a table of functions to memory that is never freed.
pub fn keep<T>(table: T) -> Option<*mut T> {
    let place = sys::map_private(0, size_of::<T>()).ok()? as *mut T;
    // SAFETY: the memory is new, large enough, and aligned to a page.
    unsafe { place.write(table) };
    Some(place)
}

//! Finds functions at run time, so that Kymo starts where CUDA is absent.

use std::ffi::{CStr, CString, c_void};

/// Makes its functions visible as if it were linked, so a preloaded library goes before it.
pub fn open(path: &str) -> Result<(), String> {
    let name = CString::new(path).map_err(|it| it.to_string())?;
    // SAFETY: the name is terminated, NVIDIA's libraries may be loaded at any time, and a failure
    // leaves a message, which is copied before the next call.
    unsafe {
        if libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL).is_null() {
            return Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into());
        }
    }
    Ok(())
}

/// # Safety
/// `F` is the function's pointer type.
pub unsafe fn function<F>(name: &str) -> Result<F, String> {
    let symbol = CString::new(name).map_err(|it| it.to_string())?;
    // SAFETY: the name is terminated, and the type is the caller's promise.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr());
        let found =
            (!address.is_null()).then(|| std::mem::transmute_copy::<*mut c_void, F>(&address));
        found.ok_or_else(|| format!("it is too old to have {name}. Update it"))
    }
}

/// Declares a table of functions that return a status. They are copied from the library's header.
macro_rules! functions {
    ($table:ident { $($name:ident($($argument:ty),*);)* }) => {
        #[allow(non_snake_case)]
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> u32,)*
        }

        impl $table {
            fn find() -> Result<Self, String> {
                // SAFETY: the table has the header's types.
                unsafe { Ok(Self { $($name: super::library::function(stringify!($name))?,)* }) }
            }
        }
    };
}
pub(super) use functions;

/// An object of a library's.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(transparent)]
pub struct Handle(usize);

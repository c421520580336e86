//! Loads NVIDIA's libraries and finds their functions at run time, so that Kymo starts on machines
//! without CUDA.

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

/// Loads a library for good, and makes its functions visible as if it were linked.
pub fn load(path: &str) -> Result<(), String> {
    // SAFETY: the initialisers of NVIDIA's libraries may run at any time.
    let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL) };
    // Pointers to its functions are kept, so it is never unloaded.
    std::mem::forget(library.map_err(|error| error.to_string())?);
    Ok(())
}

/// Finds a function in the whole process, so that a preloaded library goes before NVIDIA's.
///
/// # Safety
/// `F` must be the function's pointer type.
pub unsafe fn function<F: Copy>(name: &str) -> Result<F, String> {
    // SAFETY: the type is the caller's promise.
    match unsafe { Library::this().get::<F>(name.as_bytes()) } {
        Ok(symbol) => Ok(*symbol),
        Err(_) => Err(format!("it is too old to have {name}. Update it")),
    }
}

/// Declares a struct of pointers to C functions that return a status, with a `find` that looks
/// them all up. The parameter types must be those of the library's header.
macro_rules! functions {
    ($table:ident { $($name:ident($($argument:ty),*);)* }) => {
        #[allow(non_snake_case)]
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> u32,)*
        }

        impl $table {
            fn find() -> Result<Self, String> {
                // SAFETY: the table has the header's types.
                unsafe { Ok(Self { $($name: $crate::cuda::library::function(stringify!($name))?,)* }) }
            }
        }
    };
}
pub(crate) use functions;

/// An opaque pointer to an object of a library's, such as a context or a stream.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(transparent)]
pub struct Handle(usize);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_library_is_named() {
        assert!(
            load("libkymo-absent.so.1")
                .unwrap_err()
                .contains("libkymo-absent.so.1")
        );
    }
}

//! Gives each of Python's built-in functions a number, and finds its name.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use kymo_abi::python::PythonNotice;

use super::api::{Api, Object};
use crate::core::text::mix;
use crate::core::thread;

/// How many places of the hash table are tried.
const PROBES: usize = 64;

/// A hash table of the addresses of the functions' `PyMethodDef`s.
static DEFINITIONS: [AtomicUsize; NUMBERS] = [const { AtomicUsize::new(0) }; NUMBERS];

static HAS_OVERFLOWED: AtomicBool = AtomicBool::new(false);

/// Built-in functions have the numbers below this: their places in `DEFINITIONS`. No function has
/// zero.
pub const NUMBERS: usize = 1 << 14;

/// An object's `PyMethodDef`, if it is a built-in function.
pub unsafe fn definition(api: &Api, callee: Object) -> Option<Object> {
    // SAFETY: the caller passes a live object. The offsets are those of `m_ml` and `d_method`.
    unsafe {
        let class = api.type_of(callee);
        if class == api.function_type || class == api.method_type {
            Some(api.member::<Object>(callee, 16).read())
        } else if class == api.descriptor_type {
            Some(api.member::<Object>(callee, 40).read())
        } else {
            None
        }
    }
}

/// The number of the function with this `PyMethodDef`. `None` if the table is too full.
pub fn number(definition: usize) -> Option<usize> {
    let first = mix(0, definition as u64) as usize;
    for step in 0..PROBES {
        let place = first.wrapping_add(step) % NUMBERS;
        if place == 0 {
            continue;
        }
        let known = DEFINITIONS.get(place)?;
        if known.load(Relaxed) == 0 {
            // Without the GIL, another thread may take this place first.
            let _ = known.compare_exchange(0, definition, Relaxed, Relaxed);
        }
        if known.load(Relaxed) == definition {
            return Some(place);
        }
    }
    if !HAS_OVERFLOWED.swap(true, Relaxed) {
        thread::notify(PythonNotice::ManyBuiltins, 0);
    }
    None
}

/// A new reference to the function's qualified name, or null.
///
/// # Safety
/// The thread holds the GIL, `callee` is a live object, and the call is inside [`Api::quietly`].
pub unsafe fn name(api: &Api, callee: Object) -> Object {
    // SAFETY: the caller's promise.
    unsafe { (api.attribute)(callee, c"__qualname__".as_ptr()) }
}

//! Gives each of Python's built-in functions a number, and finds its name.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use kymo_abi::python::PythonNotice;

use super::api::{Api, Object};
use crate::core::text::mix;
use crate::core::thread;

const PROBES: usize = 64;

static DEFINITIONS: [AtomicUsize; NUMBERS] = [const { AtomicUsize::new(0) }; NUMBERS];

static HAS_OVERFLOWED: AtomicBool = AtomicBool::new(false);

/// Built-in functions have the numbers below this: their places in `DEFINITIONS`. No function has
/// zero.
pub const NUMBERS: usize = 1 << 14;

/// An object's `PyMethodDef`, if it is a built-in function.
pub unsafe fn definition(api: &Api, callee: Object) -> Option<Object> {
    // SAFETY: the caller passes a live object. The offsets are those of `m_ml` and `d_method`.
    unsafe {
        match api.type_of(callee) {
            it if it == api.function_type || it == api.method_type => {
                Some(api.member::<Object>(callee, 16).read())
            }
            it if it == api.descriptor_type => Some(api.member::<Object>(callee, 40).read()),
            _ => None,
        }
    }
}

pub fn number(definition: usize) -> Option<usize> {
    let first = mix(0, definition as u64) as usize;
    let found = (0..PROBES)
        .map(|step| first.wrapping_add(step) % NUMBERS)
        .filter(|slot| *slot != 0)
        .find(|place| {
            DEFINITIONS.get(*place).is_some_and(|known| {
                if known.load(Relaxed) == 0 {
                    // Without the GIL, another thread may take this place first.
                    let _ = known.compare_exchange(0, definition, Relaxed, Relaxed);
                }
                known.load(Relaxed) == definition
            })
        });
    if found.is_none() && !HAS_OVERFLOWED.swap(true, Relaxed) {
        thread::notify(PythonNotice::ManyBuiltins, 0);
    }
    found
}

/// A new reference, or null.
///
/// # Safety
/// The thread holds the GIL, `callee` is a live object, and the call is inside [`Api::quietly`].
pub unsafe fn name(api: &Api, callee: Object) -> Object {
    // SAFETY: the caller's promise.
    unsafe { (api.attribute)(callee, c"__qualname__".as_ptr()) }
}

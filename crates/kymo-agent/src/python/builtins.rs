//! The calls that Python code makes to functions written in C.

use core::ffi::c_int;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use kymo_abi::python::PythonNotice;
use kymo_abi::python::passage::{PLAIN, RAISED};

use super::api::{Api, Object, field};
use super::calls::Function;
use crate::core::text::{bytes, mix};
use crate::core::{config, thread};

/// Built-in functions have the numbers below this: their places in `DEFINITIONS`. Zero is none's.
pub const NUMBERS: usize = 1 << 14;
const PROBES: usize = 64;

static DEFINITIONS: [AtomicUsize; NUMBERS] = [const { AtomicUsize::new(0) }; NUMBERS];
static HAS_OVERFLOWED: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub fn are_wanted() -> bool {
    config::settings().python_builtins
}

/// Before 3.12 only a thread's profile function hears of them. One of the program's own goes first.
///
/// # Safety
/// The thread holds the GIL, and `state` is its own.
#[inline(always)]
pub unsafe fn watch_thread(api: &Api, state: Object) {
    // SAFETY: the caller's promise.
    unsafe {
        if are_wanted() && field::<usize>(state, api.layout.state_profiler()) == 0 {
            api.quietly(|| (api.set_profiler)(profile, null_mut()));
        }
    }
}

unsafe extern "C" fn profile(_: Object, _: Object, event: c_int, callee: Object) -> c_int {
    // `PyTrace_C_CALL`, `PyTrace_C_EXCEPTION` and `PyTrace_C_RETURN`
    if let (Some(api), 4..=6) = (Api::get(), event) {
        // SAFETY: the interpreter holds the GIL and what is called, whose definition begins with its name.
        unsafe {
            // These may put another function in this one's place, which would hear of their end.
            let name = definition(api, callee).map(|it| bytes(field(it, 0)));
            if !matches!(name, Some(b"setprofile" | b"enable" | b"disable")) {
                pass(
                    api,
                    callee,
                    event == 4,
                    if event == 5 { RAISED } else { PLAIN },
                );
            }
        }
    }
    0
}

/// Records an entry or an exit, if `callee` is such a function.
///
/// # Safety
/// The thread holds the GIL, and `callee` is alive.
pub unsafe fn pass(api: &Api, callee: Object, is_entry: bool, passage: u64) {
    // SAFETY: the caller's promise.
    unsafe {
        let function = definition(api, callee)
            .and_then(|it| number(it as usize))
            .map(|number| Function {
                object: callee,
                number,
            });
        match function.filter(|it| !it.is_switched_off()) {
            Some(function) if is_entry => _ = function.enter(api, passage),
            Some(function) => function.exit(api, passage),
            None => {}
        }
    }
}

/// Its `PyMethodDef`, if it is such a function.
unsafe fn definition(api: &Api, callee: Object) -> Option<Object> {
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

fn number(definition: usize) -> Option<usize> {
    let first = mix(0, definition as u64) as usize;
    let found = (0..PROBES)
        .map(|it| first.wrapping_add(it) % NUMBERS)
        .filter(|it| *it != 0)
        .find(|place| {
            DEFINITIONS.get(*place).is_some_and(|it| {
                if it.load(Relaxed) == 0 {
                    // Without the GIL, another thread may take this place first.
                    let _ = it.compare_exchange(0, definition, Relaxed, Relaxed);
                }
                it.load(Relaxed) == definition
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
/// As for `pass`, inside `quietly`.
pub unsafe fn name(api: &Api, callee: Object) -> Object {
    // SAFETY: the caller's promise.
    unsafe { (api.attribute)(callee, c"__qualname__".as_ptr()) }
}

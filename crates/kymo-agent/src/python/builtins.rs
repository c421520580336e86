//! Traces the calls that Python code makes to functions written in C.

use core::ffi::c_int;
use core::ptr::null_mut;

use kymo_abi::python::passage::{PLAIN, RAISED};

use super::api::{Api, Object, field};
use super::builtin_names::{definition, number};
use super::calls::Function;
use crate::core::config;
use crate::core::text::bytes;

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
        // SAFETY: the interpreter holds the GIL and what is called, whose definition begins with
        // its name.
        unsafe {
            // These may put another function in this one's place, which would hear of their end.
            let name = definition(api, callee).map(|definition| bytes(field(definition, 0)));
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
            .and_then(|definition| number(definition as usize))
            .map(|number| Function {
                object: callee,
                number,
            });
        match function.filter(|function| !function.is_switched_off()) {
            Some(function) if is_entry => _ = function.enter(api, passage),
            Some(function) => function.exit(api, passage),
            None => {}
        }
    }
}

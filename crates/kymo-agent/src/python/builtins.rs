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

/// Installs the agent's profile function in a thread, unless the program has set one. Before 3.12,
/// nothing else hears of such calls.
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

// The events of a profile function that concern functions written in C.
const C_CALL: c_int = 4;
const C_EXCEPTION: c_int = 5;
const C_RETURN: c_int = 6;

unsafe extern "C" fn profile(_: Object, _: Object, event: c_int, callee: Object) -> c_int {
    let (Some(api), C_CALL | C_EXCEPTION | C_RETURN) = (Api::get(), event) else {
        return 0;
    };
    // SAFETY: the interpreter holds the GIL and what is called, whose definition begins with its name.
    unsafe {
        // These may put another function in this one's place, which would hear of their end.
        let name = definition(api, callee).map(|definition| bytes(field(definition, 0)));
        if !matches!(name, Some(b"setprofile" | b"enable" | b"disable")) {
            let passage = if event == C_EXCEPTION { RAISED } else { PLAIN };
            record(api, callee, event == C_CALL, passage);
        }
    }
    0
}

/// Records an entry or an exit, if `callee` is such a function.
///
/// # Safety
/// The thread holds the GIL, and `callee` is alive.
pub unsafe fn record(api: &Api, callee: Object, is_entry: bool, passage: u64) {
    // SAFETY: the caller's promise.
    unsafe {
        let Some(number) = definition(api, callee).and_then(|found| number(found as usize)) else {
            return;
        };
        let function = Function {
            object: callee,
            number,
        };
        if function.is_switched_off() {
            return;
        }
        if is_entry {
            function.enter(api, passage);
        } else {
            function.exit(api, passage);
        }
    }
}

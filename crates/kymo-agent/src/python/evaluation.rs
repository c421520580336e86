//! Traces Python's calls in versions 3.9 to 3.11, by standing in for the function that evaluates a
//! frame (PEP 523).

use core::ffi::c_int;
use core::ptr::null_mut;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use kymo_abi::python::PythonNotice;
use kymo_abi::python::passage::{INTERIM, PLAIN, RAISED};

use super::api::{Api, Object, field};
use super::calls::{self, Function};
use super::unsupported::Unsupported;
use super::{arguments, builtins};
use crate::core::thread;
use crate::support::stack;

/// The flags of generators, coroutines and asynchronous generators.
const CAN_SUSPEND: i32 = 0x20 | 0x80 | 0x200;

static HAS_GONE_DEEP: AtomicBool = AtomicBool::new(false);

/// # Safety
/// The thread holds the GIL.
pub unsafe fn install(api: &Api) -> Result<(), Unsupported> {
    // SAFETY: the caller's promise.
    unsafe {
        if (api.evaluator)((api.interpreter)()) as usize != evaluate as *const () as usize {
            calls::prepare(api)?;
            (api.set_evaluator)((api.interpreter)(), evaluate);
        }
    }
    Ok(())
}

unsafe extern "C" fn evaluate(state: Object, frame: Object, throws: c_int) -> Object {
    let Some(api) = Api::get() else {
        return null_mut();
    };
    // SAFETY: the interpreter holds the GIL, and keeps the frame and its code until this has
    // returned.
    unsafe {
        if is_deep(&raw const throws as usize) {
            return evaluate_untraced(api, state, frame, throws);
        }
        builtins::watch_thread(api, state);
        let code = field(frame, api.layout.frame_code());
        let can_suspend = field::<i32>(code, api.layout.code_flags()) & CAN_SUSPEND != 0;
        let function = Function::of_code(api, code);
        if function.is_switched_off() || can_suspend && only_makes_generator(api, frame) {
            return (api.evaluate)(state, frame, throws);
        }
        let is_resumed = can_suspend && has_begun(api, frame, code);
        if function.enter(api, if is_resumed { INTERIM } else { PLAIN }) && !is_resumed {
            arguments::send(api, code, || Some(frame));
        }
        let result = (api.evaluate)(state, frame, throws);
        let passage = if result.is_null() {
            RAISED
        } else if can_suspend && is_suspended(api, frame) {
            INTERIM
        } else {
            PLAIN
        };
        function.exit(api, passage);
        result
    }
}

/// In 3.11 the call that makes a generator runs its first instruction, in a frame of the thread's.
unsafe fn only_makes_generator(api: &Api, frame: Object) -> bool {
    // SAFETY: the caller passes a frame.
    api.layout.minor() == 11 && unsafe { field::<u8>(frame, api.layout.frame_owner()) } == 0
}

/// Whether a generator's frame has run before, so that this evaluation resumes it.
unsafe fn has_begun(api: &Api, frame: Object, code: Object) -> bool {
    const FIRST_TRACEABLE: u64 = 168;
    let position = api.layout.frame_position();
    // SAFETY: the caller passes a frame and its code.
    unsafe {
        if api.layout.minor() < 11 {
            return field::<i32>(frame, position) >= 0;
        }
        let first = api.layout.code_bytecode() + 2 * field::<i32>(code, FIRST_TRACEABLE) as u64;
        field::<u64>(frame, position) >= code as u64 + first
    }
}

/// Whether a generator's frame has just yielded, and not ended.
unsafe fn is_suspended(api: &Api, frame: Object) -> bool {
    // SAFETY: these are `f_stacktop`, `f_state`, and `gi_frame_state` of the generator around the
    // frame.
    unsafe {
        match api.layout.minor() {
            9 => field::<usize>(frame, 72) != 0,
            10 => field::<i8>(frame, 108) == -1,
            _ => field::<i8>(frame.byte_sub(5), 0) < 0,
        }
    }
}

/// Whether over half of the thread's stack is used at `pointer`. Traced calls use that stack, and
/// in 3.11 others do not, so they must not overflow it.
#[inline(always)]
fn is_deep(pointer: usize) -> bool {
    let [start, size] = stack::own();
    pointer.wrapping_sub(start) < size / 2
}

#[cold]
#[inline(never)]
unsafe fn evaluate_untraced(api: &Api, state: Object, frame: Object, throws: c_int) -> Object {
    if !HAS_GONE_DEEP.swap(true, Relaxed) {
        thread::notify(PythonNotice::DeepPython, 0);
    }
    // SAFETY: as in `evaluate`.
    unsafe {
        let interpreter = (api.interpreter)();
        let present = (api.evaluator)(interpreter);
        (api.set_evaluator)(interpreter, api.evaluate);
        let result = (api.evaluate)(state, frame, throws);
        (api.set_evaluator)(interpreter, present);
        result
    }
}

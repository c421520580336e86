//! Traces Python's calls in version 3.12 and later, as a tool of `sys.monitoring`.

use core::ffi::{CStr, c_int};
use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use kymo_abi::python::passage::{INTERIM, PLAIN, RAISED};

use super::api::{Api, METH_VARARGS, Method, Object, field, some};
use super::calls::{self, Function};
use super::unsupported::{Unsupported, checked};
use super::{arguments, builtins};
use crate::loader::libraries;

/// The agent's id in `sys.monitoring`. Debuggers, coverage tools, profilers and optimisers have 0,
/// 1, 2 and 5.
const TOOL: c_int = 4;
/// The offset of `tp_vectorcall_offset` in a type, which says where its objects have their entry
/// point.
const VECTORCALL_OFFSET: u64 = 56;

static DISABLE: AtomicPtr<core::ffi::c_void> = AtomicPtr::new(null_mut());

type Callback = unsafe extern "C" fn(Object, *const Object, usize, Object) -> Object;

/// The events that are watched, each with its callback. Only the first four can be disabled for one
/// function.
const EVENTS: [(&CStr, Callback); 6] = [
    (c"PY_START", on_code::<true, PLAIN, true>),
    (c"PY_RESUME", on_code::<true, INTERIM, true>),
    (c"PY_RETURN", on_code::<false, PLAIN, true>),
    (c"PY_YIELD", on_code::<false, INTERIM, true>),
    (c"PY_THROW", on_code::<true, INTERIM, false>),
    (c"PY_UNWIND", on_code::<false, RAISED, false>),
];
const BUILTIN_EVENTS: [(&CStr, Callback); 3] = [
    (c"CALL", on_call::<true, PLAIN>),
    (c"C_RETURN", on_call::<false, PLAIN>),
    (c"C_RAISE", on_call::<false, RAISED>),
];

/// # Safety
/// The thread holds the GIL. A failure leaves an exception.
pub unsafe fn install(api: &Api) -> Result<(), Unsupported> {
    // SAFETY: the caller's promise. Each format suits its arguments, and the few references are kept for
    // good.
    unsafe {
        let monitoring = checked((api.of_sys)(c"monitoring".as_ptr()))?;
        let call = api.call_method;
        let holder = call(monitoring, c"get_tool".as_ptr(), c"i".as_ptr(), TOOL);
        if checked(holder)? != api.none {
            return Ok(());
        }
        calls::prepare(api)?;
        let disable = (api.attribute)(monitoring, c"DISABLE".as_ptr());
        DISABLE.store(checked(disable)?, Relaxed);
        let name = c"kymo".as_ptr();
        checked(call(
            monitoring,
            c"use_tool_id".as_ptr(),
            c"is".as_ptr(),
            TOOL,
            name,
        ))?;

        let builtin_events: &[_] = if builtins::are_wanted() {
            &BUILTIN_EVENTS
        } else {
            &[]
        };
        let method = libraries::keep(Method::new(c"kymo", nothing, METH_VARARGS))
            .ok_or(Unsupported::CallFailed)?;
        let mut all = 0;
        for (event, callback) in EVENTS.iter().chain(builtin_events) {
            all |= register(api, monitoring, method, event, *callback)?;
        }
        checked(call(
            monitoring,
            c"set_events".as_ptr(),
            c"ii".as_ptr(),
            TOOL,
            all,
        ))?;
        Ok(())
    }
}

/// Registers `callback` for the event with this name, and returns that event's bit.
///
/// # Safety
/// The thread holds the GIL, `monitoring` is that module, and `method` is never freed.
unsafe fn register(
    api: &Api,
    monitoring: Object,
    method: *mut Method,
    name: &CStr,
    callback: Callback,
) -> Result<c_int, Unsupported> {
    // SAFETY: the caller's promise. The new function has its entry point at the offset that its type gives.
    unsafe {
        let events = checked((api.attribute)(monitoring, c"events".as_ptr()))?;
        let event =
            (api.integer)(checked((api.attribute)(events, name.as_ptr()))?, &mut 0) as c_int;
        let function = checked((api.new_function)(method.cast(), null_mut(), null_mut()))?;
        // The usual entry point counts towards the limit of recursion, so it is replaced.
        let entry_point = api
            .member::<usize>(api.function_type, VECTORCALL_OFFSET)
            .read();
        function
            .byte_add(entry_point)
            .cast::<Callback>()
            .write(callback);
        let (method_name, format) = (c"register_callback".as_ptr(), c"iiO".as_ptr());
        checked((api.call_method)(
            monitoring,
            method_name,
            format,
            TOOL,
            event,
            function,
        ))?;
        Ok(event)
    }
}

/// The body of the callbacks' function objects, which their entry points bypass. `None` needs no
/// reference in these versions.
extern "C" fn nothing(_: Object, _: Object) -> Object {
    Api::get().map_or(null_mut(), |api| api.none)
}

/// The argument at `index`, unless the program has found the callback and called it with fewer.
#[inline(always)]
unsafe fn argument(all: *const Object, count: usize, index: usize) -> Option<Object> {
    // SAFETY: the caller passes a vectorcall's arguments. The count's top bit is a flag.
    (index < count << 1 >> 1).then(|| unsafe { all.add(index).read() })
}

unsafe extern "C" fn on_code<const IS_ENTRY: bool, const PASSAGE: u64, const CAN_DISABLE: bool>(
    _: Object,
    all: *const Object,
    count: usize,
    _: Object,
) -> Object {
    let Some(api) = Api::get() else {
        return null_mut();
    };
    // SAFETY: the interpreter holds the GIL and the code object, and the frame is the thread's own.
    unsafe {
        let Some(code) = argument(all, count, 0).filter(|code| api.type_of(*code) == api.code_type)
        else {
            return api.none;
        };
        let function = Function::of_code(api, code);
        if function.is_switched_off() {
            let answer = if CAN_DISABLE {
                DISABLE.load(Relaxed)
            } else {
                api.none
            };
            (api.keep)(answer);
            return answer;
        }
        if !IS_ENTRY {
            function.exit(api, PASSAGE);
        } else if function.enter(api, PASSAGE) && PASSAGE == PLAIN {
            arguments::send(api, code, || {
                let word = &mut |address| Some(field(address as Object, 0));
                some(api.layout.innermost((api.thread_state)() as u64, word)? as Object)
            });
        }
        api.none
    }
}

unsafe extern "C" fn on_call<const IS_ENTRY: bool, const PASSAGE: u64>(
    _: Object,
    all: *const Object,
    count: usize,
    _: Object,
) -> Object {
    let Some(api) = Api::get() else {
        return null_mut();
    };
    // SAFETY: the interpreter holds the GIL and what is called.
    unsafe {
        if let Some(callee) = argument(all, count, 2) {
            builtins::record(api, callee, IS_ENTRY, PASSAGE);
        }
    }
    api.none
}

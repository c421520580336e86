//! Records each of Python's garbage collections as a region on the thread that collects.
//!
//! The collector calls [`on_collection`] before and after its work, in the place of the program's
//! own `gc.callbacks`. Those are called from here, outside the region.

use core::ffi::c_char;
use core::ptr::null_mut;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use kymo_abi::runtime::Library;

use super::api::{Api, Object, some};
use crate::loader::elf::Module;
use crate::runtimes::names::Name;
use crate::runtimes::regions;

/// `PY_VECTORCALL_ARGUMENTS_OFFSET`, a flag in the number of arguments.
const ARGUMENTS_OFFSET_FLAG: usize = 1 << 63;

/// The address of `PyErr_FormatUnraisable`, in the versions whose collector uses it.
static FORMAT_UNRAISABLE: AtomicUsize = AtomicUsize::new(0);

/// Looks up what only some versions of the interpreter have.
pub fn bind(api: &Api, interpreter: &Module) {
    if api.layout.minor() >= 14
        && let Some(address) = interpreter.defines(b"PyErr_FormatUnraisable", None)
    {
        FORMAT_UNRAISABLE.store(address, Relaxed);
    }
}

/// The `vectorcall` of the agent's callback, whose `__self__` is the list of the program's callbacks.
/// Its arguments are the phase, `start` or `stop`, and a dictionary that describes the collection.
///
/// # Safety
/// The interpreter calls it for that function object.
pub unsafe extern "C" fn on_collection(
    callback: Object,
    arguments: *const Object,
    count: usize,
    _keywords: Object,
) -> Object {
    let Some(api) = Api::get() else {
        return null_mut();
    };
    // SAFETY: the thread holds the GIL and has no exception, and there are `count` live arguments.
    unsafe {
        if count & !ARGUMENTS_OFFSET_FLAG == 2 {
            let [phase, info] = arguments.cast::<[Object; 2]>().read();
            let programs_callbacks = (api.function_self)(callback);
            if api.text(phase) == b"start" {
                call_all(api, programs_callbacks, phase, info);
                begin_region(generation(api, info));
            } else {
                regions::pop_if_any(Library::PYTHON_GC);
                call_all(api, programs_callbacks, phase, info);
            }
        }
        (api.keep)(api.none);
    }
    api.none
}

fn begin_region(generation: Option<i64>) {
    let text: &[u8] = match generation {
        Some(0) => b"gc generation 0",
        Some(1) => b"gc generation 1",
        Some(2) => b"gc generation 2",
        _ => b"gc",
    };
    regions::push(Name::new(Library::PYTHON_GC, &[text]));
}

/// The generation that `info` names. A look-up by key would have to make a string each time.
///
/// # Safety
/// The thread holds the GIL and has no exception, and `info` is a live object.
unsafe fn generation(api: &Api, info: Object) -> Option<i64> {
    let (mut position, mut key, mut value) = (0, null_mut(), null_mut());
    // SAFETY: the caller's promise. `PyDict_Next` finds nothing in an object that is no dictionary.
    unsafe {
        while (api.next_entry)(info, &mut position, &mut key, &mut value) != 0 {
            if api.text(key) == b"generation" && api.type_of(value) == api.integer_type {
                return Some((api.integer)(value, &mut 0));
            }
        }
    }
    None
}

/// Calls the program's callbacks as the collector would. They may change their list meanwhile.
///
/// # Safety
/// The thread holds the GIL and has no exception, `callbacks` is a list, and all three are live.
unsafe fn call_all(api: &Api, callbacks: Object, phase: Object, info: Object) {
    let mut index = 0;
    // SAFETY: the caller's promise. Each callback is kept alive while it runs.
    unsafe {
        while index < (api.list_size)(callbacks) {
            let Some(callback) = some((api.item)(callbacks, index)) else {
                return (api.clear_error)();
            };
            match some((api.call_objects)(
                callback,
                phase,
                info,
                null_mut::<Object>(),
            )) {
                Some(result) => (api.release)(result),
                None => report_exception(api, callback),
            }
            (api.release)(callback);
            index += 1;
        }
    }
}

/// Reports the exception of the program's `callback`, in the words of this version's collector.
///
/// # Safety
/// The thread holds the GIL and has an exception, and `callback` is live.
unsafe fn report_exception(api: &Api, callback: Object) {
    type Format = unsafe extern "C" fn(*const c_char, ...);
    // SAFETY: the caller's promise. That is the function's type, and a null address is `None`.
    unsafe {
        match core::mem::transmute::<usize, Option<Format>>(FORMAT_UNRAISABLE.load(Relaxed)) {
            Some(format) => format(
                c"Exception ignored while calling GC callback %R".as_ptr(),
                callback,
            ),
            None => (api.report_unraisable)(callback),
        }
    }
}

//! Gives Python's garbage collector a callback that the program does not see.
//!
//! The collector calls the items of one list, which the module `gc` publishes as `gc.callbacks`. A
//! program may count, print or clear that. So the agent keeps the collector's list for its own
//! callback, and each time that `gc` is imported it publishes another list. The callback holds that
//! list as its `__self__`, and calls its items.

use core::ffi::{CStr, c_int, c_void};
use core::ptr::null_mut;

use super::api::{Api, METH_NOARGS, Method, Object, field, some};
use super::built_in_modules::ReplacedInitializer;
use super::collections::{self, on_collection};
use super::unsupported::{Unsupported, checked};
use crate::core::text::bytes;
use crate::loader::elf::Module;
use crate::loader::libraries;

/// `PyModuleDef.m_slots`
const DEFINITION_SLOTS: u64 = 72;
/// `PyTypeObject.tp_vectorcall_offset`
const TYPE_VECTORCALL_OFFSET: u64 = 56;
/// `Py_mod_exec`
const EXECUTE: c_int = 2;
/// Room for the slots of `gc`, which has four at most, the agent's, and the empty one that ends them.
const MAX_SLOTS: usize = 16;
/// The name of the agent's own copy of `gc`, which shows the collector's list.
const PRIVATE_NAME: &CStr = c"kymo_gc";

static GC: ReplacedInitializer = ReplacedInitializer::new();

/// `PyModuleDef_Slot`
#[derive(Clone, Copy)]
#[repr(C)]
struct Slot {
    kind: c_int,
    value: *const c_void,
}

/// Arranges to hear of each import of `gc` by `interpreter`, which has not started yet.
pub fn prepare(interpreter: &Module) -> Result<(), Unsupported> {
    collections::bind(Api::get().ok_or(Unsupported::MissingSymbol)?, interpreter);
    GC.replace(interpreter, b"gc", initialize_gc)
}

/// Adds the callback to the collector's list, unless that has one already.
///
/// # Safety
/// The thread holds the main interpreter's GIL, and has no exception.
pub unsafe fn install(api: &Api) -> Result<(), Unsupported> {
    let Some(initialize) = GC.real() else {
        return Ok(());
    };
    // SAFETY: the caller's promise, and the initialiser is the interpreter's own.
    unsafe {
        let list = collectors_list(api, checked(initialize())?)?;
        let added = match (api.list_size)(list) {
            0 => add_callback(api, list),
            _ => Ok(()),
        };
        (api.release)(list);
        added
    }
}

/// Returns a new reference to the collector's list, by way of a module `gc` that no import finds. `made`
/// is what that module's initialiser has returned: the module in 3.9, and later its definition.
///
/// # Safety
/// The thread holds the main interpreter's GIL, and has no exception.
unsafe fn collectors_list(api: &Api, made: Object) -> Result<Object, Unsupported> {
    // SAFETY: the caller's promise. A definition is static, and the module is the agent's to release.
    unsafe {
        let mut module = made;
        if api.type_of(made) == api.definition_type {
            add_slot(api, made)?;
            module = checked((api.new_module)(PRIVATE_NAME.as_ptr()))?;
            succeeded((api.execute_module)(module, made))?;
        }
        let list = checked((api.attribute)(module, c"callbacks".as_ptr()));
        // The functions of a module refer back to it, and would be left as garbage.
        (api.clear_dictionary)((api.module_dictionary)(module));
        (api.release)(module);
        list
    }
}

/// Has [`publish_list`] run last whenever a module is made from `definition`.
///
/// # Safety
/// `definition` is that of `gc`, and the thread holds the main interpreter's GIL.
unsafe fn add_slot(api: &Api, definition: Object) -> Result<(), Unsupported> {
    let own = Slot {
        kind: EXECUTE,
        value: publish_list as *const c_void,
    };
    let mut copy = [Slot {
        kind: 0,
        value: core::ptr::null(),
    }; MAX_SLOTS];
    let place = api.member::<*const Slot>(definition, DEFINITION_SLOTS);
    // SAFETY: the interpreter writes to a definition too, and an empty slot ends its list. The list
    // itself may be read-only, so it is copied.
    unsafe {
        let slots = place.read();
        for (index, target) in copy.iter_mut().enumerate().take(MAX_SLOTS - 1) {
            *target = slots.add(index).read();
            if target.value == own.value {
                return Ok(());
            }
            if target.kind == 0 {
                *target = own;
                place.write(libraries::keep(copy).ok_or(Unsupported::CallFailed)?.cast());
                return Ok(());
            }
        }
    }
    Err(Unsupported::UnknownLayout)
}

/// # Safety
/// The thread holds the GIL and has no exception, and `list` is a list.
unsafe fn add_callback(api: &Api, list: Object) -> Result<(), Unsupported> {
    /// Stands in the method's definition, and is never reached, as calls go through `vectorcall`.
    unsafe extern "C" fn unused(_: Object, _: Object) -> Object {
        null_mut()
    }
    let method = Method::new(c"kymo_gc_callback", unused, METH_NOARGS);
    let method = libraries::keep(method).ok_or(Unsupported::CallFailed)?;
    // SAFETY: the caller's promise. The method's definition is never freed.
    unsafe {
        let programs_list = checked((api.new_list)(0))?;
        let callback = (api.new_function)(method.cast(), programs_list, null_mut());
        (api.release)(programs_list);
        // The usual entry counts as a recursion. A collection at the limit of those would make it
        // fail, and the collector would print that.
        vectorcall_of(api, checked(callback)?).write(on_collection as *const c_void);
        let added = succeeded((api.append)(list, callback));
        (api.release)(callback);
        added
    }
}

/// The field that holds the entry of a built-in function.
///
/// # Safety
/// `function` is a live `PyCFunctionObject`.
unsafe fn vectorcall_of(api: &Api, function: Object) -> *mut *const c_void {
    let offset_in_type = api.layout.in_object(TYPE_VECTORCALL_OFFSET);
    // SAFETY: the caller's promise, and the type says where that field lies.
    unsafe {
        function
            .byte_add(field(api.function_type, offset_in_type))
            .cast()
    }
}

/// Stands in for the initialiser of `gc`. In 3.9 that makes the whole module, and has no slots.
unsafe extern "C" fn initialize_gc() -> Object {
    // SAFETY: the interpreter holds the GIL and has no exception, and the initialiser is its own.
    unsafe {
        let made = GC.real().map_or(null_mut(), |initialize| initialize());
        if let Some(api) = Api::get()
            && !made.is_null()
            && api.type_of(made) != api.definition_type
        {
            publish_list(made);
        }
        made
    }
}

/// Puts the program's list in the place of the collector's in a new `module`. It never fails the import.
unsafe extern "C" fn publish_list(module: Object) -> c_int {
    let Some(api) = Api::get() else { return 0 };
    // SAFETY: the interpreter holds the GIL and has no exception, and `module` is a module.
    unsafe {
        if bytes((api.module_name)(module)) != PRIVATE_NAME.to_bytes()
            && let Some(list) = some((api.attribute)(module, c"callbacks".as_ptr()))
        {
            if let Some(first) = some((api.item)(list, 0)) {
                if api.type_of(first) == api.function_type
                    && vectorcall_of(api, first).read() == on_collection as *const c_void
                {
                    (api.set_attribute)(module, c"callbacks".as_ptr(), (api.function_self)(first));
                }
                (api.release)(first);
            }
            (api.release)(list);
        }
        (api.clear_error)();
    }
    0
}

fn succeeded(status: c_int) -> Result<(), Unsupported> {
    match status {
        0 => Ok(()),
        _ => Err(Unsupported::CallFailed),
    }
}

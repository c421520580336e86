//! The functions of CPython's C API that the agent uses, looked up in the running interpreter, and
//! helpers for its objects.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use kymo_abi::python::Layout;

use super::unsupported::Unsupported;
use crate::core::text::{bytes, list};
use crate::loader::elf::{Module, find as find_symbol};
use crate::loader::libraries;
use crate::support::guarded::Guarded;

/// A `PyObject`, or any other structure of the interpreter's.
pub type Object = *mut c_void;
pub type Evaluator = unsafe extern "C" fn(Object, Object, c_int) -> Object;
pub type Profiler = unsafe extern "C" fn(Object, Object, c_int, Object) -> c_int;

pub const METH_VARARGS: c_int = 1;
pub const METH_NOARGS: c_int = 4;

/// `PyMethodDef`
#[repr(C)]
pub struct Method {
    pub name: *const c_char,
    pub body: unsafe extern "C" fn(Object, Object) -> Object,
    pub flags: c_int,
    pub documentation: *const c_char,
}

impl Method {
    pub fn new(
        name: &'static CStr,
        body: unsafe extern "C" fn(Object, Object) -> Object,
        flags: c_int,
    ) -> Self {
        Self {
            name: name.as_ptr(),
            body,
            flags,
            documentation: null_mut(),
        }
    }
}

macro_rules! api {
    (
        functions { $($function:ident = $($name:literal)|+: fn($($argument:tt)*) $(-> $result:ty)?;)* }
        objects { $($object:ident = $symbol:literal;)* }
    ) => {
        pub struct Api {
            pub layout: Layout,
            $(pub $function: unsafe extern "C" fn($($argument)*) $(-> $result)?,)*
            $(pub $object: Object,)*
        }

        impl Api {
            fn find(layout: Layout, module: &Module) -> Option<Self> {
                let first = |names: &[&str]| names.iter().find_map(|name| module.defines(name.as_bytes(), None));
                Some(Self {
                    layout,
                    // SAFETY: these are the functions' types in every known version.
                    $($function: unsafe {
                        core::mem::transmute::<usize, unsafe extern "C" fn($($argument)*) $(-> $result)?>(first(&[$($name),+])?)
                    },)*
                    // An executable has its own copy of each object that it names.
                    $($object: find_symbol($symbol.as_bytes())? as Object,)*
                })
            }
        }
    };
}

api! {
    functions {
        interpreter = "PyInterpreterState_Get": fn() -> Object;
        main_interpreter = "PyInterpreterState_Main": fn() -> Object;
        thread_state = "PyThreadState_Get": fn() -> Object;
        evaluate = "_PyEval_EvalFrameDefault": fn(Object, Object, c_int) -> Object;
        evaluator = "_PyInterpreterState_GetEvalFrameFunc": fn(Object) -> Evaluator;
        set_evaluator = "_PyInterpreterState_SetEvalFrameFunc": fn(Object, Evaluator);
        set_profiler = "PyEval_SetProfile": fn(Profiler, Object);
        new_extra = "PyUnstable_Eval_RequestCodeExtraIndex" | "_PyEval_RequestCodeExtraIndex":
            fn(Option<unsafe extern "C" fn(Object)>) -> isize;
        extra = "PyUnstable_Code_GetExtra" | "_PyCode_GetExtra": fn(Object, isize, *mut Object) -> c_int;
        set_extra = "PyUnstable_Code_SetExtra" | "_PyCode_SetExtra": fn(Object, isize, Object) -> c_int;
        of_sys = "PySys_GetObject": fn(*const c_char) -> Object;
        attribute = "PyObject_GetAttrString": fn(Object, *const c_char) -> Object;
        call_method = "PyObject_CallMethod": fn(Object, *const c_char, *const c_char, ...) -> Object;
        call_with = "PyObject_Call": fn(Object, Object, Object) -> Object;
        dictionary_item = "PyDict_GetItemString": fn(Object, *const c_char) -> Object;
        new_tuple = "PyTuple_Pack": fn(isize, ...) -> Object;
        new_function = "PyCFunction_NewEx": fn(*mut c_void, Object, Object) -> Object;
        format = "PyUnicode_FromFormat": fn(*const c_char, ...) -> Object;
        utf8 = "PyUnicode_AsUTF8AndSize": fn(Object, *mut isize) -> *const u8;
        integer = "PyLong_AsLongLongAndOverflow": fn(Object, *mut c_int) -> i64;
        real = "PyFloat_AsDouble": fn(Object) -> f64;
        tuple_size = "PyTuple_Size": fn(Object) -> isize;
        tuple_item = "PyTuple_GetItem": fn(Object, isize) -> Object;
        new_dictionary = "PyDict_New": fn() -> Object;
        clear_dictionary = "PyDict_Clear": fn(Object);
        compile = "Py_CompileStringExFlags": fn(*const c_char, *const c_char, c_int, *mut c_void, c_int) -> Object;
        run_code = "PyEval_EvalCode": fn(Object, Object, Object) -> Object;
        call = "PyObject_CallNoArgs": fn(Object) -> Object;
        call_objects = "PyObject_CallFunctionObjArgs": fn(Object, ...) -> Object;
        set_attribute = "PyObject_SetAttrString": fn(Object, *const c_char, Object) -> c_int;
        next_entry = "PyDict_Next": fn(Object, *mut isize, *mut Object, *mut Object) -> c_int;
        new_list = "PyList_New": fn(isize) -> Object;
        list_size = "PyList_Size": fn(Object) -> isize;
        append = "PyList_Append": fn(Object, Object) -> c_int;
        item = "PySequence_GetItem": fn(Object, isize) -> Object;
        function_self = "PyCFunction_GetSelf": fn(Object) -> Object;
        new_module = "PyModule_New": fn(*const c_char) -> Object;
        execute_module = "PyModule_ExecDef": fn(Object, Object) -> c_int;
        module_name = "PyModule_GetName": fn(Object) -> *const c_char;
        module_dictionary = "PyModule_GetDict": fn(Object) -> Object;
        report_unraisable = "PyErr_WriteUnraisable": fn(Object);
        keep = "Py_IncRef": fn(Object);
        release = "Py_DecRef": fn(Object);
        clear_error = "PyErr_Clear": fn();
        take_error = "PyErr_Fetch": fn(*mut Object, *mut Object, *mut Object);
        restore_error = "PyErr_Restore": fn(Object, Object, Object);
    }
    objects {
        none = "_Py_NoneStruct";
        truth = "_Py_TrueStruct";
        bool_type = "PyBool_Type";
        integer_type = "PyLong_Type";
        real_type = "PyFloat_Type";
        text_type = "PyUnicode_Type";
        cell_type = "PyCell_Type";
        definition_type = "PyModuleDef_Type";
        code_type = "PyCode_Type";
        function_type = "PyCFunction_Type";
        method_type = "PyCMethod_Type";
        descriptor_type = "PyMethodDescr_Type";
    }
}

static API: AtomicPtr<Api> = AtomicPtr::new(null_mut());

/// # Safety
/// `object` has a field of that type at that offset.
#[inline(always)]
pub unsafe fn field<T>(object: Object, offset: u64) -> T {
    // SAFETY: the caller's promise.
    unsafe { object.byte_add(offset as usize).cast::<T>().read() }
}

/// The name of an object's class, which lives as long as the object does.
///
/// # Safety
/// `object` is a live `PyObject` of an interpreter with this layout.
pub unsafe fn class_name<'a>(layout: &Layout, object: Object) -> &'a [u8] {
    const TYPE_NAME: u64 = 24;
    // SAFETY: the caller's promise, and every class has a name.
    unsafe {
        bytes(field(
            field(object, layout.object_type()),
            layout.in_object(TYPE_NAME),
        ))
    }
}

/// `None` for null.
pub fn some(object: Object) -> Option<Object> {
    (!object.is_null()).then_some(object)
}

impl Api {
    /// Looks the functions up in the interpreter's module, and publishes them for [`Self::get`].
    pub fn load(layout: Layout, module: &Module) -> Result<(), Unsupported> {
        let api = Self::find(layout, module).and_then(libraries::keep);
        API.store(api.ok_or(Unsupported::MissingSymbol)?, Release);
        Ok(())
    }

    #[inline(always)]
    pub fn get() -> Option<&'static Self> {
        // SAFETY: it is null, or points to memory that is never freed or changed.
        unsafe { API.load(Acquire).as_ref() }
    }

    /// # Safety
    /// The thread holds the GIL.
    pub unsafe fn is_in_main_interpreter(&self) -> bool {
        // SAFETY: the caller's promise.
        unsafe { (self.interpreter)() == (self.main_interpreter)() }
    }

    /// # Safety
    /// `object` is a live `PyObject`.
    #[inline(always)]
    pub unsafe fn type_of(&self, object: Object) -> Object {
        // SAFETY: the caller's promise.
        unsafe { field(object, self.layout.object_type()) }
    }

    /// The address of an object's field, given its offset in a build with the GIL.
    #[inline(always)]
    pub fn member<T>(&self, object: Object, usual_offset: u64) -> *mut T {
        object
            .wrapping_byte_add(self.layout.in_object(usual_offset) as usize)
            .cast()
    }

    /// Runs `work` on one thread at a time, as the GIL does where there is one. It must not run
    /// Python code.
    pub fn exclusively<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        static LOCK: Guarded<()> = Guarded::new(());
        if self.layout.is_free_threaded() {
            LOCK.with(|()| work())
        } else {
            Some(work())
        }
    }

    /// Runs `work` with the program's exception put aside, and drops any that it raises itself.
    ///
    /// # Safety
    /// The thread holds the GIL.
    pub unsafe fn quietly<T>(&self, work: impl FnOnce() -> T) -> T {
        let [mut kind, mut value, mut traceback] = [null_mut(); 3];
        // SAFETY: the caller's promise. The three references pass out and back in.
        unsafe {
            (self.take_error)(&mut kind, &mut value, &mut traceback);
            let result = work();
            (self.restore_error)(kind, value, traceback);
            result
        }
    }

    /// A string's bytes in UTF-8, or `?` if it has none.
    ///
    /// # Safety
    /// It is called inside `quietly`, and `text` is null or a string that outlives `'a`.
    pub unsafe fn text<'a>(&self, text: Object) -> &'a [u8] {
        let mut length = 0;
        // SAFETY: the caller's promise. The string keeps those bytes.
        unsafe {
            let start = if text.is_null() {
                core::ptr::null()
            } else {
                (self.utf8)(text, &mut length)
            };
            if start.is_null() {
                (self.clear_error)();
                return b"?";
            }
            list(start, length as usize)
        }
    }
}

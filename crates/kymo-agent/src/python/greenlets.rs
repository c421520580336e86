//! Tells the recorder when a thread switches from one greenlet to another, as each has its own
//! calls.
//!
//! The greenlet module reports switches to one trace function in each thread. Ours is installed
//! when the thread makes a greenlet, and carries the program's own as its `self`. The module's
//! `settrace` and `gettrace` are wrapped, so that the program sees only its own function and cannot
//! displace ours.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use kymo_abi::python::{GreenletSwitch, PythonNotice};

use super::api::{Api, METH_NOARGS, METH_VARARGS, Method, Object, some};
use super::calls;
use super::unsupported::{Unsupported, checked};
use crate::core::thread;
use crate::loader::elf::Module;
use crate::loader::libraries;

type Body = unsafe extern "C" fn(Object, Object) -> Object;
type Constructor = unsafe extern "C" fn(Object, Object, Object) -> Object;

/// The offset of `tp_new` in a type.
const TYPE_NEW: u64 = 312;
/// The offsets of `m_ml` and `m_self` in a built-in function.
const FUNCTION_METHOD: u64 = 16;
const FUNCTION_SELF: u64 = 24;

/// The greenlet type's own constructor.
static REAL_NEW: AtomicUsize = AtomicUsize::new(0);
/// The hooks, which are null until the first greenlet is made.
static HOOKS: AtomicPtr<Hooks> = AtomicPtr::new(null_mut());

/// The greenlet module's own functions, and ours that stand in for them.
struct Hooks {
    /// `greenlet._greenlet`, which its functions take as their first argument.
    module: Object,
    real_settrace: Body,
    real_gettrace: Body,
    settrace: Method,
    gettrace: Method,
    tracer: Method,
}

/// Prepares for `module`, if it is greenlet's extension. It has not been initialised yet, so every
/// subclass of its type will inherit our constructor.
pub fn bind(api: &Api, module: &Module) {
    if module.defines(b"PyInit__greenlet", None).is_none() || REAL_NEW.load(Relaxed) != 0 {
        return;
    }
    let Some(greenlet_type) = module.defines(b"PyGreenlet_Type", None) else {
        return thread::notify(PythonNotice::UnknownGreenlets, 0);
    };
    // SAFETY: that symbol is a type object, which is writable, and no thread uses it yet.
    unsafe {
        let constructor = api.member::<usize>(greenlet_type as Object, TYPE_NEW);
        if constructor.read() != 0 {
            REAL_NEW.store(
                constructor.replace(new_greenlet as *const () as usize),
                Relaxed,
            );
        }
    }
}

unsafe extern "C" fn new_greenlet(class: Object, arguments: Object, keywords: Object) -> Object {
    // SAFETY: the interpreter holds the GIL, and `bind` has stored the function that this replaces.
    unsafe {
        if let Some(api) = Api::get()
            && !api.quietly(|| trace_this_thread(api))
        {
            thread::notify(PythonNotice::UnknownGreenlets, 0);
        }
        let real = core::mem::transmute::<usize, Constructor>(REAL_NEW.load(Relaxed));
        real(class, arguments, keywords)
    }
}

/// Has the calling thread's switches reported, and returns whether that has worked.
///
/// # Safety
/// The thread holds the GIL. A failure may leave an exception.
unsafe fn trace_this_thread(api: &Api) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        let hooks = api.exclusively(|| hooks(api)).flatten();
        hooks.is_some_and(|hooks| hooks.trace_thread(api).is_ok())
    }
}

fn installed() -> Option<(&'static Api, &'static Hooks)> {
    // SAFETY: it is null, or points to memory that is never freed or changed.
    Api::get().zip(unsafe { HOOKS.load(Relaxed).as_ref() })
}

/// Wraps the module's two functions, if that has not been done yet.
///
/// # Safety
/// The thread holds the GIL. A failure may leave an exception.
unsafe fn hooks(api: &Api) -> Option<&'static Hooks> {
    if let Some((_, hooks)) = installed() {
        return Some(hooks);
    }
    // SAFETY: the caller's promise. Both objects are checked to be built-in functions with the
    // calling conventions of their replacements. The references are kept for good.
    unsafe {
        let modules = some((api.of_sys)(c"modules".as_ptr()))?;
        let module = some((api.dictionary_item)(
            modules,
            c"greenlet._greenlet".as_ptr(),
        ))?;
        let function_and_method = |name: &core::ffi::CStr, flags| {
            let function = some((api.attribute)(module, name.as_ptr()))?;
            let method = method_of(api, function)?.read();
            (method.flags == flags).then_some((function, method))
        };
        let (set_function, set_method) = function_and_method(c"settrace", METH_VARARGS)?;
        let (get_function, get_method) = function_and_method(c"gettrace", METH_NOARGS)?;
        let hooks = libraries::keep(Hooks {
            module: api.member::<Object>(set_function, FUNCTION_SELF).read(),
            real_settrace: set_method.body,
            real_gettrace: get_method.body,
            settrace: Method {
                body: settrace,
                ..set_method
            },
            gettrace: Method {
                body: gettrace,
                ..get_method
            },
            tracer: Method::new(c"kymo", on_switch, METH_VARARGS),
        })?;
        HOOKS.store(hooks, Relaxed);
        let hooks = &*hooks;
        for (function, method) in [
            (set_function, &hooks.settrace),
            (get_function, &hooks.gettrace),
        ] {
            api.member::<*const Method>(function, FUNCTION_METHOD)
                .write(method);
        }
        Some(hooks)
    }
}

/// # Safety
/// `object` is alive.
unsafe fn method_of(api: &Api, object: Object) -> Option<*const Method> {
    // SAFETY: the caller's promise, and the type says that it has this field.
    unsafe {
        (api.type_of(object) == api.function_type)
            .then(|| api.member::<*const Method>(object, FUNCTION_METHOD).read())
    }
}

impl Hooks {
    /// Puts our trace function in front of the thread's own, unless it is there.
    ///
    /// # Safety
    /// The thread holds the GIL. A failure leaves an exception.
    unsafe fn trace_thread(&self, api: &Api) -> Result<(), Unsupported> {
        // SAFETY: the caller's promise. Each new reference is released once.
        unsafe {
            let own = checked((self.real_gettrace)(self.module, null_mut()))?;
            if method_of(api, own) == Some(&raw const self.tracer) {
                (api.release)(own);
                return Ok(());
            }
            let method = (&raw const self.tracer).cast_mut().cast();
            let tracer = some((api.new_function)(method, own, null_mut()));
            let arguments = tracer.and_then(|tracer| some((api.new_tuple)(1, tracer)));
            let previous =
                arguments.and_then(|tuple| some((self.real_settrace)(self.module, tuple)));
            for object in [Some(own), tracer, arguments, previous]
                .into_iter()
                .flatten()
            {
                (api.release)(object);
            }
            previous.map(drop).ok_or(Unsupported::CallFailed)
        }
    }

    /// Exchanges a reference to our trace function for one to the program's function in it, or to
    /// `None`. Any other object, and null, passes through.
    ///
    /// # Safety
    /// The thread holds the GIL, and `function` is null or an owned reference.
    unsafe fn unwrap(&self, api: &Api, function: Object) -> Object {
        // SAFETY: the caller's promise. `trace_thread` gives each of ours a `self`.
        unsafe {
            if function.is_null() || method_of(api, function) != Some(&raw const self.tracer) {
                return function;
            }
            let own = api.member::<Object>(function, FUNCTION_SELF).read();
            (api.keep)(own);
            (api.release)(function);
            own
        }
    }
}

unsafe extern "C" fn settrace(module: Object, arguments: Object) -> Object {
    let Some((api, hooks)) = installed() else {
        return null_mut();
    };
    // SAFETY: the interpreter holds the GIL, and these are the real function's own arguments.
    unsafe {
        let previous = (hooks.real_settrace)(module, arguments);
        // The program's call has done what it asked for, even if the switches now go untraced.
        let _ = api.quietly(|| hooks.trace_thread(api));
        hooks.unwrap(api, previous)
    }
}

unsafe extern "C" fn gettrace(module: Object, nothing: Object) -> Object {
    let Some((api, hooks)) = installed() else {
        return null_mut();
    };
    // SAFETY: the interpreter holds the GIL, and these are the real function's own arguments.
    unsafe { hooks.unwrap(api, (hooks.real_gettrace)(module, nothing)) }
}

/// greenlet calls this as the target begins to run, with `(event, (origin, target))`.
unsafe extern "C" fn on_switch(own_function: Object, arguments: Object) -> Object {
    let Some(api) = Api::get() else {
        return null_mut();
    };
    // SAFETY: the interpreter holds the GIL. The lookups check their tuples, and borrow the items.
    unsafe {
        let greenlets = api.quietly(|| {
            let pair = some((api.tuple_item)(arguments, 1))?;
            Some([
                some((api.tuple_item)(pair, 0))?,
                some((api.tuple_item)(pair, 1))?,
            ])
        });
        if let Some(greenlets) = greenlets {
            calls::own_tracer().forget_passed_over();
            let [from, to] = greenlets.map(|greenlet| greenlet as u64);
            thread::send(&GreenletSwitch { from, to }, &[]);
        }
        if own_function != api.none {
            return (api.call_with)(own_function, arguments, null_mut());
        }
        (api.keep)(api.none);
        api.none
    }
}

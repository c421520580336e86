//! Traces Python's calls, and reads the Python frames of GPU launches and timer samples.
//!
//! All of it but `frames` runs with the GIL, as an extension module's code does. In a free-threaded
//! build, "holds the GIL" means that the thread's state is attached, and other threads run
//! meanwhile.

mod api;
mod arguments;
mod builtin_names;
mod builtins;
mod calls;
mod evaluation;
mod frames;
mod greenlets;
mod hook_cost;
mod monitoring;
pub mod source;
mod unsupported;

use core::ffi::c_char;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use api::{Api, Object};
pub use frames::{
    EncodedFrame, copy_interrupted as copy_interrupted_frames, hash as hash_frames, receivers,
    send as send_frames, site,
};
use kymo_abi::python::{EVALUATOR, Layout, PythonNotice, Symbols};
use unsupported::Unsupported;

use crate::core::text::bytes;
use crate::core::{config, thread};
use crate::loader::elf::Module;

type Initializer = unsafe extern "C" fn() -> Object;

/// `struct _inittab`
#[repr(C)]
struct BuiltInModule {
    name: *const c_char,
    initialize: Initializer,
}

/// The values of `Py_Version` for 3.11.0 to 3.11.3, which run `__getitem__` without a frame evaluation.
const INLINING_SUBSCRIPTS: core::ops::Range<u64> = 0x030b_0000..0x030b_0400;

static IS_BOUND: AtomicBool = AtomicBool::new(false);
/// The real initialiser of the module `posix`, in whose place the agent has put its own.
static INITIALIZE_POSIX: AtomicUsize = AtomicUsize::new(0);

impl Symbols for Module<'_> {
    fn exports(&self, name: &str) -> bool {
        self.defines(name.as_bytes(), None).is_some()
    }

    fn words<const N: usize>(&self, name: &str) -> Option<[u64; N]> {
        let variable = self.defines(name.as_bytes(), None)? as *const [u64; N];
        // SAFETY: `Py_Version` is one word, and `_PyRuntime` is far larger than the part that is
        // read.
        Some(unsafe { variable.read() })
    }
}

/// Prepares for `module`, if it is the process's first interpreter, which has not started yet, or
/// the extension that gives a traced interpreter greenlets.
pub fn bind(module: &Module, stays_loaded: bool) {
    if let Some(api) = Api::get() {
        greenlets::bind(api, module);
    }
    if !module.exports(EVALUATOR) || IS_BOUND.swap(true, Relaxed) {
        return;
    }
    let layout = Layout::of(module);
    if stays_loaded && let Some(layout) = layout {
        frames::bind(layout, module);
    }
    if !config::settings().python {
        return;
    }
    let prepared = layout
        .ok_or(Unsupported::UnknownLayout)
        .and_then(|layout| await_start(layout, module));
    if let Err(cause) = prepared {
        thread::notify(PythonNotice::UnknownPython, cause as u64);
    } else if let Some([version]) = module.words("Py_Version")
        && INLINING_SUBSCRIPTS.contains(&version)
    {
        thread::notify(PythonNotice::InlinedSubscripts, 0);
    }
}

/// Arranges for [`start`] to be called. Every interpreter imports `posix` as it starts, with the
/// GIL and before any code of the program's. An audit hook would come as early, but it would stay,
/// and freeing it ends `python -X dev`.
fn await_start(layout: Layout, module: &Module) -> Result<(), Unsupported> {
    let table = module
        .defines(b"PyImport_Inittab", None)
        .ok_or(Unsupported::MissingSymbol)? as *const *mut BuiltInModule;
    Api::load(layout, module)?;
    // SAFETY: that is a writable list which a null name ends, and embedders may change it until the
    // start.
    unsafe {
        let entries = (0..).map(|index| table.read().add(index));
        let posix = entries
            .take_while(|entry| !(**entry).name.is_null())
            .find(|entry| bytes((**entry).name) == b"posix")
            .ok_or(Unsupported::NoPosixModule)?;
        INITIALIZE_POSIX.store((*posix).initialize as usize, Relaxed);
        (*posix).initialize = start;
    }
    Ok(())
}

unsafe extern "C" fn start() -> Object {
    // SAFETY: the interpreter holds the GIL and has no exception, and the address is its own
    // function's.
    unsafe {
        if let Some(api) = Api::get().filter(|api| (api.interpreter)() == (api.main_interpreter)())
        {
            let install = match api.layout.minor() {
                ..12 => evaluation::install,
                _ => monitoring::install,
            };
            let empty_loop = hook_cost::EmptyLoop::prepare(api);
            if let Err(cause) = install(api) {
                (api.clear_error)();
                thread::notify(PythonNotice::UnknownPython, cause as u64);
            }
            if let Some(empty_loop) = empty_loop {
                empty_loop.finish(api);
            }
        }
        core::mem::transmute::<usize, Initializer>(INITIALIZE_POSIX.load(Relaxed))()
    }
}

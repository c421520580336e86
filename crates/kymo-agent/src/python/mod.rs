//! Traces Python's calls, times its garbage collections, and reads the Python frames of GPU launches and timer samples.
//!
//! All of it but `frames` runs with the GIL, as an extension module's code does. In a free-threaded
//! build, "holds the GIL" means that the thread's state is attached, and other threads run
//! meanwhile.

mod api;
mod arguments;
mod built_in_modules;
mod builtin_names;
mod builtins;
mod calls;
mod collections;
mod evaluation;
mod frames;
mod gc_callback;
mod greenlets;
mod hook_cost;
mod monitoring;
pub mod source;
mod unsupported;

use core::ptr::null_mut;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use api::{Api, Object};
use built_in_modules::ReplacedInitializer;
pub use frames::{
    EncodedFrame, copy_interrupted as copy_interrupted_frames, hash as hash_frames, receivers,
    send as send_frames, site,
};
use kymo_abi::python::{EVALUATOR, Layout, PythonNotice, Symbols};
use unsupported::Unsupported;

use crate::causal;
use crate::core::{config, thread};
use crate::loader::elf::Module;

/// The values of `Py_Version` for 3.11.0 to 3.11.3, which run `__getitem__` without a frame evaluation.
const INLINING_SUBSCRIPTS: core::ops::Range<u64> = 0x030b_0000..0x030b_0400;

static IS_BOUND: AtomicBool = AtomicBool::new(false);
static POSIX: ReplacedInitializer = ReplacedInitializer::new();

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
    let traces_calls = config::settings().python;
    if traces_calls && let Some(api) = Api::get() {
        greenlets::bind(api, module);
    }
    if !module.exports(EVALUATOR) || IS_BOUND.swap(true, Relaxed) {
        return;
    }
    let layout = Layout::of(module);
    if stays_loaded && let Some(layout) = layout {
        frames::bind(layout, module);
    }
    // A causal run records no regions.
    if !traces_calls && causal::experiments().is_some() {
        return;
    }
    let prepared = layout
        .ok_or(Unsupported::UnknownLayout)
        .and_then(|layout| await_start(layout, module));
    // The sampler has a gap for an unknown version, and gives it only if that interpreter runs.
    if layout.is_some()
        && let Err(cause) = prepared.and_then(|()| gc_callback::prepare(module))
    {
        thread::notify(PythonNotice::UntimedCollections, cause as u64);
    }
    if !traces_calls {
        return;
    }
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
    Api::load(layout, module)?;
    POSIX.replace(module, b"posix", start)
}

unsafe extern "C" fn start() -> Object {
    // SAFETY: the interpreter holds the GIL and has no exception, and the initialiser is its own.
    unsafe {
        if let Some(api) = Api::get().filter(|api| api.is_in_main_interpreter()) {
            if let Err(cause) = gc_callback::install(api) {
                (api.clear_error)();
                thread::notify(PythonNotice::UntimedCollections, cause as u64);
            }
            if config::settings().python {
                trace_calls(api);
            }
        }
        POSIX.real().map_or(null_mut(), |initialize| initialize())
    }
}

/// # Safety
/// The thread holds the GIL and has no exception.
unsafe fn trace_calls(api: &'static Api) {
    let install = match api.layout.minor() {
        ..12 => evaluation::install,
        _ => monitoring::install,
    };
    // SAFETY: the caller's promise.
    unsafe {
        let empty_loop = hook_cost::EmptyLoop::prepare(api);
        if let Err(cause) = install(api) {
            (api.clear_error)();
            thread::notify(PythonNotice::UnknownPython, cause as u64);
        }
        if let Some(empty_loop) = empty_loop {
            empty_loop.finish(api);
        }
    }
}

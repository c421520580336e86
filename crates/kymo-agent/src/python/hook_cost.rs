//! Measures what tracing adds to a Python call, so that reports can take it out of traced times.
//!
//! A loop of empty calls is timed before the hook is installed, and again after. That includes what
//! the interpreter spends on calling the hook. The recorder drops the calls, by their file's name.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use kymo_abi::handshake::{CallCost, SPECIMEN_FILE};
use kymo_abi::python::PythonCost;
use kymo_abi::ticks;

use super::api::{Api, Object, some};
use crate::core::{link, thread};

/// `CALLS` calls. The names are such that no pattern of a trigger is likely to match them.
const SOURCE: &core::ffi::CStr = c"def _(): pass\ndef __():\n for call in (0,) * 50: _()\n";
const CALLS: usize = 50;
/// The fastest round counts, as early ones are not specialised yet and others fault the ring in.
const ROUNDS: usize = 16;
const PY_FILE_INPUT: i32 = 257;

static IS_MEASURED: AtomicBool = AtomicBool::new(false);

/// The loop of empty calls, and how long it took untraced.
pub struct EmptyLoop {
    globals: Object,
    untraced_ticks: Option<u64>,
}

impl EmptyLoop {
    /// Times the loop without the hook, once for each process image.
    ///
    /// # Safety
    /// The thread holds the GIL.
    pub unsafe fn prepare(api: &Api) -> Option<Self> {
        if IS_MEASURED.swap(true, Relaxed) {
            return None;
        }
        // SAFETY: the caller's promise. Each new reference is released, here or in `finish`.
        unsafe {
            api.quietly(|| {
                let globals = some((api.new_dictionary)())?;
                let flags = core::ptr::null_mut();
                let code = some((api.compile)(
                    SOURCE.as_ptr(),
                    SPECIMEN_FILE.as_ptr(),
                    PY_FILE_INPUT,
                    flags,
                    -1,
                ));
                if let Some(code) = code {
                    (api.release)((api.run_code)(code, globals, globals));
                    (api.release)(code);
                }
                Some(Self {
                    globals,
                    untraced_ticks: time_loop(api, globals),
                })
            })
        }
    }

    /// Times the loop with the hook, and tells the recorder the difference.
    ///
    /// # Safety
    /// The thread holds the GIL.
    pub unsafe fn finish(self, api: &Api) {
        // SAFETY: the caller's promise, and the dictionary is this value's own.
        let traced_ticks = unsafe {
            api.quietly(|| {
                // While no window is near, the hook records nothing and would seem too cheap.
                let ticks = if link::is_awake() {
                    time_loop(api, self.globals)
                } else {
                    None
                };
                (api.clear_dictionary)(self.globals);
                (api.release)(self.globals);
                ticks
            })
        };
        if let Some((traced, untraced)) = traced_ticks.zip(self.untraced_ticks) {
            // A region holds the end of one of its two hooks and the start of the other: half in
            // all.
            let added = traced.saturating_sub(untraced);
            let cost = CallCost::of(CALLS, added, added / 2);
            thread::send(
                &PythonCost {
                    whole: cost.whole,
                    inside: cost.inside,
                },
                &[],
            );
        }
    }
}

/// # Safety
/// The thread holds the GIL, inside `quietly`, and `globals` is a dictionary.
unsafe fn time_loop(api: &Api, globals: Object) -> Option<u64> {
    // SAFETY: the caller's promise. The dictionary keeps the function alive.
    unsafe {
        let function = some((api.dictionary_item)(globals, c"__".as_ptr()))?;
        let mut fastest = u64::MAX;
        for _ in 0..ROUNDS {
            let start = ticks();
            let result = some((api.call)(function))?;
            fastest = fastest.min(ticks().wrapping_sub(start));
            (api.release)(result);
        }
        Some(fastest)
    }
}

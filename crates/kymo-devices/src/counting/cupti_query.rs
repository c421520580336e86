//! Asks CUPTI, NVIDIA's profiling library, about a chip's counters.
//!
//! Each question is asked in a forked child, as CUDA's driver starts threads and keeps the GPU
//! open. So the caller must have only one thread.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;

use kymo_abi::gpu::cupti_profiler::{COMPANIONS, Evaluator, Function, Profiler, Scope};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::vendor_libraries::{VendorLibrary, find_cupti};

/// The values of `CUpti_MetricType`: counters, ratios and throughputs.
const METRIC_TYPES: [usize; 3] = [0, 1, 2];

/// Hardware counters whose names take the same suffixes. A whole name is a counter and a suffix.
#[derive(Serialize, Deserialize)]
pub struct CounterKind {
    /// The counters, such as `dram__bytes_read`.
    pub counters: Vec<CounterInfo>,
    /// The suffixes, such as `.sum`.
    pub suffixes: Vec<String>,
}

/// What CUPTI says about one hardware counter.
#[derive(Default, Serialize, Deserialize)]
pub struct CounterInfo {
    /// The counter's name, without a suffix.
    pub name: String,
    /// The unit of its values.
    pub unit: String,
    /// What it measures, in words.
    pub description: String,
}

/// The name and the counters of `chip`, or of the first GPU if no chip is named.
pub fn list_counters(chip: Option<&str>, scope: Scope) -> Option<(String, Vec<CounterKind>)> {
    ask_in_child(|profiler| {
        let chip = match chip {
            Some(chip) => chip,
            None => profiler.chip(0).ok()?.to_str().ok()?,
        };
        let evaluator = evaluator(profiler, chip, scope, &[])?;
        let mut kinds = Vec::new();
        for metric_type in METRIC_TYPES {
            kinds.push(list_kind(profiler, &evaluator, metric_type)?);
        }
        Some((chip.into(), kinds))
    })
}

/// How many passes `chip` needs to count all of `names` for a whole device.
pub fn device_passes(chip: &str, names: &[String]) -> Option<usize> {
    ask_in_child(|profiler| {
        let evaluator = evaluator(profiler, chip, Scope::Devices, names)?;
        let allocate = |bytes| Ok(vec![0; bytes]);
        Some(profiler.configuration(&evaluator, allocate).ok()?.1)
    })
}

fn evaluator(profiler: &Profiler, chip: &str, scope: Scope, names: &[String]) -> Option<Evaluator> {
    let terminated = names.iter().map(|name| CString::new(name.as_str()).ok());
    let terminated: Vec<CString> = terminated.collect::<Option<_>>()?;
    let names = Vec::from_iter(terminated.iter().map(CString::as_c_str));
    let chip = CString::new(chip.to_uppercase()).ok()?;
    profiler.evaluator(scope, &chip, &names).ok()
}

fn list_kind(
    profiler: &Profiler,
    evaluator: &Evaluator,
    metric_type: usize,
) -> Option<CounterKind> {
    let handle = evaluator.0;
    let mut kind = CounterKind {
        counters: Vec::new(),
        suffixes: Vec::new(),
    };
    // SAFETY: the fields are those in CUPTI's header. It gives lists with their lengths, and texts
    // that are null or C strings, all of which last as long as the evaluator.
    unsafe {
        let fields = [handle, metric_type, 0, 0];
        let [.., list, count] = profiler
            .call(Function::ProfilerHostGetBaseMetrics, fields)
            .ok()?;
        let names = read_addresses(list, count);
        // All counters of one type have the same suffixes, so only the first is asked for them.
        if let Some(&first_name) = names.first() {
            let fields = [handle, metric_type, first_name, 0, 0];
            if let Ok([.., count, list]) =
                profiler.call(Function::ProfilerHostGetSubMetrics, fields)
            {
                for suffix in read_addresses(list, count) {
                    kind.suffixes.push(read_text(suffix));
                }
            }
        }
        for name in names {
            let fields = [handle, name, 0, 0, 0, 0];
            let properties = profiler.call(Function::ProfilerHostGetMetricProperties, fields);
            let [_, _, description, _, unit, _] = properties.unwrap_or_default();
            kind.counters.push(CounterInfo {
                name: read_text(name),
                unit: read_text(unit),
                description: read_text(description),
            });
        }
    }
    Some(kind)
}

/// Copies an array of pointers.
///
/// # Safety
/// `list` is the address of `count` pointers, unless `count` is zero.
unsafe fn read_addresses(list: usize, count: usize) -> Vec<usize> {
    // SAFETY: the caller's promise.
    let read = |index| unsafe { (list as *const usize).add(index).read() };
    (0..count).map(read).collect()
}

/// Copies a C string.
///
/// # Safety
/// `address` is zero or that of a C string.
unsafe fn read_text(address: usize) -> String {
    if address == 0 {
        return String::new();
    }
    // SAFETY: the caller's promise.
    let text = unsafe { CStr::from_ptr(address as *const c_char) };
    text.to_string_lossy().into_owned()
}

/// Loads and initialises the libcupti that a program gets if it has none of its own.
fn start_cupti() -> Option<Profiler> {
    let cupti = find_cupti()?;
    for companion in COMPANIONS {
        let _ = VendorLibrary::open(&cupti.path.with_file_name(OsStr::from_bytes(companion)));
    }
    if let Some(driver) = VendorLibrary::cuda_driver()
        // SAFETY: CUDA's header gives the function that type.
        && let Some(initialize) = unsafe { driver.function::<extern "C" fn(u32) -> u32>(c"cuInit") }
    {
        initialize(0);
    }
    // SAFETY: each of these functions of CUPTI's takes one pointer, and the library stays loaded.
    let profiler = unsafe { Profiler::load(|name| cupti.library.function(name)) };
    // A named chip's counters can be listed even where no GPU can be opened.
    let _ = profiler.initialize();
    Some(profiler)
}

/// Runs `ask` in a forked child, and returns the answer that it sends back through a pipe.
fn ask_in_child<T: Serialize + DeserializeOwned>(
    ask: impl FnOnce(&Profiler) -> Option<T>,
) -> Option<T> {
    let (mut reader, mut writer) = io::pipe().ok()?;
    // SAFETY: this process has one thread, so its copy may do anything.
    let child = unsafe { libc::fork() };
    if child == 0 {
        if let Some(answer) = start_cupti().and_then(|profiler| ask(&profiler)) {
            let _ = writer.write_all(&postcard::to_stdvec(&answer).unwrap_or_default());
        }
        // SAFETY: `_exit` ends the child without running the exit handlers of its parent.
        unsafe { libc::_exit(0) };
    }
    drop(writer);
    let mut answer = Vec::new();
    let result = reader.read_to_end(&mut answer);
    if child > 0 {
        // SAFETY: `waitpid` may be given null in place of room for the status.
        unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) };
    }
    result.ok()?;
    postcard::from_bytes(&answer).ok()
}

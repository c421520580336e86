//! What this machine's GPUs can count, as far as that is known before a program runs.

use std::ffi::{CStr, CString, c_char};
use std::io::{self, Read, Write};

use kymo_abi::cupti_profiler::{COMPANIONS, Evaluator, Function, Profiler, Scope};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::doctor;
use crate::metrics as devices;

/// Names the chip, where its driver is not to be asked.
const CHIP_VARIABLE: &str = "KYMO_GPU_CHIP";
/// Counters, ratios and throughputs. Each kind has its own suffixes.
const KINDS: usize = 3;

/// The first GPU's.
#[derive(Default, Serialize, Deserialize)]
pub struct Catalog {
    /// Such as `GH100` or `gfx942`. Empty if it is not known.
    pub chip: String,
    /// Only NVIDIA's can be listed.
    pub kinds: Vec<CounterKind>,
}

/// Counters whose names take the same suffixes.
#[derive(Serialize, Deserialize)]
pub struct CounterKind {
    /// The name, the unit and the description of each.
    pub counters: Vec<[String; 3]>,
    /// Such as `.sum`.
    pub suffixes: Vec<String>,
}

impl Catalog {
    /// Call it before starting any thread.
    pub fn load(chip: Option<String>, is_of_devices: bool) -> Self {
        let amd = || {
            devices::amd_gpus()
                .into_iter()
                .next()
                .map(|it| it.architecture)
        };
        let chip = chip.or_else(|| std::env::var(CHIP_VARIABLE).ok());
        let listed = ask_cupti(|profiler| {
            let chip = chip
                .clone()
                .or_else(|| Some(profiler.chip(0).ok()?.to_str().ok()?.into()))?;
            let evaluator = evaluator(profiler, &chip, is_of_devices, &[])?;
            let kinds = (0..KINDS).map(|kind| CounterKind::list(profiler, &evaluator, kind));
            Some(Self {
                kinds: kinds.collect::<Option<_>>()?,
                chip,
            })
        });
        listed.unwrap_or_else(|| Self {
            chip: chip.or_else(amd).unwrap_or_default(),
            kinds: Vec::new(),
        })
    }

    /// Whether the chip is AMD's.
    pub fn is_amd(&self) -> bool {
        self.chip.starts_with("gfx")
    }

    /// The chip and its vendor, as definitions of counters name them.
    pub fn architectures(&self) -> Vec<&str> {
        let vendor = if self.is_amd() { "amd" } else { "nvidia" };
        [&*self.chip, vendor]
            .into_iter()
            .filter(|it| !it.is_empty())
            .collect()
    }

    /// Each whole name that starts with the name of a counter, if that is `wanted`.
    pub(super) fn names(&self, wanted: impl Fn(&str) -> bool) -> Vec<String> {
        let counters = self
            .kinds
            .iter()
            .flat_map(|kind| kind.counters.iter().map(move |it| (&it[0], kind)));
        let counters = counters.filter(|it| wanted(it.0));
        counters
            .flat_map(|(name, kind)| kind.suffixes.iter().map(move |it| format!("{name}{it}")))
            .collect()
    }

    /// How many passes a device takes for these.
    pub(super) fn passes(&self, names: &[String]) -> Option<usize> {
        ask_cupti(|profiler| {
            let evaluator = evaluator(profiler, &self.chip, true, names)?;
            Some(
                profiler
                    .configuration(&evaluator, |size| Ok(vec![0; size]))
                    .ok()?
                    .1,
            )
        })
    }
}

fn evaluator(
    profiler: &Profiler,
    chip: &str,
    is_of_devices: bool,
    names: &[String],
) -> Option<Evaluator> {
    let scope = if is_of_devices {
        Scope::Devices
    } else {
        Scope::Dispatches
    };
    let names = names
        .iter()
        .map(|it| CString::new(&**it).ok())
        .collect::<Option<Vec<_>>>()?;
    let names = Vec::from_iter(names.iter().map(|it| &**it));
    profiler
        .evaluator(scope, &CString::new(chip.to_uppercase()).ok()?, &names)
        .ok()
}

/// The libcupti that a program gets if it has none of its own.
fn start_cupti() -> Option<Profiler> {
    let (path, _) = doctor::find_cupti()?;
    let folder = &path[..path
        .iter()
        .rposition(|it| *it == b'/')
        .map_or(0, |it| it + 1)];
    // SAFETY: CUPTI's functions each take one pointer, `cuInit` takes flags, and no library is closed.
    unsafe {
        COMPANIONS
            .into_iter()
            .for_each(|it| _ = doctor::function::<usize>(&[folder, it].concat(), c""));
        doctor::function::<extern "C" fn(u32) -> u32>(doctor::DRIVER, c"cuInit")
            .map(|start| start(0));
        let profiler = Profiler::load(|name| doctor::function(&path, name));
        let _ = profiler.initialize();
        Some(profiler)
    }
}

impl CounterKind {
    fn list(profiler: &Profiler, &Evaluator(handle): &Evaluator, kind: usize) -> Option<Self> {
        // SAFETY: the fields are those in CUPTI's header. It gives lists with their lengths, and
        // texts that are null or C strings, all of which last as long as the evaluator.
        unsafe {
            let text = |it: usize| {
                (it as *const c_char)
                    .as_ref()
                    .map(|it| CStr::from_ptr(it).to_string_lossy().into())
                    .unwrap_or_default()
            };
            let list =
                |first: usize, count| (0..count).map(move |it| *(first as *const usize).add(it));
            let [.., first, count] = profiler
                .call(Function::ProfilerHostGetBaseMetrics, [handle, kind, 0, 0])
                .ok()?;
            let describe = |name| {
                let fields = profiler.call(
                    Function::ProfilerHostGetMetricProperties,
                    [handle, name, 0, 0, 0, 0],
                );
                let [_, _, description, _, unit, _] = fields.unwrap_or_default();
                [name, unit, description].map(text)
            };
            let suffixes = list(first, count).next().and_then(|name| {
                let [.., count, first] = profiler
                    .call(
                        Function::ProfilerHostGetSubMetrics,
                        [handle, kind, name, 0, 0],
                    )
                    .ok()?;
                Some(list(first, count).map(text).collect())
            });
            Some(Self {
                counters: list(first, count).map(describe).collect(),
                suffixes: suffixes.unwrap_or_default(),
            })
        }
    }
}

/// In a process of its own, as CUDA's driver starts threads and keeps the GPU open.
fn ask_cupti<T: Serialize + DeserializeOwned>(
    ask: impl FnOnce(&Profiler) -> Option<T>,
) -> Option<T> {
    let (mut reader, mut writer) = io::pipe().ok()?;
    // SAFETY: this process has one thread, so its copy may do anything.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let answer = start_cupti().and_then(|it| postcard::to_stdvec(&ask(&it)?).ok());
        let _ = writer.write_all(&answer.unwrap_or_default());
        // SAFETY: it ends the copy without running the handlers of its original.
        unsafe { libc::_exit(0) };
    }
    drop(writer);
    let mut answer = Vec::new();
    let result = reader.read_to_end(&mut answer);
    // SAFETY: it reaps that child, and needs no status.
    (child > 0).then(|| unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) });
    result.ok().and_then(|_| postcard::from_bytes(&answer).ok())
}

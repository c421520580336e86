//! Chooses the environment of a program that this one starts. The agent's variables are put back if
//! they were lost, and taken out if that program cannot load the agent.

use core::ffi::c_char;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use kymo_abi::config::RECORDER_VARIABLE;
use kymo_abi::handshake::INJECTION_VARIABLES;
use kymo_abi::program_file::ANY_PLATFORM_SUFFIX;

use super::next_program::{Preload, Program};
use crate::core::config;
use crate::core::lazy_table::LazyTable;
use crate::core::sys::{self, syscall};
use crate::core::text::{entries, value_of};

pub type Strings = *const *const c_char;

const PRELOAD: &str = "LD_PRELOAD";
/// Words of stack for the new environment. A mapping made by a `vfork` child would stay in the
/// parent, so one is made only for an environment larger than this.
const STACK_WORDS: usize = 512;
const LASTING_WORDS: usize = 1 << 15;

/// Threads that fill it at once store the same words, unless they also race on `environ`.
// SAFETY: it holds only atomic integers.
static LASTING: LazyTable<[AtomicUsize; LASTING_WORDS]> = unsafe { LazyTable::new() };

/// Where a copy of the environment is made.
#[derive(PartialEq)]
pub enum Place {
    Stack,
    /// Memory for an environment that other threads get to see, and may use for longer.
    Lasting,
}

/// The values in an environment that matter to the agent.
#[derive(Default)]
struct Variables<'a> {
    preload: Option<&'a [u8]>,
    recorder: Option<&'a [u8]>,
    has_cuda: bool,
    has_nvtx: bool,
}

impl<'a> Variables<'a> {
    fn among(entries: impl Iterator<Item = &'a [u8]>) -> Self {
        let (mut found, [cuda, nvtx, _]) = (Self::default(), INJECTION_VARIABLES);
        for entry in entries {
            found.preload = found.preload.or(value_of(entry, PRELOAD));
            found.recorder = found.recorder.or(value_of(entry, RECORDER_VARIABLE));
            found.has_cuda |= value_of(entry, cuda).is_some();
            found.has_nvtx |= value_of(entry, nvtx).is_some();
        }
        found
    }

    fn preloads(&self) -> impl Iterator<Item = &'a [u8]> + Clone {
        let libraries = self
            .preload
            .unwrap_or_default()
            .split(|byte| b": ".contains(byte));
        libraries.filter(|library| !library.is_empty())
    }
}

/// Calls `launch` with `given`, or with a copy that suits `program`.
///
/// # Safety
/// `given` is null or a valid environment, and the program's path is null or a C string.
pub unsafe fn with_environment_for<R>(
    program: Program,
    place: Place,
    given: Strings,
    launch: impl FnOnce(Strings) -> R,
) -> R {
    let (config, agent) = (config::get(), config::get().agent_path());
    // SAFETY: the caller's promise.
    let all = || unsafe { entries(given) };
    let found = Variables::among(all());
    // Another value means that this is a recorder, which has chosen its own child's environment.
    let own_recorder = value_of(config.recorder_entry(), RECORDER_VARIABLE);
    if !config.is_launched()
        || found
            .recorder
            .is_some_and(|value| Some(value) != own_recorder)
    {
        return launch(given);
    }

    // SAFETY: the caller's promise.
    let preload = unsafe { program.preload() };
    let takes_agent = preload != Preload::Omitted;
    let suffix = if preload == Preload::AnyPlatform {
        ANY_PLATFORM_SUFFIX.as_bytes()
    } else {
        b""
    };
    // Kokkos refuses to start if its two variables differ, so it is left to the program.
    let [cuda_entry, nvtx_entry, _] = config.injection_entries();
    let missing = [
        found.recorder.is_none().then_some(config.recorder_entry()),
        (!found.has_cuda).then_some(cuda_entry),
        (!found.has_nvtx).then_some(nvtx_entry),
    ];
    let added = missing.into_iter().flatten().filter(|_| takes_agent);
    let is_preloaded = found
        .preloads()
        .any(|library| library.strip_prefix(agent) == Some(suffix));
    if takes_agent && is_preloaded && added.clone().next().is_none() {
        return launch(given);
    }

    let names_agent = |entry: &[u8]| {
        entry
            .strip_suffix(agent)
            .is_some_and(|name| name.ends_with(b"="))
    };
    let kept = || {
        all().filter(|entry| {
            value_of(entry, PRELOAD).is_none() && (takes_agent || !names_agent(entry))
        })
    };
    let others = found
        .preloads()
        .filter(|library| !library.starts_with(agent));
    let preloads = others.chain(takes_agent.then_some(agent));
    // Two more for the preloads and for the null at the end.
    let pointers = kept().count() + added.clone().count() + 2;
    let text_words = preload_entry(preloads.clone(), suffix).count().div_ceil(8);
    with_scratch(place, pointers + text_words, |scratch| {
        let Some((list, text)) = scratch.and_then(|words| words.split_at_checked(pointers)) else {
            return launch(given);
        };
        store_bytes(text, preload_entry(preloads.clone(), suffix));
        let preload = preloads.clone().next().map(|_| text.as_ptr() as usize);
        let strings = kept().chain(added).map(|entry| entry.as_ptr() as usize);
        for (slot, string) in list.iter().zip(strings.chain(preload).chain([0])) {
            slot.store(string, Relaxed);
        }
        launch(list.as_ptr().cast())
    })
}

/// The bytes of `LD_PRELOAD=a:b`, of `suffix`, and a zero.
fn preload_entry<'a>(
    libraries: impl Iterator<Item = &'a [u8]>,
    suffix: &[u8],
) -> impl Iterator<Item = u8> {
    let values = libraries.enumerate().flat_map(|(index, library)| {
        let separator = if index == 0 { b'=' } else { b':' };
        [separator].into_iter().chain(library.iter().copied())
    });
    PRELOAD
        .bytes()
        .chain(values)
        .chain(suffix.iter().copied())
        .chain([0])
}

fn store_bytes(words: &[AtomicUsize], mut bytes: impl Iterator<Item = u8>) {
    for word in words {
        let next_eight = [(); 8].map(|()| bytes.next().unwrap_or(0));
        word.store(usize::from_ne_bytes(next_eight), Relaxed);
    }
}

/// Lends `work` that many words, if they can be had.
#[inline(never)]
fn with_scratch<R>(
    place: Place,
    words: usize,
    work: impl FnOnce(Option<&[AtomicUsize]>) -> R,
) -> R {
    if place == Place::Lasting {
        return work(LASTING.get().and_then(|all| all.get(..words)));
    } else if words <= STACK_WORDS {
        return work([const { AtomicUsize::new(0) }; STACK_WORDS].get(..words));
    }
    let Ok(address) = sys::map_private(0, words * 8) else {
        return work(None);
    };
    // SAFETY: the mapping is new, zeroed, of this size, and unused once `work` returns.
    unsafe {
        let result = work(Some(core::slice::from_raw_parts(
            address as *const _,
            words,
        )));
        let _ = syscall!(SYS_munmap, address, words * 8);
        result
    }
}

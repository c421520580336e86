//! Puts the agent's variables back into an environment that has lost them.

use core::ffi::c_char;
use core::ptr::null;

use kymo_abi::handshake::{INJECTION_VARIABLES, RECORDER_VARIABLE};

use crate::config::{self, entries, value_of};
use crate::sys::{self, syscall};

pub type Strings = *const *const c_char;

const PRELOAD: &str = "LD_PRELOAD";
/// Words of stack for the new environment. A mapping made by a `vfork` child would stay in the
/// parent, so one is made only for an environment larger than this.
const STACK_WORDS: usize = 512;
const LASTING_WORDS: usize = 1 << 15;

/// Calls `launch` with `given`, or with a copy that has the agent's variables.
///
/// # Safety
/// `given` is null or a valid environment.
pub unsafe fn with_agent<R>(given: Strings, launch: impl FnOnce(Strings) -> R) -> R {
    // SAFETY: the caller's promise.
    unsafe { with_agent_in(Place::Stack, given, launch) }
}

/// Where a copy is made.
#[derive(PartialEq)]
pub enum Place {
    Stack,
    /// For one that other threads get to see, and may use for longer.
    Lasting,
}

/// # Safety
/// As for [`with_agent`].
pub unsafe fn with_agent_in<R>(
    place: Place,
    given: Strings,
    launch: impl FnOnce(Strings) -> R,
) -> R {
    let config = config::get();
    // SAFETY: the caller's promise.
    let all = || unsafe { entries(given) };
    let value = |name| all().find_map(|entry| value_of(entry, name));
    let preload = value(PRELOAD).unwrap_or_default();
    let is_preloaded =
        preload.split(|byte| b": ".contains(byte)).any(|it| it == config.agent_path());
    // Another value means that this is a recorder, which has chosen its own child's environment.
    let is_ours = |value| value_of(config.recorder_entry(), RECORDER_VARIABLE) == Some(value);
    // Kokkos refuses to start if its two variables differ, so it is left to the program.
    let ([cuda, nvtx, _], [cuda_entry, nvtx_entry, _]) =
        (INJECTION_VARIABLES, config.injection_entries());
    let missing =
        [(RECORDER_VARIABLE, config.recorder_entry()), (cuda, cuda_entry), (nvtx, nvtx_entry)]
            .map(|(name, entry)| value(name).is_none().then_some(entry.as_ptr().cast::<c_char>()));
    let is_whole = is_preloaded && missing.iter().all(Option::is_none);
    if !config.is_launched() || is_whole || !value(RECORDER_VARIABLE).is_none_or(is_ours) {
        return launch(given);
    }

    let separator: &[u8] = if preload.is_empty() { b"" } else { b":" };
    let new_preload = [PRELOAD.as_bytes(), b"=", preload, separator, config.agent_path(), b"\0"];
    let pointers = all().count() + missing.len() + 2;
    let words = pointers + new_preload.iter().map(|part| part.len()).sum::<usize>().div_ceil(8);
    with_scratch(place, words, |scratch| {
        let Some((list, text)) = scratch.and_then(|it| it.split_at_mut_checked(pointers)) else {
            return launch(given);
        };
        let text = text.as_mut_ptr().cast::<u8>();
        for (offset, byte) in new_preload.into_iter().flatten().enumerate() {
            // SAFETY: `words` leaves room for all of these bytes.
            unsafe { text.add(offset).write(*byte) };
        }
        let kept = all().filter(|entry| is_preloaded || value_of(entry, PRELOAD).is_none());
        let added =
            [(!is_preloaded).then_some(text.cast_const().cast())].into_iter().chain(missing);
        let strings =
            kept.map(|entry| entry.as_ptr().cast()).chain(added.flatten()).chain([null()]);
        list.iter_mut().zip(strings).for_each(|(slot, string)| *slot = string);
        launch(list.as_ptr())
    })
}

/// Lends `work` at least `words` pointers, if they can be had.
#[inline(never)]
fn with_scratch<R>(
    place: Place,
    words: usize,
    work: impl FnOnce(Option<&mut [*const c_char]>) -> R,
) -> R {
    static mut LASTING: [*const c_char; LASTING_WORDS] = [null(); LASTING_WORDS];
    if place == Place::Lasting {
        // SAFETY: threads that fill it at once write the same, unless they also race on `environ`.
        let all =
            unsafe { core::slice::from_raw_parts_mut((&raw mut LASTING).cast(), LASTING_WORDS) };
        return work(all.get_mut(..words));
    } else if words <= STACK_WORDS {
        return work(Some(&mut [null(); STACK_WORDS]));
    }
    let Ok(address) = sys::map_private(0, words * 8) else { return work(None) };
    // SAFETY: the mapping is new, zeroed, of this size, and unused once `work` returns.
    unsafe {
        let result = work(Some(core::slice::from_raw_parts_mut(address as *mut _, words)));
        let _ = syscall!(SYS_munmap, address, words * 8);
        result
    }
}

//! What stands between the program's own profiler and CUPTI.
//!
//! CUPTI's unversioned functions serve one tool. Before such a call goes through, Kymo's
//! [`session`] ends, and CUPTI is put back as that tool left it.

use core::ffi::c_void;
use core::sync::atomic::Ordering::Relaxed;

use super::borrowed_callbacks::{self, Receiver};
use super::copies::{self, MAX_COPIES};
use super::functions::{Arguments, Function};
use super::library::{self, Callback, Forward, Lend};
use super::mode::{self, Mode};
use super::other_tools::{self, HOLDINGS};
use super::{buffers, callbacks, session};

const NOT_INITIALIZED: u32 = 15;

type AnyFunction = unsafe extern "C" fn(usize, usize, usize, usize) -> u32;

/// The way of holding CUPTI that suits the function's generation, if it belongs to one.
fn generation(function: Function, has_v2: bool) -> Option<Mode> {
    match function {
        Function::Unsubscribe | Function::Finalize | Function::Flush => None,
        Function::EnableCallback | Function::EnableDomain | Function::EnableAllDomains => None,
        // CUPTI had this function before it had the other `_v2` ones.
        Function::SubscribeV2 if !has_v2 => Some(Mode::Alone),
        Function::SubscribeV2 | Function::RegisterBuffersV2 | Function::SetAttributeV2 => {
            Some(Mode::Shared)
        }
        _ => Some(Mode::Alone),
    }
}

/// The hook of each [`Function`], in the order of its variants.
fn hooks_of<const COPY: usize>() -> [AnyFunction; Function::ALL.len()] {
    macro_rules! entries {
        ($($function:literal)*) => { [$(entry::<COPY, $function>),*] };
    }
    entries!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21)
}

/// The address of the hook for a function of the copy with this number.
pub fn hook(copy: usize, function: Function) -> usize {
    const _: () = assert!(MAX_COPIES == 4);
    let hooks = match copy {
        0 => hooks_of::<0>(),
        1 => hooks_of::<1>(),
        2 => hooks_of::<2>(),
        _ => hooks_of::<3>(),
    };
    hooks
        .get(function as usize)
        .map_or(0, |hook| *hook as usize)
}

unsafe extern "C" fn entry<const COPY: usize, const FUNCTION: usize>(
    first: usize,
    second: usize,
    third: usize,
    fourth: usize,
) -> u32 {
    let wrappers = Wrappers {
        on_event: on_event::<COPY>,
        lend: lend::<COPY>,
        take_back: take_back::<COPY>,
    };
    let Some(&function) = Function::ALL.get(FUNCTION) else {
        return NOT_INITIALIZED;
    };
    // SAFETY: the tool has passed the arguments of that function.
    unsafe { on_call(COPY, function, [first, second, third, fourth], wrappers) }
}

/// What CUPTI gets in place of a tool's callbacks.
#[derive(Clone, Copy)]
struct Wrappers {
    on_event: Callback,
    lend: Lend,
    take_back: Forward,
}

/// # Safety
/// The arguments are those of `function`.
unsafe fn call(copy: usize, function: Function, [first, second, third, fourth]: Arguments) -> u32 {
    // SAFETY: the address is zero or that function's, which ignores the registers it does not need.
    unsafe {
        let real = copies::real(copy, function);
        let real = core::mem::transmute::<usize, Option<AnyFunction>>(real);
        real.map_or(NOT_INITIALIZED, |real| real(first, second, third, fourth))
    }
}

/// # Safety
/// The arguments are those of `function`.
#[inline(never)]
unsafe fn on_call(
    copy: usize,
    function: Function,
    mut arguments: Arguments,
    wrappers: Wrappers,
) -> u32 {
    let Some(held) = HOLDINGS.get(copy) else {
        return NOT_INITIALIZED;
    };
    let own = library::loaded();
    let is_own_copy = own.is_some_and(|cupti| cupti.copy == Some(copy));
    let [first, second, _, fourth] = arguments;
    // SAFETY: the caller's promise. What is restored has been accepted by CUPTI before.
    unsafe {
        if function == Function::GetTimestamp {
            if !is_own_copy || first == 0 || mode::mode() != Some(Mode::Alone) {
                return call(copy, function, arguments);
            }
            (first as *mut u64).write(other_tools::time());
            return 0;
        }
        other_tools::begin_call();
        let generation = generation(function, own.is_some_and(|cupti| cupti.v2.is_some()));
        // Some attributes, such as a clock, can be set only while no subscriber has records
        // enabled.
        let can_stay = is_own_copy
            && mode::mode() == Some(Mode::Shared)
            && (function == Function::RegisterBuffersV2
                || generation.is_none() && function != Function::Finalize);
        if !(can_stay || is_own_copy && function == Function::Flush) {
            // Two copies cannot both be attached to the driver, and generations cannot be mixed.
            session::hand_over(|last_mode| {
                !is_own_copy || generation.is_some_and(|mode| mode != last_mode)
            });
        }
        let buffer_callbacks = [wrappers.lend as usize, wrappers.take_back as usize, 0, 0];
        if generation == Some(Mode::Alone) && held.is_displaced.swap(false, Relaxed) {
            if held.lend.load(Relaxed) != 0 {
                call(copy, Function::RegisterBuffers, buffer_callbacks);
            }
            if let clock @ 1.. = held.clock.load(Relaxed) {
                call(copy, Function::RegisterClock, [clock, 0, 0, 0]);
            }
            if let id_type @ 1.. = held.thread_id_type.load(Relaxed) {
                call(copy, Function::SetThreadIdType, [id_type as usize, 0, 0, 0]);
            }
        }
        if function == Function::RegisterBuffers && first != 0 && second != 0 {
            held.lend.store(first, Relaxed);
            held.take_back.store(second, Relaxed);
            arguments = buffer_callbacks;
        }
        // A second subscriber is refused, and must not replace the first one's callback.
        if matches!(function, Function::Subscribe | Function::SubscribeV2)
            && second != 0
            && held.subscribers.load(Relaxed) == 0
            && !other_tools::allows_others(function, fourth)
        {
            held.on_event.store(second, Relaxed);
            arguments[1] = wrappers.on_event as usize;
        }
        let status = call(copy, function, arguments);
        if status == 0 {
            held.note(function, arguments);
        }
        if is_own_copy && mode::mode().is_none() {
            session::announce(other_tools::state_while_away());
        }
        other_tools::end_call();
        status
    }
}

unsafe extern "C" fn on_event<const COPY: usize>(
    own_data: usize,
    domain: u32,
    id: u32,
    data: *const c_void,
) {
    let Some(held) = HOLDINGS.get(COPY) else {
        return;
    };
    let receiver = borrowed_callbacks::receiver(domain, id);
    // SAFETY: this wrapper is subscribed only after the tool's callback, of this type, is stored.
    // Kymo gets only the events that it has enabled.
    unsafe {
        if receiver != Receiver::Tool {
            callbacks::on_event(0, domain, id, data);
        }
        if receiver != Receiver::Kymo {
            core::mem::transmute::<usize, Callback>(held.on_event.load(Relaxed))(
                own_data, domain, id, data,
            );
        }
    }
}

unsafe extern "C" fn lend<const COPY: usize>(
    buffer: *mut *mut u8,
    bytes: *mut usize,
    max_records: *mut usize,
) {
    let Some(held) = HOLDINGS.get(COPY) else {
        return;
    };
    // SAFETY: this wrapper is registered only after the tool's callback, of this type, is stored.
    // CUPTI passes valid pointers.
    unsafe {
        core::mem::transmute::<usize, Lend>(held.lend.load(Relaxed))(buffer, bytes, max_records);
        if !buffer.read().is_null() {
            held.buffers_out.fetch_add(1, Relaxed);
        }
    }
}

unsafe extern "C" fn take_back<const COPY: usize>(
    context: *mut c_void,
    stream: u32,
    buffer: *mut u8,
    bytes: usize,
    valid_bytes: usize,
) {
    // SAFETY: CUPTI returns a buffer that Kymo or the tool has lent it.
    unsafe {
        if buffers::is_lent(buffer) {
            buffers::forward(context, stream, buffer, bytes, valid_bytes);
        } else {
            buffers::return_to_tool(COPY, context, stream, buffer, bytes, valid_bytes);
        }
    }
}

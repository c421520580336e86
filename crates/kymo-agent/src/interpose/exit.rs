//! Notes when and how the process exits. Only its parent could otherwise tell.
//!
//! By then the program may have forbidden itself system calls or `rdtsc` without libc, so that the
//! agent has not heard of it. Under the defaults, noting the exit therefore takes neither.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::{Relaxed, Release};

use kymo_abi::shared::UNTIMED_EXIT;

use crate::core::arch::{observe_then_forward, weak_symbol};
use crate::core::{config, idle, link, process};
use crate::loader::next::Next;
use crate::source::Ending;
use crate::sources;

static EXIT: Next = Next::new(c"_exit");

pub fn prepare() {
    type OnExit = extern "C" fn(extern "C" fn(c_int, *mut c_void), *mut c_void) -> c_int;
    // `_exit` may be called where the loader must not be, so the real function is looked up now.
    EXIT.address();
    let on_exit = weak_symbol!("on_exit");
    // SAFETY: that is the type of glibc's `on_exit`, and a null address is `None`.
    if let Some(on_exit) = unsafe { core::mem::transmute::<usize, Option<OnExit>>(on_exit) } {
        // Registered first, so it runs last.
        on_exit(after_exit_handlers, core::ptr::null_mut());
    }
}

extern "C" fn after_exit_handlers(code: c_int, _: *mut c_void) {
    note_exit(code, Ending::Normal);
}

fn note_exit(code: c_int, ending: Ending) {
    for source in sources::ALL {
        source.process_ending(ending);
    }
    // A program that has forbidden itself the CPU's clock is no longer recorded.
    if kymo_abi::are_ticks_frozen() {
        return;
    }
    let code = code as u32 & 0xff;
    let ticks = if config::settings().untimed_exit {
        UNTIMED_EXIT
    } else {
        kymo_abi::ticks()
    };
    let owns_memory = process::surely_owns_memory();
    let header = link::header()
        .filter(|_| owns_memory)
        .or_else(|| Some(process::joined()?.header()));
    match header {
        Some(header) => {
            header.exit_code.store(code, Relaxed);
            header.exit_ticks.store(ticks, Release);
        }
        None => idle::note_exit(code, ticks, owns_memory),
    }
}

extern "C" fn before_immediate_exit(code: c_int) -> usize {
    note_exit(code, Ending::Immediate);
    EXIT.address()
}

observe_then_forward!(_exit, before_immediate_exit);
observe_then_forward!(_Exit, before_immediate_exit);

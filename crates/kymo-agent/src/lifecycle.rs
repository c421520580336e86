//! The agent's start in a new process image, and what it does at a `fork` and at a thread's end.

use core::ffi::{c_char, c_int, c_void};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use crate::core::command::Command;
use crate::core::{config, idle, process, seccomp, sys, thread};
use crate::loader::next::{at_fork, environ};
use crate::loader::own_libc::Glibc;
use crate::tracing::patching;
use crate::{interpose, runtimes, sources};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, *mut *mut c_char, *mut *mut c_char) = construct;

/// Runs before every other constructor, libc's included, as the library is linked `initfirst`.
unsafe extern "C" fn construct(
    _: c_int,
    arguments: *mut *mut c_char,
    environment: *mut *mut c_char,
) {
    let mut arguments_on_stack = None;
    // SAFETY: constructors run one at a time. `environ` is unset only under glibc, which passes
    // the environment as the third argument and later stores that same pointer itself. No code of
    // the program's has run then, so both lists are still the ones that the kernel laid out.
    unsafe {
        if environ.is_null() {
            environ = environment;
            arguments_on_stack = Some(arguments.cast_const().cast());
        }
        start_once(arguments_on_stack);
    }
}

/// Only one library can be first, and before glibc 2.34 that is libpthread. The agent then starts
/// from the `_init` of the next one after libc.
///
/// # Safety
/// Only initialisers call it. If it gets arguments, they and `environ` are as the kernel made them.
pub unsafe fn start_once(arguments_on_stack: Option<*const *const c_char>) {
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    // SAFETY: initialisers run one at a time, and no module comes or goes meanwhile.
    unsafe {
        if HAS_STARTED.load(Relaxed) || environ.is_null() {
            return;
        }
        HAS_STARTED.store(true, Relaxed);
        let glibc = Glibc::find();
        if let Some(glibc) = &glibc {
            glibc.bind_imports();
        }
        start(arguments_on_stack, glibc.as_ref());
    }
}

/// This function must not be inlined, or the compiler could read the address of an import before
/// that is bound.
///
/// # Safety
/// As for [`start_once`], and it is called once.
#[inline(never)]
unsafe fn start(arguments_on_stack: Option<*const *const c_char>, glibc: Option<&Glibc>) {
    // SAFETY: the caller's promise.
    unsafe {
        let environment = environ.cast_const().cast();
        let command = arguments_on_stack.and_then(|list| Command::on_stack(list, environment));
        config::load(environment, command);
    }
    interpose::install(glibc);
    thread::watch_exits(on_thread_exit);
    at_fork(None, None, Some(after_fork));
    join_if_tracing();
    for source in sources::ALL {
        source.start();
    }
    runtimes::imports::wrap_all();
    // SAFETY: a launched program has started no thread yet, and any other is left alone.
    unsafe { interpose::go::prepare() };
    join_or_stay_idle();
}

/// Joins the recorder and has the selected functions patched, or else leaves the choice to
/// [`join_or_stay_idle`].
fn join_if_tracing() {
    let has_table = idle::open_table();
    if has_table && patching::skip_all() {
        process::defer_joining();
        return;
    }
    process::expect_records();
    thread::inside_agent(|thread| {
        let Ok((process, connection)) = process::join(false) else {
            return;
        };
        thread.announce();
        patching::offer_all(&connection, process, false);
    });
}

/// Joins or stays idle, now that the imports have shown whether the program can record.
fn join_or_stay_idle() {
    if process::is_deferred() {
        thread::inside_agent(|thread| {
            if !process::stay_idle_at_start() {
                thread.claim_ring();
            }
        });
    }
}

/// Runs in the child of libc's `fork`, so that children that record nothing are still known.
extern "C" fn after_fork() {
    seccomp::gate::forget_other_threads();
    // The program may have forbidden `rdtsc` without libc. The child has no reading to keep.
    if sys::is_rdtsc_forbidden() {
        thread::stop_without_clock(1);
    }
    thread::inside_agent(|thread| {
        // SAFETY: a forked child has one thread.
        unsafe { process::forget_parent() };
        if !process::stay_idle_after_fork() {
            thread.claim_ring();
        }
    });
    for source in sources::ALL {
        source.after_fork();
    }
}

extern "C" fn on_thread_exit(_: *mut c_void) {
    // The thread may have forbidden `rdtsc` without libc. Its ring is then reused as that of a thread
    // which has ended without its destructors.
    if !kymo_abi::are_ticks_frozen() && sys::is_rdtsc_forbidden() {
        return;
    }
    for source in sources::ALL {
        source.thread_ending();
    }
    thread::end();
}

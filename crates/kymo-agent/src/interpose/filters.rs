//! Hears of the seccomp filters, the tracer and the ban on `rdtsc` that the program sets,
//! through `prctl` or `syscall`.
//!
//! These hooks never call `dlsym`. Before glibc 2.34 it allocates, and an allocator such as
//! jemalloc calls `syscall` as it starts, with its lock held. Until [`prepare`] has found the next
//! definitions, the hooks make the system call themselves.

use core::ffi::{c_int, c_long, c_ulong};

use crate::core::arch::{direct_syscall, divert_seccomp};
use crate::core::{process, seccomp, thread};
use crate::loader::next::Next;

static PRCTL: Next = Next::new(c"prctl");
static SYSCALL: Next = Next::new(c"syscall");

/// Looks up the next definitions, which the hooks must not do.
pub fn prepare() {
    PRCTL.address();
    SYSCALL.address();
}

/// Runs `forward`, and notes the filter or the tracer that `number` and `arguments` ask for.
///
/// # Safety
/// `forward` makes that system call, and returns its result as libc does.
unsafe fn observe(
    number: c_long,
    arguments: [usize; 3],
    forward: impl FnOnce() -> c_long,
) -> c_long {
    let [request, detail, program] = arguments;
    if number == libc::SYS_prctl && request as c_int == libc::PR_SET_PTRACER {
        process::keep_programs_tracer();
    }
    if number == libc::SYS_prctl
        && request as c_int == libc::PR_SET_TSC
        && detail as c_int == libc::PR_TSC_SIGSEGV
    {
        return forward_clock_ban(forward);
    }
    let program = program as *const libc::sock_fprog;
    let is_by_prctl = number == libc::SYS_prctl && request as c_int == libc::PR_SET_SECCOMP;
    let is_by_seccomp = number == libc::SYS_seccomp;
    let filter = match (request as u32, detail as u32) {
        (_, libc::SECCOMP_MODE_STRICT) if is_by_prctl => None,
        (_, libc::SECCOMP_MODE_FILTER) if is_by_prctl => Some(program),
        (libc::SECCOMP_SET_MODE_STRICT, _) if is_by_seccomp => None,
        (libc::SECCOMP_SET_MODE_FILTER, _) if is_by_seccomp => Some(program),
        _ => return forward(),
    };
    let mut result = -1;
    let set = || {
        result = if filter.is_some() {
            forward()
        } else {
            forward_clock_ban(forward)
        };
        result >= 0
    };
    let is_for_all_threads =
        is_by_seccomp && detail as c_ulong & libc::SECCOMP_FILTER_FLAG_TSYNC != 0;
    // libseccomp tries its flags with a null filter, which changes nothing.
    let _others_kept_out =
        (is_for_all_threads && !program.is_null()).then(seccomp::watch::keep_other_threads_out);
    // SAFETY: the kernel has read the filter if the call succeeds.
    unsafe { seccomp::watch::watch(filter, set) };
    result
}

/// Runs `forward`, whose success makes `rdtsc` fault in this thread. Strict seccomp mode does that
/// too.
fn forward_clock_ban(forward: impl FnOnce() -> c_long) -> c_long {
    let last_ticks = kymo_abi::ticks();
    let result = forward();
    if result == 0 {
        thread::stop_without_clock(last_ticks);
    }
    result
}

/// On x86-64 the variable arguments come where fixed ones would.
#[unsafe(no_mangle)]
unsafe extern "C" fn prctl(request: c_int, a: usize, b: usize, c: usize, d: usize) -> c_int {
    // SAFETY: the next definition has this type, and gets the caller's arguments.
    unsafe {
        let forward = || match PRCTL.get_if_known::<unsafe extern "C" fn(c_int, ...) -> c_int>() {
            Some(next) => next(request, a, b, c, d).into(),
            None => direct_syscall(libc::SYS_prctl, request as usize, a, b, c, d, 0),
        };
        observe(libc::SYS_prctl, [request as usize, a, b], forward) as c_int
    }
}

/// What `syscall` becomes for `seccomp` and `prctl`, which take at most five arguments.
unsafe extern "C" fn observed_syscall(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
) -> c_long {
    // SAFETY: the next definition has this type, and gets the caller's arguments.
    unsafe {
        let forward = || match SYSCALL.get_if_known::<unsafe extern "C" fn(c_long, ...) -> c_long>()
        {
            Some(next) => next(number, a, b, c, d, e),
            None => direct_syscall(number, a, b, c, d, e, 0),
        };
        observe(number, [a, b, c], forward)
    }
}

divert_seccomp!(syscall, observed_syscall, SYSCALL);

//! Keeps copies of the seccomp filters that the profiled program sets. The *agent*, which is Kymo's
//! library inside that program, runs them on its own system calls first, and skips those for which
//! a filter would kill or signal the program.

use core::ffi::{c_int, c_long};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicPtr};

use kymo_abi::seccomp::{Instruction, SystemCall, is_harmless};

use super::gate;

/// A system call with its first arguments. The others are zero.
pub type Call = (c_long, [usize; 3]);

const NO_FILE: usize = usize::MAX;

/// The system calls that the agent needs to connect to the recorder and to record. These arguments
/// are typical, and make no lasting change.
pub const RECORDING_CALLS: [Call; 20] = [
    (
        libc::SYS_socket,
        [
            libc::AF_UNIX as _,
            (libc::SOCK_STREAM | libc::SOCK_CLOEXEC) as _,
            0,
        ],
    ),
    (
        libc::SYS_setsockopt,
        [NO_FILE, libc::SOL_SOCKET as _, libc::SO_RCVTIMEO as _],
    ),
    (
        libc::SYS_getsockopt,
        [NO_FILE, libc::SOL_SOCKET as _, libc::SO_PEERCRED as _],
    ),
    (libc::SYS_connect, [NO_FILE, 0, 0]),
    (libc::SYS_sendmsg, [NO_FILE, 0, 0]),
    (libc::SYS_recvmsg, [NO_FILE, 0, 0]),
    (libc::SYS_memfd_create, [0; 3]),
    (libc::SYS_ftruncate, [NO_FILE, 0, 0]),
    (libc::SYS_fcntl, [NO_FILE, libc::F_ADD_SEALS as _, 0]),
    (libc::SYS_geteuid, [0; 3]),
    (libc::SYS_gettid, [0; 3]),
    (libc::SYS_getrlimit, [0; 3]),
    (libc::SYS_mremap, [0; 3]),
    (libc::SYS_munlock, [0; 3]),
    (libc::SYS_tgkill, [0; 3]),
    (libc::SYS_futex, [0, libc::FUTEX_WAIT as _, 0]),
    (libc::SYS_nanosleep, [0; 3]),
    (libc::SYS_rt_sigpending, [0; 3]),
    (libc::SYS_rt_sigaction, [0; 3]),
    (libc::SYS_clock_gettime, [0; 3]),
];

/// What the agent needs at its start and at an `exec`, beyond what the loader does.
const STARTING_CALLS: [Call; 20] = [
    (libc::SYS_getpid, [0; 3]),
    (libc::SYS_getppid, [0; 3]),
    (libc::SYS_getcwd, [0; 3]),
    (libc::SYS_readlink, [0; 3]),
    (libc::SYS_access, [0, libc::R_OK as _, 0]),
    (
        libc::SYS_openat,
        [
            libc::AT_FDCWD as _,
            0,
            (libc::O_RDWR | libc::O_CLOEXEC) as _,
        ],
    ),
    (libc::SYS_poll, [0; 3]),
    (libc::SYS_pselect6, [0; 3]),
    (libc::SYS_statx, [0; 3]),
    (libc::SYS_pread64, [0; 3]),
    (libc::SYS_madvise, [0, 0, libc::MADV_DONTDUMP as _]),
    (libc::SYS_madvise, [0, 0, libc::MADV_WIPEONFORK as _]),
    (libc::SYS_rt_sigprocmask, [libc::SIG_SETMASK as _, 0, 0]),
    (
        libc::SYS_kill,
        [0, kymo_abi::shared::DOORBELL_SIGNAL as _, 0],
    ),
    (libc::SYS_prctl, [libc::PR_GET_NAME as _, 0, 0]),
    (libc::SYS_prctl, [libc::PR_GET_TSC as _, 0, 0]),
    (libc::SYS_prctl, [libc::PR_GET_SECCOMP as _, 0, 0]),
    (libc::SYS_prctl, [libc::PR_SET_PTRACER as _, 0, 0]),
    (libc::SYS_clone, [0; 3]),
    (libc::SYS_wait4, [0, 0, libc::__WALL as _]),
];

/// The copy of one filter. It is never changed or unmapped once it is in the list.
#[repr(C)]
pub struct Filter {
    earlier: *const Filter,
    length: usize,
    instructions: [Instruction; libc::BPF_MAXINSNS as usize],
}

/// The latest filter. One that any thread has set is taken to hold for all.
static LATEST: AtomicPtr<Filter> = AtomicPtr::new(null_mut());
/// Set in strict mode, and where a filter could not be copied.
static FORBIDS_ALL: AtomicBool = AtomicBool::new(false);
static HAS_ANY: AtomicBool = AtomicBool::new(false);

pub fn filters() -> impl Iterator<Item = &'static Filter> {
    // SAFETY: the list holds only filters that are complete and stay mapped.
    let latest = unsafe { LATEST.load(Acquire).as_ref() };
    // SAFETY: the same holds for each earlier one.
    core::iter::successors(latest, |filter| unsafe { filter.earlier.as_ref() })
}

/// Whether a filter that the program has set would punish this call.
#[inline(always)]
pub fn forbids(number: c_long, arguments: &[usize]) -> bool {
    HAS_ANY.load(Relaxed) && any_forbids(number, arguments)
}

#[cold]
#[inline(never)]
fn any_forbids(number: c_long, arguments: &[usize]) -> bool {
    // This waits for a filter that another thread is setting.
    let _pass = gate::Pass::take();
    let instruction_pointer = any_forbids as *const () as u64;
    let mut call = SystemCall {
        number: number as u32,
        instruction_pointer,
        arguments: [0; 6],
    };
    for (target, argument) in call.arguments.iter_mut().zip(arguments) {
        *target = *argument as u64;
    }
    let allows = |filter: &Filter| {
        is_harmless(
            filter.instructions.get(..filter.length).unwrap_or_default(),
            &call,
        )
    };
    FORBIDS_ALL.load(Relaxed) || !filters().all(allows)
}

/// Whether the known filters forbid anything that the agent does.
pub fn hinders_agent() -> bool {
    let mut calls = STARTING_CALLS.iter().chain(&RECORDING_CALLS);
    HAS_ANY.load(Relaxed) && calls.any(|(number, arguments)| any_forbids(*number, arguments))
}

/// # Safety
/// `program` is valid, and `copy` is a zeroed mapping that nobody else uses.
pub unsafe fn add(program: &libc::sock_fprog, copy: *mut Filter) {
    // SAFETY: the caller's promise. The copy is written only before it is published.
    unsafe {
        let length = usize::from(program.len).min(libc::BPF_MAXINSNS as usize);
        let instructions = (&raw mut (*copy).instructions).cast::<Instruction>();
        instructions.copy_from_nonoverlapping(program.filter.cast(), length);
        (*copy).length = length;
        let _ = LATEST.fetch_update(AcqRel, Acquire, |earlier| {
            (*copy).earlier = earlier;
            Some(copy)
        });
    }
}

/// The error of a call that the agent has refrained from.
pub const REFUSED: c_int = libc::EPERM;

/// Makes each later system call of the agent's ask the filters first, and wait at the gate.
pub fn expect_any() {
    HAS_ANY.store(true, Relaxed);
}

/// Notes strict mode, or a filter that could not be copied.
pub fn forbid_all() {
    FORBIDS_ALL.store(true, Relaxed);
}

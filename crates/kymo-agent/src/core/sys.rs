//! System calls made without libc, which may be traced, uninitialised, or in the middle of a call.

use core::ffi::{CStr, c_int, c_long};

use crate::core::text::Text;
use crate::core::{arch, seccomp};

/// A system call's result, or its error number.
pub type Result<T = usize> = core::result::Result<T, c_int>;

pub const PAGE: usize = 4096;
pub const PERF_CLOSE_ON_EXEC: usize = 8;

/// Makes a system call. Arguments are cast to `usize`, and missing ones are zero.
macro_rules! syscall {
    ($number:ident $(, $argument:expr)* $(,)?) => {
        $crate::core::sys::call(libc::$number, [$($argument as usize),*])
    };
}
pub(crate) use syscall;

/// Makes a system call, unless a seccomp filter would punish the program for it.
///
/// # Safety
/// The arguments must be valid for the system call.
#[inline(always)]
pub unsafe fn call<const N: usize>(number: c_long, arguments: [usize; N]) -> Result {
    if seccomp::filters::forbids(number, &arguments) {
        return Err(seccomp::filters::REFUSED);
    }
    // SAFETY: the caller's promise.
    unsafe { arch::syscall(number, arguments) }
}

pub fn pid() -> u32 {
    // SAFETY: takes no arguments.
    unsafe { syscall!(SYS_getpid) }.unwrap_or(0) as u32
}

pub fn parent_pid() -> u32 {
    // SAFETY: takes no arguments.
    unsafe { syscall!(SYS_getppid) }.unwrap_or(0) as u32
}

pub fn tid() -> u32 {
    // SAFETY: takes no arguments.
    unsafe { syscall!(SYS_gettid) }.unwrap_or(0) as u32
}

pub fn thread_is_gone(pid: u32, tid: u32) -> bool {
    // SAFETY: signal 0 only checks that the thread exists.
    unsafe { syscall!(SYS_tgkill, pid, tid, 0) == Err(libc::ESRCH) }
}

pub fn thread_name() -> [u8; 16] {
    let mut name = [0u8; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    let _ = unsafe { syscall!(SYS_prctl, libc::PR_GET_NAME, name.as_mut_ptr()) };
    name
}

/// Whether `rdtsc` would fault in this thread.
pub fn is_rdtsc_forbidden() -> bool {
    let mut mode: c_int = 0;
    // SAFETY: the kernel writes one integer.
    let _ = unsafe { syscall!(SYS_prctl, libc::PR_GET_TSC, &raw mut mode) };
    mode == libc::PR_TSC_SIGSEGV
}

/// In nanoseconds.
fn read_clock(clock: libc::clockid_t) -> i64 {
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the call only fills `now`.
    let _ = unsafe { syscall!(SYS_clock_gettime, clock, &raw mut now) };
    now.tv_sec * 1_000_000_000 + now.tv_nsec
}

pub fn now() -> u64 {
    read_clock(libc::CLOCK_MONOTONIC) as u64
}

/// Nanoseconds since 1970.
pub fn wall_time() -> u64 {
    read_clock(libc::CLOCK_REALTIME) as u64
}

pub fn thread_cpu_time() -> i64 {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID)
}

/// Returns the id of a timer on this thread's CPU time, which sends it `signal`.
pub fn cpu_timer(signal: c_int) -> Result<c_int> {
    let mut id = 0;
    // SAFETY: a zeroed event is valid, and the kernel writes only the id.
    unsafe {
        let mut event: libc::sigevent = core::mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, signal);
        event.sigev_notify_thread_id = tid() as c_int;
        syscall!(
            SYS_timer_create,
            libc::CLOCK_THREAD_CPUTIME_ID,
            &raw const event,
            &raw mut id
        )?;
    }
    Ok(id)
}

/// Has it go off once.
pub fn set_timer(id: c_int, nanoseconds: i64) {
    let setting = [
        0,
        0,
        nanoseconds / 1_000_000_000,
        nanoseconds % 1_000_000_000,
    ];
    // SAFETY: the array is laid out as an `itimerspec`.
    let _ = unsafe { syscall!(SYS_timer_settime, id, 0, &raw const setting) };
}

pub fn sleep_micros(micros: i64) {
    let time = libc::timespec {
        tv_sec: micros / 1_000_000,
        tv_nsec: micros % 1_000_000 * 1000,
    };
    // SAFETY: `time` outlives the call.
    let _ = unsafe { syscall!(SYS_nanosleep, &raw const time) };
}

pub fn limit(resource: u32) -> u64 {
    let mut limit = libc::rlimit {
        rlim_cur: u64::MAX,
        rlim_max: u64::MAX,
    };
    // SAFETY: `limit` outlives the call.
    let _ = unsafe { syscall!(SYS_getrlimit, resource, &raw mut limit) };
    limit.rlim_cur
}

/// Maps zeroed private memory, near `hint` if that is free.
pub fn map_private(hint: usize, bytes: usize) -> Result {
    let (access, flags) = (
        libc::PROT_READ | libc::PROT_WRITE,
        libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
    );
    // SAFETY: without MAP_FIXED no existing mapping is replaced.
    unsafe { syscall!(SYS_mmap, hint, bytes, access, flags, -1isize) }
}

/// Reads the start of a file, and returns how much of `buffer` it filled.
pub fn read_file(path: &CStr, buffer: &mut [u8]) -> Result {
    Descriptor::open(path)?.read(buffer)
}

/// Visits each line of a file, cut to less than `N` bytes. A file that cannot be read has none.
pub fn for_each_line<const N: usize>(path: &CStr, mut visit: impl FnMut(&[u8])) {
    let Ok(file) = Descriptor::open(path) else {
        return;
    };
    let (mut buffer, mut line) = ([0; 256], Text::<N>::EMPTY);
    while let Ok(length @ 1..) = file.read(&mut buffer) {
        for byte in buffer.iter().take(length) {
            if *byte == b'\n' {
                visit(line.as_bytes());
                line = Text::EMPTY;
            } else {
                line.push(&[*byte]);
            }
        }
    }
}

/// Whether a file exists, and allows the `access` of `R_OK` and its kin.
pub fn can_access<const N: usize>(path: &Text<N>, access: c_int) -> bool {
    // SAFETY: `path` is terminated.
    unsafe { syscall!(SYS_faccessat, libc::AT_FDCWD, path.as_ptr(), access) }.is_ok()
}

/// Opens a file for reading and writing, and closes it again.
pub fn can_open_for_writing<const N: usize>(path: &Text<N>) -> bool {
    let flags = libc::O_RDWR | libc::O_CLOEXEC;
    // SAFETY: `path` is terminated.
    unsafe { syscall!(SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags) }
        .map(Descriptor)
        .is_ok()
}

/// Returns the target of a symbolic link, or as much of it as fits in `buffer`.
pub fn read_link<'a>(path: &CStr, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
    // SAFETY: `path` is terminated, and the kernel writes within `buffer`.
    let bytes = unsafe {
        syscall!(
            SYS_readlink,
            path.as_ptr(),
            buffer.as_mut_ptr(),
            buffer.len()
        )?
    };
    Ok(buffer.get(..bytes).unwrap_or_default())
}

/// Returns the absolute path of the working folder.
pub fn working_folder(buffer: &mut [u8]) -> Result<&[u8]> {
    // SAFETY: the kernel writes within `buffer`.
    let bytes_with_zero = unsafe { syscall!(SYS_getcwd, buffer.as_mut_ptr(), buffer.len())? };
    let path = buffer
        .get(..bytes_with_zero.saturating_sub(1))
        .unwrap_or_default();
    // A folder outside the process's root has no such path.
    if path.starts_with(b"/") {
        Ok(path)
    } else {
        Err(libc::ENOENT)
    }
}

/// A descriptor that is closed when dropped.
pub struct Descriptor(pub usize);

impl Descriptor {
    fn open(path: &CStr) -> Result<Self> {
        let flags = libc::O_RDONLY | libc::O_CLOEXEC;
        // SAFETY: `path` is terminated.
        unsafe { syscall!(SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags) }.map(Self)
    }

    fn read(&self, buffer: &mut [u8]) -> Result {
        // SAFETY: the kernel writes within `buffer`.
        unsafe { syscall!(SYS_read, self.0, buffer.as_mut_ptr(), buffer.len()) }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        let _ = unsafe { syscall!(SYS_close, self.0) };
    }
}

/// Blocks every signal on this thread until dropped.
pub struct SignalsBlocked {
    /// `None` if the signals could not be blocked, which leaves nothing to restore.
    earlier_mask: Option<u64>,
    _pass: seccomp::gate::Pass,
}

impl SignalsBlocked {
    pub fn new() -> Self {
        let _pass = seccomp::gate::Pass::take();
        Self {
            earlier_mask: set_signal_mask(u64::MAX).ok(),
            _pass,
        }
    }

    pub fn earlier_mask(&self) -> u64 {
        self.earlier_mask.unwrap_or(0)
    }
}

impl Drop for SignalsBlocked {
    fn drop(&mut self) {
        let Some(mask) = self.earlier_mask else {
            return;
        };
        // The seccomp check is left out. This thread has just made the same call, and a filter that
        // another thread has set since must not leave every signal blocked for good.
        let arguments = [libc::SIG_SETMASK as usize, &raw const mask as usize, 0, 8];
        // SAFETY: the set is the kernel's 8 bytes, and outlives the call.
        let _ = unsafe { arch::syscall(libc::SYS_rt_sigprocmask, arguments) };
    }
}

/// glibc's `setuid` and its like send every thread a signal, and wait until each has handled it.
pub fn allow_set_id_signal() {
    const SIGSETXID: u32 = 33;
    let _ = set_signal_mask(!(1 << (SIGSETXID - 1)));
}

/// Returns the earlier mask.
fn set_signal_mask(mask: u64) -> Result<u64> {
    let mut old = 0u64;
    // SAFETY: both sets are the kernel's 8 bytes, and outlive the call.
    unsafe {
        syscall!(
            SYS_rt_sigprocmask,
            libc::SIG_SETMASK,
            &raw const mask,
            &raw mut old,
            8
        )?
    };
    Ok(old)
}

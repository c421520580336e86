//! Records CUDA work through CUPTI. The driver calls in here when the program first uses it.

mod buffers;
mod library;

use core::ffi::{CStr, c_int, c_void};
use core::ptr::{null, null_mut};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use kymo_abi::cupti::{self, kind};
use kymo_abi::record::{Message, Notice};

use crate::sys::{self, SignalsBlocked, syscall};
use crate::{process, thread};
use library::Cupti;

const FLUSH_PERIOD: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 100_000_000 };
const EXIT_FLUSH_MILLIS: u32 = 10_000;
const FORCED_FLUSH: u32 = 1;
const SYSTEM_THREAD_IDS: u32 = 1;
/// More than the number of functions in either API.
const MAX_CALLBACK_ID: u32 = 2048;
/// The calls that start work. Tracing the others would double the cost.
const LAUNCH_PREFIXES: [&[u8]; 4] = [b"Launch", b"GraphLaunch", b"Memcpy", b"Memset"];

const WORK: [u32; 4] = [kind::CONCURRENT_KERNEL, kind::MEMCPY, kind::MEMCPY_PEER, kind::MEMSET];
const APIS: [u32; 2] = [kind::RUNTIME, kind::DRIVER];

/// The process that runs the flusher. A forked child has none.
static FLUSHER_PID: AtomicU32 = AtomicU32::new(0);
static STATE: AtomicU32 = AtomicU32::new(RUNNING);
const RUNNING: u32 = 0;
const EXITING: u32 = 1;
const FLUSHED: u32 = 2;

#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    if process::joined().is_some()
        && FLUSHER_PID.load(Relaxed) == 0
        && let Err((notice, number)) = start()
    {
        thread::notify(notice, number.into());
    }
    1
}

fn start() -> Result<(), (Notice, u32)> {
    let check = |status| if status == 0 { Ok(()) } else { Err((Notice::CuptiRefused, status)) };
    let cupti = library::load().ok_or((Notice::CuptiMissing, 0))?;
    let mut version = 0;
    // SAFETY: the functions have the types in CUPTI's headers, and the callbacks are static.
    unsafe {
        check((cupti.get_version)(&mut version))?;
        if !cupti::is_supported(version) {
            return Err((Notice::CuptiVersion, version));
        }
        thread::send(Message::CuptiStart, &[&version.to_le_bytes()]);
        check((cupti.register_clock)(clock))?;
        check((cupti.set_thread_id_type)(SYSTEM_THREAD_IDS))?;
        check((cupti.register_buffers)(buffers::lend, buffers::forward))?;
        check((cupti.enable)(kind::DEVICE))?;
    }
    for api in APIS {
        for (id, name) in launch_calls(cupti, api) {
            thread::send(Message::CuptiCallName, &[&api.to_le_bytes(), &id.to_le_bytes(), name]);
        }
    }
    let switched = switch(cupti, true);
    start_flusher(cupti).map_err(|error| (Notice::CuptiRefused, error))?;
    check(switched)
}

extern "C" fn clock() -> u64 {
    kymo_abi::ticks()
}

/// The ids and names of the calls of one API that start work. The recorder ignores all others.
fn launch_calls(cupti: &Cupti, api: u32) -> impl Iterator<Item = (u32, &[u8])> {
    let (domain, prefix): (u32, &[u8]) =
        if api == kind::DRIVER { (1, b"cu") } else { (2, b"cuda") };
    (1..MAX_CALLBACK_ID).filter_map(move |id| {
        let mut name = null();
        // SAFETY: on success CUPTI points `name` at a static string.
        let name = unsafe {
            ((cupti.get_call_name)(domain, id, &mut name) == 0 && !name.is_null()).then_some(())?;
            CStr::from_ptr(name).to_bytes()
        };
        let verb = name.strip_prefix(prefix)?;
        LAUNCH_PREFIXES.iter().any(|launch| verb.starts_with(launch)).then_some((id, name))
    })
}

/// Starts or stops the records of work and of calls. Returns the first status that is not zero.
fn switch(cupti: &Cupti, is_on: bool) -> u32 {
    let switch_kind = if is_on { cupti.enable } else { cupti.disable };
    let one_by_one = [cupti.enable_runtime_call, cupti.enable_driver_call];
    let mut failure = 0;
    // SAFETY: all of these take only numbers.
    unsafe {
        for (kind, switch_one) in
            WORK.map(|it| (it, None)).into_iter().chain(APIS.into_iter().zip(one_by_one))
        {
            match switch_one {
                Some(switch) => {
                    launch_calls(cupti, kind).for_each(|(id, _)| _ = switch(id, is_on.into()))
                }
                // Older versions can only switch a whole API.
                None if failure == 0 => failure = switch_kind(kind),
                None => {}
            }
        }
    }
    failure
}

fn start_flusher(cupti: &'static Cupti) -> Result<(), u32> {
    // The thread inherits this mask, so it never takes a signal meant for the program.
    let _signals = SignalsBlocked::new();
    let mut handle = 0;
    // SAFETY: `flush_periodically` gets a pointer to a static, and the exit handler is static.
    unsafe {
        let argument = core::ptr::from_ref(cupti).cast_mut().cast();
        match libc::pthread_create(&mut handle, null(), flush_periodically, argument) {
            0 => libc::pthread_detach(handle),
            error => return Err(error as u32),
        };
        FLUSHER_PID.store(sys::pid(), Relaxed);
        __cxa_atexit(at_exit, null_mut(), null_mut());
    }
    Ok(())
}

unsafe extern "C" {
    fn __cxa_atexit(
        run: extern "C" fn(*mut c_void),
        data: *mut c_void,
        owner: *mut c_void,
    ) -> c_int;
}

/// CUPTI's own periodic flush returns only full buffers, which a crash would lose.
extern "C" fn flush_periodically(cupti: *mut c_void) -> *mut c_void {
    // SAFETY: `cupti` is static, and the system calls get a static name and a local timeout.
    unsafe {
        let (cupti, period) = (&*cupti.cast::<Cupti>(), FLUSH_PERIOD);
        let _ = syscall!(SYS_prctl, libc::PR_SET_NAME, c"kymo-flush".as_ptr());
        let mut is_on = true;
        loop {
            let word = STATE.as_ptr();
            let _ = syscall!(SYS_futex, word, libc::FUTEX_WAIT, RUNNING, &raw const period);
            if STATE.load(Acquire) != RUNNING {
                break;
            }
            if process::joined().is_some_and(|it| it.is_resting() == is_on) {
                is_on = !is_on;
                match switch(cupti, is_on) {
                    0 => {}
                    status => thread::notify(Notice::CuptiRefused, status.into()),
                }
            }
            (cupti.flush)(0);
        }
        (cupti.flush)(FORCED_FLUSH);
    }
    STATE.store(FLUSHED, Release);
    null_mut()
}

extern "C" fn at_exit(_: *mut c_void) {
    flush_at_exit();
}

/// The flusher does the work, so that a lock that the exiting thread holds cannot hang the exit.
pub fn flush_at_exit() {
    if FLUSHER_PID.load(Relaxed) != sys::pid() {
        return;
    }
    let _ = STATE.compare_exchange(RUNNING, EXITING, Release, Relaxed);
    // SAFETY: the futex is a static.
    let _ = unsafe { syscall!(SYS_futex, STATE.as_ptr(), libc::FUTEX_WAKE, 1) };
    if !sys::wait_until(EXIT_FLUSH_MILLIS, || STATE.load(Acquire) == FLUSHED) {
        thread::notify(Notice::CuptiFlushTimeout, 0);
    }
}

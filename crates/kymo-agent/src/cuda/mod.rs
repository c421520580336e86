//! Records CUDA work through CUPTI. The driver calls in here when the program first uses it.

mod buffers;
mod callbacks;
mod calls;
mod library;
mod rivals;

use core::ffi::{c_int, c_void};
use core::ptr::{null, null_mut};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32};

use calls::APIS;
use kymo_abi::cupti::{self, kind};
use kymo_abi::record::{Message, Notice};
use library::Cupti;

use crate::sys::{self, SignalsBlocked, syscall};
use crate::{process, thread};

/// A buffer comes back once all its work is done, so a record waits for up to two periods.
const FLUSH_PERIOD: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 50_000_000 };
const EXIT_FLUSH_MILLIS: u32 = 10_000;
const FORCED_FLUSH: u32 = 1;
const DEFAULT_THREAD_IDS: u32 = 0;
const SYSTEM_THREAD_IDS: u32 = 1;
const WORK: [u32; 4] = [kind::CONCURRENT_KERNEL, kind::MEMCPY, kind::MEMCPY_PEER, kind::MEMSET];
/// These are needed between windows too, to know the devices and the memory in use.
const ALWAYS: [u32; 2] = [kind::DEVICE, kind::MEMORY];

/// The process that runs the flusher. A forked child has none.
static FLUSHER_PID: AtomicU32 = AtomicU32::new(0);
static STATE: AtomicU32 = AtomicU32::new(RUNNING);
const RUNNING: u32 = 0;
const EXITING: u32 = 1;
const FLUSHED: u32 = 2;
/// Whether the program uses CUPTI itself.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    if process::joined().is_some()
        && FLUSHER_PID.load(Relaxed) == 0
        && !IS_TAKEN.load(Relaxed)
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
        // It fails if another tool has come first, which is then left undisturbed.
        check(callbacks::subscribe(cupti))?;
        thread::send(Message::CuptiStart, &[&version.to_le_bytes()]);
        check((cupti.register_clock)(clock))?;
        check((cupti.set_thread_id_type)(SYSTEM_THREAD_IDS))?;
        check((cupti.register_buffers)(buffers::lend, buffers::forward))?;
        ALWAYS.into_iter().try_for_each(|kind| check((cupti.enable)(kind)))?;
    }
    for api in APIS {
        for (id, name) in api.recorded_calls(cupti) {
            thread::send(
                Message::CuptiCallName,
                &[&api.kind.to_le_bytes(), &id.to_le_bytes(), name],
            );
        }
    }
    let switched = switch_on(cupti, false);
    start_flusher(cupti).map_err(|error| (Notice::CuptiRefused, error))?;
    check(switched)
}

/// CUPTI keeps it for good, so a profiler that comes after us gets the default clock through it.
extern "C" fn clock() -> u64 {
    if STATE.load(Relaxed) != FLUSHED {
        return kymo_abi::ticks();
    }
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only fills `now`.
    unsafe { libc::clock_gettime(libc::CLOCK_REALTIME, &mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// Starts the records of work and of calls. Returns a status that is not zero, if there is one.
fn switch_on(cupti: &Cupti, was_off: bool) -> u32 {
    // SAFETY: all of these take only numbers.
    unsafe {
        let mut failure =
            WORK.into_iter().fold(0, |failure, kind| failure.max((cupti.enable)(kind)));
        for (api, switch_one) in
            APIS.into_iter().zip([cupti.enable_runtime_call, cupti.enable_driver_call])
        {
            match switch_one {
                Some(switch) if !was_off => {
                    api.recorded_calls(cupti).for_each(|(id, _)| _ = switch(id, 1))
                }
                // Single calls cannot be enabled a second time, nor at all in older versions.
                _ => {
                    failure = failure.max((cupti.enable)(api.kind));
                    let others = api.calls(cupti).filter(|(_, name)| !api.is_recorded(name));
                    others.for_each(|(id, _)| _ = switch_one.map(|switch| switch(id, 0)));
                }
            }
        }
        failure
    }
}

fn switch_off(cupti: &Cupti) {
    for kind in WORK.into_iter().chain(APIS.map(|api| api.kind)) {
        // SAFETY: it takes a number.
        unsafe { (cupti.disable)(kind) };
    }
}

/// Ends our use of CUPTI, and leaves it as it was found.
fn give_up() {
    if IS_TAKEN.swap(true, Relaxed) {
        return;
    }
    thread::notify(Notice::CuptiTaken, 0);
    flush_at_exit();
    if let Some(cupti) = library::loaded().filter(|_| FLUSHER_PID.load(Relaxed) == sys::pid()) {
        switch_off(cupti);
        // SAFETY: these take only numbers.
        unsafe {
            ALWAYS
                .into_iter()
                .chain([kind::UNIFIED_MEMORY])
                .for_each(|kind| _ = (cupti.disable)(kind));
            (cupti.flush)(FORCED_FLUSH);
            (cupti.set_thread_id_type)(DEFAULT_THREAD_IDS);
        }
        callbacks::unsubscribe(cupti);
    }
}

pub fn name_stream(stream: *mut c_void, name: &[u8]) {
    let (Some(cupti), mut id) = (library::loaded(), 0) else { return };
    // SAFETY: CUPTI checks the handle, and fills only `id`.
    if unsafe { (cupti.get_stream_id)(null_mut(), stream, 0, &mut id) } == 0 {
        thread::send(Message::CuptiStreamName, &[&u64::from(id).to_le_bytes(), name]);
    }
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
                if !is_on {
                    switch_off(cupti);
                } else if let status @ 1.. = switch_on(cupti, true) {
                    thread::notify(Notice::CuptiRefused, status.into());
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

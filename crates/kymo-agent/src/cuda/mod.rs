//! Records CUDA work through CUPTI. The driver calls in here when the program first uses it.

mod buffers;
mod callbacks;
mod calls;
mod hardware;
mod library;
mod rivals;

use core::ffi::{c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use calls::APIS;
use kymo_abi::cupti::{self, kind};
use kymo_abi::handshake::wish;
use kymo_abi::record::{Message, Notice};
use library::Cupti;

use crate::flusher::Flusher;
use crate::{config, process, sys, thread};

/// A record waits for up to two periods.
const FLUSH_MILLIS: i64 = 50;
const LINGER_MICROS: i64 = 200_000;
const FORCED_FLUSH: u32 = 1;
const DEFAULT_THREAD_IDS: u32 = 0;
const SYSTEM_THREAD_IDS: u32 = 1;
const WORK: [u32; 4] = [kind::CONCURRENT_KERNEL, kind::MEMCPY, kind::MEMCPY_PEER, kind::MEMSET];
/// These are needed between windows too, to know the devices and the memory in use.
const ALWAYS: [u32; 2] = [kind::DEVICE, kind::MEMORY];

pub static FLUSHER: Flusher = Flusher::new(flush_periodically);
/// Whether the program uses CUPTI itself.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    if process::joined_or_joining().is_some()
        && !FLUSHER.has_started()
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
        hardware::load();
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
    FLUSHER.start().map_err(|error| (Notice::NoFlusher, error))?;
    await_exit();
    check(switched)
}

/// The last flush then comes before the end of all that exists by now.
fn await_exit() {
    // SAFETY: the handler is static.
    unsafe { __cxa_atexit(at_exit, null_mut(), null_mut()) };
}

/// CUPTI keeps it for good, so a profiler that comes after us gets the default clock through it.
extern "C" fn clock() -> u64 {
    if !FLUSHER.has_ended() {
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
                    let others = api.calls(cupti).filter(|(_, name)| !api.verb(name).is_recorded());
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
    FLUSHER.end();
    if let Some(cupti) = library::loaded().filter(|_| FLUSHER.is_in_this_process()) {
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

/// # Safety
/// `stream` is a handle of CUDA's.
pub unsafe fn name_stream(stream: *mut c_void, name: &[u8]) {
    let (Some(cupti), mut id) = (library::loaded(), 0) else { return };
    // SAFETY: CUPTI checks the handle, and fills only `id`.
    if unsafe { (cupti.get_stream_id)(null_mut(), stream, 0, &mut id) } == 0 {
        thread::send(Message::CuptiStreamName, &[&u64::from(id).to_le_bytes(), name]);
    }
}

unsafe extern "C" {
    fn __cxa_atexit(
        run: extern "C" fn(*mut c_void),
        data: *mut c_void,
        owner: *mut c_void,
    ) -> c_int;
}

/// CUPTI's own periodic flush returns only full buffers, which a crash would lose.
fn flush_periodically() {
    let (Some(cupti), mut is_on) = (library::loaded(), true) else { return };
    while FLUSHER.rest(FLUSH_MILLIS) {
        if process::joined().is_some_and(|it| it.is_resting() == is_on) {
            is_on = !is_on;
            if !is_on {
                switch_off(cupti);
            } else if let status @ 1.. = switch_on(cupti, true) {
                thread::notify(Notice::CuptiRefused, status.into());
            }
        }
        // SAFETY: it takes a number.
        unsafe { (cupti.flush)(0) };
        buffers::forward_finished(cupti);
        hardware::flush();
    }
    hardware::finish();
    // SAFETY: it takes a number.
    unsafe { (cupti.flush)(FORCED_FLUSH) };
    if config::get().wants(wish::LINGER) {
        sys::sleep_micros(LINGER_MICROS);
    }
}

extern "C" fn at_exit(_: *mut c_void) {
    FLUSHER.end();
}

//! Records CUDA work through CUPTI. The driver calls in here when the program first uses it.

mod borrowed_callbacks;
mod buffers;
mod callbacks;
mod calls;
mod copies;
mod driver;
mod flushing;
mod functions;
mod hardware;
mod hooks;
pub mod interception;
mod library;
mod mode;
mod other_tools;
mod search;
mod session;
mod thread_ids;

use core::ffi::{c_int, c_void};
use core::ptr::null_mut;

use calls::APIS;
pub use driver::watch as watch_driver;
pub use flushing::FLUSHER;
use kymo_abi::gpu::cupti_messages::{CallId, CuptiCallName, CuptiStart, CuptiStreamName};
use kymo_abi::gpu::{GpuNotice, cupti};

use crate::core::{config, sys, thread};

/// A record waits for up to two periods.
const FLUSH_MILLIS: i64 = 50;
/// While another tool has CUPTI, the rounds are shorter, as work is lost until one finds it done.
const AWAY_MILLIS: i64 = 20;
const LINGER_MICROS: i64 = 200_000;

#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> c_int {
    driver::note_injection();
    if thread::joined_or_joining().is_some()
        && !FLUSHER.has_started()
        && let Err((notice, number)) = start()
    {
        thread::notify(notice, number.into());
    }
    1
}

fn start() -> Result<(), (GpuNotice, u32)> {
    let refused = |status| (GpuNotice::CuptiRefused, status);
    let cupti = search::find()
        .and_then(library::load)
        .ok_or((GpuNotice::CuptiMissing, 0))?;
    let mut version = 0;
    // SAFETY: the function has the type in CUPTI's header, and fills a local.
    library::check(unsafe { (cupti.get_version)(&mut version) }).map_err(refused)?;
    if !cupti::is_supported(version) {
        return Err((GpuNotice::CuptiVersion, version));
    }
    if !cupti::lets_go_of_driver(version) {
        interception::merge_copies_into(cupti.copy);
    }
    session::begin(cupti).map_err(refused)?;
    thread::send(&CuptiStart { version }, &[]);
    for api in APIS {
        for (id, name) in api.recorded_calls(cupti) {
            let call = CallId {
                kind: api.kind,
                callback_id: id,
            };
            thread::send(&CuptiCallName { call }, &[name]);
        }
    }
    if let Err(error) = FLUSHER.start(flush_periodically) {
        // Without that thread, CUPTI could not be handed over later.
        session::release(cupti);
        return Err((GpuNotice::NoFlusher, error));
    }
    flushing::await_exit();
    Ok(())
}

/// # Safety
/// `stream` is a handle of CUDA's.
pub unsafe fn name_stream(stream: *mut c_void, name: &[u8]) {
    // While another copy of libcupti is attached to the driver, Kymo's must not be woken.
    let Some(cupti) = library::loaded().filter(|_| mode::mode().is_some()) else {
        return;
    };
    let mut id = 0;
    // SAFETY: CUPTI checks the handle, and fills only `id`.
    if unsafe { (cupti.get_stream_id)(null_mut(), stream, 0, &mut id) } == 0 {
        thread::send(&CuptiStreamName { stream: id.into() }, &[name]);
    }
}

/// CUPTI's own periodic flush returns only full buffers, which a crash would lose.
fn flush_periodically() {
    let Some(cupti) = library::loaded() else {
        return;
    };
    let mut rounds = session::Rounds::new();
    while FLUSHER.rest(if mode::mode().is_some() {
        FLUSH_MILLIS
    } else {
        AWAY_MILLIS
    }) {
        rounds.next(cupti);
    }
    session::end(cupti);
    if config::settings().linger {
        sys::sleep_micros(LINGER_MICROS);
    }
}

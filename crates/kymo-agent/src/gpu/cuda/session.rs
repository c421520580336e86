//! Kymo's own use of CUPTI: taking it, handing it over to another tool, and taking it back.
//!
//! After the start, only the flushing thread makes these changes. A tool's thread asks for one,
//! and waits for a bounded time.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};

use kymo_abi::gpu::GpuNotice;
use kymo_abi::gpu::cupti::kind;
use kymo_abi::gpu::cupti_messages::{CuptiState, RecordingState};

use super::calls::APIS;
use super::flushing::{self, FLUSHER};
use super::library::{Cupti, check};
use super::mode::{FORCED_FLUSH, MODE, Mode, SYSTEM_THREAD_IDS, mode};
use super::{buffers, callbacks, hardware, other_tools};
use crate::core::{interrupts, process, thread};

const DEFAULT_THREAD_IDS: u32 = 0;
const HANDOVER_MILLIS: u32 = 10_000;
/// How long a handover waits for other threads to finish the records that they are writing.
const LAST_RECORDS_MILLIS: u32 = 50;
const WORK: [u32; 4] = [
    kind::CONCURRENT_KERNEL,
    kind::MEMCPY,
    kind::MEMCPY_PEER,
    kind::MEMSET,
];
/// These are needed between windows too, to know the devices and the memory in use.
const ALWAYS: [u32; 2] = [kind::DEVICE, kind::MEMORY];

/// The last [`Mode`] in which Kymo held CUPTI, or zero. Only `cuptiFinalize` undoes what that has
/// set up.
static LAST_MODE: AtomicU32 = AtomicU32::new(0);
static WANTS_HANDOVER: AtomicBool = AtomicBool::new(false);
static WANTS_RESET: AtomicBool = AtomicBool::new(false);
/// The [`RecordingState`] that the recorder knows.
static ANNOUNCED: AtomicU32 = AtomicU32::new(RecordingState::Recording as u32);
/// Whether single calls have been enabled, which CUPTI allows only once.
static HAS_CHOSEN_CALLS: AtomicBool = AtomicBool::new(false);

/// Tells the recorder what is recorded from now on, if that has changed.
pub fn announce(state: RecordingState) {
    announce_since(state, kymo_abi::ticks());
}

fn announce_since(state: RecordingState, ticks: u64) {
    if ANNOUNCED.swap(state as u32, Relaxed) != state as u32 {
        let message = CuptiState {
            ticks,
            state: state as u64,
            tid: thread::id().into(),
        };
        thread::send(&message, &[]);
    }
}

/// Has Kymo give CUPTI up, for the tool that is calling. CUPTI is also finalised if what remains of
/// Kymo's last mode would disturb that tool. It is otherwise spared that, which stalls all threads.
pub fn hand_over(would_disturb: impl Fn(Mode) -> bool) {
    let is_done = || {
        // The mode is read first, as `LAST_MODE` is set before it is cleared.
        let is_held = mode().is_some();
        let needs_reset =
            Mode::load(&LAST_MODE).is_some_and(&would_disturb) && !other_tools::has_subscriber();
        let is_in_the_way = is_held || needs_reset;
        // A forked child has no flushing thread, and cannot use its parent's CUDA either.
        let is_served =
            !FLUSHER.has_started() || FLUSHER.is_in_this_process() && !FLUSHER.has_ended();
        if is_in_the_way && is_served {
            WANTS_RESET.fetch_or(needs_reset, SeqCst);
            WANTS_HANDOVER.store(true, SeqCst);
            FLUSHER.wake();
        }
        !(is_in_the_way && is_served)
    };
    if !interrupts::wait_until(HANDOVER_MILLIS, is_done) {
        thread::notify(GpuNotice::FlushTimeout, 0);
    }
}

extern "C" fn ticks() -> u64 {
    kymo_abi::ticks()
}

/// Takes CUPTI as the driver starts, unless a tool of the program's has come first.
pub fn begin(cupti: &Cupti) -> Result<(), u32> {
    MODE.store(Mode::Alone as u32, SeqCst);
    if other_tools::finished_calls() != Some(0) {
        MODE.store(0, SeqCst);
        hardware::finish();
        announce(other_tools::state_while_away());
        return Ok(());
    }
    // This fails if a tool has come first whose calls cannot be seen. It is then left undisturbed.
    check(callbacks::subscribe(cupti, Mode::Alone)).inspect_err(|_| MODE.store(0, SeqCst))?;
    hardware::load();
    set_up(cupti, Mode::Alone).inspect_err(|_| {
        callbacks::unsubscribe(cupti);
        MODE.store(0, SeqCst);
    })?;
    for kind in ALWAYS {
        report(cupti.enable(kind));
    }
    report(switch_on(cupti));
    Ok(())
}

/// Takes CUPTI back after a tool is done, or joins one that allows it. `calls` is how many the
/// tools had made when they were found to leave room. Returns whether Kymo now holds CUPTI.
fn resume(cupti: &Cupti, mode: Mode, calls: u64) -> bool {
    // A tool counts its call before it looks at the mode, so one of the two sees the other.
    MODE.store(mode as u32, SeqCst);
    announce(RecordingState::Resuming);
    if other_tools::finished_calls() != Some(calls) || callbacks::subscribe(cupti, mode) != 0 {
        MODE.store(0, SeqCst);
        return false;
    }
    if let Err(status) = set_up(cupti, mode) {
        report(status);
        release(cupti);
        return false;
    }
    // What the other tool has dropped is not Kymo's loss.
    cupti.dropped_records();
    // The driver describes its devices only as it starts, which Kymo may have missed.
    report(cupti.enable_and_dump(kind::DEVICE));
    report(cupti.enable(kind::MEMORY));
    flushing::await_exit();
    true
}

fn set_up(cupti: &Cupti, mode: Mode) -> Result<(), u32> {
    LAST_MODE.store(mode as u32, SeqCst);
    if mode == Mode::Shared {
        return cupti.set_up_shared(SYSTEM_THREAD_IDS, buffers::lend, buffers::forward_v2);
    }
    other_tools::displace();
    // SAFETY: the functions have the types in CUPTI's headers, and the callbacks are static.
    unsafe {
        check((cupti.register_clock)(ticks))?;
        check((cupti.set_thread_id_type)(SYSTEM_THREAD_IDS))?;
        check((cupti.register_buffers)(buffers::lend, buffers::forward))
    }
}

/// Forwards the last records, and leaves CUPTI free for another tool.
pub fn release(cupti: &Cupti) {
    hardware::finish();
    callbacks::stop_watching_unified_memory(cupti);
    let paused_since = kymo_abi::ticks();
    switch_off(cupti);
    for kind in ALWAYS {
        cupti.disable(kind);
    }
    let is_alone = mode() == Some(Mode::Alone);
    // SAFETY: these take only numbers, and a static function.
    unsafe {
        // A flush is for all subscribers, and a forced one would cut another's records short.
        let may_force = is_alone || !other_tools::has_subscriber();
        (cupti.flush)(if may_force { FORCED_FLUSH } else { 0 });
        if is_alone {
            // A buffer that stayed with CUPTI could take records that are meant for the tool.
            interrupts::wait_until(LAST_RECORDS_MILLIS, || {
                buffers::are_all_back() || (cupti.flush)(FORCED_FLUSH) != 0
            });
            (cupti.set_thread_id_type)(DEFAULT_THREAD_IDS);
            // A clock cannot be unregistered. CUPTI relates the GPU's time to one only as it is
            // registered, so Kymo's could not simply change its answers.
            (cupti.register_clock)(other_tools::time);
        }
    }
    callbacks::unsubscribe(cupti);
    // This message follows the last records, which still have the old correlation ids.
    announce_since(RecordingState::Paused, paused_since);
    MODE.store(0, SeqCst);
}

fn report(status: u32) {
    if status != 0 {
        thread::notify(GpuNotice::CuptiRefused, status.into());
    }
}

/// Starts the records of work and of calls. Returns a status that is not zero, if there is one.
fn switch_on(cupti: &Cupti) -> u32 {
    let mut failure = 0;
    let is_first =
        !HAS_CHOSEN_CALLS.swap(true, Relaxed) && other_tools::finished_calls() == Some(0);
    for api in APIS {
        if is_first && cupti.can_switch_calls() {
            for (id, _) in api.recorded_calls(cupti) {
                cupti.switch_call(api.kind, id, true);
            }
        } else {
            failure = failure.max(cupti.enable(api.kind));
            for (id, name) in api.calls(cupti) {
                if !api.verb(name).is_recorded() {
                    cupti.switch_call(api.kind, id, false);
                }
            }
        }
    }
    // Work comes last, so that none is recorded without its call.
    for kind in WORK {
        failure = failure.max(cupti.enable(kind));
    }
    failure
}

fn switch_off(cupti: &Cupti) {
    for kind in WORK {
        cupti.disable(kind);
    }
    for api in APIS {
        cupti.disable(api.kind);
    }
}

/// What the flushing thread remembers from one round to the next.
pub struct Rounds {
    /// Whether work and calls are being recorded, and not only what is needed between windows.
    is_switched_on: bool,
    /// How many calls the tools had made at the last round.
    earlier_calls: Option<u64>,
    /// How many they had made when CUPTI last refused Kymo. Asking again would not help.
    refused_at: Option<u64>,
}

impl Rounds {
    pub fn new() -> Self {
        Self {
            is_switched_on: mode().is_some(),
            earlier_calls: None,
            refused_at: None,
        }
    }

    /// Serves a tool that is waiting, takes CUPTI back, or forwards records.
    pub fn next(&mut self, cupti: &Cupti) {
        if WANTS_HANDOVER.swap(false, SeqCst) {
            return self.give_way(cupti);
        }
        if mode().is_none() && !self.try_to_resume(cupti) {
            return;
        }
        if process::joined().is_some_and(|process| process.is_resting() == self.is_switched_on) {
            self.is_switched_on = !self.is_switched_on;
            if self.is_switched_on {
                report(switch_on(cupti))
            } else {
                switch_off(cupti)
            }
        }
        announce(RecordingState::Recording);
        // SAFETY: it takes a number.
        unsafe { (cupti.flush)(0) };
        buffers::forward_finished(cupti);
        hardware::flush();
    }

    fn give_way(&mut self, cupti: &Cupti) {
        if mode().is_some() {
            release(cupti);
        }
        if WANTS_RESET.swap(false, SeqCst)
            && let Some(last_mode) = Mode::load(&LAST_MODE)
        {
            callbacks::finalize(cupti, last_mode);
            other_tools::note_reset();
            LAST_MODE.store(0, SeqCst);
        }
        self.is_switched_on = false;
        self.earlier_calls = None;
    }

    /// A tool counts as done once it holds nothing, and has made no call for a whole round.
    fn try_to_resume(&mut self, cupti: &Cupti) -> bool {
        let calls = other_tools::finished_calls();
        let is_quiet = core::mem::replace(&mut self.earlier_calls, calls) == calls;
        let (Some(calls), Some(mode)) = (calls, other_tools::room_for_kymo()) else {
            return false;
        };
        if !is_quiet || self.refused_at == Some(calls) {
            return false;
        }
        let has_resumed = resume(cupti, mode, calls);
        self.refused_at = (!has_resumed).then_some(calls);
        has_resumed
    }
}

/// Forwards the last records as the process ends. A tool that holds CUPTI is left alone.
pub fn end(cupti: &Cupti) {
    if mode().is_some() {
        hardware::finish();
        // SAFETY: it takes a number.
        unsafe { (cupti.flush)(FORCED_FLUSH) };
    }
}

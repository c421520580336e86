//! Causal profiling, which predicts what making some code faster would gain. It samples each thread
//! by a signal, and pauses it while others run the selected code, so that this code is faster by
//! comparison.
//!
//! The threads share the state of the experiments with the recorder. It has the total of the pauses
//! that are due. Each thread *owes* the part of that total which it has not *settled* yet.

pub mod blocking;
mod clock;
pub mod points;
pub mod source;

use core::cell::Cell;
use core::ffi::{CStr, c_int, c_void};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicPtr, compiler_fence};

use clock::Clock;
use kymo_abi::causal::{CausalNotice, ExperimentState, SIGNAL};

use crate::core::arch::zeroed_thread_local;
use crate::core::sys::{self, Descriptor, syscall};
use crate::core::text::Text;
use crate::core::{config, thread};

/// A sample stands for the CPU time since the last, unless the signal was held up for longer than
/// this.
const MAX_SAMPLE_NS: u64 = 20_000_000;
/// So that a pause ends soon after its experiment does.
const MAX_SLEEP_NS: u64 = 5_000_000;

static EXPERIMENTS: AtomicPtr<ExperimentState> = AtomicPtr::new(core::ptr::null_mut());

/// One thread's part in the experiments. All zero is a thread that takes no part.
pub struct ThreadState {
    clock: Clock,
    /// The nanoseconds of pauses that the thread has taken, or has been spared.
    settled: Cell<u64>,
    pid: Cell<u32>,
    /// The thread's CPU time at its last sample.
    cpu_time: Cell<i64>,
    /// The instruction at the thread's last sample.
    address: Cell<u64>,
    /// Keeps the signal's handler out while the thread settles its account.
    is_busy: Cell<bool>,
    /// Whether it is in a call that may wait. Until that returns, it is not known what it owes.
    is_waiting: Cell<bool>,
}

zeroed_thread_local! {
    /// The calling thread's part in the experiments.
    unsafe fn own_state() -> ThreadState = "kymo_causal_thread";
}

/// The state that is shared with the recorder. `None` unless this is a causal run.
#[inline(always)]
pub fn experiments() -> Option<&'static ExperimentState> {
    // SAFETY: the mapping is never removed.
    unsafe { EXPERIMENTS.load(Relaxed).as_ref() }
}

pub fn install() {
    let Some(path) = config::settings()
        .causal_file
        .filter(|path| !path.is_empty())
    else {
        return;
    };
    let mut name = Text::<64>::EMPTY;
    name.push(path);
    // SAFETY: a text ends with a zero byte.
    let experiments = match map(unsafe { CStr::from_ptr(name.as_ptr()) }) {
        Ok(experiments) => experiments,
        Err(error) => return thread::notify(CausalNotice::NoExperiments, error as u64),
    };
    EXPERIMENTS.store(experiments, Relaxed);
    // SAFETY: a zeroed action is valid, and the handlers have the type that the flags say.
    unsafe {
        let (mut action, mut own): (libc::sigaction, libc::sigaction) = core::mem::zeroed();
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
        action.sa_sigaction = on_signal as *const () as usize;
        libc::sigaction(SIGNAL, &action, core::ptr::null_mut());
        // If a thread keeps the signal blocked until its queue is full, the kernel sends this one.
        if libc::sigaction(libc::SIGIO, core::ptr::null(), &mut own) == 0
            && own.sa_sigaction == libc::SIG_DFL
        {
            action.sa_sigaction = ignore as *const () as usize;
            libc::sigaction(libc::SIGIO, &action, core::ptr::null_mut());
        }
    }
    start_thread(self::experiments().map_or(0, |experiments| experiments.after_waking(0)));
}

extern "C" fn ignore(_: c_int) {}

fn map(path: &CStr) -> sys::Result<*mut ExperimentState> {
    // SAFETY: the path is terminated, and the file is sealed at that size.
    unsafe {
        let file = Descriptor(syscall!(
            SYS_openat,
            libc::AT_FDCWD,
            path.as_ptr(),
            libc::O_RDWR | libc::O_CLOEXEC
        )?);
        // The number may have gone to another process since the recorder ended.
        let seals = syscall!(SYS_fcntl, file.0, libc::F_GET_SEALS)? as c_int;
        if seals & libc::F_SEAL_SHRINK == 0
            || syscall!(SYS_lseek, file.0, 0, libc::SEEK_END)? != size_of::<ExperimentState>()
        {
            return Err(libc::ESTALE);
        }
        let access = libc::PROT_READ | libc::PROT_WRITE;
        syscall!(
            SYS_mmap,
            0,
            size_of::<ExperimentState>(),
            access,
            libc::MAP_SHARED,
            file.0
        )
        .map(|address| address as *mut ExperimentState)
    }
}

/// The pauses that the calling thread has taken, for a thread that it is about to create.
pub fn settled() -> u64 {
    own_state().settled.get()
}

/// Starts to sample a new thread, or the thread of a forked child, which inherits no clock.
pub fn start_thread(settled: u64) {
    let Some(experiments) = experiments() else {
        return;
    };
    thread::inside_agent(|thread| {
        let own = own_state();
        own.settled.set(settled);
        own.pid.set(sys::pid());
        own.cpu_time.set(sys::thread_cpu_time());
        // Announcing also arranges for `end_thread` to be called.
        if let Some((process, writer)) = thread.announce()
            && let Some(notice) = own.clock.start(experiments.wants_timers.load(Relaxed) == 0)
        {
            writer.notice(process, notice, 0);
        }
    });
    let set = 1u64 << (SIGNAL - 1);
    // SAFETY: the set is the kernel's 8 bytes.
    let _ = unsafe { syscall!(SYS_rt_sigprocmask, libc::SIG_UNBLOCK, &raw const set, 0, 8) };
}

/// Takes the pauses that an ending thread owes, as its end may wake another.
pub fn end_thread() {
    exclusively(|own, experiments| {
        own.clock.stop();
        own.account(experiments);
        own.pause(experiments);
    });
}

/// Pauses for as long as the thread owes.
#[inline]
pub fn catch_up() {
    if experiments().is_some_and(|experiments| experiments.owed(settled()) > 0) {
        exclusively(ThreadState::pause);
    }
}

/// Runs `work` with the signal's handler kept out, if the calling thread takes part.
fn exclusively(work: impl FnOnce(&ThreadState, &ExperimentState)) {
    let own = own_state();
    if let Some(experiments) =
        experiments().filter(|_| own.pid.get() != 0 && !own.is_busy.replace(true))
    {
        compiler_fence(SeqCst);
        work(own, experiments);
        compiler_fence(SeqCst);
        own.is_busy.set(false);
    }
}

impl ThreadState {
    /// Takes the CPU time since the last sample as spent at its address.
    fn account(&self, experiments: &ExperimentState) {
        let now = sys::thread_cpu_time();
        let time = ((now - self.cpu_time.replace(now)) as u64).min(MAX_SAMPLE_NS);
        if experiments.is_selected(self.pid.get(), self.address.get())
            && sys::now() < experiments.deadline.load(Relaxed)
        {
            experiments.selected.fetch_add(1, Relaxed);
            self.settled
                .set(experiments.after_selected(self.settled.get(), time));
        }
    }

    /// Sleeps until the thread owes nothing, or the experiment ends. More may fall due meanwhile,
    /// and what it sleeps too long counts towards the next pause.
    fn pause(&self, experiments: &ExperimentState) {
        while let owed @ 1.. = experiments.owed(self.settled.get()) {
            let start = sys::now();
            if start >= experiments.deadline.load(Relaxed) {
                return self
                    .settled
                    .set(experiments.after_waking(self.settled.get()));
            }
            let before = experiments.after_pause(self.settled.get(), 0);
            sys::sleep_micros(owed.min(MAX_SLEEP_NS).div_ceil(1000) as i64);
            let time = sys::now() - start;
            self.settled.set(before.saturating_add(time));
            experiments.paused.fetch_add(time, Relaxed);
        }
    }
}

unsafe extern "C" fn on_signal(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes it.
    let address = crate::core::arch::context_pc(unsafe { &*context.cast() });
    exclusively(|own, experiments| {
        own.address.set(address);
        experiments.add_sample(own.pid.get(), address);
        own.account(experiments);
        if !own.is_waiting.get() {
            own.pause(experiments);
        }
    });
    own_state().clock.rewind();
}

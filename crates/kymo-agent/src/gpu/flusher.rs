//! A thread that empties a vendor's buffers, as those would be lost in a crash.

use core::ffi::c_void;
use core::ptr::{null, null_mut};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use crate::core::interrupts;
use crate::core::sys::{self, SignalsBlocked, syscall};

const LAST_FLUSH_MILLIS: u32 = 10_000;
const RUNNING: u32 = 0;
const ENDING: u32 = 1;
const ENDED: u32 = 2;

/// The state that the thread shares with those that ask it for a flush.
pub struct Flusher {
    /// The address of the `fn()` that the thread runs.
    work: AtomicUsize,
    /// The process that runs it. A forked child has none.
    pid: AtomicU32,
    state: AtomicU32,
    /// How often [`Self::catch_up`] has been called.
    requested: AtomicU32,
    /// How many of those calls had been made when the thread's current round began.
    serving: AtomicU32,
    /// How many had been made when its last finished round began.
    served: AtomicU32,
}

impl Flusher {
    pub const fn new() -> Self {
        Self {
            work: AtomicUsize::new(0),
            pid: AtomicU32::new(0),
            state: AtomicU32::new(RUNNING),
            requested: AtomicU32::new(0),
            serving: AtomicU32::new(0),
            served: AtomicU32::new(0),
        }
    }

    /// Starts the thread, which a forked child may do again. Fails with an error number. `work` is
    /// to flush for as long as [`Self::rest`] says so, and then once more.
    pub fn start(&'static self, work: fn()) -> Result<(), u32> {
        self.work.store(work as usize, Relaxed);
        self.state.store(RUNNING, Relaxed);
        // The thread inherits this mask, so it never takes a signal meant for the program.
        let _signals = SignalsBlocked::new();
        let mut handle = 0;
        // SAFETY: `run` gets a pointer to a static, which is passed as a reference is.
        unsafe {
            let argument = core::ptr::from_ref(self).cast_mut().cast();
            type Typed = extern "C" fn(&'static Flusher) -> *mut c_void;
            type Untyped = extern "C" fn(*mut c_void) -> *mut c_void;
            let run = core::mem::transmute::<Typed, Untyped>(Self::run);
            match libc::pthread_create(&mut handle, null(), run, argument) {
                0 => libc::pthread_detach(handle),
                error => return Err(error as u32),
            };
        }
        self.pid.store(sys::pid(), Relaxed);
        Ok(())
    }

    extern "C" fn run(this: &'static Self) -> *mut c_void {
        // SAFETY: the name is terminated.
        let _ = unsafe { syscall!(SYS_prctl, libc::PR_SET_NAME, c"kymo-flush".as_ptr()) };
        sys::allow_set_id_signal();
        // SAFETY: `start` has stored a function of this type before it made the thread.
        let work = unsafe { core::mem::transmute::<usize, fn()>(this.work.load(Relaxed)) };
        work();
        this.state.store(ENDED, Release);
        null_mut()
    }

    /// Sleeps for less than a second, and says whether to go on.
    pub fn rest(&self, millis: i64) -> bool {
        let served = self.serving.load(Relaxed);
        self.served.store(served, Release);
        if self.requested.load(Acquire) == served {
            let period = libc::timespec {
                tv_sec: 0,
                tv_nsec: millis * 1_000_000,
            };
            let state = self.state.as_ptr();
            // SAFETY: the futex and the timeout outlive the call.
            let _ = unsafe {
                syscall!(
                    SYS_futex,
                    state,
                    libc::FUTEX_WAIT,
                    RUNNING,
                    &raw const period
                )
            };
        }
        self.serving.store(self.requested.load(Acquire), Relaxed);
        self.state.load(Acquire) == RUNNING
    }

    /// Whether another thread waits in [`Self::catch_up`] for the current round.
    pub fn is_catching_up(&self) -> bool {
        self.serving.load(Relaxed) != self.served.load(Relaxed)
    }

    /// Waits until the thread has done one more whole round. It then goes on, so this suits an
    /// `exec`, which may fail.
    pub fn catch_up(&self) {
        if !self.has_started() || !self.is_in_this_process() {
            return;
        }
        let request = self.requested.fetch_add(1, AcqRel).wrapping_add(1);
        let is_served = || self.served.load(Acquire).wrapping_sub(request) as i32 >= 0;
        self.wake_and_wait(|| is_served() || self.has_ended());
    }

    fn wake_and_wait(&self, is_done: impl Fn() -> bool) {
        self.wake();
        if !interrupts::wait_until(LAST_FLUSH_MILLIS, is_done) {
            crate::core::thread::notify(kymo_abi::gpu::GpuNotice::FlushTimeout, 0);
        }
    }

    /// Whether the thread has been started, in this process or in one that it was forked from.
    pub fn has_started(&self) -> bool {
        self.pid.load(Relaxed) != 0
    }

    pub fn is_in_this_process(&self) -> bool {
        // A program that has used no GPU must be able to exit without a system call of the agent's.
        let pid = self.pid.load(Relaxed);
        pid != 0 && pid == sys::pid()
    }

    pub fn has_ended(&self) -> bool {
        self.state.load(Acquire) == ENDED
    }

    /// Cuts the thread's rest short, if it is resting.
    pub fn wake(&self) {
        // SAFETY: the futex outlives the call.
        let _ = unsafe { syscall!(SYS_futex, self.state.as_ptr(), libc::FUTEX_WAKE, 1) };
    }

    /// The thread does the last flush, so that a lock that the caller holds cannot hang the exit.
    pub fn end(&self) {
        if !self.is_in_this_process() {
            return;
        }
        let _ = self
            .state
            .compare_exchange(RUNNING, ENDING, Release, Relaxed);
        self.wake_and_wait(|| self.has_ended());
    }
}

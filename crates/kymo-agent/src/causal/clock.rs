//! Sends each thread a signal at intervals of its CPU time, by which causal profiling samples it.
//! That takes a perf event, or else a timer. Neither interrupts a system call.

use core::cell::Cell;
use core::ffi::c_int;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use kymo_abi::causal::{CausalNotice, PERIOD_NS, SIGNAL};

use crate::core::sys::{self, Descriptor, PAGE, syscall};

const SOFTWARE: u64 = 1;
const TASK_CLOCK: u64 = 1;
const USER_ONLY: u64 = 1 << 5 | 1 << 6;
const SET_SIGNAL: c_int = 10;
const SET_OWNER: c_int = 15;
const OWNER_IS_THREAD: u32 = 0;

static HAS_COMPLAINED: AtomicBool = AtomicBool::new(false);

/// What sends one thread its signals: a perf event, or else a timer. All zero is a clock that does
/// not run.
pub struct Clock {
    /// The mapped page of the perf event. It keeps the event alive without a descriptor, which the
    /// program could close.
    page: Cell<usize>,
    /// The timer's id plus one. A timer ticks only as often as the kernel does.
    timer: Cell<c_int>,
}

impl Clock {
    /// Starts the clock, and returns what the user should be told of it, once for the process.
    pub fn start(&self, may_use_perf: bool) -> Option<CausalNotice> {
        let page = if may_use_perf {
            open_event().unwrap_or(0)
        } else {
            0
        };
        self.page.set(page);
        self.timer.set(0);
        if self.page.get() != 0 {
            return None;
        }
        let notice = match sys::cpu_timer(SIGNAL) {
            Ok(id) => {
                self.timer.set(id + 1);
                self.rewind();
                may_use_perf.then_some(CausalNotice::CoarseExperiments)?
            }
            Err(_) => CausalNotice::NoExperiments,
        };
        (!HAS_COMPLAINED.swap(true, Relaxed)).then_some(notice)
    }

    /// Arms the clock for the next signal. Call it after each.
    pub fn rewind(&self) {
        if self.timer.get() != 0 {
            sys::set_timer(self.timer.get() - 1, PERIOD_NS as i64);
        }
    }

    pub fn stop(&self) {
        // SAFETY: both are this thread's own.
        unsafe {
            if let page @ 1.. = self.page.replace(0) {
                let _ = syscall!(SYS_munmap, page, PAGE);
            }
            if let timer @ 1.. = self.timer.replace(0) {
                let _ = syscall!(SYS_timer_delete, timer - 1);
            }
        }
    }
}

/// Opens a perf event that signals the calling thread, and returns the address of its mapped page.
fn open_event() -> sys::Result {
    // A `perf_event_attr` of the first version: type and size, event, period, two formats, and
    // flags.
    let attributes = [
        SOFTWARE | 64 << 32,
        TASK_CLOCK,
        PERIOD_NS,
        0,
        0,
        USER_ONLY,
        0,
        0,
    ];
    let owner = [OWNER_IS_THREAD, sys::tid()];
    // SAFETY: the arrays have the kernel's layouts, and outlive the calls.
    unsafe {
        let event = Descriptor(syscall!(
            SYS_perf_event_open,
            &raw const attributes,
            0,
            -1isize,
            -1isize,
            sys::PERF_CLOSE_ON_EXEC
        )?);
        syscall!(SYS_fcntl, event.0, SET_SIGNAL, SIGNAL)?;
        syscall!(SYS_fcntl, event.0, SET_OWNER, &raw const owner)?;
        syscall!(SYS_fcntl, event.0, libc::F_SETFL, libc::O_ASYNC)?;
        syscall!(
            SYS_mmap,
            0,
            PAGE,
            libc::PROT_READ,
            libc::MAP_SHARED,
            event.0
        )
    }
}

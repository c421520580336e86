//! Samples a thread by a timer on its CPU time, for where the recorder may not use perf.
//!
//! The signal is one that is ignored by default, and each sample sets the timer for the next. A
//! program that takes the signal over thus gets at most one of ours in each thread.

pub mod source;

use core::cell::Cell;
use core::ffi::{c_int, c_void};
use core::mem::MaybeUninit;

use kymo_abi::message::AgentMessage;

use crate::core::arch::zeroed_thread_local;
use crate::core::sys::{self, SignalsBlocked, syscall};
use crate::core::{arch, config, process, thread};
use crate::python;
use crate::support::stack;

const SIGNAL: c_int = libc::SIGURG;
const STACK_BYTES: usize = 16 << 10;
/// The most Python frames of a sample, which is as many as fit into a message beside the stack.
const PYTHON_FRAMES: usize = 1000;

/// Where a sample is put together: a handler may have little stack of its own.
struct Scratch {
    stack: [MaybeUninit<u8>; STACK_BYTES],
    python_frames: [python::EncodedFrame; PYTHON_FRAMES],
}

/// One thread's timer. All zero is a thread without one.
#[repr(C)]
struct Timer {
    id: Cell<c_int>,
    /// The address of its [`Scratch`].
    scratch: Cell<usize>,
    cpu_time: Cell<i64>,
}

zeroed_thread_local! {
    /// The calling thread's timer.
    unsafe fn own_timer() -> Timer = "kymo_timer";
}

fn handler() -> usize {
    // SAFETY: a zeroed action is valid, and the call only fills it.
    unsafe {
        let mut action: libc::sigaction = core::mem::zeroed();
        libc::sigaction(SIGNAL, core::ptr::null(), &mut action);
        action.sa_sigaction
    }
}

pub fn install() {
    if config::get().timer_period.is_none() {
        return;
    }
    // SAFETY: a zeroed action is valid, and the handler has the type that the flags say.
    thread::inside_agent(|_| unsafe {
        let mut action: libc::sigaction = core::mem::zeroed();
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
        libc::sigaction(SIGNAL, &action, core::ptr::null_mut());
    });
    start();
}

/// Starts the timer of a new thread, or of the thread of a forked child, which inherits none.
pub fn start() {
    if config::get().timer_period.is_none() {
        return;
    }
    thread::inside_agent(|thread| {
        // Announcing also arranges for `stop` to be called.
        if handler() == on_signal as *const () as usize && thread.announce().is_some() {
            let _ = own_timer().create();
        } else {
            // A forked child must not delete its parent's id, which may be one of its own timers.
            own_timer().scratch.set(0);
        }
    });
}

pub fn stop() {
    let timer = own_timer();
    if timer.scratch.get() != 0 {
        let _signals = SignalsBlocked::new();
        // SAFETY: both are this thread's own, and its handler cannot run now.
        unsafe {
            let _ = syscall!(SYS_timer_delete, timer.id.get());
            let _ = syscall!(SYS_munmap, timer.scratch.replace(0), size_of::<Scratch>());
        }
    }
}

impl Timer {
    fn create(&self) -> sys::Result<()> {
        let inherited = self.scratch.replace(0);
        self.id.set(sys::cpu_timer(SIGNAL)?);
        self.scratch.set(if inherited == 0 {
            sys::map_private(0, size_of::<Scratch>())?
        } else {
            inherited
        });
        self.set();
        Ok(())
    }

    /// Arms the timer for the next sample, and returns the CPU time since it was last armed.
    fn set(&self) -> i64 {
        let period = config::get().timer_period.unwrap_or(0);
        let now = sys::thread_cpu_time();
        sys::set_timer(self.id.get(), period);
        now - self.cpu_time.replace(now)
    }
}

unsafe extern "C" fn on_signal(_: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes both.
    let (code, context) = unsafe { ((*info).si_code, &*context.cast::<libc::ucontext_t>()) };
    let registers = &context.uc_mcontext.gregs;
    let timer = own_timer();
    if code != libc::SI_TIMER || timer.scratch.get() == 0 || process::has_stopped() {
        return;
    }
    // First of all, as the thread may be paused: `vfork` is, just as the kernel delivers this.
    let cpu_time = timer.set();
    thread::inside_agent(|thread| {
        let Some((process, writer)) = thread
            .announce()
            .filter(|(process, _)| !process.is_resting())
        else {
            return;
        };
        // SAFETY: the mapping has that size and is this thread's own, and any bytes are valid in
        // it.
        let scratch = unsafe { &mut *(own_timer().scratch.get() as *mut Scratch) };
        let stack = stack::copy(arch::context_stack(context) as usize, &mut scratch.stack);
        let (count, is_whole) = python::copy_interrupted_frames(&mut scratch.python_frames);
        let frames = scratch.python_frames.get(..count).unwrap_or_default();
        // SAFETY: the context has at least that many bytes of registers.
        let bytes = unsafe {
            core::slice::from_raw_parts(registers.as_ptr().cast(), size_of::<arch::Registers>())
        };
        let cpu_time = cpu_time.to_le_bytes();
        let extent = [count as u32, is_whole.into()].map(u32::to_le_bytes);
        let frames = frames.as_flattened().as_flattened();
        writer.message(
            process,
            kymo_abi::timer::TimerSample::ID,
            &[&cpu_time, extent.as_flattened(), frames, bytes, stack],
        );
        // The rest of a deep stack is read from outside, so the sooner the better.
        process.ring_doorbell();
    });
}

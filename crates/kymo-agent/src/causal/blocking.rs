//! Wraps the calls by which threads wait for each other during causal profiling, and those that
//! could take its signal away.
//!
//! Causal profiling pretends that some code is faster by pausing all other threads, and each thread
//! takes the pauses that it *owes* by itself. A thread pauses before it wakes another, so the one
//! that is woken need not. A wait that ends by the clock or from outside was no longer than it
//! would have been, and its pauses are still owed.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::compiler_fence;

use kymo_abi::causal::{CausalNotice, ExperimentState, SIGNAL};

use super::{catch_up, exclusively, experiments, own_state};
use crate::core::sys::syscall;
use crate::core::thread;
use crate::runtimes::call::Call;

/// What a wrapped function does, as far as pauses are concerned.
#[derive(Clone, Copy)]
pub enum Shape {
    /// The call may wake another thread.
    Wakes,
    /// The call waits for another thread, which has woken it if it returns this or less, but not -1
    /// with an error.
    Waits(i32),
    /// The call is `pthread_barrier_wait`, which waits likewise, and whose -1 is no error.
    Barrier,
    /// The call waits for a descriptor. With true, that is its first argument.
    Reads(bool),
    /// The call may wake a reader, and may wait for room.
    Writes,
    Sleeps,
    /// libc's `syscall`, by which Rust and C++ use futexes.
    Syscall,
    /// The call changes the mask of signals.
    Masks,
    /// The call sets a signal's handler. With true, a null second argument only asks for it.
    Handles(bool),
}

/// # Safety
/// `call` is the program's call of a function with this shape.
pub unsafe fn run(call: &mut Call, shape: Shape) -> usize {
    let Some(experiments) = experiments() else {
        return call.forward();
    };
    match shape {
        Shape::Wakes | Shape::Sleeps => forward_and_settle(call, |_| false),
        Shape::Waits(max) => forward_and_settle(call, |result| (0..=max).contains(&result)),
        Shape::Barrier => forward_and_settle(call, |_| true),
        Shape::Reads(has_descriptor) => {
            let writes = experiments.writes.load(Relaxed);
            let is_own = |result| {
                result > 0
                    && experiments.writes.load(Relaxed) != writes
                    && (!has_descriptor || is_channel(call.int(0)))
            };
            forward_and_settle(call, is_own)
        }
        Shape::Writes => write(call, experiments),
        Shape::Syscall if call.word(0) as i64 != libc::SYS_futex => call.forward(),
        Shape::Syscall => {
            let waits = matches!(
                call.int(2) & libc::FUTEX_CMD_MASK,
                libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET | libc::FUTEX_LOCK_PI
            );
            forward_and_settle(call, |result| waits && result == 0)
        }
        // SAFETY: the functions of this shape take a set second.
        Shape::Masks => unsafe { without_signal(call) },
        Shape::Handles(can_ask) if call.int(0) != SIGNAL || can_ask && call.word(1) == 0 => {
            call.forward()
        }
        Shape::Handles(_) => {
            thread::notify(CausalNotice::SignalReserved, SIGNAL as u64);
            0
        }
    }
}

/// Makes a call that may wait, with the pauses that are owed taken before and after it. `is_woken`
/// gets the result, and says whether one of the program's own threads has ended the wait.
#[inline]
fn forward_and_settle(call: &Call, is_woken: impl FnOnce(i32) -> bool) -> usize {
    catch_up();
    let is_waiting = &own_state().is_waiting;
    is_waiting.set(true);
    let result = call.forward();
    if experiments().is_some_and(|experiments| experiments.owed(super::settled()) > 0) {
        let is_woken = is_woken(result as i32);
        exclusively(|own, experiments| {
            if is_woken {
                own.settled.set(experiments.after_waking(own.settled.get()))
            } else {
                own.pause(experiments)
            }
        });
    }
    compiler_fence(SeqCst);
    is_waiting.set(false);
    result
}

/// A write that had to wait for room was woken by the reader.
fn write(call: &Call, experiments: &ExperimentState) -> usize {
    let is_channel = is_channel(call.int(0));
    if is_channel {
        catch_up();
        experiments.writes.fetch_add(1, Relaxed);
    }
    forward_and_settle(call, |_| is_channel)
}

/// Whether a descriptor is a pipe, a socket or an event, and so may lead to another thread.
fn is_channel(descriptor: i32) -> bool {
    // SAFETY: a zeroed `stat` is valid, and the call only fills it.
    unsafe {
        let mut status: libc::stat = core::mem::zeroed();
        syscall!(SYS_fstat, descriptor, &raw mut status).is_ok()
            && matches!(
                status.st_mode & libc::S_IFMT,
                0 | libc::S_IFIFO | libc::S_IFSOCK
            )
    }
}

/// # Safety
/// The call's second argument is null or a set of signals.
unsafe fn without_signal(call: &mut Call) -> usize {
    // SAFETY: the caller's promise, and the copy outlives the call.
    unsafe {
        // The program passes null or a set.
        let Some(mut set) = ((call.word(1) as *const libc::sigset_t).as_ref()).copied() else {
            return call.forward();
        };
        // A set begins with a word that has a bit for each signal.
        *(&raw mut set).cast::<u64>() &= !(1 << (SIGNAL - 1));
        call.replace(1, &raw const set as usize);
        call.forward()
    }
}

//! One thread under ptrace: stopping it, and reading and writing its registers.
//!
//! Stops are polled for. Waiting for them with `waitpid` could consume the exit status of a process,
//! which its real parent must get.

use std::io;
use std::time::{Duration, Instant};

use libc::{c_uint, ptrace};

use crate::arch::Context;
use crate::proc::Task;

/// The code of a stop at a system call, under `PTRACE_O_TRACESYSGOOD`.
const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;
/// `NT_X86_XSTATE`, the set of registers that holds the vector state.
const XSAVE_NOTE: usize = 0x202;
const LARGEST_XSAVE: usize = 16 << 10;
/// The polls without a sleep between them, as a running thread stops within microseconds.
const QUICK_POLLS: u32 = 50;
const POLL: Duration = Duration::from_micros(100);

/// A traced thread. It runs on when this is dropped. One that has not stopped is let go when the tracer ends.
pub struct Tracee {
    pub task: Task,
    /// The signal that the stopped thread must still get, or zero. `None` until it has stopped.
    signal: Option<i32>,
}

fn request(request: c_uint, task: Task, address: usize, data: usize) -> io::Result<()> {
    // SAFETY: each caller passes what its request takes, with room for what the kernel writes.
    match unsafe { ptrace(request, task.tid, address, data) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

impl Tracee {
    /// Starts tracing a thread without stopping it. Returns `None` if the thread has ended.
    pub fn seize(task: Task) -> io::Result<Option<Self>> {
        match request(
            libc::PTRACE_SEIZE,
            task,
            0,
            libc::PTRACE_O_TRACESYSGOOD as usize,
        ) {
            Err(_) if task.has_ended() => Ok(None),
            result => result.map(|()| Some(Self { task, signal: None })),
        }
    }

    /// Asks the thread to stop.
    pub fn interrupt(&self) {
        let _ = request(libc::PTRACE_INTERRUPT, self.task, 0, 0);
    }

    /// The registers, if the thread has stopped.
    fn poll_stop(&mut self) -> Option<Context> {
        // SAFETY: zeroed C structs are valid.
        let (mut info, mut context): (libc::siginfo_t, Context) = unsafe { std::mem::zeroed() };
        request(
            libc::PTRACE_GETSIGINFO,
            self.task,
            0,
            &raw mut info as usize,
        )
        .ok()?;
        request(
            libc::PTRACE_GETREGS,
            self.task,
            0,
            &raw mut context as usize,
        )
        .ok()?;
        let is_ours = info.si_code >> 8 == libc::PTRACE_EVENT_STOP
            || (info.si_signo, info.si_code) == (libc::SIGTRAP, SYSCALL_STOP);
        self.signal = Some(if is_ours { 0 } else { info.si_signo });
        Some(context)
    }

    /// Waits for the thread to stop, and returns its registers, or `None` if it ends instead.
    pub fn wait(&mut self, deadline: Instant) -> io::Result<Option<Context>> {
        let mut registers = None;
        Self::wait_for_all(std::slice::from_mut(self), deadline, |_, _, context| {
            registers = Some(context)
        })?;
        Ok(registers)
    }

    /// Waits for several threads, and calls `take` with the index and the registers of each as soon as
    /// it has stopped. Threads that end are left out.
    pub fn wait_for_all(
        all: &mut [Self],
        deadline: Instant,
        mut take: impl FnMut(usize, &Self, Context),
    ) -> io::Result<()> {
        let mut running = Vec::from_iter(all.iter_mut().enumerate());
        for polls in 0.. {
            running.retain_mut(|(index, tracee)| match tracee.poll_stop() {
                Some(context) => {
                    take(*index, tracee, context);
                    false
                }
                None => polls < QUICK_POLLS || !tracee.task.has_ended(),
            });
            match polls {
                _ if running.is_empty() => return Ok(()),
                ..QUICK_POLLS => std::thread::yield_now(),
                _ if Instant::now() > deadline => break,
                _ => std::thread::sleep(POLL),
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }

    /// Whether the thread stopped for a signal of its own, which it has yet to get.
    pub fn has_signal(&self) -> bool {
        self.signal.is_some_and(|signal| signal != 0)
    }

    pub fn set_context(&self, context: &Context) -> io::Result<()> {
        request(
            libc::PTRACE_SETREGS,
            self.task,
            0,
            &raw const *context as usize,
        )
    }

    /// Lets the thread run to the start or the end of its next system call.
    pub fn run_to_call(&mut self) -> io::Result<()> {
        request(
            libc::PTRACE_SYSCALL,
            self.task,
            0,
            self.signal.take().unwrap_or(0) as usize,
        )
    }

    /// The thread's floating-point and vector registers, as an XSAVE area.
    pub fn vectors(&self) -> io::Result<Vec<u8>> {
        let mut area = vec![0; LARGEST_XSAVE];
        let mut part = libc::iovec {
            iov_base: area.as_mut_ptr().cast(),
            iov_len: area.len(),
        };
        request(
            libc::PTRACE_GETREGSET,
            self.task,
            XSAVE_NOTE,
            &raw mut part as usize,
        )?;
        area.truncate(part.iov_len);
        Ok(area)
    }

    pub fn set_vectors(&self, area: &[u8]) -> io::Result<()> {
        let mut part = libc::iovec {
            iov_base: area.as_ptr().cast_mut().cast(),
            iov_len: area.len(),
        };
        request(
            libc::PTRACE_SETREGSET,
            self.task,
            XSAVE_NOTE,
            &raw mut part as usize,
        )
    }

    pub fn signal_mask(&self) -> io::Result<u64> {
        let mut mask = 0;
        request(
            libc::PTRACE_GETSIGMASK,
            self.task,
            8,
            &raw mut mask as usize,
        )
        .map(|()| mask)
    }

    pub fn set_signal_mask(&self, mask: u64) -> io::Result<()> {
        request(
            libc::PTRACE_SETSIGMASK,
            self.task,
            8,
            &raw const mask as usize,
        )
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        // A thread that is not known to have stopped may just have stopped for a signal, and detaching
        // would discard that signal.
        if let Some(signal) = self.signal {
            let _ = request(libc::PTRACE_DETACH, self.task, 0, signal as usize);
        }
    }
}

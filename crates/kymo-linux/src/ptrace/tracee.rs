//! One thread under ptrace. Its stops are polled for, so that no exit status is ever consumed.

use std::io;
use std::time::{Duration, Instant};

use libc::{c_uint, ptrace};

use crate::arch::Context;
use crate::proc::Task;

const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;
const XSAVE_NOTE: usize = 0x202;
const LARGEST_XSAVE: usize = 16 << 10;
/// A running thread stops within microseconds.
const QUICK_POLLS: u32 = 50;
const POLL: Duration = Duration::from_micros(100);

/// It is let go when dropped. One that has not stopped is let go when the tracer ends.
pub struct Tracee {
    pub task: Task,
    /// Once it is known to have stopped: the signal that it must still get, or zero.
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
    /// Traces it without stopping it. `None` if it has ended.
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

    pub fn interrupt(&self) {
        let _ = request(libc::PTRACE_INTERRUPT, self.task, 0, 0);
    }

    /// Its registers, if it has stopped.
    fn look(&mut self) -> Option<Context> {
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

    /// Its registers once it has stopped, or `None` if it ends instead.
    pub fn wait(&mut self, deadline: Instant) -> io::Result<Option<Context>> {
        let mut registers = None;
        Self::wait_for_all(std::slice::from_mut(self), deadline, |_, _, it| {
            registers = Some(it)
        })?;
        Ok(registers)
    }

    /// Shows `take` each one as soon as it has stopped, with its index. It leaves out those that end.
    pub fn wait_for_all(
        all: &mut [Self],
        deadline: Instant,
        mut take: impl FnMut(usize, &Self, Context),
    ) -> io::Result<()> {
        let mut running = Vec::from_iter(all.iter_mut().enumerate());
        for polls in 0.. {
            running.retain_mut(|(index, it)| match it.look() {
                Some(context) => {
                    take(*index, it, context);
                    false
                }
                None => polls < QUICK_POLLS || !it.task.has_ended(),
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

    pub fn has_signal(&self) -> bool {
        self.signal.is_some_and(|it| it != 0)
    }

    pub fn set_context(&self, context: &Context) -> io::Result<()> {
        request(
            libc::PTRACE_SETREGS,
            self.task,
            0,
            &raw const *context as usize,
        )
    }

    /// Lets it run to the start or the end of its next system call.
    pub fn run_to_call(&mut self) -> io::Result<()> {
        request(
            libc::PTRACE_SYSCALL,
            self.task,
            0,
            self.signal.take().unwrap_or(0) as usize,
        )
    }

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
        // Otherwise it may just have stopped for a signal, which this would discard.
        if let Some(signal) = self.signal {
            let _ = request(libc::PTRACE_DETACH, self.task, 0, signal as usize);
        }
    }
}

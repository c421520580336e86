//! What the registers of a stopped thread say, and what its stack says of interrupted code.

use libc::user_regs_struct;

// The kernel's own results for a call that a stop has interrupted.
const RESTARTS: std::ops::RangeInclusive<i64> = -516..=-512;
const RESTART_ALWAYS: i64 = -513;
const RESTART_UNLESS_HANDLED: i64 = -514;
const USER_CODE_SEGMENT: u16 = 0x33;

/// A thread's general registers.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Context(pub user_regs_struct);

impl Context {
    pub fn pc(&self) -> u64 {
        self.0.rip
    }

    pub fn set_pc(&mut self, pc: u64) {
        self.0.rip = pc;
    }

    pub fn sp(&self) -> u64 {
        self.0.rsp
    }

    /// The number of the system call that it is in.
    pub fn call(&self) -> Option<i64> {
        Some(self.0.orig_rax as i64).filter(|number| *number >= 0)
    }

    pub fn result(&self) -> i64 {
        self.0.rax as i64
    }

    pub fn set_result(&mut self, result: i64) {
        self.0.rax = result as u64;
    }

    /// Whether it is in a call that fails when it is stopped, as `epoll_wait` does.
    pub fn would_fail(&self) -> bool {
        self.call().is_some_and(|it| it != libc::SYS_close)
            && self.result() == -i64::from(libc::EINTR)
    }

    /// Makes that call start again, unless a signal's handler runs.
    pub fn restart(&mut self) {
        self.set_result(RESTART_UNLESS_HANDLED);
    }

    /// Whether it was waiting in a call, and will wait again.
    pub fn is_waiting(&self) -> bool {
        self.call().is_some() && RESTARTS.contains(&self.result())
    }

    /// Whether it waits for one of libc's own locks, and so may hold another, or is in a call that
    /// is no wait, as `fork` is with all of malloc's locks.
    pub fn may_hold_lock(&self) -> bool {
        self.result() == RESTART_ALWAYS
            || self.call() == Some(libc::SYS_futex)
                && self.0.rsi as i32 & 0x7f == libc::FUTEX_WAIT
                && self.0.rdx as u32 == 2
    }

    /// The timeout of the `epoll_wait` that it is in, if there is one.
    pub fn epoll_timeout(&self) -> Option<std::time::Duration> {
        [libc::SYS_epoll_wait, libc::SYS_epoll_pwait]
            .contains(&self.call()?)
            .then_some(())?;
        u64::try_from(self.0.r10 as i32)
            .ok()
            .map(std::time::Duration::from_millis)
    }
}

/// The offset and the value of each program counter that a signal has saved in `stack`. The flags
/// and the code segment follow it.
pub fn saved_pcs(stack: &[u8]) -> impl Iterator<Item = (u64, u64)> {
    (0..)
        .step_by(8)
        .zip(stack.as_chunks().0.windows(3))
        .filter_map(|(offset, words)| {
            let [pc, flags, segments] = [0, 1, 2].map(|index| u64::from_le_bytes(words[index]));
            (segments as u16 == USER_CODE_SEGMENT && flags >> 22 == 0 && flags & 2 != 0)
                .then_some((offset, pc))
        })
}

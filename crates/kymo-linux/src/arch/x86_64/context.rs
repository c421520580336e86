//! The registers of a thread that ptrace has stopped, on x86-64: where it is, which system call it
//! was in, and how that call will go on.

use std::ops::RangeInclusive;
use std::time::Duration;

use libc::user_regs_struct;

/// The kernel's internal results, such as `-ERESTARTSYS`, for a call that a stop has interrupted.
const RESTART_RESULTS: RangeInclusive<i64> = -516..=-512;
/// `-ERESTARTNOINTR`, which calls that do not wait give, such as `fork`.
const RESTART_ALWAYS: i64 = -513;
/// `-ERESTARTNOHAND`: the call starts again, unless a signal's handler runs.
const RESTART_UNLESS_HANDLED: i64 = -514;
/// The bits of a futex operation that name it, without its flags.
const FUTEX_OPERATION_MASK: i32 = 0x7f;
/// The value that glibc's internal locks have while threads wait for them.
const CONTENDED_LOCK: u32 = 2;
const USER_CODE_SEGMENT: u16 = 0x33;

/// A thread's general registers.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Context(pub user_regs_struct);

impl Context {
    /// The program counter.
    pub fn pc(&self) -> u64 {
        self.0.rip
    }

    /// Sets the program counter.
    pub fn set_pc(&mut self, pc: u64) {
        self.0.rip = pc;
    }

    /// The stack pointer.
    pub fn sp(&self) -> u64 {
        self.0.rsp
    }

    /// The number of the system call that the thread is in.
    pub fn call(&self) -> Option<i64> {
        let number = self.0.orig_rax as i64;
        (number >= 0).then_some(number)
    }

    /// The result of the thread's system call.
    pub fn result(&self) -> i64 {
        self.0.rax as i64
    }

    /// Sets what the thread's system call returns.
    pub fn set_result(&mut self, result: i64) {
        self.0.rax = result as u64;
    }

    /// Whether the stop makes the thread's call fail with `EINTR`, as it does with `epoll_wait`.
    /// `close` does not count, as it has freed its descriptor and must not be repeated.
    pub fn would_fail(&self) -> bool {
        self.call().is_some_and(|call| call != libc::SYS_close)
            && self.result() == -i64::from(libc::EINTR)
    }

    /// Makes the thread's call start again, unless a signal's handler runs.
    pub fn restart(&mut self) {
        self.set_result(RESTART_UNLESS_HANDLED);
    }

    /// Whether the thread was waiting in a call, and will wait again.
    pub fn is_waiting(&self) -> bool {
        self.call().is_some() && RESTART_RESULTS.contains(&self.result())
    }

    /// Whether the thread may hold one of libc's own locks. It may if it waits for another of them,
    /// or is in a call that is no wait: `fork` holds all of malloc's locks.
    pub fn may_hold_lock(&self) -> bool {
        let waits_for_lock = self.call() == Some(libc::SYS_futex)
            && self.0.rsi as i32 & FUTEX_OPERATION_MASK == libc::FUTEX_WAIT
            && self.0.rdx as u32 == CONTENDED_LOCK;
        waits_for_lock || self.result() == RESTART_ALWAYS
    }

    /// The timeout of the thread's `epoll_wait`, if it is in one that has a timeout.
    pub fn epoll_timeout(&self) -> Option<Duration> {
        if !matches!(self.call()?, libc::SYS_epoll_wait | libc::SYS_epoll_pwait) {
            return None;
        }
        let milliseconds = u64::try_from(self.0.r10 as i32).ok()?;
        Some(Duration::from_millis(milliseconds))
    }
}

/// The offset and the value of each program counter that a signal has saved in `stack`.
///
/// In a signal frame, the flags and the code segment follow the program counter. Valid flags have
/// bit 1 set and nothing above bit 21.
pub fn saved_pcs(stack: &[u8]) -> impl Iterator<Item = (u64, u64)> {
    let (words, _) = stack.as_chunks::<8>();
    words.windows(3).enumerate().filter_map(|(index, words)| {
        let pc = u64::from_le_bytes(words[0]);
        let flags = u64::from_le_bytes(words[1]);
        let code_segment = u64::from_le_bytes(words[2]) as u16;
        let is_frame = code_segment == USER_CODE_SEGMENT && flags >> 22 == 0 && flags & 2 != 0;
        is_frame.then_some((8 * index as u64, pc))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_call(number: i64, result: i64) -> Context {
        // SAFETY: the struct holds only integers.
        let mut context = Context(unsafe { std::mem::zeroed() });
        context.0.orig_rax = number as u64;
        context.set_result(result);
        context
    }

    #[test]
    fn an_interrupted_epoll_wait_is_made_to_wait_again() {
        let mut context = in_call(libc::SYS_epoll_wait, -i64::from(libc::EINTR));
        assert!(context.would_fail() && !context.is_waiting());
        context.restart();
        assert!(!context.would_fail() && context.is_waiting());
    }

    #[test]
    fn an_interrupted_close_is_not_repeated() {
        assert!(!in_call(libc::SYS_close, -i64::from(libc::EINTR)).would_fail());
    }

    #[test]
    fn a_negative_epoll_timeout_means_none() {
        let mut context = in_call(libc::SYS_epoll_wait, 0);
        context.0.r10 = 250;
        assert_eq!(context.epoll_timeout(), Some(Duration::from_millis(250)));
        context.0.r10 = u64::from(u32::MAX);
        assert_eq!(context.epoll_timeout(), None);
    }

    #[test]
    fn a_saved_program_counter_is_known_by_the_words_after_it() {
        let words: [u64; 7] = [
            7,
            0x40_1000,
            0x246,
            0x2b << 48 | 0x33,
            0x40_2000,
            0x244,
            0x33,
        ];
        let stack = words.map(u64::to_le_bytes);
        let found = Vec::from_iter(saved_pcs(stack.as_flattened()));
        assert_eq!(found, [(8, 0x40_1000)]);
    }
}

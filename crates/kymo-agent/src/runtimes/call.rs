//! One call of a wrapped function on its way through the agent: its arguments, and the ways in
//! which it can be forwarded and recorded.

use core::cell::Cell;
use core::sync::atomic::Ordering::Relaxed;

use kymo_abi::record::RecordKind;
use kymo_abi::runtime::{CallInfo, FIRST_SLOT};
use kymo_abi::ticks;

use super::callee::Callee;
use super::mpi::form::Form;
use super::polls::FailedPolls;
use super::regions::tell;
use crate::core::arch::zeroed_thread_local;
use crate::core::thread;

/// The six registers, and up to eight words from the stack. No wrapped function takes more.
pub type Arguments = [usize; 14];

/// What a thread knows of its wrapped calls.
pub struct Calls {
    /// The stack pointer of the library call that it is in. What that calls is not recorded.
    /// After an exception it is stale, which shows once a call comes from as far up.
    pub outer: Cell<u64>,
    pub polls: FailedPolls,
}

zeroed_thread_local! {
    /// The calling thread's state.
    unsafe pub fn own_calls() -> Calls = "kymo_calls";
}

/// One call on its way through a wrapper.
pub struct Call<'a> {
    pub callee: &'static Callee,
    pub arguments: &'a mut Arguments,
    /// The address of the call's return address, which ties its exit to its entry.
    pub place: u64,
    /// When the real function returned.
    pub end: u64,
}

impl Call<'_> {
    /// The argument with this index, counted from zero.
    #[inline(always)]
    pub fn word(&self, index: u8) -> usize {
        self.arguments.get(usize::from(index)).copied().unwrap_or(0)
    }

    #[inline(always)]
    pub fn int(&self, index: u8) -> i32 {
        self.word(index) as i32
    }

    #[inline(always)]
    pub fn mpi_form(&self) -> Form {
        self.callee.mpi_form()
    }

    /// # Safety
    /// `value` is valid as that argument until the call has returned.
    pub unsafe fn replace(&mut self, index: u8, value: usize) {
        if let Some(argument) = self.arguments.get_mut(usize::from(index)) {
            *argument = value;
        }
    }

    /// Calls the real function, and records nothing.
    #[inline(always)]
    pub fn forward(&self) -> usize {
        // SAFETY: these are the arguments that the program meant for it.
        unsafe { call_with(self.callee.real.load(Relaxed), self.arguments) }
    }

    /// Records the call. `describe` gets the result, to tell what it has done.
    #[inline(always)]
    pub fn run(&mut self, describe: impl FnOnce(&Self, usize)) -> usize {
        self.enter(ticks(), 0);
        self.finish(describe)
    }

    /// Records the call of a polling function if `has_succeeded`. A failed poll is only counted.
    pub fn poll(
        &mut self,
        has_succeeded: impl FnOnce(&Self, usize) -> bool,
        describe: impl FnOnce(&Self, usize),
    ) -> usize {
        let start = ticks();
        let result = self.forward();
        self.end = ticks();
        if has_succeeded(self, result) {
            self.enter(start, 0);
            describe(self, result);
            self.exit();
        } else {
            own_calls().polls.add(self.callee, start, self.end);
        }
        result
    }

    /// Sends what the call has done, such as the size of its message.
    #[inline(always)]
    pub fn tell(&self, detail: CallInfo) {
        tell(detail, self.end);
    }

    #[inline(always)]
    fn enter(&self, now: u64, code: usize) {
        own_calls().polls.flush(now);
        self.callee.with_name(
            #[inline(always)]
            |name| {
                let name = if code == 0 { name } else { name.at(code) };
                name.record(RecordKind::Enter, self.place, now);
            },
        );
    }

    #[inline(always)]
    fn finish(&mut self, describe: impl FnOnce(&Self, usize)) -> usize {
        let result = self.forward();
        self.end = ticks();
        describe(self, result);
        self.exit();
        result
    }

    #[inline(always)]
    fn exit(&self) {
        thread::record(RecordKind::Exit.site(FIRST_SLOT), self.place, self.end);
    }

    /// Records it under a name that mentions the source of `code`.
    pub fn run_named_after(&mut self, code: usize) -> usize {
        self.enter(ticks(), code);
        self.finish(|_, _| ())
    }

    /// The last byte of the call instruction.
    pub fn caller(&self) -> usize {
        // SAFETY: the thunk was called, so that is its return address.
        unsafe { *(self.place as *const usize) - 1 }
    }

    /// Runs `record` for a library that may call another, as MPI does UCX. The inner calls are not
    /// recorded.
    #[inline(always)]
    pub fn outermost(&mut self, record: impl FnOnce(&mut Self) -> usize) -> usize {
        let outer = &own_calls().outer;
        outer.set(self.place);
        let result = record(self);
        outer.set(0);
        result
    }
}

/// # Safety
/// `function` takes a prefix of these arguments, and they are valid for it.
#[inline(always)]
unsafe fn call_with(function: usize, arguments: &Arguments) -> usize {
    type W = usize;
    type Widest = unsafe extern "C" fn(W, W, W, W, W, W, W, W, W, W, W, W, W, W) -> W;
    // SAFETY: the caller's promise. A C function ignores arguments beyond its own.
    unsafe {
        // Word by word, as they were just stored: a wider load would wait for those stores.
        let [a, b, c, d, e, f, g, h, i, j, k, l, m, n] = arguments
            .each_ref()
            .map(|argument| core::ptr::read_volatile(argument));
        core::mem::transmute::<usize, Widest>(function)(a, b, c, d, e, f, g, h, i, j, k, l, m, n)
    }
}

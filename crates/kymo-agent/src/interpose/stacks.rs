//! Tells the recorder where stacks lie, and when control leaves frames without returning.

use kymo_abi::record::RecordKind;
use kymo_abi::tracing::{FiberStack, SignalStack, StackMemory};
use libc::{stack_t, ucontext_t};

use crate::core::arch::{self, observe_then_forward};
use crate::core::errno::fail;
use crate::core::{config, thread};
use crate::loader::next::Next;
use crate::tracing::areas;

fn is_tracing() -> bool {
    config::get().traces_functions() || areas::any()
}

/// Exports `$name`, which shows its first argument to `$note` when functions are traced.
macro_rules! noted {
    ($name:ident = $symbol:literal, $note:ident) => {
        mod $name {
            use super::*;

            pub static NEXT: Next = Next::new($symbol);

            unsafe extern "C" fn observe(argument: usize) -> usize {
                if is_tracing() {
                    // SAFETY: the program passed it to the real function, which needs it valid.
                    unsafe { $note(argument as _) };
                }
                NEXT.address()
            }

            observe_then_forward!($name, observe);
        }
    };
}

noted!(longjmp = c"longjmp", note_jump);
noted!(_longjmp = c"_longjmp", note_jump);
noted!(siglongjmp = c"siglongjmp", note_jump);
noted!(__longjmp_chk = c"__longjmp_chk", note_jump);
noted!(setcontext = c"setcontext", note_switch);
noted!(makecontext = c"makecontext", note_fiber);

static SWAPCONTEXT: Next = Next::new(c"swapcontext");
static SIGALTSTACK: Next = Next::new(c"sigaltstack");

pub fn prepare(is_glibc: bool) {
    let everywhere = [
        &longjmp::NEXT,
        &_longjmp::NEXT,
        &siglongjmp::NEXT,
        &SIGALTSTACK,
    ];
    let in_glibc = [&__longjmp_chk::NEXT, &setcontext::NEXT, &SWAPCONTEXT];
    for next in everywhere
        .into_iter()
        .chain(in_glibc.into_iter().filter(|_| is_glibc))
    {
        next.address();
    }
}

unsafe fn note_jump(buffer: *const u64) {
    // SAFETY: the caller passes a filled `jmp_buf`.
    arch::record_at(RecordKind::Resume.site(0), unsafe {
        arch::jump_buffer_stack(buffer)
    });
}

unsafe fn note_switch(target: *const ucontext_t) {
    // SAFETY: the caller passes a valid context or null.
    if let Some(target) = unsafe { target.as_ref() } {
        arch::record_at(RecordKind::Resume.site(0), arch::context_stack(target));
    }
}

unsafe fn note_fiber(context: *const ucontext_t) {
    // SAFETY: the caller passes a valid context.
    let stack = unsafe { &(*context).uc_stack };
    thread::send(&FiberStack(memory_of(stack)), &[]);
}

fn memory_of(stack: &stack_t) -> StackMemory {
    StackMemory {
        address: stack.ss_sp as u64,
        bytes: stack.ss_size as u64,
    }
}

unsafe extern "C" fn before_swap(_: *mut ucontext_t, target: *const ucontext_t) -> usize {
    if is_tracing() {
        // SAFETY: the program passed it to `swapcontext`.
        unsafe { note_switch(target) };
    }
    SWAPCONTEXT.address()
}

observe_then_forward!(swapcontext, before_swap);

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaltstack(new: *const stack_t, old: *mut stack_t) -> i32 {
    // SAFETY: the next definition has our type. It is asked for the stack now in force, as `old`
    // may have overwritten `new`.
    unsafe {
        let next = SIGALTSTACK.get::<unsafe extern "C" fn(*const stack_t, *mut stack_t) -> i32>();
        let Some(next) = next else {
            return fail(libc::ENOSYS);
        };
        let result = next(new, old);
        if result == 0 && !new.is_null() && is_tracing() {
            let mut current = core::mem::zeroed();
            next(core::ptr::null(), &mut current);
            thread::send(&SignalStack(memory_of(&current)), &[]);
        }
        result
    }
}

//! Makes *wrappers*, which stand between a caller and a library's function and record the call.
//!
//! A wrapper's code is a numbered *thunk*. It saves the arguments, which must all be integers or
//! pointers, and calls [`dispatch`], which does what the function's [`Shape`] says.

use core::arch::global_asm;
use core::mem::offset_of;
use core::ptr::{from_ref, null_mut};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use kymo_abi::runtime::{CallInfo, Library, Operation};

use super::call::{Arguments, Call, Calls};
use super::callee::Callee;
use super::names::Name;
use super::regions::{pop_if_any, push};
use super::table::{Function, Shape};
use super::{locks, mpi, user};
use crate::core::text::{hash, mix};
use crate::core::thread;

/// What the thunk of the same index works with.
struct Wrapper {
    callee: Callee,
    /// The real function if it is not recorded inside another library's call, and else zero.
    when_nested: AtomicUsize,
    /// How much of the stack may hold arguments.
    stack_bytes: AtomicUsize,
    shape: AtomicPtr<Shape>,
}

/// A hash table, by the key of each callee.
static WRAPPERS: [Wrapper; COUNT] = [const {
    Wrapper {
        callee: Callee::unused(),
        when_nested: AtomicUsize::new(0),
        stack_bytes: AtomicUsize::new(0),
        shape: AtomicPtr::new(null_mut()),
    }
}; COUNT];

/// The address of a thunk that stands in for `real`, unless all are taken.
pub fn thunk_for(function: Function, real: usize) -> Option<usize> {
    const PROBES: usize = 64;
    let key = mix(hash(1 << 56, function.word.as_bytes()), real as u64) | 1;
    for step in 0..PROBES {
        let index = ((key >> 32) as usize + step) % COUNT;
        let wrapper = WRAPPERS.get(index)?;
        if wrapper.claim(key) {
            if wrapper.callee.real.load(Acquire) == 0 {
                wrapper.fill(function, real);
            }
            return Some(address(index));
        }
    }
    None
}

impl Wrapper {
    /// Takes the wrapper if it is free, and returns whether it is now the one for `key`.
    fn claim(&self, key: u64) -> bool {
        let holder = &self.callee.key;
        if holder.load(Acquire) == 0 {
            let _ = holder.compare_exchange(0, key, AcqRel, Acquire);
        }
        holder.load(Acquire) == key
    }

    fn fill(&self, function: Function, real: usize) {
        let name = [function.table.prefix, function.word];
        self.callee
            .describe(&function.table.library, name, function.mpi_form);
        self.shape
            .store(from_ref(function.shape).cast_mut(), Relaxed);
        if matches!(
            function.shape,
            Shape::Plain | Shape::Sized(..) | Shape::Progress | Shape::Mpi(_)
        ) {
            self.when_nested.store(real, Relaxed);
        }
        self.stack_bytes
            .store(8 * function.max_stack_words(), Relaxed);
        self.callee.real.swap(real, AcqRel);
    }
}

/// How many functions can be wrapped.
const COUNT: usize = 4096;
const BYTES: usize = 16;

global_asm!(
    ".pushsection .text.kymo_thunks, \"ax\"",
    ".balign {bytes}",
    ".globl kymo_thunks",
    ".hidden kymo_thunks",
    "kymo_thunks:",
    ".cfi_startproc",
    ".set kymo_thunk, 0",
    ".rept {count}",
    "endbr64",
    // mov r11d, kymo_thunk
    ".byte 0x41, 0xbb",
    ".long kymo_thunk",
    "jmp 2f",
    ".balign {bytes}",
    ".set kymo_thunk, kymo_thunk + 1",
    ".endr",
    // Inside another wrapped call, some go straight on. MPI polls UCX in its tightest loop.
    "2: mov rax, [rip + kymo_calls@GOTTPOFF]",
    "cmp rsp, fs:[rax + {outer}]",
    "jae 3f",
    "imul eax, r11d, {wrapper_bytes}",
    "lea r10, [rip + {wrappers}]",
    "mov r10, [r10 + rax + {when_nested}]",
    "test r10, r10",
    "jz 3f",
    "jmp r10",
    "3: sub rsp, 120",
    ".cfi_adjust_cfa_offset 120",
    "mov [rsp], rdi",
    "mov [rsp + 8], rsi",
    "mov [rsp + 16], rdx",
    "mov [rsp + 24], rcx",
    "mov [rsp + 32], r8",
    "mov [rsp + 40], r9",
    // A fiber's stack may end just above its first frame.
    "imul eax, r11d, {wrapper_bytes}",
    "lea r10, [rip + {wrappers}]",
    "mov r10, [r10 + rax + {stack_bytes}]",
    ".irp offset, 0, 8, 16, 24, 32, 40, 48, 56",
    "cmp r10, \\offset",
    "jbe 4f",
    "mov rax, [rsp + 128 + \\offset]",
    "mov [rsp + 48 + \\offset], rax",
    ".endr",
    "4: mov edi, r11d",
    "mov rsi, rsp",
    "lea rdx, [rsp + 120]",
    "call {dispatch}",
    "add rsp, 120",
    ".cfi_adjust_cfa_offset -120",
    "ret",
    ".cfi_endproc",
    ".popsection",
    bytes = const BYTES,
    count = const COUNT,
    outer = const offset_of!(Calls, outer),
    wrappers = sym WRAPPERS,
    wrapper_bytes = const size_of::<Wrapper>(),
    when_nested = const offset_of!(Wrapper, when_nested),
    stack_bytes = const offset_of!(Wrapper, stack_bytes),
    dispatch = sym dispatch,
);

unsafe extern "C" {
    safe static kymo_thunks: u8;
}

/// The address of the thunk that calls `dispatch(index, arguments, the stack pointer at its
/// entry)`.
fn address(index: usize) -> usize {
    &raw const kymo_thunks as usize + index * BYTES
}

/// # Safety
/// Only the thunk of this `index` calls it, with the program's arguments and its own stack pointer.
unsafe extern "C" fn dispatch(index: u32, arguments: &mut Arguments, place: u64) -> usize {
    // SAFETY: the wrapper's shape is that of the function which the program has called.
    unsafe {
        let Some(wrapper) = WRAPPERS.get(index as usize) else {
            return 0;
        };
        let mut call = Call {
            callee: &wrapper.callee,
            arguments,
            place,
            end: 0,
        };
        // A thunk is given out only after its static shape is stored.
        match *wrapper.shape.load(Relaxed) {
            Shape::Plain => call.outermost(|call| call.run(|_, _| ())),
            Shape::Sized(count, unit) => call.outermost(|call| {
                call.run(|call, _| {
                    call.tell(CallInfo {
                        bytes: (call.word(count) as u64).saturating_mul(unit.into()),
                        ..CallInfo::of(Operation::Bytes)
                    })
                })
            }),
            Shape::Mpi(shape) => call.outermost(|call| mpi::calls::run(call, shape)),
            Shape::Lock(shape) => locks::run(&mut call, shape),
            Shape::Causal(shape) => crate::causal::blocking::run(&mut call, shape),
            Shape::Marker(kind) => user::roctx(&call, kind),
            Shape::Switch(is_on) => {
                thread::switch_profiler(is_on);
                call.forward()
            }
            Shape::Progress => {
                call.outermost(|call| call.poll(|_, result| result as u32 != 0, |_, _| ()))
            }
            Shape::AtCaller => call.run_named_after(call.caller()),
            Shape::Body => call.run_named_after(wrapper.callee.real.load(Relaxed)),
            Shape::Parallel => run_with_body(&mut call, true),
            Shape::Task => run_with_body(&mut call, false),
            Shape::LoopStart => {
                push(Name::new(Library::OPENMP, &[b"omp_loop"]).at(call.caller()));
                call.forward()
            }
            Shape::LoopEnd { waits } => {
                pop_if_any(Library::OPENMP);
                if waits {
                    call.run_named_after(call.caller())
                } else {
                    call.forward()
                }
            }
        }
    }
}

/// libgomp's calls take the code to run as their first argument, which gets a wrapper too.
///
/// # Safety
/// The call's first argument is the function that libgomp is to run.
unsafe fn run_with_body(call: &mut Call, is_parallel: bool) -> usize {
    // SAFETY: a thunk behaves as the function that it stands for.
    unsafe {
        let body = call.word(0);
        let function = if is_parallel {
            Function::IMPLICIT_TASK
        } else {
            Function::TASK
        };
        call.replace(0, thunk_for(function, body).unwrap_or(body));
        if is_parallel {
            call.run_named_after(body)
        } else {
            call.forward()
        }
    }
}

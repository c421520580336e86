//! The code for x86-64.

mod append;
mod cpu;
mod probe;
mod rseq;
mod specimens;
mod stubs;
mod thread_local;
mod vfork;

pub use append::{try_append, try_append_one, try_append_with};
pub use cpu::{
    Registers, absolute_jump, context_pc, context_stack, jump_buffer_stack, registers,
    stack_pointer, syscall,
};
pub(crate) use cpu::{import_slot, weak_symbol};
pub use probe::{probe, record_at};
pub use rseq::critical_section_field;
pub use specimens::{empty_function, traced_empty_function};
pub(crate) use stubs::{
    direct_syscall, divert_seccomp, observe_then_forward, variadic_as_array, with_return_address,
};
pub use thread_local::thread_pointer;
pub(crate) use thread_local::zeroed_thread_local;

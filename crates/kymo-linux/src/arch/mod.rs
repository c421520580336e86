//! All that depends on the CPU's architecture: how the kernel lays out registers, and how a stopped
//! thread is made to call a function.
//!
//! The list below is the whole interface. Another architecture adds a folder that provides it.

#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
use x86_64 as native;

pub use native::attach_code::{Attachment, attach_code};
pub use native::context::{Context, saved_pcs};
pub use native::registers::{PERF_MASK, PERF_ORDER, RegisterOrder, SIGNAL_ORDER, registers};
pub use native::remote_call::{ReturnFrame, Returned, SIGRETURN};

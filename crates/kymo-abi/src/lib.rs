//! What the agent and the recorder share. Both are built together, so none of this is stable.
//!
//! - [`shared`]: the layout of the memory that a process shares with the recorder.
//! - [`record`]: what threads write into their rings.
//! - [`handshake`]: what passes over the socket while a process joins or loads a library.
//! - [`process_table`]: how a process that has nothing to record is known without joining.
//! - [`runtime`]: the records of wrapped calls and of regions that a program names.
//! - [`python`]: where CPython keeps its frames, and the records of its calls.
//! - [`meter`]: what can be measured in regions.
//! - [`causal`]: the memory and the rules of causal experiments.
//! - [`cupti`]: the few facts about NVIDIA's records that both sides need.
//! - [`rocprofiler`]: the same for AMD's.
//! - [`nccl`]: the fields of NCCL's NVTX ranges.
//! - [`cupti_profiler`]: CUPTI's functions for counters, which both sides call.
//! - [`serialiser`]: the rules by which counted kernels take turns.
//! - [`program_file`]: which programs can load the agent.
//! - [`seccomp`]: what a filter would do with a system call of the agent's.
//! - [`eh_frame`]: the unwind rules that the agent follows for the stack of a launch.
#![no_std]

pub mod causal;
pub mod cupti;
pub mod cupti_profiler;
pub mod eh_frame;
pub mod handshake;
pub mod meter;
pub mod mpi;
pub mod nccl;
pub mod process_table;
pub mod program_file;
pub mod python;
pub mod record;
pub mod rocprofiler;
pub mod runtime;
pub mod seccomp;
pub mod serialiser;
pub mod shared;

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

/// Declares a `u32` enum that can be decoded from a number that another process wrote.
macro_rules! wire_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $value:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u32)]
        pub enum $name { $($(#[$doc])* $variant = $value,)* }

        impl $name {
            /// The variant with this number, if there is one.
            #[inline]
            pub const fn from_wire(value: u32) -> Option<Self> {
                match value {
                    $($value => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}
pub(crate) use wire_enum;

/// The last reading before [`freeze_ticks`], or zero.
static FROZEN_TICKS: AtomicU64 = AtomicU64::new(0);

/// The clock that records are stamped with: the CPU's time-stamp counter.
#[inline(always)]
pub fn ticks() -> u64 {
    match FROZEN_TICKS.load(Relaxed) {
        // SAFETY: every x86-64 CPU has `rdtsc`, and it touches no memory.
        0 => unsafe { core::arch::x86_64::_rdtsc() },
        frozen => frozen,
    }
}

/// Keeps [`ticks`] from reading the counter, in a process in which that would raise SIGSEGV.
pub fn freeze_ticks(reading: u64) {
    FROZEN_TICKS.store(reading, Relaxed);
}

/// Whether [`ticks`] has stopped, so that nothing can be recorded.
pub fn are_ticks_frozen() -> bool {
    FROZEN_TICKS.load(Relaxed) != 0
}

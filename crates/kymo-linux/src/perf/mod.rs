//! The kernel's perf events: naming them, opening them, and reading their records.
//!
//! A [`Session`] follows a process tree. The kernel writes its samples, thread switches, starts, ends
//! and mappings into a *ring*, a shared ring buffer, for each CPU.

mod child_clock;
mod core_kinds;
mod event_names;
mod events;
mod preview;
mod records;
mod ring;
mod ring_plan;
mod session;
mod signal;
mod syscall;
mod trigger;

pub use child_clock::{ChildClock, is_child_clock, stop_swapping_clocks};
pub use events::{Event, EventParts};
pub use preview::Preview;
pub use records::{RawSample, Record, RecordKind};
pub use ring_plan::Node;
pub use session::Session;
pub use signal::{SAMPLE_SIGNAL, SampleSignal};
pub use syscall::{explain, max_frequency, open, setting};
pub use trigger::{DEFAULT_FREQUENCY, Rate, STACK_BYTES, Trigger};

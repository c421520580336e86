//! Findings: what is worth fixing in a program, and by how much it would then end sooner.
//!
//! Each kind of finding has a file, with a struct of its evidence and a function that looks for it in
//! one phase of the run. `ranking.rs` calls those, drops what is too small, and sorts the rest.
//! `kymo-report` words them.
//!
//! To add a kind, write its file, give it a variant of [`FindingKind`], and call it in `ranking.rs`.
//! The compiler then asks for its words in `kymo-report`.

mod activities;
mod contention;
mod exposed_communication;
mod finding;
mod gpu_idle;
mod gpu_throttled;
mod host_sync;
mod hot_function;
mod kind;
mod late_ranks;
mod oversubscription;
mod pageable_copy;
mod ranking;
mod slow_start;
mod slow_steps;
mod small_kernels;
mod small_messages;
mod thread_group;
mod thread_imbalance;

pub use activities::InputPipeline;
pub use contention::Contention;
pub use exposed_communication::ExposedCommunication;
pub use finding::Finding;
pub use gpu_idle::GpuIdle;
pub use gpu_throttled::GpuThrottled;
pub use host_sync::HostSync;
pub use kind::FindingKind;
pub use late_ranks::LateRanks;
pub use oversubscription::Oversubscription;
pub use pageable_copy::PageableCopy;
pub(crate) use ranking::{Phases, find};
pub use slow_start::SlowStart;
pub use slow_steps::SlowSteps;
pub use small_kernels::SmallKernels;
pub use small_messages::SmallMessages;
pub use thread_group::ThreadGroup;
pub use thread_imbalance::{SerialSection, ThreadImbalance};

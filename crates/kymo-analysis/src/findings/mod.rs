//! Findings: what is worth fixing in a program, and by how much it would then end sooner.
//!
//! Each kind of finding has a file, with a struct of its evidence and a function that looks for it.
//! `ranking.rs` calls those, drops what is too small, and sorts the rest. `kymo-report` words them.
//!
//! To add a kind, write its file, give it a variant of [`FindingKind`], and call it in `ranking.rs`.
//! The compiler then asks for its words in `kymo-report`.

mod exposed_communication;
mod gpu_idle;
mod gpu_throttled;
mod hot_function;
mod kind;
mod lock_contention;
mod oversubscription;
mod pageable_copy;
mod path_times;
mod rank_straggler;
mod ranking;
mod small_kernels;
mod thread_group;
mod thread_imbalance;

pub use exposed_communication::ExposedCommunication;
pub use gpu_idle::GpuIdle;
pub use gpu_throttled::GpuThrottled;
pub use hot_function::HotFunction;
pub use kind::FindingKind;
pub use lock_contention::LockContention;
pub use oversubscription::Oversubscription;
pub use pageable_copy::PageableCopy;
pub use rank_straggler::RankStraggler;
pub use ranking::{Finding, find};
pub use small_kernels::SmallKernels;
pub use thread_group::ThreadGroup;
pub use thread_imbalance::ThreadImbalance;

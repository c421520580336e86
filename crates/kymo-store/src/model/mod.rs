//! The things that a run holds, apart from how they are stored.

pub mod category;
pub mod causal;
pub mod communicators;
pub mod coverage;
pub mod definitions;
pub mod gap;
pub mod gpu;
pub mod gpu_code;
pub mod ids;
pub mod names;
pub mod rank_set;
pub mod stacks;
pub mod time;
pub mod time_set;

//! What threads waited for, and whom.

pub mod class;
pub mod critical_path;
pub mod intervals;
pub mod thread_groups;

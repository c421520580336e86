//! Analyses of waiting: the critical path through threads, ranks and GPU streams, and what threads
//! that work side by side lose to each other.

pub mod critical_path;
pub mod thread_groups;
pub mod wait_graph;
pub mod walk;

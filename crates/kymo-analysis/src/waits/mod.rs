//! The graph of waits: who waited, when, and for whom, across threads, processes, ranks and GPU streams.
//!
//! | Module | Its job |
//! |---|---|
//! | [`graph`] | The graph's types |
//! | [`build`] | Lays out the waits of each thread and stream |
//! | `thread_edges`, `rank_edges`, `stream_edges` | Find who has ended each wait |
//! | [`walk`] | Follows the graph back from the end of the run |
//! | [`replay`] | Runs the graph again with one cause repaired |
//! | [`teams`] | Finds the threads that share a job |

pub mod build;
pub mod graph;
pub mod overlap_count;
mod rank_edges;
pub mod replay;
mod stream_edges;
pub mod teams;
mod thread_edges;
pub mod walk;

//! The profiled processes: how the first is launched, and what is known of each.
//!
//! An *image* is one process from its start or an `exec` to the next `exec` or its end.
//!
//! ```text
//! table::Processes ─► tracked::TrackedProcess ─┬─► image::Image ─► a reader for each ring buffer
//!                                              ├─► idle_image::IdleImage (has nothing to record)
//!                                              └─► threads::Threads
//! ```
//!
//! Nothing here names a *source*, which is one kind of recorded data. Sources get the programs' messages
//! through [`messages::MessageHandler`], and hear of new processes as [`changes::ProcessChange`]s.

pub mod changes;
mod command_line;
mod idle_image;
pub mod image;
pub mod launch;
pub mod left_out;
pub mod messages;
mod ordered;
pub mod table;
pub mod target;
pub mod threads;
pub mod tracked;

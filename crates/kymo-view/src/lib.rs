//! The HTML report, and the viewer's server. Both pages are made of the modules in `web`.
//!
//! A picture of the timeline comes from the run's own events where few are in sight, and otherwise
//! from an [`Index`] of bounded size. Its cost therefore follows pixels, and not events.

mod cells;
mod index;
mod items;
mod outline;
mod page;
mod painter;
mod picture;
mod probe;
mod report;
mod server;
mod tracks;

pub use index::Index;
pub use report::report_page;
pub use server::Server;

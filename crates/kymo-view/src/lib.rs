//! The HTML report, and the server behind `kymo view`. Both pages are made of the JavaScript
//! modules in `web`.
//!
//! A page asks for *tiles*: what some tracks of the timeline show in a range of time, no finer than
//! a column of pixels. A tile comes from the run's own events where few are in sight, and otherwise
//! from an [`Index`] of bounded size. Its cost therefore follows pixels, and not events.

mod cells;
mod downsampler;
mod hit_test;
mod index;
mod items;
mod outline;
mod page;
mod report;
mod server;
mod tile;
mod tracks;

pub use index::Index;
pub use report::report_page;
pub use server::Server;

//! The data of the HTML report. Every piece is bounded, so that the page stays small for any run.
//!
//! `kymo-view` adds the timeline, and wraps the data in the page that draws it.

mod flames;
mod lists;
mod matrix;
mod names;
mod source;

pub use flames::{Flame, flames};
pub use lists::{List, lists};
pub use matrix::{Matrix, matrix};
pub use names::shortened;
pub use source::{SourceFile, source_lines};

//! Small parsers for what users write, shared so that every Kymo command treats input alike.
//!
//! [`text`] decodes text files, [`range_list`] parses lists such as `0,4-7`, and [`nearest`] finds
//! the name that a misspelled one may have meant.

pub mod range_list;
mod suggestions;
pub mod text;

pub use suggestions::{likeness, near_names, nearest};

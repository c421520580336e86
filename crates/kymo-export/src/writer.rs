//! What the writers of all formats have in common.

use std::io::{self};

use kymo_store::Observer;

/// Where a format lists call paths, those beyond this many fold into `[other]`.
pub const MAX_PATHS: usize = 1_000_000;

pub trait Writer: Observer {
    fn finish(self) -> io::Result<()>;
}

/// For formats that have no escapes.
pub fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

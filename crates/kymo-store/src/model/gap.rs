//! Gaps: the notes in a run that say which data is missing from it, and why.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

/// A note that something was not recorded or cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gap {
    /// The kind of gap, for scripts: a stable word in `snake_case`, such as `lost_events`.
    /// Whoever reports a gap owns its code, and there is no central list.
    pub code: Cow<'static, str>,
    /// How many events, processes or other things the text says are affected. One if it has no
    /// count.
    pub count: u64,
    /// What is missing and how to get it, in sentences for the user.
    pub text: String,
}

impl Gap {
    /// The code of every gap in a run of format version 1, which stores only their texts.
    pub const UNCLASSIFIED: &str = "unclassified";

    /// The code of the gap for ranks of a job that have no part in the run.
    pub const RANKS_MISSING: &str = "ranks_missing";

    /// A gap with a count of one.
    pub fn new(code: &'static str, text: impl Into<String>) -> Self {
        Self::counted(code, 1, text)
    }

    /// A gap that affects `count` things. The text is shown as it is, so it states the count too.
    pub fn counted(code: &'static str, count: u64, text: impl Into<String>) -> Self {
        Self {
            code: code.into(),
            count,
            text: text.into(),
        }
    }
}

/// Writes the gap's text.
impl fmt::Display for Gap {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

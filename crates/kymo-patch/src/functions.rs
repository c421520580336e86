//! What a plan says about each function that it traces, and about each point of coverage.
//!
//! Instrumented files hold these types in postcard's encoding, which depends on the order of fields.

use std::borrow::Cow;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::names::function_name;

/// A selected function, or one of its loops. A plan lists each function's loops right after it.
#[derive(Serialize, Deserialize)]
pub struct PlannedFunction {
    /// The function's address in the file.
    pub address: u64,
    /// The function's mangled name. A stripped binary may have none.
    pub(crate) symbol: Option<String>,
    /// What precedes the name: the type of the result, if that is asked for.
    pub(crate) prefix: String,
    /// What follows the name: a loop's number, and the label with the source file.
    pub(crate) suffix: String,
    /// Whether this entry is for a loop.
    pub is_loop: bool,
    /// How well the function or loop is traced.
    pub status: TraceStatus,
}

impl PlannedFunction {
    /// The function's demangled name, without labels. `path` is that of its binary.
    pub fn plain_name(&self, path: &str) -> String {
        function_name(path, self.address, self.symbol.as_deref())
    }

    /// The name under which calls are recorded, with labels. `path` is that of the binary.
    pub fn name(&self, path: &str) -> String {
        format!("{}{}{}", self.prefix, self.plain_name(path), self.suffix)
    }
}

/// How well a function or loop is traced. The texts tell the user why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TraceStatus {
    /// The entry and every exit have a probe.
    Exact,
    /// Some exit has no probe. Calls are counted, but some end only when the next event shows that
    /// they have.
    Estimated(Cow<'static, str>),
    /// Nothing is traced.
    Skipped(Cow<'static, str>),
}

impl TraceStatus {
    /// The status of something that has an entry probe, given any `doubt` about its exits.
    pub(crate) fn from_doubt(doubt: Option<&'static str>) -> Self {
        match doubt {
            Some(doubt) => Self::Estimated(doubt.into()),
            None => Self::Exact,
        }
    }

    pub(crate) fn is_skipped(&self) -> bool {
        matches!(self, Self::Skipped(_))
    }
}

/// A function's entry or a basic block, whose executions are counted for coverage.
#[derive(Serialize, Deserialize)]
pub struct CoveragePoint {
    /// The index of the function in its plan.
    pub function: u32,
    /// The addresses of a block in the file. The range is empty for a function's entry.
    pub code: Range<u64>,
}

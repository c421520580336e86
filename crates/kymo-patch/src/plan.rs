//! The patches for one binary, wherever it is loaded.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::arch::Layout;
use crate::{Linked, Placement};

/// A selected function, or a loop in the function before it.
#[derive(Serialize, Deserialize)]
pub struct Function {
    /// Its address in the file.
    pub address: u64,
    /// Its mangled name. A stripped binary may have none.
    pub(crate) symbol: Option<String>,
    /// What precedes the name: the type of its result, if that is asked for.
    pub(crate) prefix: String,
    /// What follows the name: a loop's number, and the label.
    pub(crate) suffix: String,
    /// Whether it is a loop.
    pub is_loop: bool,
    /// How well it is traced.
    pub status: Status,
}

impl Function {
    /// Its name without a label, in the binary at `path`.
    pub fn plain_name(&self, path: &str) -> String {
        name(path, self.address, self.symbol.as_deref())
    }

    /// The name of its regions.
    pub fn name(&self, path: &str) -> String {
        format!("{}{}{}", self.prefix, self.plain_name(path), self.suffix)
    }
}

pub fn name(path: &str, address: u64, symbol: Option<&str>) -> String {
    symbol.map_or_else(
        || format!("{}+{address:#x}", crate::file_name(path)),
        kymo_symbols::demangle,
    )
}

/// How well a function is traced. The texts say why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Status {
    /// The entry and every exit have a probe.
    Exact,
    /// Calls are counted, but some end only when the next event shows that they have.
    Estimated(Cow<'static, str>),
    /// It is not traced.
    Skipped(Cow<'static, str>),
}

/// A place whose executions are counted.
#[derive(Serialize, Deserialize)]
pub struct Point {
    /// An index into [`Plan::functions`].
    pub function: u32,
    /// A block's addresses in the file. It is empty for a function's entry.
    pub code: Range<u64>,
}

/// The patches for one binary.
#[derive(Default, Serialize, Deserialize)]
pub struct Plan {
    /// The probes of `functions[i]` carry the id `Placement::first_id + i`.
    pub functions: Vec<Function>,

    /// Each has a counter of eight bytes, in this order.
    pub points: Vec<Point>,
    /// Blocks that have no room for a counter.
    pub uncounted_blocks: u64,
    pub(crate) layout: Arc<Layout>,
}

impl Plan {
    /// Whether there is nothing to patch.
    pub fn is_empty(&self) -> bool {
        self.functions
            .iter()
            .all(|function| matches!(function.status, Status::Skipped(_)))
    }

    /// At least the length of [`Linked::area`].
    pub fn area_bytes(&self) -> usize {
        self.layout.area_bytes()
    }

    /// The whole pages of counters that come just before the area.
    pub fn counter_bytes(&self) -> usize {
        self.layout.counter_bytes()
    }

    /// The bytes for one process.
    pub fn link(&self, placement: Placement) -> Linked {
        self.layout.link(placement)
    }

    /// The functions that must be patched for the `wanted` ones to work.
    pub fn with_needs(&self, mut wanted: Vec<bool>) -> Vec<bool> {
        loop {
            let mut is_whole = true;
            for &(function, needed) in &self.layout.needs {
                if wanted[function as usize] && !wanted[needed as usize] {
                    (wanted[needed as usize], is_whole) = (true, false);
                }
            }
            if is_whole {
                return wanted;
            }
        }
    }
}

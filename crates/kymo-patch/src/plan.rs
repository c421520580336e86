//! The result of planning: the patches for one binary, wherever it is loaded.
//!
//! Each process that runs the binary gets an *area* of memory near it for the trampolines. The
//! coverage counters, if there are any, lie just before that area.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::arch::{self, Layout, Linked, Placement};
use crate::functions::{CoveragePoint, PlannedFunction};

/// The patches for one binary.
#[derive(Default, Serialize, Deserialize)]
pub struct Plan {
    /// The selected functions and their loops. The probes of `functions[i]` carry the id
    /// `Placement::first_id + i`.
    pub functions: Vec<PlannedFunction>,
    /// The points of coverage. Each has a counter of eight bytes, in this order.
    pub points: Vec<CoveragePoint>,
    /// How many basic blocks have no room for a counter.
    pub uncounted_blocks: u64,
    pub(crate) layout: Arc<Layout>,
}

impl Plan {
    /// Whether there is nothing to patch.
    pub fn is_empty(&self) -> bool {
        let mut functions = self.functions.iter();
        functions.all(|function| function.status.is_skipped())
    }

    /// How much memory to reserve for the area. It is at least the length of [`Linked::area`].
    pub fn area_bytes(&self) -> usize {
        self.layout.area_bytes()
    }

    /// The size of the coverage counters, in whole pages.
    pub fn counter_bytes(&self) -> usize {
        self.layout.counter_bytes()
    }

    /// Makes the trampolines and the patches for one process.
    pub fn link(&self, placement: Placement) -> Linked {
        arch::link(&self.layout, placement)
    }

    /// Adds to the `wanted` functions those that must be patched for them to work, such as the
    /// function around a loop. Both lists have a flag for each of [`Self::functions`].
    pub fn with_dependencies(&self, mut wanted: Vec<bool>) -> Vec<bool> {
        let mut has_grown = true;
        while has_grown {
            has_grown = false;
            for dependency in &self.layout.dependencies {
                let needed = dependency.needs as usize;
                if wanted[dependency.function as usize] && !wanted[needed] {
                    wanted[needed] = true;
                    has_grown = true;
                }
            }
        }
        wanted
    }
}

//! The places in code whose executions are counted for coverage: the entries of functions, and
//! basic blocks.

use crate::{NameId, varint};

/// The entry of a function, or a basic block.
#[derive(Clone, Debug, PartialEq)]
pub struct CoveragePoint {
    /// The path of its binary.
    pub module: NameId,
    /// The point's address in the binary's file.
    pub address: u64,
    /// The name of its function.
    pub function: NameId,
    /// Whether the point is a basic block. If not, it is the function's entry.
    pub is_block: bool,
    /// The point's files and lines, in order of address. Without debug information there are none.
    pub lines: Vec<(NameId, u32)>,
    /// How often it ran. The reader adds this up.
    pub count: u64,
}

/// How often one point has run since its count was last stored.
#[derive(Clone, Copy, Debug)]
pub struct PointHits {
    /// The point's number, in the order of their definitions.
    pub point: u64,
    /// The executions to add.
    pub increase: u64,
}

impl CoveragePoint {
    pub(crate) fn numbers(&self) -> impl Iterator<Item = u64> {
        let own = [
            self.module.into(),
            self.address,
            self.function.into(),
            self.is_block.into(),
        ];
        own.into_iter().chain(
            self.lines
                .iter()
                .flat_map(|(file, line)| [file.0, *line].map(u64::from)),
        )
    }

    pub(crate) fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let mut point = Self {
            module: NameId(varint::take_u32(bytes)?),
            address: varint::take(bytes)?,
            function: NameId(varint::take_u32(bytes)?),
            is_block: varint::take(bytes)? != 0,
            lines: Vec::new(),
            count: 0,
        };
        while !bytes.is_empty() {
            point
                .lines
                .push((NameId(varint::take_u32(bytes)?), varint::take_u32(bytes)?));
        }
        Some(point)
    }
}

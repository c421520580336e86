//! Call stacks, shared between samples as a tree of paths, and the code that they point to.
#![allow(missing_docs)]

use crate::{LocationId, NameId, PathId, varint};

/// A location, and the path of calls that led to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stack {
    pub callers: Option<PathId>,
    pub leaf: LocationId,
}

/// An instruction. For a caller, it is the last byte of the call.
#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    /// The path of its binary. Markers such as `[truncated]` have their name here.
    pub module: NameId,
    /// The address as in the binary's file, before loading. Zero for a marker.
    pub address: u64,
    /// The functions at this address, innermost first. A reader always finds at least one.
    pub frames: Vec<Frame>,
}

/// One function at a location, with its source line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub kind: FrameKind,
    pub function: NameId,
    pub file: Option<NameId>,
    /// The line, or zero if that is not known.
    pub line: u32,
}

/// What kind of code a frame is in. The numbers are part of the run format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FrameKind {
    Native = 0,
    /// A function that was inlined into the frame after it.
    Inlined = 1,
    Python = 2,
    Gpu = 3,
}

const FRAME_KINDS: [FrameKind; 4] = [
    FrameKind::Native,
    FrameKind::Inlined,
    FrameKind::Python,
    FrameKind::Gpu,
];

/// All the stacks of a run.
#[derive(Default)]
pub struct Stacks {
    pub locations: Vec<Location>,
    /// A path comes after that of its callers.
    pub paths: Vec<Stack>,
}

impl Stacks {
    /// The locations of a stack, innermost first.
    pub fn locations_of(&self, stack: Stack) -> impl Iterator<Item = LocationId> {
        let outwards = |stack: &Stack| Some(self.paths[stack.callers?.index()]);
        std::iter::successors(Some(stack), outwards).map(|stack| stack.leaf)
    }

    /// The frames of a stack, innermost first, inlined ones included.
    pub fn frames_of(&self, stack: Stack) -> impl Iterator<Item = &Frame> {
        self.locations_of(stack)
            .flat_map(|id| &self.locations[id.index()].frames)
    }

    /// The frame that was running.
    pub fn innermost(&self, stack: Stack) -> &Frame {
        &self.locations[stack.leaf.index()].frames[0]
    }
}

impl Stack {
    pub(crate) fn numbers(self) -> [u64; 2] {
        [varint::optional(self.callers), self.leaf.into()]
    }

    pub(crate) fn decode(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self {
            callers: varint::take_optional(bytes)?.map(PathId),
            leaf: LocationId(varint::take_u32(bytes)?),
        })
    }
}

impl Frame {
    pub(crate) fn numbers(&self) -> [u64; 4] {
        [
            self.kind as u64,
            self.function.into(),
            varint::optional(self.file),
            self.line.into(),
        ]
    }

    pub(crate) fn decode(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self {
            kind: *FRAME_KINDS.get(varint::take(bytes)? as usize)?,
            function: NameId(varint::take_u32(bytes)?),
            file: varint::take_optional(bytes)?.map(NameId),
            line: varint::take_u32(bytes)?,
        })
    }
}

//! Describes one collective operation: which collective it is, how large, and by what algorithm.
//! All ranks (the participants) are given the same description.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A pattern in which all ranks exchange data.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Collective {
    /// Every rank ends up with the input of one, the root.
    Broadcast,
    /// Every rank ends up with the inputs of all, one after the other.
    AllGather,
}

impl Collective {
    /// The collective's name, in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Broadcast => "broadcast",
            Self::AllGather => "allgather",
        }
    }

    /// The algorithms that can do this collective, in order of the sizes that they suit.
    pub fn tiers(self) -> &'static [Tier] {
        match self {
            Self::Broadcast => &[
                Tier::Ll,
                Tier::Direct,
                Tier::Flat,
                Tier::Scatter,
                Tier::Ring,
            ],
            Self::AllGather => &[Tier::Direct, Tier::Flat],
        }
    }

    /// How many ranks' inputs make up a result.
    pub fn inputs(self, ranks: u32) -> u64 {
        match self {
            Self::Broadcast => 1,
            Self::AllGather => ranks.into(),
        }
    }
}

/// An algorithm for a collective, which suits one range of sizes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Tier {
    /// Low latency: the data goes through a scratch buffer with flags inside it, and needs no
    /// signal.
    Ll,
    /// The sender's cores store into each peer's buffer.
    Direct,
    /// A copy engine (a GPU's DMA unit) writes into each peer's buffer.
    Flat,
    /// The root gives each rank a slice, which that rank passes to all others.
    Scatter,
    /// Chunks follow one another around several rings of ranks.
    Ring,
}

impl Tier {
    /// The tier's name, in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ll => "ll",
            Self::Direct => "direct",
            Self::Flat => "flat",
            Self::Scatter => "scatter",
            Self::Ring => "ring",
        }
    }
}

/// The algorithm that the policy chose for an operation, with its parameters.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub tier: Tier,
    /// The thread blocks of the kernel. In [`Tier::Ring`], each has a stripe of the data.
    pub blocks: u32,
    /// The number of chunks in each stripe of a ring.
    pub chunks: u32,
    /// The longest single copy, in bytes.
    pub segment: u64,
    /// A copy of up to this many bytes is not worth a copy engine, so cores store it.
    pub max_stored_put: u64,
}

/// One collective operation, as every rank sees it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Operation {
    pub collective: Collective,
    /// The size of an input: what the root has, or what each rank contributes.
    pub bytes: u64,
    /// The rank that broadcasts. AllGather ignores it.
    pub root: u32,
    /// Whether a rank's input already lies at its place in the output buffer.
    pub is_in_place: bool,
    pub plan: Plan,
}

impl Operation {
    /// The size of each rank's result.
    pub fn output_bytes(&self, ranks: u32) -> u64 {
        self.bytes * self.collective.inputs(ranks)
    }

    /// The ranks whose inputs make up the result, in the result's order.
    pub fn contributors(&self, ranks: u32) -> Range<u32> {
        match self.collective {
            Collective::Broadcast => self.root..self.root + 1,
            Collective::AllGather => 0..ranks,
        }
    }

    /// What the operation is called on a timeline, when the benchmark is itself profiled.
    pub fn region_name(&self, ranks: u32) -> String {
        format!(
            "{} {} {} B",
            self.collective.name(),
            self.plan.tier.name(),
            self.output_bytes(ranks)
        )
    }

    /// Where the operation's data starts if it uses the `slot`th part of the buffers.
    #[inline]
    pub fn offsets(&self, slot: u64, ranks: u32) -> BufferOffsets {
        BufferOffsets {
            input: slot * self.bytes,
            output: slot * self.output_bytes(ranks),
        }
    }
}

/// Bytes that are added to every position in the input and in the output buffers. Repeats of an
/// operation use different offsets, so that they do not find their data in a cache.
///
/// The CUDA kernels read this struct too.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct BufferOffsets {
    pub input: u64,
    pub output: u64,
}

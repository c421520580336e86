//! Which algorithm a size gets, and on how many blocks. The defaults are RCCL's.

use serde::{Deserialize, Serialize};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
pub(crate) const SCATTER_MIN: u64 = 2 * MIB;
pub(crate) const RING_MIN: u64 = 32 * MIB;
/// The longest single copy. A copy engine's length has 30 bits, and some stall well before that.
pub const MAX_SEGMENT: u64 = 128 * MIB;
/// The most that the policy gives to [`Tier::Ll`].
pub const MAX_LL_BYTES: u64 = 64 * KIB;
const MAX_RING_BLOCKS: u64 = 128;
const MAX_CHUNKS: u64 = 256;
const LEAST_POOL: u64 = 16;
const STORED_PUT: u64 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Collective {
    Broadcast,
    AllGather,
}

impl Collective {
    /// In lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Broadcast => "broadcast",
            Self::AllGather => "allgather",
        }
    }

    /// In order of the sizes that they suit.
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

    /// How many inputs make a result.
    pub fn parts(self, ranks: u32) -> u64 {
        if self == Self::AllGather {
            ranks.into()
        } else {
            1
        }
    }
}

/// An algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Tier {
    /// Low latency: the data goes through a scratch buffer with flags inside it, and needs no signal.
    Ll,
    /// Cores store into each peer's buffer.
    Direct,
    /// A copy engine does that.
    Flat,
    /// The root gives each rank a slice, which that passes to all others.
    Scatter,
    /// Chunks follow one another around several rings.
    Ring,
}

impl Tier {
    /// In lower case.
    pub fn name(self) -> &'static str {
        ["ll", "direct", "flat", "scatter", "ring"][self as usize]
    }
}

/// How one operation is done.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    #[allow(missing_docs)]
    pub tier: Tier,
    /// The thread blocks of its kernel. In a ring, each has a stripe of the data.
    pub blocks: u32,
    /// The pieces of such a stripe.
    pub chunks: u32,
    /// The longest put.
    pub segment: u64,
    /// A put up to this size is not worth a copy engine, and is stored.
    pub stored_put: u64,
}

/// What is unset takes its default. Sizes are in bytes, and those of AllGather are one rank's part.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Settings {
    /// The one to use, whatever the size.
    pub tier: Option<Tier>,
    /// The largest size that cores store, for this collective. Zero leaves them none.
    pub threshold: Option<u64>,
    /// The same for both collectives, and also [`Plan::stored_put`].
    pub global_threshold: Option<u64>,
    /// The largest size of [`Tier::Ll`]. Zero turns it off.
    pub ll_max: Option<u64>,
    /// The least of [`Tier::Scatter`], likewise.
    pub scatter_min: Option<u64>,
    /// The least of [`Tier::Ring`], likewise.
    pub ring_min: Option<u64>,
    /// For these three, zero is the default.
    pub ring_chunks: Option<u64>,
    #[allow(missing_docs)]
    pub ring_blocks: Option<u64>,
    /// Those of the other tiers.
    pub blocks: Option<u64>,
    /// How many blocks have signals.
    pub pool: Option<u64>,
    /// How many of a rank's can run at once, which bounds every tier's.
    pub resident: Option<u64>,
    /// Below [`MAX_SEGMENT`].
    pub segment: Option<u64>,
}

impl Settings {
    /// Takes what it lacks from `other`. Either of its own thresholds goes before both of those.
    pub fn or(self, other: Self) -> Self {
        Self {
            tier: self.tier.or(other.tier),
            threshold: self.threshold.or(self.global_threshold).or(other.threshold),
            global_threshold: self.global_threshold.or(other.global_threshold),
            ll_max: self.ll_max.or(other.ll_max),
            scatter_min: self.scatter_min.or(other.scatter_min),
            ring_min: self.ring_min.or(other.ring_min),
            ring_chunks: self.ring_chunks.or(other.ring_chunks),
            ring_blocks: self.ring_blocks.or(other.ring_blocks),
            blocks: self.blocks.or(other.blocks),
            pool: self.pool.or(other.pool),
            resident: self.resident.or(other.resident),
            segment: self.segment.or(other.segment),
        }
    }

    fn threshold(&self, collective: Collective) -> u64 {
        let default = if collective == Collective::Broadcast {
            256 * KIB
        } else {
            32 * KIB
        };
        self.threshold.or(self.global_threshold).unwrap_or(default)
    }

    fn tier(&self, collective: Collective, bytes: u64, elements: u64, ranks: u64) -> Tier {
        let is_broadcast = collective == Collective::Broadcast;
        let reaches = |least: u64| {
            is_broadcast && ranks >= 2 && elements >= ranks && (1..=bytes).contains(&least)
        };
        let ll_max = self.ll_max.unwrap_or(2 * KIB).min(MAX_LL_BYTES);
        if reaches(self.ring_min.unwrap_or(RING_MIN)) {
            Tier::Ring
        } else if reaches(self.scatter_min.unwrap_or(SCATTER_MIN)) {
            Tier::Scatter
        } else if bytes > self.threshold(collective) {
            Tier::Flat
        } else if is_broadcast && (1..=ll_max).contains(&bytes) && bytes.is_multiple_of(8) {
            Tier::Ll
        } else {
            Tier::Direct
        }
    }

    /// For this many elements, in the root or in each rank.
    pub fn plan(
        &self,
        collective: Collective,
        elements: u64,
        element_bytes: u64,
        ranks: u32,
    ) -> Plan {
        let (bytes, ranks) = (
            elements.saturating_mul(element_bytes),
            u64::from(ranks.max(1)),
        );
        let tier = self
            .tier
            .unwrap_or_else(|| self.tier(collective, bytes, elements, ranks));
        let pinned = |it: Option<u64>, most: u64| it.filter(|it| *it != 0).map(|it| it.min(most));
        let ladder =
            |blocks| pinned(self.blocks, self.pool.unwrap_or(0).max(LEAST_POOL)).unwrap_or(blocks);
        let blocks = match tier {
            Tier::Ring => pinned(self.ring_blocks, MAX_RING_BLOCKS).unwrap_or(MAX_RING_BLOCKS),
            Tier::Ll => ladder(1),
            Tier::Direct => ladder(16),
            Tier::Scatter if bytes / ranks <= self.threshold(collective) => ladder(16),
            Tier::Scatter | Tier::Flat => ladder(4),
        };
        let whole = |blocks: u64| {
            if tier == Tier::Ring {
                1 << blocks.ilog2()
            } else {
                blocks
            }
        };
        let (wanted, blocks) = (
            whole(blocks),
            whole(pinned(self.resident, blocks).unwrap_or(blocks)),
        );
        // Stripes that stand for several get their chunks too, as longer chunks are slower.
        let chunks = pinned(self.ring_chunks, MAX_CHUNKS)
            .unwrap_or((bytes / blocks / (64 * KIB)).clamp(16, MAX_CHUNKS * wanted / blocks));
        let segment = pinned(self.segment, MAX_SEGMENT).unwrap_or(MAX_SEGMENT);
        let stored_put = self.global_threshold.unwrap_or(STORED_PUT);
        Plan {
            tier,
            blocks: blocks as u32,
            chunks: chunks as u32,
            segment,
            stored_put,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Collective::{AllGather, Broadcast};
    use super::Tier::{Direct, Flat, Ll, Ring, Scatter};
    use super::*;

    fn ladder(settings: Settings, collective: Collective, sizes: &[u64]) -> Vec<(Tier, u32)> {
        sizes
            .iter()
            .map(|it| settings.plan(collective, *it, 1, 8))
            .map(|it| (it.tier, it.blocks))
            .collect()
    }

    #[test]
    fn each_threshold_is_where_the_tier_changes() {
        let sizes = [
            7,
            2048,
            2056,
            256 * KIB,
            256 * KIB + 1,
            2 * MIB - 1,
            2 * MIB,
            32 * MIB - 1,
            32 * MIB,
            1 << 40,
        ];
        assert_eq!(
            ladder(Settings::default(), Broadcast, &sizes),
            [
                (Direct, 16),
                (Ll, 1),
                (Direct, 16),
                (Direct, 16),
                (Flat, 4),
                (Flat, 4),
                (Scatter, 16),
                (Scatter, 4),
                (Ring, 128),
                (Ring, 128)
            ]
        );
        assert_eq!(
            ladder(
                Settings::default(),
                AllGather,
                &[8, 32 * KIB, 32 * KIB + 1, 1 << 33]
            ),
            [(Direct, 16), (Direct, 16), (Flat, 4), (Flat, 4)]
        );
        assert_eq!(
            Settings::default().plan(Broadcast, 1 << 32, 1, 1).tier,
            Flat
        );
        assert_eq!(
            [32 * MIB, 512 * MIB, 1 << 40]
                .map(|it| Settings::default().plan(Broadcast, it, 1, 8).chunks),
            [16, 64, 256]
        );
        let crowded = Settings {
            resident: Some(33),
            ..Settings::default()
        };
        assert_eq!(
            [32 * MIB, 2048 * MIB, 1 << 40].map(|it| crowded.plan(Broadcast, it, 1, 8).chunks),
            [16, 1024, 1024]
        );
    }

    #[test]
    fn a_collectives_threshold_goes_before_the_global_one_and_zero_counts() {
        let (none, tier) = (Settings::default(), |it: Settings, bytes| {
            it.plan(Broadcast, bytes, 1, 2).tier
        });
        let global = Settings {
            global_threshold: Some(0),
            ..none
        };
        let own = Settings {
            threshold: Some(MIB),
            ..none
        };
        assert_eq!(
            [global, own.or(global), global.or(own)].map(|it| tier(it, 8)),
            [Flat, Ll, Flat]
        );
        let off = Settings {
            ll_max: Some(0),
            scatter_min: Some(0),
            ring_min: Some(0),
            ..none
        };
        assert_eq!([8, 1 << 33].map(|it| tier(off, it)), [Direct, Flat]);
        assert_eq!(
            tier(
                Settings {
                    ll_max: Some(MIB),
                    ..none
                },
                64 * KIB + 8
            ),
            Direct
        );
    }

    #[test]
    fn pinned_blocks_never_exceed_the_pool_of_signals() {
        let pin = |blocks, pool| Settings {
            blocks: Some(blocks),
            ring_blocks: Some(blocks),
            pool,
            ..Settings::default()
        };
        let blocks = |it| ladder(it, Broadcast, &[MIB, 1 << 30]);
        assert_eq!(blocks(pin(u64::MAX, None)), [(Flat, 16), (Ring, 128)]);
        assert_eq!(blocks(pin(100, Some(40))), [(Flat, 40), (Ring, 64)]);
        assert_eq!(blocks(pin(0, Some(2))), [(Flat, 4), (Ring, 128)]);
        assert_eq!(
            blocks(Settings {
                resident: Some(33),
                ..pin(64, Some(64))
            }),
            [(Flat, 33), (Ring, 32)]
        );
    }
}

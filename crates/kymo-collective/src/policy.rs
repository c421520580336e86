//! Chooses the algorithm (tier) of a collective operation by its size, and the number of thread
//! blocks that run it. The defaults are those of AMD's library RCCL.

use crate::operation::{Collective, Plan, Tier};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

const DEFAULT_LL_MAX: u64 = 2 * KIB;
const DEFAULT_BROADCAST_THRESHOLD: u64 = 256 * KIB;
const DEFAULT_ALLGATHER_THRESHOLD: u64 = 32 * KIB;
pub const DEFAULT_SCATTER_MIN: u64 = 2 * MIB;
pub const DEFAULT_RING_MIN: u64 = 32 * MIB;
const DEFAULT_MAX_STORED_PUT: u64 = 128;

/// The longest single copy. A copy engine's length has 30 bits, and some stall well before that.
pub const MAX_SEGMENT: u64 = 128 * MIB;
/// The largest size that the policy gives to [`Tier::Ll`], whatever the user sets.
pub const MAX_LL_BYTES: u64 = 64 * KIB;

/// The default blocks of a kernel whose own threads move the data.
const STORING_BLOCKS: u64 = 16;
/// The default blocks of a kernel that leaves the data to copy engines.
const COPYING_BLOCKS: u64 = 4;
/// However small the user makes the pool of signals, this many blocks have one.
const MIN_SIGNAL_POOL: u64 = 16;
const MAX_RING_BLOCKS: u64 = 128;

/// A ring's stripe is cut into chunks of about this size, within the two bounds below.
const CHUNK_BYTES: u64 = 64 * KIB;
const MIN_CHUNKS: u64 = 16;
const MAX_CHUNKS: u64 = 256;

/// The settings by which tiers are chosen. What is unset takes its default. Sizes are in bytes, and
/// in AllGather they are those of one rank's input.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Policy {
    /// A tier that is used at every size.
    pub tier: Option<Tier>,
    /// The largest size that cores store, for this collective. Zero leaves all to copy engines.
    pub threshold: Option<u64>,
    /// A threshold for both collectives, which also sets [`Plan::max_stored_put`].
    pub global_threshold: Option<u64>,
    /// The largest size of [`Tier::Ll`]. Zero turns the tier off.
    pub ll_max: Option<u64>,
    /// The smallest size of [`Tier::Scatter`]. Zero turns the tier off.
    pub scatter_min: Option<u64>,
    /// The smallest size of [`Tier::Ring`]. Zero turns the tier off.
    pub ring_min: Option<u64>,
    /// The chunks of each stripe of a ring. Zero counts as unset.
    pub ring_chunks: Option<u64>,
    /// The blocks of a ring, each of which has a stripe. Zero counts as unset.
    pub ring_blocks: Option<u64>,
    /// The blocks of every other tier. Zero counts as unset.
    pub blocks: Option<u64>,
    /// How many blocks have signals, which bounds `blocks`.
    pub signal_pool: Option<u64>,
    /// How many blocks of a rank the GPU runs at once, which bounds those of every tier.
    pub resident_blocks: Option<u64>,
    /// The longest single copy, up to [`MAX_SEGMENT`].
    pub segment: Option<u64>,
}

/// A setting cut down to `max`, or `None` if it is unset or zero.
fn capped(setting: Option<u64>, max: u64) -> Option<u64> {
    match setting {
        None | Some(0) => None,
        Some(value) => Some(value.min(max)),
    }
}

impl Policy {
    /// Fills what is unset from `fallback`. Either threshold of `self` goes before both of those.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            tier: self.tier.or(fallback.tier),
            threshold: self
                .threshold
                .or(self.global_threshold)
                .or(fallback.threshold),
            global_threshold: self.global_threshold.or(fallback.global_threshold),
            ll_max: self.ll_max.or(fallback.ll_max),
            scatter_min: self.scatter_min.or(fallback.scatter_min),
            ring_min: self.ring_min.or(fallback.ring_min),
            ring_chunks: self.ring_chunks.or(fallback.ring_chunks),
            ring_blocks: self.ring_blocks.or(fallback.ring_blocks),
            blocks: self.blocks.or(fallback.blocks),
            signal_pool: self.signal_pool.or(fallback.signal_pool),
            resident_blocks: self.resident_blocks.or(fallback.resident_blocks),
            segment: self.segment.or(fallback.segment),
        }
    }

    /// Plans an operation whose input has this many `elements`, in the root or in each rank.
    pub fn plan(
        &self,
        collective: Collective,
        elements: u64,
        element_bytes: u64,
        ranks: u32,
    ) -> Plan {
        let bytes = elements.saturating_mul(element_bytes);
        let ranks = u64::from(ranks.max(1));
        let tier = self
            .tier
            .unwrap_or_else(|| self.tier_for_size(collective, bytes, elements, ranks));

        let mut wanted_blocks = self.wanted_blocks(collective, tier, bytes / ranks);
        let mut blocks = capped(self.resident_blocks, wanted_blocks).unwrap_or(wanted_blocks);
        if tier == Tier::Ring {
            // The number of stripes is a power of two.
            wanted_blocks = 1 << wanted_blocks.ilog2();
            blocks = 1 << blocks.ilog2();
        }

        // Where the GPU holds fewer blocks than are wanted, each stripe stands for several. It may
        // then have the chunks of all those, as longer chunks are slower.
        let max_chunks = MAX_CHUNKS * wanted_blocks / blocks;
        let default_chunks = (bytes / blocks / CHUNK_BYTES).clamp(MIN_CHUNKS, max_chunks);
        Plan {
            tier,
            blocks: blocks as u32,
            chunks: capped(self.ring_chunks, MAX_CHUNKS).unwrap_or(default_chunks) as u32,
            segment: capped(self.segment, MAX_SEGMENT).unwrap_or(MAX_SEGMENT),
            max_stored_put: self.global_threshold.unwrap_or(DEFAULT_MAX_STORED_PUT),
        }
    }

    /// The largest size that cores store, above which copy engines take over.
    fn threshold(&self, collective: Collective) -> u64 {
        let default = match collective {
            Collective::Broadcast => DEFAULT_BROADCAST_THRESHOLD,
            Collective::AllGather => DEFAULT_ALLGATHER_THRESHOLD,
        };
        self.threshold.or(self.global_threshold).unwrap_or(default)
    }

    fn tier_for_size(&self, collective: Collective, bytes: u64, elements: u64, ranks: u64) -> Tier {
        let is_broadcast = collective == Collective::Broadcast;
        let can_be_sliced = is_broadcast && ranks >= 2 && elements >= ranks;
        let reaches = |min: u64| min != 0 && bytes >= min;
        let ll_max = self.ll_max.unwrap_or(DEFAULT_LL_MAX).min(MAX_LL_BYTES);
        if can_be_sliced && reaches(self.ring_min.unwrap_or(DEFAULT_RING_MIN)) {
            Tier::Ring
        } else if can_be_sliced && reaches(self.scatter_min.unwrap_or(DEFAULT_SCATTER_MIN)) {
            Tier::Scatter
        } else if bytes > self.threshold(collective) {
            Tier::Flat
        } else if is_broadcast && (1..=ll_max).contains(&bytes) && bytes.is_multiple_of(8) {
            Tier::Ll
        } else {
            Tier::Direct
        }
    }

    /// The blocks that a tier gets on a GPU with room for all. `slice_bytes` is what each rank
    /// passes on in [`Tier::Scatter`].
    fn wanted_blocks(&self, collective: Collective, tier: Tier, slice_bytes: u64) -> u64 {
        let default = match tier {
            Tier::Ring => {
                return capped(self.ring_blocks, MAX_RING_BLOCKS).unwrap_or(MAX_RING_BLOCKS);
            }
            Tier::Ll => 1,
            Tier::Direct => STORING_BLOCKS,
            Tier::Scatter if slice_bytes <= self.threshold(collective) => STORING_BLOCKS,
            Tier::Scatter | Tier::Flat => COPYING_BLOCKS,
        };
        let pool = self.signal_pool.unwrap_or(0).max(MIN_SIGNAL_POOL);
        capped(self.blocks, pool).unwrap_or(default)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operation::Collective::{AllGather, Broadcast};
    use crate::operation::Tier::{Direct, Flat, Ll, Ring, Scatter};

    /// The tier and the blocks of a size, on eight ranks.
    fn choice(policy: Policy, collective: Collective, bytes: u64) -> (Tier, u32) {
        let plan = policy.plan(collective, bytes, 1, 8);
        (plan.tier, plan.blocks)
    }

    fn broadcast_tier(policy: Policy, bytes: u64) -> Tier {
        policy.plan(Broadcast, bytes, 1, 2).tier
    }

    #[test]
    fn a_broadcast_changes_tier_exactly_at_each_threshold() {
        let expected = [
            (7, Direct, 16),
            (2048, Ll, 1),
            (2056, Direct, 16),
            (256 * KIB, Direct, 16),
            (256 * KIB + 1, Flat, 4),
            (2 * MIB - 1, Flat, 4),
            (2 * MIB, Scatter, 16),
            (32 * MIB - 1, Scatter, 4),
            (32 * MIB, Ring, 128),
            (1 << 40, Ring, 128),
        ];
        for (bytes, tier, blocks) in expected {
            assert_eq!(
                choice(Policy::default(), Broadcast, bytes),
                (tier, blocks),
                "{bytes}"
            );
        }
    }

    #[test]
    fn an_allgather_has_only_two_tiers() {
        let choices = [8, 32 * KIB, 32 * KIB + 1, 1 << 33]
            .map(|bytes| choice(Policy::default(), AllGather, bytes));
        assert_eq!(choices, [(Direct, 16), (Direct, 16), (Flat, 4), (Flat, 4)]);
    }

    #[test]
    fn a_broadcast_is_not_sliced_for_one_rank_or_into_less_than_an_element() {
        assert_eq!(Policy::default().plan(Broadcast, 1 << 32, 1, 1).tier, Flat);
        let eager = Policy {
            ring_min: Some(1),
            ..Policy::default()
        };
        assert_eq!(eager.plan(Broadcast, 7, 4, 8).tier, Direct);
        assert_eq!(eager.plan(Broadcast, 8, 4, 8).tier, Ring);
    }

    #[test]
    fn a_ring_has_more_chunks_as_it_grows() {
        let chunks = [32 * MIB, 512 * MIB, 1 << 40]
            .map(|bytes| Policy::default().plan(Broadcast, bytes, 1, 8).chunks);
        assert_eq!(chunks, [16, 64, 256]);
    }

    #[test]
    fn a_stripe_that_stands_for_several_gets_their_chunks() {
        let crowded = Policy {
            resident_blocks: Some(33),
            ..Policy::default()
        };
        let chunks = [32 * MIB, 2048 * MIB, 1 << 40]
            .map(|bytes| crowded.plan(Broadcast, bytes, 1, 8).chunks);
        assert_eq!(chunks, [16, 1024, 1024]);
    }

    #[test]
    fn the_first_policy_with_any_threshold_wins_and_zero_counts() {
        let global = Policy {
            global_threshold: Some(0),
            ..Policy::default()
        };
        let own = Policy {
            threshold: Some(MIB),
            ..Policy::default()
        };
        assert_eq!(broadcast_tier(global, 8), Flat);
        assert_eq!(broadcast_tier(own.or(global), 8), Ll);
        assert_eq!(broadcast_tier(global.or(own), 8), Flat);
    }

    #[test]
    fn zero_turns_a_tier_off() {
        let off = Policy {
            ll_max: Some(0),
            scatter_min: Some(0),
            ring_min: Some(0),
            ..Policy::default()
        };
        assert_eq!(broadcast_tier(off, 8), Direct);
        assert_eq!(broadcast_tier(off, 1 << 33), Flat);
    }

    #[test]
    fn ll_never_passes_its_limit() {
        let policy = Policy {
            ll_max: Some(MIB),
            ..Policy::default()
        };
        assert_eq!(broadcast_tier(policy, 64 * KIB), Ll);
        assert_eq!(broadcast_tier(policy, 64 * KIB + 8), Direct);
    }

    #[test]
    fn set_blocks_never_exceed_the_pool_of_signals() {
        let set = |blocks, signal_pool| Policy {
            blocks: Some(blocks),
            ring_blocks: Some(blocks),
            signal_pool,
            ..Policy::default()
        };
        let choices = |policy| [MIB, 1 << 30].map(|bytes| choice(policy, Broadcast, bytes));
        assert_eq!(choices(set(u64::MAX, None)), [(Flat, 16), (Ring, 128)]);
        assert_eq!(choices(set(100, Some(40))), [(Flat, 40), (Ring, 64)]);
        assert_eq!(choices(set(0, Some(2))), [(Flat, 4), (Ring, 128)]);
        let crowded = Policy {
            resident_blocks: Some(33),
            ..set(64, Some(64))
        };
        assert_eq!(choices(crowded), [(Flat, 33), (Ring, 32)]);
    }
}

//! Arranges the ranks of a group in several rings, of which no two use the same link between two
//! ranks in the same direction. A broadcast that sends a stripe around each ring then keeps nearly
//! every link busy.

/// Rings that each hold all ranks: `ranks - 1` of them, or one fewer for an even number of ranks.
///
/// This is Walecki's construction. All ranks but the last one or two lie on a circle. A ring
/// zigzags across that circle, and returns through the last rank. Each start in one half of the
/// circle gives other links, and each ring is also used backwards.
pub fn rings(ranks: u32) -> Vec<Vec<u32>> {
    if ranks < 3 {
        return vec![(0..ranks).collect()];
    }
    let circle = (ranks - 1) / 2 * 2;
    let mut rings = Vec::new();
    for start in 0..circle / 2 {
        let mut ring = zigzag(start, circle);
        if ranks.is_multiple_of(2) {
            // The spare rank goes into the link that crosses the circle's centre.
            ring.insert(circle as usize / 2, circle);
        }
        ring.push(ranks - 1);
        let backwards = ring.iter().rev().copied().collect();
        rings.extend([ring, backwards]);
    }
    rings
}

/// The positions start, start + 1, start − 1, start + 2, and so on, on a circle of this many.
fn zigzag(start: u32, circle: u32) -> Vec<u32> {
    let position = |step: u32| {
        if step % 2 == 1 {
            start + step.div_ceil(2)
        } else {
            start + circle - step / 2
        }
    };
    (0..circle).map(|step| position(step) % circle).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_ring_has_every_rank_and_none_shares_a_link() {
        for ranks in 3..=33 {
            let all = rings(ranks);
            assert_eq!(all.len() as u32, ranks - 2 + ranks % 2);
            let mut links = BTreeSet::new();
            for mut ring in all {
                for (index, from) in ring.iter().enumerate() {
                    assert!(links.insert((*from, ring[(index + 1) % ring.len()])));
                }
                ring.sort_unstable();
                assert_eq!(ring, Vec::from_iter(0..ranks));
            }
        }
    }

    #[test]
    fn two_ranks_have_one_ring() {
        assert_eq!(rings(2), [[0, 1]]);
    }
}

//! Orders of all ranks, of which no two use the same link in the same direction.

/// Walecki's construction: one for each link of a rank, or one fewer for an even number of ranks.
pub fn rings(ranks: u32) -> Vec<Vec<u32>> {
    if ranks < 3 {
        return vec![Vec::from_iter(0..ranks)];
    }
    // These lie on a circle. Each ring zigzags across it, and returns through the last rank.
    let circle = (ranks - 1) / 2 * 2;
    let zigzag = |start: u32| {
        let place = |step: u32| {
            if step % 2 == 1 {
                start + step.div_ceil(2)
            } else {
                start + circle - step / 2
            }
        };
        let mut ring = Vec::from_iter((0..circle).map(|step| place(step) % circle));
        if ranks.is_multiple_of(2) {
            ring.insert(circle as usize / 2, circle);
        }
        ring.push(ranks - 1);
        [ring.clone(), ring.into_iter().rev().collect()]
    };
    (0..circle / 2).flat_map(zigzag).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    #[test]
    fn each_has_every_rank_and_none_shares_a_link() {
        for ranks in 3..=33 {
            let (all, mut links) = (super::rings(ranks), BTreeSet::new());
            assert_eq!(all.len() as u32, ranks - 2 + ranks % 2);
            for ring in all {
                assert!(
                    ring.len() as u32 == ranks
                        && BTreeSet::from_iter(ring.clone()).into_iter().eq(0..ranks)
                );
                assert!(
                    ring.iter()
                        .zip(ring.iter().cycle().skip(1))
                        .all(|(from, to)| links.insert((*from, *to)))
                );
            }
        }
    }
}

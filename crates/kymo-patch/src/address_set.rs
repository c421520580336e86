//! A set of addresses in a binary's code, at one bit for each byte of that code.
//!
//! The planner marks millions of addresses in a large library, such as every jump target, and tests
//! each instruction against them. A bitmap does both in constant time.

use std::ops::Range;

/// A set that holds addresses of one range, and ignores all others.
pub struct AddressSet {
    range: Range<u64>,
    /// Bit `n % 64` of word `n / 64` stands for the address `range.start + n`.
    words: Vec<u64>,
}

impl AddressSet {
    /// Makes an empty set for the addresses in `range`.
    pub fn new(range: Range<u64>) -> Self {
        Self {
            words: vec![0; (range.end - range.start).div_ceil(64) as usize],
            range,
        }
    }

    #[inline]
    fn bit_number(&self, address: u64) -> Option<usize> {
        let is_inside = self.range.contains(&address);
        is_inside.then(|| (address - self.range.start) as usize)
    }

    #[inline]
    pub fn insert(&mut self, address: u64) {
        if let Some(number) = self.bit_number(address) {
            self.words[number / 64] |= 1 << (number % 64);
        }
    }

    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        self.bit_number(address)
            .is_some_and(|number| self.words[number / 64] & (1 << (number % 64)) != 0)
    }

    /// Adds the members of `other`, which must have been made for the same range.
    pub fn insert_all(&mut self, other: &Self) {
        for (word, other_word) in self.words.iter_mut().zip(&other.words) {
            *word |= other_word;
        }
    }

    /// Whether any of `addresses` is a member.
    pub fn any_in(&self, mut addresses: Range<u64>) -> bool {
        addresses.any(|address| self.contains(address))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::AddressSet;

    proptest! {
        #[test]
        fn a_union_holds_what_was_inserted_within_the_range(
            first in prop::collection::vec(0..300u64, 0..20),
            second in prop::collection::vec(0..300u64, 0..20),
        ) {
            let set_of = |addresses: &[u64]| {
                let mut set = AddressSet::new(70..201);
                for address in addresses {
                    set.insert(*address);
                }
                set
            };
            let mut union = set_of(&first);
            union.insert_all(&set_of(&second));
            for address in 0..300 {
                let was_inserted = first.contains(&address) || second.contains(&address);
                let expected = was_inserted && (70..201).contains(&address);
                prop_assert_eq!(union.contains(address), expected);
            }
        }
    }
}

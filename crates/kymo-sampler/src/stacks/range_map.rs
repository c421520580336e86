//! A map from address ranges to values, in which a new range replaces what it overlaps, as `mmap` does.

use std::collections::BTreeMap;
use std::ops::Range;

/// Ranges of addresses that do not overlap, each with a value.
#[derive(Clone)]
pub struct RangeMap<T> {
    by_start: BTreeMap<u64, Entry<T>>,
}

#[derive(Clone)]
struct Entry<T> {
    end: u64,
    value: T,
}

impl<T> Default for RangeMap<T> {
    fn default() -> Self {
        Self {
            by_start: BTreeMap::new(),
        }
    }
}

impl<T: Clone> RangeMap<T> {
    /// The value of the range that holds `address`.
    pub fn get(&self, address: u64) -> Option<&T> {
        let (_, entry) = self.by_start.range(..=address).next_back()?;
        (address < entry.end).then_some(&entry.value)
    }

    /// The value of exactly this range.
    pub fn get_exact(&self, range: &Range<u64>) -> Option<&T> {
        let entry = self.by_start.get(&range.start)?;
        (entry.end == range.end).then_some(&entry.value)
    }

    /// Sets the value of a range. Returns whether any of its addresses had one before.
    pub fn insert(&mut self, range: Range<u64>, value: T) -> bool {
        let was_used = self.remove(&range);
        self.by_start.insert(
            range.start,
            Entry {
                end: range.end,
                value,
            },
        );
        was_used
    }

    /// Cuts `range` out of the ranges that it overlaps. Returns whether there were any.
    pub fn remove(&mut self, range: &Range<u64>) -> bool {
        let mut was_used = false;
        while let Some((&start, last)) = self.by_start.range(..range.end).next_back()
            && last.end > range.start
        {
            let old = last.clone();
            self.by_start.remove(&start);
            if old.end > range.end {
                self.by_start.insert(range.end, old.clone());
            }
            if start < range.start {
                self.by_start.insert(
                    start,
                    Entry {
                        end: range.start,
                        ..old
                    },
                );
            }
            was_used = true;
        }
        was_used
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn each_address_has_the_value_that_was_last_mapped_over_it(ranges in vec((0..40u64, 1..20u64), 0..12)) {
            let mut map = RangeMap::default();
            let mut expected = [None; 64];
            for (value, (start, length)) in ranges.into_iter().enumerate() {
                let covered = &mut expected[start as usize..][..length as usize];
                let was_used = covered.iter().any(Option::is_some);
                covered.fill(Some(value));
                prop_assert_eq!(map.insert(start..start + length, value), was_used);
            }
            for (address, value) in (0..).zip(expected) {
                prop_assert_eq!(map.get(address).copied(), value);
            }
        }
    }
}

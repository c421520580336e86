//! Keeps the decoder's maps from growing for as long as a program runs.

use std::collections::BTreeMap;

/// Inserts an entry, and then removes and returns the one with the lowest key if there are more than
/// `max_entries`. The keys are ids that count up, so that is the oldest.
pub fn insert_bounded<K: Ord, V>(
    map: &mut BTreeMap<K, V>,
    key: K,
    value: V,
    max_entries: usize,
) -> Option<V> {
    map.insert(key, value);
    if map.len() <= max_entries {
        return None;
    }
    map.pop_first().map(|(_, oldest)| oldest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_entry_too_many_evicts_the_lowest_key() {
        let mut map = BTreeMap::from([(5, 'a')]);
        assert_eq!(insert_bounded(&mut map, 7, 'b', 2), None);
        assert_eq!(insert_bounded(&mut map, 7, 'c', 2), None);
        assert_eq!(insert_bounded(&mut map, 6, 'd', 2), Some('a'));
        assert_eq!(Vec::from_iter(map), [(6, 'd'), (7, 'c')]);
    }
}

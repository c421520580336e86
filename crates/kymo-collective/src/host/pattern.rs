//! The test data with which operations are checked. No byte of it is zero, so a cleared buffer
//! never passes, and no two positions or seeds look alike, so misplaced or stale data does not.

/// The `index`th eight bytes of the pattern. The multipliers are odd constants of common hash
/// functions, and the last mask sets a bit in every byte.
fn word(seed: u64, index: usize) -> [u8; 8] {
    let position = index as u64 ^ seed.wrapping_mul(0xd6e8_feb8_6659_fd93);
    let mixed = position.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ (mixed >> 29)) | 0x0101_0101_0101_0101).to_le_bytes()
}

/// Writes the pattern of `seed` to `bytes`.
pub fn fill(bytes: &mut [u8], seed: u64) {
    let (words, rest) = bytes.as_chunks_mut();
    for (index, slot) in words.iter_mut().enumerate() {
        *slot = word(seed, index);
    }
    rest.copy_from_slice(&word(seed, words.len())[..rest.len()]);
}

/// How many elements differ from what [`fill`] writes. `element_bytes` must divide 8.
pub fn count_wrong(bytes: &[u8], seed: u64, element_bytes: usize) -> u64 {
    let wrong_in_word = |found: &[u8], index| {
        let right = word(seed, index);
        let elements = found.chunks(element_bytes).zip(right.chunks(element_bytes));
        elements.filter(|(found, right)| found != right).count() as u64
    };
    let (words, rest) = bytes.as_chunks();
    let mut wrong = wrong_in_word(rest, words.len());
    for (index, found) in words.iter().enumerate() {
        if *found != word(seed, index) {
            wrong += wrong_in_word(found, index);
        }
    }
    wrong
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrong_bytes_count_once_for_each_element() {
        let mut bytes = [0; 20];
        fill(&mut bytes, 7);
        assert_eq!(count_wrong(&bytes, 7, 4), 0);
        for position in [0, 1, 19] {
            bytes[position] = 0;
        }
        assert_eq!(count_wrong(&bytes, 7, 4), 2);
        assert_eq!(count_wrong(&bytes, 7, 1), 3);
    }

    #[test]
    fn cleared_and_stale_data_are_all_wrong() {
        let mut bytes = [0; 64];
        assert_eq!(count_wrong(&bytes, 1, 1), 64);
        fill(&mut bytes, 1);
        assert_eq!(count_wrong(&bytes, 2, 8), 8);
    }
}

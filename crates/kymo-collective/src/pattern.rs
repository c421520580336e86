//! The data of checks. No byte is zero, and no two places or seeds look alike.

fn word(seed: u64, index: usize) -> [u8; 8] {
    let mixed = (index as u64 ^ seed.wrapping_mul(0xd6e8_feb8_6659_fd93))
        .wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29 | 0x0101_0101_0101_0101).to_le_bytes()
}

pub fn fill(bytes: &mut [u8], seed: u64) {
    let (words, rest) = bytes.as_chunks_mut();
    words
        .iter_mut()
        .enumerate()
        .for_each(|(index, it)| *it = word(seed, index));
    rest.copy_from_slice(&word(seed, words.len())[..rest.len()]);
}

/// How many elements differ from what `fill` gives. Their size divides 8.
pub fn count_wrong(bytes: &[u8], seed: u64, element_bytes: usize) -> u64 {
    let differing = |found: &[u8], index| {
        let right = word(seed, index);
        found
            .chunks(element_bytes)
            .zip(right.chunks(element_bytes))
            .filter(|(a, b)| a != b)
            .count() as u64
    };
    let (words, rest) = bytes.as_chunks();
    let wrong = words
        .iter()
        .enumerate()
        .filter(|(index, it)| **it != word(seed, *index));
    wrong.map(|(index, it)| differing(it, index)).sum::<u64>() + differing(rest, words.len())
}

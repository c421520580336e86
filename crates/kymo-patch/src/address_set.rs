//! A set of addresses, at one bit for each byte of code.

use std::ops::Range;

pub struct AddressSet {
    range: Range<u64>,
    words: Vec<u64>,
}

impl AddressSet {
    /// A set that ignores addresses outside `range`.
    pub fn new(range: Range<u64>) -> Self {
        Self {
            words: vec![0; (range.end - range.start).div_ceil(64) as usize],
            range,
        }
    }

    #[inline]
    fn place(&self, address: u64) -> Option<(usize, u64)> {
        let offset = address.wrapping_sub(self.range.start);
        self.range
            .contains(&address)
            .then_some(((offset / 64) as usize, 1 << (offset % 64)))
    }

    #[inline]
    pub fn insert(&mut self, address: u64) {
        if let Some((word, bit)) = self.place(address) {
            self.words[word] |= bit;
        }
    }

    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        self.place(address)
            .is_some_and(|(word, bit)| self.words[word] & bit != 0)
    }

    pub fn add_all(&mut self, other: &Self) {
        self.words
            .iter_mut()
            .zip(&other.words)
            .for_each(|(own, other)| *own |= other);
    }

    pub fn any_in(&self, mut addresses: Range<u64>) -> bool {
        addresses.any(|address| self.contains(address))
    }
}

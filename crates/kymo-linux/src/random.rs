//! Random numbers for choosing when to sample. A sampler with a regular rhythm would keep step with
//! a loop of the profiled program, and always see the same part of it.

use std::hash::{BuildHasher, RandomState};

/// A random number that is at least 0 and under 1.
pub fn fraction() -> f64 {
    // Each `RandomState` has new keys, so its hash of any one value is random.
    let bits = RandomState::new().hash_one(0) >> 11;
    bits as f64 / (1u64 << 53) as f64
}

/// The fractional part of the golden ratio. Its multiples stay further from whole numbers than
/// those of any other number.
pub const GOLDEN: f64 = 0.618_033_988_749_895;

/// Numbers from 0 to 1 that start at random, and of which any run covers that range evenly.
/// An average over them converges much faster than one over independent random numbers.
pub struct EvenSequence(f64);

impl Default for EvenSequence {
    fn default() -> Self {
        Self(fraction())
    }
}

impl EvenSequence {
    /// The next number of the sequence.
    pub fn draw(&mut self) -> f64 {
        self.0 = (self.0 + GOLDEN).fract();
        self.0
    }
}

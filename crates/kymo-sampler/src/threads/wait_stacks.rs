//! Estimates the stacks of waits that ended before they could be read.
//!
//! Stacks are read at random times, so a wait is read with a chance that follows its length. Among
//! waits of about one length the chance is the same, and those that were read are a fair sample.
//! So a missed wait gets the last stack that was read in a wait of about its length.

use kymo_store::Stack;

/// The lengths in one class differ by at most 19%.
const CLASSES_PER_DOUBLING: f64 = 4.0;
/// If its own class has no stack, a wait takes one from a class that is at most this far away.
const MAX_CLASS_DISTANCE: u32 = 6;

/// The last stack that was read in a wait of each length.
#[derive(Default)]
pub struct WaitStacks {
    /// The classes in which a stack has been read.
    known: Vec<LengthClass>,
}

/// The waits of about one length.
struct LengthClass {
    class: u32,
    estimate: Estimate,
}

/// The likely stack of a wait that was not read.
#[derive(Clone, Copy)]
pub struct Estimate {
    pub stack: Stack,
    /// Whether waits of this length have had different stacks of late.
    pub is_contested: bool,
}

fn class_of(duration: u64) -> u32 {
    ((duration.max(1) as f64).log2() * CLASSES_PER_DOUBLING) as u32
}

impl WaitStacks {
    /// Takes in the stack that was read in a wait of this length.
    pub fn learn(&mut self, duration: u64, stack: Stack) {
        let class = class_of(duration);
        match self.known.iter_mut().find(|known| known.class == class) {
            Some(LengthClass { estimate, .. }) => {
                *estimate = Estimate {
                    stack,
                    is_contested: estimate.stack != stack,
                };
            }
            None => self.known.push(LengthClass {
                class,
                estimate: Estimate {
                    stack,
                    is_contested: false,
                },
            }),
        }
    }

    /// The likely stack of a wait of this length, if one like it has been read.
    pub fn estimate(&self, duration: u64) -> Option<Estimate> {
        let class = class_of(duration);
        let nearest = self
            .known
            .iter()
            .min_by_key(|known| known.class.abs_diff(class))?;
        (nearest.class.abs_diff(class) <= MAX_CLASS_DISTANCE).then_some(nearest.estimate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missed_wait_never_gets_the_stack_of_a_much_longer_one() {
        let [disk, network] = [1, 2].map(|leaf| Stack {
            callers: None,
            leaf: kymo_store::LocationId(leaf),
        });
        let mut stacks = WaitStacks::default();
        stacks.learn(6_000_000, network);
        assert!(stacks.estimate(150_000).is_none());
        stacks.learn(160_000, disk);
        stacks.learn(6_100_000, network);
        let estimates =
            [120_000, 4_000_000].map(|duration| stacks.estimate(duration).unwrap().stack);
        assert_eq!(estimates, [disk, network]);
    }
}

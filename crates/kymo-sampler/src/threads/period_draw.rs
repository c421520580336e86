//! Draws the random periods of the extra sampling clock that short threads inherit from their
//! parent, so that the periods are spread evenly over those children.
//!
//! A period holds for all children that start until the next draw. Their number varies, and is
//! lower under a short period, which slows them. So each draw goes to a range of periods that has
//! had the fewest children.

use kymo_linux::random::EvenSequence;

const RANGES: usize = 16;

/// A source of periods, which remembers how many children each range of them has had.
#[derive(Default)]
pub struct PeriodDraw {
    sequence: EvenSequence,
    /// By range, the children that have had a period in it.
    children: [u64; RANGES],
    /// The range of the last draw, and the children that had started before it.
    present: Option<(usize, u64)>,
}

impl PeriodDraw {
    /// Returns a fraction of the way through all periods. `started` counts all children so far.
    pub fn next(&mut self, started: u64) -> f64 {
        if let Some((range, before)) = self.present {
            self.children[range] += started - before;
        }
        let fewest = self.children.iter().min().copied().unwrap_or(0);
        loop {
            let fraction = self.sequence.draw();
            let range = (fraction * RANGES as f64) as usize;
            if self.children[range] == fewest {
                self.present = Some((range, started));
                return fraction;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_periods_get_their_share_even_if_they_slow_the_program() {
        let (mut draw, mut started, mut with_short) = (PeriodDraw::default(), 0, 0);
        for _ in 0..2000 {
            let is_short = draw.next(started) < 0.25;
            let children = if is_short { 1 } else { 3 };
            started += children;
            with_short += if is_short { children } else { 0 };
        }
        assert!(
            (with_short as f64 / started as f64 - 0.25).abs() < 0.01,
            "{with_short} of {started}"
        );
    }
}

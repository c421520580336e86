//! The time that each tick of a short thread's second clock stands for.
//!
//! The clock's period is drawn evenly from a range, so its first tick falls anywhere in that range
//! with equal chance. Over all periods, the weights make every moment of a thread's life count the
//! same.
//!
//! No tick comes before the shortest period, so that time is shared out between the two nearest
//! moments that are known. Its first half goes with the thread's start, which has no stack. Its
//! second half, the *lead-in*, goes with the earliest ticks, and is stored with a mark.

/// The range from which the periods of second clocks are drawn.
#[derive(Clone, Copy)]
pub struct PeriodRange {
    pub shortest: u64,
    /// The period of the usual clock, which is the longest.
    pub usual: u64,
}

impl PeriodRange {
    /// The period that lies this fraction of the way through the range.
    pub fn period_at(self, fraction: f64) -> u64 {
        self.shortest + (fraction * (self.usual - self.shortest) as f64) as u64
    }

    /// The weight of the tick with this number, from 1, of a clock with this period.
    ///
    /// Tick k falls at the age t if the period is t/k. So a weight w for such ticks gives that age
    /// w / (k × the range's width), and the sum of that over all k must be 1.
    pub fn weight(self, tick: u64, period: u64) -> f64 {
        let width = (self.usual - self.shortest) as f64;
        let age = tick * period;
        let last_tick = age / self.shortest;
        if tick == 1 {
            // The first tick makes up what the later ones at this age leave.
            width - age as f64 * sum_of_inverse_squares(2, last_tick)
        } else if age < self.usual {
            period as f64
        } else {
            // No first tick comes this late, so the later ones share the whole.
            let first_tick = age / self.usual + 1;
            let sum = sum_of_inverse_squares(first_tick.min(tick), last_tick.max(tick));
            width / (tick as f64 * sum)
        }
    }

    /// The weight that a tick has for the lead-in, beside its own. The first ticks of the periods
    /// up to twice the shortest share it.
    pub fn lead_in_weight(self, tick: u64, period: u64) -> f64 {
        if tick == 1 && period < 2 * self.shortest {
            (self.usual - self.shortest) as f64 / 2.0
        } else {
            0.0
        }
    }

    /// The time at a thread's start for which no tick stands.
    pub fn unseen_ns(self) -> u64 {
        self.shortest / 2
    }

    /// The weight of all ticks that a clock with this period has in `running_ns`, with the lead-in.
    pub fn weight_of_ticks_in(self, running_ns: u64, period: u64) -> f64 {
        let ticks = 1..=running_ns / period;
        ticks
            .map(|tick| self.weight(tick, period) + self.lead_in_weight(tick, period))
            .sum()
    }
}

/// The sum of 1/k² for k from `first`, which is at least 2, to `last`.
fn sum_of_inverse_squares(first: u64, last: u64) -> f64 {
    // The Euler-Maclaurin formula, for the sum from `from` to infinity.
    let tail = |from: u64| {
        let inverse = 1.0 / from as f64;
        inverse + inverse.powi(2) / 2.0 + inverse.powi(3) / 6.0
    };
    (tail(first) - tail(last + 1)).max(0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mean weight, over all periods, of the ticks between two ages. Times are in microseconds.
    fn mean_weight(range: PeriodRange, from: u64, to: u64) -> f64 {
        const STEPS: u32 = 10_000;
        let mut sum = 0.0;
        for step in 0..STEPS {
            let period = range.period_at((f64::from(step) + 0.5) / f64::from(STEPS));
            sum += range.weight_of_ticks_in(to * 1000, period)
                - range.weight_of_ticks_in(from * 1000, period);
        }
        sum / f64::from(STEPS) / 1000.0
    }

    #[test]
    fn every_part_of_a_short_life_gets_its_true_weight() {
        for usual in [100_000, 1_000_000] {
            let range = PeriodRange {
                shortest: 20_000,
                usual,
            };
            assert_eq!(mean_weight(range, 0, 20), 0.0);
            let with_lead_in = mean_weight(range, 20, 40);
            assert!((with_lead_in - 30.0).abs() < 0.3, "{with_lead_in}");
            let ages = [40, 50, 100, 400, 900, 1300, 2000, 2200, 7000];
            for (&from, &to) in ages.iter().zip(&ages[1..]) {
                let ratio = mean_weight(range, from, to) / (to - from) as f64;
                assert!((ratio - 1.0).abs() < 0.01, "{ratio} from {from} to {to} µs");
            }
        }
    }
}

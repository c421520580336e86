//! Estimates how one host's clock differs from the run's, as a straight line: an offset and a
//! drift.
//!
//! A message cannot arrive before it is sent, so each gives a bound on the offset at one time. The
//! line is fitted between those bounds. All numbers are nanoseconds.

/// No clock that works drifts faster.
const MAX_DRIFT: f64 = 1e-3;
/// A drift that explains less than this is taken for noise.
const NOISE: f64 = 10_000.0;

/// A time on the host's clock, and an offset of that clock.
pub type Point = [f64; 2];

/// What is known of the offset at different times.
#[derive(Default)]
pub struct Evidence {
    /// Lower bounds: with a smaller offset, a message would have arrived before it was sent.
    pub floors: Vec<Point>,
    /// Upper bounds, from the messages that go the other way.
    pub ceilings: Vec<Point>,
    /// Estimates, from ranks that have left a collective at about the same time.
    pub guesses: Vec<Point>,
}

/// The fitted offset at time zero, and its change for each nanosecond.
pub struct Line {
    pub offset: f64,
    pub drift: f64,
    /// How far off the line can be, if there are bounds on both sides.
    pub error: Option<f64>,
    /// The nanoseconds by which the bounds contradict each other.
    pub conflict: f64,
}

/// The drift at which a cost with one minimum is least, unless none is nearly as good.
fn best_drift(cost: impl Fn(f64) -> f64, is_as_good: impl Fn(f64, f64) -> bool) -> f64 {
    let [mut low, mut high] = [-MAX_DRIFT, MAX_DRIFT];
    for _ in 0..48 {
        let [left, right] = [low + (high - low) / 3.0, high - (high - low) / 3.0];
        if cost(left) < cost(right) {
            high = right
        } else {
            low = left
        }
    }
    if is_as_good(cost(0.0), cost(low)) {
        0.0
    } else {
        low
    }
}

/// The offsets of the points, with the drift taken out.
fn levelled(points: &[Point], drift: f64) -> impl Iterator<Item = f64> {
    points
        .iter()
        .map(move |[time, offset]| offset - drift * time)
}

impl Evidence {
    /// The lowest and the highest offset that the bounds allow at this drift.
    fn band(&self, drift: f64) -> [f64; 2] {
        [
            levelled(&self.floors, drift).fold(f64::NEG_INFINITY, f64::max),
            levelled(&self.ceilings, drift).fold(f64::INFINITY, f64::min),
        ]
    }

    fn median_guess(&self, drift: f64) -> f64 {
        let mut all = Vec::from_iter(levelled(&self.guesses, drift));
        *all.select_nth_unstable_by(self.guesses.len() / 2, f64::total_cmp)
            .1
    }

    /// The farthest that any line within the bounds gets from this one, at time zero or at `end`.
    fn error(&self, [offset, drift]: [f64; 2], end: f64) -> f64 {
        let fits = |drift| self.band(drift).is_sorted();
        let farthest = |mut beyond: f64| {
            let mut within = drift;
            for _ in 0..32 {
                let middle = within.midpoint(beyond);
                if fits(middle) {
                    within = middle
                } else {
                    beyond = middle
                }
            }
            within
        };
        let others = fits(drift).then(|| [-MAX_DRIFT, MAX_DRIFT].map(farthest));
        let distances = others
            .into_iter()
            .flatten()
            .chain([drift])
            .flat_map(|other| {
                self.band(other)
                    .into_iter()
                    .flat_map(move |bound| [bound - offset, bound - offset + (other - drift) * end])
            });
        distances.map(f64::abs).fold(0.0, f64::max)
    }

    /// Where the evidence leaves it open, the offset is zero. The clock is needed until `end`.
    pub fn fit(&self, end: f64) -> Line {
        let overlap = |drift| self.band(drift)[0] - self.band(drift)[1];
        let is_bounded = overlap(0.0).is_finite();
        let mut drift = if is_bounded {
            // Where the bounds are far apart, some drift always widens the band a little.
            best_drift(overlap, |none, best| {
                none <= best / 2.0 || none <= best + NOISE && (none <= 0.0 || best > 0.0)
            })
        } else {
            0.0
        };
        let mut offset = if is_bounded {
            self.band(drift).iter().sum::<f64>() / 2.0
        } else {
            0.0
        };
        // A rank that is always late leaves one side of the band far away.
        if !self.guesses.is_empty() && overlap(drift) < -2.0 * NOISE {
            let scatter = |drift| {
                let median = self.median_guess(drift);
                levelled(&self.guesses, drift)
                    .map(|guess| (guess - median).abs())
                    .sum::<f64>()
                    / self.guesses.len() as f64
            };
            let guessed = best_drift(scatter, |none, best| none <= 2.0 * best + NOISE / 2.0);
            drift = if overlap(guessed) <= 0.0 {
                guessed
            } else {
                drift
            };
            offset = self.median_guess(drift);
        }
        let [floor, ceiling] = self.band(drift);
        if floor <= ceiling {
            // A message takes at least this long, and rounding must not undo the order.
            let margin = ((ceiling - floor) / 2.0).min(100.0);
            offset = offset.max(floor + margin).min(ceiling - margin);
        }
        let error = is_bounded.then(|| self.error([offset, drift], end));
        Line {
            offset,
            drift,
            error,
            conflict: (floor - ceiling).max(0.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Made-up barriers, a tenth of a second apart, to which the other rank comes this late.
    fn barriers(lateness: f64) -> Evidence {
        let at = |error: f64| {
            Vec::from_iter(
                (0..50)
                    .map(|step| f64::from(step) * 1e8)
                    .map(|time| [time, 7e6 + 2e-4 * time + error]),
            )
        };
        Evidence {
            floors: at(-lateness - 2e3),
            ceilings: at(2e3),
            guesses: at(500.0),
        }
    }

    #[test]
    fn a_rank_that_is_always_late_does_not_pull_the_clock() {
        for lateness in [0.0, 2e7] {
            let line = barriers(lateness).fit(5e9);
            assert!((line.offset - 7e6).abs() < 1e3 && (line.drift - 2e-4).abs() < 1e-7);
            assert!(line.error.is_some_and(|error| error >= lateness));
        }
    }

    #[test]
    fn the_stated_error_holds_long_before_and_after_the_evidence() {
        for drift in [0.0, 1e-7, -4e-7, 2e-4] {
            let at =
                |error: f64| Vec::from_iter([4e9, 5e9].map(|time| [time, drift * time + error]));
            let line = Evidence {
                floors: at(-500.0),
                ceilings: at(900.0),
                guesses: vec![],
            }
            .fit(2e10);
            let error = |time: f64| (line.offset + (line.drift - drift) * time).abs();
            assert!(
                line.error
                    .is_some_and(|bound| (error(0.0).max(error(2e10))..5e4).contains(&bound))
            );
        }
    }

    /// Ranks that share a GPU, or a busy network, leave a collective milliseconds apart.
    #[test]
    fn scattered_evidence_gives_a_steady_clock_no_drift() {
        let at = |error: f64| {
            let point = |step: u32| {
                let noise = f64::from(step * 7 % 11) * 4e5 + f64::from(step) * 2e4;
                [9e9 + f64::from(step) * 2e7, error + noise]
            };
            Vec::from_iter((0..20).map(point))
        };
        let line = Evidence {
            floors: at(-9e6),
            ceilings: at(5e6),
            guesses: at(-2e6),
        }
        .fit(1e10);
        assert!(
            line.drift == 0.0 && line.offset.abs() < 1e6,
            "{} {}",
            line.offset,
            line.drift
        );
    }

    #[test]
    fn messages_in_one_direction_move_a_clock_only_as_far_as_they_must() {
        let fit = |floor| {
            Evidence {
                floors: vec![[0.0, floor]],
                ..Evidence::default()
            }
            .fit(0.0)
        };
        assert_eq!([fit(-5e3).offset, fit(5e3).offset], [0.0, 5100.0]);
        assert_eq!(fit(5e3).error, None);
    }
}

//! Estimates how one host's clock differs from the run's, as a straight line: an offset and a
//! drift.
//!
//! A message cannot arrive before it is sent, so each gives a bound on the offset at one time. The
//! line is fitted between those bounds. All numbers are nanoseconds.

/// No clock that works drifts faster.
const MAX_DRIFT: f64 = 1e-3;
/// A drift that explains less than this is taken for noise.
const NOISE: f64 = 10_000.0;

/// A message takes at least this long, and rounding must not put its arrival before its sending.
const MARGIN: f64 = 100.0;

/// An offset of the host's clock, at one time on that clock.
#[derive(Clone, Copy)]
pub struct Point {
    pub time: f64,
    pub offset: f64,
}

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

/// The offsets at time zero that the bounds allow, at one drift.
#[derive(Clone, Copy)]
struct Band {
    floor: f64,
    ceiling: f64,
}

impl Band {
    /// Returns how far the band's floor lies above its ceiling: below zero if they leave room.
    fn conflict(self) -> f64 {
        self.floor - self.ceiling
    }
}

/// The drift at which `cost` is lowest, by ternary search. The cost must have one minimum.
fn cheapest_drift(cost: impl Fn(f64) -> f64) -> f64 {
    let mut low = -MAX_DRIFT;
    let mut high = MAX_DRIFT;
    for _ in 0..48 {
        let third = (high - low) / 3.0;
        if cost(low + third) < cost(high - third) {
            high -= third;
        } else {
            low += third;
        }
    }
    low
}

/// The offsets of the points, with the drift taken out.
fn levelled(points: &[Point], drift: f64) -> impl Iterator<Item = f64> {
    points
        .iter()
        .map(move |point| point.offset - drift * point.time)
}

impl Evidence {
    /// Fits the line for a clock that is needed until `end`. Where the evidence leaves the offset open,
    /// it is zero.
    pub fn fit(&self, end: f64) -> Line {
        let has_both_bounds = self.band(0.0).conflict().is_finite();
        let mut drift = 0.0;
        let mut offset = 0.0;
        if has_both_bounds {
            drift = self.drift_by_bounds();
            let band = self.band(drift);
            offset = (band.floor + band.ceiling) / 2.0;
        }
        // A rank that is always late leaves one side of the band far away, so its middle is wrong.
        let is_band_wide = self.band(drift).conflict() < -2.0 * NOISE;
        if is_band_wide && !self.guesses.is_empty() {
            let guessed = self.drift_by_guesses();
            if self.band(guessed).conflict() <= 0.0 {
                drift = guessed;
            }
            offset = self.median_guess(drift);
        }
        let band = self.band(drift);
        if band.floor <= band.ceiling {
            let margin = MARGIN.min((band.ceiling - band.floor) / 2.0);
            offset = offset.max(band.floor + margin).min(band.ceiling - margin);
        }
        Line {
            offset,
            drift,
            error: has_both_bounds.then(|| self.error(offset, drift, end)),
            conflict: band.conflict().max(0.0),
        }
    }

    fn band(&self, drift: f64) -> Band {
        Band {
            floor: levelled(&self.floors, drift).fold(f64::NEG_INFINITY, f64::max),
            ceiling: levelled(&self.ceilings, drift).fold(f64::INFINITY, f64::min),
        }
    }

    /// The drift that leaves the most room between the bounds, or zero if that is nearly as good.
    /// Where the bounds are far apart, some drift always widens the band a little.
    fn drift_by_bounds(&self) -> f64 {
        let best = cheapest_drift(|drift| self.band(drift).conflict());
        let with_best = self.band(best).conflict();
        let without = self.band(0.0).conflict();
        let leaves_half_the_room = without <= with_best / 2.0;
        let only_drift_fits = without > 0.0 && with_best <= 0.0;
        let gains_only_noise = without <= with_best + NOISE && !only_drift_fits;
        if leaves_half_the_room || gains_only_noise {
            0.0
        } else {
            best
        }
    }

    /// The drift at which the guesses scatter least, or zero unless that more than halves their scatter.
    fn drift_by_guesses(&self) -> f64 {
        let scatter = |drift| {
            let median = self.median_guess(drift);
            let distances = levelled(&self.guesses, drift).map(|guess| (guess - median).abs());
            distances.sum::<f64>() / self.guesses.len() as f64
        };
        let best = cheapest_drift(scatter);
        if scatter(0.0) <= 2.0 * scatter(best) + NOISE / 2.0 {
            0.0
        } else {
            best
        }
    }

    fn median_guess(&self, drift: f64) -> f64 {
        let mut offsets = Vec::from_iter(levelled(&self.guesses, drift));
        let (_, median, _) = offsets.select_nth_unstable_by(self.guesses.len() / 2, f64::total_cmp);
        *median
    }

    /// The farthest that any line within the bounds gets from the given one, at time zero or at `end`.
    /// The lines that get farthest have the highest or the lowest drift that fits.
    fn error(&self, offset: f64, drift: f64, end: f64) -> f64 {
        let mut drifts = vec![drift];
        if self.allows(drift) {
            drifts.push(self.last_allowed_drift(drift, -MAX_DRIFT));
            drifts.push(self.last_allowed_drift(drift, MAX_DRIFT));
        }
        let mut farthest = 0.0f64;
        for other_drift in drifts {
            let band = self.band(other_drift);
            for other_offset in [band.floor, band.ceiling] {
                let at_zero = other_offset - offset;
                let at_end = at_zero + (other_drift - drift) * end;
                farthest = farthest.max(at_zero.abs()).max(at_end.abs());
            }
        }
        farthest
    }

    fn allows(&self, drift: f64) -> bool {
        self.band(drift).conflict() <= 0.0
    }

    /// The drift nearest to `beyond` that the bounds allow, by bisection from one that they do.
    fn last_allowed_drift(&self, mut allowed: f64, mut beyond: f64) -> f64 {
        for _ in 0..32 {
            let middle = allowed.midpoint(beyond);
            if self.allows(middle) {
                allowed = middle;
            } else {
                beyond = middle;
            }
        }
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Made-up barriers, a tenth of a second apart, to which the other rank comes this late.
    fn barriers(lateness: f64) -> Evidence {
        let at = |error: f64| {
            Vec::from_iter((0..50).map(|step| f64::from(step) * 1e8).map(|time| Point {
                time,
                offset: 7e6 + 2e-4 * time + error,
            }))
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
            let at = |error: f64| {
                Vec::from_iter([4e9, 5e9].map(|time| Point {
                    time,
                    offset: drift * time + error,
                }))
            };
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
                Point {
                    time: 9e9 + f64::from(step) * 2e7,
                    offset: error + noise,
                }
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
                floors: vec![Point {
                    time: 0.0,
                    offset: floor,
                }],
                ..Evidence::default()
            }
            .fit(0.0)
        };
        assert_eq!([fit(-5e3).offset, fit(5e3).offset], [0.0, 5100.0]);
        assert_eq!(fit(5e3).error, None);
    }
}

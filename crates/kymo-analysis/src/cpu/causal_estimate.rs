//! The statistics of causal profiling: how much sooner a program makes progress in some experiments
//! than in others, with a 95% confidence interval.
//!
//! An *experiment* pretends for a while that some code is faster. It gives a time, and a number of
//! visits to a *progress point*, which is a place in the program that marks one unit of work. Their
//! ratio is the *period*: the time for one unit of progress.

/// Student's t for a two-sided 95% interval, from one degree of freedom on.
const T_VALUES: [f64; 10] = [12.71, 4.3, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23];

/// By how many percent a period or a latency would fall.
#[derive(Clone, Copy, Debug)]
pub struct Gain {
    /// The best estimate.
    pub predicted: f64,
    /// The lower end of its 95% confidence interval.
    pub low: f64,
    /// The upper end of that interval.
    pub high: f64,
}

/// The sums over some experiments from which their period and its error follow.
#[derive(Clone, Copy, Default)]
pub struct PeriodSums {
    experiments: f64,
    time: f64,
    visits: f64,
    time_squared: f64,
    time_by_visits: f64,
    visits_squared: f64,
}

/// An estimate of the period, and the square of its standard error.
struct Period {
    mean: f64,
    variance: f64,
}

impl PeriodSums {
    /// The sums of one experiment.
    pub fn of(time: f64, visits: f64) -> Self {
        Self {
            experiments: 1.0,
            time,
            visits,
            time_squared: time * time,
            time_by_visits: time * visits,
            visits_squared: visits * visits,
        }
    }

    /// The sums of both sets of experiments.
    pub fn plus(self, other: Self) -> Self {
        Self {
            experiments: self.experiments + other.experiments,
            time: self.time + other.time,
            visits: self.visits + other.visits,
            time_squared: self.time_squared + other.time_squared,
            time_by_visits: self.time_by_visits + other.time_by_visits,
            visits_squared: self.visits_squared + other.visits_squared,
        }
    }

    pub fn experiments(self) -> usize {
        self.experiments as usize
    }

    pub fn visits(self) -> u64 {
        self.visits as u64
    }

    /// The ratio estimator p = Σt / Σv. `None` if there is too little data for its error.
    ///
    /// The error of p is Σ(t − p·v) / Σv. The n residuals t − p·v have the sample variance
    /// Σ(t − p·v)² / (n − 1), and their sum has n times that.
    fn period(self) -> Option<Period> {
        if self.experiments < 2.0 || self.visits <= 0.0 {
            return None;
        }
        let mean = self.time / self.visits;
        let squared_residuals = self.time_squared - 2.0 * mean * self.time_by_visits
            + mean * mean * self.visits_squared;
        let variance_of_sum =
            squared_residuals.max(0.0) * self.experiments / (self.experiments - 1.0);
        Some(Period {
            mean,
            variance: variance_of_sum / self.visits.powi(2),
        })
    }

    /// How much shorter the period is than that of `baseline`. `None` if either has too little data.
    ///
    /// The gain is 1 − r, for the ratio r = p / b of the periods. To first order a small error
    /// changes r by (dp − r·db) / b, so r has the variance (var p + r²·var b) / b².
    pub fn gain_over(self, baseline: Self) -> Option<Gain> {
        let period = self.period()?;
        let base = baseline.period().filter(|base| base.mean > 0.0)?;
        let ratio = period.mean / base.mean;
        // The smaller set gives the degrees of freedom, which errs towards a wide interval.
        let t = student_t(self.experiments().min(baseline.experiments()) - 1);
        let predicted = 100.0 * (1.0 - ratio);
        let margin =
            100.0 * t * (period.variance + ratio * ratio * base.variance).sqrt() / base.mean;
        Some(Gain {
            predicted,
            low: predicted - margin,
            high: (predicted + margin).min(100.0),
        })
    }
}

/// Beyond the table, t approaches the normal distribution's 1.96 about as one over the degrees.
fn student_t(degrees_of_freedom: usize) -> f64 {
    match T_VALUES.get(degrees_of_freedom - 1) {
        Some(t) => *t,
        None => 1.96 + 2.6 / degrees_of_freedom as f64,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn t_beyond_the_table_is_near_its_exact_value() {
        for (degrees, exact) in [(11, 2.201), (20, 2.086), (60, 2.0)] {
            assert!((student_t(degrees) - exact).abs() < 0.006, "{degrees}");
        }
    }

    #[test]
    fn one_experiment_predicts_nothing_and_equal_periods_leave_no_doubt() {
        let baseline = PeriodSums::of(400.0, 4.0).plus(PeriodSums::of(800.0, 8.0));
        let faster = PeriodSums::of(300.0, 4.0);
        assert!(faster.gain_over(baseline).is_none());
        let gain = faster
            .plus(PeriodSums::of(150.0, 2.0))
            .gain_over(baseline)
            .unwrap();
        assert_eq!([gain.low, gain.predicted, gain.high], [25.0; 3]);
    }
}

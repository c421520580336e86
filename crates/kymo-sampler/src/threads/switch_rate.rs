//! Decides when a program's context switches are too frequent to record one by one.
//!
//! Their records cost the program up to a microsecond for each switch. While threads run for only a
//! few microseconds at a time, the sampler polls the scheduler's totals instead. Those polls are
//! called *summaries*.

/// Summaries begin when threads run for less than this on average, and end at twice as much.
const SHORT_SLICE_NS: u64 = 10_000;
/// They also need this many switches a second, and end at half as many.
const HIGH_RATE: u64 = 20_000;
/// A thread that starts and ends between two polls would be missed, so starts must be this rare.
const SLICES_PER_START: u64 = 200;
/// The time over which the rate is judged: short to begin summaries, and longer to end them.
const RECORDING_WINDOW_NS: u64 = 10_000_000;
const SUMMARY_WINDOW_NS: u64 = 50_000_000;

/// What all threads have done so far.
#[derive(Clone, Copy, Default)]
pub struct Activity {
    /// How often a thread has been given a CPU.
    pub slices: u64,
    pub running_ns: u64,
    /// How many threads have been created.
    pub starts: u64,
}

/// Measures the rate of switches over short windows of time.
#[derive(Default)]
pub struct SwitchRate {
    /// When the present window began, and the totals then.
    window: Option<(u64, Activity)>,
}

impl SwitchRate {
    /// Whether switches should be summarised from now on.
    pub fn wants_summaries(&mut self, is_summarising: bool, totals: Activity, now: u64) -> bool {
        let (start, before) = *self.window.get_or_insert((now, totals));
        let elapsed = now.saturating_sub(start);
        let window_ns = if is_summarising {
            SUMMARY_WINDOW_NS
        } else {
            RECORDING_WINDOW_NS
        };
        if elapsed < window_ns {
            return is_summarising;
        }
        self.window = Some((now, totals));
        // Counting each slice twice while summarising keeps a borderline program from flapping.
        let hysteresis = if is_summarising { 2 } else { 1 };
        let slices = (totals.slices - before.slices) * hysteresis;
        let is_rate_high =
            u128::from(slices) * 1_000_000_000 > u128::from(HIGH_RATE) * u128::from(elapsed);
        let are_slices_short = totals.running_ns - before.running_ns < slices * SHORT_SLICE_NS;
        let are_starts_rare = (totals.starts - before.starts) * SLICES_PER_START < slices;
        is_rate_high && are_slices_short && are_starts_rare
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decide(is_summarising: bool, slices: u64, running_ms: u64, starts: u64) -> bool {
        let mut rate = SwitchRate::default();
        rate.wants_summaries(is_summarising, Activity::default(), 0);
        let second = Activity {
            slices,
            running_ns: running_ms * 1_000_000,
            starts,
        };
        rate.wants_summaries(is_summarising, second, 1_000_000_000)
    }

    #[test]
    fn only_a_flood_of_short_slices_in_lasting_threads_is_summarised() {
        assert!(decide(false, 400_000, 1000, 2));
        assert!(!decide(false, 400_000, 16_000, 2), "many busy CPUs");
        assert!(!decide(false, 2000, 5, 0), "a program that is mostly idle");
        assert!(
            !decide(false, 400_000, 1000, 50_000),
            "a thread for each task"
        );
        assert!(decide(true, 70_000, 1000, 0) && !decide(false, 70_000, 1000, 0));
    }
}

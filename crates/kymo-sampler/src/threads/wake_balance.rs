//! Keeps the first moments after a wake-up from getting more samples than their time is worth.
//!
//! A clock that expires while its thread is being switched fires soon after the thread next runs,
//! and in a virtual machine that can be put off again until a long burst comes. Such a sample
//! belongs to the switch, but has the stack of whatever follows the wait. It cannot be told from
//! its neighbours, but the records of switches tell two things:
//!
//! - **How many** such samples there are: those beyond what the threads' running time is worth.
//! - **Where** they fall: at the distances from a wake-up that have more samples than time.
//!
//! That many are dropped at those distances, and their time then shows as not sampled.

use kymo_store::ThreadState;

/// The time after a wake-up is divided into this many steps of this length.
const STEPS: usize = 16;
const STEP_NS: u64 = 16_000;
/// The most that a clock runs during one wait's two switches, even in a virtual machine. Only that
/// time can have put samples off, so a larger surplus has another cause.
const MAX_SWITCH_NS: u64 = 20_000;

/// A thread's running time since it last woke. A pre-emption does not end a burst.
#[derive(Default)]
pub struct Burst {
    /// `None` until the thread has been seen to wait.
    ran_ns: Option<u64>,
    running_since: Option<u64>,
}

/// A sample that may have been put off by a switch.
#[derive(Clone, Copy)]
pub struct WakeSample {
    pub time: u64,
    /// The running time that it stands for.
    pub period: u64,
    pub is_in_kernel: bool,
}

/// What has happened at one distance from a wake-up.
#[derive(Clone, Copy, Default)]
struct Step {
    /// The time that all threads have run at this distance from a wake-up.
    running_ns: u64,
    /// The samples outside the kernel that were kept. Those inside it must not push them out.
    kept_samples: u64,
    /// All samples outside the kernel at this distance, whether they were kept or dropped.
    seen_samples: u64,
}

/// Compares the samples with the running time at each distance from a wake-up, over all threads.
#[derive(Default)]
pub struct WakeBalance {
    steps: [Step; STEPS],
    /// The samples in all bursts, with those after the last step and those that were dropped.
    seen_samples: u64,
    dropped_samples: u64,
    waits: u64,
    preemptions: u64,
    /// The length of all bursts, with their time after the last step.
    burst_ns: u64,
}

impl WakeBalance {
    /// Takes in a thread's change of state. `None` stands for a state that will not be known.
    pub fn switch(&mut self, burst: &mut Burst, state: Option<ThreadState>, time: u64) {
        self.advance(burst, time);
        burst.running_since = (state == Some(ThreadState::Running)).then_some(time);
        match state {
            Some(ThreadState::Blocked) => {
                burst.ran_ns = Some(0);
                self.waits += 1;
            }
            Some(ThreadState::Preempted) => self.preemptions += u64::from(burst.ran_ns.is_some()),
            Some(ThreadState::Running) => {}
            None => burst.ran_ns = None,
        }
    }

    /// Counts the running time of a burst up to `time`. Returns the burst's length, unless its
    /// thread is not running or its start is unknown.
    fn advance(&mut self, burst: &mut Burst, time: u64) -> Option<u64> {
        let (from, since) = (burst.ran_ns?, burst.running_since?);
        let to = from + time.saturating_sub(since);
        self.add_running_time(from, to);
        self.burst_ns += to - from;
        burst.ran_ns = Some(to);
        burst.running_since = Some(time.max(since));
        Some(to)
    }

    fn add_running_time(&mut self, mut from: u64, to: u64) {
        for (index, step) in self
            .steps
            .iter_mut()
            .enumerate()
            .skip((from / STEP_NS) as usize)
        {
            let end = to.min((index as u64 + 1) * STEP_NS);
            step.running_ns += end - from;
            from = end;
            if from == to {
                break;
            }
        }
    }

    /// Whether to keep a sample that was taken in this burst.
    pub fn admits(&mut self, burst: &mut Burst, sample: WakeSample) -> bool {
        let Some(length) = self.advance(burst, sample.time) else {
            return true;
        };
        self.seen_samples += 1;
        // A thread that is in the kernel has the stack of its wait, to which the switch belongs.
        if sample.is_in_kernel {
            return true;
        }
        let index = (length / STEP_NS) as usize;
        if index >= STEPS {
            return true;
        }
        let may_drop = self.has_surplus(sample.period) && self.piles_up(index, sample.period);
        let step = &mut self.steps[index];
        step.seen_samples += 1;
        if may_drop && step.kept_samples * sample.period > step.running_ns {
            self.dropped_samples += 1;
            return false;
        }
        step.kept_samples += 1;
        true
    }

    /// Whether the step at `index` has more samples than chance explains, alone or together with the
    /// steps before it. A late timer spreads its surplus over several, each of which may look fair.
    fn piles_up(&self, index: usize, period: u64) -> bool {
        let (mut seen, mut due) = (0.0, 0.0);
        self.steps[..=index].iter().rev().any(|step| {
            seen += step.seen_samples as f64;
            due += step.running_ns as f64 / period as f64;
            // The standard error of a count is its root. Within two of those, a surplus is chance.
            seen > due + 2.0 * due.sqrt()
        })
    }

    /// Whether the switches of waits have caused more samples than have been dropped.
    ///
    /// The steps alone cannot tell. A sample's own interrupt counts as running time, but no other
    /// sample can fall into it. So even a fair clock is ahead in the steps where short bursts end.
    fn has_surplus(&self, period: u64) -> bool {
        // The clocks run during switches, which the bursts leave out.
        let switching_ns = (self.seen_samples * period).saturating_sub(self.burst_ns);
        // The switches of a pre-emption are part of the code that it interrupts, so their samples
        // are in the right place.
        let ns_per_switch = switching_ns / (self.waits + self.preemptions).max(1);
        let misplaced_ns = self.waits * ns_per_switch.min(MAX_SWITCH_NS);
        (self.dropped_samples + 1) * period <= misplaced_ns
    }
}

#[cfg(test)]
mod tests {
    use kymo_linux::random;

    use super::*;

    const PERIOD: u64 = 1_000_000;
    const BURST_NS: u64 = 100_000;

    /// Runs bursts that last a tenth of a period. `sample_at` gives the moments of a burst's samples.
    /// Returns the moments of those that were kept.
    fn kept_samples(sample_at: fn(u64) -> Vec<u64>, is_in_kernel: bool) -> Vec<u64> {
        let (mut balance, mut burst) = (WakeBalance::default(), Burst::default());
        let mut kept = Vec::new();
        for number in 0..200_000 {
            let start = number * 2 * BURST_NS;
            balance.switch(&mut burst, Some(ThreadState::Running), start);
            for moment in sample_at(number) {
                let sample = WakeSample {
                    time: start + moment,
                    period: PERIOD,
                    is_in_kernel,
                };
                kept.extend(balance.admits(&mut burst, sample).then_some(moment));
            }
            balance.switch(&mut burst, Some(ThreadState::Blocked), start + BURST_NS);
        }
        kept
    }

    fn fair_sample(number: u64) -> Vec<u64> {
        // Golden steps spread the samples evenly over a burst, and alike in every run.
        let moment = ((number as f64 * random::GOLDEN).fract() * BURST_NS as f64) as u64;
        Vec::from_iter(number.is_multiple_of(PERIOD / BURST_NS).then_some(moment))
    }

    #[test]
    fn fair_samples_are_kept() {
        assert!(kept_samples(fair_sample, false).len() > 19_990);
    }

    fn piling_samples(number: u64) -> Vec<u64> {
        let mut moments = fair_sample(number);
        moments.extend(number.is_multiple_of(50).then_some(60_000));
        moments.sort_unstable();
        moments
    }

    #[test]
    fn no_more_samples_are_dropped_than_switches_could_have_put_off() {
        // 200,000 waits have 4 s of switches at most, which is 4,000 samples.
        assert!(kept_samples(|_| vec![60_000], false).len() >= 196_000);
    }

    #[test]
    fn samples_of_long_bursts_are_kept_even_if_they_fall_at_one_point() {
        let (mut balance, mut burst) = (WakeBalance::default(), Burst::default());
        for start in (0..1000).map(|number| number * 10 * PERIOD) {
            balance.switch(&mut burst, Some(ThreadState::Running), start);
            let sample = WakeSample {
                time: start + 60_000,
                period: PERIOD,
                is_in_kernel: false,
            };
            assert!(balance.admits(&mut burst, sample));
            balance.switch(&mut burst, Some(ThreadState::Blocked), start + PERIOD);
        }
    }

    /// Runs bursts of 40 µs. A fair clock samples every 20th, and the sample's interrupt makes that
    /// burst longer, as it does in a virtual machine.
    #[test]
    fn samples_are_kept_if_only_their_own_interrupts_lack_samples() {
        const INTERRUPT_NS: u64 = 200_000;
        let (mut balance, mut burst) = (WakeBalance::default(), Burst::default());
        for number in 0..200_000 {
            let start = number * PERIOD;
            let mut length = 40_000;
            balance.switch(&mut burst, Some(ThreadState::Running), start);
            if number % 20 == 19 {
                let part = (number as f64 * random::GOLDEN).fract();
                let sample = WakeSample {
                    time: start + (part * length as f64) as u64,
                    period: PERIOD,
                    is_in_kernel: false,
                };
                balance.admits(&mut burst, sample);
                length += INTERRUPT_NS;
            }
            balance.switch(&mut burst, Some(ThreadState::Blocked), start + length);
        }
        assert_eq!(balance.dropped_samples, 0);
    }

    #[test]
    fn the_surplus_that_preemptions_cause_is_kept() {
        let mut balance = WakeBalance {
            seen_samples: 1040,
            burst_ns: 1000 * PERIOD,
            waits: 3000,
            preemptions: 1000,
            dropped_samples: 29,
            ..WakeBalance::default()
        };
        assert!(balance.has_surplus(PERIOD));
        balance.dropped_samples += 1;
        assert!(!balance.has_surplus(PERIOD));
    }

    #[test]
    fn samples_in_the_kernel_are_kept_even_if_they_pile_up() {
        assert_eq!(kept_samples(piling_samples, true).len(), 24_000);
    }

    #[test]
    fn samples_that_pile_up_in_the_kernel_push_no_others_out() {
        let (mut balance, mut burst) = (WakeBalance::default(), Burst::default());
        for number in 0..200_000 {
            let start = number * 2 * BURST_NS;
            balance.switch(&mut burst, Some(ThreadState::Running), start);
            for moment in piling_samples(number) {
                let sample = WakeSample {
                    time: start + moment,
                    period: PERIOD,
                    is_in_kernel: moment == 60_000,
                };
                balance.admits(&mut burst, sample);
            }
            balance.switch(&mut burst, Some(ThreadState::Blocked), start + BURST_NS);
        }
        assert!(balance.dropped_samples < 10, "{}", balance.dropped_samples);
    }

    #[test]
    fn a_surplus_that_is_spread_over_several_steps_is_dropped() {
        let spread = |number: u64| {
            let mut moments = fair_sample(number);
            let is_late = number.is_multiple_of(250);
            moments.extend(is_late.then_some(20_000 + number / 250 % 4 * STEP_NS));
            moments.sort_unstable();
            moments
        };
        // The bursts have the time for 20,000 samples, and 800 more come late.
        let kept = kept_samples(spread, false).len();
        assert!((19_950..20_100).contains(&kept), "{kept}");
    }

    #[test]
    fn samples_that_pile_up_after_a_wake_up_are_dropped() {
        let kept = kept_samples(piling_samples, false);
        // The 16 µs around that moment had 7,200 samples, and have the time for 3,200.
        let nearby = kept
            .iter()
            .filter(|moment| (48_000..64_000).contains(*moment))
            .count();
        assert!((3150..3350).contains(&nearby), "{nearby}");
    }
}

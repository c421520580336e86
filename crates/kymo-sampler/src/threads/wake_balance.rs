//! Keeps the first moments after a wake-up from getting more samples than their time is worth.
//!
//! A clock that expires while its thread is being switched fires soon after the thread next runs,
//! and in a virtual machine that can be put off again until a long burst comes. Such a sample
//! belongs to the switch, but has the stack of whatever follows the wait. It cannot be told from
//! its neighbours, but the records of switches give the time that was spent at each distance from a
//! wake-up. Samples beyond that are dropped, and their time then shows as not sampled.

use kymo_store::ThreadState;

/// The time after a wake-up is divided into this many steps of this length.
const STEPS: usize = 16;
const STEP_NS: u64 = 16_000;
/// Samples are dropped only if all steps together have had this many times their due. Even a fair
/// clock is a few percent ahead early in a burst, as no sample falls into another one's interrupt.
const SURPLUS_FACTOR: f64 = 1.1;
/// The most that a clock runs during one wait's two switches, even in a virtual machine. Only that
/// time can have put samples off, so a larger surplus is chance.
const MAX_SWITCH_NS: u64 = 20_000;

/// A thread's running time since it last woke. A pre-emption does not end a burst.
#[derive(Default)]
pub struct Burst {
    /// `None` until the thread has been seen to wait.
    ran_ns: Option<u64>,
    running_since: Option<u64>,
}

impl Burst {
    fn length_at(&self, time: u64) -> Option<u64> {
        Some(self.ran_ns? + time.saturating_sub(self.running_since?))
    }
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
    kept_samples: u64,
}

/// Compares the samples with the running time at each distance from a wake-up, over all threads.
#[derive(Default)]
pub struct WakeBalance {
    steps: [Step; STEPS],
    /// The samples in all steps, with those that were dropped.
    seen_samples: u64,
    dropped_samples: u64,
    waits: u64,
    /// The length of all bursts, with their time after the last step.
    burst_ns: u64,
}

impl WakeBalance {
    /// Takes in a thread's change of state. `None` stands for a state that will not be known.
    pub fn switch(&mut self, burst: &mut Burst, state: Option<ThreadState>, time: u64) {
        if let Some((from, to)) = burst.ran_ns.zip(burst.length_at(time)) {
            self.add_running_time(from, to);
            self.burst_ns += to - from;
            burst.ran_ns = Some(to);
        }
        burst.running_since = (state == Some(ThreadState::Running)).then_some(time);
        match state {
            Some(ThreadState::Blocked) => {
                burst.ran_ns = Some(0);
                self.waits += 1;
            }
            Some(ThreadState::Running | ThreadState::Preempted) => {}
            None => burst.ran_ns = None,
        }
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
    pub fn admits(&mut self, burst: &Burst, sample: WakeSample) -> bool {
        let WakeSample {
            time,
            period,
            is_in_kernel,
        } = sample;
        let index = burst
            .length_at(time)
            .map(|length| (length / STEP_NS) as usize);
        let Some(index) = index.filter(|index| *index < STEPS) else {
            return true;
        };
        self.seen_samples += 1;
        let has_surplus = self.has_surplus(period);
        let step = &mut self.steps[index];
        // Chance alone moves a count by its root.
        let due = step.running_ns as f64 / period as f64;
        let is_due = step.kept_samples as f64 <= due + due.sqrt();
        // A thread that is still in the kernel has the stack of its wait, to which the switch belongs.
        let is_kept = is_due || !has_surplus || is_in_kernel;
        step.kept_samples += u64::from(is_kept);
        self.dropped_samples += u64::from(!is_kept);
        is_kept
    }

    fn has_surplus(&self, period: u64) -> bool {
        let running_ns: u64 = self.steps.iter().map(|step| step.running_ns).sum();
        let due = running_ns as f64 / period as f64;
        // Bursts that last about a period are sampled at nearly the same point many times in a row.
        // That evens out by itself, and switches are only a small part of such a program's time.
        let are_bursts_short = running_ns > self.burst_ns / 3 * 2;
        let could_be_of_switches =
            (self.dropped_samples + 1) * period <= self.waits * MAX_SWITCH_NS;
        are_bursts_short
            && could_be_of_switches
            && self.seen_samples as f64 > SURPLUS_FACTOR * due + due.sqrt() + 1.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use kymo_linux::random;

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
                kept.extend(balance.admits(&burst, sample).then_some(moment));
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
            assert!(balance.admits(&burst, sample));
            balance.switch(&mut burst, Some(ThreadState::Blocked), start + PERIOD);
        }
    }

    #[test]
    fn samples_in_the_kernel_are_kept_even_if_they_pile_up() {
        assert_eq!(kept_samples(piling_samples, true).len(), 24_000);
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

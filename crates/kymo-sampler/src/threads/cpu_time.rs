//! Makes the samples add up to the program's CPU time.
//!
//! Two clocks cause samples: the *usual* one, and a faster *second* one that short threads get.
//! Both fire more often than was asked for, so their samples are thinned until each stands for
//! exactly one period. Each thread's running time is known too. What its samples do not cover
//! becomes samples of a marker such as `[not sampled]`, so that all shares are of the whole.

use kymo_linux::random;

use crate::threads::young_threads::TickWeight;

/// The second clock of short threads is right only on average. This many periods are held back
/// until the end, so that its swings do not count as time that was missed.
const RESERVED_PERIODS: i64 = 16;

/// How one thread's samples compare with its CPU time.
pub struct ThreadTime {
    /// The time that its kept samples claim beyond what the usual clock has measured.
    shortfall: i64,
    /// The shortfall at which its next sample is dropped.
    next_drop: i64,
    /// Its running time, as far as that has been counted.
    counted_ns: u64,
    /// The part of its running time that no sample stands for. It is below zero if the thread has
    /// had luck.
    unsampled_ns: i64,
}

/// What is stored of one sample.
#[derive(Clone, Copy, Default)]
pub struct Kept {
    pub sample: bool,
    /// A marked copy of the sample, for the time just before a short thread's first one.
    pub lead_in: bool,
}

impl Kept {
    /// Only the sample itself, if `is_kept`.
    pub fn plain(is_kept: bool) -> Self {
        Self {
            sample: is_kept,
            lead_in: false,
        }
    }

    pub fn count(self) -> u64 {
        u64::from(self.sample) + u64::from(self.lead_in)
    }
}

/// How the samples of all threads compare with their CPU time.
pub struct CpuTime {
    /// The CPU time that each stored sample stands for.
    period: u64,
    /// The weight of second clocks' samples since the last that was kept. All threads share it, as
    /// rounding it in each short one would add noise.
    credit: u64,
    /// The weight of their [lead-ins](TickWeight::lead_in_ns) since the last that was kept.
    lead_in_credit: u64,
    /// The sum over all threads. Threads can get each other's samples, as the kernel swaps their
    /// clocks, so time is only missing as far as this says.
    unsampled_ns: i64,
    /// The part of that in threads that have ended.
    unsampled_in_ended_ns: i64,
}

impl CpuTime {
    pub fn new(period: u64) -> Self {
        Self {
            period,
            credit: random_part(period) as u64,
            lead_in_credit: random_part(period) as u64,
            unsampled_ns: 0,
            unsampled_in_ended_ns: 0,
        }
    }

    pub fn period(&self) -> u64 {
        self.period
    }

    pub fn add_thread(&self) -> ThreadTime {
        let next_drop = random_part(self.period);
        ThreadTime {
            shortfall: 0,
            next_drop,
            counted_ns: 0,
            unsampled_ns: 0,
        }
    }

    /// Whether to keep a sample of the usual clock, whose period is a little short. One sample is
    /// dropped for each whole period of shortfall, at a random place: dropping at even distances
    /// would bring back the very rhythm that the short period avoids.
    pub fn keeps_usual(&self, thread: &mut ThreadTime, period: u64) -> bool {
        thread.shortfall += self.period.saturating_sub(period) as i64;
        if thread.shortfall > thread.next_drop {
            thread.shortfall -= self.period as i64;
            thread.next_drop = random_part(self.period);
            return false;
        }
        true
    }

    /// What to keep of a sample of a second clock, which may have any weight up to about a period.
    pub fn keep_second(&mut self, weight: TickWeight) -> Kept {
        let spend = |credit: &mut u64, weight: u64| {
            *credit += weight;
            let is_due = *credit >= self.period;
            if is_due {
                *credit -= self.period;
            }
            is_due
        };
        Kept {
            sample: spend(&mut self.credit, weight.own_ns),
            lead_in: spend(&mut self.lead_in_credit, weight.lead_in_ns),
        }
    }

    /// Takes in a sample that is stored, and so covers one period of the thread's time.
    pub fn count_sample(&mut self, thread: &mut ThreadTime) {
        self.add(thread, -(self.period as i64));
    }

    fn add(&mut self, thread: &mut ThreadTime, unsampled_ns: i64) {
        thread.unsampled_ns += unsampled_ns;
        self.unsampled_ns += unsampled_ns;
    }

    /// Takes in a thread's running time so far. Only that of chosen threads should have samples.
    pub fn count(&mut self, thread: &mut ThreadTime, running_ns: u64, is_chosen: bool) {
        let more = running_ns.saturating_sub(thread.counted_ns);
        thread.counted_ns += more;
        self.add(thread, if is_chosen { more as i64 } else { 0 });
    }

    /// The samples that a thread lacks by now. Two periods may be on their way, in its clock and in
    /// the thinning.
    pub fn take_missing(&mut self, thread: &mut ThreadTime) -> u64 {
        let period = self.period as i64;
        let missing = (thread.unsampled_ns.min(self.unsampled_ns) / period - 2).max(0);
        self.add(thread, -missing * period);
        missing as u64
    }

    /// The samples that are missing once this thread has ended, in it and in others before it.
    pub fn end_thread(&mut self, thread: &ThreadTime, is_last: bool) -> u64 {
        let period = self.period as i64;
        self.unsampled_in_ended_ns += thread.unsampled_ns;
        let reserved = if is_last { 0 } else { RESERVED_PERIODS };
        let missing =
            (self.unsampled_in_ended_ns.min(self.unsampled_ns) / period - reserved).max(0);
        self.unsampled_in_ended_ns -= missing * period;
        self.unsampled_ns -= missing * period;
        missing as u64
    }
}

fn random_part(period: u64) -> i64 {
    (random::fraction() * period as f64) as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fast_clocks_are_thinned_and_silent_time_is_missing() {
        let mut time = CpuTime::new(1000);
        let mut thread = time.add_thread();
        let kept = (0..1000)
            .filter(|_| time.keeps_usual(&mut thread, 900))
            .count();
        (0..kept).for_each(|_| time.count_sample(&mut thread));
        time.count(&mut thread, 900_000, true);
        assert_eq!((kept, time.take_missing(&mut thread)), (900, 0));
        time.count(&mut thread, 1_000_000, true);
        assert_eq!(
            time.take_missing(&mut thread) + time.end_thread(&thread, true),
            100
        );
    }

    #[test]
    fn thinning_does_not_keep_step_with_a_loop_of_the_mean_period() {
        let time = CpuTime::new(1000);
        let mut thread = time.add_thread();
        let mut tenths = [0; 10];
        for tick in (0..100_000).filter(|_| time.keeps_usual(&mut thread, 817)) {
            tenths[tick * 817 % 1000 / 100] += 1;
        }
        assert!(
            tenths.iter().all(|count| (7800..8550).contains(count)),
            "{tenths:?}"
        );
    }

    #[test]
    fn nothing_is_missing_if_one_thread_got_the_samples_of_another() {
        let mut time = CpuTime::new(1000);
        let [mut lucky, mut unlucky] = [(); 2].map(|()| time.add_thread());
        (0..100).for_each(|_| time.count_sample(&mut lucky));
        time.count(&mut lucky, 50_000, true);
        time.count(&mut unlucky, 50_000, true);
        assert_eq!(
            time.take_missing(&mut unlucky) + time.end_thread(&unlucky, true),
            0
        );
    }
}

//! Finds the calls that get too many timer samples, because a loop keeps step with the kernel's tick.
//!
//! Without perf, a thread can be sampled only on a tick. A loop that is driven by the clock may be in
//! the same call at every tick. So a sample is followed by a *spot check*: at a random moment of the
//! thread's running time, the sampler reads from outside which calls are still on its stack. A check
//! has no registers, and so cannot replace a sample. But if a call is in many more samples than
//! checks, its surplus samples are wrong, and are refused.
//!
//! A call that has returned can leave its return address behind, so checks err towards finding it.
//! That can hide a surplus, but does not make one up.

use rustc_hash::FxHashMap;

use crate::python::ReturnSlot;

/// The most calls that are followed in one thread.
const MAX_CALLS: usize = 256;
/// All counts are halved after this many checks, so that they follow the program's phases.
const HALF_LIFE_CHECKS: u32 = 1024;
/// A surplus must be this many standard deviations. Many calls are judged many times in a run, and
/// chance must not condemn any.
const MIN_DEVIATIONS: u32 = 5;
/// A surplus must also be one in this many of the call's samples. Checks take some microseconds,
/// and so see a little less of the edges of a thread's bursts.
const MAX_SAMPLES_PER_SURPLUS: u32 = 10;

/// A call that can be recognised in a running thread's memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ActiveCall {
    Native(ReturnSlot),
    /// A Python frame, by the address of its code object.
    Python(u64),
}

/// The evidence on one call. Each check is paired with the sample before it.
#[derive(Default)]
struct Tally {
    /// The pairs in which the call was in both, only in the sample, and only in the check.
    in_both: u32,
    only_sampled: u32,
    only_checked: u32,
    /// The CPU time of all samples in the call, and of those that were accepted.
    offered_ns: u64,
    accepted_ns: u64,
}

impl Tally {
    /// Whether the call is in more samples than checks, by McNemar's test for paired observations.
    fn is_oversampled(&self) -> bool {
        let surplus = self.only_sampled.saturating_sub(self.only_checked);
        let variance = self.only_sampled + self.only_checked;
        surplus.pow(2) > MIN_DEVIATIONS.pow(2) * variance
            && surplus * MAX_SAMPLES_PER_SURPLUS > self.in_both + self.only_sampled
    }

    /// Whether the call has been given more time than the checks support. That includes the time
    /// from before the surplus showed, so later samples make up for it.
    fn is_overcharged(&self) -> bool {
        let sampled = u64::from(self.in_both + self.only_sampled);
        let checked = u64::from(self.in_both + self.only_checked);
        self.is_oversampled() && self.accepted_ns > self.offered_ns / sampled * checked
    }

    fn halve(&mut self) {
        self.in_both /= 2;
        self.only_sampled /= 2;
        self.only_checked /= 2;
        self.offered_ns /= 2;
        self.accepted_ns /= 2;
    }
}

/// The last sample of a thread, while no check has been paired with it.
pub struct UncheckedSample {
    pub calls: Vec<ActiveCall>,
    pub stack_pointer: u64,
}

/// Compares one thread's timer samples with its spot checks.
#[derive(Default)]
pub struct LockStepTest {
    tallies: FxHashMap<ActiveCall, Tally>,
    unchecked: Option<UncheckedSample>,
    /// The checks since the counts were last halved.
    checks: u32,
}

impl LockStepTest {
    /// Takes in a sample that stands for `weight` of CPU time, and says whether its stack may have it.
    /// No call may be in the sample twice.
    pub fn accepts(&mut self, sample: UncheckedSample, weight: u64) -> bool {
        let is_overcharged = |call| self.tallies.get(call).is_some_and(Tally::is_overcharged);
        let is_accepted = !sample.calls.iter().any(is_overcharged);
        for call in &sample.calls {
            if self.tallies.len() < MAX_CALLS {
                self.tallies.entry(*call).or_default();
            }
            if let Some(tally) = self.tallies.get_mut(call) {
                tally.offered_ns += weight;
                tally.accepted_ns += if is_accepted { weight } else { 0 };
            }
        }
        self.unchecked = Some(sample);
        is_accepted
    }

    /// The sample that waits for a check, if any.
    pub fn unchecked(&self) -> Option<&UncheckedSample> {
        self.unchecked.as_ref()
    }

    /// The calls that a check has to look for.
    pub fn calls(&self) -> impl Iterator<Item = ActiveCall> {
        self.tallies.keys().copied()
    }

    /// Takes in a check, which has found the calls for which `is_active` is true.
    pub fn add_check(&mut self, is_active: impl Fn(&ActiveCall) -> bool) {
        let Some(sample) = self.unchecked.take() else {
            return;
        };
        for (call, tally) in &mut self.tallies {
            match (sample.calls.contains(call), is_active(call)) {
                (true, true) => tally.in_both += 1,
                (true, false) => tally.only_sampled += 1,
                (false, true) => tally.only_checked += 1,
                (false, false) => {}
            }
        }
        self.checks += 1;
        if self.checks == HALF_LIFE_CHECKS {
            self.checks = 0;
            self.tallies.values_mut().for_each(Tally::halve);
        }
        // Calls that were seen once, as at the program's start, make room for those of its loops.
        if self.checks == 0 || self.tallies.len() >= MAX_CALLS {
            self.tallies
                .retain(|_, tally| tally.in_both + tally.only_sampled > 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{DefaultHasher, Hash, Hasher};

    use super::*;

    const MAIN: ActiveCall = ActiveCall::Python(0);
    const SENSE: ActiveCall = ActiveCall::Python(1);
    const ACT: ActiveCall = ActiveCall::Python(2);

    /// The call that a loop is in at a random moment, which is the same for the same `seed`.
    fn call_at_random(seed: impl Hash) -> ActiveCall {
        let mut hasher = DefaultHasher::new();
        seed.hash(&mut hasher);
        if hasher.finish() % 10 < 3 { SENSE } else { ACT }
    }

    /// The share of `count` samples that is accepted, if `sampled` gives the call of each.
    fn accepted_share(count: u32, sampled: impl Fn(u32) -> ActiveCall) -> f64 {
        let (mut test, mut accepted) = (LockStepTest::default(), 0);
        for number in 0..count {
            let sample = UncheckedSample {
                calls: vec![sampled(number), MAIN],
                stack_pointer: 0,
            };
            accepted += u32::from(test.accepts(sample, 4_000_000));
            let found = [call_at_random(("check", number)), MAIN];
            test.add_check(|call| found.contains(call));
        }
        f64::from(accepted) / f64::from(count)
    }

    #[test]
    fn a_call_that_every_tick_hits_keeps_only_its_true_share() {
        for (call, true_share) in [(SENSE, 0.3), (ACT, 0.7)] {
            let share = accepted_share(5000, |_| call);
            assert!((share - true_share).abs() < 0.03, "{share}");
        }
    }

    #[test]
    fn fair_samples_are_all_accepted() {
        assert_eq!(accepted_share(100_000, call_at_random), 1.0);
    }
}

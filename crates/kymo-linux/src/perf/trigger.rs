//! What causes samples, how often, and how much of the stack each brings.

use std::ops::RangeInclusive;

use super::events::Event;
use crate::random;

/// Samples a second, unless the user chooses.
pub const DEFAULT_FREQUENCY: u32 = 1000;

/// How much of the stack a sample can bring. A record cannot be longer than 64 KiB.
pub const STACK_BYTES: RangeInclusive<usize> = 4 << 10..=63 << 10;
/// A ring holds this fraction of a second's samples, where the smallest copy of a stack allows.
const RING_FILLS_A_SECOND: usize = 40;
/// The program pays for the copying, so higher rates copy less.
const COPIED_BYTES_A_SECOND: usize = 40 << 20;
/// The longest period that a CPU's clock may get, in percent of the mean that was asked for.
const LONGEST_PERIOD_PERCENT: f64 = 96.0;
/// How many percent shorter it may be. The wider that range, the rarer it is that a period keeps
/// step with a loop, and the more interrupts are wasted. A higher rate leaves a loop's rhythm
/// sooner, so above the default the range narrows in proportion.
const PERIOD_RANGE_PERCENT: f64 = 24.0;

/// How often to sample.
#[derive(Clone, Copy, Debug)]
pub enum Rate {
    /// Times a second of a thread's CPU time.
    Frequency(u32),
    /// Once in this many events.
    Period(u64),
}

/// What causes samples.
#[derive(Clone, Debug)]
pub struct Trigger {
    /// The event that is counted, usually CPU time.
    pub event: Event,
    /// How often that event causes a sample.
    pub rate: Rate,
    /// How much of the stack comes with a sample, if that is not to follow from the rate.
    pub stack_copy: Option<usize>,
}

impl Default for Trigger {
    fn default() -> Self {
        Self {
            event: Event::clock(),
            rate: Rate::Frequency(DEFAULT_FREQUENCY),
            stack_copy: None,
        }
    }
}

impl Trigger {
    /// The events that a sample stands for. `None` if the kernel keeps adjusting that number.
    pub fn period(&self) -> Option<u64> {
        match self.rate {
            Rate::Period(period) => Some(period),
            Rate::Frequency(rate) => self
                .event
                .is_clock()
                .then(|| 1_000_000_000 / u64::from(rate)),
        }
    }

    /// The samples in a second, unless the program decides that.
    pub fn frequency(&self) -> Option<usize> {
        match self.rate {
            Rate::Frequency(frequency) => Some(frequency as usize),
            Rate::Period(period) => self
                .event
                .is_clock()
                .then(|| (1_000_000_000 / period) as usize),
        }
    }

    /// The trigger for one CPU. A core that cannot count the event gets one that never fires.
    pub(super) fn on_cpu(&self, cpu: u32) -> Self {
        Self {
            event: self.event.on_cpu(cpu).unwrap_or_else(Event::dummy),
            ..self.clone()
        }
    }

    /// The period for the event of one CPU.
    ///
    /// A clock with a known period would keep step with any loop of that period, and the kernel
    /// cannot vary the period of inherited events. So each CPU's clock gets a random period that
    /// is a little too short, and the sampler drops the surplus samples.
    pub(super) fn draw_period(&self) -> Option<u64> {
        let period = self.period()?;
        // Odd periods are those of child clocks.
        Some(match self.rate {
            Rate::Frequency(_) => uneven_period(period, random::fraction()) & !1,
            Rate::Period(_) if self.event.is_clock() => period.next_multiple_of(2),
            Rate::Period(_) => period,
        })
    }

    /// How many bytes of the stack each sample brings, in a ring of this size.
    pub(super) fn stack_bytes(&self, ring_bytes: usize) -> usize {
        let frequency = self.frequency().unwrap_or(usize::MAX);
        let affordable = COPIED_BYTES_A_SECOND.min(ring_bytes * RING_FILLS_A_SECOND);
        let bytes = self
            .stack_copy
            .unwrap_or(affordable / frequency.max(1))
            .min(ring_bytes / 8);
        bytes.clamp(*STACK_BYTES.start(), *STACK_BYTES.end()) & !7
    }
}

/// The period that `choice`, from 0 to 1, picks. It ends in the golden fraction of a percent, which
/// keeps its multiples far from the round periods that programs have.
fn uneven_period(mean: u64, choice: f64) -> u64 {
    let default_period = 1e9 / f64::from(DEFAULT_FREQUENCY);
    let range = PERIOD_RANGE_PERCENT * (mean as f64 / default_period).min(1.0);
    let percent = (LONGEST_PERIOD_PERCENT - choice * range).floor() + random::GOLDEN;
    (mean as f64 * percent / 100.0) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(frequency: u32) -> Trigger {
        Trigger {
            rate: Rate::Frequency(frequency),
            ..Trigger::default()
        }
    }

    #[test]
    fn higher_rates_and_smaller_rings_copy_less_of_the_stack() {
        const LARGE_RING: usize = 4 << 20;
        assert_eq!(at(100).stack_bytes(LARGE_RING), 63 << 10);
        assert_eq!(at(1024).stack_bytes(LARGE_RING), 40 << 10);
        assert_eq!(at(100_000).stack_bytes(LARGE_RING), 4 << 10);
        assert_eq!(at(100).stack_bytes(128 << 10), 16 << 10);
    }

    #[test]
    fn a_drawn_period_is_even_and_a_little_short() {
        for _ in 0..1000 {
            let period = at(1000).draw_period().unwrap();
            assert!(period.is_multiple_of(2) && (720_000..970_000).contains(&period));
        }
    }

    #[test]
    fn no_clock_keeps_step_with_a_loop_of_a_round_period() {
        let loops_us = [
            50, 100, 125, 200, 250, 300, 500, 900, 997, 1000, 1013, 2000, 5000, 10_000,
        ];
        for choice in 0..100 {
            let period = uneven_period(1_000_000, f64::from(choice) / 100.0);
            for loop_ns in loops_us.map(|us| us * 1000) {
                let in_first_part = |index: &u64| index * period % loop_ns < loop_ns * 3 / 10;
                let share = (0..2000).filter(in_first_part).count() as f64 / 2000.0;
                assert!(
                    (share - 0.3).abs() < 0.03,
                    "{share} of {loop_ns} ns, at {period} ns"
                );
            }
        }
    }
}

//! The weights of a thread's samples in its first milliseconds.
//!
//! The usual clock first fires a whole period into a thread's time on a CPU, so it never sees a
//! shorter thread. The children of a thread that starts many such get a second clock
//! (`child_clocks`), whose period is drawn evenly from zero to the usual one. Its first sample then
//! falls anywhere in that first period, with equal chance.

use std::cell::Cell;
use std::f64::consts::PI;
use std::rc::Rc;

/// The usual clock takes over after this many periods on a CPU.
pub const YOUNG_PERIODS: u64 = 8;

/// The sum of 1/k² over all ticks k but the first.
const LATER_TICKS_SHARE: f64 = PI * PI / 6.0 - 1.0;

/// What the threads that have inherited one second clock share with its owner.
pub struct Generation {
    pub opened_at: u64,
    pub closed_at: Cell<u64>,
    /// Its samples in threads that have outgrown it.
    pub wasted_samples: Cell<u32>,
}

impl Generation {
    pub fn is_open_at(&self, time: u64) -> bool {
        (self.opened_at..self.closed_at.get()).contains(&time)
    }
}

/// A thread that has a second clock.
pub struct Youth {
    pub generation: Rc<Generation>,
    /// By CPU, how long it has run there. Each CPU's clock counts only that time.
    ages: Vec<(u32, u64)>,
    /// The CPU that it is on, and since when.
    running: Option<(u32, u64)>,
}

impl Youth {
    pub fn new(generation: Rc<Generation>) -> Self {
        Self { generation, ages: Vec::new(), running: None }
    }

    /// `cpu` is the one that the thread takes, or `None` if it leaves one.
    pub fn switch(&mut self, cpu: Option<u32>, time: u64) {
        if let Some((left, since)) = self.running {
            match self.ages.iter_mut().find(|(known, _)| *known == left) {
                Some((_, age)) => *age += time.saturating_sub(since),
                None => self.ages.push((left, time.saturating_sub(since))),
            }
        }
        self.running = cpu.map(|cpu| (cpu, time));
    }

    /// How long it has run on `cpu`, if the second clock's samples are still the ones that count.
    pub fn age(&self, cpu: u32, time: u64, usual_period: u64) -> Option<u64> {
        let before = self.ages.iter().find(|(known, _)| *known == cpu).map_or(0, |(_, age)| *age);
        let age = before + self.running.map_or(0, |(_, since)| time.saturating_sub(since));
        (self.generation.is_open_at(time) && age < YOUNG_PERIODS * usual_period).then_some(age)
    }
}

/// The time that a sample of the second clock stands for. Over all periods that may be drawn, each
/// moment of a thread's life gets the same weight.
pub fn weight(age: u64, period: u64, usual_period: u64) -> u64 {
    let tick = (age + period / 2) / period.max(1);
    let due = tick * period;
    match (tick, due < usual_period) {
        // Over all periods, later ticks add up to more weight the later they are. The first
        // tick makes up the rest, so that the whole first period is covered evenly.
        (..=1, _) => usual_period.saturating_sub((period as f64 * LATER_TICKS_SHARE) as u64),
        (_, true) => period,
        // The same slope comes back within each later period, so weights are scaled to its middle.
        (_, false) => (due / usual_period * usual_period + usual_period / 2) / tick,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_of_a_short_life_gets_its_true_weight() {
        const USUAL: u64 = 1_000_000;
        let periods = Vec::from_iter((1..=1000).map(|step| step * 1000 - 500));
        for (from, to) in [(0, 100), (100, 400), (900, 1300), (1500, 2000), (2000, 2200), (0, 7000)]
        {
            let mut sum = 0;
            for &period in &periods {
                let ages = (1..).map(|tick| tick * period).take_while(|age| *age < to * 1000);
                sum += ages
                    .filter(|age| *age >= from * 1000)
                    .map(|age| weight(age, period, USUAL))
                    .sum::<u64>();
            }
            let ratio = sum as f64 / periods.len() as f64 / ((to - from) * 1000) as f64;
            assert!((ratio - 1.0).abs() < 0.04, "{ratio} from {from} to {to} µs");
        }
    }
}

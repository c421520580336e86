//! Weighs the samples that a thread gets in its first milliseconds.
//!
//! The usual sampling clock first fires a whole period into a thread's time on a CPU, so it never
//! sees a shorter thread. The children of a thread that starts many such inherit a second clock
//! (`child_clocks`), whose period is drawn evenly from zero to the usual one. Its first sample then
//! falls anywhere in that first period, with equal chance. The weights here make every moment of a
//! thread's life count the same.

use std::cell::Cell;
use std::f64::consts::PI;
use std::rc::Rc;

/// The usual clock takes over after this many periods on a CPU.
pub const YOUNG_PERIODS: u64 = 8;

/// The sum of 1/k² over all ticks k but the first.
const LATER_TICKS_SHARE: f64 = PI * PI / 6.0 - 1.0;

/// When a second clock was open. Its owner shares this with the threads that have inherited the
/// clock.
pub struct ClockLifetime {
    pub opened_at: u64,
    pub closed_at: Cell<u64>,
    /// The clock's samples in threads that have outgrown it.
    pub wasted_samples: Cell<u32>,
}

impl ClockLifetime {
    pub fn is_open_at(&self, time: u64) -> bool {
        (self.opened_at..self.closed_at.get()).contains(&time)
    }
}

/// A thread that has a second clock.
pub struct YoungThread {
    pub lifetime: Rc<ClockLifetime>,
    clocks: Vec<CpuClock>,
    /// The CPU that it is on, and since when.
    running: Option<(u32, u64)>,
}

/// Each CPU has a clock of its own, which counts only the time on that CPU.
struct CpuClock {
    cpu: u32,
    /// The time in slices that have ended.
    ran_ns: u64,
    /// The number of its last sample, from 1.
    tick: u64,
}

impl YoungThread {
    pub fn new(lifetime: Rc<ClockLifetime>) -> Self {
        Self {
            lifetime,
            clocks: Vec::new(),
            running: None,
        }
    }

    fn clock(&mut self, cpu: u32) -> &mut CpuClock {
        let index = self
            .clocks
            .iter()
            .position(|clock| clock.cpu == cpu)
            .unwrap_or_else(|| {
                self.clocks.push(CpuClock {
                    cpu,
                    ran_ns: 0,
                    tick: 0,
                });
                self.clocks.len() - 1
            });
        &mut self.clocks[index]
    }

    /// Takes in a switch. `cpu` is the one that the thread takes, or `None` if it leaves one.
    pub fn switch(&mut self, cpu: Option<u32>, time: u64) {
        if let Some((left, since)) = self.running {
            self.clock(left).ran_ns += time.saturating_sub(since);
        }
        self.running = cpu.map(|cpu| (cpu, time));
    }

    /// How long the thread has run on this CPU.
    fn age(&mut self, cpu: u32, time: u64) -> u64 {
        self.clock(cpu).ran_ns
            + self
                .running
                .map_or(0, |(_, since)| time.saturating_sub(since))
    }

    /// Whether the second clock's samples are the ones that count, and not the usual clock's.
    pub fn is_young(&mut self, cpu: u32, time: u64, usual_period: u64) -> bool {
        self.lifetime.is_open_at(time) && self.age(cpu, time) < YOUNG_PERIODS * usual_period
    }

    /// The time that a sample of the second clock stands for.
    pub fn weigh(&mut self, cpu: u32, time: u64, period: u64, usual_period: u64) -> u64 {
        // Ticks in the kernel may give no sample, so counting samples is not enough. A timer can
        // fire late, but a thread's age is only a little behind its clock.
        let by_age = (self.age(cpu, time) + period / 8) / period;
        let clock = self.clock(cpu);
        clock.tick = by_age.max(clock.tick + 1);
        weight(clock.tick, period, usual_period)
    }
}

/// The time that the sample with the number `tick` stands for. Over all periods that may be drawn,
/// these weights give each moment of a thread's life the same share.
fn weight(tick: u64, period: u64, usual_period: u64) -> u64 {
    let due = tick * period;
    match (tick, due < usual_period) {
        // Tick k falls at age t if the period is t/k. So if each weighs its period, the ticks after
        // the first give that age a weight of t times the sum of 1/k². The first makes up the rest.
        (..=1, _) => usual_period.saturating_sub((period as f64 * LATER_TICKS_SHARE) as u64),
        (_, true) => period,
        // Within each later usual period, such weights would again grow in proportion to the age.
        // So the age is replaced by the middle of that period.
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
        for (from, to) in [
            (0, 100),
            (100, 400),
            (900, 1300),
            (1500, 2000),
            (2000, 2200),
            (0, 7000),
        ] {
            let mut sum = 0;
            for &period in &periods {
                let ticks = (1..).take_while(|tick| tick * period < to * 1000);
                let inside = ticks.filter(|tick| tick * period >= from * 1000);
                sum += inside.map(|tick| weight(tick, period, USUAL)).sum::<u64>();
            }
            let ratio = sum as f64 / periods.len() as f64 / ((to - from) * 1000) as f64;
            assert!((ratio - 1.0).abs() < 0.04, "{ratio} from {from} to {to} µs");
        }
    }
}

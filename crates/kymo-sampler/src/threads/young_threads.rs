//! Weighs the samples that a thread gets in its first milliseconds.
//!
//! The usual sampling clock first fires a whole period into a thread's time on a CPU, so it never
//! sees a shorter thread. The children of a thread that starts many such inherit a second clock
//! with a random period (`child_clocks`), whose ticks have the weights of `tick_weights`.
//!
//! Those weights are right only on average, and only if the clock does not change how long threads
//! run. It does, as each tick is an interrupt. But each thread's running time is known when it
//! ends, and so are the ticks that fell into it. What their weights lack of that time is made up
//! for by scaling those of later threads.

use std::cell::Cell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::threads::tick_weights::PeriodRange;

/// The usual clock takes over after this many periods on a CPU.
pub const YOUNG_PERIODS: u64 = 8;
/// A shortfall is made up for over about this many periods of running time. That is several rounds,
/// as all threads of one round have the same period, and so err in the same direction.
const CATCH_UP_PERIODS: u64 = 32;
/// The most by which weights are scaled, either way.
const MAX_CORRECTION: f64 = 0.5;

/// The period of a second clock on each CPU, by the CPU's number.
pub type CpuPeriods = Rc<FxHashMap<u32, u64>>;

/// What the owner of a second clock shares with the threads that have inherited it.
pub struct SharedClock {
    range: PeriodRange,
    opened_at: u64,
    pub closed_at: Cell<u64>,
    /// The clock's samples in threads that have outgrown it.
    pub wasted_samples: Cell<u32>,
    /// The running time of the threads that have ended, less the weight of their ticks.
    shortfall_ns: Cell<f64>,
}

impl SharedClock {
    pub fn new(range: PeriodRange, opened_at: u64) -> Self {
        Self {
            range,
            opened_at,
            closed_at: Cell::new(u64::MAX),
            wasted_samples: Cell::new(0),
            shortfall_ns: Cell::new(0.0),
        }
    }

    pub fn is_open_at(&self, time: u64) -> bool {
        (self.opened_at..self.closed_at.get()).contains(&time)
    }

    /// The factor for the weights of a thread that starts now.
    fn scale(&self) -> f64 {
        let correction = self.shortfall_ns.get() / (CATCH_UP_PERIODS * self.range.usual) as f64;
        1.0 + correction.clamp(-MAX_CORRECTION, MAX_CORRECTION)
    }
}

/// A thread that has a second clock.
pub struct YoungThread {
    pub shared: Rc<SharedClock>,
    /// The periods that were set when it started. It may have copied the ones before.
    periods: CpuPeriods,
    /// The factor for all its weights. It is fixed at the start, so that it cannot depend on them.
    scale: f64,
    clocks: Vec<CpuClock>,
    /// The CPU that it is on, and since when.
    running: Option<(u32, u64)>,
}

/// The time that one tick of a second clock stands for.
pub struct TickWeight {
    pub own_ns: u64,
    /// The tick's part of the time just before the shortest period, in which no tick can fall.
    pub lead_in_ns: u64,
}

/// Each CPU has a clock of its own, which counts only the time on that CPU.
#[derive(Default)]
struct CpuClock {
    cpu: u32,
    /// The time in slices that have ended.
    ran_ns: u64,
    /// The number of its last sample, from 1.
    tick: u64,
    /// The period of its first sample. A later one brings a multiple if ticks have been missed.
    period: Option<u64>,
}

impl YoungThread {
    pub fn new(shared: Rc<SharedClock>, periods: CpuPeriods) -> Self {
        Self {
            scale: shared.scale(),
            shared,
            periods,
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
                    ..CpuClock::default()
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
    pub fn is_young(&mut self, cpu: u32, time: u64) -> bool {
        self.shared.is_open_at(time)
            && self.age(cpu, time) < YOUNG_PERIODS * self.shared.range.usual
    }

    /// The time that a sample of the second clock stands for.
    pub fn weigh(&mut self, cpu: u32, time: u64, period: u64) -> TickWeight {
        let (range, age) = (self.shared.range, self.age(cpu, time));
        let clock = self.clock(cpu);
        let period = *clock.period.get_or_insert(period);
        // Ticks in the kernel may give no sample, so counting samples is not enough. A timer can
        // fire late, but a thread's age is only some microseconds behind its clock.
        let by_age = (age + range.shortest / 2) / period;
        clock.tick = by_age.max(clock.tick + 1);
        let tick = clock.tick;
        TickWeight {
            own_ns: (range.weight(tick, period) * self.scale) as u64,
            lead_in_ns: (range.lead_in_weight(tick, period) * self.scale) as u64,
        }
    }

    /// Compares the running time of a thread that has ended with the weight of its ticks. Ticks count
    /// whether or not they gave samples, so time in the kernel is not spread over functions.
    pub fn settle(&self, time: u64) {
        let range = self.shared.range;
        for clock in &self.clocks {
            if self.shared.is_open_at(time)
                && clock.ran_ns < YOUNG_PERIODS * range.usual
                && let Some(&period) = self.periods.get(&clock.cpu)
            {
                let due_ns = clock.ran_ns.saturating_sub(range.unseen_ns()) as f64;
                let weighed_ns = range.weight_of_ticks_in(clock.ran_ns, period) * self.scale;
                let shortfall_ns = &self.shared.shortfall_ns;
                shortfall_ns.set(shortfall_ns.get() + due_ns - weighed_ns);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use kymo_linux::random::GOLDEN;

    use super::*;

    const RANGE: PeriodRange = PeriodRange {
        shortest: 20_000,
        usual: 1_000_000,
    };

    /// Runs threads of 300 µs, which each tick holds up for 15 µs. Only the ticks in the first
    /// `user_share` of their work give samples. Returns the samples' weight, as a share of the running
    /// time for which ticks stand.
    fn sampled_share(user_share: f64) -> f64 {
        const WORK_NS: u64 = 300_000;
        const INTERRUPT_NS: u64 = 15_000;
        let shared = Rc::new(SharedClock::new(RANGE, 0));
        let (mut sampled_ns, mut due_ns) = (0, 0);
        for number in 0..20_000 {
            let period = RANGE.period_at((f64::from(number / 5) * GOLDEN).fract());
            let periods = Rc::new(FxHashMap::from_iter([(0, period)]));
            let mut thread = YoungThread::new(shared.clone(), periods);
            thread.switch(Some(0), 0);
            let (mut ticks, mut worked_ns) = (0, period);
            while worked_ns <= WORK_NS {
                ticks += 1;
                if worked_ns as f64 <= user_share * WORK_NS as f64 {
                    let weight = thread.weigh(0, ticks * period, period);
                    sampled_ns += weight.own_ns + weight.lead_in_ns;
                }
                worked_ns += period - INTERRUPT_NS;
            }
            let end = WORK_NS + ticks * INTERRUPT_NS;
            thread.switch(None, end);
            thread.settle(end);
            due_ns += end - RANGE.unseen_ns();
        }
        sampled_ns as f64 / due_ns as f64
    }

    #[test]
    fn the_weights_add_up_to_the_running_time_although_ticks_lengthen_it() {
        let share = sampled_share(1.0);
        assert!((share - 1.0).abs() < 0.002, "{share}");
    }

    #[test]
    fn the_time_of_ticks_without_samples_is_not_given_to_the_others() {
        let share = sampled_share(0.5);
        assert!((share - 0.5).abs() < 0.04, "{share}");
    }
}

//! Opens and closes the extra sampling clock through which short-lived threads get samples.
//!
//! The usual clock first fires a whole period into a thread's life, so it never sees a shorter
//! thread. When a thread starts many such children, a second perf clock with a shorter, random
//! period is opened on it, and its children inherit that. `young_threads` weighs the samples. The
//! second clock fires about four times as often as the usual one, so it is kept only while short
//! threads matter.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::threads::period_draw::PeriodDraw;
use crate::threads::tick_weights::PeriodRange;
use crate::threads::young_threads::{CpuPeriods, SharedClock, YoungThread};
use kymo_linux::clock;
use kymo_linux::perf::{self, ChildClock, Session};

/// A thread gets the clock once this many of its children have been short, and they have had this
/// share of the program's CPU time without being sampled.
const MIN_SHORT_CHILDREN: u32 = 3;
const MIN_PERCENT: u64 = 3;
/// That share is judged anew after this many periods of the program's CPU time.
const WINDOW_PERIODS: u64 = 200;
/// A thread that is younger than this is likely to end before its clock would be of use.
const MIN_PARENT_AGE_NS: u64 = 5_000_000;
/// A shorter period would leave a thread little time between interrupts. In a virtual machine
/// they take over 10 µs, so ticks would be missed.
const MIN_PERIOD_NS: u64 = 20_000;
/// Long-lived children keep the clock until it is closed, which happens after this many samples.
const MAX_WASTED_SAMPLES: u32 = 32;
/// Each CPU has an event, and each change of a period interrupts the clock's thread. So a round
/// draws one period, for this many of them.
const CPUS_A_DRAW: usize = 4;
const MAX_CLOCKS: usize = 16;

/// The short descendants of one thread, within a window of the program's CPU time.
#[derive(Clone, Copy)]
struct Demand {
    children: u32,
    /// The time that the usual clock would miss in them.
    missed_ns: u64,
    /// The program's CPU time when the window began.
    window_start: u64,
    parent_start: u64,
}

impl Demand {
    fn is_met(&self, program_ns: u64) -> bool {
        let window = program_ns - self.window_start;
        self.children >= MIN_SHORT_CHILDREN && self.missed_ns * 100 >= window * MIN_PERCENT
    }
}

/// The second clock of one parent thread.
struct Clock {
    events: ChildClock,
    shared: Rc<SharedClock>,
    /// The periods since the last draw, its time, and the periods before it. A thread's start is
    /// known only a round later, so it can precede that draw.
    periods: CpuPeriods,
    drawn_at: u64,
    earlier_periods: CpuPeriods,
    /// The source of periods for each group of CPUs, and the index of the group whose turn is next.
    draws: Vec<PeriodDraw>,
    next_draw: usize,
    /// The children that have inherited it, and their number at the last draw.
    children: u64,
    children_at_draw: u64,
}

impl Clock {
    /// Counts a child that has started at `time`, and returns the periods that it has copied.
    fn add_child(&mut self, time: u64) -> CpuPeriods {
        self.children += 1;
        if time < self.drawn_at {
            self.earlier_periods.clone()
        } else {
            self.periods.clone()
        }
    }

    /// Gives the next group of CPUs a new period.
    fn draw_period(&mut self, range: PeriodRange) {
        let period = range.period_at(self.draws[self.next_draw].next(self.children));
        let first = self.next_draw * CPUS_A_DRAW;
        self.events.set_period(first..first + CPUS_A_DRAW, period);
        self.drawn_at = clock::now();
        let periods = Rc::new(self.events.periods().collect());
        self.earlier_periods = std::mem::replace(&mut self.periods, periods);
        self.next_draw = (self.next_draw + 1) % self.draws.len();
        self.children_at_draw = self.children;
    }
}

/// The thread that has started another.
pub struct Parent {
    pub tid: u32,
    pub started: u64,
}

/// A thread that has ended.
pub struct EndedThread {
    pub tid: u32,
    /// The thread that started it, if that is still there.
    pub parent: Option<Parent>,
    /// Its CPU time, or `None` if the usual clock has had a fair chance to see it.
    pub short_running_ns: Option<u64>,
}

/// All second clocks, and the demand for new ones.
pub struct ChildClocks {
    range: PeriodRange,
    /// These two maps have the parent's thread id as their key.
    demands: FxHashMap<u32, Demand>,
    clocks: FxHashMap<u32, Clock>,
}

impl ChildClocks {
    pub fn new(usual_period: u64) -> Self {
        // The shortest period also stays clear of the rate at which the kernel throttles events.
        let min_period = MIN_PERIOD_NS.max(2_000_000_000 / u64::from(perf::max_frequency()));
        Self {
            range: PeriodRange {
                shortest: min_period,
                usual: usual_period,
            },
            demands: FxHashMap::default(),
            clocks: FxHashMap::default(),
        }
    }

    /// The second clock of a child that `parent` starts at `time`, if it inherits one. `parents_own`
    /// is one that the parent has inherited itself.
    pub fn inherit(
        &mut self,
        parent: u32,
        parents_own: Option<&Rc<SharedClock>>,
        time: u64,
    ) -> Option<YoungThread> {
        let owned = self.clocks.get(&parent).map(|clock| &clock.shared);
        let shared = owned
            .into_iter()
            .chain(parents_own)
            .find(|known| known.is_open_at(time))?
            .clone();
        let mut clocks = self.clocks.values_mut();
        let periods = match clocks.find(|clock| Rc::ptr_eq(&clock.shared, &shared)) {
            Some(clock) => clock.add_child(time),
            None => CpuPeriods::default(),
        };
        Some(YoungThread::new(shared, periods))
    }

    /// Adds a short thread to its parent's demand. `program_ns` is the CPU time of all threads so
    /// far.
    pub fn end_thread(&mut self, ended: EndedThread, program_ns: u64) {
        self.close(ended.tid);
        // Its parent's clock would have covered its children too.
        let of_children = self.demands.remove(&ended.tid);
        let (mut children, mut missed_ns) =
            of_children.map_or((0, 0), |demand| (demand.children, demand.missed_ns));
        if let Some(running_ns) = ended.short_running_ns {
            children += 1;
            missed_ns += running_ns.min(self.range.usual);
        }
        if let Some(Parent {
            tid: parent,
            started: parent_start,
        }) = ended.parent.filter(|_| children > 0)
        {
            let new = Demand {
                children: 0,
                missed_ns: 0,
                window_start: program_ns,
                parent_start,
            };
            let demand = self.demands.entry(parent).or_insert(new);
            demand.children += children;
            demand.missed_ns += missed_ns;
        }
    }

    /// Forgets the children of a thread that has called `exec`. A launcher's script may start many
    /// short commands, and the program that replaces it should not pay for their clock.
    pub fn replace_program(&mut self, tid: u32) {
        self.close(tid);
        self.demands.remove(&tid);
    }

    /// Opens and closes clocks, and draws new periods.
    /// `has_clock` tells whether a thread has inherited one that is still open.
    pub fn update(&mut self, session: &Session, program_ns: u64, has_clock: impl Fn(u32) -> bool) {
        let is_wasted = |clock: &Clock| clock.shared.wasted_samples.get() > MAX_WASTED_SAMPLES;
        let wasteful = self.clocks.iter().filter(|(_, clock)| is_wasted(clock));
        for parent in Vec::from_iter(wasteful.map(|(parent, _)| *parent)) {
            self.close(parent);
        }
        let now = clock::now();
        for (parent, demand) in Vec::from_iter(self.demands.clone()) {
            let is_met = demand.is_met(program_ns);
            let may_open = now >= demand.parent_start + MIN_PARENT_AGE_NS && !has_clock(parent);
            if is_met
                && may_open
                && !self.clocks.contains_key(&parent)
                && !self.open(session, parent)
            {
                self.demands.remove(&parent);
            } else if program_ns - demand.window_start >= WINDOW_PERIODS * self.range.usual {
                if is_met {
                    let next = Demand {
                        children: 0,
                        missed_ns: 0,
                        window_start: program_ns,
                        ..demand
                    };
                    self.demands.insert(parent, next);
                } else {
                    self.demands.remove(&parent);
                    self.close(parent);
                }
            }
        }
        for clock in self.clocks.values_mut() {
            if clock.children > clock.children_at_draw {
                clock.draw_period(self.range);
            }
        }
    }

    /// Opens a clock on `parent`, and returns whether that worked. If not, the children's time
    /// shows as not sampled.
    fn open(&mut self, session: &Session, parent: u32) -> bool {
        if self.clocks.len() >= MAX_CLOCKS || self.range.usual < 2 * self.range.shortest {
            return false;
        }
        let (mut draws, mut period) = (Vec::new(), 0);
        let first_period = |cpu_index: usize| {
            if cpu_index.is_multiple_of(CPUS_A_DRAW) {
                let mut draw = PeriodDraw::default();
                period = self.range.period_at(draw.next(0));
                draws.push(draw);
            }
            period
        };
        let Ok(events) = ChildClock::open(session, parent, first_period) else {
            return false;
        };
        let opened_at = clock::now();
        let periods: CpuPeriods = Rc::new(events.periods().collect());
        self.clocks.insert(
            parent,
            Clock {
                events,
                shared: Rc::new(SharedClock::new(self.range, opened_at)),
                earlier_periods: periods.clone(),
                periods,
                drawn_at: opened_at,
                draws,
                next_draw: 0,
                children: 0,
                children_at_draw: 0,
            },
        );
        true
    }

    fn close(&mut self, parent: u32) {
        if let Some(clock) = self.clocks.remove(&parent) {
            clock.shared.closed_at.set(clock::now());
        }
    }

    pub fn close_all(&mut self) {
        for parent in Vec::from_iter(self.clocks.keys().copied()) {
            self.close(parent);
        }
        self.demands.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launchers_short_children_do_not_count_for_the_program_that_replaces_it() {
        let mut clocks = ChildClocks::new(1_000_000);
        for tid in 2..10 {
            let ended = EndedThread {
                tid,
                parent: Some(Parent { tid: 1, started: 0 }),
                short_running_ns: Some(500_000),
            };
            clocks.end_thread(ended, 0);
        }
        assert!(clocks.demands[&1].is_met(4_000_000));
        clocks.replace_program(1);
        assert!(clocks.demands.is_empty());
    }
}

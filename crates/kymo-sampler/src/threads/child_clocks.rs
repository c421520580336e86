//! Opens and closes the extra sampling clock through which short-lived threads get samples.
//!
//! The usual clock first fires a whole period into a thread's life, so it never sees a shorter
//! thread. When a thread starts many such children, a second perf clock with a shorter, random
//! period is opened on it, and its children inherit that. `young_threads` weighs the samples. The
//! second clock fires about four times as often as the usual one, so it is kept only while short
//! threads matter.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::threads::period_draw::PeriodDraw;
use crate::threads::young_threads::ClockLifetime;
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
/// they can also come tens of microseconds late, and ticks could not be told apart.
const MIN_PERIOD_NS: u64 = 32_000;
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
    lifetime: Rc<ClockLifetime>,
    /// The source of periods for each group of CPUs, and the index of the group whose turn is next.
    draws: Vec<PeriodDraw>,
    next_draw: usize,
    /// The children that have inherited it, and their number at the last draw.
    children: u64,
    children_at_draw: u64,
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
    /// From the shortest period that may be drawn, to that of the usual clock.
    periods: Range<u64>,
    /// These two maps have the parent's thread id as their key.
    demands: FxHashMap<u32, Demand>,
    clocks: FxHashMap<u32, Clock>,
}

impl ChildClocks {
    pub fn new(usual_period: u64) -> Self {
        // The shortest period also stays clear of the rate at which the kernel throttles events.
        let min_period = MIN_PERIOD_NS.max(2_000_000_000 / u64::from(perf::max_frequency()));
        Self {
            periods: min_period..usual_period,
            demands: FxHashMap::default(),
            clocks: FxHashMap::default(),
        }
    }

    /// The clock that a child of `parent` inherits at `time`. `parents_own` is one that it has itself.
    pub fn inherit(
        &mut self,
        parent: u32,
        parents_own: Option<&Rc<ClockLifetime>>,
        time: u64,
    ) -> Option<Rc<ClockLifetime>> {
        let owned = self.clocks.get(&parent).map(|clock| &clock.lifetime);
        let lifetime = owned
            .into_iter()
            .chain(parents_own)
            .find(|known| known.is_open_at(time))?
            .clone();
        for clock in self.clocks.values_mut() {
            clock.children += u64::from(Rc::ptr_eq(&clock.lifetime, &lifetime));
        }
        Some(lifetime)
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
            missed_ns += running_ns.min(self.periods.end);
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
        let is_wasted = |clock: &Clock| clock.lifetime.wasted_samples.get() > MAX_WASTED_SAMPLES;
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
            } else if program_ns - demand.window_start >= WINDOW_PERIODS * self.periods.end {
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
        self.draw_periods();
    }

    fn draw_periods(&mut self) {
        for clock in self
            .clocks
            .values_mut()
            .filter(|clock| clock.children > clock.children_at_draw)
        {
            let period = period_at(
                clock.draws[clock.next_draw].next(clock.children),
                &self.periods,
            );
            let first = clock.next_draw * CPUS_A_DRAW;
            clock.events.set_period(first..first + CPUS_A_DRAW, period);
            clock.next_draw = (clock.next_draw + 1) % clock.draws.len();
            clock.children_at_draw = clock.children;
        }
    }

    /// Opens a clock on `parent`, and returns whether that worked. If not, the children's time
    /// shows as not sampled.
    fn open(&mut self, session: &Session, parent: u32) -> bool {
        if self.clocks.len() >= MAX_CLOCKS || self.periods.end < 2 * self.periods.start {
            return false;
        }
        let (mut draws, mut period) = (Vec::new(), 0);
        let first_period = |cpu_index: usize| {
            if cpu_index.is_multiple_of(CPUS_A_DRAW) {
                let mut draw = PeriodDraw::default();
                period = period_at(draw.next(0), &self.periods);
                draws.push(draw);
            }
            period
        };
        let Ok(events) = ChildClock::open(session, parent, first_period) else {
            return false;
        };
        let lifetime = Rc::new(ClockLifetime {
            opened_at: clock::now(),
            closed_at: Cell::new(u64::MAX),
            wasted_samples: Cell::new(0),
        });
        self.clocks.insert(
            parent,
            Clock {
                events,
                lifetime,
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
            clock.lifetime.closed_at.set(clock::now());
        }
    }

    pub fn close_all(&mut self) {
        for parent in Vec::from_iter(self.clocks.keys().copied()) {
            self.close(parent);
        }
        self.demands.clear();
    }
}

/// The period that is this fraction of the usual one. The shortest usable period also stands for
/// all shorter ones.
fn period_at(fraction: f64, periods: &Range<u64>) -> u64 {
    periods.start.max((fraction * periods.end as f64) as u64)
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

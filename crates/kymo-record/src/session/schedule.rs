//! Decides when windows open and close: by a timetable, by a region, or by `kymo control`.

pub use kymo_config::{Period, RegionTrigger as Trigger, Schedule, ScheduleClock};
use kymo_store::{Nanos, PartWriter};

/// Costly sources are woken this long before a window opens.
const LEAD_NS: u64 = 250_000_000;
/// And they do not rest for a pause shorter than this.
const SHORTEST_REST_NS: u64 = 1_000_000_000;
/// CPU time is looked at no more often than this.
const SHORTEST_POLL_NS: u64 = 1_000_000;

/// Times are on the schedule's clock.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The sources are being made ready.
    Preparing,
    /// For the trigger's first entry.
    Awaiting,
    Delaying {
        until: u64,
    },
    Open {
        until: Option<u64>,
    },
    /// By the user.
    Stopped,
    Over,
}

/// An instant on the run's clock and on the schedule's.
#[derive(Clone, Copy)]
pub struct Moment {
    pub time: u64,
    pub reading: u64,
}

pub struct Windows {
    pub schedule: Schedule,
    phase: Phase,
    /// The index of the present period.
    period: usize,
    /// How many threads are inside the trigger.
    inside: usize,
    /// How much faster than the wall the schedule's clock can go.
    speed: u64,
    pub has_opened: bool,
}

impl Windows {
    pub fn new(mut schedule: Schedule, cpus: usize) -> Self {
        if schedule.periods.is_empty() {
            schedule.periods.push(Period::default());
        }
        let speed = if schedule.clock == ScheduleClock::Cpu {
            cpus.max(1) as u64
        } else {
            1
        };
        let phase = if schedule.starts_paused {
            Phase::Stopped
        } else {
            Phase::Preparing
        };
        Self {
            schedule,
            phase,
            period: 0,
            inside: 0,
            speed,
            has_opened: false,
        }
    }

    /// Starts the schedule. What came before counts as part of a window that opens at once.
    pub fn begin(&mut self, at: Moment, part: &mut PartWriter) {
        if self.phase == Phase::Preparing {
            self.phase = match self.schedule.trigger {
                Some(Trigger::StartAt(_)) => Phase::Awaiting,
                _ => self.delaying(at.reading),
            };
        }
        self.advance(at, part);
        self.apply(at.time, part);
    }

    fn delaying(&self, reading: u64) -> Phase {
        Phase::Delaying {
            until: reading.saturating_add(self.schedule.periods[self.period].delay),
        }
    }

    fn opened(&self, reading: u64) -> Phase {
        Phase::Open {
            until: self.schedule.periods[self.period]
                .duration
                .map(|it| reading.saturating_add(it)),
        }
    }

    fn next_edge(&self) -> Option<u64> {
        match self.phase {
            Phase::Delaying { until } => Some(until),
            Phase::Open { until } => until,
            _ => None,
        }
    }

    /// Passes the edges up to `now`. Those on the wall clock are exact.
    pub fn advance(&mut self, now: Moment, part: &mut PartWriter) {
        while let Some(edge) = self.next_edge().filter(|edge| *edge <= now.reading) {
            self.phase = if matches!(self.phase, Phase::Delaying { .. }) {
                self.opened(edge)
            } else if self.next_period() {
                self.delaying(edge)
            } else {
                Phase::Over
            };
            self.apply(
                if self.schedule.clock == ScheduleClock::Wall {
                    edge
                } else {
                    now.time
                },
                part,
            );
        }
    }

    /// False after the last, which then stays the present one.
    fn next_period(&mut self) -> bool {
        let count = self.schedule.periods.len();
        match &mut self.schedule.periods[self.period].repeats {
            Some(0) if self.period + 1 == count => return false,
            Some(0) => self.period += 1,
            Some(repeats) => *repeats -= 1,
            None => {}
        }
        true
    }

    fn apply(&mut self, time: u64, part: &mut PartWriter) {
        let is_open =
            matches!(self.phase, Phase::Open { .. }) && (self.inside > 0 || !self.needs_region());
        self.has_opened |= is_open;
        part.set_open(is_open, Nanos(if self.has_opened { time } else { 0 }));
    }

    /// Whether entries of the trigger matter now.
    pub fn watches_region(&self) -> bool {
        self.phase == Phase::Awaiting || self.needs_region()
    }

    fn needs_region(&self) -> bool {
        matches!(
            self.schedule.trigger,
            Some(Trigger::During(_) | Trigger::ProfilerCalls)
        )
    }

    pub fn threads_inside(&self) -> usize {
        self.inside
    }

    pub fn set_threads_inside(&mut self, inside: usize, at: Moment, part: &mut PartWriter) {
        self.advance(at, part);
        self.inside = inside;
        if inside > 0 && self.phase == Phase::Awaiting {
            self.phase = self.delaying(at.reading);
            self.advance(at, part);
        }
        self.apply(at.time, part);
    }

    /// Opens the present period's window now, unless it is open.
    pub fn start(&mut self, now: Moment, part: &mut PartWriter) {
        if !matches!(self.phase, Phase::Open { .. }) {
            self.phase = self.opened(now.reading);
            self.apply(now.time, part);
        }
    }

    /// Nothing opens again before [`Self::start`].
    pub fn stop(&mut self, time: u64, part: &mut PartWriter) {
        self.phase = Phase::Stopped;
        self.apply(time, part);
    }

    pub fn is_over(&self) -> bool {
        self.phase == Phase::Over
    }

    /// Whether costly sources can rest, given whether they do.
    pub fn may_rest(&self, reading: u64, is_resting: bool) -> bool {
        let least = if is_resting || !self.has_opened {
            LEAD_NS
        } else {
            SHORTEST_REST_NS
        };
        match self.phase {
            Phase::Delaying { until } => until.saturating_sub(reading) / self.speed > least,
            Phase::Stopped | Phase::Over => true,
            Phase::Preparing => {
                self.schedule.trigger.is_none()
                    && self.schedule.periods[0].delay / self.speed > least
            }
            Phase::Awaiting | Phase::Open { .. } => false,
        }
    }

    /// The time up to which no edge can appear that is not known.
    pub fn settled_until(&self, now: u64) -> u64 {
        match self.next_edge() {
            _ if self.watches_region() => now,
            Some(edge) if self.schedule.clock == ScheduleClock::Wall => edge,
            _ => u64::MAX,
        }
    }

    /// The nanoseconds until something may change.
    pub fn patience(&self, reading: u64, is_resting: bool) -> Option<u64> {
        let left = self.next_edge()?.saturating_sub(reading) / self.speed;
        Some(
            left.saturating_sub(if is_resting { LEAD_NS } else { 0 })
                .max(SHORTEST_POLL_NS),
        )
    }
}

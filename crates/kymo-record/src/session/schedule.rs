//! [`Windows`] decides when the *windows* of a recording open and close. Events are kept only while one is open.
//!
//! A schedule is a list of *periods*, each a delay and then a window, on the wall clock or on the program's
//! CPU time. It can wait for a *trigger*, which is a function or a marked range, or keep windows open only
//! while a thread is inside that. `kymo control` overrides it. An *edge* is an opening or a closing.

use kymo_config::{Period, RegionTrigger, Schedule, ScheduleClock};
use kymo_store::{Nanos, PartWriter};

/// Paused sources are woken this long before a window opens.
const LEAD_NS: u64 = 250_000_000;
/// The sources are not paused between two windows that are closer than this.
const MIN_PAUSE_NS: u64 = 1_000_000_000;
/// The shortest time between two readings of the schedule's clock.
const MIN_POLL_NS: u64 = 1_000_000;

/// Where the schedule stands. The times are readings of its own clock.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The sources are being made ready.
    Preparing,
    /// The trigger has not been entered yet.
    AwaitingTrigger,
    Delaying {
        until: u64,
    },
    Open {
        until: Option<u64>,
    },
    /// The user has stopped the recording, or has not started it.
    Stopped,
    /// The last window has closed.
    Over,
}

/// One instant, on two clocks.
#[derive(Clone, Copy)]
pub struct Moment {
    /// The time on the recording's clock.
    pub time: u64,
    /// The reading of the schedule's clock, which is the same unless that counts CPU time.
    pub reading: u64,
}

/// Follows a schedule, and tells a recording's writer of each edge.
pub struct Windows {
    pub schedule: Schedule,
    phase: Phase,
    /// The index of the present period.
    period: usize,
    /// How many instances of the trigger are running.
    open_triggers: usize,
    /// How much faster than the wall clock the schedule's clock can go.
    max_speed: u64,
    /// Whether any window has opened.
    pub has_opened: bool,
}

impl Windows {
    /// The windows of a program that can use this many `cpus`.
    pub fn new(mut schedule: Schedule, cpus: usize) -> Self {
        if schedule.periods.is_empty() {
            schedule.periods.push(Period::default());
        }
        Self {
            max_speed: if schedule.clock == ScheduleClock::Cpu {
                cpus.max(1) as u64
            } else {
                1
            },
            phase: if schedule.starts_paused {
                Phase::Stopped
            } else {
                Phase::Preparing
            },
            schedule,
            period: 0,
            open_triggers: 0,
            has_opened: false,
        }
    }

    /// Starts the schedule. What came before counts as part of a window that opens at once.
    pub fn begin(&mut self, at: Moment, part: &mut PartWriter) {
        if self.phase == Phase::Preparing {
            self.phase = match self.schedule.trigger {
                Some(RegionTrigger::StartAt(_)) => Phase::AwaitingTrigger,
                _ => self.delay_from(at.reading),
            };
        }
        self.advance(at, part);
        self.tell_writer(at.time, part);
    }

    fn delay_from(&self, reading: u64) -> Phase {
        Phase::Delaying {
            until: reading.saturating_add(self.schedule.periods[self.period].delay),
        }
    }

    fn window_from(&self, reading: u64) -> Phase {
        let duration = self.schedule.periods[self.period].duration;
        Phase::Open {
            until: duration.map(|duration| reading.saturating_add(duration)),
        }
    }

    fn next_edge(&self) -> Option<u64> {
        match self.phase {
            Phase::Delaying { until } => Some(until),
            Phase::Open { until } => until,
            _ => None,
        }
    }

    /// Passes all edges up to `now`. Those on the wall clock get their exact times.
    pub fn advance(&mut self, now: Moment, part: &mut PartWriter) {
        while let Some(edge) = self.next_edge().filter(|edge| *edge <= now.reading) {
            self.phase = if matches!(self.phase, Phase::Delaying { .. }) {
                self.window_from(edge)
            } else if self.move_to_next_period() {
                self.delay_from(edge)
            } else {
                Phase::Over
            };
            let time = if self.schedule.clock == ScheduleClock::Wall {
                edge
            } else {
                now.time
            };
            self.tell_writer(time, part);
        }
    }

    /// Returns false after the last period, which then stays the present one.
    fn move_to_next_period(&mut self) -> bool {
        let is_last = self.period + 1 == self.schedule.periods.len();
        match &mut self.schedule.periods[self.period].repeats {
            Some(0) if is_last => return false,
            Some(0) => self.period += 1,
            Some(repeats) => *repeats -= 1,
            None => {}
        }
        true
    }

    fn tell_writer(&mut self, time: u64, part: &mut PartWriter) {
        let is_open = matches!(self.phase, Phase::Open { .. })
            && (self.open_triggers > 0 || !self.is_only_inside_trigger());
        self.has_opened |= is_open;
        // Until the first window opens, the recording is closed from the very beginning.
        part.set_open(is_open, Nanos(if self.has_opened { time } else { 0 }));
    }

    /// Whether the trigger's entries and exits matter now.
    pub fn watches_trigger(&self) -> bool {
        self.phase == Phase::AwaitingTrigger || self.is_only_inside_trigger()
    }

    fn is_only_inside_trigger(&self) -> bool {
        matches!(
            self.schedule.trigger,
            Some(RegionTrigger::During(_) | RegionTrigger::ProfilerCalls)
        )
    }

    /// How many instances of the trigger are running.
    pub fn open_triggers(&self) -> usize {
        self.open_triggers
    }

    /// Hears that from `at` on, `count` instances of the trigger are running.
    pub fn set_open_triggers(&mut self, count: usize, at: Moment, part: &mut PartWriter) {
        self.advance(at, part);
        self.open_triggers = count;
        if count > 0 && self.phase == Phase::AwaitingTrigger {
            self.phase = self.delay_from(at.reading);
            self.advance(at, part);
        }
        self.tell_writer(at.time, part);
    }

    /// Opens the present period's window now, unless it is open.
    pub fn start(&mut self, now: Moment, part: &mut PartWriter) {
        if !matches!(self.phase, Phase::Open { .. }) {
            self.phase = self.window_from(now.reading);
            self.tell_writer(now.time, part);
        }
    }

    /// Closes any window. None opens again before [`Self::start`].
    pub fn stop(&mut self, time: u64, part: &mut PartWriter) {
        self.phase = Phase::Stopped;
        self.tell_writer(time, part);
    }

    /// Whether the last window has closed.
    pub fn is_over(&self) -> bool {
        self.phase == Phase::Over
    }

    /// Whether the next window is far enough away for the sources to be paused, given whether they are.
    pub fn may_pause(&self, reading: u64, is_paused: bool) -> bool {
        let min_distance = if is_paused || !self.has_opened {
            LEAD_NS
        } else {
            MIN_PAUSE_NS
        };
        let is_far = |distance: u64| distance / self.max_speed > min_distance;
        match self.phase {
            Phase::Delaying { until } => is_far(until.saturating_sub(reading)),
            Phase::Preparing => {
                self.schedule.trigger.is_none() && is_far(self.schedule.periods[0].delay)
            }
            Phase::Stopped | Phase::Over => true,
            Phase::AwaitingTrigger | Phase::Open { .. } => false,
        }
    }

    /// The time up to which the writer has been told of all edges that there will be.
    pub fn settled_until(&self, now: u64) -> u64 {
        if self.watches_trigger() {
            return now;
        }
        match self.next_edge() {
            Some(edge) if self.schedule.clock == ScheduleClock::Wall => edge,
            // An edge in CPU time is dated when it is noticed, so it never lies in the past.
            _ => u64::MAX,
        }
    }

    /// The nanoseconds on the wall clock until an edge may be due, or paused sources must be woken for one.
    pub fn time_to_next_change(&self, reading: u64, is_paused: bool) -> Option<u64> {
        let to_edge = self.next_edge()?.saturating_sub(reading) / self.max_speed;
        let lead = if is_paused { LEAD_NS } else { 0 };
        Some(to_edge.saturating_sub(lead).max(MIN_POLL_NS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestRun;

    const SECOND: u64 = 1_000_000_000;

    /// A schedule that has begun at second 10, with the writer that it tells of its edges.
    struct Followed {
        windows: Windows,
        part: PartWriter,
        _run: TestRun,
    }

    fn at(second: u64) -> Moment {
        Moment {
            time: second * SECOND,
            reading: second * SECOND,
        }
    }

    fn period(delay: u64, duration: u64, repeats: u32) -> Period {
        Period {
            delay: delay * SECOND,
            duration: Some(duration * SECOND),
            repeats: Some(repeats as _),
        }
    }

    fn follow(schedule: Schedule) -> Followed {
        let (_run, mut part) = TestRun::create();
        let mut windows = Windows::new(schedule, 4);
        windows.begin(at(10), &mut part);
        Followed {
            windows,
            part,
            _run,
        }
    }

    impl Followed {
        /// Draws the seconds from 10 to 19: `#` for one that is recorded, and `.` for one that is not.
        fn picture(&mut self) -> String {
            self.windows.advance(at(20), &mut self.part);
            let is_open = |second| self.part.gate().admits(Nanos(second * SECOND + SECOND / 2));
            (10..20)
                .map(|second| if is_open(second) { '#' } else { '.' })
                .collect()
        }
    }

    #[test]
    fn without_a_schedule_everything_is_recorded() {
        assert_eq!(follow(Schedule::default()).picture(), "##########");
    }

    #[test]
    fn periods_repeat_and_follow_each_other_however_late_they_are_looked_at() {
        let mut followed = follow(Schedule {
            periods: vec![period(1, 1, 1), period(2, 3, 0)],
            ..Schedule::default()
        });
        assert_eq!(followed.picture(), ".#.#..###.");
        assert!(followed.windows.is_over());
    }

    #[test]
    fn commands_override_the_schedule() {
        let mut followed = follow(Schedule {
            starts_paused: true,
            ..Schedule::default()
        });
        followed.windows.start(at(12), &mut followed.part);
        followed.windows.stop(15 * SECOND, &mut followed.part);
        assert_eq!(followed.picture(), "..###.....");
    }

    #[test]
    fn a_window_lasts_while_any_instance_of_the_trigger_runs() {
        let mut followed = follow(Schedule {
            trigger: Some(RegionTrigger::ProfilerCalls),
            ..Schedule::default()
        });
        for (second, count) in [(11, 1), (12, 2), (13, 1), (14, 0), (17, 1), (18, 0)] {
            followed
                .windows
                .set_open_triggers(count, at(second), &mut followed.part);
        }
        assert_eq!(followed.picture(), ".###...#..");
    }

    #[test]
    fn records_wait_at_the_next_edge_on_the_wall_clock() {
        let followed = follow(Schedule {
            periods: vec![period(3, 1, 0)],
            ..Schedule::default()
        });
        assert_eq!(followed.windows.settled_until(11 * SECOND), 13 * SECOND);
    }

    #[test]
    fn sources_are_woken_shortly_before_a_window() {
        let followed = follow(Schedule {
            periods: vec![period(3, 1, 0)],
            ..Schedule::default()
        });
        assert!(followed.windows.may_pause(10 * SECOND, true));
        assert_eq!(
            followed.windows.time_to_next_change(10 * SECOND, true),
            Some(3 * SECOND - LEAD_NS)
        );
        assert!(!followed.windows.may_pause(13 * SECOND - LEAD_NS, true));
    }

    #[test]
    fn cpu_time_is_looked_at_as_soon_as_all_cpus_together_could_have_used_it() {
        let schedule = Schedule {
            periods: vec![period(8, 1, 0)],
            clock: ScheduleClock::Cpu,
            ..Schedule::default()
        };
        assert_eq!(
            follow(schedule)
                .windows
                .time_to_next_change(10 * SECOND, false),
            Some(2 * SECOND)
        );
    }
}

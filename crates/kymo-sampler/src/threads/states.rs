//! Turns one thread's changes of state into *spans*: times in which it was running, waiting for a
//! CPU (pre-empted) or blocked. A blocked span carries the stack that the thread waited in.
//!
//! The kernel reports when a thread gets a CPU, but not when it was woken. So spans are held until
//! the scheduler's totals tell how much of the waits was really spent on a run queue. While
//! switches are not reported at all, spans are made from those totals alone, which is called a
//! *summary*.

use std::cell::RefCell;
use std::rc::Rc;

use kymo_store::{Nanos, Stack, StateSpan, ThreadId, ThreadState};

use crate::threads::schedstat::SchedStat;
use crate::threads::wait_stacks::{Estimate, WaitStacks};

/// A wait this short can end before its stack is read.
const SHORT_NS: u64 = 30_000_000;
/// Longer spans are stored in pieces, so that a cut run has them too.
const PIECE_NS: u64 = 1_000_000_000;
/// A pre-emption's span includes the switch back, which the scheduler does not count as queued.
const PREEMPTION_ERROR_NS: i64 = 20_000;

/// A stack that was read from a blocked thread. Which wait it belongs to shows later, by its times.
#[derive(Clone, Copy)]
pub struct WaitReading {
    pub stack: Stack,
    pub is_whole: bool,
    pub began: u64,
    /// When the thread's stack pointer and program counter had been read.
    pub located: u64,
    /// When its memory had been read too.
    pub ended: u64,
}

/// The times in which a thread ran, and waited for a CPU.
#[derive(Clone, Copy, Default)]
struct Totals {
    running_ns: u64,
    queued_ns: u64,
}

/// The state of a thread whose switches are not being reported.
struct Summary {
    polled_at: u64,
    /// The scheduler's totals, as far as they have been turned into spans.
    accounted: SchedStat,
    /// The length of the interval before the last poll, and what the thread did in it.
    last_interval_ns: u64,
    last_totals: Totals,
    /// The last whole stack in which it was found waiting.
    stack: Option<Stack>,
}

/// The state that a thread is in, and since when.
#[derive(Clone, Copy, PartialEq)]
pub struct PresentState {
    pub state: ThreadState,
    pub since: u64,
}

/// The history of one thread's states, as far as it has not been handed on.
pub struct States {
    tid: u32,
    /// `None` while the state is not known.
    present: Option<PresentState>,
    /// The time up to which the present state has been put into spans.
    stored_until: u64,
    /// The last stack that was read from the thread.
    reading: Option<WaitReading>,
    own_stacks: WaitStacks,
    /// Shared by the threads that one thread has started, as a short one has no time to fill its own.
    sibling_stacks: Rc<RefCell<WaitStacks>>,
    /// The spans that have not been taken yet.
    held: Vec<StateSpan>,
    /// The sums of all spans so far.
    totals: Totals,
    /// The end of the last span in which it ran.
    last_ran: u64,
    /// The part of the scheduler's time on run queues that the spans are not meant to have, such as
    /// that from before the thread was followed. `None` until the totals have been compared.
    queued_offset: Option<i64>,
    /// The pre-emptions since that comparison.
    preemptions: i64,
    /// The part of the scheduler's running time that is from before the thread was followed.
    running_offset: Option<i64>,
    /// CPU time that the scheduler has charged it outside of its running spans, for switching.
    switching_ns: u64,
    summary: Option<Summary>,
    /// The time in waits whose estimated stack is one of several. More readings would sharpen it.
    pub contested_ns: u64,
}

impl States {
    /// `is_new` says that the thread has not run yet.
    pub fn new(tid: u32, is_new: bool, sibling_stacks: Rc<RefCell<WaitStacks>>) -> Self {
        Self {
            tid,
            present: None,
            stored_until: 0,
            reading: None,
            own_stacks: WaitStacks::default(),
            sibling_stacks,
            held: Vec::new(),
            totals: Totals::default(),
            last_ran: 0,
            queued_offset: is_new.then_some(0),
            running_offset: is_new.then_some(0),
            switching_ns: 0,
            preemptions: 0,
            summary: None,
            contested_ns: 0,
        }
    }

    pub fn present(&self) -> Option<PresentState> {
        self.present
    }

    pub fn is_running(&self) -> bool {
        matches!(
            self.present,
            Some(PresentState {
                state: ThreadState::Running,
                ..
            })
        ) && self.summary.is_none()
    }

    /// The thread's CPU time up to `now`, and when it last ran.
    pub fn running_time(&self, now: u64) -> (u64, u64) {
        let ended_ns = self.totals.running_ns + self.switching_ns;
        if self.is_running() {
            (ended_ns + now.saturating_sub(self.stored_until), now)
        } else {
            (ended_ns, self.last_ran)
        }
    }

    /// Ends the present span. `None` stands for a state that will not be known.
    pub fn change(&mut self, next: Option<ThreadState>, time: u64) {
        if next.is_none() {
            self.extend_summary(time);
        }
        let time = time.max(self.stored_until);
        self.add_span(time, false);
        (self.present, self.stored_until) =
            (next.map(|state| PresentState { state, since: time }), time);
        self.reading = self.reading.filter(|reading| reading.began >= time);
        if next.is_none() {
            self.end_summary();
        }
    }

    /// Makes a span of the present state so far, if that is long.
    pub fn cut_piece(&mut self, time: u64) {
        let time = self
            .summary
            .as_ref()
            .map_or(time, |summary| summary.polled_at);
        if time >= self.stored_until + PIECE_NS && self.present.is_some() {
            self.add_span(time, true);
            self.stored_until = time;
        }
    }

    /// Takes in a stack that was read while the thread seemed blocked.
    pub fn add_reading(&mut self, reading: WaitReading) {
        self.reading = Some(reading);
        if let Some(summary) = self.summary.as_mut().filter(|_| reading.is_whole) {
            summary.stack = Some(reading.stack);
        }
    }

    pub fn take_spans(&mut self) -> std::vec::Drain<'_, StateSpan> {
        self.held.drain(..)
    }

    fn add_span(&mut self, end: u64, goes_on: bool) {
        let (Some(PresentState { state, since }), start) = (self.present, self.stored_until) else {
            return;
        };
        if end <= start {
            return;
        }
        let (mut stack, mut is_estimated) = (None, self.summary.is_some());
        match state {
            ThreadState::Running => {
                self.totals.running_ns += end - start;
                self.last_ran = end;
            }
            ThreadState::Preempted => {
                self.totals.queued_ns += end - start;
                self.preemptions += 1;
            }
            ThreadState::Blocked => (stack, is_estimated) = self.stack_of_wait(since, end, goes_on),
        }
        self.held.push(StateSpan {
            thread: ThreadId(self.tid),
            start: Nanos(start),
            end: Nanos(end),
            state,
            stack,
            is_estimated,
            goes_on,
        });
    }

    /// The stack of the wait from `since` to `end`, and whether that is an estimate.
    fn stack_of_wait(&mut self, since: u64, end: u64, goes_on: bool) -> (Option<Stack>, bool) {
        let duration = end - since;
        let reading = self.reading.filter(|reading| reading.began >= since);
        // A stack whose reading outlasted the wait may have been changing.
        let exact = reading.filter(|reading| reading.ended <= end || goes_on);
        let likely = exact.or(reading.filter(|reading| reading.located <= end && reading.is_whole));
        if let Some(reading) = likely.filter(|_| duration < SHORT_NS && self.summary.is_none()) {
            self.own_stacks.learn(duration, reading.stack);
            self.sibling_stacks
                .borrow_mut()
                .learn(duration, reading.stack);
        }
        if let Some(reading) = exact {
            return (Some(reading.stack), false);
        }
        let stack = match &self.summary {
            Some(summary) => summary.stack,
            None if duration < SHORT_NS => self.estimate(duration),
            None => None,
        };
        (stack, stack.is_some())
    }

    fn estimate(&mut self, duration: u64) -> Option<Stack> {
        let own = self.own_stacks.estimate(duration);
        let estimate = own.or_else(|| self.sibling_stacks.borrow().estimate(duration));
        if estimate.is_none_or(|Estimate { is_contested, .. }| is_contested) {
            self.contested_ns += duration;
        }
        estimate.map(|estimate| estimate.stack)
    }

    /// Whether a held wait has ended, so that [`Self::split_waits`] has work.
    pub fn has_woken(&self) -> bool {
        self.summary.is_none() && self.held.iter().any(is_ended_wait)
    }

    /// Takes note of the CPU time that the scheduler knows and the spans up to `now` do not have.
    pub fn count_switching(&mut self, scheduler: SchedStat, now: u64) {
        let excess = scheduler.running_ns as i64 - self.running_time(now).0 as i64;
        self.switching_ns += (excess - *self.running_offset.get_or_insert(excess)).max(0) as u64;
    }

    /// Moves the time that the thread spent on a run queue after wake-ups out of its held waits.
    /// Only the sum is known, so several waits share it evenly.
    pub fn split_waits(&mut self, scheduler: SchedStat) {
        let excess = scheduler.queued_ns as i64 - self.totals.queued_ns as i64;
        // Any surplus in the spans beyond the timing error is made up for by later waits.
        let error = std::mem::take(&mut self.preemptions) * PREEMPTION_ERROR_NS;
        let offset = self
            .queued_offset
            .map_or(excess, |offset| excess.clamp(offset - error, offset));
        self.queued_offset = Some(offset);
        let mut left = (excess - offset).max(0) as u64;

        let mut waits =
            Vec::from_iter((0..self.held.len()).filter(|at| is_ended_wait(&self.held[*at])));
        waits.sort_by_key(|index| self.held[*index].end.0 - self.held[*index].start.0);
        let mut delays = vec![0; self.held.len()];
        for (done, &index) in waits.iter().enumerate() {
            let longest = self.held[index].end.0 - self.held[index].start.0 - 1;
            delays[index] = longest.min(left / (waits.len() - done) as u64);
            left -= delays[index];
        }
        for (span, delay) in std::mem::take(&mut self.held).into_iter().zip(delays) {
            let woken = span.end.0 - delay;
            self.held.push(StateSpan {
                end: Nanos(woken),
                ..span
            });
            if delay > 0 {
                let (state, is_estimated) = (ThreadState::Preempted, waits.len() > 1);
                self.held.push(StateSpan {
                    start: Nanos(woken),
                    state,
                    stack: None,
                    is_estimated,
                    ..span
                });
                self.totals.queued_ns += delay;
            }
        }
    }

    /// From now on, [`Self::summarise`] takes the place of changes of state.
    pub fn begin_summary(&mut self, scheduler: SchedStat, time: u64) {
        let is_running = self
            .present
            .is_some_and(|present| present.state != ThreadState::Blocked);
        // Nothing is known of a new thread until it has been polled.
        // Of any other thread, only the ratio counts: it is taken to go on as it is now.
        self.summary = Some(Summary {
            polled_at: time,
            accounted: scheduler,
            last_interval_ns: self.present.is_some().into(),
            last_totals: Totals {
                running_ns: is_running.into(),
                queued_ns: 0,
            },
            stack: None,
        });
    }

    /// Makes spans of the scheduler's totals since the last poll: their lengths are exact, and their
    /// order is not. Returns the thread's slices in that interval.
    pub fn summarise(&mut self, scheduler: SchedStat, time: u64) -> u64 {
        let Some(summary) = &mut self.summary else {
            return 0;
        };
        // Totals that lag are made up for at later polls.
        let interval = time.saturating_sub(summary.polled_at);
        let accounted = &mut summary.accounted;
        let running_ns = scheduler
            .running_ns
            .saturating_sub(accounted.running_ns)
            .min(interval);
        let queued_ns = scheduler
            .queued_ns
            .saturating_sub(accounted.queued_ns)
            .min(interval - running_ns);
        let slices = scheduler.slices.saturating_sub(accounted.slices);
        accounted.running_ns += running_ns;
        accounted.queued_ns += queued_ns;
        accounted.slices += slices;
        self.add_interval(
            Totals {
                running_ns,
                queued_ns,
            },
            time,
        );
        slices
    }

    /// Changes of state are reported again from now on.
    pub fn end_summary(&mut self) {
        (self.queued_offset, self.running_offset, self.summary) = (None, None, None);
    }

    /// A thread that has ended has no totals left, so its last moments count like those before.
    fn extend_summary(&mut self, time: u64) {
        if let Some(Summary {
            polled_at,
            last_interval_ns: length @ 1..,
            last_totals: totals,
            ..
        }) = self.summary
        {
            let scale = time.saturating_sub(polled_at) as f64 / length as f64;
            let scaled = |ns: u64| (ns as f64 * scale) as u64;
            let (running_ns, queued_ns) = (scaled(totals.running_ns), scaled(totals.queued_ns));
            self.add_interval(
                Totals {
                    running_ns,
                    queued_ns,
                },
                time,
            );
        }
    }

    /// Makes spans with these totals, from the last poll to `end`.
    fn add_interval(&mut self, totals: Totals, end: u64) {
        let Some(summary) = self
            .summary
            .as_mut()
            .filter(|summary| end > summary.polled_at)
        else {
            return;
        };
        let start = std::mem::replace(&mut summary.polled_at, end);
        let before = std::mem::replace(&mut summary.last_totals, totals);
        summary.last_interval_ns = end - start;
        let was_idle = before.running_ns + before.queued_ns == 0;
        let active_ns = (totals.running_ns + totals.queued_ns).min(end - start);
        if active_ns == 0 {
            if !matches!(
                self.present,
                Some(PresentState {
                    state: ThreadState::Blocked,
                    ..
                })
            ) {
                self.change(Some(ThreadState::Blocked), start);
            }
            return;
        }
        // A long wait goes on for the idle part of the interval. Otherwise that part comes last.
        let active_from = if was_idle { end - active_ns } else { start };
        self.change(Some(ThreadState::Preempted), active_from);
        self.change(
            Some(ThreadState::Running),
            active_from + totals.queued_ns.min(active_ns),
        );
        self.change(Some(ThreadState::Blocked), active_from + active_ns);
    }
}

fn is_ended_wait(span: &StateSpan) -> bool {
    span.state == ThreadState::Blocked && !span.goes_on
}

#[cfg(test)]
mod tests {
    use super::*;
    use ThreadState::{Blocked, Preempted, Running};

    fn spans(states: &mut States) -> Vec<(ThreadState, u64, u64)> {
        states
            .take_spans()
            .map(|span| (span.state, span.start.0, span.end.0))
            .collect()
    }

    fn totals(running_ns: u64, queued_ns: u64) -> SchedStat {
        SchedStat {
            running_ns,
            queued_ns,
            slices: 1,
        }
    }

    #[test]
    fn time_on_the_run_queue_after_a_wake_up_is_not_blocked() {
        let mut states = States::new(1, true, Rc::default());
        let changes = [
            (Preempted, 0),
            (Running, 10),
            (Blocked, 20),
            (Running, 25),
            (Blocked, 30),
        ];
        for (state, time) in changes.into_iter().chain([(Running, 130)]) {
            states.change(Some(state), time);
        }
        states.split_waits(totals(15, 10 + 44));
        let waits = [
            (Blocked, 20, 21),
            (Preempted, 21, 25),
            (Blocked, 30, 90),
            (Preempted, 90, 130),
        ];
        let all = spans(&mut states);
        assert_eq!([all[2], all[3], all[5], all[6]], waits);
    }

    #[test]
    fn a_reading_goes_to_the_wait_in_which_it_was_taken() {
        let mut states = States::new(1, true, Rc::default());
        let stack = Stack {
            callers: None,
            leaf: kymo_store::LocationId(7),
        };
        states.change(Some(Blocked), 0);
        states.add_reading(WaitReading {
            stack,
            is_whole: true,
            began: 900,
            located: 910,
            ended: 920,
        });
        for (state, time) in [(Running, 10), (Blocked, 20), (Running, 1000)] {
            states.change(Some(state), time);
        }
        let stacks: Vec<_> = states.take_spans().map(|span| span.stack).collect();
        assert_eq!(stacks, [None, None, Some(stack)]);
    }

    #[test]
    fn summaries_add_up_to_the_schedulers_totals_even_if_those_lag() {
        let mut states = States::new(1, true, Rc::default());
        states.change(Some(Running), 0);
        states.begin_summary(totals(0, 0), 0);
        for (time, running, queued) in [
            (100, 20, 30),
            (200, 150, 30),
            (300, 160, 40),
            (400, 160, 40),
        ] {
            states.summarise(totals(running, queued), time);
        }
        states.change(None, 500);
        let all = spans(&mut states);
        let time_in = |wanted| {
            all.iter()
                .filter(|span| span.0 == wanted)
                .map(|span| span.2 - span.1)
                .sum::<u64>()
        };
        assert_eq!([Running, Preempted, Blocked].map(time_in), [160, 40, 300]);
    }
}

//! One thread's changes of state, as spans, with the stacks that it waited in.

use kymo_store::{Span, Stack, State};

/// A wait this short can end before its stack is read.
const SHORT_NS: u64 = 30_000_000;
/// Longer spans are stored in pieces, so that a cut run has them too.
const PIECE_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub struct States {
    /// The present state and its start, if that is known.
    present: Option<(State, u64)>,
    /// How much of it has been stored.
    stored_until: u64,
    /// The stack of the present wait, whether it is whole, and when reading it had ended.
    seen: Option<(Stack, bool, u64)>,
    /// The last stack that was read in a short wait. Reads fall at random times, so charging it
    /// with the waits that were missed gives each stack its due share.
    usual: Option<Stack>,
}

impl States {
    pub fn present(&self) -> Option<(State, u64)> {
        self.present
    }

    /// Ends the present span, and returns it.
    pub fn change(&mut self, tid: u32, next: Option<State>, time: u64) -> Option<Span> {
        let time = time.max(self.stored_until);
        let span = self.span(tid, time, false);
        (self.present, self.stored_until, self.seen) = (next.map(|it| (it, time)), time, None);
        span
    }

    /// The present span so far, if that is long.
    pub fn piece(&mut self, tid: u32, time: u64) -> Option<Span> {
        let span = (time >= self.stored_until + PIECE_NS).then(|| self.span(tid, time, true))??;
        self.stored_until = time;
        Some(span)
    }

    pub fn saw(&mut self, stack: Stack, is_whole: bool, time: u64) {
        self.seen = Some((stack, is_whole, time));
    }

    fn span(&mut self, thread: u32, end: u64, goes_on: bool) -> Option<Span> {
        let (state, since) = self.present?;
        let is_short = state == State::Blocked && end - since < SHORT_NS;
        // A stack that was read after the thread woke is that of a later wait, or was changing.
        let exact = self.seen.filter(|it| it.2 <= end || goes_on).map(|it| it.0);
        if is_short {
            self.usual = exact.or(self.seen.filter(|it| it.1).map(|it| it.0)).or(self.usual);
        }
        let stack = exact.or(self.usual.filter(|_| is_short));
        let (start, is_estimated) = (self.stored_until, stack != exact);
        (end > start).then_some(Span { thread, start, end, state, stack, is_estimated, goes_on })
    }
}

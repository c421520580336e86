//! Cuts one process's kernels, or its calls that communicate, into steps while they stream by.
//!
//! Events are looked at a block at a time, so memory does not grow with the run. A program may go
//! through several patterns, of which the one that lasts the longest is kept.

use kymo_store::ProcessId;

use super::marks::{MIN_STEPS, StepMarks, StepSource};
use super::pattern::{Event, Landmark, Pattern};

/// How many events are looked at together. Steps with over a fifth of this are not found.
const BLOCK: usize = 1 << 18;
/// The set-up makes the calls of a step at most this often.
const MAX_SET_UP_ENDS: usize = 3;

/// The steps of one pattern.
struct Series {
    pattern: Pattern,
    marks: StepMarks,
}

/// The events of one process, and the steps that they have shown so far.
pub struct Sequence {
    process: ProcessId,
    is_gpu: bool,
    /// The events since the end of the last step, and the one that ended it.
    events: Vec<Event>,
    current: Option<Series>,
    longest: Option<StepMarks>,
}

impl Sequence {
    pub fn new(process: ProcessId, is_gpu: bool) -> Self {
        Self {
            process,
            is_gpu,
            events: Vec::new(),
            current: None,
            longest: None,
        }
    }

    pub fn push(&mut self, event: Event) {
        self.events.push(event);
        if self.events.len() >= BLOCK {
            self.cut_block(false);
        }
    }

    /// The steps of the pattern that has lasted the longest.
    pub fn finish(mut self) -> Option<StepMarks> {
        self.cut_block(true);
        self.end_series();
        self.longest
    }

    fn end_series(&mut self) {
        if let Some(Series { marks, .. }) = self.current.take()
            && marks.count >= MIN_STEPS as u64
            && self.longest.as_ref().map(StepMarks::length) < Some(marks.length())
        {
            self.longest = Some(marks);
        }
    }

    fn cut_block(&mut self, is_last: bool) {
        self.events.sort_by_key(|event| event.end);
        let current = self.current.as_ref();
        // The last block may be too short to show the pattern, or mostly be the shutdown.
        let goes_on =
            current.is_some_and(|series| is_last || series.pattern.holds_in(&self.events));
        if !goes_on {
            self.end_series();
        }
        let pattern = match &self.current {
            Some(series) => Some(series.pattern),
            None => Pattern::find(&self.events),
        };
        let mut ends = pattern.map_or(Vec::new(), |pattern| pattern.step_ends(&self.events));
        if !is_last {
            // The last step may go on in the next block.
            ends.pop();
        }
        if let Some(pattern) = pattern
            && self.current.is_none()
            && ends.len() >= 2
        {
            if !self.is_gpu {
                ends.drain(..self.set_up_ends(&ends));
            }
            self.current = Some(self.begin_series(pattern, &ends));
        }
        if let Some(series) = &mut self.current {
            for &end in &ends {
                if self.events[end].end > series.marks.end() {
                    series.marks.push(self.events[end].end);
                }
            }
        }
        // Whatever is kept must leave room for new events.
        let kept_from = ends.last().copied().filter(|end| *end > BLOCK / 2);
        self.events.drain(..kept_from.unwrap_or(self.events.len()));
    }

    /// How many of the first `ends` come before two steps that make the same calls. A program's
    /// set-up often exchanges the same data once or twice, among other calls.
    fn set_up_ends(&self, ends: &[usize]) -> usize {
        let calls = |pair: &[usize]| self.events[pair[0]..pair[1]].iter().map(|event| event.kind);
        let mut threes = ends.windows(3).take(MAX_SET_UP_ENDS + 1);
        let first = threes.position(|three| calls(&three[..2]).eq(calls(&three[1..])));
        first.unwrap_or(0)
    }

    fn begin_series(&self, pattern: Pattern, ends: &[usize]) -> Series {
        let events = &self.events;
        let (first, second) = (ends[0], ends[1]);
        let mut durations = Vec::from_iter(
            ends.windows(2)
                .map(|pair| events[pair[1]].end - events[pair[0]].end),
        );
        durations.sort_unstable();
        let first_end = events[first].end;
        let mut start = first_end;
        if self.is_gpu || self.is_first_step_whole(ends) {
            // Nothing marks the start of the first step. It has as many events as the second, and
            // lasts at least as long as a usual one.
            let first_event = &events[(first + 1).saturating_sub(second - first)];
            let usual = durations[durations.len() / 2];
            start = first_event.end.min(first_end.saturating_sub(usual));
        }
        let source = match pattern.landmark {
            _ if !self.is_gpu => StepSource::Communication,
            Some(Landmark::Optimizer) => StepSource::Optimizer,
            Some(Landmark::GraphLaunch) => StepSource::Graphs,
            _ => StepSource::Kernels,
        };
        Series {
            pattern,
            marks: StepMarks::new(source, self.process, start),
        }
    }

    /// Whether the first end is that of a real step. It is if the events before it and those after the
    /// last end add up to a full step. If not, it belongs to the set-up, which often makes the same calls.
    fn is_first_step_whole(&self, ends: &[usize]) -> bool {
        let events = &self.events;
        let is_same = |pair: &(&Event, &Event)| pair.0.kind == pair.1.kind;
        let (first, second) = (ends[0], ends[1]);
        let backwards = |end: usize| events[..=end].iter().rev();
        let matching_before = backwards(first).zip(backwards(second)).take_while(is_same);
        let (before_last, last) = (ends[ends.len() - 2], ends[ends.len() - 1]);
        let forwards = |end: usize| events[end + 1..].iter();
        let matching_after = forwards(last)
            .zip(forwards(before_last))
            .take_while(is_same);
        // In a full block, the last end is not in sight yet.
        let is_cut_off = events.len() >= BLOCK;
        let matching_before = matching_before.count();
        match is_cut_off {
            true => matching_before > first || matching_before >= second - first,
            false => matching_before + matching_after.count() >= second - first,
        }
    }
}

#[cfg(test)]
mod tests {
    use kymo_store::{NameId, Nanos, fingerprint};

    use super::*;

    /// Counts the steps of calls, each a letter for its name. A capital is another size.
    fn count(calls: impl Iterator<Item = char>) -> u64 {
        let mut sequence = Sequence::new(ProcessId(0), false);
        for (index, letter) in (1000..).zip(calls) {
            let name = letter.to_ascii_lowercase();
            sequence.push(Event {
                end: Nanos(index),
                name: NameId(name.into()),
                kind: fingerprint(&[name.into()]),
                details: fingerprint(&[letter.into(), 1]),
                landmark: None,
            });
        }
        sequence.finish().unwrap().count
    }

    #[test]
    fn steps_are_counted_wherever_their_anchor_lies() {
        assert_eq!(count("xyabcabcabcabcabcabcz".chars()), 6);
        assert_eq!(count("aaaaaaaz".chars()), 7);
    }

    #[test]
    fn a_call_of_the_set_up_with_another_size_is_no_step() {
        assert_eq!(count("AxAaaaaaaaaaaaa".chars()), 12);
    }

    #[test]
    fn steps_are_counted_across_blocks() {
        assert_eq!(count("abc".chars().cycle().take(3 * 200_000)), 200_000);
    }
}

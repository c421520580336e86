//! Finds the lines of the program from which threads waited for locks.
//!
//! It goes by the stacks of samples and of blocked threads, so it needs no tracing of lock calls.

use kymo_store::{Run, Sample, StateSpan, ThreadState};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::profile::SourceLine;
use crate::aggregate::accumulator::Accumulator;
use crate::aggregate::id_map::IdMap;
use crate::aggregate::wait_class::{WaitClass, WaitSite};

/// The nanoseconds that each line has spun or slept in waits for locks. It is its own accumulator.
#[derive(Default, Serialize, Deserialize)]
pub struct LockCallers(FxHashMap<SourceLine, u64>);

impl LockCallers {
    /// The line that has waited the longest.
    pub fn longest(&self) -> Option<SourceLine> {
        let (line, _) = self
            .0
            .iter()
            .max_by_key(|(line, waited_ns)| (**waited_ns, **line))?;
        Some(*line)
    }

    /// The time that all lines have waited.
    pub fn total_ns(&self) -> u64 {
        self.0.values().sum()
    }

    fn add(&mut self, wait: WaitSite, waited_ns: u64) {
        if let (Some(WaitClass::Lock), Some(caller)) = (wait.class, wait.caller) {
            *self.0.entry(SourceLine::of(caller)).or_default() += waited_ns;
        }
    }
}

impl Accumulator<'_> for LockCallers {
    type Output = Self;

    fn new(_: &Run) -> Self {
        Self::default()
    }

    fn sample(&mut self, sample: &Sample, wait: WaitSite) {
        self.add(wait, sample.weight);
    }

    fn span(&mut self, span: &StateSpan, wait: WaitSite) {
        if span.state == ThreadState::Blocked {
            self.add(wait, (span.end - span.start).0);
        }
    }

    fn finish(self) -> Self {
        self
    }

    fn merge(into: &mut Self, other: Self, ids: &IdMap) {
        for (line, waited_ns) in other.0 {
            *into.0.entry(line.translated(ids)).or_default() += waited_ns;
        }
    }
}

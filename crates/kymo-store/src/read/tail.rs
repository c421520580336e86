//! Finds the time from which the last so many bytes of a run's events start. That is what a ring
//! buffer of that size would have kept.

use std::collections::VecDeque;

use crate::{Nanos, Part, Result, Run};

impl Run {
    /// The time from which each part has about `bytes` of events left. It is 0 if none has more in
    /// all.
    pub fn start_of_last(&self, bytes: u64) -> Result<Nanos> {
        self.parts
            .iter()
            .try_fold(0, |latest, part| {
                let on_runs_clock = |own| {
                    self.clock_of(part)
                        .map_or(own, |clock| clock.run_time(Nanos(own)).0)
                };
                Ok(part
                    .start_of_last(bytes)?
                    .map_or(0, on_runs_clock)
                    .max(latest))
            })
            .map(Nanos)
    }
}

impl Part {
    fn start_of_last(&self, bytes: u64) -> Result<Option<u64>> {
        let (mut kept, mut held, mut start) = (VecDeque::new(), 0, None);
        for (path, length) in &self.segments {
            let Some(mut scanner) = self.scanner(path, *length)? else {
                continue;
            };
            while let Some(chunk) = scanner.next()? {
                held += chunk.bytes();
                kept.push_back((chunk.bytes(), chunk.header.end));
                while let Some((size, end)) = kept.pop_front_if(|(size, _)| held - *size >= bytes) {
                    (held, start) = (held - size, start.max(Some(end)));
                }
            }
        }
        Ok(start)
    }
}

//! Finds the time from which the last so many bytes of a run's events start. That is what a ring
//! buffer of that size would have kept.

use std::collections::VecDeque;

use crate::format::chunk::Chunk;
use crate::{Nanos, Part, Result, Run};

impl Run {
    /// The time from which each part has about `bytes` of events left. It is 0 if none has more in
    /// all.
    pub fn start_of_last(&self, bytes: u64) -> Result<Nanos> {
        let mut latest = Nanos::ZERO;
        for part in &self.parts {
            if let Some(start) = part.start_of_last(bytes)? {
                let clock = self.clock_of(part);
                latest = latest.max(clock.map_or(start, |clock| clock.run_time(start)));
            }
        }
        Ok(latest)
    }
}

impl Part {
    /// The end of the newest chunk that is not among the last `bytes`, if there is one.
    fn start_of_last(&self, bytes: u64) -> Result<Option<Nanos>> {
        let mut kept = VecDeque::<Chunk>::new();
        let mut kept_bytes = 0;
        let mut start = None;
        for segment in &self.segments {
            let Some(mut scanner) = self.scanner(&segment.path, segment.bytes)? else {
                continue;
            };
            while let Some(chunk) = scanner.next()? {
                kept_bytes += chunk.bytes();
                kept.push_back(chunk);
                while let Some(oldest) =
                    kept.pop_front_if(|oldest| kept_bytes - oldest.bytes() >= bytes)
                {
                    kept_bytes -= oldest.bytes();
                    start = start.max(Some(Nanos(oldest.header.end)));
                }
            }
        }
        Ok(start)
    }
}

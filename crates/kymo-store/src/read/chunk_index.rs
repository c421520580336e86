//! Lists the chunks of a run's events with their times, and replays single ones. The viewer uses
//! that to jump about in a large run.

use std::collections::BTreeMap;

use crate::format::chunk::{Chunk, Kind};
use crate::{Nanos, ProcessId, Result, Run, ThreadId, TimeRange, Visitor};

/// Whose events a chunk holds, and of what kind.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
/// Whose events a chunk holds, and of what kind.
#[allow(missing_docs)]
pub enum ChunkContent {
    Regions(ThreadId),
    Gpu(ProcessId),
    /// The samples, states and counters of the part with this index.
    Observations(usize),
}

/// Events that can be read without any others. The chunks of a thread's regions leave no time
/// between them.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct IndexedChunk {
    pub content: ChunkContent,
    pub start: Nanos,
    pub end: Nanos,
    pub(crate) part: usize,
    pub(crate) segment: usize,
    pub(crate) chunk: Chunk,
    /// For a thread's last chunk, the time until which the regions that it leaves open are known to
    /// last.
    pub(crate) known_until: Option<u64>,
}

impl IndexedChunk {
    /// The chunk's size on disk.
    pub fn bytes(&self) -> u64 {
        self.chunk.bytes()
    }
}

impl Run {
    /// All of them, in the order in which they are stored.
    pub fn indexed_chunks(&self) -> Result<Vec<IndexedChunk>> {
        let mut all = Vec::new();
        for (index, part) in self.parts.iter().enumerate() {
            let (first, mut last_regions, mut known_until) = (all.len(), BTreeMap::new(), 0);
            for (segment, (path, bytes)) in part.segments.iter().enumerate() {
                let Some(mut scanner) = part.scanner(path, *bytes)? else {
                    continue;
                };
                while let Some(chunk) = scanner.next()? {
                    let (start, end) = (chunk.header.start, chunk.header.end);
                    let owner = chunk.header.owner as usize;
                    let content = match chunk.header.kind {
                        Kind::Regions => part
                            .ids
                            .threads
                            .get(owner)
                            .copied()
                            .filter(|id| *id != ThreadId::MAX)
                            .map(ChunkContent::Regions),
                        Kind::Gpu => part
                            .ids
                            .processes
                            .get(owner)
                            .copied()
                            .filter(|id| *id != ProcessId::MAX)
                            .map(ChunkContent::Gpu),
                        Kind::Observations => Some(ChunkContent::Observations(index)),
                        Kind::Progress => {
                            known_until = end;
                            None
                        }
                        Kind::Catalog | Kind::Unknown | Kind::PcSamples | Kind::Collectives => None,
                    };
                    if let Some(ChunkContent::Regions(thread)) = content {
                        last_regions.insert(thread, all.len());
                    }
                    all.extend(content.map(|content| IndexedChunk {
                        content,
                        start: Nanos(start),
                        end: Nanos(end),
                        part: index,
                        segment,
                        chunk,
                        known_until: None,
                    }));
                }
            }
            for (thread, last) in last_regions {
                let chunk: &mut IndexedChunk = &mut all[last];
                chunk.known_until = Some(known_until);
                chunk.end.0 = if self.threads[thread.index()].end.is_some() {
                    chunk.end.0
                } else {
                    chunk.end.0.max(known_until)
                };
            }
            if let Some(clock) = self.clock_of(part) {
                all[first..].iter_mut().for_each(|chunk| {
                    (chunk.start.0, chunk.end.0) =
                        (clock.run_time(chunk.start).0, clock.run_time(chunk.end).0)
                });
            }
        }
        Ok(all)
    }

    /// Shows a visitor the events of one chunk. Regions that the chunk leaves open end with it, as
    /// suspended.
    pub fn replay_chunk(
        &self,
        indexed: &IndexedChunk,
        window: TimeRange,
        visitor: &mut impl Visitor,
    ) -> Result<()> {
        self.replay_part(
            &self.parts[indexed.part],
            Some(indexed),
            window,
            visitor,
            &mut |_| (),
        )
    }
}

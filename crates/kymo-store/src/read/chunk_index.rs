//! Lists the chunks of a run's events with their times, and replays single ones. The viewer uses
//! that to jump about in a large run.

use std::collections::BTreeMap;

use crate::format::chunk::{Chunk, Kind};
use crate::{Nanos, Part, ProcessId, Result, Run, ThreadId, TimeRange, Visitor};

/// Whose events a chunk holds, and of what kind.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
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
    /// All chunks that can be replayed alone, in the order in which they are stored.
    pub fn indexed_chunks(&self) -> Result<Vec<IndexedChunk>> {
        let mut all = Vec::new();
        for (index, part) in self.parts.iter().enumerate() {
            let mut chunks = self.chunks_of_part(index)?;
            if let Some(clock) = self.clock_of(part) {
                for chunk in &mut chunks {
                    chunk.start = clock.run_time(chunk.start);
                    chunk.end = clock.run_time(chunk.end);
                }
            }
            all.append(&mut chunks);
        }
        Ok(all)
    }

    /// The chunks that one recorder has written, with times on its own clock.
    fn chunks_of_part(&self, part_index: usize) -> Result<Vec<IndexedChunk>> {
        let part = &self.parts[part_index];
        let mut chunks = Vec::new();
        let mut last_of_thread = BTreeMap::new();
        let mut known_until = 0;
        for (segment_index, segment) in part.segments.iter().enumerate() {
            let Some(mut scanner) = part.scanner(&segment.path, segment.bytes)? else {
                continue;
            };
            while let Some(chunk) = scanner.next()? {
                if chunk.header.kind == Kind::Progress {
                    known_until = chunk.header.end;
                }
                let Some(content) = content_of(&chunk, part, part_index) else {
                    continue;
                };
                if let ChunkContent::Regions(thread) = content {
                    last_of_thread.insert(thread, chunks.len());
                }
                chunks.push(IndexedChunk {
                    content,
                    start: Nanos(chunk.header.start),
                    end: Nanos(chunk.header.end),
                    part: part_index,
                    segment: segment_index,
                    chunk,
                    known_until: None,
                });
            }
        }
        for (thread, index) in last_of_thread {
            let last = &mut chunks[index];
            last.known_until = Some(known_until);
            if self.threads[thread.index()].end.is_none() {
                last.end = last.end.max(Nanos(known_until));
            }
        }
        Ok(chunks)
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

/// What a chunk holds, unless it is of a kind that is not indexed or its owner is left out.
fn content_of(chunk: &Chunk, part: &Part, part_index: usize) -> Option<ChunkContent> {
    let owner = chunk.header.owner as usize;
    match chunk.header.kind {
        Kind::Regions => {
            let thread = *part.ids.threads.get(owner)?;
            (thread != ThreadId::MAX).then_some(ChunkContent::Regions(thread))
        }
        Kind::Gpu => {
            let process = *part.ids.processes.get(owner)?;
            (process != ProcessId::MAX).then_some(ChunkContent::Gpu(process))
        }
        Kind::Observations => Some(ChunkContent::Observations(part_index)),
        Kind::Progress | Kind::Catalog | Kind::Unknown | Kind::PcSamples | Kind::Collectives => {
            None
        }
    }
}

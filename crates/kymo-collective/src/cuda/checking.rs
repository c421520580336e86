//! Runs an operation on new data, and has the GPUs compare every byte.

use std::ops::Range;

use super::CudaGroup;
use super::driver::Address;
use super::gpu::Kernel;
use super::layout::{MAX_RANKS, Span, THREADS};
use super::stream::Stream;
use crate::{Error, GUARD_BYTES, Operation};

const COUNTS: usize = MAX_RANKS as usize + 1;

fn sweep(stream: &Stream, kernel: Kernel<Span>, span: Span) -> Result<(), Error> {
    let blocks = span
        .bytes
        .div_ceil(8 * u64::from(THREADS))
        .clamp(1, stream.gpu.capacity.into());
    stream.launch(kernel, [blocks as u32, THREADS], span)
}

/// With data that no check expects.
pub fn fill(stream: &Stream, range: Range<Address>) -> Result<(), Error> {
    let (start, bytes) = (range.start, range.end - range.start);
    sweep(
        stream,
        stream.gpu.fill,
        Span {
            start,
            bytes,
            seed: 1,
            element_bytes: 1,
            wrong: 0,
        },
    )
}

impl CudaGroup {
    /// For each rank: its wrong elements by the rank that they came from, and last its stray bytes.
    pub(super) fn check(
        &self,
        operation: Operation,
        element_bytes: u64,
        run: impl FnOnce() -> Result<(), Error>,
    ) -> Result<Vec<[u64; COUNTS]>, Error> {
        let _region = kymo_api::region("check");
        self.checks.update(|it| it + 1);
        let (owners, bytes) = (operation.owners(self.room.ranks), operation.bytes);
        let whole = operation.output_bytes(self.room.ranks);
        let part = |rank: u32, owner: u32| Span {
            start: self.memories[rank as usize].output + u64::from(owner - owners.start) * bytes,
            bytes,
            seed: self.checks.get() << 8 | u64::from(owner),
            element_bytes,
            wrong: self.memories[rank as usize].counts + 8 * u64::from(owner),
        };
        for (rank, memory) in (0..).zip(&self.memories) {
            let (_region, stream) = (
                kymo_api::region(&self.rank_regions[rank as usize]),
                self.stream(rank),
            );
            stream.clear(memory.output, whole + GUARD_BYTES)?;
            stream.clear(memory.counts, 8 * COUNTS as u64)?;
            if owners.contains(&rank) {
                let own = part(rank, rank);
                let start = if operation.is_in_place {
                    own.start
                } else {
                    memory.input
                };
                sweep(stream, stream.gpu.fill, Span { start, ..own })?;
            }
        }
        // The host waits neither before nor after it, as an operation must not need that.
        run()?;
        for (rank, memory) in (0..).zip(&self.memories) {
            let (_region, stream) = (
                kymo_api::region(&self.rank_regions[rank as usize]),
                self.stream(rank),
            );
            let (start, wrong) = (
                memory.output + whole,
                memory.counts + 8 * u64::from(MAX_RANKS),
            );
            let guard = Span {
                start,
                bytes: GUARD_BYTES,
                seed: 0,
                element_bytes: 1,
                wrong,
            };
            let mut spans = owners.clone().map(|owner| part(rank, owner)).chain([guard]);
            spans.try_for_each(|it| sweep(stream, stream.gpu.count_wrong, it))?;
        }
        self.settle()?;
        let ranks = self.streams.iter().zip(&self.memories);
        ranks
            .map(|(stream, memory)| stream.blame(stream.gpu.read(memory.counts)))
            .collect()
    }
}

//! Checks an operation on GPUs: fills its inputs with new test data, runs it, and has the GPUs
//! compare every byte of every rank's result. The kernels are in `kernels/checks.cuh`.

use std::ops::Range;

use crate::cuda::driver::DeviceAddress;
use crate::cuda::gpu::Kernel;
use crate::cuda::layout::{MAX_RANKS, Span, THREADS};
use crate::cuda::ranks::{GpuRanks, RankState};
use crate::cuda::stream::Stream;
use crate::cuda::waiting::synchronize;
use crate::error::Error;
use crate::group::GUARD_BYTES;
use crate::operation::Operation;

/// A rank has a 64-bit counter for each rank that contributes, and then one for stray bytes.
const COUNTERS: usize = MAX_RANKS as usize + 1;

/// What was wrong in one rank's output buffer.
pub struct WrongCounts([u64; COUNTERS]);

impl WrongCounts {
    /// The wrong elements among those that came from `contributor`.
    pub fn of_contributor(&self, contributor: u32) -> u64 {
        self.0[contributor as usize]
    }

    /// All wrong elements, and the bytes that were written past the result's end.
    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }
}

/// Launches a kernel with a thread for each word of `span`, as far as the GPU holds them.
fn launch_over(stream: &Stream, kernel: Kernel<Span>, span: Span) -> Result<(), Error> {
    let blocks = span
        .bytes
        .div_ceil(8 * u64::from(THREADS))
        .clamp(1, stream.gpu.resident_blocks.into());
    stream.launch(kernel, blocks as u32, THREADS, span)
}

/// Fills memory with data that no check expects, as their seeds start at 256.
pub fn fill_with_noise(stream: &Stream, range: Range<DeviceAddress>) -> Result<(), Error> {
    let span = Span {
        start: range.start,
        bytes: range.end - range.start,
        seed: 1,
        element_bytes: 1,
        wrong: 0,
    };
    launch_over(stream, stream.gpu.fill, span)
}

/// Checks the operation that `enqueue_operation` enqueues, and returns each rank's counts.
pub fn check(
    group: &GpuRanks,
    operation: Operation,
    element_bytes: u64,
    enqueue_operation: impl FnOnce() -> Result<(), Error>,
) -> Result<Vec<WrongCounts>, Error> {
    let _region = kymo_api::region("check");
    group.checks_done.update(|count| count + 1);
    let contributors = operation.contributors(group.size.ranks);
    let result_bytes = operation.output_bytes(group.size.ranks);
    // The part of a rank's result that comes from one contributor.
    let contribution = |state: &RankState, contributor: u32| Span {
        start: state.memory.output + u64::from(contributor - contributors.start) * operation.bytes,
        bytes: operation.bytes,
        seed: (group.checks_done.get() << 8) | u64::from(contributor),
        element_bytes,
        wrong: state.memory.wrong_counts + 8 * u64::from(contributor),
    };

    for (rank, state) in (0..).zip(&group.ranks) {
        let _region = kymo_api::region(&state.region_name);
        let stream = group.active_stream(rank);
        stream.clear(state.memory.output, result_bytes + GUARD_BYTES)?;
        stream.clear(state.memory.wrong_counts, 8 * COUNTERS as u64)?;
        if contributors.contains(&rank) {
            let mut input = contribution(state, rank);
            if !operation.is_in_place {
                input.start = state.memory.input;
            }
            launch_over(stream, stream.gpu.fill, input)?;
        }
    }

    // The host waits neither before nor after the operation, as it must not need that.
    enqueue_operation()?;

    for (rank, state) in (0..).zip(&group.ranks) {
        let _region = kymo_api::region(&state.region_name);
        let stream = group.active_stream(rank);
        for contributor in contributors.clone() {
            launch_over(
                stream,
                stream.gpu.count_wrong,
                contribution(state, contributor),
            )?;
        }
        let guard = Span {
            start: state.memory.output + result_bytes,
            bytes: GUARD_BYTES,
            seed: 0,
            element_bytes: 1,
            wrong: state.memory.wrong_counts + 8 * u64::from(MAX_RANKS),
        };
        launch_over(stream, stream.gpu.count_wrong, guard)?;
    }
    synchronize(group)?;

    let mut counts = Vec::new();
    for RankState { stream, memory, .. } in &group.ranks {
        counts.push(WrongCounts(
            stream.blame(stream.gpu.read(memory.wrong_counts))?,
        ));
    }
    Ok(counts)
}

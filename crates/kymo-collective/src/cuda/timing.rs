//! Times the loaded program of an operation: by the host's clock, with plain launches or as a CUDA
//! graph, and by the GPUs' own clocks.

use std::time::Instant;

use crate::cuda::layout::LANE_BYTES;
use crate::cuda::program::Program;
use crate::cuda::ranks::{GpuRanks, RankState};
use crate::cuda::running::{Pass, enqueue, moved_bytes};
use crate::cuda::waiting::{synchronize, throttle};
use crate::error::Error;
use crate::trial::{DeviceRounds, DeviceTime, Trial};

/// Where a lane (the state of a thread block) keeps the GPU's time at the start of its timed
/// rounds.
const START_TIME_OFFSET: u64 = 0;
/// Where a lane keeps the GPU's time at their end.
const END_TIME_OFFSET: u64 = 8;

/// Each rank's seconds for one operation, by the host's clock.
pub fn time_on_host(group: &GpuRanks, program: &Program, trial: Trial) -> Result<Vec<f64>, Error> {
    let name = program.operation.region_name(group.size.ranks);
    let slots = group.size.slots(&program.operation);
    let enqueue_nth = |index: u64, is_captured| {
        enqueue(
            group,
            program,
            &name,
            Pass {
                slot: index % slots,
                is_captured,
                ..Pass::ONCE
            },
        )
    };
    time_repeats(group, trial, trial.warm_ups, &|index| {
        enqueue_nth(index, false)
    })?;
    if trial.cuda.graph_launches == 0 {
        return time_repeats(group, trial, trial.repeats, &|index| {
            enqueue_nth(index, false)
        });
    }

    // A graph may run its branches in any order, and does not know of the kernels' signals. With
    // one stream for each GPU, it has no branches.
    group.shares_streams.set(true);
    for stream in group.active_streams() {
        stream.begin_capture()?;
    }
    for index in 0..trial.repeats {
        enqueue_nth(index, true)?;
    }
    let mut graphs = Vec::new();
    for stream in group.active_streams() {
        graphs.push(stream.end_capture()?);
    }
    let launch_graphs = |_| {
        let _region = kymo_api::region(&name);
        for graph in &graphs {
            graph.launch()?;
        }
        throttle(
            group,
            0,
            moved_bytes(group, program).saturating_mul(trial.repeats),
        )
    };
    // The first launch also uploads the graph, so its time is dropped.
    time_repeats(group, trial, 1, &launch_graphs)?;
    let graph_times = time_repeats(
        group,
        trial,
        trial.cuda.graph_launches.into(),
        &launch_graphs,
    )?;
    group.shares_streams.set(program.is_one_kernel());
    Ok(graph_times
        .iter()
        .map(|seconds| seconds / trial.repeats as f64)
        .collect())
}

/// Does `work` this often, from idle to idle, and returns each rank's mean seconds.
fn time_repeats(
    group: &GpuRanks,
    trial: Trial,
    count: u64,
    work: &dyn Fn(u64) -> Result<(), Error>,
) -> Result<Vec<f64>, Error> {
    let start = Instant::now();
    for index in 0..count {
        work(index)?;
        if trial.is_blocking {
            synchronize(group)?;
        }
    }
    let enqueued = Instant::now();
    let mut ends = synchronize(group)?;
    if trial.cuda.is_cpu_time {
        ends.fill(enqueued);
    }
    Ok(ends
        .iter()
        .map(|end| (*end - start).as_secs_f64() / count as f64)
        .collect())
}

/// Enqueues operations that the GPUs time themselves. Once they are done, call
/// [`read_device_time`].
pub fn enqueue_device_rounds(
    group: &GpuRanks,
    program: &Program,
    rounds: DeviceRounds,
) -> Result<(), Error> {
    let name = program.operation.region_name(group.size.ranks);
    let untimed = u64::from(rounds.skipped);
    let timed = u64::from(rounds.timed);
    if program.is_one_kernel() {
        return enqueue(
            group,
            program,
            &name,
            Pass {
                rounds: untimed + timed,
                untimed,
                ..Pass::ONCE
            },
        );
    }
    // No kernel can drive a copy engine, so one before and one after read the clock.
    for (count, time_offset) in [(untimed, START_TIME_OFFSET), (timed, END_TIME_OFFSET)] {
        for _ in 0..count {
            enqueue(group, program, &name, Pass::ONCE)?;
        }
        for RankState { stream, memory, .. } in &group.ranks {
            stream.launch(stream.gpu.clock, 1, 1, memory.lanes + time_offset)?;
        }
    }
    Ok(())
}

/// Reads what the timed rounds took on a rank, from its first lane's start to its last lane's end.
pub fn read_device_time(
    group: &GpuRanks,
    program: &Program,
    rounds: DeviceRounds,
    rank: u32,
) -> Result<DeviceTime, Error> {
    let stream = group.active_stream(rank);
    let lanes = group.rank(rank).memory.lanes;
    let mut first_start = u64::MAX;
    let mut last_end = 0;
    for lane in 0..u64::from(program.lanes) {
        let [start, end] = stream.blame(stream.gpu.read(lanes + lane * LANE_BYTES))?;
        first_start = first_start.min(start);
        last_end = last_end.max(end);
    }
    let nanoseconds = last_end.saturating_sub(first_start);
    Ok(DeviceTime {
        seconds: nanoseconds as f64 * 1e-9 / f64::from(rounds.timed),
        blocks: program.lanes,
    })
}

//! Spreads the ranks of a group over the GPUs, and holds what each rank and each GPU then has:
//! streams, memory and names. The files that run, time and check operations all work on this state.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::cuda::compiler::Compiler;
use crate::cuda::driver::{DeviceAddress, Driver};
use crate::cuda::gpu::Gpu;
use crate::cuda::layout::{Alarm, MAX_RANKS};
use crate::cuda::memory::RankMemory;
use crate::cuda::stream::Stream;
use crate::error::Error;
use crate::group::GroupSize;

/// Kept free on each GPU, for instructions and for the driver.
const SPARE_BYTES: u128 = 128 << 20;

/// What one rank owns.
pub struct RankState {
    pub stream: Stream,
    pub memory: RankMemory,
    /// What the rank's work is called on a timeline, when the benchmark is itself profiled.
    pub region_name: String,
}

/// What the ranks on one GPU share.
pub struct GpuState {
    pub ranks: Range<u32>,
    /// The allocation for the GPU's instructions, which is empty until a program needs it.
    pub instruction_memory: Range<DeviceAddress>,
    /// What a kernel for all these ranks is called on a timeline.
    pub region_name: String,
}

/// All ranks of a group, on their GPUs. After a failure, their memory is kept until the process
/// ends.
pub struct GpuRanks {
    pub size: GroupSize,
    /// The longest wait, of a kernel or of the host.
    pub timeout: Duration,
    pub alarm: &'static Alarm,
    pub ranks: Vec<RankState>,
    pub gpus: Vec<GpuState>,
    /// How many thread blocks of each rank can run at once.
    pub max_lanes: u32,
    /// Whether all ranks on a GPU use the stream of its first. This changes only while all are
    /// idle.
    pub shares_streams: Cell<bool>,
    /// About how many bytes the work moves that was enqueued since the streams' last marks.
    pub bytes_since_mark: Cell<u64>,
    /// Part of the seed of each check, so that no check passes on the data of an earlier one.
    pub checks_done: Cell<u64>,
}

/// Deals the ranks out evenly and in order. Returns the ranks of each GPU that gets any.
fn spread(ranks: u32, gpus: u32) -> Vec<Range<u32>> {
    let used = gpus.min(ranks);
    (0..used)
        .map(|gpu| gpu * ranks / used..(gpu + 1) * ranks / used)
        .collect()
}

fn region_name(ranks: Range<u32>) -> String {
    match ranks.len() {
        1 => format!("rank {}", ranks.start),
        _ => format!("ranks {} to {}", ranks.start, ranks.end - 1),
    }
}

/// Fails unless the GPU has the memory for its ranks, and can run a block of each at once.
fn check_capacity(gpu: &Gpu, ranks: &Range<u32>, size: GroupSize) -> Result<(), Error> {
    let needed = RankMemory::bytes(size) * ranks.len() as u128 + SPARE_BYTES;
    let free = gpu.free_bytes().map_err(|cause| Error::Failed {
        rank: ranks.start,
        cause,
    })?;
    Error::check_memory(needed, free)?;
    if gpu.resident_blocks < ranks.len() as u32 {
        return Err(Error::Unusable(format!(
            "{} holds {} ranks. Use fewer",
            gpu.name, gpu.resident_blocks
        )));
    }
    Ok(())
}

/// Lets each GPU use the memory of every other.
fn connect(gpus: &[Rc<Gpu>], spread: &[Range<u32>]) -> Result<(), Error> {
    for (index, gpu) in gpus.iter().enumerate() {
        for (peer_index, peer) in gpus.iter().enumerate() {
            if peer_index == index {
                continue;
            }
            gpu.enable_access_to(peer).map_err(|cause| {
                Error::Unusable(format!(
                    "rank {} cannot reach the GPU of rank {} ({cause}). Choose others with \
                     CUDA_VISIBLE_DEVICES",
                    spread[index].start, spread[peer_index].start
                ))
            })?;
        }
    }
    Ok(())
}

impl GpuRanks {
    /// Opens the GPUs, and gives each rank its stream and its memory.
    pub fn open(
        driver: &Rc<Driver>,
        compiler: &Compiler,
        size: GroupSize,
        timeout: Duration,
    ) -> Result<Self, Error> {
        if !(1..=MAX_RANKS).contains(&size.ranks) {
            return Err(Error::Unusable(format!("it takes 1 to {MAX_RANKS} ranks")));
        }
        let spread = spread(size.ranks, driver.gpu_count);
        let mut gpus = Vec::new();
        for (ordinal, ranks) in (0..).zip(&spread) {
            let gpu = Gpu::open(driver.clone(), compiler, ordinal, spread.len() as u32).map_err(
                |cause| Error::Unusable(format!("the GPU of rank {}: {cause}", ranks.start)),
            )?;
            check_capacity(&gpu, ranks, size)?;
            gpus.push(Rc::new(gpu));
        }
        connect(&gpus, &spread)?;

        let mut rank_states = Vec::new();
        let mut gpu_states = Vec::new();
        let mut max_lanes = u32::MAX;
        for (gpu, ranks) in gpus.iter().zip(spread) {
            for rank in ranks.clone() {
                let stream = Stream::new(rank, gpu.clone())
                    .map_err(|cause| Error::Failed { rank, cause })?;
                let start = stream.blame(gpu.allocate(RankMemory::bytes(size) as u64))?;
                rank_states.push(RankState {
                    stream,
                    memory: RankMemory::at(start, size),
                    region_name: region_name(rank..rank + 1),
                });
            }
            max_lanes = max_lanes.min(gpu.resident_blocks / ranks.len() as u32);
            gpu_states.push(GpuState {
                region_name: region_name(ranks.clone()),
                ranks,
                instruction_memory: 0..0,
            });
        }
        Ok(Self {
            size,
            timeout,
            alarm: rank_states[0].stream.blame(gpus[0].new_alarm())?,
            ranks: rank_states,
            gpus: gpu_states,
            max_lanes,
            shares_streams: Cell::new(false),
            bytes_since_mark: Cell::new(0),
            checks_done: Cell::new(0),
        })
    }

    pub fn rank(&self, rank: u32) -> &RankState {
        &self.ranks[rank as usize]
    }

    pub fn gpu_of(&self, rank: u32) -> &GpuState {
        &self.gpus[self.gpus.partition_point(|gpu| gpu.ranks.end <= rank)]
    }

    /// The stream that gets a rank's work at present: its own, or the one that its GPU's ranks
    /// share.
    pub fn active_stream(&self, rank: u32) -> &Stream {
        let owner = if self.shares_streams.get() {
            self.gpu_of(rank).ranks.start
        } else {
            rank
        };
        &self.rank(owner).stream
    }

    /// All streams that get work at present.
    pub fn active_streams(&self) -> impl Iterator<Item = &Stream> {
        let streams = self.ranks.iter().map(|rank| &rank.stream);
        streams.filter(|stream| self.active_stream(stream.rank).rank == stream.rank)
    }

    /// Frees the GPUs' memory. They must be idle.
    pub fn free(&self) -> Result<(), Error> {
        for RankState { stream, memory, .. } in &self.ranks {
            stream.blame(stream.gpu.free(memory.output))?;
        }
        for gpu in &self.gpus {
            if !gpu.instruction_memory.is_empty() {
                let stream = &self.rank(gpu.ranks.start).stream;
                stream.blame(stream.gpu.free(gpu.instruction_memory.start))?;
            }
        }
        Ok(())
    }
}

impl Drop for GpuRanks {
    /// Raises the alarm, so that kernels which wait for a failed rank end before their timeout.
    fn drop(&mut self) {
        self.alarm.is_raised.store(1, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_spread_evenly_and_spare_gpus_are_left_alone() {
        assert_eq!(spread(8, 3), [0..2, 2..5, 5..8]);
        assert_eq!(spread(2, 8), [0..1, 1..2]);
    }
}

//! Puts a program (the instructions and driver calls of one operation) on the GPUs, and enqueues
//! passes through it.

use std::ops::Range;

use crate::cuda::layout::{Instruction, LANE_BYTES, Launch, MAX_RANKS, Strides, THREADS};
use crate::cuda::memory::RankMemory;
use crate::cuda::program::{HostCall, Program};
use crate::cuda::ranks::{GpuRanks, GpuState};
use crate::cuda::stream::Stream;
use crate::cuda::waiting::{synchronize, throttle};
use crate::error::Error;
use crate::operation::Operation;

/// A block that stores no more than this at a time mostly signals, and for that it needs only a
/// thread for each peer.
const SMALL_STORE_BYTES: u64 = 4096;

/// One time through a program's calls.
#[derive(Clone, Copy)]
pub struct Pass {
    /// Which part of the buffers the pass uses.
    pub slot: u64,
    /// How often the kernel repeats the operation. Only a program of one kernel can have several.
    pub rounds: u64,
    /// How many of the rounds come before the GPU's clock is started.
    pub untimed: u64,
    /// Whether the pass is recorded in a graph, so that there is nothing to wait for.
    pub is_captured: bool,
}

impl Pass {
    /// A single operation at the start of the buffers.
    pub const ONCE: Self = Self {
        slot: 0,
        rounds: 1,
        untimed: 1,
        is_captured: false,
    };
}

/// Makes the program of an operation, and gives it to the GPUs. They are idle before and after.
pub fn load(group: &mut GpuRanks, operation: Operation) -> Result<Program, Error> {
    let memories: Vec<RankMemory> = group.ranks.iter().map(|rank| rank.memory).collect();
    let spread: Vec<Range<u32>> = group.gpus.iter().map(|gpu| gpu.ranks.clone()).collect();
    let program = Program::new(operation, &memories, &spread);
    group.shares_streams.set(program.is_one_kernel());
    for (gpu, instructions) in group.gpus.iter_mut().zip(&program.instructions) {
        let stream = &group.ranks[gpu.ranks.start as usize].stream;
        upload_instructions(gpu, stream, instructions)?;
    }
    // Old flags in a scratch buffer could pass for new ones, once their count has wrapped.
    for (rank, memory) in (0..).zip(&memories) {
        group
            .active_stream(rank)
            .clear(memory.lanes, u64::from(program.lanes) * LANE_BYTES)?;
    }
    synchronize(group)?;
    Ok(program)
}

fn upload_instructions(
    gpu: &mut GpuState,
    stream: &Stream,
    instructions: &[Instruction],
) -> Result<(), Error> {
    let bytes = size_of_val(instructions) as u64;
    if gpu.instruction_memory.end - gpu.instruction_memory.start < bytes {
        let outgrown = std::mem::take(&mut gpu.instruction_memory);
        if !outgrown.is_empty() {
            stream.blame(stream.gpu.free(outgrown.start))?;
        }
        let capacity = bytes.next_power_of_two();
        let start = stream.blame(stream.gpu.allocate(capacity))?;
        gpu.instruction_memory = start..start + capacity;
    }
    if bytes > 0 {
        stream.upload(gpu.instruction_memory.start, instructions)?;
    }
    Ok(())
}

/// Enqueues one pass through the loaded program, under the name `region_name` on a timeline.
pub fn enqueue(
    group: &GpuRanks,
    program: &Program,
    region_name: &str,
    pass: Pass,
) -> Result<(), Error> {
    let _region = kymo_api::region(region_name);
    let operation = program.operation;
    let offsets = operation.offsets(pass.slot, group.size.ranks);
    let launch = |rank: u32, first_instruction: usize, strides| Launch {
        program: group.gpu_of(rank).instruction_memory.start
            + (first_instruction * size_of::<Instruction>()) as u64,
        lanes: group.rank(rank).memory.lane_directory,
        alarm: group.alarm,
        offsets,
        timeout: group.timeout.as_nanos().try_into().unwrap_or(i64::MAX),
        rounds: pass.rounds,
        untimed: pass.untimed,
        strides,
        first_rank: rank,
        ranks: group.size.ranks,
        root: operation.root,
    };
    let single_block_threads = if operation.plan.max_stored_put > SMALL_STORE_BYTES {
        THREADS
    } else {
        MAX_RANKS
    };

    for call in &program.calls {
        let rank = match *call {
            HostCall::CooperativeKernel { ref ranks, strides } => {
                let _region = kymo_api::region(&group.gpu_of(ranks.start).region_name);
                let argument = launch(ranks.start, 0, strides);
                group.active_stream(ranks.start).launch_cooperative(
                    program.lanes,
                    ranks.len() as u32,
                    argument,
                )?;
                // The kernel cannot end before the other GPUs have theirs, so the host must not
                // wait.
                continue;
            }
            HostCall::SingleBlockKernel {
                rank,
                first_instruction,
            } => {
                let _region = kymo_api::region(&group.rank(rank).region_name);
                let stream = group.active_stream(rank);
                let argument = launch(rank, first_instruction, Strides::default());
                stream.launch(stream.gpu.steps, 1, single_block_threads, argument)?;
                rank
            }
            HostCall::Copy { rank, transfer } => {
                let _region = kymo_api::region(&group.rank(rank).region_name);
                let from_offset = if transfer.is_from_input != 0 {
                    offsets.input
                } else {
                    offsets.output
                };
                group.active_stream(rank).copy(
                    transfer.to + offsets.output,
                    transfer.from + from_offset,
                    transfer.bytes,
                )?;
                rank
            }
        };
        if !pass.is_captured {
            throttle(group, rank, 0)?;
        }
    }
    if !pass.is_captured {
        throttle(group, 0, moved_bytes(group, program))?;
    }
    Ok(())
}

/// About how many bytes one operation moves: a result for each rank.
pub fn moved_bytes(group: &GpuRanks, program: &Program) -> u64 {
    program.operation.output_bytes(group.size.ranks) * u64::from(group.size.ranks)
}

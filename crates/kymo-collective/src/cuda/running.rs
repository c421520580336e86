//! Enqueues programs.

use super::CudaGroup;
use super::layout::{Instruction, LANE_BYTES, Launch, MAX_RANKS, THREADS};
use super::program::{Call, Program};
use crate::{Error, Operation};

/// One time through a program's calls.
#[derive(Clone, Copy)]
pub struct Pass {
    /// Which part of the buffers it uses.
    pub place: u64,
    /// Only a program of one kernel can have several, or time them.
    pub rounds: u64,
    pub untimed: u64,
    /// Whether it goes into a graph, so that there is nothing to wait for.
    pub is_recorded: bool,
}

pub const ONCE: Pass = Pass {
    place: 0,
    rounds: 1,
    untimed: 1,
    is_recorded: false,
};

impl CudaGroup {
    /// Gives the GPUs a new program. They are idle before and after.
    pub(super) fn load(&mut self, operation: Operation) -> Result<Program, Error> {
        let program = Program::new(operation, &self.memories, &self.spread);
        self.shares_streams.set(program.is_one_kernel());
        for (index, instructions) in program.instructions.iter().enumerate() {
            let stream = &self.streams[self.spread[index].start as usize];
            let (store, bytes) = (
                &mut self.stores[index],
                size_of_val(&instructions[..]) as u64,
            );
            if store.end - store.start < bytes {
                if !store.is_empty() {
                    stream.blame(stream.gpu.free(std::mem::take(store).start))?;
                }
                let start = stream.blame(stream.gpu.allocate(bytes.next_power_of_two()))?;
                *store = start..start + bytes.next_power_of_two();
            }
            if bytes > 0 {
                stream.upload(store.start, instructions)?;
            }
        }
        // Old flags in a scratch buffer could pass for new ones, once their count has wrapped.
        for (rank, memory) in (0..).zip(&self.memories) {
            self.stream(rank)
                .clear(memory.lanes, u64::from(program.lanes) * LANE_BYTES)?;
        }
        self.settle()?;
        Ok(program)
    }

    /// `name` is that of the operation's region.
    pub(super) fn run(&self, program: &Program, name: &str, pass: Pass) -> Result<(), Error> {
        let _region = kymo_api::region(name);
        let (operation, ranks) = (program.operation, self.room.ranks);
        let shifts = [operation.bytes, operation.output_bytes(ranks)].map(|it| it * pass.place);
        let launch = |rank: u32, start: usize, strides| Launch {
            program: self.stores[self.gpu_of(rank)].start
                + (start * size_of::<Instruction>()) as u64,
            lanes: self.memories[rank as usize].directory,
            alarm: self.alarm,
            shifts,
            timeout: self.timeout.as_nanos().try_into().unwrap_or(i64::MAX),
            rounds: pass.rounds,
            untimed: pass.untimed,
            strides,
            first_rank: rank,
            ranks,
            root: operation.root,
        };
        // A block that only signals needs no more than a thread for each peer.
        let threads = if operation.plan.stored_put > 4096 {
            THREADS
        } else {
            MAX_RANKS
        };
        for call in &program.calls {
            let rank = match *call {
                Call::Together { ref ranks, strides } => {
                    let _region = kymo_api::region(&self.gpu_regions[self.gpu_of(ranks.start)]);
                    let grid = [program.lanes, ranks.len() as u32];
                    self.stream(ranks.start)
                        .launch_together(grid, launch(ranks.start, 0, strides))?;
                    // It cannot end before the other GPUs have their kernels.
                    continue;
                }
                Call::Alone { rank, start } => {
                    let _region = kymo_api::region(&self.rank_regions[rank as usize]);
                    let stream = self.stream(rank);
                    stream.launch(stream.gpu.steps, [1, threads], launch(rank, start, [0, 0]))?;
                    rank
                }
                Call::Put {
                    rank,
                    transfer:
                        Instruction {
                            from,
                            to,
                            bytes,
                            is_from_input,
                            ..
                        },
                } => {
                    let _region = kymo_api::region(&self.rank_regions[rank as usize]);
                    let from = from + shifts[usize::from(is_from_input == 0)];
                    self.stream(rank).copy(to + shifts[1], from, bytes)?;
                    rank
                }
            };
            if !pass.is_recorded {
                self.pace(rank, 0)?;
            }
        }
        if pass.is_recorded {
            Ok(())
        } else {
            self.pace(0, self.moved_bytes(program))
        }
    }

    /// Roughly, by all ranks in one operation.
    pub(super) fn moved_bytes(&self, program: &Program) -> u64 {
        program.operation.output_bytes(self.room.ranks) * u64::from(self.room.ranks)
    }
}

//! Translates the steps of an operation into a *program*: instructions for the GPUs' kernel to
//! interpret, and the driver calls that the host makes for each repeat. This needs no GPU.
//!
//! If no step uses a copy engine, each GPU runs one kernel for all its ranks. Otherwise the host
//! alternates between copies and small kernels, as no kernel can start a copy engine.

use std::ops::Range;

use crate::cuda::layout::{Action, Instruction, Strides};
use crate::cuda::memory::RankMemory;
use crate::cuda::turns::{Turn, turns};
use crate::operation::{Operation, Tier};
use crate::schedule::{Lane, Origin, Step, Transfer, lane_steps, steps};

/// A piece of work that the host enqueues.
pub enum HostCall {
    /// One kernel for all the ranks on a GPU.
    CooperativeKernel { ranks: Range<u32>, strides: Strides },
    /// A kernel of one block, for a rank's steps between two copies.
    SingleBlockKernel {
        rank: u32,
        /// An index into the instructions of the rank's GPU.
        first_instruction: usize,
    },
    /// A copy by a copy engine. Only the instruction's addresses and size count.
    Copy { rank: u32, transfer: Instruction },
}

/// All that the GPUs and the host do in one operation.
pub struct Program {
    pub operation: Operation,
    /// The thread blocks of each rank.
    pub lanes: u32,
    /// The instructions of each GPU.
    pub instructions: Vec<Vec<Instruction>>,
    pub calls: Vec<HostCall>,
}

fn is_put(step: &Step) -> bool {
    matches!(step, Step::Put(_))
}

/// The instruction that moves a step's data, without waits or signals.
fn data_movement(step: Step, rank: u32, memories: &[RankMemory]) -> Instruction {
    let local = |from, bytes| Transfer {
        from,
        peer: rank,
        to: 0,
        bytes,
    };
    let (action, transfer) = match step {
        Step::Store(transfer) | Step::Put(transfer) => (Action::Store, transfer),
        Step::Publish { from, bytes } => (Action::Publish, local(from, bytes)),
        Step::Collect { bytes } => (Action::Collect, local(Origin::Output(0), bytes)),
        Step::Signal(_) | Step::Await(_) => (Action::Nothing, local(Origin::Output(0), 0)),
    };
    let own = &memories[rank as usize];
    Instruction {
        awaits: 0,
        signals: 0,
        from: match transfer.from {
            Origin::Input(offset) => own.input + offset,
            Origin::Output(offset) => own.output + offset,
        },
        to: memories[transfer.peer as usize].output + transfer.to,
        bytes: transfer.bytes,
        action,
        is_from_input: matches!(transfer.from, Origin::Input(_)).into(),
    }
}

/// Turns steps into a list of instructions, with its end. An instruction waits, acts and signals,
/// so neighbouring steps share one where that keeps their order.
fn assemble(steps: &[Step], rank: u32, memories: &[RankMemory]) -> Vec<Instruction> {
    let only_waits = |instruction: &Instruction| {
        instruction.action == Action::Nothing && instruction.signals == 0
    };
    let mut instructions = Vec::<Instruction>::new();
    for step in steps {
        let new = data_movement(*step, rank, memories);
        match (*step, instructions.last_mut()) {
            (Step::Await(peer), Some(last))
                if only_waits(last) && last.awaits & (1 << peer) == 0 =>
            {
                last.awaits |= 1 << peer;
            }
            (Step::Await(peer), _) => instructions.push(Instruction {
                awaits: 1 << peer,
                ..new
            }),
            (Step::Signal(peer), Some(last)) if last.signals & (1 << peer) == 0 => {
                last.signals |= 1 << peer;
            }
            (Step::Signal(peer), _) => instructions.push(Instruction {
                signals: 1 << peer,
                ..new
            }),
            (_, Some(last)) if only_waits(last) => {
                *last = Instruction {
                    awaits: last.awaits,
                    ..new
                }
            }
            _ => instructions.push(new),
        }
    }
    instructions.push(Instruction::default());
    instructions
}

impl Program {
    /// `memories` has an entry for each rank, and `gpus` has the ranks of each GPU.
    pub fn new(operation: Operation, memories: &[RankMemory], gpus: &[Range<u32>]) -> Self {
        let ranks = memories.len() as u32;
        let lanes = operation.plan.blocks;
        let mut program = Self {
            operation,
            lanes,
            instructions: Vec::new(),
            calls: Vec::new(),
        };
        if operation.plan.tier == Tier::Ring {
            program.add_cooperative_kernels(gpus, lanes, |rank, index| {
                let lane = Lane {
                    index,
                    count: lanes,
                };
                assemble(&lane_steps(operation, rank, ranks, lane), rank, memories)
            });
            return program;
        }

        let schedules: Vec<_> = (0..ranks)
            .map(|rank| steps(operation, rank, ranks))
            .collect();
        let turns = turns(&schedules);
        if schedules.iter().flatten().any(is_put) {
            program.lanes = 1;
            program.add_turns(gpus, &turns, memories);
        } else {
            program.add_cooperative_kernels(gpus, 1, |rank, _| {
                let own_turns = turns.iter().filter(|turn| turn.rank == rank);
                let steps: Vec<Step> = own_turns.flat_map(|turn| turn.steps.clone()).collect();
                assemble(&steps, rank, memories)
            });
        }
        program
    }

    /// Whether each GPU has one kernel for all its ranks, and no copy engine is used.
    pub fn is_one_kernel(&self) -> bool {
        matches!(self.calls[0], HostCall::CooperativeKernel { .. })
    }

    /// Gives each GPU one kernel. `list_of(rank, index)` makes each of a rank's `lists_per_rank`
    /// lists of instructions. If a rank has only one, all its lanes share it.
    fn add_cooperative_kernels(
        &mut self,
        gpus: &[Range<u32>],
        lists_per_rank: u32,
        list_of: impl Fn(u32, u32) -> Vec<Instruction>,
    ) {
        for ranks in gpus {
            let mut lists = Vec::new();
            for rank in ranks.clone() {
                lists.extend((0..lists_per_rank).map(|index| list_of(rank, index)));
            }
            // All lists get one length, so that a block can compute where its own starts.
            let length = lists.iter().map(Vec::len).max().unwrap_or(0);
            for list in &mut lists {
                list.resize(length, Instruction::default());
            }
            let strides = Strides {
                rank: lists_per_rank * length as u32,
                lane: if lists_per_rank > 1 { length as u32 } else { 0 },
            };
            self.instructions.push(lists.concat());
            self.calls.push(HostCall::CooperativeKernel {
                ranks: ranks.clone(),
                strides,
            });
        }
    }

    /// Makes a copy of each put, and a small kernel of the steps between two puts.
    fn add_turns(&mut self, gpus: &[Range<u32>], turns: &[Turn], memories: &[RankMemory]) {
        self.instructions = vec![Vec::new(); gpus.len()];
        for turn in turns {
            let rank = turn.rank;
            let instructions =
                &mut self.instructions[gpus.partition_point(|ranks| ranks.end <= rank)];
            for steps in turn
                .steps
                .chunk_by(|step, next| !is_put(step) && !is_put(next))
            {
                if is_put(&steps[0]) {
                    let transfer = data_movement(steps[0], rank, memories);
                    self.calls.push(HostCall::Copy { rank, transfer });
                } else {
                    self.calls.push(HostCall::SingleBlockKernel {
                        rank,
                        first_instruction: instructions.len(),
                    });
                    instructions.extend(assemble(steps, rank, memories));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::group::GroupSize;
    use crate::operation::Collective;
    use crate::policy::Policy;

    fn memories() -> [RankMemory; 2] {
        let size = GroupSize {
            ranks: 2,
            input_bytes: 0,
            output_bytes: 4096,
        };
        [0x100_0000, 0x200_0000].map(|start| RankMemory::at(start, size))
    }

    /// A broadcast in place from rank 0 to rank 1, which is on another GPU.
    fn broadcast(tier: Tier) -> Program {
        let collective = Collective::Broadcast;
        let plan = Policy {
            tier: Some(tier),
            ..Policy::default()
        }
        .plan(collective, 4096, 1, 2);
        let operation = Operation {
            collective,
            bytes: 4096,
            root: 0,
            is_in_place: true,
            plan,
        };
        Program::new(operation, &memories(), &[0..1, 1..2])
    }

    #[test]
    fn a_wait_a_store_and_a_signal_share_one_instruction() {
        let program = broadcast(Tier::Direct);
        let send = Instruction {
            awaits: 0b10,
            signals: 0b10,
            from: 0x100_0000,
            to: 0x200_0000,
            bytes: 4096,
            action: Action::Store,
            is_from_input: 0,
        };
        assert!(program.is_one_kernel());
        assert_eq!(program.instructions[0], [send, Instruction::default()]);
    }

    #[test]
    fn two_signals_to_one_peer_stay_two() {
        let instructions = assemble(
            &[Step::Signal(1), Step::Signal(0), Step::Signal(1)],
            0,
            &memories(),
        );
        let signals: Vec<u64> = instructions
            .iter()
            .map(|instruction| instruction.signals)
            .collect();
        assert_eq!(signals, [0b11, 0b10, 0]);
    }

    #[test]
    fn a_put_is_a_copy_between_the_kernels_that_wait_and_signal() {
        let program = broadcast(Tier::Flat);
        let describe = |call: &HostCall| match call {
            HostCall::SingleBlockKernel { rank, .. } => format!("kernel {rank}"),
            HostCall::Copy { rank, .. } => format!("copy {rank}"),
            HostCall::CooperativeKernel { .. } => "all".into(),
        };
        let calls: Vec<String> = program.calls.iter().map(describe).collect();
        assert_eq!(
            calls,
            ["kernel 1", "kernel 0", "copy 0", "kernel 0", "kernel 1"]
        );
        assert_eq!(program.lanes, 1);
    }
}

//! Turns an operation's steps into instructions for kernels, and calls for the host to make.

use std::ops::Range;

use super::layout::{Action, Instruction};
use super::memory::Memory;
use super::turns::turns;
use crate::schedule::{Source, Step, Transfer, lane_steps, steps};
use crate::{Operation, Tier};

/// `start` is an index into the instructions of the rank's GPU.
pub enum Call {
    /// One kernel for all ranks on a GPU. The strides lead to the next rank's and lane's instructions.
    Together {
        ranks: Range<u32>,
        strides: [u32; 2],
    },
    /// One block, for the steps between two puts.
    Alone { rank: u32, start: usize },
    /// Only its places and size count.
    Put { rank: u32, transfer: Instruction },
}

pub struct Program {
    pub operation: Operation,
    /// The blocks of each rank.
    pub lanes: u32,
    /// By GPU.
    pub instructions: Vec<Vec<Instruction>>,
    pub calls: Vec<Call>,
}

/// What a step that moves data does.
fn movement(step: Step, rank: u32, memories: &[Memory]) -> Instruction {
    let own = |from, bytes| Transfer {
        from,
        peer: rank,
        to: 0,
        bytes,
    };
    let (
        action,
        Transfer {
            from,
            peer,
            to,
            bytes,
        },
    ) = match step {
        Step::Store(it) | Step::Put(it) => (Action::Store, it),
        Step::Publish(from, bytes) => (Action::Publish, own(from, bytes)),
        Step::Collect(bytes) => (Action::Collect, own(Source::Output(0), bytes)),
        Step::Signal(_) | Step::Await(_) => (Action::Nothing, own(Source::Output(0), 0)),
    };
    let (from, is_from_input) = match from {
        Source::Input(at) => (memories[rank as usize].input + at, 1),
        Source::Output(at) => (memories[rank as usize].output + at, 0),
    };
    let to = memories[peer as usize].output + to;
    Instruction {
        awaits: 0,
        signals: 0,
        from,
        to,
        bytes,
        action,
        is_from_input,
    }
}

/// Neighbouring steps share an instruction where that keeps their order.
fn assemble(steps: &[Step], rank: u32, memories: &[Memory]) -> Vec<Instruction> {
    let mut all = Vec::<Instruction>::new();
    let only_waits = |it: &Instruction| it.action == Action::Nothing && it.signals == 0;
    for step in steps {
        let new = movement(*step, rank, memories);
        match (*step, all.last_mut()) {
            (Step::Await(peer), Some(last)) if only_waits(last) && last.awaits >> peer & 1 == 0 => {
                last.awaits |= 1 << peer;
            }
            (Step::Await(peer), _) => all.push(Instruction {
                awaits: 1 << peer,
                ..new
            }),
            (Step::Signal(peer), Some(last)) if last.signals >> peer & 1 == 0 => {
                last.signals |= 1 << peer;
            }
            (Step::Signal(peer), _) => all.push(Instruction {
                signals: 1 << peer,
                ..new
            }),
            (_, Some(last)) if only_waits(last) => {
                *last = Instruction {
                    awaits: last.awaits,
                    ..new
                }
            }
            _ => all.push(new),
        }
    }
    all.push(Instruction::default());
    all
}

impl Program {
    /// `gpus` has the ranks of each.
    pub fn new(operation: Operation, memories: &[Memory], gpus: &[Range<u32>]) -> Self {
        let (ranks, lanes) = (memories.len() as u32, operation.plan.blocks);
        let mut it = Self {
            operation,
            lanes,
            instructions: Vec::new(),
            calls: Vec::new(),
        };
        if operation.plan.tier == Tier::Ring {
            it.lay_out_kernels(gpus, lanes, |rank, lane| {
                assemble(
                    &lane_steps(operation, rank, ranks, [lane, lanes]),
                    rank,
                    memories,
                )
            });
            return it;
        }
        let turns = turns(&Vec::from_iter(
            (0..ranks).map(|rank| steps(operation, rank, ranks)),
        ));
        if turns
            .iter()
            .flat_map(|it| &it.1)
            .any(|it| matches!(it, Step::Put(_)))
        {
            it.lanes = 1;
            it.lay_out_turns(gpus, &turns, memories);
        } else {
            it.lay_out_kernels(gpus, 1, |rank, _| {
                let own = turns
                    .iter()
                    .filter(|it| it.0 == rank)
                    .flat_map(|it| it.1.clone());
                assemble(&Vec::from_iter(own), rank, memories)
            });
        }
        it
    }

    /// Whether each GPU has one kernel for all its ranks, and no copy engine is used.
    pub fn is_one_kernel(&self) -> bool {
        matches!(self.calls[0], Call::Together { .. })
    }

    /// `code` gives each of a rank's `count` lists of instructions. All lanes share a single one.
    fn lay_out_kernels(
        &mut self,
        gpus: &[Range<u32>],
        count: u32,
        code: impl Fn(u32, u32) -> Vec<Instruction>,
    ) {
        for ranks in gpus.iter().cloned() {
            let places = ranks
                .clone()
                .flat_map(|rank| (0..count).map(move |lane| (rank, lane)));
            let mut lists = Vec::from_iter(places.map(|(rank, lane)| code(rank, lane)));
            let length = lists.iter().map(Vec::len).max().unwrap_or(0);
            lists
                .iter_mut()
                .for_each(|it| it.resize(length, Instruction::default()));
            self.instructions.push(lists.concat());
            let strides = [count, u32::from(count > 1)].map(|it| it * length as u32);
            self.calls.push(Call::Together { ranks, strides });
        }
    }

    fn lay_out_turns(
        &mut self,
        gpus: &[Range<u32>],
        turns: &[(u32, Vec<Step>)],
        memories: &[Memory],
    ) {
        self.instructions = vec![Vec::new(); gpus.len()];
        let is_put = |it: &Step| matches!(it, Step::Put(_));
        for &(rank, ref steps) in turns {
            let instructions = &mut self.instructions[gpus.partition_point(|it| it.end <= rank)];
            for run in steps.chunk_by(|a, b| !is_put(a) && !is_put(b)) {
                if is_put(&run[0]) {
                    self.calls.push(Call::Put {
                        rank,
                        transfer: movement(run[0], rank, memories),
                    });
                } else {
                    self.calls.push(Call::Alone {
                        rank,
                        start: instructions.len(),
                    });
                    instructions.extend(assemble(run, rank, memories));
                }
            }
        }
    }
}

//! A function's control flow graph: its basic blocks, for coverage, and its outermost loops.
//!
//! The nodes are instructions, given by their index in the function's body. A loop is a strongly
//! connected component, so it includes all the loops inside it, and may have several entries.

use std::ops::Range;

use petgraph::graph::DiGraph;

use super::body::{Body, BodyInstruction};
use super::callees::Callees;
use super::instruction::{Flow, is_filler};
use super::survey::Survey;
use crate::probes::Moment;

/// A step from one instruction to another.
#[derive(Clone, Copy)]
pub struct Edge {
    pub from: usize,
    pub to: usize,
    /// When a probe at `from` runs on this edge alone. A trampoline has no such place after a call,
    /// or in a jump through a table.
    pub moment: Option<Moment>,
}

/// An edge that leaves a loop.
pub struct LoopExit {
    pub edge: Edge,
    pub enters_another_loop: bool,
}

/// Instructions that can all reach each other.
pub struct Loop {
    /// The instructions, sorted.
    pub instructions: Vec<usize>,
    /// The edges from outside. A loop that the function begins with may have none.
    pub entries: Vec<Edge>,
    pub exits: Vec<LoopExit>,
}

impl Loop {
    /// The instruction whose source line stands for the loop.
    pub fn header(&self) -> usize {
        match self.entries.first() {
            Some(edge) => edge.to,
            None => self.instructions[0],
        }
    }
}

/// The outermost loops of a function, in order of address. What follows a call of a `non_returning`
/// function is not reached from it, and so closes no loop.
pub fn loops(body: &Body, survey: &Survey, non_returning: &Callees) -> Vec<Loop> {
    let edges = edges(body, survey, non_returning);
    let node_pairs = edges.iter().map(|edge| (edge.from as u32, edge.to as u32));
    let mut loops = Vec::new();
    for component in petgraph::algo::kosaraju_scc(&DiGraph::<(), ()>::from_edges(node_pairs)) {
        if component.len() > 1 {
            let mut instructions: Vec<_> = component.iter().map(|node| node.index()).collect();
            instructions.sort_unstable();
            loops.push(Loop {
                instructions,
                entries: Vec::new(),
                exits: Vec::new(),
            });
        }
    }
    loops.sort_unstable_by_key(|found| found.instructions[0]);

    let mut loop_of = vec![None; body.instructions.len()];
    for (number, found) in loops.iter().enumerate() {
        for instruction in &found.instructions {
            loop_of[*instruction] = Some(number);
        }
    }
    for edge in edges {
        let left = loop_of[edge.from];
        let entered = loop_of[edge.to];
        if left == entered {
            continue;
        }
        if let Some(number) = left {
            loops[number].exits.push(LoopExit {
                edge,
                enters_another_loop: entered.is_some(),
            });
        }
        // The probe at the function's entry stands for the edge from the `endbr64` before it.
        let is_from_endbr = edge.to == body.entry && edge.from + 1 == edge.to;
        if !is_from_endbr && let Some(number) = entered {
            loops[number].entries.push(edge);
        }
    }
    loops
}

fn edges(body: &Body, survey: &Survey, non_returning: &Callees) -> Vec<Edge> {
    // An indirect jump is taken to reach every case and label of its function.
    let is_case = |index: &usize| {
        let address = body.instructions[*index].address();
        !body.starts_part(address)
            && (survey.cases.contains(address) || survey.address_taken.contains(address))
    };
    let cases: Vec<_> = (0..body.instructions.len()).filter(is_case).collect();

    let mut edges = Vec::new();
    for (from, instruction) in body.instructions.iter().enumerate() {
        if instruction.is_dead {
            continue;
        }
        let mut add = |to, moment| edges.push(Edge { from, to, moment });
        if runs_into_next(body, from) {
            if !instruction.flow.is_call() {
                add(from + 1, Some(Moment::After));
            } else if !survey.landing_pads.contains(instruction.end())
                && !non_returning.is_called_by(instruction)
            {
                add(from + 1, None);
            }
        }
        if instruction.probes.exit {
            continue;
        }
        match instruction.flow {
            Flow::Jump(target) | Flow::Branch { target, .. } | Flow::ImmovableBranch(target) => {
                if let Some(to) = body.index_at(target) {
                    add(to, Some(Moment::Jumping));
                }
            }
            Flow::IndirectJump => {
                for case in &cases {
                    add(*case, None);
                }
            }
            _ => {}
        }
    }
    edges
}

/// Whether instruction `index` can be followed by the next, within one part of the function.
fn runs_into_next(body: &Body, index: usize) -> bool {
    let instruction = &body.instructions[index];
    let Some(next) = body.instructions.get(index + 1) else {
        return false;
    };
    instruction.flow.falls_through()
        && next.address() == instruction.end()
        && !next.is_dead
        && !body.starts_part(next.address())
}

/// The basic blocks of a function: runs of instructions that are entered only at the top and left
/// only at the bottom. A call ends one, as it may not return. Runs of filler and traps are left out.
pub fn blocks(body: &Body, survey: &Survey) -> Vec<Range<usize>> {
    let share_a_block = |instruction: &BodyInstruction, next: &BodyInstruction| {
        matches!(instruction.flow, Flow::Next | Flow::ImmovableNext)
            && !survey.is_reached(next.address())
    };
    let does_nothing = |instruction: &BodyInstruction| {
        is_filler(&instruction.decoded) || instruction.flow == Flow::Stop
    };
    let mut blocks = Vec::new();
    let mut start = 0;
    for run in body.instructions.chunk_by(share_a_block) {
        if !run.iter().all(does_nothing) {
            blocks.push(start..start + run.len());
        }
        start += run.len();
    }
    blocks
}

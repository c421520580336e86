//! A function's flow of control: its basic blocks and its outermost loops.

use std::ops::Range;

use petgraph::graph::DiGraph;

use super::body::Body;
use super::callees::Callees;
use super::instruction::{Flow, is_filler};
use super::layout::Moment;
use super::survey::Survey;

/// What follows a call of these is not reached from it, and must not close a loop.
const NEVER_RETURN: [&str; 12] = [
    "abort",
    "exit",
    "_exit",
    "longjmp",
    "siglongjmp",
    "__longjmp_chk",
    "pthread_exit",
    "__assert_fail",
    "__stack_chk_fail",
    "__cxa_throw",
    "__cxa_rethrow",
    "_Unwind_Resume",
];

pub fn never_returns(symbol: &str) -> bool {
    NEVER_RETURN.contains(&symbol)
        || ["__throw_", "9panicking"]
            .iter()
            .any(|it| symbol.contains(it))
}

/// A step from one line to another.
#[derive(Clone, Copy)]
pub struct Edge {
    pub from: usize,
    pub to: usize,
    /// Where a probe of line `from` runs on this edge alone. A call or a table has no such place.
    pub moment: Option<Moment>,
}

/// Lines that can all reach each other, and so a loop with all the loops inside it.
#[derive(Default)]
pub struct Loop {
    /// In order.
    pub lines: Vec<usize>,
    pub entries: Vec<Edge>,
    /// Each with whether it leads straight into another loop.
    pub exits: Vec<(Edge, bool)>,
}

/// In order of address.
pub fn loops(body: &Body, survey: &Survey, dead_ends: &Callees) -> Vec<Loop> {
    let edges = edges(body, survey, dead_ends);
    let graph =
        DiGraph::<(), ()>::from_edges(edges.iter().map(|it| (it.from as u32, it.to as u32)));
    let mut loops = Vec::new();
    for nodes in petgraph::algo::kosaraju_scc(&graph)
        .into_iter()
        .filter(|it| it.len() > 1)
    {
        let mut lines: Vec<_> = nodes.into_iter().map(|it| it.index()).collect();
        lines.sort_unstable();
        loops.push(Loop {
            lines,
            ..Loop::default()
        });
    }
    loops.sort_unstable_by_key(|it| it.lines[0]);
    let mut owners = vec![None; body.lines.len()];
    for (number, it) in loops.iter().enumerate() {
        it.lines
            .iter()
            .for_each(|line| owners[*line] = Some(number));
    }
    for edge in edges
        .into_iter()
        .filter(|it| owners[it.from] != owners[it.to])
    {
        let (left, entered) = (owners[edge.from], owners[edge.to]);
        left.inspect(|it| loops[*it].exits.push((edge, entered.is_some())));
        // The probe at the function's entry stands for this one.
        let is_from_marker = edge.to == body.entry && edge.from + 1 == edge.to;
        entered
            .filter(|_| !is_from_marker)
            .inspect(|it| loops[*it].entries.push(edge));
    }
    loops
}

fn edges(body: &Body, survey: &Survey, dead_ends: &Callees) -> Vec<Edge> {
    let lines = || body.lines.iter().enumerate();
    let is_case = |address| {
        !body.starts_part(address)
            && (survey.cases.contains(address) || survey.address_taken.contains(address))
    };
    let cases: Vec<_> = lines()
        .filter(|(_, it)| is_case(it.address()))
        .map(|it| it.0)
        .collect();
    let mut edges = Vec::new();
    for (from, line) in lines().filter(|(_, it)| !it.is_dead) {
        let (mut add, next) = (
            |to, moment| edges.push(Edge { from, to, moment }),
            line.end(),
        );
        let goes_on = line.flow.falls_through()
            && body
                .lines
                .get(from + 1)
                .is_some_and(|it| it.address() == next && !it.is_dead)
            && !body.starts_part(next)
            && !(line.flow.is_call()
                && (survey.landing_pads.contains(next) || dead_ends.is_called_by(line)));
        if goes_on {
            add(from + 1, (!line.flow.is_call()).then_some(Moment::After));
        }
        match line.flow {
            _ if line.probes.exit => {}
            Flow::Jump(target) | Flow::Branch(target, _) | Flow::RigidBranch(target) => {
                body.line_at(target)
                    .into_iter()
                    .for_each(|to| add(to, Some(Moment::Jumping)));
            }
            Flow::IndirectJump => cases.iter().for_each(|to| add(*to, None)),
            _ => {}
        }
    }
    edges
}

/// Runs of lines that are entered only at the top and left only at the bottom. A call ends one, as
/// it may not return. Those of nothing but filler are left out.
pub fn blocks(body: &Body, survey: &Survey) -> Vec<Range<usize>> {
    let (mut blocks, mut start) = (Vec::new(), 0);
    let all = body.lines.chunk_by(|line, next| {
        matches!(line.flow, Flow::Next | Flow::Rigid) && !survey.is_reached(next.address())
    });
    for lines in all {
        if !lines
            .iter()
            .all(|it| is_filler(&it.instruction) || it.flow == Flow::Stop)
        {
            blocks.push(start..start + lines.len());
        }
        start += lines.len();
    }
    blocks
}

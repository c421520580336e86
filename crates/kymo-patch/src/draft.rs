//! Builds a plan one function at a time: decides which instructions need probes, and has patch
//! sites placed over them.
//!
//! A probe can run only before an instruction that a patch site *covers*, and so moves to a
//! trampoline. Whatever finds no room in its own function is tried again at the end, with room
//! borrowed from the functions around it.

use std::cell::OnceCell;
use std::ops::Range;

use crate::arch::{self, Body, Callees, Dependency, Layout, Loop, Neighbours, SitePlacer, Survey};
use crate::functions::{CoveragePoint, PlannedFunction, TraceStatus};
use crate::plan::Plan;
use crate::probes::{Mark, MarkAction, Moment};
use crate::selection::{Coverage, Selection};
use crate::units::CodeMap;

const NO_ROOM_AT_ENTRY: &str = "its entry has no room for a jump";

/// A plan in the making.
pub struct Draft<'a> {
    code: &'a CodeMap<'a>,
    survey: &'a Survey,
    selection: &'a Selection,
    /// The functions that never return, such as `abort`. They are found when loops first are.
    non_returning: OnceCell<Callees>,
    functions: Vec<PlannedFunction>,
    points: Vec<CoveragePoint>,
    unplaced: Vec<Unplaced>,
    layout: Layout,
}

/// The probes of one function that have found no room in it. If the function is skipped, its entry
/// is among them. Instructions are given by their index in the function's body.
struct Unplaced {
    unit: usize,
    /// The function's index in the plan.
    function: u32,
    exits: Vec<usize>,
    blocks: Vec<Range<usize>>,
}

impl<'a> Draft<'a> {
    pub fn new(code: &'a CodeMap<'a>, survey: &'a Survey, selection: &'a Selection) -> Self {
        Self {
            code,
            survey,
            selection,
            non_returning: OnceCell::new(),
            functions: Vec::new(),
            points: Vec::new(),
            unplaced: Vec::new(),
            layout: Layout {
                traces_calls: selection.traces_calls,
                ..Layout::default()
            },
        }
    }

    /// How many functions and loops have been added.
    pub fn function_count(&self) -> usize {
        self.functions.len()
    }

    /// The outermost loops of a function.
    pub fn loops(&self, body: &Body) -> Vec<Loop> {
        let find = || Callees::non_returning(self.code);
        arch::loops(body, self.survey, self.non_returning.get_or_init(find))
    }

    /// Adds the function in `unit`, and its loops. `body` is its code, or why that is not safe to
    /// patch. `label` gives the text to append to the name of the code at an address.
    pub fn add(
        &mut self,
        unit: usize,
        body: Result<Body, &'static str>,
        label: impl Fn(u64) -> String,
    ) {
        let function = self.functions.len() as u32;
        let suffix = label(self.code.units[unit].code.start);
        let body = match body {
            Ok(body) => body,
            Err(reason) => {
                self.push_function(unit, suffix, false, TraceStatus::Skipped(reason.into()));
                return;
            }
        };
        let mut placer = SitePlacer::new(&body, self.survey);
        let exits = match self.place_call_probes(&body, &mut placer) {
            Ok(unplaced_exits) => unplaced_exits,
            Err(reason) => {
                self.push_function(unit, suffix, false, TraceStatus::Skipped(reason.into()));
                // Borrowed room cannot redirect the jumps of a loop, which would count as calls.
                if reason == NO_ROOM_AT_ENTRY && !placer.has_loop_to_entry() {
                    self.unplaced.push(Unplaced {
                        unit,
                        function,
                        exits: self.traced_exits(&body),
                        blocks: self.counted_blocks(&body),
                    });
                }
                return;
            }
        };
        self.push_function(unit, suffix, false, self.status_with_all_probes(&body));
        if self.selection.traces_loops {
            self.add_loops(unit, function, &body, &mut placer, label);
        }
        self.count_calls(&body, function);
        let mut blocks = self.counted_blocks(&body);
        blocks.retain(|block| {
            !self.place_counter(&body, block, function, |index, _| placer.cover(index))
        });
        placer.finish(function, &mut self.layout);
        if !exits.is_empty() || !blocks.is_empty() {
            self.unplaced.push(Unplaced {
                unit,
                function,
                exits,
                blocks,
            });
        }
    }

    /// Places what has found no room so far, and returns the plan.
    pub fn finish(mut self) -> Plan {
        let uncounted_blocks = self.place_in_neighbours();
        self.layout.counters = self.points.len();
        self.layout.finish();
        Plan {
            functions: self.functions,
            points: self.points,
            uncounted_blocks,
            layout: self.layout.into(),
        }
    }

    fn push_function(&mut self, unit: usize, suffix: String, is_loop: bool, status: TraceStatus) {
        let unit = &self.code.units[unit];
        self.functions.push(PlannedFunction {
            address: unit.code.start,
            symbol: unit.symbol.map(Into::into),
            prefix: String::new(),
            suffix,
            is_loop,
            status,
        });
    }

    /// The status that a function has if all of its probes find room.
    fn status_with_all_probes(&self, body: &Body) -> TraceStatus {
        TraceStatus::from_doubt(body.doubt.filter(|_| self.selection.traces_calls))
    }

    /// The instructions that need an exit probe.
    fn traced_exits(&self, body: &Body) -> Vec<usize> {
        if !self.selection.traces_calls {
            return Vec::new();
        }
        let is_exit = |index: &usize| body.instructions[*index].probes.exit;
        (0..body.instructions.len()).filter(is_exit).collect()
    }

    /// The basic blocks that need a counter.
    fn counted_blocks(&self, body: &Body) -> Vec<Range<usize>> {
        match self.selection.coverage {
            Some(Coverage::Block) => arch::blocks(body, self.survey),
            _ => Vec::new(),
        }
    }

    /// Covers a function's entry, exits and landing pads. Returns the exits that have no room, or
    /// why the function must be skipped.
    fn place_call_probes(
        &self,
        body: &Body,
        placer: &mut SitePlacer,
    ) -> Result<Vec<usize>, &'static str> {
        if !placer.cover(body.entry) {
            return Err(NO_ROOM_AT_ENTRY);
        }
        let mut exits = self.traced_exits(body);
        exits.retain(|exit| !placer.cover(*exit));
        if !placer.redirect_loops_to_entry() {
            return Err("it loops back to its entry, which would count as a call");
        }
        if self.selection.traces_calls {
            for (index, instruction) in body.instructions.iter().enumerate() {
                // This may fail harmlessly: unwound calls then end at the next event instead.
                if instruction.probes.resume {
                    placer.cover(index);
                }
            }
        }
        Ok(exits)
    }

    fn add_loops(
        &mut self,
        unit: usize,
        function: u32,
        body: &Body,
        placer: &mut SitePlacer,
        label: impl Fn(u64) -> String,
    ) {
        for (found, number) in self.loops(body).iter().zip(1..) {
            let id = self.functions.len() as u32;
            let status = self.place_loop(id, found, body, placer);
            let header = body.instructions[found.header()].address();
            self.push_function(
                unit,
                format!(" [loop#{number}]{}", label(header)),
                true,
                status,
            );
            self.layout.dependencies.push(Dependency {
                function: id,
                needs: function,
            });
        }
    }

    /// Puts probes on the edges into and out of a loop, so that its iterations cost nothing.
    fn place_loop(
        &mut self,
        id: u32,
        found: &Loop,
        body: &Body,
        placer: &mut SitePlacer,
    ) -> TraceStatus {
        let are_entries_covered = placer.attempt(|placer| {
            let mut entries = found.entries.iter();
            entries.all(|edge| edge.moment.is_some() && placer.cover(edge.from))
        });
        if !are_entries_covered {
            return TraceStatus::Skipped("a way into the loop has no room for a jump".into());
        }
        if found.instructions.binary_search(&body.entry).is_ok() {
            self.mark(body, body.entry, Moment::Called, MarkAction::EnterLoop(id));
        }
        for edge in &found.entries {
            if let Some(moment) = edge.moment {
                self.mark(body, edge.from, moment, MarkAction::EnterLoop(id));
            }
        }
        let mut doubt = None;
        for exit in &found.exits {
            // A probe after the loop is best, as it leaves the loop's own instructions in place. But
            // inside another loop, it would run in each iteration of that one.
            let after_loop = body.probed_instruction(exit.edge.to);
            if !exit.enters_another_loop && placer.cover(after_loop) {
                self.mark(body, after_loop, Moment::Before, MarkAction::LeaveLoop);
            } else if let Some(moment) = exit.edge.moment
                && placer.cover(exit.edge.from)
            {
                self.mark(body, exit.edge.from, moment, MarkAction::LeaveLoop);
            } else {
                doubt = Some("a way out of the loop has no room for a jump");
            }
        }
        TraceStatus::from_doubt(doubt)
    }

    /// Gives a function's entry a counter, if coverage is wanted.
    fn count_calls(&mut self, body: &Body, function: u32) {
        if self.selection.coverage.is_some() {
            let start = self.functions[function as usize].address;
            let code = start..start;
            self.add_counter(
                body,
                body.entry,
                Moment::Called,
                CoveragePoint { function, code },
            );
        }
    }

    /// Gives `block` a counter at the first of its instructions that `cover` succeeds with. Any will
    /// do, as each runs as often as the others. Returns whether one had room.
    fn place_counter(
        &mut self,
        body: &Body,
        block: &Range<usize>,
        function: u32,
        mut cover: impl FnMut(usize, &mut Layout) -> bool,
    ) -> bool {
        for index in block.clone() {
            if !body.instructions[index].is_dead && cover(index, &mut self.layout) {
                let code = body.addresses(block);
                self.add_counter(
                    body,
                    index,
                    Moment::Before,
                    CoveragePoint { function, code },
                );
                return true;
            }
        }
        false
    }

    fn add_counter(
        &mut self,
        body: &Body,
        instruction: usize,
        moment: Moment,
        point: CoveragePoint,
    ) {
        let counter = self.points.len() as u32;
        self.mark(body, instruction, moment, MarkAction::Count(counter));
        self.points.push(point);
    }

    fn mark(&mut self, body: &Body, instruction: usize, moment: Moment, action: MarkAction) {
        self.layout.marks.push(Mark {
            address: body.instructions[instruction].address(),
            moment,
            action,
        });
    }

    /// Tries the unplaced probes again, with room in other functions. Returns how many blocks are
    /// left without a counter.
    fn place_in_neighbours(&mut self) -> u64 {
        let mut neighbours = Neighbours::new(self.code, self.survey, &mut self.layout);
        let mut uncounted_blocks = 0;
        for unplaced in std::mem::take(&mut self.unplaced) {
            let Ok(body) = Body::decode(self.code, self.survey, unplaced.unit) else {
                continue;
            };
            let function = unplaced.function;
            let mut cover =
                |index, layout: &mut Layout| neighbours.cover(&body, index, function, layout);
            if self.functions[function as usize].status.is_skipped() {
                if !cover(body.entry, &mut self.layout) {
                    continue;
                }
                self.functions[function as usize].status = self.status_with_all_probes(&body);
                self.count_calls(&body, function);
            }
            for exit in unplaced.exits {
                if !cover(exit, &mut self.layout) {
                    self.functions[function as usize].status =
                        TraceStatus::Estimated("an exit has no room for a jump".into());
                }
            }
            for block in &unplaced.blocks {
                if !self.place_counter(&body, block, function, &mut cover) {
                    uncounted_blocks += 1;
                }
            }
        }
        uncounted_blocks
    }
}

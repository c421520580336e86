//! Gives the selected functions their probes, one function at a time.

use std::cell::OnceCell;
use std::ops::Range;

use super::body::Body;
use super::callees::Callees;
use super::graph::{self, Edge, Loop};
use super::layout::{Action, Layout, Mark, Moment};
use super::neighbours::Neighbours;
use super::survey::Survey;
use super::windows::Placer;
use crate::plan::{Function, Plan, Point, Status};
use crate::selection::{Coverage, Selection};
use crate::units::Code;

const NO_ENTRY: &str = "its entry has no room for a jump";

/// The exits and the blocks of one function that have found no room in it. If it is skipped, its
/// entry has found none either.
struct Cramped {
    unit: usize,
    function: u32,
    exits: Vec<usize>,
    blocks: Vec<Range<usize>>,
}

/// A plan in the making.
pub struct Draft<'a> {
    code: &'a Code<'a>,
    survey: &'a Survey,
    selection: &'a Selection,
    dead_ends: OnceCell<Callees>,
    pub functions: Vec<Function>,
    points: Vec<Point>,
    cramped: Vec<Cramped>,
    layout: Layout,
}

impl<'a> Draft<'a> {
    pub fn new(code: &'a Code<'a>, survey: &'a Survey, selection: &'a Selection) -> Self {
        let (dead_ends, functions, points, cramped) = Default::default();
        let layout = Layout {
            traces_calls: selection.traces_calls,
            ..Layout::default()
        };
        Self {
            code,
            survey,
            selection,
            dead_ends,
            functions,
            points,
            cramped,
            layout,
        }
    }

    pub fn loops(&self, body: &Body) -> Vec<Loop> {
        let find = || Callees::find(self.code, graph::never_returns);
        graph::loops(body, self.survey, self.dead_ends.get_or_init(find))
    }

    /// Adds a function, and its loops. `label` is given the address that stands for each.
    pub fn add(
        &mut self,
        index: usize,
        body: Result<Body, &'static str>,
        label: impl Fn(u64) -> String,
    ) {
        let unit = &self.code.units[index];
        let (id, address) = (self.functions.len() as u32, unit.code.start);
        let function = |suffix, is_loop, status| Function {
            address,
            symbol: unit.symbol.map(Into::into),
            prefix: String::new(),
            suffix,
            is_loop,
            status,
        };
        let placed = body
            .as_ref()
            .map_err(|it| *it)
            .and_then(|body| Ok((body, self.place_calls(body)?)));
        let (body, (mut placer, exits)) = match placed {
            Ok(placed) => placed,
            Err(reason) => {
                if let Ok(body) = &body
                    && reason == NO_ENTRY
                    && Placer::new(body, self.survey).loops_to_entry().count() == 0
                {
                    let exits = (0..body.lines.len())
                        .filter(|it| body.lines[*it].probes.exit && self.selection.traces_calls)
                        .collect();
                    self.cramped.push(Cramped {
                        unit: index,
                        function: id,
                        exits,
                        blocks: self.blocks(body),
                    });
                }
                return self.functions.push(function(
                    label(address),
                    false,
                    Status::Skipped(reason.into()),
                ));
            }
        };
        self.functions
            .push(function(label(address), false, self.status_of(body)));
        let loops = if self.selection.traces_loops {
            self.loops(body)
        } else {
            Vec::new()
        };
        for (it, number) in loops.iter().zip(1..) {
            let status = self.place_loop(body, &mut placer, it);
            let header = it.entries.first().map_or(it.lines[0], |edge| edge.to);
            let suffix = format!(" [loop#{number}]{}", label(body.lines[header].address()));
            self.layout.needs.push((self.functions.len() as u32, id));
            self.functions.push(function(suffix, true, status));
        }
        self.count_calls(body, id);
        let mut blocks = self.blocks(body);
        blocks.retain(|lines| !self.place_block(body, lines, id, |line, _| placer.cover(line)));
        placer.finish(id, &mut self.layout);
        if !exits.is_empty() || !blocks.is_empty() {
            self.cramped.push(Cramped {
                unit: index,
                function: id,
                exits,
                blocks,
            });
        }
    }

    /// Also returns the exits that have no room.
    fn place_calls<'b>(&self, body: &'b Body) -> Result<(Placer<'b>, Vec<usize>), &'static str>
    where
        'a: 'b,
    {
        let (mut placer, traces) = (Placer::new(body, self.survey), self.selection.traces_calls);
        if !placer.cover(body.entry) {
            return Err(NO_ENTRY);
        }

        let lines = || body.lines.iter().enumerate().filter(|_| traces);
        let exits = lines()
            .filter(|(index, line)| line.probes.exit && !placer.cover(*index))
            .map(|it| it.0)
            .collect();
        if !placer.redirect_loops_to_entry() {
            return Err("it loops back to its entry, which would count as a call");
        }
        // Without this probe, unwound frames end at the next event instead.
        for (index, _) in lines().filter(|(_, line)| line.probes.resume) {
            placer.cover(index);
        }
        Ok((placer, exits))
    }

    /// Probes go on the ways in and at the places after it, so its iterations cost nothing.
    fn place_loop(&mut self, body: &Body, placer: &mut Placer, it: &Loop) -> Status {
        let id = self.functions.len() as u32;
        let can_enter = |placer: &mut Placer| {
            it.entries
                .iter()
                .all(|edge| edge.moment.is_some() && placer.cover(edge.from))
        };
        if !placer.attempt(can_enter) {
            return Status::Skipped("a way into the loop has no room for a jump".into());
        }
        let mut mark = |line: usize, moment, action| {
            self.layout.marks.push(Mark {
                address: body.lines[line].address(),
                moment,
                action,
            });
        };
        if it.lines.binary_search(&body.entry).is_ok() {
            mark(body.entry, Moment::Called, Action::EnterLoop(id));
        }
        for Edge { from, moment, .. } in &it.entries {
            moment.inspect(|moment| mark(*from, *moment, Action::EnterLoop(id)));
        }
        let mut doubt = None;
        for (edge, leads_to_loop) in &it.exits {
            let after = (!leads_to_loop).then_some((body.probe_line(edge.to), Moment::Before));
            let mut places = after
                .into_iter()
                .chain(edge.moment.map(|moment| (edge.from, moment)));
            match places.find(|(line, _)| placer.cover(*line)) {
                Some((line, moment)) => mark(line, moment, Action::LeaveLoop),
                None => doubt = Some("a way out of the loop has no room for a jump"),
            }
        }
        status(doubt)
    }

    /// If each of its exits finds room.
    fn status_of(&self, body: &Body) -> Status {
        status(body.doubt.filter(|_| self.selection.traces_calls))
    }

    fn count_calls(&mut self, body: &Body, function: u32) {
        if self.selection.coverage.is_some() {
            let start = self.functions[function as usize].address;
            self.count(
                body.lines[body.entry].address(),
                Moment::Called,
                Point {
                    function,
                    code: start..start,
                },
            );
        }
    }

    /// Those that are to be counted.
    fn blocks(&self, body: &Body) -> Vec<Range<usize>> {
        match self.selection.coverage {
            Some(Coverage::Block) => graph::blocks(body, self.survey),
            _ => Vec::new(),
        }
    }

    /// Any of its lines will do, as each runs as often as the others.
    fn place_block(
        &mut self,
        body: &Body,
        block: &Range<usize>,
        function: u32,
        mut cover: impl FnMut(usize, &mut Layout) -> bool,
    ) -> bool {
        let line = block
            .clone()
            .find(|line| !body.lines[*line].is_dead && cover(*line, &mut self.layout));
        let code = body.lines[block.start].address()..body.lines[block.end - 1].end();
        line.map(|line| {
            self.count(
                body.lines[line].address(),
                Moment::Before,
                Point { function, code },
            )
        })
        .is_some()
    }

    fn count(&mut self, address: u64, moment: Moment, point: Point) {
        self.layout.marks.push(Mark {
            address,
            moment,
            action: Action::Count(self.points.len() as u32),
        });
        self.points.push(point);
    }

    /// Returns how many blocks are left without a counter.
    fn relieve_cramped(&mut self) -> u64 {
        let (mut neighbours, mut uncounted) =
            (Neighbours::new(self.code, self.survey, &mut self.layout), 0);
        for Cramped {
            unit,
            function,
            exits,
            blocks,
        } in std::mem::take(&mut self.cramped)
        {
            let Ok(body) = Body::decode(self.code, self.survey, unit) else {
                continue;
            };
            let mut cover =
                |line, layout: &mut Layout| neighbours.cover(&body, line, function, layout);
            if matches!(self.functions[function as usize].status, Status::Skipped(_)) {
                if !cover(body.entry, &mut self.layout) {
                    continue;
                }
                self.functions[function as usize].status = self.status_of(&body);
                self.count_calls(&body, function);
            }
            if exits
                .into_iter()
                .filter(|line| !cover(*line, &mut self.layout))
                .count()
                > 0
            {
                self.functions[function as usize].status =
                    status(Some("an exit has no room for a jump"));
            }
            uncounted += blocks
                .iter()
                .filter(|it| !self.place_block(&body, it, function, &mut cover))
                .count() as u64;
        }
        uncounted
    }

    pub fn finish(mut self) -> Plan {
        let uncounted_blocks = self.relieve_cramped();
        self.layout.counters = self.points.len();
        self.layout.finish();
        let Self {
            functions,
            points,
            layout,
            ..
        } = self;
        Plan {
            functions,
            points,
            uncounted_blocks,
            layout: layout.into(),
        }
    }
}

fn status(doubt: Option<&'static str>) -> Status {
    doubt.map_or(Status::Exact, |doubt| Status::Estimated(doubt.into()))
}

//! Chooses which of a function's instructions move to trampolines.
//!
//! For each probe, in order of preference:
//!
//! 1. Five bytes that nothing jumps into.
//! 2. Two such bytes, with a short jump to a *hop*: a long jump in spare bytes nearby.
//! 3. Bytes that something jumps into, with those jumps pointed at the trampoline.

use std::ops::Range;

use super::body::{Body, Line};
use super::layout::{Head, Layout};
use super::survey::{Jump, Survey};

const LONG_JUMP: u64 = 5;
const SHORT_JUMP: u64 = 2;
const MAX_INSTRUCTION: u64 = 15;
/// How many lines before a probe's own a window may start.
const MAX_LEAD: usize = 6;

#[derive(Clone)]
struct Window {
    lines: Range<usize>,
    head: Head,
    /// The bytes after the head that no hop uses.
    spare: Range<u64>,
}

#[derive(Clone)]
pub struct Placer<'a> {
    body: &'a Body<'a>,
    survey: &'a Survey,
    windows: Vec<Window>,
    is_taken: Vec<bool>,
    /// Long jumps that stay where they are, with a new target.
    retargeted: Vec<Jump>,
}

impl<'a> Placer<'a> {
    pub fn new(body: &'a Body, survey: &'a Survey) -> Self {
        let is_taken = vec![false; body.lines.len()];
        Self {
            body,
            survey,
            windows: Vec::new(),
            is_taken,
            retargeted: Vec::new(),
        }
    }

    /// For a function that has windows already, at the addresses that `is_taken` accepts.
    pub fn around(body: &'a Body, survey: &'a Survey, is_taken: impl Fn(u64) -> bool) -> Self {
        Self {
            is_taken: body.lines.iter().map(|it| is_taken(it.address())).collect(),
            ..Self::new(body, survey)
        }
    }

    /// Moves line `index` by a short jump, to a hop in another function.
    pub fn cover_through(&mut self, index: usize, lender: &mut Placer) -> bool {
        let mut windows = self
            .starts(index)
            .filter_map(|start| self.fit(start, index, SHORT_JUMP, false));
        let lines = windows.find(|it| !self.line(it.end - 1).flow.is_call());
        let hop = lines
            .as_ref()
            .and_then(|it| lender.find_hop(self.bytes(it).start));
        lines
            .zip(hop)
            .map(|(lines, hop)| self.add(lines, Head::Short { hop }))
            .is_some()
    }

    /// Adds its windows to `layout`, as those of function number `id`.
    pub fn finish(self, id: u32, layout: &mut Layout) {
        for window in self.windows {
            layout.add_window(self.body, window.lines, window.head, id);
        }
        self.retargeted
            .iter()
            .for_each(|jump| layout.add_retarget(self.body.code, *jump, id));
    }

    /// Makes the jumps back to the entry skip the probe there.
    pub fn redirect_loops_to_entry(&mut self) -> bool {
        self.loops_to_entry().all(|jump| self.redirect(jump))
    }

    fn line(&self, index: usize) -> &'a Line {
        &self.body.lines[index]
    }

    fn bytes(&self, lines: &Range<usize>) -> Range<u64> {
        self.line(lines.start).address()..self.line(lines.end - 1).end()
    }

    pub fn loops_to_entry(&self) -> impl Iterator<Item = Jump> + use<'a> {
        let body = self.body;
        let all = self
            .survey
            .jumps_to(self.line(body.entry).address())
            .iter()
            .copied();
        all.filter(|jump| body.holds(jump.source))
    }

    /// Moves line `index`, by any means.
    pub fn cover(&mut self, index: usize) -> bool {
        self.cover_cleanly(index) || self.cover_by_redirecting(index)
    }

    pub fn cover_cleanly(&mut self, index: usize) -> bool {
        self.is_taken[index]
            || self.extend_previous(index, false)
            || [LONG_JUMP, SHORT_JUMP].into_iter().any(|bytes| {
                self.starts(index).any(|start| {
                    self.fit(start, index, bytes, false)
                        .is_some_and(|lines| self.open(lines))
                })
            })
    }

    fn cover_by_redirecting(&mut self, index: usize) -> bool {
        let line = self.line(index);
        let is_only_jumped_to =
            !line.is_fallen_into && !self.survey.pinned.contains(line.address());
        if is_only_jumped_to
            && line.is_movable
            && !line.flow.is_call()
            && self.attempt(|it| {
                it.add(index..index + 1, Head::None);
                it.redirect_into(index..index + 1)
            })
        {
            return true;
        }
        self.attempt(|it| it.extend_previous(index, true))
            || [LONG_JUMP, SHORT_JUMP].into_iter().any(|bytes| {
                self.starts(index).any(|start| {
                    self.fit(start, index, bytes, true).is_some_and(|lines| {
                        self.attempt(|it| {
                            it.open(lines.clone()) && it.redirect_into(start + 1..lines.end)
                        })
                    })
                })
            })
    }

    /// Keeps the changes only if they succeed.
    pub fn attempt(&mut self, change: impl FnOnce(&mut Self) -> bool) -> bool {
        let mut changed = self.clone();
        change(&mut changed).then(|| *self = changed).is_some()
    }

    fn starts(&self, index: usize) -> impl Iterator<Item = usize> + use<> {
        (index.saturating_sub(MAX_LEAD)..=index).rev()
    }

    /// Whether line `index` can share a window with the one before it.
    fn can_follow(&self, index: usize, redirects: bool) -> bool {
        let Some(line) = self.body.lines.get(index) else {
            return false;
        };
        let is_target = self.survey.targets.contains(line.address());
        line.is_movable
            && !self.is_taken[index]
            && !line.probes.enter
            && self.line(index - 1).end() == line.address()
            && !self.survey.pinned.contains(line.address())
            && if is_target {
                redirects
            } else {
                line.is_fallen_into || line.is_dead
            }
    }

    /// The shortest window from line `start` that holds line `index` and at least `bytes` bytes.
    fn fit(&self, start: usize, index: usize, bytes: u64, redirects: bool) -> Option<Range<usize>> {
        let first = self.line(start);
        if self.is_taken[start] || !first.is_movable || first.is_dead {
            return None;
        }
        let mut end = start + 1;
        while end <= index || self.line(end - 1).end() - first.address() < bytes {
            end += self.can_follow(end, redirects).then_some(1)?;
        }
        // A window that ends in a call must be entered through its head: see `Head::Call`.
        let length = self.line(end - 1).end() - first.address();
        let has_loop = first.probes.enter && self.loops_to_entry().next().is_some();
        let allows_call =
            !redirects && !has_loop && (LONG_JUMP..=MAX_INSTRUCTION).contains(&length);
        (allows_call || !self.line(end - 1).flow.is_call()).then_some(start..end)
    }

    /// Grows the window that ends shortly before line `index` to hold it.
    fn extend_previous(&mut self, index: usize, redirects: bool) -> bool {
        let Some(end) = self
            .starts(index)
            .find(|it| *it > 0 && self.is_taken[it - 1])
        else {
            return false;
        };
        let fits = |it| self.can_follow(it, redirects) && !self.line(it).flow.is_call();
        if !(end..=index).all(fits) {
            return false;
        }
        let new_end = self.line(index).end();
        let Some(window) = self
            .windows
            .iter_mut()
            .find(|window| window.lines.end == end)
        else {
            return false;
        };
        (window.lines.end, window.spare.end) = (index + 1, new_end);
        self.is_taken[end..=index].fill(true);
        self.redirect_into(end..index + 1)
    }

    /// Makes `lines` a window, unless it needs a hop and there is no room for one.
    fn open(&mut self, lines: Range<usize>) -> bool {
        let bytes = self.bytes(&lines);
        let head = if self.line(lines.end - 1).flow.is_call() {
            Head::Call
        } else if bytes.end - bytes.start >= LONG_JUMP {
            Head::Long
        } else {
            self.is_taken[lines.clone()].fill(true);
            let hop = self.find_hop(bytes.start);
            self.is_taken[lines.clone()].fill(false);
            let Some(hop) = hop else { return false };
            Head::Short { hop }
        };
        self.add(lines, head);
        true
    }

    fn add(&mut self, lines: Range<usize>, head: Head) {
        self.is_taken[lines.clone()].fill(true);
        self.windows.push(Window {
            spare: self.spare(&lines, head),
            lines,
            head,
        });
    }

    fn spare(&self, lines: &Range<usize>, head: Head) -> Range<u64> {
        let bytes = self.bytes(lines);
        let used = match head {
            Head::None => 0,
            Head::Short { .. } => SHORT_JUMP,
            Head::Long => LONG_JUMP,
            Head::Call => bytes.end - bytes.start,
        };
        bytes.start + used..bytes.end
    }

    /// Five bytes that a short jump at `source` can reach: left over in a window, in dead filler,
    /// or freed by moving more instructions.
    ///
    /// A signal may interrupt the hop, and its handler then unwinds by the rules for the hop's
    /// address. So they must be those of `source`.
    fn find_hop(&mut self, source: u64) -> Option<u64> {
        let (lines, tables) = (&self.body.lines, &self.body.code.tables);
        let reach = (source + SHORT_JUMP).saturating_sub(128)..source + SHORT_JUMP + 128;
        let near = lines.partition_point(|it| it.address() < reach.start)
            ..lines.partition_point(|it| it.address() + LONG_JUMP < reach.end);
        let rules = tables.rules_at(source);
        let room_in = |spare: Range<u64>| {
            (spare.start..spare.end.saturating_sub(LONG_JUMP - 1))
                .find(|it| reach.contains(it) && tables.rules_at(*it) == rules)
        };
        if self
            .windows
            .iter()
            .all(|it| room_in(it.spare.clone()).is_none())
        {
            let fillers = near
                .clone()
                .filter_map(|start| Some((self.dead_run(start)?, Head::None)));
            let donors = near.filter_map(|start| self.fit(start, start, 2 * LONG_JUMP, false));
            let donors = donors.filter(|it| !self.line(it.end - 1).flow.is_call());
            let new = fillers
                .chain(donors.map(|it| (it, Head::Long)))
                .find(|(lines, head)| room_in(self.spare(lines, *head)).is_some());
            match new {
                Some((lines, head)) => self.add(lines, head),
                None => self.grow_until(|spare| room_in(spare).is_some()),
            }
        }
        self.windows.iter_mut().find_map(|window| {
            room_in(window.spare.clone()).inspect(|hop| window.spare.start = hop + LONG_JUMP)
        })
    }

    /// Grows one window, if that can give it spare bytes that are `enough`.
    fn grow_until(&mut self, enough: impl Fn(Range<u64>) -> bool) {
        let last_line = self.windows.iter().find_map(|window| {
            (window.lines.end..window.lines.end + MAX_LEAD)
                .take_while(|it| self.can_follow(*it, false) && !self.line(*it).flow.is_call())
                .find(|it| enough(window.spare.start..self.line(*it).end()))
        });
        if let Some(index) = last_line {
            self.extend_previous(index, false);
        }
    }

    fn dead_run(&self, start: usize) -> Option<Range<usize>> {
        let is_free = |index: &usize| {
            let line = self.line(*index);
            line.is_dead && line.is_movable && !self.is_taken[*index]
        };
        let last = (start..self.body.lines.len()).take_while(is_free).last()?;
        (self.line(last).end() - self.line(start).address() >= LONG_JUMP).then_some(start..last + 1)
    }

    fn redirect_into(&mut self, mut lines: Range<usize>) -> bool {
        let survey = self.survey;
        lines.all(|it| {
            survey
                .jumps_to(self.line(it).address())
                .iter()
                .all(|it| self.redirect(*it))
        })
    }

    /// Makes `jump` go to the moved copy of its target. A moved jump does so by itself.
    fn redirect(&mut self, jump: Jump) -> bool {
        if jump.is_long() {
            self.retargeted.push(jump);
            return true;
        }
        self.body
            .line_at(jump.source)
            .is_some_and(|source| self.cover_cleanly(source))
    }
}

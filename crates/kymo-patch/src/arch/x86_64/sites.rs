//! Chooses a function's patch sites: the runs of instructions that move to trampolines.
//!
//! A probe needs its instruction to be *covered* by a site, whose first bytes, its *head*, become a
//! jump to the trampoline. In order of preference, a site is:
//!
//! 1. Five bytes that nothing jumps into, with a long jump as the head.
//! 2. Two such bytes, with a short jump to a *hop*: a long jump in spare bytes nearby.
//! 3. Bytes that something jumps into, with those jumps redirected to the trampoline.
//!
//! Instructions are given by their index in the function's body, and a *run* is a range of those.

use std::ops::Range;

use super::body::{Body, BodyInstruction};
use super::encoding::{LONG_JUMP_BYTES, MAX_INSTRUCTION_BYTES, SHORT_JUMP_BYTES, SHORT_JUMP_REACH};
use super::layout::{Head, Layout};
use super::survey::{Jump, Survey};

/// How many instructions a site may take in before the one that needs it, or to make room for a
/// hop. It bounds the search, and the code that is moved without need.
const MAX_EXTRA_INSTRUCTIONS: usize = 6;
/// The sizes of a head, in order of preference.
const HEAD_SIZES: [u64; 2] = [LONG_JUMP_BYTES, SHORT_JUMP_BYTES];

/// A patch site that may still grow.
#[derive(Clone)]
struct ChosenSite {
    run: Range<usize>,
    head: Head,
    /// The addresses after the head that no hop uses.
    spare: Range<u64>,
}

/// Whether a site may have the targets of direct jumps in its middle.
#[derive(Clone, Copy, PartialEq)]
enum InnerTargets {
    Forbidden,
    /// The jumps to such targets are then redirected to the trampoline.
    Redirected,
}

/// Places the patch sites of one function.
#[derive(Clone)]
pub struct SitePlacer<'a> {
    body: &'a Body<'a>,
    survey: &'a Survey,
    sites: Vec<ChosenSite>,
    /// Whether each instruction is in a site.
    is_covered: Vec<bool>,
    /// The long jumps that stay where they are, and get a new target in a trampoline.
    retargeted: Vec<Jump>,
}

impl<'a> SitePlacer<'a> {
    /// Starts on a function that has no sites yet.
    pub fn new(body: &'a Body, survey: &'a Survey) -> Self {
        Self {
            body,
            survey,
            sites: Vec::new(),
            is_covered: vec![false; body.instructions.len()],
            retargeted: Vec::new(),
        }
    }

    /// Starts on a function that has finished sites already, at the addresses that are `in_site`.
    pub fn around(body: &'a Body, survey: &'a Survey, in_site: impl Fn(u64) -> bool) -> Self {
        let mut placer = Self::new(body, survey);
        for (is_covered, instruction) in placer.is_covered.iter_mut().zip(&body.instructions) {
            *is_covered = in_site(instruction.address());
        }
        placer
    }

    /// Adds the chosen sites to `layout`, as those of the plan's function with the index `function`.
    pub fn finish(self, function: u32, layout: &mut Layout) {
        for site in self.sites {
            layout.add_site(self.body, site.run, site.head, function);
        }
        for jump in self.retargeted {
            layout.add_retarget(self.body.code, jump, function);
        }
    }

    /// Runs `change`, and keeps what it has done only if it returns true.
    pub fn attempt(&mut self, change: impl FnOnce(&mut Self) -> bool) -> bool {
        let mut changed = self.clone();
        let has_succeeded = change(&mut changed);
        if has_succeeded {
            *self = changed;
        }
        has_succeeded
    }

    /// Covers instruction `index` by any means. Returns whether there was room.
    pub fn cover(&mut self, index: usize) -> bool {
        self.cover_without_redirecting(index) || self.cover_by_redirecting(index)
    }

    /// Covers instruction `index` with a site that nothing jumps into. Returns whether there was room.
    pub fn cover_without_redirecting(&mut self, index: usize) -> bool {
        if self.is_covered[index] || self.extend_previous(index, InnerTargets::Forbidden) {
            return true;
        }
        for head_bytes in HEAD_SIZES {
            for start in possible_starts(index) {
                if let Some(run) = self.fit(start, index, head_bytes, InnerTargets::Forbidden)
                    && self.open(run)
                {
                    return true;
                }
            }
        }
        false
    }

    /// Covers instruction `index` with a short jump, whose hop lies in the function of `lender`.
    pub fn cover_with_borrowed_hop(&mut self, index: usize, lender: &mut SitePlacer) -> bool {
        let run = possible_starts(index)
            .filter_map(|start| self.fit(start, index, SHORT_JUMP_BYTES, InnerTargets::Forbidden))
            .find(|run| !self.ends_in_call(run));
        let Some(run) = run else {
            return false;
        };
        let Some(hop) = lender.reserve_hop(self.body.addresses(&run).start) else {
            return false;
        };
        self.add(run, Head::Short { hop });
        true
    }

    /// Whether the function jumps back to the instruction that has its entry probe.
    pub fn has_loop_to_entry(&self) -> bool {
        self.loops_to_entry().next().is_some()
    }

    /// Makes the jumps back to the entry skip the probe there. Returns whether all of them can.
    pub fn redirect_loops_to_entry(&mut self) -> bool {
        self.loops_to_entry().all(|jump| self.redirect(jump))
    }

    fn loops_to_entry(&self) -> impl Iterator<Item = Jump> + use<'a> {
        let body = self.body;
        let jumps = self.survey.jumps_to(self.instruction(body.entry).address());
        jumps.iter().copied().filter(|jump| body.holds(jump.source))
    }

    fn instruction(&self, index: usize) -> &'a BodyInstruction {
        &self.body.instructions[index]
    }

    fn ends_in_call(&self, run: &Range<usize>) -> bool {
        self.instruction(run.end - 1).flow.is_call()
    }

    fn length(&self, run: &Range<usize>) -> u64 {
        let addresses = self.body.addresses(run);
        addresses.end - addresses.start
    }

    fn cover_by_redirecting(&mut self, index: usize) -> bool {
        if self.cover_without_head(index)
            || self.attempt(|placer| placer.extend_previous(index, InnerTargets::Redirected))
        {
            return true;
        }
        for head_bytes in HEAD_SIZES {
            for start in possible_starts(index) {
                let Some(run) = self.fit(start, index, head_bytes, InnerTargets::Redirected) else {
                    continue;
                };
                let after_head = start + 1..run.end;
                if self.attempt(|placer| placer.open(run) && placer.redirect_into(after_head)) {
                    return true;
                }
            }
        }
        false
    }

    /// Covers an instruction that only direct jumps reach. Once those are redirected, nothing arrives
    /// there, so even a single byte will do.
    fn cover_without_head(&mut self, index: usize) -> bool {
        let instruction = self.instruction(index);
        if instruction.is_fallen_into
            || self.survey.pinned.contains(instruction.address())
            || !instruction.is_movable
            || instruction.flow.is_call()
        {
            return false;
        }
        self.attempt(|placer| {
            placer.add(index..index + 1, Head::None);
            placer.redirect_into(index..index + 1)
        })
    }

    /// Whether instruction `index` can share a site with the one before it.
    fn can_follow(&self, index: usize, inner_targets: InnerTargets) -> bool {
        let Some(instruction) = self.body.instructions.get(index) else {
            return false;
        };
        let address = instruction.address();
        if !instruction.is_movable
            || self.is_covered[index]
            || instruction.probes.enter
            || self.instruction(index - 1).end() != address
            || self.survey.pinned.contains(address)
        {
            return false;
        }
        if self.survey.jump_targets.contains(address) {
            return inner_targets == InnerTargets::Redirected;
        }
        // Code that nothing is known to reach is reached in some unknown way.
        instruction.is_fallen_into || instruction.is_dead
    }

    /// The shortest possible site from instruction `start` that covers instruction `index`, and has
    /// at least `min_bytes`.
    fn fit(
        &self,
        start: usize,
        index: usize,
        min_bytes: u64,
        inner_targets: InnerTargets,
    ) -> Option<Range<usize>> {
        let first = self.instruction(start);
        if self.is_covered[start] || !first.is_movable || first.is_dead {
            return None;
        }
        let mut run = start..start + 1;
        while run.end <= index || self.length(&run) < min_bytes {
            if !self.can_follow(run.end, inner_targets) {
                return None;
            }
            run.end += 1;
        }
        if self.ends_in_call(&run) {
            // The whole site becomes one call instruction, and must be entered through that.
            let is_looped_to = first.probes.enter && self.has_loop_to_entry();
            let fits_a_call =
                (LONG_JUMP_BYTES..=MAX_INSTRUCTION_BYTES).contains(&self.length(&run));
            if inner_targets == InnerTargets::Redirected || is_looped_to || !fits_a_call {
                return None;
            }
        }
        Some(run)
    }

    /// Grows the site that ends shortly before instruction `index`, so that it covers that too.
    fn extend_previous(&mut self, index: usize, inner_targets: InnerTargets) -> bool {
        let follows_site = |start: &usize| *start > 0 && self.is_covered[start - 1];
        let Some(old_end) = possible_starts(index).find(follows_site) else {
            return false;
        };
        let added = old_end..index + 1;
        if !added
            .clone()
            .all(|next| self.can_extend_over(next, inner_targets))
        {
            return false;
        }
        let end_address = self.instruction(index).end();
        let Some(site) = self.sites.iter_mut().find(|site| site.run.end == old_end) else {
            return false;
        };
        site.run.end = added.end;
        site.spare.end = end_address;
        self.is_covered[added.clone()].fill(true);
        self.redirect_into(added)
    }

    /// Whether a site that has its head already can grow over instruction `index`.
    fn can_extend_over(&self, index: usize, inner_targets: InnerTargets) -> bool {
        self.can_follow(index, inner_targets) && !self.instruction(index).flow.is_call()
    }

    /// Makes `run` a site, unless it needs a hop and there is no room for one.
    fn open(&mut self, run: Range<usize>) -> bool {
        let head = if self.ends_in_call(&run) {
            Head::Call
        } else if self.length(&run) >= LONG_JUMP_BYTES {
            Head::Long
        } else {
            // The search for a hop must not take the run's own instructions.
            self.is_covered[run.clone()].fill(true);
            let hop = self.reserve_hop(self.body.addresses(&run).start);
            self.is_covered[run.clone()].fill(false);
            let Some(hop) = hop else { return false };
            Head::Short { hop }
        };
        self.add(run, head);
        true
    }

    fn add(&mut self, run: Range<usize>, head: Head) {
        self.is_covered[run.clone()].fill(true);
        let spare = self.spare_bytes(&run, head);
        self.sites.push(ChosenSite { run, head, spare });
    }

    /// The addresses of `run` that `head` leaves unused.
    fn spare_bytes(&self, run: &Range<usize>, head: Head) -> Range<u64> {
        let head_bytes = match head {
            Head::None => 0,
            Head::Short { .. } => SHORT_JUMP_BYTES,
            Head::Long => LONG_JUMP_BYTES,
            Head::Call => self.length(run),
        };
        let addresses = self.body.addresses(run);
        addresses.start + head_bytes..addresses.end
    }

    /// Finds and reserves five bytes for a hop that a short jump at `source` can reach.
    ///
    /// A signal may interrupt the hop, and its handler then unwinds by the rules for the hop's
    /// address. So those must be the rules of `source`.
    fn reserve_hop(&mut self, source: u64) -> Option<u64> {
        let tables = self.body.code.tables;
        let jump_end = source + SHORT_JUMP_BYTES;
        let reach = jump_end.saturating_sub(SHORT_JUMP_REACH)..jump_end + SHORT_JUMP_REACH;
        let rules = tables.rules_at(source);
        let hop_in = |spare: &Range<u64>| {
            let mut starts = spare.start..spare.end.saturating_sub(LONG_JUMP_BYTES - 1);
            starts.find(|start| reach.contains(start) && tables.rules_at(*start) == rules)
        };
        if !self.sites.iter().any(|site| hop_in(&site.spare).is_some()) {
            self.make_spare_bytes(&reach, |spare| hop_in(spare).is_some());
        }
        for site in &mut self.sites {
            if let Some(hop) = hop_in(&site.spare) {
                site.spare.start = hop + LONG_JUMP_BYTES;
                return Some(hop);
            }
        }
        None
    }

    /// Tries to give some site spare bytes within `reach` that are `enough`. It takes dead filler if
    /// it can, or else moves ten bytes only to free five, or else grows a site.
    fn make_spare_bytes(&mut self, reach: &Range<u64>, enough: impl Fn(&Range<u64>) -> bool) {
        let instructions = &self.body.instructions;
        let first = instructions.partition_point(|other| other.address() < reach.start);
        let end =
            instructions.partition_point(|other| other.address() + LONG_JUMP_BYTES < reach.end);
        for start in first..end {
            if let Some(run) = self.dead_run(start)
                && enough(&self.spare_bytes(&run, Head::None))
            {
                self.add(run, Head::None);
                return;
            }
        }
        for start in first..end {
            if let Some(run) = self.fit(start, start, 2 * LONG_JUMP_BYTES, InnerTargets::Forbidden)
                && !self.ends_in_call(&run)
                && enough(&self.spare_bytes(&run, Head::Long))
            {
                self.add(run, Head::Long);
                return;
            }
        }
        let new_last = self.sites.iter().find_map(|site| {
            (site.run.end..site.run.end + MAX_EXTRA_INSTRUCTIONS)
                .take_while(|next| self.can_extend_over(*next, InnerTargets::Forbidden))
                .find(|next| enough(&(site.spare.start..self.instruction(*next).end())))
        });
        if let Some(index) = new_last {
            self.extend_previous(index, InnerTargets::Forbidden);
        }
    }

    /// The unused filler from instruction `start` on, if it is long enough for a hop.
    fn dead_run(&self, start: usize) -> Option<Range<usize>> {
        let is_unused = |index: &usize| {
            let instruction = self.instruction(*index);
            instruction.is_dead && instruction.is_movable && !self.is_covered[*index]
        };
        let last = (start..self.is_covered.len())
            .take_while(is_unused)
            .last()?;
        let run = start..last + 1;
        (self.length(&run) >= LONG_JUMP_BYTES).then_some(run)
    }

    /// Redirects every jump that leads to an instruction of `run`. Returns whether all could be.
    fn redirect_into(&mut self, run: Range<usize>) -> bool {
        let survey = self.survey;
        for index in run {
            for jump in survey.jumps_to(self.instruction(index).address()) {
                if !self.redirect(*jump) {
                    return false;
                }
            }
        }
        true
    }

    /// Makes `jump` go to the moved copy of its target. A short jump cannot reach that, so it is
    /// moved too, and its copy then goes there.
    fn redirect(&mut self, jump: Jump) -> bool {
        if jump.is_long() {
            self.retargeted.push(jump);
            return true;
        }
        let source = self.body.index_at(jump.source);
        source.is_some_and(|source| self.cover_without_redirecting(source))
    }
}

/// The instructions at which a site for instruction `index` may start, nearest first.
fn possible_starts(index: usize) -> impl Iterator<Item = usize> {
    (index.saturating_sub(MAX_EXTRA_INSTRUCTIONS)..=index).rev()
}

//! Follows a stack outwards, through one kind of memory.

use std::rc::Rc;

use kymo_store::LocationId;
use kymo_symbols::{CallTarget, Registers, StackMemory, UnwindRule};

use crate::python::Role;
use crate::stacks::address_space::{AddressSpace, Site};
use crate::stacks::paths::{Marker, Paths};

const MAX_FRAMES: usize = 16_384;
/// How far above its least possible place a frame pointer is looked for.
const SEARCH_BYTES: u64 = 128 << 10;

#[derive(Clone, Copy, PartialEq)]
pub struct Step {
    pub pc: u64,
    pub sp: u64,
    pub is_return: bool,
    /// `None` for a trampoline.
    pub location: Option<LocationId>,
    pub role: Role,
}

pub struct Walk<'a> {
    pub space: &'a mut AddressSpace,
    pub paths: &'a mut Paths,
    /// Innermost first.
    pub steps: &'a mut Vec<Step>,
    /// Those of the last step.
    registers: Registers,
    site: Option<Rc<Site>>,
}

impl<'a> Walk<'a> {
    pub fn start(
        space: &'a mut AddressSpace,
        paths: &'a mut Paths,
        steps: &'a mut Vec<Step>,
        registers: Registers,
    ) -> Self {
        let (pc, sp) = (registers.pc(), registers.sp());
        let site = space.site(pc, false, paths);
        let location = site
            .as_ref()
            .map_or_else(|| Some(paths.marker(Marker::Unknown)), |it| it.location);
        steps.clear();
        let role = site.as_ref().map_or(Role::Foreign, |it| it.role);
        steps.push(Step {
            pc,
            sp,
            is_return: false,
            location,
            role,
        });
        Self {
            space,
            paths,
            steps,
            registers,
            site,
        }
    }

    pub fn is_in_code(&self) -> bool {
        self.site.is_some()
    }

    /// Goes as far as `memory` allows, and says whether that was to the outermost frame.
    pub fn run(&mut self, memory: &mut impl StackMemory) -> bool {
        let Some(mut site) = self.site.clone() else {
            return false;
        };
        let mut last = self.steps[self.steps.len() - 1];
        let [mut own, mut caller] = [&mut { self.registers }, &mut { self.registers }];
        let is_whole = loop {
            let tabled = site.rule.as_ref().filter(|_| site.function.is_some());
            if tabled.is_some_and(UnwindRule::is_outermost) {
                break true;
            }
            let is_found = tabled.is_some_and(|rule| rule.find_caller(own, caller, memory)) || {
                self.registers = *own;
                let found = match tabled {
                    Some(rule) => self.search(&site, rule, memory),
                    None => self.guess(&site, memory),
                };
                found.map(|it| *caller = it).is_some()
            };
            if !is_found || self.steps.len() >= MAX_FRAMES {
                // The ABI ends the chain of frame pointers with a zero.
                let is_last = |fp| fp == 0 || fp >= last.sp && memory.word(fp) == Some(0);
                break tabled.is_none() && own.fp().is_some_and(is_last);
            }
            let (pc, sp) = (caller.pc(), caller.sp());
            let is_return = !tabled.is_some_and(UnwindRule::is_interruption);
            if pc == 0 || is_return && sp < last.sp {
                break pc == 0 && tabled.is_some();
            }
            if (pc, is_return) != (last.pc, last.is_return) {
                let Some(next) = self.space.site(pc, is_return, self.paths) else {
                    break false;
                };
                site = next;
            }
            last = Step {
                pc,
                sp,
                is_return,
                location: site.location,
                role: site.role,
            };
            std::mem::swap(&mut own, &mut caller);
            self.steps.push(last);
        };
        (self.registers, self.site) = (*own, Some(site));
        is_whole
    }

    /// Whether `main` has been passed. What calls it may have no tables, and is of no interest.
    pub fn has_passed_main(&mut self) -> bool {
        self.main_step().is_some()
    }

    /// The index of the step in `main`, if that is among the last few.
    pub fn main_step(&mut self) -> Option<usize> {
        (0..self.steps.len()).rev().take(4).find(|index| {
            let step = self.steps[*index];
            let site = self.space.site(step.pc, step.is_return, self.paths);
            site.is_some_and(|site| site.module.code.is_in_main(site.address))
        })
    }

    /// For code without tables. A guess counts only if it leads to the end of a call.
    #[cold]
    fn guess(&self, site: &Site, memory: &mut impl StackMemory) -> Option<Registers> {
        let by_frame_pointer = UnwindRule::by_frame_pointer();
        site.rule
            .iter()
            .chain([&by_frame_pointer])
            .find_map(|rule| {
                let caller = rule.caller(&self.registers, memory)?;
                let is_above = caller.sp() > self.registers.sp();
                (is_above && self.space.call_before(caller.pc()).is_some()).then_some(caller)
            })
    }

    /// Finds a frame pointer that the kernel does not show, as for a blocked thread.
    #[cold]
    fn search(
        &self,
        site: &Site,
        rule: &UnwindRule,
        memory: &mut impl StackMemory,
    ) -> Option<Registers> {
        let function = site.function.filter(|_| self.registers.fp().is_none())?;
        let prologue = site.module.code.prologue_bytes(function, site.address);
        let lowest = self.registers.sp().checked_add(prologue)?;
        let mut by_pointer = None;
        for candidate in (lowest..lowest.checked_add(SEARCH_BYTES)?).step_by(8) {
            if memory.word(candidate).is_none() {
                break;
            }
            let Some(caller) = rule.caller(&self.registers.with_fp(candidate), memory) else {
                continue;
            };
            // Above the expected place lie local arrays, with return addresses left from before.
            // Any indirect call among those would pass, so a direct one goes first.
            match self.space.call_before(caller.pc()) {
                Some(_) if candidate == lowest => return Some(caller),
                Some(call) if call == (CallTarget::Direct(function), site.module.id) => {
                    return Some(caller);
                }
                Some((CallTarget::Indirect, _)) if candidate % 16 == 0 => {
                    by_pointer = by_pointer.or(Some(caller))
                }
                _ => {}
            }
        }
        by_pointer
    }
}

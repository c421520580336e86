//! Follows a native call stack outwards, frame by frame.
//!
//! Each caller is found by the binary's unwind tables where there are any. Elsewhere a rule is
//! guessed from the function's instructions or from the frame pointer, and counts only if it leads
//! to the end of a call. The unwinder is Kymo's own because it must start from a blocked thread, of
//! which the kernel shows only two registers, and must go on from a sample's copy of the stack into
//! live memory.

use std::rc::Rc;

use kymo_store::LocationId;
use kymo_symbols::{CallTarget, Registers, StackMemory, UnwindRule};

use crate::python::{ReturnSlot, Role};
use crate::stacks::address_space::{AddressSpace, CodeSite};
use crate::stacks::modules::ModuleKind;
use crate::stacks::paths::{Marker, Paths};

/// A deeper stack is truncated.
const MAX_FRAMES: usize = 16_384;
/// How far above its lowest possible place a frame pointer is looked for.
const SEARCH_BYTES: u64 = 128 << 10;

/// One native frame that a walk has found.
#[derive(Clone, Copy, PartialEq)]
pub struct Step {
    pub pc: u64,
    pub sp: u64,
    /// Whether `pc` is a return address. It is not in the innermost frame, or in one that a signal
    /// has interrupted.
    pub is_return: bool,
    /// How the frame is shown. `None` for a trampoline, which is left out of stacks.
    pub location: Option<LocationId>,
    pub role: Role,
}

impl Step {
    /// Where this frame's return address lies, unless the frame has made no call.
    pub fn return_slot(&self) -> Option<ReturnSlot> {
        self.is_return.then(|| ReturnSlot {
            address: self.sp.wrapping_sub(8),
            value: self.pc,
        })
    }
}

/// A walk up one stack. It can stop at the end of one kind of memory, and go on in another.
pub struct Walk<'a> {
    pub space: &'a mut AddressSpace,
    pub paths: &'a mut Paths,
    /// The frames so far, innermost first.
    pub steps: &'a mut Vec<Step>,
    /// The registers of the last frame, and the code that it is in.
    registers: Registers,
    site: Option<Rc<CodeSite>>,
}

impl<'a> Walk<'a> {
    /// Begins a walk at a thread's innermost frame.
    pub fn start(
        space: &'a mut AddressSpace,
        paths: &'a mut Paths,
        steps: &'a mut Vec<Step>,
        registers: Registers,
    ) -> Self {
        let (pc, sp) = (registers.pc(), registers.sp());
        let site = space.site(pc, false, paths);
        let (location, role) = match &site {
            Some(site) => (site.location, site.role),
            None => (Some(paths.marker(Marker::Unknown)), Role::Foreign),
        };
        steps.clear();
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

    /// Whether the last frame is in any mapped code.
    pub fn is_in_code(&self) -> bool {
        self.site.is_some()
    }

    /// Goes as far as `memory` allows, and says whether that was to the outermost frame.
    pub fn run(&mut self, memory: &mut impl StackMemory) -> bool {
        let Some(mut site) = self.site.clone() else {
            return false;
        };
        let mut last = self.steps[self.steps.len() - 1];
        // The two sets of registers change places at each frame, which is cheaper than copying them.
        let (mut first, mut second) = (self.registers, self.registers);
        let (mut own, mut caller) = (&mut first, &mut second);
        let is_whole = loop {
            let tabled = site.rule.as_ref().filter(|_| site.function.is_some());
            if tabled.is_some_and(UnwindRule::is_outermost) {
                break true;
            }
            let mut is_found = tabled.is_some_and(|rule| rule.find_caller(own, caller, memory));
            if !is_found {
                self.registers = *own;
                let found = match tabled {
                    Some(rule) => self.search(&site, rule, memory),
                    None => self
                        .leave_python_stub(&site, memory)
                        .or_else(|| self.guess(&site, memory)),
                };
                if let Some(registers) = found {
                    *caller = registers;
                    is_found = true;
                }
            }
            if !is_found || self.steps.len() >= MAX_FRAMES {
                // The ABI ends the chain of frame pointers with a zero.
                let is_last = |fp| fp == 0 || fp >= last.sp && memory.word(fp) == Some(0);
                break tabled.is_none() && own.fp().is_some_and(is_last);
            }
            let (pc, sp) = (caller.pc(), caller.sp());
            let is_return = !tabled.is_some_and(UnwindRule::is_interruption);
            // A caller's frame lies above its callee's, unless a signal handler has a stack of its own.
            if pc == 0 || is_return && sp < last.sp {
                break pc == 0 && tabled.is_some();
            }
            // In a recursion, the site stays the same.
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

    /// Whether the call that the frame `index` has made can have led straight to the frame inside it.
    pub fn may_have_called(&mut self, index: usize) -> bool {
        let Some(&[callee, caller]) = self.steps[..=index].last_chunk() else {
            return true;
        };
        match self.space.call_before(caller.pc) {
            Some((CallTarget::Direct(target), module)) => self
                .space
                .site(callee.pc, callee.is_return, self.paths)
                .is_some_and(|site| site.module.id == module && site.function == Some(target)),
            Some((CallTarget::Indirect, _)) => true,
            None => false,
        }
    }

    /// Finds the caller of a stub that `python -X perf` puts before each call of the evaluator, and
    /// makes that frame the interpreter's. Such a stub is generated code that holds at most one word
    /// on the stack: padding in 3.12, and the frame pointer in later versions.
    #[cold]
    fn leave_python_stub(
        &mut self,
        site: &CodeSite,
        memory: &mut impl StackMemory,
    ) -> Option<Registers> {
        let is_innermost = self.steps.len() == 1;
        let calls_evaluator =
            matches!(self.steps[..], [.., callee, _] if callee.role == Role::Evaluator);
        let is_generated = matches!(site.module.kind, ModuleKind::Jit(_));
        if !is_generated || self.space.python.is_none() || !(is_innermost || calls_evaluator) {
            return None;
        }
        let mut rules = Vec::new();
        if self.registers.fp() == Some(self.registers.sp()) {
            rules.push(UnwindRule::by_frame_pointer());
        } else if is_innermost {
            rules.push(UnwindRule::of_stub(0));
        }
        rules.push(UnwindRule::of_stub(1));
        for rule in rules {
            let Some(caller) = rule.caller(&self.registers, memory) else {
                continue;
            };
            let callers_site = self.space.site(caller.pc(), true, self.paths);
            let is_interpreter = callers_site
                .is_some_and(|site| matches!(site.role, Role::Interpreter | Role::Evaluator));
            if is_interpreter && self.space.call_before(caller.pc()).is_some() {
                self.steps.last_mut()?.role = Role::Interpreter;
                return Some(caller);
            }
        }
        None
    }

    /// Finds the caller of code without unwind tables. A guess counts only if it leads to the end
    /// of a call.
    #[cold]
    fn guess(&self, site: &CodeSite, memory: &mut impl StackMemory) -> Option<Registers> {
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

    /// Finds the caller of a function whose rule needs the frame pointer, when that is not known,
    /// as in a blocked thread. Each word of the stack is tried as the frame pointer, until one
    /// leads to a call of this function.
    #[cold]
    fn search(
        &self,
        site: &CodeSite,
        rule: &UnwindRule,
        memory: &mut impl StackMemory,
    ) -> Option<Registers> {
        let function = site.function.filter(|_| self.registers.fp().is_none())?;
        let prologue = site.module.code.prologue_bytes(function, site.address);
        let lowest = self.registers.sp().checked_add(prologue)?;
        let mut indirect_caller = None;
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
                    indirect_caller = indirect_caller.or(Some(caller))
                }
                _ => {}
            }
        }
        indirect_caller
    }
}

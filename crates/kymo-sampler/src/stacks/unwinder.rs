//! Turns a thread's registers and stack into a numbered stack of the run.
//!
//! A sample holds only the inner end of a deep stack. The outer frames change slowly, so they are
//! read from the thread a few milliseconds later, if it still holds the sample's last frames. They
//! may have changed all the same, so such a stack is marked.

use kymo_abi::python::{Activation, MAX_FRAMES};
use kymo_store::{LocationId, Stack};
use kymo_symbols::{Registers, StackMemory};

use crate::memory::{Live, StackCopy};
use crate::python::{self, Fit, NativeFrame, PythonLocations, Role, Snapshot, StandIns};
use crate::stacks::address_space::AddressSpace;
use crate::stacks::modules::ModuleKind;
use crate::stacks::paths::{Marker, Paths};
use crate::stacks::walk::{Step, Walk};

/// Frames that must agree where two parts of a stack are joined.
const OVERLAP: usize = 4;
/// How old an earlier stack may be, to stand in for memory that has changed or is gone.
const MAX_AGE_NS: u64 = 100_000_000;

const DRIVER_LIBRARIES: [&str; 2] = ["libcupti.", "libcuda."];

/// The last deep stack of a thread.
#[derive(Default)]
pub struct DeepStack {
    steps: Vec<Step>,
    /// When its outer frames were read.
    read_at: u64,
}

impl DeepStack {
    /// Completes `steps`, if their last frames are among these.
    fn complete(&self, steps: &mut Vec<Step>) -> bool {
        let overlap = &steps[steps
            .len()
            .saturating_sub(OVERLAP)
            .max(1)
            .min(steps.len() - 1)..];
        let found = self
            .steps
            .windows(overlap.len())
            .position(|window| window == overlap);
        if let Some(end) = found.map(|start| start + overlap.len()) {
            steps.extend(&self.steps[end..]);
        }
        found.is_some()
    }
}

/// A sample's registers and stack.
pub struct Taken<'a> {
    pub tid: u32,
    pub time: u64,
    pub registers: Registers,
    pub stack: &'a [u8],
    pub is_in_kernel: bool,
}

#[derive(Clone, Copy)]
pub struct Unwound {
    pub stack: Stack,
    pub is_whole: bool,
}

/// How far the native frames reach.
#[derive(Default)]
pub struct Reach {
    pub is_whole: bool,
    /// The indexes of the steps inside `main` that were read later than the sample.
    late_steps: std::ops::Range<usize>,
}

#[derive(Default)]
pub struct Unwinder {
    pub paths: Paths,
    pub live: Live,
    /// Innermost first, as are the frames, which say the same for merging.
    steps: Vec<Step>,
    frames: Vec<NativeFrame>,
}

impl Unwinder {
    /// Finds a sample's native frames.
    pub fn walk_sample(
        &mut self,
        space: &mut AddressSpace,
        taken: &Taken,
        deep: &mut DeepStack,
    ) -> Reach {
        let mut walk = Walk::start(space, &mut self.paths, &mut self.steps, taken.registers);
        if taken.is_in_kernel && !walk.is_in_code() {
            self.steps[0].location = Some(self.paths.marker(Marker::Kernel));
            return Reach {
                is_whole: true,
                ..Reach::default()
            };
        }
        finish(&mut walk, taken, &mut self.live, deep)
    }

    /// The stack of the sample that was walked last. `snapshot` has its Python frames, if those were read.
    pub fn intern_sample(
        &mut self,
        reach: &Reach,
        snapshot: Option<Snapshot>,
        stand_ins: &mut StandIns,
    ) -> Unwound {
        let python = self.python_of_sample(snapshot, stand_ins);
        self.intern(reach, python)
    }

    /// Whether the last stack had the evaluator on it.
    pub fn is_in_python(&self) -> bool {
        self.steps.iter().any(|step| step.role == Role::Evaluator)
    }

    fn python_of_sample(
        &mut self,
        snapshot: Option<Snapshot>,
        stand_ins: &mut StandIns,
    ) -> Option<PythonLocations> {
        if snapshot.is_none() && (!self.is_in_python() || self.live.is_refused) {
            return None;
        }
        self.describe_frames();
        let fitted = snapshot.map(|snapshot| (snapshot.fit(&self.frames), snapshot.stack));
        if let Some((Fit::Confirmed, stack)) = &fitted {
            let python = self.paths.python(stack);
            stand_ins.remember(&self.frames, &python);
            return Some(python);
        }
        let doubt = self.paths.marker(Marker::Unconfirmed);
        if let Some((Fit::OuterFrames, stack)) = &fitted {
            return Some(PythonLocations {
                doubt: Some(doubt),
                ..self.paths.python(stack)
            });
        }
        if let Some(stand_in) = stand_ins.find(&self.frames, doubt) {
            return Some(stand_in);
        }
        Some(match &fitted {
            Some((Fit::Late, stack)) => PythonLocations {
                doubt: Some(doubt),
                ..self.paths.python(stack)
            },
            _ => PythonLocations {
                evaluations: Vec::new(),
                is_whole: true,
                doubt: Some(doubt),
            },
        })
    }

    /// The stack of a launch, without the frames through which the driver has called the agent.
    pub fn launch(
        &mut self,
        space: &mut AddressSpace,
        taken: &Taken,
        (pid, frames): (u32, &[Activation]),
        deep: &mut DeepStack,
    ) -> Stack {
        let mut walk = Walk::start(space, &mut self.paths, &mut self.steps, taken.registers);
        let mut reach = finish(&mut walk, taken, &mut self.live, deep);
        let is_between = |step: &&Step| {
            space
                .site(step.pc, step.is_return, &mut self.paths)
                .is_some_and(|site| {
                    let name = kymo_store::file_name(&site.module.name);
                    site.module.kind == ModuleKind::Agent
                        || DRIVER_LIBRARIES
                            .iter()
                            .any(|library| name.starts_with(library))
                })
        };
        let between = self.steps.iter().take_while(is_between).count();
        self.steps.drain(..between);
        let late = reach.late_steps;
        reach.late_steps = late.start.saturating_sub(between)..late.end.saturating_sub(between);
        let process = space
            .python
            .as_ref()
            .filter(|_| !frames.is_empty() && self.is_in_python());
        let stack =
            process.map(|process| process.resolve(pid, frames, frames.len() + 1 < MAX_FRAMES));
        let python = stack.map(|stack| self.paths.python(&stack));
        self.intern(&reach, python).stack
    }

    /// The stack of a thread that is not running.
    pub fn blocked(&mut self, space: &mut AddressSpace, tid: u32, registers: Registers) -> Unwound {
        let mut walk = Walk::start(space, &mut self.paths, &mut self.steps, registers);
        let is_whole = walk.run(self.live.of(tid)) || walk.has_passed_main();
        let stack = space
            .python
            .as_ref()
            .filter(|_| self.is_in_python())
            .and_then(|process| {
                let mut heap = process.heap(tid);
                let known = process.known_chain(&mut heap);
                let chain = known.or_else(|| process.find_chain(&mut heap, registers.sp()))?;
                Some(process.resolve(tid, &chain.frames, chain.is_whole))
            });
        let python = stack
            .filter(|stack| stack.is_valid())
            .map(|stack| self.paths.python(&stack));
        self.intern(
            &Reach {
                is_whole,
                ..Reach::default()
            },
            python,
        )
    }

    fn describe_frames(&mut self) {
        self.frames.clear();
        self.frames
            .extend(self.steps.iter().map(|step| NativeFrame {
                role: step.role,
                location: step.location,
                return_slot: step.is_return.then(|| (step.sp.wrapping_sub(8), step.pc)),
            }));
    }

    fn intern(&mut self, reach: &Reach, python: Option<PythonLocations>) -> Unwound {
        let agent = self.paths.marker(Marker::Agent);
        if let Some(python) = python {
            self.describe_frames();
            let (mut merged, is_whole) = python::merge(&self.frames, reach.is_whole, &python);
            let innermost = self.steps.iter().find_map(|step| step.location);
            merged.extend(innermost.filter(|location| *location == agent));
            if let Some(leaf) = merged.pop() {
                let root = self.root(is_whole, self.has_late_frames_in_python(reach));
                return Unwound {
                    stack: self.paths.stack(root.into_iter().chain(merged), leaf),
                    is_whole,
                };
            }
        }
        let root = self.root(reach.is_whole, !reach.late_steps.is_empty());
        let mut shown = self.steps.iter().filter_map(|step| step.location);
        let leaf = shown.next().unwrap_or(agent);
        let callers = shown.rev().filter(|location| *location != agent);
        Unwound {
            stack: self.paths.stack(root.into_iter().chain(callers), leaf),
            is_whole: reach.is_whole,
        }
    }

    /// Python's own frames are those of the sample, so only native ones among them are in doubt.
    fn has_late_frames_in_python(&self, reach: &Reach) -> bool {
        let late = self.steps.get(reach.late_steps.clone()).unwrap_or_default();
        let mut inside = late
            .iter()
            .rev()
            .skip_while(|step| step.role != Role::Evaluator);
        inside.any(|step| step.role == Role::Foreign)
    }

    fn root(&mut self, is_whole: bool, has_late_frames: bool) -> Option<LocationId> {
        match (is_whole, has_late_frames) {
            (false, _) => Some(self.paths.marker(Marker::Truncated)),
            (true, true) => Some(self.paths.marker(Marker::CompletedLater)),
            (true, false) => None,
        }
    }
}

fn finish(walk: &mut Walk, taken: &Taken, live: &mut Live, deep: &mut DeepStack) -> Reach {
    let mut copy = StackCopy {
        start: taken.registers.sp(),
        bytes: taken.stack,
        fell_short: false,
    };
    if walk.run(&mut copy) {
        return Reach {
            is_whole: true,
            ..Reach::default()
        };
    }
    let sampled = walk.steps.len();
    if copy.fell_short {
        live.of(taken.tid)
            .fill_hole(copy.start + taken.stack.len() as u64);
        if complete(walk, live, taken.time, deep) {
            // `main` and its callers never change.
            let late_steps = sampled..walk.main_step().unwrap_or(walk.steps.len());
            return Reach {
                is_whole: true,
                late_steps,
            };
        }
    }
    Reach {
        is_whole: walk.has_passed_main(),
        ..Reach::default()
    }
}

fn complete(walk: &mut Walk, live: &mut Live, time: u64, deep: &mut DeepStack) -> bool {
    // Memory that was read after the sample is closer to it in time than a new read would be.
    if deep.read_at >= time && deep.complete(walk.steps) {
        return true;
    }
    let sampled = walk.steps.len();
    let mut returns = walk.steps[sampled.saturating_sub(OVERLAP)..]
        .iter()
        .filter(|step| step.is_return);
    let is_intact = returns.all(|step| live.word(step.sp.wrapping_sub(8)) == Some(step.pc));
    if is_intact && (walk.run(live) || walk.has_passed_main()) {
        deep.steps.clone_from(walk.steps);
        deep.read_at = kymo_linux::clock::now();
        return true;
    }
    walk.steps.truncate(sampled);
    deep.read_at + MAX_AGE_NS >= time && deep.complete(walk.steps)
}

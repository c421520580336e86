//! Turns a thread's registers and stack into a numbered stack of the run.
//!
//! A sample holds only the inner end of a deep stack. The outer frames change slowly, so they are
//! read from the thread a few milliseconds later, if it still holds the sample's last frames.

use kymo_abi::python::Activation;
use kymo_store::Stack;
use kymo_symbols::{Memory, Registers};

use super::memory::{Live, Snapshot};
use super::modules::ModuleKind;
use super::paths::{Marker, Paths};
use super::python::{self, Evaluations, Readings, Role};
use super::space::AddressSpace;
use super::walk::{Step, Walk};

/// Frames that must agree where two parts of a stack are joined.
const OVERLAP: usize = 4;
/// How old an earlier stack may be, to stand in for memory that has changed or is gone.
const MAX_AGE_NS: u64 = 100_000_000;

const DRIVER_LIBRARIES: [&str; 2] = ["libcupti.", "libcuda."];

/// The last deep stack of a thread, and its last Python frames.
#[derive(Default)]
pub struct Earlier {
    steps: Vec<Step>,
    /// When its outer frames were read.
    read_at: u64,
    python: Readings,
}

impl Earlier {
    /// Completes `steps`, if their last frames are among these.
    fn complete(&self, steps: &mut Vec<Step>) -> bool {
        let overlap = &steps[steps.len().saturating_sub(OVERLAP).max(1).min(steps.len() - 1)..];
        let found = self.steps.windows(overlap.len()).position(|it| it == overlap);
        found
            .map(|start| start + overlap.len())
            .inspect(|end| steps.extend(&self.steps[*end..]))
            .is_some()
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

#[derive(Default)]
pub struct Unwinder {
    pub paths: Paths,
    pub live: Live,
    steps: Vec<Step>,
}

impl Unwinder {
    /// Also says whether the stack is whole.
    pub fn sample(
        &mut self,
        space: &mut AddressSpace,
        taken: &Taken,
        earlier: &mut Earlier,
    ) -> (Stack, bool) {
        let mut walk = Walk::start(space, &mut self.paths, &mut self.steps, taken.registers);
        if taken.is_in_kernel && !walk.is_in_code() {
            return (Stack { callers: None, leaf: self.paths.marker(Marker::Kernel) }, true);
        }
        let is_whole = finish(&mut walk, taken, &mut self.live, earlier);
        let (moment, readings) = ((taken.tid, taken.time), &mut earlier.python);
        let python = space.python.as_mut().and_then(|it| {
            readings.for_sample((it, &mut self.paths), moment, &self.steps, is_whole)
        });
        let stack = self.intern(is_whole, python);
        self.live.is_refused |= readings.is_refused;
        (stack, is_whole)
    }

    /// The stack of a launch, without the frames through which the driver has called the agent.
    pub fn launch(
        &mut self,
        space: &mut AddressSpace,
        taken: &Taken,
        (pid, frames): (u32, &[Activation]),
        earlier: &mut Earlier,
    ) -> Stack {
        let mut walk = Walk::start(space, &mut self.paths, &mut self.steps, taken.registers);
        let is_whole = finish(&mut walk, taken, &mut self.live, earlier);
        let is_between = |step: &&Step| {
            space.site(step.pc, step.is_return, &mut self.paths).is_some_and(|site| {
                let name = kymo_store::file_name(&site.module.name);
                site.module.kind == ModuleKind::Agent
                    || DRIVER_LIBRARIES.iter().any(|it| name.starts_with(it))
            })
        };
        let between = self.steps.iter().take_while(is_between).count();
        self.steps.drain(..between);
        let has_python =
            !frames.is_empty() && self.steps.iter().any(|it| it.role == Role::Evaluator);
        let python = space
            .python
            .as_mut()
            .filter(|_| has_python)
            .map(|it| it.locate_sent(pid, frames, &mut self.paths));
        self.intern(is_whole, python.as_ref().map(|it| (it, true)))
    }

    /// The stack of a thread that is not running, and whether it is whole.
    pub fn blocked(
        &mut self,
        space: &mut AddressSpace,
        tid: u32,
        registers: Registers,
        earlier: &mut Earlier,
    ) -> (Stack, bool) {
        let mut walk = Walk::start(space, &mut self.paths, &mut self.steps, registers);
        let is_whole = walk.run(self.live.of(tid)) || walk.has_passed_main();
        let python = space.python.as_mut().and_then(|it| {
            earlier.python.for_wait((it, &mut self.paths), tid, &self.steps, is_whole)
        });
        (
            self.intern(is_whole, python.as_ref().map(|(it, is_confirmed)| (it, *is_confirmed))),
            is_whole,
        )
    }

    /// `python` has frames for its evaluators, and says whether they are confirmed.
    fn intern(&mut self, is_whole: bool, python: Option<(&Evaluations, bool)>) -> Stack {
        let agent = self.paths.marker(Marker::Agent);
        let root = (!is_whole).then(|| self.paths.marker(Marker::Truncated));
        if let Some((evaluations, is_confirmed)) = python {
            let doubt = (!is_confirmed).then(|| self.paths.marker(Marker::Unconfirmed));
            let mut merged = python::merge(&self.steps, is_whole, evaluations, doubt);
            merged.extend(self.steps.iter().find_map(|it| it.location).filter(|it| *it == agent));
            if let Some(leaf) = merged.pop() {
                return self.paths.stack(root.into_iter().chain(merged), leaf);
            }
        }
        let mut shown = self.steps.iter().filter_map(|step| step.location);
        let leaf = shown.next().unwrap_or(agent);
        self.paths.stack(root.into_iter().chain(shown.rev().filter(|it| *it != agent)), leaf)
    }
}

/// Says whether the stack is whole.
fn finish(walk: &mut Walk, taken: &Taken, live: &mut Live, earlier: &mut Earlier) -> bool {
    let mut snapshot =
        Snapshot { start: taken.registers.sp(), bytes: taken.stack, fell_short: false };
    if walk.run(&mut snapshot) {
        return true;
    } else if snapshot.fell_short {
        live.of(taken.tid).fill_hole(snapshot.start + taken.stack.len() as u64);
    }
    snapshot.fell_short && complete(walk, live, taken.time, earlier) || walk.has_passed_main()
}

fn complete(walk: &mut Walk, live: &mut Live, time: u64, earlier: &mut Earlier) -> bool {
    // Memory that was read after the sample is closer to it in time than a new read would be.
    if earlier.read_at >= time && earlier.complete(walk.steps) {
        return true;
    }
    let sampled = walk.steps.len();
    let returns =
        walk.steps[sampled.saturating_sub(OVERLAP)..].iter().filter(|step| step.is_return);
    let is_intact =
        returns.into_iter().all(|step| live.word(step.sp.wrapping_sub(8)) == Some(step.pc));
    if is_intact && (walk.run(live) || walk.has_passed_main()) {
        earlier.steps.clone_from(walk.steps);
        earlier.read_at = crate::clock::now();
        return true;
    }
    walk.steps.truncate(sampled);
    earlier.read_at + MAX_AGE_NS >= time && earlier.complete(walk.steps)
}

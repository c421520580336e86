//! Turns a thread's registers and stack memory into a stack of the recording.
//!
//! That takes two steps. *Walking* finds the native frames. *Interning* puts Python's frames in the
//! place of its interpreter's, marks what is missing or in doubt, and numbers the result. Stacks come
//! from samples, from threads that are blocked, and from launches of GPU work.

use std::ops::Range;

use kymo_abi::python::{Activation, MAX_FRAMES};
use kymo_linux::proc::Task;
use kymo_store::{LocationId, Stack};
use kymo_symbols::Registers;

use crate::blocked::Blocked;
use crate::memory::{LiveMemory, StackCopy};
use crate::python::{
    self, FallbackFrames, Fit, NativeFrame, PythonLocations, ReturnSlot, Role, Snapshot,
};
use crate::stacks::address_space::AddressSpace;
use crate::stacks::deep_stack::DeepStack;
use crate::stacks::modules::ModuleKind;
use crate::stacks::paths::{Marker, Paths};
use crate::stacks::walk::{Step, Walk};

/// The libraries through which a GPU launch calls back into Kymo.
const DRIVER_LIBRARIES: [&str; 2] = ["libcupti.", "libcuda."];

/// A thread's registers, and the inner end of its stack, at one moment.
pub struct ThreadSnapshot<'a> {
    pub task: Task,
    pub time: u64,
    pub registers: Registers,
    /// The memory from the stack pointer up.
    pub stack: &'a [u8],
    pub is_in_kernel: bool,
}

/// A numbered stack.
#[derive(Clone, Copy)]
pub struct Unwound {
    pub stack: Stack,
    /// Whether the stack reaches the thread's first function.
    pub is_whole: bool,
}

/// How far a walk has got.
pub struct Reach {
    /// Whether it has found the thread's first function.
    pub is_whole: bool,
    /// The indexes of the frames inside `main` that were read later than the sample.
    late_steps: Range<usize>,
}

impl Reach {
    fn without_late_steps(is_whole: bool) -> Self {
        Self {
            is_whole,
            late_steps: 0..0,
        }
    }
}

/// Unwinds one stack after another, and keeps its buffers between them.
#[derive(Default)]
pub struct Unwinder {
    pub paths: Paths,
    pub live: LiveMemory,
    /// The native frames of the stack that was walked last, innermost first.
    steps: Vec<Step>,
    /// The same frames, in the form that merging with Python's needs.
    frames: Vec<NativeFrame>,
}

impl Unwinder {
    /// Finds the native frames of a sample. [`Self::intern_sample`] then makes its stack.
    pub fn walk_sample(
        &mut self,
        space: &mut AddressSpace,
        snapshot: &ThreadSnapshot,
        deep: &mut DeepStack,
    ) -> Reach {
        let mut walk = Walk::start(space, &mut self.paths, &mut self.steps, snapshot.registers);
        // During `exec`, the registers point into a program that is gone.
        if snapshot.is_in_kernel && !walk.is_in_code() {
            self.steps[0].location = Some(self.paths.marker(Marker::Kernel));
            return Reach::without_late_steps(true);
        }
        walk_snapshot(&mut walk, snapshot, &mut self.live, deep)
    }

    /// Makes the stack of the sample that was walked last. `snapshot` has its Python frames, if those
    /// were read.
    pub fn intern_sample(
        &mut self,
        reach: &Reach,
        snapshot: Option<Snapshot>,
        fallbacks: &mut FallbackFrames,
    ) -> Unwound {
        let python = self.python_of_sample(snapshot, fallbacks);
        self.intern(reach, python)
    }

    /// Whether the stack that was walked last has Python's evaluator on it.
    pub fn is_in_python(&self) -> bool {
        self.steps.iter().any(|step| step.role == Role::Evaluator)
    }

    /// The return addresses of the stack that was walked last, with their places.
    pub fn return_slots(&self) -> impl Iterator<Item = ReturnSlot> {
        self.steps.iter().filter_map(Step::return_slot)
    }

    /// Chooses the best Python frames that there are for a sample. All but its own, confirmed ones get
    /// the marker `[unconfirmed]`.
    fn python_of_sample(
        &mut self,
        snapshot: Option<Snapshot>,
        fallbacks: &mut FallbackFrames,
    ) -> Option<PythonLocations> {
        if snapshot.is_none() && (!self.is_in_python() || self.live.is_refused) {
            return None;
        }
        self.describe_frames();
        let fitted = snapshot.map(|snapshot| (snapshot.fit(&self.frames), snapshot.stack));
        let mut python = match (&fitted, fallbacks.find(&self.frames)) {
            (Some((Fit::Confirmed, stack)), _) => {
                let python = self.paths.python(stack);
                fallbacks.remember(&self.frames, &python);
                return Some(python);
            }
            (Some((Fit::OuterFrames, stack)), _) | (Some((Fit::Late, stack)), None) => {
                self.paths.python(stack)
            }
            (_, Some(fallback)) => fallback.clone(),
            (_, None) => PythonLocations {
                evaluations: Vec::new(),
                is_whole: true,
                doubt: None,
            },
        };
        python.doubt = Some(self.paths.marker(Marker::Unconfirmed));
        Some(python)
    }

    /// The stack of a GPU launch, without the frames through which the driver has called Kymo.
    pub fn launch(
        &mut self,
        space: &mut AddressSpace,
        snapshot: &ThreadSnapshot,
        python_frames: &[Activation],
        deep: &mut DeepStack,
    ) -> Stack {
        let mut walk = Walk::start(space, &mut self.paths, &mut self.steps, snapshot.registers);
        let mut reach = walk_snapshot(&mut walk, snapshot, &mut self.live, deep);
        let dropped = self.count_callback_frames(space);
        self.steps.drain(..dropped);
        let late = reach.late_steps;
        reach.late_steps = late.start.saturating_sub(dropped)..late.end.saturating_sub(dropped);

        let mut python = None;
        if let Some(process) = &space.python
            && !python_frames.is_empty()
            && self.is_in_python()
        {
            let is_whole = python_frames.len() + 1 < MAX_FRAMES;
            let stack = process.resolve(snapshot.task.pid, python_frames, is_whole);
            python = Some(self.paths.python(&stack));
        }
        self.intern(&reach, python).stack
    }

    /// The number of innermost frames that are Kymo's or the GPU driver's.
    fn count_callback_frames(&mut self, space: &mut AddressSpace) -> usize {
        let is_callback = |step: &&Step| {
            let Some(site) = space.site(step.pc, step.is_return, &mut self.paths) else {
                return false;
            };
            let name = kymo_store::file_name(&site.module.name);
            site.module.kind == ModuleKind::Agent
                || DRIVER_LIBRARIES
                    .iter()
                    .any(|library| name.starts_with(library))
        };
        self.steps.iter().take_while(is_callback).count()
    }

    /// The stack of a thread that is blocked, read from its memory.
    pub fn blocked(&mut self, space: &mut AddressSpace, tid: u32, wait: Blocked) -> Unwound {
        let Blocked { registers, futex } = wait;
        let mut walk = Walk::start(space, &mut self.paths, &mut self.steps, registers);
        let is_whole = walk.run(self.live.of(tid)) || walk.has_passed_main();
        let mut python = None;
        if let Some(process) = &space.python
            && self.is_in_python()
            && let Some(stack) = process.read_stack(tid, registers.sp())
        {
            python = Some(self.paths.python(&stack));
        }
        if let (Some(process), Some(futex)) = (&space.python, futex)
            && process.is_gil(futex)
        {
            self.mark_wait_for_gil(space);
        }
        self.intern(&Reach::without_late_steps(is_whole), python)
    }

    /// Puts `[waiting for the GIL]` in the place of the C library's frames, in which the thread waits.
    fn mark_wait_for_gil(&mut self, space: &mut AddressSpace) {
        let is_outside_interpreter = |step: &&Step| {
            let site = space.site(step.pc, step.is_return, &mut self.paths);
            site.is_some_and(|site| site.module.interpreter().is_none())
        };
        let count = self.steps.iter().take_while(is_outside_interpreter).count();
        let marker = Step {
            location: Some(self.paths.marker(Marker::WaitingForGil)),
            role: Role::Foreign,
            ..self.steps[0]
        };
        self.steps.splice(..count, [marker]);
    }

    fn describe_frames(&mut self) {
        self.frames.clear();
        self.frames
            .extend(self.steps.iter().map(|step| NativeFrame {
                role: step.role,
                location: step.location,
                return_slot: step.return_slot(),
            }));
    }

    /// Numbers the stack that was walked last. Kymo's own frames are left out, unless the thread is in
    /// one: then `[kymo]` is the leaf.
    fn intern(&mut self, reach: &Reach, python: Option<PythonLocations>) -> Unwound {
        let agent = self.paths.marker(Marker::Agent);
        if let Some(python) = python {
            self.describe_frames();
            let (mut merged, is_whole) = python::merge(&self.frames, reach.is_whole, &python);
            if self.steps.iter().find_map(|step| step.location) == Some(agent) {
                merged.push(agent);
            }
            if let Some(leaf) = merged.pop() {
                let root = self.root_marker(is_whole, self.has_late_frames_in_python(reach));
                let stack = self.paths.stack(root.into_iter().chain(merged), leaf);
                return Unwound { stack, is_whole };
            }
        }
        let root = self.root_marker(reach.is_whole, !reach.late_steps.is_empty());
        let mut shown = self.steps.iter().filter_map(|step| step.location);
        let leaf = shown.next().unwrap_or(agent);
        let callers = shown.rev().filter(|location| *location != agent);
        let stack = self.paths.stack(root.into_iter().chain(callers), leaf);
        Unwound {
            stack,
            is_whole: reach.is_whole,
        }
    }

    /// Whether native frames that Python has called were read late. Python's own frames are always
    /// those of the sample, so they are not in doubt.
    fn has_late_frames_in_python(&self, reach: &Reach) -> bool {
        let late = self.steps.get(reach.late_steps.clone()).unwrap_or_default();
        let mut inside = late
            .iter()
            .rev()
            .skip_while(|step| step.role != Role::Evaluator);
        inside.any(|step| step.role == Role::Foreign)
    }

    /// The marker that goes above a stack whose outer frames are missing or uncertain.
    fn root_marker(&mut self, is_whole: bool, has_late_frames: bool) -> Option<LocationId> {
        match (is_whole, has_late_frames) {
            (false, _) => Some(self.paths.marker(Marker::Truncated)),
            (true, true) => Some(self.paths.marker(Marker::CompletedLater)),
            (true, false) => None,
        }
    }
}

/// Walks through the snapshot's copy of the stack, and then through live memory if the copy ends early.
fn walk_snapshot(
    walk: &mut Walk,
    snapshot: &ThreadSnapshot,
    live: &mut LiveMemory,
    deep: &mut DeepStack,
) -> Reach {
    let mut copy = StackCopy {
        start: snapshot.registers.sp(),
        bytes: snapshot.stack,
        fell_short: false,
    };
    if walk.run(&mut copy) {
        return Reach::without_late_steps(true);
    }
    let sampled = walk.steps.len();
    if copy.fell_short {
        live.of(snapshot.task.tid)
            .fill_hole(copy.start + copy.bytes.len() as u64);
        if deep.complete(walk, live, snapshot.time) {
            // `main` and its callers never change.
            let late_steps = sampled..walk.main_step().unwrap_or(walk.steps.len());
            return Reach {
                is_whole: true,
                late_steps,
            };
        }
    }
    Reach::without_late_steps(walk.has_passed_main())
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use kymo_linux::proc::Mapped;

    use super::*;
    use crate::events::SamplerEvent;
    use crate::stacks::modules::Modules;

    /// No process has this id, so live memory cannot complete a stack.
    const GONE: u32 = u32::MAX / 2;
    const CODE: Range<u64> = 0x1000..0x2000;
    const STACK: u64 = 0x7008;

    /// Unwinds a sample in generated code, which has only frame pointers to go by. Returns the frames,
    /// outermost first, as addresses or markers.
    fn unwind(pc: u64, words: &[u64], is_in_kernel: bool) -> Vec<String> {
        let mut space = AddressSpace::default();
        let anonymous = Mapped {
            addresses: CODE,
            offset: 0,
            inode: 0,
            is_code: true,
            path: Path::new("//anon"),
        };
        space.map(GONE, &anonymous, &mut Modules::new(None, true));
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let snapshot = ThreadSnapshot {
            task: Task::main(GONE),
            time: u64::MAX,
            registers: Registers::at(pc, STACK).with_fp(STACK),
            stack: &bytes,
            is_in_kernel,
        };
        let mut unwinder = Unwinder::default();
        let reach = unwinder.walk_sample(&mut space, &snapshot, &mut DeepStack::default());
        let unwound = unwinder.intern_sample(&reach, None, &mut FallbackFrames::default());

        let (mut names, mut paths) = (Vec::new(), Vec::new());
        for event in unwinder.paths.events {
            match event {
                SamplerEvent::Location(module, 0) => names.push(module.to_string()),
                SamplerEvent::Location(_, address) => names.push(format!("{address:#x}")),
                SamplerEvent::Path(path) => paths.push(path),
                _ => {}
            }
        }
        let callers_of = |stack: &Stack| stack.callers.map(|path| paths[path.index()]);
        let stacks: Vec<Stack> = std::iter::successors(Some(unwound.stack), callers_of).collect();
        stacks
            .iter()
            .rev()
            .map(|stack| names[stack.leaf.index()].clone())
            .collect()
    }

    #[test]
    fn frame_pointers_are_followed_to_the_zero_that_ends_them() {
        // Each frame has its caller's frame pointer, and then its return address.
        let words = [STACK + 16, 0x1201, 0, 0x1301];
        assert_eq!(
            unwind(0x1100, &words, false),
            ["0x1300", "0x1200", "0x1100"]
        );
    }

    #[test]
    fn a_stack_that_outruns_its_copy_is_marked_as_truncated() {
        let words = [STACK + 4096, 0x1201];
        assert_eq!(
            unwind(0x1100, &words, false),
            ["[truncated]", "0x1200", "0x1100"]
        );
    }

    #[test]
    fn a_return_address_outside_all_code_is_not_made_a_frame() {
        let words = [STACK + 16, 0xdead_0000, STACK + 32, 0x1301];
        assert_eq!(unwind(0x1100, &words, false), ["[truncated]", "0x1100"]);
    }

    #[test]
    fn a_loop_of_frame_pointers_ends() {
        let words = [STACK, 0x1201];
        assert_eq!(
            unwind(0x1100, &words, false),
            ["[truncated]", "0x1200", "0x1100"]
        );
    }

    #[test]
    fn a_sample_outside_all_code_is_the_kernels_or_unknown() {
        assert_eq!(unwind(0x9000, &[], true), ["[kernel]"]);
        assert_eq!(unwind(0x9000, &[], false), ["[truncated]", "[unknown]"]);
    }
}

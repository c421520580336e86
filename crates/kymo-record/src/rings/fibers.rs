//! Keeps the open calls of *fibers*: stacks that a program makes with `makecontext`, and switches
//! between by itself. A fiber can stop on one thread and go on on another, so a process has one list.

use std::collections::BTreeMap;
use std::ops::Range;

use kymo_store::NameId;

/// An open region (a timed interval, such as a call) on a stack that is not running.
#[derive(Clone, Copy)]
pub struct SuspendedFrame {
    /// The region's position on its stack, which for a call is the stack pointer at its entry.
    pub place: u64,
    pub name: NameId,
}

struct Fiber {
    /// The address above the fiber's stack.
    end: u64,
    /// The fiber's open regions while it does not run, the innermost first.
    frames: Vec<SuspendedFrame>,
}

/// The fibers of one process.
#[derive(Default)]
pub struct Fibers {
    /// The fibers by the lowest address of their stacks, which never overlap.
    by_start: BTreeMap<u64, Fiber>,
}

impl Fibers {
    /// Adds a fiber that runs on `stack`. Fibers that used any of this memory before are gone.
    pub fn declare(&mut self, stack: Range<u64>) {
        while let Some((&start, fiber)) = self.by_start.range(..stack.end).next_back()
            && fiber.end > stack.start
        {
            self.by_start.remove(&start);
        }
        self.by_start.insert(
            stack.start,
            Fiber {
                end: stack.end,
                frames: Vec::new(),
            },
        );
    }

    /// The stack of the fiber that `pointer` lies in, if any.
    pub fn stack_holding(&self, pointer: u64) -> Option<Range<u64>> {
        let (start, fiber) = self.by_start.range(..=pointer).next_back()?;
        (pointer < fiber.end).then_some(*start..fiber.end)
    }

    /// The suspended regions of the fiber whose stack begins at `start`.
    pub fn frames_mut(&mut self, start: u64) -> Option<&mut Vec<SuspendedFrame>> {
        Some(&mut self.by_start.get_mut(&start)?.frames)
    }

    /// The names of all suspended regions.
    pub fn open_names(&self) -> impl Iterator<Item = NameId> {
        self.by_start
            .values()
            .flat_map(|fiber| &fiber.frames)
            .map(|frame| frame.name)
    }

    /// Forgets the suspended regions of these names, whose exits will not be recorded.
    pub fn give_up(&mut self, names: &[NameId]) {
        for fiber in self.by_start.values_mut() {
            fiber.frames.retain(|frame| !names.contains(&frame.name));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_stack_replaces_those_that_it_overlaps_and_no_neighbour() {
        let mut fibers = Fibers::default();
        for stack in [100..200, 200..300, 300..400, 400..500, 250..400] {
            fibers.declare(stack);
        }
        let found = [199, 200, 399, 400, 500].map(|pointer| fibers.stack_holding(pointer));
        assert_eq!(
            found,
            [Some(100..200), None, Some(250..400), Some(400..500), None]
        );
    }
}

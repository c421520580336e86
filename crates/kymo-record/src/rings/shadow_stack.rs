//! [`ShadowStack`] rebuilds a thread's nested *regions* (timed intervals) from its entries and exits.
//!
//! Each open region has a *place*, and places descend from the outermost region to the innermost. The
//! place of a call is the stack pointer at its entry. So an exit belongs to the call with its own
//! pointer, and any record from higher up shows that a call was left, by an exception or `longjmp`.
//!
//! Two kinds of region have no stack frame:
//!
//! - The *root* spans the life of a process's main thread, and lies above everything.
//! - A *floating* region is pushed and popped by name, and may outlast the call that began it. Its place
//!   is just below the call that it is in. Calls have even places, so an odd one marks it.
//!
//! Stored regions must nest. Where they would not, a region is cut, and goes on in a new *slice*.

use std::ops::Range;

use kymo_abi::record::LOOP_OFFSET;
use kymo_store::{Ending, NameId, Nanos, RegionStream};

use super::fibers::{Fibers, SuspendedFrame};

/// The place of the root region, which no record ends.
const ROOT: u64 = u64::MAX;
/// How far a floating region stands below the frame that it is in.
const FLOATING: u64 = 1;
/// The extent of a thread's own stack, which is not known.
const OWN_STACK: Range<u64> = 0..u64::MAX;

fn is_floating(place: u64) -> bool {
    place % 2 == FLOATING && place != ROOT
}

/// Whether a region begins, or goes on after it was cut.
#[derive(Clone, Copy, PartialEq)]
pub enum Slice {
    First,
    Later,
}

/// The open regions of one thread.
pub struct ShadowStack {
    /// Encodes the regions, and holds the open ones with their places.
    pub regions: RegionStream,
    /// The addresses of the running fiber's stack, or [`OWN_STACK`].
    running_stack: Range<u64>,
    /// The regions of the thread's own stack while a fiber runs, the innermost first.
    own_frames: Vec<SuspendedFrame>,
    /// The addresses on which the thread's signal handlers run, if it has set any.
    pub signal_stack: Range<u64>,
    /// Whether calls are open whose entries this thread did not record, as after a `fork`.
    pub has_unseen_frames: bool,
    /// How many exits had no entry.
    pub unmatched_exits: u64,
    /// Whether the program has switched the tracing of this thread's functions off.
    pub is_muted: bool,
}

impl ShadowStack {
    /// A stack with nothing open, which writes to `regions`.
    pub fn new(regions: RegionStream) -> Self {
        Self {
            regions,
            running_stack: OWN_STACK,
            own_frames: Vec::new(),
            signal_stack: 0..0,
            has_unseen_frames: false,
            unmatched_exits: 0,
            is_muted: false,
        }
    }

    /// Opens the root region.
    pub fn enter_root(&mut self, time: u64, name: NameId) {
        self.enter(ROOT, time, Some(name));
    }

    /// The place of a stack pointer, or `None` if it lies outside the running fiber. The signal stack
    /// counts as lowest, wherever it really is.
    pub fn place_of(&self, pointer: u64) -> Option<u64> {
        if self.signal_stack.contains(&pointer) {
            // A multiple of 16 is subtracted, as the low bits tell calls, loops and floating regions apart.
            return Some(pointer - self.signal_stack.start / 16 * 16);
        }
        self.running_stack.contains(&pointer).then_some(pointer)
    }

    /// The stack pointers around the innermost region that are their own place.
    pub fn plain_pointers(&self) -> Range<u64> {
        let (running, signal) = (&self.running_stack, &self.signal_stack);
        match self.regions.place() {
            Some(top) if top < signal.start => running.start..running.end.min(signal.start),
            _ => running.start.max(signal.end)..running.end,
        }
    }

    /// Takes the entry of a call. One without a name is not recorded, but shows that calls have ended.
    #[inline(always)]
    pub fn enter(&mut self, place: u64, time: u64, name: Option<NameId>) {
        self.unwind_to(place.saturating_add(1), time);
        if let Some(name) = name {
            self.regions.enter(Nanos(time), name, true, place);
        }
    }

    /// Takes the exit of the call at `place`.
    #[inline(always)]
    pub fn exit(&mut self, place: u64, time: u64) {
        if self.regions.place() == Some(place) {
            self.regions.exit(Nanos(time), Ending::Returned);
        } else {
            self.exit_other_than_innermost(place, time);
        }
    }

    fn exit_other_than_innermost(&mut self, place: u64, time: u64) {
        let floating = self.end_below(place, time);
        if self.regions.place() == Some(place) {
            self.regions.exit(Nanos(time), Ending::Returned);
        } else if !self.may_be_in_unseen_frame() {
            // The code after a loop is also reached when the loop is skipped.
            let is_loop_exit = place % 8 == LOOP_OFFSET;
            self.unmatched_exits += u64::from(!is_loop_exit);
        }
        self.float_again(floating, time);
    }

    fn may_be_in_unseen_frame(&self) -> bool {
        self.has_unseen_frames && !self.regions.open_places().any(|(place, _)| place % 2 == 0)
    }

    /// Ends the calls below `place`, which have been left without an exit.
    #[inline]
    pub fn unwind_to(&mut self, place: u64, time: u64) {
        // A floating region stays while the frame that it is in does, so an odd place is rounded up.
        let innermost_frame = self.regions.place().map(|top| top.saturating_add(top % 2));
        if innermost_frame.is_some_and(|frame| frame < place) {
            let floating = self.end_below(place, time);
            self.float_again(floating, time);
        }
    }

    /// Ends the regions below `place`, and returns the floating ones among them, the innermost first.
    #[cold]
    fn end_below(&mut self, place: u64, time: u64) -> Vec<NameId> {
        let mut floating = Vec::new();
        while let Some(top) = self.regions.place()
            && top < place
        {
            if is_floating(top) {
                floating.extend(self.regions.exit(Nanos(time), Ending::Suspended));
            } else {
                self.regions.exit(Nanos(time), Ending::Unwound);
            }
        }
        floating
    }

    fn float_again(&mut self, innermost_first: Vec<NameId>, time: u64) {
        for name in innermost_first.into_iter().rev() {
            self.push_floating(time, name, Slice::Later);
        }
    }

    /// Opens a floating region inside the innermost open one.
    #[inline]
    pub fn push_floating(&mut self, time: u64, name: NameId, slice: Slice) {
        let place = match self.regions.place().unwrap_or(ROOT) {
            top if is_floating(top) => top,
            top => (top & !FLOATING).saturating_sub(FLOATING),
        };
        self.regions
            .enter(Nanos(time), name, slice == Slice::First, place);
    }

    /// Ends the innermost floating region of this name. Regions inside it go on in a new slice.
    #[inline]
    pub fn pop_floating(&mut self, time: u64, name: NameId, ending: Ending) {
        let is_wanted = |(place, open_name)| open_name == name && is_floating(place);
        let Some(regions_inside) = self.regions.open_places().position(is_wanted) else {
            return;
        };
        if regions_inside == 0 {
            self.regions.exit(Nanos(time), ending);
            return;
        }
        let frames = self.suspend(regions_inside, time);
        self.regions.exit(Nanos(time), ending);
        self.resume(frames, time);
    }

    /// The names of the open regions, with those of the thread's own stack while a fiber runs.
    pub fn open_names(&self) -> impl Iterator<Item = NameId> {
        let running = self
            .regions
            .open_durations(Nanos::ZERO)
            .map(|region| region.name);
        running.chain(self.own_frames.iter().map(|frame| frame.name))
    }

    /// Ends the regions of these names, whose exits will not be recorded. Regions inside them go on in
    /// a new slice.
    pub fn give_up(&mut self, names: &[NameId], time: u64) {
        self.own_frames.retain(|frame| !names.contains(&frame.name));
        let outermost_first = self.regions.open_durations(Nanos(time));
        let affected = outermost_first
            .skip_while(|region| !names.contains(&region.name))
            .count();
        let mut frames = self.suspend(affected, time);
        frames.retain(|frame| !names.contains(&frame.name));
        self.resume(frames, time);
    }

    /// Cuts up to `count` of the innermost regions, but never the root. Returns them, the innermost first.
    fn suspend(&mut self, count: usize, time: u64) -> Vec<SuspendedFrame> {
        let mut frames = Vec::new();
        while frames.len() < count
            && let Some(place) = self.regions.place()
            && place != ROOT
            && let Some(name) = self.regions.exit(Nanos(time), Ending::Suspended)
        {
            frames.push(SuspendedFrame { place, name });
        }
        frames
    }

    fn resume(&mut self, innermost_first: Vec<SuspendedFrame>, time: u64) {
        for SuspendedFrame { place, name } in innermost_first.into_iter().rev() {
            self.regions.enter(Nanos(time), name, false, place);
        }
    }

    /// Makes the stack that holds `pointer` the running one, and returns the pointer's place.
    pub fn switch_to(&mut self, pointer: u64, time: u64, fibers: &mut Fibers) -> u64 {
        let target = fibers.stack_holding(pointer).unwrap_or(OWN_STACK);
        if target != self.running_stack && !self.signal_stack.contains(&pointer) {
            let leaving = self.suspend(usize::MAX, time);
            if let Some(stored) = self.frames_of_running_stack(fibers) {
                *stored = leaving;
            }
            self.running_stack = target;
            let arriving = self.frames_of_running_stack(fibers).map(std::mem::take);
            self.resume(arriving.unwrap_or_default(), time);
        }
        self.place_of(pointer).unwrap_or(pointer)
    }

    /// Where the running stack keeps its regions while it is suspended, unless its memory has been reused.
    fn frames_of_running_stack<'a>(
        &'a mut self,
        fibers: &'a mut Fibers,
    ) -> Option<&'a mut Vec<SuspendedFrame>> {
        if self.running_stack == OWN_STACK {
            Some(&mut self.own_frames)
        } else {
            fibers.frames_mut(self.running_stack.start)
        }
    }

    /// Ends all calls, as the thread is exiting. Its destructors may still record.
    pub fn unwind_all(&mut self, time: u64) {
        self.unwind_to(ROOT - 1, time);
        self.has_unseen_frames = true;
    }

    /// Ends what is still open as unfinished, and the root region with `root_ending`.
    pub fn finish(&mut self, time: u64, root_ending: Ending) {
        while let Some(place) = self.regions.place() {
            let ending = if place == ROOT {
                root_ending
            } else {
                Ending::Unfinished
            };
            self.regions.exit(Nanos(time), ending);
        }
    }
}

#[cfg(test)]
mod tests {
    use insta::assert_snapshot;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{describe_regions, name, region_stream};

    /// A stack with these calls open, entered at time 0. The first is at 0x9000, and each next 0x100 lower.
    fn stack_of(letters: &str) -> ShadowStack {
        let mut stack = ShadowStack::new(region_stream());
        for (depth, letter) in (0..).zip(letters.chars()) {
            stack.enter(0x9000 - depth * 0x100, 0, Some(name(letter)));
        }
        stack
    }

    #[test]
    fn an_exit_from_higher_up_ends_the_calls_that_an_exception_left() {
        let mut stack = stack_of("abcd");
        stack.exit(0x8f00, 5);
        assert_snapshot!(describe_regions(&stack.regions), @"d:5 c:5 b:5 | a");
        assert_eq!(stack.unmatched_exits, 0);
    }

    #[test]
    fn an_entry_at_the_place_of_an_open_call_ends_that_call() {
        let mut stack = stack_of("ab");
        stack.enter(0x8f00, 3, Some(name('c')));
        assert_snapshot!(describe_regions(&stack.regions), @"b:3 | a c");
    }

    #[test]
    fn an_exit_without_an_entry_is_counted_unless_it_follows_a_skipped_loop() {
        let mut stack = stack_of("a");
        stack.exit(0x8000 - LOOP_OFFSET, 1);
        assert_eq!(stack.unmatched_exits, 0);
        stack.exit(0x8000, 2);
        assert_eq!(stack.unmatched_exits, 1);
    }

    #[test]
    fn a_forked_child_may_return_from_calls_that_its_parent_entered() {
        let mut stack = stack_of("");
        stack.enter_root(0, name('r'));
        stack.has_unseen_frames = true;
        stack.exit(0x9000, 1);
        assert_eq!(stack.unmatched_exits, 0);
    }

    #[test]
    fn a_floating_region_outlasts_the_call_that_pushed_it() {
        let mut stack = stack_of("ab");
        stack.push_floating(1, name('f'), Slice::First);
        stack.exit(0x8f00, 4);
        assert_snapshot!(describe_regions(&stack.regions), @"f:3 b:4 | a +f");
    }

    #[test]
    fn a_pop_inside_a_later_call_cuts_that_call() {
        let mut stack = stack_of("a");
        stack.push_floating(0, name('f'), Slice::First);
        stack.enter(0x8000, 1, Some(name('b')));
        stack.pop_floating(3, name('f'), Ending::Returned);
        stack.exit(0x8000, 7);
        assert_snapshot!(describe_regions(&stack.regions), @"b:2 f:3 +b:4 | a");
    }

    #[test]
    fn a_handler_on_a_higher_signal_stack_nests_in_the_interrupted_call() {
        let mut stack = stack_of("ab");
        stack.signal_stack = 0xf000..0xf800;
        stack.enter(stack.place_of(0xf400).unwrap(), 1, Some(name('h')));
        assert_snapshot!(describe_regions(&stack.regions), @"| a b h");
    }

    #[test]
    fn a_fiber_takes_its_open_calls_to_another_thread() {
        let mut fibers = Fibers::default();
        fibers.declare(0x1000..0x2000);
        let (mut first, mut second) = (stack_of("a"), stack_of("b"));
        let place = first.switch_to(0x1800, 1, &mut fibers);
        first.enter(place, 1, Some(name('f')));
        first.switch_to(0x8000, 3, &mut fibers);
        second.switch_to(0x1700, 5, &mut fibers);
        assert_snapshot!(describe_regions(&first.regions), @"a:1 f:2 | +a");
        assert_snapshot!(describe_regions(&second.regions), @"b:5 | +f");
    }

    #[test]
    fn giving_up_a_function_keeps_the_calls_around_and_inside_it() {
        let mut stack = stack_of("abc");
        stack.give_up(&[name('b')], 2);
        assert_snapshot!(describe_regions(&stack.regions), @"c:2 b:2 | a +c");
    }

    #[test]
    fn the_root_outlasts_the_exit_of_its_thread() {
        let mut stack = stack_of("");
        stack.enter_root(0, name('r'));
        stack.enter(0x9000, 1, Some(name('a')));
        stack.unwind_all(4);
        assert_snapshot!(describe_regions(&stack.regions), @"a:3 | r");
    }

    proptest! {
        #[test]
        fn any_records_keep_places_in_order_and_count_each_call_once(
            steps in prop::collection::vec((0..5, 1..12u64, prop::char::range('a', 'c')), 0..60),
        ) {
            let mut stack = stack_of("");
            stack.enter_root(0, name('r'));
            let mut begun = 1;
            for (time, (action, slot, letter)) in (0..).zip(steps) {
                let place = 0x1000 + slot * 16;
                match action {
                    0 => stack.enter(place, time, Some(name(letter))),
                    1 => stack.push_floating(time, name(letter), Slice::First),
                    2 => stack.exit(place, time),
                    3 => stack.pop_floating(time, name(letter), Ending::Returned),
                    _ => stack.unwind_to(place, time),
                }
                begun += usize::from(action < 2);
                prop_assert!(stack.regions.open_places().map(|(place, _)| place).is_sorted());
            }
            stack.finish(100, Ending::Returned);
            let calls = stack.regions.ended_regions.iter().flatten().filter(|region| region.is_call);
            prop_assert_eq!(calls.count(), begun);
        }
    }
}

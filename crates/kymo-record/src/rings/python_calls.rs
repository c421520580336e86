//! Follows the traced Python calls of one thread, and stores them as regions (timed intervals).
//!
//! Python's frames are not on the machine's stack, so their exits are matched by name. A generator's
//! call is stored in several *slices*, one for each time that it runs, and so are the calls of a
//! greenlet, which is a coroutine with a stack of its own.

use kymo_abi::python::passage;
use kymo_store::{Ending, NameId};
use rustc_hash::FxHashMap;

use super::shadow_stack::{ShadowStack, Slice};

/// The most open calls, which is beyond any recursion that memory allows, unless the ring is damaged.
const MAX_OPEN: usize = 1 << 22;

/// The entry or the exit of a Python function.
#[derive(Clone, Copy)]
pub struct PythonEvent {
    pub name: NameId,
    /// How the function was entered or left, as one of the numbers in [`passage`].
    pub passage: u64,
    pub time: u64,
}

/// A thread's change from one greenlet to another, each known by its address.
pub struct GreenletChange {
    pub from: u64,
    pub to: u64,
    pub time: u64,
    /// Whether the slices that begin here are recorded.
    pub is_recorded: bool,
}

struct OpenCall {
    name: NameId,
    /// Whether the call's present slice is recorded.
    is_recorded: bool,
}

/// The open Python calls of one thread.
#[derive(Default)]
pub struct PythonCalls {
    /// The calls of the running greenlet, or of the thread if it has none. The outermost is first.
    open: Vec<OpenCall>,
    /// The calls of the greenlets that are not running, by their addresses.
    suspended: FxHashMap<u64, Vec<OpenCall>>,
}

impl PythonCalls {
    /// Begins a call, or a generator's next slice.
    #[inline(always)]
    pub fn enter(&mut self, event: PythonEvent, is_recorded: bool, stack: &mut ShadowStack) {
        if self.open.len() >= MAX_OPEN {
            return;
        }
        self.open.push(OpenCall {
            name: event.name,
            is_recorded,
        });
        if is_recorded {
            let slice = if event.passage == passage::PLAIN {
                Slice::First
            } else {
                Slice::Later
            };
            stack.push_floating(event.time, event.name, slice);
        }
    }

    /// Ends the innermost call of the event's name. There is none if the call began before a `fork`.
    #[inline(always)]
    pub fn exit(&mut self, event: PythonEvent, stack: &mut ShadowStack) {
        let Some(index) = self.open.iter().rposition(|call| call.name == event.name) else {
            return;
        };
        if self.open.remove(index).is_recorded {
            let ending = match event.passage {
                passage::INTERIM => Ending::Suspended,
                passage::RAISED => Ending::Unwound,
                _ => Ending::Returned,
            };
            stack.pop_floating(event.time, event.name, ending);
        }
    }

    /// Suspends the calls of one greenlet, and gives each call of the other a new slice.
    pub fn change_greenlet(&mut self, change: GreenletChange, stack: &mut ShadowStack) {
        let leaving = std::mem::take(&mut self.open);
        for call in leaving.iter().rev().filter(|call| call.is_recorded) {
            stack.pop_floating(change.time, call.name, Ending::Suspended);
        }
        if !leaving.is_empty() && self.suspended.len() < MAX_OPEN {
            self.suspended.insert(change.from, leaving);
        }
        self.open = self.suspended.remove(&change.to).unwrap_or_default();
        for call in &mut self.open {
            call.is_recorded = change.is_recorded;
            if call.is_recorded {
                stack.push_floating(change.time, call.name, Slice::Later);
            }
        }
    }

    /// Forgets the open calls of these names, whose exits will not be recorded.
    pub fn give_up(&mut self, names: &[NameId]) {
        for calls in self.suspended.values_mut().chain([&mut self.open]) {
            calls.retain(|call| !names.contains(&call.name));
        }
    }
}

#[cfg(test)]
mod tests {
    use insta::assert_snapshot;

    use super::*;
    use crate::testing::{describe_regions, name, region_stream};

    fn event(letter: char, passage: u64, time: u64) -> PythonEvent {
        PythonEvent {
            name: name(letter),
            passage,
            time,
        }
    }

    #[test]
    fn a_generator_is_one_call_in_several_slices() {
        let (mut calls, mut stack) = (PythonCalls::default(), ShadowStack::new(region_stream()));
        calls.enter(event('g', passage::PLAIN, 0), true, &mut stack);
        calls.exit(event('g', passage::INTERIM, 1), &mut stack);
        calls.enter(event('g', passage::INTERIM, 5), true, &mut stack);
        calls.exit(event('g', passage::PLAIN, 7), &mut stack);
        assert_snapshot!(describe_regions(&stack.regions), @"g:1 +g:2 |");
    }

    #[test]
    fn the_exit_of_an_unrecorded_recursion_leaves_its_caller_open() {
        let (mut calls, mut stack) = (PythonCalls::default(), ShadowStack::new(region_stream()));
        calls.enter(event('f', passage::PLAIN, 0), true, &mut stack);
        calls.enter(event('f', passage::PLAIN, 1), false, &mut stack);
        calls.exit(event('f', passage::PLAIN, 2), &mut stack);
        assert_snapshot!(describe_regions(&stack.regions), @"| f");
    }

    #[test]
    fn the_calls_of_two_greenlets_do_not_nest() {
        let (mut calls, mut stack) = (PythonCalls::default(), ShadowStack::new(region_stream()));
        let change = |from, to, time| GreenletChange {
            from,
            to,
            time,
            is_recorded: true,
        };
        calls.enter(event('a', passage::PLAIN, 0), true, &mut stack);
        calls.change_greenlet(change(1, 2, 2), &mut stack);
        calls.enter(event('b', passage::PLAIN, 2), true, &mut stack);
        calls.change_greenlet(change(2, 1, 5), &mut stack);
        assert_snapshot!(describe_regions(&stack.regions), @"a:2 b:3 | +a");
    }
}

//! The Python calls of one thread.

use kymo_abi::python::passage;
use kymo_store::{Ending, NameId};
use rustc_hash::FxHashMap;

use crate::rings::shadow_stack::ShadowStack;

/// Beyond any recursion that memory allows, unless the ring is damaged.
const MAX_OPEN: usize = 1 << 22;

struct Call {
    name: NameId,
    /// Whether its present slice is recorded.
    is_recorded: bool,
}

#[derive(Default)]
pub struct Calls {
    /// The calls of the running greenlet, or of the thread if it has none. The outermost is first.
    open: Vec<Call>,
    /// The calls of the greenlets that are not running, by their addresses.
    suspended: FxHashMap<u64, Vec<Call>>,
}

impl Calls {
    #[inline(always)]
    pub fn enter(
        &mut self,
        (name, passage): (NameId, u64),
        time: u64,
        is_recorded: bool,
        stack: &mut ShadowStack,
    ) {
        if self.open.len() < MAX_OPEN {
            self.open.push(Call { name, is_recorded });
            is_recorded.then(|| stack.push_floating(time, name, passage == passage::PLAIN));
        }
    }

    /// Ends the innermost call of this name. There is none if the call began before a `fork`.
    #[inline(always)]
    pub fn exit(&mut self, (name, passage): (NameId, u64), time: u64, stack: &mut ShadowStack) {
        let index = self.open.iter().rposition(|call| call.name == name);
        if index.is_some_and(|index| self.open.remove(index).is_recorded) {
            let ending = match passage {
                passage::INTERIM => Ending::Suspended,
                passage::RAISED => Ending::Unwound,
                _ => Ending::Returned,
            };
            stack.pop_floating(time, name, ending);
        }
    }

    /// Suspends the calls of the greenlet `origin`, and gives each call of `target` a new slice.
    pub fn switch(
        &mut self,
        origin: u64,
        target: u64,
        time: u64,
        is_recorded: bool,
        stack: &mut ShadowStack,
    ) {
        let leaving = std::mem::take(&mut self.open);
        for call in leaving.iter().rev().filter(|call| call.is_recorded) {
            stack.pop_floating(time, call.name, Ending::Suspended);
        }
        if !leaving.is_empty() && self.suspended.len() < MAX_OPEN {
            self.suspended.insert(origin, leaving);
        }
        self.open = self.suspended.remove(&target).unwrap_or_default();
        for call in &mut self.open {
            call.is_recorded = is_recorded;
            if is_recorded {
                stack.push_floating(time, call.name, false);
            }
        }
    }

    pub fn give_up(&mut self, names: &[NameId]) {
        for calls in self.suspended.values_mut().chain([&mut self.open]) {
            calls.retain(|call| !names.contains(&call.name));
        }
    }
}

//! The Python calls of one thread.

use kymo_abi::python::passage;
use kymo_store::{Ending, NameId};

use super::stacks::ShadowStack;

/// Beyond any recursion that memory allows, unless the ring is damaged.
const MAX_OPEN: usize = 1 << 22;

#[derive(Default)]
pub struct Calls {
    /// Each with whether it is recorded.
    open: Vec<(NameId, bool)>,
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
            self.open.push((name, is_recorded));
            is_recorded.then(|| stack.push_floating(time, name, passage == passage::PLAIN));
        }
    }

    /// It need not be the innermost, as greenlets take turns. It has no entry if it began before a `fork`.
    #[inline(always)]
    pub fn exit(&mut self, (name, passage): (NameId, u64), time: u64, stack: &mut ShadowStack) {
        let index = self.open.iter().rposition(|(it, _)| *it == name);
        if index.is_some_and(|it| self.open.remove(it).1) {
            let ending = match passage {
                passage::INTERIM => Ending::Suspended,
                passage::RAISED => Ending::Unwound,
                _ => Ending::Returned,
            };
            stack.pop_floating(time, name, ending);
        }
    }

    pub fn give_up(&mut self, names: &[NameId]) {
        self.open.retain(|(name, _)| !names.contains(name));
    }
}

//! Remembers the call stacks of recent launches, and of the calls that made a graph's nodes.
//!
//! Stacks are unwound on another thread, which takes a moment. Most repeat, so the agent sends those
//! once under a *shared* id, and each launch then only refers to that.

use std::collections::BTreeMap;

use kymo_abi::gpu::SHARED_STACK;
use kymo_store::Stack;

use crate::bounded::insert_bounded;

/// How many launches, and how many shared stacks, are remembered: far more than a device's queues hold.
const MAX_RECENT: usize = 1 << 17;
/// How many nodes of graphs are remembered.
pub const MAX_NODES: usize = 1 << 20;
/// The lowest id of a node. Correlation ids lie below it.
const FIRST_NODE: u64 = 1 << 32;

/// What is known of one stack.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StackState {
    /// The stack is being unwound.
    Awaited,
    /// The result of unwinding, which is `None` if that has failed.
    Unwound(Option<Stack>),
    /// The stack is the shared one with this id.
    SameAs(u64),
}

/// The stacks of one process. Each kind of key has its own map, in which the oldest makes room.
#[derive(Default)]
pub struct LaunchStacks {
    by_correlation: BTreeMap<u64, StackState>,
    by_node: BTreeMap<u64, StackState>,
    shared: BTreeMap<u64, StackState>,
    /// The nodes that may still refer to a shared stack.
    unresolved_nodes: Vec<u64>,
}

impl LaunchStacks {
    /// Notes the state of the stack with this `key`: a correlation id, a node's id or a shared id.
    pub fn set(&mut self, key: u64, state: StackState) {
        match key {
            SHARED_STACK.. => insert_bounded(&mut self.shared, key, state, MAX_RECENT),
            FIRST_NODE.. => {
                self.unresolved_nodes.push(key);
                insert_bounded(&mut self.by_node, key, state, MAX_NODES)
            }
            _ => insert_bounded(&mut self.by_correlation, key, state, MAX_RECENT),
        };
    }

    /// The stack of a piece of work: that of its `node` if it has one, or else that of its launch.
    pub fn find(&self, node: Option<u64>, correlation: u64) -> Option<StackState> {
        let of_node = node.and_then(|node| self.by_node.get(&node));
        match of_node.or(self.by_correlation.get(&correlation))? {
            StackState::SameAs(id) => self.shared.get(id).copied(),
            state => Some(*state),
        }
    }

    /// Gives each node its own copy of its shared stack, once that is unwound. A graph is replayed
    /// long after the shared stacks of its capture have been forgotten.
    pub fn resolve_nodes(&mut self) {
        self.unresolved_nodes.retain(|node| {
            let Some(StackState::SameAs(id)) = self.by_node.get(node) else {
                return false;
            };
            let state = self
                .shared
                .get(id)
                .copied()
                .unwrap_or(StackState::Unwound(None));
            if state == StackState::Awaited {
                return true;
            }
            self.by_node.insert(*node, state);
            false
        });
    }
}

#[cfg(test)]
mod tests {
    use kymo_store::LocationId;

    use super::*;

    const NODE: u64 = 1 << 32 | 5;
    const SHARED: u64 = SHARED_STACK | 9;

    fn unwound(leaf: u32) -> StackState {
        StackState::Unwound(Some(Stack {
            callers: None,
            leaf: LocationId(leaf),
        }))
    }

    #[test]
    fn a_nodes_own_stack_is_preferred_to_that_of_the_graphs_launch() {
        let mut stacks = LaunchStacks::default();
        stacks.set(7, unwound(1));
        assert_eq!(stacks.find(Some(NODE), 7), Some(unwound(1)));
        stacks.set(NODE, unwound(2));
        assert_eq!(stacks.find(Some(NODE), 7), Some(unwound(2)));
    }

    #[test]
    fn a_node_keeps_a_shared_stack_after_that_is_forgotten() {
        let mut stacks = LaunchStacks::default();
        stacks.set(SHARED, StackState::Awaited);
        stacks.set(NODE, StackState::SameAs(SHARED));
        stacks.resolve_nodes();
        assert_eq!(stacks.find(Some(NODE), 0), Some(StackState::Awaited));
        stacks.set(SHARED, unwound(3));
        stacks.resolve_nodes();
        stacks.shared.clear();
        assert_eq!(stacks.find(Some(NODE), 0), Some(unwound(3)));
    }
}

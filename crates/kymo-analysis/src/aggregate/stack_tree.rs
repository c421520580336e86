//! Stacks added up into a tree of functions.

use kymo_store::{NameId, Stack, Stacks};

use crate::{CallTree, Node, NodeId};

/// How many callers a bottom-up tree follows.
const CALLER_LEVELS: usize = 4;

/// Whether a function that calls itself directly stays in its node.
#[derive(Clone, Copy, PartialEq)]
#[allow(missing_docs)]
pub enum Recursion {
    Merged,
    Kept,
}

/// Gathers stacks into a [`CallTree`], in which a call is one stack.
pub struct StackTree<'a> {
    stacks: &'a Stacks,
    recursion: Recursion,
    tree: CallTree,
    /// The node of each path, once it has been needed.
    path_nodes: Vec<Option<NodeId>>,
}

impl<'a> StackTree<'a> {
    /// Paths beyond `max_paths` fold into `[other]`.
    pub fn new(stacks: &'a Stacks, recursion: Recursion, max_paths: usize) -> Self {
        Self {
            stacks,
            recursion,
            tree: CallTree::new(max_paths),
            path_nodes: vec![None; stacks.paths.len()],
        }
    }

    /// Counts a stack, and returns its node.
    pub fn add(&mut self, stack: Stack, weight: u64) -> NodeId {
        self.add_below(Some(stack), [], weight)
    }

    /// The same for a stack that goes on in `names`, the outermost first.
    pub fn add_below(
        &mut self,
        stack: Option<Stack>,
        names: impl IntoIterator<Item = NameId>,
        weight: u64,
    ) -> NodeId {
        let top = stack.map_or(CallTree::ROOT, |stack| self.node_of(stack));
        let node = names
            .into_iter()
            .fold(top, |parent, name| self.tree.child_or_other(parent, name));
        self.tree.count(node, 1, weight);
        node
    }

    fn node_of(&mut self, stack: Stack) -> NodeId {
        let (mut unplaced, mut path) = (Vec::new(), stack.callers.map(|id| id.index()));
        while let Some(id) = path.filter(|id| self.path_nodes[*id].is_none()) {
            unplaced.push(id);
            path = self.stacks.paths[id].callers.map(|id| id.index());
        }
        let mut node = path
            .and_then(|id| self.path_nodes[id])
            .unwrap_or(CallTree::ROOT);
        for id in unplaced.into_iter().rev() {
            node = self.descend(node, self.stacks.paths[id]);
            self.path_nodes[id] = Some(node);
        }
        self.descend(node, stack)
    }

    fn descend(&mut self, parent: NodeId, stack: Stack) -> NodeId {
        self.stacks.locations[stack.leaf.index()]
            .frames
            .iter()
            .rev()
            .fold(parent, |parent, frame| {
                let is_same = self.tree.nodes[parent as usize].name == Some(frame.function);
                if is_same && self.recursion == Recursion::Merged {
                    parent
                } else {
                    self.tree.child_or_other(parent, frame.function)
                }
            })
    }

    /// The tree, with its totals.
    pub fn finish(mut self) -> CallTree {
        self.tree.add_up();
        self.tree
    }
}

impl CallTree {
    pub(crate) fn child_or_other(&mut self, parent: NodeId, name: NameId) -> NodeId {
        if parent != Self::ROOT && self.nodes[parent as usize].name.is_none() {
            return parent;
        }
        self.child(parent, name)
            .unwrap_or_else(|| self.other(parent))
    }

    fn count(&mut self, id: NodeId, calls: u64, weight: u64) {
        let node = &mut self.nodes[id as usize];
        node.own_calls += calls;
        node.own = node.own.saturating_add(weight);
    }

    fn add_up(&mut self) {
        for id in (0..self.nodes.len()).rev() {
            let node = &mut self.nodes[id];
            (node.calls, node.total) = (
                node.calls + node.own_calls,
                node.total.saturating_add(node.own),
            );
            let (calls, total, parent) = (node.calls, node.total, node.parent as usize);
            if let Some(parent) = self.nodes[..id].get_mut(parent) {
                (parent.calls, parent.total) =
                    (parent.calls + calls, parent.total.saturating_add(total));
            }
        }
    }

    /// The nodes in which stacks end, the heaviest first.
    pub fn stack_ends(&self) -> Vec<(NodeId, &Node)> {
        let mut ends: Vec<_> = (0..)
            .zip(&self.nodes)
            .filter(|(_, it)| it.own_calls > 0)
            .collect();
        ends.sort_by_key(|(_, node)| std::cmp::Reverse(node.own));
        ends
    }

    /// For a tree of stacks: the innermost functions first, and under each its nearest callers.
    pub fn inverted(&self) -> Self {
        let mut inverted = Self::new(crate::MAX_PATHS);
        for (id, node) in self.stack_ends() {
            let end =
                self.names_outwards(id)
                    .take(1 + CALLER_LEVELS)
                    .fold(Self::ROOT, |parent, name| match name {
                        Some(name) => inverted.child_or_other(parent, name),
                        None => inverted.other(parent),
                    });
            inverted.count(end, node.own_calls, node.own);
        }
        inverted.add_up();
        inverted
    }
}

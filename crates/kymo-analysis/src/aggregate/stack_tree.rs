//! Adds up call stacks, such as those of samples, into a [`CallTree`] of functions.
//!
//! A run stores a stack as its innermost location and a shared *path* of callers. The node of each
//! path is remembered, so a stack costs only the frames that have not been seen before.

use kymo_store::{NameId, Stack, Stacks};

use super::call_tree::{CallTree, NodeId};

/// How a function that calls itself directly appears in a tree.
#[derive(Clone, Copy, PartialEq)]
pub enum Recursion {
    /// All its levels share one node.
    Merged,
    /// Each level has a node.
    Kept,
}

/// Gathers stacks into a [`CallTree`], in which each stack counts as one call.
pub struct StackTree<'a> {
    stacks: &'a Stacks,
    recursion: Recursion,
    tree: CallTree,
    /// The node of each of the run's paths, once it has been needed.
    path_nodes: Vec<Option<NodeId>>,
}

impl<'a> StackTree<'a> {
    /// Makes an empty tree. Paths beyond `max_paths` fold into `[other]`.
    pub fn new(stacks: &'a Stacks, recursion: Recursion, max_paths: usize) -> Self {
        Self {
            stacks,
            recursion,
            tree: CallTree::new(max_paths),
            path_nodes: vec![None; stacks.paths.len()],
        }
    }

    /// Counts a stack, and returns the node in which it ends.
    pub fn add(&mut self, stack: Stack, weight: u64) -> NodeId {
        self.add_below(Some(stack), [], weight)
    }

    /// Counts a stack that goes on inwards with `names`, and returns the node in which it ends.
    pub fn add_below(
        &mut self,
        stack: Option<Stack>,
        names: impl IntoIterator<Item = NameId>,
        weight: u64,
    ) -> NodeId {
        let mut node = stack.map_or(CallTree::ROOT, |stack| self.node_of(stack));
        for name in names {
            node = self.tree.child_or_other(node, name);
        }
        self.tree.add_stacks(node, 1, weight);
        node
    }

    fn node_of(&mut self, stack: Stack) -> NodeId {
        // Go outwards to the first path that has a node, and then back in.
        let mut node = CallTree::ROOT;
        let mut unplaced = Vec::new();
        let mut callers = stack.callers;
        while let Some(path) = callers {
            if let Some(known) = self.path_nodes[path.index()] {
                node = known;
                break;
            }
            unplaced.push(path);
            callers = self.stacks.paths[path.index()].callers;
        }
        for path in unplaced.into_iter().rev() {
            node = self.descend(node, self.stacks.paths[path.index()]);
            self.path_nodes[path.index()] = Some(node);
        }
        self.descend(node, stack)
    }

    /// Goes down from `node` through the functions at the innermost location of `stack`. There are
    /// several where calls were inlined.
    fn descend(&mut self, mut node: NodeId, stack: Stack) -> NodeId {
        for frame in self.stacks.locations[stack.leaf.index()]
            .frames
            .iter()
            .rev()
        {
            let calls_itself = self.tree.node(node).name == Some(frame.function);
            if !calls_itself || self.recursion == Recursion::Kept {
                node = self.tree.child_or_other(node, frame.function);
            }
        }
        node
    }

    /// Returns the tree, with its totals.
    pub fn finish(mut self) -> CallTree {
        self.tree.derive_totals();
        self.tree
    }
}

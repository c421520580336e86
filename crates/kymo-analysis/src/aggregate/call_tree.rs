//! A tree of call paths, merged by name over all threads.
//!
//! The same type serves two uses. In a tree of *regions* (traced calls), nodes are given their total
//! times, and their own times are derived. In a tree of *stacks* (samples, waits or GPU launches),
//! each stack adds its weight to the node where it ends, and the totals are derived.
//!
//! A tree holds a limited number of paths. Further ones are *folded*: they share one child named
//! `[other]` under the last node that exists.

use std::cmp::Reverse;

use kymo_store::{NameId, Run};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::id_map::IdMap;

/// How many paths the trees of a summary hold before they fold.
pub const MAX_PATHS: usize = 200_000;
/// The name that is shown for folded paths.
pub const OTHER: &str = "[other]";
/// How many callers a bottom-up tree follows.
const CALLER_LEVELS: usize = 4;

/// An index into [`CallTree::nodes`].
pub type NodeId = u32;

/// One call path. Among regions, a function that calls itself directly stays in its node.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Node {
    /// The innermost name on the path. `None` for the root and for `[other]`.
    pub name: Option<NameId>,
    /// The path of the caller. The root is its own parent.
    pub parent: NodeId,
    /// How often the path was entered, or how many stacks pass through it.
    pub calls: u64,
    /// Among regions, how many of the calls came from this node itself.
    pub(crate) nested_calls: u64,
    /// How many stacks end in the node.
    pub own_calls: u64,
    /// The time or the weight in the node and in what it called.
    pub total: u64,
    /// The time or the weight in the node alone.
    pub own: u64,
    /// Whether the node's name is also further up the path.
    pub(crate) is_recursive: bool,
}

impl Node {
    /// The name that is shown for the node.
    pub fn text<'a>(&self, run: &'a Run) -> &'a str {
        self.name.map_or(OTHER, |name| run.text(name))
    }
}

/// A tree of call paths.
#[derive(Clone, Serialize, Deserialize)]
pub struct CallTree {
    /// Every path. The root comes first, and a parent before its children.
    pub nodes: Vec<Node>,
    /// The node for each parent and name. A tree that was loaded lacks it, and cannot be added to.
    #[serde(skip)]
    children: FxHashMap<(NodeId, Option<NameId>), NodeId>,
    max_paths: usize,
}

/// Reading a tree.
impl CallTree {
    /// The node above the outermost calls of every thread.
    pub const ROOT: NodeId = 0;

    /// The node with this id.
    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }

    /// The root, which in a tree of stacks has the count and the weight of them all.
    pub fn root(&self) -> &Node {
        self.node(Self::ROOT)
    }

    /// The names on the path to a node, the innermost first.
    pub(crate) fn names_outwards(&self, id: NodeId) -> impl Iterator<Item = Option<NameId>> {
        let ids = std::iter::successors(Some(id), |id| Some(self.node(*id).parent));
        ids.take_while(|id| *id != Self::ROOT)
            .map(|id| self.node(id).name)
    }

    /// The names on the path to a node, the outermost first.
    pub fn path<'a>(&self, id: NodeId, run: &'a Run) -> Vec<&'a str> {
        self.spell_path(id, |name| run.text(name))
    }

    /// Like [`Self::path`], without the labels such as `[grid.c]` that tell equal names apart.
    pub fn plain_path<'a>(&self, id: NodeId, run: &'a Run) -> Vec<&'a str> {
        self.spell_path(id, |name| run.plain(name))
    }

    fn spell_path<'a>(&self, id: NodeId, spell: impl Fn(NameId) -> &'a str) -> Vec<&'a str> {
        let mut names: Vec<_> = self
            .names_outwards(id)
            .map(|name| name.map_or(OTHER, &spell))
            .collect();
        names.reverse();
        names
    }

    /// The innermost node that has over half of the total, unless that is the root.
    pub fn innermost_majority(&self) -> Option<NodeId> {
        // Such nodes lie on one path, and a child comes after its parent.
        let half = self.root().total / 2;
        let id = self.nodes.iter().rposition(|node| node.total > half)? as NodeId;
        (id != Self::ROOT).then_some(id)
    }

    /// Whether some paths were folded into `[other]`.
    pub fn is_folded(&self) -> bool {
        self.nodes[1..].iter().any(|node| node.name.is_none())
    }

    /// The children of each node, the one with the greatest total first.
    pub fn children(&self) -> Vec<Vec<NodeId>> {
        let mut by_total: Vec<_> = (1..self.nodes.len() as NodeId).collect();
        by_total.sort_by_key(|id| Reverse(self.node(*id).total));
        let mut children = vec![Vec::new(); self.nodes.len()];
        for id in by_total {
            children[self.node(id).parent as usize].push(id);
        }
        children
    }

    /// The nodes in which stacks end, the heaviest first.
    pub fn stack_ends(&self) -> Vec<(NodeId, &Node)> {
        let mut ends: Vec<_> = (0..)
            .zip(&self.nodes)
            .filter(|(_, node)| node.own_calls > 0)
            .collect();
        ends.sort_by_key(|(_, node)| Reverse(node.own));
        ends
    }

    /// Turns a tree of stacks bottom-up: the innermost functions first, and under each its nearest callers.
    pub fn inverted(&self) -> Self {
        let mut inverted = Self::new(MAX_PATHS);
        for (id, node) in self.stack_ends() {
            let mut end = Self::ROOT;
            for name in self.names_outwards(id).take(1 + CALLER_LEVELS) {
                end = match name {
                    Some(name) => inverted.child_or_other(end, name),
                    None => inverted.other(end),
                };
            }
            inverted.add_stacks(end, node.own_calls, node.own);
        }
        inverted.derive_totals();
        inverted
    }
}

/// Building a tree.
impl CallTree {
    pub(crate) fn new(max_paths: usize) -> Self {
        Self {
            nodes: vec![Node::default()],
            children: FxHashMap::default(),
            max_paths,
        }
    }

    /// The node for `name` under `parent`, which is added if it is new. `None` if the tree is full.
    #[inline(always)]
    pub(crate) fn child(&mut self, parent: NodeId, name: NameId) -> Option<NodeId> {
        if let Some(id) = self.children.get(&(parent, Some(name))) {
            return Some(*id);
        }
        (self.nodes.len() <= self.max_paths).then(|| self.add_node(parent, Some(name)))
    }

    /// The `[other]` under `parent`, which is added if it is new.
    pub(crate) fn other(&mut self, parent: NodeId) -> NodeId {
        match self.children.get(&(parent, None)) {
            Some(id) => *id,
            None => self.add_node(parent, None),
        }
    }

    /// The node for `name` under `parent`, or the `[other]` into which it folds.
    pub(crate) fn child_or_other(&mut self, parent: NodeId, name: NameId) -> NodeId {
        let is_folded = parent != Self::ROOT && self.node(parent).name.is_none();
        if is_folded {
            return parent;
        }
        self.child(parent, name)
            .unwrap_or_else(|| self.other(parent))
    }

    #[cold]
    fn add_node(&mut self, parent: NodeId, name: Option<NameId>) -> NodeId {
        let id = self.nodes.len() as NodeId;
        let is_recursive = name.is_some() && self.names_outwards(parent).any(|outer| outer == name);
        self.nodes.push(Node {
            name,
            parent,
            is_recursive,
            ..Node::default()
        });
        self.children.insert((parent, name), id);
        id
    }

    /// Counts `stacks` that end in a node, and that have `weight` together.
    pub(crate) fn add_stacks(&mut self, id: NodeId, stacks: u64, weight: u64) {
        let node = &mut self.nodes[id as usize];
        node.own_calls += stacks;
        node.own = node.own.saturating_add(weight);
    }

    /// Completes a tree of stacks: a node's total is its own weight and the totals of its children.
    pub(crate) fn derive_totals(&mut self) {
        for id in (0..self.nodes.len()).rev() {
            let node = &mut self.nodes[id];
            node.calls += node.own_calls;
            node.total = node.total.saturating_add(node.own);
            let Node {
                calls,
                total,
                parent,
                ..
            } = *node;
            if id != Self::ROOT as usize {
                let parent = &mut self.nodes[parent as usize];
                parent.calls += calls;
                parent.total = parent.total.saturating_add(total);
            }
        }
    }

    /// Completes a tree of regions: a node's own time is its total less those of its children.
    pub(crate) fn derive_own_times(&mut self) {
        for id in 1..self.nodes.len() {
            let Node { parent, total, .. } = self.nodes[id];
            self.nodes[id].own = total;
            let parent = &mut self.nodes[parent as usize];
            parent.own = parent.own.saturating_sub(total);
        }
    }

    /// Adds the completed tree `other`, whose names `ids` translates.
    pub(crate) fn merge(&mut self, other: Self, ids: &IdMap) {
        // The node here of each node of `other` so far. Only its root has no parent among them.
        let mut targets: Vec<NodeId> = Vec::new();
        for node in other.nodes {
            let parent = targets.get(node.parent as usize).copied();
            let id = match (parent, node.name) {
                (None, _) => Self::ROOT,
                (Some(parent), Some(name)) => self.child_or_other(parent, ids.name(name)),
                (Some(parent), None) => self.other(parent),
            };
            let target = &mut self.nodes[id as usize];
            // Where a subtree folds into one node, the total of its top already holds the rest.
            if parent != Some(id) {
                target.calls += node.calls;
                target.nested_calls += node.nested_calls;
                target.total = target.total.saturating_add(node.total);
            }
            target.own_calls += node.own_calls;
            target.own = target.own.saturating_add(node.own);
            targets.push(id);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    /// A stack as the numbers of its names, the outermost first, with its weight.
    type Weighted = (Vec<u32>, u64);

    fn tree_of(stacks: &[Weighted], max_paths: usize) -> CallTree {
        let mut tree = CallTree::new(max_paths);
        for (names, weight) in stacks {
            let mut node = CallTree::ROOT;
            for name in names {
                node = tree.child_or_other(node, NameId(*name));
            }
            tree.add_stacks(node, 1, *weight);
        }
        tree.derive_totals();
        tree
    }

    fn merged(stacks: &[Weighted], cut: usize, max_paths: usize) -> CallTree {
        let (first, second) = stacks.split_at(cut.min(stacks.len()));
        let mut tree = tree_of(first, max_paths);
        let names: Vec<_> = NameId::all(3).collect();
        tree.merge(
            tree_of(second, MAX_PATHS),
            &IdMap::new(&Default::default(), &names, None),
        );
        tree
    }

    fn by_path(tree: &CallTree) -> BTreeMap<Vec<Option<NameId>>, [u64; 4]> {
        let entry = |(id, node): (NodeId, &Node)| {
            (
                tree.names_outwards(id).collect(),
                [node.calls, node.own_calls, node.total, node.own],
            )
        };
        (0..).zip(&tree.nodes).map(entry).collect()
    }

    fn stacks() -> impl Strategy<Value = Vec<Weighted>> {
        vec((vec(0..3u32, 1..5), 1..100u64), 0..12)
    }

    proptest! {
        #[test]
        fn merging_two_halves_gives_the_tree_of_the_whole(stacks in stacks(), cut in 0..12usize) {
            prop_assert_eq!(by_path(&merged(&stacks, cut, MAX_PATHS)), by_path(&tree_of(&stacks, MAX_PATHS)));
        }

        #[test]
        fn folding_during_a_merge_loses_no_weight_and_counts_none_twice(stacks in stacks(), cut in 0..12usize) {
            let tree = merged(&stacks, cut, 3);
            prop_assert_eq!(tree.root().total, stacks.iter().map(|(_, weight)| weight).sum::<u64>());
            for (node, children) in tree.nodes.iter().zip(tree.children()) {
                let below: u64 = children.iter().map(|child| tree.node(*child).total).sum();
                prop_assert_eq!(node.total, node.own + below);
            }
        }
    }

    #[test]
    fn a_bottom_up_tree_gathers_a_function_from_all_its_callers() {
        let inverted = tree_of(&[(vec![0, 2], 5), (vec![1, 2], 7)], MAX_PATHS).inverted();
        let children = inverted.children();
        let [top] = children[0][..] else {
            panic!("one function ran")
        };
        assert_eq!(
            (inverted.node(top).name, inverted.node(top).total),
            (Some(NameId(2)), 12)
        );
        assert_eq!(
            inverted.node(children[top as usize][0]).name,
            Some(NameId(1))
        );
    }

    #[test]
    fn the_majority_is_the_deepest_path_with_over_half_the_weight() {
        let tree = tree_of(
            &[(vec![0, 1, 2], 4), (vec![0, 1], 2), (vec![0, 2], 4)],
            MAX_PATHS,
        );
        let majority = tree.innermost_majority().unwrap();
        assert_eq!(tree.node(majority).name, Some(NameId(1)));
        assert_eq!(
            tree_of(&[(vec![0], 5), (vec![1], 5)], MAX_PATHS).innermost_majority(),
            None
        );
    }
}
